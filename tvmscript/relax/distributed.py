"""Tensors that are spread over several devices, under TVM's names."""

from tvmscript.ir.distributed import DeviceMesh, DTensorType, Placement, PlacementSpec

__all__ = ["DTensorType", "DeviceMesh", "Placement", "PlacementSpec", "device_mesh"]

device_mesh = DeviceMesh
