"""Names, weights and functions, and what is wrong with a graph."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_imports, floats, model_of
from results import assert_same, compiled

import tvmscript
from tvmscript import relax
from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx

WEIGHT, BIAS = floats(8, 4), floats(4)


def linear():
    text = """g (float[n, 8] x) => (float[n, 4] y) {
        product = MatMul(x, weight)
        sum = Add(product, bias)
        y = Relu(sum)
    }"""
    return model_of(text, weight=WEIGHT, bias=BIAS)


def test_the_text_has_the_names_of_the_model(golden):
    model = linear()
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "layer.0.weight"
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "/layer.0/MatMul_output_0"
    golden("importers/linear.txt", assert_imports(model, [floats(3, 8)]).script())


def test_named_weights_do_not_keep_operators_apart():
    assert "matmul_add_relu" in tvmscript.compile(from_onnx(linear()), "c").inspect_source()


@pytest.mark.parametrize("name", ["0", "class", "input:0", "R", 'a"; import os', "größe", "x y"])
def test_any_name_of_an_input_round_trips(name):
    model = linear()
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    assert_imports(model, [floats(3, 8)])


def test_weights_may_be_parameters():
    module, params = relax.frontend.detach_params(from_onnx(linear(), keep_params_in_input=True))
    assert [each.name for each in module["main"].params] == ["x", "weight", "bias"]
    assert module["main"].attrs["num_input"] == 1
    x = floats(3, 8)
    assert_same(compiled(module, "c")(x, *params["main"]), np.maximum(x @ WEIGHT + BIAS, 0))
    assert_same(compiled(module, "c")(x, -WEIGHT, BIAS), np.maximum(BIAS - x @ WEIGHT, 0))


def test_an_input_with_an_initializer_is_a_weight():
    model = model_of("g (float[4] x, float[4] b) => (float[4] y) { y = Add(x, b) }", b=BIAS)
    assert_imports(model, [floats(4)], wanted=lambda x: x + BIAS)


def test_an_output_may_be_an_input_a_weight_or_repeated():
    model = model_of(
        "g (float[4] x) => (float[4] x, float[4] b, float[4] y, float[4] y) { y = Neg(x) }", b=BIAS
    )
    assert_imports(model, [floats(4)], wanted=lambda x: (x, BIAS, -x, -x))


def test_nodes_may_come_in_any_order():
    model = model_of("g (float[4] x) => (float[4] z) { z = Abs(y) \n y = Sin(x) }")
    assert_imports(model, [floats(4)], wanted=lambda x: np.abs(np.sin(x)))


def test_a_local_function_takes_attributes_and_calls_others():
    model = model_of(
        """g (float[n] x) => (float[n] z) {
            y = local.Leaky<slope = 0.25>(x)
            z = local.Leaky(y)
        }
        <domain: "local", opset_import: ["" : 20, "local" : 1]>
        Leaky<slope: float = 0.5>(a) => (c) {
            b = LeakyRelu<alpha: float = @slope>(a)
            c = local.Twice(b)
        }
        <domain: "local", opset_import: ["" : 20]>
        Twice(a) => (b) { b = Add(a, a) }"""
    )
    assert_imports(model, [floats(9)], wanted=lambda x: 4 * np.where(x < 0, x / 8, x))


def test_a_function_that_calls_itself_is_refused():
    model = model_of(
        """g (float[2] x) => (float[2] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["" : 20, "local" : 1]>
        Again(a) => (b) { b = local.Again(a) }"""
    )
    with pytest.raises(IRError, match="call each other"):
        from_onnx(model)


def test_all_that_is_unsupported_is_listed_at_once():
    model = model_of(
        """g (float[2] x) => (float[2] z) {
            [first] a = local.Blur(x)
            [second] b = local.Blur(a)
            [third] z = Sharpen(b)
            [unused] w = Smudge(x)
        }"""
    )
    with pytest.raises(IRError) as caught:
        from_onnx(model)
    assert caught.value.message.splitlines() == [
        "the model uses 2 operators that cannot be imported:",
        "  Sharpen: 'third'",
        "  local.Blur: 'first', 'second'",
    ]


@pytest.mark.parametrize(
    "nodes, message",
    [
        ("[sum] y = Add(x, missing)", "the Add node 'sum': nothing gives 'missing' a value"),
        ("a = Abs(y) \n y = Abs(a)", "depends on its own result"),
        ("[sum] y = Add(x, b)", "the Add node 'sum'.* 3 .* 4"),
        ("[sum] y = Add(x)", "the Add node 'sum'"),
        ("[flip] y = Transpose<perm = [0, 0]>(x)", "the Transpose node 'flip'"),
        ("[join] y = Concat<axis = 1>(x, b)", "the Concat node 'join'.*2 dimensions"),
        ("[join] y = Concat(x, x)", "the Concat node 'join'.*axis"),
        ('[soft] y = Softmax<axis = "last">(x)', "the Softmax node 'soft'.*axis"),
        ("[soft] y = Softmax<axes = 1>(x)", "the Softmax node 'soft'.*axes"),
        ("[cast] y = Cast<to = 99>(x)", "the Cast node 'cast'.*99"),
        ("z = Abs(x)", "nothing gives 'y' a value"),
    ],
)
def test_an_inconsistent_graph_is_a_clear_error(nodes, message):
    model = model_of(f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}", b=BIAS)
    with pytest.raises(IRError, match=message):
        from_onnx(model)


def test_an_opset_from_the_future_is_refused():
    model = linear()
    model.opset_import[0].version = onnx.defs.onnx_opset_version() + 1
    with pytest.raises(IRError, match="the package onnx ends at"):
        from_onnx(model)


def test_a_path_is_not_a_model():
    with pytest.raises(IRError, match="expected a ModelProto"):
        from_onnx("model.onnx")
