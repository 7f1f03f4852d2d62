"""A whole ONNX model as a module: its inputs become the parameters of `main`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import ModelBuilder, identifier
from tvmscript.importers.control_flow import expression
from tvmscript.importers.onnx import operators  # noqa: F401  (It fills the table.)
from tvmscript.importers.onnx.files import ModelFile, dtype_of, without_weights
from tvmscript.importers.onnx.graphs import Scope, variable_name
from tvmscript.importers.onnx.nodes import graphs_in, opsets_of
from tvmscript.ir import relax
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import collector_paused
from tvmscript.ir.types import Dim, TensorType

Shapes = Mapping[str, Sequence[Dim | str | None]]

# What some exporters call every free axis, whatever its size.
_NO_NAMES = ("", "None", "none", "unk", "unknown", "dynamic", "1")


def from_onnx(
    model: onnx.ModelProto,
    shape_dict: Shapes | None = None,
    dtype_dict: str | Mapping[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> IRModule:
    """The module whose `main` takes the model's inputs in order, and gives its output or a tuple.

    Free axes are symbolic, unless `shape_dict` has the input's shape; a string there names a
    symbol. `dtype_dict` has dtypes by name; as a string, it is for inputs that state none. `opset`
    replaces the model's own. With `keep_params_in_input` the weights are further parameters, and
    their values are in the attribute "params", for `detach_params`.
    """
    if not isinstance(model, onnx.ModelProto):
        hint = "for a path, use tvmscript.load"
        raise IRError("argument-type", f"expected a ModelProto, not a {type(model).__name__}", hint)
    importer = _Importer(ModelFile(model), opset, sanitize_input_names)
    return importer.module(shape_dict or {}, dtype_dict, keep_params_in_input)


def from_file(file: ModelFile, sizes: Mapping[str, int]) -> IRModule:
    """What `load_onnx` gives."""
    importer = _Importer(file, sizes=sizes)
    module = importer.module({}, None, False)
    names = [each.name for each in importer.graph.output]
    module["main"] = module["main"].with_attr("output_names", names)
    return module


def node_names(path: str) -> dict[str, str]:
    """For each variable that a node's output is imported as, the name of that node."""
    names, pending = dict[str, str](), [without_weights(path).graph]
    for node in (node for graph in pending for node in graph.node):
        pending += graphs_in(node)
        for output in filter(None, node.output):
            names.setdefault(variable_name(output, node), node.name or output)
    return names


class _Importer:
    def __init__(
        self,
        file: ModelFile,
        opset: int | None = None,
        sanitizes: bool = True,
        sizes: Mapping[str, int] = {},
    ) -> None:
        model, self.builder, self.sanitizes = file.proto, ModelBuilder(), sanitizes
        opsets = opsets_of(model) | ({} if opset is None else {"": opset})
        if opsets.get("", 0) > (latest := onnx.defs.onnx_opset_version()):
            message = f"the model is of opset {opsets['']}, but the package onnx ends at {latest}"
            raise IRError("unsupported", message, "upgrade that package")
        functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.graph, self.scope = model.graph, Scope(file, opsets, functions)
        self.symbols: dict[str, Var] = {}
        self.sizes = {identifier(name): size for name, size in sizes.items()}

    def module(
        self, shapes: Shapes, dtypes: str | Mapping[str, str] | None, keeps_params: bool
    ) -> IRModule:
        graph, scope = self.graph, self.scope
        scope.require_supported(graph)
        scope.bind_initializers(graph, is_main=True)
        inputs = [each for each in graph.input if each.name not in scope.values]
        for name in shapes.keys() - {each.name for each in graph.input}:
            hint = did_you_mean(name, [each.name for each in inputs])
            raise IRError("unknown-name", f"the model has no input {name!r}", hint)
        params = [self._parameter(each, shapes.get(each.name), dtypes) for each in inputs]
        free = [symbol.name for symbol in self.symbols.values()]
        for name in sorted(self.sizes.keys() - free):
            hint = did_you_mean(name, free) or f"it has {', '.join(free) or 'none'}"
            raise IRError("unknown-name", f"the model has no free axis {name}", hint)
        weights = dict(scope.values) if keeps_params else {}
        scope.values.update({each.name: Array.of(var) for each, var in zip(inputs, params)})
        attrs: dict[str, object] = {"num_input": len(params)}
        values = []
        for name, weight in weights.items():
            assert isinstance(weight, Array) and weight.known is not None
            ty = TensorType(weight.known.shape, weight.dtype)
            params.append(Var(self._name(name), ty))
            values.append(TensorData.of_array(weight.known, copy=False))
            # A converter may still need the numbers, but only shapes are computed ahead.
            scope.values[name] = parameter = Array(ty, params[-1], weight.known)
            parameter.may_fold = weight.dtype is INT64
        with (
            collector_paused(),
            self.builder.function(params, attrs | {"params": values} if keeps_params else attrs),
        ):
            if not graph.output:
                raise IRError("bad-model", "the model has no output")
            results = scope.run(graph.node, [each.name for each in graph.output], is_main=True)
            outputs = []
            for output, result in zip(graph.output, results):
                self.builder.hint = identifier(output.name) or "output"
                outputs.append(expression(result))
            return self.builder.finish(outputs[0] if len(outputs) == 1 else relax.Tuple(outputs))

    def _name(self, name: str) -> str:
        own = identifier(name) if self.sanitizes and not name.isidentifier() else name
        return f"input_{own}" if self.sanitizes and not own.isidentifier() else own

    def _parameter(
        self,
        given: onnx.ValueInfoProto,
        shape: Sequence[Dim | str | None] | None,
        dtypes: str | Mapping[str, str] | None,
    ) -> Var:
        # An optional input must be given.
        ty = (
            given.type.optional_type.elem_type
            if given.type.HasField("optional_type")
            else given.type
        )
        name, tensor = self._name(given.name), ty.tensor_type
        if (kind := ty.WhichOneof("value")) not in ("tensor_type", None):
            message = (
                f"the input {given.name!r} is not a tensor, but a {kind.removesuffix('_type')}"
            )
            raise IRError("unsupported", message)
        if shape is None and not tensor.HasField("shape"):
            hint = "give its shape in the shape_dict of from_onnx"
            raise IRError("unknown-rank", f"the input {given.name!r} has no rank", hint)
        if shape is None:
            dims = tensor.shape.dim
            shape = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in dims]
        dtype = dtypes.get(given.name) if isinstance(dtypes, Mapping) else None
        if dtype is None:
            is_stated = tensor.elem_type or not isinstance(dtypes, str)
            dtype = dtype_of(tensor.elem_type) if is_stated else str(dtypes)
        return Var(
            name, TensorType([self._dim(d, f"{name}_{at}") for at, d in enumerate(shape)], dtype)
        )

    def _dim(self, dim: Dim | str | None, otherwise: str) -> Dim:
        if isinstance(dim, Expr) or (not isinstance(dim, str | None) and dim >= 0):
            return dim
        name = dim if isinstance(dim, str) and identifier(dim) not in _NO_NAMES else otherwise
        if name not in self.symbols:
            self.symbols[name] = self.builder.symbol(name)
        return self.sizes.get(self.symbols[name].name, self.symbols[name])
