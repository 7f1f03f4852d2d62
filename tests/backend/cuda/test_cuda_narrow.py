"""Narrow numbers on a GPU: weights stay as they are stored, and the values are right."""

import pytest
from narrow_cases import NARROW
from tiers import RUNNING, check, joined

from tvmscript import IRModule
from tvmscript.backend import lowered
from tvmscript.backend.cuda.program import CudaProgram


@pytest.mark.parametrize(
    ("name", "most_bytes"),
    [
        ("bytes", 70 * 100 * 1.2),
        ("a convolution of bytes", 40 * 24 * 9 * 1.2),
        ("weights of bytes", 70 * 50 * 1.3),
        ("weights of four bits", 70 * 96 * 0.8),
        ("a kernel that unpacks constants", 70 * 96 * 0.8),
    ],
)
def test_weights_are_not_widened(name, most_bytes):
    made = NARROW[name].function()
    module = made if isinstance(made, IRModule) else joined({"main": made})
    made = CudaProgram(
        (low := lowered(module, "cuda -arch=sm_80")).module, ["main"], low.kernels, ""
    )
    assert not made.on_host and made.weights.size <= most_bytes


@pytest.mark.parametrize("tier", RUNNING)
def test_narrow_kernels_agree_with_the_reference(tier):
    cases = {f"case{at}": case for at, case in enumerate(NARROW.values())}
    functions = {key: case.function() for key, case in cases.items()}
    for key in [key for key, each in functions.items() if isinstance(each, IRModule)]:
        check(tier, functions.pop(key), [("main", arrays) for arrays in cases[key].arguments()])
    calls = [(key, arrays) for key in functions for arrays in cases[key].arguments()]
    check(tier, joined(functions), calls)
