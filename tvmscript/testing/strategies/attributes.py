"""Values for an operator's arguments that are not tensors, by their names and annotations.

A value need only be plausible, since a trial follows. The rules go by the names that operators
share, so they serve one that is declared later too.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from numbers import Real
from string import ascii_lowercase

from tvmscript import arith
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.types import Dim, Dims
from tvmscript.testing.strategies.dice import Dice
from tvmscript.testing.strategies.drafts import Draft, Operand, least
from tvmscript.testing.strategies.signatures import signature
from tvmscript.testing.strategies.types import COMMON_DTYPES

_FLOATS = (0.0, 1.0, -1.0, 0.5, 2.0, 6.0)
_ENDLESS = (1 << 63) - 1  # How importers write "to the end".
_POSITIONS = ("begin", "start", "end")


def names_axes(name: str) -> bool:
    return name.endswith(("axis", "axes"))


def _flat(values: Sequence[object]) -> list[object]:
    return [x for each in values for x in (each if isinstance(each, list | tuple) else [each])]


def axes_in(value: object, rank: int) -> list[int]:
    """The axes that an argument names, counted from the front."""
    return [axis % rank for axis in _flat([value]) if type(axis) is int and rank]


class Attributes:
    """Values for a `draft` that is being filled in, and whose main operand is `subject`.

    `earlier` is the operand of the call that made the subject: going back to its shape or its dtype
    is what an inverse does.
    """

    def __init__(
        self, dice: Dice, draft: Draft, subject: Operand | None, earlier: Operand | None
    ) -> None:
        self.dice, self.draft, self.earlier = dice, draft, earlier
        self.signature = signature(draft.declared)
        self.subject = subject or Operand((), FLOAT32)
        self.dims, self.rank = self.subject.dims, len(self.subject.dims)
        self.has_subject = subject is not None

    def value(self, name: str) -> object:
        """Any value for the parameter. None leaves one that has a default out."""
        annotation = self.signature.annotations.get(name, "").removesuffix(" | None")
        known = self.signature.known(name)
        example = self.dice.choice(known) if known else None
        is_list = annotation in ("Ints", "Floats") or isinstance(example, list | tuple)
        if names_axes(name):
            return self._axes(name) if is_list else self._axis()
        if name in _POSITIONS and self.has_subject:
            positions = [self._position(name, *each) for each in enumerate(self._extents())]
            return positions if is_list or not positions else positions[0]
        by_annotation: dict[str, Callable[[], object]] = {
            "Shape": lambda: self._shape(_flat([example])),
            "DataType": self._dtype,
            "IntsOrInt": self._cuts,
        }
        if annotation in by_annotation:
            return by_annotation[annotation]()
        if annotation == "bool" or type(example) is bool or isinstance(example, Expr):
            return self.dice.chance(0.5)
        if annotation == "str" or isinstance(example, str):
            return self._text(name)
        if inspect.isfunction(example):
            return self._index_map()
        numbers = [float(each) for each in _flat(known) if isinstance(each, Real)]
        if name in ("min", "max"):
            return self._bound(name)
        if annotation in ("float", "Floats") or any(type(each) is float for each in _flat(known)):
            if is_list:
                return [self._float(numbers) for _ in _flat([example or ()])]
            return self._float(numbers)
        if is_list:
            return self._ints(name, numbers, example)
        return self._int(name, numbers) if annotation == "int" or numbers else example

    def _spelt(self, index: int, count: int) -> int:
        return index - count if self.dice.chance(0.4) and not self.dice.is_tame else index

    def _axis(self) -> int:
        count = max(self.rank + self.dice.chance(0.25), 1)  # Some name an axis of the result.
        return self._spelt(self.dice.randrange(count), count)

    def _axes(self, name: str) -> list[int]:
        dice, rank = self.dice, self.rank
        count = min(dice.choice([1, 1, 1, 2, 2, 3, rank]), max(rank, 1))
        ones = [axis for axis, dim in enumerate(self.dims) if type(dim) is int and dim == 1]
        if self.signature.has_length(name, 1):
            chosen = dice.sample(range(rank), rank)
        elif ones and dice.chance(0.3):
            chosen = dice.sample(ones, min(count, len(ones)))
        else:
            rank += count * (dice.chance(0.3) or not rank)
            chosen = dice.sample(range(rank), count)
        if dice.is_tame and not self.signature.has_length(name, 1):
            chosen.sort()
        return [self._spelt(axis, rank) for axis in chosen]

    def _extents(self) -> list[int]:
        """Those along the axes that the call names."""
        named = self.draft.arguments.get("axes", self.draft.arguments.get("axis", 0))
        return [least(self.dims[axis]) for axis in axes_in(named, self.rank)]

    def _position(self, name: str, at: int, extent: int) -> int:
        dice = self.dice
        if not dice.is_tame and dice.chance(0.6):
            return dice.randint(-extent - 2, extent + 2)
        if name != "end":
            return dice.choice([0, 1, dice.randint(0, extent // 2)]) % max(extent, 1)
        starts = _flat([self.draft.arguments.get(each, []) for each in _POSITIONS[:2]])
        start = starts[at] if at < len(starts) else 0
        inside = dice.randint(min(start + 1, extent) if type(start) is int else 0, extent)
        return dice.choice([inside, inside, max(extent - 1, 1), extent, extent + 2, _ENDLESS])

    def _cuts(self) -> int | list[int]:
        """A number of sections, or the places between them."""
        dice, (extent, *_) = self.dice, self._extents() or [1]
        if dice.chance(0.4):
            return dice.randint(1, min(max(extent, 1), 4))
        places = range(1, max(extent, 2)) if dice.is_tame else range(extent + 2)
        return sorted(dice.sample(places, min(dice.randint(1, 3), len(places))))

    def _shape(self, example: Sequence[object]) -> Dims:
        dice, way = self.dice, self.dice.randrange(8)
        if not self.has_subject:
            return dice.dims(dice.randint(0, 3))
        if way == 0:
            return tuple(dice.extent() for _ in example)
        if way == 1:
            return self.stretched()
        if way == 2:
            return self.collapsed()
        if way == 3:
            return tuple(dice.sample(self.dims, self.rank))
        if way == 4 and self.earlier:
            return self.earlier.dims
        return self._regrouped()

    def stretched(self) -> Dims:
        """A shape that the subject broadcasts to."""
        own = [self.dice.dimension() if least(dim) == 1 else dim for dim in self.dims]
        return (*self.dice.dims(self.dice.randint(0, 1)), *own)

    def collapsed(self) -> Dims:
        """A shape that broadcasts to the subject's."""
        kept = self.dims[self.dice.choice([0, self.dice.randint(0, self.rank)]) :]
        return tuple(1 if self.dice.chance(0.35) else dim for dim in kept)

    def _regrouped(self) -> Dims:
        """A shape of as many elements, in which a -1 may stand for one dimension."""
        dice = self.dice
        factors = [factor for dim in self.dims for factor in _factors(dim)]
        if dice.chance(0.4):
            dice.shuffle(factors)
        cuts = sorted(dice.randint(0, len(factors)) for _ in range(dice.randint(0, 3)))
        runs = zip([0, *cuts], [*cuts, len(factors)])
        dims = [arith.simplify(arith.product(factors[start:stop])) for start, stop in runs]
        if dice.chance(0.2):
            dims[dice.randrange(len(dims))] = -1
        return tuple(dims)

    def _dtype(self) -> str:
        """Often one of the subject's kind and another width."""
        dice, own = self.dice, self.subject.dtype
        if self.earlier and dice.chance(0.4):
            return str(self.earlier.dtype)
        akin = [each for each in COMMON_DTYPES if each.kind == own.kind and each is not own]
        return str(dice.choice(akin) if akin and dice.chance(0.5) else dice.dtype(share=0))

    def _text(self, name: str) -> str | None:
        choices = self.signature.choices(name)
        if name == "subscripts":
            return self._subscripts()
        if name in self.signature.layouts:
            if name == "out_layout":
                choices = self.signature.choices(self.signature.layouts[0])
            choices = [each for each in choices if each.isalpha()]
            if choices and self.dice.chance(0.3):
                return "".join(self.dice.sample(choices[0], len(choices[0])))
            if choices and choices[0].startswith("NC") and self.dice.chance(0.5):
                return f"N{choices[0][2:]}C"
        return self.dice.choice(choices) if choices else None

    def _subscripts(self) -> str:
        """Einstein's notation, in which equal dimensions often share a letter."""
        dice, letters = self.dice, dict[str, Dim]()

        def letter(dim: Dim) -> str:
            alike = [each for each, own in letters.items() if arith.equal(own, dim)]
            found = dice.choice(alike) if alike and dice.chance(0.6) else None
            found = found or ascii_lowercase[len(letters)]
            letters[found] = dim
            return found

        terms = ["".join(map(letter, operand.dims)) for operand in self.draft.operands()]
        kept = dice.sample(list(letters), dice.randint(0, min(len(letters), 4)))
        return f"{','.join(terms)}->{''.join(kept)}"

    def _index_map(self) -> Callable[..., list[Expr]]:
        """The axes in any order, perhaps with one cut into blocks."""
        order = self.dice.sample(range(self.rank), self.rank)
        block = self.dice.choice([1, 1, 2, 3, 4]) if order else 1

        def index_map(*indices: Expr) -> list[Expr]:
            moved = [indices[axis] for axis in order]
            return moved if block == 1 else [moved[0] // block, *moved[1:], moved[0] % block]

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [inspect.Parameter(f"i{axis}", kind) for axis in range(self.rank)]
        index_map.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
        return index_map

    def _bound(self, name: str) -> float:
        """A lower or an upper one. They may cross, but seldom."""
        dice, low = self.dice, self.draft.arguments.get("min")
        if not self.subject.dtype.is_float:
            step = dice.randint(0, 6)
            if name == "max" and isinstance(low, int) and dice.chance(0.9):
                return low + step
            return dice.randint(-6, 4)
        if name == "max" and isinstance(low, float) and dice.chance(0.9):
            return low + dice.choice([0.25, 0.5, 1, 2, 3, 6])
        return dice.choice([0.0, dice.randint(-12, 8) / 4, dice.randint(-12, 8) / 4])

    def _float(self, known: Sequence[float]) -> float:
        """It is positive where all the known ones are."""
        dice = self.dice
        value = dice.choice([*_FLOATS, *known, *[dice.randint(-12, 12) / 4] * 4])
        return abs(value) or 0.125 if known and min(known) > 0 else value

    def _int(self, name: str, known: Sequence[float]) -> int:
        """A small one. It is 0, or negative, only where that is known to have a meaning."""
        dice, lowest = self.dice, min(known, default=1)
        if name == "k" and lowest <= 0:  # A diagonal.
            return dice.randint(-3, 3)
        if lowest < 0 and dice.chance(0.3) and not dice.is_tame:
            return dice.randint(-3, -1)
        if lowest == 0 or "pad" in name:
            return dice.choice([0, 0, 1, 1, 2, 3])
        return dice.choice([1, 1, 1, 2, 2, 3, 4])

    def _ints(self, name: str, known: Sequence[float], example: object) -> list[int]:
        dice, axes = self.dice, self.draft.arguments.get("axes")
        if isinstance(axes, list):
            count = len(axes)
        elif self.signature.has_length(name, 2):
            count = 2 * self.rank
        else:
            spatial = max(self.rank - 2, 1)
            count = dice.choice([len(_flat([example])), spatial, 2 * spatial, self.rank])
        values = [self._int(name, known) for _ in range(count)]
        if "pad" in name and count == 2 * self.rank and dice.chance(0.4):
            values[: count // 4 * 2] = [0] * (count // 4 * 2)  # As for the batch and the channels.
        return values


def _factors(dim: Dim) -> list[Dim]:
    if type(dim) is int:
        for prime in (2, 3, 5, 7):
            if dim > prime and dim % prime == 0:
                return [prime, *_factors(dim // prime)]
    return [dim]
