"""Turns expressions into typed bindings in normal form, in which operands are never calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from tvmscript import arith
from tvmscript.arith.dimensions import is_size
from tvmscript.arith.subtyping import defined_symbols, erase, fits, join
from tvmscript.builder.names import NameSupply
from tvmscript.builder.scopes import Scopes
from tvmscript.ir.core import ANY, AnyType, Expr, GlobalVar, Op, PrimType, TupleType, Type, Var
from tvmscript.ir.errors import IRError, Span
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node, copied
from tvmscript.ir.prim import IntImm, PrimExpr
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    VarBinding,
    as_expr,
)
from tvmscript.ir.traversal import nodes_in, substitute, variables
from tvmscript.ir.types import Dims, ShapeExpr, TensorType
from tvmscript.ops import inference

MAX_NESTING = 90  # Python, which must be able to read our text, indents at most 100 times.
_EMPTY = Tuple(())
_NO_PAIR = (None, None)
_settle_type = vars(Call)["ty"].__set__  # As `settle` would, in a third of its time.
_LITERALS = (Constant, ShapeExpr, IntImm)
_KERNEL_CALLS = {Op("relax.call_tir"), Op("relax.call_tir_inplace")}
NEEDS_A_BINDING = (Call, TupleGetItem, If, Function)


class Body:
    """The bindings of a function or a branch, so far."""

    def __init__(self, allows_effects: bool) -> None:
        self.allows_effects = allows_effects
        self.blocks: list[tuple[type[BindingBlock], list[Binding]]] = []
        self.bindings: list[Binding] = []  # Of the open block.
        self.in_dataflow = False
        # A call that is an operand several times in one block is bound once. It is kept with its
        # variable so that its `id` stays its own.
        self.operands: dict[int, tuple[Expr, Expr]] = {}

    def close_block(self) -> None:
        """Empty blocks are dropped and neighbours of one kind merged, as printing would."""
        self.operands = {}
        if self.bindings:
            kind = DataflowBlock if self.in_dataflow else BindingBlock
            if not self.blocks or self.blocks[-1][0] is not kind:
                self.blocks.append((kind, []))
            self.blocks[-1][1].extend(self.bindings)
            self.bindings = []


class Emitter:
    """The steps of building that the parser, `BlockBuilder` and passes all take.

    Unless `checks` is off, it refuses a variable that is not visible and a misplaced effect.
    If it `trusts_types`, an annotation or a kernel's `out_ty` stands even where it cannot hold,
    for the verifier to find. An error from a type rule carries the call at fault as `culprit`.
    """

    def __init__(
        self, module: IRModule | None = None, checks: bool = True, trusts_types: bool = False
    ) -> None:
        self.module = IRModule() if module is None else module
        self.checks, self.trusts_types = checks, trusts_types
        self.names = NameSupply()
        self.scopes = Scopes()
        self.bodies: list[Body] = []
        self.span: Span | None = None  # Given to the bindings that are emitted.
        self._values: dict[Var, Expr] = {}
        self._successors: dict[Var, Var] = {}  # See `replace_variables`.
        # Networks repeat their layers, so most calls have the types of one that was seen before.
        self._alike: dict[Hashable, Call] = {}
        # An inferred type and an equal annotation, by the former's `id`.
        self._agreeing: dict[int, tuple[Type | None, Type]] = {}

    # Bodies and blocks

    def begin_body(self, params: Iterable[Var] = (), allows_effects: bool | None = None) -> None:
        """Start a function, or without `allows_effects` a branch."""
        if len(self.bodies) > MAX_NESTING:
            raise IRError("limit", f"functions and branches nest at most {MAX_NESTING} deep")
        if allows_effects is None:
            allows_effects = not self.bodies or self.bodies[-1].allows_effects
        self.bodies.append(Body(allows_effects))
        self.scopes.open()
        self.declare_parameters(tuple(params))

    def declare_parameters(self, params: Sequence[Var]) -> None:
        for param in params:
            if not isinstance(param, Var) or param.ty is None:
                raise IRError("bad-parameter", f"a parameter is a Var with a type, not {param!r}")
            if self.checks and (param in self.scopes.visible or isinstance(param, DataflowVar)):
                raise IRError("bad-parameter", f"{param.name} cannot be a parameter here")
            if isinstance(getattr(param.ty, "shape", None), Var):  # It must come earlier.
                self.check_type(param.ty)
            self.scopes.define(param)
        open_types = [ty for param in params if (ty := param.ty) and not ty.is_closed]
        self.scopes.define_missing(var for ty in open_types for var in defined_symbols(ty))
        for ty in open_types:
            self.check_type(ty)

    def is_symbol(self, var: Var) -> bool:
        """Whether a branch's type may mention `var`. As in TVM, not if a binding computes it."""
        return type(var.ty) is PrimType and var in self.scopes.visible and var not in self._values

    def end_body(self, result: object, is_defined: Callable[[Var], bool] | None = None) -> SeqExpr:
        """Finish a body. Its type forgets the variables that are not defined outside it."""
        self.end_dataflow()
        value = self.operand(result)
        body = self.bodies.pop()
        body.close_block()
        self.scopes.close()
        self._alike.clear()  # What was inferred may rest on the body's dimensions.
        blocks = tuple([kind(tuple(bindings)) for kind, bindings in body.blocks])
        return SeqExpr.make(blocks, value, erase(value.ty or ANY, is_defined or self.is_symbol))

    def begin_dataflow(self) -> None:
        body = self.bodies[-1]
        if body.in_dataflow:
            raise IRError("nested-dataflow", "a dataflow block cannot hold another")
        body.close_block()
        body.in_dataflow = True

    def end_dataflow(self) -> None:
        """End the dataflow block, if one is open."""
        body = self.bodies[-1]
        if body.in_dataflow:
            self.scopes.hide([b.var for b in body.bindings if type(b.var) is DataflowVar])
            self._alike.clear()  # A type that a call states may mention one of those.
            body.close_block()
            body.in_dataflow = False

    def end_function(
        self,
        params: Sequence[Var],
        result: object,
        ret_ty: Type | None,
        is_pure: bool,
        attrs: Mapping[str, object] | None,
        excuses: Callable[[IRError], bool] = lambda _: False,
    ) -> Function:
        """Finish a function. A stated `ret_ty` is narrowed to the body's type where that is more
        exact, and refused if the body cannot have it, unless the caller `excuses` that error."""
        in_signature = variables(
            [ty for param in params if (ty := param.ty) and not ty.opens_scope]
        )
        own = {var for var in in_signature if type(var.ty) is PrimType}
        body = self.end_body(result, own.__contains__)
        if ret_ty is not None:
            ret_ty = erase(ret_ty, lambda v: v in own or v in params or v in self.scopes.visible)
            if self.checks and fits(body.body.ty, ret_ty) is False:
                message = f"the function must return {ret_ty!r}, but returns {body.body.ty!r}"
                error = IRError("return-type", message, _difference(body.body.ty, ret_ty))
                if not excuses(error):
                    raise error
        if ret_ty is None or (fits(body.ty, ret_ty) is True and body.ty != ret_ty):
            ret_ty = body.ty
        return Function(params, body, ret_ty, is_pure, attrs)

    def conditional(self, condition: Expr, then: SeqExpr, otherwise: SeqExpr) -> If:
        if not _may_be_condition(condition.ty):
            message = f"a condition is a scalar or a tensor of one element, not {condition.ty!r}"
            raise IRError("not-a-condition", message)
        return If(condition, then, otherwise, join(then.ty or ANY, otherwise.ty or ANY))

    # Bindings

    def bind(
        self, value: Expr, name: str = "", ty: Type | None = None, is_output: bool = False
    ) -> Var:
        """Bind the normalised `value` to a new variable, whose type may be stated as `ty`."""
        if ty is None:
            ty = value.ty
        elif ty is not value.ty:
            self.check_annotation(ty, value.ty)
        var = self.new_variable(name, ty, is_output)
        self.add_binding(VarBinding.make(var, value, self.span))
        return var

    def check_annotation(self, stated: Type, found: Type | None) -> None:
        """Raise if a value of the type `found` can never have the annotation `stated`."""
        if self._agreeing.get(id(found), _NO_PAIR)[1] is stated:
            return
        if stated == found:
            self._agreeing[id(found)] = found, stated
            return
        self.check_type(stated)
        if not self.trusts_types and fits(found, stated) is False:
            message = f"the annotation is {stated!r}, but the value is {found!r}"
            raise IRError("annotation-mismatch", message, _difference(found, stated))

    def bind_match(self, value: object, ty: Type, name: str = "") -> Var:
        """Bind `value` once it is found to have the type `ty`, which may name new dimensions."""
        operand = self.operand(value)
        if not isinstance(ty, Type):
            raise IRError("not-a-type", f"match_cast needs a type, not {ty!r}")
        if fits(operand.ty, ty) is False:
            raise IRError("impossible-match", f"a value of type {operand.ty!r} is never {ty!r}")
        var = self.new_variable(name, ty)
        self.add_binding(MatchCast(var, operand, ty, self.span))
        return var

    def new_variable(self, name: str, ty: Type | None, is_output: bool = False) -> Var:
        """As in TVM, every variable uses up a number, even one that has a name."""
        if not isinstance(name, str):
            raise IRError("bad-name", f"a variable's name is a string, not {name!r}")
        is_local = self._body().in_dataflow and not is_output
        numbered = self.names.fresh("lv" if is_local else "gv")
        return (DataflowVar if is_local else Var).make(name or numbered, ty)

    def add_binding(self, binding: Binding) -> None:
        """Append a binding whose value is normalised."""
        body = self._body()
        if type(binding) is MatchCast:
            self.scopes.define_missing(defined_symbols(binding.ty))
            self.check_type(binding.ty)
        if self.checks:
            self._check_effects(binding.value, body)
        body.bindings.append(binding)
        self.scopes.define(binding.var)
        if type(binding) is VarBinding:
            self._values[binding.var] = binding.value

    def add_foreign_binding(self, binding: Binding) -> None:
        """Check and append a binding that this emitter did not make."""
        var = binding.var
        if self.checks:
            if var in self.scopes.visible:
                raise IRError("bound-twice", f"{var.name} already has a value")
            if type(var) is DataflowVar and not self._body().in_dataflow:
                raise IRError("no-dataflow", f"{var.name} can only be bound in a dataflow block")
            if var.ty is None:
                raise IRError("untyped-variable", f"the variable {var.name} has no type")
            if type(binding.value) is Function:
                self.scopes.define(var)  # The function may call itself.
            if type(binding) is MatchCast:
                binding = binding.replace(value=self.operand(binding.value))
            else:
                binding = binding.replace(value=self.normalize(binding.value))
                self.check_annotation(var.ty, binding.value.ty)
        self.add_binding(binding)

    def replace_variables(self, changes: Mapping[Var, Var]) -> dict[Var, Var]:
        """Bind other variables in place of some of the latest block's, and rebuild the bindings
        that follow. From now on an old variable, as an operand, stands for its successor.

        The result has `changes`, and the variables whose types mentioned one of those.
        """
        body = self._body()
        bindings = body.bindings or (body.blocks[-1][1] if body.blocks else [])
        first, missing = len(bindings), set(changes)
        while missing and first:
            first -= 1
            missing.discard(bindings[first].var)
        replaced: dict[Var, Var] = {}
        for at, binding in enumerate(bindings[first:], first):
            old = binding.var
            if old in changes and not replaced and type(binding.value) is not Function:
                replaced[old] = changes[old]  # Nothing else in the first binding can change.
                binding = copied(binding, var=changes[old])
            else:
                new = substitute(changes.get(old, old), replaced)
                if new is not old:
                    replaced[old] = new
                binding = substitute(binding, replaced)
            bindings[at] = binding
            if old in self.scopes.visible:
                self.scopes.define(binding.var)
            if type(binding) is VarBinding:
                self._values[binding.var] = binding.value
        self.scopes.hide(replaced)
        self.scopes.sizes.update(new for old, new in replaced.items() if old in self.scopes.sizes)
        self._successors |= replaced
        if any(type(var.ty) is not TensorType for var in replaced):  # Types may mention it.
            self._alike.clear()
        return replaced

    def lookup_binding(self, var: Var) -> Expr | None:
        """The value that `var` was bound to, or None for a parameter."""
        return self._values.get(var)

    def _body(self) -> Body:
        if not self.bodies:
            hint = "emit inside `with bb.function(...)`"
            raise IRError("no-function", "no function is being built", hint)
        return self.bodies[-1]

    def _check_effects(self, value: Expr, body: Body) -> None:
        if type(value) is Call:
            if (body.in_dataflow or not body.allows_effects) and not inference.is_pure(value):
                place = "dataflow block" if body.in_dataflow else "pure function"
                hint = "mark the function @R.function(pure=False)"
                hint = "move it out of the block" if body.in_dataflow else hint
                message = f"{inference.callee_name(value)} has effects, so cannot be in a {place}"
                raise IRError("impure-call", message, hint)
        elif type(value) is If and body.in_dataflow:
            raise IRError("branch-in-dataflow", "a dataflow block cannot hold an if")

    def check_type(self, ty: Type) -> None:
        """Refuse a type that mentions a variable which is not visible."""
        if ty.is_closed or ty.opens_scope:
            return
        if isinstance(ty, TupleType):
            for item in ty.fields:
                self.check_type(item)
        else:
            self._check_variables(getattr(ty, "dims", None) or ty)

    def check_attributes(self, attrs: Mapping[str, object]) -> None:
        for part in nodes_in(attrs.values()) if attrs and self.checks else ():
            if not part.opens_scope:
                self._check_variables(part)

    def _check_variables(self, part: Node | Dims) -> None:
        if self.checks and self.bodies:
            for var in variables(part):
                if var not in self.scopes.visible:
                    raise self.scopes.error_for(var)

    # Normal form

    def operand(self, value: object) -> Expr:
        """`value` normalised, and bound to a variable unless it may stand as an operand."""
        expr = self.normalize(value)
        return self._as_operand(self.bind(expr)) if isinstance(expr, NEEDS_A_BINDING) else expr

    def normalize(self, value: object) -> Expr:
        """`value` with its type, and with the calls inside it bound first, from left to right."""
        done = self.bodies[-1].operands if self.bodies else {}
        if done and id(value) in done:
            return done[id(value)][1]
        if type(value) is Call and type(value.op) is Op and self._are_ready(value.args):
            return self._typed_call(value, value.op, value.args)
        if type(value) is TupleGetItem and value.tuple_value in self.scopes.visible:
            return value
        root = as_expr(value)
        stack = [(root, iter(_operands(root)), list[Expr]())]
        while True:
            expr, pending, ready = stack[-1]
            for part in pending:
                if type(part.ty) is TensorType and part in self.scopes.visible:
                    ready.append(part)
                elif type(part) is Tuple or isinstance(part, NEEDS_A_BINDING):
                    if id(part) not in done:
                        stack.append((part, iter(_operands(part)), []))
                        break
                    ready.append(done[id(part)][1])
                else:
                    ready.append(self._as_operand(self._leaf(part)))
            else:
                result = self._rebuilt(stack.pop()[0], ready)
                if not stack:
                    return result
                if isinstance(result, NEEDS_A_BINDING):
                    result = self._as_operand(self.bind(result))
                done[id(expr)] = expr, result
                stack[-1][2].append(result)

    def _are_ready(self, args: tuple[Expr, ...]) -> bool:
        """The commonest operands, which need no work: visible tensors, constants, up-to-date
        references to functions, and a tuple of those."""
        visible, minds_symbols = self.scopes.visible, self.checks or self._successors
        for arg in args:
            if type(arg.ty) is TensorType and arg in visible:
                continue
            if type(arg) is Tuple:
                if Tuple in map(type, arg.fields) or not self._are_ready(arg.fields):
                    return False
            elif type(arg) is GlobalVar:
                function = self.module.definitions.get(arg.name_hint)
                if function is None or function.ty is not arg.ty:
                    return False
            elif type(arg) not in _LITERALS or (minds_symbols and not arg.is_closed):
                return False
        return True

    @staticmethod
    def _as_operand(expr: Expr) -> Expr:
        """A variable of the empty tuple type becomes `()`, so its binding needs no name."""
        ty = expr.ty
        return _EMPTY if type(ty) is TupleType and not ty.fields and isinstance(expr, Var) else expr

    def _leaf(self, expr: Expr) -> Expr:
        if isinstance(expr, Var):
            if expr not in self.scopes.visible:
                if expr in self._successors:
                    return self._leaf(self._successors[expr])
                if expr.ty is None:
                    raise IRError("untyped-variable", f"the variable {expr.name} has no type")
                if self.checks and self.bodies:
                    raise self.scopes.error_for(expr)
        elif type(expr) is GlobalVar:
            if expr.name_hint in self.module or expr.ty is None:
                return self.module.get_global_var(expr.name_hint)
        elif type(expr) is ShapeExpr:
            if not expr.is_closed:
                expr = substitute(expr, self._successors)
                self._check_variables(expr)
        elif isinstance(expr, PrimExpr) and not expr.is_closed:
            expr = substitute(expr, self._successors)
            self._check_variables(expr)
        elif type(expr) is SeqExpr:
            return self.operand(self.replay(expr))
        return expr

    def _rebuilt(self, expr: Expr, parts: list[Expr]) -> Expr:
        if type(expr) is Call:
            op = expr.op if type(expr.op) is Op else parts.pop(0)
            return self._typed_call(expr, op, tuple(parts))
        if type(expr) is Tuple:
            return Tuple(parts)
        if type(expr) is TupleGetItem:
            return TupleGetItem(parts[0], expr.index)
        if type(expr) is not If and type(expr) is not Function:
            return self._as_operand(self._leaf(expr))
        depth = len(self.bodies)
        try:
            if isinstance(expr, Function):
                return self.normalize_function(expr)
            branches = map(self._branch, (expr.true_branch, expr.false_branch))
            return self.conditional(parts[0], *branches)
        finally:
            while len(self.bodies) > depth:  # After an error, the caller can go on building.
                self.bodies.pop()
                self.scopes.close()

    def _typed_call(self, written: Call, op: Expr, args: tuple[Expr, ...]) -> Call:
        attrs = inference.attributes_of(written)
        is_same = args is written.args and attrs is written.attrs
        call = written if is_same else Call.make(op, args, attrs, written.ty_args, None)
        key = inference.signature(call)
        alike = self._alike.get(key)
        ty = self._infer(call, written) if alike is None else alike.ty
        if call.ty is None:
            _settle_type(call, ty)
        elif call.ty is not ty:
            call = Call.make(op, args, attrs, written.ty_args, ty)
        if alike is None and key:
            self._alike[key] = call
        return call

    def _infer(self, call: Call, written: Call) -> Type:
        outer_sizes = is_size.set(self.scopes.sizes.__contains__)
        try:
            self.check_attributes(call.attrs)
            for ty in call.ty_args:
                self.check_type(ty)
            return inference.call_type(call, self.scopes.visible.__contains__, self._values)
        except IRError as error:
            if self.trusts_types and call.op in _KERNEL_CALLS and len(call.ty_args) == 1:
                return call.ty_args[0]
            if isinstance(call.op, Op):
                error.message = f"{inference.callee_name(call)}: {error.message}"
            if error.code in ("shape-mismatch", "rank-mismatch") and not error.hint:
                error.hint = _operand_shapes(call, error.message)
            error.culprit = written
            raise
        finally:
            is_size.reset(outer_sizes)

    def _branch(self, branch: SeqExpr) -> SeqExpr:
        self.begin_body()
        return self.end_body(self.replay(branch))

    def normalize_function(self, function: Function) -> Function:
        """`function` checked, with its body in normal form and its types inferred."""
        allows_effects = not function.is_pure or bool(function.attrs.get("relax.force_pure"))
        self.begin_body(function.params, allows_effects)
        result = self.replay(function.body)
        stated = function.ret_ty
        return self.end_function(function.params, result, stated, function.is_pure, function.attrs)

    def replay(self, sequence: SeqExpr) -> Expr:
        """Emit the bindings of `sequence` here, and return its result.

        A variable keeps its identity if it has a type, and is replaced by one that does if not.
        """
        typed: dict[Var, Expr] = {}
        for block in sequence.blocks:
            opens_dataflow = type(block) is DataflowBlock and not self._body().in_dataflow
            if opens_dataflow:
                self.begin_dataflow()
            for binding in block.bindings:
                var = binding.var
                if type(binding.value) is Function and var.ty is not None:
                    self.scopes.define(var)  # The function may call itself.
                written = substitute(binding.value, typed) if typed else binding.value
                is_match = type(binding) is MatchCast
                value = self.operand(written) if is_match else self.normalize(written)
                if var.ty is None:
                    var = typed[binding.var] = var.replace(ty=getattr(binding, "ty", value.ty))
                if type(binding) is MatchCast:
                    self.add_binding(MatchCast(var, value, binding.ty, binding.span))
                elif var is binding.var and value is binding.value:
                    self.add_binding(binding)
                else:
                    self.add_binding(VarBinding.make(var, value, binding.span))
            if opens_dataflow:
                self.end_dataflow()
        return substitute(sequence.body, typed)


