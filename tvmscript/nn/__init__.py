"""Models written as Python classes, as in PyTorch, and exported to Relax: `relax.frontend.nn`."""

import sys

from tvmscript.aliases import late_attributes
from tvmscript.nn import core, modules, op, spec
from tvmscript.nn.core import *  # noqa: F403
from tvmscript.nn.exporter import add_extern
from tvmscript.nn.extern import ExternModule, ObjectModule, SourceModule
from tvmscript.nn.modules import *  # noqa: F403
from tvmscript.nn.op import *  # noqa: F403
from tvmscript.nn.visitor import Mutator

# `nn.extern` is the operator. Importing the module of that name by TVM's path would replace it.
sys.modules["tvmscript.relax.frontend.nn.extern"] = sys.modules[f"{__name__}.extern"]

__getattr__ = late_attributes(__name__, {})
