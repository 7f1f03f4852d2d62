"""Tensor expressions: tensors defined by a formula for each element."""

from functools import partial

from tvmscript.ir.scalars import all_of as all
from tvmscript.ir.scalars import any_of as any
from tvmscript.ir.scalars import cast, if_then_else, maximum, minimum, power, select
from tvmscript.ir.scalars import constant as const
from tvmscript.te.arrays import (
    broadcast_indices,
    broadcast_shape,
    broadcast_to,
    checked,
    checked_index,
    elementwise,
    extent_from,
    flat_index,
    math_call,
    pad,
    reduce,
    reshape,
    transpose,
    unflatten_index,
)
from tvmscript.te.reductions import comm_reducer, highest, lowest, max, min, prod, reduce_axis, sum
from tvmscript.te.tensor import Tensor, compute, placeholder, procedure, var

abs = partial(math_call, "fabs")
ceil = partial(math_call, "ceil")
cos = partial(math_call, "cos")
erf = partial(math_call, "erf")
exp = partial(math_call, "exp")
floor = partial(math_call, "floor")
isnan = partial(math_call, "isnan")
log = partial(math_call, "log")
log1p = partial(math_call, "log1p")
round = partial(math_call, "round")
rsqrt = partial(math_call, "rsqrt")
sigmoid = partial(math_call, "sigmoid")
sin = partial(math_call, "sin")
sqrt = partial(math_call, "sqrt")
tanh = partial(math_call, "tanh")
trunc = partial(math_call, "trunc")
