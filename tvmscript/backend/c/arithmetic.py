"""The C for one operation on scalars, by the rules for values."""

from __future__ import annotations

from tvmscript.backend.c import source
from tvmscript.ir import prim
from tvmscript.ir.dtype import FLOAT32, FLOAT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.runtime.numerics import is_narrow_float

DIVISIONS = {prim.Div: "div", prim.Mod: "mod", prim.FloorDiv: "floordiv", prim.FloorMod: "floormod"}
_LIBM = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp2 fabs floor fmod "
    "hypot ldexp log log10 log1p log2 nearbyint nextafter pow sin sinh sqrt tan tanh trunc"
)
LIBM = frozenset(_LIBM.split())
_VECTORISED = ("cos", "sin", "erf", "exp", "log", "log1p", "sigmoid", "tanh")  # See numerics.h.
_TESTS = {
    "isnan": "({0} != {0})",
    "isinf": "(__builtin_fabs{1}({0}) == __builtin_inff())",
    "isfinite": "(__builtin_fabs{1}({0}) < __builtin_inff())",
}
_ROUNDINGS = ("ceil", "floor", "nearbyint", "round", "trunc")
FUNCTIONS = LIBM | {*_TESTS, "round", "rsqrt", "sigmoid", "exp10", "fma", "popcount", "clz"}


def _real(dtype: DataType) -> str:
    return "double" if dtype is FLOAT64 else "float"


def _narrowed(text: str, dtype: DataType) -> str:
    """The result of C's arithmetic, which is done in int or float at least, brought to `dtype`."""
    if is_narrow_float(dtype):
        return source.rounded(text, dtype)
    if dtype.kind == "bool":
        return f"({text} != 0)"
    return source.wrapped(text, dtype) if dtype.bits < 32 else text


def cast(text: str, found: DataType, wanted: DataType) -> str:
    """`text` must be a name or a literal if a float becomes an integer."""
    if wanted.kind == "bool":
        return f"({text} != 0)"
    if wanted.is_float and found.kind == "bool":  # gcc would not vectorise a conversion.
        return f"({text} ? ({_real(wanted)})1 : 0)"
    if wanted.is_float:
        return _narrowed(f"(({_real(wanted)}){text})", wanted)
    converted = f"({source.storage_type(wanted)}){text}"
    if not found.is_float:
        return source.wrapped(text, wanted)
    real = FLOAT64 if found is FLOAT64 else FLOAT32
    least, greatest = wanted.limits
    low = f"{text} <= {source.number(least, real)} ? {source.number(least, wanted)}"
    high = f"{text} >= {source.number(greatest + 1, real)} ? {source.number(greatest, wanted)}"
    return f"({text} != {text} ? 0 : {low} : {high} : {converted})"


def binary(kind: type[prim.BinaryOp], a: str, b: str, dtype: DataType) -> str:
    """`a` and `b` must be names or literals for min, max and shifts. A divisor is not zero."""
    if issubclass(kind, prim.Comparison):
        return f"({a} {kind.symbol} {b})"
    if kind in (prim.And, prim.Or):
        return f"({a} {'&' if kind is prim.And else '|'} {b})"
    if kind in (prim.Min, prim.Max):
        if dtype.is_float:
            return f"{kind.__name__.lower()}_{_real(dtype)}({a}, {b})"
        return f"({a} {'<' if kind is prim.Min else '>'} {b} ? {a} : {b})"
    if kind in DIVISIONS:
        return _narrowed(_division(kind, a, b, dtype), dtype)
    if kind in (prim.LShift, prim.RShift):
        own = source.storage_type(dtype)
        if kind is prim.LShift:
            shifted, rest = f"({own})(({'u' + own.lstrip('u')}){a} << {b})", "0"
        else:
            shifted, rest = f"{a} >> {b}", f"({own})-({a} < 0)"
        result = f"((uint64_t){b} < {dtype.bits} ? {shifted} : {rest})"
        return source.wrapped(result, dtype) if source.is_sub_byte(dtype) else result
    return _narrowed(f"({a} {kind.symbol} {b})", dtype)


