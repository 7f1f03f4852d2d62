"""Building C, C++ and CUDA sources into an object file or a library.

`tvm_ffi.cpp` does the building, caching and locking, and its options pass through. We add our
header, C as inline text, paths with spaces, and CUDA on a machine without a GPU.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tvm_ffi.cpp

from tvmscript.runtime.files import PathLike, cache_directory, replacing
from tvmscript.runtime.module import Module, load_module

_SAFE_FOR_NINJA = re.compile(r"[\w./+@,=:-]+")
_ARCHITECTURES_WITHOUT_GPU = "8.0 9.0"


def include_directory() -> str:
    """Where `<tvmscript/ir.h>` is, for other build systems."""
    return str(Path(__file__).parents[1] / "include")


def build(name: str, *, sources: Sequence[PathLike] | PathLike = (), **options: Any) -> str:
    """Build files (.c, .cc, .cpp, .cu, .o) and give the result's path.

    That is a library, or an object file if `output` ends in ".o".
    """
    paths = [_plainly_named(Path(path).resolve(strict=True)) for path in _listed(sources)]
    has_cuda = any(path.endswith(".cu") for path in paths)
    return tvm_ffi.cpp.build(name, sources=paths, **_prepared(options, has_cuda))


def build_inline(name: str, *, c_sources: Sequence[str] | str = (), **options: Any) -> str:
    """As `build`, from the texts `c_sources`, `cpp_sources` and `cuda_sources`.

    The C++ or CUDA functions that `functions` names are exported as packed functions.
    """
    has_cuda = bool(options.get("cuda_sources"))
    if not c_sources:
        return tvm_ffi.cpp.build_inline(name, **_prepared(options, has_cuda))
    sources = [_stored("\n".join(_listed(c_sources)).encode(), ".c")]
    inline = {key: options.pop(key, None) for key in ("cpp_sources", "cuda_sources", "functions")}
    if inline["cpp_sources"] or has_cuda:
        as_object: dict[str, Any] = {"output": f"{name}.o", "build_directory": None}
        sources.append(build_inline(name, **inline, **options | as_object))
    elif inline["functions"]:
        raise ValueError("`functions` is for C++; C exports a function by the name __tvm_ffi_NAME")
    return tvm_ffi.cpp.build(name, sources=sources, **_prepared(options, has_cuda))


def load(name: str, **options: Any) -> Module:
    """`build`, then `load_module`."""
    return load_module(build(name, **options))


def load_inline(name: str, **options: Any) -> Module:
    """`build_inline`, then `load_module`."""
    return load_module(build_inline(name, **options))


def cuda_link_flags() -> list[str]:
    """What links an object file of CUDA with its runtime.

    We ask nvcc, since tvm-ffi's guess from its path fails where that is a wrapper.
    """
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    steps = subprocess.run(
        [nvcc, "--dryrun", "-E", "-x", "cu", "-"], capture_output=True, text=True
    )
    tops = re.findall(r"^#\$ TOP=(.*)", steps.stderr, re.MULTILINE)
    folders = [Path(top, name).resolve() for top in tops for name in ("lib64", "lib")]
    searching = [f"{flag}{folder}" for folder in folders for flag in ("-L", "-Wl,-rpath,")]
    return [*searching, "-lcudart"]


def quoted(flag: str) -> str:
    """A flag as the `extra_*flags` options take it, which ninja and then a shell will read."""
    return shlex.quote(flag).replace("$", "$$")


def _listed(value: PathLike | Iterable[PathLike] | None) -> list[str]:
    items = [value] if isinstance(value, str | os.PathLike) else value or ()
    return [os.fspath(item) for item in items]


def _prepared(options: dict[str, Any], has_cuda: bool) -> dict[str, Any]:
    """`options` with our header in reach. What tvm-ffi reads from the environment is set there."""
    if not shutil.which("ninja"):  # That of a virtual environment that was not activated.
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    if has_cuda:
        if not shutil.which("nvidia-smi"):
            os.environ.setdefault("TVM_FFI_CUDA_ARCH_LIST", _ARCHITECTURES_WITHOUT_GPU)
        linking = [*map(quoted, cuda_link_flags())]
        options["extra_ldflags"] = [*_listed(options.get("extra_ldflags")), *linking]
    folders = [*_listed(options.pop("extra_include_paths", ())), include_directory()]
    includes = [quoted(f"-I{Path(folder).resolve()}") for folder in folders]
    kinds = ("extra_cflags", "extra_cuda_cflags")
    return options | {kind: [*_listed(options.get(kind)), *includes] for kind in kinds}


def _plainly_named(path: Path) -> str:
    """tvm-ffi writes paths into a ninja file as they are, so an unusual one gets a stand-in."""
    if _SAFE_FOR_NINJA.fullmatch(str(path)):
        return str(path)
    content = path.read_bytes() if path.suffix == ".o" else b'#include "%s"\n' % bytes(path)
    return _stored(content, path.suffix)


def _stored(content: bytes, suffix: str) -> str:
    path = cache_directory() / "sources" / (hashlib.sha256(content).hexdigest()[:32] + suffix)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(content)
            # Ninja goes by times. If two processes store it at once, neither must look newer.
            os.utime(scratch, (1, 1))
    return str(path)
