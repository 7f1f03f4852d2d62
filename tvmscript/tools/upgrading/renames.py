"""What each release has renamed, moved or dropped."""

from __future__ import annotations

import re
from functools import cache

from tvmscript.tir.old_intrinsics import OLD
from tvmscript.tools.upgrading.sites import member_at


def _moves(old: str, new: str, names: str) -> dict[str, str]:
    return {old + name: new + name for name in names.split()}


_FLOAT8 = {"e4m3_float8": "float8_e4m3fn", "e5m2_float8": "float8_e5m2"}
_PASSES_ON_BLOCKS = """
    CompactBufferAllocation ConvertBlocksToOpaque DecorateDeviceScope DefaultGPUSchedule
    HoistExpression HoistIfThenElse InferFragment InjectDoubleBuffer InjectPTXAsyncCopy
    InjectPTXLDG32 InjectPermutedLayout InjectSoftwarePipeline InjectVirtualThread
    InstrumentBoundCheckers InstrumentProfileIntrinsics LiftThreadBinding LoopPartition
    LowerAsyncDMA LowerAutoCopy LowerCrossThreadReduction LowerInitBlock LowerMatchBuffer
    LowerOpaqueBlock LowerThreadAllreduce LowerVtcmAlloc ManifestSharedMemoryLocalStage
    MergeSharedMemoryAllocations PlanAndUpdateBufferAllocationLocation RemoveStoreUndef
    RemoveWeightLayoutRewriteBlock RenormalizeSplitPattern RewriteUnsafeSelect ThreadSync
    TransformMmaBufferLayout UnifyThreadBinding UseAssumeToReduceBranches VerifyVTCMLimit
"""
_ANALYSES_OF_BLOCKS = """
    OOBChecker assert_pure_function calculate_allocated_bytes detect_buffer_access_lca
    estimate_tir_flops get_vtcm_compaction_passes is_pure_function verify_gpu_code
"""
_TYPES = ("Tensor", "Shape", "Tuple", "Func", "Object")

