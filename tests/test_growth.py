"""Long chains of one operator, which are compiled rightly and without ever longer formulas."""

import numpy as np
from results import assert_targets_agree

from tvmscript import relax
from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source


def module(*statements):
    lines = ['def main(x: R.Tensor(("n", 3), "float32")):', " y = x", *statements, " return y"]
    return from_source("@I.ir_module\nclass M:\n @R.function\n " + "\n ".join(lines))


def test_padding_what_is_padded():
    pads = [f" y = R.nn.pad(y, [1, 0, {at}, 2], pad_value={at})" for at in range(4)]
    assert_targets_agree(module(" y = R.exp(y)", *pads), np.eye(2, 3, dtype="float32"))


def test_a_pass_keeps_annotations_that_are_shorter_than_the_inferred_types():
    joins = [f"  y: R.Tensor((n * {at}, 3), 'float32') = R.concat((y, x))" for at in range(2, 6)]
    plain = relax.transform.ToNonDataflow()(module(" with R.dataflow():", *joins, "  R.output(y)"))
    lengths = [binding.var.ty.shape[0] for binding in plain["main"].body.bindings()]
    assert_structural_equal(lengths[-1], lengths[0] * 5)
