"""A compiled module in this process, and as a file of its own."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tvmscript.backend.c.program import Program
from tvmscript.backend.cpu import processor
from tvmscript.backend.cpu.exporting import ExportedFunction, exports_source, packed_names
from tvmscript.backend.cpu.toolchain import Toolchain, toolchain
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.tir import PrimFunc
from tvmscript.runtime.executable import Executable, Function

if TYPE_CHECKING:
    from tvmscript.runtime.module import Module
from tvmscript.runtime.files import replacing

_CXX_LIBRARY = ["-lc++"] if sys.platform == "darwin" else ["-Wl,--as-needed", "-lstdc++"]


class NativeModule(Executable):
    """`public` has the name in `program` of each function that callers see."""

    device = "cpu"  # Where its tensors are.
    prelude = ""

    def __init__(
        self, program: Program, public: Mapping[str, str], toolchain: Toolchain, cores: int | None
    ) -> None:
        super().__init__(sorted(public))
        limit = f"#define MOST_CORES {cores}\n" if cores else ""
        self._source, self._toolchain = self.prelude + limit + program.source(), toolchain
        self._entries = {name: _entry(program, inner) for name, inner in public.items()}
        self._called = packed_names(program.module) - program.own_functions.keys()
        self._weights = program.weights.block()
        toolchain.build(self._source)
        self._library: Module | None = None

    def inspect_source(self) -> str:
        """The C that was compiled."""
        return self._source

    def load(self, name: str) -> Function:
        from tvmscript.runtime.module import CompiledFunc, load_module  # It loads tvm-ffi.

        if self._library is None:  # Not before, since it may be only for another processor.
            self._require_processor()
            self._library = load_module(self._toolchain.build(self._source)[1])
        entry = self._entries[name]
        handle = self._library.handle["__tvmscript_entry"](entry.number, self._weights)
        return CompiledFunc(handle, name, entry.description())

    def _require_processor(self) -> None:
        present = processor.features(toolchain().macros)
        missing = [
            name for name in processor.features(self._toolchain.macros) if name not in present
        ]
        if missing:
            cause = " ".join([processor.REFUSAL, *missing])
            raise RuntimeError(f"the module {cause}. It can be exported, but not run here")

    def export_library(
        self,
        path: str | os.PathLike[str],
        *,
        addons: Sequence[str | os.PathLike[str]] = (),
        options: Sequence[str] = (),
    ) -> None:
        """Write a shared library, weights included, that runs wherever tvm-ffi is installed.

        `addons` are object files to link in. The module's calls of packed and external functions
        find those that they define. `options` go to the linker, as "-lz" would.
        """
        addons = [addons] if isinstance(addons, str | os.PathLike) else addons
        extras = [Path(addon).resolve(strict=True) for addon in addons]
        Path(path).absolute().parent.resolve(strict=True)  # Or the error would name a scratch file.
        features = processor.features(self._toolchain.macros)
        with tempfile.TemporaryDirectory() as folder, replacing(path) as scratch:
            weights, exports = Path(folder, "weights"), Path(folder, "exports.o")
            self._weights.tofile(weights)
            text = exports_source(self._entries, self._called, features, self.device, weights)
            self._toolchain.compile(text, exports, portable=True)
            objects = [self._toolchain.build(self._source)[0], exports, *extras]
            self._toolchain.link(objects, scratch, [*options, *(_CXX_LIBRARY if extras else ())])


class ExtDevModule(NativeModule):
    """The same kernels, for tensors that an extension's allocator makes."""

    device = "ext_dev"
    prelude = "#define ON_EXT_DEV 1\n"


def _entry(program: Program, name: str) -> ExportedFunction:
    function = program.module[name]
    is_relax = not isinstance(function, PrimFunc)
    written = program.overwrites.parameters[name]
    buffers = {at for at, param in enumerate(function.params) if isinstance(param, Buffer)}
    return ExportedFunction(
        program.entries.index(name),
        tuple(param.name for param in function.params),
        is_relax,
        sorted(written & buffers),
        [at for at in range(len(function.params)) if at not in written],
    )
