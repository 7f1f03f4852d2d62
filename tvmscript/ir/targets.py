"""Targets: a kind of machine with its options, completed with the defaults that TVM prints."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from tvmscript.aliases import lacks, late_attributes
from tvmscript.ir import late
from tvmscript.ir.core import attribute_map
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.node import Attrs, Node, node

if TYPE_CHECKING:
    from tvmscript.runtime.devices import Device

_entered: ContextVar[tuple[Target, ...]] = ContextVar("entered_targets", default=())
# A target, its name or tag, or a dict of its "kind" and options.
TargetLike: TypeAlias = "Target | str | Mapping[str, object]"


class TargetKind(NamedTuple):
    name: str
    device_type: int  # DLPack's number for the devices that run it.
    keys: tuple[str, ...] = ()
    defaults: Attrs = Attrs()


def _gpu(name: str, device_type: int, warp: int, threads: int = 256, **more: object) -> TargetKind:
    defaults = Attrs(thread_warp_size=warp, max_num_threads=threads, **more)
    return TargetKind(name, device_type, ("cuda" if name == "nvptx" else name, "gpu"), defaults)


def _block(kilobytes: int, threads: int = 256) -> dict[str, int]:
    return {"max_shared_memory_per_block": kilobytes << 10, "max_threads_per_block": threads}


KINDS = {
    kind.name: kind
    for kind in (
        *(TargetKind(name, 1, ("cpu",)) for name in ("c", "llvm", "cuda_host")),
        TargetKind("composite", 1),
        TargetKind("test", 1, (), Attrs({"feature.is_test": True})),
        TargetKind("ext_dev", 12),
        TargetKind("hexagon", 16, ("hexagon", "cpu")),
        TargetKind("trn", 18),
        _gpu("cuda", 2, 32, 1024, arch="sm_50"),
        _gpu("nvptx", 2, 32, 1024, mcpu="sm_50", mtriple="nvptx64-nvidia-cuda"),
        _gpu(
            "opencl",
            4,
            1,
            image_base_address_alignment=64,
            max_function_args=128,
            texture_depth_limit=2048,
            texture_spatial_limit=16384,
            **_block(16),
        ),
        _gpu("vulkan", 7, 1, max_threads_per_block=256, supports_float32=True, supports_int32=True),
        _gpu("metal", 8, 16, max_function_args=31, **_block(32)),
        _gpu("rocm", 10, 64, mcpu="gfx900", mtriple="amdgcn-amd-amdhsa-hcc", **_block(64)),
        _gpu("webgpu", 15, 1, max_shared_memory_per_block=32768, supports_subgroups=False),
    )
}
_CARDS = {
    "sm_70": "nvidia-v100",
    "sm_75": "nvidia-t4 geforce-rtx-2060 geforce-rtx-2070 geforce-rtx-2080 geforce-rtx-2080-ti",
    "sm_80": "nvidia-a100 nvidia-a30",
    "sm_86": "nvidia-a10 nvidia-a40 geforce-rtx-3060 geforce-rtx-3070 geforce-rtx-3080 "
    "geforce-rtx-3080-ti geforce-rtx-3090 geforce-rtx-3090-ti",
    "sm_89": "geforce-rtx-4090",
    "sm_90a": "nvidia-h100",
}
_L2_MEGABYTES = {"nvidia-a100": 40, "nvidia-h100": 50, "geforce-rtx-4090": 72}
_LIST_OPTIONS = ("keys", "libs", "mattr", "cl-opt", "llvm-options")


def _tagged(tag: str) -> dict[str, object]:
    card = tag.removeprefix("nvidia/")
    for arch, cards in _CARDS.items():
        if card in cards.split():
            cache = (
                {"l2_cache_size_bytes": _L2_MEGABYTES[card] << 20} if card in _L2_MEGABYTES else {}
            )
            return {
                "kind": "cuda",
                "arch": arch,
                "registers_per_block": 65536,
                **_block(48, 1024),
                **cache,
            }
    hint = 'write its options out, as in {"kind": "cuda", "arch": "sm_80"}'
    raise IRError("unknown-target", f"the target tag {tag!r} is not known", hint)


def target_options(text: str) -> dict[str, object]:
    """A kind, a tag, JSON, or the command line of TVM 0.23 and before: "c -march=rv32imc"."""
    if text.lstrip().startswith("{"):
        import json

        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise IRError("bad-target", f"the target is not valid JSON: {error}") from None
    name, *words = text.split() or [""]
    config: dict[str, object] = _tagged(name) if "/" in name else {"kind": name}
    for word in words:
        key, has_value, value = word.lstrip("-").partition("=")
        if not word.startswith("-"):
            raise IRError("bad-target", f"a target's option is written -name=value, not {word!r}")
        if key in _LIST_OPTIONS:
            config[key] = value.split(",")
        else:
            is_number = value.isdecimal() and len(value) < 19
            config[key] = int(value) if is_number else value if has_value else True
    return config


def _host_triple() -> str:
    system = {"linux": "unknown-linux-gnu", "darwin": "apple-darwin"}.get(sys.platform)
    return f"{os.uname().machine}-{system}" if system else "x86_64-pc-windows-msvc"


def _completed(given: dict[str, Any]) -> Attrs:
    if "kind" not in given and isinstance(given.get("tag"), str):
        given = _tagged(given["tag"]) | given
    name = given.get("kind")
    if not isinstance(name, str) or name not in KINDS:
        hint = did_you_mean(str(name), KINDS)
        raise IRError("unknown-target", f"there is no kind of target called {name!r}", hint)
    config = {"tag": "", **KINDS[name].defaults, **given}
    if name == "llvm" and not {"mtriple", "mcpu"} & given.keys():
        config["mtriple"] = _host_triple()
    if name == "webgpu" and config["supports_subgroups"]:
        config["thread_warp_size"] = 32
    device = (given["device"],) if "device" in given else ()
    keys = (*given["keys"], *device) if "keys" in given else (*device, *KINDS[name].keys)
    if not all(isinstance(key, str) for key in keys):
        raise IRError("bad-target", "a target's keys and its device are strings")
    config["keys"] = tuple(dict.fromkeys(keys))
    host = config.pop("host", None)
    if host is not None:
        config["host"] = Target(host).config
    return attribute_map(config)


@lacks("features get_kind_attr", "these queries (use the target's attrs and kind)")
@node
class Target(Node):
    """A compilation target, from its name, its tag or a dict of its "kind" and options."""

    config: Attrs
    is_closed = True

    def __new__(cls, config: object, host: TargetLike | None = None, span: object = None) -> Target:
        given = config.config if isinstance(config, Target) else config
        given = target_options(given) if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("keys", ()), list | tuple):
            raise IRError("bad-target", f"a target is a name or a dict of options, not {config!r}")
        return cls.make(_completed(given if host is None else {**given, "host": host}))

    @property
    def kind(self) -> TargetKind:
        return KINDS[self.config["kind"]]

    @property
    def keys(self) -> tuple[str, ...]:
        return self.config["keys"]

    @property
    def host(self) -> Target | None:
        return Target(self.config["host"]) if "host" in self.config else None

    @property
    def attrs(self) -> Attrs:
        own = ("kind", "keys", "tag", "host")
        return Attrs({key: value for key, value in self.config.items() if key not in own})

    def with_host(self, host: TargetLike | None) -> Target:
        return Target(self, host)

    @property
    def tag(self) -> str:
        return self.config["tag"]

    def export(self) -> dict[str, object]:
        """The dict from which an equal target is made."""
        return dict(self.config)

    def get_target_device_type(self) -> int:
        return self.kind.device_type

    def __enter__(self) -> Self:
        """Inside the `with` block this is `Target.current()`, and the default of `compile`."""
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with` block."""
        if entered := _entered.get():
            return entered[-1]
        if not allow_none:
            raise IRError("no-target", "no target is current", 'write `with Target("llvm"):`')
        return None

    @staticmethod
    def target_or_current(target: TargetLike | None) -> Target | None:
        return Target.current(allow_none=False) if target is None else Target(target)

    @staticmethod
    def from_device(device: Device | str) -> Target:
        """The target that compiles for one of this machine's devices, such as "cuda:0"."""
        return late.target_of_device(device)

    @staticmethod
    def list_kinds() -> list[str]:
        return list(KINDS)


def list_tags() -> dict[str, Target]:
    """The targets that have a name."""
    tags = [f"nvidia/{card}" for cards in _CARDS.values() for card in cards.split()]
    return {tag: Target(tag) for tag in tags}


__getattr__ = late_attributes(__name__, {})
