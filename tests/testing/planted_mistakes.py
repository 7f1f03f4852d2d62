"""Small passes, each in a right version and in one with a planted mistake.

`python tests/testing/planted_mistakes.py [SEEDS [NAME...]]` says after how many examples each
mistake is caught. The strategies are tuned on all of them, so judge a change on new ones.
"""

import sys
from contextlib import suppress
from math import prod
from statistics import median
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tvmscript import ir, relax
from tvmscript.relax import op
from tvmscript.testing import assert_same_results, strategies

PASSES = {}


class Rewriter(relax.PyExprMutator):
    """Offers each call of an operator to `rule`, which gives another expression or None."""

    def __init__(self, module, rule, wrong):
        super().__init__(module)
        self.rule, self.wrong, self.local, self.seen = rule, wrong, set(), []
        self.has_changed, self.originals = False, {}

    def visit_binding_block(self, block):
        outer = self.local, self.seen
        self.local, self.seen = set(), []
        block = super().visit_binding_block(block)
        self.local, self.seen = outer
        return block

    def visit_var_binding_(self, binding):
        super().visit_var_binding_(binding)
        var = self.get_var_remap(binding.var) or binding.var
        self.originals[binding.var] = var
        self.local.add(var)
        self.seen.append(var)

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        if not isinstance(call.op, ir.Op) or not all(map(is_shaped, [call, *call.args[:1]])):
            return call
        new = self.rule(self, call)
        self.has_changed |= new is not None
        return call if new is None else new

    def made_by(self, value, *names):
        """The call of one of these operators that gives `value` in this block."""
        call = self.lookup_binding(value) if value in self.local else None
        return call if is_call(call, *names) and is_shaped(call.args[0]) else None

    def pair(self, call, outer, *inner):
        """The inner call of `outer(inner(x))`."""
        return self.made_by(call.args[0], *(inner or [outer])) if is_call(call, outer) else None


def is_shaped(value):
    return getattr(value.ty, "dims", ()) is not None


def is_call(value, *names):
    return isinstance(value, relax.Call) and getattr(value.op, "name", "")[6:] in names


def is_all(value, number):
    return isinstance(value, relax.Constant) and bool((value.data.numpy() == number).all())


def order(transpose):
    axes, rank = transpose.attrs.axes, transpose.ty.ndim
    return list(range(rank))[::-1] if axes is None else [axis % rank for axis in axes]


def reduced(call):
    axes, rank = call.attrs.axis, call.args[0].ty.ndim
    return list(range(rank)) if axes is None else [axis % rank for axis in axes]


def runs(call):
    """A slice's begin, end and stride, by axis."""
    axes, begin, end, *strides = ([int(each) for each in arg.fields] for arg in call.args[1:])
    rows = zip(axes, begin, end, strides[0] if strides else [1] * len(axes))
    return {axis % call.ty.ndim: run for axis, *run in rows}


class Pass(NamedTuple):
    rule: object
    operators: list

    def check(self, module, inputs, wrong):
        """Raises if the pass fails on `module`, and says whether it did anything."""
        rewriter = Rewriter(module, self.rule, wrong)
        changed = module.clone()
        for name, function in module.functions_items():
            if isinstance(function, relax.Function):
                changed[name] = rewriter.visit_expr(function)
        if rewriter.has_changed:
            assert_same_results(module, changed, inputs)
        return rewriter.has_changed


def planted(*operators):
    def register(rule):
        PASSES[rule.__name__] = Pass(rule, list(operators))

    return register


@planted("permute_dims")
def transposes_composed_backwards(self, call):
    if inner := self.pair(call, "permute_dims"):
        first, second = (call, inner) if self.wrong else (inner, call)
        return op.permute_dims(inner.args[0], [order(first)[axis] for axis in order(second)])


