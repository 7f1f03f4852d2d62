"""Text that is too old to be read, and the messages that say how old it is."""

from __future__ import annotations

import re

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Statement
from tvmscript.grammar.tokens import CODE
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.parser.namespaces import R, T

FIRST_TVMSCRIPT = "the first TVMScript, of TVM 0.7 (2020 to October 2021)"
FLAT_MEMORY = "the flat loads and stores of TVM 0.8 and earlier (to March 2022)"
RELAX_OF_2022 = "the Relax of 2022, before it joined TVM"
OLD_PREFIXES: dict[str, object] = {"tir": T, "relax": R}  # As dumps of 2022 have them.
_TE_SCHEDULES = "the lowering of TE schedules, which ended with TVM 0.19"
_PRINT_AGAIN = "print it again with mod.script(), in TVM 0.9 or later"
# What starts a line of a whole text in another language, its era, and what to do.
_LANGUAGES = [
    (r"@(?:tvm\.)?script\.tir\b(?!\.)", FIRST_TVMSCRIPT,
        "use @T.prim_func, with T.handle for ty.handle and T for tir"),
    (r"(?:@[\w.]+ = )?primfn\(", "TIR's text format of TVM 0.7 to 0.11 (2020 to 2023)",
        _PRINT_AGAIN),
    (r"PrimFunc\(\[[\w, .]*\]\) [a{]|produce [\w.]+ \{|// attr \[",
        "TIR's debugging output, up to TVM 0.11 (2023)", _PRINT_AGAIN),
    (r"def @\w+\(|fn \(%|free_var %", "Relay, which TVM had up to 0.19",
        "import the original model instead: `tvmscript convert model.onnx`"),
]  # fmt: skip


def refusal(construct: str, era: str, instead: str) -> IRError:
    return IRError("too-old", f"{construct} belongs to {era}, and is not read", instead)


def refuse_older_languages(reader: Reader, statements: list[Statement]) -> None:
    """Raise if the text defines nothing of ours, and is in a language that TVM had before."""
    suspects: list[Statement] = []
    for node in statements:
        marks = (node.decorators or ()) if isinstance(node, syntax.Definition) else ()
        if any(syntax.is_mark(syntax.path_of(mark)) for mark in marks):
            return
        if marks or type(node) is syntax.Unreadable:
            suspects.append(node)
    for node in suspects:
        for pattern, era, instead in _LANGUAGES:
            starts = re.compile(rf"(?m)^[ \t]*({pattern})")
            for found in starts.finditer(reader.source.text, node.start, node.end):
                if reader.place_of(found.start(1)) == CODE:
                    message = refusal("this text", era, instead).message
                    span = Span(reader.source, *found.span(1))
                    raise ScriptError([Diagnostic("too-old", message, span, instead)])


T._leave_out(
    f"belongs to {FLAT_MEMORY}; index a buffer instead", "load", "store", code="unsupported"
)
T._leave_out(f"belongs to {FIRST_TVMSCRIPT}; use T.axis.reduce", "reduce_axis", code="unsupported")
T._leave_out(
    f"belongs to {FIRST_TVMSCRIPT}; use T.axis", "scan_axis", "opaque_axis", code="unsupported"
)
T._leave_out(f"belongs to {FIRST_TVMSCRIPT}; use range or T.serial", "range", code="unsupported")
T._leave_out(f"belongs to {_TE_SCHEDULES}", "prefetch", "ProducerLoad", code="unsupported")
R._leave_out(f"belongs to {RELAX_OF_2022}; use R.match_cast", "match_shape", code="unsupported")
