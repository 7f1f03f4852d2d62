"""Names of numbers in a Relax function.

As in TVM, `axis = -1` binds a tensor and `shape = (3, 2)` a tuple of scalars. Where such a value
would be refused, as an attribute or a dimension would refuse it, the name stands for its number.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tvmscript.ir.core import Expr
from tvmscript.ir.overloading import is_scalar_operand
from tvmscript.ir.relax import Call, TupleGetItem
from tvmscript.ir.types import ShapeExpr
from tvmscript.ops.sugar import typed


class Numbers(dict[Expr, Any]):
    """The number, or the tuple of numbers and dimensions, that each expression was written as."""

    def note(self, expr: Expr, written: Any) -> None:
        plain = self.plain(written)
        if isinstance(plain, Expr):
            return
        if all(map(is_scalar_operand, plain if type(plain) is tuple else (plain,))):
            self[expr] = plain

    def plain(self, value: Any) -> Any:
        """`value` with numbers for the expressions that have one. Itself, if it holds none."""
        if type(value) is TupleGetItem and value.tuple_value in self:
            return self[value.tuple_value][value.index]
        if isinstance(value, Expr):
            return self.get(value, value)
        if type(value) is slice:
            bounds = value.start, value.stop, value.step
            return value if (plain := self.plain(bounds)) is bounds else slice(*plain)
        if type(value) is dict:
            items = list(value.items())
            return value if (plain := self.plain(items)) is items else dict(plain)
        if type(value) in (list, tuple):
            parts = [self.plain(part) for part in value]
            if any(new is not old for new, old in zip(parts, value)):
                return type(value)(parts)
        return value

    def attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, with numbers only if it refuses the expressions."""
        plain = self.plain(args)
        if plain is not args:
            try:
                result = function(*args)
                if type(result) is not Call:
                    return result
                # A shape would take a field of a tuple, and then not know its own size.
                sizes = [arg.values for arg in result.args if type(arg) is ShapeExpr]
                if self.plain(sizes) is sizes:
                    return typed(result)
            except Exception:  # If they are not the cause, it is raised again below.
                pass
        return function(*plain)

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        """As `attempt` for an operator, whose result is a number too if all its operands are."""
        plain = self.plain(operands)
        if not all(is_scalar_operand(each) or type(each) is tuple for each in plain):
            return self.attempt(function, *operands)
        if any(number is operand for number, operand in zip(plain, operands)):
            return function(*plain)
        result = self.attempt(function, *operands)
        if isinstance(result, Expr):
            with suppress(ArithmeticError):
                self.note(result, function(*plain))
        return result
