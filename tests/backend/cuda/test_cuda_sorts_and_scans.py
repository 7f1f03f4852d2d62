"""Long sorts, scans, `unique` and `nonzero`: on the device, in many blocks, and right."""

import re

import numpy as np
import pytest
from kernel_cases import Case
from tiers import RUNNING, TIERS, check, entered, joined, needs_emulator, on_gpu, program_of

import tvmscript
from tvmscript.ir.dtype import DataType
from tvmscript.script import relax as R

# Around the ends of runs, of chunks and of their levels.
LENGTHS = (0, 1, 2, 4, 5, 17, 32, 33, 257, 1024, 1025)
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]


def with_ties(shape, dtype):
    random, dtype = np.random.default_rng(shape), DataType(dtype)
    values = random.integers(-40, 40, shape)
    if dtype.is_float:
        values = np.where(random.random(shape) < 0.2, random.choice(SPECIAL, shape), values / 4)
    return values.astype(dtype.numpy())


def near_one(shape, dtype):
    if not DataType(dtype).is_float:
        return with_ties(shape, dtype)
    return np.exp(np.random.default_rng(shape).normal(0, 0.01, shape)).astype(dtype)


def check_cases(tier, cases, make, lengths=LENGTHS):
    calls = [
        (name, [make([length if type(n) is str else n for n in case.shapes[0]], case.dtype)])
        for name, case in cases.items()
        for length in (lengths if "n" in case.shapes[0] else [None])
    ]
    built = check(tier, joined({name: case.function() for name, case in cases.items()}), calls)
    assert not built.on_host


@pytest.mark.parametrize("tier", TIERS)
def test_sorts_are_stable_and_put_nan_last(tier):
    cases = {
        "any_length": Case(R.argsort, ("n",)),
        "any_rows": Case(lambda x: R.argsort(x, 1, True), ("n", 3), dtype="float64"),
        "middle_axis": Case(lambda x: R.argsort(x, 1, True), (2, 300, 3), dtype="float16"),
        "values": Case(lambda x: R.sort(x, 0, True), (600, 9)),
        "bytes": Case(R.argsort, (2, "n"), dtype="int8"),
        "flags": Case(R.argsort, (70,), dtype="bool"),
        "single": Case(R.sort, (5, 1), dtype="int64"),
        "few": Case(lambda x: R.topk(x, 5), (3, 3000)),
        "many": Case(lambda x: R.topk(x, 300, 0, largest=False), (1100, 2), dtype="int64"),
        "median": Case(lambda x: R.median(x, 1), (2, 500), dtype="int32"),
    }
    check_cases(tier, cases, with_ties)
    check_cases(tier, {"top": Case(lambda x: R.topk(x, 3), (2, "n"))}, with_ties, LENGTHS[3:])


@pytest.mark.parametrize("tier", RUNNING)
def test_a_sort_tells_the_zeros_apart(tier):
    x = with_ties([500], "float32")
    with entered(tier):
        found = tvmscript.compile(Case(R.sort, (500,)).function(), "cuda")(on_gpu(x)).numpy()
    signs = np.signbit(found[found == 0]).tolist()
    assert signs == sorted(np.signbit(x[x == 0]), reverse=True) and len(set(signs)) == 2


@pytest.mark.parametrize("tier", TIERS)
def test_unique_and_nonzero(tier):
    def unique(is_sorted, axis=None):
        return lambda x: R.unique(x, is_sorted, True, True, True, axis)

    cases = {
        "ordered": Case(unique(True), ("n",)),
        "as_they_come": Case(unique(False), (30, 40), dtype="int64"),
        "rows": Case(unique(True, 0), ("n", 2), dtype="int8"),
        "columns": Case(unique(False, 1), ("n", 40), dtype="bool"),
        "one": Case(unique(True), ()),
        "nonzero": Case(R.nonzero, (2, "n", 3)),
        "mask": Case(R.nonzero, (5000,), dtype="bool"),
    }
    check_cases(tier, cases, with_ties)


