"""A module: functions by name, with what they share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tvmscript.aliases import lacks
from tvmscript.ir.core import BaseFunc, GlobalVar, HasAttrs, attribute_map
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.node import Attrs, Node, frozen, ignored, node, settle

# Functions by their names or their `GlobalVar`s.
Functions: TypeAlias = "IRModule | Mapping[str, BaseFunc] | Mapping[GlobalVar, BaseFunc]"


class UnknownFunctionError(IRError, KeyError):
    """A module has no function of that name."""


def _name_of(key: str | GlobalVar) -> str:
    name = key.name_hint if isinstance(key, GlobalVar) else key
    if not isinstance(name, str):
        raise IRError("bad-name", f"a function is named by a string or a GlobalVar, not {key!r}")
    return name


@lacks(
    "global_var_map_ source_map",
    "these tables (use get_global_var, and the span of a binding)",
)
@node
class IRModule(HasAttrs):
    """A mapping from names to functions, and the one node that can be changed in place.

    Passes leave their input as it is and return a new module.
    """

    definitions: dict[str, Any]
    attrs: Attrs
    global_infos: Attrs
    class_name: str = ignored(default="Module")

    def __new__(
        cls,
        functions: Functions | None = None,
        attrs: Mapping[str, object] | None = None,
        global_infos: Mapping[str, Sequence[Node]] | None = None,
        definitions: Functions | None = None,
        class_name: str = "Module",
    ) -> IRModule:
        module = cls.make({}, attribute_map(attrs), frozen(dict(global_infos or ())), class_name)
        module.update(definitions or functions or {})
        return module

    @property
    def __name__(self) -> str:
        return self.class_name

    @staticmethod
    def from_expr(expr: BaseFunc, functions: Functions | None = None) -> IRModule:
        """A module with the function `expr` under its public name, or as "main"."""
        module = IRModule(functions)
        module[expr.__name__] = expr
        return module

    def __getitem__(self, key: str | GlobalVar) -> Any:
        name = _name_of(key)
        if name not in self.definitions:
            hint = did_you_mean(name, self.definitions)
            raise UnknownFunctionError("unknown-function", f"no function is called {name!r}", hint)
        return self.definitions[name]

    def __setitem__(self, key: str | GlobalVar, function: BaseFunc) -> None:
        if not isinstance(function, BaseFunc):
            raise IRError("not-a-function", f"a module holds functions, not {function!r}")
        self.definitions[_name_of(key)] = function

    def __delitem__(self, key: str | GlobalVar) -> None:
        del self.definitions[_name_of(key)]

    def __contains__(self, key: str | GlobalVar) -> bool:
        return _name_of(key) in self.definitions

    def __iter__(self) -> Iterator[GlobalVar]:
        return iter(self.get_global_vars())

    def __len__(self) -> int:
        return len(self.definitions)

    def __bool__(self) -> bool:
        return True

    def get_global_var(self, name: str) -> GlobalVar:
        return GlobalVar(name, self[name].ty)

    def get_global_vars(self) -> list[GlobalVar]:
        return [self.get_global_var(name) for name in sorted(self.definitions)]

    keys = get_global_vars

    def items(self) -> list[tuple[GlobalVar, BaseFunc]]:
        return [(var, self[var]) for var in self.get_global_vars()]

    functions_items = items

    def values(self) -> list[BaseFunc]:
        return [function for _, function in self.items()]

    @property
    def functions(self) -> dict[GlobalVar, BaseFunc]:
        return dict(self.items())

    def update(self, other: Functions) -> None:
        for key, function in other.items():
            self[key] = function

    def update_func(self, var: str | GlobalVar, func: BaseFunc) -> None:
        self[var] = func

    def update_global_info(self, name: str, global_info: Sequence[Node]) -> None:
        settle(self, global_infos=frozen({**self.global_infos, name: global_info}))

    def clone(self) -> IRModule:
        return self.replace()
