"""`diff`, `info`, `graph` and the display in notebooks."""

import json
import os
from itertools import combinations, pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest
from commands import EXAMPLES, command, function, saved
from hypothesis import given, settings
from hypothesis import strategies as st

import tvmscript
from tvmscript import relax, tools
from tvmscript.ir import structural_equal
from tvmscript.printer.alignment import aligned
from tvmscript.script import from_source
from tvmscript.tools.graph_layout import laid_out

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
seeded = settings(max_examples=60, derandomize=True, deadline=None)


def chain(operators, prefix="v"):
    names = ["x", *(f"{prefix}{n}" for n in range(len(operators)))]
    lines = [f"{b} = R.{op}({a})" for op, (a, b) in zip(operators, pairwise(names))]
    return function(*lines, f"return {names[-1]}")


def changes(old, new):
    return tools.diff(from_source(old), from_source(new))


@pytest.mark.parametrize("stage", ["parsed", "fused"])
@pytest.mark.parametrize("release", ["0.25", "0.26"])
def test_names_layout_and_release_make_no_difference(stage, release):
    module = tools.lower(tvmscript.load(EXAMPLES / "classifier.py"), stage)
    other = module.script(show_meta=True, dialect=release, line_width=50).replace("images", "pics")
    assert command("diff", saved("a.py", module.script(show_meta=True)), saved("b.py", other)) == ""


@pytest.mark.parametrize("at", [0, 1, 20, 40])
@pytest.mark.parametrize("inserted", ["exp", "tanh"])
def test_one_insertion_is_one_change(at, inserted):
    operators = ["exp", "abs"] * 20
    old, new = chain(operators), chain([*operators[:at], inserted, *operators[at:]], "w")
    (added,), (removed,) = changes(old, new), changes(new, old)
    assert (added.old, len(added.new), len(removed.old), removed.new) == ([], 1, 1, [])
    assert inserted in added.new[0]


def test_scattered_changes_in_a_long_function():
    operators = ["exp", "abs", "sin"] * 700
    edited = [
        *operators[:5],
        *operators[6:900],
        "cos",
        *operators[900:2000],
        "tan",
        *operators[2001:],
    ]
    found = changes(chain(operators), chain(edited))
    assert [(len(each.old), len(each.new)) for each in found] == [(1, 0), (0, 1), (1, 1)]


def test_reading_another_variable_is_a_change():
    old = function("a = R.exp(x)", "b = R.abs(x)", "c = a - b", "return c")
    (change,) = changes(old, old.replace("a - b", "b - a"))
    assert change.new == ["    c = R.subtract(b, a)"] and change.new_span.line == 5


def shown(old, new):
    return [" ".join(line.split()) for each in changes(old, new) for line in each.lines()[1:]]


def test_each_side_keeps_its_authors_names():
    old = function("h = R.exp(x)", "h = R.abs(h)", "h = R.add(R.sin(h), h)", "return h")
    new = function("y = R.exp(x)", "y = R.abs(y)", "y = R.add(R.cos(y), y)", "return y")
    assert shown(old, new) == [
        "y = R.abs(y)",
        "- h = R.add(R.sin(h), h)",
        "+ y = R.add(R.cos(y), y)",
    ]


@pytest.mark.parametrize(
    "new", ["R.add(R.exp(R.abs(x)), R.tan(x))", "R.add(R.sin(x), R.cos(x))", "R.add(x, R.tan(x))"]
)
def test_changes_inside_one_statement_show_it_once(new):
    old = "R.add(R.exp(x), R.tan(x))"
    found = shown(function(f"return {old}"), function(f"return {new}"))
    assert found[-2:] == [f"- return {old}", f"+ return {new}"] and len(found) == 3


def test_lines_that_look_the_same_are_explained():
    old = function("a = R.exp(x)", "b = R.abs(x)", "c = a - b", "return c")
    new = function("b = R.exp(x)", "a = R.abs(x)", "c = a - b", "return c")
    assert "? a is now the one from: a = R.abs(x)" in shown(old, new)


def test_a_changed_shape_is_reported_where_it_starts():
    old = chain(["exp"] * 9)
    (parameter, result) = changes(old, old.replace("(2, 3)", "(2, 4)"))
    assert "x: R.Tensor((2, 4)" in parameter.new[0] and "->" in result.new[0]


def test_changed_weights_are_measured():
    old = function("return x + R.const([1.0, 2.0, 3.0])")
    files = saved("a.py", old), saved("b.py", old.replace("2.0, 3.0", "2.25, 3.5"))
    output = command("diff", *files, status=1)
    assert "2 of 3 elements differ, by at most 0.5 (at [2]: 3.0 -> 3.5)" in output


def test_tir_is_compared_too():
    def kernel(var, block, value):
        body = [f"for {var} in range(4):", f'    with T.sblock("{block}"):']
        body += [f"        v = T.axis.spatial(4, {var})", f"        A[v] = {value}"]
        return function(*body, params='A: T.Buffer((4,), "int32")', decorator="@T.prim_func")

    (change,) = changes(kernel("i", "one", 1), kernel("j", "two", 2))
    assert [line.strip() for line in change.old + change.new] == ["A[v] = 1", "A[v] = 2"]


