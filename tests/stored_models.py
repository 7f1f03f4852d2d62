"""Small modules with weights, and ways to look at and damage their files."""

import numpy as np

import tvmscript
from tvmscript import relax


def model(seed=0, size=1000):
    values = np.random.default_rng(seed).random(size, "float32")
    constants = relax.const(values), relax.const(values[::-1]), relax.const([1, 2])
    return tvmscript.IRModule({"main": relax.Function([], relax.Tuple(constants))})


def seed_of(path):
    """Which `model` the dump at `path` holds."""
    loaded = tvmscript.load(path)
    return next(seed for seed in range(9) if tvmscript.ir.structural_equal(loaded, model(seed)))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