def bounded(kind: type[prim.BinaryOp], value: str, bound: str) -> str:
    """Min or max of a float and a literal, in one comparison that NaN fails. Not for min with +0.0
    or max with -0.0, where a tie of zeros must go to `value`."""
    return f"({value} {'>=' if kind is prim.Min else '<='} {bound} ? {bound} : {value})"


def _division(kind: type[prim.BinaryOp], a: str, b: str, dtype: DataType) -> str:
    if dtype.is_float:
        suffix = "f" * (dtype is not FLOAT64)
        return {
            prim.Div: f"({a} / {b})",
            prim.Mod: f"__builtin_fmod{suffix}({a}, {b})",
            prim.FloorDiv: f"__builtin_floor{suffix}({a} / {b})",
            prim.FloorMod: f"floormod_{_real(dtype)}({a}, {b})",
        }[kind]
    if dtype.kind != "int":
        return natural_division(kind, a, b, dtype)
    return f"(({source.storage_type(dtype)}){DIVISIONS[kind]}_signed({a}, {b}))"


def natural_division(kind: type[prim.BinaryOp], a: str, b: str, dtype: DataType) -> str:
    """For operands that are not negative, where unsigned division is right and quicker."""
    own, symbol = source.storage_type(dtype), "/" if kind in (prim.Div, prim.FloorDiv) else "%"
    unsigned = "u" + own.lstrip("u")
    return f"(({own})(({unsigned}){a} {symbol} ({unsigned}){b}))"


def floor_division_by_bits(kind: type[prim.BinaryOp], a: str, power: int, dtype: DataType) -> str:
    """By a power of two, whatever the sign of `a`. The general form has branches, which gcc 11
    does not move out of a vector loop."""
    step = f">> {power.bit_length() - 1}" if kind is prim.FloorDiv else f"& {power - 1}"
    return f"(({source.storage_type(dtype)})({a} {step}))"


def is_only_for_floats(name: str) -> bool:
    """Of integers, such a function is computed in float64 and then converted."""
    return name not in _TESTS and name not in (*_ROUNDINGS, "pow", "popcount", "clz", "fabs", "fma")


def function(name: str, args: list[str], dtype: DataType) -> str:
    """One of `FUNCTIONS`, whose first argument, a name or a literal, has `dtype`."""
    if not dtype.is_float:
        return _of_integers(name, args, dtype)
    suffix, x = "f" * (dtype is not FLOAT64), args[0]
    if name in _TESTS:
        return _TESTS[name].format(x, suffix)
    wide = FLOAT64 if dtype is FLOAT64 else FLOAT32
    if suffix and name in _VECTORISED:
        text = f"vector_{name}({x})"
    elif name == "rsqrt":
        text = f"(1 / {function('sqrt', args, wide)})"
    elif name == "sigmoid":
        text = f"(1 / (1 + {function('exp', [f'-{x}'], wide)}))"
    elif name == "exp10":
        text = f"__builtin_pow{suffix}(10, {x})"
    elif name == "fma":
        text = f"fma_{_real(dtype)}({', '.join(args)})"
    elif name in LIBM or name == "round":
        own = "rint" if name in ("round", "nearbyint") else name
        text = f"__builtin_{own}{suffix}({', '.join(args)})"
    else:
        raise IRError("unsupported", f"T.{name} does not apply to {dtype}")
    return _narrowed(text, dtype)


def _of_integers(name: str, args: list[str], dtype: DataType) -> str:
    own, x = source.storage_type(dtype), args[0]
    bits = f"({'u' + own.lstrip('u')}){source.stored(x, dtype)}"
    if name in _TESTS:
        return str(int(name == "isfinite"))
    formulas = {
        "pow": f"power_{'signed' if dtype.kind == 'int' else 'unsigned'}({', '.join(args)})",
        "popcount": f"__builtin_popcountll({bits})",
        "clz": f"({x} ? __builtin_clzll({bits}) - {64 - dtype.bits} : {dtype.bits})",
        "fabs": f"({x} < 0 ? -{x} : {x})",
        "fma": f"({' * '.join(args[:2])} + {args[-1]})",
        **dict.fromkeys(_ROUNDINGS, x),
    }
    return _narrowed(f"(({own}){formulas[name]})", dtype)
