"""Slices as values. Up to 0.26 `A[i : i + 4]` may be a load of four lanes; later it is a region."""

from __future__ import annotations

import re

from tvmscript.grammar import syntax
from tvmscript.tir.intrinsics import INTRINSICS
from tvmscript.tools.upgrading.names import in_namespace
from tvmscript.tools.upgrading.port import Port
from tvmscript.tools.upgrading.sites import Site

_TAKE_VALUES = re.compile(
    r"T\.(?:(?!Buffer$)[A-Z]\w+|cast|bind|evaluate|if_then_else|min|max|abs)$"
)
_NUMBER = r"(?:\w+\.u?int\d+\()?(\d{1,9})\)?"
_SUM = re.compile(rf"(?:(.+?) *\+ *)?{_NUMBER}", re.DOTALL)


def port_vector_loads(port: Port) -> None:
    for node, site in port.each(syntax.Subscript):
        is_bound = type(getattr(site.parent, "target", None)) is syntax.Name
        if port.target < 27 and not is_bound:  # `T.let` has never taken a region.
            continue
        last = (syntax.items_of(node.key) or [node.key])[-1]
        if type(last) is syntax.Slice and site.frame.language == "T" and _is_load(port, node, site):
            _ramp(port, last, site)


def _is_load(port: Port, node: syntax.Subscript, site: Site) -> bool:
    """A name from outside the function is more likely one of Python's lists than a buffer."""
    parent = site.parent
    if syntax.name_of(node.value) not in site.frame.scope.maps[0]:
        return False
    if type(parent) is syntax.Call:
        member = site.frame.member(parent)
        return member[2:] in INTRINSICS or bool(_TAKE_VALUES.match(member))
    if isinstance(parent, syntax.Assignment):
        binds_value = type(parent.target) is not syntax.Name or port.crosses(25, site.frame)
        return parent.value is node and binds_value
    return isinstance(parent, syntax.Infix | syntax.Unary | syntax.Subscript)


def _ramp(port: Port, node: syntax.Slice, site: Site) -> None:
    patch = port.patch
    start, stop, step = (
        patch.edited(*patch.bracketed(part, node.start)) if part else default
        for part, default in zip((node.lower, node.upper, node.step), ("0", "", "1"))
    )
    if (lanes := _lanes(start, stop, step)) is None:
        hint = "write the index as T.Ramp(start, step, lanes)"
        return port.lacks(node, "slice as a value, and the length of this one is not plain", hint)
    patch.rewrite(node, f"{in_namespace(port, site.frame, 'T.Ramp')}({start}, {step}, {lanes})")


def _lanes(start: str, stop: str, step: str) -> str | None:
    (base, first), (stop_base, last), (step_base, stride) = map(_split, (start, stop, step))
    if "".join(stop_base.split()) == "".join(start.split()):
        base, first = stop_base, 0
    if base.split() == stop_base.split() and not step_base and stride and last > first:
        return str(len(range(first, last, stride)))
    # The length may be a name of the Python around the function.
    named = re.fullmatch(rf"(?:{re.escape(start)} *\+ *){'?' * (start == '0')}(\w+)", stop)
    return named[1] if named and step == "1" else None


def _split(code: str) -> tuple[str, int]:
    """`i * 4 + 2` as its first part and the number."""
    found = _SUM.fullmatch(code)
    return (found[1] or "", int(found[2])) if found else (code, 0)
