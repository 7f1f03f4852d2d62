"""Reading the releases from 0.19 on, and writing the last three."""

import numpy as np
import pytest

import tvmscript
from tvmscript import ScriptError, relax
from tvmscript.ir import IRError, assert_structural_equal, structural_equal
from tvmscript.script import date_source, from_source
from tvmscript.script import tir as T

DIALECTS = ["0.25", "0.26", "0.27"]


def indented(lines):
    return "".join(f"    {line}\n" for line in lines)


def kernel(*lines, options="", params='A: T.Buffer((4,), "int32")'):
    return f"@T.prim_func({options})\ndef f({params}):\n{indented(lines)}"


def function(*lines, params='x: R.Tensor((1, 1, "n"), "float32")'):
    return f"@R.function\ndef main({params}):\n{indented(lines)}"


def run(module, target, *args):
    machine = relax.VirtualMachine(tvmscript.compile(module, target), tvmscript.cpu())
    return machine["main"](*args).numpy().tolist()


PLAIN = kernel("A[0] = 1")
PACKED = 'return R.call_dps_packed("f", x, {}=R.Tensor((1,), "int8"))'


@pytest.mark.parametrize(
    ("text", "earliest", "latest"),
    [
        (PLAIN, 19, 27),
        ("# from tvm.script import tir as T\n" + PLAIN, 19, 23),
        ("from tvm.script import ir as I, tirx as T\n" + PLAIN, 24, 27),
        ("# TVMScript for TVM 0.26\n" + PLAIN, 26, 26),
        (kernel('# with T.block("root"):', "A[0] = 1"), 19, 23),
        (kernel('T.func_attr({"tir.noalias": True})'), 19, 23),
        (kernel('with T.sblock("b"):', "    A[0] = 1"), 24, 24),
        (kernel('B = T.alloc_buffer((1,), "int8", "local")'), 24, 24),
        (kernel("t: T.let = 1"), 25, 27),
        (kernel("A[0] = 1", options="s_tir=True"), 25, 27),
        (function(PACKED.format("out_sinfo")), 19, 25),
        (function(PACKED.format("out_ty")), 26, 27),
        (function('return R.ones_like(x, dtype="void")'), 19, 25),
        (function("n = T.int64(is_size_var=True)", "return x"), 19, 25),
        ('m = TypeVar("m")\n' + function("return x", params="x: R.Shape([m])"), 27, 27),
        ("from tvmscript.script import tir as T\n" + PLAIN, 27, 27),
        ("# TVMScript for TVM 0.25\nimport tvmscript as tvm\n" + PLAIN, 25, 25),
        # None of these is evidence.
        ("# from tvmscript.script import tir as T\n" + PLAIN, 19, 27),
        ('"""\nfrom tvm.script import tir as T\n"""\n' + PLAIN, 19, 27),
        ('K = TypeVar("K")\ndef other():\n    g(out_ty=T.block())\n' + PLAIN, 19, 27),
        (
            kernel("# T.block(1), s_tir=True, import tir", 'T.call_extern("void", "T.block(")'),
            19,
            27,
        ),
        (kernel('T.call_extern("tir.f", dtype="void")'), 19, 27),
        (function("out_ty=x", 'R.func_attr({"a": "f(out_sinfo=R.Any)"})', "return out_ty"), 19, 27),
    ],
)
def test_dating(text, earliest, latest):
    assert date_source(text)[:2] == (f"0.{earliest}", f"0.{latest}")


def test_a_contradiction_points_at_both_places():
    text = kernel("A[0] = 1", 'with T.block("b"):', "    A[1] = 1", options="s_tir=True")
    with pytest.raises(ScriptError) as caught:
        from_source(text)
    found = caught.value.diagnostics[0]
    assert (found.code, found.line, found.notes[0][1].line) == ("mixed-releases", 4, 1)
    assert from_source(text, dialect="0.23").attrs["s_tir"]


@pytest.mark.parametrize("dialect", ["0.18", "0.28", "new", 0.25])
def test_an_unknown_dialect(dialect):
    with pytest.raises(IRError, match="cannot read the dialect"):
        from_source(PLAIN, dialect=dialect)
    with pytest.raises(IRError, match="cannot write the dialect"):
        from_source(PLAIN).script(dialect=dialect)


SUM = kernel("total = 0", "for i in range(4):", "    total = total + A[i]", "A[0] = total")


@pytest.mark.parametrize(("dialect", "total"), [("0.24", 0), ("0.25", 4), (None, 4)])
def test_assignment_changed_its_meaning(dialect, total):
    array = tvmscript.runtime.tensor(np.ones(4, "int32"))
    tvmscript.compile(from_source(SUM, dialect=dialect), "numpy")["f"](array)
    assert array.numpy()[0] == total


