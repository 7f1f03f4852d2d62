"""Relax's operators. Importing the package declares them all.

The files here declare, type and lower operators. The operators themselves are in the subpackages.
"""

from tvmscript.ops import nn, system, tensor, vision
from tvmscript.ops.declaration import DECLARED, PUBLIC, Operator, composite, operator

__all__ = [
    "DECLARED", "Operator", "PUBLIC", "composite", "nn", "operator", "system", "tensor", "vision",
]  # fmt: skip