@planted("strided_slice")
def merged_slices_forget_the_inner_stride(self, call):
    if not (inner := self.pair(call, "strided_slice")):
        return None
    first, second = runs(inner), runs(call)
    numbers = [number for run in [*first.values(), *second.values()] for number in run]
    if first.keys() != second.keys() or not first or min(numbers) < 0:
        return None
    merged = []
    for axis, (begin, end, stride) in first.items():
        start, stop, step = second[axis]
        offset = start if self.wrong else start * stride
        merged.append((axis, begin + offset, min(end, begin + stop * stride), stride * step))
    return op.strided_slice(inner.args[0], *map(list, zip(*merged)))


@planted("nn.pad")
def merged_pads_ignore_the_value(self, call):
    if inner := self.pair(call, "nn.pad"):
        a, b = inner.attrs, call.attrs
        is_plain = (
            a.pad_mode == b.pad_mode == "constant" and min(a.pad_width + b.pad_width + (0,)) >= 0
        )
        if is_plain and (self.wrong or a.pad_value == b.pad_value):
            widths = [x + y for x, y in zip(a.pad_width, b.pad_width)]
            return op.nn.pad(inner.args[0], widths, pad_value=b.pad_value)


@planted("reshape", "permute_dims")
def reshape_looks_through_a_transpose(self, call):
    if inner := self.pair(call, "reshape", "reshape", *["permute_dims"] * self.wrong):
        return call.replace(args=(inner.args[0], call.args[1]))


@planted("concat")
def nested_concats_ignore_the_axis(self, call):
    if is_call(call, "concat"):
        parts, rank = [], call.ty.ndim
        for part in call.args[0].fields:
            inner = self.made_by(part, "concat")
            is_flat = inner and (
                self.wrong or ((inner.attrs.axis or 0) - (call.attrs.axis or 0)) % rank == 0
            )
            parts += inner.args[0].fields if is_flat else [part]
        if parts != list(call.args[0].fields):
            return op.concat(parts, call.attrs.axis)


@planted("sum")
def merged_sums_do_not_renumber_axes(self, call):
    inner = self.pair(call, "sum")
    if inner and not inner.attrs.keepdims and not call.attrs.keepdims:
        left = [axis for axis in range(inner.args[0].ty.ndim) if axis not in reduced(inner)]
        outer = reduced(call) if self.wrong else [left[axis] for axis in reduced(call)]
        return op.sum(inner.args[0], sorted({*reduced(inner), *outer}))


@planted("astype")
def integer_casts_skip_a_narrow_one(self, call):
    if inner := self.pair(call, "astype"):
        dtypes = source, middle, _ = inner.args[0].ty.dtype, inner.ty.dtype, call.ty.dtype
        if all(dtype.kind == "int" for dtype in dtypes) and (
            self.wrong or middle.bits >= source.bits
        ):
            return op.astype(inner.args[0], call.ty.dtype)


@planted("clip")
def merged_clips_assume_an_overlap(self, call):
    if (inner := self.pair(call, "clip")) and call.ty.dtype.is_float:
        (a, b), (c, d) = ([each.value for each in one.args[1:]] for one in (inner, call))
        if a <= b and c <= d and (self.wrong or c <= b):
            return op.clip(inner.args[0], max(a, c), min(b, d))


@planted("add", "multiply")
def adding_zero_ignores_broadcasting(self, call):
    if is_call(call, "add", "multiply") and is_all(call.args[1], is_call(call, "multiply")):
        return call.args[0] if self.wrong or call.args[0].ty == call.ty else None


@planted("sum", "nn.softmax", "flip")
def common_calls_ignore_attributes(self, call):
    for var in self.seen:
        other = self.lookup_binding(var)
        if isinstance(other, relax.Call) and other.op == call.op and other.ty == call.ty:
            is_same = (
                ir.structural_equal(other.args, call.args) and call.op.name != "relax.call_tir"
            )
            if is_same and (self.wrong or ir.structural_equal(other, call)):
                return var


