"""TIR's intrinsics, a row each: what they take and the type that they give.

A call is a `PrimCall` of `Op("tirx.<name>")`, where the name is the one in `T`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import (
    OPAQUE_POINTER,
    Condition,
    Expr,
    Op,
    PointerType,
    PrimType,
    Scalar,
    Type,
    scalar_type,
)
from tvmscript.ir.dtype import BOOL, FLOAT32, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import frozen
from tvmscript.ir.prim import FloatImm, IntImm, PrimCall

if TYPE_CHECKING:
    from inspect import Signature

TypeLike: TypeAlias = "str | Type | Expr"  # A dtype, a type, or a value of that type.
_Operand: TypeAlias = "Scalar | str"
_Prepared: TypeAlias = "Sequence[_Operand] | Expr"  # The operands, or what replaces the call.
_Result: TypeAlias = "TypeLike | Callable[..., TypeLike | None] | None"
_REQUIRED = object()
_DEFAULTS = {"False": False, "True": True, '"int32"': "int32"}
# A parameter with one of these names is not an operand: it states the type of the result.
RESULT_PARAMETERS = ("dtype", "ret_ty")


class Intrinsic:
    """A function of `T`. `signature` is Python's, but the parameters after `*rest` are attributes.

    `result` is a dtype, or a function of the operands, or None if a parameter states it.
    `prepare` may convert the operands, or give an expression to use in place of the call.
    `operator` is the name of its `Op`, where that is another.
    """

    def __init__(
        self,
        name: str,
        signature: str,
        result: _Result,
        prepare: Callable[..., _Prepared] | None = None,
        operator: str | None = None,
    ) -> None:
        self.name, self.signature, self.result, self.prepare = name, signature, result, prepare
        self.op, self.__name__ = Op(f"tirx.{operator or name}"), name
        gives = f", which gives {result}" if isinstance(result, str) else ""
        self.__doc__ = f"A call of TIR's intrinsic `{name}`{gives}."
        self.parameters: dict[str, object] = {}
        self.attributes: dict[str, object] = {}
        self.is_variadic = False
        for parameter in signature.split():
            word, _, default = parameter.partition("=")
            if word[0] == "*":
                self.is_variadic = True
            else:
                value = _DEFAULTS[default] if default in _DEFAULTS else int(default or 0)
                known = self.attributes if self.is_variadic else self.parameters
                known[word] = value if default else _REQUIRED

    def __repr__(self) -> str:
        return f"T.{self.name}({', '.join(self.signature.split())})"

    @property
    def __signature__(self) -> Signature:
        from inspect import Parameter, Signature

        listed = []
        for word in (each.partition("=")[0] for each in self.signature.split()):
            if word[0] == "*":
                listed.append(Parameter(word[1:], Parameter.VAR_POSITIONAL))
            else:
                is_operand = word in self.parameters
                kind = Parameter.POSITIONAL_OR_KEYWORD if is_operand else Parameter.KEYWORD_ONLY
                default = (self.parameters | self.attributes)[word]
                default = Parameter.empty if default is _REQUIRED else default
                listed.append(Parameter(word, kind, default=default))
        return Signature(listed, return_annotation="Expr")

    def __call__(self, *args: object, **keywords: object) -> Expr:
        values, attrs, stated = self._bind(list(args), keywords)
        prepared = self.prepare(*values) if self.prepare else values
        if isinstance(prepared, Expr):
            return prepared
        operands = [scalars.literal(value) for value in prepared]
        result = self.result(*operands) if callable(self.result) else self.result
        ty = result_type(stated if result is None else result)
        return PrimCall(ty, self.op, operands, attrs and frozen(attrs))

    def _bind(
        self, args: list[object], keywords: dict[str, object]
    ) -> tuple[list[object], dict[str, object], Any]:
        """The operands, the attributes and the stated type."""
        named = {}
        for name, default in self.parameters.items():
            named[name] = (
                keywords.pop(name) if name in keywords else args.pop(0) if args else default
            )
        attrs = {name: keywords.pop(name, default) for name, default in self.attributes.items()}
        keywords.pop("dtype", None)  # Old releases required it, and TVM still accepts it.
        keywords.pop("span", None)
        missing = any(value is _REQUIRED for value in (*named.values(), *attrs.values()))
        if missing or keywords or (args and not self.is_variadic):
            raise IRError("argument-count", f"the arguments do not fit {self!r}")
        stated = named.pop("dtype", None) if "dtype" in named else attrs.pop("ret_ty", None)
        return [*named.values(), *args], attrs, stated


def result_type(written: TypeLike) -> PrimType | PointerType:
    """A type from a dtype, from itself, or from something that has it. "" is void."""
    if isinstance(written, str):
        return scalar_type(written or "void")
    ty = written.ty if isinstance(written, Expr) else written
    return ty if isinstance(ty, PrimType | PointerType) else scalar_type(DataType(ty))


def _pointer(dtype: DTypeLike, scope: str = "global") -> PointerType:
    return PointerType(PrimType(dtype), scope)


def _scope_of(pointer: Expr) -> str:
    return getattr(pointer.ty, "storage_scope", "") or "global"


def _like(position: int) -> Callable[..., Type | None]:
    return lambda *operands: operands[position].ty


def _truth(value: Expr) -> DataType:
    return BOOL.like(value.dtype)


# Conversions of operands


def _number(value: Scalar) -> list[Expr]:
    return [scalars.scalar(value)]


def _rounding(to_integer: Callable[[float], int]) -> Callable[[Scalar], _Prepared]:
    def prepare(value: Scalar) -> _Prepared:
        x = scalars.scalar(value)
        if isinstance(x, FloatImm) and math.isfinite(x.value):
            return FloatImm(x.ty, math.copysign(to_integer(x.value), x.value))
        return [x] if x.dtype.is_float else x

    return prepare


def _absolute(value: Scalar) -> _Prepared:
    x = scalars.scalar(value)
    if isinstance(x, IntImm | FloatImm):
        return scalars.constant(abs(x.value), x.dtype)
    if x.dtype.kind == "int":
        return prim.Select(x >= 0, x, scalars.cast(0, x.dtype) - x)
    return [x] if x.dtype.is_float else x


def _is_nan(value: Scalar) -> _Prepared:
    x = scalars.scalar(value)
    if isinstance(x, FloatImm):
        return scalars.literal(math.isnan(x.value))
    if not x.dtype.is_float:
        return scalars.cast(False, _truth(x))
    return [scalars.cast(x, FLOAT32.like(x.dtype)) if x.dtype.element == "float16" else x]


def _if_then_else(condition: Condition, a: Scalar, b: Scalar) -> _Prepared:
    if isinstance(getattr(a, "ty", None), PointerType):
        return [condition, a, b]
    return scalars.if_then_else(condition, a, b)


def _element(subject: Expr) -> _Prepared:
    return [subject[(0,) * len(subject.shape)] if isinstance(subject, Buffer) else subject]


def _address_type(subject: Expr) -> PointerType:
    if isinstance(subject, BufferLoad):
        return _pointer(subject.buffer.dtype, subject.buffer.scope())
    return PointerType(result_type(subject), "global")


def _annotation(written: TypeLike) -> Expr:
    return written if isinstance(written, Expr) else INTRINSICS["type_annotation"](written)


def _array(
    data: Expr, shape: Expr, strides: Scalar, ndim: Scalar, dtype: str | Expr, offset: Scalar
) -> _Prepared:
    zero = scalars.constant(0, dtype) if isinstance(dtype, str) else dtype
    return [data, shape, strides, ndim, zero, offset]


def _packed(*args: _Operand) -> _Prepared:
    """A packed function takes a buffer as a tensor that is made on the stack."""
    return [as_tensor(arg) if isinstance(arg, Buffer) else arg for arg in args]


def as_tensor(buffer: Buffer) -> Expr:
    shape = INTRINSICS["tvm_stack_make_shape"]
    strides = shape(*buffer.strides) if buffer.strides else 0
    parts = (shape(*buffer.shape), strides, len(buffer.shape), buffer.dtype, buffer.elem_offset)
    return INTRINSICS["tvm_stack_make_array"](buffer.data, *parts)


def _printed(
    data: Expr, dtype: _Operand, is_string: Condition, is_scalar: Condition, *dims: Scalar
) -> _Prepared:
    return [data, dtype, is_string, is_scalar, scalars.cast(dims[0], "uint32"), *dims[1:]]


def _stack_type(kind: Expr, _: Expr) -> PointerType:
    elements = {"shape": "int64", "arg_tcode": "int32"}.get(getattr(kind, "value", ""))
    return _pointer(elements) if elements else OPAQUE_POINTER


_FRAGMENT = "fragment m n k index"
_TILE = "d index ptr stride rows cols transpose_matrix=False mma_M=0 mma_N=0 mma_K=0 operand_role=0"
_PRODUCT = "fragment_d index_d fragment_a index_a fragment_b index_b fragment_c index_c"
_ROWS: list[tuple[Any, ...]] = [
    # Mathematics
    ("acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh", "x", _like(0), _number),
    ("erf exp exp10 exp2 log log10 log1p log2 popcount rsqrt sigmoid sqrt", "x", _like(0), _number),
    ("floor", "x", _like(0), _rounding(math.floor)),
    ("ceil", "x", _like(0), _rounding(math.ceil)),
    ("trunc", "x", _like(0), _rounding(math.trunc)),
    ("round nearbyint", "x", _like(0), _rounding(round)),
    ("fabs", "x", _like(0), _absolute),
    ("isnan", "x", _truth, _is_nan),
    ("clz", "x", "int32", _number),
    ("atan2 copysign hypot ldexp nextafter", "x1 x2", _like(0)),
    ("fmod", "x y", _like(0)),
    ("pow", "x y", _like(0), scalars.matched),
    ("fma", "x y z", _like(0)),
    ("q_multiply_shift", "x y q s", "int32"),
    ("q_multiply_shift_per_axis", "x y ls rs q is_lshift_required is_rshift_required", "int32"),
    ("dp4a", "dtype vec1 vec2 acc=0", None),
    # Conditions and control
    ("if_then_else", "cond t f", _like(1), _if_then_else),
    ("likely tvm_thread_invariant", "cond", _like(0)),
    ("assume", "cond", "bool"),
    ("ignore_loop_partition", "predicate", "bool"),
    ("filter", "var pred", "bool"),
    ("selector", "var pred", _like(0)),
    ("break_loop continue_loop thread_return tvm_throw_last_error", "", "void"),
    ("undef vscale", "", "int32"),
    ("start_profile_intrinsic end_profile_intrinsic", "id", "void"),
    # Vectors
    ("vectorlow vectorhigh", "dtype vec", None),
    ("vectorcombine", "dtype vec1 vec2", None),
    ("get_active_lane_mask", "dtype base limit", None),
    ("masked_load", "dtype buffer *indices_and_mask", None),
    ("masked_store", "buffer value *indices_and_mask", "void"),
    # Memory
    ("reinterpret", "dtype value", None),
    ("type_annotation", "dtype", None),
    ("address_of", "obj", _address_type, _element),
    ("isnullptr", "x", "bool"),
    ("handle_add_byte_offset", "handle offset", "handle"),
    (
        "ptr_byte_offset",
        "data byte_offset ptype",
        lambda data, _, element: PointerType(element.ty, _scope_of(data)),
        lambda data, offset, element: [data, offset, _annotation(element)],
    ),
    (
        "tvm_access_ptr",
        "ptype data offset extent rw_mask",
        lambda element, data, *_: PointerType(element.ty, _scope_of(data)),
        lambda element, *rest: [_annotation(element), *rest],
    ),
    (
        "TVMBackendAllocWorkspace",
        "device_type device_id nbytes dtype_code_hint dtype_bits_hint",
        "handle",
    ),
    ("TVMBackendFreeWorkspace", "device_type device_id ptr", "int32"),
    ("lookup_param", "param_name", "handle"),
    (
        "print_buffer",
        "buffer_var element is_string is_scalar dim_num *shape",
        lambda *a: a[1].value,
        _printed,
    ),
    # Calls
    ("call_extern call_pure_extern", "dtype func_name *args", None),
    ("call_llvm_intrin call_llvm_pure_intrin", "dtype name *args", None),
    (
        "call_packed call_cpacked call_packed_lowered call_cpacked_lowered",
        "*args",
        "int32",
        _packed,
    ),
    ("call_ffi_kernel", '*args launch_params ret_ty="int32"', None),
    ("tvm_stack_alloca", "dtype_str num", _stack_type),
    ("tvm_stack_make_shape", "*args", _pointer("int64")),
    ("tvm_stack_make_array", "data shape strides ndim arr_dtype elem_offset", "handle", _array),
    ("tvm_struct_get", "arr index field dtype", None),
    ("tvm_struct_set", "arr index field value", "int32"),
    ("tvm_tuple", "*value", "void"),
    ("anylist_getitem", "list_handle index", "handle"),
    ("anylist_resetitem", "list_handle index", "int32"),
    (
        "anylist_setitem_call_packed anylist_setitem_call_cpacked",
        "list_handle index func_name *args",
        "int32",
    ),
    # Threads and matrix units
    ("tvm_storage_sync", "storage_scope is_load=False num_blocks=-1", "void"),
    ("tvm_global_barrier_kinit tvm_kernel_replace_point", "", "void"),
    ("tvm_thread_allreduce", "*freduce_args", "void"),
    ("tvm_warp_activemask", "", "uint32"),
    ("tvm_warp_shuffle", "mask value warp_id width warp_size", _like(1)),
    ("tvm_warp_shuffle_up tvm_warp_shuffle_down", "mask value offset width warp_size", _like(1)),
    ("tvm_warp_shuffle_xor", "mask value lane_mask width warp_size", _like(1)),
    ("tvm_fill_fragment", f"{_FRAGMENT} value", "void"),
    ("tvm_load_matrix_sync tvm_store_matrix_sync", f"{_FRAGMENT} buffer_ptr stride layout", "void"),
    ("tvm_mma_sync tvm_bmma_sync", _PRODUCT, "void"),
    ("cooperative_tensor_fill", "d index value rows cols", "void"),
    ("cooperative_tensor_load cooperative_tensor_store", _TILE, "void"),
    (
        "cooperative_tensor_multiply_accumulate",
        "d index_d a index_a b index_b c index_c M N K transpose_a=False transpose_b=False",
        "void",
    ),
    (
        "tensormap_encode_tiled",
        "*args descriptor_dtype rank interleave=0 swizzle=0 l2_promotion=0 oob_fill=0 "
        "force_cu_dtype=-1",
        "int32",
    ),
]
INTRINSICS = {name: Intrinsic(name, *row) for names, *row in _ROWS for name in names.split()}
_PACKED_CALLS = [name for name in INTRINSICS if name.startswith(("call_packed", "call_cpacked"))]
ALIASES = {"abs": "fabs", **{f"tvm_{name}": name for name in _PACKED_CALLS}}


def operator_named(name: str) -> Op:
    """The operator that TVM calls `name`, such as "tirx.exp" or "prim.ceil"."""
    prefix, _, short = name.partition(".")
    return Op(f"tirx.{ALIASES.get(short, short)}" if prefix in ("tir", "tirx", "prim") else name)
