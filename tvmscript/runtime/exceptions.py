"""Exceptions on their way through native code, where an error is a kind and a message."""

from __future__ import annotations

import builtins
import threading
from contextlib import suppress

import tvm_ffi

# The exception that this thread last sent. Native code may swallow it, so only one is kept.
_sent = threading.local()


def send(error: BaseException) -> None:
    """Note an exception that is about to enter native code, which sees its class's name."""
    if not is_native(error):
        carrier = tvm_ffi.core.Error(type(error).__name__, str(error), "")
        vars(error)["__tvm_ffi_error__"] = carrier
        _sent.error = error


def original(error: BaseException) -> BaseException:
    """The exception that was sent, if `error` is tvm-ffi's imitation of it; else `error`."""
    sent = getattr(_sent, "error", None)
    if sent is None or not is_native(error):
        return error
    _sent.error = None
    carrier = vars(sent).pop("__tvm_ffi_error__", None)
    return sent if vars(error).get("__tvm_ffi_error__") == carrier else error


def is_native(error: BaseException) -> bool:
    """Whether it came out of a packed function, and not from preparing the call."""
    return hasattr(error, "__tvm_ffi_error__")


def _register_builtin_kinds() -> None:
    """tvm-ffi knows eight of Python's exceptions, and turns the others into RuntimeError."""
    for kind in vars(builtins).values():
        if isinstance(kind, type) and issubclass(kind, Exception):
            with suppress(TypeError):  # A few cannot be made from a message alone.
                kind("")
                tvm_ffi.register_error(kind)


_register_builtin_kinds()
