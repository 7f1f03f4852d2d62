"""The statements of a Relax function. They drive the same emitter as `BlockBuilder` does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, NoReturn

from tvmscript.arith.subtyping import erase, join
from tvmscript.builder.block_builder import BlockBuilder
from tvmscript.builder.emitter import NEEDS_A_BINDING, Emitter
from tvmscript.builder.names import NameSupply
from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression, Statement
from tvmscript.ir.core import ANY, UNIT, Expr, GlobalVar, PrimType, Type, Var
from tvmscript.ir.errors import Diagnostic, IRError, Suggestion
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import (
    Call,
    DataflowVar,
    Function,
    SeqExpr,
    Tuple,
    TupleGetItem,
    VarBinding,
    const,
)
from tvmscript.ir.scalars import constant, describe
from tvmscript.ir.traversal import nodes_in, substitute, variables, walk
from tvmscript.ir.types import ShapeType, TensorType
from tvmscript.ops import PUBLIC, Operator
from tvmscript.parser.closures import Closure
from tvmscript.parser.definitions import MACRO, decorator_of, open_module
from tvmscript.parser.functions import (
    FunctionParser,
    MetaVar,
    Options,
    as_type,
    declared_type,
    outside_functions,
)
from tvmscript.parser.named_numbers import NamedNumbers
from tvmscript.parser.namespaces import R, in_relax
from tvmscript.parser.reading import Reading
from tvmscript.parser.relax_names import call_by_name, tuple_value
from tvmscript.parser.sandbox import BUILTINS
from tvmscript.parser.scope import Scope
from tvmscript.parser.variables import makes_variable

_DATAFLOW = object()


class RelaxParser(FunctionParser):
    language = "Relax"

    def __init__(
        self,
        reading: Reading,
        scope: Scope,
        node: syntax.FunctionDef,
        module: IRModule,
        options: Options,
    ) -> None:
        super().__init__(reading, scope, node, module, options)
        if scope["R"] is R:  # Each line asks for it, and a name is soonest found here.
            self.scope["R"] = R
        self.emitter = Emitter(module, self.checks, trusts_types=not self.checks)
        self.is_pure = options["pure"]
        self.returns: Type | None = None
        self._reads_shape = False
        self._outermost = self.name  # The function of the module that this is, or is inside.
        self.numbers = NamedNumbers()
        self.unnamed: set[Var] = set()  # Bound by `R.match_cast`, for an assignment to name.
        self.announced: set[Var] = set()  # By `gv: R.Tuple`, for `R.output` to list.
        self._constructed: set[Var] = set()  # By `T.Var` and its like.
        self._last_block: tuple[syntax.With, Expression] | None = None  # If a return ends it.
        self._result: Expr | None = None
        self.output_position: int | None = None  # Of `R.output`, among the open block's bindings.

    @cached_property
    def block_builder(self) -> BlockBuilder:
        return BlockBuilder.driving(self.emitter)

    def declare(self) -> Function:
        with self.active():
            self.declare_scalar_parameters()
            for name, _, ty in self.parameters():
                is_scalar = isinstance(ty, PrimType)
                self.params.append(self._declared(name, ty) if is_scalar else Var(name, ty))
                if isinstance(ty, ShapeType) and name not in ("I", "R", "T"):
                    self.scope[name] = self.params[-1]  # It may be a later parameter's shape.
            for param in self.params:
                self.scope[param.name] = param
            self.returns = self.result_type()
        return Function(self.params, Tuple(()), self.returns or ANY, self.is_pure)

    def type_of(self, annotation: Expression, value: object) -> Type:
        if type(annotation) is syntax.Phrase and isinstance(value, Type):
            return value
        return self.localized(super().type_of(annotation, value))

    def localized(self, ty: Type) -> Type:
        """A type that was made outside any function, with this one's variables for its strings."""
        if ty.is_closed:
            return ty
        foreign = [var for var in variables(ty) if outside_functions().symbols.get(var.name) is var]
        return substitute(ty, {var: self.symbol(var.name) for var in foreign})

    def build(self) -> Function:
        *body, last = self.node.body
        if type(last) is syntax.With and type(last.body[-1]) is syntax.Return:
            block, last = last.replace(body=last.body[:-1]), last.body[-1]
            body.append(block)
            self._last_block = None if last.value is None else (block, last.value)
        if type(last) is not syntax.Return:
            hint = "bind one name in both branches, and return it after them"
            message = f"{self.node.name} must end with a return"
            raise self.error(
                last, "missing-return", message, hint * (type(last) is syntax.If) or None
            )
        with self.active():
            with self.locating(self.node):
                self.emitter.begin_body(self.params, allows_effects=not self.is_pure)
            self.run(body)
            with self.locating(last):
                self.emitter.span = self.span(last)
                result: object = self._result
                if result is None:
                    result = () if last.value is None else self._returned(self.evaluate(last.value))
                return self.emitter.end_function(
                    self.params,
                    result,
                    self.returns,
                    self.is_pure,
                    self.attributes(),
                    self._excuses,
                )

    def _excuses(self, error: IRError) -> bool:
        """TVM prints result types that it never checked, so in a dump a false one is a warning."""
        if self.reading.is_dump:
            span = self.span(self.node.returns or self.node)
            warning = Diagnostic(error.code, error.message, span, error.hint, severity="warning")
            self.reading.doubts[span] = warning
        return self.reading.is_dump

    def _returned(self, value: object) -> object:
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
        """Read the module's function `name` now, unless that has been done."""
        read = self.unread.get(name)
        if read is None:
            return
        self.unread[self._outermost] = _raise_endless_type
        try:
            read()
        finally:
            del self.unread[self._outermost]

    def add_attributes(self, attrs: object) -> None:
        super().add_attributes(attrs)
        self.emitter.check_attributes(self.attrs)
        if self.attrs.get("relax.force_pure"):
            self.emitter.bodies[-1].allows_effects = True

    def attribute(self, value: object, name: str) -> object:
        self._reads_shape |= name == "shape" and isinstance(value, Expr)
        return super().attribute(value, name)

    def call(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        call = super().call
        if makes_variable(callee) and type(made := call(callee, args, keywords)) is Var:
            self._constructed.add(made)
            return made
        if not self.numbers or isinstance(callee, Closure) or id(callee) in _TAKE_VARIABLES:
            return call(callee, args, keywords)
        plain = self.numbers.plain_items([*args, *keywords.values()])
        if plain is None:
            return call(callee, args, keywords)
        if _only_builds(callee):
            value = self.numbers.if_well_typed(partial(call, callee, args, keywords))
            if value is not None:
                return value
        return call(callee, plain[: len(args)], dict(zip(keywords, plain[len(args) :])))

    def may_repeat(self, operator: object) -> bool:
        return type(operator) is Operator and operator.is_pure and not self.numbers

    def apply(self, symbol: str, *operands: object) -> object:
        if not self.numbers:
            return super().apply(symbol, *operands)
        return self.numbers.operate(partial(super().apply, symbol), operands)

    def index(self, value: object, key: object) -> object:
        return super().index(value, self.numbers.plain(key))

    def macro_result(self, value: object) -> object:
        return self.emitter.operand(value) if isinstance(value, Expr | tuple) else value

    def replace_variables(self, changes: Mapping[Var, Var]) -> dict[Var, Var]:
        """As the emitter's method, and the names that stood for the old variables follow."""
        replaced = self.emitter.replace_variables(changes)
        for old, new in replaced.items():
            if self.scope.get(old.name) is old:
                self.scope[old.name] = new
            if old in self.numbers:
                self.numbers[new] = self.numbers[old]
        return replaced

    def export(self, outputs: Iterable[Var]) -> None:
        """Let variables of the open dataflow block be used after it."""
        local = (var for var in outputs if type(var) is DataflowVar)
        self.replace_variables({var: Var(var.name, var.ty, is_size=var.is_size) for var in local})

    def _name_match(self, var: Var, name: str, ty: Type | None) -> Var:
        """The result of `R.match_cast` with its name and its type."""
        self.unnamed.remove(var)
        return self.replace_variables({var: var.replace(name=name, ty=ty)}).get(var, var)

    # Assignments

    def _assign(self, statement: syntax.Assign | syntax.AnnotatedAssign) -> None:
        written, stated = statement.value, None
        if written is None and self._announces_output(statement):
            return
        if written is None or type(written) is syntax.Assign:
            raise IRError("bad-target", "a binding has one target and a value")
        self.emitter.span, self._reads_shape = self.span(statement), False
        self.unnamed.clear()
        value = self.evaluate(written)
        if self._constructed:
            value, self._constructed = _as_declarations(value, self._constructed), set()
        if type(statement) is syntax.AnnotatedAssign:
            stated = self.annotated_type(statement.annotation)
        elif _is_python_value(value, written, self._reads_shape):
            return self.assign(statement.target, value, self.define)
        if type(statement.target) is syntax.Name:
            return self._bind(stated, statement.target, value)
        if type(value) is MetaVar:
            return self.assign(statement.target, value.value, self.define)
        self.assign(statement.target, value, partial(self._bind, None))

    def _announces_output(self, statement: Statement) -> bool:
        """TVM prints a binding of the empty tuple without its variable. If that is an output, it
        puts `gv: R.Tuple` before the block, so that `R.output` has a name to list."""
        assert type(statement) is syntax.AnnotatedAssign
        name = syntax.name_of(statement.target)
        if not name or self.annotated_type(statement.annotation) != UNIT:
            return False
        self.announced.add(var := Var(name, UNIT))
        self.define(statement.target, var)
        return True

    def _augmented_assign(self, statement: syntax.AugmentedAssign) -> None:
        self._assign(statement.expanded())

    def _bind(self, stated: Type | None, target: Expression, value: object) -> None:
        name = syntax.name_of(target)
        if type(value) is Call and stated is not None:  # As on nearly every line of a dump.
            value = self.emitter.bind(self.emitter.normalize(value), name, stated)
        elif isinstance(value, Var) and value in self.unnamed:
            if stated and value.ty:
                self.emitter.check_annotation(stated, value.ty)
            value = self._name_match(value, name, stated or value.ty)
        elif type(value) is MetaVar:
            value = value.value
        elif (declared := declared_type(value)) is not None:
            value = self._declared(name, declared)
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

    def _expression(self, statement: syntax.ExpressionStatement) -> None:
        self.emitter.span = self.span(statement)
        value = self.evaluate(statement.value)
        if isinstance(value, Var) and value in self.unnamed:
            self._name_match(value, "_", value.ty)
        elif isinstance(value, Expr):
            value = self.emitter.normalize(value)
            if value.ty != UNIT:
                hint = "assign it to a name, or to _"
                raise IRError("unused-value", f"{describe(value)} is not used", hint)
            self.emitter.bind(value, "_")
        elif not (value is None or value is ... or isinstance(value, str)):
            raise IRError("unused-value", f"{describe(value)} is not used")
        elif syntax.path_of(statement.value) == ["print"] and not self.reading.trusted:
            self._doubt_print(statement.value)

    def _doubt_print(self, call: Expression) -> None:
        given = map(syntax.name_of, getattr(call, "arguments", None) or ())
        if any(type(getattr(self.scope[name], "ty", None)) is TensorType for name in given):
            span = self.span(call)
            message = "print runs while the function is read, so it shows no elements"
            hint = "use R.print, in a function marked @R.function(pure=False)"
            self.reading.doubts[span] = Diagnostic(
                "python-print", message, span, hint, severity="warning"
            )

    # Blocks

    def _with(self, statement: syntax.With) -> None:
        context, *others = statement.contexts
        value = self.evaluate(context.value)
        if others or context.target or value is not _DATAFLOW:
            brackets = Suggestion.of("add the brackets", "dataflow", "dataflow()")
            hint = brackets if value is dataflow else None
            raise self.error(context, "unsupported", "Relax has only `with R.dataflow():`", hint)
        self.emitter.begin_dataflow()
        self.run(statement.body)
        position, self.output_position = self.output_position, None
        if position is None and self._last_block and self._last_block[0] is statement:
            self._return_from_block(self._last_block[1])
        if position not in (None, len(self.emitter.bodies[-1].bindings)):
            raise self.error(statement.body[-1], "misplaced", "R.output must end its block")
        self.emitter.end_dataflow()

    def _return_from_block(self, written: Expression) -> None:
        """What a dataflow block returns is its output, unless it has an `R.output`."""
        with self.locating(written):
            self.emitter.span = self.span(written)
            self._result = self.emitter.operand(self._returned(self.evaluate(written)))
            self.export(variables(self._result))

    def _assert(self, statement: syntax.Assert) -> None:
        test = self.numbers.plain(self.evaluate(statement.test))
        if isinstance(test, Expr):
            raise IRError("unsupported", "`assert` is for what is known already", "use R.assert_op")
        if not self.truth(test):
            reason = self.evaluate(statement.message) if statement.message else "it does not hold"
            raise IRError("assertion", f"the assertion fails: {describe(reason)}")

    def _for(self, statement: syntax.For) -> None:
        self.unroll(statement, self.evaluate(statement.iterable))

    def _if(self, statement: syntax.If) -> None:
        self.emitter.span = self.span(statement)
        test = self.evaluate(statement.test)
        if not isinstance(test, Expr):
            return self.run(statement.body if self.truth(test) else statement.otherwise or [])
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

    def _branch(self, statements: list[Statement], suffix: str) -> tuple[str, Type, SeqExpr]:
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
            result = last.var.replace(name=name + suffix)
            self.replace_variables({last.var: result})
        branch = self.emitter.end_body(result)
        if type(statements[-1]) is not syntax.AnnotatedAssign or last.var.ty is None:
            return name, branch.ty or ANY, branch
        return name, erase(last.var.ty, self.emitter.scopes.visible.__contains__), branch

    def _local_function(self, node: syntax.FunctionDef) -> None:
        decorator = decorator_of(self, node)
        if decorator.read is MACRO.read:
            self.scope[node.name] = decorator.read(self, node, decorator)
            return
        parser = decorator.function_parser(self, node, self.module)
        if not isinstance(parser, RelaxParser):
            raise IRError("bad-decorator", "only a Relax function can be nested in one")
        parser.emitter, parser.numbers, parser.is_public = self.emitter, self.numbers, False
        parser._outermost, parser.unread = self._outermost, self.unread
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
        if function.ty != var.ty:  # The body has given the result a more exact type.
            declared, var = var, var.replace(ty=function.ty)
            function = substitute(function, {declared: var})
            self.scope[node.name] = var
        self.emitter.add_binding(VarBinding(var, function, self.span(node)))

    def _early_return(self, statement: syntax.Return) -> None:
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


def _raise_endless_type() -> NoReturn:
    raise IRError("return-type", "a function that returns itself would have an endless type")


def _as_declarations(value: object, constructed: set[Var]) -> object:
    """`n = T.Var("n", "int64")` means `n = T.int64()`."""
    if type(value) is tuple:
        return tuple(_as_declarations(part, constructed) for part in value)
    return value.replace(name="") if type(value) is Var and value in constructed else value


def _number(value: float, stated: Type | None) -> Expr:
    """As in TVM, a number that is bound by itself is a tensor, unless a scalar is asked for."""
    if isinstance(stated, PrimType):
        return constant(value, stated.dtype)
    return const(value, getattr(stated, "dtype", None))


def _is_python_value(value: object, written: Expression, reads_shape: bool) -> bool:
    """Whether a plain assignment only names `value`. A number that is written out is bound, as in
    TVM; one that is computed, or read from `x.shape`, stays a number to compute with."""
    parts = value if type(value) is tuple else (value,)
    if reads_shape and all(isinstance(part, int) or is_prim(part) for part in parts):
        return True
    if type(written) in (syntax.Literal, syntax.Unary, syntax.Tuple):
        return False
    return all(isinstance(part, int | float) for part in parts)


@in_relax("dataflow")
def dataflow() -> object:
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
    if parser.announced:  # The text does not say which bindings these are, so the last are taken.
        empty = [b.var for b in body.bindings if b.var.ty == UNIT and b.var.name == "_"]
        listed = [var for var in outputs[::-1] if isinstance(var, Var) and var in parser.announced]
        meant = dict(zip(listed, reversed(empty)))
        outputs = tuple(meant.get(var, var) if isinstance(var, Var) else var for var in outputs)
    for var in outputs:
        if not (isinstance(var, Var) and var in local):
            raise IRError("argument-type", f"R.output takes variables of its block, not {var!r}")
    parser.export(outputs)


@in_relax("func_attr")
def func_attr(attrs: Mapping[str, object]) -> None:
    """Give the function attributes."""
    RelaxParser.current("R.func_attr").add_attributes(attrs)


@in_relax("emit")
def emit(value: object, annotate_ty: object = None) -> Var:
    """Bind `value` to a new variable, as an assignment would."""
    emitter = RelaxParser.current("R.emit").emitter
    return emitter.bind(emitter.normalize(value), "", as_type(annotate_ty) if annotate_ty else None)


@in_relax("emit_te")
def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Expr:
    """A call of a new PrimFunc of the module, as `BlockBuilder.call_te` makes it."""
    open_module("R.emit_te")
    return RelaxParser.current("R.emit_te").block_builder.call_te(func, *args, **kwargs)


@in_relax("emit_match_cast")
def emit_match_cast(value: object, ty: object) -> Var:
    """As `R.match_cast`, but an assignment makes another variable of the result."""
    parser = RelaxParser.current("R.match_cast")
    return parser.emitter.bind_match(value, parser.localized(as_type(ty)))


@in_relax("match_cast")
def match_cast(value: object, ty: object) -> Var:
    """`value`, checked at run time to have the type `ty`, whose new dimensions it defines."""
    var = emit_match_cast(value, ty)
    RelaxParser.current("R.match_cast").unnamed.add(var)
    return var


@in_relax("emit_var_binding")
def emit_var_binding(value: VarBinding) -> Var:
    """Append a ready binding."""
    RelaxParser.current("R.emit_var_binding").emitter.add_foreign_binding(value)
    return value.var


# These take Relax values, so a named number is given to them as its variable.
_TAKE_VARIABLES = set(map(id, (output, emit, emit_match_cast, match_cast, MetaVar)))
_CONSTRUCTORS = [
    *(call_by_name, tuple_value, Call, Tuple, TupleGetItem, VarBinding),
    *(list, tuple, zip, enumerate, reversed, sum),
    *(BUILTINS[name] for name in ("list", "tuple", "zip", "enumerate", "reversed", "sum")),
]


def _only_builds(callee: object) -> bool:
    """Whether calling `callee` has no effect but to make a value that may hold Relax variables.
    Anything else, such as a type or the user's own function, is given the numbers."""
    known = (*_CONSTRUCTORS, *PUBLIC.values())
    return isinstance(callee, Expr) or any(callee is each for each in known)
