"""The function behind each command. Each loads on first use, so a command pays only for its own."""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes

if TYPE_CHECKING:
    from tvmscript.tools.arrays import array_format, read_arrays, write_arrays
    from tvmscript.tools.documents import Document, write_text
    from tvmscript.tools.entries import Entry, abridged
    from tvmscript.tools.round_trips import roundtrip
    from tvmscript.tools.running import RunError, compile_library, profile, run, trace
    from tvmscript.tools.values import summary

__getattr__ = late_attributes(
    __name__,
    {
        "tools.arrays": "array_format read_arrays write_arrays",
        "tools.documents": "Document write_text",
        "tools.entries": "Entry abridged",
        "tools.round_trips": "roundtrip",
        "tools.running": "RunError compile_library profile run trace",
        "tools.values": "summary",
    },
)
