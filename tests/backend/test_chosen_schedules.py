"""Each kind of work gets the kernels that are meant for it. Right values would not show a slow
path, so this is what fails when a schedule or a fusion rule stops applying."""

import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from kernel_cases import CASES, Case, attention, transposed, weight
from narrow_cases import NARROW
from results import assert_same, compiled

import tvmscript
from tvmscript.backend import lowered
from tvmscript.backend.c.kernels import PREFETCH
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.nests import divides
from tvmscript.backend.cpu.tiles import choose_tile
from tvmscript.backend.cpu.toolchain import toolchain
from tvmscript.backend.instructions import best_multiply, narrow_multiply
from tvmscript.backend.launches import SCHEDULE
from tvmscript.backend.targets import resolve_target
from tvmscript.ir.dtype import DataType
from tvmscript.ir.relax import Constant
from tvmscript.ir.tir import For, ForKind
from tvmscript.ir.traversal import walk
from tvmscript.script import relax as R

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")


def schedules(case, target):
    """Those of each kernel that the program calls, in order."""
    module = lowered(case.function(), target).module
    calls = [each.value for each in module["main"].body.bindings()]
    kernels = [module[call.args[0]] for call in calls if "call_tir" in str(getattr(call, "op", ""))]
    return " | ".join(", ".join(kernel.attrs[SCHEDULE]) for kernel in kernels)


