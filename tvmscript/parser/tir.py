"""The statements of a PrimFunc. They drive the same builder as the operators' lowerings do."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, Unpack

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression, Statement
from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, BufferType
from tvmscript.ir.core import (
    UNIT,
    Expr,
    GlobalVar,
    PointerType,
    PrimType,
    Scalar,
    StringImm,
    Type,
    Var,
)
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import settle
from tvmscript.ir.prim import EQ, PrimCall, intrinsic, is_prim
from tvmscript.ir.relax import Call, Tuple
from tvmscript.ir.traversal import nodes_in, substitute, variables
from tvmscript.parser import limits
from tvmscript.parser.definitions import MACRO, decorator_of
from tvmscript.parser.frames import Frame, Framed
from tvmscript.parser.functions import (
    FunctionParser,
    Macro,
    MetaVar,
    Options,
    declared_type,
    no_source,
)
from tvmscript.parser.reading import Reading
from tvmscript.parser.scope import UNDEFINED, Scope
from tvmscript.parser.tir_loops import Loop, serial
from tvmscript.parser.tir_types import (
    UNNAMED_BUFFER,
    LetAnnotation,
    Unnamed,
    declared_buffer,
)
from tvmscript.parser.variables import makes_variable
from tvmscript.tir.access import integer, reshaped
from tvmscript.tir.builder import Builder
from tvmscript.tir.functions import GREATEST

# As in TVM, a plain number does not widen the other operand of these.
_KEEP_THE_WIDTH = frozenset({"==", "!=", "&", "|", "^", "<<", ">>"})
_ORDERINGS = frozenset({"<", "<=", ">", ">="})  # Nor of these, if the number comes first.
_OF_RELAX = (Call, Tuple)
_ACTIONS = (tir.Evaluate, tir.BufferStore)


class _Shadowed(NamedTuple):
    """What `name` meant in `scope` before a body gave it another meaning."""

    scope: Scope
    name: str
    meaning: object


class TirParser(FunctionParser):
    language = "TIR"

    def __init__(
        self,
        reading: Reading,
        scope: Scope,
        node: syntax.FunctionDef,
        module: IRModule,
        options: Options,
    ) -> None:
        super().__init__(reading, scope, node, module, options)
        self.builder = Builder()
        self.is_s_tir = options["s_tir"]  # None leaves it to whether there are blocks.
        self.returns: Type = UNIT
        self.has_blocks = self.has_loose_variables = False
        self.thread_tags: dict[Var, str] = {}  # Of the variables that `T.env_thread` made.
        self.replaced_handles: dict[Var, Expr] = {}  # By `T.match_buffer`.
        self.constructed: set[Var] = set()  # By `T.Var` and its like.
        self.branches: list[dict[str, tir.Stmt]] = []  # Of each open `T.If`.
        # Variables that are declared but not yet defined, with the place of the declaration.
        self.declared: dict[Var, Expression] = {}
        # Bodies nest deeply, so they share one scope and undo their changes to it.
        self._shadowed: list[_Shadowed] = []
        self._body_start = 0
        # A macro's blocks are numbered from its second use on, so that a schedule can name each.
        self._expansions: dict[Macro, int] = {}
        self.block_suffix = ""
        self._nameless = 0  # How many variables calls such as `T.int32()` have made.

    @classmethod
    def without_source(cls, **options: Unpack[Options]) -> Self:
        """A parser for forms that Python itself calls."""
        defaults: Options = {"s_tir": None, "persistent": False, "add_root": True}
        parser = cls(*no_source(), IRModule(), defaults | options)
        parser.is_reading, parser.builder.is_loose = False, not options
        return parser

    # The function

    def declare(self) -> tir.PrimFunc:
        with self.active():
            self._declare_sizes()
            for name, annotation, ty in self.parameters():
                self.params.append(self._parameter(name, annotation, ty))
                self._let(name, self.params[-1])
            self.returns = self.result_type() or UNIT
        return tir.PrimFunc(tuple(self.params), self.builder.finish(), self.returns)

    def _declare_sizes(self) -> None:
        """A name in a string dimension may be a later parameter, or be declared in the body."""
        declarations = list(self.declarations())
        self.size_names = {name for name, _, is_size in declarations if is_size}
        self.declare_scalar_parameters()
        for name, dtype, _ in declarations:
            if name in self._quoted_names:
                self.symbol(name, dtype)

    @cached_property
    def _quoted_names(self) -> set[str]:
        signature = self.reading.reader.source.text[self.node.start : self.node.body[0].start]
        return set(re.findall(r"\w+", " ".join(re.findall(r"\"[^\"]*\"|'[^']*'", signature))))

    def _parameter(self, name: str, annotation: Expression, ty: Type) -> Var:
        if isinstance(ty, BufferType):
            return declared_buffer(name, ty)
        if not isinstance(ty, PrimType | PointerType):
            message = f"a PrimFunc takes buffers, scalars and handles, not {ty!r}"
            raise self.error(annotation, "bad-parameter", message)
        known = self.symbols.get(name)
        return known if known is not None and known.ty is ty else Var(name, ty)

    def build(self) -> tir.PrimFunc:
        try:
            with self.active():
                self.run(self.node.body)
            return self._checked(self.function())
        except IRError as error:
            culprit = error.culprit
            place = self.declared.get(culprit) if isinstance(culprit, Var) else None
            raise self.located(error, place or self.node) from error

    def function(self) -> tir.PrimFunc:
        builder = self.builder
        body = builder.finish_with_root() if self.options["add_root"] else builder.finish()
        attrs = dict(self.attributes())
        if self.has_blocks if self.is_s_tir is None else self.is_s_tir:
            attrs["s_tir"] = True
        if self.options["persistent"]:
            attrs["tirx.persistent_kernel"] = True
        body = substitute(body, self.replaced_handles)
        return tir.PrimFunc(tuple(self.params), body, self.returns, attrs)

    def _checked(self, function: tir.PrimFunc) -> tir.PrimFunc:
        """Verify the function. A dump is verified only if it may use an undefined variable."""
        if not self.checks:
            return function
        in_signature = {
            *self.params,
            *variables([p.ty for p in self.params] if self.symbols else ()),
        }
        loose = self.declared.keys() | self.symbols.values()
        self.has_loose_variables |= self._nameless > len(self.declared)
        if not self.reading.is_dump or self.has_loose_variables or loose - in_signature:
            from tvmscript.tir.verify import verify

            verify(function)
        return function

    # Names

    def _let(self, name: str, value: object) -> None:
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

    def _introduce(self, target: Expression, value: object) -> None:
        """Name a value as it is. A variable that a form of `T` has just made takes that name."""
        if type(target) is not syntax.Name:
            raise self.error(target, "bad-target", "only a name can be assigned to here")
        _name_new_variables(value, target.name)
        self._let(target.name, value)

    def expand(self, macro: Macro, arguments: dict[str, object]) -> object:
        for name, value in arguments.items():
            _name_new_variables(value, name)
        count, outer = self._expansions.get(macro, 0), self.block_suffix
        self._expansions[macro], self.block_suffix = count + 1, f"_{count}" if count else ""
        try:
            return super().expand(macro, arguments)
        finally:
            self.block_suffix = outer

    def attribute(self, value: object, name: str) -> object:
        """Some methods of a buffer are statements."""
        if type(value) is Buffer and name == "get_flattened_buffer":
            return partial(self._view, value, -1)
        if name == "equal" and isinstance(value, Expr) and is_prim(value):
            return partial(scalars.binary, EQ, value)
        if type(value) is Buffer and name in ("view", "vstore"):
            return partial(self._view if name == "view" else self._vector_store, value)
        return super().attribute(value, name)

    def apply(self, symbol: str, *operands: object) -> object:
        if symbol in _KEEP_THE_WIDTH:
            a, b = operands
            if not (symbol in ("<<", ">>") and "bool" in (getattr(x, "ty", "") for x in operands)):
                operands = _as_narrow_as(b, a), _as_narrow_as(a, b)
        elif symbol in _ORDERINGS:
            operands = _as_narrow_as(operands[1], operands[0]), operands[1]
        return super().apply(symbol, *operands)

    def apply_in_python(self, symbol: str, operands: tuple[object, ...]) -> object:
        if symbol == "+" and {*map(type, operands)} == {tuple, list}:  # In TVM a shape is a list.
            operands = tuple(map(self.unpacked, operands))
        value = super().apply_in_python(symbol, operands)
        if type(value) in _OF_RELAX:  # Python's operators take a pointer for a tensor.
            raise IRError("bad-operator", f"`{symbol}` applies only to numbers in a PrimFunc")
        return value

    def _view(self, buffer: Buffer, *shape: Scalar | str) -> Buffer:
        """`buffer` with another shape or, given a dtype, with its last axis holding those."""
        if len(shape) == 1 and isinstance(shape[0], str):
            dtype, (*outer, last) = DataType(shape[0]), buffer.shape
            old, new = buffer.dtype.itemsize, dtype.itemsize
            last, offset = (n if old == new else n * old // new for n in (last, buffer.elem_offset))
            ty = reshaped(buffer, [*outer, last]).replace(dtype=dtype).at_offset(offset)
        else:
            ty = reshaped(buffer, map(scalars.literal, shape))
        view = Buffer(UNNAMED_BUFFER, ty)
        self.builder.emit(tir.DeclBuffer(view, buffer.data))
        return view

    def _vector_store(self, buffer: Buffer, begin: Scalar | Sequence[Scalar], value: Expr) -> None:
        self.builder.store(buffer.vload(begin, value.dtype), value)

    def call(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        if type(callee) is Framed:
            callee = callee.__wrapped__
        if type(callee) is not GlobalVar:
            value = super().call(callee, args, keywords)
            if type(value) is Var:
                self._nameless += not value.name
                if makes_variable(callee):
                    self.constructed.add(value)
            elif type(value) is Frame:  # From a function of Python's.
                return value.begin()
            elif type(value) in _OF_RELAX:
                raise IRError("misplaced", "a PrimFunc cannot compute with Relax", "use T's names")
            return value
        function = self.module.definitions.get(callee.name_hint)
        return _call_of(callee, getattr(function, "ret_type", UNIT), *args, **keywords)

    # Assignments

    def _assign(self, statement: syntax.Assign) -> None:
        target = statement.target
        if type(statement.value) is syntax.Assign:
            raise IRError("bad-target", "an assignment has one target")
        value = self.evaluate(statement.value)
        if type(target) is syntax.Tuple or type(target) is syntax.List:
            value = value if type(value) is MetaVar else self._simultaneous(target, value)
            self.assign(target, value, self._bind)
        else:
            self._bind(target, value)

    def _simultaneous(self, targets: syntax.Tuple | syntax.List, values: object) -> object:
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

    def _place(self, target: Expression) -> BufferLoad | BufferRegion | None:
        """The memory that assigning to `target` changes, if it is not a new name."""
        if type(target) is syntax.Subscript:
            return self._element(target)
        known = self.scope[target.name] if type(target) is syntax.Name else None
        if type(target) is syntax.Dotted:  # An object of Python's may hold a mutable scalar.
            known = self.evaluate(target)
        buffer = known.buffer if type(known) is BufferLoad else known
        if type(buffer) is Buffer and [getattr(size, "value", 0) for size in buffer.shape] == [1]:
            return known if type(known) is BufferLoad else buffer[0]
        return None

    def _element(self, target: syntax.Subscript) -> BufferLoad | BufferRegion:
        place = self.evaluate(target)
        if not isinstance(place, (BufferLoad, BufferRegion)):
            raise IRError("bad-store", f"cannot assign to {scalars.describe(place)}")
        return place

    def _bind(self, target: Expression, value: object) -> None:
        if type(target) is syntax.Subscript:
            value = value.value if type(value) is MetaVar else value
            self.builder.store(self._element(target), scalars.literal(value))
        elif type(value) is Var and value in self.constructed:
            self._declare_variable(target, value)
        elif _unnamed(value) is not None:
            self._introduce(target, value)
        elif type(value) is MetaVar:
            self._introduce(target, value.value)
        elif type(value) is BufferType or (type(value) is Var and declared_type(value)):
            self._declare_variable(target, value)
        elif not isinstance(value, Expr | int | float) or type(value) is Buffer:
            limits.check_size(value)
            self._introduce(target, value)
        elif (place := self._place(target)) is not None:
            self.builder.store(place, value)
        else:
            self.new_variable(target, scalars.literal(value))

    def new_variable(self, target: Expression, value: Expr) -> None:
        """`name = value` for a new name: a mutable scalar if it is a number, else a binding."""
        name = syntax.name_of(target)
        is_taken = isinstance(self.scope.get(name), Var)
        if is_taken and any(name == each.name for each in self._shadowed[self._body_start :]):
            hint = "use another name, or make it a mutable scalar: `name: T.int32 = ...`"
            raise IRError("immutable", f"{name} cannot be assigned to", hint)
        make = self.builder.variable if type(value.ty) is PrimType else self.builder.bind
        self._introduce(target, make(name, value))

    def _declare_variable(self, target: Expression, value: Var | BufferType) -> None:
        """`n = T.int32()` names a variable that something else is to define."""
        name = syntax.name_of(target)
        var = self.symbols.get(name)
        if isinstance(value, BufferType):
            var = declared_buffer(name, value)
        elif var is None or self.scope is not self.function_scope or self._body_start:
            var = Var(name, value.ty, is_size=value.is_size)
        elif var.ty != value.ty:
            raise IRError("dtype-mismatch", f"{name} is already a variable of type {var.ty!r}")
        self.declared[var] = target
        self._introduce(target, var)

    def _annotated_assign(self, statement: syntax.AnnotatedAssign) -> None:
        stated = self.evaluate(statement.annotation)
        ty = (
            stated.ty
            if type(stated) is LetAnnotation
            else self.type_of(statement.annotation, stated)
        )
        value = None if statement.value is None else self.evaluate(statement.value)
        self._bind_typed(statement, ty, type(stated) is LetAnnotation, value)

    def _bind_typed(
        self, statement: syntax.AnnotatedAssign, ty: Type | None, is_let: bool, value: object
    ) -> None:
        target = statement.target
        if isinstance(value, str) and type(ty) is PrimType and ty.dtype == "void":
            ty, is_let = None, True  # As TVM 0.26 prints the type of a string.
        name = syntax.name_of(target)
        if isinstance(value, Var) and (type(value.name) is Unnamed or not value.name):
            return self._bind(target, value)
        if isinstance(ty, BufferType) and value is None:
            made: Expr = declared_buffer(name, ty)
            self.builder.emit(tir.AllocBuffer(made))
        elif isinstance(ty, PrimType) and not is_let:
            made = self.builder.variable(
                name, None if value is None else scalars.literal(value), ty.dtype
            )
        else:
            expr = scalars.literal(value)
            made = self.builder.bind(name, expr if ty is None else scalars.converted(expr, ty))
        self._introduce(target, made)

    def _augmented_assign(self, statement: syntax.AugmentedAssign) -> None:
        place = self._place(statement.target)
        if place is None:
            self.evaluate(statement.target)
            raise IRError("immutable", "only an element or a mutable scalar can be updated")
        value = self.apply(statement.operator, place, self.evaluate(statement.value))
        self.builder.store(place, scalars.literal(value))

    # Other statements

    def _expression(self, statement: syntax.ExpressionStatement) -> None:
        value = self.evaluate(statement.value)
        if value is None or value is ... or isinstance(value, str | Var):
            return
        self.builder.emit(
            value if isinstance(value, tir.Stmt) else tir.Evaluate(scalars.literal(value))
        )

    def _for(self, statement: syntax.For) -> None:
        written = statement.iterable
        entered = self._enter()
        is_range = type(written) is syntax.Call and syntax.name_of(written.callee) == "range"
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

    def _with(self, statement: syntax.With) -> None:
        entered = self._enter()
        for context in statement.contexts:
            before = self.builder.last
            value = self.evaluate(context.value)
            only_acts = self.builder.last is not before and type(self.builder.last) in _ACTIONS
            if type(value) is Loop:
                value = value.begin()
            elif only_acts or not (value is None or isinstance(value, Var)):
                raise self.error(context, "unsupported", "`with` takes a form such as T.sblock()")
            if value is None and type(context.target) is syntax.Name:
                raise self.error(context.target, "bad-target", "this form gives nothing to name")
            if context.target is not None:
                self.assign(context.target, value, self._introduce)
        self.run(statement.body)
        self._leave(entered)

    def _body(self, statements: list[Statement]) -> tir.Stmt:
        self.builder.begin()
        entered = self._enter()
        self.run(statements)
        self._leave(entered)
        return self.builder.end()

    def _if(self, statement: syntax.If) -> None:
        test = self.evaluate(statement.test)
        if not isinstance(test, Expr):
            return self.run(statement.body if self.truth(test) else statement.otherwise or [])
        then = self._body(statement.body)
        otherwise = None if statement.otherwise is None else self._body(statement.otherwise)
        self.builder.emit(tir.IfThenElse(condition(test), then, otherwise))

    def _while(self, statement: syntax.While) -> None:
        test = condition(self.evaluate(statement.test))
        self.builder.emit(tir.While(test, self._body(statement.body)))

    def _assert(self, statement: syntax.Assert) -> None:
        test = self.evaluate(statement.test)
        message = "" if statement.message is None else self.evaluate(statement.message)
        if isinstance(message, tuple) and len(message) == 2:
            self.builder.emit(assertion(test, message[1], error_kind=message[0]))
        else:
            self.builder.emit(assertion(test, message))

    def _return(self, statement: syntax.Return) -> None:
        if statement.value is None:
            raise IRError("bad-return", "a PrimFunc returns a value", "write `return 0`")
        self.builder.emit(tir.Return(scalars.literal(self.evaluate(statement.value))))

    def _jump(self, statement: syntax.Break | syntax.Continue) -> None:
        name = "break_loop" if type(statement) is syntax.Break else "continue_loop"
        self.builder.emit(tir.Evaluate(intrinsic(name, "void")))

    def _local_macro(self, node: syntax.FunctionDef) -> None:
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


def _as_narrow_as(other: object, number: object) -> object:
    """One of Python's numbers in the dtype of the `other` operand, if it is in that one's range."""
    if isinstance(other, Expr) and is_prim(other) and (dtype := other.dtype.element).bits < 32:
        if type(number) is int and dtype.kind in ("int", "uint", "bool"):
            least, greatest = dtype.limits
            return scalars.constant(number, dtype) if least <= number <= greatest else number
        if type(number) is float and dtype.is_float and abs(number) <= GREATEST[dtype]:
            return scalars.constant(number, dtype)
    return number


def _call_of(callee: GlobalVar, returns: Any, /, *args: Any, **keywords: Any) -> Expr:
    return PrimCall("void" if returns is UNIT else returns, callee, args, **keywords)


def _unnamed(value: object) -> Var | None:
    """The variable, buffer or mutable scalar that `value` is, if a form has just made it."""
    made = value.buffer if type(value) is BufferLoad else value
    return made if isinstance(made, Var) and type(made.name) is Unnamed else None


def _name_new_variables(value: object, name: str) -> None:
    """A form such as `T.alloc_buffer` emits its statement before the assignment gives the name,
    so the name is filled in afterwards, once. It is no part of equality or of the hash."""
    if (made := _unnamed(value)) is not None:
        settle(made, name=name)
    elif isinstance(value, list | tuple | dict):
        for at, part in enumerate(nodes_in([value])):
            _name_new_variables(part, f"{name}_{at}")


def _range(
    start: Scalar,
    stop: Scalar | None = None,
    step: Scalar | None = None,
    *,
    annotations: Mapping[str, object] | None = None,
) -> Loop:
    return serial(start, stop, step=step, annotations=annotations)


def condition(value: object) -> Expr:
    """What a statement may branch on: one bool or, as in C, one integer."""
    test = scalars.scalar(value)
    return test if test.dtype == "bool" else integer(test)


def assertion(test: object, message: object, error_kind: object = "RuntimeError") -> tir.AssertStmt:
    kind, *parts = map(
        scalars.literal, [error_kind, *(message if type(message) is list else [message])]
    )
    if not all(isinstance(part, StringImm) for part in (kind, *parts)):
        raise IRError("argument-type", 'a message is a string, or ("ErrorClass", [strings])')
    return tir.AssertStmt(condition(test), kind, tuple(parts))
