"""Building a library from several C files, side by side and with a cache."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from tvmscript.backend.cache import cached
from tvmscript.backend.cpu.toolchain import Toolchain
from tvmscript.runtime.resources import usable_cores


class Build:
    """Runs a compiler on each core but the caller's, and on that too once the caller waits."""

    def __init__(self, toolchain: Toolchain) -> None:
        self.toolchain, self._started = toolchain, dict[str, Future[Path]]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._started:
            self._workers.shutdown(cancel_futures=True)

    @cached_property
    def _workers(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(max(usable_cores() - 1, 1))

    def _object(self, source: str) -> Path:
        recipe = [*self.toolchain.recipe, source]
        return cached(recipe, [".o"], partial(self.toolchain.compile, source))[0]

    def start(self, source: str) -> None:
        """Compile a file in the background, for `objects` or `library` to use."""
        if source not in self._started:
            self._started[source] = self._workers.submit(self._object, source)

    def objects(self, sources: Sequence[str]) -> list[Path]:
        """An object file for each source."""
        for source in sources[:-1]:
            self.start(source)
        # The workers take the files from the first on, and the caller from the last back.
        own = {
            source: self._object(source)
            for source in reversed(sources)
            if source not in self._started or self._started[source].cancel()
        }
        return [own.get(source) or self._started[source].result() for source in sources]

    def library(self, sources: Sequence[str]) -> Path:
        """The shared library of all the sources."""

        def link(output: Path) -> None:
            self.toolchain.link(self.objects(sources), output)

        return cached([*self.toolchain.recipe, *sources], [".so"], link)[0]
