"""Look for faults in Apache TVM with generated modules, and cut each kind down to a few lines.

python examples/find_tvm_faults.py PYTHON_WITH_TVM [COUNT]
"""

import pickle
import re
import subprocess
import sys

import numpy as np
from hypothesis import HealthCheck, given, settings

from tvmscript import tools
from tvmscript.testing import strategies

# This runs in the other interpreter, and answers each module with its results or its fault.
WORKER = """
import os, pickle, sys
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
import tvm

def flat(value):
    if hasattr(value, "numpy"):
        return [value.numpy()]
    return [part for item in value for part in flat(item)] if hasattr(value, "__len__") else [value]

while True:
    text, args = pickle.load(sys.stdin.buffer)
    try:
        stage = "parsing"
        module = tvm.script.from_source(text)
        stage = "its own round trip"
        again = tvm.script.from_source(module.script(show_meta=True))
        tvm.ir.assert_structural_equal(module, again)
        stage = "compiling"
        machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        stage = "running"
        args = [tvm.runtime.tensor(arg) if hasattr(arg, "shape") else arg for arg in args]
        answer = flat(machine["main"](*args))
    except Exception as error:
        answer = f"{stage}: {type(error).__name__}: {str(error).strip().splitlines()[0]}"
    pickle.dump(answer, answers)
    answers.flush()
"""


class Tvm:
    def __init__(self, python):
        self.command, self.process = [python, "-c", WORKER], None

    def run(self, module, args):
        if self.process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL, **pipes)
        pickle.dump((module.script(show_meta=True), args), self.process.stdin)
        self.process.stdin.flush()
        try:
            return pickle.load(self.process.stdout)
        except EOFError:
            status, self.process = self.process.wait(), None
            return f"the process ends with the status {status}"

    def fault(self, module):
        """What TVM does wrong with `module`, without the details that reducing it changes."""
        try:
            entry = tools.Entry(module, "main")
            entry.randomize()
            wanted = tools.run(entry, "numpy").results.values()
        except (ValueError, RuntimeError):
            return None  # A cut has left the module without a meaning.
        found = self.run(module, entry.arguments(bound=False))
        if isinstance(found, str):
            return re.sub(r"\b[a-z]{1,2}\d+\b|\d\d+", "_", found)[:110]
        for ours, theirs in zip(wanted, found):
            if hasattr(theirs, "shape") and not agree(np.asarray(ours), theirs):
                return "a different result"
        return None


def agree(ours, theirs):
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0.02, 0.02, equal_nan=True)


def main(python, count="100"):
    tvm, faults, tried = Tvm(python), {}, []

    @settings(
        max_examples=int(count), derandomize=True, deadline=None, suppress_health_check=HealthCheck
    )
    @given(strategies.modules(max_statements=3))
    def explore(module):
        tried.append(module)
        if fault := tvm.fault(module):
            faults.setdefault(fault, []).append(module)

    explore()
    print(f"{sum(map(len, faults.values()))} of {len(tried)} modules show a fault", flush=True)
    for fault, modules in faults.items():
        small = tools.reduce(modules[0], lambda each, fault=fault: tvm.fault(each) == fault)
        code = [line for line in small.script().splitlines() if line and line[0] != "#"]
        print(f"\n## {fault} ({len(modules)} times)", *code, sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
