"""Well-typed Relax functions and modules, written a step at a time.

Hypothesis chooses five numbers for each step, and one of them seeds all the step's details. Any run
of steps is a program, and five is as many choices as hypothesis deletes at once. So a failure
shrinks by whole steps, and attempts that were refused leave nothing to shrink. The numbers come
from `st.randoms`: had each step a strategy of its own, hypothesis would spend five examples in six
on copies of the last with one step over another.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import NamedTuple

from hypothesis import strategies as st

from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import BaseFunc, Expr, PrimType, TupleType, Type, Var
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Binding, Call, DataflowVar, Function, SeqExpr, Tuple
from tvmscript.ir.traversal import substitute, variables, walk
from tvmscript.ir.types import ShapeType, TensorType, VDevice
from tvmscript.ops import Operator
from tvmscript.ops.registry import find_operator
from tvmscript.parser import R
from tvmscript.testing.strategies.calls import PATTERNS, SOURCES, Budget, Caller, tensor_type
from tvmscript.testing.strategies.dice import MAX_SCALE, Dice
from tvmscript.testing.strategies.operators import OPERATORS, repertoire
from tvmscript.testing.strategies.tir import KERNEL_DTYPES, prim_func

CONSTRUCTS = ("dataflow", "tuple", "match_cast", "if", "closure", "call", "call_tir", "assert")
_NEED_A_MODULE = ("call", "call_tir")
_WITH_BODIES = ("dataflow", "if", "closure", "call")
_NOT_IN_DATAFLOW = ("dataflow", "if", "closure", "assert")
_RANDOMS = st.randoms(use_true_random=False)
_MAX_DEPTH = 2
_CONSTRUCT_KINDS = 6  # So that about one step in five is a construct.


def _seed(random: Random) -> int:
    return random.getrandbits(32)


class _Step(NamedTuple):
    """A pattern of calls, or a construct, which takes the next few steps for its body."""

    kind: int
    operator: Operator
    source: int
    seed: int
    scale: int


class _Plan(Budget):
    """What one program may use, and its steps."""

    def __init__(
        self, random: Random, operators: Sequence[str], constructs: Collection[str], budget: int
    ) -> None:
        super().__init__(budget)
        for name in set(constructs) - set(CONSTRUCTS):
            hint = did_you_mean(name, CONSTRUCTS)
            raise IRError("argument-type", f"there is no construct {name!r}", hint)
        declared = tuple(find_operator(f"relax.{name}") for name in operators)
        if not declared or not all(each.samples for each in declared):
            raise IRError("argument-type", "choose some operators from strategies.OPERATORS")
        self.random, self.repertoire = random, repertoire(declared)
        self.constructs = [each for each in CONSTRUCTS if each in constructs]
        self.module, self._has_begun = IRModule(), False

    def step(self) -> _Step | None:
        """The next one. There is at least one, and a `kind` of 0 ends the program."""
        if self.left <= 0 and self._has_begun:
            return None
        random = self.random
        kind = random.randint(0, len(PATTERNS) + _CONSTRUCT_KINDS)
        if kind == 0 and self._has_begun:
            self.left = 0
            return None
        self._has_begun = True
        place, source, seed = random.randrange(256), random.randrange(SOURCES), _seed(random)
        # Hypothesis draws evenly only from a short range, so the seed says where in its place.
        weighted = self.repertoire.weighted
        operator = weighted[int((place + Random(seed).random()) / 256 * len(weighted))]
        return _Step(max(kind - 1, 0), operator, source, seed, random.randint(0, MAX_SCALE))


class _Author(Caller):
    """Writes one body: of a function, a branch or a dataflow block."""

    def __init__(
        self, plan: _Plan, depth: int, emitter: Emitter, params: list[Var], sizes: Sequence[Var]
    ) -> None:
        super().__init__(plan.repertoire, plan, emitter, params, sizes)
        self.plan, self.depth = plan, depth

    def inner(self) -> _Author:
        inner = _Author(self.plan, self.depth + 1, self.emitter, self.params, self.sizes)
        inner.values, inner.dice = list(self.values), self.dice
        return inner

    def steps(self, count: int) -> None:
        for _ in range(count):
            if not (step := self.plan.step()):
                break
            self.take(step)

    def take(self, step: _Step) -> None:
        self.dice = Dice(f"{step.operator.name} {step.seed}", step.scale, self.sizes)
        body = self.emitter.bodies[-1]
        barred = _NOT_IN_DATAFLOW * body.in_dataflow + _WITH_BODIES * (self.depth >= _MAX_DEPTH)
        barred += ("assert",) * (not body.allows_effects)
        allowed = [each for each in self.plan.constructs if each not in barred]
        if allowed and step.kind >= len(PATTERNS):
            self.plan.left -= 1
            _WRITERS[allowed[step.source % len(allowed)]](self)
        else:
            PATTERNS[step.kind % len(PATTERNS)](self, self.start(step.operator, step.source))

    def _outputs(self, bindings: Sequence[Binding]) -> list[Var]:
        """All that nothing else has used, so that no call is dead code, and what is to be kept."""
        used = set(variables([binding.value for binding in bindings])) - set(self.kept)
        bound = {binding.var for binding in bindings if binding.var.ty != TupleType(())}
        return [var for var in reversed(self.values) if var in bound and var not in used]

    def result(self) -> Expr:
        body = self.emitter.bodies[-1]
        outputs = self._outputs([b for _, block in body.blocks for b in block] + body.bindings)
        return Tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else self.tensor()

    def dataflow(self, count: int = 0) -> None:
        self.emitter.begin_dataflow()
        inner = self.inner()
        inner.steps(count or self.dice.randint(1, 4))
        for var in inner._outputs(self.emitter.bodies[-1].bindings):
            if type(var) is DataflowVar:
                self.values.insert(0, self.emitter.bind(var, is_output=True))
        self.kept += inner.kept
        self.emitter.end_dataflow()

    def tuple(self) -> None:
        fields = [self.tensor() for _ in range(self.dice.randint(1, 3))]
        self.emit(Tuple([Tuple(fields), fields[0]] if self.dice.chance(0.5) else fields))

    def match_cast(self) -> None:
        """Name the dimensions of a tensor, such as the result of `R.unique`."""
        ranked = [var for var in self.values if isinstance(var.ty, TensorType) and var.ty.ndim > 0]
        value = self.dice.choice(ranked[:3]) if ranked else self.parameter(TensorType((2,)))
        dims = [Var(self.emitter.names.fresh("k"), INT64) for _ in range(value.ndim)]
        ty = TensorType(dims, tensor_type(value).dtype)
        self.values.insert(0, self.emitter.bind_match(value, ty))

    def branch(self) -> None:
        size = self.dice.choice([None, *self.sizes])
        test = self.emitter.operand(
            self.operand(TensorType((), BOOL)) if size is None else size < 7
        )
        ty = tensor_type(self.tensor(self.is_in_signature))

        def arm() -> SeqExpr:
            self.emitter.begin_body()
            inner = self.inner()
            inner.steps(self.dice.randint(0, 1))
            return self.emitter.end_body(inner.operand(ty))

        self.emit(self.emitter.conditional(test, arm(), arm()))

    def closure(self) -> None:
        argument = self.tensor(self.is_in_signature)
        param = Var("y", argument.ty)
        self.emitter.begin_body([param], allows_effects=False)
        inner = self.inner()
        inner.values.insert(0, param)
        inner.steps(self.dice.randint(1, 2))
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
        author = _begin(self.plan, self.dice, params, list(own.values()), self.depth + 1, True)
        author.steps(self.dice.randint(1, 2))
        callee = author.emitter.end_function(params, author.result(), None, True, {})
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
        kernel = prim_func(self.dice, substitute(tensor_type(first), own), private=True)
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


def _begin(
    plan: _Plan, dice: Dice, params: list[Var], sizes: list[Var], depth: int, is_pure: bool
) -> _Author:
    """The author of a new function."""
    emitter = Emitter(plan.module)
    emitter.begin_body(params, allows_effects=not is_pure)
    author = _Author(plan, depth, emitter, params, sizes)
    author.values, author.dice = list(params), dice
    return author


def _main(plan: _Plan, symbolic: bool) -> Function:
    random = plan.random
    sizes = [Var(name, INT64) for name in "nm"[: random.choice([0, 0, 1, 2]) * symbolic]]
    is_dataflow = random.randrange(3) == 2 and "dataflow" in plan.constructs
    is_pure = random.randrange(3) < 2 or "assert" not in plan.constructs
    spare, dice = random.choice([0, 0, 1, 2]), Dice(_seed(random), MAX_SCALE, sizes)
    # The first parameter names the symbolic sizes, so that all others may compute with them.
    types: list[Type] = [TensorType(sizes, dice.dtype())] if sizes else []
    for _ in range(spare):
        tensor = TensorType(dice.dims(dice.randint(0, 2)), dice.dtype())
        types.append(dice.choice([tensor, PrimType(dice.dtype())]))
    params = [Var(f"x{at}", ty) for at, ty in enumerate(types)]
    author = _begin(plan, dice, params, sizes, 0, is_pure)
    if is_dataflow:  # As importers write a model.
        author.dataflow(max(plan.left, 1))
    else:
        author.steps(max(plan.left, 1))
    result = author.result()
    return author.emitter.end_function(params, result, None, is_pure, {"global_symbol": "main"})


@st.composite
def functions(
    draw: st.DrawFn,
    operators: Sequence[str] = OPERATORS,
    constructs: Collection[str] = CONSTRUCTS,
    max_statements: int = 32,
    symbolic: bool = True,
) -> Function:
    """A Relax function that stands alone. The options are those of `modules`."""
    alone = [each for each in constructs if each not in _NEED_A_MODULE]
    return _main(_Plan(draw(_RANDOMS), operators, alone, max_statements), symbolic)


@st.composite
def modules(
    draw: st.DrawFn,
    operators: Sequence[str] = OPERATORS,
    constructs: Collection[str] = CONSTRUCTS,
    max_statements: int = 32,
    symbolic: bool = True,
) -> IRModule:
    """A module with a Relax function `main`, and the functions that it calls.

    `operators` are names such as "nn.relu"; clip may also occur, to keep an operand in
    range. Without `symbolic`, the parameters have constant shapes.
    """
    plan = _Plan(draw(_RANDOMS), operators, constructs, max_statements)
    plan.module["main"] = _main(plan, symbolic)
    if devices := [part for part in walk(plan.module) if type(part) is VDevice]:
        # TVM knows only the devices that a module declares.
        distinct = {structural_hash(device): device for device in devices}
        plan.module.update_global_info("vdevice", list(distinct.values()))
    return plan.module
