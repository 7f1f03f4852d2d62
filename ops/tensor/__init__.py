"""General operators on tensors, most of which NumPy has too."""

from tvmscript.ops.tensor import (
    binary,
    concat_split,
    creation,
    einsum,
    gather,
    index_maps,
    linear_algebra,
    quantization,
    reductions,
    reshape,
    scans,
    scatter,
    shapes,
    slicing,
    sorting,
    unary,
    unique_nonzero,
)
