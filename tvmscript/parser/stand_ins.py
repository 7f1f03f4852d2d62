"""Stand-ins for the sizes and dtypes that a definition takes from Python which is not run.

With a symbolic size in the place of an unknown one, a mismatch of shapes that can be proved is one
for every value. So a factory's kernel is checked for more than spelling.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError, ScriptError
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.namespaces import Namespace
from tvmscript.parser.python_errors import drop_frames
from tvmscript.parser.scope import Deferred

_SHAPED = ("Buffer", "Tensor", "match_buffer", "alloc_buffer", "sblock_alloc_buffer", "decl_buffer")
_LOOPS = ("range", "grid", "serial", "parallel", "thread_binding", "unroll", "vectorized")
_ARITHMETIC = ("+", "-", "*", "//", "%")
# Errors that no other size or dtype would mend.
_OF_SHAPES = frozenset({
    "rank-mismatch", "shape-mismatch", "index-count", "axis-out-of-range", "repeated-axis",
    "unpack-count", "dataflow-escape", "out-of-range",
})  # fmt: skip
_OF_TYPES = frozenset({"dtype-mismatch", "annotation-mismatch", "return-type"})


class StandIns(NamedTuple):
    """Values for unknown `names`, and the `codes` of the errors that count when they are used."""

    names: dict[str, object]
    codes: frozenset[str]


def stand_ins(outer: Evaluator, definition: syntax.Definition) -> StandIns:
    reader = outer.reading.reader
    nodes = list(reader.walk(definition))
    own = {node.name for node in nodes if type(node) is syntax.Parameter}
    for node in nodes:
        if type(node) is syntax.FunctionDef or type(node) is syntax.ClassDef:
            own.update([node.name], *map(syntax.bound_names, node.body))
    has_tir = reader.source.text.find("prim_func", definition.start, definition.end) >= 0
    names: dict[str, object] = {}
    for call in (node for node in nodes if type(node) is syntax.Call):
        for (root, *rest), is_size in _uses(call):
            if root in own or len(rest) > 1 or not _is_unknown(outer, root):
                continue
            value = (
                Var((root, *rest)[-1], "int32" if has_tir else "int64") if is_size else "float32"
            )
            if not rest:
                names.setdefault(root, value)
            elif isinstance(fields := names.setdefault(root, Namespace(root)), Namespace):
                fields._members.setdefault(rest[0], value)  # Such as `config.hidden_size`.
    # Unlike a number, a variable in TIR has a dtype of its own.
    are_dtypes_true = not has_tir and all(type(value) is Var for value in names.values())
    return StandIns(names, _OF_SHAPES | _OF_TYPES if are_dtypes_true else _OF_SHAPES)


def _uses(call: syntax.Call) -> Iterator[tuple[list[str], bool]]:
    """The path of each name that `call` takes as a size or a dtype, and whether it is a size."""
    callee, arguments = "".join(syntax.path_of(call)[-1:]), call.arguments or []
    sizes: list[Syntax] = []
    dtypes: list[Syntax] = []
    if callee in _LOOPS:
        sizes += arguments[: 1 if callee == "thread_binding" else None]
    elif callee in _SHAPED:
        shape, dtype = [*arguments[callee == "match_buffer" :], None, None][:2]
        named = {each.name: each.value for each in arguments if type(each) is syntax.Keyword}
        if isinstance(shape := named.get("shape", shape), syntax.Tuple | syntax.List):
            sizes += syntax.items_of(shape)
        dtypes += filter(None, [named.get("dtype", dtype)])
    for size in sizes:
        if type(size) is syntax.Binary and size.operator in _ARITHMETIC:
            sizes += (size.left, size.right)
    for node, is_size in (*((each, True) for each in sizes), *((each, False) for each in dtypes)):
        if isinstance(node, syntax.Name | syntax.Dotted):
            yield syntax.path_of(node), is_size


def _is_unknown(outer: Evaluator, name: str) -> bool:
    if type(value := outer.scope[name]) is not Deferred:
        return False
    try:
        value.get()
    except (ScriptError, IRError) as error:
        drop_frames(error)
        cause = error.diagnostics[0] if isinstance(error, ScriptError) else error
        return cause.code == "needs-python"
    return False
