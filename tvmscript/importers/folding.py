"""Computing small tensors while a model is imported, so that they leave nothing in the module.

Exporters spell a shape as arithmetic on vectors of integers. Such a vector is held as a NumPy
array whose elements, if any is symbolic, are scalar expressions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import reduce

import numpy as np

from tvmscript import te
from tvmscript.arith import Analyzer
from tvmscript.builder.translation import Translator
from tvmscript.interpreter import operators
from tvmscript.interpreter.scalars import ScalarEvaluator
from tvmscript.ir import prim, relax, scalars
from tvmscript.ir.core import Expr, TupleType, Var
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, refolded, rewrite
from tvmscript.ir.types import Dim, ShapeExpr, TensorType, as_dim, dim_expr
from tvmscript.ops import DECLARED, Operator
from tvmscript.runtime.tensors import ShapeTuple
from tvmscript.te.tensor import ComputeOp, ProducerLoad

MOST_NUMBERS = 1 << 14  # Anything larger is left to the compiler, and so keeps its weights' names.
MOST_SYMBOLS = 64

# These only move elements, so their references work on expressions too. Each is listed with the
# operands that may hold some.
_MOVING = {
    **dict.fromkeys(
        [
            "reshape",
            "flatten",
            "expand_dims",
            "squeeze",
            "permute_dims",
            "broadcast_to",
            "strided_slice",
            "take",
            "gather_elements",
            "gather_nd",
            "flip",
            "tile",
            "repeat",
            "split",
            "concat",
            "stack",
        ],
        (0,),
    ),
    "full": (1,),
    "scatter_nd": (0, 2),
    "scatter_elements": (0, 2),
}
_REDUCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "sum": lambda a, b: a + b,
    "prod": lambda a, b: a * b,
    "max": scalars.maximum,
    "min": scalars.minimum,
}
# A quantised weight stays narrow in the module.
_NEVER = ("dequantize",)


def is_elementwise(declared: Operator) -> bool:
    return declared.rule.__module__.endswith((".unary", ".binary"))


def is_symbolic(array: np.ndarray) -> bool:
    return array.dtype.kind == "O"


def array_of(elements: Iterable[Expr], shape: tuple[int, ...], dtype: DataType) -> np.ndarray:
    """An array of numbers if all `elements` are literals, and else of the expressions."""
    found = np.fromiter(elements, object)
    if all(isinstance(each, prim.IntImm | prim.FloatImm) for each in found):
        found = np.array([each.value for each in found], dtype.numpy())
    return found.reshape(shape)


def expressions(array: np.ndarray, dtype: DataType) -> np.ndarray:
    if is_symbolic(array):
        return array
    literals = (scalars.constant(number, dtype) for number in array.ravel().tolist())
    return np.fromiter(literals, object).reshape(array.shape)


def folded(
    call: relax.Call, known: Mapping[Var, np.ndarray], facts: Analyzer
) -> list[np.ndarray] | None:
    """The results of a typed `call` whose variables are all `known`, if they can be had."""
    declared = DECLARED[call.op]  # type: ignore[index]
    types = call.ty.fields if isinstance(call.ty, TupleType) else (call.ty,)
    has_symbols = any(map(is_symbolic, known.values()))
    results = [ty for ty in types if isinstance(ty, TensorType)]
    if declared.evaluate is None or declared.name in _NEVER or len(results) < len(types):
        return None
    sizes = [math.prod(ty.dims or ()) if ty.is_closed else math.inf for ty in results]
    if max(sizes, default=0) > (MOST_SYMBOLS if has_symbols else MOST_NUMBERS):
        return None
    if not all(_is_known(arg, known) for arg in call.args):
        return None
    if has_symbols:
        return _symbolically(declared, call, known, results, facts)
    try:
        value = operators.apply(declared, call, [_value(arg, known) for arg in call.args])
    except (ArithmeticError, LookupError, ValueError):
        return None  # It fails when it runs, if it does run.
    return list(value) if isinstance(value, tuple) else [value]


def _is_known(arg: Expr, known: Mapping[Var, np.ndarray]) -> bool:
    if isinstance(arg, relax.Tuple):
        return all(_is_known(field, known) for field in arg.fields)
    return arg.is_closed or (isinstance(arg, Var) and arg in known)


def _value(arg: Expr, known: Mapping[Var, np.ndarray], as_expressions: bool = False) -> object:
    if isinstance(arg, relax.Tuple):
        return tuple(_value(field, known, as_expressions) for field in arg.fields)
    if isinstance(arg, Var | relax.Constant):
        array = known[arg] if isinstance(arg, Var) else arg.value.numpy()
        return expressions(array, arg.dtype) if as_expressions else array
    if isinstance(arg, ShapeExpr):
        return ShapeTuple(ScalarEvaluator({}).evaluate(dim).item() for dim in arg.values)
    return ScalarEvaluator({}).evaluate(arg)[()] if prim.is_prim(arg) else arg


def _symbolically(
    declared: Operator,
    call: relax.Call,
    known: Mapping[Var, np.ndarray],
    results: list[TensorType],
    facts: Analyzer,
) -> list[np.ndarray] | None:
    if any(ty.dims is None for ty in results):
        return None
    if is_elementwise(declared):
        found = [_elementwise(call, known)]
    elif declared.name in _REDUCTIONS and math.prod(results[0].dims or ()) == 1:
        terms = np.asarray(_value(call.args[0], known)).flat
        found = [np.fromiter([reduce(_REDUCTIONS[declared.name], terms)], object)]
    elif declared.name in _MOVING and call.attrs.get("reduction", "update") == "update":
        moved = _MOVING[declared.name]
        args = [_value(arg, known, at in moved) for at, arg in enumerate(call.args)]
        others = [arg for at, arg in enumerate(args) if at not in moved]
        if any(isinstance(arg, np.ndarray) and is_symbolic(arg) for arg in others):
            return None
        assert declared.evaluate is not None
        value = declared.evaluate(*args, **call.attrs)
        found = list(value) if isinstance(call.ty, TupleType) else [value]
    else:
        return None
    return [_tidied(each, ty, facts) for each, ty in zip(found, results)]


def _tidied(found: np.ndarray | Expr, ty: TensorType, facts: Analyzer) -> np.ndarray:
    assert ty.dtype is not None
    flat = found.flat if isinstance(found, np.ndarray) else [found]
    elements = (facts.simplify(rewrite(scalars.cast(each, ty.dtype), _exact)) for each in flat)
    return array_of(elements, tuple(map(int, ty.dims or ())), ty.dtype)  # type: ignore[arg-type]


def _elementwise(call: relax.Call, known: Mapping[Var, np.ndarray]) -> np.ndarray:
    """The operator's own lowering, on single elements, gives the formula."""
    tensors = [at for at, arg in enumerate(call.args) if isinstance(arg.ty, TensorType)]
    arrays = np.broadcast_arrays(
        *(np.asarray(_value(call.args[at], known, True)) for at in tensors)
    )
    args = list(call.args)
    for at in tensors:
        args[at] = Var("operand", TensorType((), args[at].dtype))
    translator = Translator()
    result = translator.operator(call.replace(args=args))
    assert isinstance(result, te.Tensor)

    def formula(tensor: te.Tensor, values: Mapping[te.Tensor, Expr]) -> Expr:
        def rule(part: Node) -> Node:
            return formula(part.tensor, values) if type(part) is ProducerLoad else refolded(part)

        if isinstance(tensor.op, ComputeOp):
            return rewrite(tensor.op.body, rule, outside_variables)
        return values[tensor]

    points = zip(*(array.flat for array in arrays))
    return np.fromiter((formula(result, dict(zip(translator.inputs, at))) for at in points), object)


