"""What is written for a release is what that release reads as the same program.

Each spelling and each refusal here was tried on TVM 0.25, 0.26 and 0.27.
"""

import pytest

import tvmscript
from tvmscript.ir import IRError, assert_structural_equal
from tvmscript.script import from_source

ALL = ["0.25", "0.26", "0.27"]
X = 'x: R.Tensor((6,), "float32")'


def indented(lines):
    return "".join(f"    {line}\n" for line in lines)


def function(*lines, params=X, name="main", options="", returns=""):
    return f"@R.function({options})\ndef {name}({params}){returns}:\n{indented(lines)}"


def kernel(*lines, options="s_tir=True"):
    return f"@T.prim_func({options})\ndef main(A: T.Buffer(4), k: T.int32):\n{indented(lines)}"


def module(*functions):
    return f"@I.ir_module\nclass M:\n{indented(''.join(functions).splitlines())}"


@pytest.mark.parametrize("dialect", [None, *ALL])
@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        (function('return R.const(float("-inf"))'), 'R.const(float("-inf"), "float32")'),
        (function('return R.const("nan", "float16")'), 'R.const(float("nan"), "float16")'),
        (function('return R.nn.pad(x, [1, 1], pad_value=float("inf"))'), '=float("inf")'),
        (function("return (T.bool(True), x)"), "T.bool(True)"),
        (function('return R.call_pure_packed("f", T.bool(True), ty_args=R.Any)'), "T.bool(True)"),
        (kernel('A[0] = float("inf")'), 'T.float32("inf")'),
        (kernel("A[0] = T.dp4a(k, k, k)"), "T.dp4a(k, k, k)"),
        (kernel("A[0] = T.pow(k, k)"), '"tirx.pow", [k, k]'),
        (function("return s", params="s: R.Shape([])"), "s: R.Shape([], ndim=0)"),
        (
            function('return R.call_inplace_packed("f", x, inplace_indices=0, ty_args=())'),
            "_args=()",
        ),
        (
            function(
                'order = T.index_map(lambda i: (i // 2, i % 2), index_dtype="int32")',
                "return R.layout_transform(x, order)",
            ),
            "T.index_map(lambda i: (i // 2, i % 2))",
        ),
    ],
)
def test_the_spelling_that_tvm_reads(text, spelling, dialect):
    original = from_source(text)
    written = original.script(dialect=dialect)
    assert spelling in written and "Only tvmscript" not in written
    assert_structural_equal(from_source(written), original)


def test_a_tuple_with_a_string_is_left_to_inference():
    original = from_source(function('t = (R.str("a"), x)', "return t"))
    written = original.script(dialect="0.27")
    assert "StringType" not in written
    assert_structural_equal(from_source(written), original)


@pytest.mark.parametrize(
    ("annotation", "dialect", "line"),
    [
        ("T.let[T.handle]", "0.25", 's: T.let[T.handle] = "a"'),
        ("T.let[T.handle]", "0.27", 's: T.let[T.handle] = T.reinterpret(T.handle().ty, "a")'),
        ("T.let", "0.25", 's: T.let = "a"'),
        ("T.let[T.void]", "0.27", 's: T.let[I.StringType()] = "a"'),
    ],
)
def test_a_string_that_is_bound(annotation, dialect, line):
    text = kernel(f's: {annotation} = "a"', 'T.call_extern("void", "f", s)')
    original = from_source(text, dialect="0.25")
    written = original.script(dialect=dialect)
    assert line in written
    assert_structural_equal(from_source(written), original)


ONES = function('return R.ones((n,), "int8")', params="n: T.int64", name="ones",
                returns=' -> R.Tensor((n,), "int8")')  # fmt: skip
MATCHED = function("return R.match_cast(x, R.Tensor((n,)))", params="x: R.Tensor, n: T.int64",
                   returns=" -> R.Tensor((n,))")  # fmt: skip
