"""ONNX models as Relax. It needs the package `onnx`, which the extra of that name installs."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes

if find_spec("onnx") is None:
    raise ModuleNotFoundError("ONNX models need the package onnx: pip install onnx", name="onnx")

if TYPE_CHECKING:
    from tvmscript.importers.onnx.files import external_files
    from tvmscript.importers.onnx.loading import load_onnx
    from tvmscript.importers.onnx.model import from_onnx, node_names

__all__ = ["external_files", "from_onnx", "load_onnx", "node_names"]

__getattr__ = late_attributes(
    __name__,
    {
        "importers.onnx.files": "external_files",
        "importers.onnx.loading": "load_onnx",
        "importers.onnx.model": "from_onnx node_names",
    },
)
