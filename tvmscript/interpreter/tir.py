"""PrimFuncs on the numpy target: as tensor expressions where they are such, else as written."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from tvmscript.arith.requirements import collect_requirements
from tvmscript.interpreter.buffers import Pointer
from tvmscript.interpreter.statements import StatementRunner, independent_loops
from tvmscript.interpreter.tensors import TensorEvaluator
from tvmscript.interpreter.values import Environment, Matcher
from tvmscript.ir import scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import PrimType, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.tir import For, PrimFunc
from tvmscript.ir.types import TensorType, as_dim
from tvmscript.runtime import numerics
from tvmscript.te.raising import tensors_of
from tvmscript.te.tensor import ComputeOp, Tensor, placeholder, producers_first
from tvmscript.tir.dependence import written_buffers
from tvmscript.tir.unblock import without_blocks


class _Prepared:
    """What can be worked out about a PrimFunc once for all its calls."""

    def __init__(self, func: PrimFunc) -> None:
        self.func, self.body = func, without_blocks(func).body
        self.written = written_buffers(self.body)

    @cached_property
    def at_once(self) -> dict[For, int]:
        return independent_loops(self.body)


_prepared = lru_cache(maxsize=1 << 10)(_Prepared)


def run_prim_func(module: IRModule, name: str, *args: object) -> object:
    """Call the PrimFunc `name` with the interpreter's values, and give what it returns."""
    kernel = _prepared(module[name])
    params = kernel.func.params
    if len(args) != len(params):
        wanted = ", ".join(param.name for param in params)
        message = f"takes {len(params)} arguments ({wanted}), but {len(args)} are given"
        raise TypeError(f"{name} {message}")
    values = _checked_arguments(kernel, name, args)
    arrays = {param: arg for param, arg in zip(params, args) if isinstance(arg, np.ndarray)}
    overlaps = any(
        (a in kernel.written or b in kernel.written) and np.may_share_memory(arrays[a], arrays[b])
        for a, b in itertools.combinations(arrays, 2)
    )
    with np.errstate(all="ignore"):
        if not overlaps and _run_as_tensors(kernel, name, values):
            return None
        runner = StatementRunner(
            name, values, partial(_find, module), {} if overlaps else kernel.at_once
        )
        copies = {param: _addressable(param, array) for param, array in arrays.items()}
        _bind_buffers(runner, params, copies, name)
        result = runner.result(kernel.body)
    for param, array in arrays.items():
        if copies[param] is not array and array.flags.writeable:
            array[...] = copies[param]
    return result


def _find(module: IRModule, symbol: str) -> Callable[..., object] | None:
    for name, function in module.definitions.items():
        if isinstance(function, PrimFunc) and symbol in (name, function.attrs.get("global_symbol")):
            return partial(run_prim_func, module, name)
    return None


def _checked_arguments(kernel: _Prepared, name: str, args: Sequence[object]) -> Environment:
    """The values of the parameters, and of the symbols in their shapes."""
    values: Environment = {}
    matcher = Matcher(values)
    # Scalars come first, since shapes may mention them.
    for param, arg in sorted(zip(kernel.func.params, args), key=lambda p: isinstance(p[0], Buffer)):
        what = f"parameter {param.name} of {name}"
        if isinstance(param, Buffer) and not isinstance(arg, Pointer):
            lanes = [param.dtype.lanes] if param.dtype.lanes > 1 else []
            shape = [dim if isinstance(dim, Var) else as_dim(dim) for dim in (*param.shape, *lanes)]
            array = matcher.match(arg, TensorType(None, param.dtype.element), what)
            matcher.match_dims(array.shape, len(shape), shape, what)
            if param in kernel.written and not array.flags.writeable:
                raise ValueError(f"{what} is an output, so it cannot be read-only")
        values[param] = matcher.match(arg, param.ty, what) if type(param.ty) is PrimType else arg
    matcher.finish()
    return values


def _addressable(param: Var, array: np.ndarray) -> np.ndarray:
    """`array`, or a copy of it if its layout is not one that `param` can describe."""
    is_strided = isinstance(param, Buffer) and param.strides and array.flags.aligned
    if is_strided and all(s >= 0 and s % array.itemsize == 0 for s in array.strides):
        return array
    return np.require(array, requirements=("C", "A"))


def _bind_buffers(
    runner: StatementRunner, params: tuple[Var, ...], arrays: dict[Var, np.ndarray], name: str
) -> None:
    values = runner.values
    for param in params:
        if param in arrays:
            values[param] = Pointer.to(arrays[param])
        if not isinstance(param, Buffer):
            continue
        array = arrays.get(param)
        found = [] if array is None else [s // param.dtype.itemsize for s in array.strides]
        for symbol, value in ((param.elem_offset, 0), *zip(param.strides, found)):
            if isinstance(symbol, Var):
                values.setdefault(symbol, numerics.cast(value, symbol.dtype))
        view = values[param] = runner.view(param, values[param])
        if array is not None and array.size:
            if view.offset:
                raise ValueError(f"parameter {param.name} of {name} cannot have an offset")
            if any(n > 1 and a != b for n, a, b in zip(view.shape, view.strides, found)):
                message = f"must have the strides {view.strides}, not {tuple(found)}"
                raise ValueError(f"parameter {param.name} of {name} {message}")


def _run_as_tensors(kernel: _Prepared, name: str, values: dict[Var, Any]) -> bool:
    """Compute the outputs a tensor at a time, if the kernel is a tensor expression."""
    params = kernel.func.params
    kinds = (np.ndarray if isinstance(param, Buffer) else np.generic for param in params)
    if not all(map(isinstance, map(values.get, params), kinds)):
        return False
    sizes = (
        values[param].shape if isinstance(param, Buffer)
        else None if param.dtype.is_float else values[param].item()
        for param in params
    )  # fmt: skip
    raised = _raised(kernel, name, tuple(sizes))
    if raised is None:
        return False
    inputs, outputs = raised
    arrays = {tensor: values[param] for param, tensor in inputs.items()}
    evaluator = TensorEvaluator(arrays, values)
    for op in producers_first(outputs.values()):
        if isinstance(op, ComputeOp):
            arrays[op.outputs[0]] = evaluator.compute(op.axis, op.body)
    for param, tensor in outputs.items():
        values[param][...] = arrays[tensor]
    return True


@lru_cache(maxsize=1 << 10)
def _raised(
    kernel: _Prepared, name: str, sizes: tuple[Any, ...]
) -> tuple[dict[Var, Tensor], dict[Var, Tensor]] | None:
    """The inputs and the outputs, given each buffer's shape and each integer's value."""
    args: dict[Var, Any] = {}
    for param, size in zip(kernel.func.params, sizes):
        if not isinstance(param, Buffer):
            args[param] = param if size is None else scalars.constant(size, param.dtype)
        elif param in kernel.written:
            args[param] = size, param.dtype
        else:
            args[param] = placeholder(size, param.dtype, param.name)
    try:
        with collect_requirements() as undecided:
            outputs = tensors_of(kernel.func, list(args.values()), name)
    except IRError:  # An assertion fails: running the statements reports it.
        return None
    if outputs is None or undecided:
        return None
    inputs = {param: arg for param, arg in args.items() if isinstance(arg, Tensor)}
    return inputs, dict(zip((param for param in args if param in kernel.written), outputs))
