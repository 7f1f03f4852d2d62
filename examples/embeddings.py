"""Sentence embeddings with all-MiniLM-L6-v2, written by hand for any number of tokens.

python examples/embeddings.py "How do I reset my password?" "I cannot log in." "Tea is ready."
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer, Truncation

import tvmscript
from tvmscript.script import relax as R

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, WIDTH, MAX_TOKENS = 6, 12, 384, 256


def minilm(weights):
    """The network, with the checkpoint's arrays as its constants."""

    def weight_and_bias(name):
        return R.const(weights[f"{name}.weight"]), R.const(weights[f"{name}.bias"])

    def dense(x, name):
        return R.linear(x, *weight_and_bias(name))

    def norm(x, name):
        return R.nn.layer_norm(x, *weight_and_bias(f"{name}.LayerNorm"), axes=-1, epsilon=1e-12)

    def table(kind):
        return R.const(weights[f"embeddings.{kind}_embeddings.weight"])

    @R.function
    def main(tokens: R.Tensor(("n",), "int64")):
        n = tokens.shape[0]
        with R.dataflow():
            x = table("word")[tokens] + table("position")[R.arange(n)] + table("token_type")[0]
            x = norm(x, "embeddings")
            for number in range(LAYERS):
                layer = f"encoder.layer.{number}"
                q, k, v = [
                    R.reshape(dense(x, f"{layer}.attention.self.{part}"), (1, n, HEADS, -1))
                    for part in ("query", "key", "value")
                ]
                context = R.reshape(R.nn.attention(q, k, v), (n, WIDTH))
                x = x + dense(context, f"{layer}.attention.output.dense")
                x = norm(x, f"{layer}.attention.output")
                hidden = R.nn.gelu(dense(x, f"{layer}.intermediate.dense"))
                x = norm(x + dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
            mean = R.mean(x, axis=0)
            embedding = mean / R.sqrt(R.sum(mean * mean))
            R.output(x, embedding)
        return x, embedding

    return main


class Embedder:
    def __init__(self, model=MODEL, target=None):
        """`model` is a folder, or a name on the Hugging Face hub."""
        files = ["model.safetensors", "tokenizer.json"]
        folder = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files)
        tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
        self.tokenizer = tokenizer.compile()
        self.network = tvmscript.compile(minilm(load_file(f"{folder}/model.safetensors")), target)

    def __call__(self, sentence):
        _, embedding = self.network(np.array(self.tokenizer.encode(sentence).ids, "int64"))
        return embedding.numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rank sentences by their likeness to a query.")
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the hub")
    options = parser.parse_args()
    embed = Embedder(options.model)
    query = embed(options.query)
    for score, sentence in sorted(((query @ embed(s), s) for s in options.sentences), reverse=True):
        print(f"{score:6.3f}  {sentence}")
