"""The Gradient pass: a function that gives another's result together with its gradients."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.analysis.liveness import has_effects, remove_all_unused
from tvmscript.analysis.variables import bound_vars
from tvmscript.arith.subtyping import fits, instantiate, match_symbols
from tvmscript.ir.core import Expr, GlobalVar, TupleType, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import (
    Binding,
    Call,
    DataflowVar,
    Function,
    If,
    SeqExpr,
    Tuple,
    VarBinding,
)
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import TensorType
from tvmscript.ops import calculus
from tvmscript.ops.nn.grad import end_checkpoint, start_checkpoint
from tvmscript.ops.rules import type_of
from tvmscript.ops.system.calls import call_tir, call_tir_with_grad
from tvmscript.ops.tensor.creation import ones
from tvmscript.ops.tensor.linear_algebra import matmul
from tvmscript.ops.tensor.reshape import permute_dims
from tvmscript.transform.adjoints import Adjoints, holds_floats
from tvmscript.transform.copying import copy_with_new_vars
from tvmscript.transform.legalize import FunctionAdder
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter


def _obstacle(value: Expr) -> str | None:
    """Why the backward pass cannot follow `value` in one dataflow block, if it cannot."""
    if type(value) is If:
        return "is an if"
    if type(value) is Call and "inplace_indices" in value.attrs:
        return "overwrites a tensor"
    return "has effects" if has_effects(value) else None


class _Differentiator(FunctionAdder):
    """Builds the adjoint function: a copy of the forward pass, and then the backward pass."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        # The variables of the input that follow a start_checkpoint, with no end_checkpoint between.
        self._inside: set[Var] = set()
        # The results that the backward pass must not read, and what it computed in their place.
        self._transient: set[Var] = set()
        self._recomputed: dict[Var, Var] = {}
        self._inlining: list[str] = []

    def adjoint(self, function: Function, wanted: Sequence[Var], target_index: int) -> Function:
        self.emitter.begin_body(function.params, allows_effects=False)
        self.emitter.begin_dataflow()
        result = self._forward(function.body)
        target, sources = self._target(result, target_index), [*map(self._source, wanted)]
        bindings, adjoints = (
            [*self.emitter.bodies[-1].bindings],
            Adjoints(self.builder, self._stored),
        )
        seed_name = self.builder.get_unique_name(f"{target.name}_adjoint")
        adjoints.known[target] = self.emit(ones((), target.dtype), seed_name)
        adjoints.propagate(bindings, sources)
        gradients = []
        for var in sources:
            found = adjoints.known.get(var)
            if found is None:
                found = self.emit(calculus.zeros_like(var), f"{var.name}_adjoint")
            gradients.append(self.builder.emit_output(found, f"{var.name}_adjoint_out"))
        self.emitter.end_dataflow()
        both = Tuple([result, Tuple(gradients)])
        return self.emitter.end_function(function.params, both, None, True, function.attrs)

    def _source(self, var: Var) -> Var:
        found = self.updated(var)
        return found if isinstance(found, Var) else var

    def _target(self, result: Expr, index: int) -> Var:
        fields = list(result) if isinstance(result.ty, TupleType) else [result]
        if not 0 <= index < len(fields):
            message = f"target_index is {index}, but the function gives {len(fields)} values"
            raise IRError("bad-target", message)
        ty = fields[index].ty
        if not (isinstance(ty, TensorType) and ty.ndim == 0 and ty.dtype and ty.dtype.is_float):
            message = f"the target must be a float tensor of rank 0, not {ty!r}"
            raise IRError("bad-target", message, "reduce it, as with R.sum")
        target = fields[index]
        return target if isinstance(target, Var) else self.emit(target)

    def _forward(self, body: SeqExpr) -> Expr:
        """Emit `body` without its checkpoints' markers, and with the functions that it calls."""
        for binding in body.bindings():
            self.emitter.span = binding.span
            var, value = binding.var, self.value(binding.value)
            if obstacle := _obstacle(value):
                place = f" at {binding.span}" if binding.span else ""
                message = f"cannot differentiate this function: {var.name}{place} {obstacle}"
                raise IRError("no-gradient", message)
            op = value.op if type(value) is Call else None
            if (
                not self._inside.isdisjoint(variables(binding.value))
                and op is not end_checkpoint.op
            ):
                self._inside.add(var)
            if type(value) is Call and (op is start_checkpoint.op or op is end_checkpoint.op):
                self._stand_for(var, value.args[0])
                if op is start_checkpoint.op:
                    self._inside.add(var)
                    self._transient.difference_update(variables(value.args))
            elif not (type(value) is Call and self._inline(binding, value)):
                self.rebind(binding, value)
                if (
                    var in self._inside
                    and type(binding) is VarBinding
                    and type(value) is not Function
                ):
                    self._transient.add(self.updated(var))
        return self.updated(body.body)

    def _stand_for(self, var: Var, value: Expr) -> None:
        """Use `value` in place of `var`, which may be an output of the block."""
        if type(var) is Var and type(value) is not Var:
            value = self.builder.emit_output(value, var.name)
        self.replace(var, value if isinstance(value, Var) else self.emit(value, var.name))

    def _inline(self, binding: Binding, call: Call) -> bool:
        """Emit the body of the function that `call` calls, if that can be done."""
        if type(call.op) is not GlobalVar or call.op.name_hint in self._inlining:
            return False
        callee = self.module[call.op]
        if type(callee) is not Function or any(_obstacle(b.value) for b in callee.body.bindings()):
            return False
        callee, sizes = copy_with_new_vars(callee), dict[Var, Expr]()
        pairs = [*zip(callee.params, call.args)]
        for param, arg in pairs:
            match_symbols(param.ty, arg.ty, sizes)
        if not all(fits(arg.ty, instantiate(type_of(param), sizes)) for param, arg in pairs):
            return False
        for pair in (*sizes.items(), *pairs):
            self.replace(*pair)
        if binding.var in self._inside:
            self._inside.update(callee.params)
        self._inlining.append(call.op.name_hint)
        result = self._forward(callee.body)
        self._inlining.pop()
        self.rebind(binding, result)
        if binding.var in self._inside:
            self._transient.add(self.updated(binding.var))
        return True

    def _stored(self, var: Var, call: Call) -> tuple[Var, Call]:
        """A result and its call, computed again from the checkpoints as far as need be."""
        pending = [*reversed([*variables(call.args), var])]
        while pending:
            needed = pending[-1]
            if needed not in self._transient or needed in self._recomputed:
                pending.pop()
                continue
            value = self.emitter.lookup_binding(needed)
            assert value is not None
            operands = [each for each in variables(value) if each in self._transient]
            if missing := [each for each in operands if each not in self._recomputed]:
                pending += reversed(missing)
            else:
                again = substitute(value, self._recomputed)
                self._recomputed[needed] = self.emit(again, f"{needed.name}_cp")
        return self._recomputed.get(var, var), substitute(call, self._recomputed)


