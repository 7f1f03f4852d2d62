"""Greedy decoding of distilgpt2, by examples/generation.py beside transformers, in float32.

Both use a key/value cache, and the time includes reading the prompt. Here `--peer` is a Python that
has torch and transformers.
"""

import os
import runpy
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

import harness

PROMPT = (
    "In a shocking finding, scientists discovered a herd of unicorns living in a remote valley."
)
STATE = {}


def prepare_ours():
    generator = runpy.run_path(str(Path(__file__).parents[1] / "examples/generation.py"))
    tokens_after = generator["Generator"]().tokens_after
    STATE["run"] = lambda count: list(islice(tokens_after(PROMPT), count))
    return generator["MODEL"]


def prepare_peer(name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name)
    prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")

    def run(count):
        tokens = model.generate(**prompt, do_sample=False, max_new_tokens=count, eos_token_id=None)
        return tokens[0, -count:].tolist()

    STATE["run"] = run


def tokens_per_second(count):
    start = time.perf_counter()
    STATE["run"](count)
    return count / (time.perf_counter() - start)


harness.serve_if_asked(
    {
        "ours": prepare_ours,
        "peer": prepare_peer,
        "tokens": lambda count: STATE["run"](count),
        "rate": tokens_per_second,
    }
)


def compare(peer, threads, counts):
    with (
        harness.Side(sys.executable, __file__, OMP_NUM_THREADS=threads) as us,
        harness.Side(peer, __file__, OMP_NUM_THREADS=threads) as it,
    ):
        it("peer", us("ours"))
        for count in counts:
            if us("tokens", count) != it("tokens", count):
                sys.exit("the two sides generate different tokens")
            timers = [partial(side, "rate", count) for side in (us, it)]
            ours, theirs = harness.in_turns(timers, rounds=3)
            harness.row(threads, count, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}")


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, len(os.sched_getaffinity(0))])
    parser.add_argument("--tokens", type=int, nargs="+", default=[64, 512])
    options = parser.parse_args()
    harness.heading("Threads", "Tokens", "tvmscript (tokens/s)", "transformers", "Speed-up")
    for threads in options.threads:
        compare(options.peer, threads, options.tokens)


if __name__ == "__main__":
    main()
