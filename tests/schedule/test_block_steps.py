"""The steps on blocks give the pinned IR and keep the values, or are refused."""

import json
import pickle
import random

import numpy as np
import pytest
import schedule_cases as cases

import tvmscript
from tvmscript import ir, s_tir, te
from tvmscript.s_tir.schedule import Instruction, InstructionKind, SBlockRV, Trace
from tvmscript.s_tir.schedule.testing import (
    assert_structural_equal_ignore_global_symbol,
    verify_trace_roundtrip,
)
from tvmscript.script import from_source


def function(workload, size=6):
    made = workload(lambda fixed=False: size)
    return from_source(made) if isinstance(made, str) else te.create_prim_func(made, "int32")


def scheduled(workload, steps, size=6):
    sch = s_tir.Schedule(function(workload, size), debug_mask="all")
    take(sch, steps)
    return sch


def take(sch, steps):
    for step in filter(None, steps.split("; ")):
        eval(f"sch.{step}", cases.names(sch))


def assert_same_values(sch, func, target="numpy"):
    found = cases.results(sch.mod["main"], target)
    np.testing.assert_allclose(found, cases.results(func), rtol=1e-4, atol=1e-5)


# TVM 0.27 gives the same IR for each of these.
PINNED = {
    "tiles": (
        cases.dense,
        "split(loop(0, 1), [None, 4]); reorder(loop(0, 1), loop(0, 0)); "
        "fuse(loop(0, 0), loop(0, 1)); reverse_compute_at('D', loop(0, 0)); "
        "parallel(loop(0, 0)); decompose_reduction('C', loop(0, 1))",
    ),
    "halo": (
        cases.pooling,
        "split(loop(1, 0), [None, 4]); compute_at('P', loop(1, 0)); "
        "cache_read('P', 0, 'local'); compute_at(block(0), loop(2, 0))",
    ),
    "inlined": (cases.chain, "compute_inline('B'); reverse_compute_inline('D')"),
    "shared": (
        cases.dense,
        "cache_write('C', 0, 'local'); bind(loop(0, 0), 'blockIdx.x'); "
        "bind(loop(0, 1), 'threadIdx.x'); reverse_compute_at(block(1), loop(0, 1)); "
        "cache_read('C', 1, 'shared'); compute_at(block(0), loop(1, 2)); "
        "storage_align(block(0), 0, 0, 8, 1); annotate(loop(1, 2), 'stages', [0, 1])",
    ),
    "partial_sums": (
        cases.norm,
        "fuse(loop(0, 1), loop(0, 2)); split(loop(0, 1), [None, 8]); rfactor(loop(0, 2), 0); "
        "bind(loop(1, 1), 'threadIdx.x'); set_scope(block(0), 0, 'local')",
    ),
    "tile_blocks": (
        cases.batch_matmul,
        "split(loop(0, 3), [None, 2]); reorder(loop(0, 3), loop(0, 2)); blockize(loop(0, 3)); "
        "add_unit_loop(block(0))",
    ),
    "layouts": (
        cases.dense,
        "transform_layout('C', ('write', 0), lambda i, j: (j // 4, i, j % 4), 0.0); "
        "transform_block_layout('D', lambda i, j: i * 6 + j)",
    ),
    "padded": (cases.dense, "pad_einsum('C', [4, 1, 8]); reindex('C', ('read', 1))"),
}


@pytest.mark.parametrize("name", PINNED)
def test_steps_give_the_pinned_ir_and_replay(name, golden):
    sch, func = scheduled(*PINNED[name]), function(PINNED[name][0])
    golden(f"schedules/{name}.txt", sch.mod["main"].script())
    assert_same_values(sch, func)
    verify_trace_roundtrip(sch, func)


@pytest.mark.parametrize("name", ["tiles", "halo"])
def test_scheduled_functions_compile(name):
    assert_same_values(scheduled(*PINNED[name]), function(PINNED[name][0]), "c")


@pytest.mark.parametrize("seed", range(40))
def test_random_steps_keep_the_values(seed):
    draw = random.Random(seed)
    func = from_source(cases.random_source(draw))
    sch = s_tir.Schedule(func, debug_mask="all")
    for _, line in filter(None, (cases.random_step(draw, sch) for _ in range(10))):
        before = sch.mod["main"]
        try:
            eval(line, cases.names(sch))
        except s_tir.ScheduleError:
            assert sch.mod["main"] is before
    assert_same_values(sch, func)


