"""PyTorch's operators and layers, each beside PyTorch itself."""

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.export import Dim, _patches
from torch.nn import functional as F
from torch_models import assert_close, assert_imports, compiled, exported, floats

from tvmscript.relax.frontend.torch import from_exported_program

# PyTorch warns about its own code as it exports.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

INDICES = torch.tensor([[2, 0, 1], [1, 1, 0]])


def written_through_views(x):
    y = x.clone()
    rows = y[1]
    rows.add_(1).t()[::2].mul_(3)
    y.diagonal(1, 1, 2).zero_()
    y[0, y[0, :, 0] > 0] = 5
    y.view(-1)[3:7] += 2
    y[:, INDICES[0], :, None] = x[:, :, :1, None]
    return y, rows


def promoted(x):
    whole, flags, narrow = (x * 9).int(), x > 0, x.bfloat16()
    return (
        [whole + 0.5, whole / 2, whole // -2, whole % -3, whole.sum(), whole.sqrt(), whole > 1.5],
        [whole * torch.tensor(3), whole.to(torch.int8) + whole.abs().byte(), 2 ** whole.abs()],
        [flags + flags, flags * flags, flags.cumsum(1), flags + 1, torch.where(flags, 1, x)],
        [narrow * x.sum(), narrow + x, x * torch.tensor(2.0).double(), torch.cat([narrow, x])],
    )


def indexed(x):
    return (
        [x[INDICES % 2], x[:, INDICES, INDICES], x[INDICES % 2, :, INDICES], x[..., -INDICES]],
        x.gather(1, INDICES[..., None]),
        x.index_put((INDICES % 2, INDICES), x[0, 0], accumulate=True),
        x[0].scatter_reduce(0, INDICES, x[1], "mean", include_self=False),
        x.masked_scatter(x > 0, x),
        x.repeat_interleave(INDICES[0], 1),
        F.embedding_bag(INDICES, x[0], mode="max", padding_idx=-1),
        [x.histc(4), x.histc(3, -1, 1)],
    )


def reduced(x):
    return (
        [x.var(1), x.std(), x.norm(3, -1), x.logsumexp((0, 2)), (x > 1).any(1), x.prod(0)],
        [*x.max(1), *x.topk(2), *x.sort(1, True), *x.median(2), *x.cummax(2), x.logcumsumexp(1)],
    )


def moved(x):
    strided = x.permute(2, 0, 1).exp()[1:].as_strided((2, 2), (3, 1))
    return x.roll(-1, 1), x.unfold(2, 2, 1), *x.chunk(2, 1), strided, x.view(torch.int32), x.triu(1)


def decomposed(x):
    losses = F.cross_entropy(x, INDICES[:, :1].expand(2, 4)), F.huber_loss(x, x.flip(0))
    normed = torch.native_batch_norm(x, None, None, x[0, :, 0], x[1, :, 0].exp(), False, 0, 1)[0]
    steps = torch.arange(-0.9, 2.1, 2.0, dtype=torch.int32)
    return (
        losses,
        normed,
        steps,
        F.glu(x),
        F.normalize(x),
        torch.lerp(x, x * x, 0.3),
        x.nan_to_num(),
    )


def autocast(x):
    with torch.autocast("cpu"):
        return torch.einsum("bij,bkj->bik", x, x), F.linear(x, x[0]).relu()


def spectral(x):
    turned = torch.view_as_complex(x.view(2, 3, 2, 2)) * torch.polar(torch.ones(2), x[0, 0, :2])
    frames = torch.stft(x.view(-1), 8, 4, window=torch.hann_window(8), return_complex=True)
    return torch.view_as_real(turned), frames.abs(), torch.fft.irfft2(torch.fft.rfft2(x) / 2j + 1)


@pytest.mark.parametrize(
    "function",
    [written_through_views, promoted, indexed, reduced, moved, decomposed, autocast, spectral],
)
def test_operators(function):
    assert_imports(function, [floats(2, 3, 4)])


@pytest.mark.parametrize(
    "layer, whole",
    [
        (nn.Conv2d(4, 6, (2, 3), padding="same", groups=2), "nn.conv2d"),
        (nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), "nn.conv2d_transpose"),
        (nn.BatchNorm2d(4), "nn.batch_norm"),
        (nn.InstanceNorm2d(4, affine=True), "nn.instance_norm"),
        (nn.GroupNorm(2, 4), "nn.group_norm"),
        (nn.MaxPool2d(3, 2, 1, ceil_mode=True), "nn.max_pool2d"),
        (nn.AvgPool2d(2, padding=1), "nn.avg_pool2d"),
        (nn.AdaptiveAvgPool2d((3, 2)), "nn.adaptive_avg_pool2d"),
        (lambda x: F.adaptive_avg_pool2d(x, (x.shape[2] // 2, 3)), "take"),
        (nn.AdaptiveMaxPool2d((4, 3), return_indices=True), "take"),
        (nn.ReflectionPad2d((1, 2, 0, 1)), "nn.pad"),
        (nn.Upsample(scale_factor=2), "image.resize2d"),
        (nn.Upsample((5, 13), mode="bicubic"), "image.resize2d"),
        (nn.Upsample(scale_factor=1.7), "take"),
        (nn.Upsample(scale_factor=0.6, mode="bilinear"), "take"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), "nn.attention"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_layers_stay_whole_at_any_size(layer, whole):
    calls = [floats(2, 4, 9, 8)], [floats(1, 4, 12, 8)]
    assert f"R.{whole}(" in assert_imports(layer, *calls, free=({0: Dim.AUTO, 2: Dim.AUTO},))


def test_a_transformer_layer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    calls = [floats(2, 5, 8)], [floats(3, 1, 8)]
    text = assert_imports(layer, *calls, free=({0: Dim.AUTO, 1: Dim.AUTO},), targets=["c"])
    assert all(f"R.nn.{name}(" in text for name in ("attention", "layer_norm", "gelu"))
    assert "function_norm1: R.Tensor" in text


@pytest.mark.parametrize(
    "layer, whole",
    [
        (nn.LSTM(4, 3), "nn.lstm"),
        (nn.GRU(4, 3, batch_first=True), "nn.gru"),
    ],
    ids=["lstm", "gru"],
)
def test_recurrences_take_any_length(layer, whole):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(x.exp().sub_(1))  # A write in place has the program traced again.

    calls = [floats(5, 3, 4)], [floats(7, 2, 4)]
    with (
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        program = exported(Net(), calls[0], ({0: Dim.AUTO, 1: Dim.AUTO},))
    module = from_exported_program(program)
    assert f"R.{whole}(" in module.script()
    for inputs in calls:
        assert_close(compiled(module, "numpy")(*inputs), Net()(*inputs))


@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(4, 3, 2, bidirectional=True),
        nn.RNN(4, 3, nonlinearity="relu", bias=False),
        nn.LSTM(4, 3, proj_size=2),
    ],
)
def test_other_recurrences(layer):
    assert_imports(layer, [floats(3, 2, 4)])
