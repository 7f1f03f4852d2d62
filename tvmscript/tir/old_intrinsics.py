"""The intrinsics that stood directly in `T` up to TVM 0.24, and where later releases have them.

Each is one operator under all its names, so a kernel is the same IR in every release's spelling.
They are opaque: no target runs them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.tir.intrinsics import Intrinsic, result_type


class OldIntrinsic(Intrinsic):
    """Its dtype comes first, or by keyword, or not at all, as later releases print it."""

    def __call__(self, *args: object, **keywords: object) -> Expr:
        if "dtype" in self.parameters and not (args and _is_dtype(args[0])):
            keywords.setdefault("dtype", "void")
        if (operator := keywords.pop("operator", None)) is not None:
            args = (*args, operator)
        return super().__call__(*args, **keywords)


def _is_dtype(written: object) -> bool:
    if not isinstance(written, str):
        return False
    try:
        result_type(written)
    except IRError:
        return False
    return True


class Moved(NamedTuple):
    """`names` has its name in `T` for each release that we write and that has it."""

    intrinsic: OldIntrinsic
    names: Mapping[int, str]


def _in(to_26: str | None, from_27: str | None) -> dict[int, str]:
    names = {25: to_26, 26: to_26, 27: from_27}
    return {release: name for release, name in names.items() if name}


def _everywhere(name: str) -> dict[int, str]:
    return _in(name, name)


_PRODUCT = (
    "dtype shape A_layout B_layout A_dtype B_dtype C_dtype multiplicand_a a_index multiplicand_b "
    "b_index accumulator c_index"
)
_STORE = "dtype m n dst_ptr src_ptr src_offset dst_stride"
_COPY = "dtype shared_ptr shared_offset global_ptr global_offset bytes"
_TILE = "d index ptr stride col=8 row=8 transpose_matrix=False"
_ROWS: list[tuple[str, str, str | None, Mapping[int, str]]] = [
    # NVIDIA
    ("mma_fill", "dtype local_size local_ptr offset", None, _everywhere("cuda.mma_fill_legacy")),
    ("mma_store", _STORE, None, _everywhere("cuda.mma_store_legacy")),
    ("ptx_mma", f"{_PRODUCT} saturate *operator", None, _in("ptx.mma.legacy", "ptx_legacy.mma")),
    ("ptx_mma_sp", f"{_PRODUCT} metadata meta_index sparse_selector saturate", None,
        _in("ptx.mma.sp", None)),
    ("ptx_ldmatrix", "dtype trans num type local_ptr local_offset smem_ptr smem_offset", None,
        _in("ptx.ldmatrix_legacy", "ptx_legacy.ldmatrix")),
    ("ptx_cp_async", f"{_COPY} *predicate", None,
        _in("ptx.cp_async.legacy", "s_tir.cp_async_raw.legacy")),
    ("ptx_commit_group", "", "void",
        _in("ptx.cp_async.commit_group", "ptx.cp.async_.commit_group")),
    ("ptx_wait_group", "num=0", "void", _in("ptx.cp_async.wait_group", "ptx.cp.async_.wait_group")),
    ("ptx_ldg32", "reg guard addr local_addr", "void", _in("ptx.ldg32", "s_tir.ldg32")),
    ("ptx_cp_async_bulk", f"{_COPY} barrier_id", None, {}),
    ("ptx_cp_async_barrier ptx_arrive_barrier ptx_wait_barrier", "barrier_id *rest", "void", {}),
    ("ptx_init_barrier_thread_count", "barrier_id thread_count", "void", {}),
    ("ptx_arrive_barrier_expect_tx", "barrier_id byte_count", "void", {}),
    ("create_barriers", "barrier_count", "void", {}),
    # Apple
    ("make_filled_simdgroup_matrix", "d index value col=8 row=8", "void",
        _everywhere("metal.make_filled_simdgroup_matrix")),
    ("simdgroup_load", _TILE, "void", _everywhere("metal.simdgroup_load")),
    ("simdgroup_store", _TILE, "void", _everywhere("metal.simdgroup_store")),
    ("simdgroup_multiply_accumulate", "d index_d a index_a b index_b c index_c", "void",
        _everywhere("metal.simdgroup_multiply_accumulate")),
    # AMD, in the fork that BitBLAS and TileLang carry
    ("tvm_mfma tvm_rdna_wmma", _PRODUCT, None, {}),
    ("tvm_mfma_store tvm_rdna_wmma_store", _STORE, None, {}),
    # What lowering for Hexagon, Adreno and the old runtimes printed
    ("dma_copy dma_wait dma_start_group dma_end_group mem_copy", "*args", "int32", {}),
    ("texture2d_load", "dtype *args", None, {}),
    ("texture2d_store", "*args", "void", {}),
    ("nd_mem_alloc_with_scope tvm_static_handle", "*args", "handle", {}),
    ("tvm_check_return", "expected return_unexpected nested_call", "int32", {}),
    ("tvm_context_id", "", "int32", {}),
]  # fmt: skip
# Later releases have other operators by these names.
_OPERATORS = {"mma_fill": "mma_fill_legacy", "mma_store": "mma_store_legacy"}
OLD = {
    name: Moved(OldIntrinsic(name, signature, result, operator=_OPERATORS.get(name)), later)
    for names, signature, result, later in _ROWS
    for name in names.split()
}
BY_OPERATOR = {moved.intrinsic.op: moved for moved in OLD.values()}
