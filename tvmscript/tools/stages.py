"""A module at each stage on its way to C."""

from __future__ import annotations

from typing import Any

from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.tools.functions import as_module

# Each stage with the passes that lead to it from the one before.
_PASSES = {
    "parsed": (),
    "simplified": (
        "LambdaLift", "DecomposeOpsForInference", "CanonicalizeBindings",
        "EliminateCommonSubexpr", "FoldConstant", "DeadCodeElimination",
    ),
    "legalized": ("LegalizeOps",),
    "annotated": ("AnnotateTIROpPattern",),
    "grouped": ("FuseOps",),
    "fused": ("FuseTIR",),
}  # fmt: skip
STAGES = (*_PASSES, "scheduled", "source")
_SYNONYMS = {"c": "source", "cuda": "source"}


def lower(definition: Any, stage: str = "scheduled", target: Any = "c") -> Any:
    """The module at one of `STAGES`, or after the pass of that name; for "source", the C.

    "scheduled" and "source" are what `compile` makes. It fuses by rules of its own, so they start
    from the parsed module and not from "fused".
    """
    from tvmscript import backend, transform

    module, stage = as_module(definition), _SYNONYMS.get(stage, stage)
    if stage in ("scheduled", "source") and str(target) == "numpy":
        raise IRError("unknown-target", 'the target "numpy" runs the module as it is parsed')
    if stage == "source":
        return backend.compile(module, target).inspect_source()  # type: ignore[attr-defined]
    if stage == "scheduled":
        return backend.lowered(module, target).module
    names = [*STAGES, *(name for passes in _PASSES.values() for name in passes)]
    if stage not in names:
        hint = did_you_mean(stage, names) or f"the stages are {', '.join(STAGES)}"
        raise IRError("unknown-name", f"there is no stage {stage}", hint)
    for reached, passes in _PASSES.items():
        for name in passes:
            module = getattr(transform, name)()(module)
            if name == stage:
                return module
        if reached == stage:
            break
    return module
