"""Calls by name of a module's own PrimFuncs, which come before the registry's, as in TVM."""

from __future__ import annotations

from collections.abc import Collection

from tvmscript.ir import prim
from tvmscript.ir.core import BaseFunc, GlobalVar, Op, StringImm
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import Call, ExternFunc
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import outside_variables, rewrite, walk

_EXTERN_CALLS = ("call_extern", "call_pure_extern")
_CALLS_BY_NAME = (*_EXTERN_CALLS, "call_packed", "call_cpacked")
_CALL_TIR_DYN = Op("relax.vm.call_tir_dyn")


def own_symbols(module: IRModule) -> dict[str, str]:
    """Each name that a PrimFunc answers to, with its name in the module."""
    kernels = {name: f for name, f in module.definitions.items() if isinstance(f, PrimFunc)}
    public = {f.attrs["global_symbol"]: n for n, f in kernels.items() if "global_symbol" in f.attrs}
    return {name: name for name in kernels} | public


def _symbol(part: Node) -> str | None:
    """The name that `part` calls a function by."""
    if isinstance(part, ExternFunc):
        return part.global_symbol
    is_in_tir = isinstance(part, prim.PrimCall) and prim.intrinsic_name(part) in _CALLS_BY_NAME
    if isinstance(part, prim.PrimCall | Call) and (is_in_tir or part.op is _CALL_TIR_DYN):
        return part.args[0].value if isinstance(part.args[0], StringImm) else None
    return None


def called_by_name(
    module: IRModule, outside: Collection[str] = (), leaves: Collection[str] = ()
) -> dict[str, str]:
    """Those of `own_symbols` that the module calls, leaving the functions `outside` out. The
    `leaves` are known to call nothing."""
    own = {symbol: name for symbol, name in own_symbols(module).items() if name not in outside}
    skipped = {*outside, *leaves}
    callers = [function for name, function in module.definitions.items() if name not in skipped]
    parts = walk(callers, outside_variables) if own else ()
    return {symbol: own[symbol] for symbol in map(_symbol, parts) if symbol in own}


def linked(module: IRModule) -> IRModule:
    """`module`, with direct calls in place of those by name. `T.call_packed` stays, since it has
    its callee check the arguments."""
    called = called_by_name(module)
    if not called:
        return module
    result = module.clone()
    for name, function in module.definitions.items():
        if not isinstance(function, ExternFunc):
            result[name] = _linked(module, name, function, called)
    return result


def _linked(module: IRModule, name: str, function: BaseFunc, called: dict[str, str]) -> BaseFunc:
    def rule(part: Node) -> Node:
        meant = module[part] if isinstance(part, GlobalVar) and part in module else part
        if (symbol := _symbol(meant)) not in called:
            return part
        callee = module.get_global_var(called[symbol])
        if isinstance(meant, ExternFunc):
            return callee
        if isinstance(part, prim.PrimCall) and prim.intrinsic_name(part) in _EXTERN_CALLS:
            # A PrimFunc "erf" that calls "erf" means the C library's.
            args = part.args[1:]
            if called[symbol] != name and len(args) == len(module[callee].params):
                return prim.PrimCall(part.ty, callee, args)
        return part

    return rewrite(function, rule, outside_variables)
