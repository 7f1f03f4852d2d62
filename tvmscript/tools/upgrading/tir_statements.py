"""The statements of a PrimFunc or a macro.

Up to 0.24 an assignment binds a name for good; later it makes a mutable scalar. Which assignments
those are is told from the text alone, since a definition inside a function often cannot be read.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from itertools import count

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression, Statement, Syntax
from tvmscript.ir.core import Expr
from tvmscript.tools.upgrading.calls import name_positionals, rename_callee, rename_keyword
from tvmscript.tools.upgrading.names import in_namespace, respell_uses
from tvmscript.tools.upgrading.port import Port, argument, positionals, string_of, value_of
from tvmscript.tools.upgrading.sites import NEW_VARIABLE, Frame

# Forms that make a buffer or a variable, or give something else that is only named.
_NAMED = re.compile(
    r"T\.(?:axis\.\w+|\w*[bB]uffer(?:_decl|_var)?|allocate(?:_const)?|\w+_thread|meta_var|var|Var|"
    r"SizeVar|handle|ptr|Ptr|LetStmt|bind|iter_var|alloc_\w+)$|I\.meta_var$"
)
_DATA = re.compile(r"T\.(?:comm_reducer|target|index_map|Range)$")
_SCALAR_TYPE = re.compile(
    r"T\.(?:u?int\d+|b?float\d+\w*|e\dm\d_float8\w*|bool|boolean|void)(?:x\d+)?$"
)
_NO_LONGER_BLOCKS = ("T.allocate", "T.LetStmt", "T.decl_buffer")
_UNTYPED_ADDRESS = re.compile(r"T\.(?:call_\w+|tvm_(?:struct_get|stack_\w+|call_\w+)|reinterpret)$")


class _Kind(Enum):
    SCALAR = auto()  # Was bound by the assignment, and must now say so.
    NAMED = auto()  # Is given the name, as before.
    DATA = auto()  # One of Python's values, which must now be marked as such.


def port_tir_statements(port: Port) -> None:
    for node, site in port.each(syntax.FunctionDef):
        if site.frame.marks(node) == "T":
            _Body(port, node, site.frame).run(node.body)


class _Body:
    def __init__(self, port: Port, node: syntax.FunctionDef, frame: Frame) -> None:
        self.port, self.patch, self.node, self.frame = port, port.patch, node, frame
        self.is_old = port.crosses(25, frame)
        self.code = self.patch.text[node.start : node.end]
        # What each visible name is written as. The first map is that of the innermost body.
        self.spellings = ChainMap({each.name: each.name for each in node.parameters or ()})
        self.respells = False
        self._members: dict[str, str] = {}
        self.taken = set(self.spellings)  # In the innermost body as it will be.
        self.is_merged = False  # The innermost body becomes a part of the one around it.
        self.buffers = {
            each.name
            for each in node.parameters or ()
            if each.annotation and "Buffer" in self.patch.code(each.annotation)
        }
        self.buffers.update(re.findall(r"(?<![\w.])(\w+)(?:\[|\.(?:data|access_ptr)\b)", self.code))
        self.buffers.update(re.findall(r"\.(?:buffer_store|BufferLoad)\(\s*(\w+)\s*,", self.code))

    def run(self, statements: Sequence[Statement]) -> None:
        for node in statements:
            if (
                isinstance(node, syntax.Assignment)
                and node.value
                and type(node.value) is not syntax.Assign
            ):
                self._assignment(node)
            elif type(node) is syntax.With:
                self._with(node)
            elif type(node) is syntax.If and self._is_decided_by_python(node.test):
                self._chosen_branch(node)
            elif blocks := syntax.blocks_of(node):
                self._uses(node.iterable if type(node) is syntax.For else node[2])
                for block in blocks:
                    with self._inner():
                        self._define_all(getattr(node, "target", None))
                        self.run(block)
            elif type(node) is not syntax.FunctionDef:
                self._uses(node)
                self._return(node)

    # Names

    @contextmanager
    def _inner(self, is_merged: bool = False) -> Iterator[None]:
        outer = self.spellings, self.taken, self.is_merged
        self.spellings, self.is_merged = self.spellings.new_child(), is_merged
        self.taken = self.taken if is_merged else set()
        yield
        self.spellings, self.taken, self.is_merged = outer

    def _uses(self, node: object) -> None:
        if self.respells and isinstance(node, Syntax):
            respell_uses(self.port, node, self.spellings)

    def _define(self, target: Syntax, suffix: str = "") -> None:
        """A body cannot bind a name twice, so the second gets another."""
        name = new = syntax.name_of(target)
        if not name:
            return self._uses(target)
        hides = self.is_merged and (name in self.spellings or name in self.frame.scope.parents)
        if self.is_old and name != "_" and (name in self.taken or hides):
            fresh = (f"{name}_{n}" for n in count(1))
            new = next(
                n for n in fresh if n not in self.taken and not re.search(rf"\b{n}\b", self.code)
            )
            self.code += f" {new}"
            self.patch.rewrite(target, new)
        self.taken.add(new)
        self.spellings[name] = new + suffix
        self.respells |= new + suffix != name

    def _define_all(self, targets: Syntax | None) -> None:
        for each in syntax.items_of(targets) if targets else ():
            self._define(each)

    # Assignments

    def _kind(self, target: Syntax | None, value: Expression, depth: int = 0) -> _Kind:
        value = self.port.opened(value)
        member = self.frame.member(value) if type(value) is syntax.Call else ""
        if isinstance(value, syntax.Text | syntax.Tuple | syntax.List | syntax.Dict):
            return _Kind.DATA
        if isinstance(value, syntax.Lambda | syntax.Comprehension) or _DATA.match(member):
            return _Kind.DATA
        if type(value) is syntax.Call and member == "T.axis.remap" and type(target) is syntax.Name:
            kinds = argument(value, "kinds", 0)
            is_one = kinds and len(string_of(value_of(kinds)) or "") == 1
            return _Kind.NAMED if is_one else _Kind.DATA
        if type(value) is syntax.Call and member:
            is_declaration = _SCALAR_TYPE.match(member) and not argument(value, "expr", 0)
            return _Kind.NAMED if is_declaration or _NAMED.match(member) else _Kind.SCALAR
        if type(value) is syntax.Call and NEW_VARIABLE.match(self.frame.path(value)):
            return _Kind.NAMED
        if type(value) is syntax.Conditional:
            return self._kind(target, value.then, depth)
        if syntax.path_of(value)[-1:] in (["shape"], ["strides"]):
            return _Kind.DATA
        if type(value) is syntax.Call and depth < 10 and (result := self._result_of(value)):
            kind = self._kind(None, result, depth + 1)
            if kind is not _Kind.SCALAR:
                return kind
        is_opaque = isinstance(value, syntax.Name | syntax.Dotted | syntax.Call)
        is_buffer = {syntax.name_of(value), syntax.name_of(target)} & self.buffers
        return _Kind.NAMED if is_opaque and is_buffer else _Kind.SCALAR

    def _result_of(self, call: syntax.Call) -> Expression | None:
        """What a helper of this file returns, going by its first `return` and by what was last
        assigned to a name there."""
        binding = self.frame.scope.get(syntax.name_of(call.callee))
        helper = binding.statement if binding else None
        if type(helper) is syntax.Assign and type(helper.value) is syntax.Lambda:
            return helper.value.body
        pending = list(helper.body) if type(helper) is syntax.FunctionDef else []
        assigned: dict[str, Expression] = {}
        while pending:
            if type(statement := pending.pop(0)) is syntax.Return:
                return assigned.get(syntax.name_of(statement.value), statement.value)
            if isinstance(statement, syntax.Assign | syntax.AnnotatedAssign):
                name, value = syntax.name_of(statement.target), statement.value
                if name and isinstance(value, Expression):
                    assigned[name] = assigned.get(syntax.name_of(value), value)
            pending[:0] = [each for block in syntax.blocks_of(statement) for each in block]
        return None

    def _assignment(self, node: syntax.Assignment) -> None:
        target, value = node.target, node.value
        assert isinstance(value, Expression)
        self._uses(value)
        if not self.is_old or isinstance(
            target, syntax.Subscript | syntax.Dotted | syntax.Attribute
        ):
            return self._uses(target)
        if type(target) is not syntax.Name:
            self._unpacking(target, value)
            return self._define_all(target)
        kind, before = self._kind(target, value), self.spellings.get(target.name, target.name)
        self._define(target, ".data" * self._allocate(value))
        if type(node) is syntax.AnnotatedAssign:
            self._annotated(node, value, kind)
        elif type(node) is syntax.AugmentedAssign:
            start = self.patch.find(f"{node.operator}=", self.patch.end(target))
            self.patch.replace(start, start + len(node.operator), "")
            self.patch.wrap(target, "", f": {self._name('let')}")
            brackets = isinstance(value, syntax.Infix | syntax.Conditional)
            self.patch.surround(
                *self.patch.bracketed(value, start),
                f"{before} {node.operator} {'(' * brackets}",
                ")" * brackets,
            )
        elif kind is _Kind.SCALAR:
            self.patch.wrap(target, "", f": {self._name('let')}")
        elif kind is _Kind.DATA:
            self._call_on(value, "meta_var")

    def _name(self, member: str) -> str:
        if member not in self._members:
            self._members[member] = in_namespace(self.port, self.frame, f"T.{member}")
        return self._members[member]

    def _call_on(self, value: Expression, member: str) -> None:
        start, end = value.start, self.patch.end(value)
        is_bare = type(value) is syntax.Tuple and not _is_bracketed(value)
        self.patch.surround(
            start, end, f"{self._name(member)}({'(' * is_bare}", ")" * (1 + is_bare)
        )

    def _unpacking(self, targets: Expression, value: Expression) -> None:
        if isinstance(value, syntax.Tuple | syntax.List):
            for target, item in zip(syntax.items_of(targets), value.items or ()):
                if (
                    type(target) is syntax.Name
                    and (kind := self._kind(target, item)) is not _Kind.NAMED
                ):
                    self._call_on(item, "bind" if kind is _Kind.SCALAR else "meta_var")
            return
        result = self._result_of(value) if type(value) is syntax.Call else None
        parts = result.items if isinstance(result, syntax.Tuple | syntax.List) else None
        names = {syntax.name_of(each) for each in syntax.items_of(targets)}
        is_named = self._kind(None, parts[0] if parts else value) is _Kind.NAMED
        if not (is_named or names & self.buffers):
            self.patch.wrap(value, f"[{self._name('bind')}(each) for each in ", "]")

    def _annotated(self, node: syntax.AnnotatedAssign, value: Expression, kind: _Kind) -> None:
        stated = node.annotation
        head = stated.value if type(stated) is syntax.Subscript else stated
        member, code = self.frame.member(self.port.opened(head)), self.patch.code(stated)
        if member == "T.let":
            return
        if kind is _Kind.NAMED and not (
            _SCALAR_TYPE.match(member) and not self.frame.member(value)
        ):
            return self.patch.replace(self.patch.end(node.target), self.patch.end(stated), "")
        self.patch.wrap(stated, f"{self._name('let')}[", "]")
        number = value.operand if type(value) is syntax.Unary else value
        if type(number) is syntax.Literal and _SCALAR_TYPE.match(member):
            plain = {bool: "T.bool", int: "T.int32", float: "T.float32"}.get(type(number.value))
            if member != plain:
                self.patch.wrap(value, f"{code}(", ")")
        elif member in ("T.handle", "T.Ptr") and self.port.target >= 26:
            # Every address was a mere handle, and now has a type that must match.
            is_plain = not isinstance(stated, syntax.Call | syntax.Subscript)
            is_untyped = is_plain and _UNTYPED_ADDRESS.match(self.frame.member(value))
            if not (is_untyped or self._has_type(value, stated)):
                self.patch.wrap(
                    value, f"{self._name('reinterpret')}({code}{'()' * is_plain}.ty, ", ")"
                )

    def _has_type(self, value: Expression, stated: Expression) -> bool:
        """Whether the definition can be read this far, and the address has its stated type."""
        found, wanted = (self.port.values.get((n.start, n.end)) for n in (value, stated))
        return isinstance(found, Expr) and isinstance(wanted, Expr) and found.ty == wanted.ty

    def _allocate(self, call: Expression) -> bool:
        """Port `T.allocate`, which gave an address where its successor gives a buffer."""
        if type(call) is not syntax.Call or self.frame.member(call) != "T.allocate":
            return False
        condition = argument(call, "condition", 3)
        if condition and not re.fullmatch(
            r"None|True|1|\w+\.bool\(True\)", self.patch.code(value_of(condition))
        ):
            return False
        self.port.handled.add(id(call))
        rename_callee(self.port, call, self.frame, "alloc_buffer")
        rename_keyword(self.port, argument(call, "extents"), "shape")
        names = ["scope", "condition", "annotations"]
        if condition:
            self.patch.remove_arguments(call, condition)
        name_positionals(self.port, call, 2, [name * (name != "condition") for name in names])
        return True

    # Other statements

    def _is_decided_by_python(self, test: Expression) -> bool:
        names = [syntax.path_of(each)[:1] for each in self.port.reader.walk(test)]
        return not any(name and name[0] in self.spellings for name in names)

    def _chosen_branch(self, node: syntax.If) -> None:
        """From 0.26 on, the branch that is taken is no body of its own."""
        before, after = self.taken, set(self.taken)
        for block in syntax.blocks_of(node):
            self.taken = set(before)
            with self._inner(is_merged=self.port.target >= 26):
                self.run(block)
            after |= self.taken
        self.taken = before
        self.taken |= after

    def _with(self, node: syntax.With) -> None:
        first = node.contexts[0]
        members = [self.frame.member(each.value) for each in node.contexts]
        merges = self.is_old and any(member in _NO_LONGER_BLOCKS for member in members)
        if merges and len(members) > 1:
            self.port.leave(
                first, "only one of these still opens a block", "nest them, and run again"
            )
            merges = False
        for context in node.contexts:
            self._uses(context.value)
        is_address = merges and self._allocate(first.value)
        merges &= is_address or members != ["T.allocate"]
        with self._inner(merges):
            for context in node.contexts:
                for target in syntax.items_of(context.target) if context.target else ():
                    self._define(target, ".data" * is_address)
            if merges:
                self._merge(node, first)
            self.run(node.body)

    def _merge(self, node: syntax.With, context: syntax.Context) -> None:
        """`with f() as x:` becomes `x = f()`, and its body follows."""
        patch = self.patch
        name = (
            f"{patch.edited(context.target.start, patch.end(context.target))} = "
            if context.target
            else ""
        )
        start, end = patch.bracketed(context.value, context.start)
        colon = patch.find(":", patch.end(context))
        is_one_line = patch.margin(node.body[0].start) is None
        patch.replace(node.start, start, name)
        patch.replace(end, colon + 1, ";" * is_one_line)
        if not is_one_line:
            patch.dedent(node)

    def _return(self, node: Statement) -> None:
        call = node.value if isinstance(node, syntax.ExpressionStatement | syntax.Return) else None
        if type(call) is syntax.Call and self.frame.member(call) == "T.evaluate":
            call = next(iter(positionals(call)), None)
        if (
            type(call) is syntax.Call
            and self.frame.member(call) == "T.ret"
            and self.port.target >= 26
        ):
            self.port.handled.add(id(call))
            result = next(map(value_of, call.arguments or ()), None)
            if result is not None:
                start, end = self.patch.bracketed(result, self.patch.find("(", call.start) + 1)
                brackets = "\n" in self.patch.text[node.start : self.patch.end(node)]
                self.patch.replace(node.start, start, f"return {'(' * brackets}")
                self.patch.replace(end, self.patch.end(node), ")" * brackets)


def _is_bracketed(node: syntax.Tuple) -> bool:
    """Whether the tuple has brackets of its own, which then come before its first item."""
    return not node.items or node.start < node.items[0].start
