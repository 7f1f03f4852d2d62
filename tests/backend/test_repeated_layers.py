"""Equal layers are scheduled once, and packed weights are held once."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from onnx_models import floats
from results import assert_same, compiled

import tvmscript
from tvmscript import relax
from tvmscript.backend import lowered, repeats
from tvmscript.backend.cpu import schedule
from tvmscript.backend.graph.constants import constant_array, constant_data
from tvmscript.ir import assert_structural_equal
from tvmscript.ir.core import Var

R = relax.op


def network(shape, layer, depth=4):
    bb, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(shape, "float32"))
    random = np.random.default_rng(0)

    def weight(*shape):
        return relax.const(random.standard_normal(shape, np.float32) / 8)

    with bb.function("main", [x]):
        for _ in range(depth):
            x = bb.emit(layer(x, weight))
        bb.emit_func_output(x)
    return bb.get()


def dense(x, weight):
    return R.tanh(R.matmul(x, weight(32, 32)) + weight(32))


def transformer(x, weight):
    q, k = (R.matmul(x, weight(32, 32)) for _ in range(2))
    mixed = R.matmul(R.nn.softmax(R.matmul(q, R.permute_dims(k))), x)
    return R.nn.layer_norm(x + mixed, weight(32), weight(32), axes=[1])


def separable(x, weight):
    wide = R.nn.conv2d(x, weight(16, 1, 3, 3), padding=1, groups=16)
    return R.nn.relu(R.nn.conv2d(wide, weight(16, 16, 1, 1))) + x


NETWORKS = {
    "dense": network((5, 32), dense),
    "transformer": network((Var("n", "int64"), 32), transformer),
    "separable": network((1, 16, 9, 9), separable),
}


def scheduled(module):
    """The lowered module, and how often a schedule ran."""
    with mock.patch.object(schedule, "_kernels", wraps=schedule._kernels) as kernels:
        return lowered(module).module, kernels.call_count


@pytest.mark.parametrize("name", NETWORKS)
def test_the_result_is_that_of_scheduling_each_layer(name):
    once, few = scheduled(NETWORKS[name])
    with mock.patch.object(repeats.Repeats, "launches", lambda *args: args[-1]()):
        each, many = scheduled(NETWORKS[name])
    assert few < many
    assert_structural_equal(once, each)


def test_each_layer_has_its_own_weights():
    module, x = NETWORKS["transformer"], floats(7, 32)
    assert_same(compiled(module, "c")(x), compiled(module, "numpy")(x))


def test_a_schedule_that_reads_a_weight_runs_for_each_layer():
    kernels, sums = schedule._kernels, set()

    def reading(new_builder, group):
        loads = (load for stage in group.stages for load in stage.loads)
        sums.add(sum(constant_array(x.tensor).sum() for x in loads if constant_data(x.tensor)))
        return kernels(new_builder, group)

    with mock.patch.object(schedule, "_kernels", reading):
        lowered(NETWORKS["dense"])
    assert len(sums) == 4


def test_packed_weights_can_be_saved(tmp_path):
    tvmscript.save(module := lowered(NETWORKS["dense"]).module, tmp_path / "lowered.py")
    assert (tmp_path / "lowered.safetensors").exists()
    assert_structural_equal(tvmscript.load(tmp_path / "lowered.py"), module)


def test_packed_weights_are_held_once():
    module = network((4, 512), lambda x, weight: R.matmul(x, weight(512, 512)), depth=16)
    compiled(NETWORKS["dense"], "c")  # What is imported on first use does not count.
    tracemalloc.start()
    try:
        compiled(module, "c")
        assert 16 << 20 < tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()
