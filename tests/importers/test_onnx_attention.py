"""Attention in ONNX's form and in ONNX Runtime's."""

import numpy as np
import pytest
from onnx_models import assert_imports, floats, model_of

from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx


def heads_of(x, count):
    return x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def attended(q, k, v, bias, softcap=0):
    """From (batch, head, position, feature) to (batch, position, feature)."""
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5
    weights = np.exp((np.tanh(scores / softcap) * softcap if softcap else scores) + bias)
    mixed = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2)
    return mixed.reshape(*mixed.shape[:2], -1).astype(q.dtype)


def unless(is_seen):
    return np.where(is_seen, 0, -np.inf)


def turned(x, angles):
    pairs = np.split(x, 2, -1)
    result = (pairs[0] + 1j * pairs[1]) * np.exp(1j * angles)
    return np.concatenate([result.real, result.imag], -1).astype(x.dtype)


def test_a_decoder_step_is_one_operator_with_a_causal_mask():
    text = """g (float[b, 4, n, 2] q, float[b, 2, n, 2] k, float[b, 2, p, 2] past)
        => (float[b, 4, n, 2] y, float[b, 2, ?, 2] keys, float[b, 2, ?, 2] values) {
        y, keys, values = Attention<is_causal=1, left_window_size=2>(q, k, k, "", past, past) }"""
    sizes = [(1, 4), (3, 0), (2, 3)]
    calls = ([floats(2, 4, n, 2), floats(2, 2, n, 2), floats(2, 2, p, 2)] for n, p in sizes)
    script = assert_imports(model_of(text, 25), *calls).script()
    assert 'causal_mask="BottomRight", window_size=3' in script
    assert "R.arange" not in script and "softmax" not in script


@pytest.mark.parametrize("softcap", [0.0, 2.0])
def test_a_short_mask_hides_the_other_keys_and_a_query_may_see_none(softcap):
    text = f"""g (float[1, n, 4] q, float[1, m, 4] k, bool[n, t] mask) => (float[1, n, 4] y) {{
        y = Attention<q_num_heads=2, kv_num_heads=2, softcap={softcap}>(q, k, k, mask) }}"""
    calls = ([floats(1, 3, 4), floats(1, 4, 4), np.tri(3, t, -1, bool)] for t in (1, 4))
    assert_imports(model_of(text, 24), *calls)


@pytest.mark.parametrize(
    ("mask", "is_seen"),
    [
        ([4, 2], [[1, 1, 1, 1], [1, 1, 0, 0]]),
        ([4, 3, 0, 1], [[1, 1, 1, 1], [0, 1, 1, 0]]),
        ([[1, 0, 1, 1], [1, 1, 0, 1]], [[1, 0, 1, 1], [1, 1, 0, 1]]),
    ],
)
def test_fused_self_attention_with_a_past(mask, is_seen):
    mask, w, bias = np.array(mask, "int32"), floats(3, 12), floats(12)
    text = f"""g (float[b, n, 3] x, int32[{"m" if mask.ndim == 1 else "b, t"}] mask,
        float[2, b, 2, p, 2] past) => (float[b, n, 4] y, float[2, b, 2, ?, 2] present) {{
        y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>
            (x, w, bias, mask, past) }}"""

    def wanted(x, _, past):
        q, *new = (heads_of(part, 2) for part in np.split(x @ w + bias, 3, -1))
        present = np.concatenate([past, new], 3)
        seen = np.tri(3, 4, 1) * np.array(is_seen)[:, None, None]
        return attended(q, *present, unless(seen)), present

    call = [floats(2, 3, 3), mask, floats(2, 2, 2, 1, 2)]
    assert_imports(model_of(text, w=w, bias=bias), call, wanted=wanted)


def test_cross_attention_with_a_bias_for_each_operand():
    text = """g (float[b, n, 4] q, float[b, m, 4] k, float[1, 2, n, m] added) => (float[b, n, 4] y)
        { y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k, bias, "", added) }"""
    bias = floats(3, 4)

    def wanted(q, k, added):
        return attended(*(heads_of(x + own, 2) for x, own in zip((q, k, k), bias)), added)

    call = [floats(2, 3, 4), floats(2, 5, 4), floats(1, 2, 3, 5)]
    assert_imports(model_of(text, bias=bias.ravel()), call, wanted=wanted)


@pytest.mark.parametrize("softcap", [0.0, 1.5])
def test_grouped_queries_append_to_caches_of_several_lengths(softcap):
    text = f"""g (float[b, n, 16] qkv, float[b, 1, p, 4] past, int32[b] last, int32 total)
        => (float[b, n, 8] y, float[b, 1, ?, 4] keys, float[b, 1, ?, 4] values) {{
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1,
            do_rotary=1, local_window_size=3, softcap={softcap}>
            (qkv, "", "", past, past, last, total, cos, sin) }}"""
    angles = floats(9, 2)

    def wanted(qkv, past, last, total):
        q, k, v = np.split(heads_of(qkv, 4), [2, 3], 1)
        count, size = q.shape[2], max(past.shape[2], total)
        places = last[:, None] + 1 - count + np.arange(count)
        q, k = (turned(x, angles[places][:, None]) for x in (q, k))
        caches = np.zeros((2, len(q), 1, size, 4), q.dtype)
        for at, own in enumerate(places):
            caches[:, at, :, : own[0]] = past[at, :, : own[0]]
            caches[:, at, :, own[0] : own[-1] + 1] = k[at], v[at]
        behind = places[:, None, :, None] - np.arange(size)
        return attended(q, *caches, unless((behind >= 0) & (behind < 3)), softcap), *caches

    def call(count, past, *last):
        lengths = np.array(last, "int32"), np.array(max(last) + 1, "int32")
        return [floats(len(last), count, 16), floats(len(last), 1, past, 4), *lengths]

    model = model_of(text, cos=np.cos(angles), sin=np.sin(angles))
    assert_imports(model, call(4, 0, 3), call(1, 5, 5, 2), call(2, 8, 4), wanted=wanted)


def test_rotary_positions_may_be_given_by_the_first():
    text = """g (float[b, n, 8] x, int64[1] first) => (float[b, n, 8] y) {
        y = com.microsoft.RotaryEmbedding(x, first, cos, sin) }"""
    angles, x = floats(9, 2), floats(2, 3, 8)
    wanted = turned(x.reshape(2, 3, 2, 4), angles[4:7, None]).reshape(x.shape)
    model = model_of(text, cos=np.cos(angles), sin=np.sin(angles))
    assert_imports(model, [x, np.array([4])], wanted=lambda *_: wanted)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Attention(x, x, x)", "number of heads"),
        ("Attention<q_num_heads=2, kv_num_heads=4>(x, x, x)", "key"),
        ("com.microsoft.MultiHeadAttention<num_heads=3>(x, x, x)", "reshape"),
        ("com.microsoft.MultiHeadAttention<num_heads=2>(x)", "without keys"),
        ("com.microsoft.Attention<num_heads=2, do_rotary=1>(x, x)", "do_rotary"),
    ],
)
def test_a_bad_node_is_refused(node, message):
    model = model_of(f"g (float[1, 3, 8] x) => (float[?] y) {{ y = {node} }}", 23)
    with pytest.raises(IRError, match=message):
        from_onnx(model)
