"""How far a long job has got. The job only notes it; a command on a terminal shows it."""

from __future__ import annotations

detail = ""


def note(text: str) -> None:
    global detail
    detail = text
