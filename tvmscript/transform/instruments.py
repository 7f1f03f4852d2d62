"""Instruments that time and print the passes that run in a `PassContext`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns

from tvmscript.ir.module import IRModule
from tvmscript.transform.passes import PassInfo


class PassInstrument:
    """A base for instruments. `PassContext` takes any object with some of their methods."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def enter_pass_ctx(self) -> None:
        pass

    def exit_pass_ctx(self) -> None:
        pass

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        pass

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        pass


@dataclass
class _Timing:
    """One run of a pass, and of the passes that it ran."""

    name: str
    start: int = field(default_factory=perf_counter_ns)
    duration: int = 0
    inner: list[_Timing] = field(default_factory=list)

    def lines(self, outer: int, total: int, depth: int = 0) -> Iterator[str]:
        own = self.duration - sum(each.duration for each in self.inner)
        shares = "; ".join(f"{self.duration / (whole or 1):.2%}" for whole in (outer, total))
        yield (
            "\t" * depth + f"{self.name}: {self.duration // 1000}us [{own // 1000}us] ({shares})\n"
        )
        for each in self.inner:
            yield from each.lines(self.duration, total, depth + 1)


# A root that holds the outermost runs, and then the passes that are running.
_running: ContextVar[tuple[_Timing, ...]] = ContextVar("running_passes", default=())


class PassTimingInstrument(PassInstrument):
    """Times each pass. Call `render` before the context ends."""

    def enter_pass_ctx(self) -> None:
        self._outside = _running.set((_Timing(""),))

    def exit_pass_ctx(self) -> None:
        _running.reset(self._outside)

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        running, timing = _running.get(), _Timing(info.name)
        running[-1].inner.append(timing)
        _running.set((*running, timing))

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        *outer, timing = _running.get()
        while timing.name != info.name:  # A pass inside this one raised an error.
            timing = outer.pop()
        timing.duration = perf_counter_ns() - timing.start
        _running.set(tuple(outer))

    @staticmethod
    def render() -> str:
        """A line for each pass: its time, [without the passes in it], and its shares of the pass
        around it and of the whole."""
        runs = [each for root in _running.get()[:1] for each in root.inner]
        total = sum(each.duration for each in runs)
        return "".join(line for each in runs for line in each.lines(total, total))


class PrintBeforeAll(PassInstrument):
    """Prints the module before every pass."""

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"Before Running Pass: {info}\n{mod.script()}")


class PrintAfterAll(PassInstrument):
    """Prints the module after every pass."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"After Running Pass: {info}\n{mod.script()}")


class PassPrintingInstrument(PassInstrument):
    """Prints the module before and after the passes of these names."""

    def __init__(
        self, print_before_pass_names: Iterable[str], print_after_pass_names: Iterable[str]
    ) -> None:
        self._before, self._after = set(print_before_pass_names), set(print_after_pass_names)

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._before:
            print(f"Print IR before: {info.name}\n{mod.script()}\n\n")

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._after:
            print(f"Print IR after: {info.name}\n{mod.script()}\n\n")


class DumpIR(PassInstrument):
    """Writes the module after every pass, to files such as `000_Normalize.py`.

    `refresh` first removes the files in `dump_dir` that have names of that form.
    """

    def __init__(self, dump_dir: str | Path, refresh: bool = False) -> None:
        self.dump_dir, self.counter = Path(dump_dir), 0
        for stale in self.dump_dir.glob("[0-9][0-9][0-9]_*.py") if refresh else ():
            stale.unlink()

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        name = re.sub(r"[^\w.-]", "_", info.name)
        self.dump_dir.mkdir(parents=True, exist_ok=True)
        path = self.dump_dir / f"{self.counter:03}_{name}.py"
        path.write_text(mod.script(show_meta=True), encoding="utf-8")
        self.counter += 1
