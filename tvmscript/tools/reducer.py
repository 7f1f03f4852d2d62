"""Test-case reduction: shrinking a module for as long as it still shows a failure."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tvmscript.analysis.verifier import well_formed
from tvmscript.ir.errors import IRError, ScriptError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Binding
from tvmscript.ir.traversal import walk
from tvmscript.parser import from_source
from tvmscript.tools.functions import Definition, as_module
from tvmscript.tools.reducer_passes import PASSES, Place, ReducerPass, normalized


def reduce(definition: Definition, is_interesting: Callable[[Definition], bool]) -> Definition:
    """A small module or function, cut from `definition`, for which `is_interesting` still holds.

    The test sees only what is well formed and has been through the printer and the parser.
    """
    is_module = isinstance(definition, IRModule)

    def as_given(module: IRModule) -> Definition:
        return module if is_module else module.values()[0]

    if not is_interesting(definition):
        raise IRError("not-interesting", "the test does not hold of what is to be reduced")
    search = _Search(as_module(definition), lambda module: is_interesting(as_given(module)))
    while any([search.run(each) for each in PASSES]):  # noqa: C419 (every pass runs in each round)
        pass
    return as_given(search.best)


class _Search:
    """Delta debugging: a pass is tried at all its places, then at halves of them, and so on."""

    def __init__(self, module: IRModule, test: Callable[[IRModule], bool]) -> None:
        self.best, self.test = module, test
        self.size = _size(module, module.script(show_meta=True))
        self.tried: set[int] = set()

    def run(self, step: ReducerPass[Place]) -> bool:
        before, places = self.best, step.places(self.best)
        count = len(places)
        while count:
            start = 0
            while start < len(places):
                if self.attempt(step, places[start : start + count]):
                    places = step.places(self.best)
                else:
                    start += count
            count = min((count + 1) // 2, len(places)) if count > 1 else 0
        return self.best is not before

    def attempt(self, step: ReducerPass[Place], places: list[Place]) -> bool:
        try:
            text = normalized(step.apply(self.best, places)).script(show_meta=True)
            if hash(text) in self.tried:
                return False
            self.tried.add(hash(text))
            module = from_source(text)
            well_formed(module)
        except (IRError, ScriptError):
            return False
        size = _size(module, text)
        if not (len(module) and size < self.size and self.test(module)):
            return False
        self.best, self.size = module, size
        return True


def _size(module: IRModule, text: str) -> tuple[int, int]:
    """Dropping a binding may lengthen the text, by the parameter that takes its place."""
    return sum(isinstance(part, Binding) for part in walk(module)), len(text)


class CommandTest:
    """Holds where a shell command ends as it does for `original`: with the same status, and with
    `match` in its output. It gets a file's path in place of `{}`, or else as its last argument."""

    def __init__(
        self,
        command: str,
        original: Definition,
        match: str = "",
        timeout: float = 60,
        dialect: str = "0.27",
    ) -> None:
        """Candidates are printed for `dialect`. A run that times out has the status None."""
        self.command = command if "{}" in command else f"{command} {{}}"
        self.match, self.timeout, self.dialect = match, timeout, dialect
        self.runs = 0
        self.status, output = self.run(original)
        if self.status in (126, 127):
            raise IRError("bad-test", f"the shell cannot run the test: {output.strip():.300}")
        if match not in output:
            raise IRError("bad-test", f"the test's output does not have {match!r}")
        if self(from_source("@R.function\ndef main():\n    return ()")):
            message = f"the test ends with the status {self.status} even for an empty function"
            raise IRError("bad-test", message, "tell the failure by its words, with --match")

    def __call__(self, definition: Definition) -> bool:
        status, output = self.run(definition)
        return status == self.status and self.match in output

    def run(self, definition: Definition) -> tuple[int | None, str]:
        self.runs += 1
        with tempfile.TemporaryDirectory() as folder:
            path, log = Path(folder, "candidate.py"), Path(folder, "output")
            path.write_bytes(definition.script(show_meta=True, dialect=self.dialect).encode())
            command, status = self.command.replace("{}", shlex.quote(str(path))), None
            with log.open("wb") as output:
                process = subprocess.Popen(
                    command,
                    shell=True,
                    start_new_session=True,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            try:
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(self.timeout)
            finally:
                if status is None:  # The shell's children must end too.
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            return status, log.read_text(errors="replace")
