"""Each feature through each interface beside TVM, and how its cost grows with the input.

Times are processor time, a C compiler's included. Beside TVM a step is cold: it runs once, in a
process that has only imported the package and taken the steps before it. A cell has our
milliseconds and, in brackets, TVM's time over ours. `--tables summary` gives only those ratios,
as means over the dumps.
"""

import compileall
import gc
import importlib
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import builders
import harness
from inputs import GENERATORS, chain

FRONT_END = ["parse", "script", "reparse", "equal", "hash", "save", "load"]
# Each of these works on the result of the one before it.
LOWERING = ["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]
GRAPH_PASSES = [
    "BindParams", "BindSymbolicVars", "CanonicalizeBindings", "DeadCodeElimination",
    "DecomposeOpsForInference", "EliminateCommonSubexpr", "FoldConstant", "LambdaLift", "Normalize",
    "ToNonDataflow",
]  # fmt: skip
PASSES = GRAPH_PASSES + LOWERING
COMMANDS = [
    "check {file}", "fmt --check {file}", "convert {file} --to 0.25 -o {out}.py",
    "roundtrip {file}", "info {file}", "diff {file} {file}", "graph {file} -o {out}.svg",
    "lower {file} -o {out}.py", "compile {file} -o {out}.so", "run {file} --random-inputs",
]  # fmt: skip
SMALL, LARGE = 100, 1000


def processor_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(run):
    gc.collect()
    start = processor_seconds()
    run()
    return processor_seconds() - start


def peak_bytes(run):
    gc.collect()  # It empties Python's lists of free objects, which would hide a small run's needs.
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


class Steps:
    """The steps on one text, for the package `root`. Each method gives the function to measure."""

    def __init__(self, root, text, folder):
        for name in ("script", "relax", "relax.transform"):
            importlib.import_module(f"{root}.{name}")
        self.tvm, self.is_ours = sys.modules[root], root == "tvmscript"
        self.oracle = self.tvm.ir if self.is_ours else sys.modules["tvm_ffi"]
        self.text, self.path, self.made = text, Path(folder, "dump.py"), {}

    def measure(self, name, meter):
        step, *arguments = name.split()
        run = self.apply_pass(name) if name in PASSES else getattr(self, step)(*arguments)
        self.made.pop(name, None)
        return meter(lambda: self.made.update({name: run()}))

    def parse(self):
        return lambda: self.tvm.script.from_source(self.text)

    def decorators(self):
        root = self.tvm.__name__
        code = re.sub(r"(?m)^# (from (?:typing|tvm.script) import)", r"\1", self.text)
        self.path.write_text(f"import {root} as tvm\n{code.replace('from tvm.', f'from {root}.')}")
        return lambda: importlib.import_module("dump")

    def script(self):
        return lambda: self.made["parse"].script(show_meta=True)

    def reparse(self):
        return lambda: self.tvm.script.from_source(self.made["script"])

    def equal(self):
        return lambda: self.oracle.structural_equal(self.made["parse"], self.made["reparse"])

    def hash(self):
        return lambda: self.oracle.structural_hash(self.made["parse"])

    def save(self):
        """TVM's way to keep a module is its JSON, which only the same release reads."""
        if self.is_ours:
            return lambda: self.tvm.save(self.made["parse"], self.path)
        return lambda: self.path.write_text(self.tvm.ir.save_json(self.made["parse"]))

    def load(self):
        if self.is_ours:
            return lambda: self.tvm.load(self.path)
        return lambda: self.tvm.ir.load_json(self.path.read_text())

    def build(self, network="chain"):
        """A network with as many bindings as the text has lines."""
        size = self.text.count("\n")
        return lambda: builders.build(self.tvm.relax, network, size)

    def apply_pass(self, name):
        before = LOWERING[LOWERING.index(name) - 1] if name in LOWERING[1:] else "parse"
        module, arguments = self.made[before], ()
        if name == "BindParams":
            import numpy as np

            weights = module["main"].params[int(module["main"].attrs.get("num_input", 1)) :]
            zeros = {w: np.zeros([*map(int, w.ty.shape)], str(w.ty.dtype)) for w in weights}
            arguments = "main", {w: self.tvm.relax.const(array) for w, array in zeros.items()}
        elif name == "BindSymbolicVars":
            symbols = self.tvm.relax.analysis.defined_symbolic_vars(module["main"])
            arguments = (dict.fromkeys(symbols, 16),)
        return lambda: getattr(self.tvm.relax.transform, name)(*arguments)(module)

    def compile(self):
        os.environ["TVMSCRIPT_CACHE"] = tempfile.mkdtemp(dir=self.path.parent)
        return lambda: self.tvm.compile(self.made["parse"], "llvm").jit()


def cold_seconds(root, text, names):
    """The time of each step, or None where TVM fails."""
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        sys.path.append(folder)
        steps = Steps(root, text, folder)
        for name in names:
            try:
                times[name] = steps.measure(name, seconds)
            except Exception:
                if steps.is_ours:
                    raise
                times[name] = None
    return times


def growth(kind, size, names, rounds):
    """For each step, the time and Python's peak memory at ten times `size` over those at `size`."""
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        few = Steps("tvmscript", GENERATORS[kind](size), small)
        many = Steps("tvmscript", GENERATORS[kind](10 * size), large)
        ratios = {}
        for name in names:
            few.measure(name, seconds)  # Loads the code, a fixed cost that would flatter the ratio.
            times = [
                min(each.measure(name, seconds) for _ in range(rounds)) for each in (many, few)
            ]
            peaks = [each.measure(name, peak_bytes) for each in (many, few)]
            ratios[name] = [more / less for more, less in (times, peaks)]
    return ratios


def long_chain(size):
    """Seconds for a whole round trip, and the megabytes that the process had at most."""
    times = cold_seconds("tvmscript", chain(size), FRONT_END[:4])
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return sum(times.values()), int(peak) / 1024


harness.serve_if_asked({"cold": cold_seconds, "growth": growth, "chain": long_chain})


def in_fresh_process(python, function, *args):
    with harness.Side(python, __file__, OMP_NUM_THREADS=1) as side:
        return side(function, *args)


def side_by_side(options, text, names):
    """For each step, our least time and TVM's."""
    sides = []
    for python, root in (sys.executable, "tvmscript"), (options.peer, "tvm"):
        runs = [in_fresh_process(python, "cold", root, text, names) for _ in range(options.rounds)]
        sides.append([runs[0][name] and min(run[name] for run in runs) for name in names])
    return dict(zip(names, zip(*sides)))


def cell(ours, theirs):
    return f"{ours * 1e3:.1f} ({f'{theirs / ours:.2f}' if theirs else 'TVM fails'})"


def has_relax_main(text):
    return re.search(r"@R.function.*\s+def main", text) is not None


def has_tir(text):
    return "T.prim_func" in text


def mean_ratio(pairs):
    """The geometric mean of TVM's time over ours, where TVM does not fail."""
    ratios = [theirs / ours for ours, theirs in pairs if theirs]
    return f"{statistics.geometric_mean(ratios):.2f}" if ratios else "TVM fails"


def front_end(options, dumps, generated):
    columns = ["parse", "decorators", "script", "round trip", "equal", "hash", "save", "load"]
    harness.heading("Input", "Lines", *columns)
    measured = {}
    for name, text in (dumps | generated).items():
        times = side_by_side(options, text, FRONT_END) | side_by_side(options, text, ["decorators"])
        trip = zip(*(times[step] for step in FRONT_END[:4]))
        times["round trip"] = [sum(side) if all(side) else None for side in trip]
        harness.row(name, text.count("\n"), *(cell(*times[column]) for column in columns))
        measured[name] = times
    for label, is_lowered in ("Relax dumps", False), ("lowered dumps", True):
        chosen = [measured[name] for name, text in dumps.items() if has_tir(text) == is_lowered]
        if chosen:
            means = (mean_ratio([times[column] for times in chosen]) for column in columns)
            harness.row(f"**geometric mean, {len(chosen)} {label}**", "", *means)


def building_times(options, size):
    """For each network, our time and TVM's."""
    steps = {network: f"build {network}" for network in builders.NETWORKS}
    return {name: side_by_side(options, chain(size), [step])[step] for name, step in steps.items()}


def builder(options, dumps, generated):
    harness.heading("BlockBuilder, bindings", *builders.NETWORKS)
    for size in SMALL, LARGE, 10 * LARGE:
        harness.row(size, *(cell(*pair) for pair in building_times(options, size).values()))


def mean_and_worst(pairs):
    ratios = [theirs / ours for ours, theirs in pairs if theirs]
    return (mean_ratio(pairs), f"{min(ratios):.2f}") if ratios else ("", "")


def summary(options, dumps, generated):
    """The passes get a process of their own, so that they find nothing warm but the parser."""
    graphs = [text for text in dumps.values() if not has_tir(text)]
    lowered = [text for text in dumps.values() if has_tir(text)]
    groups = [[side_by_side(options, t, FRONT_END) for t in texts] for texts in (graphs, lowered)]
    harness.heading("Step", f"Relax, {len(graphs)} dumps", "Worst", f"TIR, {len(lowered)}", "Worst")
    for step in "parse", "script", "equal", "hash", "save", "load":
        pairs = ([times[step] for times in group] for group in groups)
        harness.row(step, *(each for group in pairs for each in mean_and_worst(group)))
    built = mean_and_worst(building_times(options, LARGE).values())
    harness.row(f"BlockBuilder, {len(builders.NETWORKS)} networks", *built, "", "")
    print()
    measured = [side_by_side(options, text, ["parse", *PASSES]) for text in graphs]
    harness.heading("Pass", "Geometric mean", "Worst")
    for step in PASSES:
        harness.row(step, *mean_and_worst([times[step] for times in measured]))


def passes(options, dumps, generated):
    texts = {name: text for name, text in dumps.items() if not has_tir(text)}
    chosen = [name for name in generated if name.endswith(f" {SMALL}") or name.startswith("chain")]
    texts |= {name: generated[name] for name in chosen if has_relax_main(generated[name])}
    times = {name: side_by_side(options, text, ["parse", *PASSES]) for name, text in texts.items()}
    harness.heading("Pass", "Geometric mean, dumps", "Generated", "Worst input", "There")
    for step in PASSES:
        ratios = {
            name: each[step][1] / each[step][0] for name, each in times.items() if each[step][1]
        }
        worst = min(ratios, key=ratios.get)
        groups = (
            [times[name][step] for name in times if name in kind] for kind in (dumps, generated)
        )
        means = (mean_ratio(pairs) if pairs else "" for pairs in groups)
        harness.row(step, *means, worst, cell(*times[worst][step]))


def compiling(options, dumps, generated):
    harness.heading("Input", "compile")
    for name, text in generated.items():
        if name.endswith(f" {SMALL}"):
            harness.row(name, cell(*side_by_side(options, text, ["parse", "compile"])["compile"]))


def process_seconds(options, *command):
    """With no earlier build in the cache, but with the grammar that the first import leaves."""

    def run(settings):
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        if done.returncode > 1 or "Traceback" in done.stderr:  # 1 stands for findings.
            sys.exit(done.stderr)

    def once():
        from tvmscript.runtime.files import cache_directory

        with tempfile.TemporaryDirectory() as cache:
            for grammar in cache_directory().glob("grammar-*"):
                shutil.copy(grammar, cache)
            return seconds(lambda: run(os.environ | {"TVMSCRIPT_CACHE": cache}))

    return min(once() for _ in range(options.rounds))


def commands(options, dumps, generated):
    texts = dict(sorted(dumps.items(), key=lambda dump: dump[1].count("\n"))[:1])
    texts |= {f"chain {size}": chain(size) for size in (4, LARGE)}
    harness.heading("Whole process", *texts)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"input{at}.py") for at in range(len(texts))]
        for file, text in zip(files, texts.values()):
            file.write_text(text)
        code = "import sys, {0}.script; {0}.script.from_source(open(sys.argv[1]).read())"
        sides = (
            (sys.executable, "-c", code.format("tvmscript")),
            (options.peer, "-c", code.format("tvm")),
        )
        times = [[process_seconds(options, *side, file) for side in sides] for file in files]
        harness.row("import and parse", *(cell(*pair) for pair in times))
        for command in COMMANDS:
            words = [
                [w.format(file=f, out=f"{folder}/out") for w in command.split()] for f in files
            ]
            times = [process_seconds(options, sys.executable, "-m", "tvmscript", *w) for w in words]
            harness.row(f"`{command.split()[0]}`", *(f"{each * 1e3:.0f}" for each in times))


