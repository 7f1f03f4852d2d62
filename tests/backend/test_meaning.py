"""Whatever schedule a program gets, it keeps its meaning: no drift, no trace of inputs that were
not read, no work where a loop is empty."""

import resource
import subprocess
import sys

import numpy as np
import pytest
from kernel_cases import Case, weight
from results import TARGETS, as_arrays, assert_same, compiled
from tiers import RUNNING, check, entered, joined, on_gpu

import tvmscript
from tvmscript import relax
from tvmscript.script import relax as R

LONG = 1_500_003


def pooled(x):
    return R.nn.adaptive_avg_pool1d(x, 1, layout="NWC")


def scattered(x):
    places = R.astype(x, "int64")
    return R.scatter_elements(R.zeros((1, 1), "float32"), places, x, 0, "add")


# The shapes of operands that hold 0.1 throughout, with "n" for the long axis; and each result.
LONG_SUMS = {
    "columns": (lambda x: R.mean(x, 0), [("n", 4)], lambda n: 0.1),
    "one row": (R.mean, [("n",)], lambda n: 0.1),
    "rows": (lambda x: R.sum(x, 1), [(2, "n")], lambda n: n * 0.1),
    "short runs": (lambda x: R.mean(x, [0, 2]), [("n", 2, 3)], lambda n: 0.1),
    "longer runs": (lambda x: R.mean(x, [0, 2]), [("n", 2, 17)], lambda n: 0.1),
    "pooling": (pooled, [(1, "n", 3)], lambda n: 0.1),
    "softmax": (lambda x: R.nn.softmax(x, 0), [("n", 2)], lambda n: 1 / n),
    "product": (R.matmul, [(8, "n"), ("n", 4)], lambda n: n * 0.01),
    "vector product": (R.matmul, [("n",), ("n", 4)], lambda n: n * 0.01),
    "einsum": (lambda x: R.einsum((x,), "ij->j"), [("n", 2)], lambda n: n * 0.1),
    "collapse": (lambda x: R.collapse_sum_to(x, (1, 3)), [("n", 3)], lambda n: n * 0.1),
    "running sum": (lambda x: R.max(R.cumsum(x, 0), 0), [("n", 2)], lambda n: n * 0.1),
    "scatter": (scattered, [("n", 1)], lambda n: n * 0.1),
    "attention": (R.nn.attention, [(1, 8, 1, 4), *[(1, "n", 1, 4)] * 2], lambda n: 0.1),
}


def long_sum(name, length, is_fixed):
    compute, shapes, value = LONG_SUMS[name]
    length //= 8 if name == "longer runs" else 1
    fixed = [[length if dim == "n" else dim for dim in shape] for shape in shapes]
    function = Case(compute, *(fixed if is_fixed else shapes)).function()
    return function, [np.full(shape, 0.1, "float32") for shape in fixed], value(length)


@pytest.mark.parametrize(("target", "is_fixed"), [("numpy", True), ("c", True), ("c", False)])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_do_not_drift(name, target, is_fixed):
    function, arrays, value = long_sum(name, LONG, is_fixed)
    np.testing.assert_allclose(compiled(function, target)(*arrays), value, rtol=1e-4)


@pytest.mark.parametrize("tier", RUNNING)
def test_long_sums_do_not_drift_on_a_gpu(tier):
    made = {name: long_sum(name, 40_003, False) for name in ("product", "attention")}
    many = Case(lambda x: R.mean(x, 0), ("n", 32)).function()
    made["columns"] = many, [np.full((1_000_000, 32), 0.1, "float32")], 0.1
    made["rows"] = long_sum("rows", 8 * LONG, False)
    with entered(tier):
        built = tvmscript.compile(joined({name: each[0] for name, each in made.items()}), "cuda")
        for name, (_, arrays, value) in made.items():
            found = as_arrays(built[name](*on_gpu(tuple(arrays))))
            np.testing.assert_allclose(found, value, rtol=1e-4, err_msg=name)


def convolved(x, weights, takes_winograd):
    function = Case(lambda x: R.nn.conv2d(x, relax.const(weights), padding=1), x.shape).function()
    assert ("patches" in tvmscript.compile(function, "c").inspect_source()) == takes_winograd
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    wanted = np.einsum("nchwij,ocij->nohw", windows, weights.astype("float64"), optimize=True)
    return compiled(function, "c")(x), wanted


def trained(random):
    return (random.normal(size=(64, 64, 3, 3)) / 24).astype("float32")


def test_winograd_leaves_no_trace_outside_a_window():
    random = np.random.default_rng(0)
    x = random.normal(size=(1, 64, 23, 22)).astype("float32")
    x[:, :, 12:] = 0
    x[0, :, [3, 6], [5, 12]] = 1e12
    found, wanted = convolved(x, trained(random), takes_winograd=True)
    far = np.abs(wanted).max(1, keepdims=True).repeat(64, 1) < 1e3
    np.testing.assert_allclose(found[far], wanted[far], atol=1e-5)
    assert not found[:, :, 13:].any()