INNER = function("return y", params='y: R.Tensor(("k",))', name="inner").splitlines()
CAPTURING = function("return R.sum(x)", params="", name="inner").splitlines()
IMAGE = 'x: R.Tensor((1, 2, 3, 4), "float32")'
BLOCK = "for i in range(4):", '    with T.sblock("b"):', "        A[0] = 1"
MATRIX = 'x: R.Tensor("float32", ndim=2)'


def sized(call, **shapes):
    """`i` and `j` hold integers."""
    dtypes = {name: "int32" if name in "ij" else "float32" for name in shapes}
    params = (f'{name}: R.Tensor(({dims}), "{dtypes[name]}")' for name, dims in shapes.items())
    return function(f"return {call}", params=", ".join(params))


UNREADABLE = [
    (function("return x", params='x: R.Tensor(("n",)), n: T.int64'), ALL[1:], "an earlier one"),
    (module(ONES, function("return M.ones(3)")), ALL[1:], "uses its parameter n"),
    (MATCHED, ALL[1:], "a match of it"),
    (function(*INNER, "return inner"), ALL[:2], "only the type of a result"),
    (function("return s", params="s: I.StringType()"), ALL[2:], "string type"),
    (function("return s", params="s: R.Tuple(I.StringType())"), ALL[2:], "string type"),
    (module(function("return x", options='name="a/b"')), ALL, "a function called"),
    (module('I.def_function("a/b", R.ExternFunc("f"))'), ALL, "a function called"),
    (kernel(*BLOCK, options="s_tir=False"), ALL, "without the attribute s_tir"),
    (kernel(*BLOCK, options="s_tir=True, add_root=False"), ALL, "outside a root block"),
    (kernel('T.func_attr({"m": T.index_map(lambda i: i, index_dtype="int32")})'), ALL, "of int32"),
    (kernel('T.tvm_struct_get(A.data, 0, 2, T.handle("int64").ty)'), ALL[:1], "a pointer with"),
    (kernel("A[0] = T.float32(1e99)"), ALL, "as large as"),
    (kernel("T.evaluate(T.float8_e4m3fnuz(-2))"), ALL, "a negative literal"),
    (function("return R.arange(7, -2, -3)"), ALL, "a negative step"),
    (function("return R.arange(7, 3)"), ALL, "that is empty"),
    (function("return R.slice_scatter(x, x[:2], -2, 6, 1)"), ALL, "counts from the end"),
    (function("return R.image.grid_sample(x, x)", params=IMAGE), ALL[:1], "coordinates"),
    (function(*CAPTURING, "return inner()", params='x: R.Tensor(("n",))'), ALL[:1], "outer size"),
    (function("return x[4:1]"), ALL, "ends before it starts"),
    (function("return R.strided_slice(x, [0], [4], [1], [-3], True)"), ALL, "assume_inbound"),
    (function('return R.meshgrid((x, x[:2]), "xy")'), ALL, "indexing"),
    (function("return R.cumsum(x)", params=MATRIX), ALL, "without an axis"),
    (function('return R.einsum((x,), "ij->i")', params=MATRIX), ALL, "only the rank"),
    (function("return R.median(x, [0, 1])", params='x: R.Tensor("float32")'), ALL, "several axes"),
    (sized("R.nn.pixel_shuffle(a, 2)", a='"n", 3, 3'), ALL, "number of channels"),
    (sized("R.ewise_fma(a, b, b)", a='"n",', b='"m",'), ALL, "may not agree"),
    (sized("R.dequantize(i, a, j, 0)", i='"n", 4', a="2,", j="2,"), ALL, "may not agree"),
    (sized("R.scatter_nd(a, i, b)", a="4,", i='"n", 1', b='"m",'), ALL, "may not agree"),
    (sized("R.scatter_nd(a, i, b)", a='4, "n"', i="3, 1", b='3, "m"'), ALL, "may not agree"),
    (sized("R.multinomial_from_uniform(a, b, i)", a="3, 5", b='"n", 1', i="2, 1"), ALL, "agree"),
    (sized("R.vision.non_max_suppression(a, i, j)", a='"n", 7, 6', i="2,", j="2, 7"), ALL, "agree"),
]


