"""Where we keep what can be made again."""

from __future__ import annotations

import os
import time

LOADED_AT = time.time()  # A source file that has changed since may not be the one that runs.


def cache_location() -> str:
    """`$TVMSCRIPT_CACHE`, or else tvmscript's folder in the user's cache. It may not exist yet.

    Every import of the package asks, and loading `pathlib` would add a twentieth to its time.
    """
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("TVMSCRIPT_CACHE") or os.path.join(users, "tvmscript")
