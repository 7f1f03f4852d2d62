"""TIR as earlier releases wrote it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression
from tvmscript.grammar.tokens import CODE
from tvmscript.ir import dtype, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion
from tvmscript.ir.core import Expr, PointerType, PrimType, Scalar, TwoNames, Type, Var
from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.errors import ScriptError, Span
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import settle
from tvmscript.ir.prim import IntImm, intrinsic_name
from tvmscript.ir.traversal import variables
from tvmscript.parser import tir_forms as forms
from tvmscript.parser.dating import discarded
from tvmscript.parser.functions import Options, declared_type
from tvmscript.parser.namespaces import T, in_tir
from tvmscript.parser.reading import Reading
from tvmscript.parser.releases.relax import TIES
from tvmscript.parser.scope import Deferred, Scope
from tvmscript.parser.tir import TirParser
from tvmscript.parser.tir_types import ScalarType, ShapeLike, Unnamed
from tvmscript.tir.intrinsics import INTRINSICS

_BUFFER, _ROUND = T.Buffer, T.round
_OLD_IMPORT = "# from tvm.script import tir as"

for _old, _new in (("e4m3_float8", "float8_e4m3fn"), ("e5m2_float8", "float8_e5m2")):
    dtype.SYNONYMS[_old] = _new
    for _lanes in ("", "x2", "x4", "x8", "x16", "x32", "x64"):
        in_tir(_old + _lanes)(ScalarType(dtype.DataType(_new + _lanes)))

in_tir("block")(forms.sblock)
in_tir("block_attr")(forms.sblock_attr)
in_tir("LetStmt")(forms.bind)
in_tir("ret")(lambda val: tir.Return(scalars.literal(val)))


@in_tir("allocate")
def allocate(
    extents: ShapeLike,
    dtype: DTypeLike,
    scope: str = "global",
    condition: object = None,
    annotations: Mapping[str, object] | None = None,
) -> Buffer:
    """Memory, whose name stands for its address. It is there whatever the `condition`."""
    buffer = forms.alloc_buffer(extents, dtype, scope=scope, annotations=annotations)
    DatedTirParser.current("T.allocate").addressed.add(buffer)
    return buffer


@in_tir("allocate_const")
def allocate_const(
    data: Sequence[float],
    dtype: DTypeLike,
    extents: object,
    annotations: Mapping[str, object] | None = None,
) -> Buffer:
    """As `T.allocate`, filled with the numbers in `data`."""
    buffer = allocate([len(data)], dtype, annotations=annotations)
    for index, number in enumerate(data):
        forms.buffer_store(buffer, scalars.constant(number, buffer.dtype), index)
    return buffer


def _renamed_keys(value: object) -> object:
    """Attributes with the keys, and the truth values, that they have from 0.24 on."""
    if not isinstance(value, dict):
        return value
    renamed = {}
    for key, item in value.items():
        if isinstance(key, str) and key.startswith("tir."):
            key = f"tirx{key[3:]}"
            item = bool(item) if type(item) is IntImm and item.dtype == "bool" else item
        renamed[key] = item
    return renamed


class DatedTirParser(TirParser):
    def __init__(
        self,
        reading: Reading,
        scope: Scope,
        node: syntax.FunctionDef,
        module: IRModule,
        options: Options,
    ) -> None:
        super().__init__(reading, scope, node, module, options)
        self.release = self.reading.age.latest
        self.addressed: set[Buffer] = set()  # What `T.allocate` made.
        self._can_assign = self.release > 24 or self.reading.age.is_ours
        self._statement_end = 0
        self._loops: list[syntax.For | syntax.While] = []  # The open ones.
        # The variables that later releases would let change, with the loops open around each.
        self._assigned: dict[Var, int] = {}
        if self.release <= 24 and self.is_s_tir is None:
            self.is_s_tir = True

    def call(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        if callee is _BUFFER and keywords.get("data") is not None:
            # Up to 0.23 a view needed no declaration.
            callee = forms.decl_buffer if self.reading.age.earliest <= 23 else callee
        elif callee is forms.evaluate and args and type(args[0]) is tir.Return:
            return args[0]
        elif callee is forms.attr and len(args) == 3 and _is_null_scope(*args[1:]):
            args[2] = 0
        elif callee is _ROUND and self.reading.is_before(24, self.span(self.node), TIES):
            callee = _round_away
        elif self.release <= 25:
            callee = self._earlier(callee, args, keywords)
        return super().call(callee, args, keywords)

    def _earlier(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        """What to call in place of `callee`. The arguments are changed in place."""
        if self.release <= 23:
            args[:] = map(_renamed_keys, args)
            keywords.update({name: _renamed_keys(value) for name, value in keywords.items()})
        if callee is forms.alloc_buffer and self.release <= 23:
            return forms.sblock_alloc_buffer
        if callee is forms.alloc_buffer and self.release == 24:
            keywords.update(zip(("scope", "annotations"), args[2:]))
            del args[2:]
        elif callee is T.Call and args and "ret_ty" not in keywords:
            keywords["ret_ty"] = args.pop(0)
        return callee

    def function(self) -> tir.PrimFunc:
        for handle, address in self.replaced_handles.items() if self.release <= 26 else ():
            (buffer,) = variables(address)
            settle(buffer, name=TwoNames.of(buffer.name, handle.name))
        return super().function()

    def _checked(self, function: tir.PrimFunc) -> tir.PrimFunc:
        """These releases print, and load, addresses that are declared but never defined."""
        is_trusted = self.reading.age.earliest <= 25 and self.reading.is_dump
        has_addresses = any(type(var.ty) is PointerType for var in self.declared)
        return function if is_trusted and has_addresses else super()._checked(function)

    def attribute(self, value: object, name: str) -> object:
        method = super().attribute(value, name)
        if type(value) is Buffer and name in ("vload", "vstore"):
            return partial(_predicated, value, name, method)
        return method

    def _introduce(self, target: Expression, value: object) -> None:
        super()._introduce(target, value)
        if self.addressed and type(value) is Buffer and value in self.addressed:
            self._let(syntax.name_of(target), value.data)

    # Up to 0.24, assigning to a name makes a new variable, which never changes.

    def _place(self, target: Expression) -> BufferLoad | BufferRegion | None:
        if type(target) is not syntax.Name:
            return super()._place(target)
        place = super()._place(target) if self._can_assign else None
        if place is not None and not self._is_from_this_body(target.name):
            difference = f"this makes a new {target.name}, and leaves the outer one, before 0.25"
            self.reading.is_before(25, self.span(target), difference)
        return place

    def _is_from_this_body(self, name: str) -> bool:
        return any(name == each.name for each in self._shadowed[self._body_start :])

    def new_variable(self, target: Expression, value: Expr) -> None:
        if self._can_assign or type(target) is not syntax.Name:
            return super().new_variable(target, value)
        name = target.name
        outer = self.scope.get(name)
        is_memory = super()._place(target) is not None
        outer_loops = self._assigned.get(outer) if type(outer) is Var else None
        if self._is_from_this_body(name):
            outer_loops = None
        var = self.builder.bind(name, value)
        self._introduce(target, var)
        if type(value.ty) is PrimType:
            self._assigned[var] = len(self._loops)
        if self.reading.age.is_named:
            return None
        if is_memory or (outer_loops is not None and self._is_read_again(target, outer_loops)):
            _discarded(self.reading, target, outer)
        elif outer_loops is not None:  # It does no harm unless the name is used after this body.
            later = Deferred(partial(_discarded, self.reading, target, outer))
            self._shadowed[-1] = self._shadowed[-1]._replace(meaning=later)

    def _is_read_again(self, target: syntax.Name, outer_loops: int) -> bool:
        """Whether a later iteration would read the value that `target` is given."""
        if len(self._loops) <= outer_loops:
            return False
        reader, start = self.reading.reader, self._loops[outer_loops].start
        mentions = re.compile(rf"(?<![\w.]){target.name}\b(?!\s*=[^=])")
        found = mentions.finditer(reader.source.text, start, self._statement_end)
        return any(reader.place_of(each.start()) == CODE for each in found)

    def _assign(self, statement: syntax.Assign) -> None:
        self._statement_end = statement.end
        super()._assign(statement)

    def _loop(self, statement: syntax.For | syntax.While) -> None:
        self._loops.append(statement)
        try:
            TirParser.statement_rules[type(statement)](self, statement)
        finally:
            self._loops.pop()

    def _bind_typed(
        self, statement: syntax.AnnotatedAssign, ty: Type | None, is_let: bool, value: object
    ) -> None:
        if self.reading.age.earliest > 25 or statement.value is None:
            return super()._bind_typed(statement, ty, is_let, value)
        is_nameless = isinstance(value, Var) and (type(value.name) is Unnamed or not value.name)
        if type(ty) is PrimType and not (self._can_assign or is_let or is_nameless):
            self._statement_end = statement.end
            return self.new_variable(
                statement.target, scalars.converted(scalars.literal(value), ty)
            )
        found = getattr(value, "ty", None)
        if type(ty) is type(found) is PointerType and ty != found and not declared_type(value):
            value = INTRINSICS["reinterpret"](ty, value)  # Every address was a mere handle.
        super()._bind_typed(statement, ty, is_let, value)

    def _augmented(self, statement: syntax.AugmentedAssign) -> None:
        if self._can_assign or type(statement.target) is not syntax.Name:
            return self._augmented_assign(statement)
        self._assign(statement.expanded())

    statement_rules = TirParser.statement_rules | {
        syntax.Assign: _assign,
        syntax.For: _loop,
        syntax.While: _loop,
        syntax.AugmentedAssign: _augmented,
    }


def _discarded(reading: Reading, target: syntax.Name, outer: object) -> object:
    """Refuse the assignment to `target`. In an old dump, warn and go on with `outer`."""
    source = reading.reader.source
    error = discarded(reading.age, target.name, Span(source, target.start, target.end))
    # The printers' line `# from tvm.script import tir` is as good as naming the release.
    if not (reading.is_dump and _OLD_IMPORT in source.text):
        raise ScriptError([error])
    reading.doubts[error.span] = error._replace(severity="warning")
    return outer


def _round_away(x: Scalar, dtype: object = None) -> Expr:
    """`T.round` as it was up to 0.23, which takes a tie away from zero."""
    x = scalars.scalar(x)
    if not x.dtype.is_float:
        return x
    nearest = _ROUND(x)
    fraction = x - INTRINSICS["trunc"](x)
    is_tie = INTRINSICS["fabs"](fraction) == scalars.constant(0.5, x.dtype)
    return scalars.select(is_tie, x + fraction, nearest)


def _is_null_scope(key: object, value: object) -> bool:
    """Up to 0.25 this attribute's value, which means nothing, is a null address."""
    return isinstance(key, str) and key == "reduce_scope" and intrinsic_name(value) == "reinterpret"


def _predicated(
    buffer: Buffer, name: str, method: Any, *args: Any, predicate: object = None, **keywords: Any
) -> object:
    """Up to 0.26, a load or a store of some lanes is an ordinary one with a `predicate`."""
    if predicate is None:
        return method(*args, **keywords)
    if name == "vstore":
        begin, value = args
        return INTRINSICS["masked_store"](buffer, value, *buffer.vload(begin).indices, predicate)
    place = method(*args, **keywords)
    return INTRINSICS["masked_load"](place.ty, buffer, *place.indices, predicate)
