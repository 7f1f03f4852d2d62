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
_OLDEST_RELEASE = 12  # The host's code calls the graph functions as its cuda.h declares them.
_UPGRADE = (
    "put a newer CUDA toolkit on the PATH, or take this one off it and install tvmscript[cuda]"
)


def find_nvcc() -> str | None:
    """On the PATH, or else where NVIDIA's wheels put it."""
    wheels = (str(Path(folder, "nvidia", "cu13", "bin", "nvcc")) for folder in sys.path if folder)
    return next(filter(None, map(shutil.which, ("nvcc", *wheels))), None)


def spilling(report: str) -> list[str]:
    """The kernels of which ptxas reports that they spill registers."""
    return re.findall(r"properties for (\w+)\s+\d+ bytes stack frame, [1-9]\d* bytes spill", report)


def _with_all_registers(ptx: str, kernels: Sequence[str]) -> str:
    """`ptx`, in which `kernels` need not leave registers for a second block."""
    for name in kernels:
        ptx = re.sub(rf"(\.entry {name}\([^{{]*\.minnctapersm) \d+", r"\1 1", ptx)
    return ptx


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
        text = self.run(["--version"])
        release = re.search(r"release (\d+)\.\d+", text)
        if release and int(release[1]) < _OLDEST_RELEASE:
            raise CompilerError(
                f"{self.command} is too old: it is {release[0]}, and the target "
                f'"cuda" needs {_OLDEST_RELEASE} or later; {_UPGRADE}'
            )
        return text

    def _require(self, architecture: str) -> None:
        known = sorted(map(int, re.findall(r"sm_(\d+)", self.run(["--list-gpu-code"]))))
        level = int(architecture.strip("sm_af"))
        if level > known[-1]:
            raise CompilerError(
                f"{self.command} is too old for {architecture}: its newest architecture is "
                f"sm_{known[-1]}; {_UPGRADE}"
            )
        if level not in known:
            names = ", ".join(f"sm_{each}" for each in known)
            raise CompilerError(f"{self.command} cannot build for {architecture}, only for {names}")

    @cached_property
    def includes(self) -> list[str]:
        """The options with which another compiler finds the toolkit's headers."""
        steps = self.run(["--dryrun", "-E", "-x", "cu", "-"])
        return shlex.split(" ".join(re.findall(r"^#\$ INCLUDES=(.*)", steps, re.MULTILINE)))

    def compile(self, source: str, architecture: str, output: Path) -> str:
        """Write an image with machine code for `architecture`, and PTX that the driver compiles for
        later ones. Returns ptxas's report on each kernel's registers, memory and spills.

        A kernel that spills under its launch bounds is assembled again for one block at a time.
        That starts from the PTX, which takes most of the time to make.
        """
        self._require(architecture)
        options = [*_FLAGS, f"-arch={architecture}", "-fatbin", "-Xptxas=-v", "-o", str(output)]
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "kernels.cu")).write_text(source, encoding="utf-8")
            ptx = path.with_suffix(".ptx")
            # Later GPUs can take the PTX only if it is not for a variant, such as sm_90a.
            plain = architecture.rstrip("af")
            self.run([*_FLAGS, f"-arch={plain}", "-ptx", "-o", str(ptx), str(path)])
            report, text = self.run([*options, str(ptx)]), ptx.read_text(encoding="utf-8")
            if (relaxed := _with_all_registers(text, spilling(report))) == text:
                return report
            ptx.write_text(relaxed, encoding="utf-8")
            return self.run([*options, str(ptx)])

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
