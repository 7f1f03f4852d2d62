"""Sharing a graph between compiled code and PyTorch.

PyTorch keeps what we cannot import, the random operators, which must draw from its generator, and
the views that leave the graph, which must share the memory of what they view.
"""

from __future__ import annotations

import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from tvmscript.importers.torch.decompositions import Decompositions, calls_in
from tvmscript.importers.torch.programs import Argument, Program
from tvmscript.importers.torch.table import name_of, tensors_of
from tvmscript.importers.torch.tensors import dtype_of, is_view
from tvmscript.importers.unsupported import unsupported_operators
from tvmscript.ir.errors import IRError


def is_random(node: fx.Node) -> bool:
    """Attention and recurrences count as random, but are so only with dropout."""
    if any(map(is_random, _inner_calls(node))):
        return True
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = dict(
        zip((each.name for each in node.target._schema.arguments), node.args), **node.kwargs
    )
    rates = [given.get(a.name) for a in node.target._schema.arguments if "dropout" in a.name]
    return given.get("train", True) is not False and (not rates or bool(rates[0]))


def _inner_calls(node: fx.Node) -> list[fx.Node]:
    names = (str(each.target) for each in node.all_input_nodes if each.op == "get_attr")
    found = (operator.attrgetter(name)(node.graph.owning_module) for name in names)
    return [call for each in found if isinstance(each, fx.GraphModule) for call in calls_in(each)]


def _results(*nodes: fx.Node) -> list[torch.Tensor]:
    values = tree_leaves([node.meta.get("val") for node in nodes])
    return [each for each in values if isinstance(each, torch.Tensor)]


def _is_plain(tensor: torch.Tensor) -> bool:
    try:
        dtype_of(tensor.dtype)
    except IRError:
        return False
    return tensor.layout is torch.strided and tensor.device.type in ("cpu", "cuda")


class Partition:
    """`weights` are the placeholders to compile in."""

    def __init__(
        self, module: fx.GraphModule, weights: Collection[fx.Node], target: str | None
    ) -> None:
        self.module, self.weights, self.target = module, weights, target
        self.decompositions, self.outer = Decompositions(), fx.Graph()
        self.copies: dict[fx.Node, fx.Node] = {}
        devices = (tensor.device for tensor in _results(*module.graph.nodes))
        self.device = next((d for d in devices if d.type == "cuda"), torch.device("cpu"))

    def compiled(self) -> fx.GraphModule:
        """The graph, with a call of compiled code in place of each run of nodes that is ours."""
        graph, left = self.module.graph, self._left_to_pytorch()
        for node in [*left, graph.output_node()]:
            self._own_views(node, left)
        graph.eliminate_dead_code()
        # The stages alternate, and the odd ones are ours. Each node is in the first that it can be.
        numbers, stages = dict[fx.Node, int](), defaultdict[int, list[fx.Node]](list)
        drawn = list[fx.Node]()  # Random operators keep their order.
        for node in list(graph.nodes)[:-1]:
            sources = node.all_input_nodes
            if is_random(node):
                sources, drawn = sources + drawn, [node]
            first = max((numbers[source] for source in sources), default=0)
            is_ours = node.op == "call_function" and node not in left
            numbers[node] = first + (first % 2 != is_ours)
            stages[numbers[node]].append(node)
        for number, nodes in sorted(stages.items()):
            is_work = any(_results(node) and not is_view(node) for node in nodes)
            if not (number % 2 and is_work and self._call_compiled(nodes)):
                for node in nodes:
                    self.copies[node] = self.outer.node_copy(node, self.copies.__getitem__)
        self.outer.node_copy(graph.output_node(), self.copies.__getitem__)
        return fx.GraphModule(self.module, self.outer)

    def _left_to_pytorch(self) -> set[fx.Node]:
        left, missing = set[fx.Node](), defaultdict[str, list[str]](list)
        for node in self.module.graph.nodes:
            if node.op != "call_function":
                continue
            if node.target is operator.getitem:
                left |= {node} if node.args[0] in left else set()
            elif (
                node.meta.get("val") is None
                or is_random(node)
                or any(tensor.device != self.device for tensor in _results(node))
            ):  # The first is a check.
                left.add(node)
            elif not all(map(self._is_supported, [node, *_inner_calls(node)])):
                left.add(node)
                missing[name_of(node.target)].append(repr(node.name))
        if missing:
            _warn(unsupported_operators(missing), "them")
        return left

    def _is_supported(self, node: fx.Node) -> bool:
        are_plain = all(map(_is_plain, tensors_of(node)))
        return are_plain and self.decompositions.is_supported(node)

    def _own_views(self, node: fx.Node, left: set[fx.Node]) -> None:
        """Give a node of PyTorch's its own copies of the views that it reads."""
        pending = [node]
        while pending:
            user = pending.pop()
            for view in [n for n in user.all_input_nodes if is_view(n) and n not in left]:
                with view.graph.inserting_after(view):
                    copy = view.graph.node_copy(view)
                user.replace_input_with(view, copy)
                left.add(copy)
                pending.append(copy)

    def _call_compiled(self, nodes: Sequence[fx.Node]) -> bool:
        inside, inner = set(nodes), fx.Graph()
        # The sizes that shapes are formulas of are among the graph's inputs.
        placeholders = self.module.graph.find_nodes(op="placeholder")
        sizes = [node for node in placeholders if isinstance(node.meta.get("val"), torch.SymInt)]
        read = (source for node in nodes for source in node.all_input_nodes if source not in inside)
        sources = list(dict.fromkeys([*sizes, *read]))
        inputs, copies = [node for node in sources if node.op != "get_attr"], {}
        for node in inputs:
            copies[node] = inner.placeholder(node.name)
            copies[node].meta = node.meta
        for node in [*(node for node in sources if node.op == "get_attr"), *nodes]:
            copies[node] = inner.node_copy(node, copies.__getitem__)
        results = [node for node in nodes if not inside.issuperset(node.users)]
        inner.output([copies[node] for node in results])
        weights = [at for at, node in enumerate(inputs) if node in self.weights]
        graph = fx.GraphModule(self.module, inner)
        try:
            program = Program(graph, weights, self.decompositions, self.device, self.target)
        except IRError as error:
            _warn(error, "that part of the graph")
            return False
        call = self.outer.call_function(_as_function(program), tuple(map(self.copies.get, inputs)))
        for at, node in enumerate(results):
            self.copies[node] = self.outer.call_function(operator.getitem, (call, at))
        return True


def _as_function(program: Program) -> Callable[..., list[Argument]]:
    """FX writes a call by its function's name."""

    def compiled(*args: Argument) -> list[Argument]:
        return program(*args)

    return compiled


def _warn(error: IRError, what: str) -> None:
    warnings.warn(f"tvmscript: {error.message}\nPyTorch runs {what}.", stacklevel=1)
