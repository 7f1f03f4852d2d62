"""The printer's state, and the tables of rules that print each class of node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import INT32, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import DataflowVar
from tvmscript.metadata.writing import MetadataWriter
from tvmscript.printer import literals
from tvmscript.printer.literals import Parenthesized, Verbatim
from tvmscript.printer.names import Names
from tvmscript.printer.releases.dialects import AS_IT_IS, Dialect

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")

# Nodes that print as a part of a line, and nodes that print as whole lines.
TEXT_RULES: dict[type, Callable[[Printer, Any], str]] = {}
LINE_RULES: dict[type, Callable[..., None]] = {}


def _registrar(table: dict[type, Callable[..., R]]) -> Callable[..., Callable[[F], F]]:
    def register(*kinds: type) -> Callable[[F], F]:
        def add(rule: F) -> F:
            table.update(dict.fromkeys(kinds, rule))
            return rule

        return add

    return register


prints = _registrar(TEXT_RULES)
writes = _registrar(LINE_RULES)


class Printer:
    """The state of one text while it is being printed."""

    def __init__(self, dialect: Dialect = AS_IT_IS) -> None:
        self.dialect = dialect
        self.lines: list[str] = []
        self.indentation, self.indent = "", "    "
        self.title: str | None = None  # What the user wants the class or the function called.
        self.annotates_all = self.has_sugar = True
        self.declares_free_variables = False  # Even those of an expression that stands alone.
        self.class_alias = "cls"  # What Relax functions call the class; "" for its own name.
        self.names = Names()
        self.metadata = MetadataWriter(dialect.release)
        self.module: IRModule | None = None
        # What each function of the module is called in the class, and what the class is called.
        self.function_names: dict[str, str] = {}
        self.module_alias = "Module"
        # The integers that print without their dtype: int32 in TIR, int64 in Relax.
        self.plain_integers: DataType = INT32
        self.in_signature = self.in_dataflow = False
        self.in_pattern = False  # Whether the type being written is one that values must match.
        self.earlier_parameters: set[Var] = set()  # In the signature being written.
        # The names declared as `TypeVar` above the definition.
        self.type_variables: dict[str, None] = {}
        # The names of all `TypeVar`s in the text, including local and later ones.
        self.type_variable_names: set[str] = set()
        # Where the dialect keeps scalars apart from dimensions, the variables that are scalars.
        self.scalars: set[Var] = set()
        self.is_translated = self.omits_value_checks = False
        self.refusal: IRError | None = None  # What a strict dialect would have raised.
        # By `id`, nodes that are printed often and hold no variable, with their texts.
        self.closed_texts: dict[int, tuple[object, str]] = {}
        # These two spare a call of `text`. A printer that must see each call has neither.
        self.named: Mapping[Hashable, str] = self.names.of
        self.reuses_open_texts = True
        # Names a variable that is used before anything has defined it.
        self.undefined: Callable[[Var], str] = self.define

    def text(self, node: object) -> str:
        """`node` as a part of a line."""
        rule = TEXT_RULES.get(type(node))
        return rule(self, node) if rule else self._unlisted(node)

    def _unlisted(self, node: object) -> str:
        for kind in type(node).__mro__:
            if kind in TEXT_RULES:
                return TEXT_RULES[kind](self, node)
        raise IRError("unprintable", f"a {type(node).__name__} has no spelling in TVMScript")

    def write(self, node: Node, **options: object) -> None:
        """Add the lines of `node`."""
        LINE_RULES[type(node)](self, node, **options)

    def line(self, text: str) -> None:
        self.lines.append(self.indentation + text if text else "")

    @contextmanager
    def indented(self, header: str) -> Iterator[None]:
        """The lines of a block under `header`."""
        self.line(header)
        outer, count = self.indentation, len(self.lines)
        self.indentation += self.indent
        yield
        if len(self.lines) == count:
            self.line("pass")
        self.indentation = outer

    @contextmanager
    def setting(self, **state: object) -> Iterator[None]:
        """Set some of the printer's attributes for the length of a `with` block."""
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        yield
        vars(self).update(before)

    def joined(self, items: Iterable[object]) -> str:
        return ", ".join([self.text(item) for item in items])

    def call(self, callee: str, args: Iterable[object], keywords: Mapping[str, object] = {}) -> str:
        parts = [self.text(arg) for arg in args]
        parts += [f"{name}={self.text(value)}" for name, value in keywords.items()]
        return f"{callee}({', '.join(parts)})"

    def unreadable(self, construct: str, instead: str) -> None:
        """Report a construct that we read but the release does not. A strict dialect refuses."""
        if self.dialect.is_strict:
            raise self.dialect.refusal(construct, instead)
        if self.refusal is None and self.dialect is not AS_IT_IS:
            self.refusal = self.dialect.refusal(construct, instead)

    def define(self, var: Var) -> str:
        return self.names.define(var, var.name or ("buffer" if type(var) is Buffer else "v"))


prints(Verbatim)(lambda _, text: text)
prints(str, DataType)(lambda _, text: literals.string(text))
prints(int, bool, type(None))(lambda _, value: str(value))
prints(float)(lambda _, value: literals.number(value))
prints(tuple, list)(lambda p, items: f"[{p.joined(items)}]")
prints(Parenthesized)(lambda p, items: literals.parenthesized([p.text(item) for item in items]))
prints(TensorData)(lambda p, data: p.metadata.reference(data))


@prints(dict)
def _mapping(p: Printer, mapping: dict[str | int, object]) -> str:
    keys = sorted(mapping) if all(isinstance(key, str) for key in mapping) else mapping
    return f"{{{', '.join(f'{p.text(key)}: {p.text(mapping[key])}' for key in keys)}}}"


@prints(Var, DataflowVar, Buffer)
def _variable(p: Printer, var: Var) -> str:
    return p.names.of.get(var) or p.undefined(var)
