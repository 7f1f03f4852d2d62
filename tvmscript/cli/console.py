"""What all commands share: reading their files, writing to a terminal, and ending."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

import click

from tvmscript import tools
from tvmscript.dumps import models
from tvmscript.dumps.models import is_model, load_model, with_companions
from tvmscript.ir.errors import IRError, ScriptError, harmless
from tvmscript.ir.omitted import require_values
from tvmscript.runtime import files as filesystem
from tvmscript.runtime import progress as jobs
from tvmscript.tools.amounts import counted as counted

if TYPE_CHECKING:
    from tvmscript.tools.functions import Definition
FINE, FINDINGS, UNUSABLE, INTERRUPTED = 0, 1, 2, 130
STANDARD_STREAM = "-"
_REDRAW = 0.25  # Seconds.
_STDOUT_IS_TAKEN = "tvmscript.stdout_is_taken"


def _sizes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    pairs = [item.partition("=")[::2] for group in given for item in group.split(",")]
    if not all(size.strip().isdecimal() for _, size in pairs):
        raise click.BadParameter("expected NAME=SIZE, such as n=128")
    return {name.strip(): int(size) for name, size in pairs}


def _calibration(context: click.Context, _: object, paths: tuple[str, ...]) -> tuple[str, ...]:
    if paths and not context.params["precision"]:
        raise click.UsageError("--calibration needs --precision")
    return paths


size_option = click.option(
    "--size", "sizes", multiple=True, metavar="NAME=SIZE", callback=_sizes,
    help="A value for a symbolic dimension.",
)  # fmt: skip
precision_option = click.option(
    "--precision", type=click.Choice(["bfloat16", "int8", "int4"]), is_eager=True,
    help="Quantize the constant weights, which changes the results.",
)  # fmt: skip
calibration_option = click.option(
    "--calibration", multiple=True, metavar="ARRAYS", callback=_calibration,
    help="Typical inputs of one call, which make int8 and int4 more exact.",
)  # fmt: skip
json_option = click.option("--json", "as_json", is_flag=True, help="Write a JSON object per line.")
file_argument = click.argument("file")
files_argument = click.argument("files", nargs=-1, required=True, metavar="FILE...")
name_option = click.option("--name", help="The definition to use, if the file has several.")
dialect_option = click.option(
    "--from", "dialect", metavar="RELEASE", help="The file's release, if its text leaves a doubt."
)
function_option = click.option(
    "-f", "--function", help="The function of the module.  [default: main, or the only one]"
)

_EXPECTED = (ValueError, TypeError, RuntimeError, OSError, MemoryError, ModuleNotFoundError)
_LABEL = re.compile(r"(?m)(?:^|(?<=: ))(error|warning|note)(?:\[[\w-]+\])?(?=:)|(\^+)$|^  (hint):")
_SCRATCH = re.compile(filesystem.SCRATCH_PREFIX)
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan", None: "green"}


def say(
    text: str = "",
    to_stderr: bool = False,
    *,
    fg: str | None = None,
    bold: bool | None = None,
    dim: bool | None = None,
) -> None:
    """Write a line. Whatever a user's file put into it cannot control the terminal."""
    text = harmless(text)
    if fg or bold or dim:
        text = click.style(text, fg, bold=bold, dim=dim)
    click.echo(text, err=to_stderr or _is_stdout_taken(), color=_colour())


def say_diagnostic(text: str, to_stderr: bool = True) -> None:
    coloured = _LABEL.sub(lambda m: click.style(m[0], _COLOURS[m[1]], bold=True), harmless(text))
    click.echo(coloured, err=to_stderr or _is_stdout_taken(), color=_colour())


def _is_stdout_taken() -> bool:
    """Whether `-o` leads to standard output, so that messages must go to standard error."""
    context = click.get_current_context(silent=True)
    return context is not None and _STDOUT_IS_TAKEN in context.meta


def say_json(record: Mapping[str, object]) -> None:
    import json

    click.echo(json.dumps(_plain(record)))


