"""The flow of values through a Relax function, as a graph and as Graphviz's DOT."""

from __future__ import annotations

from typing import NamedTuple

from tvmscript.ir import relax
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError, harmless
from tvmscript.ir.traversal import outside_variables, walk
from tvmscript.printer.relax_expressions import scalar_text
from tvmscript.tools.functions import (
    Definition,
    as_module,
    callee_of,
    entry_name,
    is_constant,
    name_of,
    weights_of,
)
from tvmscript.tools.omitted_types import with_omitted_types
from tvmscript.tools.type_format import short_type

# A kind of box, by how its operator's name starts.
_KINDS = {
    "product": ("matmul", "nn.conv", "nn.attention", "einsum", "outer"),
    "layer": ("nn.",),
    "movement": (
        "reshape", "permute_dims", "flatten", "squeeze", "expand_dims", "broadcast_to", "concat",
        "stack", "split", "strided_slice", "take", "gather", "tuple", "match_cast",
    ),
}  # fmt: skip
COLOURS = {
    "port": "#ffffff", "product": "#cfe2ff", "layer": "#d7f0d9", "movement": "#ececec",
    "other": "#ffeec9",
}  # fmt: skip
_LONGEST_LABEL = 44
_MOST_DETAILS = 6


class Value(NamedTuple):
    """The source of an edge: a box's result, or a field of it."""

    source: int
    label: str


class Box(NamedTuple):
    """Weights and constants are `details` of the box that reads them: that keeps it narrow."""

    title: str
    kind: str
    details: list[str]
    inputs: list[Value]
    variable: str = ""


class Graph(list[Box]):
    def _repr_svg_(self) -> str:
        """Jupyter calls this."""
        from tvmscript.tools.graph_svg import svg  # Which imports this module.

        return svg(self)


def graph(definition: Definition, function: str | None = None) -> Graph:
    """The boxes of a function, each after those that it reads. Give them to `dot` or `svg`."""
    module = with_omitted_types(as_module(definition))
    name = entry_name(module, function)
    if not isinstance(module[name], relax.Function):
        raise IRError("not-a-function", f"{name} is a PrimFunc, and a graph shows Relax's bindings")
    return Graph(_Builder(module[name]).boxes)


class _Builder:
    def __init__(self, function: relax.Function) -> None:
        self.boxes: list[Box] = []
        self._values: dict[Expr, Value] = {}
        self._weights = set(weights_of(function))
        for param in function.params:
            if param not in self._weights:
                self._add(param.name, "port", (), param)
        for binding in function.body.bindings():
            self._bind(binding)
        self._add("result", "port", function.body.body)

    def _bind(self, binding: relax.Binding) -> None:
        var, value = binding.var, binding.value
        if isinstance(binding, relax.MatchCast):
            self._add("match_cast", "movement", value, var)
        elif isinstance(value, Var) and value in self._values:
            self._values[var] = self._values[value]
        elif isinstance(value, relax.TupleGetItem) and value.tuple_value in self._values:
            label = _label(f"{value.index}: {short_type(var.ty)}")
            self._values[var] = self._values[value.tuple_value]._replace(label=label)
        elif isinstance(value, relax.Call):
            name = name_of(callee_of(value)[0])
            kind = next((k for k, starts in _KINDS.items() if name.startswith(starts)), "other")
            self._add(name, kind, (value.op, *value.args), var)
        else:
            self._add(type(value).__name__.lower(), "movement", value, var)

    def _add(
        self, title: str, kind: str, operands: Expr | tuple[Expr, ...], var: Var | None = None
    ) -> None:
        inputs, details = [], []
        for part in walk(operands, outside_variables):
            if isinstance(part, relax.Constant):
                is_number = scalar_text(part.value) is not None
                details.append(
                    f"{part.value.item():g}" if is_number else f"constant: {short_type(part.ty)}"
                )
            elif is_constant(part):
                details.append(f"omitted constant: {short_type(part.ty)}")
            elif isinstance(part, Var) and part in self._weights:
                details.append(f"{_label(part.name, 24)}: {short_type(part.ty)}")
            elif isinstance(part, Var) and part in self._values:
                inputs.append(self._values[part])
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS - 1 :] = [f"and {len(details) - _MOST_DETAILS + 1} more"]
        if var is not None:
            self._values[var] = Value(len(self.boxes), _label(short_type(var.ty)))
        shown = [_label(detail, 60) for detail in details]
        name = _label(var.name) if var is not None else ""
        self.boxes.append(Box(_label(title), kind, shown, list(dict.fromkeys(inputs)), name))


def _label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Short, on one line, and with no character that XML forbids. The end is what is kept."""
    text = "".join(char if char.isprintable() else "\ufffd" for char in harmless(text))
    return text if len(text) <= longest else f"\u2026{text[1 - longest :]}"


def dot(boxes: list[Box]) -> str:
    lines = [
        "digraph {",
        '  node [shape=box, style="filled,rounded", fontname="monospace", fontsize=11];',
        '  edge [fontname="monospace", fontsize=9];',
    ]
    for at, box in enumerate(boxes):
        label, colour = _quoted(box.title, *box.details), COLOURS[box.kind]
        lines.append(f'  n{at} [label={label}, fillcolor="{colour}"];')
        lines += [f"  n{source} -> n{at} [label={_quoted(text)}];" for source, text in box.inputs]
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
