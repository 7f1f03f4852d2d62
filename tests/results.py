"""Running a module and comparing what comes out."""

import ml_dtypes
import numpy as np

import tvmscript

TARGETS = ["numpy", "c"]
# Units in the last place by which two right results may differ. Narrower floats are computed in
# float32 and rounded once, so they differ by one at most.
ULPS = {"float64": 1 << 12, "float32": 1 << 8}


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


def last_place(magnitudes, dtype):
    """The distance between the floats of `dtype` around each of `magnitudes`."""
    info = ml_dtypes.finfo(dtype)
    exponents = np.frexp(np.maximum(magnitudes, float(info.smallest_normal)))[1]
    return np.ldexp(1.0, exponents - 1 - info.nmant)


def assert_close(found, wanted, ulps=None):
    """A sum of terms around 1 may cancel, so small results get the slack that 1 has where they are
    computed. `ulps` is for a program that rounds again and again: then that is in their dtype."""
    dtype = wanted.dtype
    computing = dtype.name if dtype.name in ULPS else "float32"
    found, wanted = found.astype("float64"), wanted.astype("float64")
    floor = ulps * last_place(1.0, dtype) if ulps else ULPS[computing] * last_place(1.0, computing)
    with np.errstate(invalid="ignore"):
        allowed = (ulps or ULPS.get(dtype.name, 1)) * last_place(np.abs(wanted), dtype)
        is_close = np.abs(found - wanted) <= np.maximum(allowed, floor)
    # The rest must be the same infinities and NaNs.
    np.testing.assert_array_equal(np.where(is_close, wanted, found), wanted)


def assert_same(found, wanted, ulps=None):
    if isinstance(wanted, tuple):
        assert isinstance(found, tuple) and len(found) == len(wanted)
        for pair in zip(found, wanted):
            assert_same(*pair, ulps)
    elif isinstance(wanted, np.ndarray):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(found, wanted)
        else:
            assert_close(found, wanted, ulps)
    else:
        assert found == wanted


def assert_targets_agree(module, *args, ulps=None):
    wanted = compiled(module, "numpy")(*args)
    assert_same(compiled(module, "c")(*args), wanted, ulps)
    return wanted
