"""Relax's operators, one file to a family. Importing the package declares them all."""

from tvmscript.ops import binary, calls, effects, unary
from tvmscript.ops.declaration import DECLARED, PUBLIC, Operator, composite, operator
