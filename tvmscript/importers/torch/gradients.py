"""Gradients for a graph that was compiled for inference.

People often call a model without `torch.no_grad()` and never go backwards, so the forward pass
saves only its inputs. The backward pass has PyTorch run the graph again, and differentiate that.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import fx
from torch.autograd.function import FunctionCtx

from tvmscript.importers.torch.programs import Argument

# A graph with one of these uses autograd itself.
_OF_AUTOGRAD = ("requires_grad_", "grad", "backward", "retain_grad", "register_hook")


def _examples(nodes: Sequence[fx.Node]) -> list[torch.Tensor]:
    values = (node.meta.get("example_value") for node in nodes)
    return [value for value in values if isinstance(value, torch.Tensor)]


def _switches(graph: fx.Graph) -> list[fx.Node]:
    return graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)


def are_needed(module: fx.GraphModule) -> bool:
    may_record = torch.is_grad_enabled() or any(node.args[0] for node in _switches(module.graph))
    return may_record and any(each.requires_grad for each in _examples(module.graph.nodes))


def without_grad_modes(module: fx.GraphModule) -> fx.GraphModule | None:
    """The graph for the forward pass. None if it does more to autograd's state than record how
    its results, each a new tensor, come from its inputs."""
    graph = module.graph
    modes = [torch.is_grad_enabled(), *(node.args[0] for node in _switches(graph))]
    names = {
        getattr(node.target, "__name__", node.target)
        for node in graph.nodes
        if node.op.startswith("call")
    }
    makes_leaves = any(node.kwargs.get("requires_grad") for node in graph.nodes)
    if not (modes[0] and modes[-1]) or makes_leaves or not names.isdisjoint(_OF_AUTOGRAD):
        return None
    inputs = {each.untyped_storage() for each in _examples(graph.find_nodes(op="placeholder"))}
    results = [each.untyped_storage() for each in _examples(graph.output_node().args[0])]
    if len(set(results) - inputs) < len(results):
        return None
    if len(modes) == 1:
        return module
    forward = copy.copy(module)
    forward.graph = copy.deepcopy(graph)
    for node in _switches(forward.graph):
        forward.graph.erase_node(node)
    forward.recompile()
    return forward


def device_kinds(module: fx.GraphModule) -> set[str]:
    """Which of "cpu" and "cuda" its tensors are on. Each has its own autocast."""
    return {each.device.type for each in _examples(module.graph.nodes)} & {"cpu", "cuda"}


def differentiable(
    compiled: Callable[..., Sequence[Argument]], module: fx.GraphModule
) -> Callable[..., Sequence[Argument]]:
    examples = [node.meta.get("example_value") for node in module.graph.output_node().args[0]]
    is_tracked = [getattr(each, "requires_grad", False) for each in examples]
    # Dynamo compiles again for another state of autocast.
    casts = [
        (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
        for kind in device_kinds(module)
    ]

    class Recomputed(torch.autograd.Function):
        @staticmethod
        def forward(ctx: FunctionCtx, *args: Argument) -> tuple[Argument, ...]:
            ctx.numbers = {at: arg for at, arg in enumerate(args) if not torch.is_tensor(arg)}
            ctx.save_for_backward(*(arg if torch.is_tensor(arg) else None for arg in args))
            ctx.set_materialize_grads(False)
            # Autograd would not let anyone write to a view that was made in here.
            results = [
                each.detach() if isinstance(each, torch.Tensor) else each
                for each in compiled(*args)
            ]
            plain = (each for each, tracked in zip(results, is_tracked) if not tracked)
            ctx.mark_non_differentiable(*filter(torch.is_tensor, plain))
            return tuple(results)

        @staticmethod
        def backward(
            ctx: FunctionCtx, *given: torch.Tensor | None
        ) -> tuple[torch.Tensor | None, ...]:
            args = [ctx.numbers.get(at, saved) for at, saved in enumerate(ctx.saved_tensors)]
            wanted = [at for at, is_needed in enumerate(ctx.needs_input_grad) if is_needed]
            with torch.enable_grad(), ExitStack() as stack:
                for settings in casts:
                    stack.enter_context(torch.autocast(*settings))
                # One input may come from another. Through an alias, each gets only its own share.
                for at in wanted:
                    args[at] = args[at].view_as(args[at])
                results = module.forward(*args)
            used = [at for at, grad in enumerate(given) if grad is not None and is_tracked[at]]
            found = torch.autograd.grad(
                [results[at] for at in used],
                [args[at] for at in wanted],
                [given[at] for at in used],
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
            return tuple(map(dict(zip(wanted, found)).get, range(len(args))))

    return Recomputed.apply
