"""TIR: the statements and functions of a computation on single elements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar

from tvmscript.ir import late
from tvmscript.ir.buffer import Buffer, BufferRegion, BufferType, Range
from tvmscript.ir.core import (
    ANY,
    UNIT,
    Arithmetic,
    BaseFunc,
    Expr,
    PrimType,
    Scalar,
    StringImm,
    Type,
    Var,
)
from tvmscript.ir.node import (
    NO_ATTRS,
    Attrs,
    Node,
    binds,
    derived,
    frozen,
    ignored,
    node,
    pattern,
)
from tvmscript.ir.prim import IntImm, PrimCall, PrimExpr, intrinsic_name
from tvmscript.ir.scalars import cast
from tvmscript.ir.traversal import walk
from tvmscript.ir.types import FuncType, TensorType

if TYPE_CHECKING:
    from tvmscript.runtime import Tensor


class Stmt(Node):
    """Something that a PrimFunc does."""

    __slots__ = ()


@node
class SeqStmt(Stmt):
    """Statements in order. What one of them declares is visible to the rest."""

    seq: tuple[Stmt, ...]

    def __new__(cls, seq: Iterable[Stmt], span: object = None) -> SeqStmt:
        """A sequence inside another has no text of its own, so it is spliced in."""
        return cls.make(tuple([stmt for part in seq for stmt in statements(part)]))

    def __getitem__(self, index: int) -> Stmt:
        return self.seq[index]

    def __len__(self) -> int:
        return len(self.seq)


@node
class Evaluate(Stmt):
    value: Expr


def statements(stmt: Stmt) -> tuple[Stmt, ...]:
    return stmt.seq if isinstance(stmt, SeqStmt) else (stmt,)


def is_nothing(stmt: Stmt) -> bool:
    return type(stmt) is Evaluate and type(stmt.value) is IntImm and stmt.value.value == 0


def sequence(parts: Iterable[Stmt]) -> Stmt:
    """One statement that does all of `parts`, with no sequence or `Evaluate(0)` in a sequence."""
    flat = tuple([stmt for part in parts for stmt in statements(part) if not is_nothing(stmt)])
    return flat[0] if len(flat) == 1 else SeqStmt.make(flat) if flat else Evaluate(0)


@node
class Bind(Stmt):
    """`var` has the value of `value` until the enclosing sequence ends."""

    var: Var = binds()
    value: Expr


@node
class AllocBuffer(Stmt):
    """Fresh memory, which lasts until the enclosing sequence ends."""

    buffer: Buffer = binds()
    annotations: Attrs = NO_ATTRS


@node
class DeclBuffer(Stmt):
    """`buffer` is a view of the memory at `data`."""

    buffer: Buffer = binds()
    data: Expr


@node
class BufferStore(Stmt):
    buffer: Buffer
    value: Expr
    indices: tuple[Expr, ...]


@node
class IterVar(Node, Arithmetic):
    """An axis: a variable with its range and its kind. In arithmetic it is that variable."""

    dom: Range | None
    var: Var = binds()
    iter_type: int = 0
    thread_tag: str = ""

    # TVM's names for the values of `iter_type`.
    DataPar: ClassVar[int] = 0
    ThreadIndex: ClassVar[int] = 1
    CommReduce: ClassVar[int] = 2
    Ordered: ClassVar[int] = 3
    Opaque: ClassVar[int] = 4

    def as_expr(self) -> Expr:
        return self.var

    def astype(self, dtype: str, span: object = None) -> Expr:
        return self.var.astype(dtype)

    def equal(self, other: object, span: object = None) -> Expr | bool:
        return self.var.equal(other)


ITERATION_KINDS = ("DataPar", "ThreadIndex", "CommReduce", "Ordered", "Opaque")


class ForKind(IntEnum):
    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


_KINDS = tuple(ForKind)


@node
class For(Stmt):
    """Run `body` with `loop_var` going from `min` up to `min + extent`, by `step` or by one."""

    loop_var: Var = binds()
    min: Expr
    extent: Expr
    kind: ForKind
    body: Stmt
    thread_binding: IterVar | None = None
    annotations: Attrs = NO_ATTRS
    step: Expr | None = None

    def __new__(
        cls,
        loop_var: Var,
        min: Scalar,
        extent: Scalar,
        kind: ForKind,
        body: Stmt,
        thread_binding: IterVar | str | None = None,
        annotations: Mapping[str, object] | None = None,
        step: Scalar | None = None,
        span: object = None,
    ) -> For:
        """The bounds take the variable's dtype. Of `thread_binding` only the tag matters."""
        dtype = loop_var.dtype
        if thread_binding is not None:
            tag = getattr(thread_binding, "thread_tag", thread_binding)
            thread_binding = IterVar(None, Var("iter", dtype), IterVar.ThreadIndex, tag)
        if step is not None:
            step = cast(step, dtype)
            step = None if type(step) is IntImm and step.value == 1 else step
        bounds = cast(min, dtype), cast(extent, dtype)
        annotations = frozen(dict(annotations)) if annotations else NO_ATTRS
        return cls.make(loop_var, *bounds, _KINDS[kind], body, thread_binding, annotations, step)