class _Tidier(Rewriter):
    """Cancels the transposes that the gradient of `x @ permute_dims(w)` makes, and drops the names
    of the gradients from the calls of kernels."""

    def _transpose_of(self, value: Expr | None) -> Expr | None:
        """`x`, if `value` is `x` with its last two axes exchanged."""
        if type(value) is not Call or value.op is not permute_dims.op:
            return None
        rank, axes = getattr(value.ty, "ndim", -1), value.attrs.axes
        order = range(rank)[::-1] if axes is None else [axis % rank for axis in axes]
        is_swap = rank >= 2 and [*order] == [*range(rank - 2), rank - 1, rank - 2]
        return value.args[0] if is_swap else None

    def _value_of(self, operand: Expr | None) -> Expr | None:
        return self.emitter.lookup_binding(operand) if isinstance(operand, Var) else None

    def _transposed(self, operand: Expr) -> Expr:
        original = self._transpose_of(self._value_of(operand))
        return calculus.transposed(operand) if original is None else original

    def rebind(self, binding: Binding, value: Expr) -> None:
        original = self._transpose_of(self._value_of(self._transpose_of(value)))
        if original is not None and type(binding.var) is DataflowVar:
            return self.replace(binding.var, original)
        super().rebind(binding, value)

    def rewrite(self, value: Expr, var: Var) -> Expr:
        if type(value) is Call and value.op is call_tir_with_grad.op:
            return call_tir.call(*value.args, ty_args=value.ty_args)
        product = self._value_of(self._transpose_of(value))
        if type(product) is not Call or product.op is not matmul.op:
            return value
        if all(getattr(each.ty, "ndim", -1) >= 2 for each in product.args):
            return matmul(*map(self._transposed, reversed(product.args)), **product.attrs)
        return value


def _own_copies(function: Function, copy: Function, wanted: Sequence[Var], name: str) -> list[Var]:
    """The variables of `copy` that stand for the `wanted` ones of `function`."""
    copies = dict(zip(bound_vars(function), bound_vars(copy)))
    for var in wanted:
        if not isinstance(var, Var) or var not in copies:
            hint = f'take the variables from the module, as in mod["{name}"].params'
            raise IRError("bad-source", f"{var!r} is not a variable of {name}", hint)
        if not (isinstance(var.ty, TensorType | TupleType) and holds_floats(var.ty)):
            message = f"only float tensors have gradients, and {var.name} is {var.ty!r}"
            raise IRError("bad-source", message)
    if len(set(wanted)) < len(wanted):
        raise IRError("bad-source", "require_grads has a variable twice")
    return [copies[var] for var in wanted]


def Gradient(
    func_name: str, require_grads: Var | Sequence[Var] | None = None, target_index: int = 0
) -> Pass:
    """Add the function `<func_name>_adjoint`, which gives `(result, gradients)`.

    The gradients are those of the result, or of its field `target_index`, which must be a float of
    rank 0. There is one for each of `require_grads`: by default, for each parameter.
    """
    given = [require_grads] if isinstance(require_grads, Var) else require_grads
    name = f"{func_name}_adjoint"

    def differentiate(mod: IRModule) -> IRModule:
        function = mod.definitions.get(func_name)
        if not isinstance(function, Function):
            raise IRError("unknown-name", f"the module has no Relax function {func_name!r}")
        if name in mod:
            raise IRError("duplicate-function", f"the module already has a function {name!r}")
        copy = copy_with_new_vars(function)
        wanted = copy.params if given is None else _own_copies(function, copy, [*given], func_name)
        maker = _Differentiator(mod)
        adjoint = _Tidier(maker.module).function(maker.adjoint(copy, wanted, target_index))
        maker.module[name] = remove_all_unused(adjoint).with_attr("global_symbol", name)
        return maker.module

    return named_pass("Gradient", differentiate)
