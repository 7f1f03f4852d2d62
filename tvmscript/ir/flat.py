"""IR as a flat table of plain values, to digest and to keep as JSON.

A row is None, a bool, an int or a str; or a list of a label and the numbers of earlier rows. Equal
values have one row however they were shared, but each variable and each tensor has its own. Names
are kept, and places in a source are not.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from importlib import import_module
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

from tvmscript.ir.core import TwoNames, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import Span
from tvmscript.ir.node import NO_ATTRS, Attrs, Node, tuple_getter
from tvmscript.ir.tir import ForKind

Row: TypeAlias = Any  # What JSON can hold.
_ATOMS = frozenset([NoneType, bool, int, str])


class Form(NamedTuple):
    """How to write the values of one class. Those that `are_distinct` count by their identity."""

    label: str
    parts: Callable[[Any], Sequence[object]]
    are_distinct: bool = False


class NotFlatError(TypeError):
    """A value has no form, as a node of a user's own class has none."""


_FORMS: dict[type, Form] = {
    tuple: Form("tuple", tuple),
    list: Form("list", tuple),
    dict: Form("dict", lambda items: [*items, *items.values()]),
    Attrs: Form("Attrs", lambda items: [*items, *items.values()]),
    frozenset: Form("tuple", sorted),
    float: Form("float", lambda number: [struct.pack("<d", number).hex()]),
    DataType: Form("DataType", lambda dtype: [str(dtype)]),
    ForKind: Form("ForKind", lambda kind: [int(kind)]),
    TwoNames: Form("TwoNames", lambda names: [str(names), names.other]),
    TensorData: Form("TensorData", lambda data: [data.shape, data.dtype], are_distinct=True),
}


def _mapping(parts: Sequence[object]) -> dict[Any, object]:
    return dict(zip(parts, parts[len(parts) // 2 :]))


_MAKERS: dict[str, Callable[..., object]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "dict": lambda *parts: _mapping(parts),
    "Attrs": lambda *parts: Attrs(_mapping(parts)) or NO_ATTRS,
    "float": lambda bits: struct.unpack("<d", bytes.fromhex(bits))[0],
    "DataType": DataType,
    "ForKind": ForKind,
    "TwoNames": TwoNames.of,
}


def form_of(kind: type) -> Form:
    if kind not in _FORMS:
        label = f"{kind.__module__}.{kind.__name__}"
        if not issubclass(kind, Node) or _node_class(label) is not kind:
            raise NotFlatError(f"a {kind.__name__} has no flat form")
        _FORMS[kind] = Form(label, tuple_getter(kind.given_fields), issubclass(kind, Var))
    return _FORMS[kind]


class Table(NamedTuple):
    rows: list[Row]
    distinct: list[Any]  # The values that count by their identity, in the order of their rows.

    @property
    def tensors(self) -> list[TensorData]:
        """The rows have their shapes and dtypes, but not their elements."""
        return [value for value in self.distinct if isinstance(value, TensorData)]


def flattened(root: object, form: Callable[[type], Form] = form_of) -> Table:
    """The last row is that of `root`."""
    rows: dict[Hashable, tuple[int, Row]] = {}
    numbers: dict[int, int] = {}  # By id. `alive` keeps an id from being used twice.
    alive: list[object] = []
    distinct: list[object] = []
    forms: dict[type, Form] = {}
    pending: list[tuple[object, Sequence[object] | None]] = [(root, None)]
    while pending:
        value, parts = pending.pop()
        if id(value) in numbers:
            continue
        key: Row
        row: Row
        if (kind := type(value)) in _ATOMS:
            key, row = (kind, value), value
        elif kind is Span:
            key, row = (NoneType, None), None
        else:
            label, parts_of, is_distinct = forms.get(kind) or forms.setdefault(kind, form(kind))
            if parts is None:
                parts = parts_of(value)
                if new := [(part, None) for part in parts if id(part) not in numbers]:
                    pending.append((value, parts))
                    pending += reversed(new)
                    continue
            key = row = (label, *[numbers[id(part)] for part in parts])
            if is_distinct:
                key = id(value)
                distinct.append(value)
        numbers[id(value)] = rows.setdefault(key, (len(rows), row))[0]
        alive.append(value)
    return Table([row for _, row in rows.values()], distinct)


def restored(rows: Sequence[Row], tensor: Callable[[tuple[int, ...], DataType], TensorData]) -> Any:
    """The value that was flattened. `tensor` gives each of `Table.tensors` in turn."""
    makers = _MAKERS | {"TensorData": tensor}
    values: list[object] = []
    for row in rows:
        if type(row) in _ATOMS:
            values.append(row)
        else:
            make = makers.get(row[0]) or _constructor(row[0])
            values.append(make(*[values[at] for at in row[1:]]))
    return values[-1]


def _node_class(label: str) -> type[Node] | None:
    """Nothing but our own nodes can be named."""
    module, _, name = label.rpartition(".")
    found = getattr(import_module(module), name, None) if module.startswith("tvmscript.") else None
    return found if isinstance(found, type) and issubclass(found, Node) else None


@cache
def _constructor(label: str) -> Callable[..., Node]:
    if (kind := _node_class(label)) is None:
        raise NotFlatError(f"{label} is no node")
    return lambda *fields: kind(**dict(zip(kind.given_fields, fields)))
