"""The module that a schedule works on, its handles, and the taking of one step."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple, Self

from tvmscript.aliases import lacks
from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.tir import For, PrimFunc, SBlock
from tvmscript.schedule.errors import ScheduleError, refusal
from tvmscript.schedule.instruction import KINDS, Handle, LoopRV, SBlockRV
from tvmscript.schedule.program import BlockSite, LoopSite, Program, distinct
from tvmscript.schedule.trace import Trace
from tvmscript.tir.verify import is_well_formed, verify

_BY_METHOD = {kind.method: kind for kind in KINDS.values()}


class _UnknownHandleError(ScheduleError, IndexError):
    pass


class ScheduleDebugMask(IntEnum):
    VERIFY_SREF_TREE = 1
    VERIFY_CACHED_FLAGS = 2


class StmtSRef(NamedTuple):
    """A loop or a block as it is now, and the nearest one around it."""

    site: BlockSite | LoopSite

    @property
    def stmt(self) -> SBlock | For:
        return self.site.block if isinstance(self.site, BlockSite) else self.site.stmt

    @property
    def parent(self) -> StmtSRef | None:
        around = (s for s in reversed(self.site.ancestors) if isinstance(s, BlockSite | LoopSite))
        return next(map(StmtSRef, around), None)

    def same_as(self, other: object) -> bool:
        return self == other


@lacks("get_sblock_scope replace", "the inner state of TVM's schedules (use Schedule's steps)")
class ScheduleState:
    """The function is verified after each step, whatever `debug_mask` and `enable_check` are."""

    def __init__(
        self, mod: IRModule | PrimFunc, *, debug_mask: str | int = "none", enable_check: bool = True
    ) -> None:
        if not isinstance(mod, IRModule | PrimFunc):
            raise IRError("not-a-module", f"expected a module or a PrimFunc, not {mod!r}")
        mask = {"none": 0, "all": 3}.get(debug_mask) if isinstance(debug_mask, str) else debug_mask
        if not isinstance(mask, int):
            raise IRError(
                "bad-argument", f'debug_mask is "all", "none" or a number, not {debug_mask!r}'
            )
        self.debug_mask, self.enable_check, self.trace = mask, enable_check, Trace([], {})
        self._module = mod.clone() if isinstance(mod, IRModule) else IRModule({"main": mod})
        self._programs: dict[str, Program] = {}
        self._handles: dict[Handle, tuple[str, Var | str]] = {}
        names = [n for n, func in self._module.definitions.items() if isinstance(func, PrimFunc)]
        self.working_on = names[0] if len(names) == 1 else "main" if "main" in names else None

    @property
    def mod(self) -> IRModule:
        return self._module.clone()

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._module, twin._handles = self.mod, dict(self._handles)
        twin._programs = {name: Program(each.func) for name, each in self._programs.items()}
        twin.trace = Trace(self.trace.insts, {})
        return twin

    def program(self, name: str | None) -> Program:
        if name is None or not isinstance(func := self._module.definitions.get(name), PrimFunc):
            message = f"the module has no PrimFunc {name or 'main'!r}"
            raise ScheduleError("unknown-function", message, "choose one with work_on")
        if name not in self._programs:
            self._programs[name] = Program(func.with_body(distinct(func.body)))
        return self._programs[name]

    def site(self, handle: Handle) -> BlockSite | LoopSite:
        if handle not in self._handles:
            message = "this block or loop belongs to another schedule, or has been removed"
            raise _UnknownHandleError("illegal-schedule", message)
        name, key = self._handles[handle]
        return (
            self.program(name).loop(key) if isinstance(key, Var) else self.program(name).block(key)
        )

    def get_sref(self, stmt: SBlock | For) -> StmtSRef | None:
        """Where a block or a loop of the module stands."""
        functions = self._module.definitions.items()
        programs = (self.program(name) for name, each in functions if isinstance(each, PrimFunc))
        sites = (s for each in programs for s in each.sites if isinstance(s, BlockSite | LoopSite))
        return next((sref for sref in map(StmtSRef, sites) if sref.stmt is stmt), None)

    def forget(self, handle: Handle) -> None:
        self._handles.pop(handle, None)

    def find(self, name: str, func_name: str | None) -> SBlockRV:
        func_name = func_name or self.working_on
        blocks = [site for site in self.program(func_name).sites if isinstance(site, BlockSite)]
        found = [block for block in blocks if block.name == name]
        if len(found) != 1:
            message = f"{func_name} has {len(found) or 'no'} blocks called {name!r}"
            hint = None if found else did_you_mean(name, (block.name for block in blocks))
            raise ScheduleError("unknown-block", message, hint)
        assert func_name is not None
        self._handles[handle := SBlockRV()] = func_name, found[0].name
        self.record("get_sblock", (name, func_name), [handle])
        return handle

    def record(self, method: str, arguments: Sequence[object], outputs: Sequence[Handle]) -> None:
        self.trace.append(_BY_METHOD[method].instruction(arguments, outputs))

    def take(self, method: str, step: Callable[..., object], *arguments: object) -> list[Handle]:
        """Call `step` with a site for each handle, and give a handle for each loop or block that
        it returns. If it raises, nothing has changed."""
        names: set[str] = set()

        def resolved(value: object) -> object:
            if isinstance(value, SBlockRV | LoopRV):
                site = self.site(value)
                names.add(self._handles[value][0])
                return site
            return [*map(resolved, value)] if isinstance(value, list) else value

        sites = [*map(resolved, arguments)]
        if len(names) != 1:
            raise refusal(f"{method} needs loops or blocks, all of one function")
        program = self.program(name := names.pop())
        before = program.func
        with program.all_or_nothing():
            result = step(*sites)
            if program.func is not before:
                _require_well_formed(method, before, program.func)
        if program.func is not before:
            self._module[name] = program.func
        outputs: list[Handle] = []
        for key in result if isinstance(result, list) else [] if result is None else [result]:
            assert isinstance(key, Var | str)
            outputs.append(LoopRV() if isinstance(key, Var) else SBlockRV())
            self._handles[outputs[-1]] = name, key
        self.record(method, arguments, outputs)
        return outputs


def _require_well_formed(method: str, before: PrimFunc, after: PrimFunc) -> None:
    """A block that uses a loop's variable directly, for one, cannot leave that loop."""
    try:
        verify(after)
    except IRError as error:
        if is_well_formed(before):
            raise refusal(f"after {method}, {error.message}") from None
