"""Chat with a model of the Llama family, written with `relax.frontend.nn`.

python examples/chat.py --model HuggingFaceTB/SmolLM2-135M-Instruct --precision int8
"""

import argparse
import json
import re
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

import ml_dtypes  # noqa: F401  With it, NumPy reads bfloat16.
import numpy as np
from safetensors.numpy import load_file

import tvmscript
from tvmscript import relax, runtime
from tvmscript.relax.frontend import nn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRECISIONS = ("float32", "bfloat16", "int8", "int4")
# Projections that read the same input are one product.
MERGED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # A terminal would obey these.


class Config:
    """What the network needs of a checkpoint's config.json."""

    def __init__(self, fields):
        family, activation = fields["model_type"], fields.get("hidden_act", "silu")
        if family not in ("llama", "mistral", "qwen2") or activation != "silu":
            raise ValueError(f"{family} with {activation} is not of the Llama family")
        if fields.get("use_sliding_window"):
            raise ValueError("sliding windows in only some layers are not supported")
        self.vocabulary, self.layers = fields["vocab_size"], fields["num_hidden_layers"]
        self.width, self.mlp_width = fields["hidden_size"], fields["intermediate_size"]
        self.heads = fields["num_attention_heads"]
        self.kv_heads = fields.get("num_key_value_heads") or self.heads
        self.head_dim = fields.get("head_dim") or self.width // self.heads
        self.window = fields.get("sliding_window") if family == "mistral" else None
        self.epsilon, self.is_tied = fields["rms_norm_eps"], fields.get("tie_word_embeddings")
        self.out_bias, self.mlp_bias = fields.get("attention_bias"), fields.get("mlp_bias")
        self.qkv_bias = self.out_bias or family == "qwen2"
        self.rope = {"rope_theta": fields.get("rope_theta", 10000)}
        self.rope |= fields.get("rope_parameters") or fields.get("rope_scaling") or {}

    def frequencies(self):
        """The radians that each pair of a head's features turns from one position to the next."""
        rope = self.rope
        plain = float(rope["rope_theta"]) ** -np.linspace(0, 1, self.head_dim // 2, endpoint=False)
        match rope.get("rope_type") or rope.get("type", "default"):
            case "default":
                return plain
            case "linear":
                return plain / rope["factor"]
            case "llama3":  # Slow waves are stretched, fast ones kept, and those between blended.
                turns = plain * rope["original_max_position_embeddings"] / (2 * np.pi)
                band = rope["low_freq_factor"], rope["high_freq_factor"]
                return plain * np.interp(turns, band, (1 / rope["factor"], 1))
            case other:
                raise ValueError(f"rope scaling is linear or llama3, not {other}")


def rms_norm(config):
    return nn.RMSNorm(config.width, -1, config.epsilon, bias=False)


class Rotation:
    """Rotary embeddings for the last `count` of `total` positions, which all layers share."""

    def __init__(self, config, count, total):
        positions = nn.arange(total - count, total, dtype="int64").astype("float32")
        frequencies = nn.Tensor.from_const(config.frequencies().astype("float32"))
        angles = positions.reshape(count, 1, 1) * frequencies
        self.cos = nn.wrap_nested(relax.op.cos(angles._expr), "cos")
        self.sin = nn.wrap_nested(relax.op.sin(angles._expr), "sin")

    def __call__(self, heads):
        x, y = nn.split(heads, 2, axis=-1)
        return nn.concat([x * self.cos - y * self.sin, y * self.cos + x * self.sin], dim=-1)


class Attention(nn.Module):
    def __init__(self, config, cache_dtype):
        self.config = config
        heads, kv_heads, head_dim = config.heads, config.kv_heads, config.head_dim
        self.qkv_proj = nn.Linear(config.width, (heads + 2 * kv_heads) * head_dim, config.qkv_bias)
        self.o_proj = nn.Linear(heads * head_dim, config.width, config.out_bias)
        self.keys = nn.KVCache(1024, [kv_heads, head_dim], cache_dtype)
        self.values = nn.KVCache(1024, [kv_heads, head_dim], cache_dtype)

    def forward(self, x, rotate, total):
        config, count = self.config, x.shape[0]
        heads = self.qkv_proj(x).reshape(count, config.heads + 2 * config.kv_heads, config.head_dim)
        q, k, v = nn.split(heads, [config.heads, config.heads + config.kv_heads], axis=1)
        self.keys.append(rotate(k).astype(self.keys.dtype))
        self.values.append(v.astype(self.values.dtype))
        operands = rotate(q), self.keys.view(total), self.values.view(total)
        attention = relax.op.nn.attention(
            *(nn.unsqueeze(each, 0)._expr for each in operands),
            causal_mask="BottomRight",
            window_size=config.window,
        )
        context = nn.wrap_nested(attention, "attention")
        return self.o_proj(context.reshape(count, config.heads * config.head_dim))


class FeedForward(nn.Module):
    def __init__(self, config):
        self.gate_up_proj = nn.Linear(config.width, 2 * config.mlp_width, config.mlp_bias)
        self.down_proj = nn.Linear(config.mlp_width, config.width, config.mlp_bias)

    def forward(self, x):
        gate, up = nn.split(self.gate_up_proj(x), 2, axis=-1)
        return self.down_proj(nn.silu(gate) * up)


class Layer(nn.Module):
    def __init__(self, config, cache_dtype):
        self.input_layernorm, self.self_attn = rms_norm(config), Attention(config, cache_dtype)
        self.post_attention_layernorm, self.mlp = rms_norm(config), FeedForward(config)

    def forward(self, x, rotate, total):
        x += self.self_attn(self.input_layernorm(x), rotate, total)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """Its methods add `tokens` to the caches, which then hold `total` positions."""

    def __init__(self, config, cache_dtype):
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocabulary, config.width)
        self.layers = nn.ModuleList([Layer(config, cache_dtype) for _ in range(config.layers)])
        self.norm = rms_norm(config)
        self.lm_head = None if config.is_tied else nn.Linear(config.width, config.vocabulary, False)

    def hidden(self, tokens, total):
        x, rotate = self.embed_tokens(tokens), Rotation(self.config, tokens.shape[0], total)
        for layer in self.layers:
            x = layer(x, rotate, total)
        return x

    def head(self, x):
        table = self.embed_tokens if self.config.is_tied else self.lm_head
        return nn.matmul(self.norm(x), nn.permute_dims(table.weight))

    def logits(self, tokens, total):
        """For every position, to score a text."""
        return self.head(self.hidden(tokens, total))

    def next_token(self, tokens, total):
        """The likeliest, as a vector of one that can be passed back in."""
        last = nn.wrap_nested(self.hidden(tokens, total)._expr[-1][None], "last")
        return nn.wrap_nested(relax.op.argmax(self.head(last)._expr, axis=-1), "token")


