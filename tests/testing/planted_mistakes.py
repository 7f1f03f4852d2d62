"""Small passes, each in a right version and in one with a planted mistake.

`python tests/testing/planted_mistakes.py` says after how many examples each mistake is caught.
"""

import sys
from contextlib import suppress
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


# The strategies were tuned on the ten passes above, and not on the ten below.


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
