"""What `check` finds in a project's files, beyond the errors of reading one definition."""

from textwrap import indent

import pytest

from tvmscript import tools
from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source
from tvmscript.script import tirx as T

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def findings(text, **options):
    examine = tools.examine_for if "release" in options else tools.examine
    found = examine(tools.Document(text, "given.py"), **options).diagnostics
    return [(each.line, each.code) for each in found if each.severity != "note"]


def notes(text):
    return [each.message for each in tools.check(tools.Document(text)) if each.severity == "note"]


def kernel(*body, params="A: T.Buffer((4, 4))", mark="@T.prim_func(s_tir=True)"):
    return f"{mark}\ndef f({params}):\n" + indent("\n".join(body), "    ") + "\n"


def graph(*body, params='x: R.Tensor((4, 4), "float32")'):
    return kernel(*body, params=params, mark="@R.function")


def inside(header, text):
    return f"{header}\n{indent(text, '    ')}"


@pytest.mark.parametrize(
    "wrapper",
    [
        "def make():\n{}    raise Error",
        "async def make(a, /, *, b):\n{}",
        "class Kernels:\n{}",
        "if os.environ.get('A'):\n{}else:\n    pass",
        "try:\n{}finally:\n    pass",
        "for k in {{1, 2}}:\n{}else:\n    pass",
        "with a as b:\n{}",
    ],
)
def test_a_definition_is_checked_wherever_it_stands(wrapper):
    good, bad = (wrapper.format(indent(kernel(f"A[{at}] = 0"), "    ")) for at in ("0, 0", "0"))
    assert findings(good) == [] and notes(good) == []
    assert findings(bad) == [(4, "index-count")]


def test_definitions_have_the_names_of_what_is_around_them():
    text = inside("class A:", inside("def b(self):", kernel("A[0, 0] = 0"))) + kernel("A[0] = 0")
    nested, top = tools.examine(tools.Document(text)).definitions
    assert (nested.name, top.name, top.value) == ("A.b.f", "f", None)
    assert nested.value.attrs["global_symbol"] == "f"
    assert findings(text, name="A.b.f") == []


def test_a_syntax_error_inside_other_python_is_reported():
    assert findings(inside("def make():", kernel("A[0, 0] = = 1"))) == [(4, "syntax")]
    assert findings(inside("def make():", "a = (\n" + kernel("pass")))[0][1] == "syntax"


def test_the_python_above_our_decorator_does_not_hide_it():
    assert findings("@staticmethod\n" + kernel("A[0] = 0")) == [(4, "index-count")]


def test_a_method_in_python_is_passed_over():
    method = "@I.pyfunc\ndef g(self):\n    try:\n        raise A\n    except A:\n        pass\n"
    text = inside("@I.ir_module\nclass M:", method + kernel("A[0] = 0"))
    assert findings(text) == [(11, "index-count")]


def test_each_branch_may_be_for_another_release():
    old = kernel('with T.block("b"):', "    A[0, 0] = 0", mark="@T.prim_func")
    new = kernel('with T.sblock("b"):', "    A[0, 0] = 0")
    assert findings(inside("if flag():", old) + inside("else:", new)) == []


def factory(text):
    return inside("def make(n, dtype, config, flag):", text)


SIZED = 'A: T.Buffer((n, config.width), dtype), B: T.Buffer((4,), "int32")'


@pytest.mark.parametrize(
    ("body", "found"),
    [
        (["for i in range(n):", "    A[i, 0] = T.cast(n, dtype)"], []),
        (["if flag:", "    v = 1", "else:", "    v = 2", "B[0] = v"], []),
        (["if n > 4:", "    v = 1", "else:", "    v = 2", "B[0] = v"], []),
        (["B[0] = n + T.epx(1)"], [(4, "unknown-name")]),
        (["B[0] = n + missing"], [(4, "undefined-name")]),
        (["B[0, 0] = 1"], [(4, "index-count")]),
        (["for i in range(n):", "    A[i] = 0"], [(5, "index-count")]),
        (["for i in range(n):", "    A[i + 1, 0] = 0"], [(5, "out-of-range")]),
        (["for i in range(n):", "    B[i] = 0"], []),
    ],
)
def test_a_factorys_kernel_is_checked_for_what_holds_whatever_its_arguments(body, found):
    assert findings(factory(kernel(*body, params=SIZED))) == found


