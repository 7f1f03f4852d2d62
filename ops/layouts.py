"""Layout strings such as "NHWC", "NCHW16c" and "OIHW[4i4o]".

A capital letter is an axis. A number and a small letter is a block of that many elements of the
axis, whose capital then counts blocks. Brackets merge several parts into one dimension.
"""

from __future__ import annotations

import math
import re
from functools import lru_cache

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import R
from tvmscript.ops.parameters import as_int, as_ints
from tvmscript.ops.rules import require_rank, tensor_of

_PART = r"[A-Z]|[1-9]\d{0,8}[a-z]"
_DIMENSION = rf"{_PART}|\[(?:{_PART})+\]"


def _parts_of(text: str) -> list[list[str]]:
    """The parts of each dimension, or nothing if `text` is no layout."""
    if text.isascii() and text.isalpha() and text.isupper():  # No pattern need be compiled.
        return [[letter] for letter in text]
    if not re.fullmatch(f"(?:{_DIMENSION})+", text):
        return []
    return [re.findall(_PART, dimension) for dimension in re.findall(_DIMENSION, text)]


class Layout:
    """A way to store the axes of `standard`, the plain layout in which an operator computes."""

    def __init__(self, text: str, standard: str, argument: str) -> None:
        self.text, self.standard, self.argument = text, standard, argument
        parts = _parts_of(text)
        self._dimensions = [[part[-1] for part in dimension] for dimension in parts]
        self._blocks = {p[-1]: int(p[:-1]) for dimension in parts for p in dimension if p[1:]}
        self._letters = [letter for dimension in self._dimensions for letter in dimension]
        self.rank = len(self._dimensions)
        if (
            not parts
            or sorted(self._letters) != sorted([*standard, *self._blocks])
            or any(block.upper() not in standard for block in self._blocks)
            or any(sum(map(str.isupper, dimension)) > 1 for dimension in self._dimensions)
        ):
            message = f"{argument} must arrange the axes of {standard}, but it is {text!r}"
            hint = f"name each axis once; {standard}4{standard[1].lower()} stores one in blocks"
            raise IRError("bad-layout", message, hint, argument)

    def standard_dims(self, tensor: TensorType, name: str = "data") -> Dims | None:
        """The dimensions, if they are known, of the operand `name` in the standard layout."""
        require_rank(tensor, self.rank, name)
        return None if tensor.dims is None else self._standard(tensor.dims)

    def tensor(self, dims: Dims | None, dtype: DataType | None) -> TensorType:
        """The type that stores a tensor whose dimensions in the standard layout are `dims`."""
        return tensor_of(None if dims is None else self.stored_dims(dims), dtype, self.rank)

    def _block(self, letter: str) -> int:
        return self._blocks.get(letter.lower(), 1)

    def _standard(self, dims: Dims) -> Dims:
        if self.text == self.standard:
            return dims
        sizes = {}
        for letters, dim in zip(self._dimensions, dims):
            blocked = math.prod(self._blocks.get(letter, 1) for letter in letters)
            if axis := next(filter(str.isupper, letters), None):
                fits, size = dim % blocked == 0, dim // blocked * self._block(axis)
                sizes[axis] = arith.simplify(size) if self._blocks else dim
            else:
                fits = dim == blocked
            message = "a dimension of {} does not fit the blocks of {} in the layout {}"
            arith.require(fits, message, dim, blocked, self.text)
        return tuple(sizes[axis] for axis in self.standard)

    def _extents(self, dims: Dims) -> dict[str, Dim]:
        """The extent of each letter. A last block that is not full is filled with zeros."""
        extents: dict[str, Dim] = dict(self._blocks)
        for axis, dim in zip(self.standard, dims):
            block = self._block(axis)
            extents[axis] = dim if block == 1 else arith.simplify((dim + block - 1) // block)
        return extents

    def stored_dims(self, dims: Dims) -> Dims:
        if self.text == self.standard:
            return tuple(dims)
        extents = self._extents(dims)
        return tuple(arith.product(extents[part] for part in each) for each in self._dimensions)

    @property
    def _standard_letters(self) -> list[str]:
        return [part for a in self.standard for part in (a, a.lower()) if part in self._letters]

    def _padding(self, dims: Dims) -> list[Dim]:
        return [arith.simplify(-dim % self._block(axis)) for axis, dim in zip(self.standard, dims)]

    def unpack_array(self, array: np.ndarray) -> np.ndarray:
        """An array in this layout, brought to the standard one."""
        dims = self._standard(array.shape)
        extents = self._extents(dims)
        split = array.reshape([as_int(extents[letter]) for letter in self._letters])
        order = list(map(self._letters.index, self._standard_letters))
        return split.transpose(order).reshape(as_ints(dims))

    def pack_array(self, array: np.ndarray) -> np.ndarray:
        """An array in the standard layout, brought to this one."""
        dims, letters = array.shape, self._standard_letters
        extents = self._extents(dims)
        if self._blocks:
            array = np.pad(array, [(0, n) for n in as_ints(self._padding(dims))])
        split = array.reshape([as_int(extents[letter]) for letter in letters])
        order = list(map(letters.index, self._letters))
        return split.transpose(order).reshape(as_ints(self.stored_dims(dims)))

    def unpack_relax(self, data: Expr) -> Expr:
        """As `unpack_array`, with Relax calls."""
        dims = self._standard(data.shape)
        return self._rearranged(data, self._letters, self._standard_letters, dims, dims)

    def pack_relax(self, data: Expr) -> Expr:
        """As `pack_array`, with Relax calls."""
        dims = data.shape
        if self._blocks:
            data = R.nn.pad(data, [n for after in self._padding(dims) for n in (0, after)])
        stored = self.stored_dims(dims)
        return self._rearranged(data, self._standard_letters, self._letters, dims, stored)

    def _rearranged(
        self, data: Expr, old: list[str], new: list[str], dims: Dims, result: Dims
    ) -> Expr:
        if self.text == self.standard:
            return data
        extents = self._extents(dims)
        split = calculus.reshaped(data, [extents[letter] for letter in old])
        return calculus.reshaped(R.permute_dims(split, [*map(old.index, new)]), result)

    def unpack(self, data: te.Tensor) -> te.Tensor:
        """A tensor in this layout, brought to the standard one."""
        if self.text == self.standard:
            return data
        dims = self._standard(data.shape)
        extents = self._extents(dims)

        def element(*indices: Expr) -> Expr:
            at = {}
            for axis, index in zip(self.standard, indices):
                at[axis], at[axis.lower()] = index // self._block(axis), index % self._block(axis)
            return data[[
                te.flat_index([at[part] for part in each], tuple(extents[part] for part in each))
                for each in self._dimensions
            ]]  # fmt: skip

        return te.compute(dims, element, "unpack")

    def pack(self, data: te.Tensor) -> te.Tensor:
        """A tensor in the standard layout, brought to this one."""
        if self.text == self.standard:
            return data
        extents = self._extents(data.shape)
        filled = te.pad(data, [0] * data.ndim, self._padding(data.shape))

        def element(*indices: Expr) -> Expr:
            at: dict[str, Dim] = {}
            for each, index in zip(self._dimensions, indices):
                at.update(zip(each, te.unflatten_index(index, tuple(extents[p] for p in each))))
            return filled[[at[a] * self._block(a) + at.get(a.lower(), 0) for a in self.standard]]

        return te.compute(self.stored_dims(data.shape), element, "pack")


@lru_cache(maxsize=256)
def layout_of(text: str, standard: str, argument: str = "layout") -> Layout:
    """The layout that the attribute `argument` names, which must hold the axes of `standard`."""
    return Layout(text, standard, argument)


def spatial_axes(rank: int) -> str:
    """The letters of one, two or three spatial axes."""
    return "DHW"[-rank:]
