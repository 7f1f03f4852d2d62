"""What definitions take from `tvm.tir`, `tvm.te` and `tvm.relax` themselves, beside `T` and `R`."""

from __future__ import annotations

from tvmscript.ir import relax, scalars
from tvmscript.ir.core import ANY, TupleType
from tvmscript.ir.dtype import DataType
from tvmscript.ir.types import ShapeType, TensorType
from tvmscript.parser import tir_scalars  # noqa: F401 (It fills `T`.)
from tvmscript.parser.namespaces import R, T, in_tvm
from tvmscript.tir import constructors
from tvmscript.tir.intrinsics import INTRINSICS

_NODES = (
    "Add Sub Mul Div Mod FloorDiv FloorMod Min Max EQ NE LT LE GT GE And Or Not Cast Select Ramp "
    "Broadcast Shuffle IntImm FloatImm StringImm BufferLoad Var SizeVar"
)
_FUNCTIONS = (
    "abs bitwise_and bitwise_not bitwise_or bitwise_xor call_intrin ceildiv floordiv floormod "
    "infinity isfinite isinf max max_value min min_value reinterpret shift_left shift_right "
    "truncdiv truncmod"
)


_SCALARS = {
    **INTRINSICS,
    **{name: getattr(T, name) for name in _FUNCTIONS.split()},
    "all": scalars.all_of,
    "any": scalars.any_of,
    "const": constructors.const,
    "div": constructors.div,
    "indexdiv": T.floordiv,
    "indexmod": T.floormod,
    "power": T.pow,
}
for _name, _member in _SCALARS.items():
    in_tvm(f"tir.{_name}", f"tirx.{_name}", f"te.{_name}")(_member)
for _package in ("tir", "tirx"):
    for _name in _NODES.split():
        in_tvm(f"{_package}.{_name}", f"{_package}.expr.{_name}")(getattr(T, _name))
    in_tvm(f"{_package}.generic.cast")(T.cast)
in_tvm("runtime.const")(constructors.const)
in_tvm("runtime.convert", "tir.convert", "tirx.convert")(scalars.literal)
in_tvm("DataType", "runtime.DataType")(DataType)
in_tvm("target.Target")(T.target)

for _name in ("call_tir", "call_tir_inplace", "call_dps_packed", "call_pure_packed"):
    in_tvm(f"relax.{_name}")(getattr(R, _name))
in_tvm("relax.PrimValue", "relax.prim_value")(R.prim_value)
in_tvm("relax.StringImm")(R.str)
in_tvm("relax.DataTypeImm")(relax.DataTypeImm)
in_tvm("relax.TensorStructInfo")(TensorType)
in_tvm("relax.ShapeStructInfo")(ShapeType)
in_tvm("relax.TupleStructInfo", "relax.TupleType")(TupleType)
in_tvm("relax.ObjectStructInfo")(lambda: ANY)
