"""Questions about a graph's nodes that need no values: what they read, and in which order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from tvmscript.ir.errors import IRError


def domain_named(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_named(each.domain): each.version for each in owner.opset_import}


def graphs_in(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """With the names that its graphs read, their own among them."""
    yield from filter(None, node.input)
    for graph in graphs_in(node):
        yield from (name for inner in graph.node for name in _reads(inner))
        yield from (output.name for output in graph.output)


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes behind `outputs`, in the file's order if each comes after those that it reads."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    sources: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (at := pending.pop()) not in sources:
            sources[at] = [producers[name] for name in _reads(nodes[at]) if name in producers]
            pending += sources[at]
    if all(source < at for at, own in sources.items() for source in own):
        return [nodes[at] for at in sorted(sources)]
    try:
        return [nodes[at] for at in TopologicalSorter(sources).static_order()]
    except CycleError as error:
        message = f"{describe(nodes[error.args[1][0]])} depends on its own result"
        raise IRError("bad-model", message) from None


def label(node: onnx.NodeProto) -> str:
    return repr(node.name or next(iter(node.output), ""))


def describe(node: onnx.NodeProto) -> str:
    return f"the {node.op_type} node {label(node)}"
