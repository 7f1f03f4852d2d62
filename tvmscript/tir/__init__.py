"""TIR: its nodes and functions under TVM's names, and its builder.

The functions of `T` that make expressions, such as `exp` and `floordiv`, are here too.
"""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, BufferType
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.ir.prim import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    BitwiseAnd,
    BitwiseNot,
    BitwiseOr,
    BitwiseXor,
    Broadcast,
    Cast,
    Div,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    Let,
    LShift,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Or,
    PrimExpr,
    Ramp,
    RShift,
    Select,
    Shuffle,
    Sub,
)
from tvmscript.ir.prim import PrimCall as Call
from tvmscript.ir.scalars import all_of as all
from tvmscript.ir.scalars import any_of as any
from tvmscript.ir.scalars import literal as convert
from tvmscript.ir.scalars import power
from tvmscript.ir.tir import (
    AllocBuffer,
    AttrStmt,
    Bind,
    BufferStore,
    CommReducer,
    DeclBuffer,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    IndexMap,
    MatchBufferRegion,
    PrimFunc,
    Reduce,
    Return,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    While,
)
from tvmscript.ir.tir import Bind as LetStmt
from tvmscript.tir.constructors import (
    AssertStmt,
    IterVar,
    const,
    decl_buffer,
    div,
    is_buffer_var,
    stmt_list,
    stmt_seq,
)

if TYPE_CHECKING:
    from tvmscript.analysis import statements as analysis
    from tvmscript.analysis import statements as stmt_functor
    from tvmscript.schedule import Schedule, ScheduleError, TensorIntrin, Trace
    from tvmscript.te import comm_reducer, max, min, sum

__all__ = [
    "Add", "AllocBuffer", "And", "AssertStmt", "AttrStmt", "Bind", "BitwiseAnd", "BitwiseNot",
    "BitwiseOr", "BitwiseXor", "Broadcast", "Buffer", "BufferLoad", "BufferRegion", "BufferStore",
    "BufferType", "Call", "Cast", "CommReducer", "DeclBuffer", "Div", "EQ", "Evaluate", "Expr",
    "FloatImm", "FloorDiv", "FloorMod", "For", "ForKind", "GE", "GT", "IfThenElse", "IndexMap",
    "IntImm", "IterVar", "LE", "LShift", "LT", "Let", "LetStmt", "MatchBufferRegion", "Max", "Min",
    "Mod", "Mul", "NE", "Not", "Or", "PrimExpr", "PrimFunc", "RShift", "Ramp", "Reduce", "Return",
    "SBlock", "SBlockRealize", "Schedule", "ScheduleError", "Select", "SeqStmt", "Shuffle", "Stmt",
    "StringImm", "Sub", "Var", "While", "all", "analysis", "any", "comm_reducer", "const",
    "convert", "decl_buffer", "div", "is_buffer_var", "max", "min", "power", "stmt_functor",
    "stmt_list", "stmt_seq", "sum", "TensorIntrin", "Trace",
]  # fmt: skip

__getattr__ = late_attributes(
    __name__,
    {
        "backend.build": "build=build_tir",
        "ir.core": "ExprOp=Arithmetic",
        "ir.equality": "expr_deep_equal=structural_equal",
        "ir.enumerations": "BufferAccessKind",
        "ir.prim": "BinaryOpExpr=BinaryOp CmpExpr=Comparison LogicalExpr=Logical",
        "tir.constructors": "Break Continue buffer_data buffer_data_pointer_type logaddexp",
        "analysis.statements": "renew_defs",
        "schedule": "Schedule ScheduleError ScheduleState StmtSRef TensorIntrin Trace",
        "te": "comm_reducer max min sum",
        "script:tir": "indexdiv=floordiv indexmod=floormod",
    },
    otherwise="script:tir",
)
