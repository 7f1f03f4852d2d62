"""Lowering Relax: each run of operators becomes one graph of tensor expressions, and the kernels
that a target makes of that graph are called in its place."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from operator import itemgetter
from typing import Any, NamedTuple

from tvmscript import arith, te
from tvmscript.arith.requirements import Requirement, collect_requirements
from tvmscript.backend.fusion import Graph
from tvmscript.backend.profiling import CLOCK, Site
from tvmscript.backend.stages import constant_data
from tvmscript.backend.storage import Memory
from tvmscript.builder.names import NameSupply
from tvmscript.ir import relax
from tvmscript.ir.core import UNIT, Expr, GlobalVar, Op, PrimType, StringImm, TupleType, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import NO_ATTRS
from tvmscript.ir.prim import is_prim
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import rewrite, substitute, variables
from tvmscript.ir.types import Dim, ShapeExpr, ShapeType, TensorType, dim_expr
from tvmscript.ops.inference import callee_name
from tvmscript.ops.lowering import Dimensions, has_lowering, lower_call, lower_data
from tvmscript.ops.system.calls import fields_of
from tvmscript.runtime.formatting import READ_EXTENT, REQUIRE, REQUIRE_INDEX
from tvmscript.te.raising import tensors_of
from tvmscript.te.tensor import Extent, Operation, UnstatedDim, collect_extents

_CALL_TIR = Op("relax.call_tir")


class Launch(NamedTuple):
    """A kernel and its arguments, which it takes in this order."""

    origins: Sequence[Operation]
    function: PrimFunc
    inputs: Sequence[Memory]
    scalars: Sequence[Var]
    outputs: Sequence[Memory]
    arithmetic: Dim = 0  # About how many operations on floats it does.


Scheduler = Callable[[Graph], Iterator[Launch]]


class Lowering:
    """`module` has no operator left that computes a tensor. `kernels` names what was made.

    If it `is_timed`, it calls `CLOCK` before and after each kernel, and `sites` describes those.
    """

    def __init__(self, source: IRModule, schedule: Scheduler, is_timed: bool = False) -> None:
        self.is_timed = is_timed
        self.sites: list[Site] = []
        self.module, self.schedule = source.clone(), schedule
        self.kernels: set[str] = set()
        self.names = NameSupply()
        self._alike: dict[int, list[str]] = {}
        for name in source.definitions:
            self.names.reserve(name)
        for name, function in source.definitions.items():
            if isinstance(function, relax.Function):
                self.module[name] = with_plain_variables(
                    function.replace(body=self.sequence(function.body))
                )

    def sequence(self, body: relax.SeqExpr) -> relax.SeqExpr:
        bindings = list(body.bindings())
        last_use = {}
        for at, used in enumerate([*([b.value, b.var.ty] for b in bindings), body.body]):
            last_use.update(dict.fromkeys(variables(used), at))
        lowered: list[relax.Binding] = []
        region = _Region(self, lowered)
        for at, binding in enumerate([*bindings, None]):
            if binding is not None and region.take(binding):
                continue
            region.finish([var for var in region.bound if last_use.get(var, -1) >= at])
            region = _Region(self, lowered)
            if binding is not None:
                value = binding.value
                if isinstance(value, relax.If):
                    then, otherwise = map(self.sequence, (value.true_branch, value.false_branch))
                    binding = binding.replace(value=relax.If(value.cond, then, otherwise, value.ty))
                is_call = isinstance(value, relax.Call)
                with self.timed(lowered, [binding]) if is_call else nullcontext():
                    lowered.append(binding)
        return relax.SeqExpr(
            (relax.BindingBlock(tuple(lowered)),) if lowered else (), body.body, body.ty
        )

    @contextmanager
    def timed(
        self, emitted: list[relax.Binding], sources: list[relax.Binding], arithmetic: Dim = 0
    ) -> Iterator[None]:
        """Around a call that does the work of `sources`."""
        if self.is_timed:
            _call_packed(emitted, CLOCK, [], UNIT)
        yield
        if self.is_timed:
            _call_packed(emitted, CLOCK, [dim_expr(len(self.sites)), dim_expr(arithmetic)], UNIT)
            spans = tuple(binding.span for binding in sources if binding.span)
            self.sites.append(Site(_name_for(sources), spans))

    def add_kernel(self, name: str, function: PrimFunc) -> GlobalVar:
        """Layers of one shape share a kernel, which saves most of the C compiler's time."""
        function = with_plain_variables(function)
        alike = self._alike.setdefault(structural_hash(function), [])
        found = next(
            (each for each in alike if structural_equal(self.module[each], function)), None
        )
        if found is None:
            alike.append(found := self.names.fresh(name))
            self.module[found] = function
            self.kernels.add(found)
        return self.module.get_global_var(found)


