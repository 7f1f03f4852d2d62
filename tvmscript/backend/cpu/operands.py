"""How a contraction's operands reach the instruction that multiplies them.

An instruction on narrow numbers takes a word of 32 bits from each operand, with several terms of
the sum in it. Operands that no such instruction takes are decoded to the accumulator's dtype.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import is_vectorisable
from tvmscript.backend.graph.constants import constant_data
from tvmscript.backend.graph.contractions import Contraction
from tvmscript.backend.graph.decoding import MOST_TERMS, Affine, as_affine, is_zero
from tvmscript.backend.graph.indexing import (
    Datum,
    Loop,
    Point,
    estimate,
    has_checks,
    is_constant,
    stride,
    swapped,
)
from tvmscript.backend.instructions import Multiply, best_multiply, narrow_multiply
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT32, DataType
from tvmscript.ir.traversal import variables
from tvmscript.te.tensor import loads

_UINT32, _INT8 = DataType("uint32"), DataType("int8")
_LOW_NIBBLES = 0x0F0F0F0F


class Groups(NamedTuple):
    """The last `run` steps are summed in integers. That sum starts from the sum of the row's
    `numbers` times the column's `offset`, and is then multiplied by a scale of the `left` operand
    and one of the `right`."""

    run: int
    numbers: Expr
    terms: Loop  # What `numbers` are summed over.
    offset: Expr
    left: Expr
    right: Expr


class Operands(NamedTuple):
    """At each of `steps` a row has its `element` at `address`, which `left` makes a factor of; with
    no `left` it is the word from there on. A column's factor is `right`.

    `right` and the groups' are formulas of the keys of `packed`, whose values go into panels.
    """

    instruction: Multiply
    steps: list[Loop]
    address: Expr
    element: Var
    left: Expr | None
    right: Expr
    packed: dict[Var, Expr]
    groups: Groups | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the panels have the very numbers that are multiplied, one in each lane."""
        return self.instruction.depth == 1 and isinstance(self.right, Var)


def operands_of(b: CpuBuilder, parts: Contraction, is_alone: bool) -> Operands:
    """A product that `is_alone` in its kernel may have others compute things for it first."""
    return _in_words(b, parts) or (is_alone and _in_groups(b, parts)) or _decoded(b, parts)


def _ordered(b: CpuBuilder, parts: Contraction, *guides: Expr) -> tuple[list[Loop], Point, Expr]:
    """The loops of the sum, split where `guides` divide them; the old variables' values; and the
    left operand's address. The innermost loop is the one that moves least through that."""
    left, over = parts.left, parts.stage.over
    address = b.at(b.layout[left.tensor].address(left.element.indices))
    steps, (values, address, _) = nests.split_at_divisions(
        b, list(over), (list(dict(over)), address, guides)
    )
    steps.sort(key=lambda loop: -abs(estimate([stride(address, loop[0], b.facts)])))
    return steps, dict(zip(dict(over), values)), address


def _apart(formula: Expr, packed: dict[Var, Expr]) -> Expr:
    """`formula` with a key of `packed` for each load, so that it is packed as it is stored."""
    keys: dict[int, Expr] = {}
    for load in sorted(loads(formula), key=lambda load: -estimate(load.tensor.shape)):
        stored = scalars.cast(load, _INT8) if load.dtype.bits < 8 else load
        packed[key := Datum("packed", stored.ty)] = stored
        keys[id(load)] = scalars.cast(key, load.dtype) if load.dtype.is_float else key
    return swapped(formula, keys)


def _whole(formula: Expr) -> tuple[Var, dict[Var, Expr]]:
    return (key := Datum("packed", formula.ty)), {key: formula}


def _is_fixed(formula: Expr) -> bool:
    """Whether `formula` can be computed when the program is compiled."""
    return all(constant_data(x.tensor) for x in loads(formula)) and not has_checks(formula)


def _decoded(b: CpuBuilder, parts: Contraction) -> Operands:
    """Narrow constants are decoded in the innermost loop, and anything else as it is packed."""
    dtype, element = parts.accumulator, Datum("element", parts.left.element.ty)
    instruction = best_multiply(b.hardware.features, (dtype, dtype), dtype)
    left = scalars.cast(parts.left.decoding(element), dtype)
    right = scalars.cast(parts.right.decoded, dtype)
    steps, point, address = _ordered(b, parts, left, right)
    left, right = b.at((left, right), point)
    if parts.right.element.dtype is not dtype and dtype.bits == 32 and _is_fixed(right):
        formula = _apart(right, packed := dict[Var, Expr]())
        is_by_lanes = parts.column[0] not in set(variables(formula))
        is_whole = all(x.dtype.bits >= 8 for x in loads(right))
        if is_by_lanes and is_whole and is_vectorisable(formula, packed):
            b.note("decoded")
            return Operands(instruction, steps, address, element, left, formula, packed)
    return Operands(instruction, steps, address, element, left, *_whole(right))


