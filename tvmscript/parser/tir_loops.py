"""What a `for` in a PrimFunc runs over."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tvmscript.ir import scalars
from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Scalar, Var, attribute_map
from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import MAX_RANK
from tvmscript.parser.frames import Frame, active_builder
from tvmscript.parser.namespaces import in_tir
from tvmscript.parser.tir_types import UNNAMED
from tvmscript.tir.access import between, integer, whole_range
from tvmscript.tir.builder import Builder


class Loop(Frame):
    """Nested loops, one for each of `domains`."""

    def __init__(
        self,
        domains: list[Range],
        kind: ForKind = ForKind.SERIAL,
        thread: str | None = None,
        annotations: Mapping[str, object] | None = None,
        step: Scalar | None = None,
    ) -> None:
        self.domains, self._options = domains, (kind, thread, annotations, step)

    def begin(self) -> Var | list[Var]:
        made = self.open(active_builder())
        return made[0] if len(made) == 1 else made

    def open(self, builder: Builder) -> list[Var]:
        made = []
        for domain in self.domains:
            made.append(Var(UNNAMED, domain.extent.ty))
            builder.open_loop(made[-1], domain, *self._options)
        return made


def _domain(start: Scalar, stop: Scalar | None, dtype: DTypeLike | None = None) -> Range:
    bounds = [integer(bound) for bound in ((start,) if stop is None else (start, stop))]
    if dtype is not None:
        bounds = [scalars.cast(bound, dtype) for bound in bounds]
    return whole_range(bounds[0]) if stop is None else between(*scalars.matched(*bounds))


def _loop_of(kind: ForKind) -> Callable[..., Loop]:
    def loop(
        start: Scalar,
        stop: Scalar | None = None,
        *,
        annotations: Mapping[str, object] | None = None,
        step: Scalar | None = None,
        unroll: bool | int | None = None,
        dtype: DTypeLike | None = None,
    ) -> Loop:
        """From `start` up to `stop`, or from 0 up to `start`. `unroll` is a bool or a count."""
        if unroll is not None:
            hint = {"disable_unroll": True} if unroll is False else {"pragma_unroll": unroll}
            annotations = {**(annotations or {}), **hint}
        if step is not None and getattr(step := integer(step), "value", 1) <= 0:
            raise IRError("bad-step", f"a loop's step is positive, not {step!r}", argument="step")
        return Loop([_domain(start, stop, dtype)], kind, None, attribute_map(annotations), step)

    return loop


serial = in_tir("serial")(_loop_of(ForKind.SERIAL))
in_tir("parallel")(_loop_of(ForKind.PARALLEL))
in_tir("vectorized")(_loop_of(ForKind.VECTORIZED))
in_tir("unroll")(_loop_of(ForKind.UNROLLED))


@in_tir("thread_binding")
def thread_binding(
    start: Scalar,
    stop: Scalar | str | None = None,
    thread: str | None = None,
    *,
    annotations: Mapping[str, object] | None = None,
    step: Scalar | None = None,
) -> Loop:
    """A loop whose iterations are the threads along `thread`, such as "threadIdx.x"."""
    if thread is None and isinstance(stop, str):
        stop, thread = None, stop
    if not isinstance(thread, str) or isinstance(stop, str):
        raise IRError("argument-type", 'T.thread_binding needs a thread, such as "threadIdx.x"')
    annotations = attribute_map(annotations)
    return Loop([_domain(start, stop)], ForKind.THREAD_BINDING, thread, annotations, step)


@in_tir("grid")
def grid(*extents: Scalar | tuple[Scalar, Scalar], dtype: DTypeLike | None = None) -> Loop:
    """Nested serial loops. Each is an extent, or a start and an extent."""
    if len(extents) > MAX_RANK:
        raise IRError("limit", f"a grid has at most {MAX_RANK:,} loops")
    return Loop(
        [
            _domain(each[0], each[0] + each[1], dtype)
            if isinstance(each, tuple | list)
            else _domain(each, None, dtype)
            for each in extents
        ]
    )
