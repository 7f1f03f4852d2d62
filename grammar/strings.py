"""String literals, with Python's escapes."""

from __future__ import annotations

import codecs
import re
import warnings
from contextlib import suppress

from tvmscript.ir.errors import IRError

# Python leaves any other backslash as it is.
_ESCAPE = r"""\\(?:[\n\\'"abfnrtv]|[0-7]{1,3}|x.{0,2}|u.{0,4}|U.{0,8}|N(?:\{[^}]*\})?)"""


def unquote(literal: str) -> tuple[str, str]:
    """The prefix of a string literal, in lower case, and the text that it stands for."""
    opening = literal.index(literal[-1])
    prefix = literal[:opening].lower()
    quotes = 3 if literal.startswith(literal[-1] * 3, opening) else 1
    body = literal[opening + quotes : -quotes]
    if "r" in prefix or "\\" not in body:
        return prefix, body
    # A metadata block may have a million escapes. The codec reads only ASCII as it is, and warns
    # of a backslash that escapes nothing.
    if body.isascii():
        with suppress(UnicodeError), warnings.catch_warnings(action="ignore"):
            return prefix, codecs.unicode_escape_decode(body)[0]
    return prefix, re.sub(_ESCAPE, _unescape, body)


def _unescape(escape: re.Match[str]) -> str:
    if escape[0][1].isdigit():
        return chr(int(escape[0][1:], 8))
    try:
        return codecs.decode(escape[0].encode(), "unicode_escape")
    except UnicodeError:
        raise IRError("syntax", f"{escape[0]} is not a valid escape") from None
