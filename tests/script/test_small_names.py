"""The small parts of TVM's interface that whole files depend on."""

import json

import numpy as np
import pytest
import tvm_ffi

import tvmscript
import tvmscript.testing
from tvmscript import ir, relax, s_tir, sym, te, tirx
from tvmscript.script import ir as I
from tvmscript.script import relax as R
from tvmscript.script import tirx as T
from tvmscript.target import Target

n, m = tirx.Var("n", "int32"), tirx.Var("m", "int32")
WEIGHT = relax.const(np.arange(4, dtype="float32"))


@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm")]})

    @T.prim_func
    def double(a: T.handle, B: T.Buffer((4,))):
        size = T.int32()
        A = T.match_buffer(a, (size,))
        for i in T.thread_binding(4, "threadIdx.x", annotations={"k": [1, "x"]}):
            with T.sblock("b"):
                v = T.axis.spatial(4, i)
                B[v] = T.max(A[v] * 2.0, T.float32("-inf"))

    @R.function
    def main(x: R.Tensor(("rows", 4), "float32")):
        with R.dataflow():
            y = R.astype(R.add(x, WEIGHT), "int8")
            R.output(y)
        return y, R.shape([1]), R.dtype("int8"), Module.double


def test_the_current_target():
    assert Target.current() is None
    with Target("cuda") as outer:
        with Target.from_device("cpu"):
            assert Target.current().kind.name == "llvm"
        assert Target.current() is outer
        assert tvmscript.backend.targets.resolve_target(None)[0] == "cuda"
    with pytest.raises(ValueError, match="no target"):
        Target.current(allow_none=False)


@pytest.mark.parametrize("value", [Module, n + m * 2, Module["double"].body, [n, {"k": n}]])
def test_json(value):
    again = ir.load_json(ir.save_json(value))
    ir.assert_structural_equal(again, value, map_free_vars=True)
    assert repr(again) == repr(tuple(value) if type(value) is list else value)


@pytest.mark.parametrize(
    "change",
    [
        {"tvmscript_nodes": 2},
        {"root": {"node": 99}},
        {"nodes": [["eval", {}]]},
        {"nodes": [["Add", {"a": "x"}]]},
        {"root": {"tensor": [[3], "int8", "AA=="]}},
    ],
)
def test_damaged_json(change):
    with pytest.raises(ir.IRError, match="cannot load"):
        ir.load_json(json.dumps(json.loads(ir.save_json(n + 1)) | change))


def test_tvm_ffi_compares_nodes():
    assert tvm_ffi.structural_equal([n + 1, Module], [n + 1, Module.clone()])
    assert not tvm_ffi.structural_equal(n + 1, m + 1)
    assert tvm_ffi.structural_equal(n + 1, m + 1, map_free_vars=True)
    assert tvm_ffi.structural_hash(n + 1) == tvm_ffi.structural_hash(n + 1)
    assert tvm_ffi.structural_hash(n + 1) != tvm_ffi.structural_hash(n + 2)
    held = tvmscript.runtime.convert(lambda *values: values)(n, [Module])
    assert held[0] is n and held[1][0] is Module


def test_names_and_keywords():
    assert tirx.IntImm(dtype="int16", value=3) is tirx.IntImm("int16", 3)
    assert (
        tirx.Cast(dtype="float16", value=tirx.FloatImm(dtype="float32", value=1)).dtype.bits == 16
    )
    assert [each.__name__ for each in (T.exp, T.floordiv, te.abs)] == ["exp", "floordiv", "abs"]
    assert (Module["main"].__name__, Module.__name__) == ("main", "Module")
    assert ir.prim.expr_deep_equal(n + 1, n + 1) and not ir.prim.expr_deep_equal(n, m)
    assert [each.value for each in T.meta_var([1, 2])] == [1, 2]
    assert tvmscript.runtime.DataType("uint8").type_code == tvmscript.DataTypeCode.UINT
    assert tvmscript.__version__[0].isdigit()
    assert isinstance(relax.expr.make_shape([1, 2]), relax.ShapeExpr)
    assert isinstance(Module["main"].params, ir.Array) and isinstance(Module.attrs, ir.Map)