@node
class While(Stmt):
    condition: Expr
    body: Stmt


@node
class IfThenElse(Stmt):
    condition: Expr
    then_case: Stmt
    else_case: Stmt | None = None


@node
class AssertStmt(Stmt):
    """Unless `condition` holds, raise an error of the class `error_kind`."""

    condition: Expr
    error_kind: StringImm
    message_parts: tuple[Expr, ...]


@node
class AttrStmt(Stmt):
    """`body`, with a fact about `node` for the code generator, such as a thread's extent."""

    node: Any = pattern()
    attr_key: str
    value: Expr
    body: Stmt


@node
class Return(Stmt):
    value: Expr


@node
class MatchBufferRegion(Node):
    """`buffer` is another name for the region `source`."""

    buffer: Buffer = binds()
    source: BufferRegion


@node
class SBlock(Stmt):
    """A unit of computation that states its axes and the regions that it reads and writes.

    `init` runs when every reduction axis is at its start.
    """

    iter_vars: tuple[IterVar, ...] = binds()
    reads: tuple[BufferRegion, ...]
    writes: tuple[BufferRegion, ...]
    name_hint: str = ignored()
    body: Stmt
    init: Stmt | None = None
    alloc_buffers: tuple[Buffer, ...] = binds(default=())
    match_buffers: tuple[MatchBufferRegion, ...] = binds(default=())
    annotations: Attrs = NO_ATTRS


@node
class SBlockRealize(Stmt):
    """Run `block` with its axes at `iter_values`, if `predicate` holds."""

    iter_values: tuple[Expr, ...]
    predicate: Expr
    block: SBlock


@node
class CommReducer(Node):
    """How to combine the values `lhs` and `rhs`, and the values that change nothing."""

    lhs: tuple[Var, ...] = binds()
    rhs: tuple[Var, ...] = binds()
    result: tuple[Expr, ...]
    identity_element: tuple[Expr, ...]
    opens_scope = True


@node
class Reduce(PrimExpr):
    """Result number `value_index` of combining `source` along `axis`, where `condition` holds."""

    combiner: CommReducer
    source: tuple[Expr, ...]
    axis: tuple[IterVar, ...] = binds()
    condition: Expr
    value_index: int
    init: tuple[Expr, ...] = ()
    ty: PrimType = derived(lambda self: self.source[self.value_index].ty)