@planted("permute_dims", "matmul")
def product_of_transposes_keeps_the_order(self, call):
    if is_call(call, "matmul") and call.ty.ndim == 2:
        a, b = (self.made_by(arg, "permute_dims") for arg in call.args)
        if a and b and order(a) == order(b) == [1, 0]:
            x, y = (a, b) if self.wrong else (b, a)
            return op.permute_dims(op.matmul(x.args[0], y.args[0], call.attrs.out_dtype))


@planted("permute_dims", "sum", "max")
def reduction_of_a_transpose_forgets_the_order_left(self, call):
    inner = self.made_by(call.args[0], "permute_dims") if is_call(call, "sum", "max") else None
    if inner and not call.attrs.keepdims:
        axes = [order(inner)[axis] for axis in reduced(call)]
        left = [axis for axis in order(inner) if axis not in axes]
        if self.wrong or left == sorted(left):
            return getattr(op, call.op.name[6:])(inner.args[0], axes)


@planted("strided_slice")
def slice_of_the_same_shape_is_dropped(self, call):
    if is_call(call, "strided_slice") and call.ty == call.args[0].ty:
        is_forward = all(stride > 0 for _, _, stride in runs(call).values())
        return call.args[0] if self.wrong or is_forward else None


@planted("nn.pad")
def merged_pads_ignore_the_mode(self, call):
    if inner := self.pair(call, "nn.pad"):
        a, b = inner.attrs, call.attrs
        is_alike = (a.pad_mode, a.pad_value) == (b.pad_mode, b.pad_value)
        adds_up = self.wrong or a.pad_mode in ("constant", "replicate")
        if is_alike and adds_up and min((0, *a.pad_width, *b.pad_width)) == 0:
            widths = [x + y for x, y in zip(a.pad_width, b.pad_width)]
            return op.nn.pad(inner.args[0], widths, a.pad_mode, a.pad_value)


@planted("split", "concat")
def concat_of_a_split_ignores_the_order(self, call):
    if not is_call(call, "concat"):
        return None
    parts = [self.lookup_binding(x) if x in self.local else None for x in call.args[0].fields]
    if all(isinstance(part, relax.TupleGetItem) for part in parts):
        wholes, indices = {part.tuple_value for part in parts}, [part.index for part in parts]
        split = self.made_by(parts[0].tuple_value, "split")
        if len(wholes) == 1 and split and split.args[0].ty == call.ty:
            in_order = list(range(len(split.ty.fields)))
            if (sorted(indices) if self.wrong else indices) == in_order:
                return split.args[0]


@planted("astype")
def cast_there_and_back_is_dropped(self, call):
    if (inner := self.pair(call, "astype")) and inner.args[0].ty == call.ty:
        own, middle = call.ty.dtype, inner.ty.dtype
        if self.wrong or (middle.kind == own.kind and middle.bits >= own.bits):
            return inner.args[0]


@planted("clip", "nn.relu")
def relu_after_a_clip_is_dropped(self, call):
    if (inner := self.pair(call, "nn.relu", "clip")) and inner.args[2].value >= 0:
        return call.args[0] if self.wrong or inner.args[1].value >= 0 else None


@planted("subtract", "add")
def subtracted_constants_are_subtracted(self, call):
    inner = self.pair(call, "subtract")
    if inner and all(isinstance(each.args[1], relax.Constant) for each in (inner, call)):
        combine = op.subtract if self.wrong else op.add
        return op.subtract(inner.args[0], combine(inner.args[1], call.args[1]))


@planted("add", "subtract", "multiply")
def common_calls_take_all_to_commute(self, call):
    if is_call(call, "add", "multiply", *["subtract"] * self.wrong):
        for var in self.seen:
            other = self.lookup_binding(var)
            if is_call(other, call.op.name[6:]) and ir.structural_equal(
                other.args[::-1], call.args
            ):
                return var


