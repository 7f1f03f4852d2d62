"""`Quantize` gives ordinary Relax, with narrow constants and results near the original's."""

import numpy as np
import pytest
from results import compiled

import tvmscript
from tvmscript import relax, tir
from tvmscript.ir import assert_structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.traversal import walk
from tvmscript.relax import op
from tvmscript.relax.transform import Quantize
from tvmscript.script import from_source
from tvmscript.transform.quantize.rounding import to_int4

ERRORS = {"bfloat16": 0.005, "int8": 0.02, "int4": 0.16}
precisions = pytest.mark.parametrize("precision", ERRORS)
N = tir.Var("n", "int64")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def weight(*shape, seed=1):
    return relax.const(normal(*shape, seed=seed))


def module_of(body, shape, dtype="float32"):
    x, bb = relax.Var("x", relax.TensorType(shape, dtype)), relax.BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            result = bb.emit_output(body(x))
        bb.emit_func_output(result)
    return bb.get()


def distance(found, wanted):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    found, wanted = found.astype("float64"), wanted.astype("float64")
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def error_of(narrow, module, *args):
    return distance(compiled(narrow, "numpy")(*args), compiled(module, "numpy")(*args))


def parts_of(module, kind):
    return [part for part in walk(list(module.functions.values())) if isinstance(part, kind)]


def large_constants(module):
    constants = (part.value for part in parts_of(module, relax.Constant))
    return sorted(str(data.dtype) for data in constants if np.prod(data.shape) >= 600)


def calls(module, name):
    return sum(getattr(c.op, "name", "") == f"relax.{name}" for c in parts_of(module, relax.Call))


def checked(module, precision, *args, calibration=None):
    narrow = Quantize(precision, calibration)(module)
    relax.analysis.well_formed(narrow)
    assert_structural_equal(from_source(narrow.script(show_meta=True)), narrow)
    assert 0 < error_of(narrow, module, *args) < ERRORS[precision]
    return narrow


LAYERS = {
    "product": (lambda x: x @ weight(384, 24), (2, N, 384)),
    "linear": (lambda x: op.linear(x, weight(24, 64), weight(24)), (N, 64)),
    "reshaped": (lambda x: x @ op.permute_dims(op.reshape(weight(24, 8, 8), (24, 64))), (N, 64)),
    "split": (lambda x: x @ op.split(weight(64, 48), 2, 1)[1], (N, 64)),
    "widened": (
        lambda x: x @ op.astype(relax.const(normal(64, 24), "float16"), "float32"),
        (N, 64),
    ),
    "odd depth": (lambda x: x @ weight(77, 24), (N, 77)),
    "vector": (lambda x: x @ weight(2, 128, 24), (128,)),
    "batched": (lambda x: x @ weight(3, 64, 24), (3, N, 64)),
    "on the left": (lambda x: weight(24, 128) @ x, (2, 128, N)),
    "left of a vector": (lambda x: weight(24, 64) @ x, (64,)),
    "convolution": (lambda x: op.nn.conv2d(x, weight(12, 8, 3, 3), padding=1), (1, 8, N, 5)),
    "grouped": (lambda x: op.nn.conv1d(x, weight(16, 16, 3), groups=2), (2, 32, N)),
    "channels last": (
        lambda x: op.nn.conv2d(x, weight(3, 3, 8, 12), data_layout="NHWC", kernel_layout="HWIO"),
        (1, N, 5, 8),
    ),
    "transposed": (lambda x: op.nn.conv2d_transpose(x, weight(16, 12, 2, 2), 2), (1, 16, N, 3)),
}


@precisions
@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_narrow_and_near(name, is_calibrated, precision):
    body, shape = LAYERS[name]
    x = normal(*(20 if dim is N else dim for dim in shape)) + 1
    calibration = [[x]] if is_calibrated else None
    narrow = checked(module_of(body, shape), precision, x, calibration=calibration)
    is_packed = precision == "int4" and calls(narrow, "matmul")
    assert large_constants(narrow) == ["uint8" if is_packed else precision.replace("4", "8")]


@precisions
def test_compiled_code_agrees_with_numpy(precision):
    def body(x):
        rows = op.reshape(op.nn.conv1d(x, weight(8, 8, 3)), (N, 256))
        return rows @ weight(256, 77), rows @ weight(256, 40)

    x = normal(20, 8, 34) + 1
    narrow = Quantize(precision, [[x]])(module_of(body, (N, 8, 34)))
    for found, wanted in zip(compiled(narrow, "c")(x), compiled(narrow, "numpy")(x)):
        assert distance(found, wanted) < 2e-3


@precisions
def test_half_floats_keep_their_dtype(precision):
    module = module_of(lambda x: x @ relax.const(normal(64, 24), "float16"), (N, 64), "float16")
    checked(module, precision, normal(5, 64).astype("float16"))


