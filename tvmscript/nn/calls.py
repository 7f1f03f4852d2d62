"""Calling kernels and packed functions from a module's methods."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tvmscript.ir.core import ANY, Expr
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.prim import FloatImm
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.types import ShapeExpr, TensorType
from tvmscript.nn.exporter import Exporter
from tvmscript.nn.tensor import Tensor, as_expr, bind, builder, wrap_nested
from tvmscript.parser.namespaces import OPERATORS as R

if TYPE_CHECKING:
    from tvmscript import te

# Placeholders that state the types of a call's outputs. The result has the same form.
OutType = TypeVar("OutType", bound=Tensor | Sequence[Tensor])


def _listed(values: object) -> Sequence[object]:
    return values if isinstance(values, list | tuple) else [values]


def _types(out: Tensor | Sequence[Tensor]) -> list[TensorType]:
    outputs = [out] if isinstance(out, Tensor) else out
    if not isinstance(outputs, Sequence) or not all(isinstance(each, Tensor) for each in outputs):
        raise TypeError(f"`out` is one or more of Tensor.placeholder(shape, dtype), not {out!r}")
    return [each._ty for each in outputs]


def _kernel_operands(args: object) -> list[Expr]:
    """A kernel takes the dimensions of a shape one by one."""
    operands = map(as_expr, _listed(args))
    return [part for each in operands for part in (each if type(each) is ShapeExpr else [each])]


def _outputs(call: Expr, name: str, _: OutType) -> OutType:
    return cast(OutType, wrap_nested(call, name))


def tensor_expr_op(
    tensor_expr_func: Callable[..., te.Tensor | Sequence[te.Tensor]],
    name_hint: str,
    args: Sequence[object],
    *,
    attrs: Mapping[str, object] | None = None,
) -> Any:
    """Call a kernel made of tensor expressions. The function gets each tensor as a `te.Tensor`."""

    def unwrapped(arg: object) -> object:
        if type(arg) is list or type(arg) is tuple:
            return type(arg)(map(unwrapped, arg))
        return arg._expr if isinstance(arg, Tensor) else arg

    options = {"primfunc_name_hint": name_hint, "primfunc_attrs": attrs}
    call = builder().call_te(tensor_expr_func, *map(unwrapped, args), **options)
    return wrap_nested(call, name_hint)


def tensor_ir_op(func: PrimFunc, name_hint: str, args: object, out: OutType) -> OutType:
    """Call a PrimFunc, which takes `args` and then outputs of the types of `out`."""
    kernel = builder().add_func(func, name_hint)
    return _outputs(R.call_tir(kernel, _kernel_operands(args), _types(out)), name_hint, out)


def tensor_ir_inplace_op(
    func: PrimFunc, name_hint: str, args: object, inplace_indices: int | Sequence[int], out: OutType
) -> OutType:
    """As `tensor_ir_op`, but output i overwrites `args[inplace_indices[i]]`, unless that is -1."""
    kernel = builder().add_func(func, name_hint)
    call = R.call_tir_inplace(kernel, _kernel_operands(args), inplace_indices, _types(out))
    return _outputs(call, name_hint, out)


def extern(name: str, args: Sequence[object], out: OutType) -> OutType:
    """Call the packed function `name`, which takes `args` and then outputs like `out`."""
    return _outputs(R.call_dps_packed(name, as_expr(_listed(args)), _types(out)), name, out)


def _place_of_caller() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def debug_func(name: str, *args: object, _line_info: str | None = None) -> None:
    """When the program gets here, call the packed function `name` with "file:line" and `args`."""
    io = Exporter.current().io_effect
    if io is None:
        raise RuntimeError("debugging calls need export_tvm or jit with debug=True")
    operands = [FloatImm(FLOAT32, arg) if type(arg) is float else as_expr(arg) for arg in args]
    place = _line_info or _place_of_caller()
    call = R.call_pure_packed(
        "vm.builtin.invoke_debug_func", io.state, name, place, *operands, ty_args=ANY
    )
    io.set_state([bind(call, "_io")])


def print_(tensor: Tensor) -> None:
    """Print a tensor when the program gets here."""
    debug_func("vm.builtin.debug_print", tensor, _line_info=_place_of_caller())
