"""Putting together the operators that exporters and model authors spell out in pieces."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from tvmscript import arith
from tvmscript.ir import relax
from tvmscript.ir.core import Expr
from tvmscript.ir.module import IRModule
from tvmscript.ir.types import TensorType
from tvmscript.ops import PUBLIC
from tvmscript.ops.inference import callee_name
from tvmscript.transform.rewriter import Rewriter, rewrite_calls

# Sums and products match in any order and grouping, and `|` separates alternatives. A `mean` keeps
# its dimensions, and is along the last axes.
_POWER = "mean(power(x, 2) | x * x) + epsilon"
_FORMULAS = {
    "nn.silu": "x * sigmoid(x)",
    "nn.gelu": "0.5 * x * (1 + erf(x / 1.4142135623730951 | x * 0.7071067811865476))",
    "nn.gelu_tanh": "0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * power(x, 3))))",
    "nn.rms_norm": f"x * (rsqrt({_POWER}) | 1 / sqrt({_POWER})) * weight"
    f" | x / sqrt({_POWER}) * weight",
    "nn.layer_norm": "rms_norm(x - mean(x), weight) + bias",
}
_PATTERNS = {name: ast.parse(text, mode="eval").body for name, text in _FORMULAS.items()}
_GROUP_NORM = ast.parse("reshape(instance_norm(reshape(x), weight, bias))", mode="eval").body
_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}

# What each name of a pattern stands for. That of a function has its call.
Match = Mapping[str, Expr]


def with_whole_operators(module: IRModule) -> IRModule:
    """The pieces stay behind, as dead code unless something else reads them."""
    return rewrite_calls(module, _whole)


def _whole(call: relax.Call, rewriter: Rewriter) -> Expr | None:
    if _name(call) in ("add", "multiply") and call.dtype.is_float:
        for name, pattern in _PATTERNS.items():
            for match in _Matcher(rewriter).matches(pattern, call, {}):
                if match["x"].ty == call.ty and (whole := _call(name, match)) is not None:
                    return whole
    return _group_norm(call, rewriter) if _name(call) == "reshape" else None


def _group_norm(call: relax.Call, rewriter: Rewriter) -> Expr | None:
    """Exporters flatten each group into a row, and normalise it as if it were a channel."""
    match = next(_Matcher(rewriter).matches(_GROUP_NORM, call, {}), None)
    if match is None or not isinstance(norm := match["instance_norm"], relax.Call):
        return None
    x, attrs = match["x"], norm.attrs
    image, rows = ([*(getattr(each.ty, "dims", None) or ())] for each in (x, norm))
    if x.ty != call.ty or len(image) < 3 or len(rows) != 3 or not arith.equal(image[0], rows[0]):
        return None
    channels, groups = image[1], rows[1]
    if type(channels) is not int or type(groups) is not int or not groups or channels % groups:
        return None
    given = (rewriter.resolved(match[name]) for name in ("weight", "bias"))
    arrays = [each.value.numpy() for each in given if isinstance(each, relax.Constant)]
    if len(arrays) != 2 or (attrs["channel_axis"], *attrs["axes"]) != (1, 2):
        return None
    affine = (relax.const(array.repeat(channels // groups)) for array in arrays)
    options = {name: attrs[name] for name in ("epsilon", "center", "scale")}
    return PUBLIC["nn.group_norm"](x, *affine, groups, 1, [*range(2, len(image))], **options)


def _call(name: str, match: Match) -> Expr | None:
    x, mean = match["x"], match.get("mean")
    if not isinstance(mean, relax.Call):
        return PUBLIC[name](x)
    if not (mean.attrs["keepdims"] and mean.attrs["axis"]):
        return None
    assert isinstance(x.ty, TensorType) and x.ty.dims is not None
    axes = list(range(x.ty.ndim - len(mean.attrs["axis"]), x.ty.ndim))
    weights = [match[each] for each in ("weight", "bias") if each in match]
    row = TensorType(x.ty.dims[axes[0] :], x.dtype)
    is_trailing = sorted(axis % x.ty.ndim for axis in mean.attrs["axis"]) == axes
    if isinstance(inner := match.get("rms_norm"), relax.Call):
        is_alike = [axis % x.ty.ndim for axis in inner.attrs["axes"]] == axes
        epsilon = inner.attrs["epsilon"] if is_alike else None
    else:
        epsilon = _number(match["epsilon"])
    if epsilon is None or not is_trailing or any(each.ty != row for each in weights):
        return None
    return PUBLIC[name](x, *weights, axes=axes, epsilon=epsilon)


def _name(expr: Expr) -> str:
    return callee_name(expr).rpartition(".")[2] if isinstance(expr, relax.Call) else ""


def _number(expr: Expr) -> float | None:
    if isinstance(expr, relax.Constant) and not expr.value.shape:
        return float(expr.value.numpy())
    return None


def _is_rounded(expr: Expr, exact: float) -> bool:
    """Whether `expr` is the number of its dtype that is nearest to `exact`."""
    found = _number(expr)
    return found is not None and found == float(expr.dtype.numpy().type(exact))


def _operands(pattern: ast.expr, kind: type[ast.operator]) -> list[ast.expr]:
    if isinstance(pattern, ast.BinOp) and isinstance(pattern.op, kind):
        return _operands(pattern.left, kind) + _operands(pattern.right, kind)
    return [pattern]


class _Matcher:
    """Each method gives every way in which `match` can be extended."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.resolved = rewriter.resolved

    def matches(self, pattern: ast.expr, expr: Expr, match: Match) -> Iterator[Match]:
        value = self.resolved(expr)
        match pattern:
            case ast.Name(name):
                if match.get(name, expr) is expr:
                    yield {**match, name: expr}
            case ast.Constant(int() | float() as wanted):
                if _is_rounded(value, wanted):
                    yield match
            case ast.BinOp(left, ast.BitOr(), right):
                yield from self.matches(left, expr, match)
                yield from self.matches(right, expr, match)
            case ast.BinOp(_, ast.Add() | ast.Mult() as op, _):
                yield from self._regrouped(type(op), _operands(pattern, type(op)), expr, match)
            case ast.BinOp(left, op, right):
                yield from self._called(_OPERATORS[type(op)], [left, right], value, match)
            case ast.Call(ast.Name(name), args):
                yield from self._called(name, args, value, match)

    def _called(
        self, name: str, patterns: Sequence[ast.expr], call: Expr, match: Match
    ) -> Iterator[Match]:
        if not isinstance(call, relax.Call) or _name(call) != name:
            return
        found: list[Match] = [{**match, name: call}]
        for pattern, arg in zip(patterns, call.args):
            found = [longer for each in found for longer in self.matches(pattern, arg, each)]
        yield from found

    def _regrouped(
        self, kind: type[ast.operator], patterns: Sequence[ast.expr], expr: Expr, match: Match
    ) -> Iterator[Match]:
        if len(patterns) == 1:
            yield from self.matches(patterns[0], expr, match)
        elif (
            isinstance(call := self.resolved(expr), relax.Call) and _name(call) == _OPERATORS[kind]
        ):
            for count in range(1, len(patterns)):
                for left in combinations(patterns, count):
                    right = [each for each in patterns if each not in left]
                    for partial in self._regrouped(kind, left, call.args[0], match):
                        yield from self._regrouped(kind, right, call.args[1], partial)
