"""Single operators and fused chains on the target "c", beside ONNX Runtime and NumPy.

Sizes are drawn at random: small, large and awkward ones for each case.
"""

import os
import sys
import tempfile
from typing import NamedTuple

import harness
import numpy as np


class Case(NamedTuple):
    """`inputs` has a shape for each name, in terms of the sizes; a capital name is a constant."""

    sizes: str
    inputs: dict
    relax: str
    onnx: str
    numpy: object = None


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def top(x, k):
    places = np.argpartition(-x, k, axis=-1)[:, :k]
    return -np.sort(-np.take_along_axis(x, places, -1))


def pool(name, attributes=""):
    return Case(
        "image",
        {"x": "1, c, h, w"},
        f"R.nn.{name}(x, 3, 2, padding=1)",
        f"y = {attributes} <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (x)",
    )


def convolution(weight, pad, stride=1, groups="1"):
    return Case(
        "image",
        {"x": "1, c, h, w", "W": weight},
        f"R.nn.conv2d(x, W, {stride}, {pad}, groups={groups})",
        f"y = Conv <pads={[pad] * 4}, strides={[stride] * 2}, group={groups}> (x, W)",
    )


X, XZ = {"x": "m, n"}, {"x": "m, n", "z": "m, n"}
CASES = {
    "add": Case("rows", XZ, "x + z", "y = Add(x, z)", np.add),
    "exp": Case("rows", X, "R.exp(x)", "y = Exp(x)", np.exp),
    "sin": Case("rows", X, "R.sin(x)", "y = Sin(x)", np.sin),
    "tanh": Case("rows", X, "R.tanh(x)", "y = Tanh(x)", np.tanh),
    "gelu": Case("rows", X, "R.nn.gelu(x)", "y = Gelu(x)"),
    "sum of rows": Case(
        "rows",
        X,
        "R.sum(x, 1)",
        "a = Constant <value_ints=[1]> () y = ReduceSum <keepdims=0> (x, a)",
        lambda x: x.sum(1),
    ),
    "sum of columns": Case(
        "rows",
        X,
        "R.sum(x, 0)",
        "a = Constant <value_ints=[0]> () y = ReduceSum <keepdims=0> (x, a)",
        lambda x: x.sum(0),
    ),
    "max of all": Case("rows", X, "R.max(x)", "y = ReduceMax <keepdims=0> (x)", np.max),
    "argmax": Case(
        "rows", X, "R.argmax(x, 1)", "y = ArgMax <axis=1, keepdims=0> (x)", lambda x: x.argmax(1)
    ),
    "softmax": Case("rows", X, "R.nn.softmax(x)", "y = Softmax(x)", softmax),
    "layer_norm": Case(
        "rows",
        X | {"G": "n,", "B": "n,"},
        "R.nn.layer_norm(x, G, B, -1)",
        "y = LayerNormalization(x, G, B)",
    ),
    "transpose": Case("rows", X, "R.permute_dims(x)", "y = Transpose(x)", lambda x: x.T.copy()),
    "concat": Case(
        "rows",
        XZ,
        "R.concat((x, z), 1)",
        "y = Concat <axis=1> (x, z)",
        lambda *a: np.concatenate(a, 1),
    ),
    "gather": Case(
        "rows",
        X | {"index": "m,"},
        "R.take(x, index, 0)",
        "y = Gather(x, index)",
        lambda x, i: x[i],
    ),
    "cumsum": Case(
        "rows",
        X,
        "R.cumsum(x, 1)",
        "a = Constant <value_int=1> () y = CumSum(x, a)",
        lambda x: x.cumsum(1),
    ),
    "sort": Case(
        "rows",
        X,
        "R.sort(x)",
        "k = Constant <value_ints=[{n}]> () y, i = TopK <largest=0> (x, k)",
        np.sort,
    ),
    "topk": Case(
        "rows",
        X,
        'R.topk(x, 5, ret_type="values")',
        "k = Constant <value_ints=[5]> () y, i = TopK(x, k)",
        lambda x: top(x, 5),
    ),
    "matmul": Case("product", {"x": "m, k", "z": "k, n"}, "x @ z", "y = MatMul(x, z)", np.matmul),
    "matmul by weights": Case(
        "product", {"x": "m, k", "W": "k, n"}, "x @ W", "y = MatMul(x, W)", np.matmul
    ),
    "one row by weights": Case(
        "product", {"x": "1, k", "W": "k, n"}, "x @ W", "y = MatMul(x, W)", np.matmul
    ),
    "conv 1x1": convolution("o, c, 1, 1", 0),
    "conv 3x3": convolution("o, c, 3, 3", 1),
    "conv 5x5, stride 2": convolution("o, c, 5, 5", 2, 2),
    "depthwise conv": convolution("c, 1, 3, 3", 1, groups="{c}"),
    "max pool": pool("max_pool2d", "MaxPool"),
    "average pool": pool("avg_pool2d", "AveragePool"),
    "resize": Case(
        "image",
        {"x": "1, c, h, w"},
        "R.image.resize2d(x, (2 * {h}, 2 * {w}))",
        's = Constant <value_floats=[1.0,1.0,2.0,2.0]> () y = Resize <mode="linear"> (x, , s)',
    ),
    "chain: relu(x * z + x)": Case(
        "rows",
        XZ,
        "R.nn.relu(x * z + x)",
        "a = Mul(x, z) b = Add(a, x) y = Relu(b)",
        lambda x, z: np.maximum(x * z + x, 0),
    ),
    "chain: gate": Case(
        "rows",
        XZ,
        "R.sigmoid(x) * x * z + z",
        "a = Sigmoid(x) b = Mul(a, x) c = Mul(b, z) y = Add(c, z)",
        lambda x, z: x / (1 + np.exp(-x)) * z + z,
    ),
    "chain: squared distance": Case(
        "rows",
        XZ,
        "R.sum(R.square(x - z), 1)",
        "a = Sub(x, z) b = Mul(a, a) i = Constant <value_ints=[1]> () "
        "y = ReduceSum <keepdims=0> (b, i)",
        lambda x, z: np.square(x - z).sum(1),
    ),
}
RANGES = {
    "rows": {
        "small": {"m": (8, 64), "n": (32, 256)},
        "large": {"m": (512, 2048), "n": (1024, 4096)},
    },
    "product": {
        "small": dict.fromkeys("mkn", (16, 96)),
        "large": dict.fromkeys("mkn", (384, 1536)),
    },
    "image": {
        "small": {"c": (8, 32), "o": (8, 32), "h": (8, 24), "w": (8, 24)},
        "large": {"c": (64, 192), "o": (64, 192), "h": (48, 112), "w": (48, 112)},
    },
}
STATE = {}


