"""What `metadata` stands for in a dump that was printed without it."""

from __future__ import annotations

import os

from tvmscript.ir.core import ANY, STRING
from tvmscript.ir.errors import IRError, Span
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.types import TensorType
from tvmscript.metadata.graphs import kind_named

CONSTANT, TENSOR = "ir.GenericConst", "ffi.Tensor"
# By kind, the key that the latest release has, and what the key tells of the type.
_KINDS = {
    "GenericConst": (CONSTANT, TensorType(None, None)),
    "Tensor": (TENSOR, ANY),
    "String": ("ffi.String", STRING),
    "StringImm": ("ir.StringImm", STRING),
}


class OmittedMetadata:
    """Has every entry that a text asks for. Two readings give equal IR only if they share the
    `origin`, as is right for a text and an edit of it."""

    def __init__(self, origin: int | None = None) -> None:
        self.origin = new_origin() if origin is None else origin
        self.entries: dict[tuple[str, int], Omitted] = {}

    def __getitem__(self, key: str) -> OmittedEntries:
        if not isinstance(key, str):
            raise IRError("bad-metadata", f"a key of the metadata is a string, not {key!r:.40}")
        return OmittedEntries(self, key)


class OmittedEntries:
    """`metadata[key]`."""

    __iter__ = None  # Python would count up without end.

    def __init__(self, metadata: OmittedMetadata, key: str) -> None:
        self._metadata, self._key = metadata, key

    def at(self, position: object, span: Span) -> Omitted:
        """`span` is kept if this is the entry's first use."""
        if type(position) is not int or position < 0:
            raise IRError("bad-metadata", f"the metadata has no entry {position!r:.40}")
        key, ty = _KINDS.get(kind_named(self._key), (self._key, ANY))
        entry = Omitted(key, position, self._metadata.origin, ty, span)
        return self._metadata.entries.setdefault((key, position), entry)


def new_origin() -> int:
    """Random, so that IR which is pickled in one process equals none that another has read."""
    return int.from_bytes(os.urandom(7))