@pytest.mark.parametrize(("text", "dialects", "construct"), UNREADABLE)
def test_a_named_release_gets_nothing_that_it_cannot_read(text, dialects, construct, tmp_path):
    original = from_source(text)
    for dialect in ALL:
        if dialect in dialects:
            with pytest.raises(IRError, match=f"TVM {dialect} cannot express .*{construct}"):
                original.script(dialect=dialect)
        else:
            from_source(original.script(dialect=dialect))
    unnamed = original.script()
    assert unnamed.startswith("# Only tvmscript reads this text") == ("0.27" in dialects)
    assert_structural_equal(from_source(unnamed), original)
    tvmscript.save(original, tmp_path / "dump.py")
    assert_structural_equal(tvmscript.load(tmp_path / "dump.py"), original)


def test_a_standalone_file_imports_only_what_reads_it():
    original = from_source(function("return R.arange(7, -2, -3)"))
    assert "import tvm\n" not in original.script(standalone=True)
    with pytest.raises(IRError, match="a negative step"):
        original.script(standalone="tvm")


def test_a_handle_is_a_stride_only_up_to_0_25():
    lines = "s = T.handle()", "B = T.match_buffer(A[0:2], (2,), strides=(s,))", "B[0] = 1"
    original = from_source(kernel('with T.sblock("b"):', *(f"    {line}" for line in lines)))
    assert_structural_equal(from_source(original.script(dialect="0.25")), original)
    with pytest.raises(IRError, match="a handle as a stride"):
        original.script(dialect="0.27")
    assert original.script().startswith("# Only tvmscript reads this text")
    assert_structural_equal(from_source(original.script()), original)


def test_an_old_scalar_is_refused_for_any_later_release(tmp_path):
    params = 'x: R.Tensor(("n * 2",)), k: R.Prim(value="n")'
    original = from_source(function("return x", params=params))
    with pytest.raises(IRError, match="an earlier one"):
        original.script(dialect="0.27")
    assert original.script().startswith("# Only tvmscript reads this text")
    assert_structural_equal(from_source(original.script()), original)
    tvmscript.save(original, tmp_path / "dump.py")
    assert_structural_equal(tvmscript.load(tmp_path / "dump.py"), original)


def test_the_check_of_a_stated_value_is_never_dropped_in_silence():
    checked = from_source(function("return x", params='x: R.Tensor(("n",)), k: R.Prim(value="n")'))
    assert checked.script().startswith("# Checks of scalars' stated values omitted")
    assert "R.match_cast" in checked.script(dialect="0.27")
    assert "omitted" not in checked.script(dialect="0.27")
    defining = from_source(function("return k", params='k: R.Prim(value="n")'))
    assert "omitted" not in defining.script()


@pytest.mark.parametrize("dialect", [None, "0.27"])
@pytest.mark.parametrize("options", ["", "is_size_var=True"])
def test_a_translated_result_says_only_what_tvm_keeps(dialect, options):
    text = MATCHED.replace("n: T.int64", 'k: R.Prim(value="n")').replace("(n,)):", '("n",)):')
    text = text.replace("    return", f"    n = T.int64({options})\n    return")
    assert "-> R.Tensor(ndim=1):" in from_source(text).script(dialect=dialect)


def test_sizes_with_one_name_keep_their_spellings():
    first, second, third = (tvmscript.tirx.Var("s", "int64") for _ in range(3))
    relax, builder = tvmscript.relax, tvmscript.relax.BlockBuilder()
    with builder.function("f", [x := relax.Var("x", relax.TensorType((first, second), "int8"))]):
        builder.emit_func_output(x)
    with builder.function("g", [x := relax.Var("x", relax.TensorType(None, "int8"))]):
        builder.emit_func_output(builder.match_cast(x, relax.TensorType((third,), "int8")))
    text = builder.get().script()
    assert "s_2 = T.int64()" in text and from_source(text).script() == text
