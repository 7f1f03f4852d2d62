"""Computing each value once."""

from __future__ import annotations

from tvmscript.analysis.liveness import has_effects
from tvmscript.analysis.variables import bindings_in
from tvmscript.ir.core import Expr, Op, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Binding, BindingBlock, Call, DataflowVar, Function, Tuple, VarBinding
from tvmscript.ir.traversal import variables
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter

# These count as pure, but each call gives memory of its own.
_ALLOCATORS = ("alloc_tensor", "alloc_storage")


def overwritten_in(function: Function) -> set[Var]:
    """The variables whose memory a call in `function` writes to, under any of their names."""
    found: set[Var] = set()
    for binding in reversed(bindings_in(function)):
        value = binding.value
        if type(value) is Call and "inplace_indices" in value.attrs:
            first = value.args[1]
            is_packed = value.op is Op("relax.call_inplace_packed")
            args = first.fields if type(first) is Tuple and not is_packed else value.args[1:]
            found.update(variables([args[i] for i in value.attrs["inplace_indices"] if i != -1]))
        elif binding.var in found and type(value) is not Call:
            found.update(variables(value))
    return found


class _Eliminator(Rewriter):
    def __init__(self, module: IRModule, call_only: bool) -> None:
        super().__init__(module)
        self.call_only = call_only
        self.computed: dict[int, list[tuple[object, Var]]] = {}
        self.overwritten: set[Var] = set()
        self.outputs: dict[Var, Var] = {}

    def function(self, function: Function) -> Function:
        # Reusing a value of the enclosing function would make a closure of this one.
        outer, self.computed = self.computed, {}
        self.overwritten |= overwritten_in(function)
        result = super().function(function)
        self.computed = outer
        return result

    def rebind(self, binding: Binding, value: Expr) -> None:
        if not self._may_share(binding.var, value):
            return super().rebind(binding, value)
        computation = (value, self.updated(getattr(binding, "ty", None)))
        visible = self.emitter.scopes.visible
        # The structural hash does not tell free variables apart.
        operands = (var for var in variables(value) if var in visible)
        alike = self.computed.setdefault(hash((structural_hash(value), *operands)), [])
        alike[:] = [entry for entry in alike if entry[1] in visible]
        earlier = next((var for known, var in alike if structural_equal(known, computation)), None)
        if earlier is None:
            super().rebind(binding, value)
            return alike.append((computation, self.updated(binding.var)))
        super().rebind(VarBinding(binding.var, binding.value, binding.span), earlier)
        if type(value) is DataflowVar and type(binding.var) is Var:
            return  # Two outputs for one value stay two.
        if self.emitter.bodies[-1].in_dataflow and type(binding.var) is Var:
            output = self.outputs[binding.var] = self.updated(binding.var)
            alike.append((computation, output))
        self.replace(binding.var, earlier)

    def block(self, block: BindingBlock) -> None:
        outer, self.outputs = self.outputs, {}
        super().block(block)
        # An output stands for the earlier variable only until its block ends.
        for var, output in self.outputs.items():
            self.replace(var, output)
        self.outputs = outer

    def _may_share(self, var: Var, value: Expr) -> bool:
        if var in self.overwritten or has_effects(value):
            return False
        if type(value) is not Call:
            return not self.call_only
        return not (type(value.op) is Op and value.op.name.endswith(_ALLOCATORS))


def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    """Bind a value that is computed again to its first variable, and use that one.

    `CanonicalizeBindings` then removes those aliases.
    """
    return named_pass("EliminateCommonSubexpr", lambda mod: _Eliminator(mod, call_only).run(), 1)
