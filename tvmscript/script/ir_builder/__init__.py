"""Building TIR with `with` blocks in plain Python, from the same forms as a script."""

from tvmscript.aliases import late_attributes
from tvmscript.script.ir_builder import ir, tirx
from tvmscript.script.ir_builder.base import IRBuilder

__all__ = ["IRBuilder", "ir", "tirx"]

__getattr__ = late_attributes(__name__, {})
