"""The syntax tree. Each node has the offsets of its text, then its rule's children in order.

A part that was left out is None. `end` may take in the spaces that follow.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Self, TypeAlias, dataclass_transform, final

from tvmscript.ir.errors import ScriptError

# The name that stands for what could not be read. No text can spell it.
BROKEN = "<broken>"
MARKS = ("ir_module", "function", "prim_func", "macro", "inline")  # The names of our decorators.
PYTHON_MARKS = ("pyfunc", "rewriter", "meta_class", "jit")  # What stands below these is Python.
DottedPath: TypeAlias = tuple[str, tuple[str, ...]]  # The first name, and the others.
# A named tuple's field descriptors work on any tuple, and are faster than properties.
_Positions = namedtuple("_Positions", "a b c d e f g")
_GETTERS = [getattr(_Positions, name) for name in _Positions._fields]


@dataclass_transform(frozen_default=True)
class _Fields(type):
    """Names the items of a tuple by its class's annotations. Unlike `NamedTuple`, it lets classes
    share a base, and generates no code when the module is imported."""

    fields: tuple[str, ...]

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, object]) -> _Fields:
        made = super().__new__(cls, name, bases, {**members, "__slots__": ()})
        own = vars(made).get("__annotations__", ())
        made.fields = (*getattr(made, "fields", ()), *own)
        for field in own:
            setattr(made, field, _GETTERS[made.fields.index(field)])
        return made


class Syntax(tuple[object, ...], metaclass=_Fields):
    """A node. It is a tuple so that the automaton can build it without calling Python code.

    Hot paths ask `type(node) is ...`, since the metaclass makes `isinstance` slower.
    """

    start: int
    end: int

    def __new__(cls, *fields: object) -> Self:
        return tuple.__new__(cls, fields)

    def replace(self, **changes: object) -> Self:
        return tuple.__new__(type(self), map(changes.get, type(self).fields, self))


class Expression(Syntax):
    """A node that has a value."""


class Statement(Syntax):
    """A line or a block."""


# Expressions


class Name(Expression):
    name: str


class Dotted(Expression):
    path: DottedPath


class Literal(Expression):
    value: int | float | EllipsisType | None


class Phrase(Expression):
    """An annotation or a typed literal as one token. `Reader.phrase` parses it."""

    text: str


class FoldedCall(Phrase):
    """The call in a printed binding as one token, where the reader is asked to fold them."""


class Text(Expression):
    """Adjacent string literals, with their quotes."""

    pieces: list[str]


class Tuple(Expression):
    items: list[Expression] | None


class List(Expression):
    items: list[Expression] | None


class Set(Expression):
    items: list[Expression]


class Dict(Expression):
    entries: list[Entry | DoubleStarred] | None


class Entry(Expression):
    key: Expression
    value: Expression


class Starred(Expression):
    value: Expression


@final
class DoubleStarred(Syntax):
    value: Expression


class Comprehension(Expression):
    element: Expression
    clauses: list[ForClause | Expression]  # An expression is the test of an `if` clause.


class SetComprehension(Expression):
    items: Comprehension


class ForClause(Syntax):
    target: Expression
    iterable: Expression


class Call(Expression):
    callee: Expression
    arguments: list[Expression | Keyword | DoubleStarred] | None


@final
class Keyword(Syntax):
    name: str
    value: Expression


class Subscript(Expression):
    value: Expression
    key: Expression


class Slice(Expression):
    lower: Expression | None
    upper: Expression | None
    step: Expression | None


class Attribute(Expression):
    value: Expression
    path: str | DottedPath


class Unary(Expression):
    operator: str
    operand: Expression


class Infix(Expression):
    left: Expression
    operator: str
    right: Expression


class Binary(Infix):
    """Arithmetic, or an operation on bits."""


class Compare(Infix):
    """One comparison. Those of a chain nest to the left."""


class Logical(Infix):
    """`and` or `or`."""


class Conditional(Expression):
    then: Expression
    test: Expression
    otherwise: Expression


class Lambda(Expression):
    parameters: list[LambdaParameter] | None
    body: Expression


class LambdaParameter(Syntax):
    stars: str | None
    name: str
    default: Expression | None


# Statements


class ExpressionStatement(Statement):
    value: Expression


@final
class Assign(Statement):
    target: Expression
    value: Expression | Assign  # `a = b = c` nests to the right.


class AnnotatedAssign(Statement):
    target: Expression
    annotation: Expression
    value: Expression | None


class AugmentedAssign(Statement):
    target: Expression
    operator: str
    value: Expression

    def expanded(self) -> Assign:
        """`a += b` as `a = a + b`."""
        total = Binary(self.start, self.end, self.target, self.operator, self.value)
        return Assign(self.start, self.end, self.target, total)


class Return(Statement):
    value: Expression | None


class Assert(Statement):
    test: Expression
    message: Expression | None


class Raise(Statement):
    """It has no meaning, but may stand in a branch that is not taken."""

    error: Expression | None
    cause: Expression | None


class Pass(Statement):
    pass


class Break(Statement):
    pass


class Continue(Statement):
    pass


class Nonlocal(Statement):
    names: list[str]


class Import(Statement):
    aliases: list[Alias]


class ImportFrom(Statement):
    path: str | DottedPath
    aliases: list[Alias]


class Alias(Syntax):
    path: str | DottedPath
    name: str | None


class If(Statement):
    test: Expression
    body: list[Statement]
    otherwise: list[Statement] | None


class For(Statement):
    target: Expression
    iterable: Expression
    body: list[Statement]


class While(Statement):
    test: Expression
    body: list[Statement]


class With(Statement):
    contexts: list[Context]
    body: list[Statement]


class Context(Syntax):
    value: Expression
    target: Expression | None


class FunctionDef(Statement):
    decorators: list[Expression] | None
    name: str
    parameters: list[Parameter] | None
    returns: Expression | None
    body: list[Statement]


class ClassDef(Statement):
    decorators: list[Expression] | None
    name: str
    bases: list[Expression | Keyword | DoubleStarred] | None
    body: list[Statement]


class Parameter(Syntax):
    stars: str | None
    name: str
    annotation: Expression | None
    default: Expression | None


class Unreadable(Statement):
    """A statement that the grammar does not cover."""

    error: ScriptError
    names: list[str]  # Those that it may bind outside its blocks.
    blocks: list[list[Statement]]


Definition: TypeAlias = FunctionDef | ClassDef
Assignment: TypeAlias = Assign | AnnotatedAssign | AugmentedAssign


def dotted(path: str | DottedPath) -> str:
    """The text of a `path`."""
    return path if isinstance(path, str) else ".".join((path[0], *path[1]))


def name_of(node: Syntax | None) -> str:
    """The identifier that `node` is, or "" if it is anything else."""
    return node.name if type(node) is Name else ""


def items_of(node: Syntax) -> Sequence[Syntax]:
    """The items of a tuple or a list. Any other node is its own only item."""
    return node.items or () if type(node) is Tuple or type(node) is List else (node,)


def blocks_of(statement: Syntax) -> list[list[Statement]]:
    """The bodies of a branch, a loop, a `with` or an unreadable statement."""
    if type(statement) is Unreadable:
        return statement.blocks
    if type(statement) is If and statement.otherwise:
        return [statement.body, statement.otherwise]
    return [statement.body] if isinstance(statement, (If, For, While, With)) else []


def path_of(node: Syntax) -> list[str]:
    """The names of `a.b.c` or of `a.b.c(...)`. Any other expression has none."""
    node = node.callee if type(node) is Call else node
    if type(node) is Dotted:
        return [node.path[0], *node.path[1]]
    return [node.name] if type(node) is Name else []


def is_mark(path: Sequence[str]) -> bool:
    """Whether a decorator with this path looks like one of ours. Only its value can tell."""
    if len(path) > 1 and path[0] in ("I", "R", "T"):
        return path[-1] not in PYTHON_MARKS
    return bool(path) and path[-1] in MARKS


def parts_of(node: Syntax) -> Iterator[Syntax]:
    """The nodes directly inside `node`."""
    pending = list(node[:1:-1])
    while pending:
        part = pending.pop()
        if type(part) is list:
            pending += reversed(part)
        elif isinstance(part, Syntax):
            yield part


def marked_definitions(statements: Sequence[Statement]) -> Iterator[Definition]:
    """The definitions at any depth whose decorators look like ours, but not those inside them."""
    pending = list(reversed(statements))
    while pending:
        node = pending.pop()
        if not isinstance(node, Definition):
            pending += [each for block in reversed(blocks_of(node)) for each in reversed(block)]
        elif any(is_mark(path_of(each)) for each in node.decorators or ()):
            yield node
        else:
            pending += reversed(node.body)


def bound_names(node: Syntax | None) -> list[str]:
    """The names that a statement, or a target of one, binds."""
    return list(dict.fromkeys(_bound(node))) if node else []


def _bound(node: Syntax) -> Iterator[str]:
    parts: Sequence[Syntax | None] = ()
    if isinstance(node, Name | Definition):
        yield node.name
    elif type(node) is Unreadable:
        yield from node.names
    elif isinstance(node, Tuple | List):
        parts = items_of(node)
    elif type(node) is Starred:
        parts = [node.value]
    elif type(node) is Assign and type(node.value) is Assign:
        parts = [node.target, node.value]
    elif isinstance(node, Assignment):
        parts = [node.target] if node.value else []
    elif type(node) is For:
        parts = [node.target]
    elif type(node) is With:
        parts = [context.target for context in node.contexts]
    for part in (*parts, *(each for block in blocks_of(node) for each in block)):
        if part is not None:
            yield from _bound(part)
