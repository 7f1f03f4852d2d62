"""Relax under TVM's names."""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes
from tvmscript.builder import BlockBuilder
from tvmscript.ir import (
    AnyType,
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    DataTypeImm,
    DummyGlobalInfo,
    Expr,
    ExternFunc,
    Function,
    FuncType,
    GlobalVar,
    If,
    MatchCast,
    PrimType,
    SeqExpr,
    ShapeExpr,
    ShapeType,
    Span,
    StringImm,
    TensorType,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    Var,
    VarBinding,
    VDevice,
    const,
)
from tvmscript.ir import AnyType as ObjectType
from tvmscript.ir.constructors import extern, get_shape_of, prim_value
from tvmscript.ir.relax import as_expr as convert_to_expr

if TYPE_CHECKING:
    from tvmscript import analysis, transform
    from tvmscript.analysis import mutator as expr_functor
    from tvmscript.analysis.mutator import ExprFunctor, PyExprMutator, PyExprVisitor
    from tvmscript.backend.build import build_relax as build
    from tvmscript.ops.system.calls import (
        call_dps_packed,
        call_pure_packed,
        call_tir,
        call_tir_inplace,
        call_tir_with_grad,
    )
    from tvmscript.relax import distributed, frontend, op
    from tvmscript.runtime import VirtualMachine
    from tvmscript.transform import dpl
    from tvmscript.transform.block_rewrite import DataflowBlockRewrite
    from tvmscript.transform.copying import copy_with_new_vars
    from tvmscript.transform.pipelines import get_default_pipeline, get_pipeline, register_pipeline
else:
    from tvmscript.parser.namespaces import OPERATORS as op

__all__ = [
    "AnyType", "Binding", "BindingBlock", "BlockBuilder", "Call", "Constant", "DataTypeImm",
    "DataflowBlock", "DataflowVar", "DummyGlobalInfo", "Expr", "ExprFunctor", "ExternFunc",
    "FuncType", "Function", "GlobalVar", "If", "MatchCast", "ObjectType", "PrimType",
    "PyExprMutator", "PyExprVisitor", "SeqExpr", "ShapeExpr", "ShapeType", "Span", "StringImm",
    "TensorType", "Tuple", "TupleGetItem", "TupleType", "Type", "VDevice", "Var", "VarBinding",
    "VirtualMachine", "analysis", "build", "call_dps_packed", "call_pure_packed", "call_tir",
    "call_tir_inplace", "call_tir_with_grad", "const", "convert_to_expr", "copy_with_new_vars",
    "distributed", "expr_functor", "extern", "frontend", "get_pipeline", "get_shape_of", "op",
    "prim_value", "transform",
]  # fmt: skip
__all__ += ["DataflowBlockRewrite", "dpl"]
__all__ += ["get_default_pipeline", "register_pipeline"]

__getattr__ = late_attributes(
    __name__,
    {
        "analysis.mutator": "ExprFunctor PyExprMutator PyExprVisitor",
        "backend.build": "build=build_relax",
        "ops.system.calls": (
            "call_dps_packed call_pure_packed call_tir call_tir_inplace call_tir_with_grad"
        ),
        "ir": "BaseFunc DataType Node",
        "ir.constructors": "PackedFuncType make_shape",
        "runtime": "VirtualMachine VMExecutable=Executable",
        "transform.block_rewrite": "DataflowBlockRewrite",
        "transform.copying": "copy_with_new_vars",
        "transform.pipelines": "get_default_pipeline get_pipeline register_pipeline",
    },
)
