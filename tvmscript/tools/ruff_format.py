"""Laying Python out with ruff, by the settings of the project that a file belongs to."""

from __future__ import annotations

import re
import subprocess
import tomllib
from pathlib import Path

from ruff.__main__ import find_ruff_bin

from tvmscript.ir.errors import IRError

_SYNTAX_ERROR = re.compile(r"Failed to parse (?:.*?:|at )(\d+):(\d+): (.*)")
# For each of Black's switches, the setting of ruff that does the same.
_SWITCHES = {
    "skip-string-normalization": "format.quote-style='preserve'",
    "skip-magic-trailing-comma": "format.skip-magic-trailing-comma=true",
}


def ruff_format(code: str, path: Path, line_width: int | None, is_named: bool) -> str:
    """`code`, formatted as if it stood at `path`. A file that the project excludes stays as it is,
    unless the user has named it. Raises `SyntaxError` for what is not Python."""
    options = [] if is_named else ["--force-exclude"]
    if black := _black_settings(path):
        root, settings = black
        if _is_excluded(f"/{path.relative_to(root).as_posix()}", settings, is_named):
            return code
        given = [option for key, option in _SWITCHES.items() if settings.get(key)]
        given.append(f"line-length={settings.get('line-length', 88)}")
        options += ["--isolated", *(f"--config={each}" for each in given)]
    if line_width is not None:
        options.append(f"--line-length={line_width}")
    command = [find_ruff_bin(), "format", *options, f"--stdin-filename={path}", "-"]
    # ruff looks for `exclude` in the settings of the folder that it runs in.
    done = subprocess.run(command, input=code.encode(), capture_output=True, cwd=path.parent)
    complaint = done.stderr.decode(errors="replace").strip()
    if path.suffix != ".ipynb" and (found := _SYNTAX_ERROR.search(complaint)):
        raise SyntaxError(found[3], (str(path), int(found[1]), int(found[2]), None))
    if done.returncode:
        raise IRError("not-formatted", " ".join(complaint.split()))
    return done.stdout.decode()


def _black_settings(path: Path) -> tuple[Path, dict[str, object]] | None:
    """The project's folder and its `[tool.black]`, unless it formats with ruff. Many projects have
    settings for both, and use ruff only to lint."""
    for folder in path.parents:
        tools = _toml(folder / "pyproject.toml").get("tool", {})
        own = _toml(folder / ".ruff.toml") or _toml(folder / "ruff.toml") or tools.get("ruff")
        if "black" in tools and "format" not in (own or ()):
            return folder, {key.replace("_", "-"): item for key, item in tools["black"].items()}
        if own is not None or (folder / ".git").exists():
            break
    return None


def _toml(path: Path) -> dict[str, dict[str, dict[str, object]]]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise IRError("not-formatted", f"{path} is not valid TOML: {error}") from None


def _is_excluded(path: str, settings: dict[str, object], is_named: bool) -> bool:
    keys = ["force-exclude"] if is_named else ["force-exclude", "exclude", "extend-exclude"]
    patterns = [str(settings[key]) for key in keys if settings.get(key)]
    return any(re.search(each, path, re.VERBOSE if "\n" in each else 0) for each in patterns)
