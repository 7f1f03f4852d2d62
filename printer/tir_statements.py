"""TIR's statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import repeat
from keyword import iskeyword

from tvmscript.ir import prim, tir
from tvmscript.ir.buffer import Buffer, BufferType, Range
from tvmscript.ir.core import STRING, Expr, Var
from tvmscript.ir.dtype import INT32
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import IntImm
from tvmscript.ir.tir import ForKind, IterVar
from tvmscript.ir.traversal import variables, walk
from tvmscript.printer.core import Printer, writes
from tvmscript.printer.definitions import attribute_map, declaration
from tvmscript.printer.names import identifier
from tvmscript.printer.releases.calls import without_pointer_cast
from tvmscript.printer.tir_buffers import (
    Arguments,
    buffer_arguments,
    implicit_arguments,
    implicit_variables,
    name_implicit,
)
from tvmscript.printer.tir_expressions import (
    SOURCE,
    element,
    is_constant,
    listed,
    stop_of,
)
from tvmscript.tir.access import reshaped
from tvmscript.tir.builder import launch_key

_LOOPS = ("T.serial", "T.parallel", "T.vectorized", "T.unroll", "T.thread_binding")
_AXES = {
    IterVar.DataPar: "spatial",
    IterVar.CommReduce: "reduce",
    IterVar.Ordered: "scan",
    IterVar.Opaque: "opaque",
}
_LETTERS = {IterVar.DataPar: "S", IterVar.CommReduce: "R"}
_ALLOCATORS = {"local": "T.alloc_local", "shared": "T.alloc_shared"}


class Statements:
    """Writes the statements of one function, and declares the variables that nothing defines.

    A declaration goes just before the first use. If that proves too deep for a later use, the
    whole is written again with the declaration at the top of the body that holds both.
    """

    def __init__(self, p: Printer) -> None:
        self.p = p
        self.has_blocks = False
        self._loops: dict[Var, tir.For] = {}
        # Bodies are numbered as they begin. `_declared` has those open at each declaration.
        self._open_bodies: list[int] = []
        self._body_count = 0
        self._declared: dict[Var, tuple[int, ...]] = {}
        self._hoisted: dict[int, dict[Var, str]] = {}
        self._is_final = False

    def write(self, lines: Callable[[], None]) -> None:
        p, start = self.p, len(self.p.lines)
        with p.setting(plain_integers=INT32, undefined=self._declare):
            while not self._is_final:
                del p.lines[start:]
                self._is_final, self._body_count = True, 0
                self._open_bodies, self._declared = [], {}
                with p.names.scope():
                    self._begin_body()
                    lines()

    def _begin_body(self) -> None:
        self._body_count += 1
        self._open_bodies.append(self._body_count)
        for var, value in self._hoisted.get(self._body_count, {}).items():
            self._declared[var] = tuple(self._open_bodies)
            self.p.line(f"{self.p.define(var)} = {value}")

    def _note(self, var: Var, value: str) -> None:
        """`var` is being introduced here. If not for the first time, hoist `var = value`."""
        here = tuple(self._open_bodies)
        if (earlier := self._declared.get(var)) is not None:
            here = tuple(body for body, other in zip(here, earlier) if body == other)
            self._hoisted.get(earlier[-1], {}).pop(var, None)
            self._hoisted.setdefault(here[-1], {})[var] = value
            self._is_final = False
        self._declared[var] = here

    def _declare(self, var: Var) -> str:
        value = declaration(self.p, var)
        self._note(var, value)
        self.p.line(f"{self.p.define(var)} = {value}")
        return self.p.names.of[var]

    # Bodies

    def body(self, stmt: tir.Stmt) -> None:
        """Statements that run to the end of the current block of lines."""
        while type(stmt) is tir.AttrStmt:  # One that is the whole body needs no `with`.
            form, thread, stmt = self._attribute_form(stmt)
            self.p.line(form if thread is None else f"{self.p.define(thread)} = {form}")
            self._begin_body()
        pending = [stmt]
        while pending:
            stmt = pending.pop()
            if type(stmt) is tir.SeqStmt:
                pending += reversed(stmt.seq)
            elif type(stmt) is tir.AllocBuffer and _is_scalar(stmt):
                self._scalar(stmt.buffer, pending)
            else:
                self.p.write(stmt, statements=self)

    def _enter(self, header: str, mark: int) -> tuple[str, int, int]:
        p = self.p
        outer = p.indentation, mark, len(self._open_bodies)
        p.line(f"{header}:")
        p.indentation += p.indent
        self._begin_body()
        return outer

    def _leave(self, outer: tuple[str, int, int]) -> None:
        self.p.indentation, mark, depth = outer
        self.p.names.close(mark)
        del self._open_bodies[depth:]

    def _nested(self, header: str, body: tir.Stmt, mark: int | None = None) -> None:
        """`body` under `header`. The names defined since `mark` end with it."""
        outer = self._enter(header, self.p.names.open() if mark is None else mark)
        self.body(body)
        self._leave(outer)

    # Simple statements

    def _evaluate(self, stmt: tir.Evaluate) -> None:
        text = self.p.text(stmt.value)
        is_call = type(stmt.value) is prim.PrimCall and text.endswith(")")
        self.p.line(text if is_call else f"T.evaluate({text})")

    def _store(self, store: tir.BufferStore) -> None:
        p, indices, lanes = self.p, store.indices, ""
        if indices and type(indices[-1]) is prim.Ramp and (lanes := self._slice(indices[-1])):
            indices = indices[:-1]
        p.line(f"{element(p, store.buffer, indices, lanes)} = {p.text(store.value)}")

    def _slice(self, ramp: prim.Ramp) -> str:
        stride = ramp.stride
        if type(stride) is not IntImm or stride.value < 1 or not stride.dtype.is_integer:
            return ""
        if ramp.dtype.scalable and stride.dtype is not INT32:
            return ""
        extent = ramp.lanes * stride
        bounds = (ramp.base, stop_of(Range(ramp.base, extent)), *([stride] * (stride.value != 1)))
        return ":".join(map(self.p.text, bounds))

    def _bind(self, bind: tir.Bind) -> None:
        p, value = self.p, self.p.text(without_pointer_cast(self.p.dialect, bind.value))
        if bind.var in p.names.of:
            p.line(f"T.Bind({value}, var={p.text(bind.var)})")
        elif bind.var.ty == STRING and not p.dialect.has_string_type:
            p.line(f"{p.define(bind.var)}: T.let = {value}")
        else:
            p.line(f"{p.define(bind.var)}: T.let[{p.text(bind.var.ty)}] = {value}")

    def _assert(self, check: tir.AssertStmt) -> None:
        p = self.p
        message = f"({p.text(check.error_kind)}, {p.text(check.message_parts)})"
        p.line(f"assert {p.text(check.condition)}, {message}")

    # Buffers

    def _scalar(self, buffer: Buffer, following: list[tir.Stmt]) -> None:
        """A mutable scalar, together with its first value if the next statement sets that."""
        p, value = self.p, ""
        store = following[-1] if following else None
        if type(store) is tir.BufferStore and store.buffer is buffer:
            is_whole = is_constant(store.indices[0], 0) and store.indices[0].dtype is INT32
            if is_whole and not any(part is buffer for part in walk(store.value)):
                following.pop()
                value = f" = {p.text(store.value)}"
        p.line(f"{p.define(buffer)}: T.{buffer.dtype}{value}")
        p.names.of[buffer] += SOURCE

    def _define_buffer(self, buffer: Buffer, form: str, **given: str | None) -> None:
        arguments = buffer_arguments(self.p, buffer.ty, **given)
        self.p.line(f"{self.p.define(buffer)} = {form}({arguments})")

    def _allocate(self, stmt: tir.AllocBuffer) -> None:
        scope = stmt.buffer.scope()
        given: Arguments = {"scope": None} if scope in _ALLOCATORS else {}
        if stmt.annotations:
            given["annotations"] = attribute_map(self.p, stmt.annotations)
        self._define_buffer(stmt.buffer, _ALLOCATORS.get(scope, "T.alloc_buffer"), **given)

    def _view(self, stmt: tir.DeclBuffer) -> None:
        if (source := _reshaped_source(stmt)) is not None:
            view = f"{self.p.text(source)}.view({self.p.joined(stmt.buffer.shape)})"
            return self.p.line(f"{self.p.define(stmt.buffer)} = {view}")
        given = {"data": self.p.text(stmt.data)}
        if getattr(stmt.data.ty, "storage_scope", "") not in ("", "global"):
            given["scope"] = self.p.text(stmt.buffer.scope())
        self._define_buffer(stmt.buffer, "T.decl_buffer", **given)

    def _match(self, match: tir.MatchBufferRegion) -> None:
        p, source = self.p, self.p.text(match.source)
        implicit = implicit_variables(p, match.buffer)
        given = implicit_arguments(p, match.buffer.ty, implicit, p.text)
        arguments = buffer_arguments(p, match.buffer.ty, **given)
        p.line(f"{p.define(match.buffer)} = T.match_buffer({source}, {arguments})")
        name_implicit(p, match.buffer, implicit)

    # Control

    def _if(self, branch: tir.IfThenElse) -> None:
        self._nested(f"if {self.p.text(branch.condition)}", branch.then_case)
        if branch.else_case is not None:
            self._nested("else", branch.else_case)

    def _for(self, loop: tir.For) -> None:
        p, nest = self.p, _grid(loop) if self.p.has_sugar else []
        if len(nest) > 1:
            header = f"T.grid({p.joined([each.extent for each in nest])})"
        else:
            nest, header = [loop], self._iterable(loop)
        mark = p.names.open()
        names = []
        for each in nest:
            self._loops[var := each.loop_var] = each
            names.append(p.names.define(var, var.name))
        self._nested(f"for {', '.join(names)} in {header}", nest[-1].body, mark)

    def _iterable(self, loop: tir.For) -> str:
        p, step = self.p, loop.step
        is_plain = loop.kind is ForKind.SERIAL and not loop.annotations
        parts = [p.text(loop.extent)]
        if step is not None or not is_constant(loop.min, 0):
            parts = [p.text(loop.min), p.text(stop_of(Range(loop.min, loop.extent)))]
        if loop.thread_binding is not None:
            parts.append(f"thread={p.text(loop.thread_binding.thread_tag)}")
        if loop.annotations:
            parts.append(_unrolling(loop) or f"annotations={attribute_map(p, loop.annotations)}")
        if step is not None:
            parts.append(p.text(step) if is_plain else f"step={p.text(step)}")
        return f"{'range' if is_plain else _LOOPS[loop.kind]}({', '.join(parts)})"

    # Attributes

    def _attribute(self, stmt: tir.AttrStmt) -> None:
        form, thread, body = self._attribute_form(stmt)
        mark = self.p.names.open()
        self._nested(
            f"with {form}{'' if thread is None else f' as {self.p.define(thread)}'}", body, mark
        )

    def _attribute_form(self, stmt: tir.AttrStmt) -> tuple[str, Var | None, tir.Stmt]:
        """The call, the variable that it defines and the statement that it covers."""
        p, subject = self.p, stmt.node
        if _is_launch(stmt):
            var, tag, extent = subject.var, p.text(subject.thread_tag), p.text(stmt.value)
            hoisted = self._hoisted.get(self._declared.get(var, (0,))[-1], ())
            if var in p.names.of and var in hoisted:
                return f"T.launch_thread({p.text(var)}, {extent})", None, stmt.body
            dtype = "" if var.dtype is INT32 else f', "{var.dtype}"'
            self._note(var, f"T.env_thread({tag}{dtype})")
            return f"T.launch_thread({tag}, {extent})", var, stmt.body
        facts: dict[str, str] = {}
        rest: tir.Stmt = stmt
        while type(rest) is tir.AttrStmt and _has_no_node(rest) and rest.attr_key not in facts:
            facts[rest.attr_key], rest = f"{p.text(rest.attr_key)}: {p.text(rest.value)}", rest.body
        if facts:
            return f"T.attr({{{', '.join(facts.values())}}})", None, rest
        if _is_hint(stmt):
            parts = [attribute_map(p, subject["message"])] if "message" in subject else []
            parts += [f"{k}={attribute_map(p, v)}" for k, v in subject.items() if k != "message"]
            return f"T.hint({', '.join(parts)})", None, stmt.body
        value = p.dialect.zero_attributes.get(stmt.attr_key) if is_constant(stmt.value, 0) else None
        parts = [attribute_map(p, subject), p.text(stmt.attr_key), value or p.text(stmt.value)]
        return f"T.attr({', '.join(parts)})", None, stmt.body

    # Blocks

    def _realize(self, realize: tir.SBlockRealize) -> None:
        self.p.write(realize.block, statements=self, realize=realize)

    def _block(self, block: tir.SBlock, realize: tir.SBlockRealize | None = None) -> None:
        p, self.has_blocks = self.p, True
        options = "" if realize else ", no_realize=True"
        outer = self._enter(f"with T.sblock({p.text(block.name_hint)}{options})", p.names.open())
        self._axes(block.iter_vars, realize.iter_values if realize else None)
        if realize and not is_constant(realize.predicate, 1):
            p.line(f"T.where({p.text(realize.predicate)})")
        if _names_own_buffer(block):
            self._buffers(block)
            block = block.replace(alloc_buffers=(), match_buffers=())
        p.line(f"T.reads({p.joined(block.reads)})")
        p.line(f"T.writes({p.joined(block.writes)})")
        if block.annotations:
            p.line(f"T.sblock_attr({attribute_map(p, block.annotations)})")
        self.contents(block)
        self._leave(outer)

    def _buffers(self, block: tir.SBlock) -> None:
        for buffer in block.alloc_buffers:
            self._define_buffer(buffer, "T.sblock_alloc_buffer")
        for match in block.match_buffers:
            self.p.write(match, statements=self)

    def contents(self, block: tir.SBlock) -> None:
        self._buffers(block)
        if block.init is not None:
            self._nested("with T.init()", block.init)
        self.body(block.body)

    def _axes(self, axes: Sequence[IterVar], values: Sequence[Expr] | None) -> None:
        """Two or more axes in a row that only repeat their loops are written as one `remap`."""
        run: list[tuple[IterVar, Expr | None]] = []
        for axis, value in zip(axes, values or repeat(None)):
            if self.p.has_sugar and self._repeats_loop(axis, value):
                run.append((axis, value))
            else:
                self._remap(run)
                self._axis(axis, value)
        self._remap(run)

    def _repeats_loop(self, axis: IterVar, value: Expr | None) -> bool:
        loop, dom = self._loops.get(value) if type(value) is Var else None, axis.dom
        if loop is None or dom is None or axis.iter_type not in _LETTERS:
            return False
        is_same = (loop.min is dom.min and loop.extent is dom.extent) or (
            structural_equal(loop.min, dom.min) and structural_equal(loop.extent, dom.extent)
        )
        return is_same and axis.var.ty is loop.loop_var.ty

    def _remap(self, run: list[tuple[IterVar, Expr | None]]) -> None:
        p = self.p
        if len(run) == 1:
            self._axis(*run[0])
        elif run:
            loops = listed(p, [value for _, value in run if value is not None])
            names = ", ".join([p.names.define(axis.var, axis.var.name) for axis, _ in run])
            letters = "".join([_LETTERS[axis.iter_type] for axis, _ in run])
            p.line(f'{names} = T.axis.remap("{letters}", [{loops}])')
        run.clear()

    def _axis(self, axis: IterVar, value: Expr | None) -> None:
        p, dom = self.p, axis.dom
        if dom is None:
            raise IRError("unprintable", f"the block's axis {axis.var.name} has no range")
        parts = [p.text(dom.extent)]
        if not is_constant(dom.min, 0) or dom.min.ty is not dom.extent.ty:
            parts = [f"({p.text(dom.min)}, {p.text(stop_of(dom))})"]
        if value is not None:
            parts.append(p.text(value))
        p.line(f"{p.define(axis.var)} = T.axis.{_AXES[axis.iter_type]}({', '.join(parts)})")


_RULES: dict[type, Callable[..., None]] = {
    tir.Evaluate: Statements._evaluate,
    tir.BufferStore: Statements._store,
    tir.Bind: Statements._bind,
    tir.AssertStmt: Statements._assert,
    tir.Return: lambda self, stmt: self.p.line(f"return {self.p.text(stmt.value)}"),
    tir.AllocBuffer: Statements._allocate,
    tir.DeclBuffer: Statements._view,
    tir.MatchBufferRegion: Statements._match,
    tir.IfThenElse: Statements._if,
    tir.While: lambda self, loop: self._nested(f"while {self.p.text(loop.condition)}", loop.body),
    tir.For: Statements._for,
    tir.AttrStmt: Statements._attribute,
    tir.SBlock: Statements._block,
    tir.SBlockRealize: Statements._realize,
}


@writes(tir.SeqStmt, *_RULES)
def _statement(
    p: Printer, stmt: tir.Stmt, statements: Statements | None = None, **options: object
) -> None:
    """Without `statements`, the statement is being printed by itself."""
    if statements is not None:
        return _RULES[type(stmt)](statements, stmt, **options)
    alone = Statements(p)

    def lines() -> None:
        if type(stmt) is tir.SBlockRealize:  # These are computed outside the block.
            p.joined(variables((stmt.iter_values, stmt.predicate)))
        if type(stmt) is tir.AttrStmt:
            return alone._attribute(stmt)
        alone.body(stmt)

    alone.write(lines)


def _grid(loop: tir.Stmt) -> list[tir.For]:
    """The plain loops from `loop` inwards whose extents do not depend on one another."""
    nest: list[tir.For] = []
    while type(loop) is tir.For and loop.kind is ForKind.SERIAL and is_constant(loop.min, 0):
        if loop.annotations or loop.step is not None:
            break
        used = () if loop.extent.is_closed else variables(loop.extent)
        if used and not {each.loop_var for each in nest}.isdisjoint(used):
            break
        nest.append(loop)
        loop = loop.body
    return nest


def _unrolling(loop: tir.For) -> str | None:
    """The short spelling of a serial loop's only annotation."""
    (key, value), *others = loop.annotations.items()
    if others or loop.kind is not ForKind.SERIAL or not isinstance(value, int) or not value:
        return None
    if key == "disable_unroll" and value is True:
        return "unroll=False"
    return f"unroll={value}" if key == "pragma_unroll" else None


