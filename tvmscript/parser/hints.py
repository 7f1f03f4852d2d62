"""What a newcomer most likely meant by a name that is not there."""

from __future__ import annotations

import re
from collections.abc import Collection

from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import Diagnostic, IRError, Suggestion, did_you_mean

# NumPy's and PyTorch's names for operators, where Relax's do not resemble them.
_IN_RELAX = {
    "transpose": "permute_dims", "permute": "permute_dims", "T": "permute_dims", "view": "reshape",
    "cast": "astype", "to": "astype", "dot": "matmul", "mm": "matmul", "bmm": "matmul",
    "cat": "concat", "unsqueeze": "expand_dims", "clamp": "clip", "expand": "broadcast_to",
    "array": "const", "tensor": "const", "gather": "take",
}  # fmt: skip
_COLOUR = r"\[\d[\d;]*m"
_PREFIXED_MARK = r"(?m)^([^\n@]{0,120})@(?:I\.ir_module|R\.function|T\.prim_func)"
_FENCE = r"(?m)^ *```"
_LOG_LINE = r"\s*(?:\[?\d[\d:/.-]{6,}|\[?(?:INFO|DEBUG|WARN\w*|ERROR)\b|\S+:\d+: \w*Warning)"
FOR_PYTHON = "import the file in Python, where the decorators can use it"
_FOR_NAMES = {
    "cls": "start the function with `cls = Module`, giving the name of its class",
    "self": "call a function of the module through its class: Module.name(...)",
}


def for_member(prefix: str, name: str, known: Collection[str]) -> str | None:
    """For `name` in the namespace called `prefix`, whose members are `known`."""
    last = name.rpartition(".")[2]
    candidates = [
        *(each for each in known if each == last or each.endswith(f".{last}")),
        *(each for each in known if each == _IN_RELAX.get(last)),
        *sorted((each for each in known if len(last) > 2 and each.startswith(name)), key=len),
    ]
    if candidates:
        return Suggestion.of(f"did you mean {prefix}.{candidates[0]}?", name, candidates[0])
    return did_you_mean(name, known, f"{prefix}.")


def for_method(name: str, operators: Collection[str]) -> str | None:
    """For `x.name`, where `x` is a tensor."""
    found = (each for each in (_IN_RELAX.get(name), name, f"nn.{name}") if each in operators)
    for each in found:
        return Suggestion.of(f"operators are functions: R.{each}(x, ...)", name, f"R.{each}")
    return None


def for_variable(name: str, known: Collection[str]) -> str | None:
    if name in _FOR_NAMES:
        return _FOR_NAMES[name]
    try:
        return Suggestion.of(f'a dtype is a string: "{DataType(name)}"', name, f'"{name}"')
    except IRError:
        return did_you_mean(name, known)


def for_size(name: str) -> str:
    hint = f'a symbolic size is a string in the signature, "{name}", or `{name} = T.int64()`'
    return Suggestion.of(hint, name, f'"{name}"')


def with_paste_hint(found: Diagnostic) -> Diagnostic:
    """A syntax error, with a hint if the text shows that it was pasted with something else."""
    if found.code != "syntax" or found.hint:
        return found
    text, span = found.span.source.text, found.span
    line = text[span.start - span.column + 1 : span.start + 200].partition("\n")[0]
    if re.search(_COLOUR, line) or re.search(_COLOUR, text[:200]):
        hint = "the text has a terminal's colour codes: print it with script(), not show()"
    elif (mark := re.search(_PREFIXED_MARK, text)) and mark[1].strip() and "#" not in mark[1]:
        hint = f"remove what stands before the code on each line, such as {mark[1]!r}"
    elif line.lstrip().startswith(("```", "~~~")) or re.search(_FENCE, text):
        hint = "this looks like Markdown: keep only the code between its fences"
    elif re.match(_LOG_LINE, line):
        hint = "this looks like a line of a log inside the dump: delete it"
    else:
        return found
    return found._replace(hint=hint)
