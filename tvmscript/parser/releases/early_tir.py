"""TIR as TVM 0.9 to 0.13 wrote it, and the unflattened output of TE schedules up to 0.19."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferRegion
from tvmscript.ir.core import Expr, PointerType, Scalar, Var
from tvmscript.ir.errors import IRError
from tvmscript.parser import eras
from tvmscript.parser import tir_forms as forms
from tvmscript.parser.definitions import function_decorator
from tvmscript.parser.namespaces import T, in_tir
from tvmscript.parser.releases.tir import DatedTirParser
from tvmscript.tir import functions
from tvmscript.tir.access import as_region

in_tir("power")(T.pow)


@in_tir("preflattened_buffer")
def preflattened_buffer(postflattened: Buffer, *args: object, **keywords: object) -> None:
    """A note of the shape that a parameter had before it was flattened. Nothing depends on it."""
    if not isinstance(postflattened, Buffer):
        raise IRError("argument-type", f"expected a buffer, not {scalars.describe(postflattened)}")


@in_tir("realize")
def realize(buffer_slice: BufferRegion, storage_scope: str = "", condition: object = True) -> None:
    """Memory for a buffer that was only declared. All of it is there, whatever the slice."""
    EarlyTirParser.current("T.realize").realize(as_region(buffer_slice).buffer, storage_scope)


class EarlyTirParser(DatedTirParser):
    def realize(self, buffer: Buffer, scope: str) -> None:
        if not isinstance(scope, str):
            raise IRError("argument-type", "a scope is a string", argument="storage_scope")
        if buffer in self.declared:  # Otherwise it has its memory, as a parameter does.
            made = Buffer(buffer.name, buffer.ty.replace(storage_scope=scope or buffer.scope()))
            self.builder.emit(tir.AllocBuffer(made))
            self._let(buffer.name, made)

    def call(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        if (translate := _TRANSLATIONS.get(id(callee))) is not None:
            callee = translate(args, keywords) or callee
        return super().call(callee, args, keywords)

    # In 0.9, `T.allocate` gave a buffer where it later gave its address.

    def _allocation(self, value: object) -> Buffer | None:
        if type(value) is prim.PrimCall and prim.intrinsic_name(value) == "buffer_data":
            return next((buffer for buffer in self.addressed if buffer is value.args[0]), None)
        return None

    def attribute(self, value: object, name: str) -> object:
        is_buffers = name in ("data", "access_ptr", "shape")
        buffer = self._allocation(value) if is_buffers else None
        return super().attribute(value if buffer is None else buffer, name)

    def index(self, value: object, key: object) -> object:
        if type(value) is Buffer or type(getattr(value, "ty", None)) is not PointerType:
            return super().index(value, key)
        if (buffer := self._allocation(value)) is None:
            hint = "index a buffer, such as T.decl_buffer(shape, dtype, data=pointer)"
            raise eras.refusal("indexing a pointer", eras.FLAT_MEMORY, hint)
        return super().index(buffer, key)


# Each of these changes a call's arguments in place, and may give something else to call.


def _without_dtype(args: list[object], keywords: dict[str, object]) -> None:
    """Every intrinsic was printed with the dtype of its result."""
    keywords.pop("dtype", None)


def _dtype_first(args: list[object], keywords: dict[str, object]) -> None:
    if args and "dtype" in keywords:
        args.insert(0, keywords.pop("dtype"))


def _dtype_as_type(args: list[object], keywords: dict[str, object]) -> None:
    if not args and "dtype" in keywords:
        args.append(keywords.pop("dtype"))


def _match_buffer(args: list[object], keywords: dict[str, object]) -> None:
    if "type" in keywords:
        keywords["buffer_type"] = keywords.pop("type")


def _block(args: list[object], keywords: dict[str, object]) -> None:
    if args and isinstance(args[0], list):
        hint = "write T.block(name), and declare each axis in it with T.axis"
        raise eras.refusal("a block with a list of axes", eras.FIRST_TVMSCRIPT, hint)


def _attr(args: list[object], keywords: dict[str, object]) -> object:
    """`T.realize` says the same."""
    is_scope = len(args) == 3 and isinstance(args[1], str) and args[1] == "realize_scope"
    return (lambda *_: None) if is_scope else None


def _let(v: Var, value: Scalar, body: Scalar | None = None) -> Expr:
    """`T.let(v, value)` was a statement, and with a body an expression."""
    if type(v) is not Var:
        raise IRError("argument-type", f"T.let binds a variable, not {scalars.describe(v)}")
    if body is not None:
        return functions.let(body, {v: value})
    found = getattr(value, "ty", None)
    if type(v.ty) is type(found) is PointerType and v.ty != found:  # Each was a mere handle.
        value = functions.reinterpret(v.ty, value)
    return forms.bind(value, var=v)


def _called_let(args: list[object], keywords: dict[str, object]) -> object:
    args += [keywords.pop(name) for name in ("v", "value", "body") if name in keywords]
    if keywords or len(args) not in (2, 3):
        hint = "write `name: T.let = value`"
        raise IRError("argument-count", "T.let takes a variable and its value", hint)
    return _let


_TYPED = "bitwise_not ceildiv isfinite isinf max min ret"
_TRANSLATIONS: dict[int, Callable[[list[object], dict[str, object]], object]] = {
    **{id(getattr(T, name)): _without_dtype for name in _TYPED.split()},
    **{id(node): _dtype_as_type for node in (T.Cast, T.IntImm, T.FloatImm)},
    id(T.reinterpret): _dtype_first,
    id(T.match_buffer): _match_buffer,
    id(T.sblock): _block,
    id(T.attr): _attr,
    id(T.let): _called_let,
}

in_tir("prim_func")(
    function_decorator("T.prim_func", EarlyTirParser, s_tir=None, persistent=False, add_root=True)
)
