"""TVM's front ends: `onnx` and `torch` import models, and `nn` is for writing them."""

from tvmscript.aliases import late_attributes
from tvmscript.transform.detach_params import detach_params

__all__ = ["detach_params"]

__getattr__ = late_attributes(__name__, {})
