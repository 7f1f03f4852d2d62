"""Imports, and the names that come from them. An imported name keeps its spelling in the file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.errors import Diagnostic
from tvmscript.tools.upgrading.port import Port
from tvmscript.tools.upgrading.renames import dropped, moved
from tvmscript.tools.upgrading.sites import Frame, imported, member_at

# Other rules port the usual uses of these, and list the rest.
_PORTED_ELSEWHERE = ("T.allocate", "T.ret", "T.StringImm")
_OLD_ATTRIBUTE = re.compile(r"\.((?:ret_)?struct_info_?|sinfo_args)\b")
_MODULES = {"T": "tvm.script.tirx", "I": "tvm.script.ir"}


def port_names(port: Port) -> None:
    for statement, _ in port.each(syntax.Import):
        for alias in statement.aliases:
            port.patch.replace(
                *_extent(port, alias), _new_path(port, alias, imported(statement, alias))
            )
    for from_statement, _ in port.each(syntax.ImportFrom):
        if syntax.dotted(from_statement.path).partition(".")[0] == "tvm":
            _import_from(port, from_statement)
    for dotted, site in port.each(syntax.Dotted):
        _dotted(port, dotted, site.frame)
    for attribute, site in port.each(syntax.Attribute):
        _refuse_split_name(port, attribute, site.frame)
        end = port.patch.end(attribute)
        _type_attribute(port, end - len(syntax.dotted(attribute.path)) - 1, end, site.frame)


def _extent(port: Port, alias: syntax.Alias) -> tuple[int, int]:
    return alias.start, alias.start + len(syntax.dotted(alias.path))


def _new_path(port: Port, node: Syntax, path: str) -> str:
    new = moved(path, port.target)
    if (gone := dropped(new, port.target)) is None:
        return new
    if gone not in _PORTED_ELSEWHERE:
        port.lacks(node, gone)
    return path if new.startswith(gone) and not path.startswith("tvm.tir.") else new


def _import_from(port: Port, statement: syntax.ImportFrom) -> None:
    """A name that has gone to another module than the first name's gets a line of its own."""
    patch, old_module = port.patch, syntax.dotted(statement.path)
    groups = defaultdict[str, dict[int, str]](dict)
    for at, alias in enumerate(statement.aliases):
        module, _, name = _new_path(port, alias, imported(statement, alias)).rpartition(".")
        local = alias.name or syntax.dotted(alias.path)
        groups[module][at] = name if alias.name is None and name == local else f"{name} as {local}"
        if name != alias.path:
            patch.replace(*_extent(port, alias), name if alias.name else groups[module][at])
    staying = moved(old_module, port.target)
    staying = staying if staying in groups else next(iter(groups))
    start = patch.find(old_module, statement.start + len("from"))
    patch.replace(start, start + len(old_module), staying)
    del groups[staying]
    extents = [(alias.start, patch.end(alias)) for alias in statement.aliases]
    patch.remove(extents, [at for names in groups.values() for at in names])
    for module, names in groups.items():
        patch.add_statement(statement, f"from {module} import {', '.join(names.values())}")


def _dotted(port: Port, node: syntax.Dotted, frame: Frame) -> None:
    first, rest = node.path
    if path := frame.path(node):
        old_base = frame.scope[first].path
        base = moved(old_base, port.target)
        is_listed = dropped(base, port.target) and moved(path, port.target).startswith(base)
        new = path if is_listed else _new_path(port, node, path)
        if new.startswith(f"{base}."):
            port.patch.rewrite(node, first + new[len(base) :])
        elif new != path:
            port.patch.rewrite(node, spelling(port, frame, new, first))
    elif first not in ("self", "cls") or len(rest) > 1:  # Those are the file's own attributes.
        start = node.start + len(first) + (len(rest[0]) + 1) * (first in ("self", "cls"))
        _type_attribute(port, start, port.patch.end(node), frame)


