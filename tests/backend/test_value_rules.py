"""Edge values give the same bits in the folder, the interpreter and compiled code."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from results import compiled

import tvmscript
from tvmscript import relax, te, tir
from tvmscript.ir import DataType, scalars
from tvmscript.runtime import numerics
from tvmscript.script import relax as R

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
SMALL_FLOATS = [
    *(f"float8_{name}" for name in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz")),
    *("float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
]
EVERYWHERE = "add subtract multiply divide floor_divide mod floor_mod maximum minimum less equal"
EXACT = {
    "float": (EVERYWHERE, "abs negative sign floor ceil round trunc sqrt isnan isinf nn.relu"),
    "int": (
        f"{EVERYWHERE} power left_shift right_shift bitwise_xor",
        "abs negative sign bitwise_not square nn.relu",
    ),
}


def edges(dtype):
    kind = DataType(dtype).numpy()
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        least, greatest = DataType(dtype).limits
        values = {least, least + 1, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 63, 64, greatest}
        return np.array(sorted(v for v in values if v >= least), kind)
    info = ml_dtypes.finfo(kind)
    sizes = [0, info.smallest_subnormal, 0.1, 0.5, 1, 1.5, 2.5, 7, 128, 256, info.max, np.inf]
    sizes += [2.0**31, 2.0**32, 2.0**63, 2.0**64]
    with np.errstate(all="ignore"):
        return np.array([np.nan, *(sign * float(v) for v in sizes for sign in (1, -1))]).astype(
            kind
        )


def program(results, *dtypes):
    n, bb = tir.Var("n", "int64"), relax.BlockBuilder()
    params = [relax.Var("x", R.Tensor((n,), dtype)) for dtype in dtypes]
    with bb.function("main", params):
        bb.emit_func_output([bb.emit(result) for result in results(*params)])
    return bb.get()


def assert_same_bits(found, wanted, label, *operands):
    """NaN has no particular bits."""
    assert found.dtype == wanted.dtype
    with np.errstate(all="ignore"):
        differs = found.view(f"u{found.itemsize}") != wanted.view(f"u{found.itemsize}")
        differs &= (found == found) | (wanted == wanted)
    assert not differs.any(), (label, *(x[differs][:4] for x in (*operands, found, wanted)))


def operator(name):
    return getattr(relax.op.nn if name.startswith("nn.") else relax.op, name.rpartition(".")[2])


def pairs(dtype):
    """Without integer division by zero."""
    values = edges(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    return (a[b != 0], b[b != 0]) if dtype in INTEGERS else (a, b)


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, "float8_e4m3fn"])
def test_operators_and_casts(dtype):
    binary, unary = (names.split() for names in EXACT["int" if dtype in INTEGERS else "float"])
    wanted_types = ["bool", *INTEGERS, *FLOATS, "float8_e5m2"]

    def results(a, b):
        yield from (operator(name)(a, b) for name in binary)
        yield from (operator(name)(a) for name in unary)
        yield from (relax.op.astype(a, other) for other in wanted_types)

    module, args = program(results, dtype, dtype), pairs(dtype)
    found, wanted = (compiled(module, target)(*args) for target in ("c", "numpy"))
    for each in zip(found, wanted, [*binary, *unary, *wanted_types], strict=True):
        assert_same_bits(*each, *args)


@pytest.mark.parametrize("bits", [8, 32, 64])
def test_floor_division_by_a_power_of_two_is_a_shift(bits):
    dtype, powers = f"int{bits}", [2, 8, 1 << bits - 2]
    lines = [
        f"        B[{row}, {column}, i] = A[i] {symbol} T.{dtype}({power})"
        for row, power in enumerate(powers)
        for column, symbol in enumerate(["//", "%"])
    ]
    header = f"""
@T.prim_func
def main(A: T.Buffer((7,), "{dtype}"), B: T.Buffer((3, 2, 7), "{dtype}")):
    for i in range(7):
