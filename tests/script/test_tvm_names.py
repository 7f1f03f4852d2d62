"""TVM's module paths, constructors and test helpers."""

import copy
import pickle
import subprocess
import sys
from functools import reduce
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

import tvmscript
import tvmscript.testing
from tvmscript import aliases, ir, left_out, relax, tirx
from tvmscript.script import relax as R


@pytest.mark.parametrize("path", sorted(aliases._ALIASES))
def test_every_alias_imports(path):
    if path.endswith(".torch"):
        pytest.importorskip("torch")
    assert import_module(f"tvmscript.{path}") is reduce(getattr, path.split("."), tvmscript)


@pytest.mark.parametrize(
    "path, name, meaning",
    [
        ("script.parser.relax", "Tensor", R.Tensor),
        ("relax.op", "add", R.add),
        ("relax.op.nn", "conv2d", R.nn.conv2d),
        ("relax.op.unary", "exp", R.exp),
        ("relax.distributed", "DeviceMesh", ir.DeviceMesh),
        ("relax.expr", "Var", ir.Var),
        ("tirx.function", "PrimFunc", ir.PrimFunc),
        ("tirx.access", "load", tvmscript.tir.access.load),
        ("ir.base", "assert_structural_equal", ir.assert_structural_equal),
        ("error", "ScriptError", tvmscript.ScriptError),
    ],
)
def test_an_alias_is_no_second_copy(path, name, meaning):
    assert getattr(import_module(f"tvmscript.{path}"), name) is meaning


@pytest.mark.parametrize(
    "code",
    [
        "import tvmscript.relax.frontend.tflite",
        "from tvmscript.s_tir import meta_schedule",
        "tvmscript.rpc",
        "from tvmscript.tirx.transform import StorageRewrite; StorageRewrite()",
        "from tvmscript.tirx.layout import Axis; Axis.laneid(1)",
        "from tvmscript.script.printer.doc import IdDoc\nclass Mine(IdDoc): pass",
        "from tvmscript.s_tir.tensor_intrin.x86 import VNNI_DOT_16x4_INTRIN as name; name[0]",
        "import tvmscript.relax.backend.cuda.cublas as cublas; cublas.partition_for_cublas(None)",
        "from tvmscript.runtime.script_printer import _script; _script(None)",
        "tvmscript.sym.Analyzer().int_set",
        "relax.analysis.has_reshape_pattern(None)",
        "from tvmscript import topi; topi.nn.bitserial_dense(1)",
    ],
)
def test_what_is_left_out_says_so(code):
    with pytest.raises((ImportError, AttributeError, NotImplementedError), match="leaves out"):
        exec(code)


def test_each_refusal_can_be_reached():
    for path in left_out.REFUSED:
        if path.startswith("importers.torch") and not find_spec("torch"):
            continue
        module, _, name = f"tvmscript.{path}".rpartition(".")
        assert isinstance(getattr(__import__(module, fromlist=[name]), name), aliases.Refusal), path


def test_only_the_front_end_loads():
    heavy = ["numpy", "pytest", "tvmscript.analysis", "tvmscript.transform", "tvmscript.backend"]
    heavy += ["tvm_ffi", "tvmscript.left_out", "tvmscript.script.ir_builder"]
    heavy += ["shutil", "tvmscript.runtime.files", "tvmscript.runtime.resources"]
    heavy += ["tvmscript.tir.vendors"]
    code = f"import sys, tvmscript; print(sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_importing_spares_the_collector_and_leaves_it_as_it_was():
    state = "print(gc.isenabled(), gc.get_freeze_count() > 0)"
    young = "assert gc.get_freeze_count() or len(gc.get_objects(0) + gc.get_objects(1)) < 1000"
    for before in "pass", "gc.disable()", "gc.freeze()":
        code = f"import gc; {before}; {state}; import tvmscript; {state}; {young}"
        first, second = subprocess.check_output([sys.executable, "-c", code]).splitlines()
        assert first == second


def test_constructors():
    n = tirx.Var("n", "int64")
    x = relax.Var("x", R.Tensor((n, 2), "float32"))
    ir.assert_structural_equal(relax.Call("relax.add", [x, x], None, None), relax.op.add(x, x))
    half = tirx.const(0.5)
    ir.assert_structural_equal(ir.Call("tirx.exp", [half], ret_ty="float32"), tirx.exp(half))
    ir.assert_structural_equal(tirx.max(n, 1), tirx.Max(n, tirx.IntImm("int64", 1)))
    ir.assert_structural_equal(ir.Range(2, 5), ir.Range.from_min_extent(2, 3))
    axis = tirx.IterVar((0, n), "i", tirx.IterVar.DataPar)
    assert isinstance(axis, tirx.IterVar) and isinstance(axis.dom, ir.Range)
    assert axis.var.dtype == "int64"
    assert tirx.AssertStmt("ValueError", n > 0).error_kind.value == "ValueError"
    assert relax.get_shape_of(x) is x.ty.shape
    assert relax.op.sum(x, 1).attrs.get_int_tuple("axis") == (1,)
    with pytest.raises(IndexError):
        relax.Var("t", relax.TupleType([x.ty]))[1]


def test_blocks_and_scopes():
    x, bb = relax.Var("x", R.Tensor((2,), "float32")), relax.BlockBuilder()
    bb.begin_scope([x])
    bb._begin_binding_block()
    outer = bb.emit(-x)
    bb._begin_dataflow_block()
    bb.emit_output(bb.emit(-outer))
    inner, rest = bb._end_block(), bb._end_block()
    bb.end_scope()
    assert [type(each.var) for each in inner.bindings] == [relax.DataflowVar, relax.Var]
    assert type(inner) is relax.DataflowBlock and rest.bindings[0].var is outer


def test_finalize_gives_public_functions_their_symbols():
    private, other = (tirx.PrimFunc([], tirx.Evaluate(value)) for value in (1, 2))
    bb = relax.BlockBuilder(tvmscript.IRModule({"f": private}))
    callees = [bb.add_func(private, "g"), bb.add_func(other.with_attr("global_symbol", "f"), "h")]
    with bb.function("main", []):
        bb.emit_func_output(callees)
    mod = bb.finalize()
    assert [callee.name_hint for callee in mod["main"].body.body] == ["f1", "f"]
    assert mod["f1"] is private and len(mod) == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_copies(duplicate):
    n = deep = tirx.Var("n", "int64")
    for _ in range(5000):
        deep = tirx.Add(deep, n)
    function = relax.Function([n], relax.Tuple([deep, relax.const([1.5])]))
    var, mod = duplicate((n, tvmscript.IRModule({"f": function}, {"a": [1]})))
    ir.assert_structural_equal(mod["f"], function)
    assert mod["f"].params[0] is var and var is not n and mod.attrs == {"a": (1,)}


size = tvmscript.testing.parameter(1, 2)
number, square = tvmscript.testing.parameters((2, 4), (3, 9))


@tvmscript.testing.fixture
def zeros(size):
    return np.zeros(size)


def test_fixtures(zeros, size, number, square):
    assert len(zeros) == size and number**2 == square
    with pytest.raises(AssertionError, match="shape"):
        tvmscript.testing.assert_allclose(zeros, 0)


class TestInAClass:
    low, high = tvmscript.testing.parameters((1, 2), (3, 4))

    def test_parameters(self, low, high):
        assert high == low + 1


def test_an_array_keeps_its_dtype():
    assert relax.const(np.array([1 << 40])).ty.dtype == "int64"
