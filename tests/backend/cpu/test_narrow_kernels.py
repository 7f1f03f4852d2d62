"""Narrow numbers keep their values in every kind of kernel, on every kind of processor."""

import platform

import ml_dtypes
import numpy as np
import pytest
from kernel_cases import Case
from narrow_cases import NARROW, by_hand, decoded, nibbles, rounded
from results import assert_same, compiled

import tvmscript
from tvmscript.backend import lowered
from tvmscript.backend.cpu.toolchain import toolchain
from tvmscript.backend.launches import SCHEDULE
from tvmscript.ir.dtype import DataType
from tvmscript.ir.relax import Constant
from tvmscript.ir.traversal import walk
from tvmscript.script import relax as R

IS_X86 = platform.machine() == "x86_64"
on_x86 = pytest.mark.skipif(not IS_X86, reason="it names an x86 processor")
NEWEST = "c -mcpu=cooperlake"
OLDER = {"x86-64": "__SSE2__", "haswell": "__AVX2__", "skylake-avx512": "__AVX512BW__"}
TARGETS = ["c", *(f"c -mcpu={cpu}" for cpu, macro in OLDER.items() if macro in toolchain().macros)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", NARROW)
def test_values(name, target):
    case = NARROW[name]
    found, wanted = (compiled(case.function(), each) for each in (target, "numpy"))
    for args in case.arguments():
        assert_same(found(*args), wanted(*args), ulps=2 if case.dtype == "float16" else None)


@on_x86
@pytest.mark.parametrize("name", NARROW)
def test_each_gets_its_schedule(name):
    lowering = lowered(NARROW[name].function(), NEWEST)
    kernels = (lowering.module[kernel] for kernel in lowering.kernels)
    assert NARROW[name].uses in {each for kernel in kernels for each in kernel.attrs[SCHEDULE]}


@pytest.mark.parametrize(
    ("weights", "bits"),
    [(lambda: decoded(192, 1024), 8.1), (lambda: nibbles(192, 1024), 4.6)],
    ids=["bytes", "nibbles"],
)
def test_weights_stay_narrow(weights, bits):
    module = lowered(Case(lambda x: R.linear(x, weights()), ("n", 1024)).function(), "c").module
    sizes = [len(x.value.content) for x in walk(module["main"]) if isinstance(x, Constant)]
    assert 8 * sum(sizes) <= bits * 192 * 1024


@pytest.mark.parametrize("target", TARGETS)
def test_the_largest_bytes_do_not_saturate(target):
    weights = R.astype(R.const(np.full((64, 20), -128, "int8")), "int32")
    case = Case(lambda x: R.matmul(R.astype(x, "int32"), weights), (5, 64), dtype="uint8")
    result = compiled(case.function(), target)(np.full((5, 64), 255, "uint8"))
    assert (result == -128 * 255 * 64).all()


def test_a_sum_too_long_for_integers_is_taken_in_floats():
    ones = R.dequantize(
        R.const(np.full((70_000, 16), 127, "int8")), R.const(1.0), R.const(-128, "int8")
    )
    case = Case(lambda x: R.matmul(rounded(x, zero=0), ones), (3, 70_000))
    result = compiled(case.function(), "c")(np.full((3, 70_000), 9, "float32"))
    np.testing.assert_allclose(result, 70_000 * 255 * 255 / 64, rtol=1e-4)


def test_a_kernel_that_sums_in_float16_rounds_once():
    half, full = (
        Case(lambda x: by_hand(x, True), (3, 96), dtype=d) for d in ("float16", "float32")
    )
    (x,) = next(half.arguments())
    found, wanted = (
        compiled(half.function(), "c")(x),
        compiled(full.function(), "numpy")(x.astype("f")),
    )
    np.testing.assert_allclose(found, wanted, atol=2e-3)


@pytest.mark.parametrize("target", TARGETS)
def test_conversions_of_whole_vectors_follow_the_rules(target):
    """Every float16, the floats around and between them, and so the ties of narrower types."""
    with np.errstate(all="ignore"):
        halves = np.arange(1 << 16, dtype="uint16").view("float16").astype("float32")
        ties = (halves[:-1] + halves[1:]) / 2
        below = np.nextafter(ties, np.float32(0))
    x = np.concatenate([halves, ties, below, np.float32([65520, 3.4e38, 1e-40])])
    narrow = ("float16", "bfloat16", "int8", "uint8", "int16", "uint16")

    def converted(x):
        once = [R.astype(x, dtype) for dtype in narrow]
        return *once, *(R.astype(R.astype(-x, dtype), "float32") * x for dtype in narrow)

    function = Case(converted, x.shape).function()
    found, wanted = (compiled(function, each)(x.astype("float32")) for each in (target, "numpy"))
    for own, right in zip(found, wanted):
        np.testing.assert_array_equal(own.astype("float64"), right.astype("float64"))
        signs = (np.signbit(each[right == 0].astype("float32")) for each in (own, right))
        np.testing.assert_array_equal(*signs)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integers_wrap_beside_floats(dtype):
    def mixed(x, y):
        three = R.const(3, dtype)
        inner = R.maximum(R.left_shift(x * y - x, three), R.right_shift(y, three)) // three
        return R.astype(R.astype(inner, "float32") * R.const(1.5), dtype) + x

    case = Case(mixed, (3, 77), (3, 77), dtype=dtype)
    args = np.random.default_rng(0).integers(0, 1 << 16, (2, 3, 77)).astype(dtype)
    assert_same(*(compiled(case.function(), target)(*args) for target in ("c", "numpy")))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "bool", "int4"])
def test_weights_that_no_vector_can_load(dtype):
    weights = R.astype(R.const(np.eye(16, 3).astype(DataType(dtype).numpy())), "float32")
    x = np.arange(80, dtype="float32").reshape(5, 16)
    result = compiled(Case(lambda x: R.matmul(x, weights), x.shape).function(), "c")(x)
    assert_same(result, x[:, :3])


def test_an_infinity_of_bfloat16_stays_one():
    x = np.ones((4, 33), ml_dtypes.bfloat16)
    x[0, -2] = np.inf
    weights = R.const(np.ones((33, 20), ml_dtypes.bfloat16))
    case = Case(lambda x: R.matmul(x, weights, "float32"), x.shape, dtype="bfloat16")
    result = tvmscript.compile(case.function())["main"](x).numpy()
    assert np.isposinf(result[0]).all() and (result[1:] == 33).all()


@pytest.mark.parametrize("mask", ["TopLeft", "BottomRight"])
def test_keys_that_are_hidden_from_a_whole_window_are_not_read(mask):
    """The values of the later keys are NaN, which shows wherever one is read."""
    shapes = (1, "n", 4, 16), (1, "keys", 2, 16), (1, "keys", 2, 16)
    function = Case(lambda *x: R.nn.attention(*x, causal_mask=mask), *shapes).function()
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((1, 100, heads, 16), "float32") for heads in (4, 2, 2))
    wanted = compiled(function, "numpy")(q, k, v)
    v[:, 64:] = np.nan
    assert_same(compiled(function, "c")(q, k, v)[:, :24], wanted[:, :24])


@pytest.mark.parametrize("target", TARGETS)
def test_an_infinity_in_an_odd_depth_stays_one(target):
    weights = R.const(np.ones((5, 16), ml_dtypes.bfloat16))
    case = Case(lambda x: R.matmul(x, weights, "float32"), (5, 5), dtype="bfloat16")
    x = np.where(np.eye(5), np.inf, 1).astype(ml_dtypes.bfloat16)
    assert np.isposinf(compiled(case.function(), target)(x)).all()
