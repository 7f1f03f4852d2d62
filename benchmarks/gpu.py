"""All that needs a GPU: the device tier of the tests, then the target "cuda" beside PyTorch.

Each time is that of a call from Python until its result is complete. float32 is never TF32.
Networks are as for networks.py, without the ONNX file.
"""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

import harness
import torch
from networks import load_arguments
from torch_twin import twin

import tvmscript
from tvmscript.relax import transform

DEVICE = TARGET = "cuda"
LARGE = (65536, 4096)  # A gigabyte, far more than any cache holds.
# A formula, the shapes of its operands, and how often it must pass over LARGE floats.
BOUND_BY_MEMORY = [
    ("R.add(a, b)", [LARGE, LARGE], 3),
    ("R.nn.gelu(a + b)", [LARGE, LARGE[1:]], 2),
    ("R.sum(a)", [LARGE], 1),
    ("R.sum(a, axis=[1])", [LARGE], 1),
    ("R.sum(a, axis=[0])", [LARGE], 1),
    ("R.nn.softmax(a)", [LARGE], 2),
    ("R.nn.layer_norm(a, b, b, axes=[1])", [LARGE, LARGE[1:]], 2),
]
BOUND_BY_ARITHMETIC = [
    ("R.matmul(a, b)", [(4096, 4096)] * 2),
    ("R.matmul(a, b)", [(128, 1536), (1536, 384)]),
    ("R.nn.conv2d(a, b, padding=1)", [(8, 128, 28, 28), (128, 128, 3, 3)]),
    ("R.nn.attention(a, b, c)", [(1, 1024, 12, 64)] * 3),
]


def seconds(function, inputs):
    def run():
        function(*inputs)
        torch.cuda.synchronize()

    for _ in range(5):  # Both sides make their graphs in the first few calls.
        run()
    return harness.median_seconds(run, 0.3)


def single(formula, shapes, dtype="float32"):
    params = (f'{name}: R.Tensor({shape}, "{dtype}")' for name, shape in zip("abc", shapes))
    text = f"@R.function\ndef main({', '.join(params)}):\n    return {formula}"
    module = tvmscript.IRModule({"main": tvmscript.script.from_source(text)})
    return module, [torch.randn(s, device=DEVICE, dtype=getattr(torch, dtype)) for s in shapes]


def both(module, inputs, fixed=None):
    """Our function and PyTorch's, once they agree. `fixed` is the module without symbolic sizes."""
    ours, theirs = tvmscript.compile(module, TARGET)["main"], twin(fixed or module, DEVICE)
    found, wanted = torch.from_dlpack(ours(*inputs)), theirs(*inputs)
    tolerance = 1e-3 if wanted.dtype == torch.float32 else 2e-2
    assert (found - wanted).abs().max() <= tolerance * wanted.abs().max()
    return ours, theirs


def bandwidth():
    source, size = torch.randn(LARGE, device=DEVICE), 4 * math.prod(LARGE)
    copying = 2 * size / seconds(torch.empty_like(source).copy_, [source])
    harness.heading("Kernel", "GB/s", f"Share of a copy's {copying / 1e9:.0f}", "PyTorch's share")
    for formula, shapes, passes in BOUND_BY_MEMORY:
        module, inputs = single(formula, shapes)
        rates = [passes * size / seconds(each, inputs) for each in both(module, inputs)]
        harness.row(formula, f"{rates[0] / 1e9:.0f}", *(f"{r / copying:.0%}" for r in rates))


def arithmetic():
    harness.heading("Kernel", "Shapes", "dtype", "tvmscript (ms)", "PyTorch (ms)", "Speed-up")
    for dtype in ("float32", "float16"):
        for formula, shapes in BOUND_BY_ARITHMETIC:
            module, inputs = single(formula, shapes, dtype)
            ours, theirs = (seconds(each, inputs) for each in both(module, inputs))
            cells = f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}", f"{theirs / ours:.2f}"
            harness.row(formula, shapes, dtype, *cells)


def networks(folder):
    harness.heading("Network", "tvmscript (ms)", "Over eager PyTorch", "Over torch.compile")
    for path in sorted(folder.glob("*.params.json")):
        stem = str(path).removesuffix(".params.json")
        arrays, weights = load_arguments(stem)
        module = tvmscript.script.from_source(Path(f"{stem}.tvmscript.txt").read_text())
        bound = dict(zip(module["main"].params[len(arrays) :], weights))
        module = transform.BindParams("main", bound)(module)
        fixed = transform.BindSymbolicVars(json.loads(path.read_text())["symbols"])(module)
        inputs = [torch.from_numpy(array).to(DEVICE) for array in arrays]
        ours, eager = both(module, inputs, fixed)
        torch.compiler.reset()
        compiled = torch.compile(eager, mode="reduce-overhead")
        time, *others = (seconds(each, inputs) for each in (ours, eager, compiled))
        harness.row(Path(stem).name, f"{time * 1e3:.3f}", *(f"{t / time:.2f}" for t in others))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="networks to time as well")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    if not tvmscript.cuda().exist:
        sys.exit("there is no GPU here")
    tests = sorted(Path(__file__).parents[1].glob("tests/**/test_*cuda*.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *tests]
    status = 0 if options.no_tests else subprocess.call(command)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    with torch.no_grad():
        bandwidth()
        print()
        arithmetic()
        if options.folder:
            print()
            networks(options.folder)
    sys.exit(status)


if __name__ == "__main__":
    main()
