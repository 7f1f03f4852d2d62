"""The inputs and the results of a graph as those of `main`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sympy
import torch
from torch import fx

from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import ModelBuilder
from tvmscript.importers.fourier import Complex
from tvmscript.importers.torch.graphs import Walk
from tvmscript.importers.torch.symbols import dim_of, formula_of, is_size
from tvmscript.importers.torch.table import Value
from tvmscript.importers.torch.tensors import dtype_of
from tvmscript.ir import relax, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim, ShapeExpr, ShapeType, TensorType
from tvmscript.ops import PUBLIC


class Inputs:
    """The parameters for some placeholders. A symbolic integer is a number if it is a size, and
    else a tensor of rank 0, because every symbol of a module is taken not to be negative."""

    def __init__(self, builder: ModelBuilder, walk: Walk, nodes: Sequence[fx.Node]) -> None:
        self.builder, self.walk = builder, walk
        self._derived: dict[sympy.Expr, Var] = {}
        tensors = [node for node in nodes if isinstance(node.meta["val"], torch.Tensor)]
        for node in tensors:
            for axis, size in enumerate(node.meta["val"].shape):
                self._declare(size, f"{node.name}_{axis}")
        numbers = {node: self._parameter(node) for node in nodes if node not in tensors}
        self.params = {n: numbers[n] if n in numbers else self._parameter(n) for n in nodes}

    def _declare(self, size: int | torch.SymInt, otherwise: str) -> None:
        if (formula := formula_of(size)).is_Symbol and formula not in self.walk.symbols:
            assert isinstance(size, torch.SymInt)
            self.walk.symbols[formula] = self.builder.symbol(_given_name(size) or otherwise)

    def _parameter(self, node: fx.Node) -> Var:
        example, symbols = node.meta["val"], self.walk.symbols
        if isinstance(example, torch.Tensor):
            dims = [self._dim(size, f"{node.name}_{at}") for at, size in enumerate(example.shape)]
            return Var(node.name, TensorType(dims, dtype_of(example.dtype)))
        if isinstance(example, torch.SymInt) and is_size(example):
            var = Var(node.name, INT64)
            if formula_of(example).is_Symbol:
                symbols.setdefault(formula_of(example), var)
            return var
        dtype = {torch.SymFloat: "float64", torch.SymBool: "bool"}.get(type(example), "int64")
        return Var(node.name, TensorType((), dtype))

    def _dim(self, size: int | torch.SymInt, name: str) -> Dim:
        """A size such as `2 * n` has a symbol of its own if no input has just `n`."""
        if (dim := dim_of(formula := formula_of(size), self.walk.symbols)) is not None:
            return dim
        if formula not in self._derived:
            self._derived[formula] = self.builder.symbol(name)
        return self._derived[formula]

    def bind(self) -> None:
        """Give the placeholders their values, at the start of the function."""
        for formula, var in self._derived.items():
            self._solve(formula, var)
        for node, var in self.params.items():
            value = Array.of(var) if isinstance(var.ty, TensorType) else var
            self.walk.values[node] = self.walk.conformed(value, node.meta["val"])

    def _solve(self, formula: sympy.Expr, size: Var) -> None:
        offset, multiple = formula.as_coeff_Add()
        factor, root = multiple.as_coeff_Mul()
        if root.is_Symbol and root not in self.walk.symbols:
            var = self.walk.symbols[root] = self.builder.symbol("size")
            solution = ShapeExpr([(size - int(offset)) // int(factor)])
            self.builder.block_builder.match_cast(solution, ShapeType([var]), "_")


def _given_name(size: torch.SymInt) -> str | None:
    """That of the `torch.export.Dim`."""
    known = size.node.shape_env
    names: Mapping[str, str] = known.source_name_to_debug_name
    found = (names.get(source.name, "") for source in known.var_to_sources.get(size.node.expr, ()))
    return next(filter(str.isidentifier, found), None)


def expression(value: Value) -> Expr:
    if isinstance(value, Array):
        return value.expr
    if isinstance(value, Complex):
        raise IRError("unsupported", "a result is complex", "return torch.view_as_real of it")
    if isinstance(value, str):
        return relax.StringImm(value)
    if isinstance(value, Sequence):
        return relax.Tuple(map(expression, value))
    if value is None:
        return PUBLIC["null_value"]()  # type: ignore[return-value]
    if isinstance(value, Expr):
        return value
    return scalars.constant(value, {bool: "bool", int: INT64}.get(type(value), "float64"))  # type: ignore[arg-type]
