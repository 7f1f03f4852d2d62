"""Reading keeps what the author wrote, or says that it cannot."""

import numpy as np
import pytest

import tvmscript
from tvmscript import ScriptError, tirx, tools
from tvmscript.ir import IRError, assert_structural_equal
from tvmscript.script import date_source, from_source
from tvmscript.script import tirx as T

OLD_DUMP = "# from tvm.script import tir as T\n"


def indented(lines, depth=1):
    return "".join(f"{'    ' * depth}{line}\n" for line in lines)


def kernel(*lines, block="T.sblock", options=""):
    params = 'A: T.Buffer((4,), "int32"), out: T.Buffer((1,), "int32")'
    head = f'@T.prim_func({options})\ndef main({params}):\n    with {block}("b"):\n'
    return head + indented(lines, 2)


def function(*lines, params="", returns=""):
    return f"@R.function\ndef main({params}){returns}:\n{indented(lines)}"


def result_of(func):
    out = np.zeros(1, "int32")
    tvmscript.compile(func, "numpy")["main"](np.ones(4, "int32"), out)
    return out[0]


LOOP = "for i in range(4):"
ASSIGNING = {
    "augmented": ("s = 0", LOOP, "    s += A[i]", "out[0] = s"),
    "plain": ("s = 0", LOOP, "    s = s + A[i]", "out[0] = s"),
    "annotated": ("s: T.int32 = 0", LOOP, "    s = s + A[i]", "out[0] = s"),
    "declared": ("s: T.int32", "s = 0", LOOP, "    s = s + A[i]", "out[0] = s"),
    "carried": ("s = 0", LOOP, "    s = s + A[i]", "    out[0] = s"),
    "carried in a branch": (
        "s = 1",
        LOOP,
        "    out[0] = s",
        "    if A[i] > 0:",
        "        s = i + 2",
    ),
    "branch": ("s = 0", "if A[0] > 0:", "    s = 4", "out[0] = s"),
    "nested": ("s = 0", LOOP, "    if A[i] > 0:", "        s = 4", "out[0] = s"),
    "while": ("s = 0", "while s < 4:", "    s = s + 1", "out[0] = 4"),
    "tuple": ("s, t = 0, 0", LOOP, "    s, t = i + 1, i", "out[0] = s"),
    "buffer": ("out = A[0] * 4",),
}


@pytest.mark.parametrize("block", ["T.sblock", "T.block"])
@pytest.mark.parametrize("lines", ASSIGNING.values(), ids=ASSIGNING)
class TestAnAssignmentThatOldReleasesIgnore:
    @pytest.mark.parametrize("top", ["", "# from tvm.script import ir as I\n"])
    def test_is_an_error(self, lines, block, top):
        with pytest.raises(ScriptError) as caught:
            from_source(top + kernel(*lines, block=block))
        assert caught.value.diagnostics[0].code == "discarded-assignment"

    @pytest.mark.parametrize(
        "top",
        [
            "import tvmscript\n",
            "import os, tvmscript as tvm\n",
            "from tvmscript.script import tir as T\n",
            "try:\n    import tvmscript\nexcept ImportError:\n    pass\n",
        ],
    )
    def test_counts_in_a_text_of_ours(self, lines, block, top):
        text = top + kernel(*lines, block=block)
        assert result_of(from_source(text)) == 4
        assert date_source(text) == ("0.27", "0.27", [])

    def test_is_ignored_if_the_release_is_named(self, lines, block):
        text = kernel(*lines, block=block)
        named = from_source(f"# TVMScript for TVM 0.{23 + (block == 'T.sblock')}\n{text}")
        assert "T.let" in named.script()
        assert not date_source(text, dialect="0.23").doubts


def test_an_old_dump_loads_with_a_warning():
    text = OLD_DUMP + kernel(*ASSIGNING["plain"], block="T.block")
    with pytest.warns(UserWarning, match="discarded-assignment"):
        assert result_of(from_source(text)) == 0
    (doubt,) = date_source(text).doubts
    assert (doubt.code, doubt.line, doubt.severity) == ("discarded-assignment", 7, "warning")


