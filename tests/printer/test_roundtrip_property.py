"""Whatever the builder accepts prints as Python, and parses back to equal IR."""

import ast
import keyword

import ml_dtypes
import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tvmscript import ir, relax
from tvmscript.ir.dtype import SMALL_FLOATS, DataType
from tvmscript.script import from_source
from tvmscript.script import relax as R

AWKWARD = [
    *keyword.kwlist[::3], "R", "T", "I", "metadata", "Module", "cls", "TypeVar", "tvm", "range",
    "float", "main", "_", "", "0", "1st", "a/b:0", "a-b", "a b", "\ufb01", "fi", "x", "x_1", "n",
    "__x", "__debug__", "é", "e\u0301", "a·b", "नाम", "lv", "gv", "name", "func", "ty_args",
]  # fmt: skip
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64", "bfloat16"]
DTYPES = [*INTEGERS, *FLOATS, "bool", *SMALL_FLOATS, "int4", "uint4"]

texts = st.text(st.characters(), max_size=4) | st.sampled_from(['"""', "\\", "\r\n", "'", "{}"])
names = st.sampled_from(AWKWARD) | texts
dtypes = st.sampled_from(DTYPES)
floats = st.floats() | st.sampled_from([-0.0, 1e300, 5e-324])


@st.composite
def constants(draw):
    dtype = np.dtype(getattr(ml_dtypes, name := draw(dtypes), None) or name)
    shape = draw(st.sampled_from([(), (), (0,), (2,), (1, 0, 3)]))
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)
    return relax.const((raw % 2 if name == "bool" else raw).view(dtype).reshape(shape))


@st.composite
def literals(draw):
    dtype = DataType(draw(st.sampled_from([*INTEGERS, *FLOATS, "bool"])))
    if dtype.is_float:
        return ir.FloatImm(dtype, draw(floats))
    return ir.IntImm(dtype, draw(st.sampled_from([*dtype.limits, 0, 1])))


closed_values = constants() | literals() | texts.map(ir.StringImm) | dtypes.map(ir.DataTypeImm)
attribute_values = st.recursive(
    st.none() | st.booleans() | st.integers() | floats | texts | closed_values
    | constants().map(lambda constant: constant.data.numpy())
    | st.lists(closed_values, max_size=2).map(ir.Tuple)
    | st.just(R.shape([1, 2])) | st.just(R.Tensor((2,), "int8")),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=3,
)  # fmt: skip
attributes = st.dictionaries(names, attribute_values, max_size=2)


