"""The sequences of passes that TVM's programs ask for by name."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript.ir.errors import IRError
from tvmscript.transform.fold_constants import FoldConstant
from tvmscript.transform.fuse_ops import FuseOps
from tvmscript.transform.fuse_tir import FuseTIR
from tvmscript.transform.legalize import LegalizeOps
from tvmscript.transform.passes import Pass, Sequential
from tvmscript.transform.patterns import AnnotateTIROpPattern

_PIPELINES: dict[str, list[Callable[[], Pass]]] = {
    # Folding comes first, where it need not make a kernel to run it.
    "zero": [FoldConstant, LegalizeOps, AnnotateTIROpPattern, FuseOps, FuseTIR],
    "default": [LegalizeOps],
    "default_build": [LegalizeOps],
}


def get_pipeline(name: str = "zero", **_: object) -> Pass:
    """The pipeline "zero" makes fused kernels of the operators, and "default" a kernel of each.

    `compile` needs neither.
    """
    if name not in _PIPELINES:
        hint = f"there are {', '.join(_PIPELINES)}"
        raise IRError("unknown-name", f"there is no pipeline {name!r}", hint)
    return Sequential([make() for make in _PIPELINES[name]], name=name)
