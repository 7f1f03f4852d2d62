"""When the server collects cycles.

One pass of the collector over the reading of a long file stops every thread for longer than a key
stroke may take. So it is switched off, a reading undoes its own cycles when it is dropped, and the
few that remain are collected once the user pauses.
"""

from __future__ import annotations

import asyncio
import gc

_IDLE = 2.0  # Seconds.
_MOST_POSTPONED = 500


class Collector:
    def __init__(self) -> None:
        self._timer: asyncio.TimerHandle | None = None
        self._postponed = 0

    def take_over(self) -> None:
        gc.freeze()  # What was imported stays for good.
        gc.disable()

    def postpone(self) -> None:
        """Collect after the next pause, or now if there has long been none."""
        if self._timer:
            self._timer.cancel()
        self._postponed += 1
        delay = _IDLE if self._postponed < _MOST_POSTPONED else 0
        self._timer = asyncio.get_running_loop().call_later(delay, self._collect)

    def _collect(self) -> None:
        self._postponed = 0
        gc.collect()