programs = st.lists(
    st.tuples(st.sampled_from("+-"), st.integers(0, 2), st.integers(0, 2)), max_size=5
)


@seeded
@given(programs, programs, programs)
def test_there_are_changes_exactly_if_the_two_differ(start, one, other):
    def built(steps):
        names, lines = ["x"], []
        for sign, *back in steps:
            a, b = (names[max(len(names) - 1 - n, 0)] for n in back)
            names.append(f"v{len(names)}")
            lines.append(f"{names[-1]} = {a} {sign} {b}")
        return from_source(function(*lines, f"return {names[-1]}"))

    old, new = built(start + one + start), built(start + other + start)
    assert (tools.diff(old, new) == []) == structural_equal(old, new)


@seeded
@given(st.text("abc", max_size=30), st.text("abc", max_size=30))
def test_alignment_pairs_equal_items_in_order(a, b):
    pairs = aligned([a], [b])
    assert all(a[i] == b[j] for i, j in pairs) and bool(pairs) == bool(set(a) & set(b))
    assert all(i < k and j < m for (i, j), (k, m) in pairwise(pairs))


def test_as_a_git_driver_it_always_succeeds():
    old, new = saved("old", chain(["exp"])), saved("new", chain(["abs"]))

    def driver(old, new):
        return command("diff", "--git", "m.py", old, "0", "100644", new, "1", "100644")

    assert driver(old, new).startswith("--- a/m.py\n+++ b/m.py\n@@ main -3 +3 @@")
    assert "+def main(x: " in driver(os.devnull, new)
    assert "defines nothing" in driver(old, saved("other", "x = 1"))


@pytest.mark.parametrize("stage", ["parsed", "fused"])
def test_flops_of_a_product(stage):
    params = 'x: R.Tensor(("n", 3), "float32"), w: R.Tensor((3, 5), "float32")'
    text = function('R.func_attr({"num_input": 1})', "return R.exp(x @ w)", params=params)
    module = tools.lower(from_source(text), stage)
    (main,) = (each for each in tools.info(module) if each.name == "main")
    assert (main.flops, main.weights, main.inputs) == (
        "n * 35",
        (1, 15, 60),
        {"x": "float32[n, 3]"},
    )
    assert next(each.flops for each in tools.info(module, {"n": 4}) if each.name == "main") == 140


def test_info():
    path = EXAMPLES / "classifier.py"
    assert "main(images: float32[batch, 3, 32, 32], ...)" in command("info", path)
    (main,) = json.loads(command("info", path, "--json", "--size", "batch=1"))["functions"]
    flops = 2 * 32 * 9 * (3 * 32 * 32 + 2 * 32 * 16 * 16)
    assert main["operators"][0] == {"name": "nn.conv2d", "calls": 3, "flops": flops}
    external = function('return R.call_pure_packed("f", x, ty_args=R.Tensor((2,)))')
    assert "FLOPs: unknown" in command("info", "-", stdin=external)


def test_nothing_in_a_picture_overlaps():
    items = laid_out(tools.graph(tvmscript.load(EXAMPLES / "encoder.py")))
    assert all(upper.y < item.y for item in items for upper in item.above)
    for a, b in combinations(items, 2):
        assert a.row != b.row or abs(a.x - b.x) > (a.width + b.width) / 2


def test_graph_has_shapes_on_its_edges():
    command("graph", EXAMPLES / "encoder.py", "-o", "e.svg")
    assert "float32[6, n, n]" in ElementTree.parse("e.svg").getroot().itertext()
    assert 'n0 -> n1 [label="float32[2, 3]"]' in command("graph", "-", stdin=chain(["exp"]))
    command("graph", EXAMPLES / "encoder.py", "-o", "e.png", status=2)
    assert not Path("e.png").exists()


def test_names_stay_text_in_pictures_and_notebooks():
    name = '<script>"\\N&\x00\ufffe'
    x, builder = relax.Var(name, relax.TensorType([2], "float32")), relax.BlockBuilder()
    with builder.function("main", [x], {"note": "<script>"}):
        builder.emit_func_output(x)
    boxes = tools.graph(builder.get())
    assert '<script>"\\N&\ufffd\ufffd' in ElementTree.fromstring(tools.svg(boxes)).itertext()
    assert r'label="<script>\"\\N&amp;' in tools.dot(boxes)
    html = builder.get()._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html and "<span style=" in html


def test_notebooks_show_a_graph_a_diff_and_a_table():
    def module(name):
        call = f'R.call_pure_packed("{name}", x, ty_args=R.Tensor((2, 3), "float32"))'
        return from_source(function(f"return {call}"))

    def texts(markup):
        root = ElementTree.fromstring(f"<div>{markup.replace('<br>', '<br/>')}</div>")
        assert not any(each.tag.endswith("script") for each in root.iter())
        return "".join(root.itertext())

    old, new = module("plain"), module("<script>$a$")
    for markup in (tools.diff(old, new)._repr_html_(), tools.info(new)._repr_html_()):
        assert "<script>$a$" in texts(markup) and "$a$" not in markup
    assert "<script>$a$" in texts(tools.graph(new)._repr_svg_())
    assert texts(tools.diff(old, old)._repr_html_()) == "no changes"
