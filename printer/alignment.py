"""Pairing the equal items of two sequences, in order and in about linear time."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

Pairs = list[tuple[int, int]]
Keys = Sequence[Hashable]
# A linked list of runs of matches: the earlier runs, where this one starts, and its length.
_Path: TypeAlias = "tuple[_Path, int, int, int] | None"
_EFFORT = 4_000_000  # About how many steps an exact search may take.


def aligned(left: Sequence[Keys], right: Sequence[Keys]) -> Pairs:
    """The positions that correspond. Each side has several lists of keys, from the most telling to
    the least; what one list leaves unpaired is tried with the next."""
    pairs: Pairs = []
    for old, new in zip(left, right):
        for match in (_common_ends, _unique_anchors, _fewest_edits):
            found = [
                (a.start + i, b.start + j)
                for a, b in gaps(pairs, len(old), len(new))
                if a and b
                for i, j in match(old[a.start : a.stop], new[b.start : b.stop])
            ]
            pairs = sorted(pairs + found)
    return pairs


def gaps(pairs: Pairs, left_length: int, right_length: int) -> Iterator[tuple[range, range]]:
    """What lies before each pair, and after the last."""
    i = j = 0
    for next_i, next_j in (*pairs, (left_length, right_length)):
        yield range(i, next_i), range(j, next_j)
        i, j = next_i + 1, next_j + 1


def _common_ends(a: Keys, b: Keys) -> Pairs:
    most = min(len(a), len(b))
    head = next((n for n in range(most) if a[n] != b[n]), most)
    tail = next((n for n in range(most - head) if a[~n] != b[~n]), most - head)
    return [(n, n) for n in range(head)] + [(len(a) + ~n, len(b) + ~n) for n in range(tail)]


def _unique_anchors(a: Keys, b: Keys) -> Pairs:
    """The longest run, in order, of the keys that each side has once: the patience method."""
    in_a, in_b = Counter(a), Counter(b)
    places = {key: j for j, key in enumerate(b) if in_a[key] == in_b[key] == 1}
    ends: list[int] = []
    runs: list[_Path] = [None]  # The best path of each length.
    for i, key in enumerate(a):
        if key in places:
            length = bisect_left(ends, places[key])
            ends[length : length + 1] = [places[key]]
            runs[length + 1 : length + 2] = [(runs[length], i, places[key], 1)]
    return _unlinked(runs[-1])


def _fewest_edits(a: Keys, b: Keys) -> Pairs:
    """Myers' search. After many edits it keeps its furthest path and starts afresh from there."""
    if set(a).isdisjoint(b):
        return []
    patience = max(_EFFORT // (len(a) + len(b)), 16)
    # By diagonal: how far along `a` a path has come, and its runs of matches.
    front: dict[int, tuple[int, _Path]] = {0: (0, None)}
    while True:
        for _ in range(patience):
            further: dict[int, tuple[int, _Path]] = {}
            for diagonal, (start, path) in front.items():
                i, j = start, start - diagonal
                while i < len(a) and j < len(b) and a[i] == b[j]:
                    i, j = i + 1, j + 1
                if i > start:
                    path = (path, start, start - diagonal, i - start)
                if i == len(a) and j == len(b):
                    return _unlinked(path)
                for step, is_open in ((1, i < len(a)), (-1, j < len(b))):
                    reach = i + (step > 0)
                    if is_open and reach > further.get(diagonal + step, (-1,))[0]:
                        further[diagonal + step] = reach, path
            front = further
        best = max(front, key=lambda diagonal: 2 * front[diagonal][0] - diagonal)
        front = {best: front[best]}


def _unlinked(path: _Path) -> Pairs:
    pairs = []
    while path is not None:
        path, i, j, length = path
        pairs += [(i + n, j + n) for n in range(length)]
    return pairs
