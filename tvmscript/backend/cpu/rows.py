"""Stages that work on the same rows, such as a softmax's or a norm's, as one kernel.

All but the last of them then keep only the row at hand, which never leaves the first cache.
"""

from __future__ import annotations

from typing import Any

from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.loops import StageWriter, reduces_along_rows
from tvmscript.backend.indexing import estimate
from tvmscript.backend.kernel_builder import KernelBuilder, Window
from tvmscript.backend.rows import SharedRows
from tvmscript.backend.stages import Stage, extents, points
from tvmscript.backend.storage import Layouts
from tvmscript.ir.core import Var

_LONGEST_ROW = 1 << 16  # Elements. Longer rows are few, and better shared among threads.
_ELEMENTS_AT_ONCE = 4096
_MOST_ROWS = 8


class RowGroup(SharedRows):
    def admit(self, layouts: Layouts, stage: Stage, readers: list[Stage]) -> bool:
        """Take in `stage` if every member still has whole vectors within a row."""
        matched = self.matching_axes(stage, readers)
        rows = [loop for loop in self.rows if loop[0] in matched]
        for member, shared in (*self.shared.items(), (stage, matched)):
            own = {shared[var] for var, _ in rows}
            inner = [loop for loop in layouts.loops(member) if loop[0] not in own]
            if estimate(extent for _, extent in inner + member.over) > _LONGEST_ROW:
                return False
            is_vectorised = inner and inner[-1][0] is layouts.loops(member)[-1][0]
            is_one_number = not inner and not member.reducer and member is not self.root
            if not (is_vectorised or is_one_number or reduces_along_rows(layouts, member)):
                return False
        self.add(stage, matched)
        return True

    @property
    def rows_at_once(self) -> int:
        """Within a row each step waits for the one before, so short rows are best done together."""
        longest = max(estimate(extents(self.inner_loops(s) + s.over)) for s in self.members)
        return max(1, _ELEMENTS_AT_ONCE // max(longest, 1))

    def write_rows(
        self, b: KernelBuilder, point: dict[Var, Any], along: Var | None, window: Window
    ) -> None:
        """The rows at `point`, which has all of `rows` but `along`, and in `window` along that."""
        for stage in reversed(self.members):
            shared, tensor = self.shared[stage], stage.tensor
            if stage is not self.root:
                inner = {var for var, _ in self.inner_loops(stage)}
                kept = [at for at in b.layouts[tensor].order if stage.axes[at] in inner]
                b.keep_window(
                    tensor, None if along is None else stage.position(shared[along]), window, kept
                )
            with b.counting(window.count, "row") as offset:
                row = point if along is None else {**point, along: window.start + offset}
                fixed = {shared[var]: row[var] for var, _ in self.rows}
                StageWriter(b, stage, fixed, is_threaded=False).write()

    def write(self, b: KernelBuilder) -> None:
        work = sum(points(self.inner_loops(stage) + stage.over) for stage in self.members)
        count = min(self.rows_at_once, _MOST_ROWS)
        if self.rows and count > 2:
            *batch, (along, length) = self.rows
            with nests.windows(b, batch, length, count, work * count) as (point, window):
                self.write_rows(b, point, along, window)
        else:
            with nests.tasks(b, self.rows, work) as point:
                self.write_rows(b, point, None, Window(0, 1))
