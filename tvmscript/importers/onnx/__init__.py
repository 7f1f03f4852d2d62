"""ONNX models as Relax. It needs the package `onnx`, which the extra of that name installs."""

from importlib.util import find_spec

if find_spec("onnx") is None:
    raise ModuleNotFoundError("ONNX models need the package onnx: pip install onnx", name="onnx")

from tvmscript.importers.onnx import operators
from tvmscript.importers.onnx.files import external_files
from tvmscript.importers.onnx.model import from_onnx, load_onnx

__all__ = ["external_files", "from_onnx", "load_onnx"]
