"""What an editor shows of a value."""

from __future__ import annotations

import re
from collections.abc import Sequence
from inspect import Parameter, Signature

from lsprotocol import types

from tvmscript.grammar import syntax
from tvmscript.ir.core import Expr, Type
from tvmscript.ir.errors import harmless
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.names import Binding
from tvmscript.parser.closures import Closure
from tvmscript.parser.definitions import ModuleReference
from tvmscript.parser.members import default_of, documentation, signature_of
from tvmscript.parser.namespaces import Namespace

_LONGEST = 2000


def binding_of(analysis: Analysis, path: Sequence[str], offset: int) -> Binding | None:
    """Where the text binds `x`, `Module.main` or `cls.main`."""
    binding = analysis.names.resolve(path[0], offset)
    if len(path) == 1:
        return binding
    members = members_of(analysis, path[:-1], offset)
    return next((each for each in members if each.name == path[-1]), None)


def members_of(analysis: Analysis, path: Sequence[str], offset: int) -> list[Binding]:
    """The members of the module that `path` names, if it names one."""
    modules = [m for m in analysis.meanings(path, offset) if isinstance(m, ModuleReference)]
    if not modules and len(path) > 1:
        return []
    binding = analysis.names.resolve(modules[0].__name__ if modules else path[0], offset)
    is_class = binding is not None and type(binding.statement) is syntax.ClassDef
    return list(analysis.names.members(binding.statement)) if binding and is_class else []


def definition_at(binding: Binding | None) -> syntax.Definition | None:
    """The `def` or `class` whose own name this is."""
    if binding is None or not isinstance(binding.statement, syntax.Definition):
        return None
    return None if binding.region.function is binding.statement else binding.statement


def written_signature(analysis: Analysis, node: syntax.FunctionDef) -> tuple[list[str], str]:
    """The parameters of a function of the text, and what follows them."""

    def code(part: syntax.Syntax) -> str:
        return " ".join(analysis.code[part.start : part.end].split())

    result = code(node.returns) if node.returns else result_type(analysis, node)
    listed = [code(each) for each in node.parameters or () if each.name != syntax.BROKEN]
    return listed, f" -> {result}" if result else ""


def result_type(analysis: Analysis, node: syntax.FunctionDef) -> Type | None:
    """What a Relax function was inferred to return."""
    return getattr(analysis.observed.functions.get(node.start), "ret_ty", None)


def parameters_of(value: object) -> list[Parameter] | None:
    """Those of one of TVMScript's own functions, without the annotations that describe Python."""
    if not callable(value) or isinstance(value, Expr):
        return None
    try:
        found = signature_of(value).parameters.values()
    except (TypeError, ValueError):  # Some of Python's own functions have none.
        return None
    return [each.replace(annotation=each.empty, default=default_of(each)) for each in found]


def heading(name: str, value: object) -> str | None:
    """One line of code that says what `name` is."""
    if isinstance(value, Expr):
        return f"{name}: {value.ty!r}" if value.ty is not None else None
    if isinstance(value, Namespace):
        return name
    if (parameters := parameters_of(value)) is not None:
        return f"{name}{Signature(parameters)}"
    is_plain = isinstance(value, int | float | str | tuple | list | dict | range | Type | None)
    return f"{name} = {value!r}" if is_plain else None


def explanation(value: object) -> str | None:
    """The documentation of one of TVMScript's own names."""
    is_member = isinstance(value, Namespace) or (
        callable(value) and not isinstance(value, Expr | Closure)
    )
    return documentation(value) if is_member else None


def markup(lines: Sequence[str], prose: str | None = None) -> types.MarkupContent:
    """`lines` may hold the user's text, so the fence is longer than any run of backticks there."""
    code = harmless("\n".join(shortened(line, _LONGEST) for line in lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    parts = [f"{fence}python\n{code}\n{fence}" if code else None, prose]
    return types.MarkupContent(types.MarkupKind.Markdown, "\n\n".join(filter(None, parts)))


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}\u2026"
