"""Tensor-core and vendors' intrinsics: opaque calls that round-trip and never run."""

import numpy as np
import pytest
from commands import function

import tvmscript
from tvmscript import tools
from tvmscript.ir import IRError, ScriptError, structural_equal
from tvmscript.script import from_source
from tvmscript.tir.old_intrinsics import OLD
from tvmscript.tir.vendors import NAMED

PRODUCT = '"m16n8k16", "row", "col", "fp16", "fp16", "fp16", A.data, 0, A.data, 0, A.data, 0, False'


def kernel(*body, dialect=None):
    params = 'A: T.Buffer((32,), "float16")'
    return from_source(function(*body, params=params, decorator="@T.prim_func"), dialect=dialect)


def assert_round_trips(read):
    assert structural_equal(read, from_source(read.script()))
    assert structural_equal(read, from_source(tools.roundtrip(read, "0.25")))


@pytest.mark.parametrize("name", OLD)
def test_an_old_intrinsic_is_one_operator_under_all_its_names(name):
    row, later = OLD[name]
    args = ", ".join('"float16"' if each == "dtype" else "1" for each in row.parameters)
    read = kernel(f"T.{name}({args})")
    assert_round_trips(read)
    for release in (25, 26, 27):
        if release in later:
            text = read.script(dialect=f"0.{release}")
            assert f"T.{later[release]}(" in text and structural_equal(read, from_source(text))
        else:
            with pytest.raises(IRError, match=f"TVM 0.{release} cannot express T.{name}"):
                read.script(dialect=f"0.{release}")


def test_the_dtype_comes_first_or_by_keyword_or_not_at_all():
    first = kernel(f'T.ptx_mma("float16", {PRODUCT}, "xor")')
    assert structural_equal(first, kernel(f'T.ptx_mma({PRODUCT}, operator="xor", dtype="float16")'))
    assert kernel(f"T.ptx_legacy.mma({PRODUCT})").body.value.dtype == "void"
    with pytest.raises(ScriptError, match="argument-count"):
        kernel('T.mma_fill(8, dtype="float16")')


def test_every_named_instruction_round_trips_and_is_written_only_for_its_releases():
    for name, row in NAMED.items():
        args = '"int8", "int8"' if "_named_by" in repr(row.result) else "A[0], A[1]"
        line = f"T.{name}" if name == "ptx.SINK" else f"T.{name}({args})"
        read = kernel(line)
        assert structural_equal(read, from_source(read.script()))
        for release in (25, 26, 27):
            if release in row.releases:
                assert line in read.script(dialect=f"0.{release}")
            else:
                with pytest.raises(IRError, match="cannot express"):
                    read.script(dialect=f"0.{release}")


@pytest.mark.parametrize(
    "line",
    [
        "T.ptx.ld.global_.f16(A[0], T.ptx.addr(A.data, 4), pred=A[1] > T.float16(0.0))",
        'T.ptx["ld.shared::cta.b16"](A[0], A.data)',
        'T.ptx.ld(A[0], A.data, "", "global", "b16", "")',
        "T.ptx.mov.b32(T.ptx.SINK, A[0], 3)",
    ],
)
def test_an_instruction_of_0_27_is_kept_as_written(line):
    read = kernel(line)
    assert line in read.script(dialect="0.27")
    assert_round_trips(read)
    with pytest.raises(IRError, match="26 cannot express"):
        read.script(dialect="0.26")


def test_one_name_is_another_call_in_another_release():
    line = 'T.ptx.fence("sc", "gpu", "")'
    old, new = kernel(line, dialect="0.26"), kernel(line, dialect="0.27")
    assert not structural_equal(old, new)
    assert line in old.script(dialect="0.26")
    assert_round_trips(old)


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        ("T.cuda.warp_sum(A[0])", "float16"),
        ("T.cuda.atomic_add(A.data, value=A[0])", "float16"),
        ('T.cuda.func_call("f", A[0], source_code="a\\nb", return_type="int8")', "int8"),
        ('T.ptx.ld(A.data, "float32", "f32", space="shared")', "float32"),
        ('T.ptx.fetch_register(64, "clock64")', "int64"),
    ],
)
def test_the_type_of_a_result(call, dtype):
    read = kernel(call)
    assert read.body.value.dtype == dtype
    assert_round_trips(read)


def test_a_misspelled_name_is_an_error():
    with pytest.raises(ScriptError, match=r"did you mean T\.cuda\.cta_sync"):
        kernel("T.cuda.cta_snyc()")
    with pytest.raises(ScriptError, match=r"there is no T\.ptx\.mbarrier\.int"):
        kernel("T.ptx.mbarrier.int(A.data, 1)", dialect="0.25")


@pytest.mark.parametrize("target", ["numpy", "c"])
@pytest.mark.parametrize("line", ['T.mma_fill("float16", 8, A.data, 0)', "T.cuda.cta_sync()"])
def test_running_one_is_refused_by_name(line, target):
    with pytest.raises(IRError, match=r"T\.(mma_fill|cuda\.cta_sync)") as caught:
        tvmscript.compile(kernel(line), target)(np.zeros(32, "float16"))
    assert caught.value.code == "unsupported"
