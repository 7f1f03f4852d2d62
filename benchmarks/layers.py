"""Layers drawn at random, as ONNX models, for benchmarks/sweep.py."""

import math

import numpy as np
import onnx

MOST_WORK = 1 << 29  # Multiply-adds.
MOST_ELEMENTS = 1 << 22
DRAWS = {}


class Layer:
    """ONNX's text for some nodes. A capital name is a constant; `free` axes may be symbolic."""

    def __init__(self, nodes, free, work=0, **operands):
        self.nodes, self.free, self.work, self.operands = nodes, free, work, operands

    def __str__(self):
        shapes = (f"{k}={'x'.join(map(str, v))}" for k, v in self.operands.items() if is_shape(v))
        return f"{self.nodes} of {', '.join(shapes)}".replace(", ", ",").replace("y = ", "")

    @property
    def is_too_large(self):
        sizes = (math.prod(each) for each in self.operands.values() if is_shape(each))
        return self.work > MOST_WORK or max(sizes) > MOST_ELEMENTS

    def arrays(self):
        random = np.random.default_rng(0)
        return {
            name: random.standard_normal(each, np.float32) if is_shape(each) else each
            for name, each in self.operands.items()
        }

    def inputs(self):
        return {name: array for name, array in self.arrays().items() if name.islower()}

    def model(self, is_symbolic):
        def parameter(name, array):
            free = self.free if is_symbolic and name == "x" else ()
            dims = (f"n{at}" if at in free else str(n) for at, n in enumerate(array.shape))
            return f"{'float' if array.dtype.kind == 'f' else 'int64'}[{','.join(dims)}] {name}"

        params = ", ".join(parameter(*each) for each in self.inputs().items())
        graph = f"g ({params}) => (float[] y) {{ {self.nodes} }}"
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {graph}')
        constants = (pair for pair in self.arrays().items() if not pair[0].islower())
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in constants)
        return model


def is_shape(operand):
    return isinstance(operand, tuple)


def family(draw):
    DRAWS[draw.__name__] = draw
    return draw


