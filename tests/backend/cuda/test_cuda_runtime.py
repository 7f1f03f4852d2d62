"""Device tensors, streams, graphs, memory and errors on the target "cuda"."""

import gc
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import tvm_ffi
from results import as_arrays, assert_same
from tiers import RUNNING, TIERS, check, entered, needs_emulator, needs_gpu, needs_nvcc, on_gpu

import tvmscript
from tvmscript import relax
from tvmscript.backend.cpu.toolchain import CompilerError
from tvmscript.backend.cuda.hardware import Hardware
from tvmscript.backend.cuda.toolchain import Nvcc
from tvmscript.ir.errors import IRError
from tvmscript.runtime import Tensor, cuda_driver, empty, from_dlpack, tensor
from tvmscript.runtime.tensors import described_as_on

SOURCE = """
@I.ir_module
class Module:
    @T.prim_func
    def increment(A: T.Buffer((4, 3), "float32")):
        for i, j in T.grid(4, 3):
            A[i, j] = A[i, j] + T.float32(1)

    @R.function
    def main(x: R.Tensor(("n", 40), "float32"), w: R.Tensor((40, 40), "float32")):
        return R.matmul(R.nn.softmax(R.matmul(R.exp(x), w)), w)

    @R.function
    def double(x: R.Tensor(("n", "m"), "float32")):
        return x + x

    @R.function
    def lookup(table: R.Tensor((5, 8), "float32"), places: R.Tensor((3,), "int64")):
        return R.nn.softmax(R.take(table, places, axis=0))

    @R.function
    def halve(x: R.Tensor((4,), "float32")) -> R.Tensor((4,), "float32"):
        if R.sum(x) > R.const(1, "float32"):
            y = Module.halve(x * R.const(0.5, "float32"))
        else:
            y = x
        return y

    @R.function
    def distinct(x: R.Tensor((9,), "int32")):
        return R.unique(x) * R.const(2, "int32"), R.const([1, 2], "int8"), R.shape_of(x)

    @R.function
    def calls_back(x: R.Tensor((4,), "float32")):
        y = R.call_pure_packed("test.cuda.reversed", x + x, ty_args=R.Tensor((4,), "float32"))
        z = R.call_dps_packed("test.cuda.negate", (y + x,), R.Tensor((4,), "float32"))
        return z * x

    @R.function(pure=False)
    def remembers(x: R.Tensor((2, 3), "float32")):
        cache = R.call_packed(
            "vm.builtin.attention_kv_cache_create", x, R.shape([2, 3]), 2, ty_args=R.Object
        )
        more = R.call_packed("vm.builtin.attention_kv_cache_append", cache, x + x, ty_args=R.Object)
        changed = R.call_packed(
            "vm.builtin.attention_kv_cache_update", more, R.concat([x * x, x]), ty_args=R.Object
        )
        rows = R.call_packed(
            "vm.builtin.attention_kv_cache_view", changed, ty_args=R.Tensor((4, 3), "float32")
        )
        return R.sum(rows, axis=0)
"""
WEIGHT = np.random.default_rng(0).normal(size=(40, 40)).astype("float32")


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0, 1, shape).astype("float32")


def module(weight=WEIGHT):
    return relax.transform.BindParams("main", {"w": weight})(tvmscript.script.from_source(SOURCE))


def expected(x, weight=WEIGHT):
    scores = np.exp(np.exp(x.astype("float64")) @ weight)
    return (scores / scores.sum(1, keepdims=True) @ weight).astype("float32")


@pytest.fixture(params=RUNNING)
def built(request):
    with entered(request.param):
        yield tvmscript.compile(module(), "cuda")


@pytest.fixture
def emulator():
    with entered("emulated") as emulator:
        yield emulator
        assert emulator.count("contexts") == 0  # Each that was pushed has been popped.


@pytest.mark.parametrize("tier", TIERS)
def test_control_flow_and_calls(tier):
    tvmscript.register_global_func("test.cuda.reversed", lambda x: x.numpy()[::-1], override=True)
    tvmscript.register_global_func(
        "test.cuda.negate", lambda x, y: y.copyfrom(-x.numpy()), override=True
    )
    calls = [
        ("halve", [floats(4) * 1000]),
        ("distinct", [np.array([3, 1, 3, 7, 1, 0, 9, 9, 3], "int32")]),
        ("calls_back", [floats(4)]),
        ("remembers", [floats(2, 3)]),
        ("main", [floats(0, 40)]),
    ]
    check(tier, module(), calls)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 5)])
@pytest.mark.parametrize("tier", RUNNING)
def test_tensors_go_there_and_back(tier, shape, dtype):
    array = np.asarray(floats(*shape) * 9).astype(tvmscript.DataType(dtype).numpy())
    with entered(tier):
        there = tensor(array, tvmscript.cuda())
        assert (there.device, there.shape, there.dtype) == (tvmscript.cuda(), shape, dtype)
        copies = (
            there.copyto(tvmscript.cpu()),
            pickle.loads(pickle.dumps(there)),
            from_dlpack(there.handle()),
        )
        for copy in (there, *copies):
            assert_same(copy.numpy(), array)
        with pytest.raises(ValueError, match=r"on cuda:0: copy it to the CPU"):
            there.view()


