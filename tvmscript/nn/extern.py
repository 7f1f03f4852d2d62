"""Functions in C, C++ or CUDA that a module calls, and that travel with it."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tvmscript import runtime
from tvmscript.ir.errors import did_you_mean
from tvmscript.nn import calls
from tvmscript.nn.tensor import Tensor
from tvmscript.runtime.files import PathLike

# For each function, one that gives placeholders for its outputs from its arguments.
Symbols = Mapping[str, Callable[..., Tensor | Sequence[Tensor]]]


class ExternModule:
    """Packed functions that fill outputs which their caller allocates. `module["f"](x)` calls one
    in a method, which must also pass the module to `add_extern`."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols

    def __getitem__(self, func_name: str) -> Callable[..., object]:
        if func_name not in self.symbols:
            hint = did_you_mean(func_name, self.symbols) or f"it has {', '.join(self.symbols)}"
            raise KeyError(f"the external module has no function {func_name!r}: {hint}")
        return lambda *args: calls.extern(func_name, args, self.symbols[func_name](*args))

    def load(self) -> runtime.Module:
        raise NotImplementedError


def _loaded(object_file: Path, is_cuda: bool = False) -> runtime.Module:
    flags = map(runtime.cpp.quoted, runtime.cpp.cuda_link_flags() if is_cuda else ())
    return runtime.cpp.load("extern", sources=[object_file], extra_ldflags=list(flags))


class ObjectModule(ExternModule):
    """The functions of an object file, which must be position independent."""

    def __init__(self, symbols: Symbols, filepath: PathLike) -> None:
        super().__init__(symbols)
        self.filepath = Path(filepath)
        if not self.filepath.is_file():
            raise ValueError(f"there is no file {self.filepath}")

    def load(self) -> runtime.Module:
        return _loaded(self.filepath)


class SourceModule(ExternModule):
    """The functions of a source text, or of a `Path`. `source_format` is "cpp" or "cu"."""

    def __init__(
        self,
        symbols: Symbols,
        source_code: str | Path,
        source_format: str,
        compile_options: Sequence[str] | None = None,
        compiler: str | None = None,
        output_format: str = "obj",
    ) -> None:
        super().__init__(symbols)
        if output_format != "obj":
            raise ValueError(f'the only output_format is "obj", not {output_format!r}')
        defaults = self.get_compile_options(source_format)
        # As in TVM, a string may name a file too.
        is_file = isinstance(source_code, Path) or os.path.isfile(source_code)
        self.source_code = Path(source_code).read_text("utf-8") if is_file else str(source_code)
        self.source_suffix, self.compiler = f".{source_format}", compiler
        self.compile_options = list(defaults if compile_options is None else compile_options)

    @staticmethod
    def tvm_home() -> Path:
        raise NotImplementedError("there is no TVM tree here: get_includes() finds the headers")

    @staticmethod
    def get_includes(tvm_pkg: Sequence[str] | None = None) -> list[Path]:
        """The folders with the headers of tvm-ffi and DLPack, and with ours."""
        from tvm_ffi import libinfo

        if tvm_pkg:
            message = f"tvmscript does not ship {', '.join(tvm_pkg)}"
            raise NotImplementedError(f"{message}: add its folder to compile_options with -I")
        folders = libinfo.find_include_path(), libinfo.find_dlpack_include_path()
        return [*map(Path, dict.fromkeys([*folders, runtime.cpp.include_directory()]))]

    @staticmethod
    def get_compile_options(source_format: str, tvm_pkg: Sequence[str] | None = None) -> list[str]:
        if source_format not in ("cpp", "cu"):
            raise ValueError(f'source_format must be "cpp" or "cu", not {source_format!r}')
        includes = [f"-I{folder}" for folder in SourceModule.get_includes(tvm_pkg)]
        relocatable = "-fPIC" if source_format == "cpp" else "-Xcompiler=-fPIC"
        return [*includes, "-c", "-O3", "-std=c++20", relocatable]

    def compile(self, output_path: PathLike) -> None:
        """Write the object file, which `export_library` takes among its `addons`."""
        usual = "nvcc" if self.source_suffix == ".cu" else os.environ.get("CXX", "c++")
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, f"source{self.source_suffix}")
            source.write_text(self.source_code, "utf-8")
            command = [self.compiler or usual, *self.compile_options, source, "-o", output_path]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command[0]} cannot compile the source:\n{done.stderr}")

    def load(self) -> runtime.Module:
        with tempfile.TemporaryDirectory() as folder:
            self.compile(object_file := Path(folder, "extern.o"))
            return _loaded(object_file, self.source_suffix == ".cu")