def test_a_weight_that_is_zero_by_chance_does_not_rule_out_winograd():
    weights = (np.random.default_rng(0).normal(size=(256, 64, 3, 3)) / 24).astype("float32")
    weights[3, 4, 1, 2] = 0
    x = np.random.default_rng(1).normal(size=(1, 64, 23, 22)).astype("float32")
    np.testing.assert_allclose(*convolved(x, weights, takes_winograd=True), atol=2e-5)


def with_one_filter(random, change):
    weights = trained(random)
    weights[7] = change(weights[7])
    return weights


FILTERS = {
    "a tap that is zero": lambda w: w * [[1, 1, 0], [1, 1, 1], [1, 1, 1]],
    "pruned": lambda w: np.where(np.abs(w) < 0.01, 0, w),
    "a faint tap": lambda w: w * [[1e-9, 1, 1], [1, 1, 1], [1, 1, 1]],
    "positive": lambda w: np.abs(w) ** 8,
    "whole numbers": lambda w: np.sign(w) * np.ceil(np.abs(w) * 99),
    "sixteenths": lambda w: np.sign(w) * np.ceil(np.abs(w) * 99) / 16,
}


@pytest.mark.parametrize("name", FILTERS)
def test_filters_whose_sums_are_exact_keep_them(name):
    random = np.random.default_rng(1)
    x = np.zeros((1, 64, 23, 22), "float32")
    x[0, 5, ::3, ::3] = 2.0 ** random.integers(0, 20, (8, 8))
    found, wanted = convolved(x, with_one_filter(random, FILTERS[name]), takes_winograd=False)
    np.testing.assert_array_equal(found, wanted)


def reduction(start, update, terms, size="n"):
    return f"""
@I.ir_module
class Module:
    @T.prim_func(s_tir=True, private=True)
    def kernel(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n, 20)), T.match_buffer(b, ({size}, 20))
        for i, j, k in T.grid({size}, 20, {terms}):
            with T.sblock("b"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    B[vi, vj] = T.float32({start})
                B[vi, vj] = {update}

    @R.function
    def main(x: R.Tensor(("n", 20), "float32")):
        n = T.int64()
        return R.call_tir(Module.kernel, (x,), R.Tensor(({size}, 20), "float32"))
"""


@pytest.mark.parametrize("terms", [1, 3, 20])
@pytest.mark.parametrize(("kind", "start"), [("max", 5), ("min", -5)])
def test_an_extreme_starts_from_its_initial_value(kind, start, terms):
    text = reduction(start, f"T.{kind}(B[vi, vj], A[vi, vk] * A[vi, vj])", terms)
    assert (compiled(text, "c")(np.ones((3, 20), "float32")) == start).all()


@pytest.mark.parametrize(
    ("term", "terms", "size"),
    [
        ("A[vi, vk] * A[vj % n, vk]", 3, "n"),
        ("A[vi, vk] * A[0, vj]", 3, "n"),
        ("A[vi % n, vk % 20] * A[vk, vj]", "n", 9),
        ("A[vi % n, vj]", "n", 9),
    ],
)
def test_a_loop_that_does_not_run_divides_nothing(term, terms, size):
    text = reduction(0, f"B[vi, vj] + {term}", terms, size)
    for rows in (0, 5):
        x = np.arange(rows * 20, dtype="float32").reshape(rows, 20)
        assert_same(compiled(text, "c")(x), compiled(text, "numpy")(x))


EDGES = np.float32([0, -0.0, np.inf, -np.inf, np.nan, -1, 1, 16, 81, 1e-42, 3e38, -3e38])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("exponent", [0.5, -0.5, 0.75, 1.5])
def test_a_power_that_is_taken_by_roots(exponent, target):
    x = np.concatenate([EDGES, np.logspace(-20, 20, 100, dtype="float32")])
    power = Case(lambda x: R.power(x, R.const(exponent, "float32")), x.shape)
    with np.errstate(all="ignore"):
        wanted = np.power(x, np.full(x.shape, exponent, "float64")).astype("float32")
    found = compiled(power.function(), target)(x)
    np.testing.assert_allclose(found, wanted, 2.0**-22)
    assert not np.signbit(found[:4]).any()


@pytest.mark.parametrize("target", TARGETS)
def test_mish_keeps_its_digits(target):
    x = np.concatenate([EDGES, np.linspace(-80, 50, 2000, dtype="float32")])
    found = compiled(Case(lambda x: R.tanh(R.nn.softplus(x)), x.shape).function(), target)(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, np.tanh(np.logaddexp(x.astype("float64"), 0)), 1e-6)


