"""Builds the wheel, so that `pip install --no-build-isolation` needs nothing but tvmscript.

With CMake or another build system, add `tvmscript.runtime.cpp.include_directory()` to the flags
that `tvm-ffi-config` prints.
"""

import base64
import hashlib
import sysconfig
import tomllib
import zipfile
from pathlib import Path

from tvmscript.runtime import cpp


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    name, version = project["name"], project["version"]
    library = Path(cpp.build(name, sources=sorted(Path("src").glob("*.cc"))))
    tag = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {needed}" for needed in project["dependencies"]]

    files = {path.as_posix(): path.read_bytes() for path in Path(name).rglob("*.py")}
    files[f"{name}/lib{name}.so"] = library.read_bytes()
    files[f"{info}/METADATA"] = "\n".join(metadata).encode()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}".encode()
    record = [f"{path},sha256={_digest(data)},{len(data)}" for path, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,"]).encode()

    wheel = Path(wheel_directory, f"{name}-{version}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return wheel.name


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
