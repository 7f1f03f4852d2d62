"""How soon a model is ready to run, and the memory that it takes, beside ONNX Runtime.

    python benchmarks/startup.py FOLDER [NAME...]

FOLDER has NAME.onnx and NAME.inputs.npz. Each figure is from a process of its own: the first finds
the caches empty, and the second finds what the first left. Ready is the seconds from before the
engine's import until it can be called. Memory is resident MiB after two runs, with only the
function kept, and the most that the process ever had. It needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def on_tvmscript(path, inputs):
    import tvmscript

    main = tvmscript.compile(tvmscript.load(path), "c")["main"]
    return lambda: main(*inputs)


def on_onnxruntime(path, inputs):
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(path)
    named = {entry.name: value for entry, value in zip(session.get_inputs(), inputs)}
    return lambda: session.run(None, named)


def report(engine, path):
    inputs = list(np.load(Path(path).with_suffix(".inputs.npz")).values())
    start = time.perf_counter()
    call = {"tvmscript": on_tvmscript, "onnxruntime": on_onnxruntime}[engine](path, inputs)
    ready = time.perf_counter() - start
    for _ in range(2):
        call()
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    print(f"{ready:6.2f} s {int(status['VmRSS']) >> 10:5} {int(status['VmHWM']) >> 10:5}")


def measured(engine, path, cache, bytecode):
    settings = {"TVMSCRIPT_CACHE": cache, "PYTHONPYCACHEPREFIX": bytecode}
    settings |= {"PYTHONDONTWRITEBYTECODE": ""}  # An installed package has its bytecode.
    command = [sys.executable, __file__, "--report", engine, str(path)]
    return subprocess.check_output(command, env=os.environ | settings, text=True).rstrip()


def main():
    if sys.argv[1:2] == ["--report"]:
        return report(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    named = [args.folder / f"{name}.onnx" for name in args.names]
    paths = named or sorted(args.folder.glob("*.onnx"))
    with tempfile.TemporaryDirectory() as bytecode:

        def row(path):
            with tempfile.TemporaryDirectory() as cache:
                engines = ("tvmscript", "tvmscript", "onnxruntime")
                return [measured(engine, path, cache, bytecode) for engine in engines]

        row(min(paths, key=os.path.getsize))  # It writes the bytecode.
        titles = ("first process", "second process", "ONNX Runtime")
        print(f"{'':18}", *(f"{title:>20}" for title in titles), sep="   ")
        print(f"{'':18}", *["   ready   MiB  most"] * len(titles), sep="   ")
        for path in paths:
            print(f"{path.stem:18}", *row(path), sep="   ", flush=True)


if __name__ == "__main__":
    main()
