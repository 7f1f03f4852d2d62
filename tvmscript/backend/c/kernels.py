"""A PrimFunc as a C function, which returns nonzero once it has failed."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tvmscript.backend.c import source
from tvmscript.backend.c.arguments import ArgumentWriter, first_element
from tvmscript.backend.c.buffers import pointer_type
from tvmscript.backend.c.source import Code, TranslationUnit
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, GlobalVar, PrimType, StringImm, Var
from tvmscript.ir.dtype import HANDLE, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.tir import ForKind, PrimFunc
from tvmscript.ir.traversal import outside_variables, substitute, variables, walk
from tvmscript.ops.procedures import THREADS
from tvmscript.tir.calls import EXTERN_CALLS, PACKED_CALLS, string_operand
from tvmscript.tir.failures import Choice
from tvmscript.tir.unblock import reads_memory, strides_of

PREFETCH = "tvmscript_prefetch"  # An external call by name only: a hint to load an address.
WORTHWHILE = "tvmscript.worthwhile"  # On a parallel loop: the condition for using threads.
MACRO = "tvmscript_macro_"  # Before the name of an external call that is one of narrow.h.
OUTLINED = "compute_scope"  # Around statements that cannot fail and get a function of their own.
_NO_EFFECT = ("assume", "ignore_loop_partition")
_MOST_UNROLLED = 64
_BOXES = {
    "float": ("Float", "v_float64"),
    "bool": ("Bool", "v_int64"),
    "handle": ("OpaquePtr", "v_ptr"),
}


class KernelSignature(NamedTuple):
    """How to call a compiled PrimFunc: with `fault`, its parameters, then `implicit`, and last the
    address for its result if it has one."""

    name: str  # In the module.
    symbol: str
    function: PrimFunc
    sizes: tuple[Var, ...]  # The variables in the parameters' types.
    capacities: dict[Var, Var]  # For each bare pointer, the bytes of memory from there on.

    @staticmethod
    def declare(unit: TranslationUnit, name: str, function: PrimFunc) -> KernelSignature:
        params = function.params
        sizes = tuple(v for v in variables([param.ty for param in params]) if v not in params)
        pointers = (p for p in params if not isinstance(p, Buffer) and p.dtype is HANDLE)
        capacities = {pointer: Var("capacity", INT64) for pointer in pointers}
        return KernelSignature(name, unit.name(name), function, sizes, capacities)

    @property
    def implicit(self) -> tuple[Var, ...]:
        return (*self.sizes, *self.capacities.values())

    @property
    def result(self) -> DataType | None:
        ty = self.function.ret_type
        return ty.dtype if isinstance(ty, PrimType) and ty.dtype.kind != "void" else None


def boxed(text: str, dtype: DataType) -> str:
    """A scalar as a `Value`."""
    kind, member = _BOXES.get(dtype.kind, ("Int", "v_int64"))
    return f"(Value){{.type_index = kTVMFFI{kind}, .{member} = {text}}}"


def maybe_written(function: PrimFunc) -> set[Var]:
    """The buffers that a function stores to, or whose address it gives away."""
    found: set[Var] = set()
    for part in walk(function.body):
        if isinstance(part, tir.BufferStore | tir.MatchBufferRegion):
            found.add(getattr(part, "source", part).buffer)
        elif isinstance(part, prim.PrimCall):
            is_address = prim.intrinsic_name(part) == "address_of"
            found.update(
                variables(part) if is_address else (a for a in part.args if isinstance(a, Buffer))
            )
    return found


class KernelWriter(ArgumentWriter):
    """Writes one kernel, whose body has no blocks. `find` gives the module's other kernels."""

    machine = "a CPU"
    held_vectors: tuple[int, ...] = (32, 64)  # In bytes; see vectors.h.

    def __init__(
        self,
        unit: TranslationUnit,
        kernel: KernelSignature,
        is_trusted: bool,
        find: Callable[[str], KernelSignature],
    ) -> None:
        super().__init__(unit, Code(), "return -1;", is_trusted)
        self.kernel, self.find = kernel, find
        self._in_parallel = False

    def write(self, is_external: bool = False) -> None:
        """With `is_external`, other translation units can call the kernel."""
        function, symbol = self.kernel.function, self.kernel.symbol
        for var in (*function.params, *self.kernel.implicit):
            self.declare_parameter(var)
        for buffer in (param for param in function.params if isinstance(param, Buffer)):
            self.own(buffer)
            for extent in buffer.shape:
                if isinstance(extent, Var):
                    self.facts.bind(extent, 0)
        for buffer in (param for param in function.params if isinstance(param, Buffer)):
            self._note_sizes(buffer)
        self._capacities.update(self.kernel.capacities)
        parameters = self._parameters(list(self.names))
        if self.kernel.result:
            parameters += f", {self.unit.value_type(self.kernel.result)} *result"
        signature = f"__attribute__((noinline)) int {symbol}({parameters})"
        if is_external:  # The prefix keeps it apart from the functions that users link in.
            self.unit.declarations[f'{signature} SYMBOL("tvmscript_{symbol}");'] = None
        else:
            signature = f"static {signature}"
            self.unit.declarations[f"{signature};"] = None
        self._define(signature, lambda: self.statement(function.body))

    def _note_sizes(self, buffer: Buffer) -> None:
        """Call it once the dimensions of `buffer` have been checked for overflow."""
        for extent in buffer.shape:
            if not (isinstance(extent, prim.IntImm) or reads_memory(extent)):
                self.facts.bind_size(extent)

    def speculates(self, choice: Choice) -> bool:
        """In our own kernels, a `T.Select` guards nothing."""
        return (self.is_trusted and isinstance(choice, prim.Select)) or super().speculates(choice)

    def fail(self, kind: str, message: str, *values: str, when: str) -> None:
        super().fail(kind, self.located(kind, message), *values, when=when)

    def located(self, kind: str, message: str) -> str:
        """In our own kernels, a check that was raised from a PrimFunc already names that."""
        is_named = kind == "IndexError" and not self.is_trusted
        return f"{message}, in {self.kernel.name}" if is_named else message

    def declare_parameter(self, var: Var) -> None:
        kind = pointer_type(var) if isinstance(var, Buffer) else self.unit.value_type(var.dtype)
        self.declare(var, kind)

    def _parameters(self, names: list[Var], exclusive: bool = False) -> str:
        """With `exclusive`, pointers promise not to overlap, so the compiler can vectorise."""
        declared = ["Fault *fault"]
        for var in names:
            promise = "restrict " * (exclusive and self.types[var].endswith("*"))
            declared.append(f"{self.types[var]} {promise}{self.names[var]}")
        return ", ".join(declared)

    def _define(self, signature: str, write_body: Callable[[], None]) -> None:
        code = Code()
        with self.writing_to(code), code.block(signature):
            write_body()
            code.line("return 0;")
        self.unit.definitions.append(str(code))

    def statement(self, root: tir.Stmt) -> None:
        for stmt in tir.statements(root):
            if isinstance(stmt, tir.BufferStore):
                self.store(BufferLoad(stmt.buffer, stmt.indices), stmt.value)
            elif isinstance(stmt, tir.For):
                self._loop(stmt)
            elif isinstance(stmt, tir.Bind):
                self.bind(stmt.var, stmt.value)
                if stmt.var.dtype is INT64 and not reads_memory(stmt.value):
                    self.facts.bind(stmt.var, stmt.value, 1)
            elif isinstance(stmt, tir.AllocBuffer):
                self.allocate(stmt.buffer)
                if self.code.depth == 1:  # No later statement runs if the allocation fails.
                    self._note_sizes(stmt.buffer)
            elif isinstance(stmt, tir.DeclBuffer):
                self.view(stmt.buffer, stmt.data)
            elif isinstance(stmt, tir.Evaluate):
                if prim.intrinsic_name(stmt.value) not in _NO_EFFECT:
                    self.code.line(f"(void){self.value(stmt.value)};")
            else:
                self._control(stmt)

    def bind(self, var: Var, value: Expr) -> None:
        is_loaded = self.is_trusted and isinstance(value, BufferLoad) and var.dtype.bits >= 32
        if not (is_loaded and var.dtype.itemsize in self.held_vectors):
            return super().bind(var, value)
        held = f"HELD_{var.dtype.itemsize}({self.value(value)})"
        self.declare(var, self.unit.value_type(var.dtype), held)

    def _control(self, stmt: tir.Stmt) -> None:
        if isinstance(stmt, tir.IfThenElse):
            with self.code.block(f"if ({self.value(stmt.condition)})"):
                self.statement(stmt.then_case)
            if stmt.else_case is not None:
                with self.code.block("else"):
                    self.statement(stmt.else_case)
        elif isinstance(stmt, tir.While):
            with self.code.block("for (;;)"):
                self.code.line(f"if (!{self.value(stmt.condition)}) break;")
                self.statement(stmt.body)
        elif isinstance(stmt, tir.AssertStmt):
            texts = [
                part.value if isinstance(part, StringImm) else "{}" for part in stmt.message_parts
            ]
            values = [self.value(p) for p in stmt.message_parts if not isinstance(p, StringImm)]
            self.fail(
                stmt.error_kind.value,
                "".join(texts),
                *values,
                when=f"!{self.value(stmt.condition)}",
            )
        elif isinstance(stmt, tir.AttrStmt):
            self._attribute(stmt)
        elif isinstance(stmt, tir.Return):
            if self._in_parallel:
                raise IRError("unsupported", "a parallel loop cannot return")
            value = self.value(stmt.value)
            self.code.line(f"*result = {value}; return 0;" if self.kernel.result else "return 0;")
            self.exits += 1
        elif isinstance(stmt, tir.SeqStmt):
            self.statement(stmt)
        else:
            raise IRError("unsupported", f"a {type(stmt).__name__} cannot be compiled")

    def _attribute(self, stmt: tir.AttrStmt) -> None:
        if stmt.attr_key in ("thread_extent", "virtual_thread"):  # A CPU runs them in turn.
            var = stmt.node.var
            return self._loop(
                tir.For(var, scalars.cast(0, var.dtype), stmt.value, ForKind.SERIAL, stmt.body)
            )
        if stmt.attr_key == OUTLINED and self.is_trusted:
            shared = self.captured(stmt.body)
            part, args = self._outline(shared, "", lambda: self.statement(stmt.body))
            return self.code.line(f"{part}({', '.join(args)});")
        with self.code.block():
            self.statement(stmt.body)

    def _loop(self, loop: tir.For) -> None:
        start, extent = (
            self.simple(self.value(scalars.cast(e, INT64)), INT64) for e in (loop.min, loop.extent)
        )
        step = "1L" if loop.step is None else self.simple(self.value(loop.step), INT64)
        if loop.step is not None:
            self.fail(
                "ValueError", "a loop's step must be positive, not {}", step, when=f"{step} <= 0"
            )
            extent = self.simple(f"({extent} + {step} - 1) / {step}", INT64)
        if not reads_memory(loop.min):
            self.facts.bind(
                loop.loop_var, loop.min, None if reads_memory(loop.extent) else loop.extent
            )
        if loop.kind == ForKind.PARALLEL and not (self._in_parallel or self._calls_packed(loop)):
            self._parallel(loop, start, step, extent)
        else:
            self._iterate(loop, start, step, "0", extent)

    def _calls_packed(self, loop: tir.For) -> bool:
        """Such a loop runs on the calling thread, since tvm-ffi keeps errors thread-local."""
        pending: list[tir.Stmt] = [] if self.is_trusted else [loop]
        seen: set[str] = set()
        while pending:
            for part in walk(pending.pop(), outside_variables):
                if _is_packed_call(part):
                    return True
                if isinstance(part, GlobalVar) and part.name_hint not in seen:
                    seen.add(part.name_hint)
                    pending.append(self.find(part.name_hint).function.body)
        return False

    def _iterate(self, loop: tir.For, start: str, step: str, first: str, stop: str) -> None:
        """Run the iterations numbered from `first` up to `stop`."""
        count, header, exits = self.unit.name("n"), len(self.code.lines), self.exits
        with self.code.block(f"for (int64_t {count} = {first}; {count} < {stop}; {count}++)"):
            position = count if (start, step) == ("0L", "1L") else f"{start} + {count} * {step}"
            self.declare(loop.loop_var, self.unit.value_type(loop.loop_var.dtype), position)
            self.statement(loop.body)
        if pragma := self.loop_pragma(loop, may_exit=exits != self.exits):
            self.code.lines.insert(header, f"#pragma {pragma}")

    def loop_pragma(self, loop: tir.For, may_exit: bool) -> str | None:
        if loop.kind == ForKind.VECTORIZED and not may_exit:  # OpenMP allows no jump out of it.
            return "omp simd"
        return f"GCC unroll {_MOST_UNROLLED}" if loop.kind == ForKind.UNROLLED else None

    def captured(self, stmt: tir.Stmt) -> list[Var]:
        """The variables from outside `stmt` that its code needs."""
        parts = list(walk(stmt))
        parts += walk([self._descriptions.get(part) for part in parts if isinstance(part, Var)])
        used = {part for part in parts if isinstance(part, Var)}
        used -= {var for part in parts for var in bound_by(part)}
        shared = [var for var in self.types if var in used]
        return shared + [var for var in self.capacity_variables(shared) if var not in used]

    def _outline(
        self, shared: list[Var], more: str, write_body: Callable[[], None]
    ) -> tuple[str, list[str]]:
        """Define a function of the variables `shared` and `more` parameters. Returns its name, and
        the arguments up to those."""
        symbol = self.unit.name(f"{self.kernel.symbol}_part")
        parameters = self._parameters(shared, exclusive=self.is_trusted)
        self._define(
            f"static __attribute__((noinline)) int {symbol}({parameters}{more})", write_body
        )
        return symbol, ["fault", *map(self.names.__getitem__, shared)]

    def _parallel(self, loop: tir.For, start: str, step: str, extent: str) -> None:
        """The loop becomes a function, and what it uses a structure that each thread is given."""
        shared = self.captured(loop)
        bounds = ", int64_t start, int64_t step, int64_t first, int64_t stop"
        own = ("0L", "1L") if (start, step) == ("0L", "1L") else ("start", "step")
        self._in_parallel = True
        part, args = self._outline(
            shared, bounds, lambda: self._iterate(loop, *own, "first", "stop")
        )
        self._in_parallel = False
        members = f"{self._parameters(shared)}, int64_t start, int64_t step".replace(",", ";")
        passed = ", ".join(f"given->{name}" for name in (*args, "start", "step"))
        self.unit.definitions.append(
            f"struct {part} {{ {members}; }};\n"
            f"static int {part}_of(const void *context, int64_t first, int64_t stop) {{\n"
            f"  const struct {part} *given = context;\n"
            f"  return {part}({passed}, first, stop);\n}}"
        )
        context = f"&(struct {part}){{{', '.join((*args, start, step))}}}"
        worthwhile = self.value(loop.annotations.get(WORTHWHILE, scalars.TRUE))
        self.attempt(f"in_parallel({part}_of, {context}, {extent}, {worthwhile})")

    def other(self, expr: Expr) -> str:
        if isinstance(expr, BufferLoad):
            return self.load(expr)
        if isinstance(expr, prim.PrimCall):
            return self.other_call(expr)
        raise IRError("unsupported", f"T.{type(expr).__name__} cannot run on {self.machine}")

    def other_call(self, call: prim.PrimCall) -> str:
        name, args = prim.intrinsic_name(call) or "", call.args
        if isinstance(call.op, GlobalVar):
            return self._call_kernel(self.find(call.op.name_hint), args)
        if name == "buffer_data":
            return self.value(args[0])
        if name == "address_of" and isinstance(args[0], BufferLoad):
            return self.address(args[0])
        if name in ("handle_add_byte_offset", "ptr_byte_offset"):
            return f"(void *)((char *){self.value(args[0])} + {self.value(args[1])})"
        if name == "tvm_access_ptr":
            distance = f"(int64_t){self.value(args[2])} * {args[0].dtype.itemsize}"
            return f"(void *)((char *){self.value(args[1])} + {distance})"
        if name == "type_annotation":
            return "0"
        if name in ("break_loop", "continue_loop"):
            self.code.line(f"{name.removesuffix('_loop')};")
            self.exits += 1
            return "0"
        if name in EXTERN_CALLS:
            return self._call_external(string_operand(call, 0), args[1:], call.dtype)
        if name in PACKED_CALLS:
            return self._call_packed(string_operand(call, 0), args[1:], call.dtype)
        if name in ("isnullptr", "undef"):
            return f"({self.value(args[0])} == 0)" if args else "0"
        raise IRError("unsupported", f"T.{name} cannot run on {self.machine}")

    def _call_external(self, symbol: str, args: tuple[Expr, ...], dtype: DataType) -> str:
        texts = [self.value(arg) for arg in args]
        if symbol == PREFETCH:
            return f"__builtin_prefetch({texts[0]}, 0, 2)"
        if symbol == THREADS:
            return "(int64_t)team_size()"
        if symbol.startswith(MACRO) and self.is_trusted:
            names = (
                x if a.dtype is HANDLE else self.simple(x, a.dtype) for x, a in zip(texts, args)
            )
            kind = self.unit.value_type(dtype)
            call = f"{symbol.removeprefix(MACRO)}({', '.join((kind, *names))})"
            return call if dtype.kind == "void" else self.named(call, kind)
        kinds = [
            "const void *" if isinstance(a, StringImm | Buffer) else self.unit.value_type(a.dtype)
            for a in args
        ]
        result = self.unit.value_type(dtype)
        call = f"{self.unit.external(symbol, result, kinds)}({', '.join(texts)})"
        # It may have effects, so it runs here, in its order among the others.
        return call if dtype.kind == "void" else self.named(call, result)

    def _call_kernel(self, callee: KernelSignature, given: tuple[Expr, ...]) -> str:
        params = callee.function.params
        if len(params) != len(given):
            message = f"{callee.name} takes {len(params)} arguments, not {len(given)}"
            raise IRError("argument-count", message)
        values: dict[Var, Expr] = dict(zip(params, given))
        tensors = {
            param: tensor for param in params if (tensor := self.tensor(values[param])) is not None
        }
        copies = []
        for param, tensor in tensors.items():
            if not self._is_addressable(param, tensor):
                tensors[param] = self.packed_copy(tensor)
                copies.append((param, tensor))
            values[param] = first_element(tensors[param])
        self._match_layouts(callee, tensors, values)
        for param in params:
            if isinstance(param, Buffer):
                self.view(Buffer(param.name, substitute(param.ty, values)), values[param])
        args = ["fault", *(self.value(values[var]) for var in (*params, *callee.sizes))]
        args += [self.capacity_at(values[param]) for param in callee.capacities]
        result = self.unit.name("t") if callee.result else "0"
        if callee.result:
            self.code.line(f"{self.unit.value_type(callee.result)} {result} = 0;")
            args.append(f"&{result}")
        if calls_others(callee.function):
            self.fail("RecursionError", "the program recurses too deeply", when="stack_is_low()")
        self.attempt(f"{callee.symbol}({', '.join(args)})")
        for param, tensor in copies:
            if param in callee.capacities or param in maybe_written(callee.function):
                self.copy(tensor, tensors[param])
        return result

    def _is_addressable(self, param: Var, tensor: Buffer) -> bool:
        """Whether `param` can describe the layout of `tensor`. If not, it gets a packed copy."""
        if not (isinstance(param, Buffer) and param.strides):
            return not tensor.strides
        is_fixed = not all(isinstance(stride, Var) for stride in param.strides)
        return is_fixed or all(self.holds(stride >= 0) for stride in tensor.strides)

    def _match_layouts(
        self, callee: KernelSignature, tensors: dict[Var, Buffer], values: dict[Var, Expr]
    ) -> None:
        """Give the variables in the callee's types their `values`, and check the rest."""
        pairs: list[tuple[Expr, Expr, str]] = []
        for param, tensor in tensors.items():
            if isinstance(param, Buffer) and len(param.shape) == len(tensor.shape):
                what = f"parameter {param.name} of {callee.name}"
                parts = {
                    "dimension": zip(param.shape, tensor.shape),
                    "stride": zip(param.strides, strides_of(tensor)),
                }
                for part, sizes in parts.items():
                    pairs += ((*pair, f"{part} {at} of {what}") for at, pair in enumerate(sizes))
                pairs.append((param.elem_offset, scalars.literal(0), f"the offset of {what}"))
        for wanted, found, _ in pairs:
            if isinstance(wanted, Var):
                values.setdefault(wanted, scalars.cast(found, wanted.dtype))
        if not all(size in values for size in callee.sizes):
            message = f"a call of {callee.name} must give all its parameters and sizes"
            raise IRError("argument-count", message, "pass buffers, not their addresses")
        for wanted, found, what in pairs:
            if not self.holds((size := substitute(wanted, values)) == found):
                texts = self.value(size), self.value(found)
                self.fail(
                    "ValueError", f"{what} must be {{}}, not {{}}", *texts, when=" != ".join(texts)
                )

    def _own_function(self, name: str) -> KernelSignature | None:
        try:
            return self.find(name)
        except (KeyError, IRError):
            return None

    def _call_packed(self, name: str, args: tuple[Expr, ...], dtype: DataType) -> str:
        if callee := self._own_function(name):
            return self._call_kernel(callee, args)
        values, result = [self._packed_argument(arg) for arg in args], self.unit.name("result")
        self.code.line(f"Value {result} __attribute__((cleanup(release))) = {{0}};")
        given = f"{source.array('Value', values)}, {len(values)}"
        self.attempt(f"call_global(&{result}, {source.string(name)}, {given})")
        return (
            f"({self.unit.value_type(dtype)})number_of(&{result})"
            if dtype.is_float
            else f"{result}.v_int64"
        )

    def _packed_argument(self, arg: Expr) -> str:
        if isinstance(arg, StringImm):
            return f"(Value){{.type_index = kTVMFFIRawStr, .v_c_str = {source.string(arg.value)}}}"
        tensor = self.tensor(arg)
        return boxed(self.value(arg), arg.dtype) if tensor is None else self.boxed_tensor(tensor)


def _is_packed_call(part: Node) -> bool:
    return prim.intrinsic_name(part) in PACKED_CALLS


def calls_others(function: PrimFunc) -> bool:
    """Whether a kernel calls a PrimFunc or a packed function."""
    parts = walk(function.body, outside_variables)
    return any(isinstance(part, GlobalVar) or _is_packed_call(part) for part in parts)


def bound_by(part: Node) -> tuple[Var, ...]:
    if isinstance(part, tir.For):
        return (part.loop_var,)
    if isinstance(part, tir.Bind | prim.Let | tir.IterVar):
        return (part.var,)
    return (part.buffer,) if isinstance(part, tir.AllocBuffer | tir.DeclBuffer) else ()
