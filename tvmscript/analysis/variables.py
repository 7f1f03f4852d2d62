"""Where the variables of Relax code are defined and used. Results are in order of appearance."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tvmscript.analysis.liveness import has_effects
from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.node import Node
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Binding, BindingBlock, Function, MatchCast, VarBinding
from tvmscript.ir.tir import IndexMap
from tvmscript.ir.traversal import nodes_in, outside_variables, variables, walk
from tvmscript.ir.types import FuncType


def _occurrences(root: Node, in_annotations: bool = False) -> Iterator[tuple[Var, bool]]:
    """Each variable as it is met, and whether it is being defined there."""
    met: set[Var] = set()
    seen: set[int] = set()
    stack = nodes_in((root,))[::-1]
    while stack:
        current = stack.pop()
        if isinstance(current, Var):
            met.add(current)
            yield current, False
        elif current.opens_scope and not isinstance(current, Function):
            continue  # A function's type or an index map, whose variables are its own.
        elif not (current.is_closed or id(current) in seen):
            seen.add(id(current))
            defined, parts = _definitions(current, met)
            met.update(defined)
            yield from ((var, True) for var in defined)
            annotations = [var.ty for var in defined] if in_annotations else []
            stack += reversed(nodes_in((annotations, parts)))


def _definitions(current: Node, met: set[Var]) -> tuple[list[Var], list[object]]:
    """The variables that `current` defines, and its other parts."""
    if isinstance(current, Function):
        own, patterns = current.params, [param.ty for param in current.params]
    elif isinstance(current, Binding):
        own, patterns = (current.var,), [getattr(current, "ty", None)]
    else:
        own, patterns = (), []
    defined = []
    for var, ty in zip(own, patterns):
        defined += [var, *(dim for dim in defined_symbols(ty) if dim not in met)]
    fields = (field.name for field in current.compared_fields)
    return defined, [getattr(current, f) for f in fields if not own or f not in ("params", "var")]


def _unique(found: Iterable[Var]) -> list[Var]:
    return list(dict.fromkeys(found))


def _free(occurrences: Iterable[tuple[Var, bool]]) -> list[Var]:
    is_defined: dict[Var, bool] = {}
    for var, defines in occurrences:
        is_defined[var] = defines or is_defined.get(var, False)
    return [var for var, defined in is_defined.items() if not defined]


def all_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` defines or uses."""
    return _unique(var for var, _ in _occurrences(expr))


def bound_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` defines: parameters, bound variables and named dimensions."""
    return _unique(var for var, defines in _occurrences(expr) if defines)


def used_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` reads."""
    return _unique(var for var, defines in _occurrences(expr) if not defines)


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses and does not define."""
    return _free(_occurrences(expr))


def defined_symbolic_vars(func: Expr) -> list[Var]:
    """The scalar variables that `func` defines."""
    return list(filter(is_prim, bound_vars(func)))


def free_symbolic_vars(func: Expr) -> list[Var]:
    """The scalar variables that `func` uses, in types too, and does not define."""
    return list(filter(is_prim, _free(_occurrences(func, in_annotations=True))))


def outer_vars(root: object) -> list[Var]:
    """As `variables`, less those that an index map or a function's type has for itself."""
    own: set[Var] = set()
    for part in walk(root, lambda part: not (part.is_closed or isinstance(part, Var))):
        if type(part) is IndexMap:
            own.update(part.initial_indices)
        elif type(part) is FuncType:
            own.update(var for ty in part.params or () for var in defined_symbols(ty))
    return [var for var in variables(root) if var not in own]


def bindings_in(root: Node) -> list[Binding]:
    """Every binding, those of branches and nested functions too."""
    return [part for part in walk(root, outside_variables) if isinstance(part, Binding)]


def get_var2val(func: Function) -> dict[Var, Expr]:
    """What each variable is bound to, but for those of a match_cast."""
    return {each.var: each.value for each in bindings_in(func) if type(each) is VarBinding}


def name_to_binding(func: Function) -> dict[str, list[Binding]]:
    """The bindings by the names of their variables, which need not differ."""
    found: dict[str, list[Binding]] = {}
    for binding in bindings_in(func):
        found.setdefault(binding.var.name, []).append(binding)
    return found


def udchain(dfb: BindingBlock) -> dict[Var, list[Var]]:
    """For each variable that a block defines or uses, the variables whose values use it."""
    users: dict[Var, list[Var]] = {}
    for binding in dfb.bindings:
        for used in free_vars(binding.value):
            users.setdefault(used, []).append(binding.var)
        users.setdefault(binding.var, [])
    return users


def computable_at_compile_time(func: Function) -> list[Var]:
    """The parameters after the first "num_input", and the variables that only they determine."""
    found = list(func.params[int(func.attrs.get("num_input", len(func.params))) :])
    known = {var for param in found for var in (param, *defined_symbols(param.ty))}
    for binding in func.body.bindings():
        if known.issuperset(free_vars(binding.value)) and not has_effects(binding.value):
            if type(binding) is MatchCast:
                known.update(defined_symbols(binding.ty))
            if known.issuperset(variables(getattr(binding, "ty", None))):
                found.append(binding.var)
                known.add(binding.var)
    return found
