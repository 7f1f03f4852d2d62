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
    """Kill the process if Ctrl-C does not stop the block, which must not write users' files.

    Python raises KeyboardInterrupt only between its own instructions, and a kernel may never
    return to them. It does write each signal to its wakeup socket at once, which a thread watches.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    receiver, sender = socket.socketpair()
    has_ended = threading.Event()

    def watch() -> None:
        with receiver:
            while number := receiver.recv(1):
                if number[0] == signal.SIGINT and not has_ended.wait(_GRACE):
                    os.write(2, b"\ninterrupted\n")
                    os._exit(INTERRUPTED)

    with sender:
        sender.setblocking(False)
        threading.Thread(target=watch, daemon=True).start()
        earlier = signal.set_wakeup_fd(sender.fileno())
        try:
            yield
        finally:
            has_ended.set()
            signal.set_wakeup_fd(earlier)
