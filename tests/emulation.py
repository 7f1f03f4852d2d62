"""Running the target "cuda" without a GPU. Only two things are replaced: nvcc by a C++ compiler,
and NVIDIA's driver by emulator/driver.cpp. The kernels and the host's code are the very same."""

import ctypes
import re
import shutil
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from tvmscript.backend.cache import cached
from tvmscript.backend.cuda.toolchain import Nvcc, find_nvcc, nvcc
from tvmscript.runtime import cuda_driver

FOLDER = Path(__file__).with_name("emulator")
COMPILER = shutil.which("g++")
IS_AVAILABLE = bool(COMPILER and find_nvcc())  # The driver's header comes with nvcc.
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-U_FORTIFY_SOURCE"]
CHECKS = ["-fsanitize=bounds,alignment", "-fsanitize-undefined-trap-on-error"]


def build(source, *options):
    def make(path):
        command = [COMPILER, *FLAGS, f"-I{FOLDER}", "-x", "c++", "-", "-x", "none", *options]
        done = subprocess.run([*command, "-o", path], input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[:4000]

    headers = [path.read_text() for path in sorted(FOLDER.iterdir())]
    return str(cached([source, *FLAGS, *options, *headers], [".so"], make)[0])


@cache
def driver_path():
    return build('#include "driver.cpp"', "-O1", "-fcf-protection=none", *nvcc().includes, "-ldl")


def image(_, source, architecture):
    kernels = re.findall(r"(?m)^KERNEL\((\w+, \d+)", source)
    lines = ['#include "threads.h"', source, *(f"EMULATE({kernel})" for kernel in kernels)]
    return build("\n".join(lines), "-Og", *CHECKS, driver_path()).encode() + b"\0"


class Emulator:
    def __init__(self):
        self._library = ctypes.CDLL(driver_path())
        self._library.emulated_count.restype = ctypes.c_int64

    def count(self, name):
        """Calls of a function of the driver so far, or one of the tallies that it keeps."""
        return self._library.emulated_count(name.encode())

    def plant_failure(self, name, status=999):
        self._library.emulated_plant(name.encode(), status)


@contextmanager
def emulated():
    with (
        mock.patch.object(cuda_driver, "LIBRARY", driver_path()),
        mock.patch.object(Nvcc, "image", image),
    ):
        yield Emulator()