@pytest.mark.parametrize(
    ("workload", "before", "step", "reason"),
    [
        (cases.diamond, "", "compute_at('B', loop(1, 0))", "a consumer of"),
        (cases.dense, "", "compute_at('D', loop(0, 0))", "an output"),
        (cases.dense, "", "compute_at('C', loop(1, 0), index=3)", "from 0 to 0"),
        (cases.recurrence, "", "compute_at('B', loop(2, 0))", "overwrites A"),
        (cases.recurrence, "", "compute_inline('B')", "overwrites A"),
        (cases.recurrence, "", "cache_write('A', 0, 'local')", "reads A too"),
        (
            cases.softmax,
            "reverse_compute_at('E', loop(0, 0)); reverse_compute_at('S', loop(1, 1))",
            "reverse_compute_at('N', loop(1, 1))",
            "before it is finished",
        ),
        (cases.softmax, "compute_at('M', loop(1, 1))", "parallel(loop(1, 1))", "same element of M"),
        (cases.softmax, "parallel(loop(1, 1))", "compute_at('M', loop(1, 1))", "same element of M"),
        (
            cases.softmax,
            "compute_at('M', loop(1, 1))",
            "decompose_reduction('M', loop(0, 1))",
            "again",
        ),
        (cases.softmax, "", "pad_einsum('M', [1, 4])", "zeros along"),
        (
            cases.pooling,
            "cache_read('P', 0, 'local')",
            "reverse_compute_at('P', loop(0, 0))",
            "leaves out",
        ),
        (cases.pooling, "cache_read('P', 0, 'local')", "reverse_compute_inline('P')", "leaves out"),
        (cases.pooling, "", "reindex('P', ('read', 0))", "only a condition"),
        (cases.stencil, "", "reverse_compute_inline('C')", "exactly one element"),
        (cases.dense, "", "compute_inline('C')", "a reduction"),
        (cases.dense, "blockize(loop(0, 2))", "pad_einsum('C', [4])", "only a part of A"),
        (cases.recurrence, "split(loop(2, 1), [None, 3])", "pad_einsum('C', [1, 4])", "skips"),
        (cases.opaque, "", "compute_at('outer', loop(2, 0))", "where it is not defined"),
        (cases.dense, "", "cache_read('C', 0, 'nearby')", "not a storage scope"),
        (cases.dense, "", "annotate(block(0), 'note', print)", "an annotation is"),
        (cases.dense, "", "transform_block_layout('D', lambda i, j: (i + 1, j))", "same size"),
        (cases.dense, "", "transform_layout('C', 'C', lambda i, j: (i, j // 4, j % 4))", "pads C"),
        (
            cases.dense,
            "reorder(loop(0, 2), loop(0, 1))",
            "decompose_reduction('C', loop(0, 2))",
            "already reduces",
        ),
        (cases.dense, "", "rfactor(loop(0, 1), 0)", "just the reduction"),
        (cases.dense, "", "rfactor(loop(0, 2), 3)", "from -3 to 2"),
        (cases.dense, "", "set_scope('D', 0, 'local')", "a parameter"),
        (cases.dense, "", "cache_read('C', 2, 'local')", "none numbered 2"),
        (cases.dense, "", "transform_layout('C', 'C', lambda i, j: i + j)", "the same place"),
        (cases.dense, "", "transform_block_layout('C', lambda i, j, k: (i, j * 6 + k))", "mixes"),
        (cases.dense, "split(loop(0, 0), [None, 4])", "blockize(loop(0, 1))", "not all alike"),
        (cases.dense, "", "unannotate(block(0), 'note')", "no annotation"),
    ],
)
def test_a_refused_step_changes_nothing(workload, before, step, reason):
    sch = scheduled(workload, before)
    func, steps = sch.mod["main"], sch.trace.simplified(False).as_python()
    with pytest.raises(s_tir.ScheduleError, match=reason):
        take(sch, step)
    assert sch.mod["main"] is func
    assert sch.trace.simplified(False).as_python() == steps


