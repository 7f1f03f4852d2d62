"""Calls of functions that are opaque to Relax: TIR functions, packed functions and closures.

Each states its result's type, which the call holds in `ty_args`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tvmscript.arith.subtyping import fits, instantiate, match_symbols, stated_result
from tvmscript.ir.core import ANY, UNIT, AnyType, Expr, GlobalVar, StringImm, TupleType, Type, Var
from tvmscript.ir.distributed import DTensorType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import NO_ATTRS, frozen
from tvmscript.ir.relax import Call, ExternFunc, Tuple, TupleGetItem, as_expr
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import Dim, FuncType, TensorType
from tvmscript.ops.declaration import Operator, Spelling, composite, operator
from tvmscript.ops.parameters import Ints, Operand, Shape
from tvmscript.ops.rules import type_of

Types: TypeAlias = Sequence[Type]
WrittenTypes: TypeAlias = Type | Sequence[Type]
_Callee: TypeAlias = Expr | str  # A string names a packed function.


def as_types(written: object, argument: str = "ty_args") -> tuple[Type, ...]:
    """No type, one or several, as a tuple. `R.Tensor` stands for `R.Tensor()`."""
    if written is None:
        return ()
    given = written if isinstance(written, list | tuple) else (written,)
    types = []
    for each in given:
        if not isinstance(ty := getattr(each, "bare", each), Type):
            raise IRError("not-a-type", f"expected a type, not {describe(ty)}", argument=argument)
        types.append(ty)
    return tuple(types)


def as_arguments(args: Operand) -> Tuple:
    """Arguments as a tuple written out, which is how a call holds them."""
    given = as_expr(args)
    if isinstance(given, Tuple):
        return given
    if isinstance(given.ty, TupleType):
        return Tuple([TupleGetItem(given, index) for index in range(len(given.ty.fields))])
    return Tuple((given,))


def as_outputs(out_ty: WrittenTypes) -> tuple[Type]:
    types = as_types(out_ty, "out_ty")
    return (types[0] if len(types) == 1 else TupleType(types),)


def fields_of(ty: Type) -> tuple[Type, ...]:
    """The types of a call's outputs, be there one or a tuple of them."""
    return ty.fields if isinstance(ty, TupleType) else (ty,)


def _as_packed(func: _Callee) -> Expr:
    return ExternFunc(func) if isinstance(func, str) else func


def _packed_name(func: Expr) -> _Callee:
    return func.global_symbol if isinstance(func, ExternFunc) else func


def _spelled_outputs(call: Call) -> dict[str, WrittenTypes]:
    (ty,) = call.ty_args
    return {"out_ty": ty if len(fields_of(ty)) == 1 else list(fields_of(ty))}


def allocated_result(ty_args: Types) -> Type:
    """The result of a call whose caller allocates the outputs, and so must know their shapes."""
    if len(ty_args) != 1:
        raise IRError("argument-count", f"the call states one type, not {len(ty_args)}")
    for output in fields_of(ty_args[0]):
        if not isinstance(output, TensorType | DTensorType) or output.dims is None:
            message = f"an output must be a tensor whose shape is written out, not {output!r}"
            raise IRError("unknown-shape", message, argument="out_ty")
    return ty_args[0]


def _argument_types(args: Expr) -> tuple[Type, ...]:
    if not isinstance(args.ty, TupleType):
        raise IRError("argument-type", f"args must be a tuple, not {describe(args)}", None, "args")
    return args.ty.fields


def _may_pass(found: Type, wanted: Type) -> bool:
    """A kernel checks sizes when it runs, but the kind, rank and dtype must be known before."""
    if isinstance(found, TensorType) and isinstance(wanted, TensorType):
        if found.dtype is None and wanted.dtype is not None:
            return False
        if found.ndim == -1 and wanted.ndim != -1:
            return False
    elif isinstance(found, AnyType):
        return isinstance(wanted, AnyType)
    return fits(found, wanted) is not False


