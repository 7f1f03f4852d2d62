"""How many threads compiled code uses."""

from __future__ import annotations

import os
from collections.abc import Callable

from tvmscript.runtime.resources import usable_cores

_setters: dict[str, Callable[[int], None]] = {}
_chosen = 0  # With 0, `$OMP_NUM_THREADS`, or else the cores that we may use.


def set_num_threads(count: int) -> None:
    """Use `count` threads in all compiled modules from now on, or with 0 the default number."""
    global _chosen
    if not isinstance(count, int) or not 0 <= count <= 4096:
        raise ValueError(f"the number of threads is from 0 to 4096, not {count!r}")
    _chosen = count
    for setter in _setters.values():
        setter(count)


def num_threads() -> int:
    """The number of threads that a parallel loop runs on."""
    from_environment = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return _chosen or (int(from_environment) if from_environment.isdigit() else 0) or usable_cores()


def manage(library: str, setter: Callable[[int], None]) -> None:
    """Have a library that was just loaded follow `set_num_threads`."""
    _setters[library] = setter
    setter(_chosen)
