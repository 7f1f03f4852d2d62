"""Libraries as TensorFlow ops."""

import shutil

import numpy as np
import pytest
from native import compiled, run_python

from tvmscript.runtime import cpp

tf = pytest.importorskip("tensorflow")
tf_op = pytest.importorskip("tvmscript.contrib.tf_op")

PROGRAM = """
@I.ir_module
class Module:
    @T.prim_func
    def outer(a_handle: T.handle, b: T.Buffer((2,), "int32"), c_handle: T.handle):
        n = T.int64()
        a = T.match_buffer(a_handle, (n,), "float32")
        c = T.match_buffer(c_handle, (n, 2), "float64")
        for i, j in T.grid(n, 2):
            c[i, j] = T.Cast("float64", a[i]) * T.Cast("float64", b[j])

    @R.function
    def shift(x: R.Tensor(("n",), "float32")):
        return R.add(x, R.const({}, "float32"))
"""
A, B = np.float32([1, 2, 3]), np.int32([10, -1])
SHAPES = {
    "list": lambda a: [3, 2],
    "tensor": lambda a: tf.concat([tf.shape(a), [2]], 0),
    "mixture": lambda a: [tf.shape(a)[0], 2],
    "TensorShape": lambda a: tf.TensorShape([3, 2]),
}


def exported(path, shift=1):
    compiled(PROGRAM.format(shift)).export_library(path)
    return tf_op.OpModule(path)


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("tf") / "ops.so")


def in_session(function):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        a = tf.compat.v1.placeholder("float32", [None])
        return session.run(function(a), {a: A})


MODES = {
    "eager": lambda function: function(tf.constant(A)).numpy(),
    "function": lambda function: tf.function(function, [tf.TensorSpec([None])])(A).numpy(),
    "session": in_session,
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_in_every_mode(module, mode, shape):
    def outer(a):
        return module.func("outer", output_shape=SHAPES[shape](a), output_dtype="float64")(a, B)

    np.testing.assert_array_equal(MODES[mode](outer), np.outer(A, B), strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_a_relax_function_returns_its_output(module, mode):
    np.testing.assert_array_equal(MODES[mode](lambda a: module["shift"](a) * 2), 2 * A + 2)
    assert module["shift"](A[:0]).shape == (0,)


def test_it_is_a_real_op_with_a_kernel_for_each_device(module):
    from tensorflow.python.framework import kernels

    with tf.Graph().as_default():
        a = tf.compat.v1.placeholder("float32", [None])
        result = module.func("outer", "float64", SHAPES["mixture"](a))(a, B)
    assert result.op.type == "TvmscriptCall" and result.shape.as_list() == [None, 2]
    registered = kernels.get_registered_kernels_for_op("TvmscriptCall").kernel
    assert {kernel.device_type for kernel in registered} == {"CPU", "GPU"}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_library_for_a_gpu(tmp_path):
    """Without a GPU, all that can be seen is that the op is made, and then refuses to run."""
    compiled(PROGRAM.format(1), "cuda").export_library(tmp_path / "gpu.so")
    shift = tf_op.OpModule(tmp_path / "gpu.so")["shift"]
    if tf.config.list_physical_devices("GPU"):
        np.testing.assert_array_equal(shift(A), A + 1)
    else:
        with pytest.raises(tf.errors.OpError, match=r"(?i)cuda"):
            shift(A)


BORROWER = """
#include <tvm/ffi/extra/c_env_api.h>
using tvm::ffi::Tensor;
static Tensor kept;

// Keeps `rows` rows of 1024 floats, and gives the last of them back after a write.
void keep(tvm::ffi::TensorView rows, tvm::ffi::TensorView out) {
  int64_t count = *(int64_t *)rows.data_ptr();
  kept = Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, {count, 1024}, out.dtype(), out.device());
  float *last = (float *)kept.data_ptr() + (count - 1) * kept.stride(0) + 1023;
  *(float *)out.data_ptr() = *last = kept.stride(0);
}
"""


def test_a_function_allocates_through_tensorflow():
    """This is the CPU's kernel, but the GPU's has the same code for it."""
    path = cpp.build_inline("borrower", cpp_sources=BORROWER, functions="keep")
    script = f"""
import numpy as np, tensorflow as tf
from tvmscript.contrib import tf_op
library = tf_op.OpModule({path!r})
for rows in (4096, 1):
    found = float(library["keep"](np.int64(rows)))
    print(found, tf.config.experimental.get_memory_info("CPU:0")["current"] >> 20)
try:
    library["keep"](np.int64(1 << 45))
except tf.errors.ResourceExhaustedError:
    print("exhausted")
try:
    library.module["keep"](np.ones(1, "int64"), np.ones(1, "float32"))
except RuntimeError:
    print("unset")
"""
    # Only with the allocator that it uses on a GPU does TensorFlow count the CPU's memory.
    script = f"import os; os.environ['TF_CPU_ALLOCATOR_USE_BFC'] = 'true'{script}"
    assert run_python("-c", script).split() == ["1024.0", "16", "1024.0", "0", "exhausted", "unset"]


def test_errors_name_their_cause(module):
    with pytest.raises(KeyError, match="no function 'inner'"):
        module.func("inner")
    for call, cause in [
        (lambda: module.func("outer", "float64", [4, 2])(A, B), "must be 3, not 4"),
        (lambda: module.func("outer", "float64", [3, 2])(A), "takes 3 arguments"),
        (lambda: module.func("outer", "float64", [-1, 2])(A, B), "-1"),
        (lambda: module["shift"](B), "float32, not int32"),
        (lambda: module["shift"](["text"]), "no tensor of string"),
        (lambda: module.func("shift", output_shape=[4])(A), r"returned the shape \[3\]"),
        (lambda: module.func("shift", "int8")(A), "another dtype"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            call()


def test_a_replaced_library_is_another_op(tmp_path):
    shifts = [exported(tmp_path / "ops.so", shift)["shift"] for shift in (5, 6)]
    assert [shift(A).numpy()[0] for shift in shifts] == [6, 7]


def save(op, path):
    model = tf.Module()
    model.run = tf.function(lambda x: op(x), [tf.TensorSpec([None])])
    tf.saved_model.save(model, str(path))


def test_saved_models_run_in_another_process(tmp_path):
    for name, shift in (("stays", 100), ("moves", 200)):
        save(exported(tmp_path / f"{name}.so", shift)["shift"], tmp_path / name)
    shutil.move(tmp_path / "moves.so", tmp_path / "moved.so")
    shutil.copy(tmp_path / "stays.so", tmp_path / "moves.so")
    script = f"""
import os, tensorflow as tf
from tvmscript.contrib import tf_op
os.chdir({str(tmp_path)!r})
print(float(tf.saved_model.load("stays").run([1.0])[0]))
model = tf.saved_model.load("moves")
try:
    model.run([1.0])
except tf.errors.OpError as error:
    print("is no longer at" in error.message)
tf_op.OpModule("moved.so")
print(float(model.run([1.0])[0]))
"""
    assert run_python("-c", script).split() == ["101.0", "True", "201.0"]
