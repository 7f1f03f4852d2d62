"""State that lasts from one call to the next. Exported functions are pure, so each takes the
state as arguments and returns its successor."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.builder import BlockBuilder
from tvmscript.ir.core import ANY, Var
from tvmscript.ir.dtype import DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim, ShapeExpr, TensorType
from tvmscript.nn.tensor import Tensor, bind, get_default_dtype
from tvmscript.parser.namespaces import OPERATORS as R

CACHE = "vm.builtin.attention_kv_cache_"


class Effect:
    """A part of a module's state, which is a fixed number of Relax values."""

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[Var]:
        """Emit the first state, in the function `_initialize_effect`."""
        raise NotImplementedError

    def create(self, name_hint: str) -> list[Var]:
        """New variables of the state's types, to be a function's parameters."""
        raise NotImplementedError

    def set_state(self, state_vars: list[Var]) -> None:
        """Start a function, in which these variables hold the state."""
        raise NotImplementedError

    def finalize(self) -> list[Var]:
        """End a function, and give the state that it returns."""
        raise NotImplementedError

    def to(self, dtype: DTypeLike | None = None) -> None:
        """Change the dtype of the state, if it has one."""


class _Opaque(Effect):
    """An effect whose state is one object."""

    _state: Var | None = None

    def create(self, name_hint: str) -> list[Var]:
        self._state = Var(name_hint, ANY)
        return [self._state]

    def set_state(self, state_vars: list[Var]) -> None:
        (self._state,) = state_vars

    def finalize(self) -> list[Var]:
        last, self._state = self.state, None
        return [last]

    @property
    def state(self) -> Var:
        if self._state is None:
            hint = 'keep it in an attribute of the module, and use an effect_mode other than "none"'
            raise IRError("no-effect", f"the method is not given this {type(self).__name__}", hint)
        return self._state


class IOEffect(_Opaque):
    """The token that keeps debugging calls alive and in order."""

    effect = property(lambda self: self._state, lambda self, var: self.set_state([var]))

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[Var]:
        return [builder.emit(R.null_value(), name_hint)]


class KVCache(_Opaque):
    """Rows of the shape `unit_shape`, with room for `init_seq_len` before it has to grow."""

    cache = IOEffect.effect

    def __init__(
        self, init_seq_len: int, unit_shape: Sequence[int], dtype: DTypeLike | None = None
    ) -> None:
        self.init_seq_len, self.unit_shape = init_seq_len, [int(dim) for dim in unit_shape]
        self.dtype = DataType(dtype or get_default_dtype())

    def emit_init(self, name_hint: str, bb: BlockBuilder) -> list[Var]:
        shape = ShapeExpr([self.init_seq_len, *self.unit_shape])
        rows = R.zeros(shape, self.dtype)
        empty = R.call_pure_packed(f"{CACHE}create", rows, shape, 0, ty_args=ANY)
        return [bb.emit(empty, name_hint)]

    def to(self, dtype: DTypeLike | None = None) -> None:
        self.dtype = DataType(dtype or self.dtype)

    def view(self, seq_len: Dim) -> Tensor:
        """All the rows so far, of which there must be `seq_len`."""
        shape = ShapeExpr([seq_len, *self.unit_shape])
        ty = TensorType(shape, self.dtype)
        return Tensor(_expr=bind(R.call_pure_packed(f"{CACHE}view", self.state, shape, ty_args=ty)))

    def append(self, new_element: Tensor) -> None:
        """Add the rows of `new_element`."""
        if new_element.dtype != self.dtype:
            raise TypeError(f"the cache holds {self.dtype}, not {new_element.dtype}")
        operands = f"{CACHE}append", self.state, new_element._expr
        self._state = bind(R.call_inplace_packed(*operands, inplace_indices=0, ty_args=ANY))
