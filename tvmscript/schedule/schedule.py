"""`s_tir.Schedule`: the steps under TVM's names. docs/schedules.md says what each does."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NoReturn, Self, TypeAlias, TypeVar

from tvmscript.ir import scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, GlobalVar, Scalar, Var
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.tir import For, ForKind, IndexMap, PrimFunc, SBlock
from tvmscript.ir.types import Dim
from tvmscript.schedule import (
    annotating,
    blockizing,
    caches,
    dataflow,
    einsum_padding,
    inlining,
    kinds,
    layouts,
    placement,
    reductions,
    reindexing,
    tensorizing,
)
from tvmscript.schedule import loops as loop_steps
from tvmscript.schedule.errors import ScheduleError, refusal
from tvmscript.schedule.facts import plain
from tvmscript.schedule.instruction import BUFFER_ROLES, Handle, LoopRV, SBlockRV
from tvmscript.schedule.program import BlockSite
from tvmscript.schedule.state import ScheduleState, StmtSRef
from tvmscript.schedule.trace import Trace
from tvmscript.tir.lambdas import index_map as map_of

H = TypeVar("H", bound=Handle)
_Block: TypeAlias = SBlockRV | str
_Buffer: TypeAlias = tuple[str, int] | str | Buffer
_Map: TypeAlias = IndexMap | Callable[..., Scalar | Sequence[Scalar]]
_Annotation: TypeAlias = "str | Scalar | Sequence[_Annotation] | Mapping[str, _Annotation]"

_STEPS_BY_OMISSION = {
    "sampling, which serves auto-tuning": (
        "fork_seed sample_categorical sample_compute_location sample_partitioned_tile "
        "sample_perfect_tile seed"
    ),
    "the steps that may change the result": (
        "annotate_buffer_access unsafe_hide_buffer_access unsafe_set_dtype"
    ),
    "this step": (
        "cache_index can_decompose_padding decompose_padding fuse_reduction_epilogue "
        "loop_partition merge read_at rolling_buffer write_at"
    ),
}
_LEFT_OUT = {step: why for why, steps in _STEPS_BY_OMISSION.items() for step in steps.split()}


class _UnknownStepError(ScheduleError, AttributeError):
    pass


def _checked(value: object, kind: type[H]) -> H:
    if not isinstance(value, kind):
        raise IRError("argument-type", f"expected a {kind.__name__}, not {scalars.describe(value)}")
    return value


def _loop(value: object) -> LoopRV:
    return _checked(value, LoopRV)


class Schedule:
    """Transforms a copy of a module or a PrimFunc, step by step. The result is `mod`.

    A step that could change what a function computes raises ScheduleError and changes nothing,
    whatever `enable_check` is.
    """

    def __init__(
        self,
        mod: IRModule | PrimFunc,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
    ) -> None:
        if error_render_level not in ("detail", "fast", "none"):
            raise IRError(
                "bad-argument", f"{error_render_level!r} is not a level of error_render_level"
            )
        self.state = ScheduleState(mod, debug_mask=debug_mask, enable_check=enable_check)

    def __getattr__(self, name: str) -> NoReturn:
        if name in _LEFT_OUT:
            message = f"Schedule.{name} is not available: tvmscript leaves out {_LEFT_OUT[name]}"
            raise _UnknownStepError("unsupported", message)
        raise _UnknownStepError(
            "unsupported", f"a Schedule has no {name}", did_you_mean(name, dir(Schedule))
        )

    @property
    def mod(self) -> IRModule:
        return self.state.mod

    @property
    def trace(self) -> Trace:
        return self.state.trace

    @property
    def func_working_on(self) -> GlobalVar | None:
        name = self.state.working_on
        return None if name is None else self.mod.get_global_var(name)

    def work_on(self, func_name: str) -> None:
        """Choose the function that `get_sblock` looks in."""
        self.state.program(func_name)
        self.state.working_on = func_name

    def copy(self) -> Self:
        """A schedule that goes on from here by itself. The handles so far work in both."""
        twin = copy.copy(self)
        twin.state = self.state.copy()
        return twin

    def show(self, style: str | None = None, **options: object) -> None:
        self.mod.show(style, **options)
        self.trace.show(style)

    def get(self, rand_var_or_sref: Handle | StmtSRef) -> SBlock | For:
        """The statement as it is now."""
        given = rand_var_or_sref
        return (given if isinstance(given, StmtSRef) else self.get_sref(given)).stmt

    def get_sref(self, rand_var_or_stmt: Handle) -> StmtSRef:
        return StmtSRef(self.state.site(rand_var_or_stmt))

    def remove_rv(self, rand_var: Handle) -> None:
        self.state.forget(rand_var)

    def enter_postproc(self) -> None:
        """Mark the place in the trace from which `remove_postproc` drops the steps."""
        self.state.record("enter_postproc", (), ())

    # Queries

    def get_sblock(self, name: str, func_name: str | None = None) -> SBlockRV:
        return self.state.find(name, func_name)

    get_block = get_sblock

    def get_loops(self, block: _Block) -> list[LoopRV]:
        """The loops around `block` inside the block that holds it, the outermost first."""
        return self._loops(
            "get_loops", lambda b: [each.var for each in b.loops], self._block(block)
        )

    def get_child_blocks(self, block_or_loop: Handle) -> list[SBlockRV]:
        return self._query("get_child_blocks", dataflow.child_blocks, self._either(block_or_loop))

    def get_producers(self, block: _Block) -> list[SBlockRV]:
        return self._query("get_producers", dataflow.producers, self._block(block))

    def get_consumers(self, block: _Block) -> list[SBlockRV]:
        return self._query("get_consumers", dataflow.consumers, self._block(block))

    def get_output_blocks(self, scope_block: _Block) -> list[SBlockRV]:
        block = self._block(scope_block)
        return self._query(
            "get_output_blocks", lambda b: [*filter(dataflow.is_output, b.blocks)], block
        )

    # Loops

    def split(
        self,
        loop: LoopRV,
        factors: Sequence[Dim | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        """Nested loops with the extents `factors`, of which one may be None: what is left."""
        sizes = [
            plain(f) if isinstance(f, Expr) else f if f is None else operator.index(f)
            for f in factors
        ]
        return self._loops(
            "split", loop_steps.split, _loop(loop), sizes, preserve_unit_iters, disable_predication
        )

    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        return self._loops("fuse", loop_steps.fuse, [*map(_loop, loops)], preserve_unit_iters)[0]

    def reorder(self, *ordered_loops: LoopRV) -> None:
        if ordered_loops:
            self.state.take("reorder", loop_steps.reorder, [*map(_loop, ordered_loops)])

    def add_unit_loop(self, block_or_loop: Handle) -> LoopRV:
        return self._loops("add_unit_loop", loop_steps.add_unit_loop, self._either(block_or_loop))[
            0
        ]

    def parallel(self, loop: LoopRV) -> None:
        self.state.take("parallel", partial(kinds.set_kind, kind=ForKind.PARALLEL), _loop(loop))

    def vectorize(self, loop: LoopRV) -> None:
        self.state.take("vectorize", partial(kinds.set_kind, kind=ForKind.VECTORIZED), _loop(loop))

    def unroll(self, loop: LoopRV) -> None:
        self.state.take("unroll", partial(kinds.set_kind, kind=ForKind.UNROLLED), _loop(loop))

    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        self.state.take("bind", kinds.bind, _loop(loop), thread_axis)

    # Where blocks are computed

    def compute_at(
        self, block: _Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        self.state.take(
            "compute_at",
            placement.compute_at,
            self._block(block),
            _loop(loop),
            preserve_unit_loops,
            index,
        )

    def reverse_compute_at(
        self, block: _Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        arguments = self._block(block), _loop(loop), preserve_unit_loops, index
        self.state.take("reverse_compute_at", placement.reverse_compute_at, *arguments)

    def compute_inline(self, block: _Block) -> None:
        self.state.take("compute_inline", inlining.compute_inline, self._block(block))

    def reverse_compute_inline(self, block: _Block) -> None:
        self.state.take(
            "reverse_compute_inline", inlining.reverse_compute_inline, self._block(block)
        )

    # Copies of buffers

    def cache_read(
        self,
        block: _Block,
        read_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[_Block] | None = None,
    ) -> SBlockRV:
        users, block = [*map(self._block, consumer_blocks or ())], self._block(block)
        index = self._index(block, read_buffer_index, "read")
        return self._blocks("cache_read", caches.cache_read, block, index, storage_scope, users)[0]

    def cache_write(
        self,
        block: _Block,
        write_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[_Block] | None = None,
    ) -> SBlockRV:
        users, block = [*map(self._block, consumer_blocks or ())], self._block(block)
        index = self._index(block, write_buffer_index, "write")
        return self._blocks("cache_write", caches.cache_write, block, index, storage_scope, users)[
            0
        ]

    def cache_inplace(
        self, block: _Block, read_buffer_index: int | str | Buffer, storage_scope: str
    ) -> list[SBlockRV]:
        index = self._index(block := self._block(block), read_buffer_index, "read")
        return self._blocks("cache_inplace", caches.cache_inplace, block, index, storage_scope)

    def reindex(self, block: _Block, buffer: _Buffer) -> SBlockRV:
        which = self._buffer(block := self._block(block), buffer)
        return self._blocks(
            "reindex",
            lambda b, _: reindexing.reindex(b, which[1], which[0] == "write"),
            block,
            which,
        )[0]

    def reindex_cache_read(
        self, block: _Block, read_buffer_index: int, storage_scope: str, index_map: _Map
    ) -> SBlockRV:
        mapping = self._map(block := self._block(block), index_map)
        step = partial(reindexing.reindex_cache, is_write=False)
        return self._blocks(
            "reindex_cache_read", step, block, read_buffer_index, storage_scope, mapping
        )[0]

    def reindex_cache_write(
        self, block: _Block, write_buffer_index: int, storage_scope: str, index_map: _Map
    ) -> SBlockRV:
        mapping = self._map(block := self._block(block), index_map)
        step = partial(reindexing.reindex_cache, is_write=True)
        return self._blocks(
            "reindex_cache_write", step, block, write_buffer_index, storage_scope, mapping
        )[0]

    # Reductions

    def decompose_reduction(self, block: _Block, loop: LoopRV) -> SBlockRV:
        return self._blocks(
            "decompose_reduction", reductions.decompose_reduction, self._block(block), _loop(loop)
        )[0]

    def rfactor(self, loop: LoopRV, factor_axis: int) -> SBlockRV:
        return self._blocks("rfactor", reductions.rfactor, _loop(loop), factor_axis)[0]

    # Annotations and storage

    def annotate(self, block_or_loop: Handle, ann_key: str, ann_val: _Annotation) -> None:
        self.state.take(
            "annotate", annotating.annotate, self._either(block_or_loop), ann_key, ann_val
        )

    def unannotate(self, block_or_loop: Handle, ann_key: str) -> None:
        self.state.take("unannotate", annotating.unannotate, self._either(block_or_loop), ann_key)

    def set_scope(
        self, block: _Block, buffer_index: int | str | Buffer, storage_scope: str
    ) -> None:
        index = self._index(block := self._block(block), buffer_index, "write")
        self.state.take("set_scope", annotating.set_scope, block, index, storage_scope)

    def storage_align(
        self, block: _Block, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        self.state.take(
            "storage_align",
            annotating.storage_align,
            self._block(block),
            buffer_index,
            axis,
            factor,
            offset,
        )

    # Tiles as blocks

    def blockize(
        self, target: LoopRV | Sequence[SBlockRV], preserve_unit_iters: bool = True
    ) -> SBlockRV:
        if isinstance(target, Sequence):
            blocks = [*map(self._block, target)]
            return self._blocks(
                "blockize", lambda b, _: blockizing.blockize_blocks(b), blocks, preserve_unit_iters
            )[0]
        return self._blocks("blockize", blockizing.blockize, _loop(target), preserve_unit_iters)[0]

    def tensorize(
        self, block_or_loop: Handle, tensor_intrin: str, preserve_unit_iters: bool = True
    ) -> None:
        self.state.take(
            "tensorize",
            tensorizing.tensorize,
            self._either(block_or_loop),
            tensor_intrin,
            preserve_unit_iters,
        )

    # Layouts

    def transform_layout(
        self,
        block: _Block,
        buffer: _Buffer,
        index_map: _Map,
        pad_value: Scalar | _Map | None = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        role, index = which = self._buffer(block := self._block(block), buffer)
        target = self._site(block).region(index, role == "write").buffer
        mapping = self._map(block, index_map, len(target.shape))
        padding = pad_value
        if isinstance(pad_value, int | float | Expr):
            value = (
                pad_value
                if isinstance(pad_value, Expr)
                else scalars.constant(pad_value, target.dtype)
            )
            padding = lambda *indices: value  # noqa: E731
        if padding is not None:
            padding = self._map(block, padding, len(mapping.final_indices))  # type: ignore[arg-type]
        self.state.take(
            "transform_layout",
            lambda b, _, *rest: layouts.transform_layout(b, index, role == "write", *rest),
            block,
            which,
            mapping,
            padding,
            assume_injective_transform,
        )

    def transform_block_layout(self, block: _Block, index_map: _Map) -> None:
        mapping = self._map(block := self._block(block), index_map)
        self.state.take("transform_block_layout", layouts.transform_block_layout, block, mapping)

    def reorder_block_iter_var(self, block: _Block, new_order: Sequence[int]) -> None:
        self.state.take(
            "reorder_block_iter_var",
            layouts.reorder_block_iter_var,
            self._block(block),
            list(new_order),
        )

    def pad_einsum(self, block: _Block, padding: Sequence[int]) -> None:
        self.state.take("pad_einsum", einsum_padding.pad_einsum, self._block(block), list(padding))

    # Arguments and results

    def _loops(self, method: str, step: Callable[..., object], *arguments: object) -> list[LoopRV]:
        return [*map(_loop, self.state.take(method, step, *arguments))]

    def _blocks(
        self, method: str, step: Callable[..., object], *arguments: object
    ) -> list[SBlockRV]:
        return [*map(self._block, self.state.take(method, step, *arguments))]

    def _query(
        self, method: str, ask: Callable[[BlockSite], list[BlockSite]], subject: Handle
    ) -> list[SBlockRV]:
        return self._blocks(method, lambda site: [block.name for block in ask(site)], subject)

    def _block(self, block: object) -> SBlockRV:
        return self.get_sblock(block) if isinstance(block, str) else _checked(block, SBlockRV)

    def _either(self, subject: object) -> Handle:
        return subject if isinstance(subject, LoopRV) else self._block(subject)

    def _site(self, block: SBlockRV) -> BlockSite:
        site = self.state.site(block)
        assert isinstance(site, BlockSite)
        return site

    def _buffer(
        self, block: SBlockRV, buffer: _Buffer, roles: Sequence[str] = BUFFER_ROLES
    ) -> tuple[str, int]:
        """A buffer that is given by itself or by its name, as a role and a number."""
        if isinstance(buffer, tuple | list):
            if len(buffer) != 2 or buffer[0] not in roles:
                raise refusal(
                    f'a buffer is ("read", number), ("write", number) or a name, not {buffer!r}'
                )
            return buffer[0], buffer[1]
        site = self._site(block)
        found = {
            region.buffer: (role, at)
            for role in roles
            for at, region in enumerate(site.block.writes if role == "write" else site.block.reads)
            if region.buffer is buffer or (isinstance(buffer, str) and region.buffer.name == buffer)
        }
        if len(found) != 1:
            name = buffer.name if isinstance(buffer, Var) else buffer
            raise refusal(f"{site} uses {len(found) or 'no'} buffers called {name!r} in that way")
        return next(iter(found.values()))

    def _index(self, block: SBlockRV, buffer: int | str | Buffer, role: str) -> int:
        return buffer if isinstance(buffer, int) else self._buffer(block, buffer, [role])[1]

    def _map(self, block: SBlockRV, mapping: _Map, rank: int | None = None) -> IndexMap:
        if isinstance(mapping, IndexMap):
            return mapping
        axes = self._site(block).block.iter_vars
        dtype = axes[0].var.dtype if axes else "int64"
        return map_of(mapping, len(axes) if rank is None else rank, index_dtype=dtype)
