"""Greedy text generation with distilgpt2, made with BlockBuilder, with a key/value cache.

python examples/generation.py "The best way to learn a language is"
"""

import argparse
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tvmscript
from tvmscript import relax, tir
from tvmscript.relax import op

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, MAX_TOKENS, END_OF_TEXT = 6, 12, 768, 1024, 50256
ROW = (HEADS, WIDTH // HEADS)  # What a cache holds for each token.
CACHE = "vm.builtin.attention_kv_cache_"


def gpt2(checkpoint):
    """`start()` makes empty caches. `step(tokens, [total], caches)` adds tokens to them, so that
    they hold `total`, and gives the likeliest next one."""
    weights = {name.removeprefix("transformer."): relax.const(w) for name, w in checkpoint.items()}
    n, total = tir.Var("n", "int64"), tir.Var("total", "int64")
    tokens = relax.Var("tokens", relax.TensorType((n,), "int64"))
    length = relax.Var("length", relax.ShapeType([total]))
    caches = relax.Var("caches", relax.TupleType([relax.AnyType()] * 2 * LAYERS))
    bb = relax.BlockBuilder()

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        return op.nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], axes=-1)

    def remembered(cache, rows):
        cache = op.call_packed(f"{CACHE}append", cache, op.reshape(rows, (n, *ROW)))
        ty = relax.TensorType((total, *ROW), "float32")
        return bb.emit(op.call_packed(f"{CACHE}view", cache, ty_args=ty))[None]

    with bb.function("start", [], pure=False):
        nothing, room = op.zeros((0, *ROW), "float32"), relax.ShapeExpr((MAX_TOKENS, *ROW))
        fresh = [op.call_packed(f"{CACHE}create", nothing, room, 0) for _ in range(2 * LAYERS)]
        bb.emit_func_output(fresh)

    with bb.function("step", [tokens, length, caches], pure=False):
        x = weights["wte.weight"][tokens] + weights["wpe.weight"][total - n + op.arange(n)]
        for at in range(LAYERS):
            q, k, v = bb.emit(op.split(dense(norm(x, f"h.{at}.ln_1"), f"h.{at}.attn.c_attn"), 3, 1))
            k, v = remembered(caches[2 * at], k), remembered(caches[2 * at + 1], v)
            context = op.nn.attention(op.reshape(q, (1, n, *ROW)), k, v, causal_mask="BottomRight")
            x = bb.emit(x + dense(op.reshape(context, (n, WIDTH)), f"h.{at}.attn.c_proj"))
            hidden = op.nn.gelu_tanh(dense(norm(x, f"h.{at}.ln_2"), f"h.{at}.mlp.c_fc"))
            x = bb.emit(x + dense(hidden, f"h.{at}.mlp.c_proj"))
        logits = op.linear(norm(x[-1][None], "ln_f"), weights["wte.weight"])
        bb.emit_func_output(op.argmax(logits, axis=-1))
    return bb.get()


class Generator:
    def __init__(self, model=MODEL, target=None):
        """`model` is a folder, or a name on the Hugging Face hub."""
        files = ["model.safetensors", "tokenizer.json"]
        folder = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files)
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
        self.network = tvmscript.compile(gpt2(load_file(f"{folder}/model.safetensors")), target)
        self.device = tvmscript.device(target or "cpu")

    def tokens_after(self, prompt):
        """Yields tokens until the model runs out of positions."""
        ids = np.array(self.tokenizer.encode(prompt).ids or [END_OF_TEXT], "int64")
        tokens, caches = tvmscript.runtime.tensor(ids, self.device), self.network["start"]()
        for total in range(len(ids), MAX_TOKENS + 1):
            tokens = self.network["step"](tokens, [total], caches)
            yield tokens.numpy().item()

    def __call__(self, prompt, count):
        tokens = takewhile(lambda token: token != END_OF_TEXT, self.tokens_after(prompt))
        return prompt + self.tokenizer.decode(list(islice(tokens, count)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Continue a text.")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="at most this many")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the hub")
    options = parser.parse_args()
    print(Generator(options.model)(options.prompt, options.tokens))
