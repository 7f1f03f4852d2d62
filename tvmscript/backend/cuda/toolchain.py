"""nvcc: finding it, and building kernels with a cache."""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from tvmscript.backend.cache import cached
from tvmscript.backend.cpu.toolchain import CompilerError, Toolchain, Tuning, find_compiler

# No operation is fused unless we ask for it, as on the CPU.
_FLAGS = ["-std=c++17", "-fmad=false", "-w"]


def find_nvcc() -> str | None:
    """On the PATH, or else where NVIDIA's wheels put it."""
    wheels = (str(Path(folder, "nvidia", "cu13", "bin", "nvcc")) for folder in sys.path if folder)
    return next(filter(None, map(shutil.which, ("nvcc", *wheels))), None)


class Nvcc:
    def __init__(self, command: str) -> None:
        self.command = command

    def run(self, arguments: Sequence[str]) -> str:
        """All that it prints."""
        done = subprocess.run(
            [self.command, *arguments], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise CompilerError(f"{self.command} failed:\n{(done.stderr + done.stdout)[:4000]}")
        return done.stdout + done.stderr

    @cached_property
    def version(self) -> str:
        return self.run(["--version"])

    @cached_property
    def includes(self) -> list[str]:
        """The options with which another compiler finds the toolkit's headers."""
        steps = self.run(["--dryrun", "-E", "-x", "cu", "-"])
        return shlex.split(" ".join(re.findall(r"^#\$ INCLUDES=(.*)", steps, re.MULTILINE)))

    def compile(self, source: str, architecture: str, output: Path) -> str:
        """Write an image with machine code for `architecture`, and PTX that the driver compiles for
        later ones. Returns ptxas's report on each kernel's registers, memory and spills."""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "kernels.cu")).write_text(source, encoding="utf-8")
            options = [*_FLAGS, f"-arch={architecture}", "-fatbin", "-Xptxas=-v"]
            return self.run([*options, str(path), "-o", str(output)])

    def image(self, source: str, architecture: str) -> bytes:
        """What the driver loads, from the cache if it is there."""
        recipe = [self.version, *_FLAGS, architecture, source]
        (path,) = cached(recipe, [".fatbin"], lambda out: self.compile(source, architecture, out))
        return path.read_bytes()

    def host(self, tuning: Tuning) -> Toolchain:
        """The C compiler, for the code that launches kernels."""
        if (command := find_compiler()) is None:
            raise CompilerError('the target "cuda" needs a C compiler too: install gcc and g++')
        return Toolchain([*command, *self.includes], tuning)


def nvcc() -> Nvcc:
    if (command := find_nvcc()) is None:
        raise CompilerError(
            'the target "cuda" needs nvcc: put the CUDA toolkit on the PATH, or run '
            "pip install 'tvmscript[cuda]'"
        )
    return _nvcc(command)


_nvcc = cache(Nvcc)
