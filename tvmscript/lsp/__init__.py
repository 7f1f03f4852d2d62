"""The language server. It needs the package `pygls`, which the extra `lsp` installs."""

from importlib.util import find_spec

if find_spec("pygls") is None:
    raise ModuleNotFoundError("the server needs the package pygls: pip install pygls", name="pygls")

from tvmscript.lsp.server import serve

__all__ = ["serve"]
