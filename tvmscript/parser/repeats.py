"""Calls of operators that a text has made before, on other tensors.

A network repeats its layers. Such a call takes its attributes, and any literal operands, from the
earlier one, so they are neither evaluated nor converted again.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import is_
from typing import TypeAlias

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.relax import Call, Constant
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import ShapeExpr, TensorType
from tvmscript.ops import Operator

# The arguments that a call starts with, and that are evaluated each time, are of these forms.
OPERAND_FORMS = frozenset([syntax.Name, syntax.Phrase, syntax.Subscript])
_DISPLAYS = frozenset([syntax.Literal, syntax.Keyword, syntax.List, syntax.Tuple, syntax.Unary])
Key: TypeAlias = tuple[Hashable, ...]


def key_of(callee: Operator, operands: Sequence[object], rest: str) -> Key | None:
    """`rest` is the text of the arguments that follow `operands`. Only a constructor of the
    operator's own can look at those."""
    key: list[object] = [callee, rest]
    sees_operands = callee.has_constructor
    for operand in operands:
        if isinstance(operand, Var) and type(operand.ty) is TensorType:
            key.append(id(operand.ty) if sees_operands else TensorType)
        elif type(operand) is ShapeExpr or type(operand) is Constant:
            key.append(operand if sees_operands else type(operand))
        else:
            return None
    return tuple(key)


class Repeats(dict[Key, Call]):
    """The first call for each key. It keeps the types alive whose `id`s are in the key."""

    def note(
        self, key: Key, operands: Sequence[object], rest: Sequence[Syntax], value: object
    ) -> None:
        """Remember `value`, if it is a call on `operands` that depends on no name in `rest`."""
        if type(value) is not Call or len(value.args) < len(operands):
            return
        are_kept = all(map(is_, operands, value.args))
        others = (value.args[len(operands) :], value.attrs, value.ty_args)
        if are_kept and all(map(_is_literal, rest)) and not variables(others):
            self[key] = value

    def again(self, key: Key, operands: Sequence[Expr]) -> Call:
        first = self[key]
        args = (*operands, *first.args[len(operands) :])
        return Call.make(first.op, args, first.attrs, first.ty_args, None)


def _is_literal(root: Syntax) -> bool:
    pending = [root]
    for node in pending:
        if type(node) is syntax.Text:
            if not all(piece[0] in "\"'" for piece in node.pieces):  # It may be an f-string.
                return False
        elif type(node) not in _DISPLAYS:
            return False
        elif type(node) is not syntax.Literal:
            pending += syntax.parts_of(node)
    return True
