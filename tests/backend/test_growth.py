"""Long chains of like calls are lowered rightly, and without ever longer formulas."""

import numpy as np
from results import assert_same, assert_targets_agree, compiled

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


def test_calls_that_share_a_kernel_keep_their_operands_and_attributes():
    mod = module(
        " a = R.subtract(x, x)",
        " b = R.exp(x)",
        " c = R.subtract(b, x)",
        " d = R.subtract(x, b)",
        " e = R.subtract(c, c)",
        " y = R.concat((R.concat((a, c)), R.concat((d, e))))",
        " y = 1 / R.concat([R.nn.pad(y, [0, 0, 1, 0], pad_value=v) for v in (0.0, -0.0)])",
    )
    x = np.eye(2, 3, dtype="float32")
    assert_same(compiled(relax.transform.LegalizeOps()(mod), "numpy")(x), compiled(mod, "numpy")(x))
