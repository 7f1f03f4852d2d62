"""What differs among C compilers. .ci/run runs this with each that we support, through `$CC`."""

import platform
import re
import shutil

import numpy as np
import pytest
from kernel_cases import Case, weight
from native import compiled, run
from results import assert_targets_agree

import tvmscript
from tvmscript.backend.cpu.toolchain import toolchain
from tvmscript.script import relax as R

RANDOM = np.random.default_rng(0)
reads_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="it reads x86 code"
)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_a_transpose(dtype):
    text = f'@R.function\ndef main(x: R.Tensor((70, 50), "{dtype}")): return R.permute_dims(x)'
    x = np.arange(3500).astype(dtype).reshape(70, 50)
    np.testing.assert_array_equal(compiled(text)(x).numpy(), x.T)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float16", "float32", "float64"])
def test_a_shuffle(dtype):
    text = f"""
@T.prim_func
def main(A: T.Buffer((8,), "{dtype}"), B: T.Buffer((4,), "{dtype}")):
    B[0:4] = T.Shuffle([A[0:4] + A[0:4], A[4:8]], [7, 1, 4, 3])
"""
    compiled(text)(np.arange(8).astype(dtype), out := np.zeros(4, dtype))
    assert out.tolist() == [7, 2, 4, 6]


def test_a_small_network():
    text = """
@R.function
def main(x: R.Tensor((1, 32, 14, 14), "float32"), k: R.Tensor((32, 32, 3, 3), "float32"),
         w: R.Tensor((196, 64), "float32")):
    y = R.nn.relu(R.nn.conv2d(x, k, padding=[1, 1]))
    z = R.matmul(R.reshape(y, (32, 196)), w)
    heads = R.reshape(R.nn.gelu(z), (1, 32, 4, 16))
    return z, R.nn.attention(heads, heads, heads), R.nn.softmax(z)
"""
    shapes = (1, 32, 14, 14), (32, 32, 3, 3), (196, 64)
    assert_targets_agree(text, *(RANDOM.standard_normal(s, np.float32) / 4 for s in shapes))


@reads_x86
def test_loops_over_lanes_are_vectorised(tmp_path):
    """Kernels spell a vector's multiply-add as a loop, and are slow if it stays one."""
    source = """
typedef float vector __attribute__((vector_size(16)));
void multiply(vector *a, vector *b) {
  vector x = *a, y = *b, product;
  for (int lane = 0; lane < 4; lane++) product[lane] = x[lane] * y[lane];
  *a = product;
}"""
    toolchain().compile(source, code := tmp_path / "code.o")
    assert re.findall(r"mul([ps])s", run("objdump", "-d", code)) == ["p"]


@reads_x86
def test_a_depthwise_convolution_multiplies_whole_vectors(tmp_path):
    text = """
@R.function
def main(x: R.Tensor((1, 14, 14, 96), "float32"), k: R.Tensor((96, 1, 3, 3), "float32")):
    return R.nn.conv2d(x, k, padding=[1, 1], groups=96, data_layout="NHWC")
"""
    if "__FMA__" not in toolchain().macros:
        pytest.skip("the processor has no multiply-add")
    built = tvmscript.compile(tvmscript.script.from_source(text), "c")
    built.export_library(library := tmp_path / "library.so")
    assert set(re.findall(r"vfmadd\d+([ps])s", run("objdump", "-d", library))) == {"p"}


@reads_x86
@pytest.mark.parametrize(("rows", "columns"), [(4, 64), (5, 80), (60, 64)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tile_loads_each_vector_once_and_keeps_its_sums_in_registers(
    rows, columns, dtype, tmp_path
):
    case = Case(
        lambda x: R.matmul(x, weight(200, columns, dtype=dtype), "float32"),
        (rows, 200),
        dtype=dtype,
    )
    tvmscript.compile(case.function(), "c -mcpu=cooperlake").export_library(
        path := tmp_path / "a.so"
    )
    blocks = re.split(r"\tj\w+ ", run("objdump", "-d", "--no-show-raw-insn", path))
    loop = max(blocks, key=lambda block: len(re.findall("vfmadd|vdpbf", block)))
    products = loop[re.search("vfmadd|vdpbf", loop).start() :]
    assert len(re.findall("vfmadd|vdpbf", products)) >= 16
    assert not re.search(r"(vfmadd|vdpbf)\w+ +\S*\(|%zmm\d+,\S*\(%r[sb]p\)", products)
