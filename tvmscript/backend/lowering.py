"""Lowering Relax: each region becomes a graph, and the kernels that a target makes of that graph
are called in its place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, nullcontext

from tvmscript import te
from tvmscript.analysis.liveness import last_uses
from tvmscript.analysis.overwrites import Overwrites
from tvmscript.arith.subtyping import defined_symbols
from tvmscript.backend.c.kernels import maybe_written
from tvmscript.backend.graph.constants import constant_data
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.launches import Launch, Scheduler
from tvmscript.backend.profiling import CLOCK, Site, scratch_bytes
from tvmscript.backend.regions import Region
from tvmscript.backend.sinking import sunk
from tvmscript.builder.names import NameSupply
from tvmscript.ir import relax
from tvmscript.ir.core import UNIT, Expr, GlobalVar, Op, StringImm, TupleType, Type, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import NO_ATTRS, Attrs, N, Node
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import rewrite, variables
from tvmscript.ir.types import Dim, ShapeType, TensorType, dim_expr
from tvmscript.ops.inference import callee_name
from tvmscript.ops.lowering import Lowered, tensors_in
from tvmscript.ops.procedures import lowering_for
from tvmscript.runtime import progress
from tvmscript.runtime.formatting import READ_EXTENT, REQUIRE, REQUIRE_INDEX
from tvmscript.te.tensor import UnstatedDim

_CALL_TIR, _CALL_TIR_INPLACE = Op("relax.call_tir"), Op("relax.call_tir_inplace")


class Lowering:
    """`module` has no operator left that computes a tensor. `kernels` names what was made.

    If it `is_timed`, it calls `CLOCK` before and after each kernel, and `sites` describes those.
    `observe` gets each graph as it starts, under the name "graph", and then after each pass.
    `on_kernel` gets each kernel as soon as it is made.
    """

    def __init__(
        self,
        source: IRModule,
        scheduler: Scheduler,
        is_timed: bool = False,
        observe: Callable[[str, Graph], object] = lambda *_: None,
        on_kernel: Callable[[str, PrimFunc], object] = lambda *_: None,
    ) -> None:
        self.module, self.scheduler = source.clone(), scheduler
        self.is_timed, self.observe, self.on_kernel = is_timed, observe, on_kernel
        self.sites: list[Site] = []
        self.kernels: set[str] = set()
        self._names = NameSupply()
        self._named: dict[Var, relax.Constant] = {}
        self._overwritten = Overwrites(source, maybe_written).variables
        self._added: dict[PrimFunc, GlobalVar] = {}
        self._alike: dict[int, list[str]] = {}
        for name in source.definitions:
            self._names.reserve(name)
        for name, function in source.definitions.items():
            if isinstance(function, relax.Function):
                symbols = {v for ty in function.ty.params or () for v in defined_symbols(ty)}
                with lowering_for(scheduler.registers, scheduler.is_gpu):
                    lowered = function.replace(body=self._sequence(function.body, symbols))
                self.module[name] = _with_plain_variables(lowered)

    def _sequence(self, body: relax.SeqExpr, outer: Set[Var]) -> relax.SeqExpr:
        """`outer` are the symbolic dimensions that have values before `body`."""
        body = sunk(body, self._overwritten)
        last_use, code, symbols = last_uses(body), _Bindings(self), set(outer)
        region = Region(self.module, symbols, self._named)
        for at, binding in enumerate([*body.bindings(), None]):
            if binding is not None and region.take(binding):
                continue
            needed = [var for var in region.bound if last_use.get(var, -1) >= at]
            for result in _RegionWriter(code, region).write(needed):
                if isinstance(result.value, relax.Constant) and result.var not in self._overwritten:
                    self._named[result.var] = result.value
            region = Region(self.module, symbols, self._named)
            if binding is not None:
                value = binding.value
                if isinstance(value, relax.If):
                    branches = value.true_branch, value.false_branch
                    then, otherwise = (self._sequence(each, symbols) for each in branches)
                    binding = binding.replace(value=relax.If(value.cond, then, otherwise, value.ty))
                if isinstance(binding, relax.MatchCast):
                    symbols.update(defined_symbols(binding.ty))
                with code.timed([binding]) if isinstance(value, relax.Call) else nullcontext():
                    code.emitted.append(binding)
        blocks = (relax.BindingBlock(tuple(code.emitted)),) if code.emitted else ()
        return relax.SeqExpr(blocks, body.body, body.ty)

    def prepared(self, graph: Graph) -> Graph:
        """`graph` after the target's pipeline."""
        self.observe("graph", graph)
        for step in self.scheduler.pipeline:
            self.observe(step.__name__, graph := step(graph))
        return graph

    def add_kernel(self, name: str, function: PrimFunc) -> GlobalVar:
        """Layers of one shape share a kernel, which saves most of the C compiler's time."""
        if function not in self._added:
            self._added[function] = self._equal_kernel(name, _with_plain_variables(function))
        return self._added[function]

    def _equal_kernel(self, name: str, function: PrimFunc) -> GlobalVar:
        alike = self._alike.setdefault(structural_hash(function), [])
        equal = (each for each in alike if structural_equal(self.module[each], function))
        if (found := next(equal, None)) is None:
            alike.append(found := self._names.fresh(name))
            self.module[found] = function
            self.kernels.add(found)
            self.on_kernel(found, function)
            progress.note(f"scheduling kernel {len(self.kernels)}")
        return self.module.get_global_var(found)


