"""Whole networks on the target "c" beside ONNX Runtime: float32, weights bound, equal threads.

A network is three files in the folder: NAME.tvmscript.txt, NAME.onnx with the same parameters, and
NAME.params.json, which says how to fill them.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np

STATE = {}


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


def prepare_ours(stem):
    import tvmscript

    inputs, weights = load_arguments(stem)
    module = tvmscript.script.from_source(Path(f"{stem}.tvmscript.txt").read_text())
    bound = dict(zip(module["main"].params[len(inputs) :], weights))
    start = time.perf_counter()
    module = tvmscript.relax.transform.BindParams("main", bound)(module)
    main = tvmscript.compile(module, "c")["main"]
    seconds = time.perf_counter() - start
    STATE["run"] = lambda: main(*inputs).view()
    kernels = tvmscript.backend.profile(module, inputs, repeat=1)
    return seconds, sum(kernel.operations for kernel in kernels)


def prepare_peer(stem, threads):
    import onnx
    import onnxruntime

    inputs, weights = load_arguments(stem)
    model = onnx.load(f"{stem}.onnx")
    for param, array in zip(model.graph.input[len(inputs) :], weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, param.name))
    del model.graph.input[len(inputs) :]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    with tempfile.NamedTemporaryFile() as file:  # Given bytes, a session would keep them.
        onnx.save(model, file.name)
        session = onnxruntime.InferenceSession(file.name, options)
    feed = {param.name: array for param, array in zip(model.graph.input, inputs)}
    STATE["run"] = lambda: session.run(None, feed)[0]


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
        "peer": prepare_peer,
        "peak": peak_gflops,
        "sample": sample,
        "time": lambda: harness.median_seconds(STATE["run"], 0.4),
        "memory": harness.resident_megabytes,
    }
)


def compare(stem, peer, threads, cache):
    settings = {"OMP_NUM_THREADS": threads, "TVMSCRIPT_CACHE": cache}
    with (
        harness.Side(sys.executable, __file__, **settings) as us,
        harness.Side(peer, __file__) as it,
    ):
        compiling, operations = us("ours", stem)
        it("peer", stem, threads)
        np.testing.assert_allclose(us("sample"), it("sample"), atol=1e-3)
        ours, theirs = harness.in_turns([lambda: us("time"), lambda: it("time")], rounds=5)
        memory = f"{us('memory'):.0f} / {it('memory'):.0f}"
        share = operations / ours / 1e9 / us("peak")
    cells = f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}", f"{share:.0%}"
    harness.row(Path(stem).name, threads, *cells, f"{compiling:.1f}", memory)
    return theirs / ours


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, len(os.sched_getaffinity(0))])
    options = parser.parse_args()
    names = options.names or sorted(path.stem for path in options.folder.glob("*.onnx"))
    harness.heading(
        "Network", "Threads", "tvmscript (ms)", "ONNX Runtime (ms)", "Speed-up", "Share of peak",
        "Compile (s)", "Memory (MB), ours / its",
    )  # fmt: skip
    for threads in options.threads:
        with tempfile.TemporaryDirectory() as cache:
            ratios = [compare(str(options.folder / n), options.peer, threads, cache) for n in names]
        mean = f"{statistics.geometric_mean(ratios):.2f}"
        harness.row("**geometric mean**", threads, "", "", f"**{mean}**", "", "", "")


if __name__ == "__main__":
    main()
