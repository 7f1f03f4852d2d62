"""Relax under TVM's names."""

from tvmscript.builder import BlockBuilder
from tvmscript.ir import *  # noqa: F403
from tvmscript.parser import R as op
