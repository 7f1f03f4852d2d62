"""The function that an importer is writing, and what is known of its symbolic dimensions."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from tvmscript import arith
from tvmscript.analysis.calls import reachable
from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.arith.requirements import collect_requirements
from tvmscript.builder import BlockBuilder
from tvmscript.builder.names import NameSupply
from tvmscript.builder.translation import Translator
from tvmscript.importers.idioms import with_whole_operators
from tvmscript.ir import relax, scalars
from tvmscript.ir.core import Expr, TupleType, Type, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import settle
from tvmscript.ir.traversal import outside_variables, substitute, variables, walk
from tvmscript.ir.types import Dim, Dims, ShapeExpr, ShapeType, TensorType, as_dim
from tvmscript.ops.lowering import has_lowering, tensors_in
from tvmscript.te.tensor import Extent
from tvmscript.transform.dataflow import with_dataflow_blocks

_LONGEST_DIMENSION = 16  # Nodes. A longer one gets a name, so that types stay readable.

_current: ContextVar[ModelBuilder] = ContextVar("model_builder")


def current() -> ModelBuilder:
    return _current.get()


@lru_cache(maxsize=64)  # Each node asks several times.
def identifier(name: str) -> str:
    """`name` with each run of what Python would refuse as one underscore."""
    return re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")


@dataclass
class _Scope:
    """What holds from some point of a body to its end."""

    bound: dict[Hashable, Expr] = field(default_factory=dict)  # What need not be emitted again.
    sizes: dict[Hashable, Var] = field(default_factory=dict)  # The names given to dimensions.
    equal: dict[Var, Dim] = field(default_factory=dict)  # Symbols that were checked to be another.


class ModelBuilder:
    """Every tensor that it binds has known dimensions. Variables are named after `hint`."""

    def __init__(self) -> None:
        self.block_builder, self.hint, self.scope = BlockBuilder(), "lv", _Scope()
        self.facts = arith.Analyzer(sizes=True)
        self._symbols = NameSupply()
        # For a symbol that is the broadcast of several dimensions, those by their keys.
        self._broadcasts: dict[Var, dict[Hashable, Dim]] = {}

    # Functions and scopes

    @contextmanager
    def function(
        self, params: Sequence[Var], attrs: Mapping[str, object] | None = None
    ) -> Iterator[None]:
        """Build `main`, which ends with `finish`."""
        token = _current.set(self)
        try:
            with self.block_builder.function("main", list(params), attrs):
                yield
        finally:
            _current.reset(token)

    def finish(self, result: Expr) -> IRModule:
        self.block_builder.emit_func_output(result)
        module = with_whole_operators(self.block_builder.get())
        for name, function in list(module.definitions.items()):
            if isinstance(function, relax.Function):
                module[name] = with_dataflow_blocks(remove_all_unused(function))
        for name in module.definitions.keys() - reachable(module, ["main"]):
            del module[name]
        return module

    @contextmanager
    def inner_scope(self) -> Iterator[None]:
        """Around a branch or a local function, whose variables are not seen after it."""
        outer = self.scope
        self.scope = _Scope(dict(outer.bound), dict(outer.sizes), dict(outer.equal))
        try:
            yield
        finally:
            self.scope = outer

    # Bindings

    def emit(self, value: Expr) -> list[Var]:
        """Bind `value`, and give a variable for it, or for each field if it is a tuple."""
        builder = self.block_builder
        value = builder.normalize(value)
        var = builder.emit(value, self.hint)
        fields = [var]
        if isinstance(var.ty, TupleType):
            fields = [builder.emit(var[at], self.hint) for at in range(len(var.ty.fields))]
        if all(getattr(each.ty, "dims", ()) is not None for each in fields):
            return fields
        return [self.with_dims(*pair) for pair in zip(fields, self._true_shapes(value, fields))]

    @property
    def count(self) -> int:
        """The bindings so far in the innermost body."""
        return len(self.block_builder.emitter.bodies[-1].bindings)

    def name_variables(self, first: int, names: Mapping[int, str]) -> None:
        """Of the bindings from `first` on, the results get `names`, which are by their variables'
        ids, and the steps before them numbers."""
        own = [each.var for each in self.block_builder.emitter.bodies[-1].bindings[first:]]
        steps = [var for var in own if var.name == self.hint and id(var) not in names]
        for number, var in enumerate(steps, start=1):
            settle(var, name=f"{self.hint}_{number}")
        for var in own:
            settle(var, name=names.get(id(var), var.name))

    def _true_shapes(self, value: Expr, fields: list[Var]) -> list[Sequence[Dim | None]]:
        """A type rule gives up on a shape at the least doubt, but a lowering always has one."""
        if isinstance(value, relax.Call) and has_lowering(value):
            with collect_requirements():
                results = tensors_in(Translator().operator(value))
            return [[None if _depends_on_data(d) else d for d in each.shape] for each in results]
        ranks = [getattr(each.ty, "ndim", -1) for each in fields]
        if -1 in ranks:
            raise IRError("unknown-rank", "the rank of the result depends on the inputs' values")
        return [[None] * rank for rank in ranks]

    def with_dims(self, tensor: Expr, dims: Sequence[Dim | None]) -> Var:
        """`tensor`, checked to have the shape `dims` when the program runs. None is a new size."""
        assert isinstance(tensor.ty, TensorType)
        stated = [self.symbol("size") if dim is None else self.size(dim) for dim in dims]
        ty: Type = TensorType(stated, tensor.ty.dtype)
        if isinstance(tensor, Var) and tensor.ty == ty:
            return tensor
        name = tensor.name if isinstance(tensor, Var) else self.hint
        return self.block_builder.match_cast(tensor, ty, name)

    # Dimensions

    def symbol(self, name: str) -> Var:
        return Var(self._symbols.fresh(identifier(name) or "size"), INT64)

    def _key(self, dim: Dim) -> Hashable:
        return self.facts.polynomial(dim).key

    def simplified(self, dim: Dim) -> Dim:
        """`dim` in its simplest form, given the sizes that are known to be equal."""
        if isinstance(dim, int):
            return dim
        dim = substitute(dim, self.scope.equal)
        is_plain = isinstance(dim, Var)
        return dim if is_plain else as_dim(self.facts.simplify(dim))

    def current_dims(self, dims: Dims) -> Dims:
        """`dims` without the symbols that have been found equal to others."""
        if not self.scope.equal or self.scope.equal.keys().isdisjoint(variables(dims)):
            return dims
        return tuple(map(self.simplified, dims))

    def size(self, dim: Dim) -> Dim:
        """`dim`, which is not negative, as a type should state it."""
        dim = self.simplified(dim)
        parts = islice(walk(dim, outside_variables), _LONGEST_DIMENSION, None)
        return dim if next(parts, None) is None else self._named(dim, "size")

    def _named(self, dim: Dim, name: str) -> Var:
        if (key := self._key(dim)) not in self.scope.sizes:
            self.scope.sizes[key] = self.symbol(name)
            ty = ShapeType([self.scope.sizes[key]])
            self.block_builder.match_cast(ShapeExpr([dim]), ty, "_")
        return self.scope.sizes[key]

    def _members(self, dim: Dim) -> dict[Hashable, Dim]:
        """The dimensions that are known to broadcast to `dim`."""
        parts = self._broadcasts.get(dim, {}) if isinstance(dim, Var) else {}
        return {self._key(each): each for each in map(self.simplified, [dim, *parts.values()])}

    def broadcast(self, a: Dim, b: Dim) -> Dim:
        """The dimension that two broadcast to. Either of two symbols may turn out to be 1, and
        exporters often give two names to one size, so this assumes neither."""
        if isinstance(a, int) and isinstance(b, int) and 1 != a != b != 1:
            raise IRError("shape-mismatch", f"cannot broadcast the dimensions {a} and {b}")
        if isinstance(a, int) or isinstance(b, int):
            fixed, other = (a, b) if isinstance(a, int) else (b, a)
            return other if fixed == 1 else fixed
        if a is b or self.facts.can_prove_equal(a, b):
            return a
        for large, small in ((a, b), (b, a)):
            if self._key(small) in self._members(large) or self.facts.can_prove(small <= large):
                return large
        members = self._members(a) | self._members(b)
        for known in self.scope.sizes.values():
            own = {self._key(self.simplified(d)) for d in self._broadcasts.get(known, {}).values()}
            if own == members.keys():
                return self.simplified(known)
        name = next((dim.name for dim in (a, b) if isinstance(dim, Var)), "size")
        both = self._named(scalars.select(a == 1, b, a), name)
        self._broadcasts[both] = members
        return both

    def is_broadcast_of(self, large: Dim, small: Dim) -> bool:
        return self._key(small) in self._members(large)

    def note_equal(self, a: Dim, b: Dim) -> None:
        """The program is wrong unless two dimensions are equal, so from here on only one of them
        is used. A tensor that has the other is checked when it is next read."""
        a, b = self.simplified(a), self.simplified(b)
        pairs = [(x, y) for x, y in ((a, b), (b, a)) if isinstance(x, Var)]
        pairs = [(x, y) for x, y in pairs if all(var is not x for var in variables(y))]
        # Symbols of our own making go first, then the later of the model's.
        pairs.sort(key=lambda pair: (pair[0] not in self._broadcasts, pair[0] is a))
        if pairs:
            symbol, value = pairs[0]
            self.scope.equal[symbol] = value
            self.scope.equal |= {k: self.simplified(v) for k, v in self.scope.equal.items()}


def _depends_on_data(dim: Dim) -> bool:
    return any(isinstance(var, Extent) for var in variables(dim))
