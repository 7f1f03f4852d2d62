"""The layers of neural networks, and their gradients."""

from tvmscript.ops.nn import (
    activation,
    attention,
    convolution,
    data_movement,
    grad,
    loss,
    normalization,
    pooling,
    recurrent,
)
