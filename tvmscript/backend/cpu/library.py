"""A compiled module in this process, and as a file of its own."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tvmscript.backend.cpu import processor
from tvmscript.backend.cpu.artifacts import Artifact
from tvmscript.backend.cpu.builds import Build
from tvmscript.backend.cpu.exporting import exports_source
from tvmscript.backend.cpu.toolchain import toolchain
from tvmscript.runtime.executable import Executable, Function

if TYPE_CHECKING:
    from tvmscript.runtime.module import Module
from tvmscript.runtime.files import replacing
from tvmscript.runtime.resources import return_free_memory

_CXX_LIBRARY = ["-lc++"] if sys.platform == "darwin" else ["-Wl,--as-needed", "-lstdc++"]
_LARGE = 1 << 20


class NativeModule(Executable):
    """What `build`, which may have started on the artifact's files, makes of it."""

    device = "cpu"  # Where its tensors are.

    def __init__(self, artifact: Artifact, build: Build) -> None:
        super().__init__(sorted(artifact.entries))
        self._artifact, self._toolchain = artifact, build.toolchain
        self._files = artifact.sources.files()
        build.library(self._files)
        self._library: Module | None = None

    def inspect_source(self) -> str:
        """The C that was compiled, as one file."""
        return self._artifact.sources.whole()

    def load(self, name: str) -> Function:
        from tvmscript.runtime.module import CompiledFunc, load_module  # It loads tvm-ffi.

        if self._library is None:  # Not before, since it may be only for another processor.
            self._require_processor()
            with Build(self._toolchain) as build:
                self._library = load_module(build.library(self._files))
            if self._artifact.weights.nbytes >= _LARGE:  # Its copies have been freed by now.
                return_free_memory()
        entry = self._artifact.entries[name]
        handle = self._library.handle["__tvmscript_entry"](entry.number, self._artifact.weights)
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
        entries, called = self._artifact.entries, self._artifact.called
        with (
            tempfile.TemporaryDirectory() as folder,
            replacing(path) as scratch,
            Build(self._toolchain) as build,
        ):
            weights, exports = Path(folder, "weights"), Path(folder, "exports.o")
            self._artifact.weights.tofile(weights)
            text = exports_source(entries, called, features, self.device, weights)
            self._toolchain.compile(text, exports, portable=True)
            objects = [*build.objects(self._files), exports, *extras]
            self._toolchain.link(objects, scratch, [*options, *(_CXX_LIBRARY if extras else ())])


class ExtDevModule(NativeModule):
    """The same kernels, for tensors that an extension's allocator makes."""

    device = "ext_dev"
