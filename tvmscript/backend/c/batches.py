"""Writing kernels as soon as they are scheduled, so that the C compiler can start on them."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript.backend.c.kernels import KernelSignature, KernelWriter, calls_others
from tvmscript.backend.c.source import TranslationUnit
from tvmscript.backend.c.sources import kernel_file
from tvmscript.ir.tir import PrimFunc

# Characters of C, which take a compiler about ten times as long as starting it does.
BATCH_SIZE = 50_000


class KernelBatches:
    """Our own kernels as C. `on_file` gets the translation unit of each batch that is full.

    The batches depend only on the kernels and not on the machine, so their objects can be cached.
    """

    def __init__(self, on_file: Callable[[str], object]) -> None:
        self.unit, self.signatures = TranslationUnit(), dict[str, KernelSignature]()
        self._on_file, self._batches = on_file, list[str]()
        self._declarations: dict[str, None] = {}

    def add(self, name: str, function: PrimFunc) -> None:
        if calls_others(function):  # It needs the run-time support, so it is left to `Program`.
            return
        unit = self.unit
        kernel = self.signatures[name] = KernelSignature.declare(unit, name, function)
        KernelWriter(unit, kernel, True, self.signatures.__getitem__).write(is_external=True)
        if sum(map(len, unit.definitions)) >= BATCH_SIZE:
            self._close()
            self._on_file(kernel_file(self._batches[-1]))

    def _close(self) -> None:
        self._declarations |= self.unit.declarations
        self._batches.append(self.unit.take_text())

    def finish(self) -> list[str]:
        """All the batches. `unit` then declares their kernels, and is free for other functions.
        Kernels too few for one batch stay in it, since a second compiler would save no time."""
        if self._batches and self.unit.definitions:
            self._close()
        self.unit.declarations |= self._declarations
        return self._batches
