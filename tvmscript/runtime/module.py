"""Libraries of packed functions: those that we export, and any other that follows tvm-ffi."""

from __future__ import annotations

import ctypes
import json
import os
import struct
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NotRequired, TypedDict
from weakref import WeakKeyDictionary

import numpy as np
import tvm_ffi

from tvmscript.aliases import late_attributes
from tvmscript.ir.relax import Constant
from tvmscript.runtime import cuda_driver, threads
from tvmscript.runtime.copies import Parameter, Use
from tvmscript.runtime.executable import Executable, Function
from tvmscript.runtime.packed import PackedFunc, from_packed, to_packed

# An exported library describes itself as JSON: see "The format" in docs/deploying.md.
MANIFEST = "__tvmscript_manifest"
FORMAT = 1
SET_THREADS = "__tvmscript_set_threads"
HOLD = "__tvmscript_hold"

_ELF_64 = b"\x7fELF\x02\x01"
_ELF_SECTION_TABLE = struct.Struct("<40xQ10xHH")  # Where it is, an entry's size, and how many.
_loading = threading.Lock()
_files_seen: dict[str, list[tuple[int, int]]] = {}
_exported: WeakKeyDictionary[Executable, Module] = WeakKeyDictionary()


class Description(TypedDict):
    """A function, as a manifest describes it. The numbers are positions of parameters."""

    kind: str
    parameters: list[str]
    outputs: list[int]
    unchanged: NotRequired[list[int]]


class CompiledFunc(PackedFunc):
    """A function that we compiled. It keeps `hold` alive."""

    __slots__ = ("_hold",)

    def __init__(
        self, handle: tvm_ffi.Function, name: str, description: Description, hold: object = None
    ) -> None:
        uses: dict[int, Use] = dict.fromkeys(description["outputs"], "writes")
        uses |= dict.fromkeys(description.get("unchanged", ()), "reads")
        parameters = [
            Parameter(f"parameter {param} of {name}", uses.get(at, "unknown"))
            for at, param in enumerate(description["parameters"])
        ]
        super().__init__(handle, parameters)
        self._hold = hold

    def normalized(self, args: tuple[object, ...]) -> Iterable[object]:
        return map(_normalized, args)


