"""What makes a compiled module a library of its own: its names, its weights and its manifest."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tvmscript.backend.c.source import string
from tvmscript.backend.c.weights import ALIGNMENT
from tvmscript.backend.cpu import processor
from tvmscript.ir import prim
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import ExternFunc
from tvmscript.ir.traversal import walk
from tvmscript.tir.calls import PACKED_CALLS

if TYPE_CHECKING:
    from tvmscript.runtime.module import Description

_SYMBOL = re.compile(r"(?!__tvmscript_)\w+", re.ASCII)


class ExportedFunction(NamedTuple):
    """A function that callers see. A PrimFunc writes to `outputs`; a Relax function returns."""

    number: int
    parameters: list[str]
    is_relax: bool
    outputs: list[int]
    unchanged: list[int]  # The parameters that it is sure not to write to.

    def description(self) -> Description:
        """As the manifest has it."""
        return {
            "kind": "relax" if self.is_relax else "tir",
            "parameters": list(self.parameters),
            "outputs": self.outputs,
            "unchanged": self.unchanged,
        }


def packed_names(module: IRModule) -> set[str]:
    """The names by which a module calls packed functions."""
    names = set()
    for part in walk(list(module.definitions.values())):
        if isinstance(part, ExternFunc):
            names.add(part.global_symbol)
        elif type(part) is prim.PrimCall and prim.intrinsic_name(part) in PACKED_CALLS:
            names.add(getattr(part.args[0], "value", ""))
    return names


def exports_source(
    entries: Mapping[str, ExportedFunction],
    called: Collection[str],
    features: Collection[str],
    device: str,
    weights: Path,
) -> str:
    """The C to link with the module's own."""
    for name in entries:
        if not _SYMBOL.fullmatch(name):
            hint = "give it a global_symbol of letters, digits and underscores"
            raise IRError("bad-name", f"a library cannot export a function called {name!r}", hint)
    functions = {name: entry.description() for name, entry in entries.items()}
    from tvmscript.runtime.module import FORMAT  # It loads tvm-ffi, which compiling does not need.

    manifest = {"format": FORMAT, "device": device, "needs": [*features], "functions": functions}
    linkable = sorted(name for name in called if _SYMBOL.fullmatch(name) and name not in entries)
    macros = {
        "ALIGNMENT": ALIGNMENT,
        "WEIGHTS_FILE": string(string(str(weights))),  # C reads it, and then the assembler.
        "MANIFEST": string(json.dumps(manifest)),
        "REFUSAL": string(processor.REFUSAL),
        "ADVICE": string(processor.ADVICE),
        "FUNCTIONS(X)": _each(f"{name}, {entry.number}" for name, entry in entries.items()),
        "CALLED(X)": _each(linkable),
        "FEATURES(X)": _each(f"{name}, {processor.presence_test(name)}" for name in features),
    }
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    return "\n".join([*lines, Path(__file__).with_name("exports.h").read_text(encoding="utf-8")])


def _each(rows: Iterable[str]) -> str:
    return " ".join(f"X({row})" for row in rows)
