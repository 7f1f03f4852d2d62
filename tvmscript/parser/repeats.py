"""Calls that a text has made before, but for their first arguments.

A network repeats its layers on other tensors, and its annotations with other dimensions. The text
of such a call is not parsed again: the names and numbers that it starts with are read from it, and
the other arguments are the earlier call's.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from operator import is_
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.grammar.tokens import MAX_DIGITS
from tvmscript.ir.core import Var
from tvmscript.ir.relax import Call
from tvmscript.ir.types import TensorType
from tvmscript.ops import Operator
from tvmscript.parser.scope import UNDEFINED

if TYPE_CHECKING:
    from tvmscript.parser.evaluator import Evaluator

# The callee, then words that are arguments or the items of a first tuple or list.
_START = re.compile(r"([\w.]+\(([(\[])?)(\w+(?:, \w+)*)(?=[,)\]])", re.ASCII)
Names: TypeAlias = tuple[tuple[str, object], ...]
Key: TypeAlias = tuple[str, int, str]  # The text before the words, their number, and the rest.


class Precedent(NamedTuple):
    """The first call with some key. It serves while `names` keep their meanings."""

    callee: object
    names: Names
    args: list[object]  # Those after the words.
    keywords: dict[str, object]
    call: Call | None  # With it, an operator's attributes need not be converted again.


def evaluate(evaluator: Evaluator, node: syntax.Phrase) -> object:
    """The value of a phrase or a folded call, which is parsed only if it has no precedent."""
    start = _START.match(node.text)
    if start is None or evaluator.reading.values is not None:
        return evaluator.evaluate(evaluator.reading.reader.phrase(node))
    words = start[3].split(", ")
    key = start[1], len(words), node.text[start.end() :]
    precedent = evaluator.reading.precedents.get(key)
    if precedent is not None and evaluator.still_mean(precedent.names):
        value = _again(evaluator, node, precedent, start[2], words)
        if value is not UNDEFINED:
            return value
    return _first(evaluator, node, key, start[2])


def _again(
    evaluator: Evaluator,
    node: syntax.Phrase,
    first: Precedent,
    bracket: str | None,
    words: list[str],
) -> object:
    """UNDEFINED, before anything is called, unless each word is a plain number or a variable."""
    values: list[object] = []
    are_tensors = True
    for word in words:
        if word.isdigit() and len(word) <= MAX_DIGITS and (word[0] != "0" or word == "0"):
            values.append(int(word))
            are_tensors = False
        elif isinstance(var := evaluator.scope[word], Var):
            values.append(evaluator.lookup(word))
            are_tensors = are_tensors and type(var.ty) is TensorType
        else:
            return UNDEFINED
    call = first.call
    if call is not None and are_tensors and evaluator.may_repeat(first.callee):
        args = (*values, *call.args[len(values) :])
        call = Call.make(call.op, args, call.attrs, call.ty_args, None)
        evaluator.calls.append((call, node, first.callee))
        return call
    if bracket:
        values = [tuple(values) if bracket == "(" else values]
    return evaluator.called(node, first.callee, values + first.args, first.keywords.copy())


def _first(evaluator: Evaluator, phrase: syntax.Phrase, key: Key, bracket: str | None) -> object:
    node = evaluator.reading.reader.phrase(phrase)
    assert type(node) is syntax.Call and node.arguments
    callee = evaluator.evaluate(node.callee)
    args, keywords = evaluator.arguments(node.arguments)
    value = evaluator.called(node, callee, args.copy(), keywords.copy())
    count = 1 if bracket else key[1]
    if bracket and not _has_items(node.arguments[0], key[1]):
        return value
    names = _names_in(evaluator, node.arguments[count:])
    if names is not None:
        root = syntax.path_of(node)[0]
        names += ((root, evaluator.lookup(root)),)
        call = value if type(value) is Call and _only_stores(callee, args[:count], value) else None
        evaluator.reading.precedents[key] = Precedent(callee, names, args[count:], keywords, call)
    return value


def _has_items(node: Syntax, count: int) -> bool:
    """Whether `node` is a tuple or a list of `count` items, and so of nothing but the words."""
    return isinstance(node, syntax.Tuple | syntax.List) and len(node.items or ()) == count


def _only_stores(callee: object, operands: Sequence[object], call: Call) -> bool:
    """A constructor of the operator's own may suit the other arguments to the operands."""
    has_others = len(call.args) > len(operands) or call.attrs or call.ty_args
    if type(callee) is not Operator or (callee.has_constructor and has_others):
        return False
    return len(operands) <= len(call.args) and all(map(is_, operands, call.args))


def _names_in(evaluator: Evaluator, arguments: Sequence[Syntax]) -> Names | None:
    """What the values of `arguments` depend on; None unless they are literals or known phrases."""
    names: Names = ()
    pending = list(arguments)
    for node in pending:
        if type(node) is syntax.Literal:
            continue
        if type(node) is syntax.Keyword:
            pending.append(node.value)
        elif type(node) is syntax.List or type(node) is syntax.Tuple:
            pending += node.items or ()
        elif type(node) is syntax.Unary:
            pending.append(node.operand)
        elif type(node) is syntax.Phrase and node.text in evaluator.reading.phrases:
            names += evaluator.reading.phrases[node.text][1]
        elif type(node) is not syntax.Text or any(text[0] not in "\"'" for text in node.pieces):
            return None  # A string with a prefix may be an f-string.
    return names
