"""`s_tir.Schedule`: the loop transformations, applied to the functions of a module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeVar

from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.tir import For, ForKind, PrimFunc, SBlock, Stmt
from tvmscript.ir.traversal import children
from tvmscript.ir.types import Dim
from tvmscript.tir.loops import LoopEditor, ScheduleError

R = TypeVar("R")
_STEPS = "split, fuse, reorder, bind, parallel, vectorize and unroll"


class SBlockRV(NamedTuple):
    """A block, which stays the same one whatever happens to its loops."""

    func_name: str
    name: str


class LoopRV:
    """A loop, until it is split or fused."""

    def __init__(self, func_name: str, var: Var) -> None:
        self.func_name, self.var = func_name, var

    def __repr__(self) -> str:
        return f"<loop {self.var.name}>"


class _UnknownStepError(ScheduleError, AttributeError):
    pass


class Schedule:
    """Transforms the loops of a copy of a module or a PrimFunc. The result is `mod`."""

    def __init__(self, mod: IRModule | PrimFunc, **_tuning_options: object) -> None:
        if not isinstance(mod, IRModule | PrimFunc):
            raise IRError("not-a-module", f"expected a module or a PrimFunc, not {mod!r}")
        self._module = mod.clone() if isinstance(mod, IRModule) else IRModule({"main": mod})
        names = [n for n, func in self._module.definitions.items() if isinstance(func, PrimFunc)]
        self._working_on = names[0] if len(names) == 1 else "main"

    @property
    def mod(self) -> IRModule:
        return self._module.clone()

    def show(self, style: str | None = None, **options: object) -> None:
        self._module.show(style, **options)

    def work_on(self, func_name: str) -> None:
        """Choose the function that `get_sblock` looks in."""
        self._function(func_name)
        self._working_on = func_name

    def get_sblock(self, name: str, func_name: str | None = None) -> SBlockRV:
        block = SBlockRV(func_name or self._working_on, name)
        self._find(block)
        return block

    get_block = get_sblock

    def get_loops(self, block: SBlockRV | str) -> list[LoopRV]:
        """The loops around `block` inside the block that holds it, the outermost first."""
        found = self.get_sblock(block) if isinstance(block, str) else block
        return [LoopRV(found.func_name, var) for var in self._find(found)[1]]

    def get(self, subject: SBlockRV | LoopRV) -> SBlock | For:
        """The statement as it is now."""
        if isinstance(subject, SBlockRV):
            return self._find(subject)[0]
        return LoopEditor(self._function(subject.func_name).body).loop(subject.var)

    def split(self, loop: LoopRV, factors: Sequence[Dim | None], **_: object) -> list[LoopRV]:
        """Nested loops with the extents `factors`, of which one may be None: what is left."""
        parts = self._edit([loop], lambda editor, _: editor.split(loop.var, factors))
        return [LoopRV(loop.func_name, var) for var in parts]

    def fuse(self, *loops: LoopRV, **_: object) -> LoopRV:
        fused = self._edit(loops, LoopEditor.fuse)
        return LoopRV(loops[0].func_name, fused)

    def reorder(self, *ordered_loops: LoopRV) -> None:
        self._edit(ordered_loops, LoopEditor.reorder)

    def parallel(self, loop: LoopRV) -> None:
        self._set_kind(loop, ForKind.PARALLEL)

    def vectorize(self, loop: LoopRV) -> None:
        self._set_kind(loop, ForKind.VECTORIZED)

    def unroll(self, loop: LoopRV) -> None:
        self._set_kind(loop, ForKind.UNROLLED)

    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        self._set_kind(loop, ForKind.THREAD_BINDING, thread_axis)

    def __getattr__(self, name: str) -> NoReturn:
        raise _UnknownStepError("unsupported", f"a Schedule has no {name}", f"it has {_STEPS}")

    def _set_kind(self, loop: LoopRV, kind: ForKind, thread: str | None = None) -> None:
        self._edit([loop], lambda editor, _: editor.set_kind(loop.var, kind, thread))

    def _edit(self, loops: Sequence[LoopRV], step: Callable[[LoopEditor, list[Var]], R]) -> R:
        names = {getattr(loop, "func_name", None) for loop in loops}
        if len(names) != 1 or not all(isinstance(loop, LoopRV) for loop in loops):
            raise ScheduleError("illegal-schedule", f"expected loops of one function, not {loops}")
        func = self._function(loops[0].func_name)
        editor = LoopEditor(func.body)
        result = step(editor, [loop.var for loop in loops])
        self._module[loops[0].func_name] = func.replace(body=editor.body)
        return result

    def _function(self, name: str) -> PrimFunc:
        if not isinstance(func := self._module.definitions.get(name), PrimFunc):
            message = f"the module has no PrimFunc {name!r}"
            raise ScheduleError("unknown-function", message, "choose one with work_on")
        return func

    def _find(self, block: SBlockRV) -> tuple[SBlock, tuple[Var, ...]]:
        """The block, and the variables of the loops around it."""
        found: dict[str, list[tuple[SBlock, tuple[Var, ...]]]] = {}
        pending: list[tuple[Stmt, tuple[Var, ...]]] = [(self._function(block.func_name).body, ())]
        for stmt, loops in pending:
            if isinstance(stmt, SBlock):
                found.setdefault(stmt.name_hint, []).append((stmt, loops))
                loops = ()
            elif isinstance(stmt, For):
                loops += (stmt.loop_var,)
            pending += [(part, loops) for part in children(stmt) if isinstance(part, Stmt)]
        if (count := len(found.get(block.name, ()))) != 1:
            message = f"{block.func_name} has {count or 'no'} blocks called {block.name!r}"
            raise ScheduleError("unknown-block", message, did_you_mean(block.name, found))
        return found[block.name][0]
