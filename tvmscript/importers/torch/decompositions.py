"""Reading an operator that has no converter as the simpler ones that PyTorch defines it by.

Each node is traced on its own. So the others keep their names, and a refusal names the operator
that the program really uses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import make_fx

from tvmscript.importers.torch.table import converter_of, name_of
from tvmscript.importers.unsupported import unsupported_operators

_DEEPEST = 8


def key_of(node: fx.Node) -> str:
    """How `custom_convert_map` spells the operator, such as "add.Tensor"."""
    return getattr(node.target, "__name__", str(node.target))


def mutates(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def calls_in(module: fx.GraphModule) -> Iterator[fx.Node]:
    """With those of its branches and loops."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            yield from needed_calls(each.graph)


def needed_calls(graph: fx.Graph) -> list[fx.Node]:
    """Those behind the results. The checks that export inserts are not among them."""
    needed = set[fx.Node]()
    for node in reversed(graph.nodes):
        if node.op == "output" or mutates(node) or not needed.isdisjoint(node.users):
            needed.add(node)
    return [node for node in graph.nodes if node in needed and node.op == "call_function"]


class Decompositions:
    """The graph that stands for a node takes the node's `all_input_nodes`."""

    def __init__(self, custom: Collection[str] = ()) -> None:
        self.custom, self._graphs = custom, dict[fx.Node, fx.GraphModule | None]()

    def of(self, node: fx.Node) -> fx.GraphModule | None:
        if node not in self._graphs:
            self._graphs[node] = _traced(node)
        return self._graphs[node]

    def is_supported(self, node: fx.Node, depth: int = 0) -> bool:
        if key_of(node) in self.custom or converter_of(node):
            return True
        graph = self.of(node) if depth < _DEEPEST else None
        return graph is not None and all(self.is_supported(n, depth + 1) for n in calls_in(graph))

    def require_supported(self, module: fx.GraphModule) -> None:
        """Refuse a program with all that it needs and we lack, not just the first."""
        missing = defaultdict[str, list[str]](list)
        for node in calls_in(module):
            if not self.is_supported(node):
                missing[name_of(node.target)].append(repr(node.name))
        if missing:
            raise unsupported_operators(missing)


def _rule(target: object) -> Callable[..., object] | None:
    if not isinstance(target, OpOverload) or target._schema.is_mutable:
        return None
    return target.decompose if target._can_decompose() else decomposition_table.get(target)


def _traced(node: fx.Node) -> fx.GraphModule | None:
    if (rule := _rule(node.target)) is None:
        return None
    sources = node.all_input_nodes

    def run(*inputs: object) -> object:
        args, kwargs = fx.map_arg((node.args, node.kwargs), dict(zip(sources, inputs)).__getitem__)
        results = rule(*args, **kwargs)
        return [list(results) if isinstance(results, tuple) else results]  # Not a named tuple.

    examples = [source.meta["val"] for source in sources]
    trace = partial(make_fx, tracing_mode="symbolic", _allow_non_fake_inputs=True)
    try:
        with torch.no_grad(), torch._C._DisableAutocast():
            graph = trace(run)(*examples)
            if any(map(mutates, graph.graph.nodes)):
                graph = trace(torch.func.functionalize(graph))(*examples)
    except Exception:  # A rule may decline, or need a size that only the data decides.
        return None
    return graph
