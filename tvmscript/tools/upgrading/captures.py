"""Names that a Relax signature takes from the Python function around it.

TVM evaluates the signature again, with the function's globals and its closure. A name that only
the signature uses is in neither, unless the body declares it `nonlocal`.
"""

from __future__ import annotations

import re

from tvmscript.grammar import syntax
from tvmscript.parser.skipping import free_names
from tvmscript.tools.upgrading.port import Port
from tvmscript.tools.upgrading.sites import Frame, Site


def port_captures(port: Port) -> None:
    functions = list(port.each(syntax.FunctionDef))
    in_python = {id(site.frame.scope.maps[0]) for _, site in functions if not site.frame.language}
    declared = " ".join(re.findall(r"\bglobal ([\w, ]+)", port.patch.text)) if in_python else ""
    around = 0  # Where the latest function of ours ends. Its closure serves those inside it.
    for node, site in functions if in_python else ():
        if not site.frame.marks(node) or node.start < around:
            continue
        around = node.end
        if "R.function" not in map(site.frame.member, node.decorators or ()):
            continue
        types = [*(each.annotation for each in node.parameters or ()), node.returns]
        used = free_names(port.reader, [each for each in types if each])
        names = dict.fromkeys(syntax.path_of(each)[0] for each in used)
        local = [name for name in names if _is_local(name, site.frame, in_python)]
        known = {*re.findall(r"\w+", declared), *_captured(port, node, site)} if local else set()
        if lacking := [name for name in local if name not in known]:
            first = node.body[0]
            margin = port.patch.margin(first.start)
            gap = "; " if margin is None else f"\n{margin}"
            port.patch.surround(first.start, node.end + 1, f"nonlocal {', '.join(lacking)}{gap}")


def _is_local(name: str, frame: Frame, in_python: set[int]) -> bool:
    """Whether `name` is a variable of a Python function. TVM supplies its own modules."""
    scope = next((each for each in frame.scope.maps if name in each), {})
    return id(scope) in in_python and not (name in ("I", "R", "T", "tvm") and scope[name].path)


def _captured(port: Port, node: syntax.FunctionDef, site: Site) -> set[str]:
    """The functions of a module share what they capture."""
    parent = site.parent
    is_module = type(parent) is syntax.ClassDef and "I.ir_module" in map(
        site.frame.member, parent.decorators or ()
    )
    members = parent.body if is_module and type(parent) is syntax.ClassDef else [node]
    names: set[str] = set()
    for member in members:
        if type(member) is syntax.FunctionDef:
            own = {each.name for each in member.parameters or ()}
            own.update(*map(syntax.bound_names, member.body))
            for part in port.reader.walk(*member.body):
                found = part.names if type(part) is syntax.Nonlocal else syntax.path_of(part)[:1]
                names.update(name for name in found if name not in own)
    return names
