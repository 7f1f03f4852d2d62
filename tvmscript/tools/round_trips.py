"""Proving that IR survives being printed and parsed."""

from __future__ import annotations

from tvmscript.ir import assert_structural_equal
from tvmscript.ir.node import Node
from tvmscript.parser import from_source


def roundtrip(definition: Node) -> str:
    """Print a module or a function, parse the text and compare. Gives the text.

    Raises ValueError, with the place, if the text reads as anything else.
    """
    text = definition.script(show_meta=True)
    assert_structural_equal(definition, from_source(text, filename="<printed>"))
    return text
