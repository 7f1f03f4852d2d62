"""Making small ONNX models, and checking what becomes of them."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from results import TARGETS, assert_same, compiled

import tvmscript
from tvmscript.relax.frontend.onnx import from_onnx


def model_of(text, opset=20, **weights):
    """A graph in ONNX's own text syntax, with some arrays as its initializers."""
    opsets = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}>\n{text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def floats(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def assert_imports(model, *calls, wanted=None, ulps=None):
    """Each of `calls` is a list of inputs. The results must be those of ONNX's reference, or of
    `wanted(*inputs)`, on both targets. Gives the module, which must also round-trip."""
    module = from_onnx(model)
    again = tvmscript.script.from_source(module.script(show_meta=True))
    tvmscript.ir.assert_structural_equal(module, again)
    mains, names = [compiled(module, t) for t in TARGETS], [x.name for x in model.graph.input]
    for inputs in calls:
        if wanted:
            expected = wanted(*inputs)
        else:
            expected = ReferenceEvaluator(model).run(None, dict(zip(names, inputs)))
            expected = np.asarray(expected[0]) if len(expected) == 1 else tuple(expected)
        for main in mains:
            assert_same(main(*inputs), expected, ulps)
    return module
