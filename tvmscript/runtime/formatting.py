"""What `R.print` and `R.assert_op` write."""

from __future__ import annotations

from typing import Any

from tvmscript.runtime.tensors import ShapeTuple, Tensor


def _rendered(value: Any) -> str:
    if isinstance(value, ShapeTuple):
        return str(list(value))
    if isinstance(value, tuple):
        return f"({', '.join(map(_rendered, value))}{',' * (len(value) == 1)})"
    return str(value.numpy() if isinstance(value, Tensor) else value)


def formatted(template: str, *values: Any) -> str:
    """`values` in the places of the `{}` in `template`, and any that are left over after it.

    This is not `str.format`, which would let a script reach the attributes of Python's objects.
    """
    first, *pieces = template.split("{}", len(values))
    texts = [_rendered(value) for value in values]
    filled = first + "".join(text + piece for text, piece in zip(texts, pieces))
    return " ".join(filter(None, [filled, *texts[len(pieces) :]]))
