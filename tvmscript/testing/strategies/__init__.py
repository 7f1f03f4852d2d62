"""Hypothesis strategies for types, programs and their inputs. They need `hypothesis` installed.

Every program is well formed, and runs on whatever `inputs` draws for it.
"""

from tvmscript.testing.strategies.operators import OPERATORS
from tvmscript.testing.strategies.relax import CONSTRUCTS, functions, modules
from tvmscript.testing.strategies.tir import prim_funcs
from tvmscript.testing.strategies.types import dimensions, dtypes, shapes, tensor_types, types
from tvmscript.testing.strategies.values import inputs

__all__ = [
    "CONSTRUCTS", "OPERATORS", "dimensions", "dtypes", "functions", "inputs", "modules",
    "prim_funcs", "shapes", "tensor_types", "types",
]  # fmt: skip
