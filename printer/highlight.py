"""Showing a script in colour, in a terminal or a notebook."""

from __future__ import annotations

from typing import Any

from rich.console import Console
from rich.syntax import Syntax

from tvmscript.ir.node import Node
from tvmscript.printer import script


def show_text(text: str, language: str = "python", style: str | None = None) -> None:
    """Print `text`, highlighted unless the output is piped."""
    console = Console()
    if console.is_terminal or console.is_jupyter:
        theme = {"light": "ansi_light", "dark": "ansi_dark", "ansi": "ansi_dark"}.get(
            style or "dark", style
        )
        console.print(
            Syntax("", language, theme=theme or "").highlight(text), soft_wrap=True, end=""
        )
    else:
        print(text)


def cprint(printable: Node | str, style: str | None = None, black_format: bool = False) -> None:
    """Show a node, or a script's text, in colour."""
    if not isinstance(printable, Node | str):
        raise TypeError(f"Only can print strings or nodes, not {type(printable).__name__}")
    show_text(printable if isinstance(printable, str) else script(printable), style=style)


def html(node: Node) -> str:
    """What a notebook shows: black on white whatever its theme, scrolling if it is long."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    box = "color: black; max-height: 40em; overflow: auto"
    formatter = HtmlFormatter(noclasses=True, cssstyles=box)
    return highlight(script(node, line_width=100), PythonLexer(), formatter)


def show(
    node: Node, style: str | None = None, black_format: bool | None = None, **options: Any
) -> None:
    """`style` is "light", "dark" or the name of a Pygments style. TVM's `black_format` is taken,
    but the text is always the canonical one."""
    show_text(script(node, **options), style=style)
