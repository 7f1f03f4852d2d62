"""Functions of each element of one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Protocol

from tvmscript import te
from tvmscript.ir import scalars
from tvmscript.ir.core import Scalar
from tvmscript.ir.prim import intrinsic
from tvmscript.topi.operators import named, result


class Unary(Protocol):
    def __call__(self, x: te.Tensor) -> te.Tensor: ...


def unary(name: str, operator: str = "") -> Unary:
    return named(lambda x: result(operator or name, x), name, operator or name)


abs = unary("abs")
acos = unary("acos")
acosh = unary("acosh")
asin = unary("asin")
asinh = unary("asinh")
atan = unary("atan")
atanh = unary("atanh")
bitwise_not = unary("bitwise_not")
ceil = unary("ceil")
cos = unary("cos")
cosh = unary("cosh")
erf = unary("erf")
exp = unary("exp")
floor = unary("floor")
isfinite = unary("isfinite")
isinf = unary("isinf")
isnan = unary("isnan")
log = unary("log")
logical_not = unary("logical_not")
negative = unary("negative")
round = unary("round")
rsqrt = unary("rsqrt")
sigmoid = unary("sigmoid")
sign = unary("sign")
sin = unary("sin")
sinh = unary("sinh")
sqrt = unary("sqrt")
tan = unary("tan")
tanh = unary("tanh")
trunc = unary("trunc")
# TVM's fast functions are approximations. The exact ones are within their error.
fast_erf, fast_exp, fast_tanh = (unary(f"fast_{name}", name) for name in ("erf", "exp", "tanh"))


def log2(x: te.Tensor) -> te.Tensor:
    return te.log2(x)


def log10(x: te.Tensor) -> te.Tensor:
    return te.log10(x)


def identity(x: te.Tensor) -> te.Tensor:
    return te.compute(x.shape, x, "identity")


def clip(x: te.Tensor, a_min: Scalar, a_max: Scalar) -> te.Tensor:
    return result("clip", x, a_min, a_max)


def cast(x: te.Tensor | Scalar, dtype: str, span: object = None) -> te.Tensor | Scalar:
    return result("astype", x, dtype) if isinstance(x, te.Tensor) else scalars.cast(x, dtype)


def reinterpret(x: te.Tensor, dtype: str) -> te.Tensor:
    return te.elementwise(lambda value: intrinsic("reinterpret", dtype, value), x, name="bits")


def elemwise_sum(xs: Sequence[te.Tensor]) -> te.Tensor:
    return te.elementwise(lambda *values: reduce(add, values), *xs, name="elemwise_sum")
