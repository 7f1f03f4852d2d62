"""Helpers for users' tests, under TVM's names. Only those that make fixtures need pytest."""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes
from tvmscript.testing import env
from tvmscript.testing.assertions import (
    assert_allclose,
    assert_prim_expr_equal,
    assert_same_results,
    check_bool_expr_is_true,
    generate_random_array,
)
from tvmscript.testing.env import device_enabled, enabled_targets
from tvmscript.testing.gradients import check_numerical_grads

if TYPE_CHECKING:
    from tvmscript.testing.fixtures import (
        fixture,
        main,
        parameter,
        parameters,
        skip_if_32bit,
        skip_if_wheel_test,
        slow,
    )

__all__ = [
    "assert_allclose", "assert_prim_expr_equal", "assert_same_results", "device_enabled",
    "enabled_targets", "env", "fixture", "generate_random_array", "main", "parameter", "parameters",
    "skip_if_32bit",
]  # fmt: skip
__all__ += ["check_bool_expr_is_true", "check_numerical_grads", "skip_if_wheel_test", "slow"]

__getattr__ = late_attributes(
    __name__,
    {"testing.fixtures": "fixture main parameter parameters skip_if_32bit skip_if_wheel_test slow"},
)
