"""The steps that a schedule has taken, to print and to take again."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile

from tvmscript import ir
from tvmscript.ir.errors import IRError
from tvmscript.schedule.instruction import (
    Handle,
    Instruction,
    InstructionKind,
    LoopRV,
    SBlockRV,
    plain,
)


def mapped(value: object, change: Callable[[object], object]) -> object:
    """`value` with `change` applied to whatever its lists and dicts hold."""
    if isinstance(value, list | tuple):
        return [mapped(item, change) for item in value]
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    return change(value)


def _handles(values: Sequence[object]) -> Iterator[Handle]:
    for value in values:
        if isinstance(value, SBlockRV | LoopRV):
            yield value
        elif isinstance(value, list | tuple):
            yield from _handles(value)


class Trace:
    """`decisions` are for steps that sample, of which there are none."""

    def __init__(
        self, insts: Sequence[Instruction], decisions: Mapping[Instruction, object]
    ) -> None:
        self.insts, self.decisions = list(insts), dict(decisions)

    def get_decision(self, inst: Instruction) -> object:
        return self.decisions.get(inst)

    def append(self, inst: Instruction, decision: object = None) -> None:
        self.insts.append(inst)
        if decision is not None:
            self.decisions[inst] = decision

    def pop(self) -> Instruction | None:
        return self.insts.pop() if self.insts else None

    def _steps(self, remove_postproc: bool) -> list[Instruction]:
        return [
            *takewhile(lambda i: not remove_postproc or i.kind.name != "EnterPostproc", self.insts)
        ]

    def _names(self) -> dict[Handle, str]:
        outputs = (handle for inst in self.insts for handle in inst.outputs)
        return {h: f"{'l' if isinstance(h, LoopRV) else 'b'}{at}" for at, h in enumerate(outputs)}

    def simplified(self, remove_postproc: bool) -> Trace:
        """Without the queries whose answers no step uses."""
        kept: list[Instruction] = []
        used: set[Handle] = set()
        for inst in reversed(self._steps(remove_postproc)):
            if not inst.kind.is_pure or not used.isdisjoint(inst.outputs):
                kept.append(inst)
                used.update(_handles(inst.inputs))
        return Trace(kept[::-1], {})

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        names = self._names()
        return [inst.as_python(names) for inst in self._steps(remove_postproc)]

    def __repr__(self) -> str:
        head = "# from tvm import s_tir\ndef apply_trace(sch: s_tir.Schedule) -> None:"
        return "\n  ".join([head, *(self.as_python() or ["pass"])])

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        print(self)

    def as_json(self, remove_postproc: bool = False) -> list[list[object]]:
        """Rows of a kind, inputs, attributes and outputs. Among the inputs a bare string is a
        handle's name, so text is quoted; a node is its own JSON."""
        names = self._names()

        def as_attribute(value: object) -> object:
            return ir.save_json(value) if isinstance(value := plain(value), ir.Node) else value

        def as_input(value: object) -> object:
            if isinstance(value, SBlockRV | LoopRV):
                return names[value]
            return (
                json.dumps(value)
                if isinstance(value, str)
                else "None"
                if value is None
                else as_attribute(value)
            )

        rows: list[object] = [
            [
                inst.kind.name,
                mapped(inst.inputs, as_input),
                mapped(inst.attrs, as_attribute),
                mapped(inst.outputs, as_input),
            ]
            for inst in self._steps(remove_postproc)
        ]
        return [rows, []]

    def apply_to_schedule(
        self, sch: object, remove_postproc: bool, decision_provider: object = None
    ) -> None:
        new: dict[object, object] = {}

        def current(value: object) -> object:
            return new[value] if isinstance(value, SBlockRV | LoopRV) else value

        for inst in self._steps(remove_postproc):
            inputs = [mapped(each, current) for each in inst.inputs]
            new.update(_applied(sch, inst.kind, inputs, inst.attrs, inst.outputs))

    @staticmethod
    def apply_json_to_schedule(json_obj: Sequence[Sequence[object]], sch: object) -> None:
        handles: dict[object, object] = {"None": None}

        def as_input(value: object) -> object:
            if not isinstance(value, str):
                return value
            if value.startswith(('"', "{")):
                return json.loads(value) if value[0] == '"' else ir.load_json(value)
            if value not in handles:
                raise IRError("bad-trace", f"no earlier step gives {value!r}")
            return handles[value]

        for row in json_obj[0]:
            match row:
                case [str(name), [*inputs], [*attrs], [*outputs]]:
                    kind = InstructionKind.get(name)
                case _:
                    raise IRError(
                        "bad-trace", f"expected a kind, inputs, attributes and outputs, not {row!r}"
                    )
            has_maps = kind.name in ("TransformLayout", "TransformBlockLayout")
            given = [ir.load_json(a) if has_maps and isinstance(a, str) else a for a in attrs]
            handles.update(
                _applied(sch, kind, [mapped(i, as_input) for i in inputs], given, outputs)
            )


def _applied(
    sch: object,
    kind: InstructionKind,
    inputs: Sequence[object],
    attrs: Sequence[object],
    outputs: Sequence[object],
) -> Iterator[tuple[object, object]]:
    """Take a step, and pair what it gave before with what it gives now."""
    given, named = kind.call(inputs, attrs)
    results = list(_handles([getattr(sch, kind.method)(*given, **named)]))
    if len(results) < len(outputs):
        raise IRError(
            "bad-trace", f"{kind.method} gives {len(results)} results here, not {len(outputs)}"
        )
    return zip(outputs, results)
