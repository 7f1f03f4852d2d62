"""Tensor expressions: tensors defined by a formula for each element."""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes
from tvmscript.ir.scalars import all_of as all
from tvmscript.ir.scalars import any_of as any
from tvmscript.ir.scalars import cast, if_then_else, maximum, minimum, power, select
from tvmscript.te.arrays import (
    MathFunction,
    broadcast_to,
    checked,
    checked_index,
    concatenate,
    extent_from,
    flat_index,
    math_call,
    pad,
    reduce,
    reshape,
    transpose,
    unflatten_index,
)
from tvmscript.te.broadcasting import broadcast_indices, broadcast_shape
from tvmscript.te.reductions import comm_reducer, highest, lowest, max, min, prod, reduce_axis, sum
from tvmscript.te.tensor import (
    ComputeOp,
    PlaceholderOp,
    Reduce,
    Tensor,
    compute,
    const,
    elementwise,
    extern,
    placeholder,
    procedure,
    var,
)
from tvmscript.te.tensor import ProcedureOp as ExternOp

if TYPE_CHECKING:
    from tvmscript.te.prim_funcs import create_prim_func
    from tvmscript.te.schedule import Schedule, create_schedule, thread_axis

__all__ = [
    "ComputeOp", "ExternOp", "MathFunction", "PlaceholderOp", "Reduce", "Schedule", "Tensor", "abs",
    "acos", "acosh", "all", "any", "asin", "asinh", "atan", "atanh", "broadcast_indices",
    "broadcast_shape", "broadcast_to", "cast", "ceil", "checked", "checked_index", "comm_reducer",
    "compute", "const", "cos", "cosh", "create_prim_func", "create_schedule", "elementwise", "erf",
    "exp", "extent_from", "extern", "flat_index", "floor", "highest", "if_then_else", "isfinite",
    "isinf", "isnan", "log", "log10", "log1p", "log2", "lowest", "math_call", "max", "maximum",
    "concatenate", "min", "minimum", "pad", "placeholder", "power", "procedure", "prod", "reduce",
    "reduce_axis", "reshape", "round", "rsqrt", "select", "sigmoid", "sin", "sinh", "sqrt", "sum",
    "tan", "tanh", "thread_axis", "transpose", "trunc", "unflatten_index", "var",
]  # fmt: skip

# What takes only scalars, such as `floordiv` and `max_value`, is TIR's.
__getattr__ = late_attributes(
    __name__,
    {
        "te.tensor": "BaseComputeOp=ComputeOp TensorSlice=_PartialIndex",
        "te.prim_funcs": "create_prim_func",
        "te.schedule": "Schedule create_schedule thread_axis",
    },
    otherwise="tir",
)

abs = MathFunction("fabs")
acos = MathFunction("acos")
acosh = MathFunction("acosh")
asin = MathFunction("asin")
asinh = MathFunction("asinh")
atan = MathFunction("atan")
atanh = MathFunction("atanh")
ceil = MathFunction("ceil")
cos = MathFunction("cos")
cosh = MathFunction("cosh")
erf = MathFunction("erf")
exp = MathFunction("exp")
floor = MathFunction("floor")
isfinite = MathFunction("isfinite")
isinf = MathFunction("isinf")
isnan = MathFunction("isnan")
log = MathFunction("log")
log10 = MathFunction("log10")
log1p = MathFunction("log1p")
log2 = MathFunction("log2")
round = MathFunction("round")
rsqrt = MathFunction("rsqrt")
sigmoid = MathFunction("sigmoid")
sin = MathFunction("sin")
sinh = MathFunction("sinh")
sqrt = MathFunction("sqrt")
tan = MathFunction("tan")
tanh = MathFunction("tanh")
trunc = MathFunction("trunc")