# By the first release that we write and that has the change: old paths and their new ones. A path
# moves with all that is under it. A member of `I`, `R` or `T` stays in its namespace.
MOVED: dict[int, dict[str, str]] = {
    25: {
        "T.block": "T.sblock",
        "T.block_attr": "T.sblock_attr",
        "T.LetStmt": "T.bind",
        **{
            f"T.{old}{lanes}": f"T.{new}{lanes}"
            for old, new in _FLOAT8.items()
            for lanes in ("", "x2", "x4", "x8", "x16", "x32", "x64")
        },
        **{f"tvm.{at}tir": f"tvm.{at}tirx" for at in ("", "script.", "script.parser.")},
        "tvm.script.ir_builder.tir": "tvm.script.ir_builder.tirx",
        **_moves("tvm.", "tvm.s_tir.", "dlight meta_schedule"),
        **_moves(
            "tvm.tir.",
            "tvm.s_tir.",
            "Schedule ScheduleError ScheduleState StmtSRef schedule tensor_intrin",
        ),
        **_moves("tvm.tir.transform.", "tvm.s_tir.transform.", _PASSES_ON_BLOCKS),
        **_moves("tvm.tir.analysis.", "tvm.s_tir.analysis.", _ANALYSES_OF_BLOCKS),
        **_moves(
            "tvm.contrib.", "tvm.support.", "cc clang emcc ndk nvcc popen_pool rocm tar utils xcode"
        ),
        **_moves("tvm.ir.", "tvm_ffi.", "structural_equal structural_hash"),
        "tvm.tir.Schedule.self.get_block": "tvm.s_tir.Schedule.self.get_sblock",
        "tvm.tir.Block": "tvm.tirx.SBlock",
        "tvm.tir.BlockRealize": "tvm.tirx.SBlockRealize",
        "tvm.tir.schedule.BlockRV": "tvm.s_tir.schedule.SBlockRV",
        "tvm.tir.transform.Simplify": "tvm.tirx.transform.StmtSimplify",
        "tvm.tir.transform.CommonSubexprElimTIR": "tvm.tirx.transform.CommonSubexprElim",
        "tvm.tir.analysis.find_anchor_block": "tvm.s_tir.analysis.find_anchor_sblock",
        "tvm.tir.analysis.get_block_access_region": "tvm.s_tir.analysis.get_sblock_access_region",
        **_moves("tvm.nd.", "tvm.runtime.", "empty from_dlpack"),
        "tvm.nd.array": "tvm.runtime.tensor",
        "tvm.nd.NDArray": "tvm.runtime.Tensor",
        "tvm.runtime.NDArray": "tvm.runtime.Tensor",
        "tvm.register_func": "tvm.register_global_func",
    },
    26: {
        "T.SizeVar": "T.Var",
        "R.emit_with_sinfo": "R.emit_with_ty",
        "R.func_ret_struct_info": "R.func_ret_ty",
        **{f"tvm.relax.{kind}StructInfo": f"tvm.relax.{kind}Type" for kind in _TYPES},
        "tvm.relax.StructInfo": "tvm.relax.Type",
        "tvm.relax.PrimValue": "tvm.relax.prim_value",
        "tvm.tirx.SizeVar": "tvm.tirx.Var",
        "tvm.tirx.PrimExpr": "tvm.tirx.Expr",
        "tvm.tirx.Call": "tvm.ir.Call",
        "tvm.ir.PrimExpr": "tvm.ir.Expr",
        "tvm.te.size_var": "tvm.te.var",
    },
    27: {
        "tvm.arith": "tvm.sym",
        **_moves("tvm.tirx.", "tvm.s_tir.", "MatchBufferRegion SBlock SBlockRealize TensorIntrin"),
        **_moves("tvm.ir.", "tvm.relax.", "DummyGlobalInfo VDevice"),
        "tvm.tirx.StringImm": "tvm.ir.StringImm",
        "tvm.relax.StringImm": "tvm.ir.StringImm",
    },
}
# By the same releases, what has no successor that could simply stand in its place.
DROPPED = {
    25: """
        T.allocate T.allocate_const T.realize T.prefetch T.preflattened_buffer T.store T.load
        tvm.relay tvm.autotvm tvm.auto_scheduler tvm.micro tvm.lower tvm.nd tvm._ffi tvm.TVMError
        tvm.te.create_schedule tvm.tirx.ir_builder tvm.tirx.Allocate tvm.tirx.AllocateConst
        tvm.tirx.BufferRealize tvm.contrib.graph_executor tvm.script.ty
        tvm.testing.CompareBeforeAfter
    """,
    26: "T.ret tvm.relax.PrimStructInfo tvm.relax.struct_info tvm.tirx.ret",
    27: """
        T.StringImm T.ProducerLoad tvm.relax.Constant tvm.relax.DataTypeImm tvm.tirx.stmt_functor
        tvm.tirx.ProducerLoad tvm.tirx.call_tir tvm.tirx.analysis.expr_deep_equal
    """,
}
# Options of passes whose keys did not simply go from "tir." to "tirx.".
_KEYS = {
    **_moves("tir.", "s_tir.", "HoistExpression HoistIfThenElse InjectDoubleBuffer LoopPartition"),
    "tir.Simplify": "tirx.StmtSimplify",
}


def _prefixes(path: str) -> list[str]:
    """The longest first."""
    return [path, *(path[: dot.start()] for dot in reversed(list(re.finditer(r"\.", path))))]


def _step(path: str, table: dict[str, str]) -> str:
    known = next((each for each in _prefixes(path) if each in table), None)
    return table[known] + path[len(known) :] if known else path


@cache
def _intrinsics(target: int) -> dict[str, str]:
    """Every name that a vendor's intrinsic has had, with the one that `target` has."""
    return {
        f"T.{name}": f"T.{each.names[target]}"
        for oldest, each in OLD.items()
        if target in each.names
        for name in (oldest, *each.names.values())
    }


@cache
def moved(path: str, target: int) -> str:
    """Where `target` has what some earlier release had at `path`."""
    tables = [table for release, table in MOVED.items() if release <= target]
    for table in (*tables, _intrinsics(target)):
        if (member := member_at(path := _step(path, table))).startswith(("T", "R")):
            path = path[: len(path) - len(member) + 2] + _step(member, table)[2:]
    return path


@cache
def dropped(path: str, target: int) -> str | None:
    """The start of `path`, a result of `moved`, if `target` has no such thing."""
    gone = {name for since, names in DROPPED.items() if since <= target for name in names.split()}
    gone |= {f"T.{name}" for name in OLD}
    return next((p for p in (*_prefixes(member_at(path)), *_prefixes(path)) if p in gone), None)


def renamed_key(key: str) -> str:
    return _KEYS.get(key) or re.sub(r"^tir\.(?=[\w.]+$)", "tirx.", key)


def renamed_dtype(name: str) -> str:
    return re.sub(
        r"^e(?:4m3|5m2)_float8(?=(?:x(?:\d+|\{.*))?$)", lambda found: _FLOAT8[found[0]], name
    )