@precisions
def test_sizes_may_be_unknown(precision):
    x, bb = relax.Var("x", relax.TensorType(ndim=2, dtype="float32")), relax.BlockBuilder()
    with bb.function("main", [x]):
        bb.emit_func_output(x @ weight(140, 24))
    checked(bb.get(), precision, normal(5, 140))


@precisions
@pytest.mark.parametrize("width", [64, 50])
@pytest.mark.parametrize("is_copy", [False, True])
def test_a_tied_table_is_one_constant(precision, width, is_copy):
    table = weight(40, width)
    head = relax.const(table.data.numpy().T) if is_copy else op.permute_dims(table)
    module = module_of(lambda ids: op.take(table, ids, 0) @ head, (N,), "int64")
    narrow = checked(module, precision, np.arange(30), calibration=[[np.arange(40)]])
    assert len(large_constants(narrow)) == 1
    takes = [call for call in parts_of(narrow, relax.Call) if call.op.name == "relax.take"]
    assert takes and all(isinstance(call.args[0], relax.Constant) for call in takes)


@precisions
def test_a_matrix_that_is_multiplied_both_ways_is_one_constant(precision):
    w = weight(70, 40)
    narrow = checked(module_of(lambda x: op.linear(x @ w, w), (N, 70)), precision, normal(9, 70))
    assert len(large_constants(narrow)) == 1


@pytest.mark.parametrize(
    ("precision", "shape", "dtype"),
    [
        ("int4", (4096, 160), "uint8"),
        ("int4", (100, 64), "int8"),
        ("bfloat16", (99, 64), "float16"),
    ],
)
def test_a_table_that_is_only_looked_up(precision, shape, dtype):
    module = module_of(lambda ids: op.take(weight(*shape), ids, 0), (2, N), "int32")
    narrow = checked(module, precision, np.arange(10, dtype="int32").reshape(2, 5))
    assert dtype in large_constants(narrow) and "float32" not in large_constants(narrow)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_an_input_is_rounded_once(precision):
    module = module_of(lambda x: sum((x @ weight(64, 24, seed=s) for s in range(3)), 0), (N, 64))
    x = normal(20, 64)
    narrow = checked(module, precision, x, calibration=[[x]])
    assert (calls(narrow, "round"), calls(narrow, "matmul")) == (1, 3)


def script(text, **constants):
    return from_source(text, extra_vars=constants)


@precisions
def test_functions_branches_and_effects(precision):
    module = script(
        """
@I.ir_module
class Module:
    @R.function(private=True)
    def layer(x: R.Tensor(("n", 64), "float32")):
        return R.matmul(x, W)

    @R.function(pure=False)
    def main(x: R.Tensor(("n", 64), "float32"), flag: R.Tensor((), "bool")):
        with R.dataflow():
            a = R.matmul(x, W)
            R.output(a)
        R.assert_op(R.const(True), format="never")
        if flag:
            b = R.matmul(x, W)
        else:
            b = Module.layer(x)
        return a + b + R.matmul(x, W)
""",
        W=weight(64, 24),
    )
    x = normal(20, 64) + 1
    for flag in map(np.array, (True, False)):
        narrow = checked(module, precision, x, flag, calibration=[[x, np.array(True)]])
    assert len(large_constants(narrow)) == 1


@precisions
def test_what_is_overwritten_is_read_again(precision):
    module = script(
        """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def negate(A: T.Buffer((64, 64), "float32")):
        for i, j in T.grid(64, 64):
            A[i, j] = -A[i, j]

    @R.function(pure=False)
    def main(x: R.Tensor((64, 64), "float32")):
        y = R.exp(x)
        v = V
        before = R.matmul(y, W)
        Module.negate(y)
        Module.negate(v)
        return before - R.matmul(y, W) + R.matmul(y, v)
""",
        W=weight(64, 64),
        V=weight(64, 64, seed=2),
    )
    checked(module, precision, normal(64, 64))


@precisions
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_zeros_stay_zeros(precision, is_calibrated):
    w, filters, x = normal(64, 24), normal(8, 8, 1), normal(20, 64)
    w[:, 3] = w[5] = filters[2] = x[1] = 0

    def body(x):
        return x @ relax.const(w), op.nn.conv1d(op.reshape(x, (N, 8, 8)), relax.const(filters))

    calibration = [[0 * x]] if is_calibrated else None
    main = compiled(Quantize(precision, calibration)(module_of(body, (N, 64))), "numpy")
    product, convolved = main(x)
    assert distance(product, x @ w) < ERRORS[precision] and np.isfinite(convolved).all()
    assert not (product[1].any() or product[:, 3].any() or convolved[:, 2].any())
    assert not any(result.any() for result in main(0 * x))
    assert [result.shape for result in main(x[:0])] == [(0, 24), (0, 8, 8)]


@precisions
@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_weights_beyond_the_range_of_float16(precision, size):
    module = module_of(lambda x: x @ relax.const(normal(64, 24) * size), (N, 64))
    checked(module, precision, normal(20, 64), calibration=[[normal(20, 64)]])


