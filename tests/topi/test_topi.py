"""Each function of topi against NumPy or the Relax operator, with a symbolic first dimension."""

import numpy as np
import pytest

import tvmscript
from tvmscript import relax, te, topi
from tvmscript.relax import op as R

nn = topi.nn
X, IMAGE, FILTER = ("n", 4), ("n", 2, 5, 6), (4, 2, 3, 3)
INDICES = np.int64([[1, 0, 2], [3, 3, 0]])


def last_argmax(x):
    return 3 - np.argmax(x[:, ::-1] > 0, 1)


def scattered(x, at, values):
    result = x.copy()
    np.add.at(result, tuple(at), values)
    return result


# The function, what it must give, and the operands: shapes or arrays.
AS_NUMPY = [
    (topi.exp, np.exp, X),
    (topi.identity, lambda x: x, X),
    (lambda x: topi.log2(topi.abs(x)), lambda x: np.log2(abs(x)), X),
    (topi.add, np.add, X, (4,)),
    (lambda x: topi.subtract(1, x), lambda x: 1 - x, X),
    (lambda x: topi.divide(x, x.shape[0]), lambda x: x / len(x), X),
    (lambda x: topi.multiply(x, topi.add(x.shape[0], 2)), lambda x: x * (len(x) + 2), X),
    (topi.multiply, lambda x, y: x * np.float32(y), (2, 3), INDICES),
    (lambda x: topi.add(x, 0.5), lambda x: np.float32(x + 0.5), INDICES),
    (lambda x: topi.greater(x, 0), lambda x: x > 0, X),
    (lambda x: topi.clip(x, -0.5, 0.5), lambda x: x.clip(-0.5, 0.5), X),
    (lambda x: topi.cast(x, "int32"), np.int32, X),
    (lambda x: topi.reinterpret(x, "int32"), lambda x: x.view("int32"), X),
    (lambda x, y: topi.elemwise_sum([x, y, x]), lambda x, y: x + y + x, X, X),
    (lambda x: topi.sum(x, 0, True), lambda x: x.sum(0, keepdims=True), X),
    (topi.max, np.max, X),
    (lambda x: topi.any(topi.greater(x, 0), 1), lambda x: (x > 0).any(1), X),
    (lambda x: topi.all(topi.greater(x, -1), 1), lambda x: (x > -1).all(1), X),
    (topi.argmin, np.argmin, X),
    (lambda x: topi.argmax(x, 0, True), lambda x: x.argmax(0, keepdims=True), X),
    (lambda x: topi.argmax(topi.cast(topi.greater(x, 0), "int32"), 1, False, True), last_argmax, X),
    (lambda x: topi.collapse_sum(x, (4,)), lambda x: x.sum(0), X),
    (lambda x: topi.cumsum(x, 0), lambda x: x.cumsum(0), X),
    (lambda x: topi.sort(x, is_ascend=0), lambda x: -np.sort(-x), X),
    (topi.argsort, lambda x: np.float32(x.argsort()), X),
    (lambda x: topi.topk(x, 2)[1], lambda x: (-x).argsort()[:, :2], X),
    (lambda x: topi.full_like(x, 2), lambda x: np.full_like(x, 2), X),
    (lambda x: topi.arange(x.shape[0]), lambda x: np.arange(len(x), dtype="f"), X),
    (lambda x: topi.eye(x.shape[0]), lambda x: np.eye(len(x), dtype="f"), X),
    (lambda i: topi.one_hot(i, 1, 0, 4, -1, "float32"), lambda i: np.eye(4, dtype="f")[i], INDICES),
    (topi.shape, lambda x: np.int32(x.shape), X),
    (lambda x: topi.trilu(x, 1, True), lambda x: np.triu(x, 1), X),
    (topi.where, np.where, INDICES, (2, 3), (3,)),
    (lambda x: topi.reshape(x, (2, x.shape[0] * 2)), lambda x: x.reshape(2, -1), X),
    (topi.transpose, np.transpose, X),
    (lambda x: topi.expand_dims(x, -1, 2), lambda x: x[..., None, None], X),
    (lambda v, x: topi.expand_like(v, x, [0]), lambda v, x: v + 0 * x, (4,), X),
    (topi.squeeze, np.squeeze, ("n", 1, 2)),
    (topi.flip, np.flipud, X),
    (lambda x, y: topi.concatenate([x, y]), lambda x, y: np.concatenate([x, y]), X, (2, 4)),
    (lambda x: topi.stack([x, x], 1), lambda x: np.stack([x, x], 1), X),
    (lambda x: topi.split(x, [1], 1)[1], lambda x: x[:, 1:], X),
    (lambda x: topi.repeat(x, 2, 0), lambda x: x.repeat(2, 0), X),
    (lambda x: topi.tile(x, (2, 1)), lambda x: np.tile(x, (2, 1)), X),
    (lambda x: topi.strided_slice(x, [1, -1], [99, 0], [1, -2]), lambda x: x[1:, :0:-2], X),
    (lambda x: topi.strided_slice(x, [1], [2], None, [1], "size"), lambda x: x[:, 1:3], X),
    (topi.take, np.take, X, INDICES),
    (lambda x, i: topi.gather(x, 1, i), lambda x, i: np.take_along_axis(x, i, 1), (2, 4), INDICES),
    (topi.gather_nd, lambda x, i: x[tuple(i)], X, INDICES),
    (lambda x, i: topi.adv_index(x, [i]), lambda x, i: x[i], X, INDICES),
    (lambda *xs: topi.scatter_nd(*xs, "add"), scattered, X, INDICES, (3,)),
    (lambda x, y: topi.matmul(x, y, True), lambda x, y: x.T @ y, X, X),
    (lambda x: topi.einsum("ij,ik->jk", x, x), lambda x: x.T @ x, X),
    (lambda x, y: topi.tensordot(x, y, [0, 0]), lambda x, y: np.tensordot(x, y, [0, 0]), X, IMAGE),
    (lambda x, y: topi.tensordot(x, y, 1), lambda x, y: np.tensordot(x, y, 1), X, FILTER),
    (topi.tensor_size, lambda x: np.int32(x.size), X),
    (lambda x: nn.reflect_pad(x, [0, 2]), lambda x: np.pad(x, [(0, 0), (2, 2)], "reflect"), X),
    (nn.relu, lambda x: x.clip(0), X),
    (nn.flatten, lambda x: x.reshape(len(x), -1), IMAGE),
    (nn.dense, lambda x, w, b: x @ w.T + b, X, (3, 4), (3,)),
    (nn.batch_matmul, lambda x, y: x @ y.swapaxes(1, 2), ("n", 2, 3), ("n", 4, 3)),
    (lambda x: nn.pad(x, [1, 0], [0, 2]), lambda x: np.pad(x, [(1, 0), (0, 2)]), X),
    (lambda x: nn.global_pool(x, "max"), lambda x: x.max((2, 3), keepdims=True), IMAGE),
    (lambda x: nn.upsampling(x, 2, 3), lambda x: x.repeat(2, 2).repeat(3, 3), IMAGE),
]
AS_RELAX = [
    (nn.softmax, R.nn.softmax, X),
    (
        lambda x: topi.image.resize2d(x, [0] * 4, (3, 7)),
        lambda x: R.image.resize2d(x, (3, 7)),
        IMAGE,
    ),
    (lambda *xs: nn.layer_norm(*xs, [1]), lambda *xs: R.nn.layer_norm(*xs, 1), X, (4,), (4,)),
    (
        lambda *xs: nn.batch_norm(*xs)[0],
        lambda *xs: R.nn.batch_norm(*xs, axis=1, training=False)[0],
        *(X, (4,), (4,), (4,), np.float32([1, 2, 3, 4])),
    ),
    (
        lambda x, w: nn.conv2d(x, w, 2, "SAME", 1),
        lambda x, w: R.nn.conv2d(x, w, strides=2, padding=1),
        *(IMAGE, FILTER),
    ),
    (
        lambda x, w: nn.conv2d_nhwc(x, w, 1, 0, 1),
        lambda x, w: R.nn.conv2d(x, w, data_layout="NHWC", kernel_layout="HWIO"),
        *(IMAGE, (2, 2, 6, 3)),
    ),
    (
        lambda x, w: nn.depthwise_conv2d_nchw(x, w, 1, 0, 1),
        lambda x, w: R.nn.conv2d(x, R.reshape(w, (4, 1, 3, 3)), groups=2),
        *(IMAGE, (2, 2, 3, 3)),
    ),
    (
        lambda x: nn.pool2d(x, [2, 2], [2, 2], [1, 1], [1, 0, 0, 1], "avg"),
        lambda x: R.nn.avg_pool2d(x, 2, 2, [1, 0, 0, 1], count_include_pad=True),
        IMAGE,
    ),
]


