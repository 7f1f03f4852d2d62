"""What a profile says of each kernel, beside its time."""

import numpy as np

from tvmscript import backend
from tvmscript.backend.profiling import scratch_bytes
from tvmscript.ir.core import Var
from tvmscript.ir.traversal import substitute
from tvmscript.ir.types import as_dim
from tvmscript.script import from_source


def test_scratch_is_the_most_that_is_held_at_a_time():
    kernel = from_source("""
@T.prim_func(s_tir=False)
def main(n: T.int64):
    always = T.alloc_buffer((10,), "float32")
    registers = T.alloc_buffer((4,), "float32x4")
    for i in range(n):
        rest: T.let[T.int64] = n - i
        rows = T.alloc_buffer((rest,), "int8")
        rows[0] = 0
    for i in range(n):
        other = T.alloc_buffer((25,), "int32")
        other[0] = 0
""")
    size = Var("size", "int64")
    needed = scratch_bytes(kernel, [size])
    assert [as_dim(substitute(needed, {size: n}, True)) for n in (1, 500)] == [140, 540]


def test_a_kernel_has_its_operators_its_scratch_and_the_peak():
    function = from_source("""
@R.function
def main(q: R.Tensor(("n", 64), "float32"), k: R.Tensor((64, "m"), "float32"),
         v: R.Tensor(("m", 64), "float32")):
    scores = R.matmul(q, k)
    weights = R.nn.softmax(scores)
    mixed = R.matmul(weights, v)
    return mixed
""")

    def attention(keys):
        args = [np.ones(shape, "float32") for shape in ((50, 64), (64, keys), (keys, 64))]
        return max(backend.profile(function, args, repeat=1), key=lambda each: each.operations)

    short, long = attention(64), attention(4096)
    assert long.variables == ("scores", "weights", "mixed")
    assert [name.rpartition(".")[2] for name in long.operators] == ["matmul", "softmax", "matmul"]
    assert 0 < short.scratch <= long.scratch
    assert long.share_of_peak == long.operations / long.seconds / long.peak
