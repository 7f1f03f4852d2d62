"""The text of a symbolic type is reused while its variables keep their names."""

from unittest import mock

from tvmscript import relax, tir
from tvmscript.ir import assert_structural_equal
from tvmscript.printer import types
from tvmscript.script import from_source


def module(length):
    y = x = relax.Var("x", relax.TensorType((tir.Var("n", "int64"),), "float32"))
    bb = relax.BlockBuilder()
    with bb.function("main", [x]):
        for _ in range(length):
            y = bb.emit(y)
        bb.emit_func_output(y)
    return bb.get()


def test_a_shared_type_is_written_once():
    counts = []
    for length in (2, 20):
        with mock.patch.object(types, "dimensions", wraps=types.dimensions) as spy:
            module(length).script()
        counts.append(spy.call_count)
    assert 0 < counts[0] == counts[1]


def test_a_type_is_written_again_where_its_variable_has_another_name():
    ty = relax.TensorType((tir.Var("n", "int64"),), "float32")
    bb = relax.BlockBuilder()
    for name in ("x", "n"):
        x = relax.Var(name, relax.TensorType(ndim=1))
        with bb.function(f"of_{name}", [x]):
            bb.emit_func_output(bb.emit(bb.match_cast(x, ty)))
    text = bb.get().script()
    assert "R.Tensor((n,)" in text and "R.Tensor((n_1,)" in text
    assert_structural_equal(from_source(text), bb.get())
