"""Calls of operators, made from the samples in their declarations and the values at hand."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np
from hypothesis import strategies as st

from tvmscript import backend
from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import Expr, TupleType, Type, Var
from tvmscript.ir.dtype import FLOAT32, DataType
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import TupleGetItem, const
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim, TensorType
from tvmscript.ops import DECLARED, Operator
from tvmscript.ops.samples import Case, SampleTensor
from tvmscript.parser import R
from tvmscript.testing.samples import sample_array, sample_call, sample_tensors
from tvmscript.testing.strategies.types import pick
from tvmscript.testing.strategies.values import SIZES, elements, shape_at

OPERATORS = tuple(declared.name for declared in DECLARED.values() if declared.samples)
_MAX_ELEMENTS = 4096  # Of a tensor that stands in for a sample's, so that chains stay small.


def is_known(ty: Type | None) -> TypeGuard[TensorType]:
    return isinstance(ty, TensorType) and ty.dims is not None and ty.dtype is not None


def tensor_type(tensor: Var) -> TensorType:
    assert isinstance(tensor.ty, TensorType)
    return tensor.ty


class Caller:
    """Emits calls. `values` are the variables in scope, the latest first, and `sizes` the symbolic
    dimensions. It appends to `params` the parameters that it finds it needs."""

    def __init__(
        self, draw: st.DrawFn, emitter: Emitter, params: list[Var], sizes: Sequence[Var]
    ) -> None:
        self.draw, self.emitter, self.params, self.sizes = draw, emitter, params, sizes
        self.values: list[Var] = []

    def emit(self, expr: Expr) -> Var:
        """Bind `expr`, and one of its fields if it is a tuple, for later calls to use."""
        for param in self.params:
            if param not in self.emitter.scopes.visible:  # A branch asked for it, and has ended.
                self.emitter.scopes.define(param)
        var = self.emitter.bind(self.emitter.normalize(expr))
        self.values.insert(0, var)
        if isinstance(var.ty, TupleType) and var.ty.fields:
            self.emit(TupleGetItem(var, pick(self.draw, range(len(var.ty.fields)))))
        return var

    def parameter(self, ty: Type) -> Var:
        param = Var(f"x{len(self.params)}", ty)
        self.params.append(param)
        self.emitter.scopes.define(param)
        self.values.append(param)
        return param

    def tensor(self, suits: Callable[[TensorType], bool] = lambda _: True) -> Var:
        """A variable in scope whose shape and dtype are known, and whose type `suits`."""
        found = [var for var in self.values if is_known(var.ty) and suits(var.ty)]
        return pick(self.draw, found) if found else self.parameter(TensorType((2,), FLOAT32))

    def is_in_signature(self, ty: TensorType) -> bool:
        return set(variables(ty)) <= set(self.sizes)

    def operand(self, ty: TensorType) -> Expr:
        """A tensor of the type `ty`: one at hand, a new one, or one that depends on any other."""
        alike = [var for var in self.values if var.ty == ty]
        way = self.draw(st.integers(0, 3))
        if way < 2 and alike:
            return pick(self.draw, alike)
        if way == 2 and ty.is_closed:
            return self.emitter.bind(
                const(self.draw(elements(_fixed_shape(ty), ty.dtype or FLOAT32)))
            )
        if way == 3 and ty.dtype is FLOAT32:
            total = R.sum(_converted(self.tensor(), FLOAT32))
            return R.add(self.parameter(ty), R.tanh(total))
        return self.parameter(ty)

    def call(self, declared: Operator) -> Var:
        case = pick(self.draw, declared.samples)
        chained = None if self.draw(st.booleans()) else self._chained(declared, case)
        if chained is None:
            symbol = pick(self.draw, [None, *self.sizes])
            size = self.draw(SIZES) if symbol is None else symbol
            chained = sample_call(
                declared, case, lambda _: size, lambda each: self._for_sample(each, size)
            )
        return self.emit(chained)

    def _for_sample(self, sample: SampleTensor, size: Dim) -> Expr:
        """What the sample asks of its elements holds whatever the function's inputs are."""
        ty = _type_of(sample, size)
        if _is_free(sample):
            return self.operand(ty)
        if sample.values is not None or ty.is_closed:
            random = np.random.default_rng(self.draw(st.integers(0, 255)))
            return const(sample_array(sample, size if isinstance(size, int) else 0, random))
        low = -3 if sample.low is None else sample.low
        high = (
            low + 3 if sample.high is None else sample.high - (not DataType(sample.dtype).is_float)
        )
        return R.clip(self.parameter(ty), low, high)

    def _chained(self, declared: Operator, case: Case) -> Expr | None:
        """The sample's call on a value at hand of any shape, if that suits the operator."""
        samples = list(sample_tensors(case))
        if not samples or not all(map(_is_free, samples)):
            return None
        dtype, value = samples[0].dtype, self.tensor(_is_small)
        if value.dtype.is_float and not dtype.startswith(("float", "bfloat")):
            return None  # What a float beyond the integers' range becomes is undefined.

        size = self.draw(SIZES)

        def type_for(sample: SampleTensor) -> TensorType:
            is_alike = sample.dims == samples[0].dims
            dims = tensor_type(value).dims
            return TensorType(dims, sample.dtype) if is_alike else _type_of(sample, size)

        if len(samples) > 1 and not self.is_in_signature(tensor_type(value)):
            return None  # No parameter could be sure to have a size that the run computes.
        if not _fits(declared, case, size, type_for):
            return None
        first = [_converted(value, dtype)]
        return sample_call(
            declared,
            case,
            lambda _: size,
            lambda s: first.pop() if first else self.operand(type_for(s)),
        )


def _fits(declared: Operator, case: Case, size: int, type_for: Callable[..., TensorType]) -> bool:
    """Whether the call runs on operands of these types. Type rules leave some checks to the run."""
    params: list[Var] = []

    def parameter(sample: SampleTensor) -> Var:
        params.append(Var("trial", type_for(sample)))
        return params[-1]

    emitter = Emitter()
    try:
        call = sample_call(declared, case, lambda _: size, parameter)
        emitter.begin_body(params)
        function = emitter.end_function(params, call, None, True, {"global_symbol": "main"})
        types = [tensor_type(param) for param in params]
        if not types[0].is_closed:  # Only a call that keeps the shape is right for any size.
            return all(ty.dims == getattr(function.ret_ty, "dims", None) for ty in types)
        arrays = [np.ones(_fixed_shape(tensor_type(p)), p.dtype.numpy()) for p in params]
        backend.compile(IRModule({"main": function}), "numpy")["main"](*arrays)
    except (ValueError, IndexError):
        return False
    return True


def _type_of(sample: SampleTensor, size: Dim) -> TensorType:
    return TensorType([size if isinstance(dim, str) else dim for dim in sample.dims], sample.dtype)


def _fixed_shape(ty: TensorType) -> tuple[int, ...]:
    return shape_at(ty.dims or (), {})


def _is_free(sample: SampleTensor) -> bool:
    return sample.low is None and sample.high is None and sample.values is None


def _is_small(ty: TensorType) -> bool:
    return 0 < math.prod([dim if type(dim) is int else 9 for dim in ty.dims or ()]) <= _MAX_ELEMENTS


def _converted(value: Var, dtype: str) -> Expr:
    return value if value.dtype == dtype else R.astype(value, dtype)
