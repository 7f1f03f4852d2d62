"""A program of `torch.export` as a module: its inputs become the parameters of `main`."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import TypeVar

import torch
from torch import fx
from torch.export import ExportedProgram, _patches
from torch.export.graph_signature import InputKind, OutputKind

from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import ModelBuilder
from tvmscript.importers.torch.assumptions import assumptions, bounds_attributes, check_all
from tvmscript.importers.torch.base_fx_graph_translator import BaseFXGraphImporter, CustomConverter
from tvmscript.importers.torch.decompositions import (
    Decompositions,
    calls_in,
    key_of,
    mutates,
)
from tvmscript.importers.torch.graphs import Walk, weight
from tvmscript.importers.torch.signatures import Inputs, expression
from tvmscript.importers.torch.table import Value
from tvmscript.importers.torch.tensors import as_numpy, dtype_of, snapshot
from tvmscript.ir import relax
from tvmscript.ir.data import TensorData
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import collector_paused

T = TypeVar("T")

_VARIABLE = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_RECURRENT = ("lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input")


def from_exported_program(
    exported_program: ExportedProgram,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Mapping[str, CustomConverter] | None = None,
    run_ep_decomposition: bool = True,
) -> IRModule:
    """The module whose `main` takes the program's inputs in order, and gives its results' tuple.

    Weights are copied. With `keep_params_as_input` they are further parameters, and their values
    are in the attribute "params", for `detach_params`. `unwrap_unit_return_tuple` gives a single
    result without its tuple, and `no_bind_return_tuple` binds no variable to the tuple.
    `custom_convert_map` has a function of a node and the importer for each operator that it names,
    as in "relu.default". With `run_ep_decomposition` it may name the core operators that PyTorch
    decomposes the program's own into, such as "addmm.default".
    """
    if not isinstance(exported_program, ExportedProgram):
        message = f"expected an ExportedProgram, not a {type(exported_program).__name__}"
        raise IRError("argument-type", message, "make one with torch.export.export")
    if run_ep_decomposition and custom_convert_map:
        exported_program = _showing(exported_program, custom_convert_map)
    return ExportedProgramImporter().from_exported_program(
        exported_program,
        keep_params_as_input,
        unwrap_unit_return_tuple,
        no_bind_return_tuple,
        custom_convert_map,
    )


class ExportedProgramImporter(BaseFXGraphImporter):
    def from_exported_program(
        self,
        exported_program: ExportedProgram,
        keep_params_as_input: bool = False,
        unwrap_unit_return_tuple: bool = False,
        no_bind_return_tuple: bool = False,
        custom_convert_map: Mapping[str, CustomConverter] | None = None,
    ) -> IRModule:
        custom = {key: partial(self._custom, f) for key, f in (custom_convert_map or {}).items()}
        assumed = list(assumptions(exported_program))
        program, builder = _functional(exported_program, custom), ModelBuilder()
        walk = Walk(Decompositions(custom), custom)
        walk.decompositions.require_supported(program.graph_module)
        given, kept, fixed = _sorted_inputs(program, keep_params_as_input)
        inputs = Inputs(builder, walk, [*given, *kept])
        attrs = bounds_attributes(program, walk.symbols)
        if keep_params_as_input:
            values = [TensorData.of_array(as_numpy(each), copy=False) for each in kept.values()]
            attrs |= {"num_input": len(given), "params": values}
        with collector_paused(), builder.function(list(inputs.params.values()), attrs):
            inputs.bind()
            walk.values.update(_constants(fixed))
            check_all(assumed, walk.symbols)
            results = _of_user(program, walk.run(program.graph_module))
            builder.hint = "output"
            stated = _of_user(exported_program, exported_program.graph.output_node().args[0])
            fields = [expression(_as_stated(*pair)) for pair in zip(results, stated)]
            if unwrap_unit_return_tuple and len(fields) == 1:
                return builder.finish(fields[0])
            whole = relax.Tuple(fields)
            return builder.finish(
                whole if no_bind_return_tuple else builder.block_builder.emit(whole, "output")
            )


def _of_user(program: ExportedProgram, results: Sequence[T]) -> list[T]:
    """Without the new values of what the program writes to."""
    specs = program.graph_signature.output_specs
    return [each for each, spec in zip(results, specs) if spec.kind is OutputKind.USER_OUTPUT]


def _as_stated(result: Value, node: fx.Node) -> Value:
    """Tracing a region of autocast again may leave a result wider or narrower than it was."""
    if isinstance(result, Array) and isinstance(example := node.meta.get("val"), torch.Tensor):
        return result.astype(dtype_of(example.dtype))
    return result


def _sorted_inputs(
    program: ExportedProgram, keeps_params: bool
) -> tuple[list[fx.Node], dict[fx.Node, torch.Tensor], dict[fx.Node, tuple[str, object]]]:
    """The user's inputs; the weights that stay parameters; and the others' names and values."""
    given, kept, fixed = [], {}, {}
    stored, copy = {**program.state_dict, **program.constants}, cache(snapshot)
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs):
        example = node.meta.get("val")
        if spec.kind is InputKind.USER_INPUT and isinstance(example, _VARIABLE):
            given.append(node)
        elif keeps_params and spec.kind is InputKind.PARAMETER:
            kept[node] = copy(stored[spec.target])
        elif node.users:
            fixed[node] = spec.target, stored.get(spec.target, example)
    return given, kept, fixed


def _constants(fixed: Mapping[fx.Node, tuple[str, object]]) -> dict[fx.Node, Value]:
    """Tied weights are one constant."""
    found, shared = {}, dict[Hashable, Value]()
    for node, (name, value) in fixed.items():
        if isinstance(value, torch.Tensor):
            place = value.untyped_storage(), value.storage_offset(), value.stride()
            if (key := (*place, value.shape, value.dtype)) not in shared:
                shared[key] = weight(name, snapshot(value))
            value = shared[key]
        found[node] = value
    return found  # type: ignore[return-value]


def _has_effects(node: fx.Node) -> bool:
    """Norms that update their statistics do not say so. Nor does a region of autocast show its
    casts before it is traced again."""
    name = key_of(node).partition(".")[0]
    if name in ("batch_norm", "native_batch_norm", "instance_norm"):
        return bool(node.args[5]) and node.args[3] is not None
    return mutates(node) or name == "wrap_with_autocast"


def _functional(program: ExportedProgram, custom: Collection[str]) -> ExportedProgram:
    """`program` without writes in place. Tracing takes long, so most programs are spared it."""
    calls = [node for node in calls_in(program.graph_module) if key_of(node) not in custom]
    return _decomposed(program, {}) if any(map(_has_effects, calls)) else program


def _showing(program: ExportedProgram, keys: Collection[str]) -> ExportedProgram:
    """TVM's users write their keys for the graph that PyTorch's default decompositions leave."""
    absent = set(keys) - set(map(key_of, calls_in(program.graph_module)))
    if not any(hasattr(torch.ops.aten, key.partition(".")[0]) for key in absent):
        return program
    table = torch.export.default_decompositions().materialize()
    kept = (*keys, *_RECURRENT)
    return _decomposed(program, {op: rule for op, rule in table.items() if op.__name__ not in kept})


def _decomposed(program: ExportedProgram, table: dict[object, object]) -> ExportedProgram:
    with (
        warnings.catch_warnings(action="ignore", category=FutureWarning),  # About its own code.
        # Else it finds a recurrence's shapes by unrolling it, which fixes the length.
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        return program.run_decompositions(table)
