"""Programs on narrow numbers, each with a name in the schedule that it is meant for."""

import numpy as np
from kernel_cases import Case, weight

from tvmscript import relax, te
from tvmscript.ir.dtype import DataType
from tvmscript.script import relax as R


def integers(dtype, *shape):
    least, greatest = DataType(dtype).limits
    numbers = np.random.default_rng(shape).integers(least, greatest + 1, shape)
    return relax.const(numbers.astype(DataType(dtype).numpy()))


def scales(*shape, dtype="float32", size=0.002):
    return relax.const(np.random.default_rng(shape).uniform(size / 2, size, shape).astype(dtype))


def wide(x):
    return R.astype(x, "float32")


def rounded(x, dtype="uint8", zero=100):
    """`x` by way of bytes. The scale is a power of two, so every target rounds alike."""
    parameters = R.const(1 / 64), R.const(zero, dtype)
    return R.dequantize(R.quantize(x, *parameters, -1, dtype), *parameters)


def decoded(*shape, dtype="int8", zero=0, axis=0):
    zeros = integers(dtype, shape[axis]) if zero is None else R.const(zero, dtype)
    return R.dequantize(integers(dtype, *shape), scales(shape[axis]), zeros, axis)


def rounded_as_it_runs(x):
    zero = R.astype(R.abs(R.max(x)) * R.const(90.0), "uint8")
    return R.dequantize(R.quantize(x, R.const(1 / 64), zero, -1, "uint8"), R.const(1 / 64), zero)


