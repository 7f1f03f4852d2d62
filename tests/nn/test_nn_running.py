"""What exported modules compute."""

import inspect

import numpy as np
import pytest
from native import needs_cxx

import tvmscript
from tvmscript import relax, runtime, te
from tvmscript.relax.frontend import nn
from tvmscript.relax.frontend.nn import op, spec
from tvmscript.relax.frontend.nn.llm import llama_rope
from tvmscript.script import tirx as T


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def computing(forward):
    return type("Model", (nn.Module,), {"forward": staticmethod(forward)})()


def result(forward, *arrays, symbolic=()):
    """`forward` of `arrays`, whose sizes in `symbolic` are not told to the exporter."""
    shapes = [[f"n{size}" if size in symbolic else size for size in x.shape] for x in arrays]
    specs = [spec.Tensor(shape, x.dtype.name) for shape, x in zip(shapes, arrays)]
    names = inspect.signature(forward).parameters
    mod, _ = computing(forward).export_tvm({"forward": dict(zip(names, specs))})
    value = tvmscript.compile(mod, "numpy")["forward"](*arrays)
    return [each.numpy() for each in value] if isinstance(value, tuple) else value.numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=False)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (1 - x) * 2 + np.float32(3) * x,
        lambda x: 2 / -x / 4,
        lambda x: (x >= 0.5).astype("float32") - (x < 0).astype("float32"),
        lambda x: x.reshape(4, 3) @ x.repeat(2, 1),
    ],
)
def test_pythons_operators_mean_what_numpys_do(formula):
    assert_close(result(lambda x: formula(x), random(3, 4)), formula(random(3, 4)))


def test_an_odd_timestep_embedding_ends_with_a_zero():
    steps = np.array([0, 3], "float32")
    angles = steps[:, None] * [1, 1e-4]
    expected = np.hstack([np.sin(angles), np.cos(angles), np.zeros((2, 1))])
    assert_close(result(lambda x: op.get_timestep_embedding(x, 5), steps), expected)


@pytest.mark.parametrize("symbolic", [(), (3, 6)])
def test_sampling_keeps_the_likeliest_tokens(symbolic):
    prob = np.array([[4, 32, 8, 2, 16, 2]] * 3, "float32") / 64
    index = np.argsort(-prob, kind="stable")
    ordered = np.take_along_axis(prob, index, 1)
    top_p, top_k = np.array([[0.8], [2], [0.9]], "float32"), np.array([[9], [9], [2]], "int32")

    kept = prob * (prob >= np.array([[8], [0], [16]]) / 64)
    renormalized = result(
        op.renormalize_top_p_top_k_prob, prob, ordered, top_p, top_k, symbolic=symbolic
    )
    assert_close(renormalized, kept / kept.sum(1, keepdims=True))

    sample, operands = op.sample_top_p_top_k_from_sorted_prob, (ordered, index, top_p, top_k)
    high = np.full((3, 1), 0.999, "float32")
    assert result(sample, *operands, high, symbolic=symbolic).ravel().tolist() == [2, 5, 4]
    draws, rows = np.array([[0], [0.56], [0.58], [0.7]], "float32"), np.array([[0], [0], [0], [2]])
    assert result(sample, *operands, draws, rows, symbolic=symbolic).ravel().tolist() == [
        1,
        1,
        4,
        4,
    ]
    drawn = result(op.multinomial_from_uniform, prob, high - 0.4, symbolic=symbolic)
    assert drawn.ravel().tolist() == [2, 2, 2]


CONTEXT = {"original_max_position_embeddings": 64, "factor": 4.0}
SLOW = 10000.0 ** -np.linspace(0, 0.75, 4)


@pytest.mark.parametrize(
    ("scaling", "rates"),
    [
        ({}, SLOW),
        ({"rope_type": "gptj"}, SLOW),
        (
            CONTEXT | {"rope_type": "llama3", "low_freq_factor": 2.0, "high_freq_factor": 4.0},
            SLOW / [1, 4, 4, 4],
        ),
        (CONTEXT | {"rope_type": "yarn", "beta_fast": 32, "beta_slow": 2}, SLOW / [1, 4, 4, 4]),
    ],
)
def test_rope_turns_each_pair_at_its_rate(scaling, rates):
    qkv = random(1, 2, 3, 10)
    q, k, v = result(lambda qkv: llama_rope(qkv, 7, 10000, 1, 1, 1, scaling, 8), qkv)
    is_interleaved = scaling.get("rope_type") == "gptj"
    real, imaginary = np.s_[0:8:2, 1:8:2] if is_interleaved else np.s_[:4, 4:8]
    turns = np.exp(1j * np.array([5, 6])[:, None, None] * rates)
    before, after = qkv[:, :, :2], np.concatenate([q, k], 2)
    pairs = [x[..., real] + 1j * x[..., imaginary] for x in (before, after)]
    assert_close(pairs[1], pairs[0] * turns)
    assert (after[..., 8:] == before[..., 8:]).all() and (v == qkv[:, :, 2:]).all()


