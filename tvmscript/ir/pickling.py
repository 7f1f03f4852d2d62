"""Nodes as flat lists, because `pickle` and `copy.deepcopy` recurse and expressions run deep."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript.ir.core import Var
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, post_order, replaced

_Row = tuple[object, type[Node], dict[str, object]]


def reduced(root: Node) -> tuple[Callable[[list[_Row]], Node], tuple[list[_Row]]]:
    """What `__reduce__` returns: a row for each node, in which tokens stand for earlier ones.

    Variables stay objects, so that each is one variable in everything that is copied together.
    """
    tokens: dict[int, object] = {}
    rows: list[_Row] = []
    for part in post_order(root, outside_variables):
        if part is root or not isinstance(part, Var):
            rows.append((object(), type(part), replaced(part._arguments(), tokens)))
            tokens[id(part)] = rows[-1][0]
    return restored, (rows,)


def restored(rows: list[_Row]) -> Node:
    made: dict[int, Node] = {}
    for token, kind, arguments in rows:
        made[id(token)] = kind(**replaced(arguments, made))
    return made[id(rows[-1][0])]
