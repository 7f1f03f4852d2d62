"""ONNX models as Relax. It needs the package `onnx`: pip install "tvmscript[onnx]"."""

from importlib.util import find_spec

if find_spec("onnx") is None:
    raise ImportError('reading ONNX models needs the package onnx: pip install "tvmscript[onnx]"')

from tvmscript.importers.onnx import operators
from tvmscript.importers.onnx.model import from_onnx, load_onnx

__all__ = ["from_onnx", "load_onnx"]
