"""A Relax function as a C function of tvm-ffi's calling convention: checks, memory and calls."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tvmscript.analysis.calls import final_binding
from tvmscript.analysis.liveness import last_uses
from tvmscript.arith.known_values import stated_requirement
from tvmscript.backend.c import source
from tvmscript.backend.c.arena import share_memory
from tvmscript.backend.c.boxing import BoxWriter
from tvmscript.backend.c.kernels import KernelSignature, maybe_written
from tvmscript.backend.c.source import Code
from tvmscript.backend.c.values import (
    UNIT,
    Boxed,
    Scalar,
    Shape,
    Slot,
    Temporary,
    Tensor,
    TupleValue,
    Value,
    storage_of,
    unboxed,
)
from tvmscript.ir import relax, scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, GlobalVar, Op, PrimType, StringImm, Type, Var
from tvmscript.ir.dtype import BOOL, HANDLE, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import PrimExpr
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim, ShapeExpr, ShapeType, TensorType, as_dim, dim_expr

if TYPE_CHECKING:
    from tvmscript.backend.c.program import Program

# How each operator that is not lowered to kernels is compiled, by its name.
BUILTINS: dict[str, Callable[[HostWriter, relax.Call], Value]] = {}
_SIGNATURE = "static int {}(void *self, const Value *args, int32_t count, Value *result)"
_LONG = 400  # A function with more checks and calls than this is not optimised.

# Sizes that depend on data need another arena, and each is held until the call ends.
_MOST_ARENAS = 8


def _is_constant(value: Value) -> bool:
    return isinstance(value, Tensor) and value.origin is None


def _fixed_bytes(tensor: Temporary) -> int | None:
    """Its size, if that is known and needs no check."""
    dims = [dim for dim in tensor.dims if type(dim) is int and dim >= 0]
    size = math.prod(dims) * tensor.dtype.itemsize
    return size if len(dims) == len(tensor.dims) and size < 1 << 48 else None


def _boxes_in(values: Sequence[Value]) -> Iterator[Value]:
    """The boxes behind `values`. Only those can be packed copies of a caller's tensors."""
    for value in values:
        if isinstance(value, TupleValue):
            yield from _boxes_in(value.fields)
        elif isinstance(box := value.origin if isinstance(value, Tensor) else value, Boxed):
            yield box


class _Liveness:
    """The values of one sequence of bindings, each released after its last use."""

    def __init__(self, body: relax.SeqExpr) -> None:
        bindings, last = list(body.bindings()), last_uses(body)
        self.dying: list[list[Var]] = [[] for _ in range(len(bindings) + 1)]
        for at, binding in enumerate(bindings):
            self.dying[last.get(binding.var, at)].append(binding.var)
        self.needs: Counter[Slot | Temporary] = Counter()
        self.temporaries: list[Temporary] = []
        self.now = 0
        # Where each arena is taken, and the symbolic variables that have values by then.
        self.openings: list[tuple[Code, set[Var]]] = []


