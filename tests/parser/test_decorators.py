"""The decorators read a definition's source, and see the Python around it."""

import importlib.util
import linecache
from typing import TypeVar

import numpy as np
import pytest

import tvmscript
from tvmscript import ScriptError, relax
from tvmscript.ir import IRError, assert_structural_equal
from tvmscript.script import from_source
from tvmscript.script import ir as I
from tvmscript.script import relax as R
from tvmscript.script import tir as T

Matrix = R.Tensor((2, 6), "float32")
batch = TypeVar("batch")


def assert_built_as(parsed, build, *types):
    """`parsed` is what the builder makes of `build`, and survives printing."""
    params = [relax.Var("p", ty) for ty in types or [Matrix]]
    bb = relax.BlockBuilder()
    with bb.function("f", params):
        bb.emit_func_output(build(*params))
    assert_structural_equal(parsed, bb.get()["f"])
    assert_structural_equal(parsed, from_source(parsed.script(show_meta=True)))


@pytest.mark.parametrize("op", [R.exp, R.isnan, R.nn.relu])
@pytest.mark.parametrize("rows", [1, 3])
def test_the_parameters_of_a_test_are_seen(op, rows):
    @R.function
    def f(x: R.Tensor((rows, 6), "float32")):
        return op(x)

    assert_built_as(f, op, R.Tensor((rows, 6), "float32"))


def test_a_closure_whose_maker_has_returned():
    def factory(width):
        def make():
            @R.function
            def f(x: R.Tensor((2, width), "float32")):
                return x * (1 / width)

            return f

        return make

    assert_built_as(factory(6)(), lambda x: x * (1 / 6))


def attention(x):
    q, k, v = R.split(x, 3, axis=1)
    scores = q @ R.permute_dims(k) / q.shape[-1] ** 0.5
    return R.nn.softmax(scores) @ v


def test_helpers_comprehensions_and_arrays():
    weights = [np.full((2, 2), k, "float32") for k in range(2)]

    @R.function
    def f(x: Matrix):
        return R.concat([attention(x) @ R.const(w) for w in weights])

    assert_built_as(f, lambda x: R.concat([attention(x) @ R.const(w) for w in weights]))


def test_a_value_that_a_helper_uses_twice_is_computed_once():
    def residual(h):
        for _ in range(30):
            h = h * 0.5 + h
        return h

    @R.function
    def f(x: Matrix):
        return residual(x)

    assert len(list(f.body.bindings())) == 60


def test_symbolic_dimensions_by_type_variable_and_by_string():
    @R.function
    def f(x: R.Tensor((batch, "m"), "float32"), y: R.Tensor(("batch * m",), "float32")):
        m = T.int64()
        return R.reshape(x, (batch * m,)) + y

    assert f.ret_ty == f.params[1].ty


class TestInsideAClass:
    rows = 2

    @R.function
    def f(x: R.Tensor((rows, 6), "float32")):
        return R.exp(x)

    def test_a_function_in_the_class(self):
        assert_built_as(type(self).f, R.exp)

    def test_a_function_in_a_method(self):
        @R.function
        def f(x: R.Tensor((self.rows, 6), "float32")):
            return x * self.rows

        assert_built_as(f, lambda x: x * 2)


@pytest.mark.parametrize("decorator", [I.ir_module, tvmscript.script.ir_module])
def test_modules_with_one_name_are_told_apart(decorator):
    modules = []
    for op in (R.exp, R.abs):

        @decorator
        class Net:
            I.module_attrs({"kind": "first"})

            @R.function(private=True)
            def inner(x: Matrix):
                return op(x)  # noqa: B023

            @R.function
            def main(x: Matrix):
                return Net.inner(x)

        modules.append(Net)

    @I.ir_module(
        check_well_formed=True,
    )
    class Net:
        main = modules[0]["inner"]

    assert ["R.exp" in module.script() for module in modules] == [True, False]
    assert modules[1].attrs == {"kind": "first"}
    assert list(Net.definitions) == ["main"]


def test_macros_see_where_they_are_defined_unless_told_otherwise():
    def define(scale):
        @R.macro
        def hygienic(v):
            return v * scale

        @R.macro(hygienic=False)
        def unhygienic(v):
            return v * scale

        return hygienic, unhygienic

    (hygienic, unhygienic), scale = define(2.0), 3.0

    @R.function
    def f(x: Matrix):
        return hygienic(x), unhygienic(x)

    assert_built_as(f, lambda x: (x * 2.0, x * 3.0))


def test_an_error_names_the_file_and_the_line():
    with pytest.raises(ScriptError) as caught:

        @R.function
        def f(x: Matrix):
            return R.matmul(x, x)

    (found,) = caught.value.diagnostics
    assert found.file == __file__
    assert "R.matmul(x, x)" in linecache.getline(found.file, found.line)


FILE = """\
from __future__ import annotations
from tvmscript.script import relax as R

def make(rows):
    @R.function
    def f(x: R.Tensor((rows, 6), "float32")) -> R.Tensor((rows, 6), "float32"):
        '''Größe.

Not indented.'''
# Nor is this.
        return R.exp(
x)
    return f
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_with_postponed_annotations(tmp_path, encoding, newline):
    path = tmp_path / "model.py"
    path.write_text(FILE, encoding, newline=newline)
    spec = importlib.util.spec_from_file_location("model", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert_built_as(module.make(2), R.exp)


def test_a_notebook_cell(monkeypatch):
    """IPython keeps a cell's source in `linecache`, under a name that is no file's."""
    entry = (len(FILE), None, FILE.splitlines(True), "<cell-1>")
    monkeypatch.setitem(linecache.cache, "<cell-1>", entry)
    names = {"__name__": "__main__"}
    exec(compile(FILE, "<cell-1>", "exec"), names)
    assert_built_as(names["make"](2), R.exp)


def test_without_source_the_error_says_so():
    names = {"__name__": "__main__"}
    exec(FILE, names)
    with pytest.raises(IRError, match="does not keep the source"):
        names["make"](2)


def test_a_macro_in_a_class_is_a_method():
    class Filler:
        value = 3

        @T.inline
        def fill(self, A):
            A[0] = self.value

    filler = Filler()

    @T.prim_func
    def bound(A: T.Buffer((1,), "int32")):
        filler.fill(A)
        Filler.fill(filler, A)

    assert bound.script().count("A[0] = 3") == 2


def test_sets_and_fields_that_show_their_text_mean_what_they_do_in_python():
    word = "a"

    @T.prim_func
    def kernel():
        T.func_attr({"count": len({n % 2 for n in range(5)}), "name": f"{word=} {word = :>2}"})

    assert (kernel.attrs["count"], kernel.attrs["name"]) == (2, f"{word=} {word = :>2}")
