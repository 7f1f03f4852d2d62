"""TVM's operator library: the lowerings of Relax's operators, as functions of `te.Tensor`s."""

# isort: off
from tvmscript.topi import image, nn, utils
from tvmscript.topi.broadcast import (
    add, atan2, bitwise_and, bitwise_or, bitwise_xor, broadcast_to, divide, equal, floor_divide,
    floor_mod, greater, greater_equal, left_shift, less, less_equal, log_add_exp, logical_and,
    logical_or, logical_xor, maximum, minimum, mod, multiply, not_equal, power, right_shift,
    subtract,
)  # fmt: skip
from tvmscript.topi.math import (
    abs, acos, acosh, asin, asinh, atan, atanh, bitwise_not, cast, ceil, clip, cos, cosh,
    elemwise_sum, erf, exp, fast_erf, fast_exp, fast_tanh, floor, identity, isfinite, isinf, isnan,
    log, log10, log2, logical_not, negative, reinterpret, round, rsqrt, sigmoid, sign, sin, sinh,
    sqrt, tan, tanh, trunc,
)  # fmt: skip
from tvmscript.topi.reduction import (
    all, any, argmax, argmin, argsort, collapse_sum, cumprod, cumsum, max, min, prod, sort, sum,
    topk,
)  # fmt: skip
from tvmscript.topi.transform import (
    adv_index, arange, concatenate, einsum, expand_dims, expand_like, eye, flip, full, full_like,
    gather, gather_nd, index_put, index_tensor, matmul, meshgrid, one_hot, repeat, reshape,
    reverse_sequence, scatter_elements, scatter_nd, shape, slice_scatter, split, squeeze, stack,
    strided_slice, take, tensor_size, tensordot, tile, transpose, trilu, where,
)  # fmt: skip
from tvmscript.topi.utils import get_const_tuple
from tvmscript.topi.operators import refusal

__all__ = [
    "abs", "acos", "acosh", "add", "adv_index", "all", "any", "arange", "argmax", "argmin",
    "argsort", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_not",
    "bitwise_or", "bitwise_xor", "broadcast_to", "cast", "ceil", "clip", "collapse_sum",
    "concatenate", "cos", "cosh", "cumprod", "cumsum", "divide", "einsum", "elemwise_sum", "equal",
    "erf", "exp", "expand_dims", "expand_like", "eye", "fast_erf", "fast_exp", "fast_tanh", "flip",
    "floor", "floor_divide", "floor_mod", "full", "full_like", "gather", "gather_nd",
    "get_const_tuple", "greater", "greater_equal", "identity", "image", "index_put", "index_tensor",
    "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "log", "log10", "log2",
    "log_add_exp", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul", "max",
    "maximum", "meshgrid", "min", "minimum", "mod", "multiply", "negative", "nn", "not_equal",
    "one_hot", "power", "prod", "reinterpret", "repeat", "reshape", "reverse_sequence",
    "right_shift", "round", "rsqrt", "scatter_elements", "scatter_nd", "shape", "sigmoid", "sign",
    "sin", "sinh", "slice_scatter", "sort", "split", "sqrt", "squeeze", "stack", "strided_slice",
    "subtract", "sum", "take", "tan", "tanh", "tensor_size", "tensordot", "tile", "topk",
    "transpose", "trilu", "trunc", "utils", "where",
]  # fmt: skip

__getattr__ = refusal(__name__)
