"""What `fmt` and `upgrade` share: replacing a file, or saying how it would change."""

from __future__ import annotations

import difflib
import errno
import io
import os
from typing import NamedTuple

import click

from tvmscript import tools
from tvmscript.cli import console
from tvmscript.cli.console import FINDINGS, FINE, STANDARD_STREAM, say
from tvmscript.runtime.files import is_stream

paths_argument = click.argument("paths", nargs=-1, required=True, metavar="PATH...")
check_option = click.option(
    "--check", "only_checks", is_flag=True, help="Write nothing; exit 1 if a file would change."
)
diff_option = click.option(
    "--diff", "shows_diff", is_flag=True, help="As --check, and show the changes."
)


class Rewrite(NamedTuple):
    """A file's new text. One that `is_named` was given by the user, and not found in a folder."""

    file: str
    document: tools.Document
    text: str
    is_named: bool

    def deliver(self, verb: str, only_checks: bool, shows_diff: bool, remark: str = "") -> int:
        """Gives the exit status. Beside a text or a diff, standard output has nothing else."""
        document, is_changed = self.document, self.text != self.document.text
        is_dry = only_checks or shows_diff
        if not is_dry and (self.file == STANDARD_STREAM or is_stream(self.file)):
            console.emit(document.contents(self.text), encoding=document.encoding)
            return FINE
        if is_changed and shows_diff:
            self._show_diff()
        elif is_changed and not is_dry:
            _refuse_if_read_only(self.file)
            console.emit(document.contents(self.text), self.file, encoding=document.encoding)
        if is_changed or self.is_named:
            outcome = f"{'would be ' * is_dry}{verb}" if is_changed else "unchanged"
            say(f"{document.name}: {outcome}{remark}", to_stderr=shows_diff)
        return FINDINGS if is_changed and is_dry else FINE

    def _show_diff(self) -> None:
        """Piped, it is a patch: the lines keep their own ends."""
        name = self.document.name
        lines = difflib.unified_diff(_lines(self.document.text), _lines(self.text), name, name)
        ending = "\n\\ No newline at end of file\n"
        console.emit("".join(x if x.endswith("\n") else x + ending for x in lines), language="diff")


def _refuse_if_read_only(file: str) -> None:
    """Replacing a file asks only the folder's permission, and root may write to any."""
    if not (os.stat(file).st_mode & 0o222 and os.access(file, os.W_OK)):
        raise PermissionError(errno.EACCES, "the file is read-only, so it is left as it is", file)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()