def _name_for(sources: list[relax.Binding]) -> str:
    """A kernel is named after the first few operators, or PrimFuncs, that it stands for."""
    calls: list[Any] = [each.value for each in sources if isinstance(each.value, relax.Call)]
    names = (
        getattr(call.args[0], "name_hint", "kernel") if call.op is _CALL_TIR else callee_name(call)
        for call in calls
    )
    return "_".join(list(dict.fromkeys(name.rpartition(".")[2] for name in names))[:5]) or "copy"


def _bind(emitted: list[relax.Binding], name: str, value: Expr) -> Var:
    emitted.append(relax.VarBinding(var := Var(name, value.ty), value))
    return var


def _call_packed(emitted: list[relax.Binding], name: str, args: list[Expr], ty: Any) -> Var:
    operands = (relax.ExternFunc(name), *args)
    call = relax.Call(Op("relax.call_pure_packed"), operands, NO_ATTRS, (ty,), ty=ty)
    return _bind(emitted, "lv", call)


class _Region:
    """Consecutive bindings that are tensor expressions of what came before them."""

    def __init__(self, lowering: Lowering, emitted: list[relax.Binding]) -> None:
        self.lowering, self.emitted = lowering, emitted
        self.bound: list[Var] = []
        self._values: dict[Var, Any] = {}
        self._constants: dict[int, te.Tensor] = {}
        self._stored: dict[Any, Expr] = {}  # By tensor and by memory.
        # Each binding, after a serial number greater than those of its operations.
        self._history: list[tuple[int, relax.Binding]] = []
        self._sizes: dict[Var, None] = {}
        self._requirements: list[Requirement] = []
        self._extents: list[Extent] = []
        self._facts, self._sound = arith.Analyzer(), set[Any]()

    def take(self, binding: relax.Binding) -> bool:
        """Add `binding` to the region, if it can be."""
        value = binding.value
        if isinstance(binding, relax.MatchCast):
            return False
        with collect_requirements() as requirements, collect_extents() as extents:
            if has_lowering(value):
                result = self._operator(value)  # type: ignore[arg-type]
            elif isinstance(value, relax.Call):
                result = self._raised(value)
            elif isinstance(value, relax.Constant | ShapeExpr) or self._only_regroups(value):
                result = self._operand(value)
            else:
                result = None
            if result is None:
                return False
            self._values[binding.var] = self._as_annotated(result, binding.var.ty, binding.var.name)
        self._requirements += [*requirements, *self._soundness_of(result)]
        self._extents += extents
        self._sizes.update(dict.fromkeys(extents))
        self.bound.append(binding.var)
        self._history.append((te.placeholder(()).op.serial, binding))
        return True

    def _soundness_of(self, value: Any) -> Iterator[Requirement]:
        """A tensor that is fused away is never allocated, yet kernels rely on its dimensions.
        Checking that one is not negative also checks that it does not overflow."""
        for dim in (dim for tensor in _tensors_in(value) for dim in tensor.shape):
            if type(dim) is not int and (key := self._facts.polynomial(dim).key) not in self._sound:
                self._sound.add(key)
                yield Requirement(dim >= 0, "a tensor cannot have a dimension of {}", (dim,))

    def _only_regroups(self, value: Expr) -> bool:
        """Whether `value` is an alias, a tuple or a field of what the region has."""
        if isinstance(value, relax.Tuple):
            return all(isinstance(f, relax.Constant) or _is_known(f.ty) for f in value.fields)
        inner = value.tuple_value if isinstance(value, relax.TupleGetItem) else value
        return isinstance(inner, Var) and inner in self._values and not is_prim(inner)

    def _operator(self, call: relax.Call) -> Any:
        try:
            operands = tuple(map(self._operand, call.args))
            return _detached(lower_call(call, operands), _tensors_in(operands))
        except IRError as error:
            error.message = f"{callee_name(call)} cannot be compiled: {error.message}"
            raise

    def _raised(self, call: relax.Call) -> Any:
        """A call of a PrimFunc that is only tensor expressions is scheduled like any operator."""
        if call.op is not _CALL_TIR or len(call.args) > 2:
            return None
        callee, inputs = call.args
        function = self.lowering.module[callee]  # type: ignore[index]
        if not isinstance(function, PrimFunc) or not all(map(_is_known, inputs.ty.fields)):
            return None
        (ty,) = call.ty_args
        wanted = [(field.dims, field.dtype) for field in fields_of(ty)]  # type: ignore[attr-defined]
        outputs = tensors_of(function, [*self._operand(inputs), *wanted])
        return outputs and (tuple(outputs) if isinstance(ty, TupleType) else outputs[0])

    def _as_annotated(self, value: Any, ty: Any, name: str) -> Any:
        """An annotation may claim more about a shape than can be proved."""
        if type(value) is tuple and isinstance(ty, TupleType):
            return tuple(self._as_annotated(*pair, name) for pair in zip(value, ty.fields))
        found = value.shape if isinstance(value, te.Tensor) else value
        stated = getattr(ty, "dims", None)
        for axis, (dim, size) in enumerate(zip(stated, found) if stated else ()):
            message = f"dimension {axis} of the value of {{}} must be {{}}, not {{}}"
            arith.require(dim is size or dim == size, message, name, dim, size, sizes=False)
        return value

    def _operand(self, expr: Expr) -> Any:
        if isinstance(expr, Var) and not is_prim(expr):
            if expr not in self._values:
                self._values[expr] = self._input(expr)
            return self._values[expr]
        if isinstance(expr, relax.Constant):
            if id(expr.value) not in self._constants:
                self._constants[id(expr.value)] = lower_data(expr.value)
            return self._constants[id(expr.value)]
        if isinstance(expr, relax.Tuple):
            return tuple(map(self._operand, expr.fields))
        if isinstance(expr, relax.TupleGetItem):
            return self._operand(expr.tuple_value)[expr.index]
        if is_prim(expr) or isinstance(
            expr, ShapeExpr
        ):  # It may use scalars that the region bound.
            own = {var: self._values[var] for var in variables(expr) if var in self._values}
            expr = substitute(expr, own, fold_constants=True)
        return Dimensions(expr.ty.dims or ()) if isinstance(expr, ShapeExpr) else expr

    def _input(self, var: Var) -> Any:
        """What stands for a value from before the region. Unknown dimensions get names."""
        ty: Any = var.ty
        if isinstance(ty, TupleType):
            fields = (relax.TupleGetItem(var, at) for at in range(len(ty.fields)))
            return tuple(self._input(_bind(self.emitted, var.name, field)) for field in fields)
        if not isinstance(ty, TensorType | ShapeType):
            return var
        if not _is_known(ty):
            hint = 'state them with R.match_cast, or use the target "numpy"'
            raise IRError("unknown-type", f"the rank and dtype of {var.name} must be known", hint)
        if ty.dims is None:
            dims = [UnstatedDim(f"{var.name}_dim{axis}", INT64) for axis in range(ty.ndim)]
            ty = ShapeType(dims) if isinstance(ty, ShapeType) else TensorType(dims, ty.dtype)
            self.emitted.append(relax.MatchCast(matched := Var(var.name, ty), var, ty))
            var = matched
        shape: Any = ty.dims
        self._sizes.update({dim: None for dim in shape if isinstance(dim, Var)})
        if isinstance(ty, ShapeType):
            return Dimensions(shape)
        tensor = te.placeholder(shape, ty.dtype, var.name)
        self._stored[tensor] = var
        return tensor

    def finish(self, needed: list[Var]) -> None:
        """Emit the kernels and the checks, and bind the variables that are `needed` afterwards."""
        if not self.bound:
            return
        # A type may name the variable that holds its shape.
        wanted = {*needed, *variables([var.ty for var in needed])}
        needed = [var for var in self.bound if var in wanted]
        tensors = [tensor for var in needed for tensor in _tensors_in(self._values[var])]
        graph = Graph([*tensors, *(extent.source for extent in self._extents)], list(self._sizes))
        self._settle(graph)
        for launch in self.lowering.schedule(graph):
            self._launch(launch)
            self._settle(graph)
        for var in needed:
            self.emitted.append(relax.VarBinding(var, self._expression(self._values[var], graph)))

    def _location(self, tensor: te.Tensor) -> Expr | None:
        data = constant_data(tensor)
        return self._stored.get(tensor) if data is None else relax.Constant(data)

    def _launch(self, launch: Launch) -> None:
        args = [
            self._stored.get(memory) or self._location(memory.tensor) for memory in launch.inputs
        ]
        types = [TensorType(memory.shape, memory.dtype) for memory in launch.outputs]
        ty = types[0] if len(types) == 1 else TupleType(tuple(types))
        places = {bisect(self._history, op.serial, key=itemgetter(0)) for op in launch.origins}
        sources = [self._history[at][1] for at in sorted(places) if at < len(self._history)]
        kernel = self.lowering.add_kernel(_name_for(sources), launch.function)
        operands = (kernel, relax.Tuple([*args, *launch.scalars]))
        with self.lowering.timed(self.emitted, sources, launch.arithmetic):
            call = relax.Call(_CALL_TIR, operands, NO_ATTRS, (ty,), ty=ty)
            result = _bind(self.emitted, launch.outputs[0].name, call)
        for at, memory in enumerate(launch.outputs):
            output = (
                _bind(self.emitted, memory.name, relax.TupleGetItem(result, at))
                if types[1:]
                else result
            )
            self._stored[memory] = self._stored[memory.tensor] = output

    def _settle(self, graph: Graph) -> None:
        """Define the dimensions whose data is there, and check what can now be checked."""
        for extent in list(self._extents):
            if (source := self._location(graph.outputs[extent.source])) is not None:
                shape = _call_packed(self.emitted, READ_EXTENT, [source], ShapeType(ndim=1))
                ty = ShapeType([extent])
                self.emitted.append(relax.MatchCast(Var(extent.name, ty), shape, ty))
                self._extents = [each for each in self._extents if each is not extent]
        waiting, ready = set(self._extents), self._requirements
        self._requirements = []
        for requirement in ready:
            condition, message, values, code = requirement
            if waiting.isdisjoint(variables((condition, values))):
                texts = ["{}" if isinstance(value, Expr) else value for value in values]
                shown = [value for value in values if isinstance(value, Expr)]
                _call_packed(
                    self.emitted,
                    REQUIRE_INDEX if code == "index-out-of-range" else REQUIRE,
                    [condition, StringImm(message.format(*texts)), *shown],
                    UNIT,
                )
            else:
                self._requirements.append(requirement)

    def _expression(self, value: Any, graph: Graph) -> Any:
        if isinstance(value, te.Tensor):
            return self._location(graph.outputs[value])
        if isinstance(value, Dimensions):
            return ShapeExpr(value)
        if isinstance(value, tuple):
            return relax.Tuple([self._expression(field, graph) for field in value])
        return value


def _is_known(ty: Any) -> bool:
    """Whether kernels can take a value of this type."""
    if isinstance(ty, TensorType | ShapeType):
        return ty.ndim != -1 and getattr(ty, "dtype", INT64) is not None
    return isinstance(ty, PrimType)


def _tensors_in(value: Any) -> list[te.Tensor]:
    if isinstance(value, tuple):
        return [tensor for field in value for tensor in _tensors_in(field)]
    return [value] if isinstance(value, te.Tensor) else []


def _detached(result: Any, operands: list[te.Tensor]) -> Any:
    """A result is never an operand itself, since either may be overwritten in place later."""
    if type(result) is tuple:
        return tuple(_detached(field, operands) for field in result)
    if any(result is operand for operand in operands):
        return te.compute(result.shape, lambda *index: result[index], "copy")
    return result


def with_plain_variables(function: Any) -> Any:
    """`function` with ordinary variables for those that only lowering tells apart."""

    def rule(part: Any) -> Any:
        is_special = isinstance(part, UnstatedDim | relax.DataflowVar)
        return Var(part.name, part.ty) if is_special else part

    return rewrite(function, rule, lambda part: not part.is_closed)
