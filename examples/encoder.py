"""A transformer encoder block of BERT's kind, for any number of tokens.

tvmscript run examples/encoder.py --roundtrip --random-inputs --size n=128
"""

from tvmscript.script import ir as I
from tvmscript.script import relax as R
from tvmscript.script import tir as T

VOCABULARY, WIDTH, HEADS, HIDDEN = 8192, 384, 6, 1536
HEAD = WIDTH // HEADS


@I.ir_module
class Encoder:
    @R.function
    def main(
        tokens: R.Tensor(("n",), "int64"),
        embedding: R.Tensor((VOCABULARY, WIDTH), "float32"),
        w_qkv: R.Tensor((WIDTH, 3 * WIDTH), "float32"),
        w_out: R.Tensor((WIDTH, WIDTH), "float32"),
        gain1: R.Tensor((WIDTH,), "float32"),
        bias1: R.Tensor((WIDTH,), "float32"),
        w_up: R.Tensor((WIDTH, HIDDEN), "float32"),
        w_down: R.Tensor((HIDDEN, WIDTH), "float32"),
        gain2: R.Tensor((WIDTH,), "float32"),
        bias2: R.Tensor((WIDTH,), "float32"),
    ) -> R.Tensor(("n", WIDTH), "float32"):
        R.func_attr({"num_input": 1})  # The other parameters are weights.
        n = T.int64()
        with R.dataflow():
            x = R.take(embedding, tokens, axis=0)

            # Self-attention, with the heads as a batch.
            qkv = R.reshape(R.matmul(x, w_qkv), (n, 3 * HEADS, HEAD))
            q, k, v = R.split(R.permute_dims(qkv, [1, 0, 2]), 3)
            scores = R.matmul(q, R.permute_dims(k, [0, 2, 1])) * R.const(HEAD**-0.5)
            heads = R.matmul(R.nn.softmax(scores), v)
            context = R.reshape(R.permute_dims(heads, [1, 0, 2]), (n, WIDTH))
            attended = R.nn.layer_norm(x + R.matmul(context, w_out), gain1, bias1, axes=[-1])

            # The feed-forward network.
            hidden = R.nn.gelu(R.matmul(attended, w_up))
            y = R.nn.layer_norm(attended + R.matmul(hidden, w_down), gain2, bias2, axes=[-1])
            R.output(y)
        return y