@pytest.mark.parametrize("tier", TIERS)
def test_scans(tier):
    cases = {
        "any_length": Case(R.cumsum, ("n",)),
        "any_columns": Case(lambda x: R.cumsum(x, 1, exclusive=True), (2, 130, "n"), dtype="int8"),
        "product": Case(lambda x: R.cumprod(x, 0, exclusive=True), ("n", 2), dtype="float64"),
        "flattened": Case(R.cumprod, (50, 30)),
        "narrow": Case(R.cumsum, (700,), dtype="float16"),
        "flags": Case(R.cumprod, (300,), dtype="bool"),
        "short": Case(R.cumsum, (9,)),
        "many_rows": Case(lambda x: R.cumsum(x, 0), (2, 1 << 14), dtype="int32"),
    }
    check_cases(tier, cases, near_one, LENGTHS[:-2])
    check_cases(tier, {"long": cases["any_length"]}, near_one, [1024, 1025, 32768, 70001])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tier", RUNNING)
def test_scans_overflow_and_underflow_as_they_do_in_order(tier, dtype):
    large = np.finfo(dtype).max
    x = np.ones((9, 4000), dtype)
    x[0], x[0, 0] = 4, 0  # Zero, times totals that are infinite.
    x[1, :2000], x[1, 2000:] = 0.25, 4
    x[2, :2000], x[2, 2000:] = 4, 0.25
    x[3, [0, 64, 65, 200]] = large / 4, 8 / large, 8 / large, large / 4
    x[4, [0, 64, 65]] = -large, large, large
    x[5, [0, 64, 65]] = large, large, -large
    x[6, [100, 3000]], x[7, 2500] = (np.inf, -np.inf), np.nan
    tiny = np.finfo(dtype).smallest_normal  # In order, this row passes through a subnormal.
    x[8, [0, 32, 33, 100]] = 2**60, tiny, 2**-64, 1 / tiny
    functions = {
        "sums": Case(lambda x: R.cumsum(x, 1), x.shape, dtype=dtype).function(),
        "products": Case(lambda x: R.cumprod(x, 1), x.shape, dtype=dtype).function(),
    }
    with np.errstate(all="ignore"):
        check(tier, joined(functions), [(name, [x]) for name in functions])


@pytest.mark.parametrize("tier", RUNNING)
def test_an_ordinary_row_is_not_left_to_one_thread(tier):
    """Taken in order, each of these steps would be rounded away."""
    sums, products = np.full(4000, 2.0**-25, "float32"), np.full(4000, 1 + 2.0**-23, "float32")
    sums[0], products[0] = 1, 1.25
    with entered(tier):
        for scan, x in (("cumsum", sums), ("cumprod", products)):
            built = tvmscript.compile(Case(getattr(R, scan), x.shape).function(), "cuda")
            exact, in_order = (getattr(np, scan)(x, dtype=each)[-1] for each in ("f8", "f4"))
            assert abs(built(on_gpu(x)).numpy()[-1] - exact) < abs(in_order - exact) / 10


@needs_emulator
@pytest.mark.parametrize("length", [20000, "n"])
@pytest.mark.parametrize(
    ("compute", "threads", "waits"),
    [
        (R.cumsum, 2 * 20000 // 32, 1),
        (R.argsort, 9 * 20000, 1),  # One for each element, at the start and in each pass.
        (lambda x: R.topk(x, 4), 3 * 20000, 1),
        (R.nonzero, 20000, 3),  # The host must read the size of the result.
        (R.unique, 9 * 20000, 3),
    ],
)
def test_one_row_takes_many_blocks_and_planned_memory(compute, threads, waits, length):
    with entered("emulated") as emulator:
        built = tvmscript.compile(Case(compute, (length,)).function(), "cuda")
        x = on_gpu(near_one([20000], "float32"))
        built(x)
        names = "blocks", "cuStreamSynchronize", "cuMemAlloc_v2"
        before = np.array([*map(emulator.count, names)])
        built(x)
        counts = [*map(emulator.count, names)] - before
    assert counts[0] >= threads // 128 and tuple(counts[1:]) == (waits, 0)


def test_a_single_pass_has_many_threads_too():
    made = program_of(joined({"main": Case(R.argsort, (1000, 4)).function()}), "cuda")
    assert not re.search(r"KERNEL\(\w+, 1,", made.device_source())


@pytest.mark.parametrize("tier", RUNNING)
def test_sizes_and_flags_that_only_the_running_program_has(tier):
    module = tvmscript.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "int32"), is_sorted: R.Prim("bool")):
        distinct = R.unique(x, is_sorted)
        return R.cumsum(distinct), R.argsort(distinct, descending=True)
""")
    x = np.random.default_rng(0).integers(0, 900, 2000, "int32")
    assert not check(tier, module, [("main", [x, flag]) for flag in (True, False)]).on_host
