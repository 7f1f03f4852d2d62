"""The statements of a Relax function. They drive the same emitter as `BlockBuilder` does."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

from tvmscript.arith.subtyping import erase, join
from tvmscript.builder.block_builder import BlockBuilder
from tvmscript.builder.emitter import NEEDS_A_BINDING, Emitter
from tvmscript.builder.names import NameSupply
from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.core import ANY, UNIT, Expr, GlobalVar, PrimType, Type, Var
from tvmscript.ir.errors import Diagnostic, IRError
from tvmscript.ir.node import settle
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import DataflowVar, Function, SeqExpr, Tuple, VarBinding, const
from tvmscript.ir.scalars import constant, describe
from tvmscript.ir.traversal import nodes_in, substitute, variables, walk
from tvmscript.ir.types import ShapeType, TensorType
from tvmscript.parser.definitions import MACRO, decorator_of, open_module
from tvmscript.parser.evaluator import Routine
from tvmscript.parser.functions import (
    FunctionParser,
    MetaVar,
    as_type,
    is_declaration,
    outside_functions,
)
from tvmscript.parser.namespaces import in_relax
from tvmscript.parser.numbers import Numbers
from tvmscript.parser.scope import Scope

_DATAFLOW: Any = object()


class RelaxParser(FunctionParser):
    language = "Relax"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.emitter = Emitter(
            self.module, self.options.get("check_well_formed", self.reading.checks)
        )
        self.is_pure = bool(self.options["pure"])
        self.params: list[Var] = []
        self.returns: Type | None = None
        self._reads_shape = False
        self._outermost = self.name  # The function of the module that this is, or is inside.
        self.numbers = Numbers()
        self.unnamed: set[Var] = set()  # Bound by `R.match_cast`, for an assignment to name.
        self.output_position: int | None = None  # Of `R.output`, among the open block's bindings.

    @cached_property
    def block_builder(self) -> BlockBuilder:
        return BlockBuilder.driving(self.emitter)

    def declare(self) -> Function:
        with self.active():
            self._declare_scalars()
            for parameter, annotation in self.parameters():
                name, ty = parameter.name, self.type_of(parameter.annotation, annotation)
                is_scalar = isinstance(ty, PrimType)
                self.params.append(self._declared(name, ty) if is_scalar else Var(name, ty))
                if isinstance(ty, ShapeType) and name not in ("I", "R", "T"):
                    self.scope[name] = self.params[-1]  # It may be a later parameter's shape.
            for param in self.params:
                self.scope[param.name] = param
            if self.node.returns is not None:
                written = self.evaluate(self.node.returns)
                self.returns = UNIT if written is None else self.type_of(self.node.returns, written)
        return Function(self.params, Tuple(()), self.returns or ANY, self.is_pure)

    def _declare_scalars(self) -> None:
        """A scalar parameter may be a dimension of the others, before it or after."""
        for parameter in self.node.parameters or ():
            if type(parameter.annotation) is syntax.Dotted:
                ty = self.type_of(parameter.annotation, self.evaluate(parameter.annotation))
                if isinstance(ty, PrimType):
                    self.symbol(parameter.name, ty)

    def type_of(self, annotation: Syntax, value: Any) -> Type:
        ty = super().type_of(annotation, value)
        return ty if type(annotation) is syntax.Phrase else self.localized(ty)

    def localized(self, ty: Type) -> Type:
        """A type that was made outside any function, with this one's variables for its strings."""
        if ty.is_closed:
            return ty
        foreign = [var for var in variables(ty) if outside_functions().symbols.get(var.name) is var]
        return substitute(ty, {var: self.symbol(var.name) for var in foreign})

    def build(self) -> Function:
        *body, last = self.node.body
        if type(last) is syntax.With and type(last.body[-1]) is syntax.Return:
            body, last = [*body, last._replace(body=last.body[:-1])], last.body[-1]
        if type(last) is not syntax.Return:
            hint = "bind one name in both branches, and return it after them"
            message = f"{self.node.name} must end with a return"
            raise self.error(
                last, "missing-return", message, hint * (type(last) is syntax.If) or None
            )
        statement = self.node
        try:
            with self.active():
                self.emitter.begin_body(self.params, allows_effects=not self.is_pure)
                self.run(body)
                statement = last
                self.emitter.span = self.span(last)
                result = () if last.value is None else self._returned(self.evaluate(last.value))
                return self.emitter.end_function(
                    self.params,
                    result,
                    self.returns,
                    self.is_pure,
                    self.attributes(),
                    self._excuses,
                )
        except IRError as error:
            raise self.located(error, statement) from error

    def _excuses(self, error: IRError) -> bool:
        """TVM prints result types that it never checked, so in a dump a false one is a warning."""
        if self.reading.is_dump:
            span = self.span(self.node.returns)
            warning = Diagnostic(error.code, error.message, span, error.hint, severity="warning")
            self.reading.doubts[span] = warning
        return self.reading.is_dump

    def _returned(self, value: Any) -> Any:
        # The result has the type of a function that is in it, so that type must be the final one.
        own = self.module.definitions.get(self.name)
        for part in walk(nodes_in([value]), lambda part: type(part) is Tuple):
            if own is not None and getattr(part, "ty", None) is own.ty:
                _raise_endless_type()
            if type(part) is GlobalVar:
                self._complete(part.name_hint)
        is_typed = isinstance(self.returns, PrimType | TensorType)
        return (
            _number(value, self.returns) if is_typed and isinstance(value, int | float) else value
        )

    def _complete(self, name: str) -> None:
        read = self.reading.unread.get((id(self.module), name))
        if read is None:
            return
        own = id(self.module), self._outermost
        self.reading.unread[own] = _raise_endless_type
        try:
            read()
        finally:
            del self.reading.unread[own]

    def add_attributes(self, attrs: Any) -> None:
        super().add_attributes(attrs)
        self.emitter.check_attributes(self.attrs)
        if self.attrs.get("relax.force_pure"):
            self.emitter.bodies[-1].allows_effects = True

    def attribute(self, value: Any, name: str) -> Any:
        self._reads_shape |= name == "shape" and isinstance(value, Expr)
        return super().attribute(value, name)

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if not self.numbers or isinstance(callee, Routine):
            return super().call(callee, args, keywords)
        return self.numbers.attempt(partial(super().call, callee), args, keywords)

    def apply(self, symbol: str, *operands: Any) -> Any:
        if not self.numbers:
            return super().apply(symbol, *operands)
        return self.numbers.operate(partial(super().apply, symbol), *operands)

    def index(self, value: Any, key: Any) -> Any:
        return super().index(value, self.numbers.plain(key))

    def macro_result(self, value: Any) -> Any:
        return self.emitter.operand(value) if isinstance(value, Expr | tuple) else value

    # Assignments

    def _assign(self, statement: Syntax) -> None:
        written, stated = statement.value, None
        if written is None or type(written) is syntax.Assign:
            raise IRError("bad-target", "a binding has one target and a value")
        self.emitter.span, self._reads_shape = self.span(statement), False
        self.unnamed.clear()
        value = self.evaluate(written)
        if type(statement) is syntax.AnnotatedAssign:
            stated = self.type_of(statement.annotation, self.evaluate(statement.annotation))
        elif _is_python_value(value, written, self._reads_shape):
            return self.assign(statement.target, value, self.define)
        if type(statement.target) is syntax.Name:
            return self._bind(stated, statement.target, value)
        self.assign(statement.target, value, partial(self._bind, None))

    def _augmented_assign(self, statement: Syntax) -> None:
        start, end, target, operator, value = statement
        self._assign(
            syntax.Assign(start, end, target, syntax.Binary(start, end, target, operator, value))
        )

    def _bind(self, stated: Type | None, target: Syntax, value: Any) -> None:
        name = getattr(target, "name", "")
        if isinstance(value, Var) and value in self.unnamed:
            self.unnamed.remove(value)
            self.emitter.check_annotation(stated or value.ty, value.ty)
            settle(value, name=name, ty=stated or value.ty)
        elif type(value) is MetaVar:
            value = value.value
        elif is_declaration(value):
            value = self._declared(name, value.ty)
        elif isinstance(value, (Expr, tuple, int, float)) or stated is not None:
            written = value
            if isinstance(value, (int, float)):
                value = _number(value, stated)
            value = self.emitter.bind(self.emitter.normalize(value), name, stated)
            if stated is None and (self.numbers or not isinstance(written, Expr)):
                self.numbers.note(value, written)
        self.define(target, value)

    def _declared(self, name: str, ty: Type) -> Var:
        var = self.symbol(name, ty)
        if var.ty != ty:
            raise IRError("dtype-mismatch", f"{name} is already a variable of type {var.ty!r}")
        return var

    def _expression(self, statement: Syntax) -> None:
        self.emitter.span = self.span(statement)
        value = self.evaluate(statement.value)
        if isinstance(value, Var) and value in self.unnamed:
            self.unnamed.remove(value)
            settle(value, name="_")
        elif isinstance(value, Expr):
            value = self.emitter.normalize(value)
            if value.ty != UNIT:
                hint = "assign it to a name, or to _"
                raise IRError("unused-value", f"{describe(value)} is not used", hint)
            self.emitter.bind(value, "_")
        elif not (value is None or value is ... or isinstance(value, str)):
            raise IRError("unused-value", f"{describe(value)} is not used")

    # Blocks

    def _with(self, statement: Syntax) -> None:
        context, *others = statement.contexts
        value = self.evaluate(context.value)
        if others or context.target or value is not _DATAFLOW:
            hint = "add the brackets" if value is dataflow else None
            raise self.error(context, "unsupported", "Relax has only `with R.dataflow():`", hint)
        self.emitter.begin_dataflow()
        self.run(statement.body)
        position, self.output_position = self.output_position, None
        if position not in (None, len(self.emitter.bodies[-1].bindings)):
            raise self.error(statement.body[-1], "misplaced", "R.output must end its block")
        self.emitter.end_dataflow()

    def _assert(self, statement: Syntax) -> None:
        test = self.numbers.plain(self.evaluate(statement.test))
        if isinstance(test, Expr):
            raise IRError("unsupported", "`assert` is for what is known already", "use R.assert_op")
        if not test:
            reason = self.evaluate(statement.message) if statement.message else "it does not hold"
            raise IRError("assertion", f"the assertion fails: {describe(reason)}")

    def _for(self, statement: Syntax) -> None:
        self.unroll(statement, self.evaluate(statement.iterable))

    def _if(self, statement: Syntax) -> None:
        self.emitter.span = self.span(statement)
        test = self.evaluate(statement.test)
        if not isinstance(test, Expr):
            return self.run(statement.body if test else statement.otherwise or [])
        if statement.otherwise is None:
            raise IRError("missing-else", "an if needs an else that binds the same name")
        condition = self.emitter.operand(test)
        name, then_ty, then = self._branch(statement.body, "_then")
        other, else_ty, otherwise = self._branch(statement.otherwise, "_else")
        if name != other:
            message = f"both branches must end by binding one name, not {name} and {other}"
            raise IRError("branch-mismatch", message)
        self.emitter.span = self.span(statement)
        value = self.emitter.conditional(condition, then, otherwise)
        self.scope[name] = self.emitter.bind(value, name, join(then_ty, else_ty))

    def _branch(self, statements: list[Syntax], suffix: str) -> tuple[str, Type, SeqExpr]:
        """The name and the type of what a branch binds last, and the branch."""
        self.emitter.begin_body()
        with self.inside(Scope(self.scope)):
            self.run(statements)
        body = self.emitter.bodies[-1]
        bindings = body.bindings or (body.blocks[-1][1] if body.blocks else [])
        last = next((b for b in reversed(bindings) if type(b.var) is not DataflowVar), None)
        if last is None:
            message = "a branch must end by binding a name"
            raise self.error(statements[-1], "branch-mismatch", message)
        name = last.var.name
        result: Expr = last.var
        if (
            body.bindings
            and type(last) is VarBinding
            and not isinstance(last.value, NEEDS_A_BINDING)
        ):
            result = bindings.pop().value
        else:
            settle(result, name=name + suffix)
        branch = self.emitter.end_body(result)
        if type(statements[-1]) is not syntax.AnnotatedAssign:
            return name, branch.ty, branch
        return name, erase(last.var.ty, self.emitter.scopes.visible.__contains__), branch

    def _local_function(self, node: Syntax) -> None:
        decorator = decorator_of(self, node)
        if decorator.read is MACRO.read:
            self.scope[node.name] = decorator.read(self, node, decorator)
            return
        parser = decorator.function_parser(self, node, self.module)
        if not isinstance(parser, RelaxParser):
            raise IRError("bad-decorator", "only a Relax function can be nested in one")
        parser.emitter, parser.numbers, parser.is_public = self.emitter, self.numbers, False
        parser._outermost = self._outermost
        visible, shadowed = self.emitter.scopes.visible, {p.name for p in node.parameters or ()}
        parser.symbols = {
            name: var
            for name, var in self.symbols.items()
            if var in visible and name not in shadowed
        }
        # The function may call itself, so its variable comes first, with the declared type.
        var = self.scope[node.name] = self.emitter.new_variable(node.name, parser.declare().ty)
        self.emitter.scopes.define(var)
        outer_names, self.emitter.names = self.emitter.names, NameSupply()
        function = parser.build()
        self.emitter.names = outer_names
        settle(var, ty=function.ty)
        self.emitter.add_binding(VarBinding(var, function, self.span(node)))

    def _early_return(self, statement: Syntax) -> None:
        hint = "bind the result to a name, and return that at the end"
        raise IRError("misplaced-return", "a function returns once, in its last statement", hint)

    statement_rules = FunctionParser.statement_rules | {
        syntax.Assign: _assign,
        syntax.AnnotatedAssign: _assign,
        syntax.AugmentedAssign: _augmented_assign,
        syntax.ExpressionStatement: _expression,
        syntax.Assert: _assert,
        syntax.With: _with,
        syntax.For: _for,
        syntax.If: _if,
        syntax.FunctionDef: _local_function,
        syntax.Return: _early_return,
    }


