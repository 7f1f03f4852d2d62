"""The metadata block: its layouts, every bit of every dtype, and what damage does."""

import base64
import copy
import json
import random
import struct

import numpy as np
import pytest

import tvmscript
from tvmscript import ScriptError, relax
from tvmscript.ir import DataType, TensorData, TensorType, VDevice, assert_structural_equal
from tvmscript.ir.dtype import SMALL_FLOATS
from tvmscript.metadata.blobs import decode_tensor
from tvmscript.script import from_source

DIALECTS = ["0.25", "0.26", "0.27"]
NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (4, 8, 16, 32, 64)]
DTYPES = [*NUMBERS, "bool", "bfloat16", "float16", "float32", "float64", *SMALL_FLOATS]


def returning(constant):
    return relax.Function([], constant)


def constant_of(text, **options):
    return from_source(text, **options).body.body


def dump(graph, key="relax.expr.Constant"):
    block = f'metadata = tvm.ir.load_json("""{json.dumps(graph)}""")'
    return f'{block}\n@R.function\ndef f():\n    return metadata["{key}"][0]\n'


def blob(raw, shape, code, bits):
    header = struct.pack("<QQiiiBBH", 0xDD5E40F096B4A13F, 0, 1, 0, len(shape), code, bits, 1)
    sizes = struct.pack(f"<{len(shape) + 1}q", *shape, len(raw))
    return base64.b64encode(header + sizes + raw).decode()


def string_graph(version, dtype, tensor):
    """A vector of three as the releases up to 0.21 lay it out."""
    prefix, null = ("ffi.", "null") if version == "0.21.0" else ("", "0")
    tensor_type = {"dtype": dtype, "ndim": "1", "shape": "5", "vdevice": null}
    nodes = [
        {"type_key": ""},
        {"type_key": f"{prefix}Map", "keys": ["relax.expr.Constant"], "data": [2]},
        {"type_key": f"{prefix}Array", "data": [3]},
        {
            "type_key": "relax.expr.Constant",
            "attrs": {"data": "9" if prefix else "0", "struct_info_": "4"},
        },
        {"type_key": "relax.TensorStructInfo", "attrs": tensor_type},
        {"type_key": "relax.expr.ShapeExpr", "attrs": {"struct_info_": "8", "values": "6"}},
        {"type_key": f"{prefix}Array", "data": [7]},
        {"type_key": "IntImm", "attrs": {"dtype": "int64", "value": "3"}},
        {"type_key": "relax.ShapeStructInfo", "attrs": {"ndim": "1", "values": "6"}},
        {"type_key": "ffi.NDArray", "repr_str": tensor},
    ]
    blobs = [] if prefix else [tensor]
    return {"root": 1, "nodes": nodes, "b64ndarrays": blobs, "attrs": {"tvm_version": version}}


def written_graph(constant, dialect):
    text = returning(constant).script(show_meta=True, dialect=dialect)
    return json.loads(text.split('"""')[1])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 37)])
def test_every_bit_survives(dialect, name, shape):
    dtype, chance = DataType(name), random.Random(0)
    limit = 2 if name == "bool" else 1 << min(dtype.bits, 8)
    raw = bytes(chance.randrange(limit) for _ in range(int(np.prod(shape)) * dtype.itemsize))
    text = returning(relax.Constant(TensorData(shape, dtype, raw))).script(
        show_meta=True, dialect=dialect
    )
    assert constant_of(text).data == TensorData(shape, dtype, raw)


def test_elements_of_four_bits_are_packed_as_tvm_packs_them():
    data = decode_tensor(blob(bytes([0x24, 0x56, 0xA0, 0x41, 0xA6]), (5,), 17, 4), 27)
    assert data.numpy().tolist() == [1, 2, 3, 4, -1]


@pytest.mark.parametrize(
    ("version", "stated", "code", "bits", "dtype"),
    [
        ("0.15.dev0", "int8", 0, 8, "int8"),
        ("0.19.0", "bool", 1, 1, "bool"),
        ("0.19.0", "e4m3_float8", 6, 8, "float8_e4m3fn"),
        ("0.20.0", "float8_e5m2", 7, 8, "float8_e5m2"),
        ("0.21.0", "bool", 1, 1, "bool"),
    ],
)
def test_old_layouts(version, stated, code, bits, dtype):
    text = dump(string_graph(version, stated, blob(b"\1\0\1", (3,), code, bits)))
    assert constant_of(text).data == TensorData((3,), DataType(dtype), b"\1\0\1")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_constant_keeps_its_device(dialect, shape):
    device = VDevice({"kind": "cuda", "arch": "sm_80", "host": "c"}, 1, "texture")
    constant = relax.const(np.ones(shape, "float32")).replace(
        ty=TensorType(shape, "float32", device)
    )
    text = returning(constant).script(show_meta=True, dialect=dialect)
    assert_structural_equal(constant_of(text), constant)