def check_kernel(gvar: Expr, inputs: Types, outputs: Types, tir_vars: Shape | None = None) -> None:
    """The inputs, then the outputs that are allocated, must fit the kernel's parameters."""
    if not isinstance(gvar, GlobalVar):
        hint = "call a packed function with R.call_dps_packed"
        message = f"expected a function of the module, not {describe(gvar)}"
        raise IRError("argument-type", message, hint, "gvar")
    given = [*inputs, *outputs]
    if not isinstance(gvar.ty, FuncType) or gvar.ty.params is None:
        return
    if any(isinstance(ty, DTensorType) for ty in given):
        return  # A kernel may see a distributed tensor whole, or one shard of it.
    name, params = gvar.name_hint, gvar.ty.params
    scalars = 0 if tir_vars is None else tir_vars.ty.ndim
    if scalars != -1 and len(params) != len(given) + scalars:
        counts = f"{len(inputs) + scalars} inputs and {len(outputs)} outputs"
        raise IRError("argument-count", f"{name} has {len(params)} parameters, but gets {counts}")
    sizes: dict[Var, Expr] = {}
    for param, ty in zip(params, given):
        match_symbols(param, ty, sizes)
    for position, (param, ty) in enumerate(zip(params, given)):
        wanted = instantiate(param, sizes)
        if not _may_pass(ty, wanted):
            message = f"parameter {position + 1} of {name} is {wanted!r}, but gets {ty!r}"
            argument = "args" if position < len(inputs) else "out_ty"
            raise IRError("argument-type", message, argument=argument)


def _check_in_place(indices: Ints, inputs: Types, outputs: Types) -> None:
    """Output i is the input `indices[i]`, or a new tensor where that is -1."""

    def refusal(message: str) -> IRError:
        return IRError("bad-inplace-indices", message, argument="inplace_indices")

    reused = [index for index in indices if index != -1]
    if len(indices) != len(outputs):
        raise refusal(f"there are {len(outputs)} outputs, but {len(indices)} in-place indices")
    if not reused:
        raise refusal("at least one output must be in place")
    if len(set(reused)) != len(reused):
        raise refusal("two outputs cannot overwrite one input")
    for index, output in zip(indices, outputs):
        if not -1 <= index < len(inputs):
            raise refusal(f"an in-place index is from -1 to {len(inputs) - 1}, not {index}")
        if index != -1 and not fits(inputs[index], output):
            raise refusal(f"an output of type {output!r} cannot overwrite a {inputs[index]!r}")


def spells_kernel_call(declared: Operator) -> None:
    """Print `out_ty` first, then the attributes, and last the scalars of TVM 0.25 and before."""

    @declared.spelling
    def _(call: Call) -> Spelling:
        func, args, *tir_vars = call.args
        keywords = _spelled_outputs(call) | {k: v for k, v in call.attrs.items() if v != NO_ATTRS}
        return (_packed_name(func), args), keywords | dict(zip(["tir_vars"], tir_vars))


@operator("call_tir", annotated=False, places_result=True)
def call_tir(gvar: Expr, args: Expr, tir_vars: Shape | None = None, *, ty_args: Types) -> Type:
    """Allocate outputs of the types `out_ty`, and have a TIR function fill them from `args`."""
    result = allocated_result(ty_args)
    check_kernel(gvar, _argument_types(args), fields_of(result), tir_vars)
    return result


@call_tir.constructor
def _(
    gvar: Expr, args: Operand, out_ty: WrittenTypes, tir_vars: Dim | Sequence[Dim] | None = None
) -> Call:
    return call_tir.call(gvar, as_arguments(args), tir_vars, ty_args=as_outputs(out_ty))


