"""Every declaration's samples go through inference, the round trip and both targets."""

import numpy as np
import pytest
from results import assert_same, compiled

import tvmscript
from tvmscript.ops import DECLARED
from tvmscript.testing.samples import sample_array, sample_module

OPERATORS = sorted(DECLARED.values(), key=lambda declared: declared.name)
SAMPLED = [pytest.param(declared, id=declared.name) for declared in OPERATORS if declared.samples]
# The symbolic dimensions: one size within a vector, and one that leaves a remainder after two.
SIZES = (5, 37)


def test_whatever_has_a_lowering_has_a_reference_and_samples():
    lowered = [declared for declared in OPERATORS if declared.lower]
    assert [d.name for d in lowered if not (d.evaluate and d.samples)] == []


@pytest.mark.parametrize("declared", SAMPLED)
def test_samples_survive_the_round_trip(declared):
    for case in declared.samples:
        module, _ = sample_module(declared, case)
        again = tvmscript.script.from_source(module.script(show_meta=True))
        tvmscript.ir.assert_structural_equal(module, again)


@pytest.mark.parametrize("declared", SAMPLED)
def test_compiled_samples_agree_with_the_reference(declared):
    """The numpy target also checks each result against the inferred type."""
    samples = [sample_module(declared, case) for case in declared.samples]
    module = tvmscript.IRModule(
        {
            f"f{at}": each["main"].with_attr("global_symbol", f"f{at}")
            for at, (each, _) in enumerate(samples)
        }
    )
    random = np.random.default_rng(0)
    for at, (_, tensors) in enumerate(samples):
        reference, native = (compiled(module, target, f"f{at}") for target in ("numpy", "c"))
        for size in SIZES:
            arrays = [sample_array(tensor, size, random) for tensor in tensors]
            assert_same(native(*arrays), reference(*arrays))
