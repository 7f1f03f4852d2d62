"""Take random schedule steps here and in TVM, and compare the IR, the refusals and the values.

    python benchmarks/schedules.py [--count N] [--seed N] [--only STEP ...] [--show N]

After each step both functions are compared node for node, and by their blocks' names. A schedule
ends at the first step on which they part, and our function is then run on "numpy" beside the
unscheduled one. TVM is wrong where it parts from us and its function gives other values, reads
memory that was never written, or goes out of bounds.
"""

import collections
import difflib
import os
import random
import re
import sys
from pathlib import Path

import harness

peer = {}


def start(source):
    from tvm import s_tir
    from tvm.script import from_source

    peer["sch"] = s_tir.Schedule(from_source(source), error_render_level="none")


def take(line):
    """TVM's function after the step, or None if it refuses. Some steps crash it instead, so each
    is first tried in a child."""
    if not (child := os.fork()):
        taken(line)
        os._exit(0)
    return None if os.waitpid(child, 0)[1] else taken(line)


def taken(line):
    sch = peer["sch"].copy()

    def blocks(outer):
        return [each for b in sch.get_child_blocks(outer) for each in (b, *blocks(b))]

    every = blocks(sch.get_sblock("root"))
    try:
        eval(
            line,
            {
                "sch": sch,
                "block": every.__getitem__,
                "loop": lambda n, k: sch.get_loops(every[n])[k],
            },
        )
        text = sch.mod["main"].script()
    except Exception:
        return None
    peer["sch"] = sch
    return text


harness.serve_if_asked({"start": start, "take": take})
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np  # noqa: E402
import schedule_cases as cases  # noqa: E402

from tvmscript import ir, s_tir  # noqa: E402
from tvmscript.script import from_source  # noqa: E402

OUTCOMES = ["equal", "both refuse", "differs", "only TVM refuses", "only we refuse", "TVM is wrong"]


def keeps_values(func, wanted):
    try:
        return func is not None and np.allclose(cases.results(func), wanted, rtol=1e-4, atol=1e-5)
    except (ValueError, IndexError, RuntimeError):
        return False


def parsed(text):
    try:
        return from_source(text)
    except ir.ScriptError:
        return None


def compared(tvm, sch, line, wanted):
    """The outcome of a step, our schedule after it, and what to show of it."""
    theirs, after = tvm("take", line), sch.copy()
    try:
        eval(line, cases.names(after))
    except s_tir.ScheduleError as error:
        if theirs is None:
            return "both refuse", sch, ""
        is_right = keeps_values(parsed(theirs), wanted)
        return (
            "only we refuse" if is_right else "TVM is wrong",
            sch,
            f"{error}\n{sch.mod['main'].script()}",
        )
    ours = after.mod["main"]
    if theirs is None:
        return "only TVM refuses", after, sch.mod["main"].script()
    names = (re.findall(r'T.sblock\("(.*)"', text) for text in (ours.script(), theirs))
    if ir.structural_equal(ours, func := parsed(theirs)) and next(names) == next(names):
        return "equal", after, ""
    lines = (text.splitlines() for text in (ours.script(), func.script() if func else theirs))
    shown = "\n".join(difflib.unified_diff(*lines, "ours", "TVM's", lineterm="", n=3))
    return "differs" if keeps_values(func, wanted) else "TVM is wrong", after, shown


def main():
    parser = harness.arguments(__doc__.partition("\n")[0], packages="apache-tvm 0.27")
    parser.add_argument("--count", type=int, default=2000, help="of schedules")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10, help="to try in each schedule")
    parser.add_argument("--only", nargs="*", default=[], help="take these steps most of the time")
    parser.add_argument("--show", type=int, default=0, help="cases of each step and outcome")
    options = parser.parse_args()
    cases.STEPS |= dict.fromkeys(options.only, 20)
    counts, ends, wrong = collections.defaultdict(collections.Counter), collections.Counter(), 0
    with harness.Side(options.peer, __file__) as tvm:
        for number in range(options.count):
            draw = random.Random(f"{options.seed} {number}")
            source = cases.random_source(draw)
            sch, wanted = s_tir.Schedule(from_source(source)), cases.results(source)
            tvm("start", source)
            lines, end, unchecked = [], "equal", []
            for name, line in filter(
                None, (cases.random_step(draw, sch) for _ in range(options.steps))
            ):
                outcome, after, shown = compared(tvm, sch, line, wanted)
                counts[name][outcome] += 1
                if shown and counts[name][outcome] <= options.show:
                    print(f"## {outcome}: {number}", *lines, line, shown, sep="\n")
                if outcome == "only TVM refuses":
                    unchecked.append(([*lines, line], after))
                elif outcome != "both refuse":
                    sch, end = after, outcome
                    lines.append(line)
                    if outcome != "equal":
                        break
            ends[end] += 1
            for steps, each in (*unchecked, (lines, sch)):
                if not keeps_values(each.mod["main"], wanted):
                    wrong += 1
                    print(f"## OUR VALUES CHANGE: {number}", *steps, each.mod.script(), sep="\n")
    counts["all"] = sum(counts.values(), collections.Counter())
    print(f"| Step | {' | '.join(OUTCOMES)} |\n|---|{'---:|' * len(OUTCOMES)}")
    for name in (*cases.STEPS, "all"):
        print(f"| {name} | {' | '.join(str(counts[name][each]) for each in OUTCOMES)} |")
    print(f"\nWhole schedules: {dict(ends.most_common())}. Ours that change the values: {wrong}")
    return wrong


if __name__ == "__main__":
    sys.exit(bool(main()))
