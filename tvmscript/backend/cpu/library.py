"""A compiled module in this process, and as a file of its own."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi

from tvmscript.backend.c import source
from tvmscript.backend.c.kernels import written_buffers
from tvmscript.backend.c.program import Program
from tvmscript.backend.c.weights import ALIGNMENT
from tvmscript.backend.cpu.toolchain import Toolchain
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import PrimFunc
from tvmscript.runtime import threads
from tvmscript.runtime.files import replacing
from tvmscript.runtime.machine import Executable
from tvmscript.runtime.packed import PackedFunc

# The x86 features that `__builtin_cpu_supports` knows in every compiler that we support.
_FEATURES = (
    "sse3 ssse3 sse4.1 sse4.2 popcnt avx avx2 fma bmi bmi2 "
    "avx512f avx512vl avx512bw avx512dq avx512cd avx512vbmi avx512vbmi2 avx512vnni"
)
_EXPORTS = """
#include <tvm/ffi/c_api.h>
#define QUOTED(text) #text
#define EXPANDED(macro) QUOTED(macro)

extern const TVMFFISafeCallType entries[];
extern char *linked_weights, weights[];
static const char *missing;

static __attribute__((constructor)) void start(void) {{
  linked_weights = weights;
{checks}
}}

static int refuse(void) {{
  const char *parts[] = {{"this library was built for a processor with ", missing, ", which this one lacks"}};
  TVMFFIErrorSetRaisedFromCStrParts("RuntimeError", parts, 3);
  return -1;
}}
"""
_WEIGHTS = """__asm__(".data\\n.balign {alignment}\\n" EXPANDED(__USER_LABEL_PREFIX__) "weights: .incbin " {path} "\\n.text");"""
_EXPORT = """
TVM_FFI_DLL_EXPORT int __tvm_ffi_{name}(void *self, const TVMFFIAny *args, int32_t count, TVMFFIAny *result) {{
  return missing ? refuse() : entries[{number}](0, args, count, result);
}}
"""


class NativeModule(Executable):
    """`public` has the name in `program` of each function that callers see."""

    def __init__(self, program: Program, public: Mapping[str, str], toolchain: Toolchain) -> None:
        super().__init__(sorted(public))
        self._source, self._toolchain = program.source(), toolchain
        self._numbers = {name: program.entries.index(inner) for name, inner in public.items()}
        self._outputs = {name: _outputs_of(program.module[inner]) for name, inner in public.items()}
        self._weights = program.weights.block()
        self._path = toolchain.build(self._source)[1]
        self._library: Any = None

    def inspect_source(self) -> str:
        """The C that was compiled."""
        return self._source

    def load(self, name: str) -> Callable[..., Any]:
        if self._library is None:  # Not before, since it may be for another processor.
            self._library = tvm_ffi.load_module(str(self._path))
            threads.manage(str(self._path), self._library["__tvmscript_set_threads"])
        handle = self._library["__tvmscript_entry"](self._numbers[name], self._weights)
        outputs = self._outputs[name]
        return _Procedure(handle, name, outputs) if outputs else PackedFunc(handle)

    def export_library(self, path: str | os.PathLike[str]) -> None:
        for name in self.names:
            if not re.fullmatch(r"\w+", name, re.ASCII):
                raise IRError("bad-name", f"a library cannot export a function called {name!r}")
        macros = self._toolchain.macros
        needed = [f for f in _FEATURES.split() if f"__{f.upper().replace('.', '_')}__" in macros]
        checks = [f'  if (!__builtin_cpu_supports("{f}")) missing = "{f}";' for f in needed]
        with tempfile.TemporaryDirectory() as folder, replacing(path) as scratch:
            blob, exports = Path(folder, "weights"), Path(folder, "exports.o")
            self._weights.tofile(blob)
            text = _EXPORTS.format(
                checks="\n".join(["  __builtin_cpu_init();"] * bool(checks) + checks)
            )
            text += _WEIGHTS.format(
                alignment=ALIGNMENT, path=source.string(source.string(str(blob)))
            )
            text += "".join(
                _EXPORT.format(name=name, number=n) for name, n in self._numbers.items()
            )
            self._toolchain.compile(text, exports, portable=True)
            self._toolchain.link([self._toolchain.build(self._source)[0], exports], scratch)


def _outputs_of(function: Any) -> dict[int, str]:
    if not isinstance(function, PrimFunc):
        return {}
    written = written_buffers(function)
    return {at: param.name for at, param in enumerate(function.params) if param in written}


class _Procedure(PackedFunc):
    """A PrimFunc. A read-only array is passed as a copy, in which an output would be lost."""

    __slots__ = ("_name", "_outputs")

    def __init__(self, handle: tvm_ffi.Function, name: str, outputs: dict[int, str]) -> None:
        super().__init__(handle)
        self._name, self._outputs = name, outputs

    def __call__(self, *args: Any) -> Any:
        for at, param in self._outputs.items():
            array = args[at] if at < len(args) else None
            if isinstance(array, np.ndarray) and not (
                array.flags.writeable and array.dtype.isnative
            ):
                raise ValueError(
                    f"parameter {param} of {self._name} is written to, but is read-only"
                )
        return super().__call__(*args)
