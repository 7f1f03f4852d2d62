"""The `entry` modules of TVM's parsers. There an annotation is a proxy for a type. Here it is the
type itself, so each of these makes one, and `isinstance` takes it for the class of that."""

from tvmscript.aliases import late_attributes
from tvmscript.ir.constructors import constructor_of
from tvmscript.ir.core import AnyType, PrimType, TupleType, Type
from tvmscript.ir.types import FuncType, ShapeType, TensorType
from tvmscript.parser import R, T

TypeProxy = Type
AnyProxy = ObjectProxy = AnyType
CallableProxy = constructor_of(FuncType)(R.Callable.make)
PrimProxy = constructor_of(PrimType)(R.Prim)
ShapeProxy = constructor_of(ShapeType)(R.Shape.make)
TensorProxy = constructor_of(TensorType)(R.Tensor.make)
TupleProxy = constructor_of(TupleType)(R.Tuple.make)
BufferProxy, PtrProxy = type(T.Buffer), type(T.Ptr)
Optional, constexpr, jit = T.Optional, T.constexpr, T.jit
Buffer, Ptr, inline, macro, prim_func = T.Buffer, T.Ptr, T.inline, T.macro, T.prim_func

__getattr__ = late_attributes(__name__, {}, otherwise="script:relax")
