"""What lies between the layers of a quantized network stays in bytes, and keeps its values."""

import numpy as np
import pytest
from kernel_cases import Case
from narrow_cases import conv, decoded, stored
from results import assert_same, compiled
from tiers import RUNNING, check, joined

from tvmscript import relax
from tvmscript.backend import lowered
from tvmscript.backend.graph.printer import graph_text
from tvmscript.backend.launches import SCHEDULE
from tvmscript.ir.relax import Constant
from tvmscript.ir.traversal import walk
from tvmscript.script import relax as R

EVERY_BYTE = np.arange(256, dtype="uint8")


def quantize(x, scale=1 / 64, zero=100, dtype="uint8"):
    return R.quantize(x, R.const(scale), R.const(zero, dtype), -1, dtype)


def dequantize(x, scale=1 / 64, zero=100, dtype="uint8"):
    return R.dequantize(x, R.const(scale), R.const(zero, dtype), -1)


def rounded(x, *parameters):
    return dequantize(quantize(x, *parameters), *parameters)


def last_graph(case):
    graphs = []
    lowered(case.function(), "c", observe=lambda _, graph: graphs.append(graph))
    return graphs[-1]


def assert_values(case, *arguments):
    found, wanted = (compiled(case.function(), target) for target in ("c", "numpy"))
    for args in [arguments] if arguments else case.arguments():
        assert_same(found(*args), wanted(*args))