def between(random, low, high):
    """Small numbers are as likely as large ones."""
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def channels(random, high=512):
    count = between(random, 3, high)
    return count if random.random() < 0.25 else -(-count // 16) * 16


def image(random, count=None, rank=None):
    rank = rank or random.choice([1, 2, 2, 2, 2, 3])
    side = between(random, *[(64, 20000), (7, 160), (6, 32)][rank - 1])
    sides = (side + random.choice([0, 0, 1, 3]) for _ in range(rank))
    return random.choice([1, 1, 1, 2, 8]), count or channels(random), *sides


def spatial(shape):
    return range(2, len(shape))


def rows(random):
    return between(random, 8, 4096), between(random, 16, 8192)


def _convolution(random, inputs, outputs, groups, sizes):
    x, size = image(random, inputs), random.choice(sizes)
    rank, stride = len(x) - 2, random.choice([1, 1, 1, 2])
    dilation = random.choice([1, 1, 1, 1, 2, 4, 12]) if size > 1 and stride == 1 else 1
    weight, pad = (outputs, inputs // groups, *[size] * rank), size // 2 * dilation
    window = f"strides={[stride] * rank}, dilations={[dilation] * rank}, group={groups}"
    work = math.prod(weight) * math.prod(x) // inputs // stride**rank
    nodes = f"y = Conv <{window}, pads={[pad] * 2 * rank}> (x, W, B)"
    return Layer(nodes, spatial(x), work, x=x, W=weight, B=(outputs,))


@family
def convolution(random):
    outputs = random.choice([1, 2, 3]) if random.random() < 0.15 else channels(random)
    return _convolution(random, channels(random), outputs, 1, [1, 1, 3, 3, 3, 5, 7])


@family
def depthwise(random):
    count = channels(random, 1024)
    return _convolution(random, count, count * random.choice([1, 1, 1, 2]), count, [3, 3, 5, 7])


@family
def grouped(random):
    groups, width = random.choice([2, 3, 4, 8, 32]), random.choice([4, 8, 16, 24, 32, 64])
    return _convolution(random, groups * width, groups * width, groups, [1, 3, 3])


@family
def transposed(random):
    x, outputs = image(random), channels(random, 256)
    size, stride = random.choice([(2, 2), (3, 2), (4, 2), (3, 1), (5, 2), (8, 4)])
    rank = len(x) - 2
    weight, pads = (x[1], outputs, *[size] * rank), [(size - stride + 1) // 2] * 2 * rank
    nodes = f"y = ConvTranspose <strides={[stride] * rank}, pads={pads}> (x, W, B)"
    work = math.prod(x) * max(math.prod(weight[1:]), outputs * stride**rank * 128 // x[1])
    return Layer(nodes, spatial(x), work, x=x, W=weight, B=(outputs,))


@family
def product(random):
    m, k, n = between(random, 1, 2048), between(random, 16, 4096), between(random, 2, 4096)
    name, is_turned = random.choice(["W", "W", "z"]), random.random() < 0.5
    nodes = f"y = Gemm <transB={int(is_turned)}> (x, {name})"
    return Layer(nodes, [0], m * k * n, x=(m, k), **{name: (n, k) if is_turned else (k, n)})


@family
def batched(random):
    batch, (m, k, n) = between(random, 2, 96), (between(random, 1, 512) for _ in range(3))
    work = batch * m * n * max(k, 128)
    return Layer("y = MatMul(x, z)", [1], work, x=(batch, m, k), z=(batch, k, n))


@family
def norm(random):
    kind = random.choice(["Softmax", "LogSoftmax", "LayerNormalization", "InstanceNormalization"])
    if kind == "LayerNormalization":
        x = rows(random)
        return Layer(f"y = {kind}(x, G, B)", [0], x=x, G=x[1:], B=x[1:])
    x = rows(random) if kind != "InstanceNormalization" and random.random() < 0.7 else image(random)
    if kind == "InstanceNormalization":
        return Layer(f"y = {kind}(x, G, B)", spatial(x), x=x, G=x[1:2], B=x[1:2])
    return Layer(f"y = {kind} <axis=1> (x)", spatial(x) or [0, 1], x=x)


@family
def pool(random):
    x, kind = image(random), random.choice(["MaxPool", "AveragePool", "GlobalAveragePool"])
    rank, (size, stride, pad) = (
        len(x) - 2,
        random.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2)]),
    )
    window = f"<kernel_shape={[size] * rank}, strides={[stride] * rank}, pads={[pad] * 2 * rank}>"
    return Layer(f"y = {kind} {'' if 'Global' in kind else window} (x)", spatial(x), x=x)


@family
def reduction(random):
    x, kind = image(random), random.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"])
    axes = sorted(random.sample(range(1, len(x)), random.choice([1, 2])))
    return Layer(f"a = Constant <value_ints={axes}> () y = {kind}(x, a)", spatial(x), x=x)


@family
def resize(random):
    x, mode = image(random, rank=2), random.choice(["nearest", "linear", "linear", "cubic"])
    scale = random.choice([0.5, 2.0, 2.0, 1.5, 4.0])
    nodes = f's = Constant <value_floats={[1.0, 1.0, scale, scale]}> () y = Resize <mode="{mode}">'
    return Layer(f"{nodes} (x, , s)", spatial(x), math.prod(x) * scale**2 * 128, x=x)


@family
def gather(random):
    x, axis = rows(random), random.choice([0, 1])
    if random.random() < 0.5:
        index = np.random.default_rng(0).integers(0, x[axis], between(random, 16, x[axis] + 16))
        return Layer(f"y = Gather <axis={axis}> (x, index)", [0], x=x, index=index)
    index = np.random.default_rng(0).integers(0, x[axis], (x[0], min(x[1], 512)))
    return Layer(f"y = GatherElements <axis={axis}> (x, index)", [0], x=x, index=index)


@family
def layout(random):
    x = image(random)
    axis, order = random.randrange(1, len(x)), random.sample(range(len(x)), len(x))
    pads = [0, 0, *[random.choice([1, 3])] * (len(x) - 2)] * 2
    mode = random.choice(["constant", "reflect", "edge"])
    choices = [
        f"y = Transpose <perm={order}> (x)",
        f"y = Concat <axis={axis}> (x, x, x)",
        f'p = Constant <value_ints={pads}> () y = Pad <mode="{mode}"> (x, p)',
        f"b = Constant <value_ints=[1]> () e = Constant <value_ints=[{1 << 30}]> () "
        f"a = Constant <value_ints=[{axis}]> () s = Constant <value_ints=[{random.choice([1, 2])}]>"
        " () y = Slice(x, b, e, a, s)",
    ]
    return Layer(random.choice(choices), spatial(x), x=x)
