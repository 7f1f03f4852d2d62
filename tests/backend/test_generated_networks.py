"""Random networks on awkward, empty and symbolic sizes: the interpreter is the reference for
compiled code, which fuses them and chooses layouts, and for each pass."""

import platform
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from results import compiled

from tvmscript import relax, tir
from tvmscript.backend.cpu import bands
from tvmscript.ir import IRError
from tvmscript.relax import op, transform
from tvmscript.script import relax as R

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 14, 16, 17, 24, 32, 33, 48, 70]
MOST_ELEMENTS = 60_000


class Network:
    """Each method named in `STEPS` gives something to compute from `x`, which may be ill-typed."""

    def __init__(self, random, steps=None):
        self.random, self.pick, self.steps = random, random.choice, steps or STEPS
        self.numbers = np.random.default_rng(random.getrandbits(32))
        self.dtype = self.pick(["float32"] * 6 + ["float64"])
        self.has_constants = random.random() < 0.7
        shape = [MOST_ELEMENTS + 1]
        while np.prod(shape) > MOST_ELEMENTS // 2:
            shape = [self.pick(SIZES) for _ in range(self.pick([2, 3, 4, 4, 4][bool(steps) :]))]
        if random.random() < 0.04:
            shape[random.randrange(len(shape))] = 0
        chance = self.pick([0, 0, 0.3, 0.6])
        dims = [tir.Var("n", "int64") if random.random() < chance else n for n in shape]
        self.shape, self.dims, self.weights = shape, dims, {}
        self.bb, x = relax.BlockBuilder(), relax.Var("x", R.Tensor(dims, self.dtype))
        with self.bb.function("main"):
            with self.bb.dataflow():
                self.values = [x]
                for _ in range(random.randint(1, 6)):
                    self.grow()
                results = [self.values[-1], *random.sample(self.values, self.pick([0, 0, 1]))]
                output = self.bb.emit_output(relax.Tuple(results))
            self.bb.emit_func_output(output, [x, *self.weights])
        self.module = self.bb.get()

    def grow(self):
        x = self.values[-1]
        for _ in range(10):
            try:
                value = self.bb.emit(getattr(self, self.pick(self.steps))(x))
            except (IRError, IndexError):
                continue
            dims = value.ty.dims
            if dims and np.prod([n if type(n) is int else 20 for n in dims]) < 8 * MOST_ELEMENTS:
                return self.values.append(value)

    def arguments(self, is_first):
        shape = [
            size if is_first or type(dim) is int else self.pick([0, 1, 2, 6, 19])
            for dim, size in zip(self.dims, self.shape)
        ]
        x = self.numbers.standard_normal(shape).astype(self.dtype)
        return [x, *self.weights.values()]

    def weight(self, *shape, fan_in=1, low=-1.5):
        if not all(type(n) is int for n in shape):
            raise IndexError
        array = (self.numbers.uniform(low, 1.5, shape) / max(fan_in, 1) ** 0.5).astype(self.dtype)
        if self.has_constants:
            return relax.const(array)
        self.weights[var := relax.Var("w", R.Tensor(shape, self.dtype))] = array
        return var

    def axis(self, x):
        return self.random.randrange(x.ty.ndim)

    def window(self, x):
        rank = x.ty.ndim - 2
        if rank not in (1, 2):
            raise IndexError
        layout = self.pick([["NCW", "NWC"], ["NCHW", "NCHW", "NHWC"]][rank - 1])
        if self.random.random() < 0.5:
            return rank, layout, [3] * rank, {"padding": [self.pick([0, 1, 1])] * rank}
        some = lambda choices, count=rank: [self.pick(choices) for _ in range(count)]  # noqa: E731
        options = {"strides": some([1, 1, 2, 3]), "dilation": some([1, 1, 1, 2])}
        if self.random.random() < 0.2:
            wide = some([4, 9, 20])
            return rank, layout, [3] * rank, {"padding": wide, "dilation": wide}
        return (
            rank,
            layout,
            some([1, 1, 2, 3, 5]),
            {"padding": some([0, 1, 2], 2 * rank), **options},
        )

    def convolve(self, x):
        rank, layout, taps, options = self.window(x)
        channels, made = x.shape[layout.index("C")], self.pick(SIZES)
        if type(channels) is not int or not channels:
            raise IndexError
        groups = self.groups(channels)
        made = made if groups == 1 else self.pick([channels, channels, groups, groups * 6])
        w = self.weight(made, channels // groups, *taps, fan_in=channels * np.prod(taps) // groups)
        return getattr(op.nn, f"conv{rank}d")(x, w, groups=groups, data_layout=layout, **options)

    def groups(self, channels):
        choices = [1, 1, 1, 1, 2, *(channels // width for width in (1, 1, 2, 4, 8))]
        return self.pick([each for each in choices if each and channels % each == 0])

    def spread(self, x):
        rank, layout, taps, options = self.window(x)
        channels = x.shape[layout.index("C")]
        if type(channels) is not int or not channels:
            raise IndexError
        groups, strides = self.groups(channels), [self.pick([1, 2, 2, 3]) for _ in taps]
        options |= {"strides": strides, "output_padding": list(map(self.random.randrange, strides))}
        made = self.pick(SIZES[:11] if groups == 1 else [1, 2, channels // groups])
        w = self.weight(channels, made, *taps, fan_in=channels // groups)
        convolve = getattr(op.nn, f"conv{rank}d_transpose")
        return convolve(x, w, groups=groups, data_layout=layout, **options)

    def branch(self, x):
        rank, channels = x.ty.ndim - 2, x.shape[1]
        if rank not in (1, 2):
            raise IndexError

        def piece():
            size, dilation = self.pick([(1, 1), (3, 1), (3, 2), (5, 1)])
            w = self.weight(self.pick(SIZES), channels, *[size] * rank, fan_in=16 * size**rank)
            options = {"padding": size // 2 * dilation, "dilation": dilation}
            return op.nn.relu(getattr(op.nn, f"conv{rank}d")(x, w, **options))

        pieces = [piece(), self.pick([x, op.negative(x), piece()]), piece()]
        return op.concat(self.random.sample(pieces, self.pick([2, 3])), 1)

    def invert(self, x):
        """An inverted residual, or a part of one."""
        if x.ty.ndim != 4:
            raise IndexError
        wide, (_, _, taps, options) = self.pick([16, 24, 48]), self.window(x)
        x = op.nn.relu(op.nn.conv2d(x, self.weight(wide, x.shape[1], 1, 1, fan_in=16)))
        x = op.nn.conv2d(x, self.weight(wide, 1, *taps, fan_in=9), groups=wide, **options)
        return self.pick(
            [x, op.nn.conv2d(x, self.weight(self.pick(SIZES), wide, 1, 1, fan_in=wide))]
        )

    def pool(self, x):
        rank, layout, taps, options = self.window(x)
        options["padding"] = [min(p, min(taps) // 2) for p in options["padding"]]
        options |= {"dilation": 1, "ceil_mode": self.pick([False, True]), "layout": layout}
        return getattr(op.nn, f"{self.pick(['max', 'avg'])}_pool{rank}d")(x, taps, **options)

    def project(self, x):
        depth, made = x.shape[-1], self.pick(SIZES)
        if self.pick([False, True]):
            return op.matmul(x, self.weight(depth, made, fan_in=depth))
        return op.matmul(x, op.permute_dims(self.weight(made, depth, fan_in=depth)))

    def attend(self, x):
        if x.ty.ndim == 4 and self.pick([False, True]):
            return op.nn.attention(x, op.tanh(x), x, causal_mask=self.pick([None, "TopLeft"]))
        *batch, row, column = [*range(x.ty.ndim)] if x.ty.ndim > 1 else [][0]
        scores = op.matmul(op.tanh(x), op.permute_dims(x, [*batch, column, row]))
        return op.matmul(op.nn.softmax(scores * relax.const(0.25, self.dtype)), x)

    def normalize(self, x):
        axis, kind = self.axis(x), self.pick(["softmax", "layer", "rms", "batch"])
        if kind == "softmax":
            return op.nn.softmax(x, axis)
        gain, bias = self.weight(x.shape[axis], low=0.5), self.weight(x.shape[axis])
        if kind == "batch":
            return op.nn.batch_norm(x, gain, bias, bias, gain, axis, training=False)[0]
        if kind == "rms":
            return op.nn.rms_norm(x, gain, [axis], 0.1)
        return op.nn.layer_norm(x, gain, bias, [axis], 0.1)

    def activate(self, x):
        return self.pick([op.nn.relu, op.nn.gelu, op.sigmoid, op.negative, op.nn.silu])(x)

    def combine(self, x):
        kept = [n if self.pick([False, True]) and type(n) is int else 1 for n in x.shape]
        others = [each for each in self.values if each.ty == x.ty]
        other = self.pick(others) if self.pick([False, True]) else self.weight(*kept)
        return self.pick([op.add, op.add, op.multiply, op.maximum])(x, other)

    def reduce(self, x):
        axes = list({self.axis(x), self.axis(x)})
        return self.pick([op.mean, op.mean, op.max])(x, axes, self.pick([False, True]))

    def transpose(self, x):
        return op.permute_dims(x, self.random.sample(range(x.ty.ndim), x.ty.ndim))

    def reshape(self, x):
        at, dims = self.axis(x), x.shape
        parts = [n for n in (2, 3, 4, 8) if type(dims[at]) is int and dims[at] % n == 0]
        if parts and x.ty.ndim < 5:
            first = self.pick(parts)
            return op.reshape(x, [*dims[:at], first, dims[at] // first, *dims[at + 1 :]])
        return op.reshape(x, [*dims[:at], dims[at] * dims[at + 1], *dims[at + 2 :]])

    def rearrange(self, x):
        axis, widths = self.axis(x), [self.pick([0, 0, 1, 2]) for _ in range(2 * x.ty.ndim)]
        return self.pick([
            op.concat([x, op.negative(x)], axis),
            op.flip(x, axis),
            op.nn.pad(x, widths, pad_value=self.pick([0.0, 1.5])),
            op.nn.pad(x, widths, self.pick(["reflect", "replicate"])) if all(self.shape) else x,
            op.strided_slice(x, [axis], [self.pick([0, 1])], [99], [self.pick([1, 2])]),
        ])  # fmt: skip


STEPS = [
    *("convolve", "convolve", "convolve", "pool", "project", "project", "attend", "normalize"),
    *("activate", "combine", "reduce", "transpose", "reshape", "rearrange"),
]
IMAGE_STEPS = [
    *["convolve"] * 4,
    *["branch", "invert"] * 2,
    "spread",
    "pool",
    "activate",
    "rearrange",
]
PASSES = [
    transform.FoldConstant(),
    transform.DeadCodeElimination(),
    transform.CanonicalizeBindings(),
    transform.EliminateCommonSubexpr(),
    transform.DecomposeOpsForInference(),
    transform.LegalizeOps(),
    relax.get_pipeline("zero"),
]


def outcome(function, args):
    try:
        return function(*args)
    except ValueError as error:  # Such as a window that is larger than its input.
        return error


def assert_computes_the_same(network, module, target):
    functions = compiled(network.module, "numpy"), compiled(module, target)
    for attempt in range(3 if any(type(dim) is not int for dim in network.dims) else 1):
        args = network.arguments(is_first=not attempt)
        wanted, found = (outcome(function, args) for function in functions)
        if isinstance(wanted, ValueError):  # Compiled code may have had no use for that value.
            continue
        assert not isinstance(found, ValueError), (found, args[0].shape)
        for a, b in zip(found, wanted, strict=True):
            scale = np.abs(b[np.isfinite(b)]).max(initial=1)
            np.testing.assert_allclose(
                a, b, 1e-3, 3e-4 * scale, err_msg=f"{args[0].shape}", strict=True
            )


def seeded(count):
    options = settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: options(given(random=st.randoms(use_true_random=True))(test))


IS_X86 = platform.machine() == "x86_64"


@pytest.mark.parametrize("target", ["c", *(["c -mcpu=x86-64"] if IS_X86 else [])])
@seeded(8)
def test_compiled_code_agrees(target, random):
    network = Network(random)
    assert_computes_the_same(network, network.module, target)


@seeded(8)
def test_convolutional_networks_agree(random):
    network = Network(random, IMAGE_STEPS)
    with mock.patch.multiple(bands, _LARGE=0, _BAND=random.choice([1 << 14, 1 << 16, 1 << 19])):
        assert_computes_the_same(network, network.module, "c")


@pytest.mark.parametrize("change", PASSES, ids=lambda change: change.info.name)
@seeded(6)
def test_a_pass_changes_no_value(change, random):
    network = Network(random)
    assert_computes_the_same(network, change(network.module), "numpy")
