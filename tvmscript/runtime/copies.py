"""Copy-in, copy-out: a callee gets copies of arrays that it cannot use, and changes go back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tvmscript.ir.data import TensorData
from tvmscript.runtime.tensors import Tensor

Use: TypeAlias = Literal["reads", "writes", "unknown"]


class Parameter(NamedTuple):
    """A parameter's name in errors, and what its function is known to do with its tensors."""

    what: str = "an argument"
    use: Use = "unknown"
    is_viewed: bool = False  # Views of its bytes are made, so its elements must be packed.


class _Copy(NamedTuple):
    array: np.ndarray
    what: str
    copy: np.ndarray
    # The copy's bytes before the call. The array itself may change through another argument.
    before: bytes


class ArgumentCopies:
    """The copies for one call. `needs_copy` picks the arrays that the callee cannot take."""

    def __init__(
        self,
        needs_copy: Callable[[np.ndarray, Parameter], bool],
        order: Literal["C", "K"] = "K",
    ) -> None:
        self._needs_copy, self._order = needs_copy, order
        self._watched: dict[object, _Copy] = {}

    def arguments(self, args: Iterable[object], params: Sequence[Parameter] = ()) -> list[object]:
        return list(map(self.copy_in, args, chain(params, repeat(Parameter()))))

    def copy_in(self, value: object, param: Parameter) -> object:
        """`value`, with copies in place of the arrays in it that need one."""
        if isinstance(value, tuple | list) and type(value) in (tuple, list):
            return type(value)(self.copy_in(item, param) for item in value)
        if type(value) is dict:
            return {key: self.copy_in(item, param) for key, item in value.items()}
        array = _array_in(value)
        if array is None or not self._needs_copy(array, param):
            return value
        if not array.flags.writeable and param.use == "writes":
            raise _read_only(param.what)
        # An array that is passed twice gets one copy, so each parameter sees the other's writes.
        key = array.ctypes.data, array.shape, array.strides, array.dtype, array.flags.writeable
        if key in self._watched:
            return self._watched[key].copy
        copy = np.array(
            array, array.dtype.newbyteorder("="), order="C" if param.is_viewed else self._order
        )
        if array.flags.writeable or param.use != "reads":
            self._watched[key] = _Copy(array, param.what, copy, copy.tobytes("A"))
        return copy

    def copy_out(self) -> None:
        """After the call: write the copies that it has changed to their arrays."""
        for array, what, copy, before in self._watched.values():
            if copy.tobytes("A") == before:
                continue
            if not array.flags.writeable:
                raise _read_only(what)
            if any(size > 1 and not step for size, step in zip(array.shape, array.strides)):
                raise ValueError(f"{what} is written to, but its elements share their memory")
            array[...] = copy


def _read_only(what: str) -> ValueError:
    return ValueError(f"{what} is written to, but is read-only")


def _array_in(value: object) -> np.ndarray | None:
    if isinstance(value, Tensor):
        return value.held_array
    if isinstance(value, TensorData):
        return value.numpy()
    return value if isinstance(value, np.ndarray) and value.dtype.kind not in "OSUMm" else None