def computed(build, operands):
    """What `build(builder, *params)` gives for the operands, and these as arrays."""
    random, n = np.random.default_rng(0), tvmscript.tirx.Var("n", "int64")
    arrays, params = [], []
    for each in operands:
        is_shape = isinstance(each, tuple)
        dims = [n if dim == "n" else dim for dim in each] if is_shape else each.shape
        sizes = [5 if dim is n else dim for dim in dims]
        arrays.append(random.standard_normal(sizes, "float32") if is_shape else each)
        params.append(relax.Var(f"x{len(params)}", relax.TensorType(dims, str(arrays[-1].dtype))))
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(build(builder, *params))
    return tvmscript.compile(builder.get(), "numpy")["main"](*arrays).numpy(), arrays


@pytest.mark.parametrize("case", AS_NUMPY)
def test_values_are_numpys(case):
    function, expected, *operands = case
    found, arrays = computed(lambda builder, *xs: builder.emit_te(function, *xs), operands)
    np.testing.assert_allclose(found, np.asarray(expected(*arrays)), 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("case", AS_RELAX)
def test_layers_are_the_operators(case):
    function, operator, *operands = case
    found, _ = computed(lambda builder, *xs: builder.emit_te(function, *xs), operands)
    expected, _ = computed(lambda _, *xs: operator(*xs), operands)
    np.testing.assert_allclose(found, expected, 1e-5, 1e-6, strict=True)


def test_a_kernel_has_the_name_of_the_function():
    x, builder = relax.Var("x", relax.TensorType([2], "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(topi.exp, builder.emit_te(nn.relu, x)))
    assert sorted(builder.get().definitions) == ["exp", "main", "relu"]
    found = tvmscript.compile(builder.get(), "c")["main"](np.float32([-1, 1])).numpy()
    np.testing.assert_allclose(found, [1, np.e], 1e-6)


def test_sizes_of_te_var_serve_without_a_builder():
    x = te.placeholder((te.var("n"), 4))
    total = topi.sum(topi.reshape(topi.add(x, x), (x.shape[0], 2, 2)), axis=[0, 2])
    result = np.zeros(2, "float32")
    tvmscript.compile(te.create_prim_func([x, total]), "numpy")["main"](
        np.ones((3, 4), "f"), result
    )
    assert result.tolist() == [12, 12]
    assert topi.utils.get_const_int(total.shape[0]) == 2
