"""Planning one block of memory for the tensors that never leave a call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tvmscript.backend.c.values import Temporary
from tvmscript.backend.graph.indexing import estimate


def share_memory(tensors: Sequence[Temporary]) -> list[list[Temporary]]:
    """Groups of tensors that are never alive together, and so can have one part of the arena.

    A tensor takes the free part that fits it most closely, and of those the one freed last, which
    is the likeliest to be in a cache. If none is large enough, the largest grows.
    """
    parts: list[list[Temporary]] = []
    sizes: list[int] = []
    free: list[int] = []
    freed_at: defaultdict[int, list[int]] = defaultdict(list)
    now = 0
    for tensor in tensors:
        for time in range(now, tensor.birth):
            free += freed_at.pop(time, ())
        now, size = tensor.birth, estimate(tensor.dims) * tensor.dtype.itemsize
        if free:
            chosen = min(reversed(free), key=lambda at: (sizes[at] < size, abs(sizes[at] - size)))
            free.remove(chosen)
        else:
            chosen = len(parts)
            parts.append([])
            sizes.append(0)
        parts[chosen].append(tensor)
        sizes[chosen] = max(sizes[chosen], size)
        freed_at[tensor.death].append(chosen)
    return parts