def test_a_distributed_constant():
    graph = written_graph(relax.const(np.ones(2, "float32")), "0.25")
    nodes, at = graph["nodes"], len(graph["nodes"])
    constant = next(node["data"] for node in nodes if node["type"] == "relax.expr.Constant")
    ty = {"device_mesh": at + 3, "placement": at + 5, "tensor_sinfo": constant["struct_info_"]}
    for kind, data in [
        ("ffi.Shape", [1]),
        ("int", 7),
        ("ffi.Array", [at + 1]),
        ("relax.distributed.DeviceMesh", {"shape": at, "device_ids": at + 2, "device_range": 0}),
        ("relax.distributed.PlacementSpec", {"axis": 0, "kind": 0}),
        ("relax.distributed.Placement", {"dim_specs": at + 6}),
        ("ffi.Array", [at + 4]),
        ("relax.DTensorStructInfo", ty),
    ]:
        nodes.append({"type": kind, "data": data})
    constant["struct_info_"] = at + 7
    found = constant_of(dump(graph)).ty
    assert (found.device_mesh.device_ids, str(found.placement)) == ((7,), "S[0]")


def places(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from places(item, (*path, key))


@pytest.mark.parametrize("release", ["0.19.0", "0.21.0", *DIALECTS])
def test_no_change_to_one_field_gives_other_weights(release):
    constant = relax.const(np.array([1, 0, 1], "int8"))
    graph = (
        written_graph(constant, release)
        if release in DIALECTS
        else string_graph(release, "int8", blob(b"\1\0\1", (3,), 0, 8))
    )
    key, refused = "ir.GenericConst" if release == "0.27" else "relax.expr.Constant", 0
    for *path, last in places(graph):
        for wrong in (-1, 1, 3, 4, 1 << 70, "-1", "3", "uint8", True, None, 1.5, [], {}):
            changed = owner = copy.deepcopy(graph)
            for step in path:
                owner = owner[step]
            owner[last] = wrong
            try:
                assert constant_of(dump(changed, key)).data == constant.data
            except ScriptError as error:
                assert error.diagnostics[0].code == "bad-metadata", (path, last, wrong)
                refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    ("tensor", "complaint"),
    [
        (blob(b"\1\0\1", (3,), 0, 8)[:-4], "has 0 bytes, but says 3"),
        (blob(b"\1\0\1", (3,), 0, 8)[:-1], "cannot be decoded"),
        (blob(b"\1\0\1", (3,), 0, 8)[8:], "does not begin as a tensor"),
        (blob(b"\1\0", (3,), 0, 8), "2 bytes cannot be"),
        (blob(b"\1\0\1", (1 << 62, 1 << 62), 0, 8), "3 bytes cannot be"),
        (blob(b"\1\0\1", (-1, -3), 0, 8), "3 bytes cannot be"),
        (blob(b"\1\0\1", (1, 3), 0, 8), "has the type"),
        (blob(b"\1\0\1", (3,), 1, 8), "has the type"),
        (blob(b"\1\0\1", (3,), 99, 8), "no dtype has the code 99"),
    ],
)
def test_a_damaged_tensor(tensor, complaint):
    with pytest.raises(ScriptError, match=complaint) as caught:
        from_source(dump(string_graph("0.19.0", "int8", tensor)))
    assert caught.value.diagnostics[0].line == 1


def test_a_cycle():
    placed = relax.const([1.0]).replace(ty=TensorType((1,), "float32", VDevice("c")))
    graph = written_graph(placed, "0.26")
    for index, node in enumerate(graph["nodes"]):
        if node["type"] == "target.Target":
            node["data"]["host"] = index
    with pytest.raises(ScriptError, match="a part of itself"):
        from_source(dump(graph))


@pytest.mark.parametrize("use", ["[1]", "[-1]", "[True]", '["0"]', "[0:1]"])
def test_an_index_out_of_range(use):
    text = returning(relax.const([1.0])).script(show_meta=True).replace('"][0]', f'"]{use}')
    with pytest.raises(ScriptError, match="has 1 objects") as caught:
        from_source(text)
    assert "return metadata" in text.split("\n")[caught.value.diagnostics[0].line - 1]


def test_every_truncation_is_an_error():
    text = returning(relax.const([1.0])).script(show_meta=True)
    end = text.rindex('""")')
    for length in range(0, end, 7):
        for cut in (text[:length], text[:length] + text[end:]):
            with pytest.raises(ScriptError):
                from_source(cut)


def test_a_dump_without_its_constants_says_how_to_print_them():
    with pytest.raises(ScriptError, match=r"show_meta=True"):
        from_source(returning(relax.const([1.0])).script())


def test_python_can_load_a_block():
    graph = json.dumps(written_graph(relax.const([2.0]), "0.26"))
    assert tvmscript.ir.load_json(graph)["relax.expr.Constant"][0].data.numpy() == [2.0]
