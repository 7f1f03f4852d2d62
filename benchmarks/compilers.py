"""Whole networks as each C compiler builds them, beside the first one.

The folder is that of networks.py. For example:

    python benchmarks/compilers.py FOLDER --compilers gcc-12 gcc-11 clang
"""

import argparse
import statistics
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import harness
import numpy as np


def compare(stem, compilers, threads, rounds):
    """Each compiler's time for one call, over the first one's."""
    script = Path(__file__).with_name("networks.py")
    with ExitStack() as stack:
        sides = [
            stack.enter_context(harness.Side(sys.executable, script, CC=c, OMP_NUM_THREADS=threads))
            for c in compilers
        ]
        for side in sides:
            side("ours", str(stem))
            np.testing.assert_allclose(side("sample"), sides[0]("sample"), atol=1e-3)
        first, *others = harness.in_turns([partial(side, "time") for side in sides], rounds)
    ratios = [seconds / first for seconds in others]
    harness.row(stem.name, f"{first * 1e3:.2f}", *(f"{ratio:.2f}" for ratio in ratios))
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--compilers", nargs="+", default=["gcc-12", "gcc-11", "clang"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = options.names or sorted(path.stem for path in options.folder.glob("*.onnx"))
    first, *others = options.compilers
    harness.heading("Network", f"{first} (ms)", *(f"{other} / {first}" for other in others))
    rows = [
        compare(options.folder / name, options.compilers, options.threads, options.rounds)
        for name in names
    ]
    means = (f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*rows))
    harness.row("**geometric mean**", "", *means)


if __name__ == "__main__":
    main()
