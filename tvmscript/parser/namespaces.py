"""`I`, `R` and `T`: the same objects in a text and in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from tvmscript.ir import late
from tvmscript.ir.errors import IRError
from tvmscript.ops import PUBLIC
from tvmscript.parser import hints

F = TypeVar("F")
BUILDER_ONLY = (
    "belongs to TVM's IRBuilder for Relax, which tvmscript leaves out; use relax.BlockBuilder"
)


class UnknownNameError(IRError, AttributeError):
    """A namespace has no such member."""


class Namespace(ModuleType):
    """Members by dotted name. A text can reach these and nothing else."""

    def __init__(
        self,
        prefix: str,
        doc: str = "",
        shared: Mapping[str, object] = {},
        is_partial: bool = False,
    ) -> None:
        """`shared` has further members, and may still grow. One that `is_partial` stands for a
        module of Python's that has many more."""
        super().__init__(prefix, doc)
        self._is_partial = is_partial
        self._members: dict[str, object] = {}
        self._shared = shared
        self._refusals: dict[str, tuple[str, str]] = {}
        self._late_modules: list[str] = []  # They define rare members, and load when one is missed.

    def _define(self, *names: str) -> Callable[[F], F]:
        """A decorator that makes its subject a member, under each of `names`."""

        def add(member: F) -> F:
            for name in names:
                self._members[name] = member
                vars(self).pop(name, None)
            return member

        return add

    def _leave_out(self, reason: str, *names: str, code: str = "left-out") -> None:
        """Say why names that TVM has, or had, are missing here."""
        self._refusals.update(dict.fromkeys(names, (code, reason)))

    def _find(self, name: str) -> object:
        if name not in self._members:
            self._members[name] = self._shared.get(name) or self._nested(name)
        return self._members[name]

    def _nested(self, name: str) -> object:
        full_name = f"{self.__name__}.{name}"
        if name in self._refusals:
            code, reason = self._refusals[name]
            raise UnknownNameError(code, f"{full_name} {reason}")
        names = (*self._members, *self._shared)
        if any(known.startswith(f"{name}.") for known in names):
            return _Nested(self, name)
        if self._late_modules:
            self._complete()
            return self._find(name)
        if self._is_partial and not name.startswith("_"):
            message = f"{full_name} is not interpreted, and a text is never executed"
            raise UnknownNameError("needs-python", message, hints.FOR_PYTHON)
        hint = hints.for_member(self.__name__, name, names)
        raise UnknownNameError("unknown-name", f"there is no {full_name}", hint)

    def _complete(self) -> None:
        for module in self._late_modules:
            import_module(module)
        self._late_modules = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        member = self._find(name)
        if name in self._members:  # Python reaches this method only by way of an exception.
            setattr(self, name, member)
        return member

    def __dir__(self) -> list[str]:
        self._complete()
        return sorted({name.partition(".")[0] for name in (*self._members, *self._shared)})


class _Nested(Namespace):
    """Such as `R.nn`."""

    def __init__(self, parent: Namespace, name: str) -> None:
        super().__init__(f"{parent.__name__}.{name}")
        self._parent, self._prefix = parent, f"{name}."

    def _nested(self, name: str) -> object:
        return self._parent._find(self._prefix + name)

    def __dir__(self) -> list[str]:
        names = (*self._parent._members, *self._parent._shared)
        inside = (
            name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix)
        )
        return sorted({name.partition(".")[0] for name in inside})


def register_gradient(
    op_name: str, fgradient: F | None = None, level: int = 10
) -> F | Callable[[F], F]:
    """Have Gradient use `fgradient(result, call, grad, builder)`, which gives a gradient or
    `R.grad.no_grad` for each operand. Without `fgradient`, this is a decorator."""
    return late.register_op_attr(op_name, "FPrimalGradient", fgradient, level)


I = Namespace("I", "Modules, and what Relax and TIR share.")  # noqa: E741
R = Namespace("R", "Relax: computations on whole tensors.", PUBLIC)
T = Namespace("T", "TIR: computations on single elements.")
T._late_modules.append("tvmscript.parser.vendor_names")
# `relax.op`. TVM also has each operator in a module for its family; here any family will do.
OPERATORS = Namespace("relax.op", "Relax's operators.", PUBLIC)
_FAMILIES = (
    "base binary create datatype index linear_algebra manipulate mask qdq sampling search set "
    "sorting statistical ternary unary"
)
OPERATORS._define(*_FAMILIES.split())(OPERATORS)
OPERATORS._leave_out("has classes that tvmscript leaves out; read call.attrs by name", "op_attrs")
OPERATORS._define("distributed")(OPERATORS.dist)
OPERATORS._define("nn.nn")(OPERATORS.nn)
for _name in dir(OPERATORS.vision):
    OPERATORS._define(_name)(getattr(OPERATORS.vision, _name))
vars(OPERATORS).update(register_gradient=register_gradient)  # A text cannot reach it.
# The few names of the package itself that scripts use.
TVM = Namespace("tvm", is_partial=True)

in_ir, in_relax, in_tir, in_tvm = I._define, R._define, T._define, TVM._define
for _name, _namespace in (("ir", I), ("relax", R), ("tir", T), ("tirx", T)):
    in_tvm(f"script.{_name}", f"script.parser.{_name}")(_namespace)
