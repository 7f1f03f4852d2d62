"""Quantizing for the commands, and measuring what that did to the results."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.runtime.files import PathLike
from tvmscript.tools.array_files import read_arrays
from tvmscript.tools.entry_point import Argument, Entry
from tvmscript.tools.functions import Definition, as_module
from tvmscript.transform.quantize import Quantize


def _arguments(module: IRModule, path: PathLike) -> list[Argument]:
    entry, arrays = Entry(module), read_arrays(path)
    if len(arrays) == len(entry.params) == 1:
        entry.give(None, arrays.popitem()[1])
    else:
        entry.give_all(arrays)
    return entry.arguments(bound=False)


def quantize(mod: Definition, precision: str, calibration: Iterable[PathLike] = ()) -> IRModule:
    """`Quantize`, with a file of arrays for each call to calibrate on. It must change something."""
    module = as_module(mod)
    narrow = Quantize(precision, [_arguments(module, path) for path in calibration])(module)
    if structural_equal(narrow, module):
        message = f"no product, convolution or embedding has a constant weight to make {precision}"
        hint = "it may be narrow already; parameters become constants with --weights"
        raise IRError("nothing-to-quantize", message, hint)
    return narrow


def quantize_entry(entry: Entry, precision: str, calibration: Iterable[PathLike] = ()) -> Entry:
    """`entry` with its weights bound and quantized, and the same inputs."""
    narrow = Entry(quantize(entry.alone(), precision, calibration), entry.name)
    narrow.values = dict(zip(narrow.params, entry.arguments(bound=True)))
    return narrow


def distance(found: object, wanted: object) -> str | None:
    """How far a result is from the one in full precision, if they are tensors."""
    if not (isinstance(found, np.ndarray) and isinstance(wanted, np.ndarray)):
        return None
    if found.shape != wanted.shape:
        return f"the shape was {wanted.shape}"
    if wanted.dtype.kind in "biu":
        return f"{np.count_nonzero(found != wanted):,} of {wanted.size:,} elements differ"
    ours, exact = found.astype(np.float64), wanted.astype(np.float64)
    differs = (ours != exact) & ~(np.isnan(ours) & np.isnan(exact))  # As masks, infinities agree.
    errors, length = abs(ours[differs] - exact[differs]), np.linalg.norm(exact[np.isfinite(exact)])
    relative = np.linalg.norm(errors) / (length or 1)
    return f"relative distance {relative:.3g}, greatest difference {errors.max(initial=0):.3g}"
