"""Operators replaced by calls of PrimFuncs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property

from tvmscript.arith.requirements import collect_requirements
from tvmscript.builder.block_builder import BlockBuilder
from tvmscript.builder.kernels import AddFunction, KernelDraft
from tvmscript.ir.core import Expr, Op, TupleType, Type, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, Tuple
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import ShapeType, TensorType
from tvmscript.ops.declaration import DECLARED
from tvmscript.ops.inference import signature
from tvmscript.ops.lowering import has_lowering, tensors_in
from tvmscript.ops.registry import find_operator
from tvmscript.ops.rules import type_of
from tvmscript.ops.system.calls import fields_of
from tvmscript.te.tensor import Extent, producers_first
from tvmscript.tir.intrinsics import INTRINSICS
from tvmscript.transform.collectives import COLLECTIVES, as_packed_call
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter
from tvmscript.transform.true_shapes import with_true_shapes

Legalizer = Callable[[BlockBuilder, Call], Expr]
REGISTERED: dict[str, Legalizer] = {}
# Programs look kernels up by name, so these are TVM's where they are not the operator's.
_KERNEL_NAMES = {
    "astype": "cast", "batch_flatten": "reshape", "bucketize": "searchsorted",
    "collapse_sum_like": "collapse_sum", "collapse_sum_to": "collapse_sum", "concat": "concatenate",
    "flatten": "reshape", "full_like": "full", "gather_elements": "gather",
    "gather_nd": "te_gather_nd", "leakyrelu": "leaky_relu", "ones_like": "ones",
    "permute_dims": "transpose", "zeros_like": "zeros",
}  # fmt: skip
_PREFIXED = {
    *INTRINSICS, "abs", "bitwise_not", "clip", "isfinite", "isinf", "logical_not", "negative",
    "sign", "square",
}  # fmt: skip


class FunctionAdder(Rewriter):
    """A rewriter with a `builder` that emits in the same place, and adds equal functions once."""

    @cached_property
    def builder(self) -> BlockBuilder:
        return BlockBuilder.driving(self.emitter)

    def reset(self) -> None:
        super().reset()
        self.builder.emitter = self.emitter


def is_spelled_out(ty: Type) -> bool:
    """Whether `ty` says all that a PrimFunc's signature needs."""
    if isinstance(ty, TupleType):
        return all(map(is_spelled_out, ty.fields))
    if isinstance(ty, TensorType):
        return ty.dims is not None and ty.dtype is not None
    return ty.dims is not None if isinstance(ty, ShapeType) else not hasattr(ty, "placement")


class _Legalizer(FunctionAdder):
    def __init__(
        self, module: IRModule, custom: Mapping[str, Legalizer], skipped: set[str], warns: bool
    ) -> None:
        super().__init__(module)
        self._custom, self._skipped, self._warns = custom, skipped, warns
        self._alike: dict[
            Hashable, tuple[Call, Call]
        ] = {}  # A call and its `call_tir`, by signature.

    def rewrite(self, value: Expr, var: Var) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, Op)):
            return value
        name = value.op.name
        if name in self._skipped or not (name in self._custom or has_lowering(value)):
            return value
        if name in self._custom:
            return self._custom[name](self.builder, value)
        lowered = self._reused(value)
        if lowered is None:
            lowered = self._lowered(value)
        if lowered is None and self._warns:
            warnings.warn(f"{name} stays: its result is not tensors of known shapes", stacklevel=2)
        return value if lowered is None else lowered

    def _reused(self, call: Call) -> Call | None:
        """Networks repeat their layers, so most calls can take the kernel of an earlier one."""
        earlier, lowered = self._alike.get(signature(call), (None, None))
        if earlier is None or lowered is None:
            return None
        if not structural_equal((earlier.attrs, earlier.ty), (call.attrs, call.ty)):
            return None  # A signature does not tell 0.0 from -0.0.
        operands = dict(zip(map(id, _operands(earlier)), _operands(call)))
        kernel, inputs = lowered.args
        given = Tuple([operands.get(id(each), each) for each in inputs])
        return Call(lowered.op, (kernel, given), lowered.attrs, lowered.ty_args)

    def _lowered(self, call: Call) -> Call | None:
        lowered = lowered_call(call, self.builder.add_func)
        operands, key = _operands(call), signature(call)
        if lowered is not None and key and len(set(map(id, operands))) == len(operands):
            self._alike[key] = call, lowered
        return lowered


def lowered_call(call: Call, add: AddFunction) -> Call | None:
    """A `call_tir` for a call of an operator, or None. `add` is given the kernel."""
    if not (isinstance(call.op, Op) and has_lowering(call)):
        return None
    outputs = fields_of(type_of(call))
    if not (outputs and all(isinstance(ty, TensorType) for ty in outputs)):
        return None
    if not all(is_spelled_out(type_of(each)) for each in (call, *call.args)):
        return None
    kernel = KernelDraft()
    with collect_requirements() as checks:
        results = tensors_in(kernel.operator(call))
    shapes = [tensor.shape for op in producers_first(results) for tensor in op.outputs]
    if any(isinstance(var, Extent) for var in variables(shapes)):
        return None
    return kernel.call(add, _kernel_name(call.op), results, type_of(call), checks)


def _kernel_name(op: Op) -> str:
    name = op.name.rpartition(".")[2]
    # TVM links a function called "exp" to itself in place of the C library's.
    return _KERNEL_NAMES.get(name, f"tir_{name}" if name in _PREFIXED else name)


def _operands(call: Call) -> list[Expr]:
    return [part for arg in call.args for part in (arg.fields if type(arg) is Tuple else (arg,))]


def LegalizeOps(
    customize_legalize_map: Mapping[str, Legalizer] | None = None,
    skip_ops: Iterable[str] | None = None,
    enable_warning: bool = False,
) -> Pass:
    """Replace each operator that computes tensors of known shapes by a `call_tir`.

    The map has `rule(builder, call)` for operators, such as "relax.add", to do in another way.
    """
    custom, skipped = dict(customize_legalize_map or ()), set(skip_ops or ())

    def legalize(mod: IRModule) -> IRModule:
        rules = {**dict.fromkeys(COLLECTIVES, as_packed_call), **REGISTERED, **custom}
        return _Legalizer(with_true_shapes(mod), rules, skipped, enable_warning).run()

    return named_pass("LegalizeOps", legalize)


def register_legalize(
    op_name: str, legal_func: Legalizer | None = None
) -> Legalizer | Callable[[Legalizer], Legalizer]:
    """Have LegalizeOps and `compile` replace each call of an operator by `rule(builder, call)`.

    Without `legal_func`, this is a decorator.
    """
    find_operator(op_name)

    def register(rule: Legalizer) -> Legalizer:
        REGISTERED[op_name] = rule
        return rule

    return register(legal_func) if legal_func else register


def registered_legalizers() -> Pass | None:
    """LegalizeOps for only those operators that have a registered rule, if any has."""
    if not REGISTERED:
        return None
    return LegalizeOps(skip_ops={op.name for op in DECLARED} - REGISTERED.keys())
