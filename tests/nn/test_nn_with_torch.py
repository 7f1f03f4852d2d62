"""The layers beside PyTorch's, and the collectives on its process group."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import tvmscript
from tvmscript.relax.frontend import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.mark.parametrize(
    ("ours", "theirs", "options", "shape"),
    [
        (nn.Linear, "Linear", (4, 3), (2, 5, 4)),
        (nn.Conv1D, "Conv1d", (4, 6, 3, 2, 1, 2, 2), (2, 4, 9)),
        (nn.Conv2D, "Conv2d", (4, 6, (3, 2), 2, (1, 0)), (1, 4, 6, 7)),
        (nn.Conv3D, "Conv3d", (2, 3, 2), (1, 2, 3, 4, 5)),
        (nn.ConvTranspose1D, "ConvTranspose1d", (4, 6, 3, 2, 1, 1), (2, 4, 5)),
        (nn.LayerNorm, "LayerNorm", ([3, 4],), (2, 3, 4)),
        (nn.LayerNorm, "LayerNorm", (4, 0.1, False), (2, 3, 4)),
        (nn.GroupNorm, "GroupNorm", (2, 4), (2, 4, 3, 3)),
        (nn.GroupNorm, "GroupNorm", (2, 4, 0.1, False), (2, 4, 3)),
    ],
)
def test_a_layer_takes_pytorchs_state(ours, theirs, options, shape):
    torch.manual_seed(0)
    layer, twin, x = ours(*options), getattr(torch.nn, theirs)(*options), torch.randn(shape)
    for parameter in twin.parameters():
        torch.nn.init.normal_(parameter)
    layer.load_state_dict(twin.state_dict())
    mod, params = layer.export_tvm({"forward": nn.spec.MethodSpec.from_torch([x], layer.forward)})
    result = tvmscript.compile(mod, "numpy")(x, *(parameter.data for _, parameter in params))
    torch.testing.assert_close(torch.from_dlpack(result), twin(x))


def test_jit_takes_and_returns_pytorchs_tensors():
    class Model(nn.Module):
        def forward(self, x, mask):
            larger = nn.interpolate(x, scale_factor=2, mode="bilinear")
            return larger, nn.scaled_dot_product_attention(x, x, x, mask)

    torch.manual_seed(0)
    model, x, mask = Model(), torch.randn(1, 3, 2, 4), torch.ones(3, 3, dtype=torch.bool).triu()
    forward = model.jit({"forward": nn.spec.MethodSpec.from_torch([x, mask], model.forward)})
    heads = x.transpose(1, 2)
    attended = F.scaled_dot_product_attention(heads, heads, heads, mask).transpose(1, 2)
    expected = [F.interpolate(x, scale_factor=2, mode="bilinear"), attended]
    torch.testing.assert_close(forward["forward"](x, mask), expected)


def test_two_workers_compute_what_one_does(tmp_path):
    script, url = Path(__file__).with_name("nn_worker.py"), (tmp_path / "meeting").as_uri()
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with ExitStack() as stack:
        workers = []
        for rank in "01":
            command = [sys.executable, script, rank, url]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            workers.append(stack.enter_context(subprocess.Popen(command, env=loopback, **options)))
            stack.callback(workers[-1].kill)
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    assert all(output.endswith("done\n") for output in outputs), "\n".join(outputs)
