"""What a PrimFunc means, one element at a time in Python's own numbers.

It shares nothing with the targets but the classes of the nodes, and knows only what the generated
PrimFuncs use.
"""

import math
import operator

import numpy as np
from numpy.lib.stride_tricks import as_strided


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


BINARY = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Min": min, "Max": max,
    "FloorDiv": operator.floordiv, "FloorMod": operator.mod, "Div": truncated,
    "Mod": lambda a, b: a - b * truncated(a, b), "RShift": operator.rshift,
    "BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor,
    "LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge,
    "EQ": operator.eq, "NE": operator.ne,
}  # fmt: skip
CALLS = {name: getattr(math, name) for name in ("tanh", "sin", "cos", "erf", "fabs", "floor")}
CALLS["sigmoid"] = lambda x: (1 + math.tanh(x / 2)) / 2


def as_dtype(value, dtype):
    if dtype == "bool":
        return bool(value)
    if dtype.startswith("float"):
        return float(np.dtype(dtype).type(value))
    info = np.iinfo(str(dtype))
    return (int(value) - info.min) % (1 << info.bits) + info.min


class Oracle:
    """Runs `function` on `arrays`. A packed function is taken to copy one tensor into another."""

    def __init__(self, function, arrays):
        self.values = dict(zip(function.params, arrays))
        for buffer, array in zip(function.params, arrays):
            pairs = zip(buffer.shape, array.shape)
            self.values |= {dim: n for dim, n in pairs if type(dim).__name__ == "Var"}
        self.run(function.body)

    def place(self, access):
        array, indices = self.values[access.buffer], tuple(map(self.value, access.indices))
        assert all(0 <= index < n for index, n in zip(indices, array.shape))
        return array, indices

    def value(self, expr):
        kind = type(expr).__name__
        if kind == "Var":
            return self.values[expr]
        if kind == "BufferLoad":
            array, indices = self.place(expr)
            return array[indices].item()
        if kind == "And":
            return self.value(expr.a) and self.value(expr.b)
        if kind == "Or":
            return self.value(expr.a) or self.value(expr.b)
        if kind == "Not":
            return not self.value(expr.a)
        if kind == "Select":
            return self.value(expr.true_value if self.value(expr.condition) else expr.false_value)
        if kind in BINARY:
            return as_dtype(BINARY[kind](self.value(expr.a), self.value(expr.b)), expr.dtype)
        if kind == "PrimCall":
            return self.call(expr.op.name.removeprefix("tirx."), expr)
        return as_dtype(self.value(expr.value) if kind == "Cast" else expr.value, expr.dtype)

    def call(self, name, call):
        if name == "if_then_else":
            return self.value(call.args[1 if self.value(call.args[0]) else 2])
        if name == "call_packed":
            source, target = (self.values[tensor.args[0].args[0]] for tensor in call.args[1:])
            target[...] = source
            return 0
        return as_dtype(CALLS[name](self.value(call.args[0])), call.dtype)

    def allocate(self, buffer):
        self.values[buffer] = np.zeros([*map(self.value, buffer.shape)], str(buffer.dtype))

    def run(self, stmt):
        kind = type(stmt).__name__
        if kind == "SeqStmt":
            for part in stmt.seq:
                self.run(part)
        elif kind == "BufferStore":
            array, indices = self.place(stmt)
            array[indices] = self.value(stmt.value)
        elif kind == "For":
            self.loop(stmt)
        elif kind == "SBlockRealize":
            self.block(stmt)
        elif kind == "While":
            while self.value(stmt.condition):
                self.run(stmt.body)
        elif kind == "IfThenElse":
            self.run(stmt.then_case if self.value(stmt.condition) else stmt.else_case)
        elif kind == "Bind":
            self.values[stmt.var] = self.value(stmt.value)
        elif kind == "AllocBuffer":
            self.allocate(stmt.buffer)
        elif kind == "DeclBuffer":
            view, memory = stmt.buffer, self.values[stmt.data.args[0]]
            strides = [self.value(stride) * memory.itemsize for stride in view.strides]
            self.values[view] = as_strided(memory, [*map(self.value, view.shape)], strides)
        elif kind == "AssertStmt":
            assert self.value(stmt.condition)
        else:
            self.value(stmt.value)

    def loop(self, loop):
        """A reduction's one loop is the innermost, and its init runs even if that is empty."""
        if getattr(getattr(loop.body, "block", None), "init", None) is not None:
            self.values[loop.loop_var] = 0
            self.block(loop.body, "init")
        for position in range(self.value(loop.extent)):
            self.values[loop.loop_var] = position
            self.run(loop.body)

    def block(self, realize, part="body"):
        for axis, value in zip(realize.block.iter_vars, realize.iter_values):
            self.values[axis.var] = self.value(value)
        for buffer in realize.block.alloc_buffers:
            self.allocate(buffer)
        self.run(getattr(realize.block, part))
