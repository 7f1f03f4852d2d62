"""Whether IR that was put together by hand, or by a pass, keeps the rules that the builder does."""

from __future__ import annotations

from tvmscript.analysis.calls import all_global_vars
from tvmscript.arith.subtyping import fits
from tvmscript.builder.emitter import NEEDS_A_BINDING, Emitter
from tvmscript.ir.core import BaseFunc, Expr, Op, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import (
    Binding,
    Call,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
)
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import variables, walk
from tvmscript.tir.verify import verify as verify_prim_func


def well_formed(obj: IRModule | Expr, check_ty: bool = True) -> bool:
    """Raise IRError, naming the function and the rule, unless `obj` is well formed.

    With `check_ty`, each value must also have the type that inference gives it.
    """
    if not isinstance(obj, IRModule):
        _Verifier(IRModule(), check_ty).definition(obj)
        return True
    verifier = _Verifier(obj, check_ty)
    for name, function in obj.definitions.items():
        try:
            _check_names(obj, name, function)
            verifier.definition(function)
        except IRError as error:
            error.message = f"in {name}: {error.message}"
            raise
    return True


def check_well_formed(obj: IRModule | Expr, check_ty: bool = True) -> bool:
    """Whether `well_formed` accepts `obj`."""
    try:
        return well_formed(obj, check_ty)
    except IRError:
        return False


def _check_names(mod: IRModule, name: str, function: BaseFunc) -> None:
    symbol = function.attrs.get("global_symbol", name)
    if symbol != name and isinstance(function, Function):
        raise IRError("wrong-symbol", f"its global_symbol is {symbol!r}, which is not its name")
    for callee in all_global_vars(function):
        if callee not in mod:
            raise IRError("unknown-function", f"no function is called {callee.name_hint!r}")


class _Verifier:
    """Takes the steps of building again, with the variables and values that are there."""

    def __init__(self, module: IRModule, check_ty: bool) -> None:
        self.emitter, self.check_ty = Emitter(module), check_ty
        self.defined: set[Var] = set()
        self.local: list[Var] = []  # The dataflow variables of the open block.

    def definition(self, function: Expr) -> None:
        if isinstance(function, PrimFunc):
            verify_prim_func(function)
        elif isinstance(function, Function):
            self.function(function)
        elif not function.opens_scope:
            raise IRError("not-a-function", f"expected a function or a module, not {function!r}")

    def define(self, var: Var) -> Type:
        """Record the definition of `var`, and return its type."""
        if var in self.defined:
            hint = "give each function its own, as relax.utils.copy_with_new_vars does"
            raise IRError("defined-twice", f"the variable {var.name} is defined twice", hint)
        if var.ty is None:
            raise IRError("untyped-variable", f"the variable {var.name} has no type")
        self.defined.add(var)
        return var.ty

    def function(self, function: Function) -> None:
        is_forced = bool(function.attrs.get("relax.force_pure"))
        if is_forced and not function.is_pure:
            raise IRError("bad-attribute", "relax.force_pure contradicts pure=False")
        for param in function.params:
            self.define(param)
        outer, self.local = self.local, []
        self.emitter.scopes.hide(outer)  # A closure may outlive the dataflow block.
        self.emitter.begin_body(function.params, is_forced or not function.is_pure)
        self.emitter.check_type(function.ret_ty)
        self.body(function.body)
        self.emitter.scopes.visible.update(outer)
        self.local = outer

    def body(self, sequence: SeqExpr) -> None:
        """Check the body that has just been begun, and end it."""
        for block in sequence.blocks:
            if type(block) is DataflowBlock:
                self.emitter.begin_dataflow()
            for binding in block.bindings:
                self.binding(binding, type(block) is DataflowBlock)
            self.emitter.end_dataflow()
            self.local = []
        self.operands(sequence.body)
        self.emitter.end_body(())

    def binding(self, binding: Binding, in_dataflow: bool) -> None:
        var, value = binding.var, binding.value
        ty = self.define(var)
        if type(var) is DataflowVar and not in_dataflow:
            raise IRError("no-dataflow", f"the dataflow variable {var.name} is in no such block")
        if type(value) is Function:
            self.emitter.scopes.define(var)  # It may call itself.
        if value.ty is None:
            raise IRError("untyped-value", f"the value of {var.name} has no type", "use Normalize")
        self.value(value)
        self.expect(binding.ty if type(binding) is MatchCast else value.ty, ty, var.name)
        self.emitter.add_binding(binding)
        self.emitter.check_type(ty)
        if type(var) is DataflowVar:
            self.local.append(var)

    def value(self, value: Expr) -> None:
        if type(value) is Function:
            self.function(value)
        elif type(value) is If:
            self.operands(value.cond)
            for branch in (value.true_branch, value.false_branch):
                self.emitter.begin_body()
                self.body(branch)
        elif type(value) is Call:
            self.operands(*value.args, *([] if type(value.op) is Op else [value.op]))
            for ty in value.ty_args:
                self.emitter.check_type(ty)
            if self.check_ty and value.ty is not None:
                self.expect(self.emitter.normalize(value).ty, value.ty, "a call")
        else:
            self.operands(value.tuple_value if type(value) is TupleGetItem else value)

    def operands(self, *operands: Expr) -> None:
        for part in walk(operands, lambda part: type(part) is Tuple):
            if isinstance(part, (*NEEDS_A_BINDING, SeqExpr, PrimFunc, Op)):
                message = f"a {type(part).__name__} cannot be an operand"
                raise IRError("not-normalized", message, "bind it to a variable, or use Normalize")
        for var in variables(operands):
            if var not in self.emitter.scopes.visible:
                raise self.emitter.scopes.error_for(var)

    def expect(self, found: Type | None, stated: Type, subject: str) -> None:
        if self.check_ty and fits(found, stated) is False:
            message = f"{subject} is said to be {stated!r}, but is {found!r}"
            raise IRError("annotation-mismatch", message)
