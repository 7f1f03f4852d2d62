"""TVM's module paths: which of our modules each one means, and which we leave out.

Paths here are relative to the package. Nothing is imported until it is asked for.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn, TypeVar

C = TypeVar("C", bound=type)
_ROOT = "tvmscript."


def _by_path(groups: Mapping[str, str]) -> dict[str, str]:
    return {path: key for key, paths in groups.items() for path in paths.split()}


# A target is a module, or "module:attribute". The modules inside a target come with it.
_PATHS_BY_TARGET = {
    "analysis": "analysis.analysis relax.analysis relax.analysis.analysis",
    "analysis.mutator": "relax.expr_functor",
    "analysis.statements": "tir.analysis tir.analysis.analysis tir.stmt_functor",
    "arith.sym": "sym sym.analyzer",
    "importers.onnx": "relax.frontend.onnx relax.frontend.onnx.onnx_frontend",
    "importers.torch": "relax.frontend.torch",
    "ir": "ir.attrs ir.base ir.expr ir.function ir.global_info ir.op ir.type",
    "backend.build": "driver",
    "ir.errors": "base error",
    "ir.prim": "ir.prim.expr ir.prim.op",
    "ir.targets": "target target.target",
    "nn": "relax.frontend.nn",
    "printer.highlight": "script.highlight",
    "relax": (
        "relax.block_builder relax.expr relax.global_info relax.ty relax.type relax.utils "
        "relax.vm_build"
    ),
    "relax.frontend": "relax.frontend.common",
    "relax.training": "relax.training.utils",
    "relax:op": "relax.op",
    "runtime": "_ffi _ffi.registry nd relax.vm runtime.ndarray runtime.vm",
    "schedule": "tir.schedule",
    "script": "script.parser",
    "script.ir_builder.tirx": "script.ir_builder.tir tir.script.builder tirx.script.builder",
    "script.entry": (
        "relax.script.parser.entry script.parser.relax.entry script.parser.tir.entry "
        "script.parser.tirx.entry tir.script.parser.entry tirx.script.parser.entry"
    ),
    "script:ir": "script.ir",
    "script:relax": "script.relax relax.script relax.script.parser",
    "script:tir": "script.tir script.tirx tir.script tir.script.parser tirx.script.parser",
    "te": "te.operation",
    "testing": "testing.utils",
    "testing.schedules": "schedule.testing",
    "tir": "prim s_tir tirx tir.buffer tir.expr tir.function tir.op tir.stmt tir.type",
    "transform": (
        "instrument ir.instrument ir.transform relax.transform relax.transform.transform "
        "tir.transform relax.transform.legalize_ops transform.legalize_ops transform.transform"
    ),
    "transform.block_rewrite": "relax.binding_rewrite",
    "transform.dpl": "relax.dpl",
    "transform.dpl.library": (
        "relax.backend.pattern_registry relax.backend.patterns relax.backend.utils"
    ),
    "transform.extern_modules": "transform.attach_external_modules",
    "transform.legalize": "relax.transform.legalize_ops.common",
    "transform.pipelines": "relax.pipeline",
}
_ALIASES = _by_path(_PATHS_BY_TARGET)

_PATHS_BY_OMISSION = {
    "the importers of other models than ONNX's and PyTorch's (export to ONNX)": (
        "relax.frontend.stablehlo relax.frontend.tflite"
    ),
    "auto-tuning (tvmscript.compile needs none)": (
        "meta_schedule dlight tir.meta_schedule tir.dlight"
    ),
    "RPC (run the program where the device is, from an exported library)": "rpc",
    "Python functions in modules (use register_global_func and R.call_packed)": (
        "relax.base_py_module relax.BasePyModule"
    ),
    "the bytecode machine (use tvmscript.compile)": "relax.exec_builder relax.ExecBuilder",
}
_LEFT_OUT = _by_path(_PATHS_BY_OMISSION)


def _omission(path: str, what: str) -> str:
    return f"{_ROOT}{path} is not available: tvmscript leaves out {what}"


class Refusal(ModuleType):
    """Stands for a module that is left out, and for anything in it."""

    __path__ = ()  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Refusal:
        if name.startswith("_") or name == "pytestmark":
            raise AttributeError(name)
        return Refusal(f"{self.__name__}.{name}", self.__doc__)

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError(_omission(self.__name__.removeprefix(_ROOT), str(self.__doc__)))

    __getitem__ = __iter__ = __mro_entries__ = __call__

    def __instancecheck__(self, _: object) -> bool:
        return False

    def __or__(self, other: object) -> object:
        """In an annotation."""
        return other

    __ror__ = __or__


def _refusal(path: str) -> Refusal | None:
    """What stands for `path`, if it is refused or lies inside what is."""
    from tvmscript.left_out import REFUSED

    outer = sys.modules.get(_ROOT + path.rpartition(".")[0])
    what = outer.__doc__ if isinstance(outer, Refusal) else REFUSED.get(path)
    return None if what is None else Refusal(_ROOT + path, what)


class _Lacking:
    def __init__(self, name: str, what: str) -> None:
        self._name, self._what = name, what

    def __get__(self, instance: object, owner: type) -> NoReturn:
        path = f"{owner.__name__}.{self._name}"
        raise AttributeError(_omission(path, self._what).removeprefix(_ROOT))


def lacks(names: str, what: str) -> Callable[[C], C]:
    """For a class: TVM's has attributes of these `names`, and asking for one says why it fails."""

    def mark(cls: C) -> C:
        for name in names.split():
            setattr(cls, name, _Lacking(name, what))
        return cls

    return mark


