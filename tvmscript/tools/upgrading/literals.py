"""Strings that a release reads: attribute keys, dtypes and targets."""

from __future__ import annotations

import json
import re

from tvmscript.grammar import syntax
from tvmscript.ir.errors import IRError
from tvmscript.ir.targets import KINDS, target_options
from tvmscript.tools.upgrading.port import Port, string_of
from tvmscript.tools.upgrading.renames import renamed_dtype, renamed_key
from tvmscript.tools.upgrading.sites import Site

_COMMAND_LINE = re.compile(rf"(?:{'|'.join(KINDS)}) +--?\w")
_VECTOR_DTYPE = re.compile(r"""f["']\w+x\{\w+\}["']""")  # As in f"int8x{lanes}".
_OLD_KEY = re.compile(r"tir\.(?!(?:pyi?|ipynb|json|txt|md|cc|cu|so)$)")  # Not a file's name.
_TAKE_A_KEY = ("with_attr", "without_attr", "get", "call_intrin", "has_nonzero_attr")
_OLD_SCRIPT = re.compile(r"T\.block\(|\bout_sinfo=|\bsinfo_args=")


def port_literals(port: Port) -> None:
    in_calls_of_tvm = {
        id(getattr(each, "value", each) if type(each) is syntax.Keyword else each)
        for call, site in port.each(syntax.Call)
        if site.frame.path(call)
        for each in call.arguments or ()
    }
    operator_names = {
        id(each)
        for test, _ in port.each(syntax.Compare)
        for name, other in ((test.left, test.right), (test.right, test.left))
        if _is_name_of_operator(name)
        for each in getattr(other, "items", None) or [other]
    }
    for node, site in port.each(syntax.Text):
        if _VECTOR_DTYPE.fullmatch(written := node.pieces[0]):
            port.patch.replace(
                node.start + 2, node.start + len(written), renamed_dtype(written[2:])
            )
        elif (text := string_of(node)) is None:
            _script_in_string(port, node, site)
        elif _COMMAND_LINE.match(text):
            _target(port, node, text, id(node) in in_calls_of_tvm)
        elif _OLD_KEY.match(text) and (id(node) in operator_names or _is_key(site)):
            if port.crosses(24, site.frame):
                _key(port, node, site, text)
        else:
            port.patch.replace(node.start + 1, node.start + 1 + len(text), renamed_dtype(text))


def _is_name_of_operator(node: syntax.Syntax) -> bool:
    if not isinstance(node, syntax.Dotted | syntax.Attribute):
        return False
    return syntax.dotted(node.path).split(".")[-2:] == ["op", "name"]


def _is_key(site: Site) -> bool:
    """Whether the string names an attribute of a PrimFunc, an option of a pass or an intrinsic."""
    node, parent, frame = site
    if frame.language in ("I", "R"):
        return False
    if type(parent) is syntax.Call:
        callee = parent.callee
        path = (
            syntax.dotted(callee.path)
            if isinstance(callee, syntax.Dotted | syntax.Attribute)
            else ""
        )
        return path.rpartition(".")[2] in _TAKE_A_KEY
    if type(parent) is syntax.Compare:
        return parent.operator in ("in", "not in") and parent.left is node
    return isinstance(parent, syntax.Entry | syntax.Subscript) and parent.key is node


def _key(port: Port, node: syntax.Text, site: Site, key: str) -> None:
    port.patch.replace(node.start + 1, node.start + 1 + len(key), renamed_key(key))
    value = site.parent.value if type(site.parent) is syntax.Entry else None
    # Passes now look for a plain truth value under these keys.
    if type(value) is syntax.Call and site.frame.member(value) == "T.bool" and value.arguments:
        port.patch.rewrite(value, port.patch.code(value.arguments[0]))


def _target(port: Port, node: syntax.Text, text: str, is_argument: bool) -> None:
    try:
        options = target_options(text)
    except IRError:
        return
    items = (f'"{key}": {v if type(v) is bool else json.dumps(v)}' for key, v in options.items())
    written = f"{{{', '.join(items)}}}".replace('"', node.pieces[0][0])
    if is_argument:
        port.patch.rewrite(node, written)
    else:  # Other Python may count on its being a string.
        message = f"TVM 0.{port.target} takes a target's options only as a dict"
        port.warn(node, "not-ported", message, f"if this is a target, write {written}")


def _script_in_string(port: Port, node: syntax.Text, site: Site) -> None:
    text = port.patch.text
    if (
        type(site.parent) is syntax.ExpressionStatement
        or text.find("def ", node.start, node.end) < 0
    ):
        return
    if (found := _OLD_SCRIPT.search(text, node.start, node.end)) and (
        port.target > 25 or found[0][0] == "T"
    ):
        hint = "`tvmscript upgrade -` takes it on standard input"
        port.warn(node, "not-ported", "TVMScript inside a string is left as it is", hint)
