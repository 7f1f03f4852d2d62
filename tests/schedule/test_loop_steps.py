"""The loop transformations keep results, or are refused."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from results import TARGETS, assert_same, compiled

import tvmscript
from tvmscript import s_tir, te
from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source

LEFT, RIGHT = (np.float32(np.arange(n * m).reshape(n, m) % 7) for n, m in ((5, 6), (6, 4)))


def matmul(rows=5):
    a, b = te.placeholder((rows, 6), name="A"), te.placeholder((6, 4), name="B")
    k = te.reduce_axis((0, 6), "k")
    return a, b, te.compute((rows, 4), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")


def assert_multiplies(function):
    found = np.full((5, 4), np.nan, "float32")
    function(LEFT, RIGHT, found)
    assert_same(found, LEFT @ RIGHT)


def stencil(value):
    return s_tir.Schedule(from_source(f"""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((9, 9), "float32")):
    for i, j in T.grid(7, 7):
        with T.sblock("A"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj + 1] = {value}
"""))  # fmt: skip


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [5, te.var("n")], ids=["fixed", "symbolic"])
def test_a_tiled_matmul(rows, target):
    schedule = s_tir.Schedule(te.create_prim_func(matmul(rows)))
    i, j, k = schedule.get_loops(schedule.get_sblock("C"))
    (i0, i1), (j0, j1) = schedule.split(i, [None, 3]), schedule.split(j, [2, None])
    k0, k1 = schedule.split(k, [None, 4])
    schedule.reorder(i0, j0, k1, k0, i1, j1)
    outer, _ = schedule.split(schedule.fuse(i0, j0), [None, 3])
    schedule.parallel(outer)
    schedule.unroll(k0)
    schedule.vectorize(j1)
    text = schedule.mod.script()
    assert all(word in text for word in ("T.parallel", "T.unroll(2)", "T.vectorized(2)", "T.where"))
    assert_structural_equal(schedule.mod, from_source(text))
    assert_multiplies(compiled(schedule.mod, target))


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_steps_that_are_accepted_keep_the_result(data):
    schedule = s_tir.Schedule(te.create_prim_func(matmul()))
    for step in data.draw(
        st.lists(st.sampled_from(["split", "fuse", "reorder", "parallel"]), max_size=5)
    ):
        loops = schedule.get_loops("C")
        at = data.draw(st.integers(0, len(loops) - 1))
        arguments = {
            "split": [loops[at], [None, data.draw(st.integers(1, 4))]],
            "fuse": loops[at : at + 2],
            "reorder": data.draw(st.permutations(loops)),
            "parallel": [loops[at]],
        }
        before = schedule.mod
        try:
            getattr(schedule, step)(*arguments[step])
        except s_tir.ScheduleError:
            assert_structural_equal(schedule.mod, before)
    assert_multiplies(compiled(schedule.mod, "numpy"))


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda s, i, j, k: s.parallel(k), "reduction"),
        (lambda s, i, j, k: s.vectorize(s.fuse(j, k)), "reduction"),
        (lambda s, i, j, k: s.bind(k, "blockIdx.x"), "reduction"),
        (lambda s, i, j, k: s.bind(i, "thread.x"), "not a thread axis"),
        (lambda s, i, j, k: s.fuse(i, k), "directly"),
        (lambda s, i, j, k: s.split(i, [2, 2]), "do not cover"),
        (lambda s, i, j, k: s.split(i, [None, None]), "at most one"),
        (lambda s, i, j, k: s.split(i, [None, 0]), "positive"),
        (lambda s, i, j, k: s.reorder(i, i), "twice"),
        (lambda s, i, j, k: (s.fuse(i, j), s.unroll(i)), "replaced"),
        (lambda s, i, j, k: s.get_sblock("D"), "no blocks called"),
        (lambda s, i, j, k: s.sample_perfect_tile, "leaves out sampling"),
    ],
)
def test_illegal_steps_are_refused(step, reason):
    schedule = s_tir.Schedule(te.create_prim_func(matmul()))
    with pytest.raises(s_tir.ScheduleError, match=reason):
        step(schedule, *schedule.get_loops("C"))


@pytest.mark.parametrize(
    ("value", "legal"),
    [
        ("A[vi + 1, vj + 1] * 2", {"outer", "inner", "swap"}),
        ("A[vi + 1, vj]", {"outer", "swap"}),
        ("A[vi, vj + 1]", {"inner", "swap"}),
        ("A[vi, vj + 2]", {"inner"}),
        ("A[vj + 1, vi + 1]", set()),
    ],
)
def test_carried_dependences_are_found(value, legal):
    steps = {
        "outer": lambda s, i, j: s.parallel(i),
        "inner": lambda s, i, j: s.parallel(j),
        "swap": lambda s, i, j: s.reorder(j, i),
    }
    for name, step in steps.items():
        schedule = stencil(value)
        if name in legal:
            step(schedule, *schedule.get_loops("A"))
        else:
            with pytest.raises(s_tir.ScheduleError):
                step(schedule, *schedule.get_loops("A"))


@pytest.mark.parametrize("target", TARGETS)
def test_the_older_schedules_build(target):
    a, b, c = matmul(te.var("n"))
    schedule = te.create_schedule(c.op)
    rows, columns, *inner = schedule[c].tile(*c.op.axis, 2, 3)
    schedule[c].reorder(c.op.reduce_axis[0], *inner)
    schedule[c].bind(rows, te.thread_axis("blockIdx.x"))
    schedule[c].bind(columns, te.thread_axis("threadIdx.x"))
    assert 'thread="blockIdx.x"' in tvmscript.lower(schedule, [a, b, c], simple_mode=True).script()
    built = tvmscript.build(schedule, [a, b, c], target, name="product")
    assert_multiplies(built)
    assert_multiplies(built["product"])