def conv(x, filters, size=3, **options):
    channels = x.shape[1] // options.get("groups", 1)
    return R.nn.conv2d(x, weight(filters, channels, size, size), padding=size // 2, **options)


def linear(x, columns):
    return R.linear(x, weight(columns, x.shape[-1]), weight(columns))


def dense_block(x):
    features = [conv(x, 16, 1)]
    for _ in range(4):
        features.append(conv(R.nn.relu(R.concat(features, 1)), 16, 1))
    return R.mean(R.concat(features, 1), [2, 3])


def upsampled_and_normed(x):
    large = R.image.resize2d(conv(x, 48), (40, 60), method="nearest_neighbor")
    return conv(R.nn.group_norm(large, weight(48), weight(48), 4, 1, [2, 3]), 16, 5)


ON_A_CPU = {
    "a chain of elementwise operators": Case(lambda x: R.exp(x) * x + x, (50, 70)),
    "a large one": Case(lambda x: R.exp(x) * x + x, (500, 700)),
    "constants": Case(lambda x: x * R.exp(weight(70) + weight(70)), (50, 70)),
    "what is broadcast": Case(lambda x, row: x * R.exp(row), (2, 70), (70,)),
    "a widening with two readers": Case(
        lambda x: (R.exp(wide := R.astype(x, "float32")), R.sum(wide, 0)), (50, 70), dtype="float16"
    ),
    "a concatenation": Case(lambda x: R.concat([x, R.exp(x)], 1), (50, 70)),
    "a transpose": Case(transposed, (3, 45, 70)),
    "a transpose of any size": Case(transposed, (3, "n", "m")),
    "sums of rows": Case(lambda x: R.sum(x, 1), (9, 1000)),
    "sums of columns": Case(lambda x: R.tanh(R.sum(x, 0)), (90, 100)),
    "one long sum": Case(R.sum, (1 << 22,)),
    "a reshaped sum": Case(lambda x: R.reshape(R.sum(x, 0), (10, 10)), (90, 100)),
    "softmax": Case(R.nn.softmax, (20, 100)),
    "softmax of long rows": Case(R.nn.softmax, (2, 3000)),
    "layer norm": CASES["layer_norm"],
    "pooling": Case(lambda x: R.nn.max_pool2d(R.exp(x), 3, 2, 1), (1, 4, 20, 20)),
    "a running sum": Case(lambda x: R.cumsum(x, 1), (5, 7)),
    "a product with its epilogue": Case(lambda x: R.nn.gelu(linear(x, 64)), (12, 64)),
    "a product of activations": Case(R.matmul, (12, 64), (64, 64)),
    "a wide product": Case(lambda x: linear(x, 1024), (128, 512)),
    "a deep product": Case(lambda x: linear(x, 64), (37, 5003)),
    "a product of any depth": Case(R.matmul, (12, "n"), ("n", 64)),
    "attention": Case(attention, (3, 50, 20), (3, 60, 20), (3, 60, 17)),
    "attention whose heads share keys": Case(
        lambda q, k, v: attention(q, R.repeat(k, 3, 0), R.repeat(v, 3, 0)),
        (9, 64, 64),
        *[(3, 64, 64)] * 2,
    ),
    "the attention operator": CASES["causal_attention"],
    "strided convolutions": Case(
        lambda x: R.mean(conv(conv(x, 32, strides=2), 32, strides=2), [2, 3]),
        (1, 3, 40, 40),
    ),
    "a depthwise convolution": Case(
        lambda x: R.mean(conv(conv(x, 32, 1), 32, groups=32), [2, 3]),
        (1, 8, 14, 14),
    ),
    "a convolution of few channels to few": Case(lambda x: conv(x, 3, 7), (1, 4, 64, 64)),
    "a deep one to few channels": Case(lambda x: conv(R.exp(x), 3, 7), (1, 32, "n", "m")),
    "few rows by a transposed activation": Case(R.linear, (2, 100), (70, 100)),
    "many rows by an activation": Case(R.matmul, (500, 64), (64, 70)),
    "narrow groups": Case(lambda x: R.mean(conv(x, 64, groups=16), [2, 3]), (1, 64, "n", "m")),
    "a channel multiplier": Case(lambda x: conv(x, 44, 5, groups=22), (2, 22, 9, 17)),
    "wide groups": Case(lambda x: R.mean(R.exp(conv(x, 64, 5, groups=2)), [2, 3]), (1, 64, 9, 9)),
    "a wide dilation": Case(
        lambda x: R.nn.conv2d(x, weight(64, 64, 3, 3), padding=12, dilation=12), (1, 64, 20, 20)
    ),
    "reflected padding": Case(
        lambda x: R.nn.conv2d(R.nn.pad(x, [0] * 4 + [1] * 4, "reflect"), weight(64, 64, 3, 3)),
        (1, 64, 28, 28),
    ),
    "a transposed convolution": Case(
        lambda x: R.nn.conv2d_transpose(x, weight(64, 32, 4, 4), 2, 1), (1, 64, 20, 20)
    ),
    "a transposed convolution by an argument": Case(
        lambda x, w: R.nn.conv2d_transpose(x, w, (3, 1), 1, 0, 2), (1, 16, "n", "m"), (16, 32, 6, 3)
    ),
    "branches that are concatenated": Case(
        lambda x: conv(R.concat([R.exp(conv(x, 32, 1)), conv(x, 16, 1)], 1), 32, 5), (1, 8, 20, 20)
    ),
    "an inverted residual": Case(
        lambda x: (y := conv(x, 8, 1)) + conv(conv(R.exp(conv(y, 72, 1)), 72, 5, groups=72), 8, 1),
        ("m", 3, 67, 61),
    ),
    "a pooled stem": Case(
        lambda x: R.mean(R.nn.max_pool2d(conv(x, 48, 5), 3, 2, 1, ceil_mode=True), [2, 3]),
        (2, 3, 70, 50),
    ),
    "a lone pointwise convolution": Case(lambda x: conv(x, 24, 1, groups=3), (2, 24, 5, 37)),
    "every second, third and fourth element": Case(
        lambda x: tuple(R.nn.max_pool2d(x, 3, (1, step)) for step in (2, 3, 4)), (1, 2, 5, 147)
    ),
    "groups on a narrow image": Case(lambda x: conv(x, 32, 5, groups=32), (1, 32, 4, "m")),
    "a dense block": Case(dense_block, (1, 8, 20, 20)),
    "a strided window on few channels": Case(
        lambda x: conv(x, 10, 7, groups=5, strides=2), (1, 5, 37, 40)
    ),
    "a long line of a few channels": Case(
        lambda x: R.nn.conv1d(x, weight(15, 1, 3), padding=1, groups=15), (1, 15, 3949)
    ),
    "lone groups with a stride": Case(
        lambda x: conv(x, 96, 1, groups=3, strides=2), (1, 96, 9, 64)
    ),
    "lone groups of any size": Case(lambda x: conv(x, 8, 1, groups=2), (2, 8, "n", "m")),
    "a wide dilation on few channels": Case(
        lambda x: R.nn.conv2d(x, weight(32, 16, 3, 3), padding=12, dilation=12), (2, 16, 13, 10)
    ),
    "pooling of short rows": Case(lambda x: R.nn.max_pool2d(x, 3, 2, 1), (2, 9, 21, 23)),
    "a softmax of a few classes": Case(R.nn.log_softmax, (300, 13)),
    "a pixel shuffle": Case(lambda x: R.nn.pixel_shuffle(conv(x, 12), 2), (1, 16, 9, 20)),
    "heads that are concatenated": Case(
        lambda x: R.concat([R.exp(y := transposed(x)), y], 1), (1, 70, 40)
    ),
    "a group norm after upsampling": Case(upsampled_and_normed, (1, 8, 20, 30)),
    "a pointwise convolution of many planes": Case(
        lambda x: R.mean(conv(R.exp(x), 32, 1), [2, 3]), (1, 256, 8, 8)
    ),
    "upsampling of tokens": Case(
        lambda x: conv(R.image.resize2d(R.reshape(transposed(x), (1, 32, 8, 8)), (16, 16)), 16),
        (1, 64, 32),
    ),
    "an inverted residual of any size": Case(
        lambda x: (y := conv(x, 8, 1)) + conv(conv(R.exp(conv(y, 40, 1)), 40, groups=40), 8, 1),
        (2, 3, "keys", "m"),
    ),
    "a pooled stem of any size": Case(
        lambda x: R.mean(R.nn.max_pool2d(conv(x, 48, 5), 3, 2, 1), [2, 3]), (1, 3, "n", "keys")
    ),
    "a last panel that overlaps": Case(lambda x: conv(conv(x, 104, 1), 8, 5), (2, 4, 5, 23)),
    "a step of attention whose heads share keys": Case(
        lambda *operands: R.nn.attention(*operands, causal_mask="BottomRight"),
        (1, "n", 15, 72),
        *[(1, "keys", 3, 72)] * 2,
    ),
    "a lone depthwise convolution": Case(lambda x: conv(x, 72, 5, groups=72), (2, 72, 33, 35)),
    "a strided one of any size": Case(
        lambda x: R.tanh(conv(R.exp(x), 40, groups=40, strides=2)), (2, 40, "n", "m")
    ),
    "a small window on any size": Case(lambda x: conv(x, 64, groups=64), (1, 64, "n", "m")),
    "one that others follow": Case(
        lambda x: conv(conv(x, 64, 5, groups=64), 16, 5), (1, 64, 48, 47)
    ),
    "a wide layer before a depthwise one": Case(
        lambda x: conv(R.exp(conv(R.tanh(conv(x, 184, 1)), 184, 5, groups=184)), 8, 1),
        ("m", 24, 7, 9),
    ),
    "a row by a huge matrix": Case(lambda x: linear(x, 16001), (1, 270)),
    "a transpose of short rows": Case(lambda x: R.exp(transposed(x)), (3, 40, 11)),
    "one to short rows": Case(lambda x: R.exp(transposed(x)), (3, 9, 40)),
    "one of any size": Case(lambda x: R.exp(transposed(x)), (2, "n", "m")),
    "a resize of planes": Case(lambda x: R.image.resize2d(x, (50, 45)), (1, 3, "n", "keys")),
    "a thinning resize": Case(lambda x: R.image.resize2d(x, (9, 21)), (1, 3, 20, "keys")),
    "a choice by a mask": Case(
        lambda x, y: R.where(y > R.const(0.0), R.exp(x), x), (5, "n"), ("n",)
    ),
    "sums of columns of any length": Case(lambda x: R.sum(x * x, 0), (90, "n")),
    "pooling of any size": Case(lambda x: R.nn.avg_pool2d(x, 3, 1, 1), (1, 3, "n", "m")),
    "phases of unequal taps": Case(
        lambda x: conv(R.nn.conv2d_transpose(R.exp(x), weight(16, 32, 3, 3), 2, 1, 1), 16, 5),
        (2, 16, 5, "m"),
    ),
    "phases of a few planes": Case(
        lambda x: R.nn.conv2d_transpose(x, weight(16, 5, 3, 3), 2, 1), (2, 16, "m", "n")
    ),
    "thirds of a long line": Case(
        lambda x: R.nn.conv1d_transpose(x, weight(4, 1, 5), 3, 1), (1, 4, 5003)
    ),
    "pointwise on planes of short rows": Case(
        lambda x: R.nn.conv3d(x, weight(32, 16, 1, 1, 1), groups=2), (1, 32, 3, "m", 5)
    ),
    "a sum of two transposes": Case(
        lambda x, y: transposed(x) * transposed(y), (2, 40, 70), (2, 40, 70)
    ),
    "a stack of many": Case(lambda *rows: R.exp(R.stack(rows, 1)), *[(3, 70)] * 6),
    "long pieces": Case(lambda x: R.concat([x, x], 1), (2, "n", 3000)),
    "a large softmax": Case(R.nn.softmax, (300, 1030)),
    "a large log-softmax of any length": Case(R.nn.log_softmax, (50, "keys")),
    "winograd on few channels": Case(lambda x: conv(conv(x, 16, 1), 32), (1, 3, "n", "m")),
    "winograd on a small image in any batch": Case(lambda x: conv(x, 64), ("m", 64, 7, 7)),
    "winograd on a volume": Case(
        lambda x: R.nn.conv3d(x, weight(64, 32, 3, 3, 3), padding=1), (1, 32, 3, 9, 10)
    ),
    "winograd on any size": Case(lambda x: conv(x, 64), (1, 64, "n", "m")),
    "winograd": Case(lambda x: conv(x, 64), (1, 64, 28, 28)),
    "winograd on a small image": Case(lambda x: conv(x, 64), (1, 64, 14, 14)),
    "winograd on a wide layer": Case(lambda x: conv(x, 272), (1, 272, 14, 14)),
}


@on_x86
def test_on_a_cpu(golden):
    lines = (f"{name}: {schedules(case, 'c -mcpu=x86-64-v4')}\n" for name, case in ON_A_CPU.items())
    narrow = (f"{name}: {schedules(case, 'c -mcpu=cooperlake')}\n" for name, case in NARROW.items())
    golden("backend/schedules.cpu.txt", "".join([*lines, *narrow]))


@pytest.mark.parametrize(
    "name", list(ON_A_CPU)[list(ON_A_CPU).index("a depthwise convolution") : -3]
)
def test_convolutions_and_thin_products_have_the_right_values(name):
    functions = [compiled(ON_A_CPU[name].function(), target) for target in ("c", "numpy")]
    for args in ON_A_CPU[name].arguments():
        assert_same(*(function(*args) for function in functions))


def test_padding_is_multiplied_if_a_weight_is_not_finite():
    weights = weight(64, 64, 3, 3).data.numpy().copy()
    weights[0, 0, 0, 0] = np.inf
    case = Case(lambda x: R.nn.conv2d(x, R.const(weights), padding=12, dilation=12), (1, 64, 9, 9))
    result = compiled(case.function(), "c")(*next(case.arguments()))
    assert np.isnan(result[0, 0]).all() and np.isfinite(result[0, 1:]).all()


def kernel_text(case, target="c"):
    lowering = lowered(case.function(), target)
    return "".join(lowering.module[name].script() for name in lowering.kernels)


def test_the_middle_of_a_reflected_row_of_any_length_is_a_plain_copy():
    text = kernel_text(Case(lambda x: R.nn.pad(x, [0, 0, 3, 3], "reflect"), (8, "n")))
    assert "copy_bytes" in text


def test_no_branch_follows_the_loops_of_a_deep_product():
    """With one for each sum, gcc keeps those in memory."""
    text = kernel_text(ON_A_CPU["a deep product"])
    assert "blocks" in text and "if_then_else" not in text


@pytest.mark.parametrize(
    "case",
    [
        ON_A_CPU["a wide product"],
        ON_A_CPU["a transpose"],
        Case(lambda x: linear(x, 100), (1, 512)),
        Case(R.nn.softmax, (300, 1024)),
    ],
    ids=["panels", "squares", "dots", "softmax"],
)
def test_what_streams_from_memory_is_fetched_ahead(case):
    assert PREFETCH in kernel_text(case)


def test_only_a_tiles_first_row_and_those_of_other_lines_take_a_division():
    text = kernel_text(Case(lambda x: conv(R.exp(conv(x, 32, 5)), 32, 5), (1, 8, "n", "m")))
    rows = [
        line for line in text.splitlines() if line.lstrip().startswith("by_row") and "//" in line
    ]
    assert rows and all("< room" in line for line in rows)
    assert "shift" in text  # The epilogue goes line by line.


def tokens_as_an_image(x):
    """As in the layers of a vision transformer that has depthwise convolutions."""
    batch, channels, height, width = (y := conv(x, 32, strides=4)).shape
    tokens = linear(transposed(R.reshape(y, (batch, channels, height * width))), 32)
    y = conv(R.reshape(transposed(tokens), y.shape), 32, groups=32)
    return linear(R.exp(transposed(R.reshape(y, (batch, channels, height * width)))), 16)


def test_no_lane_divides_between_tokens_and_an_image_of_any_size():
    case = Case(tokens_as_an_image, (2, 3, "n", "m"))
    kernels = lowered(case.function(), "c").module
    loops = (x for x in walk(list(kernels.definitions.values())) if isinstance(x, For))
    assert not any(divides(x.body, x.loop_var) for x in loops if x.kind == ForKind.VECTORIZED)
    for args in case.arguments():
        assert_same(*(compiled(case.function(), target)(*args) for target in ("c", "numpy")))


def test_the_frame_of_a_line_is_filled_without_visiting_the_line():
    case = Case(lambda x: R.nn.conv1d(R.exp(x), weight(32, 16, 5), padding=2), (1, 16, "n"))
    assert "border" in (text := kernel_text(case)) and "T.parallel(n + " not in text


MISH = Case(lambda x: x * R.tanh(R.nn.softplus(x)), (64,))
MASK = R.const(np.arange(64 * 40).reshape(64, 40) % 3 == 0)


@on_x86
@pytest.mark.parametrize(
    "case",
    [
        MISH,
        Case(R.nn.softplus, (64,)),
        Case(lambda x: R.tanh(R.sigmoid(x)), (64,)),
        Case(lambda x: R.log(R.exp(x) + R.const(1.0)), (64,)),
        Case(lambda x: R.power(x, R.const(0.75)), (64,)),
        Case(lambda x: R.astype(MASK, "float32") * x, (64, 40)),
        Case(lambda x: R.where(MASK, R.exp(x), x) + weight(40), (64, 40)),
        Case(R.exp, (3, "n")),
        ON_A_CPU["a stack of many"],
    ],
)
def test_the_c_compiler_computes_on_whole_vectors(case, tmp_path):
    target = "c -mcpu=x86-64-v4"
    source = tvmscript.compile(case.function(), target).inspect_source()
    toolchain(resolve_target(target).tuning).compile(source, tmp_path / "kernel.o")
    code = subprocess.check_output(["objdump", "-d", tmp_path / "kernel.o"], text=True)
    arithmetic = re.findall(r"\bv(?:mul|div|fn?madd\d+)([ps])s .*%([xyz])mm|<powf", code)
    assert set(arithmetic) == {("p", "z")}


def test_mish_takes_one_function():
    text = kernel_text(MISH)
    assert "exp" in text and "log1p" not in text and "T.tanh" not in text


@on_x86
@pytest.mark.parametrize(
    ("name", "macro"),
    [
        ("a resize of planes", "gather_near"),
        ("long pieces", "copy_bytes"),
        ("one of any size", "load_first"),
    ],
)
def test_words_are_moved_many_at_a_time(name, macro):
    assert macro in kernel_text(ON_A_CPU[name], "c -mcpu=x86-64-v4")


def test_local_rows_do_not_share_a_set_of_the_cache():
    assert f"({16 * 64 + 16})" in kernel_text(ON_A_CPU["winograd"])


def weight_bytes(case):
    parts = walk(lowered(case.function(), "c").module["main"])
    return sum({id(x.value): len(x.value.content) for x in parts if type(x) is Constant}.values())


@pytest.mark.parametrize("rows", [1, 2, 30, "n"])
@pytest.mark.parametrize("columns", [4, 80, 512])
def test_weights_are_kept_in_one_form(rows, columns):
    case = Case(lambda x: R.matmul(x, weight(512, columns)), (rows, 512))
    assert weight_bytes(case) <= 512 * max(columns, 16) * 4 * 1.1


@pytest.mark.parametrize("is_tied", [True, False])
def test_a_transposed_copy_of_an_embedding_is_not_kept(is_tied):
    table = weight(1100, 256)
    copy = table.data.numpy().T.copy()
    copy[-1, -1] += not is_tied

    def logits(x):
        return R.matmul(R.tanh(R.take(table, R.astype(R.abs(x), "int64"), 0)), R.const(copy))

    case = Case(logits, (1,))
    assert weight_bytes(case) // copy.nbytes == 2 - is_tied
    args = next(case.arguments())
    assert_same(*(compiled(case.function(), target)(*args) for target in ("c", "numpy")))


def test_rows_of_a_small_table_are_taken_whole():
    def taken(x):
        places = R.astype(R.abs(x) * R.const(7.0), "int64")
        rows = R.take(weight(8, 32), places, 0)
        return R.sum(rows, 2), R.max(rows, 0)

    graphs = []
    lowered(Case(taken, (40, 40)).function(), observe=lambda _, graph: graphs.append(graph))
    (rows,) = (stage for stage in graphs[-1].stages if len(stage.shape) == 3)
    assert graphs[-1].layout[rows.tensor].order == (0, 1, 2)


def test_a_sum_of_everything_follows_the_memory():
    case = Case(lambda x: R.max(R.reshape(transposed(x), (-1, 96))), ("n", 12, 8))
    assert schedules(case, "c") == "reduce in parts, threads"
    for args in case.arguments():
        assert_same(*(compiled(case.function(), target)(*args) for target in ("c", "numpy")))


def test_on_a_gpu(golden):
    cases = {name: case for name, case in CASES.items() if case.kernels}
    lines = (f"{name}: {schedules(case, 'cuda -arch=sm_80')}\n" for name, case in cases.items())
    golden("backend/schedules.cuda.txt", "".join(lines))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_every_schedule_has_a_case(target):
    files = Path(tvmscript.backend.__file__).with_name(target).glob("*.py")
    calls = re.findall(r"\.note\((.*)\)", "".join(file.read_text("utf-8") for file in files))
    names = set(re.findall(r'"([\w ]+)"', " ".join(calls)))
    pinned = (Path(__file__).parents[1] / f"golden/backend/schedules.{target}.txt").read_text()
    assert names and names <= set(re.findall(r"[:,|] ([\w ]*\w)", pinned))


@pytest.mark.parametrize(
    ("features", "operands", "name"),
    [
        ({"cpu", "AVX", "AVX512F"}, ("float32", "float32"), "vfmadd231ps"),
        ({"cpu", "AVX"}, ("float16", "float32"), "vmulps"),
        ({"cuda", "sm_70"}, ("float16", "float16"), "wmma.f16"),
        ({"cuda", "sm_70"}, ("bfloat16", "bfloat16"), "fma.f32"),
        ({"cuda", "sm_70", "sm_80"}, ("float16", "bfloat16"), "fma.f32"),
        ({"cuda", "sm_70", "sm_80", "tf32"}, ("float16", "float32"), "wmma.tf32"),
    ],
)
def test_the_instruction_suits_the_operands_and_the_hardware(features, operands, name):
    assert best_multiply(features, tuple(map(DataType, operands)), DataType("float32")).name == name


def test_a_narrow_tile_has_sums_enough_for_a_slow_instruction():
    hardware = Hardware(frozenset({"cpu", "AVX512F", "AVX512BF16"}), 64, 32, 1 << 20)
    instruction = narrow_multiply(hardware.features, DataType("float32"))
    assert choose_tile(hardware, instruction, 1200, 16, False).rows == 2 * instruction.latency


def test_narrow_weights_reach_a_gpu_as_they_are_stored():
    module = lowered(CASES["brain_floats"].function(), "cuda -arch=sm_80").module
    (call,) = (b.value for b in module["main"].body.bindings() if "call_tir" in str(b.value))
    assert {arg.ty.dtype for arg in call.args[1].fields} - {"int64"} == {"bfloat16"}
    assert np.prod(call.args[1].fields[1].ty.dims) == 40 * 72
