"""Puts a narrow layer in the place of each that has a constant weight."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.analysis.overwrites import Overwrites
from tvmscript.ir.core import Expr, Op, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, Function, const
from tvmscript.ops import DECLARED
from tvmscript.ops.declaration import R
from tvmscript.tir.dependence import written_buffers
from tvmscript.transform.quantize import formulas
from tvmscript.transform.quantize.calibration import calibrate
from tvmscript.transform.quantize.formulas import Stored, cast, tensor_type, transposed
from tvmscript.transform.quantize.layers import (
    Convolution,
    Embedding,
    Input,
    Product,
    Weight,
    is_attention,
    layers_of,
)
from tvmscript.transform.quantize.storage import Storage
from tvmscript.transform.rewriter import Rewriter

_LEAST_TABLE = 4096  # A smaller one has nothing to save.


class Quantizer(Rewriter):
    def __init__(
        self, module: IRModule, precision: str, samples: Sequence[Sequence[object]]
    ) -> None:
        super().__init__(module)
        self.is_float = precision == "bfloat16"
        self.mutable = Overwrites(module, lambda func: written_buffers(func.body)).variables
        self.layers = {
            name: {
                var: layer
                for var, layer in layers_of(function, self.mutable)
                if self.is_float or not (isinstance(layer, Convolution) and layer.is_stem)
            }
            for name, function in module.definitions.items()
            if isinstance(function, Function)
        }
        self.observed = calibrate(module, self.layers, samples)
        # A matrix that is multiplied both ways is stored for the first. The other is its mirror.
        self.mirrors: dict[Weight, Weight] = {}
        products: dict[Weight, list[Product]] = {}
        for layer in (each for layers in self.layers.values() for each in layers.values()):
            if isinstance(layer, Product):
                mirror = Weight(layer.weight.array.swapaxes(-1, -2))
                if layer.weight not in products and mirror in products:
                    self.mirrors[layer.weight] = mirror
                else:
                    products.setdefault(layer.weight, []).append(layer)
        stored = (product for alike in products.values() for product in alike)
        self.storage = Storage(precision, stored, self.observed)
        self._rounded: dict[Input, Var] = {}

    def function(self, function: Function) -> Function:
        outer, self._rounded = self._rounded, {}
        rebuilt = super().function(function)
        self._rounded = outer
        return remove_all_unused(rebuilt) if self.layers[self.function_name] else rebuilt

    def rewrite(self, value: Expr, var: Var) -> Expr:
        layer = self.layers[self.function_name].get(var)
        if not isinstance(value, Call):
            return value
        if layer is None:
            is_taken = self.is_float and self.layers[self.function_name] and is_attention(value)
            return (
                R.matmul(*(cast(x, "bfloat16") for x in value.args), "float32")
                if is_taken
                else value
            )
        if isinstance(layer, Product):
            narrow = self._product(value, layer)
        elif isinstance(layer, Convolution):
            narrow = self._convolution(value, layer)
        else:
            narrow = self._embedding(value, layer)
        return cast(narrow, tensor_type(value).dtype)

    def _once(self, source: Input, rounded: Callable[[], Expr]) -> Expr:
        """An input is rounded once, for all the layers that can see the result."""
        is_visible = self._rounded.get(source) in self.emitter.scopes.visible
        if not is_visible or source.value in self.mutable:
            value = rounded()
            self._rounded[source] = value if isinstance(value, Var) else self.emit(value)
        return self._rounded[source]

    def _restored(self, stored: Stored, weight: Weight) -> Expr:
        """Rows of `weight` as they were before they were smoothed and padded."""
        rows, depth = stored.decoded(), weight.array.shape[-1]
        if self.storage.depth(weight) > depth:
            rows = R.strided_slice(rows, [tensor_type(rows).ndim - 1], [0], [depth])
        smoothed = self.storage.smoothings.get(weight)
        return rows * const(smoothed.factors) if smoothed else rows

    def _product(self, call: Call, layer: Product) -> Expr:
        is_flipped = layer.input.role == "columns"
        x = transposed(call.args[1]) if is_flipped else call.args[0]
        mirror = self.mirrors.get(layer.weight)
        stored = self.storage.matrix(mirror or layer.weight)
        if self.is_float:
            rounded = self._once(layer.input, lambda: cast(x, "bfloat16"))
            weight = stored.numbers if mirror else transposed(stored.numbers)
            product: Expr = R.matmul(rounded, weight, "float32")
        elif mirror:  # Its scales change within each sum, so integers cannot be summed.
            product = R.matmul(cast(x, "float32"), self._restored(stored, mirror))
        else:
            product = self._integer_product(cast(x, "float32"), layer, stored)
        return transposed(product) if is_flipped and tensor_type(x).ndim > 1 else product

    def _integer_product(self, x: Expr, layer: Product, stored: Stored) -> Expr:
        weight, storage, rank = layer.weight, self.storage, tensor_type(x).ndim
        smoothed, depth = storage.smoothings[weight], storage.depth(weight)
        offsets = smoothed.offsets if smoothed else None

        def rounded() -> Expr:
            rows = x if offsets is None else x - const(offsets)
            rows = rows * const(smoothed.factors) if smoothed else rows
            if padding := depth - weight.array.shape[-1]:
                rows = R.nn.pad(rows, [0] * (2 * rank - 1) + [padding])
            return formulas.rounded_rows(rows, depth, storage.group(weight))

        product = R.matmul(self._once(layer.input, rounded), transposed(stored.decoded()))
        if offsets is None:
            return product
        bias = weight.floats() @ offsets
        return product + const(bias[..., None, :] if min(bias.ndim, rank) > 1 else bias)

    def _convolution(self, call: Call, layer: Convolution) -> Expr:
        assert isinstance(call.op, Op)
        x, stored = call.args[0], self.storage.filters(layer.weight, layer.axis)
        if self.is_float:
            data, weight = self._once(layer.input, lambda: cast(x, "bfloat16")), stored.numbers
        else:
            wide, bounds = cast(x, "float32"), self.observed[layer.input].bounds
            data = self._once(layer.input, lambda: formulas.rounded_tensor(wide, bounds))
            weight = R.dequantize(*stored, const(0, "int8"), layer.axis)
        attrs = {**call.attrs, "out_dtype": "float32" if self.is_float else None}
        return DECLARED[call.op](data, weight, **attrs)

    def _embedding(self, call: Call, layer: Embedding) -> Expr:
        table = layer.weight
        if table not in self.storage.smoothings and table.array.size < _LEAST_TABLE:
            return call
        return self._restored(self.storage.matrix(table).rows(call), table)