@pytest.mark.parametrize(
    "lines",
    [
        ("s = 1", "s = s + 3", "out[0] = s"),
        ("s = 1", LOOP, "    s = i + 1", "    out[0] = s"),
        ("s = 1", "if A[0] > 0:", "    s = s + 3", "    out[0] = s"),
        ("s = 1", LOOP, "    s = i", "s = 4", "out[0] = s"),
    ],
)
def test_a_name_may_be_used_again_where_the_releases_agree(lines):
    assert result_of(from_source(kernel(*lines))) == 4


def test_a_decorated_function_is_ours():
    @T.prim_func
    def main(A: T.Buffer((4,), "int32"), out: T.Buffer((1,), "int32")):
        with T.sblock("b"):
            total = 0
            for i in range(4):
                total += A[i]
            out[0] = total

    assert result_of(main) == 4 and main.attrs["s_tir"]


def test_a_false_result_type_in_a_dump_is_reported():
    text = function("return x", params="x: R.Tensor((3,))", returns=" -> R.Tensor((7, 7))")
    text = f"# from tvm.script import relax as R\n{text}"
    with pytest.warns(UserWarning, match="must return"):
        from_source(text)
    (doubt,) = date_source(text).doubts
    assert (doubt.code, doubt.line) == ("return-type", 3) and "(7, 7)" in doubt.message


VALUES = np.array([0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 8388609, np.inf], "float32")


@pytest.mark.parametrize("target", ["numpy", "c"])
@pytest.mark.parametrize(
    ("dialect", "rounded"), [("0.23", [1, -1, 2, 3, -3]), ("0.24", [0, 0, 2, 2, -2])]
)
def test_a_tie_is_rounded_as_its_release_does(target, dialect, rounded):
    wanted = [*rounded, 0, 8388609, np.inf]
    text = function("return R.round(x)", params='x: R.Tensor((8,), "float32")')
    compiled = tvmscript.compile(from_source(text, dialect=dialect), target)
    assert compiled["main"](VALUES).numpy().tolist() == wanted
    text = "@T.prim_func\ndef main(A: T.Buffer(8)):\n    for i in range(8): A[i] = T.round(A[i])"
    array = VALUES.copy()
    tvmscript.compile(from_source(text, dialect=dialect), target)["main"](array)
    assert array.tolist() == wanted


STATED = function(
    "matched = R.match_cast(twice, R.Prim(value=n * 2))",
    "return x",
    params='x: R.Tensor(("n",), "int32"), size: R.Prim(value="n"), two: R.Prim(value=2),'
    ' twice: R.Prim("int64"), pair: R.Tuple(R.Prim(value=0.5))',
)


@pytest.mark.parametrize("target", ["numpy", "c"])
@pytest.mark.parametrize("dialect", [None, "0.25", "0.26", "0.27"])
def test_a_stated_value_is_checked(target, dialect):
    func = from_source(STATED)
    func = from_source(func.script(dialect=dialect)) if dialect else func
    main, x = tvmscript.compile(func, target)["main"], np.ones(3, "int32")
    assert main(x, 3, 2, 6, (0.5,)).numpy().tolist() == [1, 1, 1]
    for wrong, message in {
        (4, 2, 6, (0.5,)): "size must be 3, not 4",
        (3, -2, 6, (0.5,)): "two must be 2, not -2",
        (3, 2, 7, (0.5,)): "matched must be 6, not 7",
        (3, 2, 6, (1.5,)): "pair_0 must be 0.5",
    }.items():
        with pytest.raises(ValueError, match=message):
            main(x, *wrong)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.uint8(1), "uint8"),
        (np.int64(1), "int64"),
        (np.float16(1), "float16"),
        (np.float64(0.1), "float64"),
        (np.array(1, "int16"), "int16"),
        (np.True_, "bool"),
        (1e300, "float64"),
        (0.1, "float32"),
    ],
)
def test_a_constant_keeps_its_dtype(value, dtype):
    assert (tirx.const(value).dtype, tirx.const(value).value) == (dtype, value)


