"""C text: lines, names, literals and types. Nothing that a user wrote gets in unescaped."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.runtime.numerics import is_narrow_float

_SAFE_BYTES = frozenset(b" !#$%&'()*+,-./:;<=>[]^_`{|}~") | {
    c for c in range(128) if chr(c).isalnum()
}
_OWN_CODEC = ("bfloat16", "float8_e8m0fnu")


class TranslationUnit:
    """A C file that is being written: its declarations, then its functions' definitions."""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self.definitions: list[str] = []
        self._numbers = itertools.count()
        self._externals: dict[tuple[str, str, str], str] = {}

    def name(self, hint: str) -> str:
        """A new identifier. The number keeps it apart from C's own and from all others."""
        stem = re.sub(r"[^A-Za-z0-9_]", "", hint)[:40].lstrip("0123456789_")
        return f"{stem or 'v'}_{next(self._numbers)}"

    def take_text(self) -> str:
        """What has been written. The unit is then empty, but gives no name twice."""
        text = "\n\n".join(["\n".join(self.declarations), *self.definitions])
        self.declarations, self.definitions, self._externals = {}, [], {}
        return text

    def value_type(self, dtype: DataType) -> str:
        """The C type that holds a value while it is computed with."""
        element = dtype.element
        scalar = "float" if is_narrow_float(element) else storage_type(element)
        if dtype is element:
            return scalar
        if dtype.scalable:
            raise IRError(
                "unsupported", f"vectors of a scalable length ({dtype}) cannot be compiled"
            )
        name = f"{scalar}_x{dtype.lanes}"
        self.declarations[self.vector_declaration(name, scalar, dtype.lanes)] = None
        return name

    def vector_declaration(self, name: str, scalar: str, lanes: int) -> str:
        size = f"{1 << (lanes - 1).bit_length()} * sizeof({scalar})"
        attributes = f"vector_size({size}), aligned(sizeof({scalar})), may_alias"
        return f"typedef {scalar} {name} __attribute__(({attributes}));"

    def external(self, symbol: str, result: str, parameters: Iterable[str]) -> str:
        """A name of our own for a function of another library, so that no prototype clashes."""
        key = (identifier(symbol), result, ", ".join(parameters) or "void")
        if key not in self._externals:
            name = self._externals[key] = self.name(symbol)
            self.declarations[f'extern {result} {name}({key[2]}) SYMBOL("{symbol}");'] = None
        return self._externals[key]


class Code:
    """Indented lines."""

    def __init__(self, depth: int = 0) -> None:
        self.lines: list[str | Code] = []
        self.depth = depth

    def line(self, text: str) -> None:
        self.lines.append("  " * min(self.depth, 40) + text)

    def reserve(self) -> Code:
        """A place for lines that can only be written later."""
        self.lines.append(later := Code(self.depth))
        return later

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def __str__(self) -> str:
        return "\n".join(filter(None, map(str, self.lines)))


def identifier(symbol: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", symbol, re.ASCII):
        raise IRError("bad-name", f"{symbol!r} is not the name of a C function")
    return symbol


def string(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(c) if c in _SAFE_BYTES else f"\\{c:03o}" for c in data) + '"'


def array(kind: str, items: Iterable[str]) -> str:
    """A compound literal. C has no empty arrays, so none is a null pointer."""
    listed = ", ".join(items)
    return f"({kind}[]){{{listed}}}" if listed else "0"


def storage_type(dtype: DataType) -> str:
    """The C type of a scalar in memory."""
    if dtype.kind in ("handle", "void"):
        return "void *" if dtype.kind == "handle" else "void"
    if dtype.is_float and dtype.bits >= 32:
        return "float" if dtype.bits == 32 else "double"
    if dtype.is_integer and dtype.bits not in (2, 4, 8, 16, 32, 64):
        raise IRError("unsupported", f"values of {dtype} cannot be compiled")
    return f"{'' if dtype.kind == 'int' else 'u'}int{8 * dtype.element.itemsize}_t"


def dl_dtype(dtype: DataType) -> str:
    return f"(DLDataType){{{dtype.code}, {dtype.bits}, {dtype.lanes}}}"


def number(value: float, dtype: DataType) -> str:
    """A literal of the value type of `dtype`. A float is already rounded to it."""
    if not dtype.is_float:
        is_long = dtype.bits == 64
        if dtype.kind == "uint" and dtype.bits >= 32:
            text = f"{value}{'UL' if is_long else 'u'}"
        elif value > -(1 << 63 if is_long else 1 << 31):
            text = f"{value}{'L' * is_long}"
        else:  # C reads a minus and a number, and that number would not fit.
            text = "INT64_MIN" if is_long else "INT32_MIN"
    elif math.isfinite(value):
        text = repr(float(value)) + "f" * (dtype.bits < 64)
    else:
        special = 'nanf("")' if math.isnan(value) else "inff()"
        text = f"{'-' * (value < 0)}{'(double)' * (dtype.bits == 64)}__builtin_{special}"
    return f"({text})" if text[0] in "-(" else text


@cache
def _format_of(dtype: DataType) -> str:
    """The `Narrow` for a dtype, read off the library that gives NumPy its own."""
    import ml_dtypes
    import numpy as np

    kind = dtype.numpy()
    info = ml_dtypes.finfo(kind)
    with np.errstate(all="ignore"):
        landmarks = np.array([info.max, math.inf, math.nan], np.float32).astype(kind)
    codes = ", ".join(map(hex, landmarks.view(f"u{kind.itemsize}")))
    return f"(Narrow){{{dtype.bits}, {info.nmant}, {1 - info.minexp}, {codes}}}"


def _codec(direction: str, dtype: DataType, text: str) -> str:
    if dtype in _OWN_CODEC:
        return f"{direction}_{dtype}({text})"
    return f"{direction}({_format_of(dtype)}, {text})"


def rounded(text: str, dtype: DataType) -> str:
    """A float of C as the nearest value of the narrow `dtype`."""
    if dtype == "float16":
        return f"rounded({_format_of(dtype)}, {text})"
    return loaded(stored(text, dtype), dtype)


def is_sub_byte(dtype: DataType) -> bool:
    """Such an integer is stored in the low bits of a byte of its own, as NumPy has it."""
    return dtype.is_integer and dtype.bits < 8


def wrapped(text: str, dtype: DataType) -> str:
    """An integer of C as one of `dtype`."""
    own = storage_type(dtype)
    if is_sub_byte(dtype):
        return f"(({own})((uint8_t){text} << {8 - dtype.bits}) >> {8 - dtype.bits})"
    return f"(({own}){text})"


def loaded(text: str, dtype: DataType) -> str:
    """The value of a scalar as it is stored."""
    if is_sub_byte(dtype):
        return wrapped(text, dtype)
    if is_narrow_float(dtype):
        return _codec("decode", dtype, text)
    return f"({text} != 0)" if dtype.kind == "bool" else text


def stored(text: str, dtype: DataType) -> str:
    if is_sub_byte(dtype):
        return f"({text} & {(1 << dtype.bits) - 1})"
    return _codec("encode", dtype, text) if is_narrow_float(dtype) else text