@operator("call_tir_inplace", places_result=True)
def call_tir_inplace(
    gvar: Expr, args: Expr, tir_vars: Shape | None = None, *, inplace_indices: Ints, ty_args: Types
) -> Type:
    """As `call_tir`, but output i overwrites the argument `inplace_indices[i]` unless that is -1.

    Nothing may read such an argument afterwards.
    """
    result, inputs = allocated_result(ty_args), _argument_types(args)
    _check_in_place(inplace_indices, inputs, fields_of(result))
    fresh = [ty for ty, index in zip(fields_of(result), inplace_indices) if index == -1]
    check_kernel(gvar, inputs, fresh, tir_vars)
    return result


@call_tir_inplace.constructor
def _(
    gvar: Expr,
    args: Operand,
    inplace_indices: int | Sequence[int],
    out_ty: WrittenTypes,
    tir_vars: Dim | Sequence[Dim] | None = None,
) -> Call:
    return call_tir_inplace.call(
        gvar, as_arguments(args), tir_vars, inplace_indices, ty_args=as_outputs(out_ty)
    )


@operator("call_tir_with_grad", places_result=True)
def call_tir_with_grad(
    gvar: Expr,
    args: Expr,
    tir_vars: Shape | None = None,
    *,
    te_grad_name: str,
    te_grad_kwargs: Any,
    ty_args: Types,
) -> Type:
    """As `call_tir`, naming the function that gives the gradient."""
    return call_tir.rule(gvar, args, tir_vars, ty_args=ty_args)


@call_tir_with_grad.constructor
def _(
    gvar: Expr,
    args: Operand,
    out_ty: WrittenTypes,
    te_grad_name: str,
    te_grad_kwargs: Mapping[str, object] | None = None,
    tir_vars: Dim | Sequence[Dim] | None = None,
) -> Call:
    gradient = te_grad_name, te_grad_kwargs or {}
    return call_tir_with_grad.call(
        gvar, as_arguments(args), tir_vars, *gradient, ty_args=as_outputs(out_ty)
    )


@operator("call_dps_packed", annotated=False, places_result=True)
def call_dps_packed(func: Expr, args: Expr, *, ty_args: Types) -> Type:
    """Allocate outputs of the types `out_ty`, and pass them to a packed function after `args`."""
    _argument_types(args)
    return allocated_result(ty_args)


@call_dps_packed.constructor
def _(func: _Callee, args: Operand, out_ty: WrittenTypes) -> Call:
    return call_dps_packed.call(_as_packed(func), as_arguments(args), ty_args=as_outputs(out_ty))


for _declared in (call_tir, call_tir_inplace, call_tir_with_grad, call_dps_packed):
    spells_kernel_call(_declared)


@operator("call_py_func", places_result=True)
def call_py_func(py_func_name: Expr, args: Expr, *, ty_args: Types) -> Type:
    """Call the Python function that is registered under a name; it returns `out_ty`."""
    if not isinstance(py_func_name, StringImm):
        message = f"the function is named by a string, not {describe(py_func_name)}"
        raise IRError("argument-type", message, argument="py_func_name")
    return call_dps_packed.rule(py_func_name, args, ty_args=ty_args)


@call_py_func.constructor
def _(
    py_func_name: Expr | str,
    *args: Operand,
    out_ty: WrittenTypes | None = None,
    ty_args: WrittenTypes | None = None,
) -> Call:
    if out_ty is None and ty_args is not None:  # What TVM prints, though it cannot read it.
        args, out_ty = as_arguments(*args).fields, ty_args
    elif out_ty is None:
        raise IRError("argument-count", "R.call_py_func needs its argument out_ty")
    return call_py_func.call(py_func_name, args, ty_args=as_outputs(out_ty))


@call_py_func.spelling
def _(call: Call) -> Spelling:
    name, args = call.args
    return (name, *as_arguments(args)), _spelled_outputs(call)


