"""Every gradient rule against finite differences, on the samples of its declaration."""

from itertools import combinations, count

import numpy as np
import pytest

import tvmscript
from tvmscript import relax
from tvmscript.ir.errors import IRError
from tvmscript.ops import DECLARED
from tvmscript.ops.declaration import no_gradient
from tvmscript.ops.samples import Case, SampleTensor
from tvmscript.testing.samples import sample_array, sample_module, sample_tensors

# One takes no floats, and the other is there to disagree with finite differences.
UNCHECKED = {"bitwise_not", "grad.no_grad"}
WITH_RULES = [
    d for d in DECLARED.values() if (d.differentiate or d.decompose) and d.name not in UNCHECKED
]
STEP = 1e-6


def in_float64(case, converted):
    """`case` with float64 for its floats, and for the tensors whose numbers are in `converted`."""
    numbers = count()

    def widened(value):
        if isinstance(value, SampleTensor):
            if next(numbers) not in converted and "float" not in value.dtype:
                return value
            # Given elements are there to be extreme or equal, where differences mean nothing.
            return value._replace(dtype="float64", values=None)
        if type(value) is list or type(value) is tuple:
            return type(value)(map(widened, value))
        is_dtype = isinstance(value, str) and value in ("float16", "float32", "int8", "int32")
        return "float64" if is_dtype else value

    return Case(widened(case.args), {key: widened(each) for key, each in case.kwargs.items()})


def float_sample(declared, case):
    """The sample with as many of its tensors made floats as the operator takes."""
    numbers = range(len(list(sample_tensors(case))))
    for size in reversed(range(len(numbers) + 1)):
        for converted in combinations(numbers, size):
            try:
                return sample_module(declared, in_float64(case, converted))
            except IRError:
                continue
    return sample_module(declared, case)


def with_loss(module):
    """A module whose `main` gives the sum of the sines of all the floats that the call gives.

    The sine gives each element another weight. The result is None if there are no floats.
    """
    sample, builder = module["main"], relax.BlockBuilder()
    with builder.function("main", sample.params):
        result = builder.emit(sample.body.blocks[-1].bindings[-1].value)
        fields = list(result) if isinstance(result.ty, relax.TupleType) else [result]
        terms = [relax.op.sum(relax.op.sin(each + 0.5)) for each in fields if each.dtype.is_float]
        builder.emit_func_output(sum(terms[1:], terms[0]) if terms else result)
    return builder.get() if terms else None


def differentiated(module):
    """None for the reductions of a scatter that have no gradient."""
    try:
        return relax.transform.Gradient("main")(module)
    except IRError as error:
        if "there is none for the reduction" not in str(error):
            raise


@pytest.mark.parametrize("declared", WITH_RULES, ids=lambda declared: declared.name)
def test_gradients_agree_with_finite_differences(declared):
    random, checked = np.random.default_rng(0), 0
    for case in declared.samples:
        sample, tensors = float_sample(declared, case)
        if not (module := with_loss(sample)) or not (module := differentiated(module)):
            continue
        program = tvmscript.compile(module, "numpy")
        arrays = [sample_array(tensor, 5, random) for tensor in tensors]
        loss, gradients = program["main_adjoint"](*arrays)
        np.testing.assert_equal(loss.numpy(), program["main"](*arrays).numpy())
        for at, (array, gradient) in enumerate(zip(arrays, gradients, strict=True)):
            assert (gradient.numpy().shape, gradient.numpy().dtype) == (array.shape, array.dtype)
            if array.dtype != "float64" or np.isnan(loss.numpy()):
                continue
            direction = random.standard_normal(array.shape)
            ahead, behind = (
                program["main"](
                    *arrays[:at], np.asarray(array + step * direction), *arrays[at + 1 :]
                )
                for step in (STEP, -STEP)
            )
            slope = (ahead.numpy() - behind.numpy()) / (2 * STEP)
            np.testing.assert_allclose((gradient.numpy() * direction).sum(), slope, 1e-5, 1e-6)
            checked += 1
    assert checked or declared.differentiate is no_gradient


@pytest.mark.parametrize("declared", WITH_RULES, ids=lambda declared: declared.name)
def test_a_gradient_has_the_type_of_its_operand_and_survives_the_round_trip(declared):
    for case in declared.samples:
        module = with_loss(sample_module(declared, case)[0])
        if module and (module := differentiated(module)):
            adjoint = module["main_adjoint"]
            for param, ty in zip(adjoint.params, adjoint.ret_ty.fields[1].fields, strict=True):
                assert tvmscript.analysis.types.is_base_of(param.ty, ty)
            again = tvmscript.script.from_source(module.script(show_meta=True))
            tvmscript.ir.assert_structural_equal(module, again)
