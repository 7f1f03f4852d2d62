"""Calls of any operator on any tensor, found by proposing arguments until a trial passes.

A sample of the operator says which operands there are and what their elements must be. Shapes,
dtypes and attributes are drawn anew, and only come closer to the sample's as attempts fail.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvmscript.ir.core import Type
from tvmscript.ir.dtype import BOOL, FLOAT32, DataType
from tvmscript.ir.relax import const
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops import Operator
from tvmscript.ops.parameters import REQUIRED
from tvmscript.ops.rules import replaced
from tvmscript.ops.samples import SampleTensor
from tvmscript.ops.system.calls import fields_of
from tvmscript.runtime import numerics
from tvmscript.testing.samples import sample_array, sample_tensors
from tvmscript.testing.strategies.attributes import Attributes, axes_in, names_axes
from tvmscript.testing.strategies.dice import Dice
from tvmscript.testing.strategies.drafts import REFUSALS, Arguments, Draft, Operand, least, trial
from tvmscript.testing.strategies.signatures import signature
from tvmscript.testing.strategies.values import MIN_SIZE, elements

_ATTEMPTS = 24


class Wish(NamedTuple):
    """What a call is to be like. It takes the `subject`, or else a new tensor, if possible of this
    `rank`. `others` are operands to take beside it, and `like` has attributes to keep some of.
    `earlier` is what the subject was made of; with `undoes`, the result has its type again."""

    subject: Operand | None = None
    rank: int = 2
    others: Sequence[Operand] = ()
    like: Arguments | None = None
    earlier: Operand | None = None
    undoes: bool = False


def _is_free(sample: SampleTensor) -> bool:
    return sample.low is None and sample.high is None and sample.values is None


def _is_closed(dims: Dims) -> bool:
    return all(type(dim) is int for dim in dims)


def _count(dims: Dims) -> int:
    return math.prod(map(least, dims))


class _Proposal:
    """One attempt. With a `boldness` of 0 it is the sample itself."""

    def __init__(
        self,
        dice: Dice,
        declared: Operator,
        at_hand: Sequence[Operand],
        wish: Wish,
        boldness: float,
    ) -> None:
        self.dice, self.at_hand, self.wish, self.boldness = dice, at_hand, wish, boldness
        self.signature, self.draft = signature(declared), Draft(declared, {})
        self.sample = dice.choice(self.signature.samples)
        self.others, self.count = list(wish.others), 0  # The count is of the operands so far.
        # What the sample's dimensions and shapes have become.
        self.extents: dict[int | str, Dim] = {}
        self.shapes: dict[tuple[int | str, ...], Dims] = {}
        self.place, self.subject = self._subject()
        self.attributes = Attributes(dice, self.draft, self.subject, wish.earlier)

    def _subject(self) -> tuple[int, Operand | None]:
        """Which of the sample's tensors is the main one, and what stands in for it."""
        dice, tensors = self.dice, list(sample_tensors(self.sample))
        if not tensors:
            return 0, None
        places = [at for at, each in enumerate(tensors) if _is_free(each)]
        place = dice.choice(places) if places and dice.chance(0.3 * self.boldness) else 0
        subject = self.wish.subject
        is_condition = subject is not None and subject.dtype == BOOL
        if tensors[place].dtype == BOOL and len(places) > 2 and not is_condition:
            place = dice.choice(places[1:])  # It is one of those that a condition chooses among.
        self.model = model = tensors[place]
        if subject is None:
            if self.boldness > 0.7 and not self.signature.layouts:
                dims = dice.dims(self.wish.rank, self.signature.cuts and dice.chance(0.7))
            elif self.boldness > 0.4:
                dims = dice.dims(len(model.dims))
            else:
                dims = self._as_in_sample(model)
            dtype = DataType(model.dtype)
            if self.boldness:
                is_float = any(t.dtype == "float32" for t in sample_tensors(self.signature.samples))
                if "dtype" in self.signature.defaults:  # The dtypes are what such a call is about.
                    dtype = dice.dtype(share=0.2)
                else:
                    dtype = dice.dtype(FLOAT32 if is_float and dice.chance(0.8) else dtype, 0.65)
            subject = self._limited(model, dims, dtype, is_main=True) or Operand(dims, dtype)
        elif not DataType(model.dtype).is_float and not _is_free(model):
            subject = replace(subject, bounds=_bounds(model, subject.dtype), is_limited=True)
        if len(subject.dims) == len(model.dims):
            self.extents |= zip(model.dims, subject.dims)
        return place, subject

    def filled(self) -> Draft:
        """Axes come first, since operands' shapes depend on them; then tensors, then the rest."""
        names = [name for name in self.signature.defaults if name not in self.signature.tensors]
        for name in filter(names_axes, names):
            self._fill(name, 0.85)
        for name, value in self.sample.items():
            if isinstance(value, SampleTensor):
                self.draft.arguments[name] = self._operand(name, value)
            elif any(sample_tensors(value)):
                self.draft.arguments[name] = self._operands(name, list(sample_tensors(value)))
            elif name in self.signature.tensors:
                self.draft.arguments[name] = value
        for name in names:
            if not names_axes(name):
                self._fill(name, min(0.65, 3 / len(names)) * (0.6 if self.dice.is_tame else 1))
        return self.draft

    def _fill(self, name: str, share: float) -> None:
        dice, like = self.dice, self.wish.like or {}
        is_required = self.signature.defaults[name] is REQUIRED
        if name in like and dice.chance(0.7 if names_axes(name) else 0.3):
            value = like[name]
        elif dice.chance(min(1, 2 * self.boldness) * (1 if is_required else share)):
            value = self.attributes.value(name)
        elif is_required or not dice.chance(self.boldness):
            value = self.sample.get(name)
        else:
            value = None
        if value is not None:
            self.draft.arguments[name] = value

    def _operands(self, name: str, models: list[SampleTensor]) -> list[Operand]:
        if all(map(_is_free, models)) and self.dice.chance(self.boldness):
            count = len(self.others) + 1 if self.others else self.dice.choice([1, 2, 2, 2, 3, 4])
            models = [models[at % len(models)] for at in range(count)]
            self.place = 0 if self.others else self.dice.randrange(count)
        return [self._operand(name, model, is_in_list=True) for model in models]

    def _operand(self, name: str, model: SampleTensor, is_in_list: bool = False) -> Operand:
        assert self.subject is not None
        self.count += 1
        if self.count - 1 == self.place:
            return self.subject
        dice, is_alike = self.dice, model.dtype == self.model.dtype and "ind" not in name
        dtype = self.subject.dtype if is_alike else DataType(model.dtype)
        if _is_free(model) and self.others:
            return self.others.pop(0)
        if model.dims not in self.shapes or is_in_list:
            self.shapes[model.dims] = self._shape(model, is_in_list)
        dims = self.shapes[model.dims]
        if "ind" in name and dtype.is_integer and dice.chance(self.boldness):
            model = self._indices(model)
        if limited := self._limited(model, dims, dtype):
            return limited
        return self._any(dims, dtype) if self.boldness else Operand(dims, dtype)

    def _any(self, dims: Dims, dtype: DataType) -> Operand:
        """The subject again, another value at hand, a constant or a new parameter."""
        assert self.subject is not None
        dice, way = self.dice, self.dice.random()
        ty = TensorType(dims, dtype)
        alike = [each for each in self.at_hand if each.ty == ty]
        if way < 0.12 and self.subject.ty == ty:
            return self.subject
        if way < 0.3 and alike:
            return dice.choice(alike[:3])
        if way < 0.7 and _is_closed(dims):
            return constant(dice, dims, dtype)
        return Operand(dims, dtype)

    def _limited(
        self, model: SampleTensor, dims: Dims, dtype: DataType, is_main: bool = False
    ) -> Operand | None:
        """An operand whose elements are as the sample asks, whatever the function's inputs are."""
        dice = self.dice
        is_main = is_main and DataType(model.dtype).is_float and self.boldness > 0
        if _is_free(model) or (is_main and (model.values is not None or dice.chance(0.3))):
            return None
        if model.values is not None:
            array = numerics.cast(sample_array(model, 0, dice.generator()), dtype)
            return Operand.of(const(array), is_limited=True)
        low, high = _bounds(model, dtype)
        if _is_closed(dims) and not is_main and dice.chance(0.8):
            wanted = SampleTensor(dtype, tuple(map(least, dims)), low, high + (not dtype.is_float))
            return Operand.of(const(sample_array(wanted, 0, dice.generator())), is_limited=True)
        return Operand(dims, dtype, bounds=(low, high), is_limited=True)

    def _indices(self, model: SampleTensor) -> SampleTensor:
        """Indices that reach over the subject's axis, or over its shortest."""
        assert self.subject is not None
        dims = self.subject.dims
        named = axes_in(self.draft.arguments.get("axis"), len(dims)) or range(len(dims))
        extent = max(1, min([least(dims[axis]) for axis in named], default=1))
        is_signed = DataType(model.dtype).kind == "int" and not self.dice.is_tame
        beyond = 3 * (is_signed and self.dice.chance(0.3))  # Some modes wrap or clip.
        return SampleTensor(model.dtype, model.dims, -extent * is_signed - beyond, extent + beyond)

    def _shape(self, model: SampleTensor, is_in_list: bool) -> Dims:
        """One of the ways in which operands' shapes relate to the main one's."""
        assert self.subject is not None
        dice, dims = self.dice, self.subject.dims
        # Operands of a high rank that do not broadcast, as a convolution's, are hard to guess.
        share = 0.4 if len(dims) < 4 or self._broadcasts(model) else 0.8
        has_its_rank = len(self.model.dims) == len(dims)
        if not dice.chance(2 * self.boldness) or (has_its_rank and dice.chance(share)):
            return self._as_in_sample(model)
        named = [v for name, v in self.draft.arguments.items() if names_axes(name)]
        axes = axes_in(dice.choice(named) if named else 0, len(dims))
        ways: list[Callable[[], Dims]] = [lambda: dims, lambda: dims, self._contracted]
        if axes and (named or is_in_list):
            ways += [lambda: replaced(dims, axes[0], dice.dimension())] * (1 + 3 * is_in_list)
        if not is_in_list:
            ways += [tuple, self.attributes.collapsed, self.attributes.collapsed]
            ways += [self.attributes.stretched, self._contracted]
            if named:
                ways += [lambda: tuple(dims[axis] for axis in axes)] * 3
                ways.append(lambda: dice.dims(dice.randint(0, 2)))
        return dice.choice(ways)()

    def _broadcasts(self, model: SampleTensor) -> bool:
        pairs = zip(reversed(model.dims), reversed(self.model.dims))
        return all(a == b or 1 in (a, b) for a, b in pairs)

    def _contracted(self) -> Dims:
        """The other factor of a product of matrices."""
        assert self.subject is not None
        dice, dims = self.dice, self.subject.dims
        batch = dims[:-2] if dice.chance(0.4) else ()
        if self.place > 0:
            return (*batch, dice.dimension(), *dims[-2:][:1])
        return (*batch, *dims[-1:], *dice.dims(bool(batch) or dice.chance(0.9)))

    def _as_in_sample(self, model: SampleTensor) -> Dims:
        """Dimensions that are equal in the sample mostly stay so."""
        dice, dims = self.dice, list[Dim]()
        for dim in model.dims:
            if dim not in self.extents:
                if isinstance(dim, str):
                    sizes: list[Dim] = [*dice.sizes, MIN_SIZE + dice.randrange(3)]
                    # The samples take all of their symbolic sizes to be the same.
                    self.extents[dim] = self.extents.setdefault("", dice.choice(sizes))
                else:
                    self.extents[dim] = dice.extent() if dice.chance(self.boldness / 2) else dim
            if isinstance(dim, int) and dice.chance(self.boldness / 4):
                dims.append(dim)
            else:
                dims.append(self.extents[dim])
        return tuple(dims)


