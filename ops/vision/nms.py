"""Non-maximum suppression: take the best box, drop those that overlap it, and repeat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvmscript import arith, te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Condition, Expr, TupleType, Type
from tvmscript.ir.dtype import FLOAT32, INT32, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.node import Attrs
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import operator
from tvmscript.ops.procedures import independent
from tvmscript.ops.rules import require_choice, require_rank, tensor_of
from tvmscript.ops.samples import case, f32, i32, i64
from tvmscript.ops.tensor.sorting import sorted_indices
from tvmscript.ops.vision.detection import require_column, require_columns, rows_at
from tvmscript.ops.vision.interpolation import interpolation_dtype
from tvmscript.runtime import numerics
from tvmscript.tir.builder import Builder


def _array_iou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Intersection over union. A box is two opposite corners, in any order."""
    (low, high), (lows, highs) = (
        (np.minimum(each[..., :2], each[..., 2:]), np.maximum(each[..., :2], each[..., 2:]))
        for each in (box, boxes)
    )
    common = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(-1)
    union = (high - low).prod() + (highs - lows).prod(-1) - common
    return np.divide(common, union, out=np.zeros(len(boxes), (union / 1).dtype), where=union > 0)


def _iou(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    """Intersection over union, of boxes whose lower corner comes first."""
    common: Dim = 1
    for axis in (0, 1):
        end = te.minimum(first[axis + 2], second[axis + 2])
        common *= te.maximum(end - te.maximum(first[axis], second[axis]), 0)
    area, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return te.select(area + other - common > 0, common / (area + other - common), 0)


def _real(data: te.Tensor) -> te.Tensor:
    return data.astype(interpolation_dtype(data.dtype))


def _ordered_corners(data: te.Tensor, start: int) -> te.Tensor:
    def corner(batch: Expr, box: Expr, side: Expr) -> Expr:
        a, b = (data[batch, box, start + side % 2 + far] for far in (0, 2))
        return te.select(side < 2, te.minimum(a, b), te.maximum(a, b))

    return _real(te.compute((*data.shape[:2], 4), corner, "corners"))


def _greedy_nms(
    corners: te.Tensor,
    scores: te.Tensor,
    eligible: te.Tensor,
    limit: te.Tensor,
    extra: te.Tensor,
    survival: Callable[[Buffer, tuple[Expr, Expr, Expr], Expr, Expr], tuple[Expr, Expr]],
) -> tuple[te.Tensor, ...]:
    """For each (batch, class): the boxes kept, padded with -1; the final scores; the number kept.

    Each round keeps the best remaining box, the first in a tie. That takes O(boxes * kept) time
    and needs no sort. A negative `limit` means no limit.
    `survival(extra, (batch, taken, box), overlap, score)` says whether a box stays, and its score.
    """
    batches, classes, boxes = shape = scores.shape
    outputs = (shape, INT64), (shape, scores.dtype), (shape[:2], INT64)

    @te.procedure([corners, scores, eligible, limit, extra], *outputs)
    def suppress(b: Builder, *buffers: Buffer) -> None:
        corners, initial, eligible, limit, extra, taken, scores, counts = buffers
        with independent(b, (batches, classes)) as (batch, kind):
            waiting = b.allocate("waiting", [boxes], INT64, "global")
            remaining, best, count = (
                b.variable(name, 0, INT64) for name in ("left", "best", "count")
            )

            def keep(box: Expr) -> None:
                with b.when(remaining == 0):
                    b.store(best, box)
                with b.when(scores[batch, kind, box] > scores[batch, kind, best]):
                    b.store(best, box)
                b.store(waiting[remaining], box)
                b.store(remaining, remaining + 1)

            with b.loop(boxes, "box") as box:
                b.store(taken[batch, kind, box], -1)
                b.store(scores[batch, kind, box], initial[batch, kind, box])
                with b.when(eligible[batch, kind, box]):
                    keep(box)
            with b.repeat_while((remaining > 0) & (count != limit[()])):
                winner, rivals = b.bind("winner", best), b.bind("rivals", remaining)
                own = [b.bind("own", corners[batch, winner, side]) for side in range(4)]
                b.store(taken[batch, kind, count], winner)
                b.store(count, count + 1)
                b.store(remaining, 0)
                with b.loop(rivals, "place") as place:
                    box = b.bind("box", waiting[place])
                    with b.when(box != winner):
                        other = [corners[batch, box, side] for side in range(4)]
                        overlap = b.bind("overlap", _iou(own, other))
                        score = scores[batch, kind, box]
                        stays, lowered = survival(extra, (batch, winner, box), overlap, score)
                        with b.when(stays):
                            b.store(score, lowered)
                            keep(box)
            b.store(counts[batch, kind], count)

    return suppress


def _require_per_box(name: str, operand: TensorType, dims: Dims | None, rank: int) -> None:
    require_rank(operand, rank, name)
    if operand.dtype not in (None, INT32):
        message = f"{name} must hold int32, not {operand.dtype}"
        raise IRError("dtype-mismatch", message, "convert it with R.astype", name)
    for axis, (found, wanted) in enumerate(zip(operand.dims or (), dims or ())):
        message = "axis {} of {} must have {} elements, as that of data has, not {}"
        arith.require(found == wanted, message, axis, name, wanted, found)


_BOXES = f32(2, 7, 6, low=0, high=2), i32(2, values=[7, 5]), i32(2, 7)


@operator(
    "vision.non_max_suppression",
    samples=[
        case(*_BOXES, iou_threshold=0.1, force_suppress=True, top_k=6, return_indices=False),
        case(*_BOXES, 4, 0.4, id_index=-1, soft_nms_sigma=0.5, score_threshold=0.2),
    ],
)
def non_max_suppression(
    data: TensorType,
    valid_count: TensorType,
    indices: TensorType,
    *,
    max_output_size: int = -1,
    iou_threshold: float = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
    soft_nms_sigma: float = 0.0,
    score_threshold: float = 0.0,
) -> Type:
    """Of the results of `get_valid_counts`, keep the boxes that no better one of their class
    overlaps by `iou_threshold` or more; with `force_suppress`, of any class.

    Only the `top_k` best take part, and only with positive scores. The result is the kept boxes'
    `indices` and their number, or else the rows in order of score, with -1 for those dropped. With
    `soft_nms_sigma`, lesser overlaps lower a score, which must stay above `score_threshold`, and
    the rows come before the indices.
    """
    require_columns(data, score_index, id_index)
    dims = data.dims
    _require_per_box("valid_count", valid_count, dims, 1)
    _require_per_box("indices", indices, dims, 2)
    if dims is not None:
        require_column("coord_start", coord_start, 0, dims[2] - 3)
    rows = tensor_of(dims, data.dtype, 3)
    if not return_indices:
        return rows
    kept = tensor_of(dims and dims[:2], INT32, 2), tensor_of(dims and (dims[0], 1), INT32, 2)
    return TupleType((rows, *kept) if soft_nms_sigma > 0 else kept)


@non_max_suppression.reference
def _(
    data: np.ndarray, valid_count: np.ndarray, indices: np.ndarray, **given: Any
) -> np.ndarray | tuple[np.ndarray, ...]:
    attrs = Attrs(given)
    is_soft, column = attrs.soft_nms_sigma > 0, attrs.score_index
    floor = attrs.score_threshold if is_soft else 0
    rows, kept = np.full_like(data, -1), np.full_like(indices, -1)
    counts = np.zeros((len(data), 1), np.int32)
    for batch, boxes in enumerate(data.astype(interpolation_dtype(numerics.dtype_of(data)))):
        scores, corners = boxes[:, column], boxes[:, attrs.coord_start :][:, :4]
        ranked = np.argsort(-scores[: max(valid_count[batch], 0)], kind="stable")
        alive = np.sort(ranked[: attrs.top_k] if attrs.top_k > 0 else ranked)
        alive, taken = alive[scores[alive] > floor], list[int]()
        while alive.size and not 0 < attrs.max_output_size == len(taken):
            taken.append(best := alive[scores[alive].argmax()])
            alive = alive[alive != best]
            overlap, competes = _array_iou(corners[best], corners[alive]), np.ones(alive.size, bool)
            if attrs.id_index >= 0 and not attrs.force_suppress:
                competes = boxes[alive, attrs.id_index] == boxes[best, attrs.id_index]
            if is_soft:
                decay = np.exp(-0.5 / attrs.soft_nms_sigma * overlap**2)
                scores[alive] = scores[alive] * np.where(competes, decay, 1)
            alive = alive[~(competes & (overlap >= attrs.iou_threshold)) & (scores[alive] > floor)]
        is_packed = is_soft or attrs.invalid_to_bottom
        rows[batch, slice(len(taken)) if is_packed else np.argsort(ranked)[taken]] = boxes[taken]
        kept[batch, : len(taken)], counts[batch] = indices[batch, taken], len(taken)
    if not attrs.return_indices:
        return rows
    return (rows, kept, counts) if is_soft else (kept, counts)


def _ranks(scores: te.Tensor, valid_count: te.Tensor) -> te.Tensor:
    """How many valid boxes come before each in order of score."""

    def key(batch: Expr, box: Expr) -> Expr:
        score = scores[batch, 0, box]
        takes_part = (box < valid_count[batch]) & ~te.isnan(score)
        return te.select(takes_part, score, te.lowest(score.dtype))

    keys = te.compute(scores.shape[::2], key, "key")
    return sorted_indices(sorted_indices(keys, 1, descending=True), 1, descending=False)


def _at_ranks(taken: te.Tensor, ranks: te.Tensor) -> te.Tensor:
    @te.procedure([taken, ranks], (taken.shape, INT64))
    def spread(b: Builder, taken: Buffer, ranks: Buffer, places: Buffer) -> None:
        with b.grid(taken.shape) as at:
            b.store(places[at], -1)
        with b.grid(taken.shape) as at, b.when(taken[at] >= 0):
            b.store(places[at[0], ranks[at[0], taken[at]]], taken[at])

    return spread


@non_max_suppression.lowering
def _(
    _: Type, data: te.Tensor, valid_count: te.Tensor, indices: te.Tensor, **given: Any
) -> te.Tensor | tuple[te.Tensor, ...]:
    attrs = Attrs(given)
    batches, boxes, _columns = data.shape
    is_soft = attrs.soft_nms_sigma > 0
    scores = _real(te.compute((batches, 1, boxes), lambda b, _, i: data[b, i, attrs.score_index]))
    floor = te.const(attrs.score_threshold if is_soft else 0, scores.dtype)
    ranks = _ranks(scores, valid_count)

    def is_eligible(batch: Expr, _: Expr, box: Expr) -> Expr:
        is_top = attrs.top_k <= 0 or ranks[batch, box] < attrs.top_k
        return te.all(box < valid_count[batch], scores[batch, 0, box] > floor, is_top)

    def survival(
        rows: Buffer, pair: tuple[Expr, ...], overlap: Expr, score: Expr
    ) -> tuple[Expr, Expr]:
        batch, winner, box = pair
        is_spared: Condition = False
        if attrs.id_index >= 0 and not attrs.force_suppress:
            is_spared = rows[batch, winner, attrs.id_index] != rows[batch, box, attrs.id_index]
        stays = ~(overlap >= te.const(attrs.iou_threshold, overlap.dtype))
        if not is_soft:
            return te.any(is_spared, stays), score
        rate = te.const(-0.5 / attrs.soft_nms_sigma, overlap.dtype)
        lowered = te.select(is_spared, score, score * te.exp(rate * (overlap * overlap)))
        return te.any(is_spared, stays & (lowered > floor)), lowered

    order, last_scores, counts = _greedy_nms(
        _ordered_corners(data, attrs.coord_start),
        scores,
        te.compute(scores.shape, is_eligible, "eligible"),
        te.compute((), lambda: te.const(attrs.max_output_size or -1, INT64), "limit"),
        data,
        survival,
    )
    taken = te.reshape(order, (batches, boxes))

    def rescored(batch: Expr, box: Expr, column: Expr) -> Expr:
        score = te.cast(last_scores[batch, 0, box], data.dtype)
        return te.select(column == attrs.score_index, score, data[batch, box, column])

    def index(batch: Expr, place: Expr) -> Expr:
        box = taken[batch, place]
        return te.if_then_else(box >= 0, indices[batch, box], -1)

    if is_soft:
        rows = rows_at(te.compute(data.shape, rescored, "rescored"), taken)
    else:
        rows = rows_at(data, taken if attrs.invalid_to_bottom else _at_ranks(taken, ranks))
    if not attrs.return_indices:
        return rows
    kept = te.compute(taken.shape, index, "indices"), counts.astype(INT32)
    return (rows, *kept) if is_soft else kept


_ALL_CLASSES = f32(2, 6, 4), f32(2, "n", 6), i64(values=3), f32(values=0.1), f32(1, values=[-1])


@operator(
    "vision.all_class_non_max_suppression",
    samples=[case(*_ALL_CLASSES), case(*_ALL_CLASSES, "tensorflow")],
)
def all_class_non_max_suppression(
    boxes: TensorType,
    scores: TensorType,
    max_output_boxes_per_class: TensorType,
    iou_threshold: TensorType,
    score_threshold: TensorType,
    *,
    output_format: str = "onnx",
) -> TupleType:
    """ONNX's NonMaxSuppression of `boxes` (batch, box, 4) with `scores` (batch, class, box).

    The result is a row (batch, class, box) for each box kept, and their number. As in TVM, the
    type has a row for every score, but the tensor has only those kept. With "tensorflow" it is, for
    each batch, the rows (class, box), their scores and their number, filled up with 0.
    """
    require_rank(boxes, 3, "boxes")
    require_rank(scores, 3, "scores")
    require_choice(output_format, ("onnx", "tensorflow"), "output_format")
    rows = per_batch = None
    if boxes.dims is not None and scores.dims is not None:
        (batches, count, sides), (own_batches, classes, own_count) = boxes.dims, scores.dims
        arith.require(sides == 4, "a box has 4 numbers, not {}", sides)
        for wanted, found, what in ((batches, own_batches, "batches"), (count, own_count, "boxes")):
            message = "there are {} {}, but scores for {}"
            arith.require(wanted == found, message, wanted, what, found)
        rows, per_batch = (batches * classes * count, 3), (batches, classes * count)
    if output_format == "onnx":
        return TupleType((tensor_of(rows, INT64, 2), tensor_of((1,), INT64)))
    pairs = tensor_of(per_batch and (*per_batch, 2), INT64, 3)
    counts = tensor_of(per_batch and per_batch[:1], INT64, 1)
    return TupleType((pairs, tensor_of(per_batch, FLOAT32, 2), counts))


@all_class_non_max_suppression.reference
def _(
    boxes: np.ndarray, scores: np.ndarray, *settings: np.ndarray, output_format: str
) -> tuple[np.ndarray, ...]:
    limit, iou_threshold, score_threshold = (setting.reshape(()) for setting in settings)
    found = []
    for batch, kind in np.ndindex(scores.shape[:2]):
        alive = np.argsort(-scores[batch, kind], kind="stable")
        alive, count = alive[scores[batch, kind, alive] > score_threshold], 0
        while alive.size and count != limit:
            found.append((batch, kind, alive[0]))
            overlap = _array_iou(boxes[batch, alive[0]], boxes[batch, alive[1:]])
            alive, count = alive[1:][~(overlap > iou_threshold)], count + 1
    rows = np.array(found, np.int64).reshape(-1, 3)
    if output_format == "onnx":
        return rows, np.array([len(rows)])
    shape = len(scores), scores.shape[1] * scores.shape[2]
    pairs, best = np.zeros((*shape, 2), np.int64), np.zeros(shape, np.float32)
    for batch in range(len(scores)):
        own = rows[rows[:, 0] == batch]
        pairs[batch, : len(own)], best[batch, : len(own)] = own[:, 1:], scores[tuple(own.T)]
    return pairs, best, np.bincount(rows[:, 0], minlength=len(scores))


def _single(setting: te.Tensor) -> te.Tensor:
    size = arith.product(setting.shape)
    arith.require(size == 1, "a limit or a threshold is one number, not {}", size)
    return te.compute((), lambda: setting[[0] * setting.ndim], "setting")


def _packed(taken: te.Tensor, lists: Dim) -> tuple[te.Tensor, ...]:
    """The rows (batch, class, box) of the boxes kept, padded with 0, and their number.

    `lists` is 1 for a single list, or else the number of batches, which get a list each.
    """
    slots = arith.product(taken.shape if arith.equal(lists, 1) else taken.shape[1:])

    @te.procedure([taken], ((lists, slots, 3), INT64), ((lists,), INT64))
    def pack(b: Builder, taken: Buffer, rows: Buffer, counts: Buffer) -> None:
        for output in (rows, counts):
            with b.grid(output.shape) as at:
                b.store(output[at], 0)
        with b.grid(taken.shape) as at, b.when(taken[at] >= 0):
            own = 0 if arith.equal(lists, 1) else at[0]
            for column, value in enumerate((*at[:2], taken[at])):
                b.store(rows[own, counts[own], column], value)
            b.store(counts[own], counts[own] + 1)

    return pack


@all_class_non_max_suppression.lowering
def _(
    _: TupleType, boxes: te.Tensor, scores: te.Tensor, *settings: te.Tensor, output_format: str
) -> tuple[te.Tensor, ...]:
    limit, iou_threshold, score_threshold = map(_single, settings)
    taken, _scores, _counts = _greedy_nms(
        _ordered_corners(boxes, 0),
        scores,
        te.elementwise(lambda score, least: score > least, scores, score_threshold),
        limit.astype(INT64),
        iou_threshold,
        lambda threshold, _, overlap, score: (~(overlap > threshold[()]), score),
    )
    if output_format == "onnx":
        rows, counts = _packed(taken, 1)
        total = te.extent_from(te.compute((), lambda: counts[0], "total"))
        return te.compute((total, 3), lambda row, column: rows[0, row, column], "selected"), counts
    rows, counts = _packed(taken, scores.shape[0])

    def score(batch: Expr, row: Expr) -> Expr:
        return te.select(
            row < counts[batch], scores[batch, rows[batch, row, 1], rows[batch, row, 2]], 0
        )

    pairs = te.compute(
        (*rows.shape[:2], 2), lambda b, row, column: rows[b, row, column + 1], "pairs"
    )
    return pairs, te.compute(rows.shape[:2], score, "scores"), counts