def _exact(part: Node) -> Node:
    """Exporters scale a size as a float and round it. Where that is exact, do it in integers."""
    if not (isinstance(part, prim.Cast) and part.dtype is INT64 and part.value.dtype.is_float):
        return refolded(part)
    rounding, inner = "trunc", part.value
    if isinstance(inner, prim.PrimCall) and prim.intrinsic_name(inner) in ("floor", "ceil"):
        rounding, inner = str(prim.intrinsic_name(inner)), inner.args[0]
    if (ratio := _as_ratio(inner)) is None:
        return part
    numerator, denominator = dim_expr(ratio[0]), ratio[1]
    if rounding == "trunc":
        return scalars.binary(prim.Div, numerator, denominator)
    return (numerator + (denominator - 1) * (rounding == "ceil")) // denominator


def _as_ratio(value: Expr) -> tuple[Dim, int] | None:
    """A float as an integer over a small power of two, if it is one."""
    if isinstance(value, prim.FloatImm) and math.isfinite(value.value):
        exact = Fraction(value.value)
        return (exact.numerator, exact.denominator) if exact.denominator <= 256 else None
    if isinstance(value, prim.Cast) and value.dtype.bits >= 32:
        return _as_ratio(value.value) if value.value.dtype.is_float else (as_dim(value.value), 1)
    if not isinstance(value, prim.Add | prim.Sub | prim.Mul | prim.Div):
        return None
    left, right = _as_ratio(value.a), _as_ratio(value.b)
    if left is None or right is None:
        return None
    (a, b), (c, d) = left, right
    if isinstance(value, prim.Mul):
        return a * c, b * d
    if isinstance(value, prim.Div):
        is_exact = isinstance(c, int) and c > 0 and c.bit_count() == 1
        return (a * d, b * int(c)) if is_exact else None  # type: ignore[arg-type]
    return (a * d + c * b if isinstance(value, prim.Add) else a * d - c * b), b * d