def _bounds(model: SampleTensor, dtype: DataType) -> tuple[float, float]:
    low = -3 if model.low is None else model.low
    high = low + 6 if model.high is None else model.high - (not dtype.is_float)
    if dtype.is_float:
        return low, high
    lowest, highest = dtype.limits
    low, high = (min(max(math.ceil(end), lowest), highest) for end in (low, high))
    return low, high


def constant(dice: Dice, dims: Dims, dtype: DataType) -> Operand:
    """Often all zeros or all ones, or nearly so, since those are what passes look for."""
    shape, way = tuple(map(least, dims)), dice.random()
    array = elements(dice.generator(), shape, dtype)
    if way < 0.6:
        uniform = np.full(shape, dice.choice([0, 0, 0, 1, 1, 1, 2, -1])).astype(dtype.numpy())
        if way < 0.1 and array.size > 1:
            at = dice.randrange(1, array.size)
            uniform.flat[at] = array.flat[at]
        array = uniform
    return Operand.of(const(array))


def passes_trial(dice: Dice, draft: Draft, wanted: Type | None = None) -> bool:
    """Whether the call runs, its new parameters can be declared, and its result is of use."""
    new = [operand.ty for operand in draft.operands() if operand.value is None]
    if not set(variables(new)) <= set(dice.sizes):
        return False
    # Little can go wrong with one element or none, so a call seldom leaves so few of many.
    largest = max((_count(operand.dims) for operand in draft.operands()), default=1)
    fewest = min(largest, dice.choices([0, 1, 2], [1, 5, 14])[0])

    def suits(ty: Type) -> bool:
        if wanted is not None:
            return ty == wanted
        tensors = [field for field in fields_of(ty) if isinstance(field, TensorType)]
        if any(each.dims is None for each in tensors):
            return signature(draft.declared).computes_shape
        return max((_count(each.dims or ()) for each in tensors), default=fewest) >= fewest

    with suppress(*REFUSALS):
        return trial(draft, dice.sizes, suits) is not None
    return False


