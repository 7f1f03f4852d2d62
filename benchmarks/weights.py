"""Dumps with real weights: inline beside TVM, and in a weights file.

    python benchmarks/weights.py --tvm PATH/TO/TVM/bin/python

Each figure is the best of three runs, each in a fresh process. Both packages load the text that
TVM printed, and each loads its own too.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RUNS, WIDTH = 3, 512


def model(package: Any, megabytes: int) -> Any:
    """A chain of products with square float32 constants, of one megabyte each."""
    import numpy as np

    relax, random = package.relax, np.random.default_rng(0)
    x = relax.Var("x", relax.TensorType((1, WIDTH), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        for _ in range(megabytes):
            weight = relax.const(random.random((WIDTH, WIDTH), "float32"))
            x = builder.emit(relax.op.matmul(x, weight))
        builder.emit_func_output(x)
    return builder.get()


def timed(action: Callable[[], Any]) -> tuple[dict[str, float], Any]:
    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before, start = peak(), time.perf_counter()
    result = action()
    return {"seconds": time.perf_counter() - start, "more_megabytes": peak() - before}, result


def work(name: str, job: str, path: str, megabytes: str) -> dict[str, float]:
    package = importlib.import_module(name)
    for part in ("relax", "script"):
        importlib.import_module(f"{name}.{part}")
    if job == "parse":
        text = Path(path).read_text()
        return timed(lambda: package.script.from_source(text))[0]
    if job == "open":
        return timed(lambda: package.load(path))[0]
    if job == "verify":
        return timed(lambda: package.load(path, verify=True))[0]
    if job == "save again":
        return timed(lambda: package.save(package.load(path), path))[0]
    module = model(package, int(megabytes))
    if job == "save":
        return timed(lambda: package.save(module, path))[0]
    figures, text = timed(lambda: module.script(show_meta=True))
    Path(path).write_text(text)
    return figures


def evict(folder: Path) -> None:
    """Have the system forget the files, so that opening one starts from the disk."""
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def best(python: str, name: str, job: str, path: Path, megabytes: int = 0) -> dict[str, float]:
    runs = []
    for _ in range(RUNS):
        evict(path.parent)
        command = [python, __file__, "--work", name, job, str(path), str(megabytes)]
        runs.append(json.loads(subprocess.check_output(command)))
    return min(runs, key=lambda run: run["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tvm", help="a Python that has TVM 0.27")
    parser.add_argument("--inline", type=int, default=50, help="megabytes in the text")
    parser.add_argument("--file", type=int, default=1024, help="megabytes in the weights file")
    parser.add_argument("--work", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return print(json.dumps(work(*options.work)))
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs, saved = (Path(folder, name) for name in ("ours.py", "tvm.txt", "saved.py"))
        rows = [("print", "print", ours), ("load own text", "parse", ours)]
        rows += [("load TVM's text", "parse", theirs)] if options.tvm else []
        peer: dict[str, float] = {}
        for label, job, path in rows:
            seconds = best(sys.executable, "tvmscript", job, path, options.inline)["seconds"]
            line = f"{options.inline} MB inline, {label:16} {seconds:6.3f} s"
            if options.tvm:
                if job not in peer:
                    peer[job] = best(options.tvm, "tvm", job, theirs, options.inline)["seconds"]
                line += f"   TVM {peer[job]:6.3f} s   {peer[job] / seconds:5.1f} times as fast"
            print(line, flush=True)
        for job in ("save", "open", "verify", "save again") if options.file else ():
            run = best(sys.executable, "tvmscript", job, saved, options.file)
            growth = f"peak memory grew by {run['more_megabytes']:.0f} MB"
            print(f"{options.file} MB in a file, {job:11} {run['seconds']:6.3f} s   {growth}")


if __name__ == "__main__":
    main()