@composite("call_packed")
def call_packed(
    func: _Callee, /, *args: Operand, ty_args: WrittenTypes | None = None, **kwargs: object
) -> Call:
    """Call a packed function, which may have effects. Other keywords become attributes."""
    if kwargs.get("attrs_type_key") == "ir.DictAttrs":  # That is the default.
        del kwargs["attrs_type_key"]
    attrs = frozen(kwargs)
    callee = as_expr(_as_packed(func))
    return Call(callee, tuple(map(as_expr, args)), attrs, as_types(ty_args))


@operator("call_pure_packed", places_result=True)
def call_pure_packed(func: Expr, *args: Expr, ty_args: Types) -> Type:
    """Call a packed function, promising that it has no effects."""
    if not isinstance(func.ty, FuncType) or func.ty.params is not None:
        message = f"func must be a packed function, not {describe(func)}"
        raise IRError("argument-type", message, argument="func")
    return stated_result(ty_args) if func.ty.derive_func else func.ty.ret


@call_pure_packed.constructor
def _(func: _Callee, *args: Operand, ty_args: WrittenTypes | None = None) -> Call:
    return call_pure_packed.call(_as_packed(func), *args, ty_args=as_types(ty_args))


@operator("call_inplace_packed", places_result=True)
def call_inplace_packed(func: Expr, *args: Expr, inplace_indices: Ints, ty_args: Types) -> Type:
    """As `call_pure_packed`, but result i is the argument `inplace_indices[i]`, overwritten."""
    result = call_pure_packed.rule(func, ty_args=ty_args)
    outputs = (result,) if len(inplace_indices) == 1 else fields_of(result)
    _check_in_place(inplace_indices, list(map(type_of, args)), outputs)
    return result


@call_inplace_packed.constructor
def _(
    func: _Callee,
    *args: Operand,
    inplace_indices: int | Sequence[int],
    ty_args: WrittenTypes | None = None,
) -> Call:
    return call_inplace_packed.call(
        _as_packed(func), *args, inplace_indices=inplace_indices, ty_args=as_types(ty_args)
    )


@operator("call_builtin_with_ctx", pure=False, places_result=True)
def call_builtin_with_ctx(func: Expr, args: Expr, *, ty_args: Types) -> Type:
    """Call a packed function that takes the running machine before `args`."""
    if len(ty_args) > 1:
        message = f"the call states one type, not {len(ty_args)}"
        raise IRError("argument-count", message, argument="ty_args")
    return ty_args[0] if ty_args else UNIT


@call_builtin_with_ctx.constructor
def _(func: _Callee, args: Operand, ty_args: WrittenTypes | None = None) -> Call:
    types = as_types(ty_args)
    return call_builtin_with_ctx.call(_as_packed(func), as_arguments(args), ty_args=types)


@call_pure_packed.spelling
@call_inplace_packed.spelling
@call_builtin_with_ctx.spelling
def _(call: Call) -> Spelling:
    func, *args = call.args
    return (_packed_name(func), *args), call.attrs


@operator("make_closure", places_result=True)
def make_closure(func: Expr, args: Expr) -> Type:
    """A function with its last arguments filled in."""
    return ANY


@make_closure.constructor
def _(func: Expr, args: Operand) -> Call:
    return make_closure.call(func, as_arguments(args))


def _invocation(name: str, doc: str, pure: bool) -> Operator:
    def rule(closure: Expr, args: Expr, *, ty_args: Types) -> Type:
        return stated_result(ty_args)

    rule.__doc__ = doc
    declared = operator(name, pure=pure, places_result=True)(rule)

    @declared.constructor
    def _(closure: Expr, args: Operand, ty_args: WrittenTypes | None = None) -> Call:
        return declared.call(closure, as_arguments(args), ty_args=as_types(ty_args))

    return declared


invoke_closure = _invocation("invoke_closure", "Call a closure, which may have effects.", False)
invoke_pure_closure = _invocation("invoke_pure_closure", "Call a closure without effects.", True)
