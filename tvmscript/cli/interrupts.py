"""Letting Ctrl-C end a command that is inside a kernel."""

from __future__ import annotations

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tvmscript.cli.console import INTERRUPTED

_GRACE = 1.0  # Seconds for Python to stop a compiler and to remove its scratch files.


@contextmanager
def interruptible() -> Iterator[None]:
    """End the process if Ctrl-C does not end the block. It must write none of the user's files.

    Python raises KeyboardInterrupt only between its own instructions, and a kernel may never
    return to them. It does report each signal to a socket at once, where a thread can hear it.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard, told = socket.socketpair()
    is_left = threading.Event()

    def watch() -> None:
        with heard:
            while number := heard.recv(1):
                if number[0] == signal.SIGINT and not is_left.wait(_GRACE):
                    os.write(2, b"\ninterrupted\n")
                    os._exit(INTERRUPTED)

    with told:
        told.setblocking(False)
        threading.Thread(target=watch, daemon=True).start()
        earlier = signal.set_wakeup_fd(told.fileno())
        try:
            yield
        finally:
            is_left.set()
            signal.set_wakeup_fd(earlier)
