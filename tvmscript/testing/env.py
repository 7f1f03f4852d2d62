"""What this machine can run, for tests to skip by."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript.backend.cpu.toolchain import find_compiler
from tvmscript.ir.targets import Target, TargetLike
from tvmscript.runtime.devices import Device, cuda, device


def has_llvm() -> bool:
    """Whether the target "llvm", which here is "c", can be compiled for."""
    return bool(find_compiler())


def has_cuda() -> bool:
    return cuda().exist


has_gpu = has_cuda


def device_enabled(target: TargetLike) -> bool:
    """Whether programs for `target` run here."""
    kind = "numpy" if target == "numpy" else Target(target).kind.name
    checks = {"numpy": lambda: True, "c": has_llvm, "llvm": has_llvm, "cuda": has_cuda}
    return kind in checks and checks[kind]()


def enabled_targets() -> list[tuple[str, Device]]:
    """The compiled targets that run here, each with its device."""
    return [(kind, device(kind)) for kind in ("llvm", "cuda") if device_enabled(kind)]


def __getattr__(name: str) -> Callable[..., bool]:
    """TVM's tests also ask for devices and libraries, such as `has_rocm`, that we never use."""
    if not name.startswith("has_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return lambda *_, **__: False
