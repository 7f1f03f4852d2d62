"""FuseTIR on groups and kernels that are written by hand."""

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

from tvmscript import relax, te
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


def lowered(*bindings):
    lines = "".join(f"\n            {line}" for line in bindings)
    return relax.get_pipeline("zero")(from_source(f"""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        with R.dataflow():{lines}
            R.output(z)
        return z
"""))  # fmt: skip


def test_aliases_and_unused_bindings_go():
    fused = lowered("y = R.exp(-x)", "unused = R.sort(x)", "z = y")
    assert len(list(fused["main"].body.bindings())) == 1
    assert sorted(fused.definitions) == ["fused_tir_negative_tir_exp", "main"]


def test_an_operand_that_a_kernel_gets_twice_is_read_once():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([4], "float32"))
    pair = [te.placeholder((4,), name=name) for name in "AB"]
    kernel = builder.add_func(te.create_prim_func([*pair, pair[0] * pair[1]], "int64"), "product")
    with builder.function("group", [x], {"Primitive": True}, private=True):
        builder.emit_func_output(relax.call_tir(kernel, [x, x], x.ty))
    with builder.function("main", [y := relax.Var("y", x.ty)]):
        builder.emit_func_output(builder.get().get_global_var("group")(y))
    fused = transform.FuseTIR()(builder.get())["group"]
    assert [len(part.reads) for part in walk(fused) if type(part) is tir.SBlock] == [0, 1]


OVERWRITING = """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def triple(A: T.Buffer(T.int64(4))):
        for i in range(T.int64(4)):
            with T.sblock("triple"):
                v = T.axis.remap("S", [i])
                A[v] = A[v] * 3

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        with R.dataflow():
            y = x + x
            early = -{read}
            z = R.call_tir_inplace(Module.triple, [y], 0, R.Tensor((4,), "float32"))
            result = z + early
            R.output(result)
        return result
"""


@pytest.mark.parametrize(("read", "calls", "factor"), [("x", 1, 5), ("y", 4, 4)])
def test_an_in_place_call_is_fused_unless_another_reads_what_it_overwrites(read, calls, factor):
    fused = relax.get_pipeline("zero")(from_source(OVERWRITING.format(read=read)))
    assert len(list(fused["main"].body.bindings())) == calls
    for target in TARGETS:
        assert_same(compiled(fused, target)(X), X * factor)


def test_a_private_kernel_stays_only_if_it_is_called_even_by_name():
    text = OVERWRITING.format(read="x").replace("R.call_tir_inplace(Module.triple, [y], 0,", "{}(")
    for call, stays in (('R.call_dps_packed("triple", (), ', True), ("R.match_cast(y, ", False)):
        fused = transform.FuseTIR()(from_source(text.replace("{}(", call)))
        assert ("triple" in fused) == stays
