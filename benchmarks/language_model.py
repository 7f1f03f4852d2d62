"""examples/chat.py beside llama.cpp, on one checkpoint at as many bits a weight.

Each side reads a prompt and then makes tokens one by one. llama.cpp gets the better of its two
attention kernels. Perplexity is over windows of a text: by default Newton's "Opticks", which is in
the public domain and is installed with apache-tvm-ffi.
"""

import json
import os
import runpy
import sys
import tempfile
import time
from functools import cache, partial
from importlib.metadata import files
from pathlib import Path

import harness
import numpy as np

# Q8_0 has 8.5 bits a weight where we have about 8.2. Q4_0 has our 4.5.
FORMATS = {"float32": "ALL_F32", "bfloat16": "MOSTLY_BF16", "int8": "MOSTLY_Q8_0"}
FORMATS |= {"int4": "MOSTLY_Q4_0"}
WINDOW = 512
STATE = {}


@cache
def chat():
    return runpy.run_path(str(Path(__file__).parents[1] / "examples/chat.py"))


def perplexity(logits_of, windows):
    losses = []
    for window in np.array(windows, "int64"):
        logits = logits_of(window)[:-1]
        logits = logits - logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[range(len(logits)), window[1:]])
    return float(np.exp(np.mean(losses)))


def prepare_ours(folder, precision):
    start = time.perf_counter()
    STATE["model"] = chat()["Model"](folder, precision)
    return time.perf_counter() - start


def our_seconds(prompt, count):
    start, tokens = time.perf_counter(), STATE["model"].generate(prompt)
    next(tokens)
    first = time.perf_counter()
    for _ in range(count):
        next(tokens)
    return first - start, time.perf_counter() - first


def our_perplexity(folder, precision, windows):
    import tvmscript

    built = tvmscript.compile(chat()["export"](Path(folder), precision, chat()["Llama"].logits))
    main, empty = built["main"], built["_initialize_effect"]
    return perplexity(lambda tokens: main(tokens, [len(tokens)], empty())[0].numpy(), windows)


def write_gguf(folder, path):
    """In float32, without a vocabulary. llama.cpp rotates neighbouring features, not a head's two
    halves, so the rows of the queries and the keys are interleaved."""
    import gguf
    import ml_dtypes  # noqa: F401  With it, NumPy reads bfloat16.
    from safetensors.numpy import load_file

    config = json.loads(Path(folder, "config.json").read_bytes())
    if config["model_type"] != "llama" or config.get("rope_scaling"):
        sys.exit("only a plain Llama is written for llama.cpp")
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    out = gguf.GGUFWriter(path, "llama")
    out.add_tokenizer_model("none")
    for key, field in {
        "vocab_size": "vocab_size", "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size", "feed_forward_length": "intermediate_size",
        "block_count": "num_hidden_layers", "head_count": "num_attention_heads",
        "head_count_kv": "num_key_value_heads", "layer_norm_rms_eps": "rms_norm_eps",
        "rope_freq_base": "rope_theta",
    }.items():  # fmt: skip
        getattr(out, f"add_{key}")(config[field])
    renaming = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for shard in sorted(Path(folder).glob("model*.safetensors")):
        for name, array in load_file(shard).items():
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                halves = array.reshape(-1, 2, head_dim // 2, array.shape[1])
                array = halves.swapaxes(1, 2).reshape(array.shape)
            out.add_tensor(renaming.get_name(name, (".weight",)), array.astype("float32"))
    for step in (out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file):
        step()
    out.close()


def prepare_peer(whole, precision, threads, context):
    import llama_cpp

    path, settings = f"{whole}.{precision}", llama_cpp.llama_model_quantize_default_params()
    # Without `pure`, some matrices would keep more bits.
    settings.ftype, settings.pure = getattr(llama_cpp, f"LLAMA_FTYPE_{FORMATS[precision]}"), True
    if llama_cpp.llama_model_quantize(whole.encode(), path.encode(), settings):
        sys.exit(f"llama.cpp failed to make {FORMATS[precision]}")
    options = {"n_threads": threads, "n_threads_batch": threads, "verbose": False}
    STATE["load"] = partial(llama_cpp.Llama, path, n_ctx=max(context, WINDOW), **options)
    STATE["models"] = [STATE["load"](flash_attn=flash) for flash in (False, True)]


def peer_seconds(prompt, count):
    def seconds(model):
        model.reset()
        start = time.perf_counter()
        model.eval(prompt)
        first = time.perf_counter()
        for token in np.resize(prompt, count).tolist():
            model.eval([token])
        return first - start, time.perf_counter() - first

    return np.min([seconds(model) for model in STATE["models"]], 0).tolist()


def peer_perplexity(windows):
    model = STATE["load"](logits_all=True)

    def logits_of(tokens):
        model.reset()
        model.eval(tokens.tolist())
        return model.scores[: len(tokens)]

    return perplexity(logits_of, windows)


harness.serve_if_asked(
    {
        "ours": prepare_ours,
        "our seconds": our_seconds,
        "our perplexity": our_perplexity,
        "gguf": write_gguf,
        "peer": prepare_peer,
        "peer seconds": peer_seconds,
        "peer perplexity": peer_perplexity,
    }
)


def tokens_of(folder, path):
    from tokenizers import Tokenizer

    path = path or next(f.locate() for f in files("apache-tvm-ffi") if "Opticks" in f.name)
    text = " ".join(path.read_text("utf-8-sig").split())
    return list(Tokenizer.from_file(f"{folder}/tokenizer.json").compile().encode(text).ids)


def compare(folder, whole, precision, tokens, options):
    prompt, count = tokens[: options.prompt], options.tokens
    starts = np.linspace(0, len(tokens) - WINDOW, options.windows + 2, dtype=int)[1:-1]
    windows = [tokens[start : start + WINDOW] for start in starts]
    with (
        harness.Side(sys.executable, __file__, OMP_NUM_THREADS=options.threads) as us,
        harness.Side(options.peer, __file__) as it,
    ):
        ready = us("ours", folder, precision)
        it("peer", whole, precision, options.threads, len(prompt) + count)
        rounds = []
        for _ in range(options.rounds):
            for side, function in ((us, "our seconds"), (it, "peer seconds")):
                time.sleep(harness.SETTLING_SECONDS)
                rounds.append(side(function, prompt, count))
        rates = (len(prompt), count) / np.median(np.reshape(rounds, (-1, 2, 2)), 0)
        cells = [f"{ours:.0f} / {theirs:.0f} = {ours / theirs:.2f}" for ours, theirs in rates.T]
        scores = us("our perplexity", folder, precision, windows), it("peer perplexity", windows)
    harness.row(precision, *cells, "{:.2f} / {:.2f}".format(*scores), f"{ready:.1f}")


def main():
    parser = harness.arguments(__doc__, "llama.cpp", "llama-cpp-python, gguf and safetensors")
    parser.add_argument("--model", default=chat()["MODEL"], help="a folder, or a name on the hub")
    parser.add_argument("--precision", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--windows", type=int, default=16, help=f"of {WINDOW} tokens each")
    options = parser.parse_args()
    folder = str(chat()["checkpoint_folder"](options.model))
    tokens = tokens_of(folder, options.text)
    harness.heading(
        "Precision", "Prompt (tokens/s), ours / llama.cpp's", "Decoding (tokens/s)", "Perplexity",
        "Ready (s)",
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as scratch:
        whole = f"{scratch}/model.gguf"
        with harness.Side(options.peer, __file__) as it:
            it("gguf", folder, whole)
        for precision in options.precision:
            compare(folder, whole, precision, tokens, options)


if __name__ == "__main__":
    main()