def test_shapes_are_inferred_around_an_unknown_size():
    params = 'x: R.Tensor((n, 4), "float32"), w: R.Tensor(({}, 3), "float32")'
    for rows, found in (("4", []), ("n", []), ("5", [(4, "shape-mismatch")])):
        assert (
            findings(factory(graph("return R.matmul(x, w)", params=params.format(rows)))) == found
        )


def test_one_note_says_what_was_skipped():
    text = "import numpy as np\n" + factory(kernel("B[0] = np.int32(n)", params=SIZED))
    (note,) = notes(text)
    assert note == "in f, what depends on n, config.width, dtype, np.int32 is checked only in part"


def test_a_skipped_definition_makes_no_errors_where_it_is_used():
    text = kernel("pass", params="A: T.Buffer(other.SHAPE)") + "@I.ir_module\nclass M:\n    g = f\n"
    assert findings(f"import other\n{text}") == []


@pytest.mark.parametrize(
    ("body", "is_certain"),
    [
        (["A[4, 0] = 0"], True),
        (["for i in range(4):", "    A[0, 0] = A[i - 1, 0]"], True),
        (["for i, j in T.grid(2, 3):", "    A[i * 2 + j, 0] += 1"], True),
        (["for i in range(5):", "    if i > 0:", "        A[i, 0] = 0"], True),
        (["for i in range(4):", "    for j in range(i + 2):", "        A[i, j] = 0"], True),
        (['i = T.launch_thread("threadIdx.x", 8)', "A[i, 0] = 0"], True),
        (["for i in range(5):", "    if i < 4:", "        A[i, 0] = 0"], False),
        (["for i in range(5):", "    A[0, 0] = T.if_then_else(i < 4, A[i, 0], 0)"], False),
        (["for i in range(5):", "    if i < 4 and A[i, 0] > 0:", "        A[0, 0] = 0"], False),
        (["for i in range(5):", "    if A[0, 0] > 0:", "        A[i, 0] = 0"], False),
        (["for i in range(5):", "    if i == 4:", "        break", "    A[i, 0] = 0"], False),
        (["for i in range(5):", " with T.sblock():", "  T.where(i < 4)", "  A[i, 0] = 0"], False),
        (["for i in range(0, 5, 3):", "    A[i, 0] = 0"], False),
        (["for i in range(4):", "    for j in range(i):", "        A[i - 1, j] = 0"], False),
        (["for i in range(8):", "    A[i // 2, i % 4] = 0"], False),
        (["for i in range(0):", "    A[9, 0] = 0"], False),
        (["T.evaluate(T.address_of(A[4, 0]))"], False),
    ],
)  # fmt: skip
def test_an_index_is_reported_if_it_is_out_of_range_for_certain(body, is_certain):
    assert findings(kernel(*body)) == [(len(body) + 2, "out-of-range")] * is_certain


def test_the_report_of_an_index_names_an_iteration_and_is_a_warning_in_a_dump():
    body = ["for i, j in T.grid(4, 4):", '    with T.sblock("b"):']
    body += ['        vi, vj = T.axis.remap("SS", [i, j])', "        A[vi, vj + 1] = 0"]
    for header, severity in (("#", "error"), ("# from tvm.script import tirx as T", "warning")):
        (found,) = tools.check(tools.Document(f"{header}\n{kernel(*body)}"))
        assert (found.line, found.severity) == (7, severity)
        assert found.message == "the index 4 is out of range for axis 1 of A, of size 4, when j = 3"


def test_two_axes_of_one_name():
    body = ["for i, j in T.grid(4, 4):", '    with T.sblock("b"):']
    body += ['        v, v = T.axis.remap("SS", [i, j])', "        A[v, v] = 0"]
    assert findings(kernel(*body)) == [(5, "bound-twice")]


@pytest.mark.parametrize(
    ("refused", "accepted"),
    [
        ("y = x @ x", "y = R.matmul(x, x)"),
        ("y = x * 0.5", "y = R.multiply(x, 0.5) * x"),
        ("y = x[0]", "y = R.split(x, 2)[0]"),
        ("y = R.split(x, 2)[-1]", "y = R.split(x, 2)[[0, 1][-1]]"),
        ("y, z = R.split(x, 2)", "y, z = x, x"),
        ("y = R.zeros(x.shape, 'int8')", "y = R.zeros(x.ty.shape, 'int8')"),
        ("k = 1; y = R.sum(x, axis=k)", "k = 1.0; y = R.add(x, k)"),
        ("y = x; y += x", "y = x; y = y + x"),
        ("y = R.zeros(2, 'int8')", "y = R.zeros((2,), 'int8')"),
        ("y = R.arange(7, -2, -3)", "y = R.arange(7)"),
    ],
)
def test_for_a_release_what_it_refuses_is_an_error(refused, accepted):
    assert findings(graph(refused, "return y")) == []
    assert [code for _, code in findings(graph(refused, "return y"), release="0.27")] == [
        "not-in-release"
    ]
    assert findings(graph(accepted, "return y"), release="0.27") == []


