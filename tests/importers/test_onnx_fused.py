"""Each of ONNX Runtime's fused operators means the standard ones that it stands for."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_imports, floats, model_of

WEIGHTS = {
    "g": floats(4),
    "h": floats(1, 4)[0],
    "w": floats(4, 2, 2, 4),
    "table": floats(9, 4),
    "ids": np.array([[3, 1, 8], [0, 2, 2]], "int32"),
    "first": np.arange(3),
}
TO_FIRST, TO_LAST = "Transpose<perm=[0, 3, 1, 2]>", "Transpose<perm=[0, 2, 3, 1]>"
CASES = {
    "FastGelu(x, g)": 'a = Add(x, g); y = Gelu<approximate="tanh">(a)',
    "BiasSplitGelu(x, g)": """a = Add(x, g); b, c = Split<axis=-1, num_outputs=2>(a); d = Gelu(c)
        y = Mul(b, d)""",
    "FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, x)": """
        a = Transpose<perm=[1, 2, 0, 3]>(x); b = Transpose<perm=[1, 2, 3, 0]>(x)
        y = MatMul(a, b)""",
    'FusedConv<activation="LeakyRelu", activation_params=[0.3], group=2>(x, w, g)': """
        a = Conv<group=2>(x, w, g); y = LeakyRelu<alpha=0.3>(a)""",
    "NhwcConv<strides=[2, 1]>(x, w, g)": f"""a = {TO_FIRST}(x); b = {TO_FIRST}(w)
        c = Conv<strides=[2, 1]>(a, b, g); y = {TO_LAST}(c)""",
    "SkipGroupNorm<groups=2, activation=1>(x, g, h, x, h)": f"""a = Sum(x, x, h); b = {TO_FIRST}(a)
        c = GroupNormalization<num_groups=2>(b, g, h); d = Swish(c); y = {TO_LAST}(d)""",
    "GroupNorm<groups=2, activation=0, channels_last=0>(x, g, h)": """
        y = GroupNormalization<num_groups=2>(x, g, h)""",
    "SkipLayerNormalization<epsilon=0.1>(x, x, g, h, g)": """
        a = Sum(x, x, g); y = LayerNormalization<epsilon=0.1>(a, g, h)""",
    "SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, g, h)": """
        a = Sum(x, x, h); y = RMSNormalization<epsilon=0.1>(a, g)""",
    'EmbedLayerNormalization(ids, "", table, table, "", g, h)': """
        a = Gather(table, ids); b = Gather(table, first); c = Add(a, b)
        y = LayerNormalization<epsilon=1e-12>(c, g, h)""",
}


def model_with(nodes):
    body = nodes.replace(";", "\n")
    return model_of(f"g (float[n, 4, 3, 4] x) => (float[] y) {{ {body} }}", 24, **WEIGHTS)


@pytest.mark.parametrize("fused", CASES, ids=lambda node: node.replace("(", "<").split("<")[0])
def test_it_equals_the_plain_operators(fused):
    plain = ReferenceEvaluator(model_with(CASES[fused]))
    assert_imports(
        model_with(f"y = com.microsoft.{fused}"),
        [floats(2, 4, 3, 4)],
        wanted=lambda x: plain.run(None, {"x": x})[0],
    )
