"""Reverse-mode differentiation of bindings. A variable's adjoint is the gradient for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import zip_longest
from typing import TypeAlias

from tvmscript.arith.subtyping import fits
from tvmscript.builder.block_builder import BlockBuilder
from tvmscript.ir.core import Expr, Op, PrimType, TupleType, Type, Var
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.relax import Binding, Call, Tuple, TupleGetItem, as_expr
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import ShapeType, TensorType
from tvmscript.ops import DECLARED, Operator, calculus
from tvmscript.ops.declaration import no_gradient
from tvmscript.ops.inference import callee_name
from tvmscript.ops.nn.grad import no_grad
from tvmscript.ops.rules import type_of
from tvmscript.ops.sugar import typed
from tvmscript.ops.system.calls import call_tir_with_grad
from tvmscript.te.tensor import Tensor

# From a result, its call, its adjoint and a builder: a gradient or `R.grad.no_grad` per operand.
Rule: TypeAlias = Callable[[Var, Call, Var, BlockBuilder], Sequence[Expr]]
TeRule: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
REGISTERED_RULES: dict[Op, Rule] = {}
_TE_RULES: dict[str, TeRule] = {}
_FOR_KERNELS = "run Gradient before LegalizeOps, or use R.call_tir_with_grad"
_FOR_OPERATORS = "give it one with relax.op.register_gradient, or stop at it with R.grad.no_grad"


def register_te_gradient(
    te_grad_name: str, te_grad_func: TeRule | None = None
) -> TeRule | Callable[[TeRule], TeRule]:
    """Name a function for `R.call_tir_with_grad`. From the gradient for the result and the inputs,
    as `te.Tensor`s, it gives one for each input. Without `te_grad_func`, this is a decorator."""

    def register(rule: TeRule) -> TeRule:
        _TE_RULES[te_grad_name] = rule
        return rule

    return register(te_grad_func) if te_grad_func else register


def gradient_rule(op: Op) -> Rule | None:
    """What TVM calls an operator's FPrimalGradient."""
    if op in REGISTERED_RULES:
        return REGISTERED_RULES[op]
    if op is call_tir_with_grad.op:
        return _te_partials
    declared = DECLARED[op]
    has_rule = declared.differentiate or declared.decompose
    return partial(_declared_partials, declared) if has_rule else None


def _te_partials(_: Var, call: Call, grad: Var, builder: BlockBuilder) -> list[Expr]:
    name, (kernel, inputs, *sizes) = call.attrs.te_grad_name, call.args
    if name not in _TE_RULES:
        hint = did_you_mean(name, _TE_RULES) or "name one with register_te_gradient"
        raise IRError("no-gradient", f"there is no te gradient {name!r}", hint)
    options = {**call.attrs.te_grad_kwargs, "primfunc_name_hint": name}
    found = builder.emit_te(_TE_RULES[name], grad, *inputs, **options)
    partials = found if isinstance(found.ty, TupleType) else Tuple([found])
    return [no_grad(kernel), partials, *map(no_grad, sizes)]


def _declared_partials(
    declared: Operator, result: Var, call: Call, grad: Var, builder: BlockBuilder
) -> list[Expr]:
    widened = map(calculus.widened, call.args)
    simpler = declared.decompose and declared.decompose(*widened, **call.attrs)
    given: Expr | Sequence[Expr | None]
    if simpler is not None:
        given = _through(calculus.converted_to(simpler, type_of(result)), call, grad, builder)
    else:
        assert declared.differentiate is not None
        given = declared.differentiate(grad, result, *call.args, **call.attrs)
    partials: list[Expr] = []
    for operand, found in zip_longest(call.args, [given] if isinstance(given, Expr) else given):
        if found is None or not holds_floats(operand.ty) or type(operand.ty) is PrimType:
            partials.append(no_grad(operand))
            continue
        if declared.broadcasts:
            found = calculus.summed_to(builder.normalize(found), operand)
        partials.append(calculus.converted_to(found, type_of(operand)))
    return partials


def _through(simpler: Expr, call: Call, grad: Var, builder: BlockBuilder) -> list[Expr | None]:
    """The gradients for the operands of `call`, as those of an expression that stands for it."""
    bindings = builder.emitter.bodies[-1].bindings
    start, result = len(bindings), builder.emit(simpler)
    steps, adjoints = bindings[start:], Adjoints(builder)
    adjoints.known[result] = grad
    adjoints.propagate(steps, variables(call.args))

    def taken(operand: Expr) -> Expr | None:
        """A variable that is several operands has its whole adjoint in the first."""
        if type(operand) is not Tuple:
            return adjoints.known.pop(operand, None) if isinstance(operand, Var) else None
        fields = zip(operand, map(taken, operand))
        return Tuple(calculus.zeros_like(own) if new is None else new for own, new in fields)

    return [*map(taken, call.args)]


