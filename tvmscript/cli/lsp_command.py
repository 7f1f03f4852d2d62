"""The command lsp."""

from __future__ import annotations

import click


@click.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # Some editors add it.
def lsp() -> None:
    """Serve an editor, by the Language Server Protocol on standard input and output."""
    from tvmscript.lsp import serve

    serve()