def view_of(whole, select):
    """As another library would slice a tensor."""
    memory = {
        "version": 3,
        "data": (whole.handle().data_ptr(), False),
        "shape": whole.shape,
        "typestr": "<f4",
    }
    part = select(np.asarray(SimpleNamespace(__array_interface__=memory, whole=whole)))
    return Tensor(None, described_as_on(part, whole.device))


def test_slices_are_read_and_written(built):
    array = floats(8, 12)
    for select in (
        lambda a: a[1:5, 1:4],
        lambda a: a[::-2, ::4],
        lambda a: a.T[:4, :3],
        lambda a: a.ravel()[1:13].reshape(4, 3),
    ):
        part, wanted = view_of(whole := on_gpu(array), select), array.copy()
        assert_same(built["double"](part).numpy(), 2 * select(array))
        built["increment"](part)
        part.copyfrom(part.numpy() * 3)
        select(wanted)[...] = (select(array) + 1) * 3
        assert_same(whole.numpy(), wanted)


def test_a_failed_check_reaches_the_caller_and_leaves_no_trace(built):
    table = floats(5, 8)
    for _ in range(3):
        with pytest.raises(IndexError, match="index 1099511627776 is out of range for a size of 5"):
            built["lookup"](on_gpu(table), on_gpu(np.array([0, 1 << 40, 2])))
        found = built["lookup"](on_gpu(table), on_gpu(np.array([4, 0, 2]))).numpy()
        assert_same(found[0], np.exp(table[4]) / np.exp(table[4]).sum())


def test_a_tensor_on_the_host_is_refused(built):
    with pytest.raises(
        ValueError, match=r"parameter x of main must be on cuda:0, not on cpu:0; copy"
    ):
        built["main"](floats(3, 40))
    with pytest.raises(ValueError, match="must be on the CPU"):
        tvmscript.compile(module()["double"], "c")(on_gpu(floats(2, 2)))


def test_repeated_calls_see_new_arguments_and_keep_old_results(built):
    arrays = [floats(rows, 40, seed=seed) for seed, rows in enumerate([9, 9, 9, 12, 9, 12, 12, 9])]
    with ThreadPoolExecutor(3) as pool:
        for each in (map, pool.map):
            results = tuple(each(lambda array: built["main"](on_gpu(array)), arrays))
            assert_same(as_arrays(results), tuple(map(expected, arrays)))


def test_an_exported_library_has_its_weights(built, tmp_path):
    built["main"](x := on_gpu(floats(9, 40)))
    built.export_library(tmp_path / "model.so")
    found = from_dlpack(tvm_ffi.load_module(str(tmp_path / "model.so"))["main"](x.handle()))
    assert_same(found.numpy(), expected(floats(9, 40)))


@needs_emulator
def test_a_steady_call_is_one_graph_launch_on_the_callers_stream(emulator):
    main, x = tvmscript.compile(module(), "cuda")["main"], on_gpu(floats(9, 40))
    names = "cuGraphLaunch cuStreamSynchronize cuLaunchKernel cuMemAlloc_v2 uploaded".split()  # noqa: SIM905
    with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda:0"), 1234):
        main(x), main(x)
        before = [emulator.count(name) for name in names]
        result = main(x)
    assert [emulator.count(name) - old for name, old in zip(names, before)] == [1, 1, 0, 0, 0]
    assert emulator.count("stream") == 1234
    assert_same(result.numpy(), expected(floats(9, 40)))


@needs_emulator
def test_each_module_and_device_has_its_own_weights_until_it_is_dropped(emulator):
    gc.collect()
    before = emulator.count("allocations")
    functions = [tvmscript.compile(module(WEIGHT * scale), "cuda")["main"] for scale in (1, 0.5)]
    gc.collect()
    for index in (0, 1):
        for at, scale in enumerate((1, 0.5)):
            result = functions[at](on_gpu(floats(9, 40), index))
            assert result.device == tvmscript.cuda(index)
            assert_same(result.numpy(), expected(floats(9, 40), WEIGHT * scale))
    del result, functions
    gc.collect()
    assert emulator.count("allocations") <= before


@needs_emulator
def test_devices_are_not_mixed_or_made_up(emulator):
    lookup = tvmscript.compile(module(), "cuda")["lookup"]
    with pytest.raises(ValueError, match="places of lookup must be on cuda:1, not on cuda:0"):
        lookup(on_gpu(floats(5, 8), 1), on_gpu(np.arange(3)))
    assert [tvmscript.cuda(index).exist for index in (0, 1, 2)] == [True, True, False]
    with pytest.raises(RuntimeError, match="there is no GPU cuda:2: the driver finds 2"):
        empty((1,), device=tvmscript.cuda(2))
    with pytest.raises(MemoryError, match="cuMemAlloc"):
        empty((1 << 40,), device=tvmscript.cuda())


