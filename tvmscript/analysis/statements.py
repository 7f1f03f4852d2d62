"""Walks over TIR and checks of it, under the names of TVM's `stmt_functor` and `analysis`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from tvmscript.aliases import late_attributes
from tvmscript.ir import traversal
from tvmscript.ir.core import Expr, Op, Scalar, Type, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import N, Node
from tvmscript.ir.tir import PrimFunc, SBlock, Stmt
from tvmscript.tir.regions import Regions, access_kinds, accessed_regions
from tvmscript.tir.verify import faults, is_well_formed, verify


def _is_code(part: Node) -> bool:
    return isinstance(part, Stmt | Expr) and not isinstance(part, Op)


def _holds_code(part: Node) -> bool:
    return not isinstance(part, Var | Type)


def post_order_visit(stmt: Node, fvisit: Callable[[Node], object]) -> None:
    """Call `fvisit` once on each statement and expression, after those inside it."""
    for part in filter(_is_code, traversal.post_order(stmt, _holds_code)):
        fvisit(part)


def pre_order_visit(stmt: Node, fvisit: Callable[[Node], bool]) -> None:
    """Call `fvisit` once on each statement and expression; it says whether to look inside."""
    for _ in traversal.walk(stmt, lambda p: (not _is_code(p) or fvisit(p)) and _holds_code(p)):
        pass


def substitute(node: N, vmap: Mapping[Var, Scalar]) -> N:
    """`node` with each variable of `vmap` replaced by its value."""
    return traversal.substitute(node, vmap)


def _prim_funcs(obj: PrimFunc | IRModule) -> Iterable[PrimFunc]:
    found = obj.values() if isinstance(obj, IRModule) else [obj]
    return (function for function in found if isinstance(function, PrimFunc))


def verify_well_formed(obj: PrimFunc | IRModule, assert_mode: bool = True) -> bool:
    """Whether each variable is defined once, before its uses. In `assert_mode` it must be."""
    if assert_mode:
        for function in _prim_funcs(obj):
            verify(function)
    return assert_mode or all(map(is_well_formed, _prim_funcs(obj)))


verify_tirx_well_formed = verify_well_formed


def undefined_vars(node: Stmt | Expr, defs: Iterable[Var] | None = None) -> list[Expr | None]:
    """The variables that `node` uses, and neither it nor `defs` defines."""
    found = (fault for fault in faults(node, defs or ()) if fault.code == "undefined-variable")
    return list(dict.fromkeys(fault.culprit for fault in found))


def get_sblock_read_write_region(block: SBlock, buffer_var_map: object = None) -> list[Regions]:
    """What the body of `block` reads and what it writes, whatever the block states."""
    return list(accessed_regions(block))


def get_sblock_access_region(block: SBlock, buffer_var_map: object = None) -> list[Regions]:
    """What the body of `block` reads, what it writes, and the buffers whose address it takes."""
    return list(access_kinds(block))


def is_pure_function(func: PrimFunc) -> bool:
    """Whether `func` changes nothing but the memory that it allocates."""
    return func.ty.purity


def assert_pure_function(func: PrimFunc) -> bool:
    if not is_pure_function(func):
        raise AssertionError(f"{func.__name__} stores to its arguments, or calls what may")
    return True


def renew_defs(func: PrimFunc) -> PrimFunc:
    """An equal function with variables and buffers of its own."""
    return traversal.rewrite(func, lambda part: part.replace() if isinstance(part, Var) else part)


__getattr__ = late_attributes(__name__, {"tir": "expr_deep_equal"}, otherwise="ir")
