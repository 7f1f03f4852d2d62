"""Which variables are in scope at the point where a builder emits."""

from __future__ import annotations

from collections.abc import Iterable

from tvmscript.ir.core import PrimType, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import DataflowVar


class Scopes:
    """Nested scopes of variables, symbolic ones included."""

    def __init__(self) -> None:
        self.visible: set[Var] = set()
        self.sizes: set[Var] = set()  # Those that are a dimension, so cannot be negative.
        self._levels: list[list[Var]] = [[]]
        self._ever_defined: set[Var] = set()

    def open(self) -> None:
        self._levels.append([])

    def close(self) -> None:
        level = self._levels.pop()
        self.visible.difference_update(level)
        self.sizes.difference_update(level)

    def define(self, var: Var) -> None:
        """Make the new variable `var` visible until its scope or its dataflow block ends."""
        self.visible.add(var)
        self._ever_defined.add(var)
        self._levels[-1].append(var)

    def define_missing(self, symbols: Iterable[Var]) -> None:
        for symbol in symbols:
            self.sizes.add(symbol)
            if symbol not in self.visible:
                self.define(symbol)

    def hide(self, variables: Iterable[Var]) -> None:
        self.visible.difference_update(variables)

    def error_for(self, var: Var) -> IRError:
        """Why `var`, which is not visible, cannot be used."""
        if isinstance(var, DataflowVar) and var in self._ever_defined:
            message = f"{var.name} is not visible outside its dataflow block"
            return IRError("dataflow-escape", message, f"list it in R.output({var.name})")
        if var in self._ever_defined:
            message = f"{var.name} belongs to another function or branch"
            return IRError("undefined-variable", message)
        if isinstance(var.ty, PrimType):
            hint = "make it a dimension of a parameter by itself, or match it with R.match_cast"
            return IRError("undefined-variable", f"nothing gives {var.name} a value", hint)
        message = f"{var.name} is neither a parameter of this function nor bound in it"
        return IRError("undefined-variable", message)
