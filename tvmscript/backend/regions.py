"""Runs of Relax bindings that are tensor expressions of what came before them."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Set
from operator import itemgetter

from tvmscript import arith, te
from tvmscript.arith.requirements import Requirement, collect_requirements
from tvmscript.builder.translation import Translator, has_known_rank
from tvmscript.ir import relax
from tvmscript.ir.core import Expr, TupleType, Type, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops.inference import callee_name
from tvmscript.ops.lowering import Lowered, has_lowering, tensors_in
from tvmscript.te.tensor import Extent, Operation, UnstatedDim, collect_extents


class Region(Translator):
    """Its `preamble` takes tuples apart and names unknown dimensions, before any kernel runs.

    The kernels may rely on `requirements`. `extents` are the dimensions that depend on data.
    `symbols` have their values already, and the `named` variables hold constants.
    """

    def __init__(
        self, module: IRModule, symbols: Set[Var], named: Mapping[Var, relax.Constant]
    ) -> None:
        super().__init__()
        self.module, self.symbols, self.named = module, symbols, named
        self.preamble: list[relax.Binding] = []
        self.sizes: dict[Var, None] = {}
        self.requirements: list[Requirement] = []
        self.extents: list[Extent] = []
        # Each binding, after a serial number greater than those of its operations.
        self._taken: list[tuple[int, relax.Binding]] = []
        self._constants: dict[int, Lowered] = {}
        self._facts, self._checked = arith.Analyzer(), set[object]()

    @property
    def bound(self) -> list[Var]:
        return [binding.var for _, binding in self._taken]

    def sources(self, origins: Iterable[Operation]) -> list[relax.Binding]:
        """The bindings that made some operations."""
        places = {bisect(self._taken, op.serial, key=itemgetter(0)) for op in origins}
        return [self._taken[at][1] for at in sorted(places) if at < len(self._taken)]

    def take(self, binding: relax.Binding) -> bool:
        """Add `binding` to the region, if it can be."""
        with collect_requirements() as requirements, collect_extents() as extents:
            if isinstance(binding, relax.MatchCast):
                result = self._matched(binding)
            else:
                result = self._result(binding.value)
            if result is None:
                return False
            _require_annotation(result, binding.var.ty, binding.var.name)
        self.values[binding.var] = result
        self.requirements += [*requirements, *self._sound_dimensions(result)]
        self.extents += extents
        self.sizes.update(dict.fromkeys(extents))
        self._taken.append((te.placeholder(()).op.serial, binding))
        return True

    def _result(self, value: Expr) -> Lowered | None:
        if isinstance(value, relax.Call):
            return self.operator(value) if has_lowering(value) else self.raised(value, self.module)
        is_plain = isinstance(value, relax.Constant | ShapeExpr) or self._only_regroups(value)
        return self.operand(value) if is_plain else None

    def _matched(self, binding: relax.MatchCast) -> Lowered | None:
        """A match_cast that only checks the shape of one of our tensors is a view of that."""
        value, ty = binding.value, binding.ty
        tensor = self.values.get(value) if isinstance(value, Var) else None
        if not (isinstance(tensor, te.Tensor) and isinstance(ty, TensorType)):
            return None
        if tensor in self.inputs or binding.var.ty != ty or ty.dims is None:
            return None
        is_alike = (ty.dtype, ty.ndim, ty.vdevice) == (tensor.dtype, tensor.ndim, None)
        if not (is_alike and self.symbols >= set(variables(ty.dims))):
            return None
        verdicts = set(map(arith.equal, ty.dims, tensor.shape))
        if False in verdicts:
            return None  # It fails when it runs, if it does run.
        if None not in verdicts:
            return tensor
        _require_annotation(tensor, ty, binding.var.name)
        return te.compute(ty.dims, lambda *index: tensor[index], tensor.name)

    def _only_regroups(self, value: Expr) -> bool:
        """Whether `value` is an alias, a tuple or a field of what the region has."""
        if isinstance(value, relax.Tuple):
            return all(isinstance(f, relax.Constant) or has_known_rank(f.ty) for f in value.fields)
        inner = value.tuple_value if isinstance(value, relax.TupleGetItem) else value
        return isinstance(inner, Var) and inner in self.values and not is_prim(inner)

    def _sound_dimensions(self, value: Lowered) -> Iterator[Requirement]:
        """A tensor that is fused away is never allocated, yet kernels rely on its dimensions.
        Checking that one is not negative also checks that it does not overflow."""
        for dim in (dim for tensor in tensors_in(value) for dim in tensor.shape):
            if isinstance(dim, Expr) and self._facts.polynomial(dim).key not in self._checked:
                self._checked.add(self._facts.polynomial(dim).key)
                yield Requirement(dim >= 0, "a tensor cannot have a dimension of {}", (dim,))

    def operator(self, call: relax.Call) -> Lowered:
        try:
            result = super().operator(call)
        except IRError as error:
            error.message = f"{callee_name(call)} cannot be compiled: {error.message}"
            raise
        return _detached(result, tensors_in(tuple(map(self.operand, call.args))))

    def constant(self, constant: relax.Constant) -> Lowered:
        if id(constant.value) not in self._constants:
            self._constants[id(constant.value)] = super().constant(constant)
        return self._constants[id(constant.value)]

    def field(self, whole: Expr, index: int) -> Expr:
        value = super().field(whole, index)
        var = Var(getattr(whole, "name", "lv"), value.ty)
        self.preamble.append(relax.VarBinding(var, value))
        return var

    def input(self, expr: Expr) -> Lowered:
        if not isinstance(expr, Var):
            return super().input(expr)
        if expr in self.named:
            return self.constant(self.named[expr])
        stated = self._with_dimensions(expr)
        dims = getattr(stated.ty, "dims", None) or ()
        self.sizes.update({dim: None for dim in dims if isinstance(dim, Var)})
        self.values[expr] = super().input(stated)
        return self.values[expr]

    def _with_dimensions(self, var: Var) -> Var:
        """`var`, or a variable for the same value whose unknown dimensions have names."""
        ty = var.ty
        if not isinstance(ty, TensorType | ShapeType):
            return var
        if not has_known_rank(ty):
            hint = 'state them with R.match_cast, or use the target "numpy"'
            raise IRError("unknown-type", f"the rank and dtype of {var.name} must be known", hint)
        if ty.dims is not None:
            return var
        dims = [UnstatedDim(f"{var.name}_dim{axis}", INT64) for axis in range(ty.ndim)]
        ty = ShapeType(dims) if isinstance(ty, ShapeType) else TensorType(dims, ty.dtype)
        self.preamble.append(relax.MatchCast(matched := Var(var.name, ty), var, ty))
        return matched


def _require_annotation(value: Lowered, ty: Type | None, name: str) -> None:
    """An annotation may claim more about a shape than can be proved."""
    if isinstance(value, tuple) and isinstance(ty, TupleType):
        for pair in zip(value, ty.fields):
            _require_annotation(*pair, name)
    elif isinstance(ty, TensorType | ShapeType) and isinstance(value, te.Tensor | ShapeExpr):
        found = value.shape if isinstance(value, te.Tensor) else value.ty.dims or ()
        for axis, (dim, size) in enumerate(zip(ty.dims or (), found)):
            message = f"dimension {axis} of the value of {{}} must be {{}}, not {{}}"
            arith.require(dim is size or dim == size, message, name, dim, size, sizes=False)


def _detached(result: Lowered, operands: list[te.Tensor]) -> Lowered:
    """A result is never an operand itself, since either may be overwritten in place later."""
    if isinstance(result, tuple):
        return tuple(_detached(field, operands) for field in result)
    if isinstance(result, te.Tensor) and result in operands:
        return te.compute(result.shape, lambda *index: result[index], "copy")
    return result
