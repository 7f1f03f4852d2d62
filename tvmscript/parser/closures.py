"""Functions that a text defines, whose arguments bind as in Python."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tvmscript.grammar import syntax
from tvmscript.ir.errors import IRError
from tvmscript.parser import limits
from tvmscript.parser.scope import Scope

if TYPE_CHECKING:
    from inspect import Signature

    from tvmscript.parser.evaluator import Evaluator


class Closure:
    """A lambda or a macro: parameters, and a body that sees the scope where it was written."""

    def __init__(self, evaluator: Evaluator, node: syntax.Lambda | syntax.FunctionDef) -> None:
        evaluator.reading.closures.add(self)
        self.evaluator = evaluator
        self.scope, self.reading = evaluator.scope, evaluator.reading
        self.parameters: Sequence[syntax.Parameter | syntax.LambdaParameter] = node.parameters or ()
        self.defaults = {
            p.name: evaluator.evaluate(p.default) for p in self.parameters if p.default
        }

    @cached_property
    def __signature__(self) -> Signature:
        """What `inspect.signature` gives, and Python's rules for binding arguments with it."""
        from inspect import Parameter, Signature

        kinds = {"*": Parameter.VAR_POSITIONAL, "**": Parameter.VAR_KEYWORD}
        parameters, follows_star = [], False
        for each in self.parameters:
            plain = Parameter.KEYWORD_ONLY if follows_star else Parameter.POSITIONAL_OR_KEYWORD
            kind = kinds[each.stars] if each.stars else plain
            default = self.defaults.get(each.name, Parameter.empty)
            parameters.append(partial(Parameter, each.name, kind, default=default))
            follows_star |= each.stars is not None
        try:
            return Signature([make() for make in parameters])
        except ValueError as error:  # Such as a name that is given twice.
            raise IRError("bad-parameter", f"Python refuses these parameters: {error}") from None

    def bound(self, args: tuple[object, ...], keywords: dict[str, object]) -> dict[str, object]:
        arguments = self.__signature__.bind(*args, **keywords)
        arguments.apply_defaults()
        return arguments.arguments


class Lambda(Closure):
    def __init__(self, evaluator: Evaluator, node: syntax.Lambda) -> None:
        super().__init__(evaluator, node)
        self.node = node

    def __call__(self, *args: object, **keywords: object) -> object:
        limits.count_run(self.node)
        with self.evaluator.inside(Scope(self.scope, self.bound(args, keywords)), self.reading):
            return self.evaluator.evaluate(self.node.body)