@pytest.mark.parametrize(
    ("workload", "steps"),
    [
        # The partial results skip terms beyond the end, wherever they are computed.
        (
            cases.dense,
            "split(loop(0, 2), [None, 4]); rfactor(loop(0, 3), 0); "
            "compute_at(block(0), loop(1, 0))",
        ),
        # Some partial results have no term at all.
        (cases.dense, "split(loop(0, 2), [None, 8]); rfactor(loop(0, 3), 0)"),
        (cases.dense, "split(loop(0, 0), [None, 4]); rfactor(loop(0, 3), 0)"),
        (cases.stencil, "reverse_compute_at('C', loop(0, 0))"),
        # The producer keeps the guard of its split beside the bound from its consumer.
        (
            cases.reshape,
            "compute_inline('C'); split(loop(0, 2), [4, None]); reverse_compute_inline('D')",
        ),
        (cases.recurrence, "cache_write('C', 0, 'local')"),
        (cases.recurrence, "cache_read('B', 0, 'local', ['B'])"),
        (cases.dense, "decompose_reduction('C', loop(0, 2)); cache_inplace(block(1), 0, 'local')"),
        (cases.chain, "reverse_compute_at('C', loop(0, 0)); blockize([block(0), block(1)])"),
    ],
)
def test_awkward_steps_keep_the_values(workload, steps):
    assert_same_values(scheduled(workload, steps), function(workload))


def test_an_argmax_has_partial_results():
    func = from_source("""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 8), "float32"), I: T.Buffer((3,), "float32"), V: T.Buffer((3,), "float32")):
    for i, k in T.grid(3, 8):
        with T.sblock("argmax"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                I[vi] = -1.0
                V[vi] = T.min_value("float32")
            index: T.let[T.float32] = T.Select(V[vi] > A[vi, vk] or V[vi] == A[vi, vk] and I[vi] < T.Cast("float32", vk), I[vi], T.Cast("float32", vk))
            value: T.let[T.float32] = T.Select(V[vi] > A[vi, vk], V[vi], A[vi, vk])
            I[vi] = index
            V[vi] = value
""")  # noqa: E501
    sch = s_tir.Schedule(func)
    take(sch, "split(loop(0, 1), [None, 4]); rfactor(loop(0, 2), 1)")
    assert len(sch.get(sch.get_sblock("argmax_rf")).writes) == 2
    assert_same_values(sch, func)


def intrinsic(body):
    return from_source(f"""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((2,), "float32"), B: T.Buffer((2,), "float32"), C: T.Buffer((), "float32")):
    with T.sblock("root"):
        T.reads(C[()], A[0:2], B[0:2])
        T.writes(C[()])
        {body}
""")


def summing(term):
    return intrinsic(f"""for k in range(2):
            with T.sblock("sum"):
                vk = T.axis.reduce(2, k)
                C[()] = C[()] + {term}""")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_tensorize_needs_the_described_computation(dtype):
    unrolled = intrinsic("C[()] = C[()] + A[0] * B[0] + A[1] * B[1]")
    s_tir.TensorIntrin.register("dot2", summing("A[vk] * B[vk]"), unrolled, override=True)
    s_tir.TensorIntrin.register("other", summing("A[vk] * B[1 - vk]"), unrolled, override=True)
    func = te.create_prim_func(cases.batch_matmul(lambda: 3), dtype)
    sch = s_tir.Schedule(func, debug_mask="all")
    _, inner = sch.split(sch.get_loops("C")[-1], [None, 2])
    with pytest.raises(s_tir.ScheduleError, match="not what 'other' describes"):
        sch.tensorize(inner, "other")
    sch.tensorize(inner, "dot2")
    assert len(sch.get(sch.get_sblock("C_o")).match_buffers) == 3
    assert_same_values(sch, func)
    with pytest.raises(ValueError, match="already called"):
        s_tir.TensorIntrin.register("dot2", unrolled, unrolled)


