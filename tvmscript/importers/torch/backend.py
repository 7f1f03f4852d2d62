"""`torch.compile(net, backend="tvmscript")`.

Dynamo captures a graph. AOTAutograd turns it into ATen's operators without writes in place, and
applies those writes after each call. What is left is a pure function, which we compile.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._export.utils import _special_op_to_preserve_cia
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch._ops import OpOverload
from torch.export.exported_program import _override_composite_implicit_decomp

from tvmscript.importers.torch import gradients
from tvmscript.importers.torch.decompositions import key_of
from tvmscript.importers.torch.partition import Partition, is_random
from tvmscript.importers.torch.programs import Argument
from tvmscript.ir.errors import IRError, did_you_mean

Compiled: TypeAlias = Callable[..., Sequence[Argument]]

_OPTIONS = ("target", "constant_weights")
# AOTAutograd would take these apart, or choose one of PyTorch's own kernels for them.
_WHOLE = """
    linear.default scaled_dot_product_attention.default rms_norm.default pad.default
    lstm.input gru.input rnn_tanh.input rnn_relu.input adaptive_avg_pool2d.default
    upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec upsample_linear1d.vec
    upsample_bilinear2d.vec upsample_trilinear3d.vec upsample_bicubic2d.vec
"""


def tvmscript_backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[object],
    options: Mapping[str, str | bool] | None = None,
    mode: str | None = None,
) -> Compiled:
    """The options are "target", and "constant_weights", without which weights are inputs.
    A `mode` chooses among Inductor's settings, and changes nothing here."""
    options = options or {}
    for name in options.keys() - set(_OPTIONS):
        hint = did_you_mean(name, _OPTIONS) or f"it has {' and '.join(_OPTIONS)}"
        raise IRError("unknown-name", f"the backend has no option {name!r}", hint)
    compiler = _Compiler(options, gradients.are_needed(graph))
    if not compiler.needs_gradients:
        return compiler.compiled(graph, example_inputs)
    if (forward := gradients.without_grad_modes(graph)) is None:
        return graph.forward
    with torch.no_grad():
        compiled = compiler.compiled(forward, example_inputs)
    return gradients.differentiable(compiled, graph) if compiler.is_repeatable else graph.forward


class _Compiler:
    def __init__(self, options: Mapping[str, str | bool], needs_gradients: bool) -> None:
        self.options, self.needs_gradients, self.is_repeatable = options, needs_gradients, True

    def compiled(self, graph: fx.GraphModule, example_inputs: Sequence[object]) -> Compiled:
        names = (name.split(".") for name in _WHOLE.split())
        whole = [getattr(getattr(torch.ops.aten, name), overload) for name, overload in names]
        may_cast = any("autocast" in key_of(node) for node in graph.graph.nodes)
        if may_cast or torch._C._is_any_autocast_enabled():
            kinds = gradients.device_kinds(graph)
            whole = [op for op in whole if all(_survives_autocast(op, kind) for kind in kinds)]
        with _override_composite_implicit_decomp(dict.fromkeys(whole, _special_op_to_preserve_cia)):
            return aot_autograd(fw_compiler=self._pure)(graph, example_inputs)

    def _pure(self, graph: fx.GraphModule, _: Sequence[object]) -> Compiled:
        facts = TracingContext.get().fw_metadata
        written = set(facts.mutated_inp_runtime_indices)
        self.is_repeatable = not (written or any(map(is_random, graph.graph.nodes)))
        if self.needs_gradients and not self.is_repeatable:
            return make_boxed_func(graph.forward)
        inputs = graph.graph.find_nodes(op="placeholder")
        steady = set(facts.static_input_indices) - written
        weights = {inputs[at] for at in steady if self.options.get("constant_weights", True)}
        weights = {node for node in weights if _has_fixed_shape(node.meta["val"])}
        target = str(self.options["target"]) if "target" in self.options else None
        return make_boxed_func(Partition(graph, weights, target).compiled().forward)


def _survives_autocast(op: OpOverload, kind: str) -> bool:
    """Whether it has the right dtypes if it is traced whole, and not as the operators inside it."""
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), f"Autocast{kind.upper()}")
    return has_rule or op.__name__.startswith("upsample")


def _has_fixed_shape(value: object) -> bool:
    return isinstance(value, torch.Tensor) and all(isinstance(size, int) for size in value.shape)
