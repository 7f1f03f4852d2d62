"""One recorded step: its kind, its arguments, and the handles that it gave."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from keyword import iskeyword
from typing import TypeAlias

from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.prim import IntImm
from tvmscript.ir.tir import IndexMap
from tvmscript.ir.traversal import substitute


class _Unique:
    def same_as(self, other: object) -> bool:
        return self is other


class SBlockRV(_Unique):
    """A block, which stays the same one whatever happens to its loops."""


class LoopRV(_Unique):
    """A loop, until a step replaces it."""


Handle: TypeAlias = SBlockRV | LoopRV
BUFFER_ROLES = ("read", "write")


class InstructionKind(_Unique):
    """A step of `Schedule`. Its `parameters` are the method's: those with "@" are attributes and
    the others inputs, among which a list with "*" is spread. "/" ends those passed by position."""

    def __init__(self, name: str, method: str, parameters: str = "") -> None:
        self.name, self.method = name, method
        self.parameters = [each for each in parameters.split() if each != "/"]
        self.positional = len(parameters.rpartition("/")[0].split())
        self.is_pure = name in (
            "GetSBlock",
            "GetLoops",
            "GetChildBlocks",
            "GetProducers",
            "GetConsumers",
            "GetOutputBlocks",
        )

    @staticmethod
    def get(name: str) -> InstructionKind:
        if name not in KINDS:
            raise IRError("unsupported", f"no step is called {name!r}", did_you_mean(name, KINDS))
        return KINDS[name]

    def __repr__(self) -> str:
        return f"InstructionKind({self.name!r})"

    def instruction(self, arguments: Sequence[object], outputs: Sequence[Handle]) -> Instruction:
        inputs: list[object] = []
        attrs: list[object] = []
        for parameter, value in zip(self.parameters, arguments, strict=True):
            if parameter == "@buffer" and isinstance(value, tuple):
                attrs += value[1], BUFFER_ROLES.index(value[0])
            elif parameter[0] == "*" and isinstance(value, Sequence):
                inputs += value
            else:
                (attrs if parameter[0] == "@" else inputs).append(value)
        return Instruction(self, inputs, attrs, outputs)

    def call(
        self, inputs: Sequence[object], attrs: Sequence[object]
    ) -> tuple[list[object], dict[str, object]]:
        """The arguments of the method, by position and by name."""
        inputs, attrs = list(inputs), list(attrs)
        given: list[object] = []
        named: dict[str, object] = {}
        for at, parameter in enumerate(self.parameters):
            value: object
            if parameter == "@buffer":
                index, role = attrs.pop(0), attrs.pop(0)
                value = BUFFER_ROLES[bool(role)], index
            elif parameter[0] == "*":
                value = inputs
            else:
                value = (attrs if parameter[0] == "@" else inputs).pop(0)
            if at < self.positional:
                given += inputs if parameter[0] == "*" else [value]
            elif parameter != "consumer_blocks" or value:
                named[parameter.lstrip("@*")] = value
        return given, named


_PLACEMENT = "block loop @preserve_unit_loops @index"
KINDS = {
    kind[0]: InstructionKind(*kind)
    for kind in (
        ("GetSBlock", "get_sblock", "@name @func_name"),
        ("GetLoops", "get_loops", "block"),
        ("GetChildBlocks", "get_child_blocks", "block_or_loop /"),
        ("GetProducers", "get_producers", "block"),
        ("GetConsumers", "get_consumers", "block"),
        ("GetOutputBlocks", "get_output_blocks", "scope_block"),
        ("Split", "split", "loop *factors @preserve_unit_iters @disable_predication"),
        ("Fuse", "fuse", "*loops / @preserve_unit_iters"),
        ("Reorder", "reorder", "*ordered_loops /"),
        ("ReorderBlockIterVar", "reorder_block_iter_var", "block new_order"),
        ("AddUnitLoop", "add_unit_loop", "block_or_loop"),
        ("Parallel", "parallel", "loop"),
        ("Vectorize", "vectorize", "loop"),
        ("Unroll", "unroll", "loop"),
        ("Bind", "bind", "loop @thread_axis"),
        ("CacheRead", "cache_read", "block @read_buffer_index @storage_scope consumer_blocks"),
        ("CacheWrite", "cache_write", "block @write_buffer_index @storage_scope consumer_blocks"),
        ("CacheInplace", "cache_inplace", "block @read_buffer_index @storage_scope"),
        ("ReIndex", "reindex", "block @buffer"),
        (
            "ReindexCacheRead",
            "reindex_cache_read",
            "block @read_buffer_index @storage_scope index_map",
        ),
        (
            "ReindexCacheWrite",
            "reindex_cache_write",
            "block @write_buffer_index @storage_scope index_map",
        ),
        ("ComputeAt", "compute_at", _PLACEMENT),
        ("ReverseComputeAt", "reverse_compute_at", _PLACEMENT),
        ("ComputeInline", "compute_inline", "block"),
        ("ReverseComputeInline", "reverse_compute_inline", "block"),
        ("DecomposeReduction", "decompose_reduction", "block loop"),
        ("RFactor", "rfactor", "loop @factor_axis"),
        ("StorageAlign", "storage_align", "block @buffer_index @axis @factor @offset"),
        ("SetScope", "set_scope", "block @buffer_index @storage_scope"),
        ("Blockize", "blockize", "target @preserve_unit_iters"),
        ("Tensorize", "tensorize", "block_or_loop @tensor_intrin @preserve_unit_iters"),
        ("Annotate", "annotate", "block_or_loop @ann_key ann_val"),
        ("Unannotate", "unannotate", "block_or_loop @ann_key"),
        (
            "TransformLayout",
            "transform_layout",
            "block @buffer index_map @pad_value @assume_injective_transform",
        ),
        ("TransformBlockLayout", "transform_block_layout", "block @index_map"),
        ("PadEinsum", "pad_einsum", "block @padding"),
        ("EnterPostproc", "enter_postproc", ""),
    )
}


class Instruction(_Unique):
    def __init__(
        self,
        kind: InstructionKind,
        inputs: Sequence[object],
        attrs: Sequence[object],
        outputs: Sequence[Handle],
    ) -> None:
        self.kind, self.inputs, self.attrs, self.outputs = (
            kind,
            list(inputs),
            list(attrs),
            list(outputs),
        )

    def as_python(self, names: Mapping[Handle, str]) -> str:
        given, named = self.kind.call(self.inputs, self.attrs)
        arguments = [_spelled(value, names) for value in given]
        arguments += (f"{name}={_spelled(value, names)}" for name, value in named.items())
        call = f"sch.{self.kind.method}({', '.join(arguments)})"
        results = ", ".join(names.get(handle, "_") for handle in self.outputs)
        gives_list = self.kind.name in ("Split", "CacheInplace") or (
            self.kind.is_pure and self.kind.name != "GetSBlock"
        )
        return (
            f"{results}{',' * (gives_list and len(self.outputs) == 1)} = {call}"
            if results
            else call
        )

    def __repr__(self) -> str:
        return self.as_python({})


def plain(value: object) -> object:
    """Python's own bool or int for a literal that one stands for."""
    if isinstance(value, IntImm) and value.dtype in ("bool", "int32"):
        return bool(value) if value.dtype == "bool" else value.value
    return value


def _spelled(value: object, names: Mapping[Handle, str]) -> str:
    if isinstance(value, SBlockRV | LoopRV):
        return names.get(value, "_")
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list | tuple):
        items = ", ".join(_spelled(item, names) for item in value)
        is_buffer = len(value) == 2 and isinstance(value, tuple) and isinstance(value[0], str)
        return f"({items})" if is_buffer else f"[{items}]"
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{_spelled(k, names)}: {_spelled(v, names)}" for k, v in value.items())
            + "}"
        )
    if isinstance(value, IndexMap):
        # The names are made anew unless they are distinct identifiers, as a lambda's are.
        own = [var.name for var in value.initial_indices]
        if len(set(own)) < len(own) or not all(
            n.isidentifier() and not iskeyword(n) and n != "T" for n in own
        ):
            own = [f"i{at}" for at in range(len(own))]
        new = {var: Var(name, var.ty) for var, name in zip(value.initial_indices, own)}
        results = " ".join(f"{each!r}," for each in substitute(value.final_indices, new))
        return f"lambda {', '.join(own)}: ({results})"
    if isinstance(value := plain(value), IntImm):
        return f"T.{value.dtype}({value.value})"
    return repr(value)
