"""Tensors that are spread over several devices."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Type
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node, derived, ignored, node
from tvmscript.ir.prim import IntImm
from tvmscript.ir.types import Dims, GlobalInfo, TensorType

MAX_DEVICES = 1 << 20


def _integers(values: object, what: str) -> tuple[int, ...]:
    if not isinstance(values, list | tuple | range) or not all(
        isinstance(value, int | IntImm) for value in values
    ):
        raise IRError("bad-mesh", f"a mesh's {what} must be constant integers, not {values!r}")
    return tuple(map(int, values))


@node
class DeviceMesh(GlobalInfo):
    """Devices arranged in a grid. `device_range` is how their ids were written, if as a range."""

    shape: tuple[int, ...]
    device_ids: tuple[int, ...]
    device_range: Range | None = ignored(default=None)

    def __new__(
        cls,
        shape: Sequence[int | IntImm],
        device_ids: Sequence[int | IntImm] | Range,
        device_range: Range | None = None,
        span: object = None,
    ) -> DeviceMesh:
        if isinstance(device_ids, Range):
            device_range = device_ids
            first, count = _integers((device_ids.min, device_ids.extent), "range")
            if count > MAX_DEVICES:
                raise IRError("bad-mesh", f"a mesh has at most {MAX_DEVICES} devices")
            device_ids = range(first, first + count)
        shape, ids = _integers(shape, "shape"), _integers(device_ids, "devices")
        if math.prod(shape) != len(ids):
            raise IRError("bad-mesh", f"{len(ids)} devices cannot fill a mesh of shape {shape}")
        return cls.make(shape, ids, device_range)


@node
class PlacementSpec(Node):
    """Along one axis of a mesh, the tensor's `axis` is split; if that is None, it is copied."""

    axis: int | None
    is_closed = True

    @staticmethod
    def sharding(axis: int) -> PlacementSpec:
        return PlacementSpec(axis)

    @staticmethod
    def replica() -> PlacementSpec:
        return PlacementSpec(None)


@node
class Placement(Node):
    """How a tensor lies along each axis of a mesh. As text, "S[0], R": split, then copied."""

    dim_specs: tuple[PlacementSpec, ...]
    is_closed = True

    @staticmethod
    def from_text(text: str) -> Placement:
        specs = []
        for word in text.replace(",", " ").split():
            match = re.fullmatch(r"R|S\[(-?\d{1,4})\]", word)
            if not match:
                hint = 'write S[axis] or R for each axis of the mesh, as in "S[0], R"'
                raise IRError("bad-placement", f"{text!r} is not a placement", hint)
            specs.append(PlacementSpec(int(match[1]) if match[1] else None))
        return Placement(tuple(specs))

    @property
    def axes(self) -> list[int | None]:
        return [spec.axis for spec in self.dim_specs]

    def __str__(self) -> str:
        return ", ".join("R" if axis is None else f"S[{axis}]" for axis in self.axes)


def as_placement(value: object) -> Placement:
    if not isinstance(value, str | Placement):
        raise IRError("bad-placement", f'expected a placement such as "S[0], R", not {value!r}')
    return Placement.from_text(value) if isinstance(value, str) else value


@node
class DTensorType(Type):
    """A tensor, whole of the type `tensor_ty`, whose parts lie on a mesh."""

    tensor_ty: TensorType
    device_mesh: DeviceMesh
    placement: Placement
    is_closed: bool = derived(lambda self: self.tensor_ty.is_closed)

    def __new__(
        cls,
        tensor_ty: TensorType,
        device_mesh: DeviceMesh,
        placement: Placement | str,
        span: object = None,
    ) -> DTensorType:
        placement, rank = as_placement(placement), tensor_ty.ndim
        if len(placement.dim_specs) != len(device_mesh.shape):
            message = f"the placement {str(placement)!r} does not fit a mesh of {device_mesh.shape}"
            raise IRError("bad-placement", message, "give S[axis] or R for each axis of the mesh")
        for axis in placement.axes:
            if axis is not None and not -rank <= axis < rank:
                message = f"axis {axis} cannot be split in {tensor_ty!r}"
                raise IRError("axis-out-of-range", message)
        return cls.make(tensor_ty, device_mesh, placement)

    @property
    def dims(self) -> Dims | None:
        return self.tensor_ty.dims
