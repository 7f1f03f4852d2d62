"""The elements of a constant tensor."""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import TYPE_CHECKING

from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike
# Scalars of these types convert without NumPy, which keeps it out of parsing and printing.
_FORMATS = {
    "bool": "?", "int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i",
    "uint32": "I", "int64": "q", "uint64": "Q", "float16": "e", "float32": "f", "float64": "d",
}  # fmt: skip


class StoredBytes(ABC):
    """The bytes of a tensor that are still in a file. `digest` is what they must hash to."""

    digest: str

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, part: slice) -> bytes:
        """A sample, which is not checked."""

    @abstractmethod
    def blocks(self) -> Iterator[bytes | memoryview]:
        """All the bytes. If they are not the right ones, an error follows the last block."""

    def read(self) -> bytes | memoryview:
        buffer = BytesIO()  # Unlike `join`, it needs no second copy of the bytes.
        buffer.writelines(self.blocks())
        return buffer.getvalue()


class DeferredBytes(StoredBytes):
    """Bytes that `compute` makes each time they are read. They have no `digest`."""

    def __init__(self, size: int, compute: Callable[[], bytes | memoryview]) -> None:
        self._size, self._compute = size, compute

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        return bytes(self._compute()[part])

    def blocks(self) -> Iterator[bytes | memoryview]:
        yield self._compute()

    def read(self) -> bytes | memoryview:
        return self._compute()


class TensorData:
    """An immutable array: row-major, little-endian bytes with a shape and a dtype.

    Two are equal when their bits are. `content` stays in its file until `raw` is first used.
    `known_digest` is the SHA-256 of the bytes, if whoever read them has found it.
    """

    __slots__ = ("shape", "dtype", "content", "known_digest")

    def __init__(
        self, shape: tuple[int, ...], dtype: DataType, raw: bytes | memoryview | StoredBytes
    ) -> None:
        needed = math.prod(shape) * dtype.itemsize
        if len(raw) != needed or any(extent < 0 for extent in shape):
            message = f"{len(raw)} bytes cannot be a {dtype} tensor of shape {shape}"
            raise IRError("bad-tensor-data", message)
        self.shape, self.dtype, self.content = shape, dtype, raw
        self.known_digest: str | None = None

    @property
    def raw(self) -> bytes | memoryview:
        """The bytes, checked and in memory. Threads that race here each read the same ones."""
        content = self.content
        if isinstance(content, StoredBytes):
            content = self.content = content.read()
        return content

    @classmethod
    def of_scalar(cls, value: float, dtype: DataType) -> TensorData:
        if not dtype.is_float:
            least, greatest = dtype.limits
            if not least <= value <= greatest:
                raise IRError("literal-out-of-range", f"{value} does not fit in {dtype}")
            value = int(value)
        try:
            return cls((), dtype, struct.pack("<" + _FORMATS[dtype], value))
        except (KeyError, OverflowError, struct.error):
            with np.errstate(over="ignore"):
                return cls.of_array(np.array(value, dtype.numpy()), copy=False)

    @classmethod
    def of_array(cls, array: np.ndarray, copy: bool = True) -> TensorData:
        """Pass `copy=False` only for an array that nobody will write to again."""
        dtype = DataType(array.dtype.name)
        packed = np.array(array, dtype.numpy(), order="C", copy=copy or None)
        if dtype.bits < 8:  # NumPy's arithmetic leaves anything in the unused bits of their bytes.
            packed = packed.astype(np.float32).astype(packed.dtype)
        return cls(packed.shape, dtype, packed.reshape(-1).view(np.uint8).data.toreadonly())

    def numpy(self) -> np.ndarray:
        """A read-only view of the elements."""
        return np.frombuffer(self.raw, self.dtype.numpy()).reshape(self.shape)

    def item(self) -> int | float:
        """The only element, as a Python number."""
        if self.dtype in _FORMATS:
            return struct.unpack("<" + _FORMATS[self.dtype], self.raw)[0]
        return self.numpy().item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorData):
            return False
        if self.shape != other.shape or self.dtype is not other.dtype:
            return False
        was_stored = isinstance(other.content, StoredBytes)
        mine, theirs, block = self.raw, other.raw, 1 << 20
        # memoryviews compare an element at a time; bytes compare a block at a time.
        is_equal = mine is theirs or all(
            bytes(mine[at : at + block]) == bytes(theirs[at : at + block])
            for at in range(0, len(mine), block)
        )
        if is_equal and was_stored and type(mine) is bytes:
            other.content = mine  # Two compared dumps then share their equal weights in memory.
        return is_equal

    def __hash__(self) -> int:
        return hash((self.shape, bytes(self.raw[:64])))

    def __reduce__(self) -> tuple[type[TensorData], tuple[tuple[int, ...], DataType, bytes]]:
        return TensorData, (self.shape, self.dtype, bytes(self.raw))

    def __repr__(self) -> str:
        return f"<{self.dtype} tensor of shape {self.shape}>"
