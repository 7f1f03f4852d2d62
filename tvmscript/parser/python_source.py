"""Reading a definition that Python has decorated: its source, and the names that it sees."""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, FunctionType
from typing import TYPE_CHECKING

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.grammar.tokens import end_of_definition
from tvmscript.ir.errors import IRError
from tvmscript.parser.closures import Closure
from tvmscript.parser.dating import release_in_header
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.reading import Reading, parsing
from tvmscript.parser.scope import Scope

if TYPE_CHECKING:
    from tvmscript.parser.definitions import Decorator


def _callers() -> Iterator[FrameType]:
    """The frames of the code that called us, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith(
            ("tvmscript.parser", "tvmscript.ops")
        ):
            yield frame
        frame = frame.f_back


def _lines(file: str, module_globals: dict[str, object]) -> list[str]:
    import linecache

    linecache.checkcache(file)
    return linecache.getlines(file, module_globals)


def in_module_class() -> bool:
    """Whether Python is running the body of a class that `I.ir_module` will then read."""
    frame = next(_callers())
    if "__qualname__" not in frame.f_locals or "__module__" not in frame.f_locals:
        return False
    first = frame.f_code.co_firstlineno - 1
    for line in _lines(frame.f_code.co_filename, frame.f_globals)[first : frame.f_lineno]:
        if line.lstrip().startswith("class "):
            break
        if (
            "ir_module" in line
            or ".rewriter" in line
            or _is_module_decorator(line, frame.f_back or frame)
        ):
            return True
    return False


def _is_module_decorator(line: str, frame: FrameType) -> bool:
    """Whether `line` applies `I.ir_module` under another name."""
    name = line.strip().removeprefix("@").partition("(")[0]
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    return getattr(value, "name", None) == "I.ir_module"


def _class_line(cls: type, lines: list[str], frame: FrameType) -> int:
    """The index of the line that starts `cls`: below its decorator, or above a later call."""
    header = re.compile(rf"\s*class\s+{re.escape(cls.__name__)}\b")
    at = frame.f_lineno - 1
    is_decorator = lines[at].lstrip().startswith("@")
    for index in range(at, len(lines)) if is_decorator else range(at, -1, -1):
        if header.match(lines[index]):
            return index
    raise _no_source(cls)


def _no_source(definition: FunctionType | type) -> IRError:
    hint = "put it in a file or a notebook cell, or pass its text to from_source"
    return IRError("no-source", f"Python does not keep the source of {definition.__name__}", hint)


def _visible_names(definition: FunctionType | type, module_globals: dict[str, object]) -> Scope:
    """An annotation's names are in no closure, so the enclosing functions' frames are asked too."""
    scope = Scope(Scope(None, vars(builtins)), module_globals)
    enclosing = definition.__qualname__.split(".")[:-1]
    frames = [
        f for f in _callers() if f.f_globals is module_globals and f.f_code.co_name in enclosing
    ]
    for frame in reversed(frames):
        scope = Scope(scope, frame.f_locals)
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    scope = Scope(scope)
    for function in (member for member in members if isinstance(member, FunctionType)):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # The cell of the definition's own name is still empty.
                scope[name] = cell.cell_contents
    return scope


def read(definition: object, decorator: Decorator) -> object:
    """What `decorator` makes of a function or a class."""
    if isinstance(definition, FunctionType):
        if in_module_class():
            return definition
        file, module_globals = definition.__code__.co_filename, definition.__globals__
    elif isinstance(definition, type):
        frame = next(_callers())
        file, module_globals = frame.f_code.co_filename, frame.f_globals
    else:
        raise IRError("bad-decorator", f"{decorator.name} marks a definition, not {definition!r}")
    lines = _lines(file, module_globals)
    if not lines:
        raise _no_source(definition)
    first = (
        _class_line(definition, lines, frame)
        if isinstance(definition, type)
        else definition.__code__.co_firstlineno - 1
    )
    text = "".join(lines[first:])
    source = new_source(text[: end_of_definition(text, 0)], file, first + 1)
    reader = Reader(source, folds_calls=True)
    with parsing():
        node = reader.statements()[0]
        if type(node) is syntax.Unreadable:
            raise node.error
        if not isinstance(node, syntax.Definition) or node.name != definition.__name__:
            raise _no_source(definition)
        scope = _visible_names(definition, module_globals)
        reading, release = Reading(reader, trusted=True), release_in_header(lines[0])
        reading.is_dump = release is not None
        reading.date(
            [node], decorator.options.get("dialect") or (f"0.{release}" if release else None)
        )
        made = decorator.read(Evaluator(reading, scope), node, decorator)
    if not isinstance(made, Closure):  # A macro is used later.
        reading.close()
    reading.warn_of_faults(stacklevel=3)
    return made
