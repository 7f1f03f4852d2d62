"""Replacing the parts of a model, as quantisation does with its linear layers."""

from __future__ import annotations

from tvmscript.nn.core import Module, ModuleDict, ModuleList, ParameterDict, ParameterList
from tvmscript.nn.effects import Effect
from tvmscript.nn.tensor import Parameter

_METHODS = (
    (ModuleDict, "visit_moduledict"),
    (ModuleList, "visit_modulelist"),
    (ParameterDict, "visit_parameterdict"),
    (ParameterList, "visit_parameterlist"),
    (Module, "visit_module"),
    (Effect, "visit_effect"),
    (Parameter, "visit_param"),
)


class Mutator:
    """Each `visit_` method gets a part with its dotted path, and returns what takes its place."""

    def visit(self, name: str, node: object) -> object:
        """Visit the children of `node`, and replace them in place."""
        if isinstance(node, Module):
            for key, child in node._children():
                if method := next((m for kind, m in _METHODS if isinstance(child, kind)), None):
                    path = f"{name}.{key}" if name else key
                    node._set_child(key, getattr(self, method)(path, child))
        return node

    def visit_module(self, name: str, node: Module) -> object:
        return self.visit(name, node)

    def visit_effect(self, name: str, node: Effect) -> object:
        return self.visit(name, node)

    def visit_param(self, name: str, node: Parameter) -> object:
        return self.visit(name, node)

    visit_moduledict = visit_modulelist = visit_parameterdict = visit_parameterlist = visit_module
