"""Generated PrimFuncs compute what an oracle says: on each target, directly and by `R.call_tir`.

For the long run, set `TVMSCRIPT_EXAMPLES=2000`; `TVMSCRIPT_SEED` picks other functions.
"""

import os
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from results import TARGETS, assert_same
from tiers import entered, needs_emulator, on_gpu
from tir_oracle import Oracle

import tvmscript
from tvmscript import relax, tir
from tvmscript.ir.traversal import walk
from tvmscript.testing import strategies

COUNT = int(os.environ.get("TVMSCRIPT_EXAMPLES", 0)) or 120
SEED = int(os.environ.get("TVMSCRIPT_SEED", 0))
TOGETHER = 30  # Functions in one module, since each run of a compiler costs more than they do.
SIZES = (0, 1, 7, 19)
COPIER = "tests.copy_tensor"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@cache
def functions():
    found = {}

    @seed(SEED)
    @settings(
        max_examples=3 * COUNT,
        deadline=None,
        database=None,
        suppress_health_check=HealthCheck,
        phases=[Phase.generate],
    )
    @given(strategies.prim_funcs(copier=COPIER))
    def collect(function):
        found[function.script()] = function

    collect()
    return list(found.values())[::-2][:COUNT]  # The first are trivial, and neighbours are alike.


def module_of(batch):
    builder = relax.BlockBuilder()
    for at, function in enumerate(batch):
        callee = builder.add_func(function.with_attr("global_symbol", f"f{at}"), f"f{at}")
        n = tir.Var("n", "int64")
        *types, result = (
            relax.TensorType([getattr(dim, "value", n) for dim in buffer.shape], buffer.dtype)
            for buffer in function.params
        )
        params = [relax.Var("x", ty) for ty in types]
        with builder.function(f"call{at}", params):
            builder.emit_func_output(builder.emit(relax.call_tir(callee, params, result)))
    return builder.get()


def arrays_for(function, size):
    random, arrays = np.random.default_rng(size), []
    for buffer in function.params:
        shape = [getattr(dim, "value", size) for dim in buffer.shape]
        is_large = buffer.dtype.is_integer and size == SIZES[-1]
        values = random.integers(*((-(1 << 62), 1 << 62) if is_large else (-9, 9)), shape)
        values = np.array(values / 4 if buffer.dtype.is_float else values).astype(buffer.dtype)
        arrays.append(np.asfortranarray(values) if buffer.strides else values)
    return arrays


def check(built, at, function, size, placed):
    *inputs, junk = arrays_for(function, size)
    Oracle(function, [*inputs, wanted := junk.copy()])
    # A target may sum float16 in float32.
    ulps = 50 if wanted.dtype == "float16" else None
    *tensors, output = map(placed, (*inputs, junk))
    built[f"f{at}"](*tensors, output)
    assert_same(np.asarray(output), wanted, ulps)
    assert_same(built[f"call{at}"](*tensors).numpy(), wanted, ulps)


@pytest.mark.parametrize("first", range(0, COUNT, TOGETHER))
@pytest.mark.parametrize("target", [*TARGETS, pytest.param("cuda", marks=needs_emulator)])
def test_generated_prim_funcs_compute_what_the_oracle_does(target, first):
    tvmscript.register_global_func(COPIER, lambda a, b: b.copyfrom(a.numpy()) and None, True)
    batch, failures = functions()[first : first + TOGETHER], []
    with entered("emulated" if target == "cuda" else "native"):
        built = tvmscript.compile(module_of(batch), target)
        for at, function in enumerate(batch):
            is_static = all(type(dim) is tir.IntImm for dim in function.params[0].shape)
            try:
                for size in SIZES[-2:] if is_static else SIZES:
                    check(built, at, function, size, on_gpu if target == "cuda" else np.asarray)
            except Exception as error:
                error.add_note(f"f{at} at a size of {size}:\n{function.script()}")
                failures.append(error)
    if failures:
        raise ExceptionGroup("these PrimFuncs are wrong", failures)


def test_the_functions_have_what_is_easy_to_get_wrong():
    parts = [part for function in functions() for part in walk(function)]
    inits = [part.init.value for part in parts if isinstance(part, tir.SBlock) and part.init]
    assert {tir.IntImm, tir.FloatImm, tir.BufferLoad} <= set(map(type, inits))
    dtypes = {function.params[0].dtype for function in functions()}
    assert {"int8", "uint8", "int32", "int64", "float16", "float32"} <= dtypes
    text = "".join(function.script() for function in functions())
    for piece in ("T.Select(", "strides=", "T.call_packed(", "% n", "* 1073741824"):
        assert piece in text
