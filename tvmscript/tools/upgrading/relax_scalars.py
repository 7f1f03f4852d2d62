"""Scalars in a Relax function. From 0.26 on a dimension is a value like any other."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression, Statement, Syntax
from tvmscript.tools.upgrading.names import in_namespace, respell_uses
from tvmscript.tools.upgrading.port import Port, argument, string_of, value_of
from tvmscript.tools.upgrading.sites import NEW_VARIABLE, Frame, Site

_DECLARATION = re.compile(r"T\.(?:u?int\d+|float\d+|bool)$")
_ALIAS = "assigning a dimension only gives it a name"


def port_relax_scalars(port: Port) -> None:
    if port.target < 26:
        return
    for node, site in port.each(syntax.FunctionDef):
        if site.frame.marks(node) == "R" and port.age_of(node).earliest < 26:
            _Aliases(port, node, site.frame).run(node.body)
    for call, site in port.each(syntax.Call):
        if site.frame.member(call) == "R.Prim" and (value := argument(call, "value", 1)):
            _stated_value(port, call, site, value_of(value))


class _Aliases:
    """`m = n * 4` would now be a binding, and shapes would hold `m`."""

    def __init__(self, port: Port, node: syntax.FunctionDef, frame: Frame) -> None:
        self.port, self.frame = port, frame
        signature = port.patch.text[node.start : node.body[0].start]
        quoted = " ".join(re.findall(r"""["']([^"'\n]*)["']""", signature))
        self.is_size = dict.fromkeys(re.findall(r"\w+", quoted), True)
        self.parameters = {each.name for each in node.parameters or ()}
        self.is_size |= dict.fromkeys(self.parameters, False)

    def run(self, statements: Sequence[Statement]) -> None:
        for node in statements:
            if type(node) is syntax.Assign and isinstance(node.value, Expression):
                self._assign(node.target, node.value)
            elif type(node) is syntax.AnnotatedAssign:
                self.is_size[syntax.name_of(node.target)] = False
            for block in syntax.blocks_of(node):
                self.run(block)

    def _assign(self, target: Expression, value: Expression) -> None:
        is_unpacked = isinstance(target, syntax.Tuple | syntax.List)
        if is_unpacked and isinstance(value, syntax.Tuple | syntax.List):
            for each, item in zip(target.items or (), value.items or ()):  # type: ignore[attr-defined]
                self._assign(each, item)
            return
        opened = self.port.opened(value)
        is_size = self._is_shape(opened) if is_unpacked else self._is_size(opened)
        # A parameter that is declared again in the body is what `_stated_value` leaves.
        is_size &= syntax.name_of(opened) not in self.parameters
        member = self.frame.member(opened) if type(opened) is syntax.Call else ""
        is_kept = member in ("T.meta_var", "I.meta_var", "T.var", "T.Var", "T.SizeVar")
        if type(opened) is syntax.Call and _DECLARATION.match(member):
            is_kept = argument(opened, "expr", 0) is None
        site = Site(value, None, self.frame)
        if is_size and not is_kept and self.port.changes_meaning(26, site, _ALIAS):
            self.port.patch.wrap(
                value, f"{in_namespace(self.port, self.frame, 'T.meta_var')}(", ")"
            )
        for each in syntax.items_of(target):
            self.is_size[syntax.name_of(each)] = is_size or is_kept

    def _is_shape(self, node: Syntax) -> bool:
        code = self.port.patch.code(node)
        return bool(re.search(r"\.(?:struct_info|ty)\.(?:shape|values)(?:\.values)?$", code))

    def _is_size(self, root: Expression) -> bool:
        pending = [root]
        while pending:
            node = self.port.opened(pending.pop())
            if isinstance(node, syntax.Infix):
                pending += [node.left, node.right]
            elif type(node) is syntax.Unary:
                pending.append(node.operand)
            elif self._is_dimension(node):
                return True
        return False

    def _is_dimension(self, node: Expression) -> bool:
        if type(node) is syntax.Subscript:
            return self._is_shape(node.value)
        if type(node) is syntax.Call:
            return self.frame.member(node).startswith("T.")
        return type(node) is syntax.Name and self._names_size(node.name)

    def _names_size(self, name: str) -> bool:
        if name in self.is_size:
            return self.is_size[name]
        binding = self.frame.scope.parents.get(name)
        value = getattr(binding and binding.statement, "value", None)
        if not isinstance(value, syntax.Call | syntax.Phrase):
            return False
        value = self.port.opened(value)
        return bool(
            NEW_VARIABLE.match(self.frame.path(value))
            or _DECLARATION.match(self.frame.member(value))
        )


def _stated_value(port: Port, call: syntax.Call, site: Site, value: Expression) -> None:
    """A parameter `k: R.Prim(value="n")` that defines `n` becomes the parameter `n`. Where the
    value follows from a binding, the dtype says enough."""
    patch, function, parameter = port.patch, site.frame.definition, site.parent
    name = string_of(value) or syntax.name_of(value)
    if type(function) is not syntax.FunctionDef:
        return port.lacks(call, "R.Prim(value=...)")
    body = patch.text[function.body[0].start : function.end]
    declared = re.search(rf"\b{re.escape(name)} *= *\w+\.(\w+\d)\(", body) if name else None
    is_float = type(value) is syntax.Literal and type(value.value) is float
    typed = re.match(r"\w+\.(u?int\d+|float\d+)\(", patch.code(value))
    dtype = (declared or typed or [0, "float32" if is_float else "int64"])[1]
    if type(parameter) is syntax.Parameter:
        earlier = patch.text[patch.find("(", patch.find("def", function.start)) : parameter.start]
        if not (string_of(value) and name.isidentifier()) or re.search(rf"\b{name}\b", earlier):
            hint = "give it the dtype alone, and check its value with R.match_cast"
            return port.lacks(call, "R.Prim(value=...) as a condition on a parameter", hint)
        patch.replace(parameter.start, parameter.start + len(parameter.name), name)
        for statement in function.body:
            respell_uses(port, statement, {parameter.name: name})
    elif type(parameter) is not syntax.AnnotatedAssign and call.start > function.body[0].start:
        return port.lacks(call, "R.Prim(value=...)", "bind the scalar, and use it as a dimension")
    patch.replace(patch.find("(", patch.end(call.callee)), patch.end(call), f'("{dtype}")')
