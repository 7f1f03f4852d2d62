"""PrimFuncs on the target "cuda": with bindings of their own, without any, and on the host."""

import numpy as np
import pytest
from results import assert_same
from tiers import RUNNING, TIERS, check, entered, needs_emulator, on_gpu, program_of

import tvmscript
from tvmscript import te
from tvmscript.ir.errors import IRError

# What these compute is also what their loops compute one after another.
SEQUENTIAL = """
@I.ir_module
class Module:
    @T.prim_func
    def unbound(a: T.handle, b: T.handle, c: T.handle):
        n = T.int32()
        A, B = T.match_buffer(a, (n, 9)), T.match_buffer(b, (9, 21))
        C = T.match_buffer(c, (n, 21))
        squares = T.sblock_alloc_buffer((n, 9))
        for i, k in T.grid(n, 9):
            with T.sblock("squares"):
                vi, vk = T.axis.remap("SS", [i, k])
                squares[vi, vk] = A[vi, vk] * A[vi, vk]
        for i, j, k in T.grid(n, 21, 9):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + squares[vi, vk] * B[vk, vj]

    @T.prim_func
    def running_sums(A: T.Buffer((6, 150))):
        for i, j in T.grid(5, 150):
            A[i + 1, j] = A[i + 1, j] + A[i, j]

    @T.prim_func
    def steps(A: T.Buffer((150,)), B: T.Buffer((150,)), count: T.Buffer((1,), "int32")):
        for step in range(count[0]):
            for i in range(149):
                B[i] = A[i] + A[i + 1]
            for i in range(149):
                A[i] = B[i] * T.float32(0.5)
        count[0] = 0

    @T.prim_func
    def vectors(A: T.Buffer((64,), "int32"), B: T.Buffer((64,), "int32")):
        for i in T.parallel(16):
            B[T.ramp(i * 4, 1, 4)] = A[T.ramp(i * 4, 1, 4)] * T.broadcast(2000000000, 4)

    @T.prim_func
    def cached(A: T.Buffer((256, 64)), B: T.Buffer((64, 8)), C: T.Buffer((256, 8))):
        tile = T.sblock_alloc_buffer((256, 64), scope="shared")
        sums = T.sblock_alloc_buffer((256, 8), scope="local")
        for block in T.thread_binding(8, thread="blockIdx.x"):
            for row in T.thread_binding(32, thread="threadIdx.x"):
                for j in range(8):
                    sums[block * 32 + row, j] = T.float32(0)
                for k0 in range(4):
                    for k in range(16):
                        for other in T.thread_binding(32, thread="threadIdx.x"):
                            with T.sblock("tile"):
                                vi = T.axis.spatial(256, block * 32 + 31 - other)
                                vk = T.axis.spatial(64, k0 * 16 + k)
                                tile[vi, vk] = A[vi, vk]
                    for k, j in T.grid(16, 8):
                        with T.sblock("sums"):
                            vi = T.axis.spatial(256, block * 32 + row)
                            vj = T.axis.spatial(8, j)
                            vk = T.axis.reduce(64, k0 * 16 + k)
                            sums[vi, vj] += tile[vi, vk] * B[vk, vj]
                for j in range(8):
                    C[block * 32 + row, j] = sums[block * 32 + row, j]

    @T.prim_func
    def in_turn(A: T.Buffer((3, 70)), B: T.Buffer((3, 40)), C: T.Buffer((3,))):
        for block in T.thread_binding(3, thread="blockIdx.y"):
            row = T.alloc_buffer((70,), "float32", scope="shared")
            for i in T.thread_binding(70, thread="threadIdx.x"):
                row[i] = A[block, i]
            for i in T.thread_binding(40, thread="threadIdx.x"):
                B[block, i] = row[69 - i]
            C[block] = C[block] + B[block, 39]

    @T.prim_func
    def racing(A: T.Buffer((64,)), B: T.Buffer((1,))):
        for i in T.thread_binding(64, thread="threadIdx.x"):
            B[0] = B[0] + A[i]

    @T.prim_func
    def serial(A: T.Buffer((50,))):
        for i in range(49):
            A[i + 1] = A[i + 1] + A[i]

    @T.prim_func
    def external(A: T.Buffer((50,))):
        for i in range(50):
            A[i] = T.call_extern("float32", "cbrtf", A[i])
"""
COOPERATING = """
@I.ir_module
class Module:
    @T.prim_func
    def row_sums(A: T.Buffer((5, 128)), B: T.Buffer((5,))):
        block = T.launch_thread("blockIdx.x", 5)
        sums = T.alloc_buffer((4,), "float32", scope="shared")
        total = T.alloc_buffer((1,), "float32", scope="local")
        thread = T.launch_thread("threadIdx.x", 128)
        total[0] = A[block, thread]
        for level in T.unroll(5):
            total[0] += T.tvm_warp_shuffle_down(
                T.uint32(4294967295), total[0], T.shift_right(16, level), 32, 32
            )
        if thread % 32 == 0:
            sums[thread // 32] = total[0]
        T.tvm_storage_sync("shared")
        if thread == 0:
            B[block] = sums[0] + sums[1] + sums[2] + sums[3]

    @T.prim_func
    def lacks_a_barrier(A: T.Buffer((64,)), B: T.Buffer((64,))):
        thread = T.launch_thread("threadIdx.x", 64)
        row = T.alloc_buffer((64,), "float32", scope="shared")
        T.tvm_storage_sync("shared")
        row[thread] = A[thread]
        B[thread] = row[63 - thread]

    @T.prim_func
    def gathers(A: T.Buffer((8,)), places: T.Buffer((64,), "int32"), B: T.Buffer((64,))):
        thread = T.launch_thread("threadIdx.x", 64)
        row = T.alloc_buffer((64,), "float32", scope="shared")
        row[thread] = A[places[thread]]
        T.tvm_storage_sync("shared")
        B[thread] = row[63 - thread]

    @T.prim_func
    def any_threads(a: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (n,))
        for i in T.thread_binding(n, thread="threadIdx.x"):
            A[i] = T.float32(1)
"""


