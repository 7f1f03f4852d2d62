"""A module at each stage on its way to C."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.tools.functions import as_module

if TYPE_CHECKING:
    from tvmscript.backend.graph.graph import Graph
    from tvmscript.backend.targets import TargetLike

# The stages of TVM's pipeline, each with the passes that lead to it from the one before.
TVM_STAGES = {
    "simplified": (
        "LambdaLift", "DecomposeOpsForInference", "CanonicalizeBindings",
        "EliminateCommonSubexpr", "FoldConstant", "DeadCodeElimination",
    ),
    "legalized": ("LegalizeOps",),
    "annotated": ("AnnotateTIROpPattern",),
    "grouped": ("FuseOps",),
    "fused": ("FuseTIR",),
}  # fmt: skip
_TVM_NAMES = [name for stage, passes in TVM_STAGES.items() for name in (*passes, stage)]
_SYNONYMS = {"c": "source", "cuda": "source"}


def stages(target: TargetLike = "c") -> list[str]:
    """The stages that `compile` takes for `target`, in order."""
    from tvmscript.backend.driver import scheduler_for

    passes = [step.__name__ for step in scheduler_for(target).pipeline]
    return ["parsed", "linked", "graph", *passes, "scheduled", "source"]


def lower(
    definition: IRModule | BaseFunc, stage: str = "scheduled", target: TargetLike = "c"
) -> IRModule | str:
    """The module at one of the `stages` that `compile` takes. The source, and the graphs from
    "graph" up to "scheduled", are text. So is "all", which has every stage in turn.

    `stage` may also name one of `TVM_STAGES` or of their passes, which `compile` does not use.
    """
    from tvmscript import backend

    module, stage = as_module(definition), _SYNONYMS.get(stage, stage)
    if stage == "parsed":
        return module
    if stage in _TVM_NAMES:
        return _after_tvm_stage(module, stage)
    if stage not in (names := [*(own := stages(target)), "all"]):
        hint = did_you_mean(stage, names + _TVM_NAMES) or f"the stages are {', '.join(names)}"
        raise IRError("unknown-name", f"there is no stage {stage}", hint)
    if stage == "source":
        return backend.compile(module, target).inspect_source()  # type: ignore[attr-defined]
    if stage == "linked":
        return backend.driver.prepared(module)
    graphs: dict[str, list[Graph]] = {name: [] for name in own[2:-2]}
    lowering = backend.lowered(module, target, observe=lambda name, g: graphs[name].append(g))
    if stage != "all":
        return _text(graphs[stage]) if stage in graphs else lowering.module
    texts = {"parsed": module.script(), "linked": backend.driver.prepared(module).script()}
    texts |= {name: _text(each) for name, each in graphs.items()}
    return "".join(_sections(texts | {"scheduled": lowering.module.script()}))


def _text(graphs: list[Graph]) -> str:
    from tvmscript.backend.graph.printer import graph_text

    return "\n".join(f"{graph_text(graph)}\n" for graph in graphs if graph.outputs)


def _sections(texts: dict[str, str]) -> Iterator[str]:
    before = None
    for name, text in texts.items():
        yield (
            f"# ---- {name}: no change\n\n"
            if text == before
            else f"# ---- {name}\n{text.rstrip()}\n\n"
        )
        before = text


def _after_tvm_stage(module: IRModule, stage: str) -> IRModule:
    from tvmscript import transform

    for name in _TVM_NAMES[: _TVM_NAMES.index(stage) + 1]:
        if name not in TVM_STAGES:
            module = getattr(transform, name)()(module)
    return module