def _raise_endless_type() -> None:
    raise IRError("return-type", "a function that returns itself would have an endless type")


def _number(value: float, stated: Type | None) -> Expr:
    """As in TVM, a number that is bound by itself is a tensor, unless a scalar is asked for."""
    if isinstance(stated, PrimType):
        return constant(value, stated.dtype)
    return const(value, getattr(stated, "dtype", None))


def _is_python_value(value: Any, written: Syntax, reads_shape: bool) -> bool:
    """Whether a plain assignment only names `value`. A number that is written out is bound, as in
    TVM; one that is computed, or read from `x.shape`, stays a number to compute with."""
    parts = value if type(value) is tuple else (value,)
    if reads_shape and all(isinstance(part, int) or is_prim(part) for part in parts):
        return True
    if type(written) in (syntax.Literal, syntax.Unary, syntax.Tuple):
        return False
    return all(isinstance(part, int | float) for part in parts)


@in_relax("dataflow")
def dataflow() -> Any:
    """`with R.dataflow():` holds bindings without effects; only its outputs are seen after it."""
    return _DATAFLOW


@in_relax("output")
def output(*outputs: Var) -> None:
    """Let variables of the dataflow block be used after it."""
    parser = RelaxParser.current("R.output")
    body = parser.emitter.bodies[-1]
    if not body.in_dataflow or parser.output_position is not None:
        raise IRError("misplaced", "R.output comes once, at the end of a dataflow block")
    local, parser.output_position = {binding.var for binding in body.bindings}, len(body.bindings)
    for var in outputs:
        if not (isinstance(var, Var) and var in local):
            raise IRError("argument-type", f"R.output takes variables of its block, not {var!r}")
        # Changing the class spares a rewrite of the block, and of every list that holds `var`.
        settle(var, __class__=Var)


