"""Schedules: steps that change how a PrimFunc computes, but not what. A family to a file."""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes

if TYPE_CHECKING:
    from tvmscript.schedule.errors import ScheduleError
    from tvmscript.schedule.instruction import Instruction, InstructionKind, LoopRV, SBlockRV
    from tvmscript.schedule.schedule import Schedule
    from tvmscript.schedule.state import ScheduleDebugMask, ScheduleState, StmtSRef
    from tvmscript.schedule.tensorizing import TensorIntrin
    from tvmscript.schedule.trace import Trace

__getattr__ = late_attributes(
    __name__,
    {
        "ir.core": "ExprRV=Expr",
        "schedule.errors": "ScheduleError",
        "schedule.instruction": "BlockRV=SBlockRV Instruction InstructionKind LoopRV SBlockRV",
        "schedule.schedule": "Schedule",
        "schedule.state": "ScheduleDebugMask ScheduleState StmtSRef",
        "schedule.tensorizing": "TensorIntrin",
        "schedule.trace": "Trace",
    },
)
