"""FuseTIR on groups and kernels that are written by hand."""

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

from tvmscript.ir import Function, PrimFunc, assert_structural_equal, tir
from tvmscript.ir.traversal import walk
from tvmscript.relax import analysis, transform
from tvmscript.script import from_source
from tvmscript.transform.patterns import OpPatternKind, pattern_of

X = np.float32([1, 2, 3, 4])
DOUBLE = """
        n = T.{dtype}()
        A, B = T.match_buffer(a, ({size},)), T.match_buffer(b, ({size},))
        half = T.sblock_alloc_buffer(({size},))
        for i in {loop}({size}):
            with T.sblock("step"):
                v = T.axis.remap("S", [i])
                half[v] = A[v]
        for i in range({size}):
            with T.sblock("step"):
                v = T.axis.remap("S", [i])
                B[v] = half[v] + {term}
"""


def module(result="z", size="n", dtype="int64", loop="range", term="A[v]", dims='("m",)'):
    kernel = DOUBLE.format(size=size, dtype=dtype, loop=loop, term=term)
    ty = f'R.Tensor({dims.replace(chr(34), "")}, "float32")'
    return from_source(f"""
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def double(a: T.handle, b: T.handle):{kernel}
    @R.function(private=True)
    def group(x: R.Tensor({dims}, "float32")):
        R.func_attr({{"Primitive": True}})
        m = T.int64()
        with R.dataflow():
            y = R.call_tir(Module.double, (x,), {ty})
            z = R.call_tir(Module.double, (y,), {ty})
            R.output(y, z)
        return {result}

    @R.function
    def main(x: R.Tensor({dims}, "float32")):
        return Module.group(x)
""")


def block_names(func):
    return [part.name_hint for part in walk(func) if type(part) is tir.SBlock]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("options", "blocks"),
    [
        ({}, 4),
        ({"dtype": "int32"}, 4),
        ({"dims": "(4,)"}, 4),
        ({"dims": "(4,)", "dtype": "int32"}, 4),
        ({"dims": "(4,)", "size": "4"}, 4),
        ({"size": "4"}, 4),
        ({"result": "(z, y)"}, 4),
        ({"result": "y"}, 2),
    ],
    ids=str,
)
def test_a_group_becomes_the_loops_that_its_result_needs(options, blocks, target):
    original = module(**options)
    fused = transform.FuseTIR()(original)
    assert sorted(fused.definitions) == ["group", "main"] and type(fused["group"]) is PrimFunc
    assert len(set(block_names(fused["group"]))) == 1 + blocks
    assert analysis.well_formed(fused)
    assert_structural_equal(fused, from_source(fused.script()))
    assert_same(compiled(fused, target)(X), compiled(original, "numpy")(X))


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_that_a_kernel_fixes_is_still_checked(target):
    with pytest.raises(ValueError, match="must be 4"):
        compiled(transform.FuseTIR()(module(size="4")), target)(X[:3])


@pytest.mark.parametrize(
    "options",
    [
        {"loop": "T.parallel"},
        {"term": 'T.call_extern("float32", "sample")'},
        {"result": "x"},
        {"result": "(z, z)"},
    ],
    ids=str,
)
def test_other_groups_stay(options):
    original = module(**options)
    assert type(original["group"]) is Function
    assert_structural_equal(transform.FuseTIR()(original), original)


@pytest.mark.parametrize(
    ("term", "kind"),
    [
        ("A[v]", "kElemWise"),
        ("A[n - 1 - v]", "kInjective"),
        ("B[0]", "kOpaque"),
        ('T.call_extern("float32", "sample")', "kOpaque"),
    ],
)
def test_a_pattern_follows_from_the_loads(term, kind):
    assert pattern_of(module(term=term)["double"]) is OpPatternKind[kind]


IN_PLACE = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def add(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            A[i] = A[i] + B[i]
    @R.function(private=True)
    def group(x: V, y: V, unused: V):
        R.func_attr({"Primitive": True})
        a = R.call_tir_inplace(Module.add, (x, y), [0], V)
        return R.call_tir_inplace(Module.add, (a, y), [0], V)
    @R.function
    def main(x: V):
        return Module.group(R.exp(x), x, x)
""".replace("V", 'R.Tensor((4,), "float32")')


@pytest.mark.parametrize("target", TARGETS)
def test_a_group_that_returns_what_it_overwrites_is_called_in_place(target):
    fused = transform.FuseTIR()(from_source(IN_PLACE))
    assert len(fused["group"].params) == 2 and "call_tir_inplace" in fused["main"].script()
    assert_same(compiled(fused, target)(X), np.exp(X) + 2 * X)