@planted("subtract", "negative")
def negation_is_folded_despite_a_second_user(self, call):
    """-(a - b) becomes b - a, under the name of a - b."""
    if inner := self.pair(call, "negative", "subtract"):
        swapped = self.builder_.emit(op.subtract(*inner.args[::-1]))
        if self.wrong:
            for old in [var for var in self.originals if self.originals[var] is call.args[0]]:
                self.set_var_remap(old, swapped)
        return swapped


@planted("permute_dims", "nn.softmax")
def softmax_before_a_transpose_inverts_the_order(self, call):
    if inner := self.pair(call, "nn.softmax", "permute_dims"):
        axes, axis = order(inner), call.attrs.axis % call.ty.ndim
        axis = axes.index(axis) if self.wrong else axes[axis]
        return op.permute_dims(op.nn.softmax(inner.args[0], axis), axes)


@planted("nn.pad", "nn.conv2d")
def pad_folded_into_a_convolution_mixes_up_the_sides(self, call):
    inner = self.pair(call, "nn.conv2d", "nn.pad")
    if inner and inner.attrs.pad_mode == "constant" and inner.attrs.pad_value == 0:
        widths = inner.attrs.pad_width
        sides = dict(zip(call.attrs.data_layout, zip(widths[::2], widths[1::2])))
        if len(widths) == 8 and min(widths) >= 0 and sides["N"] == sides["C"] == (0, 0):
            (top, bottom), (left, right) = sides["H"], sides["W"]
            more = (top, bottom, left, right) if self.wrong else (top, left, bottom, right)
            padding = [a + b for a, b in zip(call.attrs.padding, more)]
            return op.nn.conv2d(inner.args[0], call.args[1], **{**call.attrs, "padding": padding})


@planted("multiply", "nn.relu")
def scale_moves_past_a_relu_whatever_its_sign(self, call):
    inner = self.pair(call, "nn.relu", "multiply")
    if inner and call.ty.dtype.is_float and isinstance(scale := inner.args[1], relax.Constant):
        is_safe = self.wrong or (scale.data.numpy() > 0).all()
        return op.multiply(op.nn.relu(inner.args[0]), scale) if is_safe else None


@planted("tile")
def merged_tiles_align_on_the_left(self, call):
    if inner := self.pair(call, "tile"):
        a, b = (
            [*each, *ones] if self.wrong else [*ones, *each]
            for each in (inner.attrs.repeats, call.attrs.repeats)
            for ones in [[1] * (max(len(inner.attrs.repeats), len(call.attrs.repeats)) - len(each))]
        )
        return op.tile(inner.args[0], [x * y for x, y in zip(a, b)])


@planted("less", "logical_not")
def negated_comparison_forgets_equality(self, call):
    inner = self.pair(call, "logical_not", "less")
    if inner and not inner.args[0].ty.dtype.is_float:
        return (op.greater if self.wrong else op.greater_equal)(*inner.args)


@planted("add", "strided_slice")
def slice_before_a_sum_cuts_a_broadcast_axis(self, call):
    inner = self.pair(call, "strided_slice", "add")
    if inner and all(is_shaped(arg) and arg.ty.ndim == call.ty.ndim for arg in inner.args):
        is_safe = self.wrong or inner.args[0].ty == inner.args[1].ty
        if is_safe and (rows := [(axis, *run) for axis, run in runs(call).items()]):
            return op.add(*(op.strided_slice(x, *map(list, zip(*rows))) for x in inner.args))


@planted("mean")
def mean_divides_by_its_first_axis_only(self, call):
    if is_call(call, "mean") and call.ty.dtype == "float32":
        extents = [call.args[0].ty.dims[axis] for axis in reduced(call)]
        if all(type(extent) is int for extent in extents):
            count = relax.const(prod(extents[:1] if self.wrong else extents), "float32")
            return op.divide(op.sum(call.args[0], reduced(call), call.attrs.keepdims), count)


