"""The first steps from a detector's outputs to boxes: decoding, and dropping low scores."""

from __future__ import annotations

from tvmscript import arith, te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, TupleType
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.types import Dim, TensorType
from tvmscript.ops.declaration import operator
from tvmscript.ops.parameters import Floats
from tvmscript.ops.rules import common_dtype, require_float, require_rank, tensor_of
from tvmscript.ops.samples import case, f32
from tvmscript.runtime import numerics
from tvmscript.tir.builder import Builder


def require_columns(data: TensorType, score_index: int, id_index: int) -> None:
    """`data` is (batch, box, column); an `id_index` of -1 says that no column holds a class."""
    require_rank(data, 3)
    if data.dims is not None:
        require_column("score_index", score_index, 0, data.dims[2])
        require_column("id_index", id_index, -1, data.dims[2])


def require_column(name: str, index: int, least: int, stop: Dim) -> None:
    message = "{} must be at least {} and less than {}, not {}"
    is_inside = index >= least and index < stop
    arith.require(is_inside, message, name, least, stop, index, code="bad-attribute")


@operator(
    "vision.get_valid_counts", samples=[case(f32(2, "n", 3), 0.25), case(f32(1, 5, 2), 0, -1, 0)]
)
def get_valid_counts(
    data: TensorType, *, score_threshold: float = 0.0, id_index: int = 0, score_index: int = 1
) -> TupleType:
    """Move the boxes that score above the threshold and have no negative class to the front.

    The results are their number, the boxes and their former positions, both filled up with -1.
    """
    require_columns(data, score_index, id_index)
    dims = data.dims
    return TupleType(
        (
            tensor_of(dims and dims[:1], INT32, 1),
            tensor_of(dims, data.dtype, 3),
            tensor_of(dims and dims[:2], INT32, 2),
        )
    )


@get_valid_counts.reference
def _(
    data: np.ndarray, *, score_threshold: float, id_index: int, score_index: int
) -> tuple[np.ndarray, ...]:
    valid = data[..., score_index] > score_threshold
    if id_index >= 0:
        valid &= data[..., id_index] >= 0
    order = np.argsort(~valid, axis=1, kind="stable")
    kept = np.take_along_axis(valid, order, 1)
    boxes = np.take_along_axis(data, order[..., None], 1)
    return valid.sum(1), np.where(kept[..., None], boxes, -1), np.where(kept, order, -1)


def rows_at(data: te.Tensor, positions: te.Tensor) -> te.Tensor:
    """For each batch, the rows of `data` at `positions`; a row of -1 where that is negative."""

    def element(batch: Expr, box: Expr, column: Expr) -> Expr:
        at = positions[batch, box]
        return te.if_then_else(at >= 0, data[batch, at, column], te.cast(-1, data.dtype))

    return te.compute(data.shape, element, "rows")


@get_valid_counts.lowering
def _(
    _: TupleType, data: te.Tensor, *, score_threshold: float, id_index: int, score_index: int
) -> tuple[te.Tensor, ...]:
    batches, boxes, _columns = data.shape
    threshold = te.const(score_threshold, data.dtype if data.dtype.is_float else "float64")

    @te.procedure([data], ((batches,), INT32), ((batches, boxes), INT32))
    def valid(b: Builder, rows: Buffer, counts: Buffer, positions: Buffer) -> None:
        with b.loop(batches, "batch") as batch:
            count = b.variable("count", 0, INT64)
            with b.loop(boxes, "box") as box:
                b.store(positions[batch, box], -1)
                has_class = id_index < 0 or rows[batch, box, id_index] >= 0
                with b.when(te.all(rows[batch, box, score_index] > threshold, has_class)):
                    b.store(positions[batch, count], box)
                    b.store(count, count + 1)
            b.store(counts[batch], count)

    counts, positions = valid
    return counts, rows_at(data, positions), positions


