"""PyTorch's programs as Relax. It needs the package `torch`: pip install "tvmscript[torch]"."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError('reading PyTorch models needs torch: pip install "tvmscript[torch]"')

from tvmscript.importers.torch import base_fx_graph_translator, exported_program_translator
from tvmscript.importers.torch.exported_program_translator import from_exported_program

__all__ = ["from_exported_program"]