@pytest.mark.parametrize(
    ("text", "line", "flag"),
    [
        (SUM, 5, "0.24"),
        (SUM.replace("total = total +", "total +="), 5, "0.24"),
        (function("y = x", "return R.prim_value(0.1)"), 4, "0.25"),
        (function("y = R.nn.avg_pool1d(x, 3, padding=1)", "return y"), 3, "0.20"),
        (function("y = R.round(x)", "return y"), 3, "0.23"),
    ],
)
def test_doubts(text, line, flag):
    (doubt,) = date_source(text).doubts
    assert (doubt.line, doubt.severity) == (line, "warning") and f"--from {flag}" in doubt.hint
    assert not date_source(text, dialect="0.27").doubts


@pytest.mark.parametrize(
    "text",
    [
        kernel("t = A[0]", "A[1] = t"),
        function("return R.nn.avg_pool1d(x, 3)"),
        function("return R.nn.avg_pool1d(x, 3, padding=1, count_include_pad=False)"),
    ],
)
def test_no_doubt_where_the_releases_agree(text):
    assert not date_source(text).doubts


NEW = "s_tir=True"


@pytest.mark.parametrize(
    ("dialect", "old", "new"),
    [
        (
            "0.19",
            kernel(
                'p = T.allocate([2], "int8", "local")',
                'B = T.Buffer(2, "int8", data=p)',
                'T.call_extern("void", "g", p)',
            ),
            kernel(
                'p = T.alloc_local(2, "int8")',
                'B = T.decl_buffer(2, "int8", data=p.data)',
                'T.call_extern("void", "g", p.data)',
                options=NEW,
            ),
        ),
        (
            "0.23",
            kernel(
                'T.func_attr({"tir.noalias": T.bool(True)})', "B = T.alloc_buffer(2)", "B[0] = 1"
            ),
            kernel(
                'T.func_attr({"tirx.noalias": True})',
                "B = T.sblock_alloc_buffer(2)",
                "B[0] = 1",
                options=NEW,
            ),
        ),
        (
            "0.22",
            kernel("with T.LetStmt(A[0]) as t:", "    u: T.int32 = t", "    T.evaluate(T.ret(u))"),
            kernel("t: T.let = A[0]", "u: T.let = t", "return u", options=NEW),
        ),
        (
            "0.26",
            kernel(
                "A.vstore([T.Ramp(0, 1, 2)], T.Broadcast(1, 2), predicate=T.Broadcast(True, 2))"
            ),
            kernel("T.masked_store(A, T.Broadcast(1, 2), T.Ramp(0, 1, 2), T.Broadcast(True, 2))"),
        ),
        (
            "0.25",
            function("m = n * 2", "return R.ones((m,), x.struct_info.dtype)"),
            function('return R.ones((n * 2,), "float32")'),
        ),
        (
            "0.20",
            function("return R.nn.avg_pool1d(x, 3)"),
            function("return R.nn.avg_pool1d(x, 3, count_include_pad=False)"),
        ),
        (
            "0.19",
            function("return R.nn.pad(x, [0, 0, 0, 0, 1, 1], R.const(2.0))"),
            function("return R.nn.pad(x, [0, 0, 0, 0, 1, 1], pad_value=2.0)"),
        ),
    ],
)
def test_translation(dialect, old, new):
    assert_structural_equal(from_source(old, dialect=dialect), from_source(new, dialect="0.27"))


def test_decorators_date_their_definition():
    @T.prim_func
    def old(A: T.Buffer((4,), "int32")):
        with T.block("b"):
            B = T.alloc_buffer(1, "int32")
            A[1] = B[0]

    @T.prim_func(dialect="0.24")
    def undated(A: T.Buffer((4,), "int32")):
        t = A[0]
        A[1] = t

    assert "T.sblock_alloc_buffer" in old.script() and "T.let" in undated.script()


SCALARS = """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def shift(x: T.handle, y: T.handle, by: T.int64):
        n = T.int64(is_size_var=True)
        X, Y = T.match_buffer(x, (n,), "int64"), T.match_buffer(y, (n,), "int64")
        for i in range(n):
            Y[i] = X[i] + by

    @R.function
    def main(count: R.Prim(value="n"), step: R.Prim("int64"), two: R.Prim(value=2)):
        n, k = T.int64(), T.int64()
        matched = R.match_cast(step, R.Prim(value=k))
        x = R.ones((n,), "int64")
        wrapped = R.prim_value(n)
        y = R.call_tir(Module.shift, x, R.Tensor((n,), "int64"), tir_vars=R.shape([k * 2]))
        return y
"""


@pytest.mark.parametrize("target", ["numpy", "c"])
@pytest.mark.parametrize("dialect", [None, *DIALECTS])
def test_old_scalars_run_in_every_dialect(target, dialect):
    module = from_source(SCALARS)
    if dialect:
        module = from_source(module.script(dialect=dialect))
    assert run(module, target, 3, 5, 2) == [11, 11, 11]