@pytest.mark.parametrize("form", ["T.sblock_attr", "T.func_attr"])
def test_attributes_are_merged_and_never_replaced(form):
    def read(*attrs):
        return from_source(kernel(*(f"{form}({each})" for each in attrs), "A[0] = 1"))

    parts = {"k": {"a": {"x": 1}}, "s": 1}, {"k": {"a": {"y": 2}, "b": 3}, "s": 1}
    assert_structural_equal(read(*parts), read({"k": {"a": {"x": 1, "y": 2}, "b": 3}, "s": 1}))
    for first, second in [(1, 2), ({"a": 1}, {"a": 2}), ({"a": 1}, 1)]:
        with pytest.raises(ScriptError, match="is already"):
            read({"k": first}, {"k": second})


@pytest.mark.parametrize(
    "axis", ['T.axis.remap("S", [i], dtype="int64")', 'T.axis.spatial((0, 4), i, dtype="int64")']
)
def test_an_axis_has_the_dtype_that_is_asked_for(axis):
    lines = LOOP, '    with T.sblock("c"):', f"        v = {axis}", "        A[v] = 1"
    func = from_source(kernel(*lines, options="s_tir=True"))
    assert func.body.block.body.body.block.iter_vars[0].var.dtype == "int64"
    tools.roundtrip(func)


@pytest.mark.parametrize("offsets", ["byte_offset=2", "byte_offset=4, elem_offset=2"])
def test_an_offset_is_not_rounded_or_replaced(offsets):
    with pytest.raises(ScriptError, match=r"inside an element|not both"):
        from_source(kernel(f'B = T.decl_buffer(1, "int32", data=A.data, {offsets})', "B[0] = 1"))


SUM = """
@T.prim_func
def main(a: T.handle, b: T.handle, c: T.handle):
    n = T.int64()
    A, B, C = T.match_buffer(a, (n,)), T.match_buffer(b, (n,)), T.match_buffer(c, (n,))
    for i in range(n):
        C[i] = A[i] + B[i]
"""


@pytest.mark.parametrize("pairs", [[(1, 0), (2, 0)], [(2, 1), (1, 0)], [(0, 1), (1, 2), (2, 0)]])
def test_specializing_makes_one_buffer_of_several(pairs):
    func = from_source(SUM)
    doubling = func.specialize({func.params[old]: func.params[new] for old, new in pairs})
    array = np.ones(3, "float32")
    tvmscript.compile(doubling, "numpy")["main"](array)
    assert array.tolist() == [2, 2, 2]


@pytest.mark.parametrize("options", [{"strides": [2]}, {"scope": "shared"}])
def test_specializing_refuses_what_it_would_drop(options):
    func = from_source(SUM)
    with pytest.raises(IRError, match="A is"):
        func.specialize({func.params[0]: tirx.decl_buffer((4,), **options)})


def module(**results):
    definitions = (
        line
        for name, result in results.items()
        for line in ("@R.function", f"def {name}(x: R.Tensor((2,))):", f"    return {result}")
    )
    return f"@I.ir_module\nclass M:\n{indented(definitions)}"


@pytest.mark.parametrize("result", ["M.b", "(x, M.b)", "R.tuple(R.tuple(M.c), M.b)"])
def test_a_returned_function_has_its_final_type(result):
    read = from_source(module(a=result, b="M.c", c="x"))
    assert "R.Any" not in read.script()
    tools.roundtrip(read)


def test_functions_cannot_return_each_other():
    with pytest.raises(ScriptError, match="endless type"):
        from_source(module(a="M.b", b="M.c", c="M.a"))