def _load(target: str) -> ModuleType:
    module, _, attribute = target.partition(":")
    found = import_module(_ROOT + module)
    return getattr(found, attribute) if attribute else found


def _aliased(path: str) -> ModuleType | None:
    """The module that `path` is another name for, or None."""
    if path in _ALIASES:
        return _load(_ALIASES[path])
    outer, _, name = path.rpartition(".")
    parent = sys.modules.get(_ROOT + outer)
    if parent is None or parent.__name__ == _ROOT + outer or isinstance(parent, Refusal):
        return None
    if hasattr(parent, "__file__"):
        return import_module(f"{parent.__name__}.{name}")
    member = getattr(parent, name, None)  # Of a namespace, such as `R.nn`.
    return member if isinstance(member, ModuleType) else None


class _Finder:
    """The import hook. It comes first, or a package's files would load again under its alias."""

    @classmethod
    def find_spec(cls, name: str, *_: object) -> ModuleSpec | None:
        path = name.removeprefix(_ROOT)
        if path in _LEFT_OUT and path != name:
            raise ImportError(_omission(path, _LEFT_OUT[path]), name=name)
        target = None if path == name else _aliased(path)
        return None if target is None else ModuleSpec(name, cls, loader_state=target)  # type: ignore[arg-type]

    @staticmethod
    def create_module(_: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        target = sys.modules[placeholder.__name__] = placeholder.__spec__.loader_state
        if not hasattr(target, "__file__"):
            target.__path__ = ()  # Python looks for modules only inside what has a path.


class _LastFinder(_Finder):
    """The import hook for what nothing else has found."""

    @classmethod
    def find_spec(cls, name: str, *_: object) -> ModuleSpec | None:
        target = _refusal(name.removeprefix(_ROOT)) if name.startswith(_ROOT) else None
        return None if target is None else ModuleSpec(name, cls, loader_state=target)  # type: ignore[arg-type]


sys.meta_path.insert(0, _Finder)
sys.meta_path.append(_LastFinder)


def late_attributes(
    package: str, homes: Mapping[str, str], otherwise: str | None = None
) -> Callable[[str], Any]:
    """A `__getattr__` for `package`, which loads what it is asked for.

    That is a name in `homes`, which maps a module to names that it holds ("new=old" renames
    one); or one of the package's modules or aliases; or else an attribute of `otherwise`.
    """
    targets = {
        name.partition("=")[0]: (home, name.rpartition("=")[2])
        for home, names in homes.items()
        for name in names.split()
    }

    vars(sys.modules[package]).setdefault("__path__", ())  # An alias or a refusal may lie inside.

    def fetch(name: str) -> object:
        module, full_name = sys.modules[package], f"{package}.{name}"
        path = full_name.removeprefix(_ROOT)
        if path in _LEFT_OUT:
            raise AttributeError(_omission(path, _LEFT_OUT[path]))
        if name in targets:
            home, own_name = targets[name]
            found = getattr(_load(home), own_name)
        elif path in _ALIASES or PathFinder.find_spec(name, module.__path__):
            found = import_module(full_name)
        elif not name.startswith("_") and (refusal := _refusal(path)):
            found = refusal
        elif otherwise and not name.startswith("_"):
            found = getattr(_load(otherwise), name)
        else:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if not hasattr(builtins, name):  # The module's own code may call Python's `bool`.
            setattr(module, name, found)
        return found

    return fetch