def _difference(found: Type | None, wanted: Type | None) -> str | None:
    """The first thing that two tensor types disagree on."""
    if type(found) is not TensorType or type(wanted) is not TensorType:
        return None
    if found.ndim != wanted.ndim and -1 not in (found.ndim, wanted.ndim):
        return f"the rank is {found.ndim}, not {wanted.ndim}"
    for axis, (size, other) in enumerate(zip(found.dims or (), wanted.dims or ())):
        if arith.equal(size, other) is False:
            return f"dimension {axis} is {size!r}, not {other!r}"
    return (
        f"the dtype is {found.dtype}, not {wanted.dtype}" if found.dtype != wanted.dtype else None
    )


def _operand_shapes(call: Call, message: str) -> str | None:
    """The shapes that `message` does not show."""
    shapes = {
        arg.name: repr(arg.ty.dims)
        for arg in call.args
        if isinstance(arg, Var) and type(arg.ty) is TensorType and arg.ty.dims is not None
    }
    parts = [f"{name} has the shape {dims}" for name, dims in shapes.items() if dims not in message]
    return ", and ".join(parts) or None


def _may_be_condition(ty: Type | None) -> bool:
    if isinstance(ty, TensorType):
        return all(dim == 1 for dim in ty.dims or () if type(dim) is int)
    return isinstance(ty, PrimType | AnyType)


def _operands(expr: Expr) -> tuple[Expr, ...]:
    if type(expr) is Call:
        return expr.args if type(expr.op) is Op else (expr.op, *expr.args)
    if type(expr) is Tuple:
        return expr.fields
    if type(expr) is TupleGetItem:
        return (expr.tuple_value,)
    return (expr.cond,) if type(expr) is If else ()
