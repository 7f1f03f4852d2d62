"""The grammar as Lark compiles it: terminals, rules and the LALR automaton, as plain data.

Importing Lark and compiling take half a second, so the result is kept in the cache.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, TypedDict
from zlib import adler32, crc32

from tvmscript.runtime.cache_location import cache_location

if TYPE_CHECKING:
    from lark.grammar import Rule

GRAMMAR = os.path.join(os.path.dirname(__file__), "tvmscript.lark")
STARTS = ["statement", "values"]


class Tables(TypedDict):
    literals: dict[str, str]  # A terminal's name, by its text.
    patterns: dict[str, str]  # A terminal's regular expression, by its name, in order of priority.
    # The symbol that it gives, its length, its action, and the position of each child or None.
    rules: list[tuple[str, int, str | None, list[int | None]]]
    # By state and next symbol: the state to shift to, or `~number` of the rule to reduce by.
    states: list[dict[str, int]]
    starts: dict[str, tuple[int, int]]  # The first and the final state for a start symbol.


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def load() -> Tables:
    recipe = _read(GRAMMAR) + _read(__file__)
    folder = cache_location()
    cached = os.path.join(folder, f"grammar-{crc32(recipe):08x}{adler32(recipe):08x}.json")
    with suppress(OSError, ValueError):
        return json.loads(_read(cached))
    from tvmscript.runtime.files import replacing

    tables = compile_grammar()
    with suppress(OSError):  # Without a cache we are only slower to start.
        os.makedirs(folder, exist_ok=True)
        with replacing(cached) as scratch:
            scratch.write_text(json.dumps(tables), encoding="utf-8")
    return tables


def compile_grammar() -> Tables:
    from lark import Lark
    from lark.parsers.lalr_analysis import Shift

    lark = Lark(_read(GRAMMAR).decode(), parser="lalr", lexer="basic", start=STARTS)
    automaton = lark.parse_interactive(start=STARTS[0]).parser_state.parse_conf.parse_table
    numbers = {rule: number for number, rule in enumerate(lark.rules)}
    terminals = sorted(lark.terminals, key=lambda terminal: -terminal.priority)
    return Tables(
        literals={t.pattern.value: t.name for t in terminals if t.pattern.type == "str"},
        patterns={t.name: t.pattern.to_regexp() for t in terminals if t.pattern.type == "re"},
        rules=[_describe(rule) for rule in lark.rules],
        states=[
            {
                str(symbol): target if action is Shift else ~numbers[target]
                for symbol, (action, target) in automaton.states[state].items()
            }
            for state in range(len(automaton.states))
        ],
        starts={s: (automaton.start_states[s], automaton.end_states[s]) for s in STARTS},
    )


def _describe(rule: Rule) -> tuple[str, int, str | None, list[int | None]]:
    symbols = iter(enumerate(rule.expansion))
    children: list[int | None] = []
    for is_left_out in rule.options.empty_indices or [False] * len(rule.expansion):
        if is_left_out:
            children.append(None)
            continue
        position, symbol = next(symbols)
        if rule.options.keep_all_tokens or not getattr(symbol, "filter_out", False):
            children.append(position)
    name = str(rule.origin.name)
    action = rule.alias or (None if rule.options.expand1 else name)
    return name, len(rule.expansion), action and str(action), children


TABLES = load()
