"""`torch.compile` with our backend."""

import copy
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch_models import assert_close, floats

from tvmscript.importers.torch import programs, weights
from tvmscript.importers.torch.backend import tvmscript_backend

pytestmark = pytest.mark.filterwarnings("error:tvmscript")


def fast(function, target="numpy", options={}, **settings):  # noqa: B006
    options = {"target": target, **options}
    return torch.compile(function, backend=tvmscript_backend, options=options, **settings)


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The modules that are compiled."""
    torch.compiler.reset()
    torch.manual_seed(0)
    found, build = [], programs.driver.compile
    monkeypatch.setattr(programs.driver, "compile", lambda m, t: found.append(m) or build(m, t))
    return found


@pytest.fixture
def inference():
    with torch.no_grad():
        yield


def small():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 2)).eval()


def test_the_entry_point():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    path = project["entry-points"]["torch_dynamo_backends"]["tvmscript"]
    assert resolve_name(path) is tvmscript_backend


def test_weights_are_constants_and_sizes_stay_symbolic(builds, inference):
    net = small()
    run = fast(net, "c", dynamic=True)
    for rows in (3, 5, 9):
        assert_close(run(floats(rows, 4)), net(floats(rows, 4)))
    (module,) = builds
    assert sum(hasattr(each.ty, "ndim") for each in module["main"].params) == 1


def test_contiguous_tensors_are_not_copied(monkeypatch, inference):
    x, seen, build = floats(3, 4), [], programs.driver.compile

    def watched(module, _):
        main = build(module, "numpy")["main"]
        return {"main": lambda *args: seen.extend([*args, *main(*args)]) or seen[-1:]}

    monkeypatch.setattr(programs.driver, "compile", watched)
    y = fast(lambda x: x + 1)(x)
    assert [each.view().ctypes.data for each in seen] == [x.data_ptr(), y.data_ptr()]


def step(net):
    net[0].weight.grad = torch.ones(6, 4)
    torch.optim.SGD(net.parameters(), 0.5).step()


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net[0].weight.mul_(2),
        lambda net: net[0].weight.data[1].add_(1),
        lambda net: net[1].running_mean.data.add_(1),
        lambda net: net[0].weight.detach().numpy().fill(1),
        lambda net: setattr(net[0].weight, "data", floats(6, 4)),
        lambda net: setattr(net[3], "weight", nn.Parameter(floats(2, 6))),
        lambda net: net.load_state_dict(small().state_dict()),
        step,
    ],
)
def test_a_changed_weight_is_noticed(change, builds, inference):
    net, x = small(), floats(3, 4)
    run = fast(net)
    before = run(x)
    change(net)
    assert not torch.allclose(before, net(x))
    for _ in range(2):
        assert_close(run(x), net(x))
    assert len(builds) == 2


@pytest.mark.parametrize("share", [torch.Tensor.numpy, np.from_dlpack])
def test_a_write_through_an_older_array_is_noticed(share, inference):
    net, x = small(), floats(3, 4)
    array, run = share(net[0].weight.detach()), fast(net)
    run(x)
    array[2, 1] += 1
    assert_close(run(x), net(x))


def test_two_graphs_notice_one_change():
    weight = floats(4)
    first, second = weights.Watched(weight), weights.Watched(weight)
    weight.data.add_(1)
    assert not first.matches(weight) and not second.matches(weight)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad, torch.inference_mode])
def test_an_untouched_weight_is_not_read(mode, monkeypatch):
    net, x = small(), floats(3, 4)
    run = fast(net)
    with mode():
        run(x), run(x), net(x)
        monkeypatch.delattr(weights, "_words")
        assert_close(run(x), net(x))


def test_each_instance_has_its_own_build(builds, inference):
    nets, x = [small(), small()], floats(3, 4)
    runs = list(map(fast, nets))
    for net, run in [*zip(nets, runs)] * 3:
        assert_close(run(x), net(x))
    assert len(builds) == 2


@pytest.mark.parametrize("options, count", [({}, 4), ({"constant_weights": False}, 1)])
def test_a_weight_that_keeps_changing_becomes_an_input(options, count, builds, inference):
    net, x = small(), floats(3, 4)
    run = fast(net, options=options)
    for _ in range(8):
        net[0].weight.data.add_(0.1)
        assert_close(run(x), net(x))
    assert len(builds) == count


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += x.sum(0)
        x[0].mul_(2)
        return x + self.total


def test_writes_reach_inputs_and_buffers(builds, inference):
    net, own, x, y = Counting(), Counting(), floats(3, 4), floats(3, 4)
    run = fast(net)
    for _ in range(3):
        assert_close([run(x), x, net.total], [own(y), y, own.total])
    assert len(builds) == 1


def test_results_share_memory_and_have_strides_as_in_pytorch(inference):
    def function(x):
        y = x.t() + 1
        return x.clone(), x[1], y, y[1:], y.clone(), y.t().view(-1)

    def layout(x, results):
        memory = [each.untyped_storage().data_ptr() for each in (x, *results)]
        return list(map(memory.index, memory)), [each.stride() for each in results]

    x = floats(3, 8)[:, ::2]
    assert_close(fast(function)(x), function(x))
    assert layout(x, fast(function)(x)) == layout(x, function(x))


def test_scalars_and_graph_breaks(inference):
    def function(x, shift, scale):
        y = x * scale + shift
        return (y.relu() if y.sum() > 0 else -y), x.shape[0] + shift

    run = fast(function)
    for rows, shift, scale in [(2, 3, 0.5), (3, -40, 1.5), (4, 7, -2.5), (5, -9, 0.25)]:
        assert_close(run(floats(rows), shift, scale), function(floats(rows), shift, scale))


def test_pytorch_keeps_random_and_unknown_operators(builds, inference):
    def function(x):
        return torch.lgamma(torch.rand_like(x) + x.exp()) * 2 + torch.randn(3)

    results, run = [], fast(function)
    with pytest.warns(UserWarning, match="aten.lgamma.default: 'lgamma'"):
        for each in (run, function):
            torch.manual_seed(1)
            results.append([each(floats(3)), each(floats(3))])
    assert_close(*results)
    assert builds


def test_autocast(builds, inference):
    net, x = nn.Sequential(small(), nn.ReflectionPad1d(1)), floats(3, 4)
    with torch.autocast("cpu"):
        torch.testing.assert_close(fast(net)(x), net(x), rtol=0, atol=0.01)
    assert "bfloat16" in builds[0].script()


def test_the_fused_layers_of_inference(builds, inference):
    first, second = (
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()
        for options in ({}, {"norm_first": True, "activation": "gelu"})
    )
    padding, future = torch.eye(2, 3).flip(1).bool(), torch.ones(3, 3).triu(1).bool()

    def function(x):
        y, own = second(first(x, src_key_padding_mask=padding), future), first.self_attn
        weights = own.in_proj_weight, own.in_proj_bias, own.out_proj.weight, own.out_proj.bias
        return torch._native_multi_head_attention(y, x, x, 8, 2, *weights, padding, mask_type=1)

    assert_close(fast(function)(floats(2, 3, 8)), function(floats(2, 3, 8)))
    assert builds[0].script().count("R.nn.attention") == 3


class Partly(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = small()

    def forward(self, x, y):
        with torch.no_grad():
            scale = x.abs().mean()
        return self.net(x * y) * scale, scale


@pytest.mark.parametrize("training", [False, True])
def test_gradients_are_pytorchs(training, builds):
    def outcome(net, run):
        x = floats(3, 4).requires_grad_()
        result, scale = run(x, x * 2)
        (slope,) = torch.autograd.grad(result.mul_(3).sum(), x, create_graph=True)
        slope.square().sum().backward()
        grads = [each.grad for each in net[0].parameters()]
        return result, scale.requires_grad, slope, x.grad, grads, list(net.buffers())

    net = Partly().train(training)
    own = copy.deepcopy(net)
    assert_close(outcome(net.net, fast(net)), outcome(own.net, own))
    assert len(builds) == (not training)


def test_an_unknown_option():
    with pytest.raises(Exception, match="no option 'targte'"):
        fast(small(), options={"targte": "c"})(floats(3, 4))