class Author:
    """Emits random bindings. `values` and `sizes` are what it may use where it stands."""

    def __init__(self, draw, bb, values=(), sizes=(), depth=0):
        self.draw, self.bb, self.depth = draw, bb, depth
        self.values, self.sizes = list(values), list(sizes)

    def pick(self, options):
        return options[self.draw(st.integers(0, len(options) - 1))]

    def inner(self):
        return Author(self.draw, self.bb, self.values, self.sizes, self.depth + 1)

    def dimension(self, may_define=False):
        if may_define and self.draw(st.booleans()):
            self.sizes.append(ir.Var(self.draw(names), "int64"))
            return self.sizes[-1]
        if not self.sizes or self.draw(st.booleans()):
            return self.pick([0, 1, 3, 2**63 - 1])
        a, b = self.pick(self.sizes), self.pick(self.sizes)
        return self.pick([a, a * 2 + b, a // 3, ir.scalars.minimum(a, 7), a - (b - 1)])

    def type(self, may_define=False):
        kind = self.draw(st.integers(0, 8))
        if kind < 4:
            dims = [self.dimension(may_define) for _ in range(self.pick([0, 1, 2]))]
            return ir.ShapeType(dims) if kind == 3 else ir.TensorType(dims, self.draw(dtypes))
        if kind == 4:
            return ir.TupleType([self.type(may_define) for _ in range(self.pick([0, 1, 2]))])
        if kind == 5:
            own = Author(self.draw, self.bb)
            return ir.FuncType([own.type(True)], own.type(), self.draw(st.booleans()))
        partial = [R.Tensor(), R.Tensor(ndim=2), R.Shape(), R.Shape(ndim=1), R.Callable()]
        return self.pick([*partial, R.Any(), ir.StringType(), *map(R.Prim, ("int64", "bool"))])

    def parameters(self):
        params = [ir.Var(self.draw(names), self.type(True)) for _ in range(self.pick([0, 1, 3]))]
        self.sizes += [param for param in params if param.ty == R.Prim("int64")]
        self.values += params
        return params

    def operand(self):
        kind = self.draw(st.integers(0, 7))
        if kind < 4 and self.values:
            return self.pick(self.values)
        if kind == 4:
            return ir.Tuple([self.operand() for _ in range(self.pick([0, 1, 2]))])
        if kind == 5:
            return self.pick([R.shape([self.dimension()]), R.prim_value(self.dimension())])
        return self.draw(closed_values)

    def expression(self):
        kind, value = self.draw(st.integers(0, 9)), self.operand()
        in_dataflow = self.bb.current_block_is_dataflow()
        if kind == 0 and isinstance(value.ty, ir.TupleType) and value.ty.fields:
            return ir.TupleGetItem(value, 0)
        if kind == 1:
            return R.call_pure_packed(self.draw(texts), value, ty_args=self.type())
        if kind == 2 and not in_dataflow:
            attrs = {key: item for key, item in self.draw(attributes).items() if key != "ty_args"}
            return ir.Call(ir.ExternFunc(self.draw(texts)), [value], attrs)
        if kind == 3 and not in_dataflow:
            return R.print(value, format=self.draw(texts))
        if kind == 4 and not in_dataflow and self.depth < 2:
            known = [ir.IntImm("bool", 1), relax.const(True), *(n < 4 for n in self.sizes)]
            return ir.If(self.pick(known), self.inner().sequence(), self.inner().sequence())
        if kind == 5 and self.depth < 2:
            inner = self.inner()
            params = inner.parameters()
            return ir.Function(params, inner.sequence(params), None, False, self.draw(attributes))
        if kind == 6 and isinstance(value.ty, ir.TensorType):
            return R.add(R.abs(value), value)
        if kind == 7 and self.bb.get():
            return self.pick([value, *self.bb.get().get_global_vars()])
        return value

    def bindings(self):
        for _ in range(self.pick([0, 1, 2, 4])):
            name = self.draw(names)
            if self.draw(st.integers(0, 4)) == 4:
                anything = R.call_pure_packed("f", ty_args=R.Any)
                self.values.append(self.bb.match_cast(anything, self.type(True), name))
            else:
                self.values.append(self.bb.emit(self.expression(), name))

    def body(self):
        self.bindings()
        if self.draw(st.booleans()):
            outer = list(self.values)
            with self.bb.dataflow():
                self.bindings()
                self.values = [*outer, self.bb.emit_output(self.expression(), self.draw(names))]
        return self.expression()

    def sequence(self, params=()):
        self.bb.emitter.begin_body(params, allows_effects=True)
        return self.bb.emitter.end_body(self.body())


@st.composite
def modules(draw):
    bb = relax.BlockBuilder()
    for name in draw(st.lists(names, min_size=1, max_size=2, unique=True)):
        if draw(st.integers(0, 7)) == 7:
            bb.add_func(ir.ExternFunc(draw(texts)), name)
            continue
        author = Author(draw, bb)
        with bb.function(name, author.parameters(), draw(attributes), False, draw(st.booleans())):
            bb.emit_func_output(author.body())
    return bb.get().with_attrs(draw(attributes))


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(modules())
def test_what_the_builder_accepts_parses_back(module):
    text = module.script(show_meta=True)
    ast.parse(text)
    parsed = from_source(text)
    ir.assert_structural_equal(module, parsed)
    assert ir.structural_hash(module) == ir.structural_hash(parsed)
    assert parsed.script(show_meta=True) == text