def _plain(value: object) -> object:
    """`value` with its named tuples as dicts. `json` would write them as lists."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _colour() -> bool | None:
    """None leaves it to click, which strips colours from what is piped."""
    return False if os.environ.get("NO_COLOR") else None


def emit(
    text: str, output: str | None = None, language: str = "python", encoding: str = "utf-8"
) -> None:
    """Write a result to the file `output`, or to standard output: highlighted for a terminal,
    and byte for byte for a pipe."""
    if output not in (None, STANDARD_STREAM):
        tools.write_text(output, text, encoding)
    elif sys.stdout.isatty():
        from tvmscript.printer.highlight import show_text

        show_text(harmless("\n".join(text.expandtabs(4).splitlines())), language)
    else:
        click.echo(text.encode(encoding), nl=False)


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Show on a terminal what is being done, how far it has got and for how long."""
    if not sys.stderr.isatty():
        yield
        return
    width, start = max(os.get_terminal_size(2).columns - 1, 20), time.monotonic()
    colour, is_done = _colour(), threading.Event()
    jobs.note("")

    def draw(text: str) -> None:
        line = harmless(text).replace("\n", " ")[:width].ljust(width)
        click.secho(f"{line}\r", err=True, nl=False, dim=True, color=colour)

    def redraw() -> None:
        while not is_done.wait(_REDRAW):
            doing = ": ".join(filter(None, (activity, jobs.detail)))
            draw(f"{doing}... {time.monotonic() - start:.0f} s")

    draw(f"{activity}...")
    (drawing := threading.Thread(target=redraw, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
        drawing.join()
        draw("")


def title(file: str) -> str:
    return "<stdin>" if file == STANDARD_STREAM else file


def open_document(file: str, dialect: str | None = None) -> tools.Document:
    if is_model(file):
        hint = f"`tvmscript convert {file} -o model.py` writes it as TVMScript"
        raise IRError("encoding", f"{file} is a model, not a text", hint)
    if file == STANDARD_STREAM:
        return tools.Document.of_bytes(sys.stdin.buffer.read(), title(file), dialect)
    return tools.Document.read(file, dialect)


@contextmanager
def reading(file: str, dialect: str | None) -> Iterator[tools.Document]:
    """Open `file`, and afterwards show the warnings about what was read from it."""
    with progress(f"reading {file}"):
        document = open_document(file, dialect)
        yield document
    for doubt in document.doubts:
        say_diagnostic(str(doubt))


def read_definition(
    file: str,
    name: str | None,
    dialect: str | None,
    sizes: Mapping[str, int] = {},
    needs_values: bool = True,
) -> Definition:
    """The definition called `name`, or else the last, with `sizes` for symbolic dimensions."""
    if is_model(file):
        with progress(f"importing {file}"):
            return load_model(file, name, sizes)
    with reading(file, dialect) as document:
        definition = document.definition(name)
        if needs_values:
            require_values(definition)
    return tools.with_sizes(definition, sizes) if sizes else definition


def read_definitions(
    file: str, name: str | None, dialect: str | None, sizes: Mapping[str, int] = {}
) -> dict[str, Definition]:
    """The definitions called `name`, or else all."""
    if is_model(file):
        return {models.NAME: read_definition(file, name, dialect, sizes)}
    with reading(file, dialect) as document:
        found = document.definitions(name)
    return {key: tools.with_sizes(each, sizes) for key, each in found.items()} if sizes else found


def divided_sizes(file: str, sizes: dict[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """The sizes to read `file` with, and those to use afterwards. A model's are fixed as it is
    imported, which lets its shape arithmetic fold."""
    return (sizes, {}) if is_model(file) else ({}, sizes)


def claim_output(output: str | None, inputs: Iterable[str], hint: str | None = None) -> None:
    """Before any work is done, refuse an `output` that would replace what the command reads."""
    if output is None or output == STANDARD_STREAM:
        return
    sources: list[str | int] = [*(with_companions(list(inputs)) if os.path.isfile(output) else ())]
    if STANDARD_STREAM in sources:
        with suppress(OSError):  # A replaced stdin may have no descriptor.
            sources.append(sys.stdin.fileno())
    filesystem.check_output(output, sources, hint)
    if filesystem.descriptor_of(output) == 1:
        click.get_current_context().meta[_STDOUT_IS_TAKEN] = True


def for_each(files: Sequence[str], action: Callable[[str], int | None]) -> NoReturn:
    """Go on past a file that fails, and end with the worst status."""
    worst = FINE
    for file in files:
        try:
            worst = max(worst, action(file) or FINE)
        except (click.ClickException, BrokenPipeError):
            raise
        except Exception as error:
            worst = max(worst, report(error, f"{file}: " * (len(files) > 1)))
    sys.exit(worst)


def report(error: Exception, place: str = "") -> int:
    """Say what went wrong, and give the exit status."""
    if os.environ.get("TVMSCRIPT_TRACEBACK"):
        raise error
    if isinstance(error, ScriptError):
        text = error.report
    elif isinstance(error, IRError):
        text = f"{place}error[{error.code}]: {error}"
    elif isinstance(error, OSError) and error.filename:
        text = f"{_SCRATCH.sub('', str(error.filename))}: error: {error.strerror}"
    elif isinstance(error, _EXPECTED):
        text = f"{place}error: {str(error) or 'out of memory'}"
    else:
        hint = "this is a fault in tvmscript; TVMSCRIPT_TRACEBACK=1 shows where"
        text = f"{place}error: {type(error).__name__}: {error}\n  hint: {hint}"
    say_diagnostic(text)
    return UNUSABLE


class Commands(click.Group):
    """Turns whatever a command raises into a message."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            say("\ninterrupted", to_stderr=True)
            sys.exit(INTERRUPTED)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            sys.exit(report(error))
