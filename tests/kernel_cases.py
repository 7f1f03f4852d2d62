"""Programs for testing schedules, and one for each of the GPU's, on awkward sizes."""

import numpy as np

from tvmscript import relax
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import DataType
from tvmscript.script import relax as R

SIZES = {"n": (1, 70), "m": (33, 8), "keys": (7, 401)}  # What the symbolic dimensions are, in turn.


def weight(*shape, dtype="float32"):
    array = np.random.default_rng(shape).normal(0, np.prod(shape[1:]) ** -0.5, shape)
    return relax.const(array.astype(DataType(dtype).numpy()))


class Case:
    """`compute` of tensors of `shapes`. It should take `kernels` kernels, and `uses` be in them."""

    def __init__(self, compute, *shapes, dtype="float32", kernels=1, uses=""):
        self.compute, self.shapes, self.dtype = compute, shapes, dtype
        self.kernels, self.uses = kernels, uses

    def function(self):
        symbols = {name: Var(name, DataType("int64")) for name in SIZES}
        params = [
            relax.Var(f"x{at}", relax.TensorType([symbols.get(d, d) for d in shape], self.dtype))
            for at, shape in enumerate(self.shapes)
        ]
        builder = relax.BlockBuilder()
        with builder.function("main", params):
            builder.emit_func_output(self.compute(*params))
        module = builder.get()
        return module if len(module.definitions) > 1 else module["main"]

    def arguments(self):
        random, dtype = np.random.default_rng(0), DataType(self.dtype)
        is_symbolic = any(dim in SIZES for shape in self.shapes for dim in shape)
        for turn in range(1 + is_symbolic):
            shapes = [[SIZES[d][turn] if d in SIZES else d for d in shape] for shape in self.shapes]
            scale = 1 if dtype.is_float else 100
            yield [(random.uniform(-1, 1, shape) * scale).astype(dtype.numpy()) for shape in shapes]


def transposed(x):
    return R.permute_dims(x, [0, 2, 1])


def attention(q, k, v, dtype="float32"):
    scores = R.matmul(q, transposed(k)) * R.const(0.25, dtype)
    return R.matmul(R.nn.softmax(scores), v)


def layer_norm(x):
    return R.nn.layer_norm(x, weight(52), weight(52), -1)


def transformer(x):
    """Two layers, of four heads of 13."""
    for _ in range(2):
        heads = [
            R.permute_dims(
                R.reshape(R.linear(x, weight(52, 52) * R.const(scale)), (-1, 4, 13)), [1, 0, 2]
            )
            for scale in (1.0, 0.5, 2.0)
        ]
        mixed = R.reshape(R.permute_dims(attention(*heads), [1, 0, 2]), (-1, 52))
        x = layer_norm(x + R.linear(mixed, weight(52, 52), weight(52)))
        x = layer_norm(x + R.linear(R.nn.gelu(R.linear(x, weight(300, 52))), weight(52, 300)))
    return x


