"""PrimFuncs as people write them run on every target, and are raised only where that is safe."""

import textwrap

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

import tvmscript
from tvmscript import te
from tvmscript.ir.tir import SBlock
from tvmscript.ir.traversal import walk
from tvmscript.te.raising import tensors_of
from tvmscript.tir.unblock import without_blocks

X = np.arange(24, dtype="float32").reshape(4, 6) % 7 - 2
SIGNATURE = 'A: T.Buffer((4, 6), "float32"), B: T.Buffer({}, "float32")'


def function(body, shape=(4, 6)):
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    text = f"@T.prim_func(s_tir=True)\ndef main({SIGNATURE.format(shape)}):\n{lines}\n"
    return tvmscript.script.from_source(text)


def raised(func):
    a, b = func.params
    return tensors_of(func, [te.placeholder(a.shape, name="A"), (b.shape, b.dtype)])


def reduction(init, update):
    return f"""
        for i, k in T.grid(4, 6):
            with T.sblock("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = {init}
                B[vi] = {update}
        """


# The body, what it leaves in B (which starts as zeros), and whether it is a tensor expression.
PROGRAMS = {
    "plain loops": (
        "for j, i in T.grid(6, 4):\n    B[i, j] = A[i, 5 - j] + i",
        X[:, ::-1] + np.arange(4, dtype="f")[:, None],
        True,
    ),
    "sum from a value": (reduction("A[vi, 0]", "A[vi, vk] + B[vi]"), X.sum(1) + X[:, 0], True),
    "max from a literal": (
        reduction("3.5", "T.max(B[vi], A[vi, vk] - 1)"),
        np.maximum(X.max(1) - 1, 3.5),
        True,
    ),
    "a fold in order": (
        reduction("0.0", "B[vi] * 2 + A[vi, vk]"),
        X @ 2 ** np.arange(6, dtype="f")[::-1],
        False,
    ),
    "guarded load": (
        "for i, j in T.grid(4, 6):\n    B[i, j] = T.if_then_else(j >= 2, A[i, j - 2], 0.0)",
        np.pad(X[:, :4], ((0, 0), (2, 0))),
        True,
    ),
    "part of the output": (
        "for i, j in T.grid(4, 5):\n    B[i, j] = A[i, j]",
        X * (np.arange(6) < 5),
        False,
    ),
    "diagonal": ("for i in range(4):\n    B[i, i] = 1.0", np.eye(4, 6, dtype="f"), False),
    "adds to the output": ("for i, j in T.grid(4, 6):\n    B[i, j] += A[i, j]", X, False),
    "scan": (
        """
        for i in T.parallel(4):
            B[i, 0] = A[i, 0]
            for j in range(1, 6):
                B[i, j] = B[i, j - 1] + A[i, j]
        """,
        X.cumsum(1),
        False,
    ),
    "triangle with a scalar": (
        """
        for i in range(4):
            total: T.float32 = 0.0
            for j in range(i + 1):
                total = total + A[i, j]
            B[i] = total
        """,
        np.tril(X).sum(1),
        False,
    ),
    "while of many lengths": (
        """
        for i, j in T.grid(4, 6):
            left: T.float32 = A[i, j]
            while left > 0:
                left = left - 2
            B[i, j] = left
        """,
        np.where(X > 0, -(X % 2), X),
        False,
    ),
    "step, break and continue": (
        """
        for i in range(4):
            for j in range(0, 6, 2):
                if i == 1:
                    continue
                if j > i:
                    break
                B[i, j] = 1.0
        """,
        np.float32([[1, 0, 0, 0, 0, 0], [0] * 6, [1, 0, 1, 0, 0, 0], [1, 0, 1, 0, 0, 0]]),
        False,
    ),
    "histogram": (
        'for i, j in T.grid(4, 6):\n    B[T.Cast("int32", A[i, j]) + 2] += 1.0',
        np.bincount(X.astype(int).ravel() + 2).astype("f"),
        False,
    ),
    "vectors": (
        """
        for i, j in T.grid(4, 3):
            B[i, T.Ramp(j * 2, 1, 2)] = A[i, T.Ramp(j, 3, 2)] * T.Broadcast(2.0, 2)
        """,
        X[:, [0, 3, 1, 4, 2, 5]] * 2,
        False,
    ),
    "a view that overlaps": (
        """
        flat = T.decl_buffer((24,), "float32", data=B.data)
        B[0, 0] = 1.0
        for i in range(23):
            flat[i + 1] = B[i // 6, i % 6] + 1
        """,
        np.arange(1, 25, dtype="f").reshape(4, 6),
        False,
    ),
    "matched regions": (
        """
        for i in range(2):
            with T.sblock("tile"):
                vi = T.axis.spatial(2, i)
                tile = T.match_buffer(A[vi * 2 : vi * 2 + 2, 1:4], (2, 3), offset_factor=1)
                with T.sblock("row"):
                    row = T.match_buffer(tile[1, 1:3], (2,), offset_factor=1)
                    B[vi] = row[1] + T.Cast("float32", row.elem_offset)
        """,
        np.float32([X[1, 3] + 8, X[3, 3] + 20]),
        False,
    ),
    "threads": (
        """
        for i in T.thread_binding(4, "blockIdx.x"):
            for j in T.thread_binding(6, "threadIdx.x"):
                B[i, j] = T.call_extern("float32", "roundf", A[i, j] * 0.5)
        """,
        np.trunc(X / 2 + np.sign(X) / 2),
        False,
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_compute_what_they_say(name, target):
    body, wanted, _ = PROGRAMS[name]
    found = np.zeros_like(wanted)
    compiled(function(body, wanted.shape), target)(X, found)
    assert_same(found, wanted)


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_tensor_expressions_are_raised(name):
    body, wanted, is_tensor_expression = PROGRAMS[name]
    func = function(body, wanted.shape)
    assert (raised(func) is not None) == is_tensor_expression
    plain = without_blocks(func)
    assert plain.params == func.params
    assert not any(isinstance(part, SBlock) for part in walk(plain))


@pytest.mark.parametrize(
    ("condition", "is_border"),
    [
        ("1 <= j and j < 7", True),
        ("2 <= j and j < 7", False),
        ("1 <= j and j < 7 and i > 0", False),
    ],
)
def test_a_constant_border_is_raised_as_a_pad(condition, is_border):
    body = f"for i, j in T.grid(4, 9):\n    B[i, j] = T.if_then_else({condition}, A[i, j - 1], 5.0)"
    (result,) = raised(function(body, (4, 9)))
    assert result.op.attrs.get("border", ())[:2] == (((0, 1), (0, 2)) if is_border else ())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "body",
    [
        "for i, j in T.grid(4, 6):\n    B[i, j] = A[i, j + 1]",
        "for i, j in T.grid(4, 6):\n    B[i, j] = A[i - 1, j]",
        "for i, j in T.grid(4, 6):\n    B[i, j] = T.if_then_else(j > 0, A[i, j - 2], 0.0)",
        'for i, j in T.grid(4, 6):\n    B[i, j] = A[T.Cast("int32", A[i, j]), j]',
        "for i in T.parallel(5):\n    B[i, 0] = 1.0",
    ],
)
def test_an_access_out_of_range_is_an_error(body, target):
    with pytest.raises(IndexError):
        compiled(function(body), target)(X, np.zeros_like(X))


COPY = "for i, j in T.grid(4, 6):\n    B[i, j] = A[i, j]"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("args", "error", "culprit"),
    [
        ((X, X.astype("int32")), TypeError, "B"),
        ((X[:3], X.copy()), ValueError, "A"),
        ((X, 1.5), TypeError, "B"),
        ((X, np.broadcast_to(X, X.shape)), ValueError, "read-only"),
    ],
)
def test_a_wrong_argument_is_named(args, error, culprit, target):
    with pytest.raises(error, match=culprit):
        compiled(function(COPY), target)(*args)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", ["range", "T.parallel"])