def test_for_a_release_names_and_kernels_count():
    any_type = graph("return x", params="x: R.Any")
    assert findings(any_type, release="0.26") == []
    assert findings(any_type, release="0.25") == [(2, "not-in-release")]
    assert findings(kernel("A[0, 0] = A[0, 0] ** 2"), release="0.27") == [(3, "not-in-release")]
    blocks = kernel('with T.sblock("b"):', "    A[0, 0] = 0", mark="@T.prim_func")
    assert findings(blocks, release="0.27") == [(1, "not-in-release")]
    old = blocks.replace("sblock", "block")
    assert findings(old) == []
    assert findings(old, release="0.27") == [(1, "not-in-release"), (3, "not-in-release")]


DUMP = graph("y = R.exp(x)", "return y")


@pytest.mark.parametrize(
    ("pasted", "hint"),
    [
        (indent(DUMP, "E   "), "such as 'E   '"),
        (indent(DUMP, "[12:00:01] INFO "), "before the code"),
        (indent(DUMP, "> "), "before the code"),
        (DUMP.replace("def", "[38;5;28mdef[39m"), "colour codes"),
        (DUMP.replace("    return", "[12:00:01] done\n    return"), "a line of a log"),
        (f"I get this (see below:\n```python\n{DUMP}```\n", "Markdown"),
    ],
)
def test_a_pasted_dump_gets_a_hint(pasted, hint):
    for name in "given.py", "given.txt":
        found = tools.check(tools.Document(pasted, name))
        assert any(hint in (each.hint or "") for each in found), found


def test_a_dump_between_fences_is_read():
    assert findings(f"Here it is:\n\n```python\n{DUMP}```\n") == []


def test_python_without_our_decorators_is_not_parsed(monkeypatch):
    aliased = "from tvm.script.tirx import prim_func as k\n" + kernel("A[0] = 0", mark="@k")
    assert findings(aliased) == [(4, "index-count")]
    monkeypatch.setattr("tvmscript.tools.checking.RepairingReader", None)
    assert findings("from tvm.script import tirx as T\n@cache\ndef f():\n    pass\n") == []


@pytest.mark.parametrize(
    ("before", "index"),
    [
        ("@T.macro\ndef put(A, /, i, *, k):\n    A[i, k] = 0\n", "put(A, 0, k={})"),
        ("", "A[0, (lambda i, /, *, k: i + k)(0, k={})] = 0"),
        ("", "@T.inline\ndef put(*, k):\n    A[0, k] = 0\nput(k={})"),
    ],
)
def test_all_kinds_of_parameter_are_read(before, index):
    assert tools.check(tools.Document(before + kernel(index.format(3)))) == []
    assert [code for _, code in findings(before + kernel(index.format(4)))] == ["out-of-range"]


@pytest.mark.parametrize("line", ["T.max(1, 2, /)", "T.max(1, *, 2)"])
def test_the_marks_among_parameters_are_errors_in_a_call(line):
    assert findings(kernel(line)) == [(3, "syntax")]


def test_a_list_that_was_given_to_a_function_is_unknown():
    text = "SIZES = [9]\n{}(SIZES)\n" + kernel("A[0, SIZES[0]] = 0")
    assert findings(text.format("configure")) == []
    assert findings(text.format("print")) == [(5, "out-of-range")]


@pytest.mark.parametrize("test", ["pytest.raises(Error)", "self.assertRaises(Error)"])
def test_an_error_that_a_test_expects_is_none(test):
    wrong = kernel("A[0, 0] = missing")
    text = inside("def test():", inside(f"with {test}:", wrong) + inside("with target:", wrong))
    assert findings(text) == [(9, "undefined-name")]


def test_an_empty_output_is_read_as_tvm_prints_it():
    block = "with R.dataflow():\n    {0}R.tuple()\n    {1}R.tuple()\n    R.output(gv)"
    printed = graph("gv: R.Tuple", block.format("", ""), "return x")
    written = graph(block.format("a = ", "gv = "), "return x")
    assert_structural_equal(from_source(printed), from_source(written))
    assert findings(graph("gv: R.Tuple", "return gv"))
    assert findings(graph("gv: R.Tensor", "return x")) == [(3, "bad-target")]


