"""A lowered module as C and its weights."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from tvmscript.analysis.overwrites import Overwrites
from tvmscript.backend.c import builtins  # noqa: F401  (It fills the host's table.)
from tvmscript.backend.c.batches import KernelBatches
from tvmscript.backend.c.host import HostWriter
from tvmscript.backend.c.kernels import KernelSignature, KernelWriter, maybe_written
from tvmscript.backend.c.source import TranslationUnit, string
from tvmscript.backend.c.sources import KERNEL_HEADERS, Sources, header
from tvmscript.backend.c.weights import Weights
from tvmscript.ir.core import GlobalVar, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import Call
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import walk
from tvmscript.tir.unblock import without_blocks
from tvmscript.transform.linking import called_by_name

_HEADERS = (*KERNEL_HEADERS, "runtime", "resources", "threads", "recursion")
# These work on whatever tensors the headers before them define: the host's or a GPU's.
_TENSOR_HEADERS = ("copies", "builtins")

_LOADER = """
__attribute__((visibility("hidden"))) const TVMFFISafeCallType entries[] = {{{entries}}};

static TVMFFISafeCallType find_own(const char *name) {{
{own}  return 0;
}}

/* (number, weights): that entry as a function. */
TVM_FFI_DLL_EXPORT int __tvm_ffi___tvmscript_entry(
    void *self, const Value *args, int32_t count, Value *result) {{
  return make_handle(result, entries[args[0].v_int64], args[1].v_obj);
}}

TVM_FFI_DLL_EXPORT int __tvm_ffi___tvmscript_hold(
    void *self, const Value *args, int32_t count, Value *result) {{
  return make_handle(result, __tvm_ffi___tvmscript_hold, 0);
}}

TVM_FFI_DLL_EXPORT int __tvm_ffi___tvmscript_set_threads(
    void *self, const Value *args, int32_t count, Value *result) {{
  thread_count = (int)args[0].v_int64;
  return 0;
}}
"""


class Program:
    """The C for the functions `entries` and all that they call.

    `trusted` names the kernels that we made ourselves, whose accesses need no checks. It is not an
    attribute of theirs, because a script could claim that. `written` has those that are C already.
    """

    host_writer = HostWriter

    def __init__(
        self,
        module: IRModule,
        entries: Sequence[str],
        trusted: Collection[str],
        written: KernelBatches | None = None,
    ) -> None:
        self.module, self.entries, self.trusted = module, tuple(entries), trusted
        self.unit, self.weights = written.unit if written else TranslationUnit(), Weights()
        self._batches = written.finish() if written else []
        self.arenas = 0  # That one call may hold at a time.
        self._symbols: dict[str, str] = {}
        self._kernels: dict[str, KernelSignature] = dict(written.signatures) if written else {}
        self._only_read: dict[str, set[int]] = {}
        self._unwritten: list[Callable[[], None]] = []
        self.overwrites = Overwrites(module, maybe_written, harmless=trusted)
        table = ", ".join([*map(self.entry, entries), "0"])
        self.own_functions = called_by_name(module, outside=trusted)
        own = "".join(
            f"  if (!strcmp(name, {string(symbol)})) return {self.entry(name)};\n"
            for symbol, name in self.own_functions.items()
        )
        while self._unwritten:
            self._unwritten.pop()()
        self.body = "\n\n".join(
            [
                "\n".join(self.unit.declarations),
                *self.unit.definitions,
                _LOADER.format(entries=table, own=own),
            ]
        )

    def sources(self, prelude: str = "") -> Sources:
        """`prelude` defines macros that the headers ask about."""
        last = map(header, _TENSOR_HEADERS)
        prelude += f"#define ARENAS_OF_A_CALL {self.arenas}\n"
        lines = [f"{prelude}#define _GNU_SOURCE", *self.headers(), *last, self.body]
        return Sources("\n".join(lines), self._batches)

    def headers(self) -> list[str]:
        return [header(name) for name in _HEADERS]

    def entry(self, name: str) -> str:
        """The C function through which the function `name` is called with packed arguments."""
        if name not in self._symbols:
            symbol = self._symbols[name] = self.unit.name(f"call_{name}")
            self.unit.declarations[
                f"static int {symbol}(void *, const Value *, int32_t, Value *);"
            ] = None
            self._unwritten.append(partial(self.host_writer(self, name).write, symbol))
        return self._symbols[name]

    def only_read(self, name: str) -> set[int]:
        """The positions of the parameters that a Relax function hands only to our own kernels."""

        def may_keep(part: Node) -> bool:
            callee = part.args[0] if type(part) is Call and part.args else None
            return not (type(callee) is GlobalVar and callee.name_hint in self.trusted)

        if name not in self._only_read:
            function = self.module[name]
            kept = {part for part in walk(function.body, may_keep) if isinstance(part, Var)}
            self._only_read[name] = {at for at, p in enumerate(function.params) if p not in kept}
        return self._only_read[name]

    def prim_func(self, name: str) -> PrimFunc:
        """The PrimFunc `name`, without blocks."""
        function = self.module[name]
        if not isinstance(function, PrimFunc):
            raise IRError("not-a-function", f"{name} is called as a PrimFunc, but is none")
        return function if name in self.trusted else without_blocks(function)

    def kernel(self, name: str) -> KernelSignature:
        if name not in self._kernels:
            kernel, is_trusted = (
                KernelSignature.declare(self.unit, name, self.prim_func(name)),
                name in self.trusted,
            )
            self._kernels[name] = kernel
            self._unwritten.append(
                KernelWriter(self.unit, kernel, is_trusted, partial(Program.kernel, self)).write
            )
        return self._kernels[name]
