"""Moving what depends only on a model's weights into a function that runs once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeGuard

from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.analysis.variables import free_symbolic_vars, outer_vars
from tvmscript.arith.subtyping import defined_symbols, erase, match_symbols
from tvmscript.ir.core import UNIT, Expr, Op, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    ExternFunc,
    Function,
    SeqExpr,
    Tuple,
    TupleGetItem,
    VarBinding,
)
from tvmscript.ir.traversal import substitute, variables, walk
from tvmscript.ir.types import ShapeExpr, ShapeType
from tvmscript.ops import PUBLIC
from tvmscript.ops.rules import type_of
from tvmscript.transform.bundle_params import bundled, inputs_and_weights
from tvmscript.transform.canonicalize import CanonicalizeBindings
from tvmscript.transform.common_subexpressions import overwritten_in
from tvmscript.transform.copying import Instantiator, copy_with_new_vars
from tvmscript.transform.ordering import is_movable
from tvmscript.transform.passes import ModulePass, Pass, PassContext, PassInfo
from tvmscript.transform.rewriter import Rewriter

_STOP = Op("relax.builtin.stop_lift_params")
_SUFFIX = "transform_params"


def _is_stop(value: Expr) -> TypeGuard[Call]:
    return type(value) is Call and value.op is _STOP


class _Model:
    """A function, and those of its bindings that could be computed from its weights alone."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.inputs, self.weights = inputs_and_weights(function)
        self.sizes = list(dict.fromkeys(v for w in self.weights for v in defined_symbols(w.ty)))
        overwritten = overwritten_in(function)
        known = {*self.weights, *self.sizes} - overwritten
        self.liftable: list[Binding] = []
        for block in function.body.blocks:
            for binding in block.bindings if type(block) is DataflowBlock else ():
                value, var = binding.value, binding.var
                stays = _is_stop(value) or isinstance(value, Function | ExternFunc)
                if stays or var in overwritten or not is_movable(binding):
                    continue
                if known.issuperset(outer_vars((value, var.ty))):
                    self.liftable.append(binding)
                    known.add(var)
        # The first model's name for each weight, size and lifted value of this one.
        self.common: dict[Var, Var] = {}

    def relate(self, first: _Model, is_shared: bool) -> None:
        """Fill in `common`. Shared values are found by what they compute."""
        own, other = (*self.weights, *self.sizes), (*first.weights, *first.sizes)
        self.common = dict(zip(own, other))
        types = substitute([each.ty for each in self.weights], self.common)
        if len(own) != len(other) or not structural_equal(
            types, [each.ty for each in first.weights], map_free_vars=True
        ):
            message = "functions that share a transform must have weights of the same types"
            raise IRError("signature-mismatch", message)
        if not is_shared:
            self.common |= {each.var: each.var for each in self.liftable}
            return
        computed: dict[Hashable, list[Binding]] = {}
        for binding in first.liftable if first is not self else ():
            value = substitute(binding.value, first.common)
            computed.setdefault(_key(value), []).append(binding.replace(value=value))
        for binding in self.liftable:
            value = substitute(binding.value, self.common)
            alike = computed.setdefault(_key(value), [])
            same = next((b.var for b in alike if structural_equal(b.value, value)), None)
            if same is not None:
                self.common[binding.var] = same
            elif first is self:
                alike.append(binding.replace(value=value))
                self.common[binding.var] = binding.var

    def needs(self, lifted: set[Var]) -> set[Var]:
        """By their common names, what the rest of the function uses of `lifted`."""
        kept = [b for b in self.function.body.bindings() if self.common.get(b.var) not in lifted]
        rest = (kept, self.function.body.body, self.function.ret_ty, self.inputs)
        used = (part for part in walk(rest) if isinstance(part, Var))
        return {self.common[var] for var in used if self.common.get(var) in lifted}

    def remainder(self, outputs: Sequence[Var], lifted: set[Var]) -> Function:
        """The function, taking `outputs` in place of its weights."""
        own = {name: var for var, name in reversed(self.common.items())}
        params = {name: Var(own[name].name, own[name].ty) for name in outputs}
        weights = set(self.weights)
        params |= {name: own[name] for name in outputs if own[name] in weights}
        body = self.function.body
        blocks = [
            type(block)(
                b.replace(value=b.value.args[0]) if _is_stop(b.value) else b
                for b in block.bindings
                if self.common.get(b.var) not in lifted
            )
            for block in body.blocks
        ]
        result = body.body
        if not isinstance(result, Var):  # As in TVM, it gets a binding.
            result = Var("gv", result.ty)
            blocks.append(BindingBlock([VarBinding(result, body.body)]))
        rest = self.function.replace(
            params=(*self.inputs, *(own[name] for name in outputs)),
            body=SeqExpr(blocks, result),
        )
        given = {var: params[name] for var, name in self.common.items() if name in params}
        return substitute(rest, given)


def _key(value: Expr) -> Hashable:
    return structural_hash(value), *map(id, outer_vars(value))


