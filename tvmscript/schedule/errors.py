"""How a step is refused."""

from __future__ import annotations

from tvmscript.ir.errors import IRError


class ScheduleError(IRError):
    """A step does not apply, or would change what the function computes."""


def refusal(message: str, hint: str | None = None) -> ScheduleError:
    return ScheduleError("illegal-schedule", message, hint)
