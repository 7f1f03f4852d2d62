"""Comments: those that a printer wrote and that date a dump, and those inside what is replaced."""

from __future__ import annotations

import re
from bisect import bisect

from tvmscript.grammar.syntax import Statement
from tvmscript.grammar.tokens import COMMENT
from tvmscript.metadata.releases import HEADER
from tvmscript.parser.dating import release_in_header
from tvmscript.tools.upgrading.port import Port

_PRINTED = {
    r"# from tvm\.script import (tir) as T\b": "tirx",
    r"""# with T\.(block)\(["']root["']\):""": "sblock",
}
_COMMENT = re.compile("#.*")


def port_printed_comments(port: Port) -> None:
    patch = port.patch
    for pattern, new in _PRINTED.items():
        for found in re.finditer(pattern, patch.text):
            if port.reader.place_of(found.start()) == COMMENT:
                patch.replace(*found.span(1), new)
    if release := release_in_header(patch.text):
        start = patch.text.index(f"0.{release}", patch.text.index(HEADER))
        patch.replace(start, start + len("0.NN"), f"0.{port.target}")


def keep_comments(port: Port) -> None:
    """One that an edit would drop goes above its statement."""
    patch = port.patch
    comments = [
        found
        for edit in patch.edits
        for found in _COMMENT.finditer(patch.text, edit.start, edit.end)
        if port.reader.place_of(found.start()) == COMMENT
    ]
    if not comments:
        return
    moved = "".join(edit.text for edit in patch.edits if "#" in edit.text)
    statements = (site.node for site in port.sites if isinstance(site.node, Statement))
    starts = sorted(node.start for node in statements if patch.margin(node.start) is not None)
    for comment in comments:
        if comment[0] not in moved:
            start = starts[bisect(starts, comment.start()) - 1]
            line = patch.text.rfind("\n", 0, start) + 1
            margin = re.sub(r"(?s).*\n|\S.*", "", patch.edited(line, start))
            patch.surround(line, len(patch.text), f"{margin}{comment[0]}\n")
