"""Relax's operators, one file to a family. Importing the package declares them all."""

from tvmscript.ops import (
    activation,
    binary,
    calls,
    convolution,
    detection,
    effects,
    linear_algebra,
    normalization,
    pooling,
    quantization,
    regions,
    resize,
    suppression,
    unary,
    warping,
)
from tvmscript.ops.declaration import DECLARED, PUBLIC, Operator, composite, operator
