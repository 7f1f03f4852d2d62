"""TVMScript under TVM's names: `from tvmscript.script import ir as I, relax as R, tir as T`."""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes
from tvmscript.parser import date_source, from_source

if TYPE_CHECKING:  # Generated stubs list the members.
    from tvmscript.script import ir, relax, tir
else:
    from tvmscript.parser import I as ir
    from tvmscript.parser import R as relax
    from tvmscript.parser import T as tir

tirx = tir
ir_module = ir.ir_module
parse = from_source

__all__ = ["date_source", "from_source", "ir", "ir_module", "parse", "relax", "tir", "tirx"]

__getattr__ = late_attributes(__name__, {})
