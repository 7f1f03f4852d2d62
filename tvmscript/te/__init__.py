"""Tensor expressions: tensors defined by a formula for each element."""

from functools import partial
from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes
from tvmscript.ir.scalars import all_of as all
from tvmscript.ir.scalars import any_of as any
from tvmscript.ir.scalars import cast, if_then_else, maximum, minimum, power, select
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
from tvmscript.te.tensor import (
    ComputeOp,
    PlaceholderOp,
    Reduce,
    Tensor,
    compute,
    const,
    extern,
    placeholder,
    procedure,
    var,
)
from tvmscript.te.tensor import ProcedureOp as ExternOp

if TYPE_CHECKING:
    from tvmscript.te.prim_funcs import create_prim_func
    from tvmscript.te.schedule import Schedule, create_schedule, thread_axis

# What takes only scalars, such as `floordiv` and `max_value`, is TIR's.
__getattr__ = late_attributes(
    __name__,
    {"te.prim_funcs": "create_prim_func", "te.schedule": "Schedule create_schedule thread_axis"},
    otherwise="tir",
)

abs = partial(math_call, "fabs")
acos = partial(math_call, "acos")
acosh = partial(math_call, "acosh")
asin = partial(math_call, "asin")
asinh = partial(math_call, "asinh")
atan = partial(math_call, "atan")
atanh = partial(math_call, "atanh")
ceil = partial(math_call, "ceil")
cos = partial(math_call, "cos")
cosh = partial(math_call, "cosh")
erf = partial(math_call, "erf")
exp = partial(math_call, "exp")
floor = partial(math_call, "floor")
isfinite = partial(math_call, "isfinite")
isinf = partial(math_call, "isinf")
isnan = partial(math_call, "isnan")
log = partial(math_call, "log")
log10 = partial(math_call, "log10")
log1p = partial(math_call, "log1p")
log2 = partial(math_call, "log2")
round = partial(math_call, "round")
rsqrt = partial(math_call, "rsqrt")
sigmoid = partial(math_call, "sigmoid")
sin = partial(math_call, "sin")
sinh = partial(math_call, "sinh")
sqrt = partial(math_call, "sqrt")
tan = partial(math_call, "tan")
tanh = partial(math_call, "tanh")
trunc = partial(math_call, "trunc")