def test_queries():
    sch = scheduled(cases.softmax, "")

    def names(blocks):
        return "".join(sch.get(block).name_hint for block in blocks)

    assert names(sch.get_child_blocks(sch.get_sblock("root"))) == "MESN"
    assert (names(sch.get_producers("N")), names(sch.get_consumers("E"))) == ("ES", "SN")
    assert names(sch.get_output_blocks("root")) == "N"
    assert sch.get_sref(sch.get_sblock("M")).parent.stmt is sch.get(sch.get_loops("M")[-1])


def test_a_copy_goes_on_by_itself():
    sch = scheduled(cases.dense, "")
    block, (i, j, _) = sch.get_sblock("C"), sch.get_loops("C")
    twin = sch.copy()
    twin.fuse(i, j)
    sch.decompose_reduction(block, j)
    assert (sch.get(block).name_hint, twin.get(block).name_hint) == ("C_update", "C")
    assert (len(sch.get_loops(block)), len(twin.get_loops(block))) == (3, 2)
    assert "fuse" not in str(sch.trace)


def test_a_scheduled_function_is_ordinary_ir():
    func = scheduled(*PINNED["tiles"]).mod["main"]
    for same in (pickle.loads(pickle.dumps(func)), ir.load_json(ir.save_json(func))):
        assert_structural_equal_ignore_global_symbol(func, same.with_attr("global_symbol", "f"))


def test_a_trace_prints_and_is_json():
    sch = scheduled(cases.dense, "")
    i, _, _ = sch.get_loops("C")
    sch.get_consumers("C")
    sch.split(i, [None, 4])
    sch.annotate(sch.get_sblock("D"), "note", 'a "b"\n')
    sch.enter_postproc()
    sch.reverse_compute_at("D", sch.get_loops("C")[0])
    short = sch.trace.simplified(remove_postproc=True)
    assert short.as_python() == [
        'b0 = sch.get_sblock(name="C", func_name="main")',
        "l1, l2, l3 = sch.get_loops(block=b0)",
        "l4, l5 = sch.split(loop=l1, factors=[None, 4], preserve_unit_iters=True, "
        "disable_predication=False)",
        'b6 = sch.get_sblock(name="D", func_name="main")',
        r'sch.annotate(block_or_loop=b6, ann_key="note", ann_val="a \"b\"\n")',
    ]
    rows, _ = json.loads(json.dumps(short.as_json()))
    assert rows[2] == ["Split", ["l1", "None", 4], [True, False], ["l4", "l5"]]
    verify_trace_roundtrip(sch, function(cases.dense))
    with pytest.raises(ValueError, match="no earlier step gives 'l1'"):
        Trace.apply_json_to_schedule([rows[2:], []], sch)


def test_a_name_in_a_trace_from_a_file_calls_nothing_of_pythons():
    func = function(cases.dense)
    written, read = s_tir.Schedule(func), s_tir.Schedule(func)
    call = tvmscript.relax.Call(tvmscript.ir.GlobalVar("globals"), [])
    written.annotate(written.get_sblock("C"), "note", call)
    s_tir.Trace.apply_json_to_schedule(json.loads(json.dumps(written.trace.as_json())), read)
    with pytest.raises(ir.ScriptError, match="globals is not defined"):
        verify_trace_roundtrip(read, func, text_format="python")


@pytest.mark.parametrize(
    "line",
    [
        "sch.state",
        "T.__class__",
        "(lambda T: T.gi_frame)(x for x in ())",
        "match sch:\n  case _: 0",
    ],
)
def test_the_text_of_a_trace_reaches_only_steps_and_tir(line, monkeypatch):
    func = function(cases.dense)
    monkeypatch.setattr(Trace, "as_python", lambda _: [line])
    with pytest.raises(ir.ScriptError, match="<trace>:1:"):
        verify_trace_roundtrip(s_tir.Schedule(func), func, text_format="python")


def test_a_trace_can_be_put_together():
    block, trace = SBlockRV(), Trace([], {})
    trace.append(Instruction(InstructionKind.get("GetSBlock"), [], ["B", "main"], [block]))
    trace.append(Instruction(InstructionKind.get("ComputeInline"), [block], [], []))
    sch = scheduled(cases.chain, "")
    trace.apply_to_schedule(sch, remove_postproc=False)
    ir.assert_structural_equal(sch.mod, scheduled(cases.chain, "compute_inline('B')").mod)
