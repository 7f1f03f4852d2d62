"""Whatever is built of TIR's nodes prints as Python, and parses back equal."""

import ast
import math
import random
import re

import pytest

from tvmscript import IRModule
from tvmscript.ir import assert_structural_equal, prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferType
from tvmscript.ir.core import GlobalVar, Var
from tvmscript.ir.dtype import SMALL_FLOATS, DataType
from tvmscript.ir.tir import ForKind
from tvmscript.script import from_source
from tvmscript.script import tir as T
from tvmscript.tir.access import new_buffer
from tvmscript.tir.builder import Builder
from tvmscript.tir.intrinsics import INTRINSICS

NAMES = ["i", "i", "for", "T", "range", "1st", "a/b:c", "\ufb01", "", "_", "Module", "len", "float"]
INTEGERS, FLOATS = ["int32", "int64", "uint8", "uint64"], ["float16", "float32", "float64"]


def survives(node):
    text = node.script()
    ast.parse(text)
    again = from_source(text)
    assert_structural_equal(again, node)
    assert again.script() == text
    return text


class Generator:
    """Random functions, made with the constructors that fold nothing."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.builder = Builder()
        self.scalars = [Var(self.pick(NAMES), dtype) for dtype in (*INTEGERS, *FLOATS)]
        sizes = [Var(self.pick(NAMES), dtype) for dtype in ("int32", "int64")]
        self.buffers = [
            new_buffer(self.pick(NAMES), shape, self.pick(INTEGERS + FLOATS))
            for shape in ([sizes[0], sizes[1]], [sizes[1] * 2], [self.scalars[0], sizes[0] + 1], [])
        ]
        self.params = self.random.sample(self.scalars + self.buffers, 11)
        self.scalars += sizes

    def value(self, dtype, depth=2):
        dtype = DataType(dtype)
        kind = self.random.randrange(8 if depth else 2)

        def part(of=dtype):
            return self.value(of, depth - 1)

        if kind == 0:
            odd = [0.0, -0.0, 1.0, 0.1, math.inf, math.nan] if dtype.is_float else dtype.limits
            return scalars.constant(self.pick([0, 1, 2, *odd]), dtype)
        if kind == 1:
            return self.pick([var for var in self.scalars if var.dtype == dtype])
        if kind == 2:
            return prim.Cast(dtype, self.element(depth - 1))
        if kind == 3:
            return prim.Select(self.condition(depth - 1), part(), part())
        if kind == 4:
            name = self.pick(["exp", "floor", "fabs", "pow", "if_then_else", "prefetch"])
            first = {"pow": [part()], "if_then_else": [self.condition(0), part()]}.get(name, [])
            return prim.intrinsic(name, dtype, *first, part())
        kinds = [prim.Add, prim.Sub, prim.Mul, prim.Div, prim.Min, prim.Max]
        if not dtype.is_float:
            kinds += [prim.FloorDiv, prim.FloorMod, prim.Mod, prim.LShift, prim.BitwiseXor]
        return self.pick(kinds)(part(), part())

    def condition(self, depth):
        dtype = self.pick(INTEGERS + FLOATS)
        test = self.pick([prim.LT, prim.EQ, prim.GE])(*(self.value(dtype, depth) for _ in "ab"))
        return self.pick([test, prim.Not(test), prim.And(test, scalars.TRUE), prim.EQ(test, test)])

    def element(self, depth):
        buffer = self.pick(self.buffers)
        return buffer[tuple(self.value(self.pick(INTEGERS[:2]), depth) for _ in buffer.shape)]

    def body(self, depth):
        outer = list(self.scalars), list(self.buffers)
        self.builder.begin()
        for _ in range(self.random.randrange(1, 4)):
            self.statement(depth)
        self.scalars, self.buffers = outer
        return self.builder.end()

    def statement(self, depth):
        b, name, dtype = self.builder, self.pick(NAMES), self.pick(INTEGERS + FLOATS)
        kind = self.random.randrange(10 if depth else 6)
        if kind == 0:
            self.scalars.append(b.bind(name, self.value(dtype)))
        elif kind == 1:
            self.buffers.append(b.variable(name, self.value(dtype)).buffer)
        elif kind == 2:
            self.buffers.append(
                b.allocate(name, [self.pick([1, 3])], dtype, self.pick(["local", "x"]))
            )
        elif kind == 3:
            ty = BufferType([self.value("int64", 1)], dtype, offset_factor=self.pick([1, 4]))
            b.emit(tir.DeclBuffer(view := Buffer(name, ty), self.pick(self.buffers).data))
            self.buffers.append(view)
        elif kind == 4:
            lanes = prim.Ramp(self.value(self.pick(INTEGERS[:2]), 1), self.pick([1, 2, -1]), 4)
            target = self.buffers[1]
            b.store(target[lanes], self.pick([target[lanes], self.value(target.dtype)]))
        elif kind == 5:
            b.store(self.element(1), self.value(dtype))
        elif kind == 6:
            b.emit(tir.IfThenElse(self.condition(1), self.body(depth - 1), self.body(depth - 1)))
        elif kind == 7:
            b.emit(tir.AttrStmt(self.pick([0, "s"]), name, self.value(dtype), self.body(depth - 1)))
        else:
            var = Var(name, self.pick(INTEGERS[:2]))
            start, extent = self.pick([0, self.value(var.dtype, 1)]), self.value(var.dtype, 1)
            self.scalars.append(var)
            body = self.body(depth - 1)
            self.scalars.pop()
            b.emit(tir.For(var, start, extent, self.pick(list(ForKind)[:4]), body))

    def function(self):
        return tir.PrimFunc(self.params, self.body(2))


@pytest.mark.parametrize("seed", range(150))
def test_random_functions_survive(seed):
    survives(Generator(seed).function())


@pytest.mark.parametrize("name", INTRINSICS)
def test_every_intrinsic_keeps_its_spelling(name):
    x, h, buffer = Var("x", "float32"), Var("h", "handle"), new_buffer("A", [4], "float32")
    samples = {"dtype": "int32", "ptype": "int8", "element": "int8", "obj": buffer, "data": h}
    samples |= {"cond": x > 0, "dim_num": 1}
    row = INTRINSICS[name]
    required = [
        key for key, default in row.attributes.items() if not isinstance(default, int | str)
    ]
    call = getattr(T, name)(
        *(samples.get(key, x) for key in row.parameters), **dict.fromkeys(required, 1)
    )
    assert f"    T.{name}(" in survives(tir.PrimFunc([x, h, buffer], tir.Evaluate(call)))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, "int8", "bfloat16", *SMALL_FLOATS])
def test_the_ends_of_every_dtype_survive(dtype):
    ends = [T.min_value(dtype), T.max_value(dtype)]
    survives(tir.PrimFunc([], tir.SeqStmt([tir.Return(end) for end in ends])))
    if DataType(dtype).is_float:
        import ml_dtypes

        known = ml_dtypes.finfo(DataType(dtype).numpy())
        assert [end.value for end in ends] == [float(known.min), float(known.max)]


def test_functions_call_one_another():
    n = Var("n", "int64")
    callee = tir.PrimFunc([n], tir.Return(n), n.ty)
    calls = [prim.PrimCall(dtype, GlobalVar("a b"), [T.int64(1)]) for dtype in ("int64", "void")]
    caller = tir.PrimFunc([], tir.SeqStmt([tir.Evaluate(call) for call in calls]))
    assert "Module.a_b(T.int64(1))" in survives(IRModule({"a b": callee, "main": caller}))


def test_blocks_without_a_root_stay_so():
    builder, out = Builder(), new_buffer("out", [4], "int32")
    with builder.loop(4) as i:
        builder.open_block("b")
        builder.store(out[i], 1)
    assert "add_root=False" in survives(tir.PrimFunc([out], builder.finish()))


def test_a_lone_statement_declares_what_it_uses():
    builder, out, n = Builder(), new_buffer("out", [4], "int32"), Var("n", "int32")
    for stop in (2, 3):
        with builder.loop(stop):
            builder.store(out[n], 0)
    assert builder.finish().script().splitlines()[:3] == [
        'out = T.Buffer((4,), "int32")',
        "n = T.int32()",
        "for i in range(T.int64(2)):",
    ]


@pytest.mark.parametrize(
    ("old", "new", "underlined"),
    [
        ("+ 1", "+ 2", "1"),
        ("T.reads(A[0])", "T.reads(A[3])", "0"),
        ("range(4)", "range(5)", "4"),
        ("T.clz", "T.popcount", "T.clz(v)"),
    ],
)
def test_a_difference_is_underlined(old, new, underlined):
    text = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((8,), "int32")):
    for i in range(4):
        with T.sblock():
            v = T.axis.spatial(8, i)
            T.reads(A[0])
            A[v] = T.clz(v) + 1
"""
    with pytest.raises(ValueError, match="not structurally equal") as caught:
        assert_structural_equal(from_source(text), from_source(text.replace(old, new)))
    line, carets = re.search(r"(.*)\n( *\^+)", str(caught.value)).groups()
    assert old in line
    assert line[carets.index("^") : len(carets)] == underlined