def test_strided_arguments_are_read_and_written(kind, target):
    func = function(f"for i in {kind}(4):\n    for j in range(6):\n        B[i, j] = A[i, j]")
    whole = np.zeros((6, 8), "float32")
    compiled(func, target)(X[::-1], whole.T[::2])
    assert_same(whole.T[::2], X[::-1])
    assert not whole.T[1::2].any()


def test_arguments_that_overlap_see_each_write():
    both = X.copy()
    compiled(function("for i, j in T.grid(4, 6):\n    B[i, j] = A[0, j] * 2"), "numpy")(both, both)
    assert_same(both, X[0] * np.float32([[2], [4], [4], [4]]))


CALLS = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def square(x: T.int32) -> T.int32:
        return x * x

    @T.prim_func(private=True)
    def fill(data: T.handle("int32"), value: T.int32):
        out = T.decl_buffer((1,), "int32", data=data)
        out[0] = value

    @T.prim_func
    def main(a: T.handle, limit: T.int32) -> T.int32:
        n = T.int32()
        A = T.match_buffer(a, (n,), "int32")
        assert limit > 0, "the limit must be positive"
        for i in range(n):
            if i == limit:
                return i
            Module.fill(T.address_of(A[i]), Module.square(i))
        T.call_packed("tests.negate", A)
        return -1
"""


@pytest.mark.parametrize("target", TARGETS)
def test_calls_returns_and_assertions(target):
    tvmscript.register_global_func("tests.negate", lambda a: a.copyfrom(-a.numpy()) and None, True)
    main, found = compiled(CALLS, target), np.zeros(4, "int32")
    assert main(found, 3) == 3 and found.tolist() == [0, 1, 4, 0]
    assert main(found, 9) == -1 and found.tolist() == [0, -1, -4, -9]
    with pytest.raises(RuntimeError, match="must be positive"):
        main(found, 0)
