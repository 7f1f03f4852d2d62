"""Names of numbers in a Relax function.

As in TVM, `axis = -1` binds a tensor and `shape = (3, 2)` a tuple of scalars. Where such a value
would be refused, as an attribute or a dimension would refuse it, the name stands for its number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.ir.overloading import is_scalar_operand
from tvmscript.ir.relax import Call, TupleGetItem
from tvmscript.ir.types import ShapeExpr
from tvmscript.ops.sugar import typed
from tvmscript.parser.python_errors import BAD_VALUE, is_from_operands


class NamedNumbers(dict[Expr, object]):
    """The number, or the tuple of numbers and dimensions, that each expression was written as."""

    def note(self, expr: Expr, written: object) -> None:
        plain = self.plain(written)
        if isinstance(plain, Expr):
            return
        if all(map(is_scalar_operand, plain if type(plain) is tuple else (plain,))):
            self[expr] = plain

    def plain(self, value: object) -> object:
        """`value` with numbers for the expressions that have one. Itself, if it holds none."""
        if type(value) is TupleGetItem and type(fields := self.get(value.tuple_value)) is tuple:
            return fields[value.index]
        if isinstance(value, Expr):
            return self.get(value, value)
        if type(value) is slice:
            bounds = self.plain_items((value.start, value.stop, value.step))
            return value if bounds is None else slice(*bounds)
        if type(value) is dict:
            items = self.plain_items(list(value.values()))
            return value if items is None else dict(zip(value, items))
        if type(value) is list or type(value) is tuple:
            items = self.plain_items(value)
            return value if items is None else type(value)(items)
        return value

    def plain_items(self, values: Sequence[object]) -> list[object] | None:
        """Each of `values` made plain, or None if that changes none."""
        parts = [self.plain(part) for part in values]
        return parts if any(new is not old for new, old in zip(parts, values)) else None

    def if_well_typed(self, build: Callable[[], object]) -> object | None:
        """What `build` makes, or None if it refuses the operands.

        Only an operator's type rule knows whether it takes a tensor, so this asks the rule.
        `build` must have no effects.
        """
        try:
            result = build()
            if type(result) is not Call:
                return result
            # A shape would take a field of a tuple, and then not know its own size.
            sizes = [arg.values for arg in result.args if type(arg) is ShapeExpr]
            return None if self.plain_items(sizes) else typed(result)
        except BAD_VALUE as error:
            if isinstance(error, IRError) or is_from_operands(error):
                return None
            raise

    def operate(self, operator: Callable[..., object], operands: Sequence[object]) -> object:
        """Apply one of Python's operators. If all operands are numbers, so is the result."""
        plain = self.plain_items(operands)
        if plain is None:
            return operator(*operands)
        are_numbers = all(is_scalar_operand(each) or type(each) is tuple for each in plain)
        if are_numbers and any(number is operand for number, operand in zip(plain, operands)):
            return operator(*plain)
        result = self.if_well_typed(lambda: operator(*operands))
        if result is None:
            return operator(*plain)
        if are_numbers and isinstance(result, Expr):
            with suppress(IRError):  # `a / b` is a tensor even where it is no number.
                self.note(result, operator(*plain))
        return result