def _normalized(value: object) -> object:
    """To a compiled function, a constant of the IR is the tensor that it holds."""
    if type(value) is tuple or type(value) is list:
        return [_normalized(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSUMm":
        return object()  # It is no tensor. The function refuses this, and names the parameter.
    return value.value if isinstance(value, Constant) else value


class Module(Executable):
    """A loaded library. `module["f"]` and `module.f` are its functions.

    `names` lists them if we exported it; other libraries cannot be asked for a list.
    """

    def __init__(self, handle: tvm_ffi.Module) -> None:
        self.handle = handle
        self.manifest: dict[str, Any] = {}
        if handle.implements_function(MANIFEST):
            self.manifest = json.loads(handle[MANIFEST]())
            if self.manifest["format"] > FORMAT:
                raise ValueError(
                    f"the library has format {self.manifest['format']}, and this release of "
                    f"tvmscript reads up to format {FORMAT}: upgrade tvmscript"
                )
        # A library is never unloaded, but it frees its cached memory when no handle is left.
        self._hold = handle[HOLD]() if handle.implements_function(HOLD) else None
        super().__init__(sorted(self.manifest.get("functions", ())))

    def load(self, name: str) -> PackedFunc:
        handle = self.handle.get_function(name, query_imports=True)
        if name not in self.names:
            return PackedFunc(handle)
        return CompiledFunc(handle, name, self.manifest["functions"][name], self._hold)

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            if self.implements_function(name):
                self._functions[name] = self.load(name)
            elif not self.names:
                raise KeyError(f"the module has no function {name!r}: no symbol __tvm_ffi_{name}")
        return super().__getitem__(name)

    get_function = __getitem__

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            vars(self)[name] = self[name]
        except KeyError as missing:
            raise AttributeError(*missing.args) from None
        return vars(self)[name]

    def implements_function(self, name: str) -> bool:
        return self.handle.implements_function(name, query_imports=True)

    def import_module(self, other: Executable) -> None:
        """Look for functions in `other` too."""
        self.handle.import_module(as_module(other).handle)

    def export_library(self, path: str | os.PathLike[str], **_: object) -> None:
        raise ValueError("a loaded module is a library already: copy its file")

    def same_as(self, other: object) -> bool:
        return isinstance(other, Module) and self.handle.same_as(other.handle)

    __eq__ = same_as

    def __hash__(self) -> int:
        return hash(self.handle)

    def __tvm_ffi_object__(self) -> tvm_ffi.Module:
        return self.handle


def load_module(path: str | os.PathLike[str], share_symbols: bool = False) -> Module:
    """Load a shared library, which runs its code. It stays loaded until the process ends.

    With `share_symbols`, kernels that load later can call its C functions by `T.call_extern`.
    """
    with open(path, "rb") as file:
        _require_whole(file)
        spelling = _spelling_for(os.path.abspath(path), os.fstat(file.fileno()))
    try:
        # tvm-ffi binds names lazily, so that a missing one would end the process in some call.
        ctypes.CDLL(spelling, os.RTLD_NOW | (os.RTLD_GLOBAL if share_symbols else os.RTLD_LOCAL))
    except OSError as error:
        cause = str(error).removeprefix(f"{spelling}: ")
        if "undefined symbol" in cause:
            hint = "link in what defines it, or load that first with share_symbols=True"
            raise OSError(f"cannot load {path}: {cause}\n  hint: {hint}") from None
        if "ELF" in cause or "too short" in cause or "ET_DYN" in cause:
            raise OSError(f"{path} is not a shared library: {cause}") from None
        raise OSError(f"cannot load {path}: {cause}") from None
    # Not `tvm_ffi.load_module`, which goes by the file's suffix.
    module = Module(tvm_ffi.get_global_func("ffi.Module.load_from_file.so")(spelling, "so"))
    if module.handle.implements_function(SET_THREADS):
        threads.manage(spelling, module.handle[SET_THREADS])
    if module.handle.implements_function(cuda_driver.EMPTY_CACHE):
        cuda_driver.block_caches[spelling] = module.handle[cuda_driver.EMPTY_CACHE]
    return module


def _require_whole(file: BinaryIO) -> None:
    """The system's loader maps a library whatever its size, and crashes on a short one."""
    header = file.read(_ELF_SECTION_TABLE.size)
    if header.startswith(_ELF_64) and len(header) == _ELF_SECTION_TABLE.size:
        start, entry_size, count = _ELF_SECTION_TABLE.unpack(header)
        size, needed = os.fstat(file.fileno()).st_size, start + entry_size * count
        if size < needed:
            raise OSError(f"{file.name} is cut short: it has {size} of {needed} bytes")


def _spelling_for(path: str, status: os.stat_result) -> str:
    """A spelling of `path`, such as "/lib/././a.so", that is unique to the file now there.

    The loader caches libraries by their paths, and would give back one that has been replaced.
    """
    with _loading:
        files = _files_seen.setdefault(path, [])
        if (identity := (status.st_dev, status.st_ino)) not in files:
            files.append(identity)
        folder, name = os.path.split(path)
        return os.path.join(folder, *"." * (files.index(identity) + 1), name)


def as_module(executable: Executable) -> Module:
    """A compiled module as native code can hold it, which is as a library."""
    if isinstance(executable, Module):
        return executable
    if executable not in _exported:
        with tempfile.TemporaryDirectory() as folder:
            executable.export_library(path := Path(folder, "module.so"))
            _exported[executable] = load_module(path)
    return _exported[executable]


to_packed.register(Executable, lambda executable: as_module(executable).handle)
from_packed.register(tvm_ffi.Module, Module)


if not TYPE_CHECKING:  # TVM's module of this name has more of its package's names.
    __getattr__ = late_attributes(
        __name__, {"runtime.executable": "BenchmarkResult=Timing"}, otherwise="runtime"
    )
