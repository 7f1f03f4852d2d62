"""examples/chat.py on tiny random checkpoints, beside a Llama in NumPy that has no cache."""

import json
import runpy
from itertools import islice
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from commands import EXAMPLES
from safetensors.numpy import save_file

import tvmscript
from tvmscript import relax
from tvmscript.ir.traversal import walk

chat = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "chat.py")))
PROMPT = [5, 17, 80, 3, 41, 41, 9]
LLAMA = {
    "model_type": "llama", "vocab_size": 90, "hidden_size": 64, "intermediate_size": 80,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5, "rope_theta": 100, "tie_word_embeddings": True,
}  # fmt: skip
STRETCHED = {
    "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
    "original_max_position_embeddings": 64,
}  # fmt: skip
CONFIGS = {
    "tied": LLAMA,
    "llama3": LLAMA | {"rope_scaling": STRETCHED, "tie_word_embeddings": False, "head_dim": 24},
    "qwen2": LLAMA | {"model_type": "qwen2", "rope_scaling": {"type": "linear", "factor": 2}},
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 5, "num_key_value_heads": 4},
}


def write_checkpoint(folder, config):
    """In bfloat16, and if the head is its own in two shards. Gives the weights."""
    random, width, inner = np.random.default_rng(0), 64, config["intermediate_size"]
    q, kv = (
        config[f"num_{n}_heads"] * config.get("head_dim", 16) for n in ("attention", "key_value")
    )
    layer = {
        "input_layernorm": (width,), "post_attention_layernorm": (width,),
        "self_attn.q_proj": (q, width), "self_attn.k_proj": (kv, width),
        "self_attn.v_proj": (kv, width), "self_attn.o_proj": (width, q),
        "mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }  # fmt: skip
    shapes = {f"model.layers.{at}.{n}.weight": shape for at in (0, 1) for n, shape in layer.items()}
    if config["model_type"] == "qwen2":
        biased = (n for n in shapes if n.split(".")[-2] in ("q_proj", "k_proj", "v_proj"))
        shapes |= {name.replace("weight", "bias"): shapes[name][:1] for name in biased}
    shapes |= {"model.embed_tokens.weight": (90, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (90, width)
    weights = {
        name: random.normal("norm" in name, 0.125, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    (folder / "config.json").write_text(json.dumps(config))
    homes = dict.fromkeys(weights, "model.safetensors")
    if not config["tie_word_embeddings"]:
        homes = {name: f"model-{at % 2}.safetensors" for at, name in enumerate(weights)}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    for shard in set(homes.values()):
        save_file({name: w for name, w in weights.items() if homes[name] == shard}, folder / shard)
    return {name.removeprefix("model."): w.astype("float64") for name, w in weights.items()}


def scaled(frequency, scaling):
    if scaling is not STRETCHED:
        return frequency / scaling.get("factor", 1)
    kept = np.clip((64 * frequency / (2 * np.pi) - 1) / (4 - 1), 0, 1)
    return kept * frequency + (1 - kept) * frequency / 8


def reference_logits(config, weights, tokens):
    size, places = config.get("head_dim", 16), np.arange(len(tokens))
    frequencies = scaled(100 ** (-np.arange(0, size, 2) / size), config.get("rope_scaling", {}))
    ages = places[:, None] - places
    is_seen = (ages >= 0) & (ages < config.get("sliding_window", np.inf))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def heads(x):
        split = x.reshape(len(x), -1, size).swapaxes(0, 1)
        return split.repeat(4 // len(split), 0)

    def rotated(x):
        pairs = x[..., : size // 2] + 1j * x[..., size // 2 :]
        return pairs * np.exp(1j * places[:, None] * frequencies)

    x = weights["embed_tokens.weight"][tokens]
    for at in ("layers.0", "layers.1"):
        y = norm(x, f"{at}.input_layernorm")
        q, k, v = (heads(linear(y, f"{at}.self_attn.{n}_proj")) for n in "qkv")
        scores = np.exp((rotated(q) @ rotated(k).conj().swapaxes(1, 2)).real / size**0.5) * is_seen
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(x), -1)
        x = x + linear(mixed, f"{at}.self_attn.o_proj")
        y = norm(x, f"{at}.post_attention_layernorm")
        gate, up = linear(y, f"{at}.mlp.gate_proj"), linear(y, f"{at}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{at}.mlp.down_proj")
    return linear(norm(x, "norm"), "embed_tokens" if config["tie_word_embeddings"] else "lm_head")


def logits_in_steps(module, target):
    """Of PROMPT, of which the last two tokens come one by one."""
    built = tvmscript.compile(module, target)
    caches, found = built["_initialize_effect"](), []
    for start, end in ((0, 5), (5, 6), (6, 7)):
        logits, caches = built["main"](np.array(PROMPT[start:end]), [end], caches)
        found.append(logits.numpy())
    return np.concatenate(found)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits(name, tmp_path):
    weights = write_checkpoint(tmp_path, CONFIGS[name])
    found = logits_in_steps(chat.export(tmp_path, "float32", chat.Llama.logits), "numpy")
    np.testing.assert_allclose(found, reference_logits(CONFIGS[name], weights, PROMPT), atol=1e-4)


def test_greedy_tokens_of_two_prompts_at_once(tmp_path, monkeypatch):
    config = CONFIGS["llama3"]
    weights, model = write_checkpoint(tmp_path, config), chat.Model(tmp_path, "float32", "c")
    monkeypatch.delattr(tvmscript.runtime.PackedFunc, "_call_on_copies")  # No step goes that way.
    texts = [list(PROMPT), PROMPT[:1]]
    for tokens in islice(zip(*map(model.generate, map(tuple, texts))), 12):
        for text, token in zip(texts, tokens):
            assert token == reference_logits(config, weights, text)[-1].argmax()
            text.append(token)
    with pytest.raises(ValueError, match="at least one token"):
        next(model.generate([]))


@pytest.mark.parametrize(
    ("precision", "error"), [("bfloat16", 0.01), ("int8", 0.04), ("int4", 0.35)]
)
def test_narrow_precisions(precision, error, tmp_path):
    wanted = reference_logits(LLAMA, write_checkpoint(tmp_path, LLAMA), PROMPT)
    module = chat.export(tmp_path, precision, chat.Llama.logits)
    assert np.linalg.norm(logits_in_steps(module, "c") - wanted) < error * np.linalg.norm(wanted)
    constants = {part.value for part in walk(module["main"]) if isinstance(part, relax.Constant)}
    large = [data.dtype for data in constants if np.prod(data.shape) > 1000]
    assert (
        large == [{"int4": "uint8"}.get(precision, precision)] * 9
    )  # Four a layer, and the table.


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model_type": "gemma"}, "gemma"), ({"rope_scaling": {"rope_type": "yarn"}}, "yarn")],
)
def test_other_networks_are_refused(change, message, tmp_path):
    write_checkpoint(tmp_path, LLAMA | change)
    with pytest.raises(ValueError, match=message):
        chat.Model(tmp_path)
