"""The names of `T` that make expressions, and those that are left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import BufferLoad, Range
from tvmscript.ir.core import Expr, Scalar, StringImm, Var
from tvmscript.parser.namespaces import T, in_tir
from tvmscript.parser.tir_forms import iter_var
from tvmscript.tir import functions, lambdas
from tvmscript.tir.access import between
from tvmscript.tir.intrinsics import ALIASES, INTRINSICS

# These take their operands as they are, where the functions below promote and fold them.
_NODES = (
    "Add Sub Mul Div Mod FloorDiv FloorMod Min Max EQ NE LT LE GT GE And Or Not BitwiseAnd "
    "BitwiseOr BitwiseXor BitwiseNot LShift RShift Cast Select Ramp Broadcast Shuffle IntImm "
    "FloatImm"
)
_OPERATORS = {
    "floordiv": prim.FloorDiv,
    "floormod": prim.FloorMod,
    "truncdiv": prim.Div,
    "truncmod": prim.Mod,
    "bitwise_and": prim.BitwiseAnd,
    "bitwise_or": prim.BitwiseOr,
    "bitwise_xor": prim.BitwiseXor,
    "shift_left": prim.LShift,
    "shift_right": prim.RShift,
}
_FUNCTIONS = "call_intrin ceildiv dp4a infinity isfinite isinf max_value min_value reinterpret"


def _operator(kind: type[prim.BinaryOp], a: Scalar, b: Scalar, dtype: object = None) -> Expr:
    return scalars.binary(kind, a, b)


def _named(name: str, function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    vars(function)["__name__"] = name
    return function


def _reduce(
    combiner: tir.CommReducer,
    src: Sequence[Scalar],
    rdom: Sequence[tir.IterVar],
    condition: Scalar,
    value_index: int,
    init: Sequence[Scalar] | None = None,
) -> Expr:
    return tir.Reduce(combiner, src, rdom, condition, value_index, init or ())


def _axis(
    dom: Range | tuple[Scalar, Scalar] | None, var: Var | str, iter_type: int, thread_tag: str = ""
) -> tir.IterVar:
    return iter_var(var, dom, "DataPar", thread_tag).replace(iter_type=iter_type)


T._members |= {
    **INTRINSICS,
    **{alias: INTRINSICS[name] for alias, name in ALIASES.items()},
    **{name: getattr(prim, name) for name in _NODES.split()},
    **{name: _named(name, partial(_operator, kind)) for name, kind in _OPERATORS.items()},
    **{name: getattr(functions, name) for name in _FUNCTIONS.split()},
    # Of two ints these give an int, which suits a dimension in Relax too.
    "min": _named("min", partial(scalars.minimum)),
    "max": _named("max", partial(scalars.maximum)),
    "bitwise_not": prim.BitwiseNot,
    "broadcast": prim.Broadcast,
    "ramp": prim.Ramp,
    "cast": scalars.cast,
    "BufferLoad": BufferLoad,
    "Call": functions.call,
    "CommReducer": tir.CommReducer,
    "IterVar": _axis,
    "Let": functions.let,
    "Range": between,
    "Reduce": _reduce,
    "StringImm": StringImm,
    "comm_reducer": lambdas.comm_reducer,
    # An intrinsic of LLVM's is kept by name, because its number changes between releases.
    "llvm_lookup_intrinsic_id": lambda name: name,
    "meta_class": lambda cls: cls,
}


@in_tir("index_map")
def index_map(
    mapping: Callable[..., Scalar | Sequence[Scalar]],
    *,
    inverse_index_map: Callable[..., Scalar | Sequence[Scalar]] | tir.IndexMap | None = None,
    index_dtype: str = "int64",
) -> tir.IndexMap:
    """A function from indices to indices, from a lambda."""
    return lambdas.index_map(mapping, None, inverse_index_map, index_dtype=index_dtype)


_TILE_NAMES = (
    "tile ComposeLayout ExecScope Iter Layout R S ScopeIdDef SMEMPool TMEMPool TensorMap "
    "TileLayout alloc_cast_frag alloc_tcgen05_ldst_frag wg_reg_tile cluster cta thread warp "
    "warpgroup wg "
    "cluster_id cta_id cta_id_in_cluster cta_id_in_pair lane_id scope_id thread_id thread_id_in_wg "
    "warp_id warp_id_in_wg warpgroup_id"
)
T._leave_out("belongs to the tile primitives, which tvmscript leaves out", *_TILE_NAMES.split())
T._leave_out(
    "serves TVM's own parser, which tvmscript leaves out; use the other names of T",
    *("builder", "parser", "block_name_suffix_context", "scalar_wrapper"),
    *("CallEffectKind", "DtypeConstructor", "LetAnnotation", "LocalVectorAnnotation"),
    *("register_script_namespace", "buffer_proxy", "frame_scope", "seq_scope", "operation"),
)
T._leave_out("compiles a kernel that is written in another language", "call_kernel")
