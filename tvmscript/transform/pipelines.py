"""The sequences of passes that TVM's programs ask for by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tvmscript.ir.errors import IRError
from tvmscript.ir.targets import Target
from tvmscript.transform.fold_constants import FoldConstant
from tvmscript.transform.fuse_ops import FuseOps
from tvmscript.transform.fuse_tir import FuseTIR
from tvmscript.transform.legalize import LegalizeOps, registered_legalizers
from tvmscript.transform.passes import Pass, Sequential
from tvmscript.transform.patterns import AnnotateTIROpPattern

_Maker = TypeVar("_Maker", bound=Callable[..., Pass])


def zero_pipeline(*, enable_warning: bool = False, **_: object) -> Pass:
    """Makes fused kernels of the operators."""
    # Folding comes first, where it need not make a kernel to run it.
    legalize = LegalizeOps(enable_warning=enable_warning)
    passes = [FoldConstant(), legalize, AnnotateTIROpPattern(), FuseOps(), FuseTIR()]
    return Sequential(passes, name="zero")


def default_build_pipeline(**_: object) -> Pass:
    """Makes a kernel of each operator."""
    return Sequential([LegalizeOps()], name="default")


def static_shape_tuning_pipeline(*_: object, **__: object) -> Pass:
    message = "there is no pipeline 'static_shape_tuning': tvmscript leaves out auto-tuning"
    raise IRError("unsupported", message, "`compile` schedules the kernels by rules")


PIPELINE_MAP: dict[str, Callable[..., Pass]] = {
    "zero": zero_pipeline,
    "default": default_build_pipeline,
    "default_build": default_build_pipeline,
    "static_shape_tuning": static_shape_tuning_pipeline,
}


def register_pipeline(name: str) -> Callable[[_Maker], _Maker]:
    """A decorator for a function that makes a pass, which `get_pipeline(name)` then calls."""

    def register(make: _Maker) -> _Maker:
        if name in PIPELINE_MAP:
            raise IRError("duplicate-name", f"there is already a pipeline {name!r}")
        PIPELINE_MAP[name] = make
        return make

    return register


def get_pipeline(name: str = "zero", **kwargs: object) -> Pass:
    """The pipeline of this name, made with these options. `compile` needs none of ours."""
    if name not in PIPELINE_MAP:
        hint = f"there are {', '.join(PIPELINE_MAP)}"
        raise IRError("unknown-name", f"there is no pipeline {name!r}", hint)
    return PIPELINE_MAP[name](**kwargs)


def get_default_pipeline(target: Target | str) -> Pass:
    """The pipeline "zero", for every target: it is `compile` that schedules for one."""
    return zero_pipeline()


def users_pipeline(name: str) -> Pass | None:
    """What `compile` runs for a pipeline given by name. The program is as fast without ours, so
    of these only the legalizers remain that the user has registered."""
    is_ours = PIPELINE_MAP.get(name) in (zero_pipeline, default_build_pipeline)
    return registered_legalizers() if is_ours else get_pipeline(name)
