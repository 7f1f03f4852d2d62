"""Bridges to other libraries, under TVM's names."""

from tvmscript.aliases import late_attributes

__getattr__ = late_attributes(__name__, {})
