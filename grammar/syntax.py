"""The syntax tree. Each node has the offsets of its text, then its rule's children in order.

A part that was left out is None. `end` may take in the spaces that follow.
"""

from __future__ import annotations

from collections import namedtuple
from typing import Any, TypeAlias

Syntax: TypeAlias = Any


def _syntax(name: str, children: str = "") -> Any:
    return namedtuple(name, f"start end {children}", module=__name__)


# Expressions
Name = _syntax("Name", "name")
Dotted = _syntax("Dotted", "path")  # `path` is the first name, and the tuple of the others.
Literal = _syntax("Literal", "value")
Phrase = _syntax("Phrase", "text")
Text = _syntax("Text", "pieces")  # String literals side by side, with their quotes.
Tuple = _syntax("Tuple", "items")
List = _syntax("List", "items")
Dict = _syntax("Dict", "entries")
Entry = _syntax("Entry", "key value")
Starred = _syntax("Starred", "value")
DoubleStarred = _syntax("DoubleStarred", "value")
Comprehension = _syntax("Comprehension", "element clauses")  # A clause is a ForClause or a test.
ForClause = _syntax("ForClause", "target iterable")
Call = _syntax("Call", "callee arguments")
Keyword = _syntax("Keyword", "name value")
Subscript = _syntax("Subscript", "value key")
Slice = _syntax("Slice", "lower upper step")
Attribute = _syntax("Attribute", "value path")
Unary = _syntax("Unary", "operator operand")
Binary = _syntax("Binary", "left operator right")
Compare = _syntax("Compare", "left operator right")
Logical = _syntax("Logical", "left operator right")
Conditional = _syntax("Conditional", "then test otherwise")
Lambda = _syntax("Lambda", "parameters body")
LambdaParameter = _syntax("LambdaParameter", "stars name default")

# Statements
ExpressionStatement = _syntax("ExpressionStatement", "value")
Assign = _syntax("Assign", "target value")
AnnotatedAssign = _syntax("AnnotatedAssign", "target annotation value")
AugmentedAssign = _syntax("AugmentedAssign", "target operator value")
Return = _syntax("Return", "value")
Assert = _syntax("Assert", "test message")
Pass = _syntax("Pass")
Break = _syntax("Break")
Continue = _syntax("Continue")
Import = _syntax("Import", "aliases")
ImportFrom = _syntax("ImportFrom", "path aliases")
Alias = _syntax("Alias", "path name")
If = _syntax("If", "test body otherwise")
For = _syntax("For", "target iterable body")
While = _syntax("While", "test body")
With = _syntax("With", "contexts body")
Context = _syntax("Context", "value target")
FunctionDef = _syntax("FunctionDef", "decorators name parameters returns body")
ClassDef = _syntax("ClassDef", "decorators name bases body")
Parameter = _syntax("Parameter", "stars name annotation default")
# A statement at the top of a file that the grammar does not cover; `error` says where it stopped.
Unreadable = _syntax("Unreadable", "error")


def dotted(path: Any) -> str:
    """The text of a `path`, which is a name or that of a `Dotted`."""
    return path if isinstance(path, str) else ".".join((path[0], *path[1]))