def draw_sizes(family, kind, random):
    """Small and large sizes are multiples of 8; awkward ones are odd, and lie between."""
    sizes = {}
    for name, (low, high) in RANGES[family]["large" if kind == "large" else "small"].items():
        if kind == "awkward":
            sizes[name] = int(random.integers(high, RANGES[family]["large"][name][0] + 32)) | 1
        else:
            sizes[name] = int(random.integers(low, high + 1)) // 8 * 8
    return sizes


def arrays_of(case, sizes):
    random, arrays = np.random.default_rng(0), {}
    for name, dims in case.inputs.items():
        shape = [sizes.get(dim.strip()) or int(dim) for dim in dims.split(",") if dim]
        is_index = name == "index"
        arrays[name] = (
            random.integers(0, shape[0], shape)
            if is_index
            else random.standard_normal(shape, np.float32)
        )
    return arrays, {name: array for name, array in arrays.items() if name.islower()}


def prepare_ours(name, sizes):
    import tvmscript

    case = CASES[name]
    arrays, inputs = arrays_of(case, sizes)
    params = ", ".join(f'{k}: R.Tensor({a.shape}, "{a.dtype}")' for k, a in inputs.items())
    constants = {k: tvmscript.relax.const(a) for k, a in arrays.items() if k not in inputs}
    text = f"@R.function\ndef main({params}):\n    return {case.relax.format(**sizes)}"
    main, args = (
        tvmscript.compile(tvmscript.script.from_source(text, constants), "c")["main"],
        inputs.values(),
    )
    STATE["run"] = lambda: main(*args)
    return fingerprint(main(*args).view())


def prepare_onnx(name, sizes, threads):
    import onnx
    import onnxruntime

    case = CASES[name]
    arrays, inputs = arrays_of(case, sizes)
    kinds = {"float32": "float", "int64": "int64"}
    params = ", ".join(f"{kinds[a.dtype.name]}{list(a.shape)} {k}" for k, a in inputs.items())
    result = "int64[] y" if name == "argmax" else "float[] y"
    graph = f"g ({params}) => ({result}) {{ {case.onnx.format(**sizes)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {graph}')
    for constant in arrays.keys() - inputs.keys():
        model.graph.initializer.append(onnx.numpy_helper.from_array(arrays[constant], constant))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    STATE["run"] = lambda: session.run(None, inputs)
    STATE["numpy"] = lambda: case.numpy(*arrays.values())
    return fingerprint(session.run(None, inputs)[0])


def fingerprint(array):
    flat = array.ravel()
    return flat[:: max(1, len(flat) // 200)].tolist()


harness.serve_if_asked(
    {
        "ours": prepare_ours,
        "onnx": prepare_onnx,
        "time": lambda which: harness.median_seconds(STATE[which], 0.05),
    }
)


def speed_up(us, peer, name, sizes, threads, rounds):
    """Over the faster of the two peers."""
    np.testing.assert_allclose(
        us("ours", name, sizes), peer("onnx", name, sizes, threads), 1e-3, 1e-2
    )
    timers = [lambda: us("time", "run"), lambda: peer("time", "run"), lambda: peer("time", "numpy")]
    ours, *theirs = harness.in_turns(timers if CASES[name].numpy else timers[:2], rounds)
    return f"{min(theirs) / ours:.2f} ({'x'.join(map(str, sizes.values()))})"


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    kinds, threads = ("small", "awkward", "large"), options.threads
    harness.heading("Speed-up (sizes)", *kinds)
    with (
        tempfile.TemporaryDirectory() as cache,
        harness.Side(
            sys.executable, __file__, OMP_NUM_THREADS=threads, TVMSCRIPT_CACHE=cache
        ) as us,
        harness.Side(options.peer, __file__, OMP_NUM_THREADS=threads) as peer,
    ):
        for name in options.names:
            random = np.random.default_rng([options.seed, list(CASES).index(name)])
            drawn = [draw_sizes(CASES[name].sizes, kind, random) for kind in kinds]
            harness.row(
                name, *(speed_up(us, peer, name, s, threads, options.rounds) for s in drawn)
            )


if __name__ == "__main__":
    main()