def test_setting_a_tensor():
    tensor = tvmscript.runtime.empty((2,), "int32")
    tensor[:] = np.array([1, 2], "int32")
    assert tensor.numpy().tolist() == [1, 2]
    with pytest.raises(ValueError, match="whole"):
        tensor[0] = 1


def test_an_operators_attributes():
    add, x = ir.Op.get("relax.add"), relax.Var("x", R.Tensor((2,), "float32"))
    assert add.get_attr("FPurity") and not ir.Op.get("relax.print").get_attr("FPurity")
    bb = relax.BlockBuilder()
    with bb.function("main", [x]):
        bb.emit_func_output(add.get_attr("FLegalize")(bb, x + x))
    assert "R.call_tir(cls.add" in bb.get().script()
    add.set_attr("Note", 1)
    with pytest.raises(ValueError, match="level"):
        add.set_attr("Note", 2)
    assert add.get_attr("Note") == 1
    add.reset_attr("Note")
    assert not add.has_attr("Note")
    with pytest.raises(ValueError, match="cannot be set"):
        add.set_attr("FPurity", False)


def test_the_analyzer():
    analyzer = sym.Analyzer()
    assert analyzer.const_int_bound(n).max_value == 2**31 - 1
    analyzer.bind(n, ir.Range(2, 6))
    bound = analyzer.const_int_bound(n * 2 + m % 3)
    assert (bound.min_value, bound.max_value) == (4, 12)
    with analyzer.constraint_scope(m > 7):
        assert analyzer.can_prove(m > n, sym.ProofStrength.SYMBOLIC_BOUND)
    assert not analyzer.can_prove(m > n)
    analyzer.bind(m, 8)
    assert analyzer.rewrite_simplify((m * 4 + n) // 8).value == 4
    tvmscript.testing.check_bool_expr_is_true(n * n >= 4, {n: ir.Range(0, 5)}, n > 1)
    with pytest.raises(AssertionError):
        tvmscript.testing.check_bool_expr_is_true(n * n >= 4, {n: ir.Range(0, 5)})


def test_places_in_a_buffer():
    A = tirx.decl_buffer((8, 16), "float16", "A", elem_offset=4)
    assert (A.elem_offset_of([1, 2]).value, A.byte_offset_of([1, 2], inner=False).value) == (18, 44)
    pointer = A.access_ptr(tirx.BufferAccessKind.WRITE, content_lanes=4, offset=8)
    assert pointer.script() == 'T.tvm_access_ptr(T.type_annotation("float16x4"), A.data, 3, 30, 2)'


def test_a_match_gives_a_pointer_its_place():
    @T.prim_func
    def given(a: T.handle):
        data = T.handle("float32")
        A = T.match_buffer(a, (4,), data=data)
        B = T.decl_buffer((2,), "float32", data, None, 2, None, "global")
        B[0] = A[0]

    assert "T.decl_buffer((2,), data=A.data, elem_offset=2)" in given.script()


def test_renewed_definitions():
    old = Module["double"]
    new = s_tir.renew_defs(old)
    ir.assert_structural_equal(new, old)
    assert (
        new.params[0] is not old.params[0] and new.params[0].shape[0] is not old.params[0].shape[0]
    )
    assert not s_tir.analysis.is_pure_function(old)


def test_the_builder_is_lenient():
    x, bb = relax.Var("x", R.Tensor((2,), "float32")), relax.BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            nested = relax.op.exp(x + x)
            bb.normalize(nested)
            assert nested.ty == x.ty
            inner = bb.emit(-x)
            outer = bb.emit_output(inner)
        bb.emit_func_output(inner)
    assert bb.get()["main"].body.body is outer


def test_proxies_are_types():
    from tvmscript.script.parser.relax.entry import TensorProxy, TypeProxy

    ty = TensorProxy((2,), "int8")
    assert isinstance(ty, TensorProxy) and isinstance(ty, TypeProxy)
    assert ty.as_ty() == R.Tensor((2,), "int8")


def test_analyses_of_statements():
    loop = Module["double"].body.block.body
    A, B = Module["double"].params
    assert [each.name for each in tirx.analysis.undefined_vars(loop, [A])] == ["B"]
    reads, writes = s_tir.analysis.get_sblock_read_write_region(loop.body.block, {})
    assert reads[0].buffer is A and writes[0].buffer is B


def test_json_cannot_put_text_in_the_place_of_a_number():
    text = ir.save_json(tirx.decl_buffer((4,), offset_factor=7))
    with pytest.raises(ir.IRError, match="offset_factor of a BufferType cannot be 'exit'"):
        ir.load_json(text.replace('"offset_factor": 7', '"offset_factor": "exit"'))


def test_index_maps():
    tiles = tirx.IndexMap.from_func(lambda i: [i // 4, i % 4])
    assert tiles.map_indices([6]) == [1, 2] and tiles.map_shape([14]) == [4, 4]
    assert tiles.inverse([16]).is_equivalent_to(tirx.IndexMap.from_func(lambda a, b: b + 4 * a))
    assert not tiles.is_equivalent_to(tirx.IndexMap.from_func(lambda i: [i % 4, i // 4]))
    assert repr(tiles.non_surjective_inverse([14])[1]) == "axis0 == 3 and 2 <= axis1"
    moved = tiles.map_tensor(tvmscript.runtime.tensor(arr=np.arange(1, 7))).numpy()
    assert moved.tolist() == [[1, 2, 3, 4], [5, 6, 0, 0]]
    with pytest.raises(ir.IRError, match="no inverse where"):
        tiles.inverse([14])
    with pytest.raises(ir.IRError, match="not provably one to one"):
        tirx.IndexMap.from_func(lambda i: [i // 4]).inverse([16])


def test_a_use_of_an_address_is_an_access_of_its_own_kind():
    @T.prim_func(s_tir=True)
    def func(A: T.Buffer(4), B: T.Buffer(4), C: T.Buffer(4)):
        with T.sblock("root"):
            B[0] = A[1]
            T.call_extern("int32", "fill", C.data)

    regions = s_tir.analysis.get_sblock_access_region(func.body.block, {})
    assert [[each.buffer.name for each in kind] for kind in regions] == [["A"], ["B"], ["C"]]


def test_a_vector_index_needs_no_ramp_around_it():
    data, at = tirx.decl_buffer((8,)), tirx.Ramp(0, 2, 4)
    assert data.vstore([at], data.vload([at])).indices == (at,)


def test_a_size_that_the_body_declares_is_not_the_one_around_the_function():
    @R.function
    def zeros(x: R.Tensor(["n"], "float32")):
        n = T.int64()
        return R.zeros([n], "int8")

    assert zeros.ret_ty.shape[0] is zeros.params[0].ty.shape[0] is not n


def test_a_sequence_inside_another_is_spliced_in():
    one, two, three = map(tirx.Evaluate, (1, 2, 3))
    assert tirx.SeqStmt([one, tirx.SeqStmt([two, three])]).seq == (one, two, three)


def test_the_attributes_of_a_compute_annotate_its_block():
    x = te.placeholder((4,))
    y = te.compute((6,), lambda i: te.pad(x, [1], [1])[i], attrs={"schedule_rule": "mine"})
    text = te.create_prim_func([x, y]).script()
    assert text.count("sblock_attr") == 1 and '{"schedule_rule": "mine"}' in text


def test_an_axis_of_one_element_keeps_its_index_unless_it_is_stretched():
    row, rows = te.placeholder((1, 4), name="row"), te.placeholder((3, 4), name="rows")
    assert "row[v_i0, v_i1]" in te.create_prim_func([row, row + 1.0]).script()
    assert "row[0, v_i1]" in te.create_prim_func([row, rows, row + rows]).script()


def test_an_instrument_may_call_the_methods_that_it_inherits():
    class Counting(tvmscript.instrument.PassInstrument):
        names = ()

        def should_run(self, mod, info):
            self.names += (info.name,)
            return super().should_run(mod, info)

    with tvmscript.transform.PassContext(instruments=[counting := Counting()]):
        relax.transform.Normalize()(Module)
    assert counting.names == ("Normalize",)