def _lift(models: Sequence[_Model], is_shared: bool) -> tuple[Function, list[Function]]:
    """The transform, which takes the weights singly, and what is left of each model."""
    first = models[0]
    for model in models:
        model.relate(first, is_shared)
    everywhere = set.intersection(*(set(model.common.values()) for model in models))
    shared = [each for each in first.liftable if each.var in everywhere]
    # What needs no weight is computed where it is used, which keeps it out of the stored tuple.
    lifted = set(first.weights)
    for binding in shared:
        if any(first.common.get(var) in lifted for var in variables(binding.value)):
            lifted.add(binding.var)
    needed = set().union(*(model.needs(lifted) for model in models))
    outputs = [var for var in (*first.weights, *(b.var for b in shared)) if var in needed]
    remainders = [model.remainder(outputs, lifted) for model in models]

    lost = {
        m.common.get(v) for m, rest in zip(models, remainders) for v in free_symbolic_vars(rest)
    }
    sizes = [size for size in first.sizes if size in lost]
    results: list[Expr] = [ShapeExpr(sizes), *outputs] if sizes else [*outputs]
    for at, model in enumerate(models if sizes else ()):
        own = [var for var in model.sizes if model.common[var] in lost]
        shape = Var("vars_from_compile_time_params", ShapeType(own))
        weights = remainders[at].params[len(model.inputs) :]
        remainders[at] = remainders[at].replace(params=(*model.inputs, shape, *weights))

    result = Var("output_tuple", Tuple(results).ty)
    steps = [each.replace(value=substitute(each.value, first.common)) for each in shared]
    body = SeqExpr([DataflowBlock([*steps, VarBinding(result, Tuple(results))])], result)
    transform = Function(first.weights, body, result.ty, attrs={"num_input": 0})
    return _standing_alone(transform, first), remainders


def _standing_alone(transform: Function, model: _Model) -> Function:
    """`transform` with variables of its own, and without the sizes that only inputs settle."""
    known = {*model.weights, *model.sizes}
    rewriter = Rewriter()
    params = [rewriter.variable(w, erase(type_of(w), known.__contains__)) for w in model.weights]
    return copy_with_new_vars(rewriter.function(transform.replace(params=params)))


def _composed(earlier: Function, later: Function) -> Function:
    """A function that applies `later` to the result of `earlier`."""
    values: dict[Var, Expr] = {}
    match_symbols(later.params[0].ty, earlier.body.body.ty, values)
    rest = Instantiator(values | {later.params[0]: earlier.body.body}).branch(later.body)
    body = SeqExpr((*earlier.body.blocks, *rest.blocks), rest.body)
    return Rewriter().function(earlier.replace(body=body, ret_ty=type_of(rest.body)))


class _Consumer(Rewriter):
    """Releases each field of the parameter once it has been taken for the last time."""

    def function(self, function: Function) -> Function:
        self.bundle = function.params[0]
        takes = [b for b in function.body.bindings() if self.bundle in set(variables(b.value))]
        items = {b.value.index: b.var for b in takes if type(b.value) is TupleGetItem}
        is_used_whole = not all(type(b.value) is TupleGetItem for b in takes)
        self.last_takes = {} if is_used_whole else {var: index for index, var in items.items()}
        return super().function(function)

    def rebind(self, binding: Binding, value: Expr) -> None:
        super().rebind(binding, value)
        if (index := self.last_takes.get(binding.var)) is not None:
            release = "vm.builtin.tuple_reset_item"
            self.emit(PUBLIC["call_pure_packed"](release, self.bundle, index, ty_args=UNIT))


def _tidied(function: Function) -> Function:
    return remove_all_unused(CanonicalizeBindings().on_function(function))


def _models_to_lift(mod: IRModule, chosen: Iterable[str]) -> list[str]:
    names = [
        name
        for name, function in sorted(mod.definitions.items())
        if isinstance(function, Function) and "num_input" in function.attrs
    ]
    for name in chosen:
        if "num_input" not in mod[name].attrs:
            message = f'{name} lacks the attribute "num_input", which tells inputs from weights'
            raise IRError("bad-attribute", message)
    return list(chosen) or [name for name in names if not name.endswith(_SUFFIX)]


def LiftTransformParams(shared_transform: bool | Sequence[str] = False) -> Pass:
    """Give each function with the attribute "num_input" a `NAME_transform_params`, from a tuple of
    its weights to a tuple of the values that it now takes in their place.

    With `shared_transform`, all those functions or the ones that it names get one
    `transform_params`, which computes what they have in common.
    """
    is_shared = not isinstance(shared_transform, bool) or shared_transform
    chosen = () if isinstance(shared_transform, bool) else tuple(shared_transform)

    def transform(mod: IRModule, context: PassContext) -> IRModule:
        names = _models_to_lift(mod, chosen)
        groups = {_SUFFIX: names} if is_shared else {f"{n}_{_SUFFIX}": [n] for n in names}
        for name, members in groups.items() if names else ():
            lifted, remainders = _lift([_Model(mod[each]) for each in members], is_shared)
            for member, rest in zip(members, remainders):
                mod[member] = CanonicalizeBindings().on_function(rest)
            lifted = bundled(lifted)
            lifted = _tidied(_composed(mod[name], lifted) if name in mod else lifted)
            if context.config.get("relax.lift_transform_params.consume_params"):
                lifted = _Consumer().function(lifted)
            mod[name] = lifted.with_attr("global_symbol", name)
        return Rewriter(mod).run()  # This refuses a call that still passes the old weights.

    return ModulePass(transform, PassInfo(0, "LiftTransformParams"))
