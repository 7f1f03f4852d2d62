"""Compile every function in a corpus of dumps for both targets, and compare them on random inputs.

    python benchmarks/agreement.py CORPUS.jsonl[.xz] [--kind relax|tir] [--every N] [--ids ID ...]

The corpus has one JSON object a line, with an `id` and a `source`. Each function runs in a process
of its own, so that a crash or an endless loop is counted like any other outcome.
"""

import argparse
import collections
import json
import lzma
import math
import multiprocessing
import os
import re

import numpy as np

import tvmscript
import tvmscript.backend.c.program  # Loaded once, for all the processes.
import tvmscript.backend.cpu.library
import tvmscript.backend.cpu.schedule
import tvmscript.runtime.module
from tvmscript import ir, relax, tir
from tvmscript.interpreter import stack
from tvmscript.interpreter.values import imported
from tvmscript.ir.traversal import walk
from tvmscript.tools import Entry
from tvmscript.transform import DeadCodeElimination

GPU_ONLY = "thread_allreduce|storage_sync|warp|mma|matrix|fragment|ptx|cuda|llvm"
MOST_ELEMENTS = 1 << 20
TOLERANCES = {"float64": 1e-8, "float32": 1e-3, "float16": 1e-2}


def only(module, name):
    """`module` with `name` as its one public function, and without what that does not call."""
    module = module.clone()
    for other, function in list(module.definitions.items()):
        if not isinstance(function, relax.ExternFunc):
            hidden = function.without_attr("global_symbol")
            module[other] = hidden.with_attr("global_symbol", name) if other == name else hidden
    return DeadCodeElimination([name])(module)


def reason_to_skip(module):
    for part in walk(list(module.definitions.values())):
        name = part.name if isinstance(part, ir.Op) else ""
        if isinstance(part, relax.ExternFunc) or re.search("extern|packed|py_func", name):
            return "calls something external"
        is_shaped = isinstance(part, relax.TensorType | relax.ShapeType)
        if is_shaped and (part.ndim == -1 or getattr(part, "dtype", "") is None):
            return "has an unknown dtype or rank"
        if re.match(r"relax\.(ccl|dist)\.", name) or type(part).__name__ == "DTensorType":
            return "needs several machines"
        if re.search(GPU_ONLY, name) or getattr(part, "thread_tag", None):
            return "is for a GPU"
    return None


def is_large(module):
    parts = walk(list(module.definitions.values()))
    types = (part for part in parts if isinstance(part, ir.Type))
    shapes = (getattr(ty, "dims", None) or getattr(ty, "shape", None) for ty in types)
    return any(
        math.prod(n if type(n) is int else getattr(n, "value", 16) for n in shape) > MOST_ELEMENTS
        for shape in shapes
        if type(shape) is tuple
    )


def agree(a, b):
    if isinstance(a, tuple):
        return isinstance(b, tuple) and len(a) == len(b) and all(map(agree, a, b))
    if not isinstance(a, np.ndarray):
        return callable(a) or a == b or math.isclose(a, b, rel_tol=1e-5)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.dtype.kind in "biu":
        return np.array_equal(a, b)
    tolerance, wide = TOLERANCES.get(a.dtype.name, 0.13), a.astype("float64")
    scale = np.abs(wide[np.isfinite(wide)]).max(initial=1)
    return np.allclose(wide, b.astype("float64"), tolerance, tolerance * scale, equal_nan=True)


def described(error):
    return f"{type(error).__name__}: {re.sub(r'[0-9]+', 'N', str(error).strip()[:110])}"


def result_of(built, entry):
    args = entry.arguments(bound=False)
    try:
        value = built[entry.name](*args)
    except Exception as error:
        return error
    return imported((value, *(a for a, p in zip(args, entry.params) if p in entry.outputs)))


def outcome(module, name):
    if reason := reason_to_skip(module):
        return f"skipped: {reason}"
    try:
        built = [tvmscript.compile(module, target) for target in ("numpy", "c")]
    except Exception as error:
        return f"does not compile: {described(error)}"
    if is_large(module):
        return "compiles: too large to run"
    try:
        entry = Entry(module, name)
        entry.values |= {p: np.ones(2) for p in entry.params if isinstance(p.ty, relax.AnyType)}
        entry.randomize()
        entry.arguments(bound=False)
    except Exception:
        return "compiles: its types do not say what to pass"
    wanted, found = (result_of(each, entry) for each in built)
    failures = [each for each in (wanted, found) if isinstance(each, Exception)]
    if not failures:
        return "agrees" if agree(wanted, found) else "DIFFERS"
    if type(wanted) is type(found):
        return f"both raise {type(found).__name__}"
    return f"DIFFERS: {'numpy' if failures[0] is wanted else 'c'} raises {described(failures[0])}"


def report(pipe, module, name):
    stack.MOST_NESTED_CALLS = 1000  # Some never end.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Some of them print.
    pipe.send(outcome(module, name))


def isolated(module, name, seconds):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=report, args=(theirs, module, name))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(seconds) else "out of time"
    except EOFError:
        return "CRASHES"
    finally:
        process.kill()
        process.join()


def functions(path, kind, ids):
    """Each different function, with all that it calls."""
    seen = set()
    with (lzma.open if path.endswith(".xz") else open)(path, "rt", encoding="utf-8") as lines:
        cases = [case for case in map(json.loads, lines) if not ids or case["id"] in ids]
    for case in cases:
        try:
            parsed = tvmscript.script.from_source(case["source"])
        except tvmscript.ScriptError:
            continue
        module = parsed if isinstance(parsed, ir.IRModule) else ir.IRModule.from_expr(parsed)
        for name, function in module.definitions.items():
            if isinstance(function, kind):
                alone = only(module, name)
                if (key := ir.structural_hash(alone)) not in seen:
                    seen.add(key)
                    yield f"{case['id']}:{name}", alone, name


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus")
    parser.add_argument("--kind", choices=["relax", "tir"], default="relax")
    parser.add_argument("--every", type=int, default=1, help="take one function of this many")
    parser.add_argument("--first", type=int, default=0, help="which one of those")
    parser.add_argument("--ids", nargs="*")
    parser.add_argument("--seconds", type=float, default=30, help="for each function")
    parser.add_argument("--verbose", action="store_true", help="list each function as it ends")
    options = parser.parse_args()
    kind = relax.Function if options.kind == "relax" else tir.PrimFunc
    groups = collections.defaultdict(list)
    tvmscript.compile(tir.PrimFunc([], tir.Evaluate(0)), "c")
    for number, (label, module, name) in enumerate(functions(options.corpus, kind, options.ids)):
        if number % options.every == options.first:
            groups[found := isolated(module, name, options.seconds)].append(label)
            if options.verbose:
                print(label, found, flush=True)
    for found, labels in sorted(groups.items(), key=lambda group: -len(group[1])):
        print(f"{len(labels):5}  {found}  ({' '.join(labels[:3])})")


if __name__ == "__main__":
    main()