def convolutional(x):
    dtype = x.ty.dtype

    def conv(x, *shape, **options):
        y = R.nn.conv2d(x, weight(*shape, dtype=dtype), padding=shape[-1] // 2, **options)
        return R.nn.relu(y + weight(shape[0], 1, 1, dtype=dtype))

    x = R.nn.max_pool2d(conv(x, 24, 3, 5, 5, strides=2), 3, 2, 1)
    x = x + conv(conv(x, 40, 24, 3, 3), 24, 40, 1, 1)
    x = conv(conv(x, 24, 1, 3, 3, groups=24), 18, 24, 3, 3, strides=2)
    return R.linear(R.mean(x, [2, 3]), weight(10, 18, dtype=dtype))


VECTORS, SHUFFLES, TILES, CORES = "copy_packet", "__shfl_xor_sync", "__shared__", "wmma::mma_sync"
half = {"dtype": "float16"}
GROUPS = {
    "rows": {
        "elementwise": Case(lambda x, y: R.exp(x) * y + x, (37, 11), (37, 11), uses=VECTORS),
        "broadcast": Case(lambda x, y: x * y, ("n", 24), (24,), uses=VECTORS, **half),
        "any_length": Case(lambda x: x + x, ("n", "m"), uses=VECTORS, dtype="int8"),
        "transpose": Case(transposed, (3, 45, 70), uses=TILES),
        "any_transpose": Case(lambda x: R.exp(transposed(x)), (2, "n", "m"), uses=TILES, **half),
        "row_sums": Case(lambda x: R.sum(x, 1), (37, 1000), uses=SHUFFLES),
        "short_rows": Case(lambda x: R.max(x, 1), (301, 19), uses=SHUFFLES, dtype="int64"),
        "column_sums": Case(lambda x: R.sum(x, 0), (1031, 36), kernels=2),
        "many_columns": Case(lambda x: R.min(x, 0), (3, 33000), uses=VECTORS),
        "total": Case(lambda x: R.mean(x), (131, 1001), kernels=2, uses=SHUFFLES),
        "any_rows": Case(
            lambda x: R.sum(x * x, 1), ("n", "keys"), kernels=3, uses=SHUFFLES, dtype="float64"
        ),
        "softmax": Case(R.nn.softmax, (5, 1003), uses=SHUFFLES),
        "any_softmax": Case(R.nn.log_softmax, ("n", "keys"), uses=SHUFFLES, **half),
        "channel_softmax": Case(lambda x: R.nn.softmax(x, 1), (2, 21, 9, 5)),
        "layer_norm": Case(layer_norm, ("n", 52), uses=SHUFFLES),
        "rms_norm": Case(lambda x, w: R.nn.rms_norm(x, w, -1), (3, 4100), (4100,), uses=VECTORS),
        "large_window": Case(
            lambda x, w: R.nn.conv2d(x, w, 1, 3, 1, 384, "NHWC", "HWIO"),
            (1, 14, 14, 384), (7, 7, 1, 384), uses="unroll 1",
        ),
        "group_norm": Case(lambda x, w: R.nn.group_norm(x, w, w, 3, 1, [2, 3]), (2, 6, 9, 5), (6,)),
    },
    "products": {
        "matmul": Case(R.matmul, (45, 37), (37, 51), uses=TILES),
        "large_tiles": Case(lambda x, y: R.nn.relu(R.matmul(x, y)), (33, 250, 20), (33, 20, 252)),
        "middle_tiles": Case(R.matmul, (35, 120, 9), (35, 9, 122), dtype="float64", uses=TILES),
        "split_terms": Case(lambda x: R.tanh(R.linear(x, weight(44, 900))), (19, 900), kernels=2),
        "any_sizes": Case(R.matmul, ("n", "m"), ("m", "keys"), kernels=3, uses=TILES),
        "integers": Case(R.matmul, (20, 33), (33, 9), dtype="int32", uses=TILES),
        "one_row": Case(R.linear, (1, 500), (77, 500), uses=SHUFFLES),
        "halves": Case(R.matmul, (45, 37), (37, 51), uses=CORES, **half),
        "large_halves": Case(R.matmul, (33, 250, 24), (33, 24, 248), uses=CORES, **half),
        "turned_halves": Case(
            lambda x, y: R.matmul(transposed(x), transposed(y)),
            (2, 40, 24), (2, 56, 40), uses=CORES, **half,
        ),
        "brain_floats": Case(
            lambda x: R.linear(x, weight(40, 72, dtype="bfloat16")),
            ("n", 72), dtype="bfloat16", uses=CORES,
        ),
        "convolution": Case(
            lambda x, w: R.nn.conv2d(x, w, 2, 1),
            (2, 5, 13, 11), (9, 5, 3, 3), kernels=2, uses=TILES,
        ),
        "half_convolution": Case(
            lambda x, w: R.nn.conv2d(x, w, padding=1, data_layout="NHWC", kernel_layout="HWIO"),
            (1, 9, 7, 16), (3, 3, 16, 24), uses=CORES, **half,
        ),
    },
    "attention": {
        "attention": Case(attention, (2, 19, 10), (2, 75, 10), (2, 75, 6)),
        "long_attention": Case(attention, (1, 20, 40), (1, 450, 40), (1, 450, 72)),
        "any_attention": Case(attention, (2, "n", 16), (2, "keys", 16), (2, "keys", 16), kernels=2),
        "half_attention": Case(
            lambda *x: attention(*x, "float16"),
            (2, 19, 24), (2, 200, 24), (2, 200, 24), uses=CORES, **half,
        ),
        "causal_attention": Case(
            lambda *x: R.nn.attention(*x, causal_mask="TopLeft"), *[(1, 37, 2, 8)] * 3
        ),
        "tall_attention": Case(attention, (128, 50, 4), (128, 70, 4), (128, 70, 36)),
        "wide_halves": Case(
            lambda *x: R.nn.attention(*x, causal_mask="BottomRight"),
            (1, "n", 2, 128), *[(1, "keys", 1, 128)] * 2, kernels=2, uses=CORES, **half,
        ),
        "other_weights": Case(
            lambda q, k, v: R.matmul(R.exp(R.nn.log_softmax(R.matmul(q, transposed(k)))), v),
            (1, 20, 8), (1, 250, 8), (1, 250, 8),
        ),
        "half_operator": Case(R.nn.attention, *[(1, 37, 2, 16)] * 3, uses=CORES, **half),
    },
    "networks": {
        "transformer": Case(transformer, (21, 52), kernels=None),
        "any_transformer": Case(transformer, ("n", 52), kernels=None),
        "convolutional": Case(convolutional, (2, 3, 37, 29), kernels=None),
        "half_convolutional": Case(convolutional, (1, 3, 37, 29), kernels=None, uses=CORES, **half),
    },
}  # fmt: skip
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
