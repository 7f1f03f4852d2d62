"""`tir_vars`. From 0.26 on a kernel's scalars are among its inputs, and come before its outputs."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression, Syntax
from tvmscript.tools.upgrading.port import Port, argument, value_of
from tvmscript.tools.upgrading.sites import Frame

# The position of `tir_vars` in each call.
_POSITIONS = {
    "R.call_tir": 3,
    "R.dist.call_tir": 3,
    "R.dist.call_tir_local_view": 3,
    "R.call_tir_inplace": 4,
    "R.call_tir_with_grad": 5,
}


class _Use(NamedTuple):
    call: syntax.Call
    inputs: Expression
    tuple_call: syntax.Call | None  # The inputs, if they are written as `R.tuple(...)`.
    given: Syntax | None  # The argument `tir_vars`.
    scalars: list[tuple[int, int]] | None  # Their extents, if they are written out.

    @property
    def split(self) -> tuple[int, int] | None:
        if self.scalars is None:
            return None
        inputs = (
            self.tuple_call.arguments or () if self.tuple_call else syntax.items_of(self.inputs)
        )
        return (len(inputs), len(self.scalars)) if self.scalars else (0, 0)


def port_kernel_calls(port: Port) -> None:
    if port.target < 26:
        return
    uses = defaultdict[tuple[int, str], list[_Use]](list)
    kernels = {
        (id(site.frame.module), node.name): node
        for node, site in port.each(syntax.FunctionDef)
        if site.frame.language == "T" and site.frame.module
    }
    for call, (_, _, frame) in port.each(syntax.Call):
        position = _POSITIONS.get(frame.member(call))
        callee, inputs = argument(call, "gvar", 0), argument(call, "args", 1)
        if position and callee and inputs:
            given = argument(call, "tir_vars", position)
            name = "".join(syntax.path_of(value_of(callee))[1:])
            operands = value_of(inputs)
            is_tuple = frame.member(operands) == "R.tuple"
            tuple_call = operands if is_tuple and type(operands) is syntax.Call else None
            use = _Use(call, operands, tuple_call, given, _scalars(port, given, frame))
            uses[id(frame.module), name].append(use)
    for key, calls in uses.items():
        _port(port, kernels.get(key), calls)


def _scalars(port: Port, given: Syntax | None, frame: Frame) -> list[tuple[int, int]] | None:
    if given is None or port.patch.code(value_of(given)) == "None":
        return []
    node = port.opened(value_of(given))
    if type(node) is syntax.Call and frame.member(node) in ("R.shape", "R.ShapeExpr"):
        node = value_of(node.arguments[0]) if node.arguments else node
    if not isinstance(node, syntax.Tuple | syntax.List):
        return None
    is_known = syntax.Starred not in map(type, node.items or ())
    return port.patch.extents(node.items or (), node.start) if is_known else None


def _port(port: Port, kernel: syntax.FunctionDef | None, uses: list[_Use]) -> None:
    splits = {use.split for use in uses}
    split = next(iter(splits))
    reason = None
    if split is None or None in splits:
        reason = "their values are not written out"
    elif len(splits) > 1:
        reason = "the kernel is called in two ways"
    elif split[1] and (kernel is None or len(kernel.parameters or ()) < sum(split)):
        reason = "the kernel is not defined in this module"
    for use in uses:
        if use.given and reason:
            hint = "pass the scalars after the inputs, and put them before the kernel's outputs"
            port.lacks(use.given, f"tir_vars, and {reason}", hint)
        elif use.given:
            _pass_as_inputs(port, use, use.given)
    if kernel and split and split[1] and not reason:
        _move_parameters(port, kernel, *split)


def _pass_as_inputs(port: Port, use: _Use, given: Syntax) -> None:
    patch, inputs = port.patch, use.inputs
    scalars = [patch.edited(*extent) for extent in use.scalars or ()]
    patch.remove_arguments(use.call, given)
    if scalars and use.tuple_call:
        patch.add_argument(use.tuple_call, ", ".join(scalars))
    elif scalars and isinstance(inputs, syntax.Tuple | syntax.List):
        extents = patch.extents(inputs.items or (), inputs.start)
        if len(extents) == 1 and patch.text[extents[0][1] : patch.end(inputs)] == ",)":
            patch.replace(extents[0][1], extents[0][1] + 1, "")
        is_single = not extents and len(scalars) == 1 and type(inputs) is syntax.Tuple
        patch.append(extents, inputs.start, [f"{scalars[0]},"] if is_single else scalars)
    elif scalars:
        patch.wrap(inputs, "(", f", {', '.join(scalars)})")


def _move_parameters(port: Port, kernel: syntax.FunctionDef, inputs: int, count: int) -> None:
    patch = port.patch
    extents = [(each.start, patch.end(each)) for each in kernel.parameters or ()]
    first = len(extents) - count
    if first == inputs:  # All of its results are written in place.
        return
    margin = patch.margin(extents[inputs][0])
    separator = ", " if margin is None or patch.margin(extents[-1][0]) is None else f",\n{margin}"
    scalars = "".join(patch.edited(*extent) + separator for extent in extents[first:])
    patch.remove(extents, range(first, len(extents)))
    patch.surround(extents[inputs][0], kernel.end, scalars)
