"""A structural diff: what changed between two modules, whatever their names, layout and release."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple
from zlib import crc32

from tvmscript.ir import structural_equal, structural_hash
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.data import TensorData
from tvmscript.ir.errors import Span
from tvmscript.ir.late import np
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import collector_paused
from tvmscript.printer.alignment import aligned, gaps
from tvmscript.tools import notebook_display
from tvmscript.tools.diff_listing import Line, Listing
from tvmscript.tools.diff_statements import Statements
from tvmscript.tools.functions import Definition, as_module

_NEARBY = 8  # Within this many lines, a use is identified by its distance from the binding.
_CHUNK = 1 << 20


class Change(NamedTuple):
    """Lines that were removed, added or replaced. `function` is "" for the module's own.

    `notes` say how far weights differ, and which later lines now read from the changed ones.
    """

    function: str
    old: list[str]
    new: list[str]
    notes: list[str]
    after: str | None = None  # The line before, which is the same on both sides.
    old_span: Span | None = None
    new_span: Span | None = None
    is_weights_only: bool = False

    def lines(self, definition: str = "") -> list[str]:
        """As the command shows it. The first character of each line tells its kind."""
        spans = zip("-+", (self.old_span, self.new_span))
        places = [f"{sign}{_line_number(span)}" for sign, span in spans if span]
        title = ".".join(dict.fromkeys(filter(None, (definition, self.function))))
        return [
            " ".join(["@@", title, *places, "@@"]),
            *([f" {self.after}"] if self.after else ()),
            *(f"-{line}" for line in self.old if not self.is_weights_only),
            *(f"{'~' if self.is_weights_only else '+'}{line}" for line in self.new),
            *(f"? {note}" for note in self.notes),
        ]


class Changes(list[Change]):
    def _repr_html_(self) -> str:
        """Jupyter calls this."""
        lines = [line for change in self for line in change.lines()]
        return notebook_display.diff_lines(lines or ["no changes"])


@lru_cache(maxsize=2)
def _line_ends(text: str) -> list[int]:
    return [found.start() for found in re.finditer("\n", text)]


def _line_number(span: Span) -> int:
    """`span.line` reads the whole text each time, and there may be as many changes as lines."""
    return bisect_left(_line_ends(span.source.text), span.start) + span.source.first_line


def diff(old: Definition, new: Definition) -> Changes:
    """The changes that lead from one module or function to another."""
    if not isinstance(old, IRModule) and not isinstance(new, IRModule):
        name = new.attrs.get("global_symbol", "main")
        old, new = IRModule({name: _renamed(old, name)}), IRModule({name: new})
    old, new = as_module(old), as_module(new)
    if structural_equal(old, new):
        return Changes()
    with collector_paused():
        left, right = Listing(old), Listing(new)
        changes = Changes()
        for name in sorted(left.functions.keys() | right.functions.keys()):
            if name in old and name in new and structural_equal(old[name], new[name]):
                continue
            if name in left.functions and name in right.functions:
                changes += _Comparison(name, left, right).changes()
            else:
                changes.append(Change(name, _outline(left, name), _outline(right, name), []))
    return changes


def paired(
    old: Mapping[str, Definition], new: Mapping[str, Definition]
) -> Iterator[tuple[str, str]]:
    """The keys of the definitions of two files that are to be compared. "" is for no partner.

    Definitions pair up by name. Those that share a name are aligned by their structural hashes,
    so one extra dump in a log of passes shows as one change.
    """
    groups: dict[str, tuple[list[str], list[str]]] = {}
    is_renamed = all(len({key.partition("#")[0] for key in side}) == 1 for side in (old, new))
    for at, side in enumerate((old, new)):
        for key in side:
            groups.setdefault("" if is_renamed else key.partition("#")[0], ([], []))[at].append(key)
    for before, after in groups.values():
        if len(before) == len(after):
            yield from zip(before, after)
            continue
        left = [structural_hash(old[key]) for key in before]
        right = [structural_hash(new[key]) for key in after]
        for _, a, a_end, b, b_end in SequenceMatcher(None, left, right, False).get_opcodes():
            yield from zip_longest(before[a:a_end], after[b:b_end], fillvalue="")


def _renamed(function: BaseFunc, name: str) -> BaseFunc:
    is_public = "global_symbol" in function.attrs
    return function.with_attr("global_symbol", name) if is_public else function


def _outline(listing: Listing, name: str) -> list[str]:
    if name not in listing.functions:
        return []
    params, lines = listing.functions[name]
    listed = ", ".join(listing.shown(line).strip() for line in params)
    return [listing.shown(lines[0]), f"def {name}({listed}): ...  # {len(lines) - 2} lines"]


class _Side:
    """One version of a function."""

    def __init__(self, listing: Listing, name: str) -> None:
        self.listing, self.holes = listing, listing.holes
        self.params, self.body = listing.functions[name]
        self.first: dict[int, Line] = {}  # The line that introduces each hole.
        for line in (*self.params, *self.body):
            for hole in line.holes:
                self.first.setdefault(hole, line)
        self.statements = Statements(listing, self.body)
        self._position = {id(line): at for at, line in enumerate((*self.params, *self.body))}

    def whole(self, lines: list[Line]) -> list[Line]:
        """The statements that `lines` are part of, in order."""
        found = {self._position[id(line)]: line for line in map(self.statements.of, lines)}
        return [found[at] for at in sorted(found)]

    def shown(self, line: Line) -> str:
        return self.statements.shown(self.statements.of(line))

    def introduced(self, line: Line) -> list[int]:
        fresh = (hole for hole in line.holes if self.first[hole] is line)
        return list(dict.fromkeys(hole for hole in fresh if self.holes[hole].data is None))

    def parameter_keys(self) -> list[Sequence[Hashable]]:
        names = [self.holes[line.holes[0]].text for line in self.params]
        templates = list(map(self.listing.template, self.params))
        return [list(zip(names, templates)), names, templates]

    def body_keys(self, known: dict[int, int]) -> list[Sequence[Hashable]]:
        """Layers repeat, so lines are matched first by their text and their operands' origins."""
        templates = list(map(self.listing.template, self.body))
        position = {id(line): at for at, line in enumerate(self.body)}

        def origin(hole: int, at: int) -> Hashable:
            if (data := self.holes[hole].data) is not None:
                return crc32(data.raw[:4096])
            bound_at = position.get(id(self.first[hole]))
            if bound_at is None:
                return "parameter", known.get(hole)
            return at - bound_at if at - bound_at <= _NEARBY else templates[bound_at]

        uses = [[origin(hole, at) for hole in line.holes] for at, line in enumerate(self.body)]
        heads = ["".join(line.pieces).partition("(")[0] for line in self.body]
        return [[(t, *use) for t, use in zip(templates, uses)], templates, heads]

    def span(self, lines: list[Line]) -> Span | None:
        parts = (part for line in lines for part in (line, *self.statements.parts(line)))
        bindings = (self.holes[hole].binding for line in parts for hole in self.introduced(line))
        return next((binding.span for binding in bindings if binding is not None), None)


