"""The outline of any Python has the definitions that Python's own parser finds."""

import ast
import asyncio
import dataclasses
import inspect
from pathlib import Path

import pytest

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source


def defined(statements):
    for node in statements:
        if isinstance(node, syntax.Definition):
            yield node.name, list(defined(node.body))
        for block in syntax.blocks_of(node):
            yield from defined(block)


def defined_for_python(node):
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield part.name, list(defined_for_python(part))
        else:
            yield from defined_for_python(part)


@pytest.mark.parametrize("module", [asyncio.base_events, dataclasses, inspect, ast])
def test_the_standard_library(module):
    text = Path(module.__file__).read_text("utf-8")
    found = list(defined(Reader(new_source(text)).statements()))
    assert found == list(defined_for_python(ast.parse(text)))


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("a, (b, c) = 1j", "a b c"),
        ("a: int = f(k=1j)", "a int"),
        ("a |= await b", "a"),
        ("from . import a, b as c", "a c"),
        ("from m import *", "*"),
        ("async with f(k=1) as a: pass", "a"),
        ("yield E(k=1)", ""),
    ],
)
def test_an_unreadable_line_has_every_name_that_it_binds(line, names):
    (statement,) = Reader(new_source(line)).statements()
    assert set(statement.names) == set(names.split())


def test_deep_indentation_ends():
    text = "".join(" " * depth + "try:\n" for depth in range(2000))
    assert type(Reader(new_source(text)).statements()[0]) is syntax.Unreadable
