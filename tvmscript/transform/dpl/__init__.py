"""The dataflow pattern language: finding forms in Relax code, and replacing them."""

from tvmscript.aliases import late_attributes
from tvmscript.transform.dpl import pattern
from tvmscript.transform.dpl.context import PatternContext
from tvmscript.transform.dpl.pattern import *  # noqa: F403
from tvmscript.transform.dpl.rewrite import (
    ExprPatternRewriter,
    OrRewriter,
    PatternMatchingRewriter,
    rewrite_bindings,
    rewrite_call,
)

__all__ = [
    "ExprPatternRewriter", "OrRewriter", "PatternContext",
    "PatternMatchingRewriter", "rewrite_bindings", "rewrite_call",
]  # fmt: skip
__all__ += pattern.__all__


__getattr__ = late_attributes(__name__, {})
