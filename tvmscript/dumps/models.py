"""Files of other frameworks, which are known by their suffix, and imported and not parsed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from tvmscript.ir import late
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.runtime.files import PathLike

NAME = "Module"  # Of the one definition that such a file has.
_PICKLES = (".pt2", ".pt", ".pth")


def is_model(path: object) -> bool:
    is_path = isinstance(path, str | os.PathLike)
    return is_path and Path(str(path)).suffix.lower() in (".onnx", *_PICKLES)


def load_model(path: PathLike, name: str | None = None, sizes: Mapping[str, int] = {}) -> IRModule:
    """`sizes` fixes free axes, by name."""
    if Path(path).suffix.lower() in _PICKLES:
        message = (
            f"{os.fspath(path)} is not opened: PyTorch's files are pickles, which can run code"
        )
        hint = "load it in Python and use relax.frontend.torch, or export the model to ONNX"
        raise IRError("unsupported", message, hint)
    if name not in (None, NAME):
        raise IRError("unknown-name", f"{os.fspath(path)} has only {NAME}, not {name}")
    return late.load_onnx(path, sizes)


def with_companions(paths: list[str]) -> list[str]:
    """`paths`, with the files in which the models among them keep their weights."""
    models = (path for path in paths if path.lower().endswith(".onnx") and os.path.isfile(path))
    return [*paths, *(os.fspath(each) for path in models for each in late.external_files(path))]