@in_relax("func_attr")
def func_attr(attrs: dict[str, Any]) -> None:
    """Give the function attributes."""
    RelaxParser.current("R.func_attr").add_attributes(attrs)


@in_relax("emit")
def emit(value: Any, annotate_ty: Type | None = None) -> Var:
    """Bind `value` to a new variable, as an assignment would."""
    emitter = RelaxParser.current("R.emit").emitter
    return emitter.bind(emitter.normalize(value), "", annotate_ty and as_type(annotate_ty))


@in_relax("emit_te")
def emit_te(func: Any, *args: Any, **kwargs: Any) -> Expr:
    """A call of a new PrimFunc of the module, as `BlockBuilder.call_te` makes it."""
    open_module("R.emit_te")
    return RelaxParser.current("R.emit_te").block_builder.call_te(func, *args, **kwargs)


@in_relax("emit_match_cast")
def emit_match_cast(value: Any, ty: Any) -> Var:
    """As `R.match_cast`, but an assignment makes another variable of the result."""
    parser = RelaxParser.current("R.match_cast")
    return parser.emitter.bind_match(value, parser.localized(as_type(ty)))


@in_relax("match_cast")
def match_cast(value: Any, ty: Any) -> Var:
    """`value`, checked at run time to have the type `ty`, whose new dimensions it defines."""
    var = emit_match_cast(value, ty)
    RelaxParser.current("R.match_cast").unnamed.add(var)
    return var


@in_relax("emit_var_binding")
def emit_var_binding(value: VarBinding) -> Var:
    """Append a ready binding."""
    RelaxParser.current("R.emit_var_binding").emitter.add_foreign_binding(value)
    return value.var
