"""A framework's allocator, which tvm-ffi names, gives a call all its memory."""

import gc
from contextlib import contextmanager

import numpy as np
import pytest
from kernel_cases import Case, weight
from results import assert_same
from tiers import entered, needs_emulator, on_gpu

import tvmscript
from tvmscript.runtime import cpp
from tvmscript.script import relax as R

pytestmark = needs_emulator
CASE = Case(lambda x: R.cumsum(R.matmul(x, weight(40, 300)), 1), (9, 40))
LENDER = """
#include <tvm/ffi/extra/c_env_api.h>
static char *next, *end;
static int64_t loans;
struct Loan { DLManagedTensorVersioned managed; int64_t size, stride; };

static int allocate(DLTensor *wanted, DLManagedTensorVersioned **out, void *errors,
                    void (*raise)(void *, const char *, const char *)) {
  int64_t size = wanted->shape[0];
  if (size > end - next) return raise(errors, "MemoryError", "the pool is empty"), -1;
  Loan *loan = new Loan{{{1, 0}, 0, 0, 0, *wanted}, size, 1};
  loan->managed.deleter = [](DLManagedTensorVersioned *self) { loans--, delete (Loan *)self; };
  DLTensor &tensor = loan->managed.dl_tensor;
  tensor.data = next, tensor.shape = &loan->size, tensor.strides = &loan->stride;
  next += (size + 15) / 16 * 16, loans++;
  return *out = &loan->managed, 0;
}
void lend(int64_t start, int64_t size) {
  next = (char *)start, end = next + size;
  TVMFFIEnvSetDLPackManagedTensorAllocator(start ? allocate : 0, 0, 0);
}
int64_t outstanding() { return loans; }
"""


@pytest.fixture(scope="module")
def lender():
    return cpp.load_inline("lender", cpp_sources=LENDER, functions=["lend", "outstanding"])


@contextmanager
def lending(lender, pool):
    lender["lend"](pool.handle().data_ptr(), pool.shape[0])
    try:
        yield
    finally:
        lender["lend"](0, 0)


def test_weights_scratch_and_results_are_borrowed_and_given_back(lender):
    ((x,),) = CASE.arguments()
    wanted = tvmscript.compile(CASE.function(), "numpy")(x).numpy()
    with entered("emulated") as emulator:
        built = tvmscript.compile(CASE.function(), "cuda")
        x, pool = on_gpu((x, np.zeros(1 << 20, "uint8")))
        before = emulator.count("cuMemAlloc_v2")
        with lending(lender, pool):
            y = built(x)
        assert emulator.count("cuMemAlloc_v2") == before + 1  # The record of a failed check.
        assert 0 <= y.handle().data_ptr() - pool.handle().data_ptr() < 1 << 20
        assert_same(y.numpy(), wanted)
        assert lender["outstanding"]() == 2  # The weights and the result.
        del y
        assert_same(built(x).numpy(), wanted)  # With no lender, it has its own memory again.
        assert lender["outstanding"]() == 1
        del built
        gc.collect()
        assert lender["outstanding"]() == 0


@pytest.mark.parametrize("room", [16, 40 * 300 * 4 + 1024])
def test_a_lender_that_runs_out_fails_only_that_call(lender, room):
    with entered("emulated"):
        built = tvmscript.compile(CASE.function(), "cuda")
        x, pool = on_gpu((np.ones((9, 40), "float32"), np.zeros(room, "uint8")))
        with lending(lender, pool), pytest.raises(MemoryError, match="the pool is empty"):
            built(x)
        assert np.isfinite(built(x).numpy()).all()
        del built
        gc.collect()
        assert lender["outstanding"]() == 0