@pytest.mark.parametrize("target", TARGETS)
def test_selu_keeps_its_digits_near_zero(target):
    x = -np.logspace(-30, 2, 200).astype("float32")
    found = compiled(Case(R.nn.selu, (200,)).function(), target)(x)
    np.testing.assert_allclose(found, 1.7580993408473766 * np.expm1(x.astype("float64")), 2e-6)


@pytest.mark.parametrize("target", TARGETS)
def test_a_query_whose_bias_masks_every_key_gives_zeros(target):
    function = Case(lambda q, b: R.nn.attention(q, q, q, b), (1, 9, 2, 4), (1, 1, 9, 9)).function()
    bias = np.zeros((1, 1, 9, 9), "float32")
    bias[..., 1, :], bias[..., 2, 1:], bias[..., 3, 0] = -np.inf, -np.inf, np.nan
    found = compiled(function, target)(np.ones((1, 9, 2, 4), "float32"), bias)
    np.testing.assert_allclose(found[0, :, 0, 0], [1, 0, 1, np.nan, 1, 1, 1, 1, 1], 1e-6)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("call", "dims", "wanted"),
    [
        ("R.reshape(x, s)", (4, 3), np.ones((4, 3))),
        ("R.collapse_sum_to(x, s)", (1, 4), np.full((1, 4), 3)),
        ("R.collapse_sum_like(x, R.zeros(s, 'int8'))", (3, 1), np.full((3, 1), 4)),
        ("R.broadcast_to(x, s)", (3, 4), np.ones((3, 4))),
        ("(R.ones(s, 'float32'), x)[0]", (0, 5), np.ones((0, 5))),
    ],
)
def test_a_shape_may_come_at_run_time(call, dims, wanted, target):
    text = f"""
@R.function
def main(x: R.Tensor((3, 4), "float32"), dims: R.Tensor((2,), "int64")):
    s = R.tensor_to_shape(dims)
    return {call}
"""
    found = compiled(text, target)(np.ones((3, 4), "float32"), np.int64(dims))
    assert_same(found, wanted.astype("float32"))


def growth_of_a_convolution(target, shape, kernel):
    """In megabytes. Run in a process of its own, since the peak only ever rises."""
    conv = R.nn.conv2d if len(shape) == 4 else R.nn.conv1d
    main = compiled(Case(conv, shape, kernel).function(), target)
    x, weights = np.ones(shape, "float32"), np.ones(kernel, "float32")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert (main(x, weights) == weights[0].size).all()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10


@pytest.mark.parametrize("target", TARGETS)
def test_a_convolution_does_not_unfold_its_input(target):
    shapes = [((1, 16, 300, 300), (3, 16, 7, 7)), ((1, 16, 90_000), (8, 16, 49))]
    code = f"""
import runpy, sys
sys.path[:0] = {sys.path!r}
growth = runpy.run_path({__file__!r})["growth_of_a_convolution"]
assert (found := max(growth({target!r}, *each) for each in {shapes})) < 80, found
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("is_legalized", [False, True])
@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        ((1, 3, 5, 6), (3, 20, 4, 4), {"strides": 2, "padding": 1}),
        ((2, 4, "n", "m"), (4, 3, 3, 3), {"strides": (2, 1), "dilation": 2, "groups": 2}),
        ((1, 32, 7), (32, 1, 5), {"strides": 2, "output_padding": 1, "groups": 32}),
    ],
)
def test_an_infinite_weight_of_a_transposed_convolution_meets_no_padding(
    image, kernel, options, is_constant, is_legalized
):
    weights = weight(*kernel).data.numpy().copy()
    weights.flat[[0, -1, 7]] = np.inf, -np.inf, np.nan
    convolve = getattr(R.nn, f"conv{len(image) - 2}d_transpose")
    case = Case(
        lambda x, w: convolve(x, R.const(weights) if is_constant else w, **options), image, kernel
    )
    module = tvmscript.IRModule({"main": case.function()})
    native = compiled(
        tvmscript.relax.transform.LegalizeOps()(module) if is_legalized else module, "c"
    )
    for x, finite in case.arguments():
        for w in weights, finite:
            with np.errstate(invalid="ignore"):
                assert_same(native(x, w), compiled(module, "numpy")(x, w))


@pytest.mark.parametrize("tier", RUNNING)
def test_nor_does_it_on_a_gpu(tier):
    case = Case(lambda x, w: R.nn.conv2d_transpose(x, w, 2, 1), (1, 3, 5, 6), (3, 20, 4, 4))
    x, finite = next(case.arguments())
    infinite = np.where(finite > 0.99, np.inf, finite)
    assert np.isinf(infinite).any()
    with np.errstate(invalid="ignore"):
        check(
            tier, joined({"main": case.function()}), [("main", [x, w]) for w in (infinite, finite)]
        )