@planted("matmul", "multiply")
def scale_folded_into_weights_may_vary_by_row(self, call):
    inner = self.pair(call, "multiply", "matmul")
    if inner and inner.ty == call.ty and isinstance(scale := call.args[1], relax.Constant):
        x, weights = inner.args
        if x.ty.ndim == weights.ty.ndim == 2 and weights.ty.dtype == call.ty.dtype == "float32":
            is_safe = self.wrong or scale.ty.ndim < 2 or scale.ty.dims[0] == 1
            return op.matmul(x, op.multiply(weights, scale)) if is_safe else None


@planted("flip", "cumsum")
def reversed_running_sum_ignores_exclusive(self, call):
    """The running sum from the far end is the total less the one from the near end."""
    scan = self.pair(call, "flip", "cumsum")
    inner = scan and self.pair(scan, "cumsum", "flip")
    if inner and call.attrs.axis == scan.attrs.axis == inner.attrs.axis is not None:
        x, axis = inner.args[0], call.attrs.axis
        if x.ty == call.ty and x.ty.dtype.kind == "int":
            before = op.cumsum(x, axis, exclusive=self.wrong or not scan.attrs.exclusive)
            return op.subtract(op.sum(x, axis, keepdims=True), before)


@planted("nn.layer_norm")
def expanded_layer_norm_always_adds_beta(self, call):
    if is_call(call, "nn.layer_norm") and all(arg.ty.dtype == "float32" for arg in call.args):
        (x, gamma, beta), attrs = call.args, call.attrs
        last = list(range(x.ty.ndim - len(attrs.axes), x.ty.ndim))
        if [axis % x.ty.ndim for axis in attrs.axes] == last:
            y = op.nn.layer_norm(x, gamma, beta, last, attrs.epsilon, False, attrs.scale)
            return op.add(y, beta) if self.wrong or attrs.center else y


@planted("permute_dims", "concat")
def concat_of_transposes_takes_the_first_order(self, call):
    if is_call(call, "concat") and call.attrs.axis is not None:
        parts = [self.made_by(part, "permute_dims") for part in call.args[0].fields]
        if all(parts) and (self.wrong or all(order(x) == order(parts[0]) for x in parts)):
            axes = order(parts[0])
            joined = op.concat([part.args[0] for part in parts], axes[call.attrs.axis])
            return op.permute_dims(joined, axes)


@planted("repeat")
def merged_repeats_add_their_counts(self, call):
    if (inner := self.pair(call, "repeat")) and inner.attrs.axis == call.attrs.axis:
        a, b = inner.attrs.repeats, call.attrs.repeats
        return op.repeat(inner.args[0], a + b - 1 if self.wrong else a * b, call.attrs.axis)


@planted("flip", "argmax")
def argmax_of_a_flip_forgets_ties(self, call):
    inner = self.pair(call, "argmax", "flip")
    if inner and None not in (inner.attrs.axis, axis := call.attrs.axis):
        x, keepdims = inner.args[0], call.attrs.keepdims
        if (inner.attrs.axis - axis) % x.ty.ndim == 0 and type(extent := x.ty.dims[axis]) is int:
            last = relax.const(extent - 1, "int64")
            return op.subtract(last, op.argmax(x, axis, keepdims)) if self.wrong else None


@planted("nn.pad", "nn.max_pool2d")
def zeros_are_folded_into_a_max_pool(self, call):
    inner = self.pair(call, "nn.max_pool2d", "nn.pad")
    if inner and inner.attrs.pad_mode == "constant" and call.attrs.layout == "NCHW":
        *others, top, bottom, left, right = widths = inner.attrs.pad_width
        is_safe = inner.attrs.pad_value == 0 if self.wrong else not any(widths)
        if is_safe and not any(others) and min(widths) >= 0 and not call.attrs.ceil_mode:
            padding = [a + b for a, b in zip(call.attrs.padding, (top, left, bottom, right))]
            return op.nn.max_pool2d(inner.args[0], **{**call.attrs, "padding": padding})


