"""`torch.compile` on CUDA tensors.

Without a GPU PyTorch has only fake ones, which have no elements. The emulator's memory stands
behind them here, so all runs but PyTorch's own DLPack functions and streams.
"""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from tiers import entered, needs_emulator, needs_gpu, on_gpu
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.nn import functional

from tvmscript.importers.torch import programs
from tvmscript.importers.torch.backend import tvmscript_backend

pytestmark = pytest.mark.filterwarnings("error:tvmscript")
X = np.arange(12, dtype="float32").reshape(3, 4)


def fast(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=tvmscript_backend, options=options)


class Memory(dict):
    """Our tensor for each storage of a fake one. A copy that PyTorch made has none."""

    def fake(self, tensor):
        dtype = getattr(torch, str(tensor.dtype))
        made = torch.empty(tensor.shape, dtype=dtype, device=str(tensor.device))
        self[made.untyped_storage()] = tensor
        return made

    def behind(self, fake):
        return self[fake.untyped_storage()]


@pytest.fixture
def gpus(monkeypatch):
    def stream(device):
        return SimpleNamespace(cuda_stream=100 + device.index)

    memory, builds, build = Memory(), [], programs.driver.compile
    monkeypatch.setattr(
        programs.driver, "compile", lambda *args: builds.append(args) or build(*args)
    )
    monkeypatch.setattr(programs, "from_dlpack", memory.behind)
    monkeypatch.setattr(torch, "from_dlpack", memory.fake)
    monkeypatch.setattr(torch.cuda, "current_stream", stream)
    monkeypatch.setattr(FakeTensor, "data_ptr", lambda x: id(x.untyped_storage()), raising=False)
    with entered("emulated") as emulator, FakeTensorMode(), torch.no_grad():
        yield SimpleNamespace(memory=memory, builds=builds, count=emulator.count)


@needs_emulator
@pytest.mark.parametrize("index", [0, 1])
def test_a_graph_runs_on_the_gpu_and_the_stream_of_its_tensors(gpus, index):
    run = fast(lambda x: (x * 2).cumsum(1).sort(0, descending=True).values)
    x = gpus.memory.fake(on_gpu(X, index))
    run(x)
    copies = "uploaded", "cuMemcpyDtoH_v2", "cuMemcpyHtoD_v2"
    before = [*map(gpus.count, copies)]
    y = run(x)
    assert [*map(gpus.count, copies)] == before and gpus.count("stream") == 100 + index
    assert y.device == x.device and [target for _, target in gpus.builds] == ["cuda -arch=sm_90"]
    np.testing.assert_array_equal(gpus.memory.behind(y).numpy(), (X * 2).cumsum(1)[::-1])


@needs_emulator
def test_a_result_of_no_tensor_is_on_its_own_gpu(gpus):
    assert fast(lambda: torch.arange(5, device="cuda:1") * 2)().device == torch.device("cuda:1")


@needs_emulator
def test_a_target_for_the_cpu_gets_copies(gpus, monkeypatch):
    seen = []
    monkeypatch.setattr(programs, "from_dlpack", lambda x: seen.append(x.device.type) or X)
    x = gpus.memory.fake(on_gpu(X))
    assert fast(lambda x: x + 1, target="c")(x).device == x.device and seen == ["cpu"]


@needs_emulator
def test_autocast_follows_the_rules_of_cuda(gpus):
    def function(x):
        y = functional.linear(x, x)
        return y, y.softmax(-1), functional.rms_norm(y, (3,))

    x = gpus.memory.fake(on_gpu(X / 8))
    torch.set_autocast_enabled("cuda", True)  # The context manager asks for a real GPU.
    try:
        y, softmax, norm = (gpus.memory.behind(each).numpy() for each in fast(function)(x))
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert (y.dtype, softmax.dtype, norm.dtype) == ("float16", "float32", "float32")
    powers = np.exp(y.astype("float32"))
    np.testing.assert_allclose(softmax, powers / powers.sum(-1, keepdims=True), rtol=1e-5)
    assert "R.nn.rms_norm" in gpus.builds[0][0].script()


@pytest.mark.gpu
@needs_gpu
def test_a_network_on_a_device():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 5)
    net = nn.Sequential(*layers).eval().cuda()
    run = fast(net)
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            x = torch.randn(2, 3, 8, 8, device="cuda")
            torch.testing.assert_close(run(x), net(x), rtol=0, atol=0.01)  # cuDNN uses TF32.
            net[0].weight.mul_(2)
