"""Running a module and comparing what comes out."""

import numpy as np

import tvmscript

TARGETS = ["numpy", "c"]
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3}


def as_arrays(value):
    if isinstance(value, tuple):
        return type(value)(map(as_arrays, value))
    return value.numpy() if hasattr(value, "numpy") else value


def compiled(module, target, name="main"):
    """A function of a module or of its text, which returns NumPy arrays."""
    if isinstance(module, str):
        module = tvmscript.script.from_source(module)
    built = tvmscript.compile(module, target=target)
    function = built[name if name in built.names else built.entry_name]
    return lambda *args: as_arrays(function(*args))


def assert_same(found, wanted, tolerance=None):
    if isinstance(wanted, tuple):
        assert isinstance(found, tuple) and len(found) == len(wanted)
        for pair in zip(found, wanted):
            assert_same(*pair, tolerance)
    elif isinstance(wanted, np.ndarray):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(found, wanted)
        else:
            tolerance = tolerance or TOLERANCES.get(wanted.dtype.name, 0.13)
            pair = found.astype("float64"), wanted.astype("float64")
            np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance)
    else:
        assert found == wanted


def assert_targets_agree(module, *args, tolerance=None):
    wanted = compiled(module, "numpy")(*args)
    assert_same(compiled(module, "c")(*args), wanted, tolerance)
    return wanted
