"""Puts a narrow layer in the place of each that has a constant weight."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import ml_dtypes
import numpy as np

from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.analysis.overwrites import Overwrites
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, Function, const
from tvmscript.ops import DECLARED
from tvmscript.ops.declaration import R
from tvmscript.tir.dependence import written_buffers
from tvmscript.transform.quantize import formulas, rounding
from tvmscript.transform.quantize.calibration import Statistics, calibrate
from tvmscript.transform.quantize.formulas import Stored, cast, constant, tensor_type, transposed
from tvmscript.transform.quantize.layers import (
    Convolution,
    Embedding,
    Product,
    Weight,
    is_small_table,
    layers_of,
)
from tvmscript.transform.rewriter import Rewriter

_LARGEST_GROUP = 128


def _group_size(depth: int) -> int:
    sizes = [size for size in range(32, _LARGEST_GROUP + 1, 32) if depth % size == 0]
    return max(sizes, default=depth)


class _Quantizer(Rewriter):
    def __init__(
        self, module: IRModule, precision: str, samples: Sequence[Sequence[object]]
    ) -> None:
        super().__init__(module)
        self.precision = precision
        self.mutable = Overwrites(module, lambda func: written_buffers(func.body)).variables
        self.layers = {
            name: dict(layers_of(function, self.mutable))
            for name, function in module.definitions.items()
            if isinstance(function, Function)
        }
        self.statistics = calibrate(module, self.layers, samples)
        every = (layer for layers in self.layers.values() for layer in layers.values())
        self.multiplied = {layer.weight for layer in every if isinstance(layer, Product)}
        self._stored: dict[tuple[Weight, int | None], Stored] = {}
        self._shared: dict[Hashable, Var] = {}

    def function(self, function: Function) -> Function:
        outer, self._shared = self._shared, {}
        rebuilt = super().function(function)
        self._shared = outer
        return remove_all_unused(rebuilt)

    def rewrite(self, value: Expr, var: Var) -> Expr:
        layer = self.layers[self.function_name].get(var)
        if layer is None or not isinstance(value, Call):
            return value
        if isinstance(layer, Product):
            narrow = self._product(value, layer)
        elif isinstance(layer, Convolution):
            narrow = self._convolution(value, layer, self.statistics.get(var, Statistics()))
        else:
            narrow = self._embedding(value, layer)
        return cast(narrow, tensor_type(value).dtype)

    def _once(self, x: Expr, form: Hashable, make: Callable[[], Expr]) -> Expr:
        """What `make` computes from `x`, bound once for all the layers that want it in `form`."""
        if x in self.mutable or self._shared.get((x, form)) not in self.emitter.scopes.visible:
            self._shared[x, form] = self.emit(make())
        return self._shared[x, form]

    def _store(self, weight: Weight, precision: str, axis: int | None = None) -> Stored:
        """`axis` is a convolution's output channels. Otherwise each row has its own scales."""
        if (weight, axis) not in self._stored:
            array, parts = weight.array, tuple[np.ndarray, ...]()
            if precision == "bfloat16":
                parts = (array.astype(ml_dtypes.bfloat16),)
            elif axis is not None:
                numbers, scales = rounding.to_int8(array, (*{*range(array.ndim)} - {axis},))
                parts = numbers, scales.ravel()
            elif precision == "int8":
                parts = rounding.to_int8(array, (-1,))
            else:
                parts = rounding.to_int4(array)
            self._stored[weight, axis] = Stored(*map(constant, parts))
        return self._stored[weight, axis]

    def _product(self, call: Call, layer: Product) -> Expr:
        x, weight = call.args[layer.operand], self._store(layer.weight, self.precision).decoded()
        depth, padded = layer.weight.array.shape[-1], tensor_type(weight).dims[-1]

        def rounded() -> Expr:
            rows = transposed(x) if layer.operand else x
            if self.precision == "bfloat16":
                return cast(rows, "bfloat16")
            rows = cast(rows, "float32")
            if padded > depth:
                rows = R.nn.pad(rows, [0] * (2 * tensor_type(x).ndim - 1) + [padded - depth])
            return formulas.rounded_rows(rows, padded, _group_size(padded))

        out_dtype = "float32" if self.precision == "bfloat16" else None
        product = R.matmul(self._once(x, layer.operand, rounded), transposed(weight), out_dtype)
        return transposed(product) if layer.operand and tensor_type(x).ndim > 1 else product

    def _convolution(self, call: Call, layer: Convolution, seen: Statistics) -> Expr:
        x, stored = call.args[0], self._store(layer.weight, self.precision, layer.axis)
        attrs = dict(call.attrs)
        if self.precision == "bfloat16":
            data, weight = self._once(x, 0, lambda: cast(x, "bfloat16")), stored.numbers
            attrs["out_dtype"] = "float32"
        else:
            wide = cast(x, "float32")
            data = self._once(x, "tensor", lambda: formulas.rounded_tensor(wide, seen.bounds))
            weight = R.dequantize(*stored, const(0, "int8"), layer.axis)
            attrs["out_dtype"] = None
        return DECLARED[call.op](data, weight, **attrs)

    def _embedding(self, call: Call, layer: Embedding) -> Expr:
        if layer.weight not in self.multiplied and is_small_table(layer.weight):
            return call
        rows = self._store(layer.weight, self.precision).rows(call).decoded()
        width = layer.weight.array.shape[-1]
        if tensor_type(rows).dims[-1] == width:
            return rows
        return R.strided_slice(rows, [-1], [0], [width])


def quantized(module: IRModule, precision: str, samples: Sequence[Sequence[object]]) -> IRModule:
    quantizer = _Quantizer(module, precision, samples)
    return quantizer.run()
