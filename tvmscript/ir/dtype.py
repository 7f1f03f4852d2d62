"""Element types."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any, Protocol, TypeAlias

from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.late import np

# DLPack's type codes, which metadata and the runtime ABI both use.
CODES = {"int": 0, "uint": 1, "float": 2, "handle": 3, "void": 3, "bfloat": 4, "bool": 6}
SMALL_FLOATS = {
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
    "float6_e2m3fn": 15,
    "float6_e3m2fn": 16,
    "float4_e2m1fn": 17,
}
_SCALARS: dict[str, tuple[str, int, int]] = {
    "bool": ("bool", 8, CODES["bool"]),
    "void": ("void", 0, CODES["void"]),
    "handle": ("handle", 64, CODES["handle"]),
    "bfloat16": ("float", 16, CODES["bfloat"]),
    **{f"float{bits}": ("float", bits, CODES["float"]) for bits in (8, 16, 32, 64)},
    **{f"{k}{bits}": (k, bits, CODES[k]) for k in ("int", "uint") for bits in range(1, 65)},
    **{name: ("float", int(name[5]), code) for name, code in SMALL_FLOATS.items()},
}
SYNONYMS = {"int": "int32", "uint": "uint32", "float": "float32"}
_VECTOR = re.compile(r"(.+?)x(vscalex)?([1-9]\d{0,4})")
_interned: dict[str, DataType] = {}
SCALAR_NAMES = tuple(_SCALARS)


class _HasDType(Protocol):
    @property
    def dtype(self) -> str: ...


# A dtype's name, a `PrimType`, or one of NumPy's dtypes or scalar classes.
DTypeLike: TypeAlias = "str | _HasDType | np.dtype[np.generic] | type"


class DataType(str):
    """An element type such as "float32" or "int8x4": a string that knows its parts."""

    kind: str  # "int", "uint", "float", "bool", "handle" or "void"
    bits: int
    code: int
    lanes: int
    scalable: bool  # The lanes are a multiple of the hardware's `vscale`.
    element: DataType

    def __new__(cls, spelling: object) -> DataType:
        if not isinstance(spelling, str):
            spelling = _name_of(spelling)
        return _interned.get(spelling) or _parse(str(spelling))

    def __reduce__(self) -> tuple[type[DataType], tuple[str]]:
        return DataType, (str(self),)

    @property
    def dtype(self) -> DataType:
        """Itself: TVM wraps a tensor's element type in a PrimType, which has this field."""
        return self

    @property
    def type_code(self) -> int:
        """TVM's name for `code`. It equals a member of `runtime.DataTypeCode`."""
        return self.code

    @property
    def is_bool(self) -> bool:
        return self.kind == "bool"

    @property
    def is_handle(self) -> bool:
        return self.kind == "handle"

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def itemsize(self) -> int:
        """Bytes an element takes in memory; types narrower than a byte take one."""
        return (self.bits + 7) // 8 * self.lanes

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type or bool."""
        if self.kind == "int":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "bool" else (1 << self.bits) - 1

    def with_lanes(self, lanes: int, scalable: bool = False) -> DataType:
        return DataType(f"{self.element}x{'vscalex' * scalable}{lanes}")

    def like(self, other: DataType) -> DataType:
        """This element type with the lanes of `other`."""
        if self.lanes == other.lanes and self.scalable == other.scalable:
            return self
        return self.with_lanes(other.lanes, other.scalable)

    def numpy(self) -> np.dtype[Any]:
        if self in np.sctypeDict:  # Loading ml_dtypes can take longer than all else.
            return np.dtype(self)
        import ml_dtypes

        try:
            return np.dtype(getattr(ml_dtypes, self, None) or str(self))
        except TypeError:
            raise IRError("no-storage", f"arrays of {self} are not supported") from None


def _name_of(spelling: object) -> str:
    if isinstance(inner := getattr(spelling, "dtype", None), str):
        return inner
    if type(spelling).__module__.startswith("numpy") or isinstance(spelling, type):
        return np.dtype(spelling).name  # type: ignore[call-overload]
    raise IRError("bad-dtype", f'expected a dtype such as "float32", not {spelling!r}')


def _parse(name: str) -> DataType:
    scalar, lanes, scalable = name, 1, False
    if vector := _VECTOR.fullmatch(name):
        scalar, lanes, scalable = vector[1], int(vector[3]), bool(vector[2])
    scalar = SYNONYMS.get(scalar, scalar)
    if scalar not in _SCALARS:
        raise IRError("bad-dtype", f"{name!r} is not a dtype", did_you_mean(name, _SCALARS))
    is_scalar = lanes == 1 and not scalable
    canonical = scalar if is_scalar else f"{scalar}x{'vscalex' * scalable}{lanes}"
    dtype = str.__new__(DataType, canonical)
    dtype.kind, dtype.bits, dtype.code = _SCALARS[scalar]
    dtype.lanes, dtype.scalable = lanes, scalable
    dtype.element = dtype if is_scalar else DataType(scalar)
    dtype = _interned[name] = _interned.setdefault(canonical, dtype)
    return dtype


def from_dlpack_code(code: int, bits: int, lanes: int = 1) -> DataType:
    for name, (_, its_bits, its_code) in _SCALARS.items():
        if (its_code, its_bits) == (code, bits):
            return DataType(name).with_lanes(lanes)
    raise IRError("bad-dtype", f"no dtype has the code {code} and {bits} bits")


BOOL, VOID, HANDLE = DataType("bool"), DataType("void"), DataType("handle")
INT32, INT64 = DataType("int32"), DataType("int64")
FLOAT32, FLOAT64 = DataType("float32"), DataType("float64")
