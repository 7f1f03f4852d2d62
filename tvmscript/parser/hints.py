"""What a newcomer most likely meant by a name that is not there."""

from __future__ import annotations

from collections.abc import Collection

from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError, did_you_mean

# NumPy's and PyTorch's names for operators, where Relax's do not resemble them.
_IN_RELAX = {
    "transpose": "permute_dims", "permute": "permute_dims", "T": "permute_dims", "view": "reshape",
    "cast": "astype", "to": "astype", "dot": "matmul", "mm": "matmul", "bmm": "matmul",
    "cat": "concat", "unsqueeze": "expand_dims", "clamp": "clip", "expand": "broadcast_to",
    "array": "const", "tensor": "const", "gather": "take",
}  # fmt: skip
_FOR_NAMES = {
    "cls": "start the function with `cls = Module`, giving the name of its class",
    "self": "call a function of the module through its class: Module.name(...)",
    "print": "use R.print, in a function marked @R.function(pure=False)",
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
        return f"did you mean {prefix}.{candidates[0]}?"
    return did_you_mean(name, known, f"{prefix}.")


def for_method(name: str, operators: Collection[str]) -> str | None:
    """For `x.name`, where `x` is a tensor."""
    found = (each for each in (_IN_RELAX.get(name), name, f"nn.{name}") if each in operators)
    return next((f"operators are functions: R.{each}(x, ...)" for each in found), None)


def for_variable(name: str, known: Collection[str]) -> str | None:
    if name in _FOR_NAMES:
        return _FOR_NAMES[name]
    try:
        return f'a dtype is a string: "{DataType(name)}"'
    except IRError:
        return did_you_mean(name, known)


def for_size(name: str) -> str:
    return f'a symbolic size is a string in the signature, "{name}", or `{name} = T.int64()`'
