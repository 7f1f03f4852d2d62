"""A graph of ATen's operators as compiled code that takes and gives PyTorch's tensors."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeAlias

import torch
import tvm_ffi
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

from tvmscript.backend import driver
from tvmscript.backend.cuda.hardware import architecture_of
from tvmscript.backend.targets import resolve_target
from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import ModelBuilder
from tvmscript.importers.torch.decompositions import Decompositions
from tvmscript.importers.torch.graphs import Walk, weight
from tvmscript.importers.torch.signatures import Inputs, expression
from tvmscript.importers.torch.table import Value
from tvmscript.importers.torch.tensors import memory_order
from tvmscript.importers.torch.weights import Watched
from tvmscript.ir import relax
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import collector_paused
from tvmscript.ir.types import TensorType
from tvmscript.runtime.tensors import Tensor, from_dlpack

Argument: TypeAlias = torch.Tensor | float

_SHORT_LIFE = 16  # Calls. A build that serves fewer has not paid for itself.
_MOST_SHORT_LIVES = 3  # A weight that ends so many is an input from then on.
_MOST_INSTANCES = 64


@dataclass
class _Build:
    """The graph compiled with some values of its weights, which are by their positions."""

    function: Callable[..., Sequence[Tensor | float]] | None
    weights: dict[int, Watched]
    owners: dict[int, weakref.ref[torch.Tensor]]
    inputs: list[tuple[int, bool]]  # The position of each parameter, and whether it is a tensor.
    device: torch.device  # Where it runs.
    calls: int = 0

    def release(self, _: object = None) -> None:
        """Free its memory, which the callbacks of `owners` would else keep in a cycle."""
        self.function, self.weights = None, {}


class Program:
    """`weights` are the positions of the arguments to compile in. Every instance of a model comes
    here with its own, so each has its own build."""

    def __init__(
        self,
        graph: fx.GraphModule,
        weights: Collection[int],
        decompositions: Decompositions,
        device: torch.device,
        target: str | None,
    ) -> None:
        self._graph, self._weights, self._decompositions = graph, sorted(weights), decompositions
        self._device, self._target = device, target
        self._builds: dict[tuple[int, ...], _Build] = {}
        self._short_lives, self._lock = Counter[int](), threading.Lock()
        # A result is computed with its axes in the order that PyTorch would store them in.
        examples = [node.meta["val"] for node in graph.graph.output_node().args[0]]
        self._orders = [memory_order(e) if isinstance(e, torch.Tensor) else None for e in examples]
        self._inverses = [o and sorted(range(len(o)), key=o.__getitem__) for o in self._orders]
        # What cannot be imported is refused now, while PyTorch can still run it.
        with unset_fake_temporarily():
            self.module({})

    def module(self, weights: Mapping[int, Watched]) -> IRModule:
        builder, walk = ModelBuilder(), Walk(self._decompositions)
        nodes = self._graph.graph.find_nodes(op="placeholder")
        walk.values.update({nodes[at]: weight(nodes[at].name, w.copy) for at, w in weights.items()})
        inputs = Inputs(builder, walk, [node for node in nodes if node not in walk.values])
        with collector_paused(), builder.function(list(inputs.params.values())):
            inputs.bind()
            results = map(_as_stored, walk.run(self._graph), self._orders)
            return builder.finish(relax.Tuple(map(expression, results)))

    # Choosing a build

    def _build_for(self, args: Sequence[Argument]) -> _Build:
        key = tuple(id(args[at]) for at in self._weights)
        if (build := self._builds.get(key)) is not None and build.function is not None:
            changed = [at for at, own in build.weights.items() if not own.matches(args[at])]
            if not changed:
                return build
            self._retire(key, changed)
        for other, build in list(self._builds.items()):
            # Either its model is gone, or it is this model before some weights were swapped.
            gone = [at for at, owner in build.owners.items() if owner() is None]
            swapped = [at for at, owner in build.owners.items() if owner() is not args[at]]
            if gone or len(swapped) < len(build.owners):
                self._retire(other, gone or swapped)
        is_crowded = len(self._builds) >= _MOST_INSTANCES
        steady = [at for at in self._weights if self._short_lives[at] < _MOST_SHORT_LIVES]
        if is_crowded or steady != self._weights:
            self._weights = [] if is_crowded else steady
            for other in list(self._builds):
                self._retire(other, [])
        build = self._builds[tuple(id(args[at]) for at in self._weights)] = self._built(args)
        return build

    def _retire(self, key: tuple[int, ...], causes: Sequence[int]) -> None:
        (build := self._builds.pop(key)).release()
        if build.calls < _SHORT_LIFE:
            self._short_lives.update(causes)

    def _built(self, args: Sequence[Argument]) -> _Build:
        weights = {at: Watched(args[at]) for at in self._weights}
        module = self.module(weights)
        places = [at for at in range(len(args)) if at not in weights]
        kinds = [isinstance(param.ty, TensorType) for param in module["main"].params]
        device, target = self._placement(any(kinds))
        function = driver.compile(module, target)["main"]
        build = _Build(function, weights, {}, list(zip(places, kinds)), device)
        build.owners = {at: weakref.ref(args[at], build.release) for at in weights}
        return build

    def _placement(self, has_tensors: bool) -> tuple[torch.device, str | None]:
        """Where a build runs, and its target. Without tensors to follow, a call takes GPU 0."""
        is_on_gpu = self._device.type == "cuda"
        gpu = self._device if is_on_gpu and has_tensors else torch.device("cuda", 0)
        if is_on_gpu and self._target is None:
            return gpu, f"cuda -arch={architecture_of(gpu.index)}"
        is_for_gpu = resolve_target(self._target).kind == "cuda"
        return gpu if is_for_gpu else torch.device("cpu"), self._target

    # Calling it

    def __call__(self, *args: Argument) -> list[Argument]:
        with self._lock:
            build = self._build_for(args)
            build.calls, function = build.calls + 1, build.function
        assert function is not None
        inputs = [
            _packed(args[at], build.device) if is_tensor else args[at]
            for at, is_tensor in build.inputs
        ]
        taken = {each.data_ptr() for each in inputs if isinstance(each, torch.Tensor)}
        shared = [from_dlpack(each) if isinstance(each, torch.Tensor) else each for each in inputs]
        with _on_current_stream(build.device):
            results = function(*shared)
        return [_unpacked(*pair, taken, self._device) for pair in zip(results, self._inverses)]


def _on_current_stream(device: torch.device) -> AbstractContextManager[object]:
    """PyTorch has one for each GPU. `use_torch_stream` would take that of the current GPU."""
    if device.type != "cuda":
        return nullcontext()
    stream = torch.cuda.current_stream(device).cuda_stream
    return tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", device.index), stream)


def _packed(value: Argument, device: torch.device) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        dtype = torch.float64 if isinstance(value, float) else None
        return torch.tensor(value, dtype=dtype, device=device)
    return value.detach().to(device).resolve_neg().contiguous()


def _as_stored(value: Value, order: Sequence[int] | None) -> Value:
    return value.transpose(*order) if isinstance(value, Array) and order else value


def _unpacked(
    result: Tensor | float, axes: Sequence[int] | None, taken: set[int], device: torch.device
) -> Argument:
    """`taken` has the addresses of the inputs and of the results so far. No result is a view, so
    one that the compiled code found to be the same as another tensor is copied."""
    if not isinstance(result, Tensor):
        return result
    tensor = torch.from_dlpack(result)
    if axes is None:
        return tensor.item()
    tensor = tensor.to(device)
    if tensor.data_ptr() in taken:
        tensor = tensor.clone()
    taken.add(tensor.data_ptr())
    return tensor.permute(axes).detach() if axes != sorted(axes) else tensor
