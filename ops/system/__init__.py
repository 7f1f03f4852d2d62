"""Operators for calls, devices, memory and effects, which compute no elements of their own."""

from tvmscript.ops.system import calls, devices, distributed, effects, inspection, memory
