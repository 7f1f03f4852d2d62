"""The cases that the package onnx publishes for its operators."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from results import compiled

from tvmscript.relax.frontend.onnx import from_onnx

PARTS = 8
LEFT_OUT = {
    "bernoulli|random|training_dropout": "the expected values come from NumPy's generator",
    "image_decoder|tfidfvectorizer": "the operator is not imported",
    "attention.*(bf16|causal_fp16_expanded)": "the tolerance is less than the last place",
    "logsoftmax_small.*expanded": "the expansion in float16 cannot give the expected values",
    "averagepool_3d_dilations_large.*is_1.*True": "we leave out the overhang, as ONNX Runtime does",
}
NARROWER_THAN_A_BYTE = ("int4", "uint4", "int2", "uint2", "float4", "float6")


def as_array(value):
    """None for what is not a tensor of numbers."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OSUc":
        return None
    return None if value.dtype.name.startswith(NARROWER_THAN_A_BYTE) else np.asarray(value)


@pytest.fixture(scope="session")
def cases():
    with warnings.catch_warnings(action="ignore"):
        published = collect_testcases(None)
    found = []
    for case in published:
        inputs, outputs = (list(map(as_array, values)) for values in case.data_sets[0])
        is_standard = all(node.domain in ("", "ai.onnx") for node in case.model.graph.node)
        has_tensors = all(value is not None for value in inputs + outputs)
        if is_standard and has_tensors and not re.search("|".join(LEFT_OUT), case.name):
            found.append((case, inputs, outputs))
    return found


def check(case, inputs, outputs, target):
    found = compiled(from_onnx(case.model), target)(*inputs)
    for got, wanted in zip(found if isinstance(found, tuple) else [found], outputs, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            got, wanted = got.astype("float64"), wanted.astype("float64")
            np.testing.assert_allclose(got, wanted, case.rtol, max(case.atol, 1e-6))


def check_all(cases, target):
    assert cases
    for case, inputs, outputs in cases:
        try:
            check(case, inputs, outputs, target)
        except Exception as error:
            error.add_note(f"in {case.name}")
            raise


@pytest.mark.parametrize("part", range(PARTS))
def test_every_case_on_numpy(cases, part):
    check_all(cases[part::PARTS], "numpy")


@pytest.mark.parametrize("part", range(PARTS))
def test_a_sample_on_c(cases, part):
    check_all(cases[part :: PARTS * 20], "c")