class _Hunk(NamedTuple):
    gone: list[Line]
    come: list[Line]
    notes: list[str]
    # Later lines that now read from this hunk: each with its old variable and its new one.
    readers: list[tuple[Line, int, int]]
    after: Line | None


class _Comparison:
    def __init__(self, name: str, left: Listing, right: Listing) -> None:
        self.name, self.old, self.new = name, _Side(left, name), _Side(right, name)
        self.partner: dict[int, int] = {}  # The new variable for each old one.
        self.twin: dict[int, Line] = {}  # The line on the other side, by `id`, for both sides.
        self.reweighted: set[int] = set()  # The lines in which only constants differ, by `id`.
        self.hunks: list[_Hunk] = []
        # The hunk that removed an old variable, or added a new one.
        self.removed: dict[int, _Hunk] = {}
        self.added: dict[int, _Hunk] = {}
        old, new = self.old, self.new
        self._compare(old.params, new.params, old.parameter_keys(), new.parameter_keys())
        same = {hole: hole for hole in self.partner.values()}
        self._compare(old.body, new.body, old.body_keys(self.partner), new.body_keys(same))

    def _compare(self, old: list[Line], new: list[Line], *keys: list[Sequence[Hashable]]) -> None:
        pairs = aligned(*keys)
        hunk = _Hunk([], [], [], [], None)
        for at, (a, b) in enumerate(gaps(pairs, len(old), len(new))):
            if a or b:
                self._replace(old[a.start : a.stop], new[b.start : b.stop], hunk)
            after = None
            if at < len(pairs):
                before, now = old[a.stop], new[b.stop]
                self.twin[id(before)], self.twin[id(now)] = now, before
                self.partner.update(zip(self.old.introduced(before), self.new.introduced(now)))
                if self._differs(before, now, hunk.notes):
                    hunk.gone.append(before)
                    hunk.come.append(now)
                    continue
                after = now if self.new.statements.of(now) is now else hunk.after
            if hunk.gone or hunk.come:
                self.hunks.append(hunk)
            hunk = _Hunk([], [], [], [], after)

    def _replace(self, gone: list[Line], come: list[Line], hunk: _Hunk) -> None:
        """Pair the variables that the removed and the added lines bind, starting from the last."""
        hunk.gone.extend(gone)
        hunk.come.extend(come)
        before = [hole for line in gone for hole in self.old.introduced(line)]
        now = [hole for line in come for hole in self.new.introduced(line)]
        self.partner.update(zip(reversed(before), reversed(now)))
        self.removed.update(dict.fromkeys(before, hunk))
        self.added.update(dict.fromkeys(now, hunk))

    def _differs(self, before: Line, now: Line, notes: list[str]) -> bool:
        """Whether two aligned lines differ by more than using the result of an earlier change."""
        if self.old.listing.template(before) != self.new.listing.template(now):
            return True
        has_weights, has_operands, rewired = False, False, {}
        for a, b in zip(before.holes, now.holes):
            old, new = self.old.holes[a], self.new.holes[b]
            if old.data is not None and new.data is not None:
                if old.data != new.data:
                    notes.append(f"{new.text}: {_distance(old.data, new.data)}")
                    has_weights = True
            elif self.partner.get(a) != b:
                if cause := self.added.get(b, self.removed.get(a)):
                    rewired[a, b] = cause
                    continue
                has_operands = True
                if old.text == new.text:  # Or the two lines would look the same.
                    origin = self.new.shown(self.new.first[b]).strip()
                    notes.append(f"{new.text} is now the one from: {origin}")
        if has_weights and not has_operands:
            self.reweighted |= {id(before), id(now)}
        for (a, b), cause in () if has_weights or has_operands else rewired.items():
            cause.readers.append((now, a, b))
        return has_weights or has_operands

    def changes(self) -> list[Change]:
        """A change is shown as whole statements, so hunks within one statement are one change."""
        merged: list[_Hunk] = []
        for hunk in self.hunks:
            gone = self.old.whole([*hunk.gone, *self._twins(self.new.whole(hunk.come))])
            come = self.new.whole([*hunk.come, *self._twins(self.old.whole(hunk.gone))])
            hunk = hunk._replace(gone=gone, come=come)
            if merged and _lines_of(merged[-1]) & _lines_of(hunk):
                last = merged.pop()
                gone, come = self.old.whole(last.gone + gone), self.new.whole(last.come + come)
                hunk = _Hunk(
                    gone, come, last.notes + hunk.notes, last.readers + hunk.readers, last.after
                )
            merged.append(hunk)
        edited = {
            id(side.statements.of(line))
            for hunk in self.hunks
            for side, lines in ((self.old, hunk.gone), (self.new, hunk.come))
            for line in lines
            if id(line) not in self.reweighted
        }
        return [self._change(hunk, edited) for hunk in merged]

    def _twins(self, lines: list[Line]) -> list[Line]:
        return [self.twin[id(line)] for line in lines if id(line) in self.twin]

    def _change(self, hunk: _Hunk, edited: set[int]) -> Change:
        old, new, own = self.old, self.new, _lines_of(hunk)
        readers = [
            f"{new.holes[b].text} takes the place of {old.holes[a].text} in: "
            + new.shown(line).strip()
            for line, a, b in hunk.readers
            if id(new.statements.of(line)) not in own and old.holes[a].text != new.holes[b].text
        ]
        return Change(
            self.name,
            list(map(old.shown, hunk.gone)),
            list(map(new.shown, hunk.come)),
            [*hunk.notes, *readers],
            hunk.after and new.shown(hunk.after),
            old.span(hunk.gone),
            new.span(hunk.come),
            is_weights_only=not own & edited,
        )