def in_groups(x, size):
    rows, depth = x.shape
    groups = R.reshape(x, (rows, depth // size, size))
    scale = R.max(R.abs(groups), [-1], True) / R.const(127.0)
    return R.reshape(wide(R.astype(groups * R.const(127.0), "int8")) * scale, x.shape)


def normed_and_rounded(x):
    y = relax.BlockBuilder.current().emit(x / R.max(R.abs(x), [-1], True))
    return R.linear(halves(y), weight(64, 64, dtype="bfloat16"), out_dtype="float32") + y


def nibbles(columns, depth, size=32, dtype="float32", zero=True):
    """Two numbers in each byte, and a float16 scale for each group of them."""
    packed = integers("uint8", columns, depth // size, size // 2, 1)
    numbers = R.bitwise_and(R.right_shift(packed, R.const([0, 4], "uint8")), R.const(15, "uint8"))
    numbers = R.astype(R.reshape(numbers, (columns, depth // size, size)), dtype)
    zeros = (
        R.const(8, dtype) if zero else R.astype(integers("uint8", columns, depth // size, 1), dtype)
    )
    scale = scales(columns, depth // size, 1, dtype="float16", size=0.02 if zero else 0.001)
    return R.reshape((numbers - zeros) * R.astype(scale, dtype), (columns, depth))


def unpacking_product(x, words, scale):
    """Eight numbers in each word, summed in the dtype of the data, as kernels by hand have it."""

    def element(j, k):
        shift = te.cast(k % 8 * 4, "uint32")
        return (te.cast(words[j, k // 8] >> shift & 15, x.dtype) - 7) * scale[j, k // 32]

    weights, k = te.compute((words.shape[0], x.shape[1]), element), te.reduce_axis(x.shape[1])
    return te.compute((x.shape[0], words.shape[0]), lambda i, j: te.sum(x[i, k] * weights[j, k], k))


def by_hand(x, is_constant):
    words, scale = integers("uint32", 70, 12), scales(70, 3, dtype=str(x.ty.dtype), size=0.02)
    if not is_constant:  # They depend on the input, as parameters would.
        nothing = R.astype(R.sum(x) * R.const(0, x.ty.dtype), "uint32")
        words = relax.BlockBuilder.current().emit(stored(words + nothing))
    return relax.BlockBuilder.current().call_te(unpacking_product, x, words, scale)


def halves(x, dtype="bfloat16"):
    return R.astype(x, dtype)


def conv(x, w, **options):
    return R.nn.conv2d(x, w, padding=w.shape[-1] // 2, **options)


def brain_conv(x, *shape, **options):
    return conv(halves(x), weight(*shape, dtype="bfloat16"), out_dtype="float32", **options)


def stored(x):
    """A tensor that the kernels cannot see through."""
    x = relax.BlockBuilder.current().emit(x)
    return R.call_pure_packed("vm.builtin.copy", x, ty_args=x.ty)


def cached(q, k, v, **options):
    k, v = (stored(halves(each, "float16")) for each in (k, v))
    return R.nn.attention(q, k, v, causal_mask="BottomRight", **options)


WORDS, DECODED, LANES, FEW = "words", "decoded", "staged", "few rows"
BYTES, NIBBLES, SKIPPED = "groups of bytes", "groups of nibbles", "masked keys skipped"
IMAGE = (2, 24, 9, 11)
NARROW = {
    "bytes": Case(lambda x: R.linear(rounded(x), decoded(70, 100)), ("n", 100), uses=WORDS),
    "bytes of the other signs": Case(
        lambda x: R.linear(rounded(x, "int8", -5), decoded(33, 37, dtype="uint8", zero=None)),
        (13, 37), uses=WORDS,
    ),
    "exact sums of bytes": Case(
        lambda x, y: R.matmul(x, y, "int32"), (2, 19, 50), (2, 50, 21), dtype="int8", uses=WORDS
    ),
    "a zero point that is computed": Case(
        lambda x: conv(rounded_as_it_runs(x), decoded(20, 24, 3, 3, zero=3)), IMAGE, uses=WORDS
    ),
    "a convolution of bytes": Case(
        lambda x: conv(rounded(x, "int8", -128), decoded(40, 24, 3, 3), strides=2), IMAGE,
        uses=WORDS,
    ),
    "three channels of bytes": Case(
        lambda x: conv(rounded(x), decoded(16, 3, 3, 3)), (1, 3, "m", 20), uses=WORDS
    ),
    "wide groups of bytes": Case(
        lambda x: conv(rounded(x), decoded(32, 12, 3, 3), groups=2), IMAGE, uses=WORDS
    ),
    "depthwise bytes": Case(
        lambda x: conv(rounded(x), decoded(24, 1, 3, 3), groups=24), IMAGE, uses="depthwise"
    ),
    "transposed bytes": Case(
        lambda x: R.nn.conv2d_transpose(rounded(x), decoded(24, 8, 4, 4, axis=1), 2, 1),
        IMAGE, uses=WORDS,
    ),
    "scaled groups": Case(
        lambda x: R.linear(in_groups(x, 48), decoded(70, 96)), ("n", 96), uses=BYTES
    ),
    "a norm that is rounded and kept": Case(normed_and_rounded, ("n", 64), uses="row group"),
    "four bits": Case(
        lambda x: R.linear(in_groups(x, 64), nibbles(70, 128)), ("n", 128), uses=NIBBLES
    ),
    "four bits with zero points": Case(
        lambda x: R.linear(in_groups(x, 32), nibbles(70, 64, zero=False)), (9, 64), uses=NIBBLES
    ),
    "tied bytes": Case(
        lambda x: R.linear(in_groups(x, 96), decoded(70, 288)), (1, 288), uses="dots"
    ),
    "four bits by whole rows": Case(
        lambda x: R.linear(in_groups(x, 96), nibbles(20, 96)), (1, 96), uses=NIBBLES
    ),
    "weights of bytes": Case(
        lambda x: R.linear(x, decoded(70, 50, zero=None)), ("n", 50), uses=DECODED
    ),
    "weights of four bits": Case(
        lambda x: R.linear(x, nibbles(70, 96, zero=False)), (5, 96), uses=DECODED
    ),
    "weights that round to float16": Case(
        lambda x: R.linear(x, nibbles(40, 64, dtype="float16")), (1, 64),
        dtype="float16", uses=DECODED,
    ),
    "weights of float16": Case(
        lambda x: R.nn.gelu(R.linear(x, weight(50, 77, dtype="float16"))),
        ("n", 77), dtype="float16", uses=DECODED,
    ),
    "a kernel that unpacks constants": Case(lambda x: by_hand(x, True), ("n", 96), uses=DECODED),
    "a kernel that unpacks arguments": Case(lambda x: by_hand(x, False), ("n", 96), uses=FEW),
    "one row of float16": Case(R.linear, (1, 100), (37, 100), dtype="float16", uses="dots"),
    "one row of float16, turned": Case(R.matmul, (1, 100), (100, 77), dtype="float16", uses=LANES),
    "bfloat16": Case(
        lambda x: R.linear(halves(x), weight(70, 100, dtype="bfloat16"), out_dtype="float32"),
        ("n", 100), uses=WORDS,
    ),
    "an odd depth of bfloat16": Case(
        lambda x: R.linear(halves(x), weight(70, 33, dtype="bfloat16"), out_dtype="float32"),
        (7, 33), uses=WORDS,
    ),
    "three channels of bfloat16": Case(
        lambda x: brain_conv(x, 16, 3, 7, 7, strides=2), (1, 3, "m", 20), uses=WORDS
    ),
    "two activations of bfloat16": Case(
        lambda x, y: R.matmul(x, y, "float32"), (2, 19, 50), (2, 50, 21),
        dtype="bfloat16", uses=WORDS,
    ),
    "a convolution of bfloat16": Case(lambda x: brain_conv(x, 40, 24, 3, 3), IMAGE, uses=WORDS),
    "a cache": Case(cached, (1, "n", 6, 40), *[(1, "keys", 2, 40)] * 2, uses=FEW),
    "a cache and a window": Case(
        lambda *x: cached(*x, window_size=9), (2, 75, 2, 16), *[(2, 60, 2, 16)] * 2, uses=SKIPPED
    ),
}  # fmt: skip
