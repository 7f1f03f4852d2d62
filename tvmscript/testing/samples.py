"""Turning an operator's sample into a module and arguments for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tvmscript.builder import BlockBuilder
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import BOOL, INT64, DataType
from tvmscript.ir.module import IRModule
from tvmscript.ir.types import TensorType
from tvmscript.ops import Operator
from tvmscript.ops.samples import Case, SampleTensor


def sample_module(declared: Operator, case: Case) -> tuple[IRModule, list[SampleTensor]]:
    """A module whose `main` makes the call, and the sample behind each of its parameters.

    A string that names a symbolic size of a tensor stands for that size wherever it occurs.
    """
    symbols: dict[str, Var] = {}
    params: list[Var] = []
    tensors: list[SampleTensor] = []

    def with_parameters(value: Any) -> Any:
        if not isinstance(value, SampleTensor):
            return (
                type(value)(map(with_parameters, value)) if type(value) in (list, tuple) else value
            )
        names = [dim for dim in value.dims if isinstance(dim, str)]
        symbols.update({name: Var(name, INT64) for name in names if name not in symbols})
        params.append(Var(f"x{len(params)}", TensorType(with_symbols(value.dims), value.dtype)))
        tensors.append(value)
        return params[-1]

    def with_symbols(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(with_symbols, value))
        return symbols.get(value, value) if isinstance(value, str) else value

    args, values = with_symbols(with_parameters((case.args, tuple(case.kwargs.values()))))
    builder = BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(declared(*args, **dict(zip(case.kwargs, values))))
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
