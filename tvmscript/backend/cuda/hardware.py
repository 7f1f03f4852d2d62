"""What schedules need to know of a GPU."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from tvmscript.ir.errors import IRError
from tvmscript.runtime import cuda_driver

VECTOR_BYTES = 16
# About as many as the large GPUs have. A kernel with fewer blocks leaves some of them idle.
MULTIPROCESSORS = 128
_WITHOUT_A_GPU = "sm_80"
_OLDEST = 70  # From here on, threads that have returned do not hold up a barrier.


def architecture_of(index: int) -> str:
    return "sm_{}{}".format(*cuda_driver.gpu(index).capability)


class Hardware(NamedTuple):
    architecture: str
    allows_tf32: bool = False

    @staticmethod
    def with_options(options: Mapping[str, object]) -> Hardware:
        """Without an "arch", it is the first GPU's."""
        name = options.get("arch")
        if name is None:
            name = architecture_of(0) if cuda_driver.device_count() else _WITHOUT_A_GPU
        hardware = Hardware(str(name), bool(options.get("tf32")))
        if (
            not re.fullmatch(r"sm_[0-9]{2,3}[af]?", hardware.architecture)
            or hardware.level < _OLDEST
        ):
            message = f"kernels cannot be built for the architecture {name!r}"
            raise IRError("bad-target", message, f"name one from sm_{_OLDEST} on, such as sm_90")
        return hardware

    @property
    def level(self) -> int:
        return int(self.architecture.strip("sm_af"))

    @property
    def has_async_copies(self) -> bool:
        return self.level >= 80

    @property
    def features(self) -> frozenset[str]:
        """As the table of instructions names them."""
        newer = ["sm_80", *["tf32"] * self.allows_tf32] if self.level >= 80 else []
        return frozenset(["cuda", "sm_70", *newer])