def _lines_of(hunk: _Hunk) -> set[int]:
    return set(map(id, (*hunk.gone, *hunk.come)))


def _distance(old: TensorData, new: TensorData) -> str:
    """How far two constants of one type are apart. A NaN against a number is furthest."""
    count, largest, place = 0, -1.0, 0
    for start, a, b in _chunks(old, new):
        bits = f"V{a.itemsize}"
        changed = np.flatnonzero(a.view(bits) != b.view(bits))
        if changed.size:
            exact = np.float64 if old.dtype.is_float else np.longdouble
            with np.errstate(all="ignore"):
                sizes = np.abs(a[changed].astype(exact) - b[changed].astype(exact))
            at = int(sizes.argmax())
            if largest == largest and not sizes[at] <= largest:
                largest, place = float(sizes[at]), start + int(changed[at])
            count += changed.size
    index = [int(n) for n in np.unravel_index(place, old.shape)]
    values = " -> ".join(str(data.numpy().flat[place]) for data in (old, new))
    counts = f"{count:,} of {old.numpy().size:,} elements differ"
    return f"{counts}, by at most {largest:.6g} (at {index}: {values})"


def _chunks(old: TensorData, new: TensorData) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    a, b = old.numpy().reshape(-1), new.numpy().reshape(-1)
    for start in range(0, a.size, _CHUNK):
        yield start, a[start : start + _CHUNK], b[start : start + _CHUNK]
