"""Blocks are completed with their regions and a root."""

import textwrap

import pytest

from tvmscript import ScriptError
from tvmscript.ir import tir
from tvmscript.script import from_source

HEADER = (
    '@T.prim_func(s_tir=True)\ndef f(A: T.Buffer((16, 16), "int32"), B: T.Buffer(16, "int32")):\n'
)


def function(body):
    return from_source(HEADER + textwrap.indent(body, "    "))


@pytest.mark.parametrize(
    ("body", "reads", "writes"),
    [
        ("B[v] = A[v, 1]", "A[v, 1]", "B[v]"),
        ("B[v] += A[v, 1]", "B[v], A[v, 1]", "B[v]"),
        ("with T.init():\n    B[v] = 0\nB[v] += A[v, 1]", "A[v, 1]", "B[v]"),
        ("B[v] = A[v, 1] + A[v + 1, 4]", "A[v:v + 2, 1:5]", "B[v]"),
        (
            "for i in range(2, 6):\n    B[9 - i] = A[v * 4 + i, i // 2]",
            "A[v * 4 + 2:v * 4 + 2 + 4, 1:3]",
            "B[4:8]",
        ),
        (
            "for i in range(8):\n    if i < 3:\n        B[i] = 0\n"
            "    else:\n        A[i, i % 2] = 0",
            "",
            "B[0:3], A[3:8, 0:2]",
        ),
        ("for i in range(8):\n    A[v, i] = B[i - 1] if 1 <= i < 5 else 0", "B[0:4]", "A[v, 0:8]"),
        ("for i in range(4):\n    A[B[i], 0] = 0", "B[0:4]", "A[0:16, 0]"),
        ("k: T.let = v + 1\nB[k] = 0", "", "B[v + 1]"),
        ("k = v + 1\nB[k] = 0", "", "B[0:16]"),
        ("B[4:12:2] = 0", "", "B[4:11]"),
        ("C = T.sblock_alloc_buffer(4)\nC[0] = B[0]", "B[0]", ""),
        ("C = T.match_buffer(A[v, 4:8], 4, 'int32')\nC[1] = 0", "", "A[v, 5]"),
        ("T.call_extern('int32', 'f', B.data)", "B[0:16]", "B[0:16]"),
        ("T.reads(A[v, :], A[0, :2])\nB[v] = 0", "A[v, 0:16], A[0, 0:2]", "B[v]"),
        (
            "for i in range(3):\n    with T.sblock():\n        w = T.axis.S(3, i)\n"
            "        B[v * 3 + w] = 0",
            "",
            "B[v * 3:v * 3 + 3]",
        ),
    ],
)
def test_omitted_regions_are_inferred(body, reads, writes):
    inside = textwrap.indent(f"v = T.axis.remap('S', [o])\n{body}", "        ")
    lines = function(f"for o in range(4):\n    with T.sblock():\n{inside}").script().splitlines()
    stated = [line.strip() for line in lines if "T.reads" in line or "T.writes" in line]
    assert stated[:2] == [f"T.reads({reads})", f"T.writes({writes})"]


@pytest.mark.parametrize(
    ("body", "root"),
    [
        ("B[0] = 1", None),
        ("C = T.sblock_alloc_buffer(4)", "root"),
        ("with T.sblock('only'):\n    B[0] = 1", "only"),
        ("with T.sblock('b'):\n    v = T.axis.S(1, 0)\n    B[v] = 1", "root"),
        ("with T.sblock('a'):\n    B[0] = 1\nwith T.sblock('b'):\n    B[1] = 1", "root"),
    ],
)
def test_the_root_block(body, root):
    top = function(body).body
    assert (top.block.name_hint if isinstance(top, tir.SBlockRealize) else None) == root
    assert root is None or top.block.reads == top.block.writes == ()


@pytest.mark.parametrize(
    ("region", "shape"), [("1:4, 2", "(3,)"), ("0:2, 1:4", "(3,)"), ("0:2, 1:4", "(2, 5)")]
)
def test_a_matched_buffer_must_have_the_shape_of_its_region(region, shape):
    body = f'with T.sblock("b"):\n    S = T.match_buffer(A[{region}], {shape}, "int32")\n'
    with pytest.raises(ScriptError, match="this buffer has the shape"):
        function(body + "    T.evaluate(0)")
