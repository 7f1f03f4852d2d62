"""Loss functions."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript import arith, te
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import Dims, TensorType
from tvmscript.ops.declaration import Partials, R, operator
from tvmscript.ops.rules import (
    common_dtype,
    require_choice,
    require_dims,
    require_integer,
    require_rank,
    stated_dims,
    tensor_of,
)
from tvmscript.ops.samples import case, f16, f32, f64, i32, i64, u8
from tvmscript.runtime import numerics

REDUCTIONS = ("none", "sum", "mean")


def _stated_dims(tensor: TensorType | None) -> Dims | None:
    """The dimensions, also where they are those of a variable that holds the shape."""
    return None if tensor is None else stated_dims(tensor.shape)


def total(data: te.Tensor) -> te.Tensor:
    return te.reduce(te.sum, data, range(data.ndim))


def quotient(a: te.Tensor, b: te.Tensor | Expr) -> te.Tensor:
    return te.elementwise(lambda x, y: scalars.binary(prim.Div, x, y), a, b, name="mean")


@operator(
    "nn.cross_entropy_with_logits", samples=[case(f32("n", 3), f32("n", 3)), case(f64(4), f64(4))]
)
def cross_entropy_with_logits(predictions: TensorType, labels: TensorType) -> TensorType:
    """`-sum(predictions * labels)`, divided by the size of the first axis if there are several.

    Despite the name, `predictions` are logarithms of probabilities, as `log_softmax` gives.
    """
    dtype = common_dtype(predictions, labels)
    if predictions.ndim != -1:
        require_rank(labels, predictions.ndim, "labels")
    dims, others = _stated_dims(predictions), _stated_dims(labels)
    if dims is not None and others is not None:
        require_dims(others, dims, "labels")
    return tensor_of((), dtype)


@cross_entropy_with_logits.reference
def _(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    loss = -np.sum(predictions * labels, dtype=labels.dtype)
    return numerics.divide(loss, np.array(len(labels) if labels.ndim > 1 else 1).astype(loss.dtype))


@cross_entropy_with_logits.lowering
def _(_: TensorType, predictions: te.Tensor, labels: te.Tensor) -> te.Tensor:
    loss = -total(te.compute(predictions.shape, lambda *i: predictions[i] * labels[i], "terms"))
    return quotient(loss, te.cast(labels.shape[0], loss.dtype)) if labels.ndim > 1 else loss


@cross_entropy_with_logits.gradient
def _(grad: Expr, _: Expr, predictions: Expr, labels: Expr) -> Partials:
    if labels.ndim > 1:
        grad = calculus.widened(grad)
        grad = calculus.converted(grad / calculus.number(labels.shape[0], grad), labels.dtype)
    return -grad * labels, -grad * predictions


def class_axis(ndim: int) -> int:
    """Predictions have the axes (class,) or (sample, class, ...)."""
    return min(ndim - 1, 1)


def _without_classes(dims: Dims) -> Dims:
    axis = class_axis(len(dims))
    return dims[:axis] + dims[axis + 1 :]


@operator(
    "nn.nll_loss",
    samples=[
        case(f32(4, 3), i64(4, values=[2, 0, -100, -1]), f32(3, low=0.1)),
        case(f16("n", 3, 2), u8("n", 2, high=3), reduction="none", ignore_index=1),
        case(f64(3), i32(values=2), reduction="sum"),
    ],
)
def nll_loss(
    predictions: TensorType,
    targets: TensorType,
    weights: TensorType | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> TensorType:
    """The negated prediction for each target class, times that class's weight.

    `reduction` is "none", "sum" or "mean", which divides by the targets' weights. A target equal
    to `ignore_index` has no weight.
    """
    require_choice(reduction, REDUCTIONS, "reduction")
    dtype = predictions.dtype if weights is None else common_dtype(predictions, weights)
    require_integer(targets, "targets")
    if predictions.ndim == 0:
        message = "predictions must have an axis of classes, but its rank is 0"
        raise IRError("rank-mismatch", message, argument="predictions")
    if predictions.ndim != -1:
        require_rank(targets, predictions.ndim - 1, "targets")
    if weights is not None:
        require_rank(weights, 1, "weights")
    dims, chosen, weighted = map(_stated_dims, (predictions, targets, weights))
    if dims is not None and chosen is not None:
        require_dims(chosen, _without_classes(dims), "targets")
    if dims is not None and weighted is not None:
        require_dims(weighted, (dims[class_axis(len(dims))],), "weights")
    if reduction != "none":
        return tensor_of((), dtype)
    each = None if predictions.dims is None else _without_classes(predictions.dims)
    return tensor_of(each, dtype, max(predictions.ndim - 1, -1))


def chosen_in_array(
    predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, ignore_index: int
) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]:
    """Which targets count and, for those, the index of their predictions and their weights."""
    axis, counts = class_axis(predictions.ndim), np.asarray(targets != ignore_index)
    classes = numerics.checked_index(targets[counts], predictions.shape[axis])
    place = np.nonzero(counts) if targets.ndim else ()
    weight = np.ones(len(classes), predictions.dtype) if weights is None else weights[classes]
    return counts, (*place[:axis], classes, *place[axis:]), weight


@nll_loss.reference
def _(
    predictions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    reduction: str,
    ignore_index: int,
) -> np.ndarray:
    counts, index, weight = chosen_in_array(predictions, targets, weights, ignore_index)
    losses = np.zeros(targets.shape, predictions.dtype)
    losses[counts] = -predictions[index] * weight
    if reduction == "none":
        return losses
    loss = losses.sum(dtype=losses.dtype)
    return numerics.divide(loss, weight.sum(dtype=loss.dtype)) if reduction == "mean" else loss


class Targets:
    """The classes that a loss picks from `predictions`, for its lowering and its gradient's."""

    def __init__(
        self,
        predictions: te.Tensor,
        targets: te.Tensor,
        weights: te.Tensor | None,
        ignore_index: int,
    ) -> None:
        self.targets, self.weights, self.ignore_index = targets, weights, ignore_index
        self.axis, self.dtype = class_axis(predictions.ndim), predictions.dtype
        self.classes = predictions.shape[self.axis]
        has_no_targets = arith.product(targets.shape) == 0
        arith.require((self.classes > 0) | has_no_targets, "predictions has no classes")

    def at(self, place: tuple[Expr, ...], formula: Callable[[Expr, Expr], Expr]) -> Expr:
        """`formula(class, weight)` for the target at `place`, or zero if it is ignored."""
        target = self.targets[place]
        chosen = te.checked_index(target, self.classes)
        weight = te.const(1, self.dtype) if self.weights is None else self.weights[chosen]
        counts = te.cast(target, INT64) != self.ignore_index
        return te.if_then_else(counts, formula(chosen, weight), te.const(0, self.dtype))

    def total_weight(self) -> te.Tensor:
        shape = self.targets.shape
        return total(te.compute(shape, lambda *i: self.at(i, lambda _, weight: weight), "weight"))


