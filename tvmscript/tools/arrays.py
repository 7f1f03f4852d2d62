"""Arrays in .npy, .npz and .safetensors files. Nothing is ever unpickled."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import ml_dtypes  # noqa: F401  Teaches NumPy the narrow floats that safetensors asks it for.
import numpy as np
import safetensors.numpy

from tvmscript.ir.errors import IRError
from tvmscript.runtime.files import replacing

_SUFFIXES = (".npy", ".npz", ".safetensors")


def array_format(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise IRError("unknown-format", f"{path} is not a .npy, .npz or .safetensors file")
    return suffix


def read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of a file, by name. That of a .npy file is named after the file."""
    try:
        if array_format(path) == ".safetensors":
            return safetensors.numpy.load_file(path)
        with open(path, "rb") as file:
            found = np.load(file, allow_pickle=False)
            arrays = {Path(path).stem: found} if isinstance(found, np.ndarray) else dict(found)
    except IRError:
        raise
    except (ValueError, TypeError, EOFError, BadZipFile, safetensors.SafetensorError) as error:
        # NumPy's own message advises to unpickle the file.
        cause = "it is damaged, or holds Python objects" if "pickle" in str(error) else error
        raise IRError("bad-array", f"cannot read {path}: {cause}") from None
    return {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}


def write_arrays(arrays: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the whole file or nothing. A .npy file holds one array."""
    suffix, hint = array_format(path), "write a .safetensors file"
    if suffix == ".npy" and len(arrays) != 1:
        raise IRError("unknown-format", f"a .npy file cannot hold {len(arrays)} arrays", hint)
    arrays = {name: np.asarray(value, order="C") for name, value in arrays.items()}
    for name, array in arrays.items():
        if array.dtype.kind in "OU":
            raise IRError("unknown-format", f"{name} is not numbers, so cannot be saved")
        if suffix != ".safetensors" and array.dtype.type.__module__ != "numpy":
            raise IRError("unknown-format", f"a {suffix} file cannot hold {array.dtype}", hint)
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix == ".npy":
            np.save(file, *arrays.values())
        elif suffix == ".npz":
            np.savez(file, **arrays)  # type: ignore[arg-type]
        else:
            file.write(safetensors.numpy.save(arrays))
