"""Networks that a BlockBuilder makes, in calls that tvmscript and TVM 0.27 both take.

Each function takes the `relax` package and about how many bindings to make. It gives the input,
the weights, and a function that emits the layers.
"""

import random
from itertools import pairwise


def _tensor(relax, name, *dims):
    return relax.Var(name, relax.TensorType(dims, "float32"))


def chain(relax, size):
    """Calls without attributes, all of one type."""
    op = relax.op

    def layers(emit, x):
        y = x
        for _ in range(size // 4):
            y = emit(op.nn.relu(emit(op.add(y, x))))
            y = emit(op.matmul(emit(op.multiply(y, x)), x))
        return y

    return _tensor(relax, "x", 8, 8), [], layers


def convolutions(relax, size):
    """Each layer has a width drawn at random, so few calls have the types of an earlier one."""
    op, draw = relax.op, random.Random(0)
    widths = [3, *(8 * draw.randrange(1, 32) for _ in range(size // 4))]
    weights = [
        (_tensor(relax, f"w{at}", after, before, 3, 3), _tensor(relax, f"b{at}", after))
        for at, (before, after) in enumerate(pairwise(widths))
    ]

    def layers(emit, x):
        for (kernel, bias), width in zip(weights, widths[1:]):
            x = emit(op.nn.conv2d(x, kernel, strides=[1, 1], padding=[1, 1]))
            x = emit(op.nn.relu(op.add(x, op.reshape(bias, [1, width, 1, 1]))))
        return x

    return _tensor(relax, "x", 1, 3, 32, 32), [w for pair in weights for w in pair], layers


def attention(relax, size):
    """Layers that are all alike, with attributes, shapes and constants."""
    op, shapes = relax.op, [(64, 64)] * 3 + [(64,)] * 2
    weights = [
        [_tensor(relax, f"w{at}_{index}", *shape) for index, shape in enumerate(shapes)]
        for at in range(size // 18)
    ]

    def layers(emit, x):
        for *projections, gamma, beta in weights:
            split = (emit(op.reshape(op.matmul(x, w), [1, 16, 4, 16])) for w in projections)
            q, k, v = (emit(op.permute_dims(each, [0, 2, 1, 3])) for each in split)
            scores = emit(op.matmul(q, op.permute_dims(k, [0, 1, 3, 2])))
            scores = emit(op.nn.softmax(op.multiply(scores, relax.const(0.25)), axis=-1))
            y = emit(op.reshape(op.permute_dims(op.matmul(scores, v), [0, 2, 1, 3]), [1, 16, 64]))
            x = emit(op.nn.layer_norm(op.add(x, y), gamma, beta, axes=[-1]))
        return x

    return _tensor(relax, "x", 1, 16, 64), [w for layer in weights for w in layer], layers


NETWORKS = {each.__name__: each for each in (chain, convolutions, attention)}


def build(relax, network, size):
    x, weights, layers = NETWORKS[network](relax, size)
    bb = relax.BlockBuilder()
    with bb.function("main", [x, *weights]):
        with bb.dataflow():
            y = bb.emit_output(layers(bb.emit, x))
        bb.emit_func_output(y)
    return bb.get()
