"""The statements of a Relax function. They drive the same emitter as `BlockBuilder` does."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from tvmscript.arith.subtyping import erase, join
from tvmscript.builder.emitter import Emitter
from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.core import ANY, UNIT, Expr, PrimType, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Function, SeqExpr, Tuple, VarBinding, as_expr, const
from tvmscript.ir.scalars import cast, describe
from tvmscript.ir.traversal import substitute, variables
from tvmscript.parser.definitions import decorator_of, function_decorator
from tvmscript.parser.functions import FunctionParser, MetaVar, is_declaration
from tvmscript.parser.namespaces import in_relax
from tvmscript.parser.scope import Scope

_DATAFLOW: Any = object()


class Match(NamedTuple):
    """What `R.match_cast` gives, until an assignment names it."""

    value: Any
    ty: Type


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
        self.outputs: list[Var] | None = None  # Of the open dataflow block.
        self._dataflow_names: list[str] = []
        self._reads_shape = False

    def declare(self) -> Function:
        with self.active():
            self._declare_scalars()
            for parameter, annotation in self.parameters():
                ty = self.type_of(parameter.annotation, annotation)
                is_symbol = isinstance(ty, PrimType) and parameter.name in self.symbols
                self.params.append(
                    self.symbols[parameter.name] if is_symbol else Var(parameter.name, ty)
                )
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

    def build(self) -> Function:
        *body, last = self.node.body
        if type(last) is not syntax.Return:
            raise self.error(last, "missing-return", f"{self.node.name} must end with a return")
        statement = self.node
        try:
            with self.active():
                self.emitter.begin_body(self.params, allows_effects=not self.is_pure)
                self.run(body)
                statement = last
                self.emitter.span = self.span(last)
                result = () if last.value is None else self._returned(self.evaluate(last.value))
                return self.emitter.end_function(
                    self.params, result, self.returns, self.is_pure, self.attributes()
                )
        except IRError as error:
            raise self.located(error, statement) from error

    def _returned(self, value: Any) -> Any:
        if type(value) is Match:
            return self.emitter.bind_match(*value)
        return self._number(value, self.returns) if type(value) in (bool, int, float) else value

    @staticmethod
    def _number(value: float, stated: Type | None) -> Expr:
        """As in TVM, a number by itself is a tensor, unless a scalar is asked for."""
        if isinstance(stated, PrimType):
            return cast(as_expr(value), stated.dtype)
        return const(value, getattr(stated, "dtype", None))

    def add_attributes(self, attrs: Any) -> None:
        super().add_attributes(attrs)
        if self.attrs.get("relax.force_pure"):
            self.emitter.bodies[-1].allows_effects = True

    def attribute(self, value: Any, name: str) -> Any:
        self._reads_shape |= name == "shape" and isinstance(value, Expr)
        return super().attribute(value, name)

    def macro_result(self, value: Any) -> Any:
        return self.emitter.operand(self._returned(value))

    # Assignments

    def _assign(self, statement: Syntax) -> None:
        written, stated = statement.value, None
        if written is None or type(written) is syntax.Assign:
            raise IRError("bad-target", "a binding has one target and a value")
        self.emitter.span, self._reads_shape = self.span(statement), False
        value = self.evaluate(written)
        if type(statement) is syntax.AnnotatedAssign:
            stated = self.type_of(statement.annotation, self.evaluate(statement.annotation))
        elif _is_python_value(value, written, self._reads_shape):
            return self.assign(statement.target, value, self.define)
        if type(statement.target) is syntax.Name:
            return self._bind(stated, statement.target, value)
        if isinstance(value, Expr):
            value = self.emitter.operand(value)
        self.assign(statement.target, value, partial(self._bind, None))

    def _augmented_assign(self, statement: Syntax) -> None:
        start, end, target, operator, value = statement
        self._assign(
            syntax.Assign(start, end, target, syntax.Binary(start, end, target, operator, value))
        )

    def _bind(self, stated: Type | None, target: Syntax, value: Any) -> None:
        name = getattr(target, "name", "")
        if type(value) is Match:
            value = self.emitter.bind_match(*value, name, stated)
        elif type(value) is MetaVar:
            value = value.value
        elif is_declaration(value):
            value = self._declared(name, value.ty)
        elif isinstance(value, Expr | tuple | int | float) or stated is not None:
            if isinstance(value, int | float):
                value = self._number(value, stated)
            value = self.emitter.bind(self.emitter.normalize(value), name, stated)
        self.define(target, value)
        self._dataflow_names.append(name)

    def _declared(self, name: str, ty: Type) -> Var:
        var = self.symbol(name, ty)
        if var.ty != ty:
            raise IRError("dtype-mismatch", f"{name} is already a variable of type {var.ty!r}")
        return var

    def _expression(self, statement: Syntax) -> None:
        self.emitter.span = self.span(statement)
        value = self.evaluate(statement.value)
        if type(value) is Match:
            self.emitter.bind_match(*value, "_")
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
        if others or context.target or self.evaluate(context.value) is not _DATAFLOW:
            raise self.error(context, "unsupported", "Relax has only `with R.dataflow():`")
        self.emitter.begin_dataflow()
        self.outputs, self._dataflow_names = [], []
        self.run(statement.body)
        replaced = self.emitter.end_dataflow(self.outputs)
        self.outputs = None
        for name in self._dataflow_names:
            value = self.scope[name]
            if isinstance(value, Var) and value in replaced:
                self.scope[name] = replaced[value]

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
        then_var, then = self._branch(statement.body, "_then")
        else_var, otherwise = self._branch(statement.otherwise, "_else")
        name = then_var.name
        if name != else_var.name:
            message = f"both branches must end by binding one name, not {name} and {else_var.name}"
            raise IRError("branch-mismatch", message)
        value = self.emitter.conditional(condition, then, otherwise)
        is_visible = self.emitter.scopes.visible.__contains__
        stated = join(erase(then_var.ty, is_visible), erase(else_var.ty, is_visible))
        self.emitter.span = self.span(statement)
        self.scope[name] = self.emitter.bind(value, name, stated)

    def _branch(self, statements: list[Syntax], suffix: str) -> tuple[Var, SeqExpr]:
        """A branch, and the variable that its last statement binds."""
        self.emitter.begin_body()
        with self.inside(Scope(self.scope)):
            self.run(statements)
        bindings = self.emitter.bodies[-1].bindings
        if not bindings:
            message = "a branch must end by binding a name"
            raise self.error(statements[-1], "branch-mismatch", message)
        last = bindings[-1]
        if type(last) is VarBinding and isinstance(last.value, Var):
            return last.var, self.emitter.end_branch(bindings.pop().value)
        result = Var(last.var.name + suffix, last.var.ty)
        self.emitter.add_binding(substitute(bindings.pop(), {last.var: result}))
        return last.var, self.emitter.end_branch(result)

    def _local_function(self, node: Syntax) -> None:
        parser = decorator_of(self, node).function_parser(self, node, self.module)
        if not isinstance(parser, RelaxParser):
            raise IRError("bad-decorator", "only a Relax function can be nested in one")
        parser.emitter, parser.is_public = self.emitter, False
        visible = self.emitter.scopes.visible
        parser.symbols = {name: var for name, var in self.symbols.items() if var in visible}
        # The function may call itself, so its variable comes first, with the declared type.
        early = self.scope[node.name] = self.emitter.new_variable(node.name, parser.declare().ty)
        self.emitter.scopes.define(early)
        function = parser.build()
        var = self.scope[node.name] = type(early)(node.name, function.ty)
        if any(used is early for used in variables(function.body)):
            function = substitute(function, {early: var})
        self._dataflow_names.append(node.name)
        self.emitter.add_binding(VarBinding(var, function, self.span(node)))

    def _early_return(self, statement: Syntax) -> None:
        hint = "bind the result to a name, and return that at the end"
        raise IRError("misplaced-return", "a function returns once, in its last statement", hint)

    statement_rules = FunctionParser.statement_rules | {
        syntax.Assign: _assign,
        syntax.AnnotatedAssign: _assign,
        syntax.AugmentedAssign: _augmented_assign,
        syntax.ExpressionStatement: _expression,
        syntax.With: _with,
        syntax.For: _for,
        syntax.If: _if,
        syntax.FunctionDef: _local_function,
        syntax.Return: _early_return,
    }


def _is_python_value(value: Any, written: Syntax, reads_shape: bool) -> bool:
    """Whether a plain assignment only names `value`. A number that is written out is bound, as in
    TVM; one that is computed, or read from `x.shape`, stays a number to compute with."""
    parts = value if type(value) is tuple else (value,)
    if reads_shape and all(isinstance(part, int) or is_prim(part) for part in parts):
        return True
    if type(written) in (syntax.Literal, syntax.Unary, syntax.Tuple):
        return False
    return all(isinstance(part, int | float) for part in parts)


in_relax("function")(function_decorator("R.function", RelaxParser, pure=True))


@in_relax("dataflow")
def dataflow() -> Any:
    """`with R.dataflow():` holds bindings without effects; only its outputs are seen after it."""
    return _DATAFLOW


@in_relax("output")
def output(*variables: Var) -> None:
    """Let variables of the dataflow block be used after it."""
    parser = RelaxParser.current("R.output")
    if parser.outputs is None:
        raise IRError("misplaced", "R.output belongs in a dataflow block")
    for var in variables:
        if not isinstance(var, Var):
            raise IRError("argument-type", f"R.output takes variables, not {describe(var)}")
    local = {binding.var for binding in parser.emitter.bodies[-1].bindings}
    parser.outputs += [var for var in variables if var in local]


@in_relax("func_attr")
def func_attr(attrs: dict[str, Any]) -> None:
    """Give the function attributes."""
    RelaxParser.current("R.func_attr").add_attributes(attrs)


@in_relax("emit")
def emit(value: Any, annotate_ty: Type | None = None) -> Var:
    """Bind `value` to a new variable, as an assignment would."""
    emitter = RelaxParser.current("R.emit").emitter
    return emitter.bind(emitter.normalize(value), "", annotate_ty)
