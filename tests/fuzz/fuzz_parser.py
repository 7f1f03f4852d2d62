"""Fuzz the parser, `check` and `upgrade` with atheris (`pip install atheris`).

    python tests/fuzz/fuzz_parser.py SEEDS FINDINGS -max_total_time=1800

SEEDS is a folder of TVMScript files. A text must give IR that round-trips, or a ScriptError.
`check` must agree with the parser, and `upgrade` must give Python that it then leaves alone.
The run goes on past a failure, and FINDINGS gets the shortest text for each kind.
Further arguments are libFuzzer's.
"""

import ast
import re
import resource
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from random import Random

import atheris
from mutations import mutated

with atheris.instrument_imports(include=["tvmscript"], exclude=["tvmscript.grammar"]):
    from tvmscript import ScriptError, tools
    from tvmscript.ir import assert_structural_equal
    from tvmscript.parser import I, R, T, from_source
    from tvmscript.parser.files import opened
    from tvmscript.parser.python_errors import InternalCompilerError
    from tvmscript.tools import checking, refusals, upgrading  # noqa: F401

# For one text. An endless loop reaches the limit of steps in a second, but the text is read several
# times, and the instrumentation slows that.
CPU_SECONDS = 60
MEMORY_BYTES = 4 << 30
ONLY_CHECKED = {"out-of-range", "bound-twice", "not-in-release"}
MARK = re.compile(r"(?m)^[^#\n]*@")


class Overdue(BaseException):
    """Not an Exception, which the parser would wrap."""


def overdue(*_):
    raise Overdue


def origin(error):
    """The kind of an exception, and our innermost function that it came through."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = [each for each in frames if "site-packages" not in each.filename][-1]
    return f"{type(error).__name__}-{Path(frame.filename).name}-{frame.name}"


def roundtrip(definition, text):
    """What only an earlier release can say need only survive in that one's dialect, and what none
    can say in our own."""

    def through(dialect):
        printed = definition.script(show_meta=True, dialect=dialect)
        assert_structural_equal(definition, from_source(printed, filename="<printed>"))

    with suppress(ValueError):
        return through("0.27")
    try:
        through(f"0.{max(opened(text, '<seed>').reading.age.latest, 25)}")
    except ValueError as error:
        if getattr(error, "code", None) != "not-in-release":
            raise
        through(None)


def reading_failure(text):
    """A name for what goes wrong with `text` and its description, or None."""
    try:
        definition = from_source(text)
    except ScriptError as error:
        return checking_failure(text, error.diagnostics[0])
    try:
        roundtrip(definition, text)
    except ValueError as error:
        gist = re.sub(r"<printed>:\S+|\[\d+\]|\d+", "", str(error).partition("\n")[0])
        words = re.findall(r"\w+", gist)
        return "roundtrip-" + "-".join(words[:3] + words[3:][-2:]), str(error)
    return checking_failure(text, None)


def checking_failure(text, refusal):
    document = tools.Document(text)
    report = tools.examine(document) if len(text) % 3 else tools.examine_for(document, "0.27")
    shown = "\n".join(map(str, report.diagnostics))
    codes = {each.code for each in report.diagnostics if each.severity == "error"} - ONLY_CHECKED
    # A text with only macros has nothing to return, and `check` leaves other Python alone.
    has_only_macros = not report.definitions and re.search(r"(?m)^ *@\w+\.(macro|inline)", text)
    if refusal and refusal.code != "no-definition" and not (report.diagnostics or has_only_macros):
        return f"check-misses-{refusal.code}", str(refusal)
    if not refusal and codes and len(MARK.findall(text)) == 1:
        return f"check-invents-{min(codes)}", shown
    return None


def is_python(text):
    try:
        ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def upgrading_failure(text):
    source, target = [None, "0.19", "0.24", "0.25"][len(text) % 4], f"0.{25 + len(text) % 3}"
    done = tools.upgrade(tools.Document(text, dialect=source), target)
    if done.text == text:
        return None
    if is_python(text) and not is_python(done.text):
        return "upgrade-breaks-python", done.text
    again = tools.upgrade(tools.Document(done.text, dialect=source), target)
    return None if again.text == done.text else ("upgrade-changes-again", again.text)


def failure(text):
    try:
        return reading_failure(text) or upgrading_failure(text)
    except InternalCompilerError as error:
        return f"bug-{origin(error.__cause__)}", "".join(traceback.format_exception(error))


def examine(data):
    text = data.decode(errors="replace")
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        found = failure(text)
    except (Exception, Overdue) as error:
        found = f"escaped-{origin(error)}", traceback.format_exc()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    if found:
        path = findings / (re.sub(r"[^\w-]", "_", found[0])[:120] + ".py")
        if not path.exists() or len(data) < path.stat().st_size:
            path.write_bytes(data)
            path.with_suffix(".txt").write_text(found[1], errors="replace")


def mutate(data, max_size, seed):
    random = Random(seed)
    if data and random.random() < 0.03:
        return atheris.Mutate(data, max_size)
    # Seeds come in as the run goes, since reading thousands at the start would take minutes.
    text = data.decode(errors="replace") if random.random() < 0.5 else ""
    text = mutated(random, text or random.choice(seeds), random.choice(seeds), names)
    return text.encode(errors="replace")[:max_size]


if __name__ == "__main__":
    seeds = [path.read_text() for path in sorted(Path(sys.argv[1]).iterdir())]
    names = {n.__name__: [f"{n.__name__}.{name}" for name in dir(n)] for n in (I, R, T)}
    findings = Path(sys.argv[2])
    warnings.simplefilter("ignore")
    findings.mkdir(exist_ok=True)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGVTALRM, overdue)
    options = ["-max_len=16384", "-len_control=0", "-mutate_depth=1", "-rss_limit_mb=0"]
    atheris.Setup([sys.argv[0], *options, *sys.argv[3:]], examine, custom_mutator=mutate)
    atheris.Fuzz()
