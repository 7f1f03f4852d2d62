"""A parsed file whose definitions may share a name, as they do in a log of passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tvmscript.grammar.reader import Reader
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import Diagnostic, Source
from tvmscript.ir.module import IRModule
from tvmscript.parser.files import File
from tvmscript.parser.reading import Reading


class DumpFile(File):
    """A file that keeps shadowed definitions. Those that share the name `Module` have the keys
    `Module#1`, `Module#2` and so on; the name alone still reads the last, as in Python."""

    def __init__(
        self, reading: Reading, extra_vars: Mapping[str, object], dialect: str | None = None
    ) -> None:
        super().__init__(reading, extra_vars, dialect)
        totals, seen = Counter(node.name for node, _ in self.all_definitions), Counter[str]()
        self.definitions, self.written = {}, {}
        for node, value in self.all_definitions:
            seen[node.name] += 1
            key = f"{node.name}#{seen[node.name]}" if totals[node.name] > 1 else node.name
            self.definitions[key], self.written[key] = value, node
        kept = set(map(id, self.written.values()))
        self.superseded = [node for node in self.superseded if id(node) not in kept]

    @classmethod
    def of(
        cls,
        source: Source,
        extra_vars: Mapping[str, object],
        dialect: str | None = None,
        checks: bool = True,
        folds_calls: bool = False,
    ) -> DumpFile:
        return cls(Reading(Reader(source, folds_calls), checks=checks), extra_vars, dialect)

    def keys(self, name: str | None = None) -> list[str]:
        """The keys of the definitions called `name`, or of all definitions."""
        return [key for key, node in self.written.items() if name in (None, key, node.name)]

    def read(self, name: str | None = None) -> IRModule | BaseFunc:
        if name is not None and name not in self.definitions:
            name = next(reversed(self.keys(name)), name)
        return super().read(name)

    @property
    def doubts(self) -> list[Diagnostic]:
        """The `undated` warnings of what has been read so far."""
        return sorted(self.reading.doubts.values(), key=lambda doubt: doubt.span.start)