class _Bindings:
    """The lowered bindings of one sequence."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.emitted = lowering, list[relax.Binding]()

    def bind(self, name: str, value: Expr) -> Var:
        self.emitted.append(relax.VarBinding(var := Var(name, value.ty), value))
        return var

    def call_packed(self, name: str, args: Sequence[Expr], ty: Type = UNIT) -> Var:
        operands = (relax.ExternFunc(name), *args)
        call = relax.Call(Op("relax.call_pure_packed"), operands, NO_ATTRS, (ty,), ty=ty)
        return self.bind("lv", call)

    @contextmanager
    def timed(self, sources: list[relax.Binding], launch: Launch | None = None) -> Iterator[None]:
        """Around a call that does the work of `sources`."""
        is_timed, sites = self.lowering.is_timed, self.lowering.sites
        if is_timed:
            self.call_packed(CLOCK, [])
        yield
        if is_timed:
            figures: list[Dim] = [len(sites)]
            if launch:
                figures += launch.arithmetic, scratch_bytes(launch.function, launch.scalars)
            self.call_packed(CLOCK, [*map(dim_expr, figures)])
            spans = tuple(binding.span for binding in sources if binding.span)
            called = _callees(sources)
            names = tuple(var.name for var in called)
            sites.append(Site(_name_for(sources), spans, tuple(called.values()), names))


class _RegionWriter:
    """Writes the calls of a region's kernels, and each check as soon as its values are known."""

    def __init__(self, code: _Bindings, region: Region) -> None:
        self.code, self.region = code, region
        self._stored = dict(region.inputs)
        self._extents, self._requirements = region.extents, region.requirements
        self._outputs: dict[te.Tensor, te.Tensor] = {}  # What the graph has for each result.

    def write(self, needed: list[Var]) -> list[relax.VarBinding]:
        """Gives the bindings of the `needed` variables, those that are read after the region."""
        code, region, lowering = self.code, self.region, self.code.lowering
        code.emitted += region.preamble
        if not region.bound:
            return []
        # A type may name the variable that holds its shape.
        wanted = {*needed, *variables([var.ty for var in needed])}
        values = {var: region.values[var] for var in region.bound if var in wanted}
        tensors = [*tensors_in(tuple(values.values())), *(each.source for each in self._extents)]
        graph = lowering.prepared(Graph.of(tensors, list(region.sizes)))
        self._outputs = dict(zip(tensors, graph.outputs))
        self._check()
        for launch in lowering.scheduler.launches(graph):
            self._launch(launch)
            self._check()
        results = [relax.VarBinding(var, self._expression(value)) for var, value in values.items()]
        code.emitted += results
        return results

    def _location(self, tensor: te.Tensor) -> Expr:
        data = constant_data(tensor)
        return self._stored[tensor] if data is None else relax.Constant(data)

    def _launch(self, launch: Launch) -> None:
        code, sources = self.code, self.region.sources(launch.origins)
        types = [TensorType(tensor.shape, tensor.dtype) for tensor in launch.outputs]
        ty = types[0] if len(types) == 1 else TupleType(tuple(types))
        kernel = code.lowering.add_kernel(_name_for(sources), launch.function)
        args, op, attrs = (
            [*map(self._location, launch.inputs), *launch.scalars],
            _CALL_TIR,
            NO_ATTRS,
        )
        if launch.outputs[0] in self._stored:  # It writes another piece of a concatenation.
            op, attrs = _CALL_TIR_INPLACE, Attrs({"inplace_indices": (len(args),)})
            args.append(self._stored[launch.outputs[0]])
        with code.timed(sources, launch):
            call = relax.Call(op, (kernel, relax.Tuple(args)), attrs, (ty,), ty=ty)
            result = code.bind(launch.outputs[0].name, call)
        for at, tensor in enumerate(launch.outputs):
            field = code.bind(tensor.name, relax.TupleGetItem(result, at)) if types[1:] else result
            self._stored[tensor] = field

    def _check(self) -> None:
        """Define the dimensions whose data is there, and check what can now be checked."""
        code, unknown = self.code, []
        for extent in self._extents:
            source = self._outputs[extent.source]
            if source in self._stored or constant_data(source):
                shape = code.call_packed(READ_EXTENT, [self._location(source)], ShapeType(ndim=1))
                ty = ShapeType([extent])
                code.emitted.append(relax.MatchCast(Var(extent.name, ty), shape, ty))
            else:
                unknown.append(extent)
        waiting, requirements = set(unknown), self._requirements
        self._extents, self._requirements = unknown, []
        for requirement in requirements:
            condition, message, values, kind = requirement
            if not waiting.isdisjoint(variables((condition, values))):
                self._requirements.append(requirement)
                continue
            text = message.format(*("{}" if isinstance(each, Expr) else each for each in values))
            shown = [each for each in values if isinstance(each, Expr)]
            check = REQUIRE_INDEX if kind == "index-out-of-range" else REQUIRE
            code.call_packed(check, [condition, StringImm(text), *shown])

    def _expression(self, value: Lowered) -> Expr:
        if isinstance(value, te.Tensor):
            return self._location(self._outputs[value])
        return relax.Tuple(map(self._expression, value)) if isinstance(value, tuple) else value


def _callees(sources: list[relax.Binding]) -> dict[Var, str]:
    """For each variable that a call gives its value, the operator or the PrimFunc."""
    calls = {each.var: each.value for each in sources if isinstance(each.value, relax.Call)}
    return {
        var: getattr(x.args[0], "name_hint", "kernel") if x.op is _CALL_TIR else callee_name(x)
        for var, x in calls.items()
    }


def _name_for(sources: list[relax.Binding]) -> str:
    """A kernel is named after the first few operators, or PrimFuncs, that it stands for."""
    names = dict.fromkeys(name.rpartition(".")[2] for name in _callees(sources).values())
    return "_".join(list(names)[:5]) or "copy"


def _with_plain_variables(function: N) -> N:
    """`function` with ordinary variables for those that only lowering tells apart."""

    def rule(part: Node) -> Node:
        return (
            Var(part.name, part.ty) if isinstance(part, UnstatedDim | relax.DataflowVar) else part
        )

    return rewrite(function, rule, lambda part: not part.is_closed)
