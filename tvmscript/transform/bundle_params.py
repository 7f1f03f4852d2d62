"""Passing a function's weights as one tuple."""

from __future__ import annotations

from typing import TypeVar, cast

from tvmscript.arith.subtyping import defined_symbols, erase
from tvmscript.ir.core import TupleType, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import BindingBlock, Function, SeqExpr, TupleGetItem, VarBinding
from tvmscript.ir.traversal import variables, walk
from tvmscript.ops.rules import type_of
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter

Part = TypeVar("Part")


def inputs_and_weights(function: Function) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
    """The parameters, split at the attribute "num_input"."""
    count = int(function.attrs["num_input"])
    if not 0 <= count <= len(function.params):
        message = f"num_input is {count}, but the function has {len(function.params)} parameters"
        raise IRError("bad-attribute", message)
    return function.params[:count], function.params[count:]


class _Unpacker(Rewriter):
    """Takes a weight from the tuple wherever it is used."""

    def __init__(self, bundle: Var, places: dict[Var, int]) -> None:
        super().__init__()
        self.bundle, self.places = bundle, places

    def updated(self, part: Part) -> Part:
        if not (isinstance(part, Var) and part in self.places):
            return super().updated(part)
        field, ty = TupleGetItem(self.bundle, self.places[part]), super().updated(part.ty)
        taken = (
            self.emit(field, part.name)
            if field.ty == ty
            else self.emitter.bind_match(field, ty, part.name)
        )
        return cast(Part, taken)


def bundled(function: Function, name: str = "model_params") -> Function:
    """`function` with one tuple in place of the parameters that follow its inputs."""
    inputs, weights = inputs_and_weights(function)
    own = {var for each in inputs for var in (each, *defined_symbols(each.ty))}
    # Scalars are taken out at the start, since types and formulas may mention them anywhere.
    in_types = set(variables([each.ty for each in walk(function) if isinstance(each, Var)]))
    early = [w for w in weights if (is_prim(w) or w in in_types) and w not in own]
    hidden = set(early)
    types = [erase(type_of(each), lambda var: var not in hidden) for each in weights]
    bundle = Var(name, TupleType(types))
    places = {each: at for at, each in enumerate(weights)}
    prologue = BindingBlock(VarBinding(w, TupleGetItem(bundle, places.pop(w))) for w in early)
    body = SeqExpr((prologue, *function.body.blocks), function.body.body)
    ret_ty = erase(function.ret_ty, lambda var: var not in hidden)
    return _Unpacker(bundle, places).function(
        function.replace(params=(*inputs, bundle), body=body, ret_ty=ret_ty)
    )


def BundleModelParams(param_tuple_name: str | None = None) -> Pass:
    """In each function with the attribute "num_input", make one tuple of the later parameters."""

    def transform(mod: IRModule) -> IRModule:
        for name, function in list(mod.definitions.items()):
            if isinstance(function, Function) and "num_input" in function.attrs:
                mod[name] = bundled(function, param_tuple_name or "model_params")
        return Rewriter(mod).run()  # This refuses a call that still passes the weights singly.

    return named_pass("BundleModelParams", transform, opt_level=1)
