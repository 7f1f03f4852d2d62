"""A module's C files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_SEVERAL_UNITS = "#define _GNU_SOURCE\n#define SHARED extern"
KERNEL_HEADERS = ("numerics", "vectors", "narrow", "faults", "parallel")


def header(name: str) -> str:
    return Path(__file__).with_name(f"{name}.h").read_text(encoding="utf-8")


def kernel_file(kernels: str) -> str:
    """A translation unit for the text of some kernels."""
    return "\n".join([_SEVERAL_UNITS, *map(header, KERNEL_HEADERS), kernels])


class Sources(NamedTuple):
    """`main` has the run-time support and the Relax functions. It calls the kernels in `batches`,
    each of which can be compiled by itself."""

    main: str
    batches: Sequence[str] = ()

    def whole(self) -> str:
        """As one file, which needs only the headers of the C library and of tvm-ffi."""
        return "\n\n".join([self.main, *self.batches])

    def files(self) -> list[str]:
        """The translation units, of which `main` is the last."""
        if not self.batches:
            return [self.main]
        return [*map(kernel_file, self.batches), f"{_SEVERAL_UNITS}\n{self.main}"]