def test_a_dump_goes_back_to_its_release_unchanged(tmp_path):
    module = from_source(SCALARS)
    text = module.script(dialect="0.25")
    for kept in ("is_size_var=True", 'R.Prim(value="n")', "R.Prim(value=2)", "tir_vars="):
        assert kept in text and kept not in module.script()
    assert_structural_equal(from_source(text), module)
    tvmscript.save(module, tmp_path / "old.py")
    assert_structural_equal(tvmscript.load(tmp_path / "old.py"), module)
    for old, new in (("is_size_var=True", ""), ("value=2", "value=3")):
        assert not structural_equal(from_source(SCALARS.replace(old, new)), module)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "text",
    [
        function("m = n + 1", 'y = R.ones((m,), "int8")', "return (y, n)", params="n: T.int64"),
        function('s = R.str("a")', "t = (s, 1, 0.5, True)", "return R.clip(x, 0, 1.5)"),
        function("return R.layout_transform(x, lambda i, j, k: (k, j, i), 1.0)"),
        kernel("A[0] = ~A[1] & A[2] >> 1 | 3"),
        kernel("n = T.int64()", "A[0] = n", params='A: T.Buffer(("n", ), "int64")'),
        kernel("T.masked_store(A, T.Broadcast(1, 2), T.Ramp(0, 1, 2), T.Broadcast(True, 2))"),
    ],
)
def test_round_trip(dialect, text):
    original = from_source(text)
    written = original.script(dialect=dialect)
    assert written.startswith(f"# TVMScript for TVM {dialect}\n") == (dialect != "0.27")
    assert_structural_equal(from_source(written), original)
    assert from_source(written).script(dialect=dialect) == written


def test_a_nested_signature_keeps_the_outer_size():
    inner = ("@R.function", 'def inner(y: R.Tensor((1, 1, n), "float32")):', "    return y")
    text = from_source(function(*inner, "return inner(x)")).script(dialect="0.26")
    assert 'def main(x: R.Tensor((1, 1, "n")' in text and "def inner(y: R.Tensor((1, 1, n)" in text


def test_the_scalars_of_a_distributed_call_are_translated():
    module = from_source(SCALARS.replace("R.call_tir(", "R.dist.call_tir_local_view("))
    assert "(x, matched * 2)" in module.script()


IMAGE = 'x: R.Tensor((1, 2, 3), "float32")'


@pytest.mark.parametrize(
    ("text", "dialect", "construct"),
    [
        (
            kernel("pass", params="A: T.Buffer((2, 2), axis_separators=[1])"),
            "0.26",
            "axis_separators",
        ),
        (kernel("pass", params='A: T.Buffer((2,), buffer_type="auto")'), "0.27", "buffer_type"),
        (
            function("return R.layout_transform(x, lambda i, j, k: (k, j, i), None, [1])"),
            "0.27",
            "axis_separators",
        ),
        (
            function("return R.image.affine_grid(x, (2, 2), align_corners=False)", params=IMAGE),
            "0.25",
            "align_corners=False",
        ),
        (
            function(
                "return R.reverse_sequence(x, R.const([1, 1]))", params=IMAGE.replace("1, ", "2, ")
            ),
            "0.25",
            "R.reverse_sequence",
        ),
        (
            SCALARS.replace("return y", "Module.shift(x, y, 1)\n        return y").replace(
                "@R.function", "@R.function(pure=False)"
            ),
            "0.27",
            "called in two ways",
        ),
    ],
)
def test_what_a_release_cannot_express(text, dialect, construct):
    original = from_source(text)
    with pytest.raises(IRError, match=f"TVM {dialect} cannot express .*{construct}"):
        original.script(dialect=dialect)
    assert "def " in repr(original)


@pytest.mark.parametrize(
    ("dtype", "written", "meant"),
    [
        ("int8", "A[0] << 4", "A[0] << T.int8(4)"),
        ("uint8", "15 & A[0] >> 4", "T.uint8(15) & A[0] >> T.uint8(4)"),
        ("uint16", "A[0] != 1", "A[0] != T.uint16(1)"),
        ("bool", "A[0] == 0", "A[0] == T.bool(False)"),
        ("uint8", "A[0] | 256", 'T.Cast("int32", A[0]) | 256'),
        ("uint8", "A[0] + 1", 'T.Cast("int32", A[0]) + 1'),
        ("bool", "A[0] << 1", 'T.Cast("int32", A[0]) << 1'),
        ("float16", "A[0] == 0.1", "A[0] == T.float16(0.1)"),
        ("bfloat16", "0.1 < A[0]", "T.bfloat16(0.1) < A[0]"),
        ("int8", "1 >= A[0]", "T.int8(1) >= A[0]"),
        ("float16", "A[0] < 0.1", 'T.Cast("float32", A[0]) < T.float32(0.1)'),
        ("float16", "A[0] != 1e6", 'T.Cast("float32", A[0]) != T.float32(1e6)'),
        ("int8", "A[0] << T.int32(4)", 'T.Cast("int32", A[0]) << 4'),
    ],
)
def test_a_plain_number_does_not_widen_a_shift_a_mask_or_a_comparison(dtype, written, meant):
    params = f'A: T.Buffer((4,), "{dtype}")'
    a, b = (from_source(kernel(f"T.evaluate({e})", params=params)) for e in (written, meant))
    assert_structural_equal(a, b)
