"""Modules, and the containers that hold modules and parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.module import IRModule
from tvmscript.nn.effects import Effect
from tvmscript.nn.exporter import Exporter
from tvmscript.nn.spec import ModuleSpec, ModuleSpecType
from tvmscript.nn.subroutine import SubroutineMixin
from tvmscript.nn.tensor import (
    Object,
    Parameter,
    Tensor,
    get_default_dtype,
    set_default_dtype,
    wrap_nested,
)

if TYPE_CHECKING:
    from tvmscript.backend.driver import Pipeline
    from tvmscript.nn.extern import ExternModule
    from tvmscript.nn.torch import TorchModule
    from tvmscript.runtime import Device

__all__ = [
    "Effect", "Module", "ModuleDict", "ModuleList", "Object", "Parameter", "ParameterDict",
    "ParameterList", "SubroutineMixin", "Tensor", "get_default_dtype", "set_default_dtype",
    "wrap_nested",
]  # fmt: skip

Item = TypeVar("Item")


class Module(SubroutineMixin):
    """A part of a model. Its attributes hold its parameters, its effects and other modules."""

    def _children(self) -> list[tuple[str, object]]:
        return list(vars(self).items())

    def _set_child(self, key: str, child: object) -> None:
        setattr(self, key, child)

    def _find(self, kind: type[Item], prefix: str = "") -> Iterator[tuple[str, Item]]:
        for key, child in self._children():
            if isinstance(child, kind):
                yield prefix + key, child
            elif isinstance(child, Module):
                yield from child._find(kind, f"{prefix}{key}.")

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its dotted path, in the order in which functions take them."""
        return self._find(Parameter, prefix)

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(
        self, *, prefix: str = "", destination: dict[str, Parameter] | None = None
    ) -> dict[str, Parameter]:
        destination = {} if destination is None else destination
        destination.update(self.named_parameters(prefix))
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, object], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Give the parameters the values of arrays, tensors or other parameters, all or none.

        The result has the names that are missing and those that are unexpected.
        """
        own = self.state_dict()
        missing = [name for name in own if name not in state_dict]
        unexpected = [name for name in state_dict if name not in own]
        if strict and (missing or unexpected):
            raise KeyError(f"the state lacks {missing}, and has the unknown names {unexpected}")
        checked = {
            name: own[name]._checked(value.data if isinstance(value, Parameter) else value, name)
            for name, value in state_dict.items()
            if name in own
        }
        for name, data in checked.items():
            own[name].data = data
        return missing, unexpected

    def __call__(self, *args: object, **kwargs: object) -> Any:
        if not hasattr(self, "forward"):
            raise NotImplementedError(f"{type(self).__name__} has no method `forward`")
        return self.forward(*args, **kwargs)

    def to(self, dtype: DTypeLike | None = None) -> None:
        """Change the dtype of everything in the module, and its attribute `dtype` if it has one."""
        for _, child in self._children():
            if callable(convert := getattr(child, "to", None)):
                convert(dtype=dtype)
        if dtype is not None and isinstance(getattr(self, "dtype", None), str):
            self._set_child("dtype", dtype)

    @overload
    def export_tvm(
        self, spec: ModuleSpecType, debug: bool = False, allow_extern: Literal[False] = False
    ) -> tuple[IRModule, list[tuple[str, Parameter]]]: ...

    @overload
    def export_tvm(
        self, spec: ModuleSpecType, debug: bool = False, *, allow_extern: Literal[True]
    ) -> tuple[IRModule, list[tuple[str, Parameter]], list[ExternModule]]: ...

    @overload
    def export_tvm(
        self, spec: ModuleSpecType, debug: bool, allow_extern: Literal[True]
    ) -> tuple[IRModule, list[tuple[str, Parameter]], list[ExternModule]]: ...

    def export_tvm(
        self, spec: ModuleSpecType, debug: bool = False, allow_extern: bool = False
    ) -> (
        tuple[IRModule, list[tuple[str, Parameter]]]
        | tuple[IRModule, list[tuple[str, Parameter]], list[ExternModule]]
    ):
        """A Relax function for each method in `spec`, and the parameters that they take.

        `debug` allows `op.debug_func`. `allow_extern` adds the external modules to the result.
        """
        mod, parameters, external = Exporter(debug).build(ModuleSpec.from_raw(spec, self))
        if external and not allow_extern:
            raise ValueError("the module calls external modules: export it with allow_extern=True")
        return (mod, parameters, external) if allow_extern else (mod, parameters)

    def jit(
        self,
        spec: ModuleSpecType,
        device: Device | str = "cpu",
        pipeline: Pipeline = "default_build",
        out_format: str = "torch",
        debug: bool = False,
    ) -> TorchModule:
        """Compile the methods with the parameters' present values. `result["forward"]` takes any
        library's tensors, returns those of `out_format` ("torch" or "numpy"), and keeps the
        effects from call to call."""
        from tvmscript.nn.torch import compiled

        return compiled(ModuleSpec.from_raw(spec, self), device, pipeline, out_format, debug)


class _List(Module, MutableSequence[Item]):
    """A list whose items are the module's children, named by their positions."""

    def __init__(self, items: Iterable[Item] | None) -> None:
        self._items: list[Item] = []
        self.extend(items or ())

    def _checked(self, item: Item) -> Item:
        return item

    def _children(self) -> list[tuple[str, object]]:
        return [*((str(at), item) for at, item in enumerate(self._items)), *super()._children()]

    def _set_child(self, key: str, child: object) -> None:
        if key.isdigit():
            self[int(key)] = cast(Item, child)
        else:
            super()._set_child(key, child)

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, idx: int) -> Item: ...
    @overload
    def __getitem__(self, idx: slice) -> list[Item]: ...
    def __getitem__(self, idx: int | slice) -> Item | list[Item]:
        return self._items[idx]

    def __setitem__(self, idx: int, item: Item) -> None:  # type: ignore[override]
        self._items[idx] = self._checked(item)

    def __delitem__(self, idx: int | slice) -> None:
        del self._items[idx]

    def insert(self, idx: int, item: Item) -> None:
        self._items.insert(idx, self._checked(item))


