"""What export assumed of the free axes. At other sizes the model's Python might have taken another
branch, so the module refuses them, as PyTorch's own does."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram

from tvmscript.importers.checks import check
from tvmscript.importers.torch.symbols import Symbols, dim_of
from tvmscript.ir.core import Expr, Var

_PYTORCH = Path(torch.__file__).parent


def assumptions(program: ExportedProgram) -> Iterator[sympy.Basic]:
    for size, bounds in program.range_constraints.items():
        if size.is_Symbol and bounds.is_int:
            # Export traces as if a size were at least 2, and lets it be less.
            yield from [size >= bounds.lower] if bounds.lower > 2 else []
            yield from [size <= bounds.upper] if bounds.upper.is_Integer else []
    mode = detect_fake_mode([n.meta.get("val") for n in program.graph.find_nodes(op="placeholder")])
    for guard in mode.shape_env.guards if mode and mode.shape_env else ():
        # PyTorch's own are about strides, or about shapes that our operators check.
        place = getattr(guard.sloc.framework_loc, "filename", None)
        if place and not Path(place).is_relative_to(_PYTORCH):
            yield guard.expr


def check_all(conditions: list[sympy.Basic], symbols: Symbols) -> None:
    for condition in dict.fromkeys(conditions):
        if isinstance(test := dim_of(condition, symbols), Expr):
            check(test, "size_is_as_exported")


def bounds_attributes(program: ExportedProgram, symbols: Symbols) -> dict[str, object]:
    """The ranges of the free axes, as TVM has them for planning memory."""
    lower, upper = {}, {}
    for symbol, bounds in program.range_constraints.items():
        if isinstance(var := symbols.get(symbol), Var) and bounds.upper.is_Integer:
            lower[var.name], upper[var.name] = int(bounds.lower), int(bounds.upper)
    return {"tir_var_lower_bound": lower, "tir_var_upper_bound": upper} if upper else {}
