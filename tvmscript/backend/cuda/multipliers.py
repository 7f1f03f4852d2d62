"""Two ways for a block to multiply tiles and keep the sums: ordinary cores, and tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tvmscript.backend.cuda.bindings import WARP
from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.tiles import SharedTile
from tvmscript.backend.instructions import Multiply
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.dtype import DataType
from tvmscript.ir.types import Dim
from tvmscript.tir.intrinsics import INTRINSICS

RUN = 4  # Results come in runs of so many neighbouring columns.
_SIDE = 16  # Of the matrices that tensor cores take.


class Tiling(NamedTuple):
    """A block of `threads` computes `rows` by `columns` results, from `depth` terms at a time."""

    rows: int
    columns: int
    depth: int
    threads: int


class Run(NamedTuple):
    """A thread's results for a place in the block's tile, in `sums` from `start` on. `number`
    counts the thread's runs."""

    row: Dim
    column: Dim
    sums: Buffer
    start: Dim
    number: Dim


class Cores:
    """Each thread has a small tile of sums in registers, so each load feeds several products."""

    def __init__(
        self,
        b: GpuBuilder,
        instruction: Multiply,
        tiling: Tiling,
        thread: Dim,
        left: SharedTile,
        right: SharedTile,
    ) -> None:
        self.b, self.tiling, self.left, self.right = b, tiling, left, right
        self.dtype = instruction.accumulator
        each = tiling.rows * tiling.columns // tiling.threads
        self.width = 2 * RUN if each >= 64 else RUN
        self.height, across = each // self.width, tiling.columns // self.width
        self._down = b.index("down", thread // across, tiling.threads // across)
        self._across = b.index("across", thread % across, across)
        self.sums = b.allocate("sums", [each], self.dtype)

    def clear(self) -> None:
        with self.b.unrolled(self.height * self.width) as at:
            self.b.store(self.sums[at], 0)

    @staticmethod
    def _line(thread: Dim, own: Dim, count: int, size: int) -> Dim:
        """A thread's lines lie in runs that are far apart, so a warp's vectors are consecutive."""
        run = min(count, RUN)
        return own // run * (size * run // count) + thread * run + own % run

    def _load(self, tile: SharedTile, thread: Dim, count: int, term: Dim) -> Buffer:
        b, run = self.b, min(count, RUN)
        held = b.allocate("factors", [count], self.dtype)
        for first in range(0, count, run):
            line = self._line(thread, first, count, tile.size)
            b.store_lanes(run, lambda j: (held[first + j], tile[line + j, term]))  # noqa: B023
        return held

    def multiply(self) -> None:
        b = self.b
        with b.unrolled(self.tiling.depth, "term") as term:
            left = self._load(self.left, self._down, self.height, term)
            right = self._load(self.right, self._across, self.width, term)
            with b.unrolled(self.height) as i, b.unrolled(self.width, "j") as j:
                total = self.sums[i * self.width + j]
                b.store(
                    total,
                    prim.intrinsic("fma", self.dtype, left[i], right[j], total)
                    if self.dtype.is_float
                    else total + left[i] * right[j],
                )

    @contextmanager
    def runs(self) -> Iterator[Run]:
        with self.b.unrolled(self.height) as i, self.b.unrolled(self.width // RUN, "j") as j:
            row = self._line(self._down, i, self.height, self.tiling.rows)
            column = self._line(self._across, j * RUN, self.width, self.tiling.columns)
            number = i * (self.width // RUN) + j
            yield Run(row, column, self.sums, number * RUN, number)


class TensorCores:
    """Each warp has fragments of float32 sums, which its threads get through shared memory."""

    def __init__(
        self,
        b: GpuBuilder,
        instruction: Multiply,
        tiling: Tiling,
        thread: Dim,
        left: SharedTile,
        right: SharedTile,
    ) -> None:
        self.b, self.tiling, self.left, self.right = b, tiling, left, right
        warps = tiling.threads // WARP
        down = min(tiling.rows // _SIDE, 2)
        across = warps // down
        self.height, self.width = tiling.rows // _SIDE // down, tiling.columns // _SIDE // across
        self.dtype = instruction.accumulator
        self._shape = instruction.rows, instruction.columns, instruction.depth
        warp, self._lane = b.index("warp", thread // WARP, warps), thread % WARP
        self._top = warp // across * self.height * _SIDE
        self._edge = warp % across * self.width * _SIDE
        self.sums = self._fragments("accumulator", self.height * self.width, _SIDE, self.dtype)
        self._stride = _SIDE  # With padding, the largest tiles would not fit in pairs.
        self._exchange = b.allocate(
            "exchange", [warps * _SIDE * self._stride], self.dtype, "shared"
        )
        self._own = warp * _SIDE * self._stride

    def _fragments(self, use: str, count: int, depth: int, dtype: DataType) -> Expr:
        return self.b.allocate(use, [count, _SIDE, depth], dtype, f"wmma.{use}").data

    def _call(self, name: str, *args: Scalar | str) -> None:
        self.b.emit(tir.Evaluate(INTRINSICS[name](*args)))

    def clear(self) -> None:
        with self.b.unrolled(self.height * self.width) as at:
            self._call(
                "tvm_fill_fragment", self.sums, *self._shape, at, scalars.constant(0, self.dtype)
            )

    def _load(self, use: str, tile: SharedTile, first: Dim, count: int, term: Dim) -> Expr:
        fragments = self._fragments(use, count, self._shape[2], tile.formula.dtype)
        order = "row_major" if tile.has_depth_inside == (use == "matrix_a") else "col_major"
        with self.b.unrolled(count) as at:
            corner = INTRINSICS["address_of"](tile[first + at * _SIDE, term])
            self._call(
                "tvm_load_matrix_sync", fragments, *self._shape, at, corner, tile.stride, order
            )
        return fragments

    def multiply(self) -> None:
        b, depth = self.b, self._shape[2]
        with b.unrolled(self.tiling.depth // depth, "term") as term:
            left = self._load("matrix_a", self.left, self._top, self.height, term * depth)
            right = self._load("matrix_b", self.right, self._edge, self.width, term * depth)
            with b.unrolled(self.height) as i, b.unrolled(self.width, "j") as j:
                at = i * self.width + j
                self._call("tvm_mma_sync", self.sums, at, left, i, right, j, self.sums, at)

    @contextmanager
    def runs(self) -> Iterator[Run]:
        b, in_row = self.b, _SIDE // RUN
        with b.unrolled(self.height) as i, b.unrolled(self.width, "j") as j:
            corner, at = INTRINSICS["address_of"](self._exchange[self._own]), i * self.width + j
            self._call(
                "tvm_store_matrix_sync",
                self.sums,
                *self._shape,
                at,
                corner,
                self._stride,
                "row_major",
            )
            b.barrier("warp")
            with b.unrolled(_SIDE * in_row // WARP, "half") as half:
                row, column = (half * WARP + self._lane) // in_row, self._lane % in_row * RUN
                start = self._own + row * self._stride + column
                yield Run(
                    self._top + i * _SIDE + row,
                    self._edge + j * _SIDE + column,
                    self._exchange,
                    start,
                    at * (_SIDE * in_row // WARP) + half,
                )
            b.barrier("warp")
