"""Bridges to other frameworks. Each needs its framework installed."""

from tvmscript.aliases import late_attributes

__getattr__ = late_attributes(__name__, {})