@nll_loss.lowering
def _(
    _: TensorType,
    predictions: te.Tensor,
    targets: te.Tensor,
    weights: te.Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int,
) -> te.Tensor:
    picked = Targets(predictions, targets, weights, ignore_index)

    def element(*i: Expr) -> Expr:
        before, after = i[: picked.axis], i[picked.axis :]
        return picked.at(i, lambda chosen, weight: -predictions[*before, chosen, *after] * weight)

    losses = te.compute(_without_classes(predictions.shape), element, "nll_loss")
    if reduction == "mean":
        return quotient(total(losses), picked.total_weight())
    return total(losses) if reduction == "sum" else losses


@nll_loss.gradient
def _(
    grad: Expr,
    loss: Expr,
    predictions: Expr,
    targets: Expr,
    *weights: Expr,
    reduction: str,
    ignore_index: int,
) -> Partials:
    def backward(how: str, weights: Expr | None = None) -> Expr:
        return R.grad.nll_loss_backward(grad, predictions, targets, weights, how, ignore_index)

    if not weights:
        return backward(reduction)
    # `picked` is the negated gradient at each target's class, and zero elsewhere.
    picked, terms = backward("none" if reduction == "none" else "sum"), predictions
    if reduction == "mean":
        weight = nll_loss(-R.ones_like(predictions), targets, *weights, "sum", ignore_index)
        terms = (predictions + loss) / weight
    shares = R.where(R.equal(picked, calculus.number(0, picked)), picked, picked * terms)
    others = [axis for axis in range(predictions.ndim) if axis != class_axis(predictions.ndim)]
    return backward(reduction, *weights), None, R.sum(shares, others)