CALLS = """cuInit cuDeviceGetCount cuCtxPushCurrent_v2 cuModuleLoadData cuModuleGetFunction
    cuMemAlloc_v2 cuMemcpyHtoDAsync_v2 cuLaunchKernel cuStreamSynchronize cuGraphCreate
    cuGraphAddKernelNode_v2 cuGraphInstantiateWithFlags cuGraphLaunch
    cuGraphExecKernelNodeSetParams_v2"""


@needs_emulator
def test_a_failure_of_the_driver_is_raised_and_survived(emulator):
    parsed, x = module(), on_gpu(floats(9, 40))
    for name in CALLS.split():
        main = tvmscript.compile(parsed, "cuda")["main"]
        gc.collect()
        emulator.plant_failure(name)
        with pytest.raises(RuntimeError, match=f"{name[:9]}.* failed: a planted failure"):
            _ = [main(x) for _ in range(4)]
        assert_same(main(x).numpy(), expected(floats(9, 40)))


@needs_nvcc
def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setattr(cuda_driver, "LIBRARY", "libabsent.so.1")
    built = tvmscript.compile(tvmscript.script.from_source(SOURCE)["increment"], "cuda")
    assert not tvmscript.cuda().exist
    for attempt in (lambda: built(floats(4, 3)), lambda: on_gpu(floats(1))):
        with pytest.raises(
            RuntimeError, match=r"driver cannot be loaded .*libabsent.*: install it"
        ):
            attempt()


def test_a_missing_compiler_and_a_bad_architecture_are_named(monkeypatch):
    function = tvmscript.script.from_source(SOURCE)["double"]
    with pytest.raises(IRError, match="cannot be built for the architecture 'sm_90;ls'"):
        tvmscript.compile(function, "cuda -arch=sm_90;ls")
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(CompilerError, match=r"needs nvcc.*tvmscript\[cuda\]"):
        tvmscript.compile(function, "cuda")


@needs_emulator
def test_an_old_driver_is_named(emulator):
    source = "@R.function\ndef main(x: R.Tensor((3,), 'int8')):\n    return x"
    built = tvmscript.compile(tvmscript.script.from_source(source), "cuda")
    x = on_gpu(np.arange(3, dtype="int8"))
    emulator.plant_failure("cuDriverGetVersion", 11080)
    with pytest.raises(RuntimeError, match=r"driver is too old: it supports CUDA 11\.8, and"):
        built(x)
    assert built(x).numpy().tolist() == [0, 1, 2]


def test_an_old_nvcc_is_named(monkeypatch, tmp_path):
    printed = {"--version": "tools, release 11.8, V11.8.89", "--list-gpu-code": "sm_75\nsm_90\n"}
    monkeypatch.setattr(Nvcc, "run", lambda _, arguments: printed[arguments[0]])
    with pytest.raises(CompilerError, match=r"nvcc is too old: it is release 11\.8, and .* 12 or"):
        Nvcc("nvcc").image("", "sm_80")
    with pytest.raises(CompilerError, match=r"too old for sm_100a: its newest .* is sm_90"):
        Nvcc("nvcc").compile("", "sm_100a", tmp_path / "image")
    with pytest.raises(CompilerError, match="cannot build for sm_70, only for sm_75, sm_90"):
        Nvcc("nvcc").compile("", "sm_70", tmp_path / "image")


@needs_emulator
def test_asking_for_the_architecture_makes_no_context(emulator):
    cuda_driver._gpu.cache_clear()
    before = emulator.count("cuDevicePrimaryCtxRetain")
    assert Hardware.with_options({}).architecture == "sm_90"
    assert emulator.count("cuDevicePrimaryCtxRetain") == before
    on_gpu(floats(1))
    assert emulator.count("cuDevicePrimaryCtxRetain") == before + 1


@pytest.mark.gpu
@needs_gpu
def test_pytorch_shares_its_memory_and_its_stream():
    torch = pytest.importorskip("torch")
    double = tvmscript.compile(module(), "cuda")["double"]
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(4096, 4096, device="cuda")
        for _ in range(200):  # This is still running when the call is made.
            x += 1
        result = double(x)
    theirs = torch.from_dlpack(result)
    assert theirs.data_ptr() == result.handle().data_ptr() and bool((theirs == 400).all())


@pytest.mark.gpu
@needs_gpu
def test_cupy_shares_its_memory():
    cupy = pytest.importorskip("cupy")
    result = tvmscript.compile(module(), "cuda")["double"](cupy.ones((5, 7), "float32").T)
    theirs = cupy.from_dlpack(result)
    assert theirs.data.ptr == result.handle().data_ptr() and bool((theirs == 2).all())
