"""Dumps on disk: saving, loading and converting them, with their weights."""

from tvmscript.dumps.conversion import Conversion, convert
from tvmscript.dumps.encoding import decoded
from tvmscript.dumps.storage import UndatedWarning, load, open_dump, save

__all__ = ["Conversion", "UndatedWarning", "convert", "decoded", "load", "open_dump", "save"]
