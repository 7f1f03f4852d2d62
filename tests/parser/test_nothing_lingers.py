"""Reading changes no node that it has handed out, and keeps none alive afterwards."""

import gc

import pytest

from tvmscript import relax, tools
from tvmscript.ir import IRModule, assert_structural_equal
from tvmscript.ir.traversal import collector_paused
from tvmscript.script import date_source, from_source
from tvmscript.script import ir as I
from tvmscript.script import relax as R

HEAD = '@R.function\ndef f(x: R.Tensor(("n",), "float32"), c: R.Tensor((), "bool")):\n'
BODIES = {
    "output": "with R.dataflow():\n a = R.exp(x)\n see(a)\n b = R.exp(a)\n R.output(a)\nreturn a",
    "match_cast": "y = see(R.match_cast(x, R.Tensor((4,), 'float32')))\nreturn y",
    "branch": "if c:\n y = R.exp(x)\n see(y)\nelse:\n y = x\nreturn y",
    "local function": "@R.function\ndef g(a: R.Tensor((2,))):\n see(g)\n return a\nreturn g",
    "size": "see(x.shape[0])\nn = T.int64(is_size_var=True)\nreturn x",
}


def function(body, **names):
    return from_source(HEAD + "".join(f" {line}\n" for line in body.split("\n")), names)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_variable_that_was_handed_out_stays_as_it_was(body):
    def state(var):
        return type(var), var.name, var.ty, var.is_size

    seen = []
    made = function(
        body, see=lambda var: seen.append((var, state(var))) or (var if "= see" in body else None)
    )
    ((var, before),) = seen
    assert state(var) == before
    assert relax.analysis.well_formed(IRModule({"f": made}))


def test_an_output_is_still_reached_through_a_list_and_by_later_bindings():
    block = "with R.dataflow():\n a = R.exp(x)\n b = R.add(a, x)\n{}\nreturn {}"
    found = function(block.format(" both = [a, b]\n R.output(*both)", "R.add(*both)"))
    assert_structural_equal(found, function(block.format(" R.output(a, b)", "R.add(a, b)")))
    a, b, _ = found.body.bindings()
    assert type(a.var) is relax.Var and b.value.args[0] is a.var


def test_a_type_follows_the_output_that_it_mentions():
    found = function(
        "with R.dataflow():\n s = R.shape_of(x)\n y = R.match_cast(x, R.Tensor(s, 'float32'))\n"
        " z = R.exp(y)\n R.output(s, y)\nreturn y"
    )
    s, y, z = found.body.bindings()
    assert y.var.ty.shape is s.var and z.value.args[0] is y.var is found.body.body


MODULE = """
scale = 2
scale = scale + 1
@I.ir_module
class Module:
    @R.macro
    def twice(a):
        return R.add(a, a)
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        weights = lambda: R.const([i * scale for i in range(2)], "float32")
        return twice(weights())
"""


def decorated():
    @I.ir_module
    class Module:
        @R.macro
        def twice(a):
            return R.add(a, a)

        @R.function
        def main(x: R.Tensor((2,), "float32")):
            return twice(R.const([i for i in (1, 2)], "float32"))  # noqa: C416


def checked():
    assert tools.check(tools.Document(MODULE)) == []


@pytest.mark.parametrize(
    "read", [lambda: from_source(MODULE), lambda: date_source(MODULE), decorated, checked]
)
def test_constants_go_with_their_module_without_the_collector(read):
    def constants():
        return sum(type(each) is relax.Constant for each in gc.get_objects())

    read()
    gc.collect()
    with collector_paused():
        before = constants()
        read()
        assert constants() == before
