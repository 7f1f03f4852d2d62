"""What Jupyter shows for the results of `diff`, `info` and `graph`. Users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from tvmscript.ir.errors import harmless

# Translucent, so that they suit a dark theme too.
_BACKGROUNDS = {"-": "#f8514933", "+": "#2ea04333", "~": "#d2992233", "@": "#388bfd22"}


def _text(text: str) -> str:
    """Jupyter would typeset what stands between dollar signs, unless an element parts them."""
    return escape(harmless(text)).replace("$", "<span>$</span>")


def diff_lines(lines: Iterable[str]) -> str:
    shown = (
        f'<div style="background: {_BACKGROUNDS.get(line[:1], "none")}">{_text(line)}</div>'
        for line in lines
    )
    return f'<pre style="max-height: 40em; overflow: auto">{"".join(shown)}</pre>'


def section(title: str, facts: Iterable[str], rows: Sequence[Sequence[str]]) -> str:
    """Code for a title, a line for each fact, and a table whose first row is its heading."""
    cells = [
        "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in row)
        for at, row in enumerate(rows)
        for tag in ["td" if at else "th"]
    ]
    table = f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>" if rows else ""
    lines = [f"<b><code>{_text(title)}</code></b>", *map(_text, facts)]
    return f"<p>{'<br>'.join(lines)}</p>{table}"
