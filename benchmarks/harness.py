"""What the benchmarks share: a process for each side, timed in turns, and Markdown tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

PEERS = Path(os.environ.get("TVMSCRIPT_PEERS", Path.home() / ".cache" / "tvmscript-peers"))
# Idle threads spin for a while before they sleep, and would slow the other side down.
SETTLING_SECONDS = 0.15


def arguments(description, peer="0.27", packages="apache-tvm 0.27, onnx and onnxruntime"):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--peer",
        type=Path,
        default=PEERS / peer / "bin" / "python",
        help=f"a Python that has {packages}",
    )
    return parser


class Side:
    """Another process that runs this script and calls its functions when asked."""

    def __init__(self, python, script, **environment):
        # These pin OpenBLAS to old kernels on some machines, which would flatter us.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        self.child = subprocess.Popen(
            [str(python), str(script), "--serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=inherited | {key: str(value) for key, value in environment.items()},
        )

    def __call__(self, function, *args):
        print(json.dumps([function, args]), file=self.child.stdin, flush=True)
        return json.loads(self.child.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.stdin.close()
        self.child.wait()


def serve_if_asked(functions):
    if sys.argv[1:] == ["--serve"]:
        for line in sys.stdin:
            name, args = json.loads(line)
            print(json.dumps(functions[name](*args)), flush=True)
        sys.exit()


def median_seconds(run, duration):
    """The median time of `run()`, over calls that take about `duration` in all."""
    run()
    times, deadline = [], time.perf_counter() + duration
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_turns(timers, rounds):
    """The median of what each of `timers` gives, when they take turns."""
    results = [[] for _ in timers]
    for _ in range(rounds):
        for timer, found in zip(timers, results):
            time.sleep(SETTLING_SECONDS)
            found.append(timer())
    return [statistics.median(found) for found in results]


def resident_megabytes():
    import ctypes
    import gc

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def heading(*columns):
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
