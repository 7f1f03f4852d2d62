"""An excerpt is short, and finds what a whole reading does."""

import asyncio
import gc
import re
from textwrap import indent

import numpy as np
import pytest
from commands import function
from hypothesis import given, settings
from hypothesis import strategies as st
from lsprotocol import types
from pygls.workspace import PositionCodec

from tvmscript import relax
from tvmscript.ir.traversal import collector_paused
from tvmscript.lsp import garbage
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.excerpts import Outline, excerpt
from tvmscript.lsp.stored_metadata import StoredMetadata
from tvmscript.lsp.texts import Text
from tvmscript.script import from_source

NEST = """\
    for i in range(4):
        with T.block("B"):
            v = T.axis.spatial(4, i)
            B[v] = T.exp(A[v]) * {}.0
"""
HEADER = '@T.prim_func\ndef k{}(A: T.Buffer((N,), "float32"), B: T.Buffer((4,), "float32")):\n'
KERNELS = "".join(HEADER.format(n) + NEST.format(n) for n in range(60))
CALLS = [f'v{n + 1} = R.call_tir(cls.k{n}, v{n}, R.Tensor((4,), "float32"))' for n in range(60)]
CHAIN = [f"    v{n + 1} = R.add(v{n}, R.exp(x))" for n in range(300)]
MAIN = function("cls = M", *CALLS, "return v60", params='v0: R.Tensor((4,), "float32")')
LONG = function(
    "with R.dataflow():", "    v0 = R.abs(x)", *CHAIN, "    R.output(v300)", "return v300",
    params='x: R.Tensor(("n", 3), "float32")',
)  # fmt: skip
TEXTS = {
    "functions": "N = 4\n" + KERNELS,
    "module": "N = 4\n@I.ir_module\nclass M:\n" + indent(KERNELS + MAIN, "    "),
    "nested": "def make():\n    N = 4\n" + indent(KERNELS, "    "),
    "one kernel": "N = 4\n" + HEADER.format(0) + "".join(map(NEST.format, range(90))),
    "one function": LONG,
}
OUTLINES = {}


def edited(text, row, start, end, typed):
    span = types.Range(types.Position(row, start), types.Position(row, end))
    return text.changed(types.TextDocumentContentChangePartial(span, typed))


def outline_of(kind):
    if kind not in OUTLINES:
        text = Text.of(TEXTS[kind], PositionCodec())
        OUTLINES[kind] = Outline(Analysis(text, text.lines, None, {}))
        assert OUTLINES[kind].analysis.diagnostics == []
    return OUTLINES[kind]


def errors(analysis):
    return {(analysis.row(each.span.start), each.code) for each in analysis.diagnostics}


def both_readings(outline, text):
    lines, fresh = excerpt(outline, text, text.lines, ())
    assert sum(map(bool, lines)) < len(lines) / 2
    quick = errors(Analysis(text, lines, None, {}, outline.analysis))
    whole = errors(Analysis(text, text.lines, None, {}))
    return [{each for each in found if each[0] in fresh} for found in (quick, whole)]


@pytest.mark.parametrize("kind", TEXTS)
@settings(max_examples=12, derandomize=True, deadline=None)
@given(data=st.data())
def test_an_excerpt_agrees_with_the_whole(kind, data):
    outline = outline_of(kind)
    lines = outline.analysis.lines
    row = data.draw(
        st.sampled_from([n for n, line in enumerate(lines) if "R.add" in line or "exp(A" in line])
    )
    word = data.draw(st.sampled_from(list(re.finditer(r"\w+", lines[row]))))
    typed = data.draw(st.sampled_from(["", "x", "v", "B", "(", "9", "tanh", "v1", "\n"]))
    quick, whole = both_readings(outline, edited(outline.analysis.text, row, *word.span(), typed))
    assert quick == whole


def test_a_changed_signature_is_checked_against_its_callers():
    outline = outline_of("module")
    row = next(n for n, line in enumerate(outline.analysis.lines) if "def k7(" in line)
    column = outline.analysis.lines[row].index("(N,)") + 1
    quick, whole = both_readings(
        outline, edited(outline.analysis.text, row, column, column + 1, "5")
    )
    assert quick == whole and [outline.analysis.lines[n].strip() for n, _ in quick] == [CALLS[7]]


def test_a_kernel_that_is_only_called_gives_only_its_signature():
    outline = outline_of("module")
    row = next(n for n, line in enumerate(outline.analysis.lines) if CALLS[30] in line)
    text = edited(outline.analysis.text, row, 8, 9, "w")
    code = "".join(excerpt(outline, text, text.lines, ()).lines)
    assert "def k30(" in code and "T.exp" not in code


def test_metadata_is_read_once():
    values = {"values": relax.const(np.ones((2, 3), "float32"))}
    dump = from_source(function("return x + values"), values).script(show_meta=True).split("\n")
    stored, first, second = StoredMetadata(None), list(dump), ["# Moved down.", *dump]
    (before,), (after,) = stored.take_out(first).values(), stored.take_out(second).values()
    assert before is after and len(first) == len(dump) and "nodes" not in "".join(first)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("ab\n\x0c", max_size=12), st.text("ab\n", max_size=4), st.data())
def test_an_edit_gives_the_editors_text(content, typed, data):
    start, end = sorted(data.draw(st.integers(0, len(content))) for _ in range(2))
    places = [content[:at].split("\n") for at in (start, end)]
    span = types.Range(*(types.Position(len(each) - 1, len(each[-1])) for each in places))
    old = Text.of(content, PositionCodec())
    new = old.changed(types.TextDocumentContentChangePartial(span, typed))
    assert "\n".join(new.lines) == content[:start] + typed + content[end:]
    for row, line in enumerate(new.lines):
        assert (origin := new.row_in(old, row)) is None or old.lines[origin] == line


@pytest.mark.parametrize("name", TEXTS)
def test_a_reading_is_freed_without_the_collector(name):
    text = Text.of(TEXTS[name], PositionCodec())
    Outline(Analysis(text, text.lines, None, {}))  # The first loads code.
    gc.collect()
    with collector_paused():
        Outline(Analysis(text, text.lines, None, {}))
        assert gc.collect() < 100


def test_cycles_are_collected_in_a_pause_and_even_without_one(monkeypatch):
    collections = []
    monkeypatch.setattr(garbage.gc, "collect", lambda: collections.append(1))

    async def count(idle, messages):
        monkeypatch.setattr(garbage, "_IDLE", idle)
        collector = garbage.Collector()
        collections.clear()
        for _ in range(messages):
            collector.postpone()
        await asyncio.sleep(0.02)
        return len(collections)

    assert [asyncio.run(count(*each)) for each in [(60, 3), (0.001, 3), (60, 500)]] == [0, 1, 1]
