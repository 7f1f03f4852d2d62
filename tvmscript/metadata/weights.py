"""Writing the .safetensors file beside a dump, without harm to this dump or to another."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from tvmscript.ir.data import DeferredBytes, StoredBytes, TensorData
from tvmscript.metadata import weights_format as layout
from tvmscript.metadata.weights_format import FORMAT, SMALLEST_WEIGHT
from tvmscript.metadata.weights_reading import detach_readers
from tvmscript.runtime import files

_REFERENCE = re.compile(r'''"file": ("[^/\n]*?\.safetensors"), "id": "(\w+)"''')
_SCANNED_BYTES = 1 << 20  # A neighbouring file may be a large binary, so only its start is read.


def _references(dump: Path, most: int = -1) -> dict[str, str]:
    """The names of the weights files that the text at `dump` has in it, by their ids."""
    with suppress(FileNotFoundError, PermissionError, ValueError):
        if dump.is_file():
            with dump.open("rb") as file:
                data = file.read(most)
            found = _REFERENCE.findall(data.decode(json.detect_encoding(data), "ignore"))
            return {identity: json.loads(name.replace("\\\\", "\\")) for name, identity in found}
    return {}


class WeightsWriter:
    """Collects the large tensors of the text that is to be at `dump`."""

    def __init__(self, dump: Path) -> None:
        self.dump = Path(os.path.realpath(dump))
        self.path = self._free_path()
        self._tensors: dict[str, TensorData] = {}

    def __bool__(self) -> bool:
        return bool(self._tensors)

    def _free_path(self) -> Path:
        """`model.safetensors` for `model.py`, unless that would overwrite another's weights."""
        stems = (f"{self.dump.stem}-{n}" if n > 1 else self.dump.stem for n in count(1))
        paths = (self.dump.with_name(f"{stem}.safetensors") for stem in stems)
        others = (path for path in paths if path != self.dump)
        return next(path for path in others if not os.path.lexists(path) or self._owns(path))

    def _owns(self, path: Path) -> bool:
        """Whether `path` is used by the dump being replaced, and by no neighbouring dump."""
        about, used = layout.about(path), _references(self.dump)
        identity, writer = str(about.get("id")), about.get("dump")
        # The id does not match if an earlier save was killed before it renamed its weights.
        if not (identity in used or (path.name in used.values() and writer == self.dump.name)):
            return False
        for entry in os.listdir(path.parent):
            if entry == writer or os.path.splitext(entry)[0] in (self.dump.stem, path.stem):
                other = path.with_name(entry)
                name = _references(other, _SCANNED_BYTES).get(identity)
                is_reader = name and layout.locate(other, name, identity) == path
                if is_reader and not other.samefile(self.dump):
                    return False
        return True

    def take(self, data: TensorData) -> dict[str, object] | None:
        """Add `data` and return the text's reference to it, or None if it stays inline.

        A tensor is named by the digest of its bytes, so equal ones are stored once.
        """
        if len(data.content) < SMALLEST_WEIGHT:
            return None
        is_deferred = isinstance(data.content, DeferredBytes)  # They are then computed once.
        digest = layout.digest(data.raw if is_deferred else data.content)
        for name in (f"{digest}-{n}" if n > 1 else digest for n in count(1)):
            known = self._tensors.setdefault(name, data)
            if (known.dtype, known.shape) == (data.dtype, data.shape):
                break
        return {"name": name, "dtype": data.dtype, "shape": data.shape}

    def _in_order(self) -> list[tuple[str, TensorData]]:
        """The format allows no gaps, so the sizes that keep most alignment come first."""
        return sorted(self._tensors.items(), key=lambda item: -math.gcd(len(item[1].content), 64))

    def _identity(self) -> str:
        return layout.digest(repr([(n, t.dtype, t.shape) for n, t in self._in_order()]).encode())

    def description(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "file": self.path.name,
            "id": self._identity(),
            "samples": layout.samples([data.content for _, data in self._in_order()]),
        }

    def write(self, file: BinaryIO) -> None:
        about = {"format": f"tvmscript {FORMAT}", "id": self._identity(), "dump": self.dump.name}
        header: dict[str, object] = {"__metadata__": about}
        offset = 0
        for name, data in self._in_order():
            place = {"data_offsets": [offset, offset := offset + len(data.content)]}
            header[name] = layout.stored_as(data.dtype, data.shape) | place
        encoded = json.dumps(header).encode()
        encoded += b" " * (-(8 + len(encoded)) % 64)
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for _, data in self._in_order():
            content = data.content  # What is still in a file passes through a block at a time.
            file.writelines(content.blocks() if isinstance(content, StoredBytes) else [content])

    def save_with(self, write_text: Callable[[], None]) -> None:
        """Write the weights, and call `write_text` to replace the text in one step.

        That step is the commit point. Until then the old weights stay, and the new ones have a
        pending name that the new text also finds, so the dump loads wherever the process stops.
        """
        try:
            files.remove_scratch_of(self.path)
            with files.scratch_for(self.path) as scratch:
                with scratch.open("wb") as file:
                    if model := next(filter(Path.exists, (self.path, self.dump)), None):
                        files.inherit(scratch, model)
                    self.write(file)
                scratch.replace(layout.pending(self.path, self._identity()))
            write_text()
            self._finish()
        except BaseException:  # Not `finally`: an interrupted `_finish` must be run again.
            self._finish()
            raise

    def _finish(self) -> None:
        """Rename the pending weights if the text uses them, and otherwise remove them."""
        used, waiting = _references(self.dump), layout.pending(self.path, self._identity())
        if self._identity() in used and waiting.exists():
            # If both files are hard-linked alike, the other links need the new weights too. If only
            # the weights are, the other link belongs to a copy of the old text and must not change.
            is_linked = (
                self.path.exists() and self.path.stat().st_nlink == self.dump.stat().st_nlink
            )
            files.install(waiting, self.path, is_linked, lambda: detach_readers(self.path))
        for name in os.listdir(self.path.parent):
            found = re.fullmatch(rf"\.{re.escape(self.path.name)}\.([0-9a-f]{{32}})", name)
            if found and found[1] not in used:
                self.path.with_name(name).unlink(missing_ok=True)
