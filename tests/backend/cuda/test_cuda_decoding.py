"""Decoding on the target "cuda": how often a token waits for the GPU, and allocates on it."""

import gc
import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from results import assert_same
from tiers import entered, needs_emulator, on_gpu

import tvmscript
from tvmscript import relax, tir
from tvmscript.relax import op
from tvmscript.runtime import builtins, empty_cache, from_dlpack

pytestmark = needs_emulator
CACHE, WIDTH, LAYERS = builtins.CACHE, 8, 40  # More layers than the fewest blocks that are kept.
WAITS = "cuStreamSynchronize", "cuCtxSynchronize"
ALLOCATIONS = "cuMemAlloc_v2", "cuMemFree_v2"


def decoder():
    """`step` keeps its rows in caches, and `grow` by concatenation."""
    bb, total = relax.BlockBuilder(), tir.Var("total", "int64")
    row, rows = (relax.TensorType((count, WIDTH), "float32") for count in (1, total))
    with bb.function("start", [x := relax.Var("x", row)], pure=False):
        room = relax.ShapeExpr((16, WIDTH))
        bb.emit_func_output([op.call_packed(f"{CACHE}create", x, room, 0) for _ in range(3)])
    x, length = relax.Var("x", row), relax.Var("length", relax.ShapeType([total]))
    caches = relax.Var("caches", relax.TupleType([relax.AnyType()] * 3))
    with bb.function("step", [x, length, caches], pure=False):
        for at in range(3):
            cache = op.call_packed(f"{CACHE}append", caches[at], op.cos(x))
            seen = bb.emit(op.call_packed(f"{CACHE}view", cache, ty_args=rows))
            x = bb.emit(x + op.max(seen, 0, keepdims=True))
        bb.emit_func_output(x)
    x, past = relax.Var("x", row), relax.Var("past", relax.TupleType([rows] * LAYERS))
    with bb.function("grow", [x, past]):
        bb.emit_func_output([op.concat([past[at], x]) for at in range(LAYERS)])
    return bb.get()


@pytest.fixture
def emulator():
    with entered("emulated") as emulator:
        yield emulator


@pytest.fixture
def built(emulator):
    return tvmscript.compile(decoder(), "cuda")


def tally(emulator):
    return np.array([sum(map(emulator.count, names)) for names in (WAITS, ALLOCATIONS)])


def test_a_token_waits_once_and_allocates_nothing(built, emulator):
    reference, wanted = tvmscript.compile(decoder(), "numpy"), np.ones((1, WIDTH), "float32")
    x = on_gpu(wanted)
    caches, theirs, costs = built["start"](x), reference["start"](wanted), []
    for total in range(1, 21):
        before = tally(emulator)
        x = built["step"](x, [total], caches)
        costs.append((tally(emulator) - before).tolist())
        wanted = reference["step"](wanted, [total], theirs)
        assert_same(x.numpy(), wanted.numpy())
    assert costs[3:16] + costs[17:] == [[1, 0]] * 16  # The 17th token doubles the caches.


def test_caches_that_grow_by_concatenation_seldom_allocate(built, emulator):
    rows = np.arange(160 * WIDTH, dtype="float32").reshape(-1, WIDTH)
    past, costs = (on_gpu(rows[:100]),) * LAYERS, []
    for x in [on_gpu(row[None]) for row in rows[100:]]:
        before = tally(emulator)
        past = built["grow"](x, past)
        costs.append((tally(emulator) - before).tolist())
    assert costs[4:50] == [[1, 0]] * 46
    assert sum(cost != [1, 0] for cost in costs[4:]) <= 2
    for each in past:
        assert_same(each.numpy(), rows)


def test_spare_memory_is_handed_back(built, emulator):
    x = on_gpu(np.ones((1, WIDTH), "float32"))
    kept = built["grow"](x, (x,) * LAYERS)
    gc.collect()
    empty_cache()
    before = emulator.count("allocations")
    built["grow"](x, kept)
    assert emulator.count("allocations") >= before + LAYERS
    empty_cache()
    assert emulator.count("allocations") == before
    assert_same(kept[0].numpy(), np.ones((2, WIDTH), "float32"))


def test_a_call_that_fails_has_still_appended(built):
    x = on_gpu(np.zeros((1, WIDTH), "float32"))
    caches = built["start"](x)
    with pytest.raises(ValueError, match="must"):
        built["step"](x, [5], caches)
    view = tvmscript.get_global_func(builtins.registered_name(f"{CACHE}view"))
    assert_same(view(caches[0]).numpy(), np.ones((1, WIDTH), "float32"))


def test_a_cache_that_python_makes_stays_on_the_gpu(built):
    x = on_gpu(np.zeros((1, WIDTH), "float32"))
    caches = tuple(builtins.create(x.handle(), (2, WIDTH), -1) for _ in range(3))
    built["step"](x, [2], caches)
    rows = from_dlpack(builtins.view(caches[0]))
    assert rows.device == tvmscript.cuda()
    assert rows.numpy().tolist() == [[0] * WIDTH, [1] * WIDTH]


def test_the_example_decodes_with_one_wait_a_token(emulator):
    for name in ("huggingface_hub", "safetensors", "tokenizers"):
        pytest.importorskip(name)
    gpt2 = runpy.run_path(str(Path(__file__).parents[3] / "examples/generation.py"))["gpt2"]
    gpt2.__globals__.update(LAYERS=2, HEADS=2, WIDTH=16, ROW=(2, 8))
    shapes = {"wte.weight": (50, 16), "wpe.weight": (20, 16), "ln_f.weight": (16,), "ln_f.bias": 16}
    layers = {"ln_1": (16,), "ln_2": (16,), "attn.c_attn": (16, 48), "attn.c_proj": (16, 16)}
    layers |= {"mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}
    for at, (name, shape) in itertools.product(range(2), layers.items()):
        shapes |= {f"h.{at}.{name}.weight": shape, f"h.{at}.{name}.bias": shape[-1]}
    random = np.random.default_rng(0)
    module = gpt2({name: random.normal(size=size).astype("f4") for name, size in shapes.items()})
    built, reference = (tvmscript.compile(module, target) for target in ("cuda", "numpy"))
    caches, theirs, wanted = built["start"](), reference["start"](), np.arange(3)
    tokens, costs = on_gpu(wanted), []
    for total in range(3, 12):
        before = tally(emulator)
        tokens = built["step"](tokens, [total], caches)
        costs.append((tally(emulator) - before).tolist())
        wanted = reference["step"](wanted, [total], theirs).numpy()
        assert_same(tokens.numpy(), wanted)
    assert costs[3:] == [[1, 0]] * 6
