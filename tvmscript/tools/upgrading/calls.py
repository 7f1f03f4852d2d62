"""Calls whose arguments or defaults have changed, wherever in a file they stand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.parser.namespaces import R
from tvmscript.parser.releases.relax import RENAMED_KEYWORDS, TIES
from tvmscript.tir.old_intrinsics import OLD
from tvmscript.tools.upgrading.names import in_namespace
from tvmscript.tools.upgrading.port import Port, argument, positionals, string_of, value_of
from tvmscript.tools.upgrading.sites import Frame, Site

_Rule: TypeAlias = Callable[[Port, syntax.Call, Site], None]
_RULES: dict[str, _Rule] = {}
_BUFFER = (
    "shape dtype data strides elem_offset scope align offset_factor buffer_type axis_separators"
)
_UNSET = ('""', "''", '"default"', "'default'", "None", "[]", "()")


def _ports(members: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(members.split(), rule))
        return rule

    return register


def port_calls(port: Port) -> None:
    """Inner calls come first, so that an argument is finished before it is moved."""
    for call, site in reversed(list(port.each(syntax.Call))):
        member = site.frame.member(call)
        if site.frame.path(call) and port.target >= 26:
            _keywords(port, call, member)
        if rule := _RULES.get(member):
            rule(port, call, site)
        elif port.target >= 27 and syntax.path_of(call)[1:] in (["vload"], ["vstore"]):
            _predicated(port, call)
    for node, (_, parent, frame) in (*port.each(syntax.Dotted), *port.each(syntax.Name)):
        if type(parent) is syntax.FunctionDef and _is_kernel_mark(port, node, frame):
            port.patch.wrap(node, "", "(s_tir=True)")


def _keywords(port: Port, call: syntax.Call, member: str) -> None:
    for each in call.arguments or ():
        if type(each) is not syntax.Keyword:
            continue
        if each.name in RENAMED_KEYWORDS:
            rename_keyword(port, each, RENAMED_KEYWORDS[each.name])
        elif each.name == "is_size_var":
            port.patch.remove_arguments(call, each)
        elif member[:1] == "R" and each.name.endswith("dtype") and string_of(each.value) == "void":
            port.patch.rewrite(each.value, "None")


def rename_keyword(port: Port, keyword: Syntax | None, name: str) -> None:
    if type(keyword) is syntax.Keyword:
        port.patch.replace(keyword.start, keyword.start + len(keyword.name), name)


def rename_callee(port: Port, call: syntax.Call, frame: Frame, name: str) -> None:
    """To another member of `T`."""
    end, last = port.patch.end(call.callee), syntax.path_of(call)[-1]
    is_dotted = type(call.callee) is syntax.Dotted
    port.patch.replace(
        end - len(last), end, name if is_dotted else in_namespace(port, frame, f"T.{name}")
    )


def name_positionals(port: Port, call: syntax.Call, first: int, names: Sequence[str]) -> None:
    """Make keywords of the arguments from the position `first` on."""
    extents = port.patch.argument_extents(call)[: len(positionals(call))]
    for extent, name in zip(extents[first:], names):
        port.patch.surround(extent[0], extent[1] + 1, name and f"{name}=")


def _drop_unset(port: Port, call: syntax.Call, places: dict[str, int]) -> None:
    """Remove arguments that 0.26 no longer takes, where they say nothing."""
    unset = []
    for name, position in places.items() if port.target >= 26 else ():
        given = argument(call, name, position)
        if given and port.patch.code(value_of(given)) in _UNSET:
            unset.append(given)
        elif given:
            port.lacks(given, f"{name}=", "0.25 is the last release that has it")
    if unset:
        port.patch.remove_arguments(call, *unset)


# TIR


def _is_kernel_mark(port: Port, node: Syntax, frame: Frame) -> bool:
    """A name that stands for `T.prim_func(...)` with options has got the keyword there."""
    return frame.member(node) == "T.prim_func" and port.crosses(25, frame)


@_ports("T.prim_func")
def _prim_func(port: Port, call: syntax.Call, site: Site) -> None:
    if argument(call, "s_tir") is None and port.crosses(25, site.frame):
        port.patch.add_argument(call, "s_tir=True")
        if positionals(call) and type(site.parent) is not syntax.Context:
            hint = "write it as a decorator, and run again"
            port.warn(call, "not-ported", "the assignments of this function are not ported", hint)


@_ports("T.Buffer T.buffer T.decl_buffer T.match_buffer T.alloc_buffer T.sblock_alloc_buffer")
def _buffer(port: Port, call: syntax.Call, site: Site) -> None:
    member, frame = site.frame.member(call), site.frame
    names = ["param"] * (member == "T.match_buffer") + _BUFFER.split()
    if member == "T.alloc_buffer" and port.crosses(24, frame):
        rename_callee(port, call, frame, "sblock_alloc_buffer")
    elif member == "T.alloc_buffer":
        if port.crosses(25, frame):
            name_positionals(port, call, 2, ["scope", "annotations"])
        return
    elif member in ("T.Buffer", "T.buffer", "T.decl_buffer") and port.crosses(25, frame):
        name_positionals(port, call, 5, names[5:])  # A byte offset now comes before the scope.
    is_view = (
        member == "T.Buffer"
        and argument(call, "data")
        and type(site.parent) is not syntax.Parameter
    )
    if is_view and port.age_of(frame.definition).earliest <= 23:
        rename_callee(port, call, frame, "decl_buffer")
    if port.age_of(frame.definition).earliest <= 25:
        _drop_unset(port, call, {name: names.index(name) for name in names[-2:]})


def _predicated(port: Port, call: syntax.Call) -> None:
    if predicate := argument(call, "predicate"):
        port.lacks(predicate, "predicate=", "use T.masked_load or T.masked_store")


@_ports("T.attr")
def _attr(port: Port, call: syntax.Call, site: Site) -> None:
    key, value = argument(call, "attr_key", 1), argument(call, "value", 2)
    is_scope = key and string_of(value_of(key)) == "reduce_scope" and port.target >= 26
    if is_scope and value and site.frame.member(value_of(value)) == "T.reinterpret":
        port.patch.rewrite(value_of(value), "0")


@_ports("T.Call")
def _call(port: Port, call: syntax.Call, site: Site) -> None:
    if positionals(call) and not argument(call, "ret_ty") and port.crosses(26, site.frame):
        extents = port.patch.argument_extents(call)
        port.patch.add_argument(call, f"ret_ty={port.patch.edited(*extents[0])}")
        port.patch.remove(extents, [0])


@_ports("T.StringImm")
def _string(port: Port, call: syntax.Call, site: Site) -> None:
    if port.target >= 27:
        port.patch.rewrite(call.callee, in_namespace(port, site.frame, "I.StringImm"))


@_ports("T.tvm_storage_sync T.tvm_warp_activemask T.tvm_warp_shuffle")
@_ports("T.tvm_warp_shuffle_down T.tvm_warp_shuffle_up")
def _without_dtype(port: Port, call: syntax.Call, site: Site) -> None:
    """Every intrinsic once took a `dtype`, and ignored it."""
    if dtype := argument(call, "dtype"):
        port.patch.remove_arguments(call, dtype)


@_ports(" ".join(f"T.{name}" for name, each in OLD.items() if each.names))
def _vendor_intrinsic(port: Port, call: syntax.Call, site: Site) -> None:
    """Their successors take the dtype first, or not at all."""
    dtype = argument(call, "dtype")
    parameters = OLD[site.frame.member(call)[2:]].intrinsic.parameters
    if dtype and positionals(call) and "dtype" in parameters:
        first = port.patch.argument_extents(call)[0][0]
        gap = " " if (margin := port.patch.margin(first)) is None else f"\n{margin}"
        port.patch.surround(first, call.end, f"{port.patch.code(value_of(dtype))},{gap}")
    if dtype:
        port.patch.remove_arguments(call, dtype)


@_ports("T.ret T.allocate")
def _statement_only(port: Port, call: syntax.Call, site: Site) -> None:
    member = site.frame.member(call)
    if id(call) not in port.handled and (member == "T.allocate" or port.target >= 26):
        port.lacks(call, f"{member}, and this use of it has no simple counterpart")


@_ports("T.call_llvm_intrin T.call_llvm_pure_intrin")
def _llvm(port: Port, call: syntax.Call, site: Site) -> None:
    operands = positionals(call)[1 if argument(call, "dtype") else 2 :]
    count = f".uint32({len(operands) - 1})"
    if operands and port.patch.code(operands[0]).endswith(count) and port.crosses(24, site.frame):
        message = f"TVM 0.{port.target} takes this count of the operands for one of them"
        hint = "removing it changes the IR, but the kernel does not compile with it"
        port.warn(operands[0], "changed-meaning", message, hint)


@_ports("T.round R.round")
def _round(port: Port, call: syntax.Call, site: Site) -> None:
    if port.crosses(24, site.frame):
        port.roundings.append(call.callee)
        port.warn(call, "changed-meaning", TIES, "the IR is the same, so the call is kept")


# Relax


@_ports("R.layout_transform")
def _layout_transform(port: Port, call: syntax.Call, site: Site) -> None:
    _drop_unset(port, call, {"axis_separators": 3, "input_axis_separators": 4})


@_ports("R.device")
def _device(port: Port, call: syntax.Call, site: Site) -> None:
    rename_keyword(port, argument(call, "dev_type"), "device_type")
    rename_keyword(port, argument(call, "dev_id"), "index")


@_ports("R.call_packed")
def _packed(port: Port, call: syntax.Call, site: Site) -> None:
    key = argument(call, "attrs_type_key")
    if key and string_of(value_of(key)) == "DictAttrs":
        port.patch.surround(value_of(key).start + 1, key.end, "ir.")


@_ports("R.prim_value R.PrimValue")
def _prim_value(port: Port, call: syntax.Call, site: Site) -> None:
    given = argument(call, "value", 0)
    if given is None or len(call.arguments or ()) > 1:  # The second is a dtype.
        return
    value, parent = value_of(given), site.parent
    kind = _python_type(value, site.frame)
    flags = positionals(parent)[1:5] if type(parent) is syntax.Call else []
    is_flag = parent and site.frame.member(parent) == "R.unique" and any(call is f for f in flags)
    if is_flag and type(value) is syntax.Literal:
        if port.crosses(26, site.frame):
            port.patch.rewrite(call, str(bool(value.value)))
    elif kind is float and port.changes_meaning(26, site, "a float here is a float32"):
        port.patch.wrap(value, f"{in_namespace(port, site.frame, 'T.float32')}(", ")")
    elif kind is bool and port.changes_meaning(26, site, "a bool here is an int64"):
        is_literal = type(value) is syntax.Literal
        code = port.patch.code(value)
        port.patch.rewrite(value, str(int(code == "True")) if is_literal else f"int({code})")


def _python_type(node: Syntax | None, frame: Frame, depth: int = 0) -> type | None:
    """`float`, `bool` or `int`, as far as literals, annotations and defaults tell."""
    if depth > 20:
        return None
    of = partial(_python_type, frame=frame, depth=depth + 1)
    match node:
        case syntax.Literal():
            return type(node.value)
        case syntax.Unary(operator="-" | "+"):
            return of(node.operand)
        case syntax.Binary():
            kinds = {of(node.left), of(node.right)}
            is_power = node.operator == "**" and float in kinds
            if is_power or (kinds <= {int, float} and (float in kinds or node.operator == "/")):
                return float
            return int if kinds == {int} else None
        case syntax.Call() if syntax.path_of(node)[:1] in (["float"], ["math"]):
            return None if syntax.path_of(node)[-1] in ("floor", "ceil", "prod", "gcd") else float
        case syntax.Name() if node.name in frame.scope:
            bound = frame.scope[node.name].statement
            stated = syntax.name_of(getattr(bound, "annotation", None))
            value = getattr(bound, "default", None) or getattr(bound, "value", None)
            return {"float": float, "bool": bool, "int": int}.get(stated) or of(value)
    return None


@_ports("R.nn.pad")
def _pad(port: Port, call: syntax.Call, site: Site) -> None:
    """0.19 takes the value before the mode, and prints it as a tensor before the widths."""
    given = [port.opened(each) for each in positionals(call)]
    value = argument(call, "pad_value")
    is_tensor = [site.frame.member(each) == "R.const" for each in given]
    if is_tensor[1:2] == [True]:
        value = given[1]
        name_positionals(port, call, 1, ["pad_value", "pad_width", "pad_mode"])
    elif len(given) > 2 and type(given[2]) is not syntax.Text and not value:
        is_number = is_tensor[2] or _python_type(given[2], site.frame) in (int, float)
        if is_number or port.changes_meaning(20, site, "the third argument is the value"):
            value = given[2]
            name_positionals(port, call, 2, ["pad_value", "pad_mode"])
    tensor = number = port.opened(value_of(value)) if value else None
    while type(number) is syntax.Call and site.frame.member(number) == "R.const":
        if not number.arguments:
            return
        number = port.opened(value_of(number.arguments[0]))
    if tensor and number and number is not tensor:
        port.patch.rewrite(tensor, port.patch.code(number))


def _earlier_default(name: str, default: object, port: Port, call: syntax.Call, site: Site) -> None:
    """For an attribute whose default changed in 0.21."""
    family, operator = site.frame.member(call).split(".")[1:]
    declared = getattr(getattr(R, family), operator)
    names = [each.name for each in (*declared.operands, *declared.attributes)]
    if argument(call, name, names.index(name)):
        return

    def written(other: str) -> str:
        given = argument(call, other, names.index(other))
        return port.patch.code(value_of(given)) if given else ""

    if family == "image":
        matters = written("method").strip("\"'") not in ("", "linear", "nearest_neighbor")
    else:
        matters = bool(written("padding").strip("()[], 0")) or written("ceil_mode") not in (
            "",
            "False",
        )
    difference = f"{name} defaults to {default}"
    if port.changes_meaning(21, site, difference) if matters else port.crosses(21, site.frame):
        if any(
            isinstance(each, syntax.Starred | syntax.DoubleStarred) for each in call.arguments or ()
        ):
            return port.leave(call, f"{difference} before 0.21", "give it, unless it is given")
        port.patch.add_argument(call, f"{name}={default}")


_ports("R.nn.avg_pool1d R.nn.avg_pool3d")(partial(_earlier_default, "count_include_pad", False))
_ports("R.image.resize2d")(partial(_earlier_default, "cubic_alpha", -0.5))
