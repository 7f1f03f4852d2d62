"""Calls in the vendors' namespaces, such as `T.cuda.warp_sum(x)`. They are opaque.

A call keeps its name, operands and keywords as they are written. We know only the type of its
result and the releases that have it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, Op, StringImm, attribute_map
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import PrimCall
from tvmscript.tir.intrinsics import TypeLike, result_type

NAMESPACES = ("cuda", "metal", "nki", "nvshmem", "ptx", "ptx_legacy", "s_tir", "webgpu")
_Keywords: TypeAlias = Mapping[str, object]
_Result: TypeAlias = "str | Callable[[Sequence[Expr], _Keywords], TypeLike]"


def _given(args: Sequence[Expr], keywords: _Keywords, position: int, name: str) -> Expr:
    if name in keywords:
        return scalars.literal(keywords[name])
    if position >= len(args):
        raise IRError("argument-count", f"the call needs its argument {name}")
    return args[position]


def _like(position: int, name: str) -> _Result:
    return lambda args, keywords: scalars.scalar(_given(args, keywords, position, name))


def _named_by(position: int, name: str) -> _Result:
    def result(args: Sequence[Expr], keywords: _Keywords) -> str:
        if not isinstance(dtype := _given(args, keywords, position, name), StringImm):
            raise IRError("argument-type", f"{name} must name a dtype", argument=name)
        return dtype.value

    return result


def _keyword(name: str, default: str) -> _Result:
    return lambda _, keywords: str(keywords.get(name, default))


def _register(args: Sequence[Expr], keywords: _Keywords) -> str:
    return "int64" if getattr(_given(args, keywords, 0, "bits"), "value", 0) == 64 else "int32"


def _pair(_: Sequence[Expr], keywords: _Keywords) -> str:
    return "void" if keywords.get("dps", True) else str(keywords.get("return_dtype", "uint64"))


def _converted(args: Sequence[Expr], keywords: _Keywords) -> str:
    """PTX holds any float but these two in an unsigned register."""
    to = str(getattr(_given(args, keywords, 0, "dtype"), "value", ""))
    if found := re.fullmatch(r"([su])(8|16|32|64)|f(32|64)", to):
        return f"float{found[3]}" if found[3] else f"{'u' * (found[1] == 'u')}int{found[2]}"
    return "uint32" if re.search("16x2|tf32|m.x4", to) else "uint16"


class Row(NamedTuple):
    result: _Result
    releases: range


_ALL, _TO_26, _FROM_26 = range(25, 28), range(25, 27), range(26, 28)
_25, _26, _27 = range(25, 26), range(26, 27), range(27, 28)
_DESCRIPTORS = (
    "tcgen05.encode_instr_descriptor tcgen05.encode_instr_descriptor_block_scaled "
    "tcgen05.encode_matrix_descriptor wgmma.encode_matrix_descriptor wgmma.noop_barrier"
)
_ROWS: list[tuple[str, str, _Result, range]] = [
    ("cuda", "cluster_sync cta_sync grid_sync warp_sync warpgroup_sync thread_fence nano_sleep "
        "printf float22half2 float8tohalf8 half8tofloat8 runtime_instr_desc timer_init timer_start "
        "timer_end timer_finalize trap_when_assert_failed", "void", _ALL),
    ("cuda", "ballot_sync cvta_generic_to_shared float22bfloat162_rn float_as_uint hmax2 hmin2 "
        "float22bfloat162_rn_from_float2 fp8x4_e4m3_from_float4 get_tmem_addr reduce_add_sync_u32 "
        "reduce_min_sync_u32 smem_addr_from_uint64 __activemask", "uint32", _ALL),
    ("cuda", "bfloat1622float2 clock64 fadd2_rn fmul2_rn make_float2", "uint64", _ALL),
    ("cuda", "bfloat162float float2_x float2_y half2float uint_as_float", "float32", _ALL),
    ("cuda", "ffs_u32 thread_rank", "int32", _ALL),
    ("cuda", "syncthreads_and syncthreads_or", "int64", _ALL),
    ("cuda", "cta_max cta_min cta_reduce cta_sum warp_max warp_min warp_reduce warp_sum",
        _like(0, "value"), _ALL),
    ("cuda", "atomic_add", _like(1, "value"), _ALL),
    ("cuda", "atomic_cas", _like(1, "old_val"), _ALL),
    ("cuda", "__shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync", _like(1, "var"), _ALL),
    ("cuda", "mma_fill mma_store", _named_by(0, "dtype"), _ALL),
    ("cuda", "ldg", _named_by(1, "dtype"), _ALL),
    ("cuda", "func_call", _keyword("return_type", "void"), _ALL),
    ("cuda", "copy_8b copy_16b copy_32b copy_64b copy_128b copy_bytes", "void", _25),
    ("cuda", "sm100_tma_2sm_mbarrier_addr", "uint32", _25),
    ("cuda", "fdividef", "float32", _FROM_26),
    ("cuda", "iket.mark iket.range_end iket.range_pop iket.range_push", "void", _FROM_26),
    ("cuda", "iket.official_event iket.range_start iket.sentinel_token sm100_2sm_leader_smem_addr",
        "uint32", _FROM_26),
    ("cuda", f"mbarrier_wait mbarrier_wait_acquire_cluster wait_until {_DESCRIPTORS}", "void", _27),
    ("cuda", "any_sync", "int32", _27),
    ("cuda", "elect_sync", "uint32", _27),
    ("cuda", "mov_sreg", _register, _27),
    ("metal", "simd_shuffle simd_shuffle_down simd_shuffle_up", _like(0, "var"), _ALL),
    ("webgpu", "subgroup_shuffle subgroup_shuffle_down subgroup_shuffle_up", _like(0, "var"), _ALL),
    ("nki", "activation activation_reduce affine_select identity load matmul memset reciprocal "
        "scalar_tensor_scalar scalar_tensor_tensor store tensor_copy tensorreduce tensorscalar "
        "tensorscalar_reduce tensortensor", "void", _ALL),
    ("nvshmem", "barrier_all fence quiet signal_op wait_until getmem_nbi getmem_nbi.block "
        "getmem_nbi.warp putmem_nbi putmem_nbi.block putmem_nbi.warp putmem_signal_nbi "
        "putmem_signal_nbi.block putmem_signal_nbi.warp", "void", _ALL),
    ("nvshmem", "my_pe n_pes", "int32", _ALL),
    ("s_tir", "cp_async_raw", "void", _27),
    # Up to 0.26 `T.ptx` is a list of functions. These few are instructions of 0.27 too.
    ("ptx", "bar.arrive bar.sync barrier.cluster.arrive barrier.cluster.wait "
        "griddepcontrol.launch_dependents griddepcontrol.wait", "void", _ALL),
    ("ptx", "barrier.sync", "void", _FROM_26),
    ("ptx", "add_f32 add_f64 sub_f32 sub_f64 mul_f32 mul_f64 fma_f32 fma_f64 clc_try_cancel "
        "cp_async cp_async.bulk cp_async.bulk.commit_group cp_async.bulk.s2c "
        "cp_async.bulk.wait_group cp_async.bulk.tensor.s2g cp_async.bulk.tensor.s2g_reduce "
        "cp_async.mbarrier.arrive cp_async_bulk_g2s_cluster cp_async_bulk_g2s_cta "
        "cp_async_bulk_s2g cp_async_bulk_s2s_cluster fence fence.mbarrier_init fence.proxy_async "
        "ld_global_acquire ldmatrix stmatrix mma mbarrier.arrive mbarrier.arrive.expect_tx "
        "mbarrier.init mbarrier.try_wait mbarrier.try_wait_acquire_cluster prefetch_tensormap "
        "red_scalar setmaxnreg st st_bulk tcgen05.alloc tcgen05.commit tcgen05.cp tcgen05.dealloc "
        "tcgen05.fence.after_thread_sync tcgen05.fence.before_thread_sync tcgen05.ld tcgen05.st "
        "tcgen05.mma tcgen05.mma.block_scale tcgen05.mma.sp tcgen05.mma.sp.block_scale "
        "tcgen05.relinquish_alloc_permit tcgen05.shift tcgen05.wait.ld tcgen05.wait.st "
        "wgmma.commit_group wgmma.fence wgmma.mma_async.rs wgmma.mma_async.ss wgmma.wait_group "
        f"{_DESCRIPTORS}", "void", _TO_26),
    ("ptx", "clc_query_cancel elect_sync fns_b32 mbarrier.try_wait_once mbarrier_test_wait_parity",
        "uint32", _TO_26),
    ("ptx", "add_rn_f32_bf16 exp2 max_f32 rcp reduce3_max_f32 reduce3_min_f32", "float32", _TO_26),
    ("ptx", "any_sync", "int32", _TO_26),
    ("ptx", "fetch_register", _register, _TO_26),
    ("ptx", "mapa map_shared_rank", _keyword("return_type", "uint64"), _TO_26),
    ("ptx", "add_f32x2 sub_f32x2 mul_f32x2 fma_f32x2", _pair, _TO_26),
    ("ptx", "atom_scalar", _like(1, "value"), _TO_26),
    ("ptx", "ld ld_acquire ld_volatile", _named_by(1, "return_type"), _TO_26),
    ("ptx", "mbarrier.arrive.cluster_count", "void", _25),
    ("ptx.cp_async.bulk.tensor", "g2c g2c_bar_addr g2c_prefetch g2c_tile_gather4 "
        "g2c_tile_gather4_bar_addr", "void", _25),
    ("ptx.cp_async.bulk.tensor", "g2s_cluster g2s_cta prefetch", "void", _26),
    ("ptx", "cp_async.mbarrier.arrive.noinc mbarrier.arrive.no_complete mbarrier.complete_tx "
        "st_mmio st_relaxed st_release st_volatile", "void", _26),
    ("ptx", "ld_global_nc ld_mmio ld_relaxed", _named_by(1, "return_type"), _26),
    ("ptx", "cvt", _converted, _26),
    # Operands of 0.27's instructions.
    ("ptx", "addr", "handle", _27),
    ("ptx", "pred", "bool", _27),
    ("ptx", "SINK", "void", _27),
]  # fmt: skip
NAMED = {
    f"{prefix}.{name}": Row(result, releases)
    for prefix, names, result, releases in _ROWS
    for name in names.split()
}
# From 0.27, `T.ptx` has PTX's own instructions: one of these, and then any modifiers.
_INSTRUCTIONS = (
    "abs activemask add and_ applypriority atom bar barrier bfe bfi bfind bmsk brev clmad "
    "clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvt_pack cvta discard div dp2a "
    "dp4a elect_sync ex2 fabric fence fma fns getctarank griddepcontrol isspacep ld ldmatrix ldu "
    "lg2 lop3 mad mad24 mapa match max mbarrier min mma mov movmatrix mul mul24 multimem_cp "
    "multimem_ld_reduce multimem_red multimem_red_async multimem_st multimem_st_async neg not_ or_ "
    "popc prefetch prefetchu prmt rcp red red_async redux_sync rem rsqrt sad selp set setmaxnreg "
    "setp shf shfl_sync shl shr sin slct spcompress spdecompress sqrt st st_async st_bulk stmatrix "
    "sub szext tanh tcgen05 tensormap_cp_fenceproxy tensormap_replace testp vote_sync wgmma xor"
)
INSTRUCTIONS = frozenset(f"ptx.{name}" for name in _INSTRUCTIONS.split())
_INSTRUCTION = Row("void", _27)
_SPELLED_OUT = re.compile(r'ptx\["[\w.:]+"\]|(ptx\.\w+)(?:\.\w+)*(?:\.\*)?', re.ASCII)
# 0.27 prints an instruction's modifiers as its last operands, and then a string of such marks.
_MARKS = re.compile(r"(?:(?:pred|keep|[ps]\d+),?)*")
ANY_MODIFIERS = ".*"  # Tells that form from a function of 0.26 with the same name.


def row_of(name: str) -> Row | None:
    """For a name such as "cuda.warp_sum", "ptx.add.f32" or 'ptx["cp.async.wait_all"]'."""
    if name in NAMED:
        return NAMED[name]
    found = _SPELLED_OUT.fullmatch(name)
    return _INSTRUCTION if found and (found[1] is None or found[1] in INSTRUCTIONS) else None


def has_modifier_operands(name: str, args: Sequence[Expr], keywords: _Keywords) -> bool:
    """Whether a call looks like an instruction as 0.27 prints it."""
    strings = [arg.value for arg in args if isinstance(arg, StringImm)]
    if name not in INSTRUCTIONS or keywords or not strings or type(args[-1]) is not StringImm:
        return False
    names_dtype = any(re.match("u?int|b?float", each) for each in strings)
    return not names_dtype and _MARKS.fullmatch(strings[-1]) is not None


def vendor_call(name: str, args: Sequence[object], keywords: _Keywords, release: int) -> PrimCall:
    """`T.<name>(*args, **keywords)` in a text that is read as `release`."""
    operands = [scalars.literal(arg) for arg in args]
    if release > 26 and name in NAMED and has_modifier_operands(name, operands, keywords):
        name += ANY_MODIFIERS
    if (row := row_of(name)) is None:
        raise IRError("not-callable", f"T.{name} cannot be called")
    result = row.result if isinstance(row.result, str) else row.result(operands, keywords)
    return PrimCall(result_type(result), Op(f"tirx.{name}"), operands, attribute_map(keywords))