def floats(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype("float32")


@pytest.mark.parametrize("tier", TIERS)
def test_loops_keep_their_meaning(tier):
    calls = [
        ("unbound", [floats(37, 9), floats(9, 21), floats(37, 21)]),
        ("unbound", [floats(0, 9), floats(9, 21), floats(0, 21)]),
        ("running_sums", [floats(6, 150)]),
        ("steps", [floats(150), floats(150), np.array([3], "int32")]),
        ("vectors", [np.arange(64, dtype="int32"), np.zeros(64, "int32")]),
        ("cached", [floats(256, 64), floats(64, 8), floats(256, 8)]),
        ("in_turn", [floats(3, 70), floats(3, 40), floats(3)]),
        ("racing", [floats(64), floats(1)]),
        ("serial", [floats(50)]),
        ("external", [floats(50)]),
    ]
    built = check(tier, tvmscript.script.from_source(SEQUENTIAL), calls)
    assert built.on_host == {
        "racing": "the threads along threadIdx.x may meet in B",
        "serial": "the iterations of its loops depend on each other",
        "external": "it calls a C function",
    }
    assert "[512];" in built.inspect_source()  # The tile, cut down from 64 KB.


@pytest.mark.parametrize("tier", TIERS)
def test_threads_cooperate_and_are_checked(tier):
    with entered(tier):
        built = tvmscript.compile(tvmscript.script.from_source(COOPERATING), "cuda")
        assert not built.on_host
        if tier == "compiled":
            return
        built["row_sums"](on_gpu(floats(5, 128)), sums := on_gpu(floats(5)))
        assert_same(sums.numpy(), floats(5, 128).sum(1))
        places, found = np.arange(64, dtype="int32") % 8, on_gpu(floats(64))
        with pytest.raises(
            IndexError, match="index -1 is out of range for a size of 8 in axis 0 of A"
        ):
            built["gathers"](on_gpu(floats(8)), on_gpu(places - 1), found)
        built["gathers"](on_gpu(floats(8)), on_gpu(places), found)
        assert_same(found.numpy(), floats(8)[places][::-1])
        with pytest.raises(ValueError, match=r"threadIdx\.x .* 1025, but a GPU allows 1024"):
            built["any_threads"](on_gpu(floats(1025)))


@needs_emulator
def test_the_emulator_exposes_a_missing_barrier():
    with entered("emulated"):
        built = tvmscript.compile(tvmscript.script.from_source(COOPERATING), "cuda")
        built["lacks_a_barrier"](on_gpu(floats(64)), found := on_gpu(floats(64)))
        assert np.isnan(found.numpy()).sum() == 32


def test_a_kernel_with_barriers_cannot_move_to_the_host():
    module = tvmscript.script.from_source(COOPERATING.replace("(4,)", "(40000,)"))
    with pytest.raises(IRError, match="row_sums cannot run on a GPU: its buffer sums does not fit"):
        program_of(module, "cuda")


@pytest.mark.parametrize("tier", RUNNING)
def test_a_bound_schedule_is_built_exported_and_loaded(tier, tmp_path):
    n = te.var("n")
    a, b = te.placeholder((n,), name="a"), te.placeholder((n,), name="b")
    c = te.compute(a.shape, lambda i: a[i] + b[i], name="c")
    schedule = te.create_schedule(c.op)
    block, thread = schedule[c].split(c.op.axis[0], factor=64)
    schedule[c].bind(block, te.thread_axis("blockIdx.x"))
    schedule[c].bind(thread, te.thread_axis("threadIdx.x"))
    with entered(tier):
        built = tvmscript.build(schedule, [a, b, c], "cuda", name="vector_add")
        assert not built.on_host and ", 64, 2)(" in built.inspect_source()
        built.export_library(tmp_path / "add.so")
        add = tvmscript.runtime.load_module(tmp_path / "add.so")["vector_add"]
        add(on_gpu(floats(1000)), on_gpu(floats(1000)), sums := on_gpu(np.zeros(1000, "float32")))
        assert_same(sums.numpy(), 2 * floats(1000))