@precisions
@pytest.mark.parametrize(
    "body",
    [
        lambda x: x @ op.permute_dims(x, [0, 2, 1]),
        lambda x: op.nn.conv1d(x, weight(32, 1, 3), groups=32),
        lambda x: op.nn.conv1d(x[:, :3], weight(32, 3, 3)),
        lambda x: x[..., :8] @ weight(8, 24),
        lambda x: x @ relax.const(np.full((64, 4), np.inf, "float32")),
        lambda x: x @ relax.const(np.triu(np.full((64, 4), -3e38, "float32"))),
        lambda x: op.astype(x, "float64") @ relax.const(normal(64, 24), "float64"),
    ],
)
def test_what_is_left_alone(precision, body):
    module = module_of(body, (1, 32, 64))
    assert_structural_equal(Quantize(precision)(module), module)


@precisions
def test_a_second_time_changes_nothing(precision):
    def body(ids):
        rows = op.take(weight(100, 64), ids, 0) @ weight(64, 24)
        return op.nn.conv1d(rows[None], weight(8, 9, 3))

    once = Quantize(precision)(module_of(body, (9,), "int64"))
    assert_structural_equal(Quantize(precision)(once), once)


def test_a_long_chain_of_views():
    def body(x):
        for _ in range(1500):
            x = op.permute_dims(x)
        return x @ weight(64, 24)

    assert large_constants(Quantize("int8")(module_of(body, (N, 64)))) == ["int8"]


def test_calibration_smooths_outliers_for_other_inputs():
    sizes = np.where(np.arange(192) % 48, 1, 60).astype("float32")
    module = module_of(lambda x: x @ relax.const(normal(192, 64) / sizes[:, None]), (N, 192))
    seen, unseen = ((normal(64, 192, seed=seed) + 2) * sizes for seed in (3, 4))
    plain, smoothed = (Quantize("int8", each)(module) for each in (None, [[seen]]))
    assert error_of(smoothed, module, unseen) < error_of(plain, module, unseen) / 5


def test_calibration_fixes_the_scale_of_a_convolution():
    body, shape = LAYERS["convolution"]
    module, x = module_of(body, shape), normal(1, 8, 9, 5)
    assert calls(Quantize("int8")(module), "max") == 1
    assert calls(checked(module, "int8", x, calibration=[[x / 9], [x]]), "max") == 0


def test_int4_minds_the_important_channels():
    w, importance = normal(64, 256), np.where(np.arange(256) % 16, 1, 100).astype("float32")
    packed, scales = to_int4(w, importance)
    nibbles = np.stack([packed & 15, packed >> 4], -1).reshape(64, 8, 32)
    searched = (nibbles - np.float32(8)) * scales
    groups = w.reshape(64, 8, 32)
    steps = np.take_along_axis(groups, abs(groups).argmax(-1)[..., None], -1) / -8
    plain = np.rint(groups / steps).clip(-8, 7) * steps
    ours, theirs = (
        ((x - groups).reshape(w.shape) ** 2 @ importance).sum() for x in (searched, plain)
    )
    assert ours < 0.6 * theirs and packed.nbytes + scales.nbytes == w.size * 4.5 / 8


@pytest.mark.parametrize(
    ("precision", "share"), [("bfloat16", 0.52), ("int8", 0.29), ("int4", 0.17)]
)
def test_it_saves_small(precision, share, tmp_path):
    narrow = Quantize(precision)(module_of(lambda x: x @ weight(512, 256), (N, 512)))
    tvmscript.save(narrow, tmp_path / "model.py")
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < share * 4 * 512 * 256
    assert_structural_equal(tvmscript.load(tmp_path / "model.py"), narrow)


def test_bad_arguments():
    with pytest.raises(IRError, match="bfloat16, int8 or int4, not 'fp8'"):
        Quantize("fp8")
    with pytest.raises(IRError, match="list of lists"):
        Quantize("int8", [normal(2, 64)])
    with pytest.raises(ValueError, match="parameter x of main"):
        Quantize("int8", [[normal(2, 63)]])(module_of(*LAYERS["linear"]))


@pytest.mark.parametrize(("rows", "casts"), [(20, 3), (1, 1)])
def test_attention_is_narrow_in_bfloat16_unless_it_decodes(rows, casts):
    def body(x):
        keys = x @ relax.const(normal(32, 32))
        return op.strided_slice(op.tanh(x), [1], [0], [rows]) @ op.permute_dims(keys, [0, 2, 1])

    narrow = checked(module_of(body, (N, 20, 32)), "bfloat16", normal(2, 20, 32))
    assert calls(narrow, "astype") == casts


def test_a_stem_is_narrow_only_in_bfloat16():
    module = module_of(lambda x: op.nn.conv2d(x, relax.const(normal(8, 3, 3, 3))), (N, 3, 9, 9))
    assert calls(checked(module, "bfloat16", normal(2, 3, 9, 9)), "astype") == 1
    assert not calls(Quantize("int8")(module), "quantize")
