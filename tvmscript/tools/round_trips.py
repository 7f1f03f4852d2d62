"""Proving that IR survives being printed and parsed."""

from __future__ import annotations

from tvmscript.ir import assert_structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.omitted import omitted_in
from tvmscript.metadata.releases import READ, WRITTEN, release_named
from tvmscript.parser import from_source
from tvmscript.printer import OMITTED, printed
from tvmscript.printer.preamble import preamble
from tvmscript.printer.releases.dialects import Dialect, dialect_named
from tvmscript.printer.releases.translation import faithful_dialect


def roundtrip(definition: Node, dialect: str | None = None) -> str:
    """Print a module or a function, parse the text and compare. Gives the text.

    `dialect` is the release that it was read as; one before 0.25 is printed as 0.25. By default
    it is the latest that holds all of the IR.

    Raises ValueError, with the place, if the text reads as anything else.
    """
    p, (code,) = printed([definition], own_dialect(definition, dialect), [{}])
    is_whole = not omitted_in(definition)
    text = "".join([*preamble(p, code, show_meta=is_whole), code])
    # No text can hold what was omitted, so the printer's own numbering stands in for the block.
    names = {} if is_whole else {"metadata": p.metadata.lists}
    assert_structural_equal(definition, from_source(text, names, filename="<printed>"))
    return text if is_whole else f"{text}\n\n{OMITTED}"


def own_dialect(definition: Node, dialect: str | None) -> Dialect:
    """The dialect that `roundtrip` prints in."""
    faithful = faithful_dialect(definition)
    if dialect is None:
        return faithful
    release = min(max(release_named(dialect, READ), WRITTEN[0]), faithful.release)
    return dialect_named(f"0.{release}")._replace(is_strict=False, keeps_ir=True)