@node
class IndexMap(Node):
    """A function from indices to indices."""

    initial_indices: tuple[Var, ...] = binds()
    final_indices: tuple[Expr, ...]
    inverse_index_map: IndexMap | None = None
    opens_scope = True

    @staticmethod
    def from_func(*args: Any, **keywords: Any) -> IndexMap:
        """See `tvmscript.tir.lambdas.index_map`."""
        return late.index_map(*args, **keywords)

    # TVM's `analyzer` has no effect on these.

    def map_indices(self, indices: Sequence[Scalar], analyzer: object = None) -> list[Expr]:
        return late.map_queries.map_indices(self, indices)

    def map_shape(self, shape: Sequence[Scalar], analyzer: object = None) -> list[Expr]:
        """The shape that holds the image of `shape`, padded to whole tiles."""
        return late.map_queries.map_shape(self, shape)

    def map_tensor(self, arr_src: Tensor) -> Tensor:
        """A copy with each element at its new place, and with zeros in any padding."""
        return late.map_queries.map_tensor(self, arr_src)

    def inverse(self, shape: Sequence[Range | Scalar], analyzer: object = None) -> IndexMap:
        """The map back to `shape`, whose image must have no padding."""
        return late.map_queries.inverse(self, shape)

    def non_surjective_inverse(
        self, shape: Sequence[Range | Scalar], analyzer: object = None
    ) -> tuple[IndexMap, Expr]:
        """The map back to `shape`, and the condition on its indices that they are in padding."""
        return late.map_queries.non_surjective_inverse(self, shape)

    def is_equivalent_to(self, other_map: IndexMap, analyzer: object = None) -> bool:
        """Whether both are proved to give the same indices."""
        return late.map_queries.are_equivalent(self, other_map)


def _as_relax_type(ty: Type | None) -> Type:
    if isinstance(ty, BufferType):
        return TensorType(ty.shape, ty.dtype)
    return ty if isinstance(ty, PrimType) else ANY


# The intrinsics that may change something, by how their names start.
_EFFECTS = (
    "call_extern", "call_packed", "call_cpacked", "call_ffi", "call_llvm_intrin", "anylist_",
    "TVMBackend", "tvm_struct_set", "tvm_stack_", "tvm_warp_",
)  # fmt: skip


def _has_effect(call: PrimCall) -> bool:
    name = intrinsic_name(call)
    if name is None or name.startswith(_EFFECTS):
        return True
    return call.ty == "void" and name not in ("break_loop", "continue_loop")


def _is_pure(body: Stmt) -> bool:
    """Whether `body` changes nothing but the memory that its own statements allocate."""
    own = set()
    for part in walk(body, lambda part: isinstance(part, Stmt)):
        if type(part) is AllocBuffer:
            own.add(part.buffer)
        elif type(part) is BufferStore and part.buffer not in own:
            return False
    return not any(type(part) is PrimCall and _has_effect(part) for part in walk(body))


def _prim_func_type(function: PrimFunc) -> FuncType:
    """The function as Relax sees it."""
    params = [_as_relax_type(param.ty) for param in function.params]
    return FuncType(params, function.ret_type or UNIT, _is_pure(function.body))


@node
class PrimFunc(BaseFunc):
    """A TIR function. Its parameters are buffers, scalars and pointers."""

    params: tuple[Var, ...] = pattern()
    body: Stmt
    ret_type: Type = UNIT
    attrs: Attrs = NO_ATTRS
    ty: FuncType = derived(_prim_func_type)

    def __new__(
        cls,
        params: Iterable[Var],
        body: Stmt,
        ret_type: Type | None = None,
        attrs: Mapping[str, object] | None = None,
        span: object = None,
    ) -> PrimFunc:
        kept = attrs if type(attrs) is Attrs else frozen(dict(attrs or ()))
        return cls.make(tuple(params), body, ret_type or UNIT, kept)

    def with_body(self, new_body: Stmt, span: object = None) -> PrimFunc:
        return self.replace(body=new_body)

    def specialize(self, param_map: Mapping[Var, Scalar]) -> PrimFunc:
        """This function for given scalars and buffer sizes. See `tvmscript.tir.specialization`."""
        return late.specialize(self, param_map)
