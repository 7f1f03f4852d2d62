"""Scalar and vector expressions as C. What needs a statement, such as a check, is written first."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Callable, Container, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from tvmscript.arith import Analyzer
from tvmscript.backend.c import arithmetic, source
from tvmscript.backend.c.source import Code, TranslationUnit
from tvmscript.ir import prim
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Condition, Expr, GlobalVar, StringImm, Var
from tvmscript.ir.dtype import FLOAT64, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, post_order, shared_parts, walk
from tvmscript.runtime import numerics
from tvmscript.tir.calls import PACKED_CALLS, string_operand
from tvmscript.tir.failures import (
    CHECKED,
    IN_RANGE,
    Choice,
    can_fail,
    chained_operands,
    is_eager,
    is_safe_select,
)
from tvmscript.tir.lanes import lane_of
from tvmscript.tir.unblock import reads_memory

_SIMPLE = re.compile(r"[\w.]+|\(-[\w.+-]+\)")
_NATIVE_LANES = {2, 4, 8, 16}
_LONGEST = 160  # A longer expression gets a variable, which also bounds C's nesting.
_NATIVE_ON_VECTORS = (prim.Add, prim.Sub, prim.Mul)
# Calls that translate their own operands.
_SPECIAL_FORMS = ("buffer_data", "address_of", *PACKED_CALLS)


def _takes_values(expr: Node) -> bool:
    """Whether `expr` is computed from its operands' values. Loads and some calls take buffers."""
    if isinstance(expr, prim.PrimCall):
        return not (isinstance(expr.op, GlobalVar) or prim.intrinsic_name(expr) in _SPECIAL_FORMS)
    return isinstance(expr, prim.PrimExpr) and not isinstance(expr, BufferLoad)


