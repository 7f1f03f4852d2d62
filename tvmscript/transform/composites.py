"""Moving the matches of patterns into "composite" functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvmscript.analysis.variables import udchain
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Binding, Call, Tuple, VarBinding
from tvmscript.ir.traversal import variables
from tvmscript.transform.dpl.pattern import CallPattern, DFPattern, TupleGetItemPattern
from tvmscript.transform.offloading import with_codegen_wrappers
from tvmscript.transform.outlining import Group, Outliner
from tvmscript.transform.passes import Pass, named_pass


class PatternCheckContext(NamedTuple):
    """What a `FusionPattern`'s check is told of a match."""

    matched_expr: Expr
    annotated_expr: Mapping[str, Expr]  # What each of the annotation patterns has matched.
    matched_bindings: Mapping[Var, Expr]  # Those that would move.
    var_usages: Mapping[Var, Sequence[Var]]  # The users of each variable, in the block.
    value_to_bound_var: Mapping[Expr, Var]


@dataclass
class FusionPattern:
    """A pattern under a name such as "backend.matmul_relu". `check` may refuse a match, and
    `attrs_getter` gives the function further attributes from the annotated expressions."""

    name: str
    pattern: DFPattern
    annotation_patterns: Mapping[str, DFPattern] | None = None
    check: Callable[[PatternCheckContext], bool] | None = None
    attrs_getter: Callable[[Mapping[str, Expr]], Mapping[str, object]] | None = None

    def __post_init__(self) -> None:
        self.annotation_patterns = self.annotation_patterns or {}
        if not (isinstance(self.name, str) and isinstance(self.pattern, DFPattern)):
            message = f"expected a name and a pattern, not {self.name!r} and {self.pattern!r}"
            raise IRError("not-a-pattern", message)


def as_fusion_pattern(entry: FusionPattern | Sequence[object]) -> FusionPattern:
    if not isinstance(entry, FusionPattern | tuple | list) or (
        isinstance(entry, Sequence) and len(entry) < 2
    ):
        message = f"expected a FusionPattern or a tuple of its arguments, not {entry!r}"
        raise IRError("not-a-pattern", message)
    return entry if isinstance(entry, FusionPattern) else FusionPattern(*entry)  # type: ignore[arg-type]


class _Partitioner(Outliner):
    def __init__(self, module: IRModule, wanted: FusionPattern, keeps_constants: bool) -> None:
        super().__init__(module)
        self.wanted, self.keeps_constants = wanted, keeps_constants

    def groups(self, bindings: Sequence[Binding]) -> list[Group]:
        wanted = self.wanted
        values: dict[Var, Expr] = {}
        holders: dict[Expr, Var] = {}
        places = {each.var: at for at, each in enumerate(bindings)}
        owners: dict[int, Group] = {}
        usages = None
        for binding in (each for each in bindings if type(each) is VarBinding):
            root = values[binding.var] = binding.value
            holders[root] = binding.var
            matches = type(root) is Call and wanted.pattern.extract_matched_expr(root, values)
            if not matches:
                continue
            parts = (
                v for p, v in matches.items() if isinstance(p, CallPattern | TupleGetItemPattern)
            )
            moved = {holders[value]: value for value in (*parts, root) if value in holders}
            moved |= _links(moved, values)
            annotations = (wanted.annotation_patterns or {}).items()
            annotated = {name: matches[p] for name, p in annotations if p in matches}
            if wanted.check:
                usages = usages or udchain(self.dataflow_block)
                if not wanted.check(PatternCheckContext(root, annotated, moved, usages, holders)):
                    continue
            members = {places[var] for var in moved}
            # A larger match takes over the earlier ones that lie wholly inside it.
            if all(members.issuperset(owners[at].members) for at in members if at in owners):
                more = wanted.attrs_getter(annotated) if wanted.attrs_getter else {}
                attrs = {"Composite": wanted.name, "Primitive": True, **more}
                owners |= dict.fromkeys(members, Group(list(members), attrs))
        return list(set(owners.values()))


def _links(moved: Mapping[Var, Expr], values: Mapping[Var, Expr]) -> dict[Var, Expr]:
    """The aliases and tuples through which one of `moved` uses another."""
    links: dict[Var, Expr] = {}

    def leads_back(var: Var) -> bool:
        value = values.get(var)
        if isinstance(value, Var | Tuple) and sum(map(leads_back, variables(value))):
            links[var] = value
        return var in moved or var in links

    for var in variables(list(moved.values())):
        leads_back(var)
    return links


def FuseOpsByPattern(
    patterns: Iterable[FusionPattern | Sequence[object]],
    bind_constants: bool = True,
    annotate_codegen: bool = False,
    entry_functions: Iterable[str] | None = None,
) -> Pass:
    """Move each match in a dataflow block into a private function, whose attribute "Composite" is
    the pattern's name. An earlier pattern has the first pick.

    Constants stay in the function if `bind_constants`, and are otherwise passed to it. With
    `annotate_codegen`, each function is put inside a public one for its back end.
    """
    in_order = list(map(as_fusion_pattern, patterns))
    entries = list(entry_functions or ()) or None

    def transform(mod: IRModule) -> IRModule:
        for wanted in in_order:
            mod = _Partitioner(mod, wanted, bind_constants).run(entries)
        return with_codegen_wrappers(mod) if annotate_codegen else mod

    return named_pass("FuseOpsByPattern", transform)
