"""Skipping the taps of a convolution that read only padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.graph.constants import constant_data
from tvmscript.backend.graph.contractions import Contraction, is_view
from tvmscript.backend.graph.indexing import Loop, estimate, stride
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.traversal import variables

# Steps of a tap from which the test pays: if most taps are padding, and if a few are.
_SHALLOW, _DEEP = 16, 64
_LEAST_SHARE = 0.1  # Of an axis, that is padding.


def reads_data(b: CpuBuilder, parts: Contraction, steps: Sequence[Loop]) -> Expr | None:
    """The condition on which the innermost of `steps` adds anything to a row, if it is worth
    testing. Zeros add nothing only if all weights are finite."""
    load, data = parts.left.element, constant_data(parts.right.tensor)
    margin = b.layout[load.tensor].margin
    if margin is None or data is None or parts.left.decoded is not load:
        return None
    if not is_view(parts.right.decoded):
        return None
    if (depth := estimate([steps[-1][1]])) < _SHALLOW or len(steps) != len(parts.stage.over):
        return None
    tests, outer = [], dict(steps[:-1])
    for index, length, before, after in zip(load.indices, load.tensor.shape, *margin[:2]):
        taps = [var for var in variables(index) if var in outer]
        is_clamped = any(stride(index, tap, b.facts) is None for tap in taps)
        is_wide = depth >= _DEEP and estimate([before + after]) >= _LEAST_SHARE * estimate([length])
        if taps and (is_clamped or is_wide) and steps[-1][0] not in set(variables(index)):
            tests += [index >= before, index < length - after]
    is_zero = structural_equal(margin.fill, scalars.constant(0, margin.fill.dtype))
    if not (tests and is_zero and np.isfinite(data.numpy()).all()):
        return None
    b.note("padding skipped")
    return reduce(prim.BitwiseAnd, tests)  # It takes no branches.
