"""Recognising matrix products, convolutions and their like, whatever operator they came from."""

from __future__ import annotations

from collections.abc import Collection
from itertools import starmap
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.graph.decoding import stored_element
from tvmscript.backend.graph.indexing import Loop, Loops, estimate, extents, swapped
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.backend.graph.storage import is_direct
from tvmscript.backend.instructions import ACCUMULATORS, Multiply, best_multiply
from tvmscript.ir import prim
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import as_dim
from tvmscript.te.tensor import PlaceholderOp, ProducerLoad, loads

_FEWEST_COLUMNS = 4  # With fewer, dot products use the vectors better.
_FEWEST_ROWS = 3  # With fewer, rearranging the other operand costs more than it saves.


class Operand(NamedTuple):
    """An `element` of a stored tensor, and the formula that makes a factor of it.

    `decoded` may convert the element, unpack and scale it, or put padding in its place. It is not
    yet widened to the accumulator's dtype, since an instruction may do that as it multiplies.
    """

    element: ProducerLoad
    decoded: Expr

    @property
    def tensor(self) -> te.Tensor:
        return self.element.tensor

    @property
    def is_constant(self) -> bool:
        return isinstance(self.tensor.op, PlaceholderOp) and self.tensor.op.value is not None

    def decoding(self, element: Expr) -> Expr:
        """`decoded`, of another element."""
        return swapped(self.decoded, {id(self.element): element})


class Contraction(NamedTuple):
    """The sum of `left * right` in `stage`, as a batch of matrix products.

    `left` does not depend on `column`, nor `right` on `rows`; both may depend on `batch`.
    """

    stage: Reduction
    left: Operand
    right: Operand
    batch: Loops
    rows: Loops
    column: Loop

    @property
    def accumulator(self) -> DataType:
        return self.stage.accumulator.dtype

    def instruction(self, features: Collection[str]) -> Multiply:
        """What multiplies the operands best on hardware with `features`."""
        operands = self.left.decoded.dtype, self.right.decoded.dtype
        return best_multiply(features, operands, self.accumulator)


class Grouped(NamedTuple):
    """A convolution whose `channel`s each read only their own group of the `data`'s channels.

    A group has `run` results. With one, it is a depthwise convolution.
    """

    stage: Reduction
    data: Operand
    weights: Operand
    channel: Loop
    run: int

    @property
    def data_axis(self) -> int:
        """The one that has the data's channels."""
        indices, var = self.data.element.indices, self.channel[0]
        return next(at for at, index in enumerate(indices) if var in set(variables(index)))


def is_widening(formula: Expr) -> bool:
    return isinstance(formula, prim.Cast) and formula.dtype.bits > formula.value.dtype.bits


def is_view(formula: Expr) -> bool:
    """Whether `formula` only loads an element, converts it, or chooses padding by its indices."""
    if isinstance(formula, prim.Cast):
        return is_view(formula.value)
    if isinstance(formula, prim.PrimCall) and prim.intrinsic_name(formula) == "if_then_else":
        condition, inside, padding = formula.args
        return not loads(condition) and padding.is_closed and is_view(inside)
    return is_direct(formula)


def _as_operand(factor: Expr) -> Operand | None:
    element = loads(factor)[0] if is_view(factor) else stored_element(factor)
    decoded = factor.value if isinstance(factor, prim.Cast) and is_widening(factor) else factor
    return None if element is None else Operand(element, decoded)


def slides(stage: Stage, index: Expr) -> bool:
    """Whether `index` is that of a tap of a sliding window."""
    own = set(variables(index))
    return not (own.isdisjoint(dict(stage.loops)) or own.isdisjoint(dict(stage.over)))


def has_windows(stage: Stage) -> bool:
    return any(slides(stage, index) for load in stage.loads for index in load.indices)


def deep_axis(stage: Stage, operand: Operand, least: int) -> int | None:
    """The axis of `operand` that is simply a loop of the reduction, of at least so many steps."""
    deep = {var for var, extent in stage.over if estimate([extent]) >= least}
    indices = enumerate(operand.element.indices)
    return next((at for at, index in indices if isinstance(index, Var) and index in deep), None)


def is_window(stage: Stage, operand: Operand) -> bool:
    """Whether `stage` reads each element of `operand` at many places, as a sliding window does."""
    if not any(slides(stage, index) for index in operand.element.indices):
        return False
    used = set(variables(operand.element))
    reads = estimate(extent for var, extent in stage.loops + stage.over if var in used)
    return reads > 2 * estimate(operand.tensor.shape)


def factors(stage: Stage) -> list[tuple[Reduction, Operand, Operand]]:
    """If `stage` is a sum of products of two operands: it and those, in both orders."""
    if not (isinstance(stage, Reduction) and isinstance(stage.term, prim.Mul)):
        return []
    if not (stage.reducer.is_sum and stage.term.dtype in ACCUMULATORS):
        return []
    a, b = _as_operand(stage.term.a), _as_operand(stage.term.b)
    return [] if a is None or b is None else [(stage, a, b), (stage, b, a)]


def as_contraction(stage: Stage) -> Contraction | None:
    return max(filter(None, starmap(_with_roles, factors(stage))), key=_merit, default=None)


def as_grouped(stage: Stage) -> Grouped | None:
    found = next(filter(None, starmap(_in_groups, factors(stage))), None)
    return found if found and not as_contraction(stage) else None


def _in_groups(stage: Reduction, data: Operand, weights: Operand) -> Grouped | None:
    in_weights = set(variables(weights.decoded))
    own = [loop for loop in stage.loops if loop[0] in in_weights]
    if len(own) != 1 or len(stage.loops) < 2 or type(count := own[0][1]) is not int:
        return None
    channel = own[0][0]
    parts = list(walk(data.element, outside_variables))
    quotients = [x for x in parts if isinstance(x, prim.FloorDiv) and x.a is channel]
    if not quotients:
        indices = data.element.indices
        is_sliding = any(slides(stage, index) for index in indices)
        is_depthwise = is_sliding and any(index is channel for index in indices)
        return Grouped(stage, data, weights, own[0], 1) if is_depthwise else None
    run = as_dim(quotients[0].b)
    if type(run) is not int or not 1 < run < count or count % run:
        return None
    return Grouped(stage, data, weights, own[0], run)


def _with_roles(stage: Reduction, left: Operand, right: Operand) -> Contraction | None:
    in_left, in_right = set(variables(left.decoded)), set(variables(right.decoded))
    columns = [loop for loop in stage.loops if loop[0] in in_right - in_left]
    rows = tuple(loop for loop in stage.loops if loop[0] not in in_right)
    if not columns or estimate([columns[-1][1]]) < _FEWEST_COLUMNS:
        return None
    if stage.column is not None and stage.column is not columns[-1][0]:
        return None
    if not right.is_constant and estimate(extents(rows)) < _FEWEST_ROWS:
        return None
    batch = tuple(each for each in stage.loops if each[0] in in_right and each is not columns[-1])
    return Contraction(stage, left, right, batch, rows, columns[-1])


def _merit(parts: Contraction) -> tuple[bool, ...]:
    """The right operand is rearranged: best at compile time, and worst if it is a window."""
    stage, in_left = parts.stage, set(variables(parts.left.decoded))
    has_one_column = all(var in in_left for var, _ in parts.batch)
    is_last = parts.column is stage.loops[-1]
    return parts.right.is_constant, has_one_column, not is_window(stage, parts.right), is_last
