"""Putting composite functions inside public ones, which are marked with a back end's name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tvmscript.analysis.calls import all_global_vars
from tvmscript.ir.core import Expr, GlobalVar, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    Function,
    SeqExpr,
    TupleGetItem,
    VarBinding,
)
from tvmscript.transform.copying import copy_with_new_vars
from tvmscript.transform.dead_code import DeadCodeElimination
from tvmscript.transform.normal_form import ToNonDataflow
from tvmscript.transform.ordering import producers
from tvmscript.transform.outlining import Group, Outliner
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter, rewrite_calls


def _callee_of(value: Expr) -> str:
    """The function of the module that `value` calls, or ""."""
    return value.op.name_hint if isinstance(value, Call) and type(value.op) is GlobalVar else ""


def _backend_of(value: Expr, mod: IRModule) -> str | None:
    """If `value` calls a composite function, the first part of its pattern's name."""
    callee = _callee_of(value)
    name = mod[callee].attrs.get("Composite") if callee in mod else None
    if name is not None and "." not in name:
        hint = f'call it "backend.{name}"'
        raise IRError("bad-name", f"the name of the pattern {name!r} tells no back end", hint)
    return name and name.partition(".")[0]


def _as_local(composite: Function) -> Function:
    return copy_with_new_vars(composite.without_attr("Primitive"))


def _published(mod: IRModule, name: str, function: Function) -> GlobalVar:
    """Add `function` under its back end's suffix, and a number if an earlier run took that."""
    stem = name = f"{name}_{function.attrs['Codegen']}"
    for number in range(1, len(mod) + 1):
        name = f"{stem}{number}" if name in mod else name
    mod[name] = function.with_attr("global_symbol", name)
    return mod.get_global_var(name)


def with_codegen_wrappers(mod: IRModule) -> IRModule:
    """`mod`, with each composite function inside a public one that only calls it."""
    wrappers: dict[str, GlobalVar] = {}

    def rule(call: Call, rewriter: Rewriter) -> Expr | None:
        if (backend := _backend_of(call, mod)) is None:
            return None
        name = _callee_of(call)
        if name not in wrappers:
            composite = _as_local(mod[name])
            params = [param.replace() for param in composite.params]
            local, output = Var("local_func", composite.ty), Var("output", composite.ret_ty)
            inner = Call(local, params, ty=output.ty)
            block = BindingBlock([VarBinding(local, composite), VarBinding(output, inner)])
            wrapper = Function(
                params, SeqExpr([block], output, output.ty), attrs={"Codegen": backend}
            )
            wrappers[name] = _published(rewriter.module, name, wrapper)
        return call.replace(op=wrappers[name])

    result = rewrite_calls(mod, rule)
    for name in wrappers.keys() - {callee.name_hint for callee in all_global_vars(result)}:
        del result[name]
    return result


class _Merger(Outliner):
    def groups(self, bindings: Sequence[Binding]) -> list[Group]:
        """A call joins its operands' groups of the same back end, unless another of its operands
        depends on such a group, which would close a cycle."""
        owners: list[Group] = []
        needs: dict[Group, set[Group]] = {}
        for at, sources in enumerate(producers(bindings, self.emitter.scopes.visible)):
            value, parents = bindings[at].value, list(dict.fromkeys(owners[s] for s in sources))
            backend = _backend_of(value, self.module)
            attrs: Mapping[str, object] | None = None if backend is None else {"Codegen": backend}
            if isinstance(value, TupleGetItem) and parents:
                attrs = parents[0].attrs
            upstream = set().union(*(needs[parent] for parent in parents))
            joined = [p for p in parents if attrs and p.attrs == attrs and p not in upstream]
            group = Group([at, *(member for each in joined for member in each.members)], attrs)
            owners.append(group)
            for member in group.members:
                owners[member] = group
            inherited = upstream.union(parents).difference(joined)
            for each in joined:
                del needs[each]
            for needed in needs.values() if joined else ():
                if not needed.isdisjoint(joined):
                    needed.difference_update(joined)
                    needed.update(inherited, [group])
            needs[group] = inherited
        return [group for group in needs if group.attrs]


class _Embedder(Rewriter):
    """Defines each function that is called, where it is first called."""

    def __init__(self, source: IRModule) -> None:
        super().__init__()
        self.source = source
        self.locals: dict[Expr, Var] = {}

    def rewrite(self, value: Expr, var: Var) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, GlobalVar)):
            return value
        if value.op not in self.locals:
            self.locals[value.op] = self.emitter.bind(_as_local(self.source[value.op]))
        return value.replace(op=self.locals[value.op])


def MergeCompositeFunctions() -> Pass:
    """Put each largest set of connected composite calls for one back end into a public function,
    whose attribute "Codegen" names that back end."""

    def transform(mod: IRModule) -> IRModule:
        merged = _Merger(mod).run()
        renamed = {}
        for name in sorted(merged.definitions.keys() - mod.definitions.keys()):
            function = _Embedder(mod).function(ToNonDataflow().on_function(merged[name]))
            renamed[name] = _published(merged, name, function)

        def rule(call: Call, _: Rewriter) -> Expr | None:
            callee = renamed.get(_callee_of(call))
            return callee and call.replace(op=callee)

        entries = [name for name, f in mod.definitions.items() if "Composite" not in f.attrs]
        return DeadCodeElimination(entries)(rewrite_calls(merged, rule))

    return named_pass("MergeCompositeFunctions", transform)
