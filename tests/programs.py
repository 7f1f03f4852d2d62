"""Short Relax functions written on one line, and a comparison of what two of them compute."""

import numpy as np

import tvmscript
from tvmscript import relax
from tvmscript.analysis import well_formed
from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source

TYPES = {"V": relax.TensorType((4,))}


def function(lines, signature="x: V, y: V", pure=True):
    body = "".join(f"\n    {line}" for line in lines.split("; "))
    return from_source(f"@R.function(pure={pure})\ndef main({signature}):{body}\n", TYPES)


def dataflow(lines, signature="x: V, y: V"):
    """One dataflow block, whose last variable is the result."""
    result = lines.split("; ")[-1].partition(" = ")[0]
    block = ";     ".join(["with R.dataflow():", *lines.split("; "), f"R.output({result})"])
    return function(f"{block}; return {result}", signature)


def machine(program, target="numpy"):
    """A machine for a module or a function, once that is found to be well formed and to print."""
    mod = tvmscript.IRModule.from_expr(program) if isinstance(program, relax.Function) else program
    well_formed(mod)
    assert_structural_equal(from_source(mod.script(show_meta=True)), mod)
    return relax.VirtualMachine(tvmscript.compile(mod, target), tvmscript.cpu())


def vectors(count):
    return list(np.random.default_rng(0).uniform(-1, 1, (count, 4)).astype("float32"))


def values_agree(after, before, target="numpy", inputs=None):
    inputs = inputs or vectors(2)
    found, expected = machine(after, target)["main"](*inputs), machine(before)["main"](*inputs)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)
