"""A hunt for slow paths: layers drawn at random, on the target "c" beside ONNX Runtime.

Each is compiled for its own sizes and for any. The time is that of a call from Python.
"""

import os
import statistics
import sys
import tempfile
from itertools import count, product
from random import Random

import harness
import numpy as np
from layers import DRAWS

STATE = {}
SHORTEST = 50e-6  # Seconds. Below it the call itself is most of the time.


def drawn(family, seed):
    layers = (DRAWS[family](Random(f"{family} {seed} {attempt}")) for attempt in count())
    return next(layer for layer in layers if not layer.is_too_large)


def fingerprint(array):
    flat = array.ravel()
    return flat[:: max(1, len(flat) // 200)].tolist()


def prepare_ours(family, seed, is_symbolic):
    import tvmscript
    from tvmscript.relax.frontend.onnx import from_onnx

    layer = drawn(family, seed)
    main = tvmscript.compile(from_onnx(layer.model(is_symbolic)), "c")["main"]
    args = layer.inputs().values()
    STATE[is_symbolic] = lambda: main(*args)
    return fingerprint(main(*args).numpy())


def prepare_peer(family, seed, threads):
    import onnxruntime

    layer, options = drawn(family, seed), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(layer.model(False).SerializeToString(), options)
    inputs = layer.inputs()
    STATE[False] = lambda: session.run(None, inputs)
    return fingerprint(session.run(None, inputs)[0])


harness.serve_if_asked(
    {
        "ours": prepare_ours,
        "peer": prepare_peer,
        "time": lambda is_symbolic: harness.median_seconds(STATE[is_symbolic], 0.03),
    }
)


def seconds(us, peer, family, seed, options):
    """The peer's, ours for fixed sizes, and ours for symbolic ones."""
    wanted = np.array(peer("peer", family, seed, options.threads))
    for is_symbolic in False, True:
        found = us("ours", family, seed, is_symbolic)
        np.testing.assert_allclose(found, wanted, 1e-3, 1e-4 * np.abs(wanted).max())
    timers = [lambda: peer("time", False), lambda: us("time", False), lambda: us("time", True)]
    return harness.in_turns(timers, options.rounds)


def summarise(name, times):
    fixed, costs = [theirs / ours for theirs, ours, _ in times], [b / a for _, a, b in times]
    figures = statistics.geometric_mean(fixed), min(fixed), statistics.geometric_mean(costs)
    slow = sum(ratio < 0.8 for ratio in fixed)
    harness.row(name, len(times), slow, *(f"{each:.2f}" for each in (*figures, max(costs))))


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("families", nargs="*", default=list(DRAWS))
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--count", type=int, default=8, help="of layers in each family")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    seeds, found = range(options.seed, options.seed + options.count), {}
    harness.heading("Layer", "Seed", "ONNX Runtime (ms)", "Speed-up", "With symbolic sizes", "")
    with (
        tempfile.TemporaryDirectory() as cache,
        harness.Side(
            sys.executable, __file__, OMP_NUM_THREADS=options.threads, TVMSCRIPT_CACHE=cache
        ) as us,
        harness.Side(options.peer, __file__) as peer,
    ):
        for family, seed in product(options.families, seeds):
            theirs, *ours = times = seconds(us, peer, family, seed, options)
            if max(times[:2]) > SHORTEST:
                found.setdefault(family, []).append(times)
                ratios = (f"{theirs / each:.2f}" for each in ours)
                harness.row(family, seed, f"{theirs * 1e3:.2f}", *ratios, drawn(family, seed))
    print()
    harness.heading("Family", "Layers", "Under 0.8", "Mean", "Worst", "Symbolic cost", "Its worst")
    for family, times in found.items():
        summarise(family, times)
    summarise("all", [each for times in found.values() for each in times])


if __name__ == "__main__":
    main()