def growing(options, dumps, generated):
    ratios = {}
    for kind in options.kinds:
        has_graph = has_relax_main(GENERATORS[kind](SMALL))
        quick = FRONT_END + GRAPH_PASSES * has_graph + ["build"] * (kind == "chain")
        slow = ["parse", *LOWERING * has_graph, "compile"]
        ratios[kind] = {}
        # What makes kernels takes far longer over a line, so it starts from a shorter text.
        for size, names in (options.size // 8, slow), (options.size, quick):
            ratios[kind] |= in_fresh_process(
                sys.executable, "growth", kind, size, names, options.rounds
            )
    harness.heading("Time / memory for ten times the input", *ratios)
    for step in [*FRONT_END, "build", *PASSES, "compile"]:
        pairs = [each.get(step) for each in ratios.values()]
        harness.row(step, *(f"{pair[0]:.1f} / {pair[1]:.1f}" if pair else "" for pair in pairs))


def longest(options, dumps, generated):
    harness.heading("Bindings", "Round trip (s)", "Peak memory of the process (MB)")
    for size in 10_000, 100_000:
        elapsed, megabytes = in_fresh_process(sys.executable, "chain", size)
        harness.row(size, f"{elapsed:.1f}", f"{megabytes:.0f}")


TABLES = {
    "front-end": front_end, "builder": builder, "passes": passes, "compile": compiling,
    "commands": commands, "growth": growing, "chain": longest, "summary": summary,
}  # fmt: skip


def compile_bytecode():
    """As pip has done for TVM. A checkout may have none, and would be compiled at each import."""
    package = Path(importlib.import_module("tvmscript").__file__).parent
    for folder in package, *(each for each in package.iterdir() if each.is_symlink()):
        compileall.compile_dir(folder, quiet=1)


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="real dumps, as NAME.tvmscript.txt")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES][:-1])
    parser.add_argument("--kinds", nargs="*", choices=GENERATORS, default=GENERATORS)
    parser.add_argument("--size", type=int, default=256, help="where the growth table starts")
    parser.add_argument("--rounds", type=int, default=1, help="take the least of this many runs")
    options = parser.parse_args()
    compile_bytecode()
    paths = sorted(options.folder.glob("*.tvmscript.txt")) if options.folder else []
    dumps = {path.name.removesuffix(".tvmscript.txt"): path.read_text() for path in paths}
    sizes = SMALL, LARGE
    generated = {f"{kind} {n}": GENERATORS[kind](n) for kind in options.kinds for n in sizes}
    for name in options.tables:
        TABLES[name](options, dumps, generated)
        print()


if __name__ == "__main__":
    main()
