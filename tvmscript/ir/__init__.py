"""The IR of Relax and TIR: nodes, types, traversal, equality and hashing."""

from tvmscript.aliases import late_attributes
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, BufferType
from tvmscript.ir.buffer import BufferLoad as TensorLoad
from tvmscript.ir.buffer import BufferRegion as TensorRegion
from tvmscript.ir.constructors import GenericConst, Range, SourceName, Span, is_prim_var, make_node
from tvmscript.ir.core import (
    AnyType,
    BaseFunc,
    Expr,
    GlobalVar,
    Op,
    PointerType,
    PrimType,
    StringImm,
    StringType,
    TupleType,
    Type,
    Var,
)
from tvmscript.ir.data import TensorData
from tvmscript.ir.distributed import DeviceMesh, DTensorType, Placement, PlacementSpec
from tvmscript.ir.dtype import DataType
from tvmscript.ir.equality import assert_structural_equal, first_mismatch, structural_equal
from tvmscript.ir.errors import IRError, ScriptError
from tvmscript.ir.global_infos import DummyGlobalInfo
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Attrs, Node
from tvmscript.ir.node import Attrs as DictAttrs
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.prim import FloatImm, IntImm, PrimExpr
from tvmscript.ir.prim import is_prim as is_prim_expr
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    DataTypeImm,
    ExternFunc,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    VarBinding,
    const,
)
from tvmscript.ir.tir import PrimFunc, Stmt
from tvmscript.ir.types import (
    FuncType,
    GlobalInfo,
    ShapeExpr,
    ShapeType,
    Target,
    TensorType,
    VDevice,
)

__all__ = [
    "AnyType", "Attrs", "BaseFunc", "Binding", "BindingBlock", "Buffer", "BufferLoad",
    "BufferRegion", "BufferType", "Call", "Constant", "DTensorType", "DataType", "DataTypeImm",
    "DataflowBlock", "DataflowVar", "DeviceMesh", "DictAttrs", "DummyGlobalInfo", "Expr",
    "ExternFunc", "FloatImm", "FuncType", "Function", "GenericConst", "GlobalInfo", "GlobalVar",
    "IRError", "IRModule", "If", "IntImm", "MatchCast", "Node", "Omitted", "Op", "Placement",
    "PlacementSpec", "PointerType", "PrimExpr", "PrimFunc", "PrimType", "Range", "ScriptError",
    "SeqExpr", "ShapeExpr", "ShapeType", "SourceName", "Span", "Stmt", "StringImm", "StringType",
    "Target", "TensorData", "TensorLoad", "TensorRegion", "TensorType", "Tuple", "TupleGetItem",
    "TupleType", "Type", "VDevice", "Var", "VarBinding", "assert_structural_equal", "const",
    "first_mismatch", "is_prim_expr", "is_prim_var", "make_node", "structural_equal",
    "structural_hash",
]  # fmt: skip

__getattr__ = late_attributes(
    __name__,
    {
        "ir.constructors": "Array Map",
        "ir.core": "ExprOperand=Arithmetic ExprWithOp=Expr",
        "ir.enumerations": "CallingConv",
        "ir.node": "Object=Node Scriptable=Node",
        "metadata.nodes": "load_json save_json",
        "metadata.reading": "load_weights",
        "transform.op_attributes": "register_op_attr",
    },
)
