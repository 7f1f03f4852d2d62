"""Passes as objects: `p(mod)` returns a new module and leaves `mod` as it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import update_wrapper
from typing import Any, NamedTuple, Self, TypeVar

from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import DataflowBlock, Function
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import collector_paused, rewrite

N = TypeVar("N", bound=Node)


class PassInfo(NamedTuple):
    """A `Sequential` runs a pass only if the context's level is at least its `opt_level`."""

    opt_level: int
    name: str
    required: tuple[str, ...] = ()
    traceable: bool = False


_contexts: ContextVar[tuple[PassContext, ...]] = ContextVar("pass_contexts", default=())


class PassContext:
    """The settings of the passes that run inside a `with` block.

    An instrument is any object with some of the methods `enter_pass_ctx()`, `exit_pass_ctx()`,
    `should_run(mod, info)`, `run_before_pass(mod, info)` and `run_after_pass(mod, info)`.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[object] | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass = list(required_pass or ())
        self.disabled_pass = list(disabled_pass or ())
        self.instruments = list(instruments or ())
        self.config = dict(config or ())

    @staticmethod
    def current() -> PassContext:
        entered = _contexts.get()
        return entered[-1] if entered else PassContext()

    def __enter__(self) -> Self:
        self.notify("enter_pass_ctx")
        _contexts.set((*_contexts.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _contexts.set(_contexts.get()[:-1])
        self.notify("exit_pass_ctx")

    def override_instruments(self, instruments: Iterable[object] | None) -> None:
        """Tell the present instruments that the context ends, and these that it begins."""
        self.notify("exit_pass_ctx")
        self.instruments = list(instruments or ())
        self.notify("enter_pass_ctx")

    def enables(self, info: PassInfo) -> bool:
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or info.opt_level <= self.opt_level

    def notify(self, event: str, *arguments: IRModule | PassInfo) -> list[object]:
        """The answers of the instruments that have a method for `event`."""
        listeners = (each for each in self.instruments if hasattr(each, event))
        return [getattr(each, event)(*arguments) for each in listeners]


def pass_instrument(pi_cls: type) -> type:
    """TVM needs this decorator on an instrument's class. Here it changes nothing."""
    return pi_cls


class Pass:
    """A named function from module to module."""

    method: str  # What the method is called in a pass that is written as a class.

    def __init__(self, transform: Callable[..., object], info: PassInfo) -> None:
        self._transform, self.info = transform, info

    @property
    def pass_info(self) -> PassInfo:
        return self.info

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            message = f"{self.info.name} takes a module, not a {type(mod).__name__}"
            raise IRError("not-a-module", message, "wrap a function in IRModule.from_expr")
        context = PassContext.current()
        is_required = self.info.name in context.required_pass
        if not (is_required or all(context.notify("should_run", mod, self.info))):
            return mod
        context.notify("run_before_pass", mod, self.info)
        with collector_paused():
            result = self._run(mod.clone(), context)
        context.notify("run_after_pass", result, self.info)
        return result

    def on_function(self, function: Function) -> Function:
        """Apply the pass to one function, as a step of another pass that no instrument sees."""
        name = "<function>"  # Nothing that it calls has this name.
        return self._run(IRModule({name: function}), PassContext())[name]

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        return self._apply(IRModule, mod, context)

    def _apply(self, expected: type[N], *arguments: Node | PassContext) -> N:
        result = self._transform(*arguments)
        if not isinstance(result, expected):
            wanted, found = expected.__name__, type(result).__name__
            raise IRError("bad-pass", f"{self.info.name} must return {wanted}, not {found}")
        return result

    def __repr__(self) -> str:
        return f"<pass {self.info.name}>"


class ModulePass(Pass):
    """Calls `transform(mod, context)`, which may change the copy that it gets."""

    method = "transform_module"


class FunctionPass(Pass):
    """Calls `transform(function, mod, context)` for each Relax function."""

    method = "transform_function"
    subject: type[BaseFunc] = Function

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        functions = ((name, mod.definitions[name]) for name in sorted(mod.definitions))
        chosen = [(name, each) for name, each in functions if isinstance(each, self.subject)]
        mod.update({name: self._updated(function, mod, context) for name, function in chosen})
        return mod

    def _updated(self, function: BaseFunc, mod: IRModule, context: PassContext) -> BaseFunc:
        return self._apply(self.subject, function, mod, context)


class PrimFuncPass(FunctionPass):
    """Calls `transform(function, mod, context)` for each TIR function."""

    subject = PrimFunc


class DataflowBlockPass(FunctionPass):
    """Calls `transform(block, mod, context)` for each dataflow block, whose outputs must stay."""

    method = "transform_dataflowblock"

    def _updated(self, function: BaseFunc, mod: IRModule, context: PassContext) -> BaseFunc:
        def rule(part: Node) -> Node:
            is_block = isinstance(part, DataflowBlock)
            return self._apply(DataflowBlock, part, mod, context) if is_block else part

        updated = rewrite(function, rule)
        if updated is function:
            return function
        normalized = Emitter(mod).normalize(updated)
        assert isinstance(normalized, Function)
        return normalized


class Sequential(Pass):
    """Runs passes in order, but for those that the `PassContext` turns off."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> None:
        super().__init__(self._in_order, PassInfo(opt_level, name, (*(required or ()),), traceable))
        self.passes = list(passes or ())
        for each in self.passes:
            if not isinstance(each, Pass):
                hint = "call it to get the pass, as in DeadCodeElimination()"
                raise IRError("bad-pass", f"{each!r} is not a pass", hint)

    def _in_order(self, mod: IRModule, context: PassContext) -> IRModule:
        for each in self.passes:
            if context.enables(each.info):
                mod = each(mod)
        return mod


def _pass_class(kind: type[Pass], written: type, info: PassInfo) -> type[Pass]:
    """A class that is constructed as `written` is, and whose instances are passes."""

    def construct(self: Pass, *args: object, **kwargs: object) -> None:
        instance = vars(self)["_written"] = written(*args, **kwargs)
        kind.__init__(self, getattr(instance, kind.method), info)

    def forward(self: Pass, name: str) -> object:
        return getattr(object.__getattribute__(self, "_written"), name)

    made = type(written.__name__, (kind,), {"__init__": construct, "__getattr__": forward})
    update_wrapper(made, written, updated=())
    return made


def _decorator_for(kind: type[Pass]) -> Callable[..., Any]:
    def decorator(
        pass_func: Any = None,
        opt_level: int = 0,
        name: str | None = None,
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> Any:
        """Make a pass of a function, or a class of passes of a class. Options are optional."""

        def decorate(written: Callable[..., object]) -> Pass | type[Pass]:
            info = PassInfo(opt_level, name or written.__name__, (*(required or ()),), traceable)
            if isinstance(written, type):
                return _pass_class(kind, written, info)
            return kind(written, info)

        return decorate if pass_func is None else decorate(pass_func)

    return decorator


module_pass = _decorator_for(ModulePass)
function_pass = _decorator_for(FunctionPass)
prim_func_pass = _decorator_for(PrimFuncPass)
dataflowblock_pass = _decorator_for(DataflowBlockPass)


def named_pass(name: str, transform: Callable[[IRModule], IRModule], opt_level: int = 0) -> Pass:
    """A pass that needs nothing from its context."""
    return ModulePass(lambda mod, _: transform(mod), PassInfo(opt_level, name))


def PrintIR(header: str = "") -> Pass:
    """Print the module and pass it on."""

    def show(mod: IRModule) -> IRModule:
        print(f"# {header}\n{mod.script()}" if header else mod.script())
        return mod

    return named_pass("PrintIR", show)
