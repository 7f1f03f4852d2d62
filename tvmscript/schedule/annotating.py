"""Steps that leave the computation as it is: annotations, and where a buffer is stored."""

from __future__ import annotations

from collections.abc import Mapping

from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr
from tvmscript.schedule import dataflow
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.program import BlockSite, LoopSite, buffer_like, with_block, with_buffers

_ALIGNMENTS = "buffer_dim_align"


def _of(site: BlockSite | LoopSite) -> dict[str, object]:
    return dict((site.block if isinstance(site, BlockSite) else site.stmt).annotations)


def _set(site: BlockSite | LoopSite, annotations: Mapping[str, object]) -> None:
    if isinstance(site, BlockSite):
        site.program.edit((site, with_block(site.stmt, annotations=annotations)))
    else:
        site.program.edit((site, site.stmt.replace(annotations=annotations)))


def _is_data(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_data, value.items() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | Expr)


def annotate(site: BlockSite | LoopSite, key: str, value: object) -> None:
    """As in TVM, a key that is already there keeps its value."""
    if not isinstance(key, str) or not _is_data(value):
        raise refusal(
            "an annotation is a string and a number, a string, or a list or dict of those"
        )
    _set(site, {**_of(site), key: _of(site).get(key, value)})


def unannotate(site: BlockSite | LoopSite, key: str) -> None:
    if key not in _of(site):
        raise refusal(f"{site} has no annotation {key!r}")
    _set(site, {name: value for name, value in _of(site).items() if name != key})


def _own_output(block: BlockSite, index: int) -> tuple[Buffer, BlockSite]:
    buffer = block.region(index, is_write=True).buffer
    if (home := dataflow.owner(block, buffer)) is None:
        raise refusal(f"{buffer.name} is a parameter, so its caller decides how it is stored")
    return buffer, home


def set_scope(block: BlockSite, index: int, scope: str) -> None:
    if block.region(index, is_write=True).buffer.scope() == scope:
        return
    buffer, home = _own_output(block, index)
    new = buffer_like(buffer, f"{buffer.name}_{scope}", buffer.shape, scope)
    block.program.edit((home, with_buffers(home.stmt, {buffer: new})))


def storage_align(block: BlockSite, index: int, axis: int, factor: int, offset: int) -> None:
    """Ask that the stride of `axis` leave the remainder `offset` when divided by `factor`."""
    buffer, _ = _own_output(block, index)
    rank = len(buffer.shape)
    if not -rank <= axis < rank:
        raise refusal(f"{buffer.name} has rank {rank}, so no axis {axis}")
    if factor <= 0:
        raise refusal(f"the factor of an alignment is positive, not {factor}")
    stated = block.block.annotations.get(_ALIGNMENTS, ())
    if not (
        isinstance(stated, tuple) and all(isinstance(e, tuple) and len(e) == 4 for e in stated)
    ):
        raise refusal(f"the {_ALIGNMENTS} of {block} is not a list of four numbers each")
    rows = {(int(each[0]), int(each[1])): each for each in stated}
    rows[index, axis % rank] = index, axis % rank, factor, offset
    _set(block, {**_of(block), _ALIGNMENTS: list(rows.values())})
