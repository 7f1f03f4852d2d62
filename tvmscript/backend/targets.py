"""What a target asks for. Each of its options is obeyed or refused; none is dropped."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from tvmscript.backend.cpu.toolchain import (
    ARCHITECTURE,
    THIS_MACHINE,
    Tuning,
    architecture_named,
    find_compiler,
)
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.targets import KINDS, Target

TargetLike: TypeAlias = str | Mapping[str, object] | Target | None
Options: TypeAlias = Mapping[str, object]

_KINDS = {"numpy": "numpy", "c": "c", "llvm": "c", "cuda": "cuda", "ext_dev": "ext_dev"}
_TRUTHS: Mapping[object, bool] = {True: True, "true": True, False: False, "false": False}
_CPU_KEYS = ("cpu", "arm_cpu" if ARCHITECTURE == "aarch64" else "x86")


class ResolvedTarget(NamedTuple):
    """A target whose options have been checked. `kind` is "numpy", "c", "cuda" or "ext_dev"."""

    kind: str
    tuning: Tuning = THIS_MACHINE  # For "cuda", of the code that launches the kernels.
    cores: int | None = None  # The most threads that a parallel loop uses.
    options: Options = MappingProxyType({})  # For "cuda": "arch" and "tf32".


class FixedOption(NamedTuple):
    """An option that changes nothing. It is accepted only if it describes what we build anyway."""

    holds: Callable[[object], bool]
    otherwise: str


def _one_of(*values: object) -> Callable[[object], bool]:
    return lambda value: value in values


def _at_least(least: int) -> Callable[[object], bool]:
    return lambda value: type(value) is int and value >= least


def _is(truth: bool) -> Callable[[object], bool]:
    return _one_of(truth, str(truth).lower())


def _names_this_machine(triple: object) -> bool:
    """The vendor makes no difference to the code, and may be left out."""
    processor, *rest = str(triple).split("-")
    if sys.platform == "darwin":
        is_ours = any(part.startswith(("darwin", "macos")) for part in rest)
    else:
        library = "gnu" if platform.libc_ver()[0] == "glibc" else "musl"
        is_ours = rest[-1:] == ["linux"] or rest[-2:] == ["linux", library]
    return architecture_named(processor) == ARCHITECTURE and (is_ours or not rest)


_LABEL = FixedOption(lambda value: isinstance(value, str), "it is a name")
_ALIGNMENT = FixedOption(_one_of(1, 2, 4, 8, 16, 32, 64), "memory is aligned to 64 bytes")
_COMMON_FIXED = {
    "tag": _LABEL,
    "model": _LABEL,
    "device": _LABEL,  # It is among the keys too, and is checked there.
    "libs": FixedOption(_one_of((), ("",)), "kernels are generated, and call no library"),
}
_CPU_FIXED = {
    "mtriple": FixedOption(
        _names_this_machine,
        f"code is built only for this machine's kind, {ARCHITECTURE} {platform.system()}",
    ),
    "mfloat-abi": FixedOption(_one_of("hard"), "floats are passed in registers"),
    "fast-math": FixedOption(_is(False), "there is no fast-math"),
    **{
        f"fast-math-{liberty}": FixedOption(_is(False), "there is no fast-math")
        for liberty in ("nnan", "ninf", "nsz", "arcp")
    },
    "fast-math-contract": FixedOption(_is(True), "a multiply-add may always be fused"),
    "fast-math-reassoc": FixedOption(_is(True), "a sum may always be reordered"),
    "workspace-byte-alignment": _ALIGNMENT,
    "constants-byte-alignment": _ALIGNMENT,
    "link-params": FixedOption(_is(True), "constants are always linked in"),
    "system-lib": FixedOption(_is(False), "there is no system library; use export_library"),
}
_GPU_FIXED = {
    "thread_warp_size": FixedOption(_one_of(32), "a warp has 32 threads"),
    "max_num_threads": FixedOption(_at_least(1024), "a block may have 1024 threads"),
    "max_threads_per_block": FixedOption(_at_least(1024), "a block may have 1024 threads"),
    "max_shared_memory_per_block": FixedOption(_at_least(48 << 10), "a block may use 48 KiB"),
    "registers_per_block": FixedOption(_at_least(1 << 16), "a block may use 65536 registers"),
    "l2_cache_size_bytes": FixedOption(_at_least(0), "it is a size"),  # Kernels suit any.
}
_CPU_CHOICES = ("mcpu", "march", "mattr", "opt-level", "vector-width", "num-cores")


def resolve_target(target: TargetLike) -> ResolvedTarget:
    """From a name with options such as "c -mcpu=haswell", a tag, JSON, a dict or a `Target`."""
    if target is None and (target := Target.current()) is None:
        return ResolvedTarget("c" if find_compiler() else "numpy")
    name, options = _read(target)
    kind = _KINDS[name]
    host = options.pop("host", None)
    if kind == "numpy":
        _check(name, options | _of_host(host), {}, (), ("cpu",))
        return ResolvedTarget(kind)
    if kind == "cuda":
        _check(name, options, _GPU_FIXED, ("arch", "mcpu", "tf32"), KINDS["cuda"].keys)
        return _on_cpu(kind, _of_host(host), "generic")._replace(options=_on_gpu(options))
    _check(name, options, _CPU_FIXED, _CPU_CHOICES, (*_CPU_KEYS, name))
    for option, value in _of_host(host).items():
        if options.setdefault(option, value) != value:
            raise _refusal(
                option, value, f"that is the host's, and the target has {options[option]}"
            )
    return _on_cpu(kind, options, "native")


def with_host(target: TargetLike, host: TargetLike) -> TargetLike:
    if host is None:
        return target
    name, options = _read(target or host)
    return {"kind": name, **options, "host": host}


def _read(target: TargetLike) -> tuple[str, dict[str, object]]:
    """The kind and the options. `Target` reads them, but it does not know the kind "numpy"."""
    given: object = target
    if isinstance(target, Target):
        name = target.kind.name
    elif isinstance(target, Mapping):
        name = str(target.get("kind", ""))
        given = {**target, "kind": "c"} if name == "numpy" else dict(target)
    elif isinstance(target, str):
        name, *words = target.split() or [""]
        if "{" in name or "/" in name:  # JSON or a tag.
            name, words = "", []
        named = [word.lstrip("-").partition("=")[0] for word in words]
        if repeated := next((option for option in named if named.count(option) > 1), None):
            raise IRError("bad-target", f"the target has the option {repeated} twice")
        given = " ".join(["c", *words]) if name == "numpy" else target
    else:
        raise IRError("bad-target", f"a target is a name or a dict of options, not {target!r}")
    if not name or name in _KINDS:
        options = dict(Target(given).config)
        read = options.pop("kind")
        name = name or read
    if name not in _KINDS:
        hint = did_you_mean(name, _KINDS) or f"use one of {', '.join(_KINDS)}"
        raise IRError("unknown-target", f"there is no target {name!r}", hint)
    # A `Target` without an architecture fills in one that is too old to build for.
    filled_in = KINDS["cuda"].defaults["arch"]
    is_written = not isinstance(target, Target) and filled_in in str(target)
    if name == "cuda" and options["arch"] == filled_in and not is_written:
        del options["arch"]
    return name, options


def _of_host(host: object) -> dict[str, object]:
    """What a target's host chooses."""
    if host is None:
        return {}
    name, options = _read(Target(host))
    if _KINDS[name] != "c":
        raise _refusal("host", name, 'a host is "c" or "llvm"')
    _check(name, options, _CPU_FIXED, _CPU_CHOICES, _CPU_KEYS)
    return {option: options[option] for option in _CPU_CHOICES if option in options}


