"""Runs Lark's LALR automaton over tokens, building the syntax tree as it reduces.

Lark's own driver makes an object of each token, and takes a dozen reductions to carry a name
through the levels of precedence. This one caches where such a chain of unit rules ends, and is
about five times as fast on dumps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias, overload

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


def _append(items: list[object], item: object) -> list[object]:
    items.append(item)
    return items


_ACTIONS: dict[str, Callable[..., object]] = {
    "first": lambda item: [item],
    "append": _append,
    "extend": list.__iadd__,
    "same": lambda child: child,
    "nothing": lambda: None,
}


class _Reduction(NamedTuple):
    slots: int  # How much of the stack it takes.
    symbol: str
    # Takes the children from the stack, after the offsets if the rule builds a node.
    pick: Callable[[list[object]], Sequence[object]]
    node: type[Syntax] | None
    action: Callable[..., object]  # For a rule that builds no node.


def _reduction(
    symbol: str, length: int, name: str | None, children: list[int | None]
) -> _Reduction:
    slots = [_NONE if at is None else 3 * (at - length) + 2 for at in children]
    if name is None or name in _ACTIONS:
        pick: Callable[[list[object]], Sequence[object]]
        pick = itemgetter(*slots) if slots[1:] else itemgetter(_slice_of(slots))
        return _Reduction(3 * length, symbol, pick, None, _ACTIONS[name or "same"])
    node = getattr(syntax, name.title().replace("_", ""))
    slots += [_NONE] * (len(node.fields) - 2 - len(slots))
    pick = itemgetter(1 - 3 * length, _NEXT_OFFSET, *slots)
    return _Reduction(3 * length, symbol, pick, node, node)


def _slice_of(slots: list[int]) -> slice:
    """For at most one slot, of which `itemgetter` would not make a sequence."""
    return slice(slots[0], slots[0] + 1 or None) if slots else slice(0)


_REDUCTIONS = [_reduction(*rule) for rule in TABLES["rules"]]


_Goto: TypeAlias = tuple[int, int | None]


def _goto(symbol: str, below: int, lookahead: str) -> _Goto:
    """After a reduction to `symbol` and the rules that only rename its result: the state and its
    action."""
    while True:
        state = _STATES[below][symbol]
        action = _STATES[state].get(lookahead)
        if action is None or action not in _RENAMINGS:
            return state, action
        symbol = _RENAMINGS[action]


# The symbol that each such rule gives, by its action.
_RENAMINGS = {
    ~number: symbol
    for number, (symbol, length, name, _) in enumerate(TABLES["rules"])
    if length == 1 and name is None
}
# What `_goto` has given, by its arguments in turn. Only plain dicts are read at full speed.
_GOTOS: dict[str, dict[int, dict[str, _Goto]]] = {each.symbol: {} for each in _REDUCTIONS}
# By action, so from the end. Plain tuples are unpacked four times as quickly as named ones.
_STEPS = [(r.slots, r.pick, r.node, r.action, _GOTOS[r.symbol]) for r in reversed(_REDUCTIONS)]


@overload
def run(tokens: list[Token], start: Literal["statement"]) -> list[syntax.Statement]: ...
@overload
def run(tokens: list[Token], start: Literal["values"]) -> syntax.Expression: ...
def run(tokens: list[Token], start: str) -> object:
    """The tree of `tokens`, which end in END, as the grammar's symbol `start`."""
    state, final = TABLES["starts"][start]
    states, steps, new = _STATES, _STEPS, tuple.__new__
    stack: list[Any] = [None, 0, state, 0, None]
    for kind, value, offset in tokens:
        action = states[state].get(kind)
        while action is not None and action < 0:
            slots, pick, node, build, gotos = steps[action]
            if node:
                stack[_NEXT_OFFSET] = offset
                result: Any = new(node, pick(stack))
            elif build is _append:
                result, item = pick(stack)
                result.append(item)
            else:
                result = build(*pick(stack))
            if slots > 3:
                del stack[3 - slots :]
            try:
                state, action = gotos[stack[-6]][kind]
            except KeyError:
                assert action is not None
                found = _goto(_REDUCTIONS[~action].symbol, stack[-6], kind)
                state, action = gotos.setdefault(stack[-6], {})[kind] = found
            stack[-3] = state
            stack[-1] = result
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
