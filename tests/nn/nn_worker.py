"""One of two workers: `python nn_worker.py RANK URL`, of a file through which the two meet."""

import sys
from datetime import timedelta

import ml_dtypes
import numpy as np
import torch

import tvmscript
from tvmscript.relax.frontend import nn

COLLECTIVES = """
@R.function
def main(x: R.Tensor(("n", 4), "DTYPE"), loose: R.Tensor(ndim=2, dtype="DTYPE")):
    reduced = [R.ccl.allreduce(x, kind) for kind in ["sum", "prod", "min", "max", "avg"]]
    return (
        reduced,
        R.ccl.allgather(loose, 2),
        R.ccl.broadcast_from_worker0(x),
        R.ccl.scatter_from_worker0(x, 2, axis=1),
    )
"""


class MLP(nn.Module):
    def __init__(self, hidden, is_shard):
        self.up, self.down = nn.Linear(8, hidden), nn.Linear(hidden, 4, bias=False)
        self.is_shard = is_shard

    def forward(self, x):
        y = self.down(nn.gelu(self.up(x)))
        return nn.tanh(nn.ccl_allreduce(y) if self.is_shard else y)


def check_a_tensor_parallel_mlp(rank, target):
    random = np.random.default_rng(0)
    shapes = (5, 8), (32, 8), (32,), (4, 32)
    x, up, bias, down = (random.standard_normal(shape, "float32") / 3 for shape in shapes)
    spec, own = {"forward": {"x": nn.spec.Tensor(["n", 8], "float32")}}, np.s_[rank::2]
    whole = tvmscript.compile(MLP(32, False).export_tvm(spec)[0], "numpy")(x, up, bias, down)
    shard = tvmscript.compile(MLP(16, True).export_tvm(spec)[0], target)
    shared = shard(x, up[own], bias[own], down[:, own])
    np.testing.assert_allclose(shared.numpy(), whole.numpy(), rtol=1e-5, atol=1e-6)


def check_each_collective(rank, target, dtype):
    both = np.random.default_rng(1).integers(-9, 9, (2, 3, 4)).astype(dtype)
    if both.dtype.kind != "i":
        both[1, 0, 0] = both[0, 0, 1] = np.nan
    program = tvmscript.script.from_source(COLLECTIVES.replace("DTYPE", both.dtype.name))
    reduced, *moved = tvmscript.compile(program, target)(both[rank], both[rank])
    wide = both.astype("float64")
    expected = [reduce(wide, axis=0) for reduce in (np.sum, np.prod, np.min, np.max, np.mean)]
    expected += [np.vstack(wide), wide[0], np.hsplit(wide[0], 2)[rank]]
    for actual, wanted in zip([*reduced, *moved], expected, strict=True):
        assert actual.dtype == both.dtype.name
        np.testing.assert_array_equal(
            actual.numpy().astype("float64"), wanted.astype(dtype).astype("float64"), strict=True
        )


def check_the_number_of_workers():
    text = '@R.function\ndef main(x: R.Tensor((1,), "int32")):\n return R.ccl.allgather(x, 3)'
    gather = tvmscript.compile(tvmscript.script.from_source(text), "numpy")
    with np.testing.assert_raises_regex(ValueError, "for 3 workers, but the group has 2"):
        gather(np.ones(1, "int32"))


if __name__ == "__main__":
    rank, url = int(sys.argv[1]), sys.argv[2]
    torch.distributed.init_process_group("gloo", url, timedelta(seconds=120), 2, rank)
    for target in ("numpy", "c"):
        check_a_tensor_parallel_mlp(rank, target)
        check_each_collective(rank, target, "float32")
    for dtype in ("int16", ml_dtypes.bfloat16):
        check_each_collective(rank, "numpy", dtype)
    check_the_number_of_workers()
    torch.distributed.destroy_process_group()
    print("done")