"""
    built = tvmscript.compile(tvmscript.script.from_source(header + "\n".join(lines)), "c")
    a = np.array([np.iinfo(dtype).min, -9, -8, -1, 0, 9, np.iinfo(dtype).max], dtype)
    built(a, found := np.zeros((3, 2, 7), dtype))
    np.testing.assert_array_equal(found, [np.divmod(a, power) for power in powers])
    assert ")floordiv_signed(" not in built.inspect_source()


FOLDED = {
    "__add__": np.add,
    "__sub__": np.subtract,
    "__mul__": np.multiply,
    "__floordiv__": numerics.floor_divide,
    "__mod__": numerics.floor_mod,
    "maximum": numerics.maximum,
    "minimum": numerics.minimum,
}


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64", *FLOATS])
def test_the_folder_follows_the_rules(dtype):
    (a, b), kind = pairs(dtype), DataType(dtype)
    literals = [[scalars.constant(x.item(), kind) for x in side] for side in (a, b)]
    rules = FOLDED | ({} if kind.is_integer else {"__truediv__": numerics.divide})
    with np.errstate(all="ignore"):
        for name, rule in rules.items():
            fold = getattr(scalars, name, None) or getattr(type(literals[0][0]), name)
            wanted = numerics.cast(rule(numerics.widened(a), numerics.widened(b)), kind)
            assert_folds_to(list(map(fold, *literals)), wanted, name, a, b)
        for other in map(DataType, ["bool", "int8", "uint64", "int64", *FLOATS]):
            folded = [scalars.cast(x, other) for x in literals[0]]
            assert_folds_to(folded, numerics.cast(a, other), other, a)


def assert_folds_to(results, wanted, label, *operands):
    """What is left unfolded is left to the targets."""
    is_folded = np.array([isinstance(each, tir.IntImm | tir.FloatImm) for each in results])
    values = [each.value for each in itertools.compress(results, is_folded)]
    found = np.array(values, wanted.dtype if wanted.dtype.kind in "biu" else "float64")
    found = numerics.cast(found, numerics.dtype_of(wanted))
    assert_same_bits(found, wanted[is_folded], label, *(x[is_folded] for x in operands))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", *SMALL_FLOATS])
def test_every_code_of_a_narrow_float(dtype):
    """Rounding can change only at a value or half way to the next, so those are tried, with the
    floats on either side of each."""
    kind = DataType(dtype)
    codes = np.arange(1 << kind.bits).astype(f"u{kind.itemsize}").view(kind.numpy())
    with np.errstate(all="ignore"):
        values = np.unique(codes.astype("float64"))
        values = values[np.isfinite(values)]
        beyond = [2 * values[0] - values[1], 2 * values[-1] - values[-2], 2 * values[-1]]
        values = np.sort([*values, *beyond, 0])
        marks = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype("float32")
        wide = np.concatenate([marks, edges("float32")])
        wide = np.concatenate([wide, np.nextafter(wide, -np.inf), np.nextafter(wide, np.inf)])
        codes, narrow = np.resize(codes, len(wide)), numerics.cast(wide, kind)
    module = program(lambda a, b: [a.astype("float32"), b.astype(dtype)], dtype, "float32")
    decoded, encoded = compiled(module, "c")(codes, wide)
    assert_same_bits(decoded, codes.astype("float32"), "decode", codes)
    assert_same_bits(encoded, narrow, "encode", wide)


# The most units in the last place by which a function of float32 may be off.
BOUNDS = {"exp": 2, "log": 2, "log1p": 4, "sin": 4, "cos": 4, "tanh": 7, "erf": 7}


def errors(name, function, x):
    with np.errstate(all="ignore"):
        exact = (numerics.erf if name == "erf" else getattr(np, name))(x.astype("float64"))
        found, nearest = function(x)[0], exact.astype("float32")
        is_special = ~np.isfinite(nearest) | (x == 0)
        assert_same_bits(found[is_special], nearest[is_special], name, x[is_special])
        return (abs(found - exact) / np.spacing(abs(nearest)))[~is_special]


def approximation(name, target="c"):
    def results(x):
        compute = lambda x: te.compute(x.shape, lambda i: getattr(tir, name)(x[i]))  # noqa: E731
        return [relax.BlockBuilder.current().call_te(compute, x)]

    return compiled(program(results, "float32"), target)


@pytest.mark.parametrize("name", BOUNDS)
def test_approximations_are_within_their_bounds(name):
    sample = np.arange(0, 1 << 32, 8191).astype("uint32").view("float32")
    x = np.concatenate([sample, edges("float32")])
    assert errors(name, approximation(name), x).max() <= BOUNDS[name]


def test_the_sigmoid_is_within_its_bound_wherever_it_is_normal():
    sample = np.arange(0, 1 << 32, 8191).astype("uint32").view("float32")
    x = np.concatenate([sample, edges("float32"), np.linspace(-90, -86, 4001, dtype="float32")])
    with np.errstate(all="ignore"):
        found, exact = approximation("sigmoid")(x)[0], 1 / (1 + np.exp(-x.astype("float64")))
    np.testing.assert_allclose(found, exact, 4 * 2.0**-24, np.finfo("float32").tiny / 2)


def test_rules_by_example():
    nan, inf = np.nan, np.inf

    def results(x):
        yield from (relax.op.max(x), relax.op.argmax(x), relax.op.clip(x, 0, 1))
        yield from (relax.op.astype(x, "int8"), relax.op.nn.relu(x))

    for target in ("c", "numpy"):
        function = compiled(program(results, "float32"), target)
        peak, at, clipped, whole, relu = function(np.array([inf, nan, -0.0, -300], "float32"))
        assert np.isnan([peak, clipped[1], relu[1]]).all() and at == 1
        assert whole.tolist() == [127, 0, 0, -128] and not np.signbit(relu[2])


@pytest.mark.parametrize("target", ["c", "numpy"])
def test_literal_operands_follow_the_same_rules(target):
    shift = program(lambda x: [relax.op.left_shift(x, relax.const(40))], "int32")
    assert compiled(shift, target)(np.ones(1, "int32"))[0] == 0
    divide = compiled(program(lambda x: [x // relax.const(0)], "int32"), target)
    assert divide(np.ones(0, "int32"))[0].size == 0
    with pytest.raises(ZeroDivisionError):
        divide(np.ones(1, "int32"))