def _word(numbers: Sequence[Expr], bits: int) -> Expr:
    """`numbers` side by side, the first in the lowest bits."""

    def field(number: Expr) -> Expr:
        if number.dtype.is_float:  # A bfloat16 is the upper half of a float32.
            return prim.intrinsic("reinterpret", _UINT32, scalars.cast(number, FLOAT32)) >> 16
        return scalars.cast(number, _UINT32) & (1 << bits) - 1

    fields = (field(number) << bits * at for at, number in enumerate(numbers))
    return scalars.cast(reduce(operator.or_, fields), INT32)


def _in_words(b: CpuBuilder, parts: Contraction) -> Operands | None:
    left, right, instruction = parts.left, parts.right, parts.instruction(b.hardware.features)
    if instruction.depth == 1 or left.decoded is not left.element:
        return None
    (steps, point, address), depth = _ordered(b, parts), instruction.depth
    if type(steps[-1][1]) is not int or steps[-1][1] % depth:  # Such as three channels.
        probes = list(point.values())
        steps, address, values = nests.merge_along(b, steps, address, probes)
        point = dict(zip(point, values))
    inner, length = steps[-1]
    if type(length) is not int or not is_constant(stride(address, inner, b.facts), 1):
        return None
    if length < depth:
        return None
    word = b.new_loop(inner.name, scalars.ceil_divide(length, depth))
    first = b.at(scalars.minimum(word[0] * depth, length - depth))
    factor = b.at(right.decoded, point)

    def term(at: int) -> Expr:
        """A last word may overlap the one before, and has zeros to match. But zero times infinity
        is not zero, so a float that two words have is halved in both."""
        value = b.at(factor, {inner: first + at})
        if instruction.operand.is_float and length % depth:
            half = value * scalars.constant(0.5, value.dtype)
            return scalars.select(b.at(first + at == length - depth), half, value)
        zero = scalars.constant(0, value.dtype)
        return scalars.select(b.at(first + at >= word[0] * depth), value, zero)

    b.note("words")
    return Operands(
        instruction,
        [*steps[:-1], word],
        b.at(address, {inner: first}),
        Datum("element", left.element.ty),
        None,
        *_whole(_word([*map(term, range(depth))], 32 // depth)),
    )


def _scale(affine: Affine) -> Expr:
    return math.prod(affine.scales, start=scalars.constant(1, FLOAT32))


def _in_groups(b: CpuBuilder, parts: Contraction) -> Operands | None:
    """Signed bytes by constants of eight or four bits, with scales for groups of terms.

    The constants are packed less their least value, since the instruction may want one operand
    unsigned. What that takes from a sum depends only on the row, so it costs no memory traffic.
    """
    instruction = narrow_multiply(b.hardware.features, INT32)
    left, right = (as_affine(each.decoded, each.element) for each in (parts.left, parts.right))
    if not (instruction and left and right and parts.accumulator is FLOAT32):
        return None
    is_signed = left.quants is parts.left.element and left.quants.dtype is _INT8
    if not (is_signed and is_zero(left.zero)):
        return None
    scales = _scale(left), _scale(right), right.zero
    steps, point, address = _ordered(b, parts, *scales)
    (inner, length), scales = steps[-1], b.at(scales, point)
    least, greatest = right.limits
    in_word = instruction.depth * (2 if greatest - least < 16 else 1)
    if type(length) is not int or length % in_word or not 0 < length <= MOST_TERMS:
        return None
    if inner in set(variables(scales)) or not is_constant(stride(address, inner, b.facts), 1):
        return None
    shift = -least if in_word > instruction.depth else instruction.operand.limits[0] - least
    quants = scalars.cast(b.at(right.quants, point), INT32) + shift
    run, order = [b.new_loop(inner.name, length // in_word)], list(range(in_word))
    first: Expr = run[0][0] * in_word
    if in_word > instruction.depth:  # The low nibbles have the first terms, the high ones the next.
        order = [at // 2 + at % 2 * instruction.depth for at in order]
    word = _word([b.at(quants, {inner: first + at}) for at in order], 32 // in_word)
    key, packed = _whole(word)
    factor: Expr = key
    if in_word > instruction.depth:
        run.append(half := b.new_loop("half", 2))
        factor = key >> scalars.cast(half[0] * 4, INT32) & _LOW_NIBBLES
        first += half[0] * instruction.depth
    scale, offset = _apart(scales[1], packed), _apart(-shift - scales[2], packed)
    if not _is_fixed(parts.right.decoded) or parts.column[0] in set(variables((scale, offset))):
        return None
    if not all(is_vectorisable(each, packed) for each in (scale, offset)):
        return None
    numbers = scalars.cast(b.at(left.quants, point), INT32)
    groups = Groups(len(run), numbers, steps[-1], offset, scales[0], scale)
    b.note("groups of nibbles" if run[1:] else "groups of bytes")
    address, element = b.at(address, {inner: first}), Datum("element", left.quants.ty)
    return Operands(instruction, steps[:-1] + run, address, element, None, factor, packed, groups)
