"""TVMScript under TVM's names: `from tvmscript.script import ir as I, relax as R, tir as T`."""

import sys

from tvmscript.parser import I as ir
from tvmscript.parser import R as relax
from tvmscript.parser import T as tir
from tvmscript.parser import from_source

tirx = tir
ir_module = ir.ir_module

for _name in ("ir", "relax", "tir", "tirx"):
    sys.modules[f"{__name__}.{_name}"] = globals()[_name]