class ExpressionWriter:
    """Writes into `code`. A failed check records a fault and then runs the statement `escape`."""

    fused_vectors: tuple[str, ...] = ("float32x16", "float32x8", "float32x4")  # See vectors.h.

    def __init__(self, unit: TranslationUnit, code: Code, escape: str) -> None:
        self.unit, self.code, self.escape = unit, code, escape
        self.names: dict[Var, str] = {}
        self.facts = Analyzer(wraps=True)
        self.exits = 0  # How many statements so far may leave early.
        self._known: MutableMapping[int, str] | None = None
        self._roots: list[Expr] = []  # Kept alive, so that no other node reuses an id in `_known`.
        self._shared: set[int] = set()
        self._is_exact = False

    def fail(self, kind: str, message: str, *values: str, when: str) -> None:
        """Unless the C condition `when` is false, raise `kind`; `{}` stands for the next value."""
        texts = f"{source.string(kind)}, {source.string(message)}"
        fault = f"(Fault){{{texts}, {{{', '.join(values) or 0}}}}}"
        self.code.line(f"if (UNLIKELY({when})) {{ record(fault, {fault}); {self.escape} }}")
        self.exits += 1

    def attempt(self, call: str) -> None:
        """Call a function that returns nonzero once it has failed."""
        self.code.line(f"if (UNLIKELY({call})) {self.escape}")
        self.exits += 1

    def named(self, text: str, kind: str, hint: str = "t") -> str:
        """A name or a literal for the value of `text`, which has the C type `kind`."""
        if _SIMPLE.fullmatch(text):
            return text
        name = self.unit.name(hint)
        self.code.line(f"{kind} const {name} = {text};")
        return name

    def simple(self, text: str, dtype: DataType) -> str:
        return self.named(text, self.unit.value_type(dtype))

    def value(self, root: Expr) -> str:
        """The C for `root`. A part that it shares is computed once."""
        is_outermost = self._known is None
        if self._known is None:
            self._known, self._roots = {}, []
            self._shared = shared_parts(root)
        known = self._known
        self._roots.append(root)

        def enter(part: Node) -> bool:
            return id(part) not in known and _takes_values(part) and is_eager(part, self.speculates)

        try:
            for expr in post_order(root, enter):
                if isinstance(expr, prim.PrimExpr | Var | StringImm) and id(expr) not in known:
                    text = self._translate(expr, lambda part: known[id(part)])
                    is_reused = id(expr) in self._shared or len(text) > _LONGEST
                    if is_reused and isinstance(expr, prim.PrimExpr) and expr.dtype.kind != "void":
                        text = self.simple(text, expr.dtype)
                    known[id(expr)] = text
            return known[id(root)]
        finally:
            self._known = None if is_outermost else known

    def speculates(self, choice: Choice) -> bool:
        """On vectors, `and` and `or` cannot skip their right side."""
        return (
            choice.dtype.lanes > 1 if isinstance(choice, prim.Logical) else is_safe_select(choice)
        )

    def size(self, root: Expr) -> str:
        """As `value`, but overflow is an error, since a wrapped size could look valid."""
        outer, self._is_exact = self._is_exact, True
        text = self.value(root)
        self._is_exact = outer
        return text

    def _translate(self, expr: Expr, of: Callable[[Node], str]) -> str:
        if isinstance(expr, Var):
            if expr not in self.names:
                raise IRError("undefined-variable", f"nothing gives {expr.name} a value")
            return self.names[expr]
        if isinstance(expr, prim.IntImm):
            return source.number(expr.value, expr.dtype)
        if isinstance(expr, prim.FloatImm):
            with np.errstate(all="ignore"):
                return source.number(float(numerics.cast(expr.value, expr.dtype)), expr.dtype)
        if isinstance(expr, StringImm):
            return source.string(expr.value)
        if isinstance(expr, prim.Logical) and not self.speculates(expr):
            return self._short_circuit(expr)
        if isinstance(expr, prim.Select) and not self.speculates(expr):
            return self._guarded(
                expr.condition, expr.true_value, expr.false_value, may_speculate=True
            )
        if isinstance(expr, prim.BinaryOp):
            return self._binary(expr, of(expr.a), of(expr.b))
        if isinstance(expr, prim.Let):
            self.names[expr.var] = self.simple(self.value(expr.value), expr.var.dtype)
            return self.value(expr.body)
        if isinstance(expr, prim.PrimCall):
            return self._call(expr, of)
        if isinstance(expr, prim.Shuffle):
            lengths = {vector.dtype.lanes for vector in (expr, *expr.vectors)}
            if len(expr.vectors) == 2 and len(lengths) == 1 and lengths <= _NATIVE_LANES:
                names = (self.simple(of(vector), vector.dtype) for vector in expr.vectors)
                parts = (*names, *map(of, expr.indices))
                return f"SHUFFLE({', '.join(parts)})"
            lanes = self._lanes(expr.vectors, of)
            chosen = [at.value for at in expr.indices if isinstance(at, prim.IntImm)]
            if len(chosen) < len(expr.indices):
                raise IRError("unsupported", "the indices of a T.Shuffle must be constants")
            if (
                len(expr.vectors) == 1
                and expr.dtype in self.fused_vectors
                and lengths <= _NATIVE_LANES
            ):
                vector = self.simple(of(expr.vectors[0]), expr.vectors[0].dtype)
                kind = self.unit.value_type(expr.dtype)
                return f"SPREAD({kind}, {vector}, {', '.join(map(str, chosen))})"
            return self._vector(expr.dtype, [lanes[at] for at in chosen])
        if isinstance(expr, prim.Broadcast):
            return self._vector(
                expr.dtype, [self.simple(of(expr.value), expr.value.dtype)] * expr.dtype.lanes
            )
        return self._unary(expr, of)

    def _unary(self, expr: Expr, of: Callable[[Node], str]) -> str:
        dtype = expr.dtype.element
        if isinstance(expr, prim.Ramp):
            return self.lanewise(
                expr.dtype,
                lambda base, step: f"({base} + lane * {step})",
                (expr.base, expr.stride),
                of,
            )
        if isinstance(expr, prim.Cast):
            found, inner = expr.value.dtype.element, expr.value
            was_float = isinstance(inner, prim.PrimCall) or (
                isinstance(inner, prim.Cast) and inner.value.dtype.is_float
            )
            # gcc 12.2 makes a truncation of the two conversions, which leaves -0 as it is.
            is_back = was_float and found.is_integer and dtype.is_float
            form = "({0} ? {1} : 0)" if is_back else "{1}"
            return self.lanewise(
                expr.dtype, lambda x: form.format(x, arithmetic.cast(x, found, dtype)), (inner,), of
            )
        if isinstance(expr, prim.Not | prim.BitwiseNot):
            form = "(!{})" if dtype.kind == "bool" else source.wrapped("~{}", dtype)
            return self.lanewise(expr.dtype, form.format, (expr.a,), of)
        if isinstance(expr, prim.Select):
            parts = (expr.condition, expr.true_value, expr.false_value)
            return self.lanewise(expr.dtype, "({} ? {} : {})".format, parts, of)
        return self.other(expr)

    def other(self, expr: Expr) -> str:
        """What only kernels have: loads, and calls that are not arithmetic."""
        raise IRError("unsupported", f"{expr!r:.80} cannot be compiled here")

    def _lanes(self, vectors: Sequence[Expr], of: Callable[[Node], str]) -> list[str]:
        named = [(self.simple(of(vector), vector.dtype), vector.dtype.lanes) for vector in vectors]
        return [name + f"[{j}]" * (count > 1) for name, count in named for j in range(count)]

    def _vector(self, dtype: DataType, lanes: list[str]) -> str:
        return f"({self.unit.value_type(dtype)}){{{', '.join(lanes)}}}" if lanes[1:] else lanes[0]

    def lanewise(
        self,
        dtype: DataType,
        formula: Callable[..., str],
        operands: Sequence[Expr],
        of: Callable[[Expr], str],
    ) -> str:
        """`formula` of scalars, or of each `lane` of vectors. Compilers turn such loops into single
        instructions."""
        names = [self.simple(of(operand), operand.dtype) for operand in operands]
        if dtype.lanes == 1:
            return formula(*names)
        result = self.unit.name("t")
        self.code.line(f"{self.unit.value_type(dtype)} {result};")
        with self.code.block(f"for (int lane = 0; lane < {dtype.lanes}; lane++)"):
            lanes = (name + "[lane]" * (x.dtype.lanes > 1) for name, x in zip(names, operands))
            self.code.line(f"{result}[lane] = {formula(*lanes)};")
        return result

    def _binary(self, expr: prim.BinaryOp, a: str, b: str) -> str:
        kind, dtype = type(expr), expr.a.dtype.element
        if self._is_exact and kind in _NATIVE_ON_VECTORS and expr.dtype.is_integer:
            result = self.unit.name("size")
            self.code.line(f"{self.unit.value_type(dtype)} {result};")
            overflows = f"__builtin_{kind.__name__.lower()}_overflow({a}, {b}, &{result})"
            self.fail("ValueError", f"a size does not fit in {dtype}", when=overflows)
            return result
        is_plain = dtype.bits >= 32 and kind in _NATIVE_ON_VECTORS
        if is_plain or (expr.dtype.lanes == 1 and isinstance(expr, prim.Comparison)):
            return arithmetic.binary(kind, a, b, dtype)
        texts = {id(expr.a): a, id(expr.b): b}

        def formula(x: str, y: str) -> str:
            if kind in arithmetic.DIVISIONS and not dtype.is_float:
                divisor = expr.b.value if isinstance(expr.b, prim.IntImm) else 0
                if not divisor:
                    self.fail("ZeroDivisionError", "integer division by zero", when=f"{y} == 0")
                if self.holds(expr.a >= 0) and self.holds(expr.b >= 0):
                    return arithmetic.natural_division(kind, x, y, dtype)
                is_floor = kind in (prim.FloorDiv, prim.FloorMod)
                if is_floor and dtype.kind == "int" and divisor > 0 and divisor.bit_count() == 1:
                    return arithmetic.floor_division_by_bits(kind, x, divisor, dtype)
            if kind in (prim.Min, prim.Max) and isinstance(expr.b, prim.FloatImm):
                bound = expr.b.value
                if abs(bound) > 1e-3 or (
                    bound == 0 and (math.copysign(1, bound) > 0) == (kind is prim.Max)
                ):
                    return arithmetic.bounded(kind, x, y)
            return arithmetic.binary(kind, x, y, dtype)

        return self.lanewise(expr.dtype, formula, (expr.a, expr.b), lambda part: texts[id(part)])

    def holds(self, condition: Condition) -> bool:
        """Whether the loops' ranges prove `condition`, even where its arithmetic wraps."""
        if isinstance(condition, bool):
            return condition
        is_plain = condition.dtype.lanes == 1 and not reads_memory(condition)
        return is_plain and self.facts.can_prove(condition)

    @contextmanager
    def writing_to(self, code: Code) -> Iterator[None]:
        outer, self.code = self.code, code
        yield
        self.code = outer

    def choice(
        self, test: str, dtype: DataType, then: Callable[[], str], otherwise: Callable[[], str]
    ) -> str:
        """One of two values, of which only the chosen one's statements run."""
        return self._chosen(test, dtype, [self._detached(then), self._detached(otherwise)])

    def _detached(self, write: Callable[[], str]) -> tuple[str, Code]:
        """A value, and the statements that it needs, which are not yet in the code."""
        outer, known = self.code, self._known
        self.code, self._known = Code(outer.depth + 1), ChainMap({}, known or {})
        written = write(), self.code
        self.code, self._known = outer, known
        return written

    def _guarded(
        self, condition: Expr, then: Expr, otherwise: Expr, may_speculate: bool = False
    ) -> str:
        """Only the chosen side can fail. With `may_speculate`, both are computed if neither has a
        check, since a loop without branches can be vectorised."""
        test, dtype = self.value(condition), then.dtype
        exits = self.exits
        branches = [self._detached(partial(self.value, side)) for side in (then, otherwise)]
        is_by_lanes = condition.dtype.lanes > 1
        if exits == self.exits and (may_speculate or is_by_lanes):
            for _, code in branches:
                self.code.lines += code.lines
            parts = (condition, then, otherwise)
            texts = dict(zip(map(id, parts), (test, *(text for text, _ in branches))))
            return self.lanewise(dtype, "({} ? {} : {})".format, parts, lambda p: texts[id(p)])
        if not is_by_lanes:
            return self._chosen(test, dtype, branches)
        test, lanes = self.simple(test, condition.dtype), []
        for lane in range(dtype.lanes):
            sides = lane_of(then, lane), lane_of(otherwise, lane)
            chosen = self.choice(
                f"{test}[{lane}]", dtype.element, *(partial(self.value, side) for side in sides)
            )
            lanes.append(chosen)
        return self._vector(dtype, lanes)

    def _chosen(self, test: str, dtype: DataType, branches: list[tuple[str, Code]]) -> str:
        outer = self.code
        if not any(code.lines for _, code in branches):
            return f"({test} ? {branches[0][0]} : {branches[1][0]})"
        result = self.unit.name("t")
        outer.line(f"{self.unit.value_type(dtype)} {result};")
        for header, (text, code) in zip((f"if ({test})", "else"), branches):
            with outer.block(header):
                outer.lines += code.lines
                outer.line(f"{result} = {text};")
        return result

    def _short_circuit(self, expr: prim.Logical) -> str:
        kind, (first, *operands) = type(expr), chained_operands(expr)
        text = self.value(first)
        for operand in operands:
            # Without a branch, a loop around it can be vectorised.
            if _cannot_fail(operand, self._known or {}):
                text = arithmetic.binary(kind, text, self.value(operand), expr.dtype)
            elif kind is prim.And:
                text = self.choice(text, expr.dtype, partial(self.value, operand), lambda: "0")
            else:
                text = self.choice(text, expr.dtype, lambda: "1", partial(self.value, operand))
            text = self.simple(text, expr.dtype) if len(text) > _LONGEST else text
        return text

    def _call(self, call: prim.PrimCall, of: Callable[[Node], str]) -> str:
        name, args = prim.intrinsic_name(call), call.args
        if name == "if_then_else":
            return self._guarded(args[0], args[1], args[2])
        if name == "fma" and any(all(x.dtype == ty for x in args) for ty in self.fused_vectors):
            operands = ", ".join([self.simple(of(arg), arg.dtype) for arg in args])
            return self.simple(f"FMA_{call.dtype.lanes}({operands})", call.dtype)
        if name in arithmetic.FUNCTIONS:
            return self.lanewise(call.dtype, partial(self._function, name, args), args, of)
        if name in ("likely", "tvm_thread_invariant"):
            return of(args[0])
        if name in ("vectorlow", "vectorhigh", "vectorcombine"):
            first = call.dtype.lanes * (name == "vectorhigh")
            return self._vector(call.dtype, self._lanes(args, of)[first:][: call.dtype.lanes])
        if name == "reinterpret":
            return self._reinterpret(of(args[0]), args[0].dtype, call.dtype)
        symbol = getattr(args[0], "value", None) if name == "call_extern" else None
        if symbol == IN_RANGE:
            place = "".join(f" in {a.value}" for a in args[3:] if isinstance(a, StringImm))
            return self.in_range(of(args[1]), of(args[2]), place)
        if symbol == CHECKED:
            self.fail("ValueError", string_operand(call, 3), when=f"!{of(args[1])}")
            return of(args[2])
        return self.other(call)

    def _function(self, name: str, args: tuple[Expr, ...], *texts: str) -> str:
        dtype = args[0].dtype.element
        if dtype.is_float or not arithmetic.is_only_for_floats(name):
            return arithmetic.function(name, list(texts), dtype)
        reals = [self.simple(f"(double){text}", FLOAT64) for text in texts]
        result = self.simple(arithmetic.function(name, reals, FLOAT64), FLOAT64)
        return arithmetic.cast(result, FLOAT64, dtype)

    def in_range(self, index: str, extent: str, place: str) -> str:
        index, extent = self.simple(index, INT64), self.simple(extent, INT64)
        message = f"index {{}} is out of range for a size of {{}}{place}"
        self.fail(
            "IndexError", message, index, extent, when=f"(uint64_t){index} >= (uint64_t){extent}"
        )
        return index

    def _reinterpret(self, text: str, found: DataType, wanted: DataType) -> str:
        if found.itemsize != wanted.itemsize:
            raise IRError(
                "bad-cast", f"{found} cannot be reinterpreted as {wanted}, of another size"
            )
        for real, bits in (("float32", "float"), ("float64", "double")):  # These can be vectorised.
            if found == real and wanted.is_integer and wanted.lanes == 1:
                return f"(({source.storage_type(wanted)})bits_of_{bits}({text}))"
            if wanted == real and found.is_integer and found.lanes == 1:
                return f"{bits}_of_bits({text})"
        union, value = self.unit.name("bits"), self.simple(text, found)
        members = (
            f"{source.storage_type(d.element)} {n}[{d.lanes}];"
            for n, d in (("a", found), ("b", wanted))
        )
        lanes = (value + f"[{j}]" * (found.lanes > 1) for j in range(found.lanes))
        given = ", ".join(source.stored(lane, found.element) for lane in lanes)
        self.code.line(f"union {{ {' '.join(members)} }} {union} = {{{{{given}}}}};")
        return self._vector(
            wanted, [source.loaded(f"{union}.b[{j}]", wanted.element) for j in range(wanted.lanes)]
        )


def _cannot_fail(expr: Expr, computed: Container[int]) -> bool:
    """Whether evaluating `expr` needlessly is harmless, given the parts already `computed`."""
    parts = walk(expr, lambda part: id(part) not in computed and outside_variables(part))
    return not any(can_fail(part) for part in parts if id(part) not in computed)
