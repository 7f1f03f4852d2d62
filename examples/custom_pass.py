"""A pass written with PyExprMutator, and its test on random programs.

pytest examples/custom_pass.py
"""

from typing import TypeGuard

from hypothesis import given, settings
from hypothesis import strategies as st

import tvmscript
from tvmscript import relax
from tvmscript.testing import assert_same_results, strategies

TRANSPOSE = tvmscript.ir.Op.get("relax.permute_dims")


def is_transpose(value) -> TypeGuard[relax.Call]:
    if not (isinstance(value, relax.Call) and value.op == TRANSPOSE):
        return False
    return isinstance(value.ty, relax.TensorType) and value.ty.ndim >= 0


def order_of(transpose):
    axes, rank = transpose.attrs.axes, transpose.ty.ndim
    return range(rank)[::-1] if axes is None else [axis % rank for axis in axes]


class TransposeMerger(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        inner = self.lookup_binding(call.args[0]) if is_transpose(call) else None
        # What a dataflow block keeps to itself cannot be used after it.
        if not is_transpose(inner) or self.is_hidden(inner.args[0]):
            return call
        axes = [order_of(inner)[axis] for axis in order_of(call)]
        return inner.args[0] if axes == sorted(axes) else relax.op.permute_dims(inner.args[0], axes)

    def is_hidden(self, value):
        return isinstance(value, relax.DataflowVar) and value not in self.local

    def visit_binding_block(self, block):
        self.local = {binding.var for binding in block.bindings}
        return super().visit_binding_block(block)


@relax.transform.function_pass(opt_level=1)
def merge_transposes(function, mod, context):
    """Makes one transpose of two in a row, or none if they cancel."""
    return relax.analysis.remove_all_unused(TransposeMerger(mod).visit_expr(function))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(strategies.modules(operators=["permute_dims"]), st.data())
def test_results_stay_the_same(mod, data):
    assert_same_results(mod, merge_transposes(mod), data.draw(strategies.inputs(mod)))
