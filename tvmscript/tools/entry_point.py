"""The function that a command calls, and the gathering of its arguments."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tvmscript.ir.buffer import BufferType
from tvmscript.ir.core import PrimType, TupleType, Type, Var
from tvmscript.ir.dtype import BOOL, FLOAT32, DataType
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Function
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import Dim, ShapeType, TensorType, as_dim
from tvmscript.printer.names import identifier
from tvmscript.runtime.tensors import ShapeTuple
from tvmscript.tir.dependence import written_buffers
from tvmscript.tir.unblock import without_blocks
from tvmscript.tools.functions import Definition, as_module, entry_name, weights_of
from tvmscript.tools.input_constraints import Constraint, InputConstraints, is_mask
from tvmscript.tools.input_sizes import DEFAULT_SIZE, chosen_sizes
from tvmscript.transform.bind_params import BindParams

_UNNAMED = re.compile(r"arr_\d+")  # What `numpy.savez` calls its positional arrays.
Argument: TypeAlias = np.ndarray | float | ShapeTuple | tuple["Argument", ...]


class Entry:
    """One function of a module, with values for its parameters.

    It is the one called `function`, or else `main`, or else the only public one.
    """

    def __init__(self, definition: Definition, function: str | None = None) -> None:
        self.module = as_module(definition)
        self.name = entry_name(self.module, function)
        self.function = self.module[self.name]
        self.params: tuple[Var, ...] = self.function.params
        self.values: dict[Var, Argument] = {}
        self.sizes: dict[Var, int] = {}
        # The parameters that become constants before compiling.
        self.weights: set[Var] = set()
        # A PrimFunc's results are the buffers that it writes.
        self.outputs: list[Var] = []
        if isinstance(self.function, PrimFunc):
            written = written_buffers(without_blocks(self.function).body)
            self.outputs = [param for param in self.params if param in written]
        else:
            self.weights.update(weights_of(self.function))

    @property
    def missing(self) -> list[Var]:
        return [param for param in self.params if param not in self.values]

    def parameter(self, name: str) -> Var | None:
        """A checkpoint's `layer.0.weight` is the parameter `layer_0_weight`, and a model's input
        `0` is `input_0`."""
        plain = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        spellings = identifier(name), plain, plain if plain[:1].isalpha() else f"input_{plain}"
        return next((p for each in spellings for p in self.params if p.name == each), None)

    def give(self, name: str | None, value: ArrayLike, is_weight: bool = False) -> None:
        """A value for the parameter called `name`, or else for the first that has none."""
        param = next(iter(self.missing), None) if name is None else self.parameter(name)
        if param is None:
            names = [each.name for each in self.params]
            problem = f"has no parameter {name}" if name else f"has only {len(names)} parameters"
            hint = did_you_mean(name or "", names) or f"it takes {abridged(names) or 'none'}"
            raise IRError("unknown-name", f"{self.name} {problem}", hint)
        if param in self.values:
            raise IRError("duplicate-name", f"the parameter {param.name} is given two values")
        self.values[param] = self._as_argument(param, np.asarray(value))
        if is_weight:
            self.weights.add(param)

    def give_all(self, arrays: Mapping[str, ArrayLike], are_weights: bool = False) -> list[str]:
        """Values by name; `arr_0`, `arr_1`, ... go by position. Gives the names that are unused."""
        unused = []
        for name, array in arrays.items():
            if self.parameter(name) is not None:
                self.give(name, array, are_weights)
            elif _UNNAMED.fullmatch(name) and not are_weights:
                self.give(None, array)
            else:
                unused.append(name)
        if unused and len(unused) == len(arrays):
            self.give(unused[0], arrays[unused[0]])  # Raises the error for an unknown name.
        return unused

    def _as_argument(self, param: Var, array: np.ndarray) -> Argument:
        """`array` as a value of `param`. Records the sizes that it gives to symbolic dimensions."""
        ty = param.ty
        if isinstance(ty, PrimType) and array.size == 1:
            if ty.dtype.is_integer and array.dtype.kind in "iu":
                self.sizes[param] = array.item()
            return array.item()
        is_shape = isinstance(ty, ShapeType) and array.ndim == 1 and array.dtype.kind in "iu"
        found = ShapeTuple(array.tolist() if is_shape else array.shape)
        for dim, size in zip(_dims(ty) or (), found):
            if isinstance(dim, Var):
                self.sizes.setdefault(dim, size)
        return found if is_shape else array

    def set_sizes(self, sizes: Mapping[str, int]) -> None:
        """Values for symbolic dimensions, by name."""
        symbols = self._symbols()
        for name, size in sizes.items():
            named = [var for var in symbols if var.name == name]
            if not named:
                known = [var.name for var in symbols]
                hint = did_you_mean(name, known) or f"it has {abridged(known) or 'none'}"
                raise IRError("unknown-name", f"{self.name} has no symbolic size {name}", hint)
            for var in named:
                if self.sizes.setdefault(var, size) != size:
                    message = f"the inputs make {name} {self.sizes[var]}, not {size}"
                    raise IRError("shape-mismatch", message)

    def _symbols(self) -> list[Var]:
        found = variables([_dims(ty) for param in self.params for ty in _leaves(param.ty)])
        scalars = [p for p in self.params if type(p.ty) is PrimType and p.dtype.is_integer]
        return list(dict.fromkeys(found + scalars))

    def randomize(self, seed: int = 0) -> list[Var]:
        """Draw the values that are missing, and say which. They suit their uses: indices are in
        range, masks 0 or 1, variances positive, and weights scaled by their fan-in."""
        free = [var for var in self._symbols() if var not in self.sizes]
        if free and isinstance(self.function, Function):
            self.sizes = chosen_sizes(self.function, self.sizes, free)
        else:
            self.sizes |= dict.fromkeys(free, DEFAULT_SIZE)
        constraints = InputConstraints(self.module, self.function, self.sizes)
        drawn = [param for param in self.missing if param not in self.outputs]
        for position, param in enumerate(self.params):
            if param in drawn:
                # Each has its own stream, so giving one a value leaves the others as they were.
                random = np.random.default_rng([seed, position])
                self.values[param] = self._random(param, param.ty, constraints[param], random)
        return drawn

    def _random(
        self, param: Var, ty: Type | None, constraint: Constraint, random: np.random.Generator
    ) -> Argument:
        if isinstance(ty, TupleType):
            return tuple(self._random(param, field, constraint, random) for field in ty.fields)
        if isinstance(ty, PrimType):
            return self.sizes.get(param, _elements((), ty.dtype, constraint, random).item())
        shape = self._shape(param, ty)
        if isinstance(ty, ShapeType):
            return ShapeTuple(shape)
        if is_mask(param) and (dtype := _dtype(ty)) and dtype in ("int32", "int64"):
            return np.ones(shape, dtype.numpy())  # Networks take its sum for a length.
        return _elements(shape, (_dtype(ty) or FLOAT32).element, constraint, random)

    def _shape(self, param: Var, ty: Type | None) -> list[int]:
        dims = _dims(ty)
        if dims is None and (rank := getattr(ty, "ndim", -1)) != -1:
            return [DEFAULT_SIZE] * rank
        sizes = (as_dim(substitute(dim, self.sizes, True)) for dim in dims or ())
        shape = [size for size in sizes if type(size) is int and size >= 0]
        if dims is None or len(shape) < len(dims):
            message = f"the type of {param.name} does not say what shape it has"
            raise IRError("unknown-shape", message, f"give it as {param.name}=FILE.npy")
        lanes = (_dtype(ty) or FLOAT32).lanes
        return shape + [lanes] * (lanes > 1)

    def bound(self) -> IRModule:
        """The module, with constants for the weights that have values."""
        known: dict[str | Var, Argument] = {
            param: self.values[param] for param in self.weights & self.values.keys()
        }
        return BindParams(self.name, known)(self.module) if known else self.module

    def alone(self) -> IRModule:
        """`bound`, with only this function public, so that unreachable ones are not compiled."""
        module = self.bound().clone()
        for name, function in module.definitions.items():
            if name == self.name:
                module[name] = function.with_attr("global_symbol", name)
            elif isinstance(function, Function):  # A PrimFunc may be called by its symbol.
                module[name] = function.without_attr("global_symbol")
        return module

    def arguments(self, bound: bool) -> list[Argument]:
        """What to call the function with. Outputs are fresh, and zero unless they were given."""
        if needed := [param.name for param in self.missing if param not in self.outputs]:
            message = f"{self.name} needs a value for {abridged(needed)}"
            hint = "give .npy, .npz or .safetensors files, or use --random-inputs"
            raise IRError("missing-argument", message, hint)
        values = dict(self.values)
        for param in self.outputs:
            if param in values:
                values[param] = np.array(values[param], order="C")
            else:
                values[param] = np.zeros(self._shape(param, param.ty), param.dtype.element.numpy())
        return [values[param] for param in self.params if not (bound and param in self.weights)]


def abridged(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _leaves(ty: Type | None) -> Iterator[Type | None]:
    for field in getattr(ty, "fields", ()):
        yield from _leaves(field)
    yield ty


def _dtype(ty: Type | None) -> DataType | None:
    return getattr(ty, "dtype", None)


def _dims(ty: Type | None) -> Sequence[Dim] | None:
    if isinstance(ty, BufferType):
        return ty.shape
    return ty.dims if isinstance(ty, TensorType | ShapeType) else None


def _elements(
    shape: Sequence[int], dtype: DataType, constraint: Constraint, random: np.random.Generator
) -> np.ndarray:
    values: np.ndarray
    if not dtype.is_float:
        # Without a constraint they start at 1, so that they may be divisors.
        low, high = (1, 10) if constraint.below == math.inf else (0, max(int(constraint.below), 1))
        values = random.integers(low * (dtype is not BOOL), min(high, dtype.limits[1] + 1), shape)
        if constraint.is_offsets and np.size(values) > 1:
            values = np.sort(values)
            values.flat[[0, -1]] = 0, high - 1
    elif constraint.least > -math.inf:
        values = (
            random.random(shape, np.float32) * (constraint.greatest - constraint.least)
            + constraint.least
        )
    else:
        values = random.standard_normal(shape, np.float32)
        values *= max(constraint.fan_in, 1) ** -0.5
    return np.asarray(values, dtype.numpy())