class HostWriter(BoxWriter):
    """Writes the packed function for the Relax function or the PrimFunc `name`."""

    # The first lines of each function, and those that follow its work.
    opening: tuple[str, ...] = ("char *const weights = weights_of(self);",)
    ending: tuple[str, ...] = ("  status = 0;", "done:")
    # Packed functions that builtins.h has too, by their names and numbers of arguments.
    native_functions: Mapping[tuple[str, int], str] = {
        ("vm.builtin.attention_kv_cache_create", 3): "cache_create",
        ("vm.builtin.attention_kv_cache_append", 2): "cache_append",
        ("vm.builtin.attention_kv_cache_view", 1): "cache_view",
        ("vm.builtin.attention_kv_cache_view", 2): "cache_view_as",
    }

    def __init__(self, program: Program, name: str) -> None:
        super().__init__(program.unit)
        self.program, self.name = program, name
        self.values: dict[Var, Value] = {}
        self._sequences: list[_Liveness] = []
        self._arenas: list[str] = []
        self._may_recurse = False

    def write(self, symbol: str) -> None:
        function = self.program.module[self.name]
        count, listed = len(function.params), ", ".join(param.name for param in function.params)
        message = f"{self.name} takes {count} arguments ({listed:.300}), but {{}} are given"
        self.fail("TypeError", message, "count", when=f"count != {count}")
        args = [Boxed(f"(args + {at})") for at in range(count)]
        if isinstance(function, PrimFunc):
            result = self.call_kernel(self.name, args)
            if result is not UNIT:
                self.attempt(f"retain(result, {self.box(result).address})")
        else:
            self._relax_function(function, args)
        code, inner = Code(), self.unit.name(symbol) if self._may_recurse else symbol
        with code.block("UNOPTIMISED " * (self.exits > _LONG) + _SIGNATURE.format(inner)):
            code.lines += [f"  {line}" for line in self.opening]
            code.line(f"Value held[{self.slot_count + 1}] = {{0}};")
            code.line("Fault failure = {0}, *const fault = &failure;")
            code.line("PackedCopy *copies = 0;")
            code.line("int status = -1;")
            for arena in self._arenas:
                code.line(f"Arena *{arena} = 0;")
            code.lines += [self.code, *self.ending]
            code.line("if (failure.kind) raise_fault(fault);")
            for arena in self._arenas:
                code.line(f"if ({arena}) arena_return(&{arena});")
            code.line("if (copies) release_copies(copies);")
            code.line(f"release_all(held, {self.slot_count});")
            code.line("return status;")
        if self._may_recurse:
            with code.block(_SIGNATURE.format(symbol)):
                code.line(f"return recursive_call({inner}, self, args, count, result);")
        self.unit.definitions.append(str(code))

    def _relax_function(self, function: relax.Function, args: list[Boxed]) -> None:
        # A scalar may be a dimension of the other parameters, so the scalars come first.
        pairs = sorted(
            zip(function.params, args), key=lambda pair: not isinstance(pair[0].ty, PrimType)
        )
        for param, arg in pairs:
            self._assign(param, self.match(arg, param.ty, f"parameter {param.name} of {self.name}"))
        self.finish_matching()
        with self._sequence(function.body, is_last=True) as value:
            value = self.match(value, function.ret_ty, f"the result of {self.name}")
            self.finish_matching()
            self.attempt(f"retain(result, {self.box(value).address})")

    def _assign(self, var: Var, value: Value) -> None:
        self.values[var] = value
        if isinstance(value, Scalar):
            self.names[var] = value.text

    def dims_of(self, ty: TensorType, rank: int, what: str) -> Sequence[Dim | str] | None:
        if not isinstance(ty.shape, Var):
            return ty.dims
        shape = self.match(self.values[ty.shape], ShapeType(ndim=rank), f"the shape of {what}")
        return unboxed(Shape, shape).dims

    # Sequences and their memory

    @contextmanager
    def _sequence(self, body: relax.SeqExpr, is_last: bool) -> Iterator[Value]:
        """Write `body` and give its result, which is valid inside the `with`. With `is_last`, it
        is in tail position."""
        liveness, names = _Liveness(body), dict(self.names) if self._sequences else None
        self._sequences.append(liveness)
        own: set[Slot | Temporary] = set()
        for liveness.now, binding in enumerate(body.bindings()):
            slots, temporaries = len(self.scratch_slots), len(liveness.temporaries)
            self._binding(binding, is_last and binding is final_binding(body))
            fresh: list[Slot | Temporary] = [
                *self.scratch_slots[slots:],
                *liveness.temporaries[temporaries:],
            ]
            own.update(fresh)
            liveness.needs.update(storage_of(self.values[binding.var]))
            for var in liveness.dying[liveness.now]:
                fresh += storage_of(self.values[var])
                liveness.needs.subtract(storage_of(self.values[var]))
            for owner in fresh:
                if owner in own and not liveness.needs[owner]:
                    own.remove(owner)
                    self._release(owner, liveness.now)
        yield self.operand(body.body)
        for temporary in liveness.temporaries:
            if temporary in own:
                temporary.death = liveness.now + 1
        self._sequences.pop()
        self._place(liveness)
        self.names = self.names if names is None else names

    def _release(self, owner: Slot | Temporary, now: int) -> None:
        if isinstance(owner, Slot):
            self.code.line(f"release({owner.address});")
        else:
            owner.death, owner.release = now, self.code.reserve()

    def allocate(self, ty: Type) -> Tensor:
        """An output for a kernel to fill."""
        if not isinstance(ty, TensorType) or ty.dims is None or ty.dtype is None:
            raise IRError("unknown-shape", f"a tensor of type {ty!r} cannot be allocated")
        liveness = self._sequences[-1]
        openings = liveness.openings
        is_new = not (openings and openings[-1][1].issuperset(variables(ty.dims)))
        if is_new and len(openings) < _MOST_ARENAS:
            openings.append((self.code.reserve(), set(self.names)))
        sizes = [self._dimension(dim_expr(dim)) for dim in ty.dims]
        temporary = Temporary(
            self.unit.name("tensor"), ty.dims, sizes, ty.dtype, self.code.reserve()
        )
        temporary.birth = liveness.now
        liveness.temporaries.append(temporary)
        return Tensor(temporary.name, sizes, ty.dtype, temporary)

    def _dimension(self, dim: Expr) -> str:
        size = self.simple(self.size(dim), INT64)
        if not (self.holds(dim >= 0) or self.is_repeated(size)):
            message = "a tensor cannot have a dimension of {}"
            self.fail("ValueError", message, size, when=f"{size} < 0")
        return size

    def _place(self, liveness: _Liveness) -> None:
        """Now that their uses are known, give each temporary a part of an arena or a box."""
        planned: dict[Code, list[Temporary]] = {}
        boxed: list[Temporary] = []
        for temporary in liveness.temporaries:
            needed = set(variables(temporary.dims))
            opening = next((code for code, known in liveness.openings if known >= needed), None)
            if temporary.slot is None and opening is not None:
                planned.setdefault(opening, []).append(temporary)
                continue
            boxed.append(temporary)
            slot = temporary.slot or self.new_slot()
            described = ", ".join(map(str, self.description(temporary.sizes, temporary.dtype)))
            with self.writing_to(temporary.allocation):
                self.attempt(f"make_tensor({slot.address}, {described}, 0, 0)")
                self.code.line(f"void *const {temporary.name} = data_of({slot.address});")
            if temporary.release:
                temporary.release.line(f"release({slot.address});")
        for opening, temporaries in planned.items():
            self._plan_arena(opening, temporaries)
        self.program.arenas += len(planned) + len(share_memory(boxed))

    def _plan_arena(self, opening: Code, planned: list[Temporary]) -> None:
        arena, offset = self.unit.name("arena"), "0"
        self._arenas.append(arena)
        clamped: dict[str, str] = {}
        with self.writing_to(opening):
            for part in share_memory(planned):
                fixed = {each: _fixed_bytes(each) for each in part}
                size = f"{max(each or 0 for each in fixed.values())}L"
                others = (self._bytes(each, clamped) for each in part if fixed[each] is None)
                for needed in dict.fromkeys(others):
                    size = self.simple(f"larger({size}, {needed})", INT64)
                for temporary in part:
                    temporary.allocation.line(
                        f"void *const {temporary.name} = {arena}->data + {offset};"
                    )
                offset = self.simple(f"after({offset}, {size})", INT64)
            self.attempt(f"!({arena} = arena_take({offset}))")

    def _bytes(self, temporary: Temporary, clamped: dict[str, str]) -> str:
        """A negative dimension is reported where the tensor is made, after earlier checks.
        `clamped` has the dimensions that have been computed here, by their text there."""
        for dim, text in zip(temporary.dims, temporary.sizes):
            if text not in clamped:
                clamped[text] = self.size(scalars.maximum(dim_expr(dim), 0))
        dims = [clamped[text] for text in temporary.sizes]
        return f"bytes_of({temporary.dtype.itemsize}, {len(dims)}, {source.array('int64_t', dims)})"

    # Expressions

    def _binding(self, binding: relax.Binding, is_result: bool) -> None:
        var, what = binding.var, f"the value of {binding.var.name}"
        expr = binding.value
        if stated := stated_requirement(binding):
            message = stated.message.format(
                *(v if isinstance(v, str) else "{}" for v in stated.values)
            )
            numbers = [self.value(each) for each in stated.values if isinstance(each, Expr)]
            self.fail("ValueError", message, *numbers, when=f"!({self.value(stated.condition)})")
        is_result &= isinstance(binding, relax.VarBinding)
        if isinstance(expr, relax.If):
            value: Value = self._conditional(expr, is_result)
        elif is_result and isinstance(expr, relax.Call) and self._is_own(expr.op):
            value = self._tail_call(expr)
        else:
            value = self.operand(expr)
        if var in self.program.overwrites.variables:
            value = self._writable(value)
        if isinstance(binding, relax.MatchCast):
            value = self.match(value, binding.ty, what)
        # An annotation may claim more than is known, as may a call of unknown code.
        self._assign(var, self.match(value, var.ty, what))
        self.finish_matching()

    def _writable(self, value: Value) -> Value:
        """`value` with its constants copied, once, so that later readers see what is written."""
        if isinstance(value, TupleValue):
            return TupleValue([self._writable(field) for field in value.fields])
        return self.box(value) if _is_constant(value) else value

    def _is_own(self, callee: Expr) -> bool:
        return isinstance(callee, GlobalVar) and callee.name_hint == self.name

    def _tail_call(self, call: relax.Call) -> Value:
        """Return to `recursive_call`, which calls again, so each round's tensors are freed."""
        self._may_recurse = True
        args = [self.operand(arg) for arg in call.args]
        # With copies to write back, it is an ordinary call. The next round gets packed tensors.
        may_write = bool(self.program.overwrites.operands(call))
        with self.code.block("if (!copies)" if may_write else ""):
            self.attempt(f"make_tuple(result, {self._arguments(self.name, args)})")
            self.code.line("status = TAIL_CALL; goto done;")
        return self.invoke(call.op, args) if may_write else self.literal("(Value){0}")

    def operand(self, expr: Expr) -> Value:
        if isinstance(expr, Var) and expr in self.values:
            return self.values[expr]
        if isinstance(expr, PrimExpr | Var):
            return Scalar(self.simple(self.value(expr), expr.dtype), expr.dtype)
        if isinstance(expr, relax.Call):
            return self._relax_call(expr)
        if isinstance(expr, relax.Constant):
            data = expr.value
            address = f"(void *)(weights + {self.program.weights.offset(data)})"
            return Tensor(address, [f"{dim}L" for dim in data.shape], data.dtype, None)
        if isinstance(expr, ShapeExpr):
            return Shape([self._dimension(dim) for dim in expr.values])
        if isinstance(expr, relax.Tuple):
            return TupleValue([self.operand(field) for field in expr.fields])
        if isinstance(expr, relax.TupleGetItem):
            return unboxed(TupleValue, self.operand(expr.tuple_value)).fields[expr.index]
        if isinstance(expr, relax.If):
            return self._conditional(expr)
        if isinstance(expr, StringImm):
            return self.literal(
                f"(Value){{.type_index = kTVMFFIRawStr, .v_c_str = {source.string(expr.value)}}}"
            )
        if isinstance(expr, relax.DataTypeImm):
            dtype = source.dl_dtype(expr.value)
            return self.literal(f"(Value){{.type_index = kTVMFFIDataType, .v_dtype = {dtype}}}")
        function = self.program.module[expr] if isinstance(expr, GlobalVar) else expr
        if isinstance(function, relax.ExternFunc):
            return self.find_packed(function.global_symbol)
        if isinstance(expr, GlobalVar):
            return self.produce(
                "make_function", self.program.entry(expr.name_hint), "self", "drop_object"
            )
        raise IRError("unsupported", f"{expr!r:.80} cannot be compiled")

    def find_packed(self, name: str) -> Boxed:
        from tvmscript.runtime.builtins import registered_name  # It loads tvm-ffi.

        name = registered_name(name)
        return self.produce(
            "find_function", source.string(name), len(name.encode(errors="backslashreplace")), 0
        )

    def truth(self, condition: Expr) -> str:
        value = self.operand(condition)
        if isinstance(value, Scalar):
            return value.text
        if isinstance(value, Tensor) and value.dtype is BOOL and not value.dims:
            return self.only_element(value)
        name = self.unit.name("truth")
        self.code.line(f"int {name};")
        self.attempt(f"truth_of({self.box(value).address}, &{name})")
        return name

    def only_element(self, tensor: Tensor) -> str:
        """The value in a tensor of one integer or bool."""
        element = f"*({source.storage_type(tensor.dtype)} *){tensor.data}"
        return source.loaded(element, tensor.dtype) if source.is_sub_byte(tensor.dtype) else element

    def _conditional(self, branch: relax.If, is_last: bool = False) -> Boxed:
        test, result = self.truth(branch.cond), self.new_slot()
        for header, body in ((f"if ({test})", branch.true_branch), ("else", branch.false_branch)):
            with self.code.block(header), self._sequence(body, is_last) as value:
                self.attempt(f"retain({result.address}, {self.box(value).address})")
        return Boxed(result.address, (result,))

    def _relax_call(self, call: relax.Call) -> Value:
        if not isinstance(call.op, Op):
            return self.invoke(call.op, [self.operand(arg) for arg in call.args])
        name = call.op.name.removeprefix("relax.")
        if name not in BUILTINS:
            raise IRError("unsupported", f"R.{name} cannot be compiled")
        return BUILTINS[name](self, call)

    def invoke(self, callee: Expr, args: list[Value], borrowed: bool = False) -> Value:
        """Call a function of any kind. One that may return or change a constant gets a copy, unless
        the arguments are only `borrowed`."""
        function = self.program.module[callee] if isinstance(callee, GlobalVar) else callee
        if isinstance(callee, GlobalVar) and isinstance(function, PrimFunc):
            return self.call_kernel(callee.name_hint, args)
        if not isinstance(function, relax.ExternFunc):
            self._may_recurse = True
        elif native := self.native_functions.get((function.global_symbol, len(args))):
            return self.produce(native, *(self.box(arg, borrowed=True).address for arg in args))
        if isinstance(callee, GlobalVar) and isinstance(function, relax.Function):
            result, entry = self.new_slot(), self.program.entry(callee.name_hint)
            given = self._arguments(callee.name_hint, args)
            changed = self.program.overwrites.parameters[callee.name_hint]
            with self._copying_out([arg for at, arg in enumerate(args) if at in changed]):
                self.attempt(f"{entry}(self, {given}, {result.address})")
            return Boxed(result.address, (result,))
        found = self.box(self.operand(callee))
        closure = [] if isinstance(function, relax.ExternFunc) else [found]
        with self._copying_out([*closure, *args]):
            return self.produce("call_value", found.address, self.boxed_array(args, borrowed))

    @contextmanager
    def _copying_out(self, args: list[Value]) -> Iterator[None]:
        """Around a call that may change `args`, which may be packed copies: see copies.h."""
        boxes = list(_boxes_in(args))
        if boxes:
            self.attempt(f"copies && snapshot_copies(copies, {self.boxed_array(boxes)})")
        yield
        if boxes:
            self.attempt(f"copies && copy_out(copies, {self.boxed_array(boxes)})")

    def _arguments(self, name: str, args: list[Value]) -> str:
        """For a Relax function of the module. Weights that it only reads need no copy."""
        only_read = self.program.only_read(name)
        return self.boxed_array([self.box(arg, at in only_read) for at, arg in enumerate(args)])

    # Kernels

    def call_kernel(self, name: str, args: Sequence[Value]) -> Value:
        kernel = self.program.kernel(name)
        params = kernel.function.params
        if len(params) != len(args):
            raise IRError(
                "argument-count", f"{name} takes {len(params)} arguments, not {len(args)}"
            )
        written = () if name in self.program.trusted else maybe_written(kernel.function)
        # Boxing copies a constant, which must not be overwritten.
        args = [
            self.box(a) if p in written and _is_constant(a) else a for p, a in zip(params, args)
        ]
        with self._callee_scope():
            passed: dict[Var, Scalar | Tensor] = {}
            for param, arg in sorted(
                zip(params, args), key=lambda pair: isinstance(pair[0], Buffer)
            ):
                passed[param] = self._kernel_argument(
                    param, arg, f"parameter {param.name} of {name}", kernel.capacities.get(param)
                )
            self.finish_matching()
            if name not in self.program.trusted:
                self.code.line("kernel_recursion = (RecursionGuard){0};")
            changed = self.program.overwrites.parameters[name]
            outputs = [
                passed[param] if isinstance(param, Buffer) else arg
                for at, (param, arg) in enumerate(zip(params, args))
                if at in changed
            ]
            with self._copying_out(outputs):
                return self._run(kernel, passed)

    @contextmanager
    def _callee_scope(self) -> Iterator[None]:
        """A kernel's variables take new values at each call, even one that its caller shares."""
        outer, self.names = self.names, {}
        yield
        self.names = outer

    def _kernel_argument(
        self, param: Var, arg: Value, what: str, capacity: Var | None
    ) -> Scalar | Tensor:
        if capacity is not None:
            box = self.checked(arg, "check_pointer", what=what)
            self.names[capacity] = f"capacity_in({box.address})"
            self.names[param] = self.simple(f"address_in({box.address})", HANDLE)
            return Scalar(self.names[param], HANDLE)
        if not isinstance(param, Buffer):
            scalar = unboxed(Scalar, self.match(arg, param.ty, what))
            self.names[param] = scalar.text
            return scalar
        # The lanes of vectors are one more axis of the tensor.
        lanes = [param.dtype.lanes] * (param.dtype.lanes > 1)
        dims = [*(dim if isinstance(dim, Var) else as_dim(dim) for dim in param.shape), *lanes]
        ty = TensorType(None, param.dtype.element, ndim=len(dims))
        tensor = unboxed(
            Tensor, self.match_tensor(arg, ty, what, bool(param.strides) and not lanes)
        )
        self.match_dims(tensor.dims, dims, what)
        if param.strides:
            self.match_dims(self._strides(tensor, param), param.strides, what, "stride")
        if param.ty.elem_offset is not None:
            self.match_dims(["0L"], [param.ty.elem_offset], what, "element offset")
        return tensor

    def _strides(self, tensor: Tensor, param: Buffer) -> list[str]:
        rank = len(param.shape)
        if isinstance(tensor.origin, Boxed) and param.dtype.lanes == 1:
            found = [f"stride_of(tensor_of({tensor.origin.address}), {at})" for at in range(rank)]
        else:
            found = [" * ".join(["1L", *tensor.dims[at + 1 : rank]]) for at in range(rank)]
        return [self.simple(stride, INT64) for stride in found]

    def _run(self, kernel: KernelSignature, passed: dict[Var, Scalar | Tensor]) -> Value:
        args = [passed[param] for param in kernel.function.params]
        texts = [arg.data if isinstance(arg, Tensor) else arg.text for arg in args]
        texts += [self.value(var) for var in kernel.implicit]
        result: Value = UNIT
        if kernel.result:
            result = Scalar(self.unit.name("returned"), kernel.result)
            self.code.line(f"{self.unit.value_type(kernel.result)} {result.text} = 0;")
            texts.append(f"&{result.text}")
        self.attempt(f"{kernel.symbol}({', '.join(['fault', *texts])})")
        return result