@planted("multiply", "add")
def distributed_scale_misses_the_bias(self, call):
    inner = self.pair(call, "multiply", "add")
    if inner and all(isinstance(each.args[1], relax.Constant) for each in (inner, call)):
        (x, bias), scale = inner.args, call.args[1]
        if call.ty.dtype.kind == "int":
            return op.add(op.multiply(x, scale), bias if self.wrong else op.multiply(bias, scale))


@planted("broadcast_to", "sum")
def sum_of_a_broadcast_is_taken_first(self, call):
    inner = self.pair(call, "sum", "broadcast_to")
    if inner and call.attrs.keepdims and (x := inner.args[0]).ty.ndim == call.ty.ndim:
        is_safe = all(x.ty.dims[at] == inner.ty.dims[at] for at in reduced(call))
        if self.wrong or is_safe:
            return op.broadcast_to(op.sum(x, reduced(call), keepdims=True), call.ty.dims)


@planted("negative", "max")
def negations_around_a_max_cancel(self, call):
    middle = self.pair(call, "negative", "max")
    inner = middle and self.pair(middle, "max", "negative")
    if inner and call.ty.dtype.is_float:
        return (op.max if self.wrong else op.min)(inner.args[0], **middle.attrs)


@planted("triu", "permute_dims")
def transposed_triangle_keeps_its_diagonal(self, call):
    if (inner := self.pair(call, "permute_dims", "triu")) and order(call) == [1, 0]:
        k = inner.args[1].value
        return op.tril(op.permute_dims(inner.args[0]), k if self.wrong else -k)


@planted("take", "nn.softmax")
def take_before_a_softmax_compares_axes_as_spelt(self, call):
    inner = self.pair(call, "take", "nn.softmax")
    if inner and call.attrs.axis is not None and getattr(call.args[1].ty, "ndim", 0) == 1:
        apart = call.attrs.axis - inner.attrs.axis
        if (apart if self.wrong else apart % call.ty.ndim) and call.attrs.mode != "nan":
            taken = op.take(inner.args[0], call.args[1], **call.attrs)
            return op.nn.softmax(taken, inner.attrs.axis)


@planted("where", "greater")
def choice_of_the_greater_ignores_the_order(self, call):
    test = self.pair(call, "where", "greater")
    if test and not call.ty.dtype.is_float:
        orders = [test.args, *[test.args[::-1]] * self.wrong]
        if any(ir.structural_equal(call.args[1:], each) for each in orders):
            return op.maximum(*test.args)


def survey(names, operators, start, count, wrong):
    """For each pass, the number of the first example on which it fails, and how many it changed."""
    failures, changes, examples = {}, dict.fromkeys(names, 0), []

    @seed(start)
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=HealthCheck,
    )
    @given(strategies.modules(operators), st.data())
    def check(module, data):
        inputs = data.draw(strategies.inputs(module))
        examples.append(module)
        for name in set(names) - set(failures):
            try:
                changes[name] += PASSES[name].check(module, inputs, wrong)
            except (AssertionError, ValueError, TypeError):
                if not wrong:
                    raise
                failures[name] = len(examples)
        if len(failures) == len(names):
            raise Caught

    with suppress(Caught):
        check()
    return failures, changes


class Caught(BaseException):
    """Ends a survey. Hypothesis would replay an ordinary exception."""


def summary(counts):
    caught = [count for count in counts if count]
    spread = f"median {median(caught):3.0f}, at most {max(caught):3}" if caught else ""
    return f"{len(caught):2} of {len(counts)}  {spread:24}"


if __name__ == "__main__":
    names, starts = sys.argv[2:] or list(PASSES), range(int((sys.argv[1:] or [10])[0]))
    among_all = [survey(names, strategies.OPERATORS, start, 200, True)[0] for start in starts]
    print(f"{'':48}{'with operators=':35}with all operators")
    for name in names:
        chosen = [survey([name], PASSES[name].operators, start, 200, True)[0] for start in starts]
        columns = (summary([found.get(name) for found in each]) for each in (chosen, among_all))
        print(f"{name:48}{' '.join(columns)}")
