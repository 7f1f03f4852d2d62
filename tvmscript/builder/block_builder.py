"""The builder that users drive, under TVM's names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from tvmscript.builder.emitter import Body, Emitter
from tvmscript.builder.names import NameSupply
from tvmscript.builder.symbols import named_by_symbols
from tvmscript.ir.core import BaseFunc, Expr, GlobalVar, Type, Var, attribute_map
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Attrs, settle
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    ExprLike,
    Function,
    SeqExpr,
    as_expr,
)
from tvmscript.ir.traversal import rewrite
from tvmscript.ops.system.calls import call_tir_with_grad

if TYPE_CHECKING:
    from tvmscript.te.tensor import Tensor

_current: ContextVar[BlockBuilder | None] = ContextVar("current_builder", default=None)


Parameters: TypeAlias = Var | Sequence[Var]


class _OpenFunction:
    def __init__(self, name: str, params: Parameters | None, attrs: Attrs, is_pure: bool) -> None:
        self.name, self.params, self.attrs, self.is_pure = name, params, attrs, is_pure
        self.is_finished = False
        self.outputs: dict[Var, Var] = {}  # What `emit_output` made of each variable it was given.

    def with_outputs(self, result: Expr) -> Expr:
        """`result` with each output in place of its dataflow variable. A branch or a function
        inside it is left alone, since it may be what binds that variable."""
        return rewrite(
            result,
            lambda part: self.outputs.get(part, part) if type(part) is DataflowVar else part,
            lambda part: type(part) is not SeqExpr,
        )


def _as_parameters(params: Parameters) -> tuple[Var, ...]:
    return tuple(params) if isinstance(params, Sequence) else (params,)


class BlockBuilder:
    """Builds Relax functions a binding at a time, and collects them in a module.

    ```python
    bb = BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            y = bb.emit_output(relax.op.exp(x))
        bb.emit_func_output(y)
    module = bb.get()
    ```
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self.emitter = Emitter(None if mod is None else mod.clone(), checks=False)
        self._functions: list[_OpenFunction] = []
        self._added: dict[int, list[str]] = {}
        self._not_hashed = list(self.emitter.module.definitions)
        self._function_names = NameSupply()
        for name in self.emitter.module.definitions:
            self._function_names.reserve(name)

    @staticmethod
    def driving(emitter: Emitter) -> BlockBuilder:
        """A builder that emits where `emitter` does, and adds to that very module."""
        builder = BlockBuilder(emitter.module)
        builder.emitter, builder._not_hashed = emitter, []
        return builder

    @staticmethod
    def current() -> BlockBuilder | None:
        """The builder whose `function` block is running."""
        return _current.get()

    @contextmanager
    def function(
        self,
        name: str,
        params: Parameters | None = None,
        attrs: Mapping[str, object] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """Build the function `name`. Its parameters may be left to `emit_func_output`."""
        if name in self.emitter.module or any(name == other.name for other in self._functions):
            raise IRError("duplicate-function", f"the module already has a function {name!r}")
        public = {} if private else {"global_symbol": name}
        attributes = attribute_map({**public, **(attrs or {})})
        building = _OpenFunction(name, params, attributes, pure)
        # A function built in the middle of another sees none of its variables.
        outer, self.emitter = self.emitter, Emitter(self.emitter.module, params is not None)
        self.emitter.names = outer.names
        self._functions.append(building)
        token = _current.set(self)
        try:
            known = () if params is None else _as_parameters(params)
            self.emitter.begin_body(known, not pure or bool(attributes.get("relax.force_pure")))
            self.emitter.check_attributes(attributes)
            yield
            if not building.is_finished:
                raise IRError("missing-return", f"{name} ends without emit_func_output")
        finally:
            _current.reset(token)
            self._functions.pop()
            self.emitter = outer

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        """A block without effects, of which only the `emit_output` variables are seen outside."""
        self.emitter.begin_dataflow()
        yield
        self.emitter.end_dataflow()

    @contextmanager
    def testing_scope(self, def_vars: Iterable[Var] = ()) -> Iterator[None]:
        """Emit outside any function and without checks, to try out expressions."""
        outer, self.emitter = self.emitter, Emitter(self.emitter.module, checks=False)
        try:
            self.emitter.begin_body(def_vars, allows_effects=True)
            self.emitter.begin_dataflow()
            yield
        finally:
            self.emitter = outer

    def begin_scope(self, params: Iterable[Var] | None = None) -> None:
        """Open a scope, in which `params` and the dimensions that they name are defined."""
        self.emitter.scopes.open()
        self.emitter.declare_parameters(tuple(params or ()))

    def end_scope(self) -> None:
        self.emitter.scopes.close()

    # TVM keeps these three private, but its mutators cannot visit a block without them.

    def _begin_binding_block(self) -> None:
        self.emitter.bodies.append(Body(allows_effects=True))

    def _begin_dataflow_block(self) -> None:
        self._begin_binding_block()
        self.emitter.begin_dataflow()

    def _end_block(self) -> BindingBlock:
        body = self.emitter.bodies.pop()
        body.close_block()
        bindings = tuple(binding for _, block in body.blocks for binding in block)
        return DataflowBlock(bindings) if body.in_dataflow else BindingBlock(bindings)

    def emit(self, expr: ExprLike, name_hint: str = "") -> Var:
        """Bind `expr` to a new variable, after the calls nested in it."""
        return self.emitter.bind(self.emitter.normalize(expr), name_hint)

    def emit_output(self, output: ExprLike, name_hint: str = "") -> Var:
        """As `emit`, for a variable that outlives the dataflow block."""
        if not self.current_block_is_dataflow():
            raise IRError("no-dataflow", "emit_output needs an open dataflow block", "use emit")
        made = self.emitter.bind(self.emitter.normalize(output), name_hint, is_output=True)
        if type(output) is DataflowVar and self._functions:
            self._functions[-1].outputs[output] = made
        return made

    def call_te(
        self, func: Callable[..., Tensor | Sequence[Tensor]], *args: object, **kwargs: Any
    ) -> Expr:
        """A `call_tir` of a new PrimFunc, which computes what `func` gives for these arguments.

        `func` gets each tensor as a `te.Tensor`. The keywords `primfunc_name_hint` and
        `primfunc_attrs` are for the PrimFunc.
        """
        from tvmscript.builder.kernels import call_te

        typed = [self.emitter.operand(arg) if isinstance(arg, Expr) else arg for arg in args]
        return call_te(self.add_func, func, typed, kwargs)

    def call_te_with_grad(
        self,
        func: Callable[..., Tensor | Sequence[Tensor]],
        *args: object,
        te_grad_name: str,
        te_grad_kwargs: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> Expr:
        """As `call_te`, for a kernel whose gradient `register_te_gradient` has named."""
        call = self.call_te(func, *args, **kwargs)
        assert isinstance(call, Call)
        return call_tir_with_grad(*call.args, call.ty_args, te_grad_name, te_grad_kwargs)

    def emit_te(
        self, func: Callable[..., Tensor | Sequence[Tensor]], *args: object, **kwargs: Any
    ) -> Var:
        """Bind the result of `call_te`."""
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)

    def match_cast(self, value: ExprLike, ty: Type, name_hint: str = "") -> Var:
        """Bind `value` once it is found to have the type `ty`, which may name new dimensions."""
        return self.emitter.bind_match(value, ty, name_hint)

    def emit_normalized(self, binding: Binding) -> None:
        """Append a ready binding."""
        self.emitter.add_foreign_binding(binding)

    def emit_func_output(self, output: ExprLike, params: Parameters | None = None) -> GlobalVar:
        """Finish the function with `output` as its result, and add it to the module.

        A variable that was passed to `emit_output` stands for the output that it became.
        """
        if not self._functions or self._functions[-1].is_finished:
            raise IRError("misplaced-return", "emit_func_output ends a function, once")
        building = self._functions[-1]
        stated = building.params if params is None else params
        if stated is None or (params is not None and building.params is not None):
            raise IRError("bad-parameter", "give the parameters to function or to emit_func_output")
        if self.current_block_is_dataflow():
            raise IRError("misplaced-return", "a function cannot end inside a dataflow block")
        given = _as_parameters(stated)
        if building.outputs:
            output = building.with_outputs(as_expr(output))
        function = self.emitter.end_function(given, output, None, building.is_pure, building.attrs)
        if params is not None:  # Only now can the body be checked against the parameters.
            Emitter(self.emitter.module).normalize(function)
        building.is_finished = True
        self._function_names.reserve(building.name)
        self.emitter.module[building.name] = function
        return self.emitter.module.get_global_var(building.name)

    def normalize(self, expr: ExprLike) -> Expr:
        """`expr` with its type inferred. Calls nested in it are emitted."""
        if type(expr) is SeqExpr:
            self.emitter.begin_body()
            return self.emitter.end_body(self.emitter.replay(expr))
        normal = self.emitter.normalize(expr)
        if type(expr) is Call and expr.ty is None:  # TVM's tests read the type from the argument.
            settle(expr, ty=normal.ty)
        return normal

    def lookup_binding(self, var: Var) -> Expr | None:
        """The value that `var` was bound to, or None for a parameter."""
        return self.emitter.lookup_binding(var)

    def current_block_is_dataflow(self) -> bool:
        return bool(self.emitter.bodies) and self.emitter.bodies[-1].in_dataflow

    def get_unique_name(self, name_prefix: str) -> str:
        return self.emitter.names.fresh(name_prefix)

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Add a function under `func_name` or a numbered variant; an equal one is added once."""
        if isinstance(func, Function):
            func = Emitter(self.emitter.module).normalize_function(func)
        return self.add_normalized_func(func, func_name)

    def add_normalized_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """As `add_func`, for a function that is known to be well formed and typed."""
        module = self.emitter.module
        while self._not_hashed:
            given = self._not_hashed.pop()
            self._added.setdefault(structural_hash(module[given]), []).append(given)
        alike = self._added.setdefault(structural_hash(func), [])
        name = next((name for name in alike if structural_equal(module[name], func)), None)
        if name is None:
            for building in self._functions:
                self._function_names.reserve(building.name)
            name = self._function_names.fresh(func_name)
            module[name] = func
            alike.append(name)
        return module.get_global_var(name)

    def update_func(self, gv: GlobalVar, updated_func: BaseFunc) -> None:
        self._function_names.reserve(gv.name_hint)
        self.emitter.module[gv] = updated_func

    def get(self) -> IRModule:
        """The module so far."""
        return self.emitter.module.clone()

    def finalize(self) -> IRModule:
        """The module, with each public function under the name that it is exported as."""
        return named_by_symbols(self.emitter.module)
