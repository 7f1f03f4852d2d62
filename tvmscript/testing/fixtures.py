"""TVM's shorthands for pytest. They need no plugin."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, TypeAlias

import pytest

Fixture: TypeAlias = Callable[..., object]  # pytest does not export the class of its fixtures.
_group_numbers = itertools.count()


def main() -> NoReturn:
    """Run the tests of the calling file, and exit."""
    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def parameter(
    *values: object, ids: Sequence[str] | None = None, by_dict: Mapping[str, object] | None = None
) -> Fixture:
    """`size = parameter(1, 2)` runs each test that takes `size` once for each value."""
    if by_dict is not None:
        if values or ids:
            raise ValueError("give either values or by_dict")
        values, ids = tuple(by_dict.values()), list(by_dict)

    @pytest.fixture(params=values, ids=ids)
    def value(*_: object, request: pytest.FixtureRequest) -> object:  # In a class it gets `self`.
        return request.param

    return value


def parameters(*value_sets: Sequence[object], ids: Sequence[str] | None = None) -> list[Fixture]:
    """`a, b = parameters((1, 2), (3, 4))` makes parameters that vary together."""
    # pytest finds a fixture only by a name in the test's module or class.
    group = f"parameter_group_{next(_group_numbers)}"
    sys._getframe(1).f_locals[group] = parameter(*value_sets, ids=ids)

    def column(index: int) -> Fixture:
        def value(*_: object, **rows: Sequence[object]) -> object:
            return rows[group][index]

        wanted = inspect.Parameter(group, inspect.Parameter.KEYWORD_ONLY)
        instance = inspect.Parameter("_", inspect.Parameter.VAR_POSITIONAL)
        value.__signature__ = inspect.Signature([instance, wanted])  # type: ignore[attr-defined]
        return pytest.fixture(value)

    return [column(index) for index in range(len(value_sets[0]))]


def fixture(
    func: Callable[..., object] | None = None, *, cache_return_value: bool = False
) -> Callable[..., object]:
    """`pytest.fixture`. TVM's `cache_return_value` only saves time, so it is ignored."""
    return pytest.fixture if func is None else pytest.fixture(func)


def skip_if_32bit(reason: str) -> pytest.MarkDecorator:
    return pytest.mark.skipif(sys.maxsize < 1 << 32, reason=reason)


def _skip_if_set(variable: str) -> pytest.MarkDecorator:
    is_set = os.environ.get(variable, "").lower() in ("1", "true", "yes")
    return pytest.mark.skipif(is_set, reason=f"{variable} is set")


slow, skip_if_wheel_test = _skip_if_set("SKIP_SLOW_TESTS"), _skip_if_set("WHEEL_TEST")
