"""Relax's types."""

from __future__ import annotations

from tvmscript.ir.core import AnyType, PrimType, StringType, TupleType, Type, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import PACKED_FUNC, Dim, Dims, FuncType, ShapeType, TensorType
from tvmscript.printer import literals
from tvmscript.printer.core import Printer, prints
from tvmscript.printer.literals import Parenthesized, Verbatim
from tvmscript.printer.releases.dialects import Untranslated

prints(AnyType)(lambda p, _: p.dialect.any_type)
prints(StringType)(lambda p, _: p.dialect.string_type)


def dimensions(p: Printer, dims: Dims) -> list[str]:
    return [str(dim) if type(dim) is int else _symbolic(p, dim) for dim in dims]


def _symbolic(p: Printer, dim: Dim) -> str:
    """In a signature, a formula is quoted: Python would evaluate it, and fail on a `TypeVar`."""
    outer, p.plain_integers = p.plain_integers, INT64
    text = p.text(dim)
    p.plain_integers = outer
    if not p.in_signature or (isinstance(dim, Var) and text in p.type_variables):
        return text
    return text if p.earlier_parameters.issuperset(variables(dim)) else literals.string(text)


@prints(TensorType)
def _tensor(p: Printer, ty: TensorType) -> str:
    if ty.is_closed:
        texts = p.closed_texts
    else:  # A signature quotes some dimensions, by what came before.
        texts = p.names.texts if p.reuses_open_texts and not p.in_signature else {}
    if id(ty) in texts:
        return texts[id(ty)][1]
    parts = []
    if ty.dims is not None:
        parts.append(literals.parenthesized(dimensions(p, ty.dims)))
    elif ty.shape is not None:
        parts.append(p.text(ty.shape))
    if ty.dtype is not None:
        parts.append(f'dtype="{ty.dtype}"')
    if ty.shape is None and ty.ndim != -1:
        parts.append(f"ndim={ty.ndim}")
    if ty.vdevice is not None:
        parts.append(f"vdevice={p.text(ty.vdevice)}")
    text = f"R.Tensor({', '.join(parts)})" if parts else "R.Tensor"
    texts[id(ty)] = ty, text
    return text


@prints(ShapeType)
def _shape(p: Printer, ty: ShapeType) -> str:
    if ty.dims is None:
        return f"R.Shape(ndim={ty.ndim})"
    if not ty.dims and p.in_pattern:  # TVM would read `R.Shape([])` as a shape of any length.
        return "R.Shape([], ndim=0)"
    return f"R.Shape([{', '.join(dimensions(p, ty.dims))}])"


class _InnerString:
    """The string type as an argument, which TVM prints but does not read."""


@prints(_InnerString)
def _inner_string(p: Printer, _: _InnerString) -> str:
    if p.dialect.has_string_type:
        p.unreadable("the string type inside another type", "write R.Any for it")
    return p.dialect.string_type


def inner_type(ty: Type) -> Type | Verbatim | _InnerString:
    """A type as an argument. TVM prints `T.int64` there too, but reads it as a new variable."""
    if type(ty) is StringType:
        return _InnerString()
    return Verbatim(f'R.Prim("{ty.dtype}")') if type(ty) is PrimType and ty.value is None else ty


@prints(PrimType)
def _scalar(p: Printer, ty: PrimType) -> str:
    if ty.value is None:
        is_apart = p.dialect.keeps_scalars_apart and p.plain_integers is INT64
        return f'R.Prim("{ty.dtype}")' if is_apart else f"T.{ty.dtype}"
    if not p.dialect.has_dropped_fields:
        raise Untranslated
    return f"R.Prim(value={_symbolic(p, ty.value)})"


@prints(TupleType)
def _tuple(p: Printer, ty: TupleType) -> str:
    return p.call("R.Tuple", map(inner_type, ty.fields)) if ty.fields else "R.Tuple"


@prints(FuncType)
def _function(p: Printer, ty: FuncType) -> str:
    if ty.params is not None:
        params = Parenthesized(map(inner_type, ty.params))
        return p.call("R.Callable", (params, inner_type(ty.ret), ty.purity))
    if ty == PACKED_FUNC:
        return "R.Callable"
    keywords: dict[str, object] = {} if isinstance(ty.ret, AnyType) else {"ret": inner_type(ty.ret)}
    if ty.derive_func:
        keywords["derive_func"] = ty.derive_func
    return p.call("R.Callable", (), keywords | {"purity": Verbatim(ty.purity)})
