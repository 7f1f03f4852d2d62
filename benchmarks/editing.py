"""How long `tvmscript lsp` takes from an edit to its diagnostics, as a client sees it.

    python benchmarks/editing.py [--lines 2000] [FILE...]

Each edit misspells an operator or mends it again, at a random place. They come in bursts, with no
pause between an answer and the next edit, and at the pace of typing. "Whole" is the time until the
whole file has been read again, which a hover waits for.
"""

import argparse
import asyncio
import random
import re
import statistics
import sys
import time
from pathlib import Path
from textwrap import indent

import inputs
import numpy as np
from lsprotocol import types
from pygls.lsp.client import LanguageClient

from tvmscript import relax
from tvmscript.script import from_source

IMPORTS = "from tvmscript.script import ir as I, relax as R, tir as T\n\n"
LAYER = """\
@R.function
def layer{0}(x: R.Tensor(("n", {1}), "float32"), w: R.Tensor(({1}, {1}), "float32")):
    with R.dataflow():
        h = R.nn.gelu(R.matmul(x, w))
        h = R.nn.softmax(h * R.const(0.{0}) + x, axis=-1)
        mean = R.mean(h, axis=[1], keepdims=True)
        y = R.matmul(h - mean, R.permute_dims(w))
        R.output(y)
    return y

"""
KERNEL = """\
@T.prim_func
def kernel{0}(A: T.Buffer(({1}, 64), "float32"), C: T.Buffer(({1}, {1}), "float32")):
    for i, j, k in T.grid({1}, {1}, 64):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] = C[vi, vj] + T.exp(A[vi, vk]) * A[vj, vk]

"""
FACTORY = '''\
def make{0}(rows, name="kernel"):
    """Builds one kernel."""
    tile = min(rows, 32)
    if tile < 1:
        raise ValueError(f"{{name}} needs rows")

{1}    return kernel{0}

'''


def repeated(piece, lines):
    return "".join(piece(n) for n in range(lines // piece(0).count("\n")))


def with_metadata(lines):
    """A printed module of one function, with 4 MB of constants in the text."""
    rng, body = np.random.default_rng(0), ["v0 = x"]
    weights = {f"w{n}": relax.const(rng.random((128, 128), "float32")) for n in range(64)}
    for n in range(lines):
        body.append(f"v{n + 1} = R.matmul(v{n}, w{n})" if n < 64 else f"v{n + 1} = R.exp(v{n})")
    text = '@R.function\ndef main(x: R.Tensor((8, 128), "float32")):\n'
    text += indent("\n".join([*body, f"return v{lines}"]), "    ")
    return from_source(text, weights).script(show_meta=True)


def texts(lines):
    layers = repeated(lambda n: LAYER.format(n, 16 + n), lines)
    kernels = repeated(lambda n: KERNEL.format(n, 16 + n), lines)
    module = f"{IMPORTS}@I.ir_module\nclass Module:\n"
    nests = repeated(lambda n: KERNEL.format(n, 16).split("\n", 2)[2], lines)
    return {
        "Relax functions": IMPORTS + layers,
        "Relax, one module": module + indent(layers, "    "),
        "Relax, one function": inputs.by_hand(2 * lines),
        "TIR functions": IMPORTS + kernels,
        "TIR, one module": module + indent(kernels, "    "),
        "TIR, one function": IMPORTS + KERNEL.format(0, 16) + nests,
        "Python with nested kernels": IMPORTS
        + repeated(lambda n: FACTORY.format(n, indent(KERNEL.format(n, "rows"), "    ")), lines),
        "Dump with metadata": with_metadata(lines),
    }


class Session:
    async def start(self):
        self.client, self.published = LanguageClient("benchmark", "1"), asyncio.Queue()

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def _(params):
            self.published.put_nowait(params)

        await self.client.start_io(sys.executable, "-m", "tvmscript", "lsp")
        await self.client.initialize_async(types.InitializeParams(types.ClientCapabilities()))

    async def open(self, text):
        self.uri, self.version = "file:///edited.py", 0
        item = types.TextDocumentItem(self.uri, "python", 0, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return await self.errors()

    async def errors(self):
        while (got := await self.published.get()).version != self.version:
            pass
        return [each.range.start.line for each in got.diagnostics if each.severity == 1]

    async def edit(self, row, column, length, text):
        """The seconds until its diagnostics, and the rows of the errors."""
        self.version += 1
        span = types.Range(types.Position(row, column), types.Position(row, column + length))
        start = time.perf_counter()
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(self.version, self.uri),
                [types.TextDocumentContentChangePartial(span, text)],
            )
        )
        rows = await self.errors()
        return time.perf_counter() - start, rows

    async def whole(self):
        document, start = types.TextDocumentIdentifier(self.uri), time.perf_counter()
        await self.client.text_document_hover_async(
            types.HoverParams(document, types.Position(0, 0))
        )
        return time.perf_counter() - start


async def measure(text):
    session, rng = Session(), random.Random(0)
    await session.start()
    assert not await session.open(text)
    calls = (re.search(r"= .*?\b[RT]\.(?=[a-z])", line[:500]) for line in text.split("\n"))
    places = [(row, found.end()) for row, found in enumerate(calls) if found]
    times, wholes = [], []
    for pause in [0] * 20 + [0.12] * 20 + [None] * 5:
        row, column = rng.choice(places)
        for length, typed in ((0, "qq"), (2, "")):
            seconds, rows = await session.edit(row, column, length, typed)
            assert (row in rows) if typed else not rows, (row, rows)
            times.append(seconds)
            if pause is None:
                wholes.append(seconds + await session.whole())
            await asyncio.sleep(pause or 0)
    await session.client.shutdown_async(None)
    session.client.exit(None)
    await session.client.stop()
    median, most = statistics.median, statistics.quantiles(times, n=20)[-1]
    return median(times), most, max(times), median(wholes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, help="in place of the generated ones")
    parser.add_argument("--lines", type=int, default=2000)
    options = parser.parse_args()
    chosen = {path.name: path.read_text("utf-8") for path in options.files} or texts(options.lines)
    print("| File | Lines | Median (ms) | 95% | Slowest | Whole |\n|---|--:|--:|--:|--:|--:|")
    for name, text in chosen.items():
        figures = " | ".join(f"{1000 * each:.0f}" for each in asyncio.run(measure(text)))
        print(f"| {name} | {len(text.splitlines()):,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