@operator(
    "vision.multibox_transform_loc",
    samples=[
        case(f32("n", 3, 2), f32("n", 8), f32(1, 2, 4), variances=(0.1, 0.1, 0.2, 0.2)),
        case(f32(1, 2, 3), f32(1, 12), f32(1, 3, 4), True, 0.25, (1, 1, 0.5, 0.5), False, False),
    ],
)
def multibox_transform_loc(
    cls_pred: TensorType,
    loc_pred: TensorType,
    anchor: TensorType,
    *,
    clip: bool = False,
    threshold: float = 0.0,
    variances: Floats = (1.0, 1.0, 1.0, 1.0),
    keep_background: bool = True,
    apply_softmax: bool = True,
) -> TupleType:
    """Decode a single-shot detector's outputs into boxes (y1, x1, y2, x2) and class scores.

    `cls_pred` is (batch, class, box). For each anchor (x1, y1, x2, y2), `loc_pred` has the shift
    of its centre and the logarithm of its growth, in x and y. Scores below `threshold` become 0.
    """
    for name, operand, rank in (
        ("cls_pred", cls_pred, 3),
        ("loc_pred", loc_pred, 2),
        ("anchor", anchor, 3),
    ):
        require_rank(operand, rank, name)
    if len(variances) != 4:
        message = f"variances has 4 numbers, not {len(variances)}"
        raise IRError("bad-attribute", message, argument="variances")
    common_dtype(cls_pred, loc_pred)
    common_dtype(cls_pred, anchor)
    if cls_pred.dims is None:
        return TupleType((tensor_of(None, cls_pred.dtype, 3),) * 2)
    batches, _, boxes = cls_pred.dims
    expected = ("loc_pred", loc_pred, (batches, 4 * boxes)), ("anchor", anchor, (1, boxes, 4))
    for name, operand, dims in expected:
        for axis, (found, wanted) in enumerate(zip(operand.dims or (), dims)):
            message = "axis {} of {} must have {} elements, not {}"
            arith.require(found == wanted, message, axis, name, wanted, found)
    return TupleType((tensor_of((batches, boxes, 4), cls_pred.dtype), cls_pred))


@multibox_transform_loc.reference
def _(
    scores: np.ndarray,
    offsets: np.ndarray,
    anchors: np.ndarray,
    *,
    clip: bool,
    threshold: float,
    variances: Floats,
    keep_background: bool,
    apply_softmax: bool,
) -> tuple[np.ndarray, ...]:
    require_float(TensorType(None, numerics.dtype_of(scores)), "cls_pred")
    moves = offsets.reshape(len(scores), scores.shape[2], 4) * np.array(variances, offsets.dtype)
    size = anchors[..., 2:] - anchors[..., :2]
    centre = (anchors[..., :2] + anchors[..., 2:]) / 2 + moves[..., :2] * size
    reach = np.exp(moves[..., 2:]) * size / 2
    boxes = np.concatenate([centre - reach, centre + reach], -1)[..., [1, 0, 3, 2]]
    if apply_softmax:
        scores = np.exp(scores - scores.max(1, keepdims=True, initial=-np.inf))
        scores /= scores.sum(1, keepdims=True)
    scores = np.where(scores < threshold, 0, scores)
    if not keep_background:
        scores[:, :1] = 0
    return boxes.clip(0, 1) if clip else boxes, scores


@multibox_transform_loc.lowering
def _(
    _: TupleType,
    scores: te.Tensor,
    offsets: te.Tensor,
    anchors: te.Tensor,
    *,
    clip: bool,
    threshold: float,
    variances: Floats,
    keep_background: bool,
    apply_softmax: bool,
) -> tuple[te.Tensor, ...]:
    real = scores.dtype
    require_float(TensorType(None, real), "cls_pred")  # TVM's type rule takes any dtype.

    def edge(batch: Expr, box: Expr, side: Expr) -> Expr:
        axis = 1 - side % 2  # The result has y first, the operands x.
        shift, growth = (
            offsets[batch, 4 * box + first + axis]
            * te.select(axis == 0, *(te.const(v, real) for v in variances[first : first + 2]))
            for first in (0, 2)
        )
        low, high = anchors[0, box, axis], anchors[0, box, axis + 2]
        centre = (low + high) / 2 + shift * (high - low)
        at = centre + te.select(side < 2, -0.5, 0.5) * te.exp(growth) * (high - low)
        return te.minimum(te.maximum(at, 0), 1) if clip else at

    if apply_softmax:
        weights = te.exp(scores - te.reduce(te.max, scores, [1], keepdims=True))
        scores = weights / te.reduce(te.sum, weights, [1], keepdims=True)

    def score(batch: Expr, kind: Expr, box: Expr) -> Expr:
        value = scores[batch, kind, box]
        is_dropped = te.any(value < te.const(threshold, real), not keep_background and kind == 0)
        return te.select(is_dropped, 0, value)

    boxes = te.compute((scores.shape[0], scores.shape[2], 4), edge, "boxes")
    return boxes, te.compute(scores.shape, score, "scores")
