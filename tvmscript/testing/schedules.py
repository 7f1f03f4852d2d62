"""`s_tir.schedule.testing`: checks on scheduled functions and their traces."""

from __future__ import annotations

import json
from collections.abc import Sequence

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.ir import IRModule, assert_structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import PrimFunc
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.namespaces import Namespace
from tvmscript.parser.reading import Reading, parsing
from tvmscript.parser.scope import Scope
from tvmscript.schedule.instruction import KINDS
from tvmscript.schedule.schedule import Schedule
from tvmscript.schedule.trace import Trace
from tvmscript.script import tir as T


def assert_structural_equal_ignore_global_symbol(
    func1: PrimFunc, func2: PrimFunc, map_free_vars: bool = False
) -> None:
    left, right = (func.with_attr("global_symbol", "") for func in (func1, func2))
    assert_structural_equal(left, right, map_free_vars)


def _replay(text: str, sch: Schedule) -> None:
    """A trace may come from a file, so the parser's evaluator reads it: it sees only `T` and the
    steps of `sch`."""
    steps = Namespace("sch", shared={k.method: getattr(sch, k.method) for k in KINDS.values()})
    reader = Reader(new_source(text, "<trace>"))
    evaluator = Evaluator(Reading(reader), Scope(names={"sch": steps, "T": T}))
    with parsing():
        for statement in reader.statements():
            if isinstance(statement, syntax.Assign):
                evaluator.run_assignment(statement, evaluator.define)
            elif isinstance(statement, syntax.ExpressionStatement):
                evaluator.evaluate(statement.value)
            else:
                raise evaluator.error(statement, "bad-trace", "this is not a step of a schedule")


def verify_trace_roundtrip(
    sch: Schedule,
    mod: PrimFunc | IRModule,
    *,
    debug_mask: str | int = "all",
    text_format: str | Sequence[str] = ("python", "json"),
) -> Schedule:
    """Write the trace of `sch` in each format, take its steps on `mod`, and assert that the result
    and its trace are the same. Returns the last new schedule."""
    replayed = sch
    for each in [text_format] if isinstance(text_format, str) else text_format:
        replayed = Schedule(mod, debug_mask=debug_mask)
        if each == "json":
            Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), replayed)
        elif each == "python":
            _replay("\n".join(sch.trace.as_python()), replayed)
        else:
            raise IRError("bad-argument", f'text_format is "python" or "json", not {each!r}')
        assert_structural_equal(replayed.mod, sch.mod)
        assert replayed.trace.as_python() == sch.trace.as_python()
    return replayed
