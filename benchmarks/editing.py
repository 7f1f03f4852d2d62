"""How long `tvmscript lsp` takes from an edit to its diagnostics, and `check` on a source tree.

    python benchmarks/editing.py [--lines 2000] [--files 1000] [FILE...]

Each edit misspells an operator or mends it again, at a random place. They come in bursts, with no
pause between an answer and the next edit, and at the pace of typing. "Whole" is the time until the
whole file has been read again, which a hover waits for. All are as a client sees them, but for
"Processor", which other work on the machine changes little: the median and the 95th percentile of
the time that the server's threads ran between an edit and its answer, read from Linux's /proc.
"""

import argparse
import asyncio
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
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


def lowered(lines):
    """A module whose `main` calls each of its many kernels."""
    count = lines // (KERNEL.count("\n") + 1)
    kernels = "".join(KERNEL.format(n, 64) for n in range(count))
    ty = 'R.Tensor((64, 64), "float32")'
    calls = [f"v{n + 1} = R.call_tir(cls.kernel{n}, (v{n},), {ty})" for n in range(count)]
    body = indent("\n".join(["cls = Module", *calls, f"return v{count}\n"]), "    ")
    return indent(f"{kernels}@R.function\ndef main(v0: {ty}):\n{body}", "    ")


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
        "Kernels and their calls": module + lowered(lines),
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

    def processor_seconds(self):
        threads = Path(f"/proc/{self.client._server.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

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
    times, wholes, used = [], [], []
    for pause in [0] * 20 + [0.12] * 20 + [None] * 5:
        row, column = rng.choice(places)
        for length, typed in ((0, "qq"), (2, "")):
            before = session.processor_seconds()
            seconds, rows = await session.edit(row, column, length, typed)
            assert (row in rows) if typed else not rows, (row, rows)
            times.append(seconds)
            used.append(session.processor_seconds() - before)
            if pause is None:
                wholes.append(seconds + await session.whole())
            await asyncio.sleep(pause or 0)
    await session.client.shutdown_async(None)
    session.client.exit(None)
    await session.client.stop()
    return *spread(times), max(times), statistics.median(wholes), *spread(used)


def spread(times):
    return statistics.median(times), statistics.quantiles(times, n=20)[-1]


def project_file(n, lines):
    """No two have the same types. They are Relax, TIR, both, and kernels inside Python."""
    pieces = [
        lambda at: LAYER.format(at, 16 + n + at),
        lambda at: KERNEL.format(at, 16 + n + at),
        lambda at: LAYER.format(at, 16 + n + at) + KERNEL.format(at, 16 + n + at),
        lambda at: FACTORY.format(at, indent(KERNEL.format(at, f"rows + {n}"), "    ")),
    ]
    return IMPORTS + repeated(pieces[n % len(pieces)], lines)


def check_tree(count, lines):
    """The seconds that the command takes: by the clock, and of all processors."""
    with tempfile.TemporaryDirectory() as root:
        for n in range(count):
            (folder := Path(root, f"package{n // 25}")).mkdir(exist_ok=True)
            (folder / f"file{n}.py").write_text(project_file(n, lines))
        command, before = [sys.executable, "-m", "tvmscript", "check", root], os.times()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        spent = [b - a for a, b in zip(before, os.times())]
    assert f" in {count} files" in done.stdout.splitlines()[-1].replace(",", "")
    return spent[4], spent[2] + spent[3]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, help="in place of the generated ones")
    parser.add_argument("--lines", type=int, default=2000)
    parser.add_argument("--files", dest="count", type=int, default=1000, help="in the tree")
    options = parser.parse_args()
    chosen = {path.name: path.read_text("utf-8") for path in options.files} or texts(options.lines)
    print("| File | Lines | Median (ms) | 95% | Slowest | Whole | Processor | 95% |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, text in chosen.items():
        figures = " | ".join(f"{1000 * each:.0f}" for each in asyncio.run(measure(text)))
        print(f"| {name} | {len(text.splitlines()):,} | {figures} |", flush=True)
    if options.count and not options.files:
        print("\n| Files to check | Lines in each | Seconds | Processor |\n|--:|--:|--:|--:|")
        for lines in (40, 200):
            figures = " | ".join(f"{each:.1f}" for each in check_tree(options.count, lines))
            print(f"| {options.count:,} | {lines} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
