"""Arrays in .npy, .npz and .safetensors files. Nothing is ever unpickled."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import safetensors.numpy

from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.metadata.weights_format import DTYPES
from tvmscript.runtime.files import is_stream, replacing

_SUFFIXES = (".npy", ".npz", ".safetensors")
# What safetensors calls each dtype. Its own reader for NumPy knows none of the 8-bit floats.
_DTYPES = {code: dtype for dtype, code in DTYPES.items()} | {
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip


def array_format(path: str | os.PathLike[str]) -> str:
    """The suffix of the format. A pipe or a device without one takes safetensors."""
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        if is_stream(path):
            return ".safetensors"
        raise IRError("unknown-format", f"{path} is not a .npy, .npz or .safetensors file")
    return suffix


def read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of a file, by name. The one array of a .npy file takes the file's name."""
    try:
        if array_format(path) == ".safetensors":
            stored = sorted(safetensors.deserialize(Path(path).read_bytes()))
            return {name: _array(name, **fields) for name, fields in stored}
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


def _array(name: str, dtype: str, shape: list[int], data: bytearray) -> np.ndarray:
    if dtype not in _DTYPES:
        raise ValueError(f"{name} has the dtype {dtype}, which no parameter can have")
    return np.frombuffer(data, DataType(_DTYPES[dtype]).numpy()).reshape(shape)


def write_arrays(values: Mapping[str, object], path: str | os.PathLike[str]) -> None:
    """Write the whole file or nothing. A .npy file holds one array."""
    suffix, hint = array_format(path), "write a .safetensors file"
    if suffix == ".npy" and len(values) != 1:
        raise IRError("unknown-format", f"a .npy file cannot hold {len(values)} arrays", hint)
    arrays = {name: np.asarray(value, order="C") for name, value in values.items()}
    for name, array in arrays.items():
        if array.dtype.kind in "OU":
            raise IRError("unknown-format", f"{name} is not numbers, so cannot be saved")
        if array.dtype.name not in _DTYPES.values():
            message = f"no format of arrays holds {array.dtype}, which {name} is"
            raise IRError("unknown-format", message, "cast it to a wider dtype")
        if suffix != ".safetensors" and array.dtype.type.__module__ != "numpy":
            raise IRError("unknown-format", f"a {suffix} file cannot hold {array.dtype}", hint)
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
        elif suffix == ".npz":
            # `np.savez` would take an array called "file" or "allow_pickle" for its own option.
            with ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
        else:
            file.write(safetensors.numpy.save(arrays))
