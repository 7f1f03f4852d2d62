"""Every declaration's samples on the target "cuda"."""

import numpy as np
import pytest
from tiers import TIERS, check, joined

from tvmscript.ops import DECLARED
from tvmscript.testing.samples import sample_array, sample_module

SAMPLED = sorted((each for each in DECLARED.values() if each.samples), key=lambda each: each.name)
BATCHES = 4
SIZES = (5, 37)


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("tier", TIERS)
def test_samples_agree_with_the_reference(tier, batch):
    functions, calls, random = {}, [], np.random.default_rng(0)
    for declared in SAMPLED[batch::BATCHES]:
        for at, case in enumerate(declared.samples):
            module, tensors = sample_module(declared, case)
            functions[name := f"{declared.name.replace('.', '_')}_{at}"] = module["main"]
            calls += [
                (name, [sample_array(each, size, random) for each in tensors]) for size in SIZES
            ]
    check(tier, joined(functions), calls)
