"""Relax's operators, one file to a family. Importing the package declares them all."""

from tvmscript.ops import (
    activation,
    attention,
    binary,
    calls,
    convolution,
    detection,
    effects,
    einsum,
    grad,
    linear_algebra,
    loss,
    normalization,
    pooling,
    quantization,
    rearrangement,
    regions,
    resize,
    suppression,
    unary,
    warping,
)
from tvmscript.ops.declaration import DECLARED, PUBLIC, Operator, composite, operator