def test_a_set_is_no_syntax_error():
    text = kernel("A[0, 0] = 1 if 2 in {2, 3} else 0", "A[0] = 0")
    assert findings(text) == [(4, "index-count")] and "on {2, 3} is" in notes(text)[0]

    @T.prim_func
    def f() -> T.int32:
        return 5 if 2 in {2, 3} else 6

    assert "return 5" in f.script()


def test_a_note_names_what_an_f_string_depends_on():
    text = inside("def make(stage):", kernel('with T.sblock(f"b_{stage}"):', "    A[0, 0] = 0"))
    assert "depends on stage is" in notes(text)[0]


def test_a_type_rule_may_ask_for_the_value_of_a_binding_that_failed():
    view = "y = R.memory.view(x, R.shape([16]), kind, R.tuple())"
    assert findings(graph("kind: R.Any = R.dtyp()", view, "return y"))[0] == (3, "unknown-name")


@pytest.mark.parametrize(
    "lines",
    [
        ["print(A.shape)"],
        ["if False:", "    raise ValueError('no') from None"],
        ["count = T.meta_var(len({n for n in (1, 2)}))"],
        ["with T.sblock(f'{A.dtype = }'):", "    A[0, 0] = 0"],
    ],
)
def test_python_that_runs_while_a_kernel_is_read_is_no_error(lines):
    assert findings(kernel(*lines, "A[0, 0] = 0")) == []
    assert findings(kernel(*lines, "A[0] = 0")) == [(len(lines) + 3, "index-count")]


def test_a_raise_that_is_reached_is_an_error():
    assert findings(kernel("raise ValueError('no')")) == [(3, "unsupported")]


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        (["A[0, 0] = other.VALUE", "A[4, 0] = 0"], [5]),
        (["for i in range(5):", "    x = other.f(i)", "    A[0, 0] = x", "    A[i, 0] = 0"], [7]),
        (["A[4, 0] = 0", "other.macro(A)", "A[5, 0] = 0"], [4]),
        (["T.func_attr(other.ATTRS)", "A[4, 0] = 0"], [5]),
        (["if other.FLAG:", "    A[4, 0] = 0", "A[5, 0] = 0"], [6]),
        (["for i in range(other.count()):", "    A[4, 0] = 0"], []),
        (["for i in range(5):", "    A[i, 0] = 0", "    other.leave(i)"], []),
        (["for i in range(5):", "    if other.f(i):", "        break", "    A[i, 0] = 0"], []),
        (["assert other.FLAG, 'no'", "A[4, 0] = 0"], []),
        (["for i in range(5):", " with T.sblock():", "  T.where(other.f(i))", "  A[i, 0] = 0"], []),
        (["for i in range(5):", "    ok = other.f(i)", "    if ok:", "        A[i, 0] = 0"], []),
    ],
)
def test_a_skipped_statement_hides_only_the_indices_that_it_may_guard(body, lines):
    assert findings(f"import other\n{kernel(*body)}") == [(n, "out-of-range") for n in lines]


def test_an_index_is_checked_beside_another_error():
    found = findings(kernel("A[0] = 0", "A[4, 0] = 0"))
    assert found == [(3, "index-count"), (4, "out-of-range")]


def test_print_adds_nothing_to_a_function(capsys):
    plain = from_source(graph("return x"))
    assert_structural_equal(plain, from_source(graph("print('x', x.shape, end='')", "return x")))
    assert capsys.readouterr().out == ""
    (found,) = tools.check(tools.Document(graph("print('x is', x)", "return x")))
    assert (found.code, found.severity) == ("python-print", "warning")
    assert findings(graph("print(y)", "return x")) == [(3, "undefined-name")]


def test_what_a_skipped_call_gives_is_not_taken_for_a_tensor():
    text = "import other\n" + graph("parts = other.split(x)", "return parts[0]")
    assert findings(text, release="0.27") == []


def test_nonlocal_is_read_as_tvm_reads_it():
    dtype = "int8"

    @T.prim_func
    def f(A: T.Buffer((4,), dtype)):
        nonlocal dtype
        A[0] = 1

    assert f.params[0].dtype == "int8"
    assert findings(factory(graph("nonlocal n, dtype", "return x"))) == []
