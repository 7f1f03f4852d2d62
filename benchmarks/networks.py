"""Whole networks on the target "c" beside ONNX Runtime and OpenVINO, with equal threads.

A network is NAME.onnx, which is imported, with its inputs in NAME.inputs.npz. Or it is a dump,
NAME.tvmscript.txt, with a NAME.onnx of the same parameters for the peers, and NAME.params.json,
which says how to fill them.

With `--precision`, ours goes through `Quantize`, calibrated on its inputs, and OpenVINO picks its
own precision, which is bfloat16 where the processor has it. An error is the distance from ONNX
Runtime's results over their length.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import harness
import numpy as np

STATE = {}
NARROW = ("_int8", "_fp16")  # The names of networks that are not in float32 end so.


def load_arguments(stem):
    """The inputs, and the weights."""
    spec, random = json.loads(Path(f"{stem}.params.json").read_text()), np.random.default_rng(0)
    inputs, weights = [], []
    for param in spec["params"]:
        shape, fill = [spec["symbols"].get(dim, dim) for dim in param["shape"]], param["fill"]
        if fill["kind"] == "normal":
            array = random.standard_normal(shape, np.float32) * fill["std"]
        else:
            draw = random.uniform if fill["kind"] == "uniform" else random.integers
            array = draw(fill["low"], fill["high"], shape)
        (inputs if param["role"] == "input" else weights).append(array.astype(param["dtype"]))
    return inputs, weights


def is_dump(stem):
    return Path(f"{stem}.tvmscript.txt").exists()


def load_inputs(stem):
    if is_dump(stem):
        return load_arguments(stem)[0]
    return list(np.load(f"{stem}.inputs.npz").values())


def load_module(stem):
    import tvmscript

    if not is_dump(stem):
        return tvmscript.load(f"{stem}.onnx")
    inputs, weights = load_arguments(stem)
    module = tvmscript.script.from_source(Path(f"{stem}.tvmscript.txt").read_text())
    bound = dict(zip(module["main"].params[len(inputs) :], weights))
    return tvmscript.relax.transform.BindParams("main", bound)(module)


@contextmanager
def model_with_weights(stem):
    """The path of an ONNX file. Given bytes, a peer would keep them."""
    import onnx

    if not is_dump(stem):
        yield f"{stem}.onnx"
        return
    inputs, weights = load_arguments(stem)
    model = onnx.load(f"{stem}.onnx")
    for param, array in zip(model.graph.input[len(inputs) :], weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, param.name))
    del model.graph.input[len(inputs) :]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        yield file.name


def prepare_ours(stem, precision="float32"):
    """Gives the seconds to load and to compile, and the operations on floats of one call."""
    import tvmscript

    inputs, start = load_inputs(stem), time.perf_counter()
    module = load_module(stem)
    if precision != "float32":
        module = tvmscript.relax.transform.Quantize(precision, [inputs])(module)
    loaded = time.perf_counter()
    main = tvmscript.compile(module, "c")["main"]
    seconds = loaded - start, time.perf_counter() - loaded

    def run():
        results = main(*inputs)
        return (results[0] if isinstance(results, tuple) else results).view()

    STATE["run"] = run
    kernels = tvmscript.backend.profile(module, inputs, repeat=1)
    return *seconds, sum(kernel.operations for kernel in kernels)


def prepare_onnxruntime(stem, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    with model_with_weights(stem) as path:
        session = onnxruntime.InferenceSession(path, options)
    feed = {param.name: array for param, array in zip(session.get_inputs(), load_inputs(stem))}
    STATE["run"] = lambda: session.run(None, feed)[0]


def prepare_openvino(stem, threads, precision):
    """Whether it can run the network. Left alone, it would compute float32 in bfloat16."""
    import openvino

    options = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    if precision == "float32" and not stem.endswith(NARROW):
        options["INFERENCE_PRECISION_HINT"] = "f32"
    inputs = load_inputs(stem)
    try:
        with model_with_weights(stem) as path:
            request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
        STATE["run"] = lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]
        STATE["run"]()
    except RuntimeError:
        return False
    return True


def peak_gflops():
    """The rate of multiply-adds that touch no memory, in twelve chains on every thread."""
    import tvmscript

    steps, tasks = 1 << 20, tvmscript.runtime.num_threads()
    lanes = 16 if "avx512f" in Path("/proc/cpuinfo").read_text() else 8
    rows = [f"A[task, {chain * lanes}:{(chain + 1) * lanes}]" for chain in range(12)]
    lines = [
        "@T.prim_func",
        f"def spin(A: T.Buffer(({tasks}, {12 * lanes}))):",
        f" for task in T.parallel({tasks}):",
        f"  x: T.let[T.float32x{lanes}] = {rows[0]}",
        *(f"  s{at}: T.float32x{lanes} = {row}" for at, row in enumerate(rows)),
        f"  for step in range({steps}):",
        *(f"   s{at} = T.fma(s{at}, x, x)" for at in range(12)),
        *(f"  {row} = s{at}" for at, row in enumerate(rows)),
    ]
    spin = tvmscript.compile(tvmscript.script.from_source("\n".join(lines)), "c")
    zeros = np.zeros((tasks, 12 * lanes), np.float32)
    return steps * tasks * 12 * lanes * 2 / harness.median_seconds(lambda: spin(zeros), 0.3) / 1e9


def sample():
    flat = STATE["run"]().ravel()
    return flat[:: max(1, len(flat) // 1000)].tolist()


harness.serve_if_asked(
    {
        "ours": prepare_ours,
        "onnxruntime": prepare_onnxruntime,
        "openvino": prepare_openvino,
        "peak": peak_gflops,
        "sample": sample,
        "time": lambda: harness.median_seconds(STATE["run"], 0.4),
        "memory": harness.resident_megabytes,
    }
)


def compare(stem, peer, threads, precision, cache):
    settings = {"OMP_NUM_THREADS": threads, "TVMSCRIPT_CACHE": cache}
    with (
        harness.Side(sys.executable, __file__, **settings) as us,
        harness.Side(peer, __file__) as onnxruntime,
        harness.Side(peer, __file__) as openvino,
    ):
        loading, compiling, operations = us("ours", stem, precision)
        onnxruntime("onnxruntime", stem, threads)
        sides = [us, onnxruntime, *[openvino] * openvino("openvino", stem, threads, precision)]
        found, wanted, *others = (np.array(side("sample")) for side in sides)
        errors = [np.linalg.norm(x - wanted) / np.linalg.norm(wanted) for x in (found, *others)]
        if precision == "float32":
            # Deep int8 networks magnify each rounding, so the peers too may be far apart.
            allowed = max([0.05, *errors[1:]]) if stem.endswith(NARROW) else 1e-3
            assert errors[0] < allowed, f"{stem} is off by {errors[0]}"
        ours, *theirs = harness.in_turns([partial(side, "time") for side in sides], rounds=3)
        memory = f"{us('memory'):.0f} / {onnxruntime('memory'):.0f}"
        share = operations / ours / 1e9 / us("peak")
    ratios = [*(f"{each / ours:.2f}" for each in theirs), "fails"][:2]
    cells = f"{ours * 1e3:.2f}", *ratios, f"{share:.0%}", f"{loading:.2f}", f"{compiling:.1f}"
    harness.row(Path(stem).name, threads, *cells, memory, " / ".join(f"{e:.1e}" for e in errors))
    return theirs[0] / ours, min(theirs) / ours


def main():
    parser = harness.arguments(__doc__, "engines", "onnx, onnxruntime and openvino")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, len(os.sched_getaffinity(0))])
    parser.add_argument("--precision", choices=["bfloat16", "int8", "int4"], default="float32")
    options = parser.parse_args()
    names = options.names or sorted(
        path.stem
        for path in options.folder.glob("*.onnx")
        if options.precision == "float32" or not path.stem.endswith(NARROW)
    )
    harness.heading(
        "Network", "Threads", "Time (ms)", "Beside ONNX Runtime", "Beside OpenVINO",
        "Share of peak", "Load (s)", "Compile (s)", "Memory (MB), ours / ONNX Runtime's",
        "Error, ours / OpenVINO's",
    )  # fmt: skip
    means = []
    for threads in options.threads:
        with tempfile.TemporaryDirectory() as cache:
            ratios = [
                compare(str(options.folder / n), options.peer, threads, options.precision, cache)
                for n in names
            ]
        means.append((threads, *map(statistics.geometric_mean, zip(*ratios))))
    for threads, first, faster in means:
        print(f"\nThreads: {threads}. Geometric mean beside ONNX Runtime: {first:.2f}", end="; ")
        print(f"beside the faster peer: {faster:.2f}")


if __name__ == "__main__":
    main()