def _refuse_split_name(port: Port, node: syntax.Attribute, frame: Frame) -> None:
    """The rules know a name only as one token."""
    if type(node.value) is not syntax.Call and frame.path(node.value).startswith("tvm.script"):
        message, hint = "this name is not followed", "write it without brackets or spaces"
        port.obstacles.append(Diagnostic("not-ported", message, port.span(node), hint))


def _type_attribute(port: Port, start: int, end: int, frame: Frame) -> None:
    for found in _OLD_ATTRIBUTE.finditer(port.patch.text, start, end) if port.target >= 26 else ():
        old = found[1]
        new = re.sub("struct_info_?|sinfo", "ty", old)
        if frame.language or old not in port.own_attributes:
            port.patch.replace(*found.span(1), new)
        else:
            message = f"a class of this file has its own {old}, so this one is left as it is"
            place = syntax.Name(*found.span(1), old)
            port.warn(place, "not-ported", message, f"if it is TVM's, write {new}")


def spelling(port: Port, frame: Frame, path: str, beside: str) -> str:
    """How to write `path` in `frame`. If no name leads there, one is imported after `beside`."""
    reaching = [
        name + path[len(base) :]
        for name, binding in frame.scope.items()
        if binding.statement and path.startswith(f"{(base := moved(binding.path, port.target))}.")
    ]
    neighbour = frame.scope[beside].statement
    if reaching or not isinstance(neighbour, syntax.Statement):
        return min(reaching, key=len, default=path)
    module = ".".join(path.split(".")[: 2 if path.startswith("tvm.") else 1])
    return _import(port, module, module.rpartition(".")[2], neighbour) + path[len(module) :]


def in_namespace(port: Port, frame: Frame, member: str) -> str:
    """How to write a `member` such as "T.let" in `frame`."""
    usual, _, name = member.partition(".")
    if frame.scope[usual].statement and member_at(f"{frame.scope[usual].path}.{name}") == member:
        return member
    visible = {
        key: each
        for key, each in frame.scope.items()
        if each.path and isinstance(each.statement, syntax.Import | syntax.ImportFrom)
    }
    for key, binding in visible.items():
        if member_at(f"{binding.path}.{name}") == member:
            return f"{key}.{name}"
    # A dump has no imports, and needs none.
    scripts = [each.statement for each in visible.values() if each.path.startswith("tvm.script")]
    neighbour = next(iter(scripts or [each.statement for each in visible.values()]), None)
    return f"{_import(port, _MODULES[usual], usual, neighbour)}.{name}" if neighbour else member


def _import(port: Port, module: str, name: str, after: Syntax) -> str:
    """Gives the name that the module gets: `name`, unless that is taken."""
    while name in port.bound_names:
        name += "_"
    package, _, member = module.rpartition(".")
    text = (
        f"from {package} " * bool(package) + f"import {member}" + f" as {name}" * (name != member)
    )
    if (id(after), text) not in port.added_imports:
        port.added_imports.add((id(after), text))
        port.patch.add_statement(after, text)
    return name


def respell_uses(port: Port, root: Syntax, spellings: Mapping[str, str]) -> None:
    """Write the local names in `root` as `spellings` has them."""
    pending = [(root, frozenset[str]())]
    while pending:
        node, hidden = pending.pop()
        name = node.path[0] if type(node) is syntax.Dotted else syntax.name_of(node)
        if name not in hidden and (new := spellings.get(name, name)) != name:
            port.patch.replace(node.start, node.start + len(name), new)
        elif type(node) is syntax.Phrase:
            if any(spellings.get(word, word) != word for word in re.findall(r"\w+", node.text)):
                pending += [(each, hidden) for each in port.reader.inside(node)]
        elif type(node) is syntax.Lambda:
            hidden |= {each.name for each in node.parameters or ()}
        elif type(node) is syntax.Comprehension:
            targets = [each.target for each in node.clauses if type(each) is syntax.ForClause]
            hidden |= {syntax.name_of(part) for each in targets for part in syntax.items_of(each)}
        pending += [(part, hidden) for part in syntax.parts_of(node)]
