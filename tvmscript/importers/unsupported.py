"""Refusing a model with all the operators that it needs and we lack, not just the first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tvmscript.ir.errors import IRError

_MOST_LISTED = 3  # Nodes that are named for each operator.


def unsupported_operators(missing: Mapping[str, Sequence[str]]) -> IRError:
    """`missing` has the labels of each operator's nodes."""
    lines = [f"  {name}: {_listed(labels)}" for name, labels in sorted(missing.items())]
    head = f"the model uses {len(missing)} operator{'s' * (len(missing) > 1)}"
    return IRError("unsupported", "\n".join([f"{head} that cannot be imported:", *lines]))


def _listed(labels: Sequence[str]) -> str:
    rest = len(labels) - _MOST_LISTED
    return ", ".join(labels[:_MOST_LISTED]) + f" and {rest} more" * (rest > 0)