def _refusal(option: str, value: object, reason: str) -> IRError:
    shown = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return IRError("bad-target", f"the target's option {option}={shown} cannot be obeyed: {reason}")


def _check(
    name: str,
    options: Options,
    fixed: Mapping[str, FixedOption],
    choices: Collection[str],
    keys: Collection[str],
) -> None:
    def are_ours(given: object) -> bool:
        return isinstance(given, tuple) and all(key in keys for key in given)

    fixed = {
        **_COMMON_FIXED,
        **fixed,
        "keys": FixedOption(are_ours, f"its keys are {', '.join(keys)}"),
    }
    for option, value in options.items():
        if option in fixed:
            if not fixed[option].holds(value):
                raise _refusal(option, value, fixed[option].otherwise)
        elif option not in choices:
            listed = f"it takes {', '.join(choices)}" if choices else None
            hint = did_you_mean(option, [*choices, *fixed]) or listed
            raise IRError("bad-target", f"the target {name!r} has no option {option!r}", hint)


def _number(options: Options, option: str, allowed: Collection[int], wanted: str) -> int | None:
    value = options.get(option)
    if value is None or (type(value) is int and value in allowed):
        return value
    raise _refusal(option, value, f"it is {wanted}")


def _either(options: Options, option: str, synonym: str) -> str | None:
    value = options.get(option, options.get(synonym))
    if options.get(synonym, value) != value:
        raise _refusal(synonym, options[synonym], f"the target has {option}={value} too")
    if value is None or (isinstance(value, str) and value):
        return value
    raise _refusal(option, value, "it is a name")


def _on_cpu(kind: str, options: Options, default: str) -> ResolvedTarget:
    listed = options.get("mattr", ())
    features = tuple(map(str, listed if isinstance(listed, tuple) else str(listed).split(",")))
    if not all(re.fullmatch(r"[+-]\w[\w.-]*", feature, re.ASCII) for feature in features):
        raise _refusal("mattr", listed, "it lists features, as in +avx2,-fma")
    # A list of features to add starts from a generic processor, not from all that this one has.
    default = "generic" if any(feature[0] == "+" for feature in features) else default
    tuning = Tuning(
        _either(options, "mcpu", "march") or default,
        features,
        _number(options, "opt-level", range(4), "from 0 to 3"),
        _number(options, "vector-width", (128, 256, 512), "128, 256 or 512"),
    )
    return ResolvedTarget(
        kind, tuning, _number(options, "num-cores", range(1, 1 << 31), "at least 1")
    )


def _on_gpu(options: Options) -> Options:
    allows_tf32 = options.get("tf32", False)
    if allows_tf32 not in list(_TRUTHS):
        raise _refusal("tf32", allows_tf32, "it is true or false")
    return {"arch": _either(options, "arch", "mcpu"), "tf32": _TRUTHS[allows_tf32]}
