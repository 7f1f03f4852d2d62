"""IR as a table of plain values."""

import json

import numpy as np
import pytest

import tvmscript
from tvmscript.ir import assert_structural_equal, prim
from tvmscript.ir.core import Var
from tvmscript.ir.flat import NotFlatError, flattened, restored
from tvmscript.ir.node import node

MODULE = """
@I.ir_module
class Module:
    I.module_attrs({"limits": [1, True, 1.0, -0.0, "1"]})

    @T.prim_func
    def twice(a: T.handle, B: T.Buffer((2,), "float32")):
        A = T.match_buffer(a, (2,))
        for i in T.parallel(2):
            with T.sblock("b"):
                v = T.axis.spatial(2, i)
                B[v] = A[v] * T.float32("nan")

    @R.function
    def main(x: R.Tensor(("n", 2), "float32"), c: R.Tensor((), "bool")):
        if c:
            y = R.sum(x, axis=[0]) + R.const([1, 2], "float32")
        else:
            y = R.max(x, axis=[0])
        return R.call_tir(Module.twice, (y,), R.Tensor((2,), "float32"))
"""


def test_a_module_comes_back_from_json():
    module = tvmscript.script.from_source(MODULE)
    table = flattened(module)
    tensors = iter(table.tensors)
    again = restored(json.loads(json.dumps(table.rows)), lambda *_: next(tensors))
    assert_structural_equal(again, module)
    assert again.script(show_meta=True) == module.script(show_meta=True)
    assert flattened(again).rows == table.rows


def test_variables_count_by_identity_and_other_nodes_by_value():
    a, twin = Var("a", "int64"), Var("a", "int64")
    shared = prim.Add(a, a)
    assert flattened((shared, shared)).rows == flattened((shared, prim.Add(a, a))).rows
    assert flattened(shared).rows != flattened(prim.Add(a, twin)).rows


def test_values_that_python_takes_for_equal_differ():
    assert len({json.dumps(flattened((0, x)).rows) for x in (0, False, 0.0, -0.0, "0")}) == 5


def test_what_is_not_ours_is_refused():
    @node
    class Own(Var):
        pass

    for value in (Own("a", "int64"), np.ones(2)):
        with pytest.raises(NotFlatError):
            flattened(value)
