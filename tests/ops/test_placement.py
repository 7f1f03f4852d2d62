"""Targets, virtual devices and distributed tensors."""

import pickle

import pytest

from tvmscript import ScriptError
from tvmscript.ir import IRError, Target, structural_equal
from tvmscript.script import from_source
from tvmscript.script import ir as I
from tvmscript.script import relax as R

MODULE = """
@I.ir_module
class Module:
    I.module_global_infos({{
        "mesh": [R.device_mesh((2,), I.Range(0, 2)), R.device_mesh((2, 2), [0, 2, 1, 3])],
        "vdevice": [I.vdevice("c"), I.vdevice("cuda", 3), I.vdevice("cuda", 1, "shared")],
    }})
    @R.function
    def main(x: {}, y: {}):
        z = {}
        return z
"""


def on(device):
    return f'R.Tensor((4, 4), "float32", {device!r})'


def split(placement, shape=(4, 6)):
    return f'R.DTensor({shape}, "float32", "mesh[{placement.count(",")}]", "{placement}")'


def result(x, y, call):
    module = from_source(MODULE.format(x, y, call))
    assert structural_equal(from_source(module.script(show_meta=True)), module)
    return module["main"].ret_ty


@pytest.mark.parametrize(
    ("x", "y", "call", "expected"),
    [
        ("cuda", None, "R.abs(x)", 3),
        ("cuda:1", None, "R.abs(x)", 1),
        ("vdevice:2", "cuda:1:shared", "R.add(x, y)", 1),
        (None, "cuda", "R.add(x, y)", 3),
        (None, "cuda", "R.full_like(x, R.sum(y))", None),
        ("c", "cuda", "R.concat([x, y])", None),
        ("c", None, 'R.to_vdevice(x, "cuda")', 3),
        ("c", None, "R.hint_on_device(x, R.cuda(1))", 0),
    ],
)
def test_the_device_of_a_result(x, y, call, expected):
    device = result(on(x), on(y), call).vdevice
    assert (device and device.vdevice_id) == expected


@pytest.mark.parametrize(
    ("x", "y", "call", "expected"),
    [
        (split("R"), split("S[0]", (6,)), "R.add(x, y)", "S[1]"),
        (split("R"), split("S[0]", (1, 6)), "R.add(x, y)", "R"),
        (split("S[0], R"), split("R, S[1]", (6, 8)), "R.matmul(x, y)", "S[0], S[1]"),
        (split("S[1]"), split("S[0]", (6, 8)), "R.matmul(x, y)", "R"),
        (split("S[0], S[1]"), split("R"), "R.sum(x, 0)", "R, S[0]"),
        (split("S[0], S[1]"), split("R"), "R.nn.softmax(x)", "S[0], R"),
        (split("S[0], S[1]"), split("R"), "R.permute_dims(x)", "S[1], S[0]"),
        (split("S[1]"), split("R"), "R.reshape(x, (2, 2, 2, 3))", "S[2]"),
        (split("S[1]"), split("R"), "R.ccl.allreduce(x)", "R"),
        (split("R"), split("R"), "R.dist.redistribute_replica_to_shard(x, 2, 1)", "S[1]"),
        (split("R"), split("R"), 'R.dist.redistribute(x, "mesh[1]", "R, S[0]")', "R, S[0]"),
        (split("S[0]"), split("R"), f"x + R.dist.const([1] * 6, {split('R', (6,))})", "S[0]"),
    ],
)
def test_the_placement_of_a_result(x, y, call, expected):
    assert str(result(x, y, call).placement) == expected


@pytest.mark.parametrize(
    ("x", "y", "call", "code"),
    [
        (on("c"), on("cuda"), "R.add(x, y)", "device-mismatch"),
        (on("cuda:2"), on(None), "x", "unknown-device"),
        (on("metal"), on(None), "x", "unknown-device"),
        (split("R, R, R"), on(None), "x", "unknown-device"),
        (split("S[2]"), on(None), "x", "axis-out-of-range"),
        (split("P"), on(None), "x", "bad-placement"),
        (split("R", (4, 4)), on(None), "R.add(x, y)", "argument-type"),
        (split("R"), split("R, R"), "R.add(x, y)", "device-mismatch"),
        (split("S[0], R"), split("R, S[0]"), "R.add(x, y)", "bad-placement"),
        (split("R"), on(None), "R.flatten(x)", "argument-type"),
        (on(None), on(None), "R.ccl.scatter_from_worker0(x, 3)", "shape-mismatch"),
    ],
)
def test_refusals(x, y, call, code):
    with pytest.raises(ScriptError) as raised:
        result(x, y, call)
    assert raised.value.diagnostics[0].code == code


def test_a_decorated_class_refers_to_its_own_declarations():
    @I.ir_module
    class Module:
        I.module_global_infos({"vdevice": [I.vdevice("c", 7)], "mesh": [R.device_mesh([1], [5])]})

        @R.function
        def main(x: R.Tensor((2,), "int8", "c"), y: R.DTensor((2,), "int8", "mesh[0]", "R")):
            return x

    x, y = Module["main"].params
    assert (x.ty.vdevice.vdevice_id, y.ty.device_mesh.device_ids) == (7, (5,))
    assert structural_equal(pickle.loads(pickle.dumps(Module)), Module)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("c", {"kind": "c", "keys": ("cpu",), "tag": ""}),
        ("c -march=rv32imc -libs=a,b -x=4", {"march": "rv32imc", "libs": ("a", "b"), "x": 4}),
        ('{"kind": "cuda", "arch": "sm_80"}', {"arch": "sm_80", "thread_warp_size": 32}),
        ("nvidia/nvidia-a100", {"kind": "cuda", "arch": "sm_80"}),
        ({"kind": "opencl", "device": "adreno"}, {"keys": ("adreno", "opencl", "gpu")}),
        ({"kind": "cuda", "host": "c"}, {"host": {"kind": "c", "keys": ("cpu",), "tag": ""}}),
    ],
)
def test_targets_are_completed(written, expected):
    config = Target(written).config
    assert {key: config[key] for key in expected} == expected
    assert Target(config).config == config


@pytest.mark.parametrize("written", ["cdua", "", "{", "c fast", "acme/board", {"arch": "x"}, 3])
def test_bad_targets(written):
    with pytest.raises(IRError, match="target"):
        Target(written)
