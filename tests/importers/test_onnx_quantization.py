"""Quantized ONNX models: their values, and that their weights stay narrow."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import assert_imports, floats, model_of
from results import compiled

from tvmscript.importers.gguf import FORMATS
from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx

F = np.float32


def quants(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    numbers = np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape)
    return np.asarray(numbers).astype(dtype)


def scales(*shape):
    return np.asarray(abs(floats(*shape)) / 64 + F(0.01))


def packed(numbers, bits):
    fields = numbers.reshape(*numbers.shape[:-1], -1, 8 // bits).astype(int)
    return (fields << np.arange(0, 8, bits)).sum(-1).astype("uint8")


def assert_stays(module, name, dtype):
    (line,) = (line for line in module.script().splitlines() if line.strip().startswith(f"{name}:"))
    assert f'dtype="{dtype}"' in line


@pytest.mark.parametrize("dtype", ["int8", "uint4", "int2"])
def test_blocks_along_a_free_batch_go_there_and_back(dtype):
    text = """g (float[n, 10] x, float[n, 3] s) => (float[n, 10] y) {
        q = QuantizeLinear<axis=1, block_size=4, output_dtype=%d>(x, s)
        y = DequantizeLinear<axis=1, block_size=4>(q, s) }"""
    model = model_of(text % {"int8": 3, "uint4": 21, "int2": 26}[dtype], 25)
    assert_imports(model, *([floats(n, 10), scales(n, 3) * 9] for n in (1, 5)))


def test_a_small_weight_of_four_bits_stays_narrow():
    text = """g (float[n, 6] x) => (float[n, 3] y) {
        real = DequantizeLinear<axis=0, block_size=4>(w, s, z)
        y = MatMul(x, real) }"""
    w, z = quants(ml_dtypes.int4, 6, 3), quants(ml_dtypes.int4, 2, 3)
    module = assert_imports(model_of(text, 21, w=w, s=scales(2, 3), z=z), [floats(2, 6)])
    assert_stays(module, "w", "int4")


def test_an_integer_product_has_zero_points_by_row_and_by_column():
    text = "g (uint8[3, k] a, int8[k, 3] b) => (int32[3, 3] y) { y = MatMulInteger(a, b, p, q) }"
    p, q = quants("uint8", 3), quants("int8", 3)
    assert_imports(
        model_of(text, p=p, q=q),
        *([quants("uint8", 3, k), quants("int8", k, 3)] for k in (0, 3, 700)),
        wanted=lambda a, b: (a.astype("int32") - p[:, None]) @ (b.astype("int32") - q),
    )


def test_a_convolution_pads_with_the_zero_point():
    text = """g (uint8[n, 4, h, 5] x) => (uint8[?, ?, ?, ?] y) {
        y = QLinearConv<group=2, pads=[1, 0, 2, 1]>(x, xs, xz, w, ws, wz, ys, xz, b) }"""
    weights = {"w": quants("int8", 6, 2, 3, 3), "ws": scales(6), "wz": quants("int8", 6)}
    rest = {"xs": F(0.02), "xz": np.uint8(99), "ys": F(0.3), "b": np.arange(6, dtype="int32") * 99}
    module = assert_imports(model_of(text, **weights, **rest), [quants("uint8", 2, 4, 3, 5)])
    assert_stays(module, "w", "int8")


def test_a_quantized_gemm_may_give_floats():
    text = """g (uint8[n, 5] a) => (float[n, 5] y) {
        y = com.microsoft.QGemm<transB=1, alpha=0.5>(a, s, z, b, bs, bz, c) }"""
    b, bs, bz, c = quants("int8", 5, 5), scales(5), quants("int8", 5), np.arange(5, dtype="int32")
    assert_imports(
        model_of(text, s=F(0.25), z=np.uint8(7), b=b, bs=bs, bz=bz, c=c),
        [quants("uint8", 2, 5)],
        wanted=lambda a: ((a.astype(F) - 7) @ (b.T.astype(F) - bz) + c.astype(F)) * bs / 8,
    )


def test_the_operators_of_a_quantizer_compute_on_real_numbers():
    text = """g (int8[n, 4] a) => (int8[n, 8] y) {
        b = com.microsoft.QLinearLeakyRelu<alpha=0.5>(a, half, z, half, z)
        c = com.microsoft.QLinearAdd(a, half, z, b, half, z, two)
        y = com.microsoft.QLinearConcat<axis=1>(half, z, b, half, z, c, two, zero) }"""

    def wanted(a):
        steps = a.astype(F) - 3
        b = np.rint(np.maximum(steps, steps / 2))
        return (np.hstack([b, np.rint((steps + b) / 4) * 4]) + 3).clip(-128, 127).astype("int8")

    model = model_of(text, half=F(0.5), two=F(2), z=np.int8(3), zero=np.int8(0))
    assert_imports(model, [quants("int8", 9, 4)], wanted=wanted)


@pytest.mark.parametrize(("bits", "zeros"), [(2, "packed"), (4, "floats"), (4, ""), (8, "packed")])
def test_packed_weights_whose_last_block_is_short(bits, zeros):
    numbers, points = (quants("uint8", 5, size) >> 8 - bits for size in (48, 4))
    given = {"packed": packed(points[:, : 3 if bits == 8 else 4], bits), "floats": floats(5, 3)}
    point = {"packed": points[:, :3], "floats": floats(5, 3), "": np.full((5, 3), 8)}[zeros]
    text = f"""g (float[n, 40] x) => (float[n, 5] y) {{
        y = com.microsoft.MatMulNBits<K=40, N=5, bits={bits}, block_size=16>
            (x, w, s, "{zeros}", "", bias) }}"""
    w, s, bias = packed(numbers, bits).reshape(5, 3, -1), scales(5, 3), floats(5)
    real = ((numbers.astype(F) - point.repeat(16, 1)) * s.repeat(16, 1)).astype(F)[:, :40]
    model = model_of(text, w=w, s=s, bias=bias, **given)
    module = assert_imports(model, [floats(2, 40)], wanted=lambda x: x @ real.T + bias)
    assert_stays(module, "w", "uint8")


@pytest.mark.parametrize("is_packed", [False, True])
def test_rows_of_a_quantized_table(is_packed):
    text = """g (int64[n, 2] rows) => (float[n, 2, 32] y) {
        y = com.microsoft.GatherBlockQuantized<block_size=16>(w, rows, s) }"""
    w, s = quants(ml_dtypes.int4, 6, 32), scales(6, 2)
    real = np.vstack([w.astype(F) * s.repeat(16, 1), np.zeros((1, 32), F)])
    model = model_of(text, w=packed(w.astype(int) + 8, 4) if is_packed else w, s=s)
    rows = np.array([[5, 0], [-2, 9]])
    assert_imports(model, [rows], wanted=lambda _: real[[[5, 0], [4, 6]]])


def test_every_format_of_gguf_blocks():
    nodes, outputs, weights = [], [], {}
    for name, (elements, fields, _) in FORMATS.items():
        # Without this bit a scale is finite and small.
        parts = [quants("uint8", 2, size) & (0xBF if size <= 4 else 0xFF) for size in fields]
        weights[f"{name}_bytes"] = np.hstack(parts).ravel()
        attributes = f'format="gguf:{name}", shape=[2, {elements}]'
        nodes.append(f"{name} = DequantizePacked<{attributes}>({name}_bytes)")
        outputs.append(f"float[2, {elements}] {name}")
    text = f"g () => ({', '.join(outputs)}) {{ {chr(10).join(nodes)} }}"
    assert_imports(model_of(text, 29, **weights), [])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("DequantizeLinear<axis=0>(q, s)", "has 3 elements, but the axis has 2"),
        ("DequantizeLinear<block_size=4>(q, s)", "must have 2 dimensions"),
        ("BitCast<to=1>(q)", "same bits"),
        ('DequantizePacked<format="gguf:iq2_xs", shape=[256]>(q)', "cannot be decoded"),
        ('DequantizePacked<format="gguf:q4_0", shape=[32]>(q)', "expected 18 bytes, not 16"),
        ("com.microsoft.MatMulNBits<K=3, N=2, bits=3, block_size=16>(s, q, s)", "not 3"),
        ('com.microsoft.MatMulNBits<K=3, N=2, block_size=16>(s, "", s)', "lacks its input b"),
        ("com.microsoft.MatMulNBits<K=3.0, N=2, block_size=16>(s, q, s)", "attribute K"),
        ("com.microsoft.QLinearAdd(q, s)", "has 3 elements|lacks its input"),
    ],
)
def test_a_bad_node_is_refused(node, message):
    model = model_of(f"g (uint8[2, 8] q, float[3] s) => (float[?] y) {{ y = {node} }}", 29)
    with pytest.raises(IRError, match=message):
        from_onnx(model)


def test_a_quantized_lstm_is_the_lstm_of_its_real_weights():
    head = "g (float[t, 2, 3] x) => (float[t, 2, 2, 2] y)"
    attributes = '<hidden_size=2, direction="bidirectional">'
    inputs = 'x, w, r, "", "", "", "", "", ws, wz, rs, rz'
    quantized = f"com.microsoft.DynamicQuantizeLSTM{attributes}({inputs})"
    w, ws, wz = quants("int8", 2, 3, 8), scales(2, 8), quants("int8", 2, 8) // 9
    r, rs, rz = quants("int8", 2, 2, 8), scales(2), quants("int8", 2) // 9
    real = {
        "w": ((w.astype(F) - wz[:, None]) * ws[:, None]).swapaxes(1, 2),
        "r": ((r.astype(F) - rz[:, None, None]) * rs[:, None, None]).swapaxes(1, 2),
    }
    rounded = "q, s, z = DynamicQuantizeLinear(x) a = DequantizeLinear(q, s, z)"
    plain = from_onnx(model_of(f"{head} {{ {rounded} y = LSTM{attributes}(a, w, r) }}", **real))
    model = model_of(f"{head} {{ y = {quantized} }}", w=w, ws=ws, wz=wz, r=r, rs=rs, rz=rz)
    assert_imports(model, [floats(4, 2, 3)], wanted=compiled(plain, "numpy"))
