"""A dump's metadata, which may be nearly all of its text, is read once and not at every edit."""

from __future__ import annotations

import re
from typing import NamedTuple

from tvmscript.ir.errors import IRError, ScriptError
from tvmscript.parser.reading import parsing
from tvmscript.tools.documents import Document

_OPENING = re.compile(r'metadata = [\w.]+\.load_(?:json\(|weights\(__file__, *)r?"""')
_VERSION = re.compile(r'tvm_version\\?":\s*\\?"[\w.+]+')


class _Block(NamedTuple):
    lines: list[str]
    value: object | None  # None if it is damaged: then it stays in the text, to be reported.
    version: str


class StoredMetadata:
    def __init__(self, path: str | None) -> None:
        self._path = path
        self._blocks: list[_Block] = []

    def take_out(self, lines: list[str]) -> dict[str, object]:
        """Replace each block by a name and by empty lines. The result has those names' values."""
        values: dict[str, object] = {}
        blocks = []
        for first in [row for row, line in enumerate(lines) if line.startswith("metadata = ")]:
            if _OPENING.match(lines[first]) and (block := self._block_at(lines, first)):
                blocks.append(block)
                if block.value is not None:
                    name = f"metadata_{len(values)}_"
                    values[name] = block.value
                    # The second statement is never evaluated, but it dates the text.
                    stub = f"metadata = {name}; _ = tvm.ir.load_json('{block.version}')"
                    lines[first : first + len(block.lines)] = [stub] + [""] * len(block.lines[1:])
        self._blocks = blocks
        return values

    def _block_at(self, lines: list[str], first: int) -> _Block | None:
        for block in self._blocks:
            if lines[first : first + len(block.lines)] == block.lines:
                return block
        rows = range(first, len(lines))
        last = next((row for row in rows if lines[row].rstrip().endswith('""")')), None)
        if last is None:
            return None
        own = lines[first : last + 1]
        text = "\n".join(own)
        version = _VERSION.search(text[-500:]) or _VERSION.search(text[:500])
        try:
            with parsing():
                value = Document(text, path=self._path).file.evaluator().lookup("metadata")
        except (ScriptError, IRError):
            value = None
        return _Block(own, value, version[0] if version else "")
