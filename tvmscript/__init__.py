"""Parse, print, build, compare and run TVMScript.

Only the front end loads with the package. The rest, and NumPy with it, loads on first use.
"""

from typing import TYPE_CHECKING

from tvmscript import ir
from tvmscript.aliases import late_attributes
from tvmscript.ir import DataType, IRModule, ScriptError
from tvmscript.ir import Node as Object

with ir.traversal.collector_paused():
    from tvmscript import printer, relax, script, te, tir

    ir.traversal.skip_young_collections()

if TYPE_CHECKING:
    from tvmscript import arith, runtime, testing, transform
    from tvmscript import tir as tirx
    from tvmscript.backend import compile
    from tvmscript.backend.build import build, lower
    from tvmscript.dumps import convert, load, save
    from tvmscript.ir import errors as error
    from tvmscript.ir import targets as target
    from tvmscript.runtime import cpu, cuda, device, ext_dev, get_global_func, register_global_func

__all__ = [
    "DataType", "IRModule", "Object", "ScriptError", "arith", "build", "compile", "convert", "cpu",
    "cuda", "device", "error", "ext_dev", "get_global_func", "ir", "load", "lower", "printer",
    "register_global_func", "relax", "runtime", "save", "script", "target", "te", "testing", "tir",
    "tirx", "transform",
]  # fmt: skip

__getattr__ = late_attributes(
    __name__,
    {
        "backend": "compile",
        "backend.build": "build lower",
        "dumps": "convert load save",
        "runtime": "cpu cuda device ext_dev get_global_func register_global_func register_func",
        "runtime.extensions": "register_object",
        "runtime.devices": "device_from_target=device",
        "ir.enumerations": "DataTypeCode",
        "version": "__version__",
    },
)