def checkpoint_folder(name):
    """`name` is a folder, or a name on the Hugging Face hub."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


def read_json(path):
    return json.loads(path.read_bytes())


def load_weights(llama, folder):
    index = folder / "model.safetensors.index.json"
    shards = {*read_json(index)["weight_map"].values()} if index.exists() else {"model.safetensors"}
    stored = {
        name.removeprefix("model."): array
        for shard in shards
        for name, array in load_file(folder / shard).items()
    }
    for name, parameter in llama.named_parameters():
        layer = name.split(".")[-2]
        parts = [stored.pop(name.replace(layer, part)) for part in MERGED.get(layer, [layer])]
        parameter.data = np.concatenate(parts, dtype="float32")


def quantized(module, precision, vocabulary):
    """The channels that have outliers are the same for any text, so random tokens show them."""
    tokens = np.random.default_rng(0).integers(vocabulary // 8 + 1, size=256)
    caches = tvmscript.compile(module, "numpy")["_initialize_effect"]()
    return relax.transform.Quantize(precision, [[tokens, [len(tokens)], caches]])(module)


def export(folder, precision, method=Llama.next_token):
    """A module with the weights in it. `_initialize_effect()` gives empty caches, and
    `main(tokens, [total], caches)` gives the result of `method` and the caches."""
    config = Config(read_json(folder / "config.json"))
    llama = Llama(config, "float32" if precision == "float32" else "float16")
    load_weights(llama, folder)
    modes = {"param_mode": "none", "effect_mode": "packed"}
    spec = {"tokens": nn.spec.Tensor(["count"], "int64"), "total": int, "$": modes}
    llama.main = partial(method, llama)
    module, _ = llama.export_tvm({"main": spec})
    return module if precision == "float32" else quantized(module, precision, config.vocabulary)


class Model:
    def __init__(self, name=MODEL, precision="float32", target=None):
        self.folder = checkpoint_folder(name)
        self.network = tvmscript.compile(export(self.folder, precision), target)

    def generate(self, token_ids):
        """Yields the likeliest next token, again and again, until the caller stops."""
        tokens = np.array(token_ids, "int64")
        if tokens.ndim != 1 or not tokens.size:
            raise ValueError("a prompt is a sequence of at least one token")
        step, caches = self.network["main"], self.network["_initialize_effect"]()
        total = len(tokens)
        while True:
            tokens, caches = step(tokens, runtime.ShapeTuple([total]), caches)
            total += 1
            yield tokens.numpy().item()


class Chat:
    """A conversation, in the words that the checkpoint's template puts around it."""

    def __init__(self, model):
        from jinja2.sandbox import ImmutableSandboxedEnvironment
        from tokenizers import Tokenizer

        self.model, self.messages, folder = model, [], model.folder
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        settings, own_file = (
            read_json(folder / "tokenizer_config.json"),
            folder / "chat_template.jinja",
        )
        source = own_file.read_text("utf-8") if own_file.exists() else settings.get("chat_template")
        if not source:
            raise ValueError("the checkpoint has no chat template: choose one tuned for chat")
        special = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and token
        }
        # A template is a stranger's program, so it runs in a sandbox.
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = jinja.from_string(
            source, special | {"strftime_now": datetime.now().strftime}
        )
        self.stops = {self.tokenizer.token_to_id(special["eos_token"])}
        if (generation := folder / "generation_config.json").exists():
            self.stops.update(np.ravel(read_json(generation).get("eos_token_id")))

    def reply(self, text, limit):
        """Yields the answer to `text` in pieces, up to `limit` tokens."""
        self.messages.append({"role": "user", "content": text})
        prompt = self.template.render(messages=self.messages, add_generation_prompt=True)
        tokens = self.model.generate(self.tokenizer.encode(prompt, add_special_tokens=False).ids)
        self.messages.append(answer := {"role": "assistant", "content": ""})
        stream = self.tokenizer.decode_stream()
        for token in takewhile(lambda token: token not in self.stops, islice(tokens, limit)):
            if piece := stream.step(token):  # A character may take several tokens.
                answer["content"] += piece
                yield piece


def main():
    parser = argparse.ArgumentParser(description="Chat in the terminal. Ctrl-D ends it.")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the hub")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    parser.add_argument("--tokens", type=int, default=512, help="at most this many in an answer")
    options = parser.parse_args()
    chat = Chat(Model(options.model, options.precision))
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            for piece in chat.reply(input("> "), options.tokens):
                print(CONTROLS.sub("", piece), end="", flush=True)
            print()
    print()


if __name__ == "__main__":
    main()
