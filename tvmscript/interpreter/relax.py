"""Relax functions, run a binding at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from types import GeneratorType

import numpy as np

from tvmscript.analysis.calls import final_binding
from tvmscript.analysis.liveness import last_uses
from tvmscript.analysis.overwrites import Overwrites, makes_views
from tvmscript.arith.known_values import stated_requirement
from tvmscript.arith.subtyping import fits
from tvmscript.interpreter import operators
from tvmscript.interpreter.scalars import ScalarEvaluator
from tvmscript.interpreter.stack import Closure, Steps, packed_copies, run_to_end, start_call
from tvmscript.interpreter.values import Environment, Matcher, size_of, writable
from tvmscript.ir import relax
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, GlobalVar, Op, PrimType, StringImm, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import PrimExpr
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import walk
from tvmscript.ir.types import ShapeExpr, TensorType
from tvmscript.ops import DECLARED
from tvmscript.runtime.copies import Parameter, Use
from tvmscript.runtime.executable import Function
from tvmscript.runtime.tensors import ShapeTuple
from tvmscript.tir.dependence import written_buffers

# The operators that have no NumPy reference, because they call, allocate or have effects. Each
# takes the frame, the call and its operands' values, and gives a result or the steps to one.
BUILTINS: dict[str, Callable[..., object]] = {}


class Interpreter:
    """The functions of one module. `observe` is shown each binding that runs, with its value."""

    def __init__(
        self, module: IRModule, observe: Callable[[relax.Binding, object], None] | None = None
    ) -> None:
        self.module, self.observe = module, observe
        self._last_uses: dict[int, list[list[Var]]] = {}
        self._known_parameters: dict[str, list[Parameter]] = {}

    def function(self, name: str) -> Function:
        definition = self.module[name]
        if isinstance(definition, relax.ExternFunc):
            return _packed(definition.global_symbol)
        is_prim_func = isinstance(definition, PrimFunc)
        start = (
            partial(self._run_prim_func, name)
            if is_prim_func
            else partial(self.run, definition, name, {})
        )
        return Closure(start, partial(self._parameters, name))

    @cached_property
    def overwrites(self) -> Overwrites:
        return Overwrites(self.module, lambda function: written_buffers(function.body))

    def _parameters(self, name: str) -> list[Parameter]:
        if name not in self._known_parameters:
            changed = self.overwrites.parameters[name]
            is_viewed = bool(changed) and makes_views(self.module, name)
            known = self._known_parameters[name] = []
            for at, param in enumerate(self.module[name].params):
                use: Use = "writes" if isinstance(param, Buffer) else "unknown"
                what = f"parameter {param.name} of {name}"
                known.append(Parameter(what, use if at in changed else "reads", is_viewed))
        return self._known_parameters[name]

    def _run_prim_func(self, name: str, args: list[object]) -> object:
        """A buffer without strides takes packed elements."""
        from tvmscript.interpreter.tir import run_prim_func

        copies = packed_copies()
        for at, (param, known) in enumerate(
            zip(self.module[name].params[: len(args)], self._parameters(name))
        ):
            if known.use == "writes":
                args[at] = writable(args[at])
            if isinstance(param, Buffer) and not param.strides:
                args[at] = copies.copy_in(args[at], known)
        result = run_prim_func(self.module, name, *args)
        copies.copy_out()
        return result

    def run(
        self, function: relax.Function, name: str, captured: Environment, args: list[object]
    ) -> Steps:
        if len(args) != len(function.params):
            wanted = ", ".join(param.name for param in function.params)
            message = f"{len(function.params)} arguments ({wanted:.300}), but {len(args)} are given"
            raise TypeError(f"{name} takes {message}")
        frame = Frame(self, dict(captured))
        frame.receive(function.params, args, name)
        args.clear()
        result = yield from frame.sequence(function.body, is_last=True)
        try:
            return frame.checked(result, function.ret_ty, f"the result of {name}")
        except (TypeError, ValueError):
            # Some dumps state a result that the body contradicts. As in every pass, the body wins.
            if fits(function.body.body.ty, function.ret_ty) is False:
                return result
            raise

    def last_uses(self, body: relax.SeqExpr) -> list[list[Var]]:
        """For each binding of `body`, the tensors of `body` that nothing after it reads."""
        if id(body) not in self._last_uses:
            bindings, last = list(body.bindings()), last_uses(body)
            dying: list[list[Var]] = [[] for _ in range(len(bindings) + 1)]
            for binding in bindings:
                if isinstance(binding.var.ty, TensorType) and binding.var in last:
                    dying[last[binding.var]].append(binding.var)
            self._last_uses[id(body)] = dying
        return self._last_uses[id(body)]


def _packed(name: str) -> Function:
    from tvmscript.runtime.registry import get_global_func

    return get_global_func(name)


def _local_function(
    interpreter: Interpreter, function: relax.Function, var: Var, captured: Environment
) -> Closure:
    """A closure that can call itself as `var`. It makes itself anew for that, since a reference
    cycle would keep what it captured alive until the next garbage collection."""

    def start(args: list[object]) -> Steps:
        itself = _local_function(interpreter, function, var, captured)
        return interpreter.run(function, var.name, captured | {var: itself}, args)

    return Closure(start)


def _is_bulky(value: object) -> bool:
    return isinstance(value, np.ndarray) or type(value) is tuple


class Frame:
    """One running call."""

    def __init__(self, interpreter: Interpreter, values: Environment) -> None:
        self.interpreter, self.values = interpreter, values

    def receive(self, params: tuple[Var, ...], args: list[object], name: str) -> None:
        matcher = Matcher(self.values)
        # A scalar may be a dimension of the other parameters, so the scalars come first.
        for param, arg in sorted(zip(params, args), key=lambda p: type(p[0].ty) is not PrimType):
            self.values[param] = matcher.match(
                self._writable_if_needed(param, arg), param.ty, f"parameter {param.name} of {name}"
            )
        matcher.finish()

    def _writable_if_needed(self, var: Var, value: object) -> object:
        """A variable that is overwritten has its own copy of a constant."""
        return writable(value) if var in self.interpreter.overwrites.variables else value

    def checked(self, value: object, ty: Type | None, what: str) -> object:
        matcher = Matcher(self.values)
        value = matcher.match(value, ty, what)
        matcher.finish()
        return value

    def evaluate(self, expr: Expr) -> object:
        if isinstance(expr, Var):
            return self.values[expr]
        if isinstance(expr, relax.Call):
            return run_to_end(self._call(expr))
        if isinstance(expr, relax.Constant):
            return expr.value.numpy()
        if isinstance(expr, PrimExpr):
            with np.errstate(all="ignore"):
                return ScalarEvaluator(self.values).evaluate(expr)[()]
        if isinstance(expr, ShapeExpr):
            return ShapeTuple(self._dimension(value) for value in expr.values)
        if isinstance(expr, relax.Tuple):
            return tuple(map(self.evaluate, expr.fields))
        if isinstance(expr, relax.TupleGetItem):
            fields = self.evaluate(expr.tuple_value)
            assert isinstance(fields, tuple)  # Its type was checked when it was bound.
            return fields[expr.index]
        if isinstance(expr, relax.If):
            return self.evaluate(self._branch(expr))
        if isinstance(expr, relax.SeqExpr):
            return run_to_end(self.sequence(expr))
        if isinstance(expr, GlobalVar):
            return self.interpreter.function(expr.name_hint)
        if isinstance(expr, relax.ExternFunc):
            return _packed(expr.global_symbol)
        if isinstance(expr, StringImm | relax.DataTypeImm):
            return expr.value
        raise IRError("unsupported", f"the numpy target cannot evaluate {expr!r}")

    def _dimension(self, dim: Expr) -> int:
        if (size := size_of(dim, self.values)) < 0:
            raise ValueError(f"a tensor cannot have a dimension of {size}")
        return size

    def _branch(self, choice: relax.If) -> relax.SeqExpr:
        return choice.true_branch if self.truth(choice.cond) else choice.false_branch

    def truth(self, condition: Expr) -> bool:
        value = np.asarray(self.evaluate(condition))
        if value.size != 1 or value.dtype.kind not in "biu":
            raise TypeError("a condition must be a single bool")
        return bool(value.item())

    def sequence(self, body: relax.SeqExpr, is_last: bool = False) -> Steps:
        """Run `body`. With `is_last`, it is in tail position."""
        for binding, dying in zip(body.bindings(), self.interpreter.last_uses(body)):
            var, expr = binding.var, binding.value
            is_result = is_last and binding is final_binding(body)
            if isinstance(expr, relax.Function):
                value: object = self._closure(expr, var)
            elif isinstance(expr, relax.If):
                value = yield from self.sequence(self._branch(expr), is_result)
            else:
                value = self._call(expr) if isinstance(expr, relax.Call) else self.evaluate(expr)
            if type(value) is GeneratorType:
                if is_result:  # A loop written as recursion must not keep every round's tensors.
                    self.values = {v: x for v, x in self.values.items() if not _is_bulky(x)}
                value = yield value
            if isinstance(binding, relax.MatchCast):
                stated = stated_requirement(binding)
                if stated and not self.evaluate(stated.condition):
                    shown = (self.evaluate(v) if isinstance(v, Expr) else v for v in stated.values)
                    raise ValueError(stated.message.format(*shown))
                value = self.checked(value, binding.ty, f"the value of {var.name}")
            # An annotation may claim more than is known, as may a call of unknown code.
            self.values[var] = self.checked(
                self._writable_if_needed(var, value), var.ty, f"the value of {var.name}"
            )
            if self.interpreter.observe and not isinstance(expr, relax.Function):
                self.interpreter.observe(binding, self.values[var])
            for done in dying:
                self.values.pop(done, None)
        return self.evaluate(body.body)

    def _closure(self, function: relax.Function, var: Var) -> Closure:
        used = (part for part in walk(function) if isinstance(part, Var) and part in self.values)
        captured = {part: self.values[part] for part in used}
        return _local_function(self.interpreter, function, var, captured)

    def _call(self, call: relax.Call) -> object:
        args = [self.evaluate(arg) for arg in call.args]
        if not isinstance(call.op, Op):
            return start_call(self.evaluate(call.op), args)
        declared = DECLARED[call.op]
        if declared.name in BUILTINS:
            return BUILTINS[declared.name](self, call, *args)
        if declared.evaluate is None:
            raise IRError("unsupported", f"R.{declared.name} cannot run on the numpy target")
        return operators.apply(declared, call, args)
