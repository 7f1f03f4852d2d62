"""Symbolic sizes on a GPU: the kernel that a launch chooses, and division by a size."""

import re

import numpy as np
import pytest
from kernel_cases import Case, weight
from results import assert_same
from tiers import RUNNING, check, entered, joined, needs_emulator, needs_nvcc, on_gpu, program_of

import tvmscript
from tvmscript import relax, te
from tvmscript.backend.cuda.toolchain import nvcc
from tvmscript.script import relax as R


def launches(case, lengths):
    """For each length of the first axis, the kernels and the blocks that a right result took."""
    module, found = joined({"main": case.function()}), []
    with entered("emulated") as emulator:
        built, reference = (tvmscript.compile(module, target) for target in ("cuda", "numpy"))
        for length in lengths:
            x = np.random.default_rng(0).uniform(0, 1, (length, *case.shapes[0][1:])).astype("f4")
            before = np.array([emulator.count("kernels"), emulator.count("blocks")])
            assert_same(built(on_gpu(x)).numpy(), reference(x).numpy())
            found.append(tuple([emulator.count("kernels"), emulator.count("blocks")] - before))
    return found


@needs_emulator
def test_a_product_gets_the_tiles_that_its_rows_fill():
    case = Case(lambda x: R.matmul(x, weight(8, 768)), ("n", 8))
    assert launches(case, [1, 300, 700, 2800]) == [(1, 24), (1, 10 * 24), (1, 11 * 12), (1, 22 * 6)]


@needs_emulator
def test_only_a_small_product_is_split():
    case = Case(lambda x: R.nn.relu(R.matmul(x, weight(256, 8))), ("n", 256))
    assert launches(case, [0, 3, 4100]) == [(0, 0), (2, 2 + 1), (1, 129)]


@needs_emulator
def test_a_longer_reduction_gets_more_blocks():
    case = Case(lambda x: R.mean(x, 0), ("n", 64))
    assert launches(case, [5, 1000, 20001]) == [(1, 1), (2, 8 + 1), (2, 156 + 1)]


@needs_emulator
def test_only_a_few_long_rows_are_split():
    case = Case(lambda x: R.sum(x, 1), ("n", 100_000))
    assert launches(case, [2, 171]) == [(2, 2 * 3 + 1), (1, 171)]


def convolution():
    case = Case(lambda x: R.nn.conv2d(x, weight(8, 4, 3, 3), 2, 1), (2, 4, "n", "m"))
    return case, joined({"main": case.function()})


@needs_nvcc
def test_a_convolution_has_no_long_division(tmp_path):
    source = program_of(convolution()[1], "cuda -arch=sm_80").device_source()
    (tmp_path / "kernels.cu").write_text(source)
    nvcc().run(["-ptx", "-w", str(tmp_path / "kernels.cu"), "-o", str(tmp_path / "kernels.ptx")])
    _, *kernels = (tmp_path / "kernels.ptx").read_text().split(".entry ")
    dividing = [each.split("(")[0] for each in kernels if re.search(r"(div|rem)\.[su]64", each)]
    assert len(kernels) > 2 and dividing == ["copy_strided"]


@pytest.mark.parametrize("tier", RUNNING)
def test_a_convolution_of_any_image_is_right(tier):
    case, module = convolution()
    check(tier, module, [("main", arrays) for arrays in case.arguments()])


@pytest.mark.parametrize("tier", RUNNING)
def test_division_by_a_size_is_exact(tier):
    def divide(x, sizes):
        divisor = sizes.shape[1] - sizes.shape[2]
        return te.compute(
            (2, *x.shape), lambda k, i: te.select(k == 0, x[i] // divisor, x[i] % divisor)
        )

    case = Case(
        lambda *x: relax.BlockBuilder.current().call_te(divide, *x),
        *[("keys",), (0, "n", "m")],
        dtype="int64",
    )
    numbers = np.random.default_rng(0).integers(-(2**63), 2**63, 64) >> np.arange(64)
    numbers = np.append(numbers, [0, 1, -1, 7, -7, 2**63 - 1, -(2**63) + 1])
    with entered(tier):
        built = tvmscript.compile(case.function(), "cuda")
        assert "floor_quotient(" in built.inspect_source().rpartition("KERNEL(")[2]
        for divisor in (1, 2, 3, 7, 641, 2**32, 2**32 + 1, 2**55 - 1, -1, -7, -(2**40)):
            sizes = np.empty((0, max(divisor, 0) + 1, max(-divisor, 0) + 1), "int64")
            found = built(on_gpu(numbers), on_gpu(sizes)).numpy()
            assert_same(found, np.stack(np.divmod(numbers, divisor)))
        with pytest.raises(ZeroDivisionError):
            built(on_gpu(numbers), on_gpu(np.empty((0, 3, 3), "int64")))
