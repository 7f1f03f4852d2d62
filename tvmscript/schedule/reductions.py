"""Taking a reduction apart: its init from its update, or its partial results from their total."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.tir import BufferStore, ForKind, IterVar, SBlock, SBlockRealize, Stmt
from tvmscript.ir.traversal import children, substitute, variables
from tvmscript.schedule import caches, dataflow
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import conjuncts
from tvmscript.schedule.program import (
    BlockName,
    BlockSite,
    LoopSite,
    allocation,
    buffer_like,
    element,
    put,
    renamed,
    with_block,
)
from tvmscript.tir.functions import max_value, min_value

_Values: TypeAlias = Sequence[Expr]
_Combiner: TypeAlias = Callable[[_Values, _Values], _Values]


def decompose_reduction(block: BlockSite, loop: LoopSite) -> str:
    """Move the init of `block` to a block of its own, just before `loop`."""
    if loop not in block.loops:
        raise refusal(f"{loop} is not around {block}")
    _require_reduction(block)
    if not block.loops_of(IterVar.CommReduce).isdisjoint(each.var for each in loop.loops):
        raise refusal(f"{block} already reduces in a loop outside {loop}")
    loops = block.loops_under(loop.parent)
    if not dataflow.runs_once(block, loops):
        raise refusal(f"{loop} computes some elements of {block} again, each time from its init")
    old = block.block
    init = init_block(block.stmt)
    start = init_nest(block, with_block(init, annotations=old.annotations), loops, "_init")
    reads = [region for region in old.writes if region.buffer not in block.reads] + list(old.reads)
    name = BlockName(f"{old.name_hint}_update", formerly=old.name_hint)
    update = with_block(block.stmt, init=None, reads=reads, name_hint=name)
    block.program.edit((block, update), (loop, lambda stmt: tir.sequence((start, stmt))))
    return init.block.name_hint


def init_block(realize: SBlockRealize, suffix: str = "") -> SBlockRealize:
    """The init of a block as a block of its own, with copies of the spatial axes."""
    old = realize.block
    pairs = zip(old.iter_vars, realize.iter_values)
    spatial = {axis: value for axis, value in pairs if axis.iter_type == IterVar.DataPar}
    axes = [axis.replace(var=renamed(axis.var, suffix)) for axis in spatial]
    init = SBlock((), (), old.writes, BlockName(f"{old.name_hint}_init"), old.init)
    init = put(init, {a.var: b.var for a, b in zip(spatial, axes)}).replace(iter_vars=axes)
    return SBlockRealize(list(spatial.values()), realize.predicate, init)


def init_nest(
    block: BlockSite, init: SBlockRealize, loops: Sequence[LoopSite], suffix: str = ""
) -> Stmt:
    """`init` inside copies of those of the `loops` around `block` that it uses."""
    kept = [loop for loop in loops if loop.var in set(variables(init.iter_values))]
    dropped = {loop.var for loop in loops if loop not in kept}
    # A guard that has only loops of the reduction in it says nothing of which elements there are.
    reducing = block.loops_of(IterVar.CommReduce) | block.program.sizes
    tests = [
        test
        for test in conjuncts(init.predicate)
        if dropped.isdisjoint(used := variables(test)) or not reducing.issuperset(used)
    ]
    return _copied_loops(
        kept, init.replace(predicate=_first_guard(block, tests, loops, kept)), suffix
    )


def _copied_loops(loops: Iterable[LoopSite], body: Stmt, suffix: str = "") -> Stmt:
    """`body` inside loops like these, with variables of their own."""
    for loop in reversed(list(loops)):
        body = substitute(loop.stmt.replace(body=body), {loop.var: renamed(loop.var, suffix)})
    return body


def _first_guard(
    block: BlockSite, tests: Iterable[Expr], loops: Sequence[LoopSite], kept: Sequence[LoopSite]
) -> Expr:
    """The `tests` of `block` in the first iteration of those `loops` that are not `kept`."""
    starts = {loop.var: loop.stmt.min for loop in loops if loop not in kept}
    first = ((test, put(test, starts)) for test in tests)
    return scalars.all_of(*(old if new is old else block.facts.simplify(new) for old, new in first))


def _require_reduction(block: BlockSite) -> None:
    if not dataflow.is_reduction(block):
        raise refusal(f"{block} is not a reduction with an init")
    for other in dataflow.siblings(block):
        if shared := other.writes & block.writes:
            raise refusal(f"{other} writes {shared.pop().name} too")
    dataflow.require_unconditional(block, block.scope)


def rfactor(loop: LoopSite, position: int) -> str:
    """Keep a partial result for each iteration of `loop`, along a new axis at `position`."""
    if len(loop.blocks) != 1:
        raise refusal(f"{loop} holds {len(loop.blocks)} blocks, not one")
    (block,) = loop.blocks
    _require_reduction(block)
    old, loops, spatial = block.block, block.loops, block.loops_of(IterVar.DataPar)
    if loop.stmt.kind is not ForKind.SERIAL or loop.var in spatial:
        raise refusal(f"{loop} is not a serial loop over just the reduction of {block}")
    reducing = block.loops_of(IterVar.CommReduce) | {loop.var}
    kept = [each for each in loops if each is loop or each.var not in reducing]
    if any(len(each.blocks) > 1 for each in loops if each.var in reducing):
        raise refusal(f"a loop over the reduction of {block} holds other blocks too")
    caches.nest_position(block, block.reads - block.writes, lambda other: other.writes)
    if not spatial.isdisjoint(block.loops_of(IterVar.CommReduce)):
        raise refusal(f"a loop around {block} runs over both a spatial axis and the reduction")
    if not dataflow.runs_once(block, loops):
        raise refusal(f"the loops around {block} repeat it")
    reduction = _Reduction(block)
    rank = len(reduction.stores[0].indices)
    if not -rank - 1 <= position <= rank:
        raise refusal(f"the new axis is from {-rank - 1} to {rank}, not {position}")
    position %= rank + 1

    def widened(values: _Values, new: Expr) -> list[Expr]:
        return [*values[:position], new, *values[position:]]

    totals = [store.buffer for store in reduction.stores]
    partials = [buffer_like(b, f"{b.name}.rf", widened(b.shape, loop.stmt.extent)) for b in totals]
    indices = reduction.stores[0].indices

    def axis_of(each: LoopSite, kind: int) -> IterVar:
        return IterVar(each.range, Var(f"v{each.var.name}", each.var.ty), kind)

    # The partial results have an axis for each loop that shares a reduction axis with `loop`.
    of_loops = {loop.var: axis_of(loop, IterVar.DataPar)}
    axes: dict[IterVar, Expr] = {of_loops[loop.var]: loop.var}
    values: dict[Var, Expr] = {}
    for axis, value in zip(old.iter_vars, block.stmt.iter_values):
        if loop.var not in set(variables(value)):
            axes[new := axis.replace(var=renamed(axis.var))] = value
            values[axis.var] = new.var
            continue
        for each in (e for var in variables(value) for e in loops if e.var is var):
            axes[of_loops.setdefault(each.var, axis_of(each, IterVar.CommReduce))] = each.var
        values[axis.var] = put(value, {var: new.var for var, new in of_loops.items()})
    own = widened(put(indices, values), of_loops[loop.var].var - loop.stmt.min)
    name = BlockName(f"{old.name_hint}_rf")
    reads = put([region for region in old.reads if region.buffer not in block.writes], values)
    first = reduction.block(name, list(axes), partials, own, put(reduction.terms, values), reads)
    first = first.replace(annotations=old.annotations)

    last = axis_of(loop, IterVar.CommReduce)
    outer = block.axes(IterVar.DataPar)
    terms = [BufferLoad(each, widened(indices, last.var - loop.stmt.min)) for each in partials]
    reads = [element(term.buffer, term.indices) for term in terms]
    second = reduction.block(old.name_hint, [last, *outer], totals, indices, terms, reads)
    second = second.replace(annotations=old.annotations)
    total = SBlockRealize(
        [loop.var, *outer.values()],
        _first_guard(block, conjuncts(block.stmt.predicate), loops, kept),
        second,
    )
    partial = _copied_loops(loops, SBlockRealize(list(axes.values()), block.stmt.predicate, first))
    block.program.edit(
        (block, total),
        *((each, lambda stmt: stmt.body) for each in loops if each not in kept),
        (loops[0], lambda stmt: tir.sequence((partial, stmt))),
        allocation(block.scope, *partials),
    )
    return name


def _chosen(
    better: Callable[[Expr, Expr], Expr], wins: Callable[[_Values, _Values], Expr] | None = None
) -> _Combiner:
    """An argmax or an argmin of (index, value), in which the first index `wins` or is `better`."""
    return lambda x, y: [
        prim.Select(wins(x, y) if wins else better(x[1], y[1]), x[0], y[0]),
        prim.Select(better(x[1], y[1]), x[1], y[1]),
    ]


def _first_of_equals(better: Callable[[Expr, Expr], Expr]) -> _Combiner:
    return _chosen(
        better,
        lambda x, y: prim.Or(
            better(x[1], y[1]), prim.And(prim.EQ(x[1], y[1]), prim.LT(x[0], y[0]))
        ),
    )


def _each(kind: type[prim.BinaryOp]) -> _Combiner:
    return lambda x, y: [*map(kind, x, y)]


# Each way to combine, with the number of values if that is fixed, and the last one's identity.
_REDUCERS: list[tuple[_Combiner, int | None, Callable[[DataType], Expr]]] = [
    (_each(prim.Add), None, lambda dtype: scalars.constant(0, dtype)),
    (_each(prim.Mul), None, lambda dtype: scalars.constant(1, dtype)),
    (_each(prim.Min), None, max_value),
    (_each(prim.Max), None, min_value),
    (_chosen(prim.GE), 2, min_value),
    (_chosen(prim.LE), 2, max_value),
    (_first_of_equals(prim.GT), 2, min_value),
    (_first_of_equals(prim.LT), 2, max_value),
]


class _Reduction:
    """The body of a block as `outputs = combine(outputs, terms)`, starting from an identity."""

    def __init__(self, block: BlockSite) -> None:
        assert block.block.init is not None
        inits, body = tir.statements(block.block.init), tir.statements(block.block.body)
        self.binds = [stmt for stmt in body[: len(inits)] if isinstance(stmt, tir.Bind)]
        self.stores = [stmt for stmt in body[len(self.binds) :] if isinstance(stmt, BufferStore)]
        starts = {stmt.buffer: stmt for stmt in inits if isinstance(stmt, BufferStore)}
        count, bound = len(inits), {bind.var: bind.value for bind in self.binds}
        is_plain = len(starts) == len(self.stores) == count == len(body) - len(self.binds)
        if not is_plain or starts.keys() != {store.buffer for store in self.stores}:
            raise refusal(
                f"{block} does not just set each output once, in its init and in its body"
            )
        if count > 1 or bound:
            order = {var: at for at, var in enumerate(bound)}
            if len(bound) != count or order.keys() != {store.value for store in self.stores}:
                raise refusal(f"{block} does not compute all of its outputs before it stores them")
            self.stores.sort(key=lambda store: order[store.value])  # type: ignore[index]
        self.identities = [starts[store.buffer].value for store in self.stores]
        indices, shape = self.stores[0].indices, self.stores[0].buffer.shape
        for store in (*self.stores, *starts.values()):
            if not structural_equal((store.indices, store.buffer.shape), (indices, shape)):
                raise refusal(f"the outputs of {block} differ in their shapes or their indices")
        self.combine, self.terms = self._recognised(
            block, list(bound.values()) or [self.stores[0].value]
        )

    def _recognised(self, block: BlockSite, results: _Values) -> tuple[_Combiner, list[Expr]]:
        totals = [BufferLoad(store.buffer, store.indices) for store in self.stores]
        holes = [Var("term", total.ty) for total in totals]
        for combine, count, identity in _REDUCERS:
            checked = self.identities[-1 if count else 0 :]
            if count not in (None, len(totals)) or not all(
                _is_identity(e, identity) for e in checked
            ):
                continue
            for flipped in (False, True)[: 1 if count else 2]:
                found: dict[Var, Expr | None] = dict.fromkeys(holes)
                patterns = combine(holes, totals) if flipped else combine(totals, holes)
                if all(_matches(*pair, found) for pair in zip(patterns, results)):
                    terms = [term for term in found.values() if term is not None]
                    if block.writes.isdisjoint(variables(terms)):
                        return combine, terms
        raise refusal(f"{block} is not a sum, a product, an extreme or its index, from an identity")

    def block(
        self,
        name: str,
        axes: Sequence[IterVar],
        buffers: Sequence[Buffer],
        indices: _Values,
        terms: _Values,
        reads: Sequence[BufferRegion],
    ) -> SBlock:
        """The same reduction of other `terms` into other `buffers`."""
        writes = [element(buffer, indices) for buffer in buffers]

        def stores(values: _Values) -> Stmt:
            return tir.sequence(BufferStore(b, value, indices) for b, value in zip(buffers, values))

        if not any(axis.iter_type == IterVar.CommReduce for axis in axes):
            return SBlock(axes, reads, writes, name, stores(terms))  # There is only one term.
        results = self.combine([BufferLoad(buffer, indices) for buffer in buffers], terms)
        body = stores(results)
        if len(buffers) > 1:
            binds = [tir.Bind(Var(f"v_{b.name}", r.ty), r) for b, r in zip(buffers, results)]
            body = tir.sequence((*binds, stores([bind.var for bind in binds])))
        return SBlock(axes, reads, writes, name, body, stores(self.identities))


def _is_identity(value: Expr, identity: Callable[[DataType], Expr]) -> bool:
    wanted = identity(value.dtype)
    if (
        isinstance(value, prim.FloatImm)
        and isinstance(wanted, prim.FloatImm)
        and abs(wanted.value) > 1
    ):
        return value.value / wanted.value > 1 - 1e-6  # An infinity will do, or fewer digits.
    return structural_equal(value, wanted)


def _matches(pattern: Node, value: Node, found: dict[Var, Expr | None]) -> bool:
    """Whether `value` is `pattern` with something in place of each variable in `found`."""
    if isinstance(pattern, Var) and pattern in found and isinstance(value, Expr):
        if found[pattern] is None:
            found[pattern] = value
        return structural_equal(found[pattern], value)
    if not isinstance(pattern, prim.BinaryOp | prim.Select):
        return structural_equal(pattern, value)
    pairs = zip(children(pattern), children(value))
    return type(pattern) is type(value) and all(_matches(a, b, found) for a, b in pairs)