@T.prim_func(private=True, s_tir=True)
def shift(A: T.Buffer((3,), "float32"), by: T.int64, B: T.Buffer((3,), "float32")):
    for i in range(3):
        B[i] = A[i] + T.Cast("float32", by)


def test_kernels_and_packed_functions():
    @runtime.register_global_func("test_nn.scale", override=True)
    def _(x, factor, out):
        out.copyfrom(x.numpy() * factor)

    def forward(x):
        doubled = op.tensor_expr_op(lambda x: te.compute((3,), lambda i: x[i] * 2), "double", [x])
        shifted = op.tensor_ir_op(shift, "shift", [doubled, 1], nn.Tensor.placeholder([3], x.dtype))
        filled = op.tensor_ir_inplace_op(shift, "shift", [shifted, 2, op.empty([3])], 2, x)
        return op.extern("test_nn.scale", [filled, 0.5], x)

    assert_close(result(forward, random(3)), random(3) + 1.5)


def test_jit_keeps_effects_and_debugs_in_order(capsys):
    class Model(nn.Module):
        def __init__(self):
            self.fc, self.cache = nn.Linear(2, "m"), nn.KVCache(1, [2])

        def forward(self, pair):
            x, total = pair
            op.debug_func("test_nn.note", "first", total, 0.5)
            op.print_(x)
            self.cache.append(x)
            return [self.fc(self.cache.view(total))]

    runtime.register_global_func("test_nn.note", lambda *args: print(*args[1:]), override=True)
    model, step = Model(), {"forward": {"pair": (spec.Tensor([1, 2], "float32"), int)}}
    with pytest.raises(ValueError, match=r"no data: fc\.weight, fc\.bias"):
        model.jit(step, out_format="numpy", debug=True)
    model.load_state_dict({"fc.weight": random(3, 2), "fc.bias": random(3)})
    forward = model.jit(step, out_format="numpy", debug=True)["forward"]
    rows = random(3, 2, seed=1)
    for total in (1, 2, 3):
        (projected,) = forward((rows[total - 1 : total], total))
        assert_close(projected, rows[:total] @ random(3, 2).T + random(3))
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert first == "first 1 0.5"
    assert second.startswith(f"{__file__}:") and "shape = (1, 2), dtype = float32" in second
    with pytest.raises(TypeError, match="given 2 arguments"):
        forward(rows, 3)


SOURCE = """
#include <tvm/ffi/c_api.h>
extern "C" int __tvm_ffi_fill(void *, const TVMFFIAny *args, int, TVMFFIAny *) {
  auto *object = static_cast<char *>(args[1].v_ptr);
  if (args[1].type_index == kTVMFFITensor) object += sizeof(TVMFFIObject);
  *static_cast<float *>(reinterpret_cast<DLTensor *>(object)->data) = args[0].v_int64 * FACTOR;
  return 0;
}
"""


@needs_cxx
def test_external_modules_of_one_symbol_stay_apart(tmp_path):
    def calling(external):
        def forward():
            nn.add_extern(external)
            return external["fill"](3)

        return computing(forward)

    symbols, raw = {"fill": lambda _: nn.Tensor.placeholder([], "float32")}, {"forward": {}}
    double, triple = (nn.SourceModule(symbols, SOURCE.replace("FACTOR", n), "cpp") for n in "23")
    with pytest.raises(ValueError, match="allow_extern"):
        calling(double).export_tvm(raw)
    mod, _, external = calling(double).export_tvm(raw, allow_extern=True)
    first = tvmscript.compile(relax.transform.AttachExternModules(external)(mod), "numpy")
    triple.compile(tmp_path / "fill.o")
    second = calling(nn.ObjectModule(symbols, tmp_path / "fill.o")).jit(raw, out_format="numpy")
    assert (first["forward"]().numpy(), second["forward"]()) == (6, 9)


@pytest.mark.parametrize("target", ["numpy", "c"])
def test_a_collective_needs_a_group(target):
    model = computing(lambda x: op.ccl_allreduce(x))
    mod, _ = model.export_tvm({"forward": {"x": spec.Tensor([2], "float32")}})
    with pytest.raises(RuntimeError, match="init_process_group"):
        tvmscript.compile(mod, target)["forward"](random(2))
