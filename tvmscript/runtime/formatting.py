"""The packed functions that lowered modules call, and what `R.print` and `R.assert_op` write."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tvmscript.runtime.tensors import ShapeTuple, Tensor

# The packed functions that compiled code calls to show values, where Python is there to do it.
PRINT, FAIL_ASSERTION = "tvmscript.print", "tvmscript.fail_assertion"
# (condition, message, *values): each raises its exception unless the condition holds.
REQUIRE, REQUIRE_INDEX = "tvmscript.require", "tvmscript.require_index"
REQUIREMENTS = {REQUIRE: ValueError, REQUIRE_INDEX: IndexError}
# The value of a tensor of rank 0, as a shape of one dimension.
READ_EXTENT = "tvmscript.read_extent"


def _rendered(value: object) -> str:
    if isinstance(value, ShapeTuple):
        return str(list(value))
    if isinstance(value, tuple):
        return f"({', '.join(map(_rendered, value))}{',' * (len(value) == 1)})"
    return str(value.numpy() if isinstance(value, Tensor) else value)


def formatted(template: str, *values: object) -> str:
    """`values` in the places of the `{}` in `template`, and any that are left over after it.

    This is not `str.format`, which would let a script reach the attributes of Python's objects.
    """
    first, *pieces = template.split("{}", len(values))
    texts = [_rendered(value) for value in values]
    filled = first + "".join(text + piece for text, piece in zip(texts, pieces))
    return " ".join(filter(None, [filled, *texts[len(pieces) :]]))


def show(template: str, *values: object) -> None:
    print(formatted(template, *values))


def fail_assertion(template: str, *values: object) -> None:
    raise AssertionError(formatted(template, *values) or "assertion failed")


def require(error: type[Exception], condition: bool, template: str, *values: object) -> None:
    if not condition:
        raise error(formatted(template, *values))


def read_extent(count: Tensor) -> ShapeTuple:
    return ShapeTuple([int(count.numpy())])


HANDLERS: dict[str, Callable[..., object]] = {
    PRINT: show,
    FAIL_ASSERTION: fail_assertion,
    READ_EXTENT: read_extent,
}
HANDLERS |= {name: partial(require, error) for name, error in REQUIREMENTS.items()}
