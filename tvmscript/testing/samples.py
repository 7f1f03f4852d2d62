"""Turning an operator's sample into a module and arguments for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from tvmscript.builder import BlockBuilder
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import BOOL, INT64, DataType
from tvmscript.ir.module import IRModule
from tvmscript.ir.types import Dim, TensorType
from tvmscript.ops import Operator
from tvmscript.ops.samples import Case, SampleTensor


def sample_tensors(value: object) -> Iterator[SampleTensor]:
    """Those in a `Case`, or in any part of one, in the order of the call's arguments."""
    if isinstance(value, SampleTensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from sample_tensors(part)


def sample_call(
    declared: Operator,
    case: Case,
    size: Callable[[str], Dim],
    operand: Callable[[SampleTensor], Expr],
) -> Expr:
    """The call, with an `operand` for each sample tensor and a `size` for each symbolic one."""
    names = {dim for sample in sample_tensors(case) for dim in sample.dims}

    def filled(value: object) -> Any:
        if isinstance(value, SampleTensor):
            return operand(value)
        if type(value) is list or type(value) is tuple:
            return type(value)(map(filled, value))
        return size(value) if isinstance(value, str) and value in names else value

    return declared(*filled(case.args), **{key: filled(each) for key, each in case.kwargs.items()})


def sample_module(declared: Operator, case: Case) -> tuple[IRModule, list[SampleTensor]]:
    """A module whose `main` makes the call, and the sample behind each of its parameters.

    A string that names a symbolic size of a tensor stands for that size wherever it occurs.
    """
    symbol = cache(lambda name: Var(name, INT64))
    params: list[Var] = []
    tensors: list[SampleTensor] = []

    def parameter(sample: SampleTensor) -> Var:
        dims = [symbol(dim) if isinstance(dim, str) else dim for dim in sample.dims]
        params.append(Var(f"x{len(params)}", TensorType(dims, sample.dtype)))
        tensors.append(sample)
        return params[-1]

    call = sample_call(declared, case, symbol, parameter)
    builder = BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(call)
    return builder.get(), tensors


def sample_array(sample: SampleTensor, size: int, random: np.random.Generator) -> np.ndarray:
    """Elements for `sample`, whose symbolic dimensions are all `size`."""
    shape = [size if isinstance(dim, str) else dim for dim in sample.dims]
    dtype = DataType(sample.dtype)
    if sample.values is not None:
        return np.array(sample.values, dtype.numpy()).reshape(shape)
    reach = 3 if dtype.is_float else 2 if dtype is BOOL else 10
    low = sample.low if sample.low is not None else -reach * (dtype.kind in ("float", "int"))
    high = sample.high if sample.high is not None else max(reach, low + reach * (low >= reach))
    draw = random.uniform if dtype.is_float else random.integers
    return np.asarray(draw(low, high, shape)).astype(dtype.numpy())  # type: ignore[arg-type]