def silu(x):
    return x * rounded(R.sigmoid(x), 1 / 255, 0)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("between", "scale", "gone"),
    [(lambda x: x, 0.037, "round"), (lambda x: x, 0.0493, "/"), (silu, 0.02, "sigmoid")],
    ids=["the same scale", "another", "an activation"],
)
def test_a_byte_of_a_byte(between, scale, gone, dtype):
    case = Case(
        lambda x: quantize(between(dequantize(x, 0.037, 9, dtype)), scale, 9, dtype),
        (256,),
        dtype=dtype,
    )
    assert gone not in graph_text(last_graph(case))
    assert_values(case, EVERY_BYTE.view(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("length", [3, 5, 12, 1000])
def test_a_table_of_bytes_is_read_a_vector_at_a_time(dtype, length):
    case = Case(
        lambda x: quantize(silu(dequantize(x, 0.037, 9, dtype)), 0.02, 9, dtype),
        (length,),
        dtype=dtype,
    )
    assert ("look_up" in lowered(case.function(), "c").module.script()) == (length > 3)
    assert_values(case, np.random.default_rng(0).integers(256, size=length).astype(dtype))


def test_the_phases_of_a_transposed_convolution_gather_no_scales():
    random = np.random.default_rng(0)
    filters = R.const(random.integers(-127, 128, (32, 24, 2, 2)).astype("int8"))
    scales = R.const(random.uniform(0.001, 0.01, 24).astype("float32"))

    def upsampled(x):
        weights = R.dequantize(filters, scales, R.const(0, "int8"), 1)
        return R.nn.conv2d_transpose(dequantize(x), weights, 2)

    case = Case(upsampled, (1, 32, 9, 11), dtype="uint8")
    lowering = lowered(case.function(), "c")
    texts = [lowering.module[name].script() for name in lowering.kernels]
    (product,) = (text for text in texts if "tiles" in text)
    assert "% T.int64(24)" not in product
    assert_values(case)


def test_a_division_stays_where_a_product_would_round_otherwise():
    """With a ratio of three halves, every other result is a tie, or misses one by the last bit."""
    cases = [
        Case(lambda x, s=s: quantize(dequantize(x, s, 0), 2 * s / 3, 0), (256,), dtype="uint8")
        for s in np.linspace(0.01, 0.1, 5).tolist()
    ]
    assert any("/" in graph_text(last_graph(case)) for case in cases)
    for case in cases:
        assert_values(case, EVERY_BYTE)


@pytest.mark.parametrize(
    ("scale", "window", "is_narrow"),
    [
        (0.5, {"pool_size": 3, "strides": 2, "padding": 1}, True),
        (0.5, {"pool_size": 2, "strides": 2, "ceil_mode": True}, True),
        (-0.5, {"pool_size": 2}, False),
        (0.5, {"pool_size": 2, "padding": 2}, False),  # Some windows have only padding.
    ],
)
def test_bytes_are_pooled_as_they_are_stored(scale, window, is_narrow):
    case = Case(
        lambda x: R.nn.max_pool2d(dequantize(x, scale), **window), (1, 2, 9, 13), dtype="uint8"
    )
    (pool,) = (stage for stage in last_graph(case).stages if stage.over)
    assert (pool.term.dtype == "uint8") == is_narrow
    assert_values(case, np.resize(EVERY_BYTE * 37, (1, 2, 9, 13)))


def layer(x, filters, size=1, scale=1 / 64):
    """The weights' scale is a power of two, so that every target rounds alike."""
    numbers = np.random.default_rng(filters).integers(-9, 9, (filters, x.shape[1], size, size))
    return rounded(conv(x, dequantize(R.const(numbers, "int8"), 1 / 64, 0, "int8")), scale)


def shuffled(x):
    y = rounded(R.concat([layer(x, 29), layer(x, 29, 3)], 1))
    y = R.reshape(
        R.permute_dims(R.reshape(y, (1, 2, 29, 12, 12)), [0, 2, 1, 3, 4]), (1, 58, 12, 12)
    )
    first, second = (rounded(R.split(rounded(y), 2, 1)[at]) for at in (0, 1))
    return layer(first, 16), layer(second, 16)


def residual(x):
    return layer(rounded(layer(x, 32) + layer(x, 32, 3)), 16)


@pytest.mark.parametrize("block", [shuffled, residual])
def test_only_bytes_lie_between_layers(block):
    case = Case(lambda x: block(rounded(x)), (1, 16, 12, 12))
    graph = last_graph(case)
    between = [s for s in graph.stages if any(reader.over for reader in graph.readers(s.tensor))]
    wide = [s for s in graph.stages if s.tensor.dtype != "uint8" and s.shape[1] != 16]
    assert between and not wide
    assert all(graph.layout[stage.tensor].order[-1] == 1 for stage in between)
    assert_values(case)


def calibrated(x):
    for at in range(4):
        x = rounded(R.linear(x, decoded(32, 32)), 2.0 ** -(at + 3), 90 + at)
    return x


@pytest.mark.parametrize("target", ["c", "cuda -arch=sm_80"])
def test_layers_that_differ_in_their_scales_share_a_kernel(target):
    case = Case(lambda x: calibrated(rounded(x)), (20, 32))
    assert len(lowered(case.function(), target).kernels) <= 3


@pytest.mark.parametrize("tier", RUNNING)
def test_and_keep_their_own_values_on_a_gpu(tier):
    case = Case(
        lambda x: layer(layer(layer(rounded(x), 16), 16, 1, 1 / 8), 16, 1, 1 / 4), (1, 16, 6, 6)
    )
    check(tier, joined({"main": case.function()}), [("main", next(case.arguments()))])


def test_weights_that_are_decoded_at_the_top_reach_a_later_region():
    def network(x):
        weights = relax.BlockBuilder.current().emit(decoded(32, 64))
        return R.linear(rounded(stored(x)), weights)

    lowering = lowered((case := Case(network, (20, 64))).function(), "c")
    kernels = (lowering.module[name] for name in lowering.kernels)
    assert any("prepacked" in kernel.attrs[SCHEDULE] for kernel in kernels)
    sizes = [len(x.value.content) for x in walk(lowering.module["main"]) if isinstance(x, Constant)]
    assert sum(sizes) < 2 * 32 * 64
    assert_values(case)


def test_a_constant_that_two_regions_read_is_packed_in_both():
    def network(x):
        weights = relax.BlockBuilder.current().emit(R.exp(decoded(64, 64)))
        return R.linear(stored(R.linear(x, weights)), weights)

    lowering = lowered(Case(network, (20, 64)).function(), "c")
    assert all("prepacked" in lowering.module[name].attrs[SCHEDULE] for name in lowering.kernels)


ALIASED = """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def bump(a: T.Buffer((4,), "int8")):
        for i in range(4):
            a[i] = a[i] + T.int8(1)

    @R.function(pure=False)
    def main(x: R.Tensor((4,), "int8")):
        own = R.abs({source})
        view = R.memory.view(own)
        before = R.dequantize({read}, R.const(1.0), R.const(0, "int8"))
        Module.bump({written})
        return before, R.astype({read}, "float32")
"""


@pytest.mark.parametrize("source", ["x", 'R.const([1, -2, 3, 4], "int8")'])
@pytest.mark.parametrize(("read", "written"), [("view", "own"), ("own", "view")])
def test_nothing_is_decoded_after_a_write_under_another_name(source, read, written):
    main = compiled(ALIASED.format(source=source, read=read, written=written), "c")
    for _ in range(2):
        before, after = main(np.int8([1, -2, 3, 4]))
        assert (before.tolist(), after.tolist()) == ([1, 2, 3, 4], [2, 3, 4, 5])
