"""The system's C compiler: finding it, asking what it can do, and running it."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tvmscript.backend.cache import cached
from tvmscript.ir.errors import IRError

_FLAGS = [
    "-std=gnu11", "-O2", "-pipe", "-fPIC", "-fvisibility=hidden", "-w",
    # The rules for values: integers wrap, and no operation is fused unless we ask for it.
    "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing",
    # Nobody reads errno or the floating-point flags, and keeping them prevents vectorisation.
    "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd",
]  # fmt: skip
_GCC_FLAGS = [
    "-ftree-vectorize",  # Before gcc 12, -O2 leaves it out.
    # Threading jumps would copy the code after each select of numerics.h once for every outcome.
    "-fno-thread-jumps",
    "--param=max-jump-thread-duplication-stmts=0",  # The same, for gcc 11.
    # So would this pass with a test that follows one, and gcc then leaves the loop scalar.
    "-fno-tree-pre",
    # It would keep what neighbouring windows share in scalar registers, and spill those.
    "-fno-predictive-commoning",
    "-funswitch-loops",
    "-fsplit-loops",
    "-fpeel-loops",
    "-fvect-cost-model=dynamic",
]

# LLVM's names for features, where a C compiler's option or its macro is spelled otherwise.
_ARM_FEATURES = {"neon": "simd", "fullfp16": "fp16"}
_X86_MACROS = {"cx16": "__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16", "sahf": "__LAHF_SAHF__"}


def architecture_named(name: str) -> str:
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name.lower(), name.lower())


ARCHITECTURE = architecture_named(platform.machine())


class Tuning(NamedTuple):
    """The processor to build for, and how."""

    cpu: str = "native"
    features: tuple[str, ...] = ()  # Changes to those of `cpu`, such as "+avx2" and "-fma".
    level: int | None = None  # Of optimisation.
    vector_bits: int | None = None

    def flags(self) -> list[str]:
        changes = [("no" * (feature[0] == "-"), feature[1:]) for feature in self.features]
        if ARCHITECTURE == "x86_64":
            flags = [
                f"-march={'x86-64' if self.cpu == 'generic' else self.cpu}",
                *(f"-m{no and 'no-'}{name}" for no, name in changes),
                f"-mprefer-vector-width={self.vector_bits or 512}",
            ]
        else:
            option = "march" if self.cpu.startswith(("armv", "rv")) else "mcpu"
            modifiers = (f"+{no}{_ARM_FEATURES.get(name, name)}" for no, name in changes)
            flags = [f"-{option}={self.cpu}{''.join(modifiers)}"]
        return flags if self.level is None else [*flags, f"-O{self.level}"]


THIS_MACHINE = Tuning()


class CompilerError(RuntimeError):
    """There is no C compiler, or it failed."""


def find_compiler() -> list[str] | None:
    """The command in `$CC`, or else the first of the usual ones that is installed."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for command in [chosen] if chosen else (["cc"], ["gcc"], ["clang"]):
        if found := shutil.which(command[0]):
            return [found, *command[1:]]
    return None


def _machine() -> str:
    """What tells this processor from others that share the cache, as in a networked home."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="latin-1") as listing:
        return "".join(re.findall(r"(?m)^(?:model|flags|Features|CPU part).*", listing.read(4096)))
    return platform.node()


class Toolchain:
    """A compiler, set to one processor."""

    def __init__(self, command: Sequence[str], tuning: Tuning = THIS_MACHINE) -> None:
        self.command, self.tuning, self._tuning = list(command), tuning, tuning.flags()
        spec = find_spec("tvm_ffi")  # Importing it would take longer than a cached build.
        assert spec is not None and spec.origin is not None
        self._ffi = Path(spec.origin).parent

    def _run(self, arguments: Sequence[str], text: str = "") -> str:
        done = subprocess.run(
            [*self.command, *arguments],
            input=text,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise CompilerError(f"{self.command[0]} failed:\n{done.stderr[:4000]}")
        return done.stdout

    def _remembered(self, arguments: Sequence[str], text: str = "") -> str:
        """As `_run`, for a question whose answer depends only on the compiler and the machine."""
        program = os.stat(self.command[0])
        recipe = [*self.command, f"{program.st_mtime_ns} {program.st_size}", _machine(), *arguments]
        (answer,) = cached(
            recipe, [".txt"], lambda path: path.write_text(self._run(arguments, text), "utf-8")
        )
        return answer.read_text("utf-8")

    @cached_property
    def macros(self) -> frozenset[str]:
        """What the compiler predefines, which tells its version and the processor's features."""
        try:
            lines = self._remembered([*self._tuning, "-dM", "-E", "-x", "c", "-"]).splitlines()
        except CompilerError as error:
            if self.tuning == THIS_MACHINE:
                raise
            message = f"the C compiler does not know the target's processor or features: {error}"
            raise IRError("bad-target", message.rstrip()) from None
        macros = frozenset(line.removeprefix("#define ").removesuffix(" 1") for line in lines)
        if ARCHITECTURE == "x86_64":
            _require_features(self.tuning.features, macros)
        return macros

    @cached_property
    def _flags(self) -> list[str]:
        return _FLAGS if "__clang__" in self.macros else [*_FLAGS, *_GCC_FLAGS]

    def compile(self, source: str, output: Path, portable: bool = False) -> None:
        """Make an object file. A `portable` one uses no instruction that a processor may lack."""
        flags = [*self._flags, *([] if portable else self._tuning)]
        self._run(
            [*flags, f"-I{self._ffi / 'include'}", "-c", "-x", "c", "-", "-o", str(output)], source
        )

    def link(self, objects: Sequence[Path], output: Path, options: Sequence[str] = ()) -> None:
        """Names are bound as the library loads, so that a missing one is an error and no crash."""
        binding = (
            ["-undefined", "dynamic_lookup"]
            if sys.platform == "darwin"
            else ["-Wl,-z,now,-z,nodelete"]
        )
        libraries = [f"-L{self._ffi / 'lib'}", "-ltvm_ffi", "-lm", "-pthread", *options]
        self._run(
            [
                "-shared",
                *map(str, objects),
                *binding,
                *libraries,
                "-o",
                str(output),
            ]
        )

    @cached_property
    def recipe(self) -> list[str]:
        """All that decides what a source is compiled to."""
        return [*self.command, *self._flags, *self._tuning, *sorted(self.macros), str(self._ffi)]


def _require_features(features: Sequence[str], macros: frozenset[str]) -> None:
    """A compiler has -m options that are no features, and one feature may undo another."""
    for feature in features:
        name = feature[1:]
        macro = _X86_MACROS.get(name, f"__{name.upper().replace('.', '_')}__")
        if (macro in macros) != (feature[0] == "+"):
            reason = "it is no feature, or a later one undoes it"
            raise IRError("bad-target", f"the target's mattr={feature} cannot be obeyed: {reason}")


def toolchain(tuning: Tuning = THIS_MACHINE) -> Toolchain:
    command = find_compiler()
    if command is None:
        raise CompilerError(
            'the target "c" needs a C compiler: install gcc or clang, or name one in $CC; '
            'the target "numpy" needs none'
        )
    return _toolchain(tuple(command), tuning)


_toolchain = cache(Toolchain)
