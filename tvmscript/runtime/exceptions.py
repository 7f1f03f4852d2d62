"""Exceptions on their way through native code, where an error is a kind and a message."""

from __future__ import annotations

import builtins
import threading
from contextlib import suppress

import tvm_ffi

_CARRIER = "__tvm_ffi_error__"  # Where tvm-ffi looks for the native form of an exception.
# The exception that this thread last sent. Native code may swallow it, so only one is kept.
_sent = threading.local()


def send(error: BaseException) -> None:
    """Note an exception that is about to enter native code, which sees its class's name."""
    if not is_native(error):
        carrier = tvm_ffi.core.Error(type(error).__name__, str(error), "")
        vars(error)[_CARRIER] = carrier
        _sent.error = error


def stands_for_sent(error: BaseException) -> bool:
    """Whether `error` is what tvm-ffi has made of the exception that was last sent."""
    carrier = getattr(getattr(_sent, "error", None), _CARRIER, None)
    return carrier is not None and carrier.same_as(getattr(error, _CARRIER, None))


def take_sent() -> BaseException:
    """That exception, as it was before it was sent."""
    error = vars(_sent).pop("error")
    del vars(error)[_CARRIER]
    return error


def call_native(function: tvm_ffi.Function, *args: object) -> object:
    """Call `function`. If it fails with an exception that was sent, raise that very exception."""
    try:
        return function(*args)
    except BaseException as error:
        if not stands_for_sent(error):
            raise
    raise take_sent()  # Out here, so that tvm-ffi's stand-in is not its context.


def is_native(error: BaseException) -> bool:
    """Whether it came out of a packed function, and not from preparing the call."""
    return hasattr(error, _CARRIER)


def _register_builtin_kinds() -> None:
    """tvm-ffi knows eight of Python's exceptions, and turns the others into RuntimeError."""
    for kind in vars(builtins).values():
        if isinstance(kind, type) and issubclass(kind, Exception):
            with suppress(TypeError):  # A few cannot be made from a message alone.
                kind("")
                tvm_ffi.register_error(kind)


_register_builtin_kinds()
