"""What stands above the definitions: the release, the imports and the metadata."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tvmscript.ir.errors import IRError
from tvmscript.metadata.releases import HEADER, LATEST
from tvmscript.printer.core import Printer
from tvmscript.printer.definitions import header_comments, type_variable_lines

if TYPE_CHECKING:
    from tvmscript.metadata.weights import WeightsWriter

# TVM's `script.relax` lacks some of the names that a dump uses, such as `R.device_mesh`.
_NAMESPACES = "from {}.script.parser import ir as I, relax as R, tirx as T"
_WITH = {
    "tvm": ["import tvm", _NAMESPACES.format("tvm")],
    "tvmscript": ["import tvmscript as tvm", _NAMESPACES.format("tvmscript")],
}
# Python must not evaluate the signatures, in which a parameter may be another's dimension.
_FUTURE = "from __future__ import annotations\n\nfrom typing import TypeVar\n"
_EITHER = [
    "try:",
    *(f"    {line}" for line in _WITH["tvm"]),
    "except ImportError:",
    *(f"    {line}" for line in _WITH["tvmscript"]),
]
_OMITTED_CHECKS = "# Checks of scalars' stated values omitted. Name a dialect to keep them.\n"
_LINES: list[tuple[bool | str, list[str]]] = [(True, _EITHER), *_WITH.items()]
IMPORTS = {package: "\n".join([_FUTURE, *lines, "\n"]) for package, lines in _LINES}


def preamble(
    p: Printer,
    code: str,
    show_meta: bool,
    standalone: bool | str = False,
    weights: WeightsWriter | None = None,
    others: str = "",
) -> list[str]:
    """The text that goes before `code`, in pieces. `others` is the user's own code to keep."""
    if standalone and standalone not in IMPORTS:
        message = f'standalone is True, "tvm" or "tvmscript", not {standalone!r}'
        raise IRError("argument-type", message, argument="standalone")
    pieces = p.metadata.statement(weights) if p.metadata and (show_meta or standalone) else []
    if weights and standalone == "tvm":
        raise IRError("not-in-release", "TVM cannot read a weights file", "keep the weights inline")
    if p.refusal and standalone == "tvm":
        raise p.refusal
    declarations = type_variable_lines(p.type_variables)
    if others:
        pieces.insert(0, f"{others}\n\n")
    if standalone:
        pieces.insert(0, IMPORTS["tvmscript" if weights or p.refusal else standalone])
    if p.omits_value_checks:
        pieces.insert(0, _OMITTED_CHECKS)
    if p.refusal:
        pieces.insert(0, f"# Only tvmscript reads this text: {p.refusal.message}.\n")
    if standalone or weights or p.dialect.release != LATEST:
        pieces.insert(0, f"{HEADER}0.{p.dialect.release}\n")
    comments = [] if standalone else header_comments(code, bool(declarations))
    return [*pieces, *(f"{line}\n" for line in (*comments, "", *declarations))]
