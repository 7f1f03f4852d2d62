"""Runs Lark's LALR automaton over tokens, building the syntax tree as it reduces.

Lark's own driver makes an object of each token and takes a dozen steps to carry a name up the
ladder of precedence. This one takes the ladder in a single remembered step, and is about five
times as fast on dumps.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.grammar.tables import TABLES
from tvmscript.grammar.tokens import END, Token

_STATES = TABLES["states"]
# The stack is flat: None, the offset of the next token, then each symbol's state, offset and value.
_NONE, _NEXT_OFFSET = 0, 1


class UnexpectedToken(Exception):
    """The automaton cannot go on. `states` is its stack."""

    def __init__(self, token: Token, states: list[int]) -> None:
        self.token, self.states = token, states


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


_ACTIONS: dict[str, Callable[..., Any]] = {
    "first": lambda item: [item],
    "append": _append,
    "extend": list.__iadd__,
    "same": lambda child: child,
    "nothing": lambda: None,
}


class _Reduction(NamedTuple):
    slots: int  # How much of the stack it takes.
    symbol: str
    pick: Callable[[list[Any]], Any]  # The children, after the offsets if it builds a node.
    node: Any
    action: Any


def _reduction(
    symbol: str, length: int, name: str | None, children: list[int | None]
) -> _Reduction:
    slots = [_NONE if at is None else 3 * (at - length) + 2 for at in children]
    if name is None or name in _ACTIONS:
        pick = itemgetter(*slots) if slots[1:] else itemgetter(slice(*_one(slots)))
        return _Reduction(3 * length, symbol, pick, None, _ACTIONS[name or "same"])
    node = getattr(syntax, name.title().replace("_", ""))
    slots += [_NONE] * (len(node._fields) - 2 - len(slots))
    return _Reduction(
        3 * length, symbol, itemgetter(1 - 3 * length, _NEXT_OFFSET, *slots), node, None
    )


def _one(slots: list[int]) -> tuple[int, int | None]:
    return (slots[0], slots[0] + 1 or None) if slots else (0, 0)


_REDUCTIONS = [_reduction(*rule) for rule in TABLES["rules"]]


class _Landings(dict[tuple[int, str, str], int]):
    """The state after a reduction and after the rules that only rename its result."""

    def __missing__(self, key: tuple[int, str, str]) -> int:
        below, symbol, lookahead = key
        while True:
            state = _STATES[below][symbol]
            action = _STATES[state].get(lookahead, 0)
            if action >= 0 or TABLES["rules"][~action][1:3] not in ([1, None], (1, None)):
                self[key] = state
                return state
            symbol = _REDUCTIONS[~action].symbol


_LANDINGS = _Landings()


def run(tokens: list[Token], start: str) -> Syntax:
    """The tree of `tokens`, which end in END, as the grammar's symbol `start`."""
    state, final = TABLES["starts"][start]
    states, reductions, landings, new = _STATES, _REDUCTIONS, _LANDINGS, tuple.__new__
    stack: list[Any] = [None, 0, state, 0, None]
    for kind, value, offset in tokens:
        action = states[state].get(kind)
        stack[_NEXT_OFFSET] = offset
        while action is not None and action < 0:
            slots, symbol, pick, node, build = reductions[~action]
            result = new(node, pick(stack)) if node else build(*pick(stack))
            if slots > 3:
                del stack[3 - slots :]
            state = stack[-3] = landings[stack[-6], symbol, kind]
            stack[-1] = result
            action = states[state].get(kind)
        if action is None:
            if kind == END and state == final:
                break
            raise UnexpectedToken((kind, value, offset), stack[2::3])
        state = action
        stack += (state, offset, value)
    return stack[-1]


def accepts(states: list[int], kind: str) -> bool:
    """Whether a token of `kind` could come next, which a state alone overestimates."""
    states = list(states)
    while (action := _STATES[states[-1]].get(kind)) is not None and action < 0:
        reduction = _REDUCTIONS[~action]
        del states[-reduction.slots // 3 :]
        states.append(_STATES[states[-1]][reduction.symbol])
    return action is not None
