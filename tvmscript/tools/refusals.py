"""What a release of TVM would refuse in a text that we read.

There are three kinds: forms that only tvmscript has, spellings of other releases, and IR that the
release cannot express in any spelling.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.buffer import BufferRegion
from tvmscript.ir.core import Expr, GlobalVar, TupleType
from tvmscript.ir.errors import Diagnostic, IRError, Span
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Call
from tvmscript.ir.types import TensorType
from tvmscript.metadata.releases import WRITTEN, release_named
from tvmscript.ops import Operator
from tvmscript.ops.sugar import typed
from tvmscript.parser.closures import Lambda
from tvmscript.parser.definitions import Decorator
from tvmscript.parser.tir_loops import Loop
from tvmscript.printer.releases.limits import NOT_IN_TVM
from tvmscript.tools.checking import Report, examine
from tvmscript.tools.documents import Document
from tvmscript.tools.functions import Definition
from tvmscript.tools.upgrading import planned

CODE = "not-in-release"
_NEVER = 1000
# The first release that has each name or keyword.
_SINCE = {
    **dict.fromkeys((f"R.{name}" for name in (*NOT_IN_TVM, "masked_fill")), _NEVER),
    **dict.fromkeys(("R.Any", "R.reverse_sequence", "R.emit_with_ty", "R.emit_with_type"), 26),
    **dict.fromkeys(("I.meta_var", "T.Return", "out_ty=", "ty_args="), 26),
    **dict.fromkeys(("T.BitwiseAnd", "T.BitwiseOr", "T.BitwiseXor", "T.BitwiseNot"), 27),
    **dict.fromkeys(("T.LShift", "T.RShift", "T.masked_load", "T.masked_store", "T.Tuple"), 27),
    **dict.fromkeys(("T.call_ffi_kernel", "T.tensormap_encode_tiled", "I.StringType"), 27),
}
_OUR_OPTIONS = ("add_root", "dialect", "name")
_AS_FUNCTIONS = {
    "@": "matmul", "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor", "~": "bitwise_not",
    "<<": "left_shift", ">>": "right_shift",
}  # fmt: skip
_OF_A_TYPE = {"shape", "dtype", "ndim", "ty", "struct_info"}
# Where a variable that holds a number may stand.
_TAKE_VARIABLES = ("R.output", "R.emit", "R.match_cast", "R.tuple", "R.print", "R.call_packed")


class _Form(NamedTuple):
    node: Syntax
    what: str
    hint: str | None = None


def examine_for(document: Document, release: str, name: str | None = None) -> Report:
    """As `examine`, and whatever that `release` of TVM would refuse is an error too."""
    minor, values = release_named(release, WRITTEN), dict[tuple[int, int], object]()
    found, definitions = examine(document, name, values)
    refusals = _Refusals(Reader(document.source), values, minor)
    found += [each for _, node, value in definitions for each in refusals.of(node, value)]
    found += [
        each
        for each in _old_spellings(document, release, found)
        if name is None
        or any(node.start <= each.span.start < node.end for _, node, _ in definitions)
    ]
    return Report(sorted(dict.fromkeys(found), key=lambda each: each.span.start), definitions)


def _old_spellings(document: Document, release: str, found: list[Diagnostic]) -> list[Diagnostic]:
    """What `upgrade` would edit or list, on the lines that have no error among those `found`."""
    port = planned(document, release)
    message = f"this is spelled for an earlier release, and TVM {release} refuses or misreads it"
    hint = f"`tvmscript upgrade --to {release}` rewrites it"
    spans = (Span(document.source, edit.start, edit.end) for edit in port.patch.edits)
    lacking = [each._replace(code=CODE) for each in port.findings if each.severity == "error"]
    taken = {each.span.start - each.column for each in found if each.severity == "error"}
    by_line: dict[int, Diagnostic] = {}
    for each in (*lacking, *(Diagnostic(CODE, message, span, hint) for span in spans)):
        by_line.setdefault(each.span.start - each.column, each)
    return [each for line, each in by_line.items() if line not in taken]


class _Refusals:
    """`values` has the value of each expression that was read, by its offsets."""

    def __init__(
        self, reader: Reader, values: Mapping[tuple[int, int], object], release: int
    ) -> None:
        self._reader, self._values, self._release = reader, values, release

    def of(self, node: syntax.Definition, value: Definition | None) -> list[Diagnostic]:
        forms = list(self._definition(node))
        if value is not None and not forms:
            try:
                value.script(dialect=f"0.{self._release}")
            except IRError as error:
                if error.code == CODE:
                    return [Diagnostic(CODE, error.message, self._span(node), error.hint)]
        return [
            Diagnostic(CODE, f"TVM 0.{self._release} refuses {what}", self._span(place), hint)
            for place, what, hint in forms
        ]

    def _span(self, node: Syntax) -> Span:
        return Span(self._reader.source, node.start, node.end)

    def _value(self, node: Syntax | None) -> object:
        return node and self._values.get((node.start, node.end))

    def _type(self, node: Syntax) -> object:
        value = self._value(node)
        try:
            return typed(value).ty if isinstance(value, Expr) else None
        except IRError:  # Its statement failed, which has been reported.
            return None

    def _is_tensor(self, node: Syntax) -> bool:
        return type(self._type(node)) is TensorType

    def _definition(self, node: syntax.Definition) -> Iterator[_Form]:
        mark: Syntax = node.decorators[-1] if node.decorators else node
        decorator = self._value(mark)
        for option in getattr(mark, "arguments", None) or ():
            if type(option) is syntax.Keyword and option.name in _OUR_OPTIONS:
                yield _Form(option, f"the option {option.name}")
        if type(node) is syntax.ClassDef:
            yield from self._module(node)
        elif isinstance(decorator, Decorator) and type(node) is syntax.FunctionDef:
            is_relax = decorator.name == "R.function"
            for part in self._reader.walk(*(node.parameters or ()), *filter(None, [node.returns])):
                yield from self._name(part)
            numbers: set[str] = set()
            if is_relax and self._release < 26:
                yield from self._scalar_parameters(node)
            elif not (is_relax or decorator.options.get("s_tir")):
                yield from self._blocks(node, mark)
            for part in self._reader.walk(*node.body):
                yield from self._name(part)
                yield from self._relax(part, numbers) if is_relax else self._tir(part)

    def _module(self, node: syntax.ClassDef) -> Iterator[_Form]:
        for member in node.body:
            if isinstance(member, syntax.Definition):
                yield from self._definition(member)
            elif isinstance(
                self._value(getattr(member, "value", None)), int | float | tuple | list
            ):
                yield _Form(member, "a constant in a module", "define it above the class")

    def _name(self, node: Syntax) -> Iterator[_Form]:
        if type(node) is syntax.Keyword:
            name = f"{node.name}="
        elif type(node) is syntax.Dotted:
            name = syntax.dotted(node.path)
        else:
            return
        if _SINCE.get(name, 0) > self._release:
            since = _SINCE[name]
            yield _Form(node, name, f"it is new in 0.{since}" if since < _NEVER else None)

    # Relax

    def _scalar_parameters(self, node: syntax.FunctionDef) -> Iterator[_Form]:
        for each in node.parameters or ():
            if each.annotation and syntax.path_of(each.annotation)[:1] == ["T"]:
                yield _Form(each.annotation, "a scalar type of T's in Relax", "use R.Prim")

    def _relax(self, node: Syntax, numbers: set[str]) -> Iterator[_Form]:
        """`numbers` gathers the names that are bound to numbers, which TVM takes for tensors."""
        if isinstance(node, syntax.Expression):
            yield from self._relax_expression(node, numbers)
        elif isinstance(node, syntax.For | syntax.Assert | syntax.AugmentedAssign):
            word = {syntax.For: "`for`", syntax.Assert: "`assert`"}.get(type(node))
            yield _Form(node, f"{word or 'an update in place'} in a Relax function", "write it out")
        elif type(node) is syntax.If and not node.otherwise:
            yield _Form(node, "an `if` without an `else`")
        elif type(node) is syntax.Return and node.value is None:
            yield _Form(node, "a bare `return`", "write `return R.tuple()`")
        elif type(node) is syntax.ExpressionStatement:
            if isinstance(node.value, syntax.Text | syntax.Literal):
                yield _Form(node, "a docstring or `...` in a Relax function", "make it a comment")
            elif syntax.path_of(node.value)[-1:] == ["match_cast"]:
                yield _Form(node, "a match that is not bound", "assign it to _")
        elif type(node) is syntax.Assign and type(node.value) is not syntax.Assign:
            value = self._value(node.value)
            if isinstance(node.target, syntax.Tuple | syntax.List) and type(value) is Call:
                yield _Form(node, "unpacking a call", "bind it to one name first")
            parts = value if type(value) is tuple and value else (value,)
            is_number = all(type(part) in (int, float) for part in parts)
            (numbers.add if is_number else numbers.discard)(syntax.name_of(node.target))
        if type(node) is syntax.AnnotatedAssign:
            yield from self._string_sizes(node.annotation)

    def _relax_expression(self, node: syntax.Expression, numbers: set[str]) -> Iterator[_Form]:
        if isinstance(node, syntax.Binary | syntax.Compare | syntax.Unary):
            operands = list(syntax.parts_of(node))
            if any(map(self._is_tensor, operands)):
                yield from self._operator(node, operands)
        elif type(node) is syntax.Subscript and self._is_tensor(node.value):
            yield _Form(node, "indexing a tensor", "use R.strided_slice or R.take")
        elif type(node) is syntax.Subscript and type(self._type(node.value)) is TupleType:
            key = self._value(node.key)
            if type(key) is slice or (type(key) is int and key < 0):
                yield _Form(node.key, "a slice or a negative index of a tuple")
        elif type(node) is syntax.Dotted:
            (root, rest), field = node.path, "ty" if self._release > 25 else "struct_info"
            value = self._values.get((node.start, node.start))
            if isinstance(value, Expr) and not is_prim(value) and rest[0] in _OF_A_TYPE - {field}:
                path = ".".join([root, field, *rest[rest[0] in ("ty", "struct_info") :]])
                yield _Form(node, f"{root}.{rest[0]}", f"write {path}")
        elif type(node) is syntax.Call:
            yield from self._relax_call(node, numbers)

    def _operator(
        self, node: syntax.Binary | syntax.Compare | syntax.Unary, operands: list[Syntax]
    ) -> Iterator[_Form]:
        if node.operator in _AS_FUNCTIONS:
            hint = f"use R.{_AS_FUNCTIONS[node.operator]}"
            yield _Form(node, f"`{node.operator}` on tensors", hint)
        elif type(node) is syntax.Unary and node.operator == "+":
            yield _Form(node, "a `+` before a tensor")
        for number in (each for each in operands if type(self._value(each)) in (int, float)):
            dtype = next(
                getattr(self._type(each), "dtype", None) for each in operands if each is not number
            )
            hint = f'write R.const({self._value(number)}, "{dtype}")'
            yield _Form(number, f"a number beside a tensor's `{node.operator}`", hint)

    def _relax_call(self, node: syntax.Call, numbers: set[str]) -> Iterator[_Form]:
        callee, title = self._value(node.callee), ".".join(syntax.path_of(node))
        if type(callee) is GlobalVar and syntax.name_of(node.callee) == callee.name_hint:
            yield _Form(node.callee, "a call by a bare name", "call it through the module's class")
        if title.endswith(".match_cast"):
            yield from self._string_sizes(*(node.arguments or ())[1:])
        if not isinstance(callee, Operator) or title in _TAKE_VARIABLES:
            return
        for argument in node.arguments or ():
            written = argument.value if type(argument) is syntax.Keyword else argument
            if type(self._value(written)) is int and self._is_shape(callee, node, argument):
                yield _Form(written, "a number as a shape", "put it in a tuple")
            elif self._release < 26 and self._is_number_for_tensor(callee, node, argument):
                yield _Form(written, "a number in the place of a tensor", "use R.const")
            for item in syntax.items_of(written):
                if syntax.name_of(item) in numbers and not self._is_operand(node, item):
                    hint = "write the number itself, or name it above the function"
                    yield _Form(item, "a name that this function bound to a number", hint)

    def _is_operand(self, call: syntax.Call, item: Syntax) -> bool:
        """Whether the variable itself went into the call, and not the number that it stands for."""
        made, var = self._value(call), self._value(item)
        operands = [
            each for arg in getattr(made, "args", ()) for each in getattr(arg, "fields", [arg])
        ]
        return isinstance(var, Expr) and any(var is each for each in operands)

    def _is_number_for_tensor(self, callee: Operator, call: syntax.Call, argument: Syntax) -> bool:
        names = dict(zip(callee.positional_names(), call.arguments or ()))
        is_tensor = any(names.get(name) is argument for name in ("x1", "x2", "indices"))
        return is_tensor and type(self._value(argument)) in (int, float)

    def _is_shape(self, callee: Operator, call: syntax.Call, argument: Syntax) -> bool:
        if type(argument) is syntax.Keyword:
            return argument.name == "shape"
        names = dict(zip(callee.positional_names(), call.arguments or ()))
        return names.get("shape") is argument

    def _string_sizes(self, *types: Syntax) -> Iterator[_Form]:
        for shape in (each for each in self._reader.walk(*types) if type(each) is syntax.Tuple):
            for size in (each for each in shape.items or () if type(each) is syntax.Text):
                yield _Form(size, "a size as a string in a body", "declare it: `n = T.int64()`")

    # TIR

    def _blocks(self, node: syntax.FunctionDef, mark: Syntax) -> Iterator[_Form]:
        calls = (part for part in self._reader.walk(*node.body) if type(part) is syntax.Call)
        if any(syntax.path_of(call)[1:] == ["sblock"] for call in calls):
            yield _Form(mark, "blocks without s_tir", "write @T.prim_func(s_tir=True)")

    def _tir(self, node: Syntax) -> Iterator[_Form]:
        if type(node) is syntax.For and (loop := self._value(node.iterable)) is not None:
            if type(loop) is not Loop:
                yield _Form(node.iterable, "a loop over Python's values", "write it out")
            elif type(node.target) is syntax.Tuple and len(node.target.items or ()) == 1:
                yield _Form(node.target, "a comma after the only variable of a loop")
        elif type(node) is syntax.Binary and node.operator == "**" and is_prim(self._value(node)):
            yield _Form(node, "`**` in a PrimFunc", "use T.pow")
        elif type(node) is syntax.Unary and node.operator == "+" and is_prim(self._value(node)):
            yield _Form(node, "a `+` before a value")
        elif type(node) is syntax.Assert and node.message is None:
            yield _Form(node, "an `assert` without a message")
        elif type(node) is syntax.ExpressionStatement and self._value(node.value) is ...:
            yield _Form(node, "`...`", "write `pass`")
        elif type(node) is syntax.Assign:
            target, value = node.target, self._value(node.value)
            if isinstance(value, str | Lambda):
                yield _Form(node, "naming a string or a lambda", "wrap it in T.meta_var")
            elif type(target) is syntax.Tuple and syntax.Subscript in map(type, target.items or ()):
                yield _Form(target, "several stores in one assignment")
            elif type(self._value(target)) is BufferRegion and type(value) in (int, float):
                yield _Form(node, "storing a number in a range", "use T.Broadcast")
