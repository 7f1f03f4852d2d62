"""Whether each variable of a PrimFunc is defined before it is used, and only once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tvmscript.ir import prim, tir
from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import children, nodes_in, variables

_USE, _DEFINE, _MATCH, _OPEN, _CLOSE = range(5)
_Step: TypeAlias = tuple[int, object]


def verify(function: tir.PrimFunc) -> None:
    """Raise IRError, with the variable as its `culprit`, unless `function` is well formed."""
    for fault in faults(function):
        raise fault


def faults(root: Node, defined: Iterable[Var] = ()) -> Iterator[IRError]:
    """An error for each use of a variable that is not defined, and each second definition."""
    visible: dict[Var, None] = dict.fromkeys(defined)
    marks: list[int] = []
    checked: set[int] = set()  # An expression may be shared exponentially often.
    pending: list[_Step] = [(_USE, root)]
    while pending:
        action, subject = pending.pop()
        if action == _OPEN:
            marks.append(len(visible))
        elif action == _CLOSE:
            for _ in range(len(visible) - marks.pop()):
                visible.popitem()
            checked.clear()
        elif action == _MATCH:
            visible.update(dict.fromkeys(variables(subject)))
        elif action == _DEFINE and isinstance(subject, Var):
            if subject in visible:
                yield _refusal("defined-twice", subject, "is defined twice")
            visible[subject] = None
        elif isinstance(subject, Var):
            if subject not in visible:
                yield _refusal("undefined-variable", subject, "is used where it is not defined")
        elif isinstance(subject, Node) and not subject.is_closed and id(subject) not in checked:
            checked.add(id(subject))
            pending += reversed(_steps(subject))


def is_well_formed(function: tir.PrimFunc) -> bool:
    try:
        verify(function)
    except IRError:
        return False
    return True


def _refusal(code: str, var: Var, problem: str) -> IRError:
    hint = "if this is deliberate, pass check_well_formed=False"
    error = IRError(code, f"the variable {var.name or '(unnamed)'} {problem}", hint)
    error.culprit = var
    return error


def _uses(*values: object) -> list[_Step]:
    return [(_USE, part) for part in nodes_in(values)]


def _definitions(*defined: Var) -> list[_Step]:
    return [step for var in defined for step in (*_uses(var.ty), (_DEFINE, var))]


def _scoped(steps: list[_Step]) -> list[_Step]:
    return [(_OPEN, None), *steps, (_CLOSE, None)]


def _steps(node: Node) -> list[_Step]:
    """What `node` uses and defines, in the order in which that happens."""
    match node:
        case tir.PrimFunc():
            sizes = [(_MATCH, param.ty) for param in node.params]
            params: list[_Step] = [(_DEFINE, param) for param in node.params]
            return params + sizes + _uses(node.attrs, node.body)
        case tir.Bind():
            return _uses(node.value) + _definitions(node.var)
        case tir.AllocBuffer() | tir.DeclBuffer():
            given = node.annotations if isinstance(node, tir.AllocBuffer) else node.data
            return _uses(given) + _definitions(node.buffer)
        case tir.MatchBufferRegion():
            return [*_uses(node.source), (_MATCH, node.buffer.ty), (_DEFINE, node.buffer)]
        case tir.For():
            inside = _definitions(node.loop_var) + _uses(node.annotations, node.body)
            return _uses(node.min, node.extent, node.step) + _scoped(inside)
        case prim.Let():
            return _uses(node.value) + _scoped(_definitions(node.var) + _uses(node.body))
        case tir.AttrStmt():
            axis = node.node if isinstance(node.node, tir.IterVar) else None
            subject: list[_Step] = [(_MATCH, axis.var)] if axis else _uses(node.node)
            return _uses(node.value) + _scoped(subject + _uses(node.body))
        case tir.SBlock():
            axes = [axis.var for axis in node.iter_vars]
            header = _uses([axis.dom for axis in node.iter_vars])
            header += _definitions(*axes, *node.alloc_buffers)
            header += _uses(node.match_buffers, node.reads, node.writes, node.annotations)
            return _scoped(header + _scoped(_uses(node.init)) + _uses(node.body))
        case tir.IfThenElse() | tir.While():
            return [step for part in children(node) for step in _scoped(_uses(part))]
        case tir.CommReducer():
            sides: list[_Step] = [(_MATCH, (node.lhs, node.rhs))]
            return _uses(node.identity_element) + _scoped(sides + _uses(node.result))
        case tir.IndexMap() | tir.Reduce():
            own = getattr(node, "axis", None) or [v for v in children(node) if isinstance(v, Var)]
            return _scoped([(_MATCH, own), *_uses(children(node))])
    return _uses(children(node))
