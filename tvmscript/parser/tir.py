"""The statements of a PrimFunc. They drive the same builder as the operators' lowerings do."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, BufferType
from tvmscript.ir.core import UNIT, Expr, GlobalVar, PointerType, PrimType, StringImm, Type, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import PrimCall, intrinsic
from tvmscript.ir.relax import Call, Tuple
from tvmscript.ir.traversal import nodes_in, substitute, variables
from tvmscript.parser import limits
from tvmscript.parser.definitions import MACRO, decorator_of
from tvmscript.parser.functions import FunctionParser, Macro, MetaVar, is_declaration
from tvmscript.parser.scope import UNDEFINED, Scope
from tvmscript.parser.tir_loops import Loop, serial
from tvmscript.parser.tir_types import UNNAMED, LetAnnotation, declared_buffer
from tvmscript.tir.access import integer, reshaped
from tvmscript.tir.builder import Builder

_OF_RELAX = (Call, Tuple)
_DECLARED_DTYPE = re.compile(r"\w+\.(u?int\d+)\(\s*(?:is_size_var\s*=\s*\w+\s*)?\)")


class _Shadowed(NamedTuple):
    """What `name` meant in `scope` before a body gave it another meaning."""

    scope: Scope
    name: str
    meaning: Any


class TirParser(FunctionParser):
    language = "TIR"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.builder = Builder()
        self.params: list[Var] = []
        self.returns: Type = UNIT
        self.has_blocks = self.has_loose_variables = False
        self.thread_tags: dict[Var, str] = {}  # Of the variables that `T.env_thread` made.
        self.replaced_handles: dict[Var, Expr] = {}  # By `T.match_buffer`.
        self.branches: list[dict[str, tir.Stmt]] = []  # Of each open `T.If`.
        # Variables that only have a name so far, with the place where they got it.
        self._declarations: dict[Var, Syntax] = {}
        # Bodies nest deeply, so they share one scope and undo their changes to it.
        self._shadowed: list[_Shadowed] = []
        self._body_start = 0
        self._nameless = 0  # How many variables calls such as `T.int32()` have made.

    # The function

    def declare(self) -> tir.PrimFunc:
        with self.active():
            self._foresee_sizes()
            for parameter, annotation in self.parameters():
                self.params.append(self._parameter(parameter, annotation))
                self._let(parameter.name, self.params[-1])
            if self.node.returns is not None:
                written = self.evaluate(self.node.returns)
                self.returns = UNIT if written is None else self.type_of(self.node.returns, written)
        return tir.PrimFunc(tuple(self.params), self.builder.finish(), self.returns)

    def _foresee_sizes(self) -> None:
        """A name in a string dimension may be a later parameter, or be declared in the body."""
        text = self.reading.reader.source.text
        for parameter in self.node.parameters or ():
            if type(parameter.annotation) is syntax.Dotted:
                ty = self.type_of(parameter.annotation, self.evaluate(parameter.annotation))
                if isinstance(ty, PrimType):
                    self.symbol(parameter.name, ty)
        for statement in self.node.body:
            if type(statement) is syntax.Assign:
                targets = getattr(statement.target, "items", None) or [statement.target]
                values = getattr(statement.value, "items", None) or [statement.value]
                for target, value in zip(targets, values):
                    found = _DECLARED_DTYPE.match(text, value.start)
                    if found and getattr(target, "name", None) in self._quoted_names:
                        self.symbol(target.name, found[1])

    @cached_property
    def _quoted_names(self) -> set[str]:
        signature = self.reading.reader.source.text[self.node.start : self.node.body[0].start]
        return set(re.findall(r"\w+", " ".join(re.findall(r"\"[^\"]*\"|'[^']*'", signature))))

    def _parameter(self, parameter: Syntax, annotation: Any) -> Var:
        ty, name = self.type_of(parameter.annotation, annotation), parameter.name
        if isinstance(ty, BufferType):
            return declared_buffer(name, ty)
        if not isinstance(ty, PrimType | PointerType):
            message = f"a PrimFunc takes buffers, scalars and handles, not {ty!r}"
            raise self.error(parameter.annotation, "bad-parameter", message)
        known = self.symbols.get(name)
        return known if known is not None and known.ty is ty else Var(name, ty)

    def build(self) -> tir.PrimFunc:
        try:
            with self.active():
                self.run(self.node.body)
            return self._checked(self._function())
        except IRError as error:
            raise self.located(error, self._declarations.get(error.culprit, self.node)) from error

    def _function(self) -> tir.PrimFunc:
        builder = self.builder
        body = builder.finish_with_root() if self.options["add_root"] else builder.finish()
        attrs = dict(self.attributes())
        if self.options.get("s_tir", self.has_blocks):
            attrs["s_tir"] = True
        if self.options["persistent"]:
            attrs["tirx.persistent_kernel"] = True
        body = substitute(body, self.replaced_handles)
        return tir.PrimFunc(tuple(self.params), body, self.returns, attrs)  # type: ignore[arg-type]

    def _checked(self, function: tir.PrimFunc) -> tir.PrimFunc:
        """A dump needs no walk unless it names a variable without defining it."""
        if not self.options.get("check_well_formed", self.reading.checks):
            return function
        in_signature = {
            *self.params,
            *variables([p.ty for p in self.params] if self.symbols else ()),
        }
        loose = self._declarations.keys() | self.symbols.values()
        self.has_loose_variables |= self._nameless > len(self._declarations)
        if not self.reading.is_dump or self.has_loose_variables or loose - in_signature:
            from tvmscript.tir.verify import verify

            verify(function)
        return function

    # Names

    def _let(self, name: str, value: Any) -> None:
        """Let `name` stand for `value` until the current body ends."""
        scope = self.scope
        self._shadowed.append(_Shadowed(scope, name, scope.get(name, UNDEFINED)))
        scope[name] = value

    def _enter(self) -> tuple[int, int]:
        outer, self._body_start = self._body_start, len(self._shadowed)
        return outer, self.builder.depth

    def _leave(self, entered: tuple[int, int]) -> None:
        """End the body that `_enter` began, with all that it opened and named."""
        self.builder.close_to(entered[1])
        shadowed = self._shadowed
        for _ in range(len(shadowed) - self._body_start):
            scope, name, meaning = shadowed.pop()
            if meaning is UNDEFINED:
                del scope[name]
            else:
                scope[name] = meaning
        self._body_start = entered[0]

    def checkpoint(self) -> Callable[[], None]:
        """A function that drops the bodies which are opened from now on and never ended."""
        body_start, drop_bodies = self._body_start, self.builder.checkpoint()

        def undo() -> None:
            self._body_start = body_start
            drop_bodies()

        return undo

    def _introduce(self, target: Syntax, value: Any) -> None:
        """Name a value as it is. A variable that a form of `T` has just made takes that name."""
        if type(target) is not syntax.Name:
            raise self.error(target, "bad-target", "only a name can be assigned to here")
        _christen(value, target.name)
        self._let(target.name, value)

    def expand(self, macro: Macro, arguments: dict[str, Any]) -> Any:
        for name, value in arguments.items():
            _christen(value, name)
        return super().expand(macro, arguments)

    def attribute(self, value: Any, name: str) -> Any:
        """Two methods of a buffer are statements."""
        if type(value) is Buffer and name in ("view", "vstore"):
            return partial(self._view if name == "view" else self._vector_store, value)
        return super().attribute(value, name)

    def apply_in_python(self, symbol: str, operands: tuple[Any, ...]) -> Any:
        value = super().apply_in_python(symbol, operands)
        if type(value) in _OF_RELAX:  # Python's operators take a pointer for a tensor.
            raise IRError("bad-operator", f"`{symbol}` applies only to numbers in a PrimFunc")
        return value

    def _view(self, buffer: Buffer, *shape: Any) -> Buffer:
        """`buffer` with another shape or, given a dtype, with its last axis holding those."""
        if len(shape) == 1 and isinstance(shape[0], str):
            dtype, (*outer, last) = DataType(shape[0]), buffer.shape
            old, new = buffer.dtype.itemsize, dtype.itemsize
            last, offset = (n if old == new else n * old // new for n in (last, buffer.elem_offset))
            ty = reshaped(buffer, [*outer, last]).replace(dtype=dtype).at_offset(offset)
        else:
            ty = reshaped(buffer, shape)
        view = Buffer(UNNAMED, ty)
        self.builder.emit(tir.DeclBuffer(view, buffer.data))
        return view

    def _vector_store(self, buffer: Buffer, begin: Any, value: Expr) -> None:
        self.builder.store(buffer.vload(begin, value.dtype), value)

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if type(callee) is not GlobalVar:
            value = super().call(callee, args, keywords)
            if type(value) is Var:
                self._nameless += not value.name
            elif type(value) in _OF_RELAX:
                raise IRError("misplaced", "a PrimFunc cannot compute with Relax", "use T's names")
            return value
        returns = getattr(self.module.definitions.get(callee.name_hint), "ret_type", UNIT)
        return PrimCall("void" if returns is UNIT else returns, callee, args, **keywords)

    # Assignments

    def _assign(self, statement: Syntax) -> None:
        target = statement.target
        if type(statement.value) is syntax.Assign:
            raise IRError("bad-target", "an assignment has one target")
        value = self.evaluate(statement.value)
        if type(target) in (syntax.Tuple, syntax.List):
            value = value.value if type(value) is MetaVar else self._simultaneous(target, value)
            self.assign(target, value, self._bind)
        else:
            self._bind(target, value)

    def _simultaneous(self, targets: Syntax, values: Any) -> Any:
        """In `a, b = b, a` every value is read before any is stored."""
        if not isinstance(values, tuple | list) or all(type(value) is Var for value in values):
            return values
        stored: set[Var] = set()
        result = list(values)
        for at, (target, value) in enumerate(zip(targets.items or (), values)):
            if isinstance(value, Expr) and stored.intersection(variables(value)):
                result[at] = self.builder.bind("before", value)
            if (place := self._place(target)) is not None:
                stored.add(place.buffer)
        return result

    def _place(self, target: Syntax) -> BufferLoad | BufferRegion | None:
        """The memory that assigning to `target` changes, if it is not a new name."""
        if type(target) is syntax.Subscript:
            return self.evaluate(target)
        known = self.scope[target.name] if type(target) is syntax.Name else None
        buffer = known.buffer if type(known) is BufferLoad else known
        if type(buffer) is Buffer and [getattr(size, "value", 0) for size in buffer.shape] == [1]:
            return known if type(known) is BufferLoad else buffer[0]
        return None

    def _bind(self, target: Syntax, value: Any) -> None:
        if type(target) is syntax.Subscript:
            self.builder.store(self.evaluate(target), value)
        elif _unnamed(value) is not None:
            self._introduce(target, value)
        elif type(value) is MetaVar:
            self._introduce(target, value.value)
        elif is_declaration(value) or type(value) is BufferType:
            self._declare_variable(target, value)
        elif not isinstance(value, Expr | int | float) or type(value) is Buffer:
            limits.check_size(value)
            self._introduce(target, value)
        elif (place := self._place(target)) is not None:
            self.builder.store(place, value)
        else:
            self.new_variable(target, scalars.literal(value))

    def new_variable(self, target: Syntax, value: Expr) -> None:
        """`name = value` for a new name: a mutable scalar if it is a number, else a binding."""
        name = getattr(target, "name", "")
        is_taken = isinstance(self.scope.get(name), Var)
        if is_taken and any(name == each.name for each in self._shadowed[self._body_start :]):
            hint = "use another name, or make it a mutable scalar: `name: T.int32 = ...`"
            raise IRError("immutable", f"{name} cannot be assigned to", hint)
        make = self.builder.variable if type(value.ty) is PrimType else self.builder.bind
        self._introduce(target, make(name, value))

    def _declare_variable(self, target: Syntax, value: Any) -> None:
        """`n = T.int32()` names a variable that something else is to define."""
        name = getattr(target, "name", "")
        var = self.symbols.get(name)
        if type(value) is BufferType:
            var = declared_buffer(name, value)
        elif var is None or self.scope is not self.function_scope or self._body_start:
            var = Var(name, value.ty)
        elif var.ty != value.ty:
            raise IRError("dtype-mismatch", f"{name} is already a variable of type {var.ty!r}")
        self._declarations[var] = target
        self._introduce(target, var)

    def _annotated_assign(self, statement: Syntax) -> None:
        _, _, target, annotation, written = statement
        stated = self.evaluate(annotation)
        is_let = type(stated) is LetAnnotation
        ty = stated.ty if is_let else self.type_of(annotation, stated)
        value = None if written is None else self.evaluate(written)
        if isinstance(value, str) and type(ty) is PrimType and ty.dtype == "void":
            ty, is_let = None, True  # As TVM 0.26 prints the type of a string.
        name = getattr(target, "name", "")
        if isinstance(value, Var) and (value.name is UNNAMED or not value.name):
            return self._bind(target, value)
        if isinstance(ty, BufferType) and value is None:
            made: Any = declared_buffer(name, ty)
            self.builder.emit(tir.AllocBuffer(made))
        elif isinstance(ty, PrimType) and not is_let:
            made = self.builder.variable(name, value, ty.dtype)
        else:
            made = self.builder.bind(name, value if ty is None else scalars.converted(value, ty))
        self._introduce(target, made)

    def _augmented_assign(self, statement: Syntax) -> None:
        place = self._place(statement.target)
        if place is None:
            self.evaluate(statement.target)
            raise IRError("immutable", "only an element or a mutable scalar can be updated")
        value = self.apply(statement.operator, place, self.evaluate(statement.value))
        self.builder.store(place, value)

    # Other statements

    def _expression(self, statement: Syntax) -> None:
        value = self.evaluate(statement.value)
        if value is None or value is ... or isinstance(value, str | Var):
            return
        self.builder.emit(
            value if isinstance(value, tir.Stmt) else tir.Evaluate(scalars.literal(value))
        )

    def _for(self, statement: Syntax) -> None:
        written = statement.iterable
        entered = self._enter()
        is_range = type(written) is syntax.Call and getattr(written.callee, "name", "") == "range"
        if is_range:
            with self.inside(Scope(self.scope, {"range": _range})):
                loops = self.evaluate(written)
        else:
            loops = self.evaluate(written)
        if type(loops) is not Loop:
            self._body_start = entered[0]
            return self.unroll(statement, loops)
        made = loops.open(self.builder)
        if type(statement.target) is syntax.Name and len(made) == 1:
            self._introduce(statement.target, made[0])
        else:
            self.assign(statement.target, made, self._introduce)
        self.run(statement.body)
        self._leave(entered)

    def _with(self, statement: Syntax) -> None:
        entered = self._enter()
        for context in statement.contexts:
            value = self.evaluate(context.value)
            if not (value is None or isinstance(value, Var)):
                raise self.error(context, "unsupported", "`with` takes a form such as T.sblock()")
            if context.target is not None:
                self.assign(context.target, value, self._introduce)
        self.run(statement.body)
        self._leave(entered)

    def _body(self, statements: list[Syntax]) -> tir.Stmt:
        self.builder.begin()
        entered = self._enter()
        self.run(statements)
        self._leave(entered)
        return self.builder.end()

    def _if(self, statement: Syntax) -> None:
        test = self.evaluate(statement.test)
        if not isinstance(test, Expr):
            return self.run(statement.body if test else statement.otherwise or [])
        then = self._body(statement.body)
        otherwise = None if statement.otherwise is None else self._body(statement.otherwise)
        self.builder.emit(tir.IfThenElse(condition(test), then, otherwise))

    def _while(self, statement: Syntax) -> None:
        test = condition(self.evaluate(statement.test))
        self.builder.emit(tir.While(test, self._body(statement.body)))

    def _assert(self, statement: Syntax) -> None:
        test = self.evaluate(statement.test)
        message: Any = "" if statement.message is None else self.evaluate(statement.message)
        has_kind = isinstance(message, tuple) and len(message) == 2
        kind, parts = message if has_kind else ("RuntimeError", message)
        self.builder.emit(assertion(test, parts, kind))

    def _return(self, statement: Syntax) -> None:
        if statement.value is None:
            raise IRError("bad-return", "a PrimFunc returns a value", "write `return 0`")
        self.builder.emit(tir.Return(scalars.literal(self.evaluate(statement.value))))

    def _jump(self, statement: Syntax) -> None:
        name = "break_loop" if type(statement) is syntax.Break else "continue_loop"
        self.builder.emit(tir.Evaluate(intrinsic(name, "void")))

    def _local_macro(self, node: Syntax) -> None:
        decorator = decorator_of(self, node)
        if decorator.read is not MACRO.read:
            raise IRError("bad-decorator", "only a macro can be defined inside a PrimFunc")
        self._let(node.name, decorator.read(self, node, decorator))

    statement_rules = FunctionParser.statement_rules | {
        syntax.Assign: _assign,
        syntax.AnnotatedAssign: _annotated_assign,
        syntax.AugmentedAssign: _augmented_assign,
        syntax.ExpressionStatement: _expression,
        syntax.For: _for,
        syntax.With: _with,
        syntax.If: _if,
        syntax.While: _while,
        syntax.Assert: _assert,
        syntax.Return: _return,
        syntax.Break: _jump,
        syntax.Continue: _jump,
        syntax.FunctionDef: _local_macro,
    }


def _unnamed(value: Any) -> Var | None:
    """The variable, buffer or mutable scalar that `value` is, if a form has just made it."""
    made = value.buffer if type(value) is BufferLoad else value
    return made if isinstance(made, Var) and made.name is UNNAMED else None


def _christen(value: Any, name: str) -> None:
    if (made := _unnamed(value)) is not None:
        object.__setattr__(made, "name", name)  # Nothing depends on a name.
    elif isinstance(value, list | tuple | dict):
        for at, part in enumerate(nodes_in([value])):
            _christen(part, f"{name}_{at}")


def _range(start: Any, stop: Any = None, step: Any = None) -> Loop:
    return serial(start, stop, step=step)


def condition(value: Any) -> Expr:
    """What a statement may branch on: one bool or, as in C, one integer."""
    test = scalars.scalar(value)
    return test if test.dtype == "bool" else integer(test)


def assertion(test: Any, message: Any, error_kind: Any = "RuntimeError") -> tir.AssertStmt:
    kind, *parts = map(
        scalars.literal, [error_kind, *(message if type(message) is list else [message])]
    )
    if not all(isinstance(part, StringImm) for part in (kind, *parts)):
        raise IRError("argument-type", 'a message is a string, or ("ErrorClass", [strings])')
    return tir.AssertStmt(condition(test), kind, tuple(parts))  # type: ignore[arg-type]