def propose(dice: Dice, declared: Operator, at_hand: Sequence[Operand], wish: Wish) -> Draft | None:
    """A call as wished, if one is found. There always is one for a wish without a subject."""
    # Some calls are too particular to be found by chance, so a few start near the sample.
    first = _ATTEMPTS * 3 // 4 if not wish.subject and dice.chance(0.1) else 0
    for attempt in range(first, _ATTEMPTS):
        boldness = 1 - attempt / _ATTEMPTS * (0.7 if wish.subject else 1)
        draft = _Proposal(dice, declared, at_hand, wish, boldness).filled()
        is_undone = wish.undoes and wish.earlier and attempt < _ATTEMPTS / 2
        if passes_trial(dice, draft, wish.earlier.ty if wish.earlier and is_undone else None):
            return draft
    return None if wish.subject else _Proposal(dice, declared, at_hand, Wish(), 0).filled()


def vary(dice: Dice, draft: Draft) -> Draft:
    """The same call but for one thing: an attribute, a constant, or the order of the operands."""
    operands = list(draft.operands())
    subject = operands[0] if operands else None
    operands = [each for each in operands if not each.is_limited]
    takes = signature(draft.declared)
    names = [name for name in takes.defaults if name not in takes.tensors]
    for _ in range(_ATTEMPTS // 3):
        if names and (len(operands) < 2 or dice.chance(0.75)):
            name = dice.choice(names)
            value = Attributes(dice, draft, subject, None).value(name)
            if value is None or repr(value) == repr(
                draft.arguments.get(name, takes.defaults[name])
            ):
                continue
            varied = Draft(draft.declared, draft.arguments | {name: value})
        elif len(operands) > 1:
            a, b = dice.sample(operands, 2)
            changes = {a: b, b: a}
            if _is_closed(a.dims) and dice.chance(0.4):
                changes = {a: constant(dice, a.dims, a.dtype)}
            varied = draft.replacing(changes)
        else:
            break
        if passes_trial(dice, varied):
            return varied
    return draft