def holds_floats(ty: Type | None) -> bool:
    """Whether a value of this type may. Any other has no gradient."""
    if isinstance(ty, TupleType):
        return any(map(holds_floats, ty.fields))
    dtype = getattr(ty, "dtype", None)
    return not isinstance(ty, ShapeType) and (dtype is None or dtype.is_float)


def _passes_gradients(value: Expr) -> bool:
    if type(value) is not Call or type(value.op) is not Op or value.op in REGISTERED_RULES:
        return True
    return DECLARED[value.op].differentiate is not no_gradient


def _summed(a: Expr, b: Expr) -> Expr:
    ty = typed(a).ty
    if isinstance(ty, TupleType):
        return Tuple(map(_summed, a, b))
    return a + b


class Adjoints:
    """Emits the adjoints of variables, from those that are `known` at first.

    `stored(var, call)` gives the result and the call that a rule is to read, in place of those.
    """

    def __init__(
        self,
        builder: BlockBuilder,
        stored: Callable[[Var, Call], tuple[Var, Call]] = lambda var, call: (var, call),
    ) -> None:
        self.builder, self.stored = builder, stored
        self.known: dict[Var, Var] = {}
        self._active: set[Var] = set()

    def propagate(self, bindings: Sequence[Binding], sources: Iterable[Var]) -> None:
        """Only the bindings between a source and a known adjoint need a rule."""
        self._active = {var for var in sources if holds_floats(var.ty)}
        computed = []
        for binding in bindings:
            is_moved = not self._active.isdisjoint(variables(binding.value))
            if is_moved and holds_floats(binding.var.ty) and _passes_gradients(binding.value):
                self._active.add(binding.var)
                computed.append(binding)
        for binding in reversed(computed):
            if binding.var in self.known:
                self.builder.emitter.span = binding.span
                try:
                    self._step(binding.var, binding.value, self.known[binding.var])
                except IRError as error:
                    what = (
                        callee_name(binding.value) if type(binding.value) is Call else "the value"
                    )
                    place = f" at {binding.span}" if binding.span else ""
                    where = f"cannot differentiate {what} of {binding.var.name}{place}"
                    raise IRError(error.code, f"{where}: {error.message}", error.hint) from error

    def _step(self, var: Var, value: Expr, adjoint: Var) -> None:
        if isinstance(value, Var | Tuple):
            return self._accumulate(value, adjoint)
        if type(value) is TupleGetItem:
            return self._accumulate_field(value.tuple_value, value.index, adjoint)
        if type(value) is not Call or type(value.op) is not Op:
            hint = "call a Relax function of the module that has no if, with arguments of its types"
            raise IRError("no-gradient", "it cannot be looked into", hint)
        if (rule := gradient_rule(value.op)) is None:
            hint = _FOR_KERNELS if value.ty_args else _FOR_OPERATORS
            raise IRError("no-gradient", "it has no gradient rule", hint)
        partials = rule(*self.stored(var, value), adjoint, self.builder)
        if len(partials) != len(value.args):
            message = f"its rule gives {len(partials)} gradients for {len(value.args)} operands"
            raise IRError("bad-gradient", message)
        for operand, found in zip(value.args, map(as_expr, partials)):
            if not (type(found) is Call and found.op is no_grad.op):
                self._accumulate(operand, found)

    def _accumulate(self, operand: Expr, gradient: Expr) -> None:
        if type(operand) is Tuple:
            fields = list(gradient)
            if len(fields) != len(operand.fields):
                message = (
                    f"its rule gives {len(fields)} gradients for {len(operand.fields)} tensors"
                )
                raise IRError("bad-gradient", message)
            for pair in zip(operand, fields):
                self._accumulate(*pair)
        elif isinstance(operand, Var) and operand in self._active:
            if operand in self.known:
                gradient = _summed(self.known[operand], self._typed_as(operand, gradient))
            self._bind(operand, gradient)

    def _accumulate_field(self, whole: Expr, index: int, gradient: Expr) -> None:
        if type(whole) is Tuple:
            return self._accumulate(whole.fields[index], gradient)
        assert isinstance(whole, Var)
        fields = list(self.known[whole] if whole in self.known else calculus.zeros_like(whole))
        fields[index] = _summed(fields[index], gradient) if whole in self.known else gradient
        self._bind(whole, Tuple(fields))

    def _bind(self, var: Var, adjoint: Expr) -> None:
        name = self.builder.get_unique_name(f"{var.name}_adjoint")
        self.known[var] = self.builder.emit(self._typed_as(var, adjoint), name)

    def _typed_as(self, var: Var, gradient: Expr) -> Expr:
        """`gradient`, checked against the type of `var`; at run time, if sizes were lost."""
        found, wanted = type_of(typed(gradient)), var.ty
        if isinstance(wanted, TensorType):
            wanted = TensorType(wanted.shape, wanted.dtype, ndim=wanted.ndim)  # On any device.
            if fits(found, wanted) is False:
                message = f"the gradient for {var.name} must be {wanted!r}, not {found!r}"
                raise IRError("bad-gradient", message)
            if not fits(found, wanted):
                return self.builder.match_cast(gradient, wanted)
        return gradient
