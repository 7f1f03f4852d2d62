"""Checking boxed values against types, unpacking them into C variables, and boxing them again."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.backend.c import arithmetic, source
from tvmscript.backend.c.expressions import ExpressionWriter
from tvmscript.backend.c.kernels import boxed
from tvmscript.backend.c.source import Code, TranslationUnit
from tvmscript.backend.c.values import (
    Boxed,
    Scalar,
    Shape,
    Slot,
    Temporary,
    Tensor,
    TupleValue,
    Value,
    storage_of,
)
from tvmscript.ir import prim
from tvmscript.ir.core import PrimType, StringType, TupleType, Type, Var
from tvmscript.ir.dtype import FLOAT64, INT64, DataType
from tvmscript.ir.types import Dim, FuncType, ShapeType, TensorType, dim_expr


class BoxWriter(ExpressionWriter):
    """In a function that has the array `held`, the label `done` and the weights' tensor `self`."""

    def __init__(self, unit: TranslationUnit) -> None:
        super().__init__(unit, Code(1), "goto done;")
        self.slot_count = 0
        self.scratch_slots: list[Slot] = []  # Those that do not belong to a `Temporary`.
        self._formulas: list[tuple[Dim | str, str, str]] = []
        # What the function's outermost block has computed or checked, which all later code can use.
        self._outermost, self._hoisted = self.code, dict[object, str]()

    def _binary(self, expr: prim.BinaryOp, a: str, b: str) -> str:
        """Each result is computed once, since the same few sizes come up in every binding."""
        key = type(expr), a, b, expr.dtype, self._is_exact
        if self.code is self._outermost and key in self._hoisted:
            return self._hoisted[key]
        return self._remember(key, self.simple(super()._binary(expr, a, b), expr.dtype))

    def _remember(self, key: object, text: str) -> str:
        if self.code is self._outermost and self.code.depth == 1:
            self._hoisted[key] = text
        return text

    def is_repeated(self, check: str) -> bool:
        """Whether a check that is about to be written has been made already."""
        was_made = self.code is self._outermost and check in self._hoisted
        self._remember(check, check)
        return was_made

    def new_slot(self, is_scratch: bool = True) -> Slot:
        slot = Slot(self.slot_count)
        self.slot_count += 1
        if is_scratch:
            self.scratch_slots.append(slot)
        return slot

    def produce(self, function: str, *args: str | int) -> Boxed:
        """Call a function of runtime.h that puts a new reference in its first argument."""
        slot = self.new_slot()
        self.attempt(f"{function}({', '.join(map(str, (slot.address, *args)))})")
        return Boxed(slot.address, (slot,))

    def boxed_array(self, values: list[Value], borrowed: bool = False) -> str:
        """The arguments `values, count` of a packed call."""
        items = [f"*{self.box(value, borrowed).address}" for value in values]
        return f"{source.array('Value', items)}, {len(items)}"

    def literal(self, initializer: str) -> Boxed:
        """A `Value` that owns nothing."""
        return Boxed(f"(&{self.named(initializer, 'Value')})")

    def box(self, value: Value, borrowed: bool = False) -> Boxed:
        """Unless the box is only `borrowed`, a constant is copied so that nobody can change it."""
        if isinstance(value, Boxed):
            return value
        if isinstance(value, Scalar) and value.dtype == "uint64":
            return self.produce("make_unsigned", value.text)
        if isinstance(value, Scalar):
            return self.literal(boxed(value.text, value.dtype))
        if isinstance(value, Shape):
            return self.produce(
                "call_global",
                '"ffi.Shape"',
                self.boxed_array([Scalar(d, INT64) for d in value.dims]),
            )
        if isinstance(value, TupleValue):
            return self.produce("make_tuple", self.boxed_array(value.fields, borrowed))
        origin = value.origin
        if isinstance(origin, Temporary):
            origin.slot = origin.slot or self.new_slot(is_scratch=False)
            return Boxed(origin.slot.address, (origin,))
        if origin is not None:
            return origin
        view = self.produce(
            "make_tensor", *self.description(value.dims, value.dtype), value.data, "self"
        )
        return view if borrowed else self.produce("copy_tensor", view.address)

    @staticmethod
    def description(dims: list[str], dtype: DataType) -> tuple[str, int, str]:
        return source.dl_dtype(dtype), len(dims), source.array("int64_t", dims)

    def match(self, value: Value, ty: Type | None, what: str) -> Value:
        """`value`, checked and unpacked as far as `ty` says. `finish_matching` must follow."""
        if isinstance(ty, TensorType):
            return self.match_tensor(value, ty, what)
        if isinstance(ty, ShapeType):
            if not (isinstance(value, Shape) and ty.ndim in (-1, len(value.dims))):
                value = self.checked(value, "check_shape", ty.ndim, what=what)
                if ty.ndim == -1:
                    return value
                value = Shape(
                    [
                        self.simple(f"dimension_of({value.address}, {at})", INT64)
                        for at in range(ty.ndim)
                    ]
                )
            self.match_dims(value.dims, ty.dims, what)
        elif isinstance(ty, TupleType):
            if not (isinstance(value, TupleValue) and len(value.fields) == len(ty.fields)):
                address, storage = self.checked(value, "check_tuple", len(ty.fields), what=what)
                value = TupleValue(
                    [Boxed(f"field_of({address}, {at})", storage) for at in range(len(ty.fields))]
                )
            pairs = enumerate(zip(value.fields, ty.fields))
            return TupleValue([self.match(*pair, f"field {at} of {what}") for at, pair in pairs])
        elif isinstance(ty, PrimType):
            if not (isinstance(value, Scalar) and value.dtype is ty.dtype):
                return self._match_scalar(value, ty.dtype, what)
        elif isinstance(ty, FuncType | StringType):
            return self.checked(
                value, "check_function" if isinstance(ty, FuncType) else "check_string", what=what
            )
        return value

    def checked(self, value: Value, check: str, *args: str | int, what: str) -> Boxed:
        box = self.box(value)
        self.attempt(f"{check}({', '.join(map(str, (box.address, *args, source.string(what))))})")
        return box

    def _match_scalar(self, value: Value, dtype: DataType, what: str) -> Scalar:
        if dtype.is_float:
            number = f"number_of({self.checked(value, 'check_number', what=what).address})"
            return Scalar(self.simple(arithmetic.cast(number, FLOAT64, dtype), dtype), dtype)
        if dtype == "uint64":
            box = self.checked(value, "check_unsigned", what=what)
            return Scalar(self.simple(f"word_of({box.address}, 0)", dtype), dtype)
        limits = (source.number(end, INT64) for end in dtype.limits)
        box = self.checked(
            value, "check_integer", *limits, source.string(f"fit in {dtype}"), what=what
        )
        return Scalar(self.simple(f"{box.address}->v_int64", dtype), dtype)

    def match_tensor(
        self, value: Value, ty: TensorType, what: str, any_strides: bool = False
    ) -> Value:
        is_unpacked = (
            isinstance(value, Tensor)
            and ty.dtype in (None, value.dtype)
            and ty.ndim in (-1, len(value.dims))
        )
        if not is_unpacked:
            dtype = f"&{source.dl_dtype(ty.dtype)}" if ty.dtype else "0"
            wanted = source.string(f"have the dtype {ty.dtype}")
            value = self.checked(value, "check_tensor", dtype, wanted, ty.ndim, what=what)
            if ty.ndim == -1:
                return value
            sizes = (f"tensor_of({value.address})->shape[{axis}]" for axis in range(ty.ndim))
            dims = [self.simple(size, INT64) for size in sizes]
            if ty.dtype is None:
                self.match_dims(dims, ty.dims, what)
                return value
            value = self._unpacked(self._packed(value, any_strides), dims, ty.dtype)
        assert isinstance(value, Tensor)
        self.match_dims(value.dims, self.dims_of(ty, len(value.dims), what), what)
        if ty.dims is None:
            return value
        return value._replace(
            dims=[
                f"{dim}L" if type(dim) is int else found for dim, found in zip(ty.dims, value.dims)
            ]
        )

    def dims_of(self, ty: TensorType, rank: int, what: str) -> Sequence[Dim | str] | None:
        """The dimensions that `ty` asks for, if it says."""
        return ty.dims

    def _packed(self, box: Boxed, any_strides: bool) -> Boxed:
        spare = self.new_slot()
        form = f"packed_form({box.address}, {spare.address})"
        form = f"is_aligned({box.address}) ? {box.address} : {form}" if any_strides else form
        address = self.named(form, "const Value *")
        self.attempt(f"!{address}")
        return Boxed(address, (*storage_of(box), spare))

    def _unpacked(self, box: Boxed, dims: list[str], dtype: DataType) -> Tensor:
        return Tensor(self.named(f"data_of({box.address})", "void *", "data"), dims, dtype, box)

    def match_dims(
        self,
        found: list[str],
        wanted: Sequence[Dim | str] | None,
        what: str,
        part: str = "dimension",
    ) -> None:
        """A variable that has no value yet takes one. `finish_matching` checks the others."""
        for axis, (size, dim) in enumerate(zip(found, wanted or ())):
            if isinstance(dim, Var) and dim not in self.names:
                self.names[dim] = (
                    size if dim.dtype is INT64 else self.simple(f"({size})", dim.dtype)
                )
                self.facts.bind(dim, 0)
            self._formulas.append((dim, size, f"{part} {axis} of {what}"))

    def finish_matching(self) -> None:
        for dim, size, what in self._formulas:
            wanted = dim if isinstance(dim, str) else self.size(dim_expr(dim))
            if wanted != size and not self.is_repeated(f"{wanted} != {size}"):
                self.fail(
                    "ValueError",
                    f"{what} must be {{}}, not {{}}",
                    wanted,
                    size,
                    when=f"{wanted} != {size}",
                )
        self._formulas.clear()
