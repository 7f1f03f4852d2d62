"""Nodes as `tvm_ffi.structural_equal` and `structural_hash` take them, as TVM's programs expect."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import tvm_ffi
from tvm_ffi.dataclasses import py_class

from tvmscript.ir.equality import structural_equal
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.node import Node


@py_class("tvmscript.FreeVariable", structural_eq="var")
class _FreeVariable(tvm_ffi.Object):
    """Equality's hook is not told `map_free_vars`, so it asks whether two of these are equal."""


@py_class("tvmscript.Node", structural_eq="tree")
class _Box(tvm_ffi.Object):
    held: Any  # tvm-ffi's word for any value. It wraps the node, which would be boxed again.

    @property
    def node(self) -> Node:
        return self.held.node

    def __ffi_repr__(self, _: Callable[[object], str]) -> str:
        return self.node.script()

    def __s_equal__(self, other: _Box, equal: Callable[..., bool]) -> bool:
        maps_free_vars = equal(_FreeVariable(), _FreeVariable(), False, "node")
        return structural_equal(self.node, other.node, maps_free_vars)

    def __s_hash__(self, seed: int, _: Callable[..., int]) -> int:
        return abs(hash((seed, structural_hash(self.node))))


def boxed(node: Node) -> tvm_ffi.Object:
    return _Box(SimpleNamespace(node=node))
