"""Attention on a GPU: the work that it leaves out, and scores at the ends of the floats."""

import numpy as np
import pytest
from kernel_cases import Case, attention
from tiers import RUNNING, check, entered, joined, needs_emulator, on_gpu

import tvmscript
from tvmscript.script import relax as R


def tile_products(case):
    """How many products of 16 x 16 x 16 a call gives the tensor cores."""
    with entered("emulated") as emulator:
        built, (arrays,) = tvmscript.compile(case.function(), "cuda"), case.arguments()
        before = emulator.count("tile products")
        built(*on_gpu(tuple(arrays)))
        return emulator.count("tile products") - before


@needs_emulator
def test_scores_are_computed_once_and_masked_tiles_not_at_all():
    def count(mask, window=None):
        shapes = [(1, 256, 1, 128)] * 3
        return tile_products(
            Case(
                lambda *x: R.nn.attention(*x, causal_mask=mask, window_size=window),
                *shapes,
                dtype="float16",
            )
        )

    whole = 3 * 16 * 16 * 8  # The scores, and the values times both pieces of the weights.
    assert (count(None), count("TopLeft")) == (whole, whole * 10 // 16)
    assert count("TopLeft", 65) == whole * 7 // 16


@pytest.mark.parametrize("tier", RUNNING)
def test_sliding_windows_lose_no_key(tier):
    def windowed(mask, size, rows, keys):
        shapes = (1, rows, 2, 8), (1, keys, 1, 8), (1, keys, 1, 8)
        return Case(lambda *x: R.nn.attention(*x, causal_mask=mask, window_size=size), *shapes)

    cases = {
        "one": windowed("TopLeft", 1, 200, 200),
        "past_a_span": windowed("TopLeft", 66, 200, 200),
        "beyond_the_keys": windowed("TopLeft", 9, 300, 70),
        "before_the_keys": windowed("BottomRight", 30, 250, 150),
        "symbolic": windowed("BottomRight", 77, "n", "keys"),
    }
    calls = [(name, arrays) for name, case in cases.items() for arrays in case.arguments()]
    built = check(tier, joined({name: case.function() for name, case in cases.items()}), calls)
    assert built.inspect_source().count("const skipped") >= len(cases)


@needs_emulator
def test_weights_that_are_rounded_take_two_passes():
    case = Case(lambda *x: attention(*x, "float16"), *[(1, 256, 128)] * 3, dtype="float16")
    assert tile_products(case) == 3 * 16 * 16 * 8


@pytest.mark.parametrize("tier", RUNNING)
def test_the_tallest_tiles_of_narrow_floats_are_right(tier):
    cases = {
        dtype: Case(
            lambda *x: R.nn.attention(*x, causal_mask="BottomRight"),
            *[(1, rows, 128, 8), (1, 70, 1, 8), (1, 70, 1, width)],
            dtype=dtype,
        )
        for dtype, rows, width in (("bfloat16", 50, 8), ("float16", 30, 72))
    }
    module = joined({name: case.function() for name, case in cases.items()})
    check(tier, module, [(name, next(case.arguments())) for name, case in cases.items()])


@pytest.mark.parametrize("tier", RUNNING)
def test_extreme_scores_give_what_a_plain_softmax_does(tier):
    def written(q, k, v, bias):
        scores = R.matmul(q, R.permute_dims(k, [0, 1, 3, 2])) + bias
        return R.matmul(R.nn.softmax(scores), v)

    def operator(q, k, v, bias):
        return R.nn.attention(*(R.permute_dims(x, [0, 2, 1, 3]) for x in (q, k, v)), bias)

    shapes = (1, 1, 9, 4), (1, 1, "keys", 4), (1, 1, "keys", 4), (1, 1, 9, "keys")
    module = joined({f.__name__: Case(f, *shapes).function() for f in (written, operator)})
    *_, (q, k, v, bias) = Case(written, *shapes).arguments()
    rows = bias[0, 0]
    rows[0], rows[1, :200], rows[2, 100:] = -np.inf, -np.inf, -np.inf
    rows[3, 300], rows[4, 5], rows[5] = np.inf, np.nan, np.finfo("float32").min
    rows[6, 399], rows[7, 0], rows[8, 130] = 1e30, 200, 200
    calls = [("written", [q, k, v, bias]), ("operator", [q, k, v, bias])]
    calls.append(("operator", [q, k[:, :, :0], v[:, :, :0], bias[..., :0]]))
    with np.errstate(all="ignore"):
        built = check(tier, module, calls)
    assert built.inspect_source().count("\nKERNEL(") == 4 and "earlier" in built.inspect_source()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("tier", RUNNING)
def test_extreme_values_meet_weights_of_every_size(tier, dtype):
    shapes = (1, 24, 1, 8), (1, 150, 1, 8), (1, 150, 1, 8), (1, 1, 24, 150)
    case = Case(R.nn.attention, *shapes, dtype=dtype)
    ((q, k, v, bias),) = case.arguments()
    values, rows = v[0, :, 0], bias[0, 0]
    values[3, 0], values[140, 1], values[3, 2], values[140, 2] = np.inf, -np.inf, np.inf, -np.inf
    values[70, 3], values[:, 4], values[100, 4] = np.nan, 60000, 0
    # The weights of the infinities: exact in 16 bits, too small for them, and really zero.
    q[0, 0], rows[0] = 0, 0
    rows[1, [3, 140]], rows[2, [3, 140]], rows[3, [3, 140]] = -20, -97, -np.inf
    rows[4, 100] = 18  # All others are too small for float16, but their values are large.
    with np.errstate(all="ignore"):
        built = check(tier, joined({"main": case.function()}), [("main", [q, k, v, bias])])
        wanted = tvmscript.compile(case.function(), "numpy")(q, k, v, bias).numpy()[0, :, 0]
    assert (np.delete(wanted, 3, 0)[:, :2] == [np.inf, -np.inf]).all()
    assert "mma_sync" in built.inspect_source()