def _is_scalar(stmt: tir.AllocBuffer) -> bool:
    ty = stmt.buffer.ty
    if ty.layout != "scalar" or stmt.annotations:
        return False
    return ty == BufferType((1,), ty.dtype, storage_scope="local", layout="scalar")


def _reshaped_source(stmt: tir.DeclBuffer) -> Buffer | None:
    """The buffer from which a view differs in its shape, and in nothing else."""
    if not isinstance(stmt.data, prim.PrimCall) or prim.intrinsic_name(stmt.data) != "buffer_data":
        return None
    source, ty = stmt.data.args[0], stmt.buffer.ty
    if not (isinstance(source, Buffer) and ty.shape and len(source.strides) in (0, len(ty.shape))):
        return None
    if structural_equal(source.shape, ty.shape):
        return None
    return source if reshaped(source, ty.shape) == ty else None


def _has_no_node(stmt: tir.AttrStmt) -> bool:
    return type(stmt.node) is int and stmt.node == 0


def _names_own_buffer(block: tir.SBlock) -> bool:
    if not (block.alloc_buffers or block.match_buffers):
        return False
    own = {*block.alloc_buffers, *(match.buffer for match in block.match_buffers)}
    return any(region.buffer in own for region in block.reads + block.writes)


def _is_hint(stmt: tir.AttrStmt) -> bool:
    if stmt.attr_key != "tirx_hint" or not isinstance(stmt.node, dict):
        return False
    has_keywords = all(identifier(key) == key and not iskeyword(key) for key in stmt.node)
    return has_keywords and stmt.node.get("message") != "" and is_constant(stmt.value, 1)


def _is_launch(stmt: tir.AttrStmt) -> bool:
    axis = stmt.node
    if not (isinstance(axis, IterVar) and axis.iter_type == IterVar.ThreadIndex and axis.dom):
        return False
    start, extent = axis.dom.min, axis.dom.extent
    is_whole = is_constant(start, 0) and structural_equal(extent, stmt.value)
    has_one_dtype = axis.var.ty is start.ty is extent.ty
    return is_whole and has_one_dtype and stmt.attr_key == launch_key(axis.thread_tag)
