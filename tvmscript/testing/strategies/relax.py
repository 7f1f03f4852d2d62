"""Well-typed Relax functions and modules, written a statement at a time.

A statement draws all that it needs, and refers to values by how recent they are, so hypothesis can
delete any one of them and still have a program.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from hypothesis import strategies as st

from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import BaseFunc, Expr, PrimType, TupleType, Var
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, DataflowVar, Function, SeqExpr, Tuple
from tvmscript.ir.traversal import substitute, variables, walk
from tvmscript.ir.types import ShapeType, TensorType, VDevice
from tvmscript.ops.registry import find_operator
from tvmscript.parser import R
from tvmscript.testing.strategies.operators import OPERATORS, Caller, tensor_type
from tvmscript.testing.strategies.tir import KERNEL_DTYPES, prim_funcs
from tvmscript.testing.strategies.types import dtypes, pick, shapes, tensor_types

CONSTRUCTS = ("dataflow", "tuple", "match_cast", "if", "closure", "call", "call_tir", "assert")
_NEED_A_MODULE = ("call", "call_tir")
_WITH_BODIES = ("dataflow", "if", "closure", "call")
_NOT_IN_DATAFLOW = ("dataflow", "if", "closure", "assert")
_MAX_DEPTH = 2


class _Plan:
    """What one program may use, and how many statements it has left."""

    def __init__(self, operators: Sequence[str], constructs: Collection[str], budget: int) -> None:
        for name in set(constructs) - set(CONSTRUCTS):
            hint = did_you_mean(name, CONSTRUCTS)
            raise IRError("argument-type", f"there is no construct {name!r}", hint)
        self.operators = [find_operator(f"relax.{name}") for name in operators]
        if not self.operators or not all(declared.samples for declared in self.operators):
            raise IRError("argument-type", "choose some operators from strategies.OPERATORS")
        self.constructs, self.budget = [each for each in CONSTRUCTS if each in constructs], budget
        self.module = IRModule()


class _Author(Caller):
    """Writes one body: of a function, a branch or a dataflow block."""

    def __init__(
        self,
        draw: st.DrawFn,
        plan: _Plan,
        depth: int,
        emitter: Emitter,
        params: list[Var],
        sizes: Sequence[Var],
    ) -> None:
        super().__init__(draw, emitter, params, sizes)
        self.plan, self.depth = plan, depth

    def inner(self) -> _Author:
        inner = _Author(self.draw, self.plan, self.depth + 1, self.emitter, self.params, self.sizes)
        inner.values = list(self.values)
        return inner

    def statements(self) -> None:
        while self.plan.budget > 0 and self.draw(_statement(self)):
            pass

    def statement(self) -> None:
        self.plan.budget -= 1
        body = self.emitter.bodies[-1]
        barred = _NOT_IN_DATAFLOW * body.in_dataflow + _WITH_BODIES * (self.depth >= _MAX_DEPTH)
        barred += ("assert",) * (not body.allows_effects)
        allowed = [each for each in self.plan.constructs if each not in barred]
        if allowed and self.draw(st.integers(0, 2)) == 2:
            _WRITERS[pick(self.draw, allowed)](self)
        else:
            self.call(self.draw(st.sampled_from(self.plan.operators)))

    def result(self) -> Expr:
        """All that nothing else has used, so that no call is dead code."""
        bindings = [b for _, block in self.emitter.bodies[-1].blocks for b in block]
        bindings += self.emitter.bodies[-1].bindings
        used = set(variables([binding.value for binding in bindings]))
        bound = {binding.var for binding in bindings if binding.var.ty != TupleType(())}
        unused = [var for var in reversed(self.values) if var in bound and var not in used]
        return Tuple(unused) if len(unused) > 1 else unused[0] if unused else self.tensor()

    def dataflow(self) -> None:
        self.emitter.begin_dataflow()
        inner = self.inner()
        inner.statement()
        inner.statements()
        used = set(variables([binding.value for binding in self.emitter.bodies[-1].bindings]))
        for var in inner.values:
            if type(var) is DataflowVar and var not in used:
                self.values.insert(0, self.emitter.bind(var, is_output=True))
        self.emitter.end_dataflow()

    def tuple(self) -> None:
        fields = [self.tensor() for _ in range(self.draw(st.integers(1, 3)))]
        self.emit(Tuple([Tuple(fields), fields[0]] if self.draw(st.booleans()) else fields))

    def match_cast(self) -> None:
        """Name the dimensions of a tensor, such as the result of `R.unique`."""
        ranked = [var for var in self.values if isinstance(var.ty, TensorType) and var.ty.ndim > 0]
        value = pick(self.draw, ranked) if ranked else self.parameter(TensorType((2,)))
        dims = [Var(self.emitter.names.fresh("k"), INT64) for _ in range(value.ndim)]
        ty = TensorType(dims, tensor_type(value).dtype)
        self.values.insert(0, self.emitter.bind_match(value, ty))

    def branch(self) -> None:
        size = pick(self.draw, [None, *self.sizes])
        test = self.emitter.operand(
            self.operand(TensorType((), BOOL)) if size is None else size < 7
        )
        ty = tensor_type(self.tensor(self.is_in_signature))

        def arm() -> SeqExpr:
            self.emitter.begin_body()
            inner = self.inner()
            inner.statements()
            return self.emitter.end_body(inner.operand(ty))

        self.emit(self.emitter.conditional(test, arm(), arm()))

    def closure(self) -> None:
        argument = self.tensor(self.is_in_signature)
        param = Var("y", argument.ty)
        self.emitter.begin_body([param], allows_effects=False)
        inner = self.inner()
        inner.values.insert(0, param)
        inner.statements()
        function = self.emitter.end_function([param], inner.result(), None, True, {})
        self.emit(Call(self.emitter.bind(function, "local"), [argument]))

    def call_function(self) -> None:
        first = self.tensor(self.is_in_signature)
        own = {size: Var(size.name, INT64) for size in self.sizes}
        params = [Var("x0", substitute(first.ty, own))]
        arguments: list[Expr] = [first]
        if self.sizes:
            params.append(Var("x1", ShapeType(list(own.values()))))
            arguments.append(R.shape(self.sizes))
        callee = _function(self.draw, self.plan, params, list(own.values()), self.depth + 1, {})
        back = dict(zip(own.values(), own))
        arguments += [
            self.operand(substitute(tensor_type(p), back)) for p in params[len(arguments) :]
        ]
        self.emit(Call(self._added("helper", callee), arguments))

    def call_tir(self) -> None:
        def suits(ty: TensorType) -> bool:
            dims = ty.dims or ()
            is_plain = all(type(dim) is Var or (type(dim) is int and dim > 0) for dim in dims)
            return is_plain and ty.dtype in KERNEL_DTYPES and self.is_in_signature(ty)

        first = self.tensor(suits)
        own = {size: Var(size.name, INT64) for size in self.sizes}
        kernel = self.draw(prim_funcs(substitute(tensor_type(first), own), private=True))
        types = substitute(kernel.ty.params or (), dict(zip(own.values(), own)))
        *taken, result = (ty for ty in types if isinstance(ty, TensorType))
        arguments = [first, *map(self.operand, taken[1:])]
        self.emit(R.call_tir(self._added("kernel", kernel), arguments, result))

    def assertion(self) -> None:
        self.emit(R.assert_op(R.const(True), format="never shown"))

    def _added(self, prefix: str, function: BaseFunc) -> Expr:
        name = f"{prefix}{len(self.plan.module)}"
        self.plan.module[name] = function
        return self.plan.module.get_global_var(name)


_WRITERS: dict[str, Callable[[_Author], None]] = {
    "dataflow": _Author.dataflow,
    "tuple": _Author.tuple,
    "match_cast": _Author.match_cast,
    "if": _Author.branch,
    "closure": _Author.closure,
    "call": _Author.call_function,
    "call_tir": _Author.call_tir,
    "assert": _Author.assertion,
}


@st.composite
def _statement(draw: st.DrawFn, author: _Author) -> bool:
    """Write one more statement, or say that there are no more. Being a strategy marks its choices
    as belonging together."""
    goes_on = draw(st.integers(0, 2 if author.depth else 7)) > 0
    if goes_on:
        author.statement()
    return goes_on


def _function(
    draw: st.DrawFn,
    plan: _Plan,
    params: list[Var],
    sizes: list[Var],
    depth: int,
    attrs: Mapping[str, object],
) -> Function:
    emitter = Emitter(plan.module)
    is_pure = depth > 0 or "assert" not in plan.constructs or not draw(st.booleans())
    emitter.begin_body(params, allows_effects=not is_pure)
    author = _Author(draw, plan, depth, emitter, params, sizes)
    author.values += params
    author.statement()
    author.statements()
    result = author.result()
    return emitter.end_function(params, result, None, is_pure, attrs)


def _main(draw: st.DrawFn, plan: _Plan, symbolic: bool) -> Function:
    """The first parameter names the symbolic sizes, so that all others may compute with them."""
    sizes = [Var(name, INT64) for name in "nm"[: draw(st.integers(0, 2 * symbolic))]]
    first = TensorType((*sizes, *draw(shapes(max_rank=3 - len(sizes)))), draw(dtypes()))
    others = tensor_types(sizes, max_rank=2) | st.builds(PrimType, dtypes())
    types = [first, *draw(st.lists(others, max_size=2))]
    params = [Var(f"x{at}", ty) for at, ty in enumerate(types)]
    return _function(draw, plan, params, sizes, 0, {"global_symbol": "main"})


@st.composite
def functions(
    draw: st.DrawFn,
    operators: Sequence[str] = OPERATORS,
    constructs: Collection[str] = CONSTRUCTS,
    max_statements: int = 12,
    symbolic: bool = True,
) -> Function:
    """A Relax function that stands alone. The options are those of `modules`."""
    alone = [each for each in constructs if each not in _NEED_A_MODULE]
    return _main(draw, _Plan(operators, alone, max_statements), symbolic)


@st.composite
def modules(
    draw: st.DrawFn,
    operators: Sequence[str] = OPERATORS,
    constructs: Collection[str] = CONSTRUCTS,
    max_statements: int = 12,
    symbolic: bool = True,
) -> IRModule:
    """A module with a Relax function `main`, and the functions that it calls.

    `operators` are names such as "nn.relu"; astype, clip, add, sum and tanh may also occur, to
    join them. Without `symbolic`, the parameters have constant shapes.
    """
    plan = _Plan(operators, constructs, max_statements)
    plan.module["main"] = _main(draw, plan, symbolic)
    if devices := [part for part in walk(plan.module) if type(part) is VDevice]:
        # TVM knows only the devices that a module declares.
        distinct = {structural_hash(device): device for device in devices}
        plan.module.update_global_info("vdevice", list(distinct.values()))
    return plan.module
