"""Giving a module's public functions the names that they are exported under."""

from __future__ import annotations

from tvmscript.builder.names import NameSupply
from tvmscript.ir.core import GlobalVar
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, rewrite


def named_by_symbols(module: IRModule) -> IRModule:
    """A copy in which each public function's name is its "global_symbol". A private function
    whose name is needed gets a numbered one."""
    owners: dict[str, str] = {}
    for name, function in module.definitions.items():
        symbol = function.attrs.get("global_symbol")
        if symbol is not None and owners.setdefault(symbol, name) != name:
            message = f"both {owners[symbol]} and {name} are exported as {symbol!r}"
            raise IRError("duplicate-function", message)
    renamed = {name: symbol for symbol, name in owners.items() if name != symbol}
    if not renamed:
        return module.clone()
    supply = NameSupply()
    for name in (*owners, *module.definitions):
        supply.reserve(name)
    for name in module.definitions:
        if name in owners and owners[name] != name and name not in renamed:
            renamed[name] = supply.fresh(name)

    def rule(part: Node) -> Node:
        if type(part) is GlobalVar and part.name_hint in renamed:
            return GlobalVar(renamed[part.name_hint], part.ty)
        return part

    functions = rewrite(module.definitions, rule, outside_variables)
    return module.replace(definitions={renamed.get(n, n): f for n, f in functions.items()})
