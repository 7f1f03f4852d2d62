"""Paths into the IR: our steps, and TVM's `AccessPath`, which names a few fields otherwise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tvmscript.ir.buffer import BufferLoad, BufferRegion, BufferType
from tvmscript.ir.core import GlobalVar, HasAttrs, Var
from tvmscript.ir.equality import Key, Step
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node, Role, copied
from tvmscript.ir.traversal import post_order, rewrite
from tvmscript.printer import literals

if TYPE_CHECKING:
    from tvm_ffi.access_path import AccessPath

_RENAMED = {IRModule: ("definitions", "functions"), BufferLoad: ("buffer", "source")}
_RENAMED[BufferRegion] = _RENAMED[BufferLoad]
_RENAMED[BufferType] = ("dtype", "dtype.dtype")  # There TVM wraps it in a PrimType.
_BINDING = (Role.BINDS, Role.PATTERN)
_FIELD, _INDEX = 0, 1  # Kinds of `AccessStep`. Each has a kind 3 higher, for what is missing.


class Path(NamedTuple):
    """The `steps` from a root, and how TVM writes them."""

    steps: tuple[Step, ...]
    text: str

    @staticmethod
    def of(root: object, steps: Sequence[Step]) -> Path:
        parts, text = along(root, steps), "<root>"
        for at, (owner, step) in enumerate(zip(parts, steps)):
            if isinstance(step, str):
                ours, theirs = _RENAMED.get(type(owner), ("", ""))
                is_map = step == "attrs" and isinstance(owner, HasAttrs) and at + 1 < len(steps)
                text += f".{theirs if step == ours else step}{'.__dict__' * is_map}"
                continue
            key = step.key if isinstance(step, Key) else step
            written = literals.string(key) if isinstance(key, str) else key
            if steps[at - 1] == "definitions":
                written = f"I.GlobalVar({written})"
            text += f"[{written}]" if at + 1 < len(parts) else f"[<missing:{written}>]"
        return Path(tuple(steps), text)

    @staticmethod
    def from_tvm(root: object, path: AccessPath) -> Path:
        steps: list[Step] = []
        for step in path.to_steps():
            key = getattr(step.key, "node", step.key)
            if step.kind % 3 == _INDEX:
                steps.append(key)
            elif step.kind % 3 != _FIELD:
                steps.append(Key(key.name_hint if isinstance(key, GlobalVar) else key))
            elif key != "__dict__":
                ours, theirs = _RENAMED.get(type(along(root, steps)[-1]), ("", ""))
                steps.append(ours if key == theirs else str(key))
        return Path(tuple(steps), str(path))


def along(root: object, steps: Sequence[Step]) -> list[Any]:
    """`root` and what each step leads to, as far as they lead anywhere."""
    parts: list[Any] = [root]
    for step in steps:
        try:
            if isinstance(step, str):
                parts.append(getattr(parts[-1], step))
            else:
                parts.append(parts[-1][step.key if isinstance(step, Key) else step])
        except (LookupError, AttributeError, TypeError):
            break
    return parts


def paths_to(root: Node, target: object) -> Iterator[Path]:
    """Every place where `target` is used, but for those inside the types of variables."""
    leading = {id(target)}
    for part in post_order(root):
        if not isinstance(part, Var) and any(id(child) in leading for _, child in _inside(part)):
            leading.add(id(part))
    pending: list[tuple[tuple[Step, ...], Node]] = [((), root)]
    while pending:
        steps, part = pending.pop()
        if part is target:
            yield Path.of(root, steps)
            continue
        binding = {field.name for field in part.node_fields if field.role in _BINDING}
        for rest, child in [*_inside(part)][::-1]:
            if id(child) in leading and not (isinstance(child, Var) and rest[0] in binding):
                pending.append((steps + rest, child))


def _inside(owner: object) -> Iterator[tuple[tuple[Step, ...], Node]]:
    """The nodes directly in a node, a tuple or a map, with the steps to them."""
    items: list[tuple[Step, object]] = []
    if isinstance(owner, Node):
        items += ((name, getattr(owner, name)) for name in owner.child_fields)
    elif isinstance(owner, dict):
        items += ((Key(key), item) for key, item in owner.items())
    elif isinstance(owner, tuple):
        items += enumerate(owner)
    for step, item in items:
        found = [((), item)] if isinstance(item, Node) else _inside(item)
        yield from (((step, *rest), child) for rest, child in found)


def with_part(root: Node, steps: Sequence[Step], new: Any) -> Node:
    """`root` with `new` at the end of `steps`. A variable whose type changes does so everywhere."""
    for owner, step in [*zip(along(root, steps), steps)][::-1]:
        if isinstance(step, Key):
            new = type(owner)({**owner, step.key: new})
        elif isinstance(step, int):
            new = (*owner[:step], new, *owner[step + 1 :])
        else:
            new = copied(owner, **{step: new})
            if isinstance(owner, Var):
                return rewrite(root, lambda part: new if part is owner else part)  # noqa: B023
    return new