class _Dict(Module, MutableMapping[str, Item]):
    """A dict whose values are the module's children."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # As for any other module.

    def __init__(self, items: Mapping[str, Item] | None) -> None:
        self._items: dict[str, Item] = {}
        self.update(items or {})

    def _checked(self, item: Item) -> Item:
        return item

    def _children(self) -> list[tuple[str, object]]:
        return [*self._items.items(), *super()._children()]

    def _set_child(self, key: str, child: object) -> None:
        if key in self._items:
            self[key] = cast(Item, child)
        else:
            super()._set_child(key, child)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __getitem__(self, key: str) -> Item:
        return self._items[key]

    def __setitem__(self, key: str, item: Item) -> None:
        if not isinstance(key, str):
            raise TypeError(f"{type(self).__name__} keys must be strings, not {type(key).__name__}")
        self._items[key] = self._checked(item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]


_ITEMS = property(lambda self: self._items, lambda self, items: setattr(self, "_items", items))


def _parameter(item: object, what: str) -> Parameter:
    if not isinstance(item, Parameter):
        raise TypeError(f"{what} must be nn.Parameter, not {type(item).__name__}")
    return item


class ModuleList(_List[Module]):
    """Modules in order. Calling it passes a value through each in turn."""

    modules = _ITEMS

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)

    def forward(self, x: object) -> object:
        for module in self:
            x = module(x)
        return x


class ModuleDict(_Dict[Module]):
    modules = _ITEMS

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__(modules)


class ParameterList(_List[Parameter]):
    params = _ITEMS

    def __init__(self, params: Iterable[Parameter] | None = None) -> None:
        super().__init__(params)

    def _checked(self, item: Parameter) -> Parameter:
        return _parameter(item, "ParameterList elements")


class ParameterDict(_Dict[Parameter]):
    params = _ITEMS

    def __init__(self, params: Mapping[str, Parameter] | None = None) -> None:
        super().__init__(params)

    def _checked(self, item: Parameter) -> Parameter:
        return _parameter(item, "ParameterDict values")
