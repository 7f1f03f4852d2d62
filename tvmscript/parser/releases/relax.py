"""Relax as earlier releases wrote it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from tvmscript.arith.known_values import KnownValues, definers, merged, plain, states_value, uses
from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression, Statement
from tvmscript.ir.core import STRING, AnyType, Expr, PrimType, StringImm, TupleType, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Attrs, Node
from tvmscript.ir.prim import Add, FloorDiv, IntImm, PrimExpr, is_prim
from tvmscript.ir.relax import Call, Constant, Function, Tuple, TupleGetItem, as_expr
from tvmscript.ir.traversal import rewrite
from tvmscript.ops import Operator
from tvmscript.ops.sugar import typed
from tvmscript.parser.functions import Options, declared_type
from tvmscript.parser.namespaces import R, in_relax
from tvmscript.parser.reading import Reading
from tvmscript.parser.relax import RelaxParser
from tvmscript.parser.relax_names import call_by_name, narrow_scalar, prim_value
from tvmscript.parser.scope import Scope

# No release gave these words another use, so they are translated whatever the text's age.
RENAMED_KEYWORDS = {
    "out_sinfo": "out_ty",
    "sinfo_args": "ty_args",
    "struct_info": "ty",
    "annotate_struct_info": "annotate_ty",
}
_NAMED_VALUE = re.compile(r"""Prim\(value=["'](\w+)["']""")
TIES = "a tie is rounded away from zero before 0.24, and to even since"
in_relax("emit_with_sinfo")(call_by_name)


class DatedRelaxParser(RelaxParser):
    def __init__(
        self,
        reading: Reading,
        scope: Scope,
        node: syntax.FunctionDef,
        module: IRModule,
        options: Options,
    ) -> None:
        super().__init__(reading, scope, node, module, options)
        # Up to 0.25, the scalars of Relax and the variables of its shapes are two kinds of thing.
        self._keeps_scalars_apart = self.reading.age.latest <= 25
        self._known = KnownValues()
        self._wrapped: list[Expr] = []  # What `R.prim_value` gave in the statement at hand.
        self._statement: Statement = node

    def call(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        if keywords and not RENAMED_KEYWORDS.keys().isdisjoint(keywords):
            keywords = {RENAMED_KEYWORDS.get(name, name): value for name, value in keywords.items()}
        if (translate := _TRANSLATIONS.get(id(callee))) is not None:
            return translate(self, callee, *args, **keywords)
        return super().call(callee, args, keywords)

    def may_repeat(self, operator: object) -> bool:
        return id(operator) not in _TRANSLATIONS and super().may_repeat(operator)

    def attribute(self, value: object, name: str) -> object:
        return super().attribute(value, "ty" if name == "struct_info" else name)

    def run(self, statements: list[Statement]) -> None:
        if self.reading.age.earliest > 25:
            return super().run(statements)
        for self._statement in statements:
            self._wrapped.clear()
            super().run([self._statement])
        self._statement = self.node.body[-1]  # The return is read last, and by itself.

    def is_before(self, release: int, difference: str) -> bool:
        return self.reading.is_before(release, self.span(self._statement), difference)

    def declare_scalar_parameters(self) -> None:
        """The value of a parameter has the dtype that the body declares it with."""
        if self._keeps_scalars_apart:
            self.size_names = {name for name, _, is_size in self.declarations() if is_size}
        super().declare_scalar_parameters()
        if self._keeps_scalars_apart:
            text, start = self.reading.reader.source.text, self.node.body[0].start
            for name in _NAMED_VALUE.findall(text, self.node.start, start):
                declaration = re.compile(rf"\s{name} = T\.(\w+)\(\)")
                if found := declaration.search(text, start - 1, self.node.end):
                    self.symbol(name, found[1])

    def _declared(self, name: str, ty: Type) -> Var:
        return Var(name, ty) if states_value(ty) else super()._declared(name, ty)

    def _bind(self, stated: Type | None, target: Expression, value: object) -> None:
        may_hide_strings = self.reading.age.latest < 27 and type(stated) in (AnyType, TupleType)
        if (
            stated
            and may_hide_strings
            and isinstance(value, tuple | Tuple | TupleGetItem | Var | StringImm)
        ):
            stated = _with_strings(stated, as_expr(value).ty)
        if not self._keeps_scalars_apart:
            return super()._bind(stated, target, value)
        name = syntax.name_of(target)
        if isinstance(value, Var) and (value in self.unnamed or declared_type(value)):
            if value.is_size:
                self.size_names.add(name)
            return super()._bind(stated, target, value)
        if stated is None and self._is_arithmetic(value):
            return self.define(target, value)
        if isinstance(value, Expr | tuple):
            value = self.emitter.normalize(value)
            if isinstance(value.ty, (PrimType, TupleType)):
                return self._bind_known(stated, target, value, value.ty)
            if stated is None and getattr(value, "op", None) is R.strided_slice.op:
                stated = rewrite(value.ty, _whole_part_taken_out)
        super()._bind(stated, target, value)

    def _name_match(self, var: Var, name: str, ty: Type | None) -> Var:
        named = super()._name_match(var, name, ty)
        if self._keeps_scalars_apart and name != "_" and named.ty:
            self._known[named] = named.ty
        return named

    def replace_variables(self, changes: Mapping[Var, Var]) -> dict[Var, Var]:
        replaced = super().replace_variables(changes)
        self._known.update(
            {new: self._known[old] for old, new in replaced.items() if old in self._known}
        )
        return replaced

    def _is_arithmetic(self, value: object) -> bool:
        """Whether `value` is made of dimensions, so that assigning it only gives it a name."""
        if not (isinstance(value, PrimExpr | Var) and is_prim(value)):
            return False
        is_value = isinstance(value, Var) and value in self._known
        return not (is_value or any(value is each for each in self._wrapped))

    def _bind_known(
        self, stated: Type | None, target: Expression, value: Expr, found: Type
    ) -> None:
        known = self._known.filled(plain(found), value)
        if stated is not None:
            self.emitter.check_annotation(stated, known)
        ty = stated or known
        is_told = self._known.filled(plain(ty), value) == ty
        super()._bind(plain(ty) if is_told else ty, target, value)
        if isinstance(var := self.scope[syntax.name_of(target)], Var):
            self._known[var] = self._known.filled(ty, value)

    def build(self) -> Function:
        if not self._keeps_scalars_apart:
            return super().build()
        self._known.update({param: param.ty for param in self.params if param.ty})
        outer = set(self.emitter.scopes.visible)
        function = super().build()
        if self._known.result(function, plain(function.ret_ty)) == function.ret_ty:
            function = function.replace(ret_ty=plain(function.ret_ty))
        if not any(map(states_value, self._known.values())):
            return function
        inside, operands = uses(function)
        scalars = {
            symbol: var
            for symbol, var in definers(function, outer).items()
            if inside[symbol] > 1 and symbol not in operands and not symbol.is_size
        }
        return merged(function, scalars) if scalars else function


def _with_strings(stated: Type, found: Type | None) -> Type:
    """Before there was a type for strings, `R.Any` was the most that could be said of one."""
    if (
        type(stated) is TupleType
        and type(found) is TupleType
        and len(stated.fields) == len(found.fields)
    ):
        return TupleType(map(_with_strings, stated.fields, found.fields))
    return STRING if type(stated) is AnyType and found == STRING else stated


def _whole_part_taken_out(part: Node) -> Node:
    """Up to 0.25, the length `(step + n) // step` of a slice is inferred as `n // step + 1`."""
    if type(part) is FloorDiv and type(part.a) is Add:
        for step, rest in ((part.a.a, part.a.b), (part.a.b, part.a.a)):
            if step is part.b:
                return rest // step + 1
    return part


def _scalar(parser: DatedRelaxParser, _: object, value: object) -> Expr:
    difference = "a float here is a float32 and a bool an int64 before 0.26"
    is_narrow = isinstance(value, bool | float) and parser.is_before(26, difference)
    parser._wrapped.append(narrow_scalar(value) if is_narrow else prim_value(value))
    return parser._wrapped[-1]


def _pad(
    parser: DatedRelaxParser, pad: Operator, data: object, *args: object, **keywords: object
) -> Expr:
    """0.19 takes the value before the mode, and prints it as a tensor before the widths."""
    names = ["pad_width", "pad_mode", "pad_value"]
    if args and isinstance(args[0], Constant):
        names = ["pad_value", "pad_width", "pad_mode"]
    elif len(args) > 1 and not isinstance(args[1], str):
        names = ["pad_width", "pad_value", "pad_mode"]
    named = dict(zip(names, args))
    for given in (named, keywords):
        if isinstance(value := given.get("pad_value"), Constant) and not value.data.shape:
            given["pad_value"] = value.data.item()
    return pad(data, *args[len(names) :], **named, **keywords)


def _earlier_default(
    name: str, default: object, matters: Callable[[Attrs], bool]
) -> Callable[..., Expr]:
    """For an attribute whose default changed in 0.21. `matters` looks at the other ones."""

    def translate(
        parser: DatedRelaxParser, operator: Operator, *args: object, **keywords: object
    ) -> Expr:
        call = operator(*args, **keywords)
        if name in keywords or name in operator.positional_names()[: len(args)]:
            return call
        difference = f"{name} defaults to {default} before 0.21"
        is_old = parser.reading.age.latest < 21
        if parser.is_before(21, difference) if matters(call.attrs) else is_old:
            return operator(*args, **keywords, **{name: default})
        return call

    return translate


def _round(parser: DatedRelaxParser, operator: Operator, *args: object, **keywords: object) -> Expr:
    nearest = operator(*args, **keywords)
    if not parser.is_before(24, TIES):
        return nearest
    x = parser.emitter.operand(nearest.args[0])
    if (dtype := getattr(x.ty, "dtype", None)) is not None and not dtype.is_float:
        return operator(x)
    # Adding 0.5 and truncating would be wrong just below a tie, and for large odd numbers.
    fraction = R.subtract(x, R.trunc(x))
    is_tie = R.equal(R.abs(R.add(fraction, fraction)), R.ones_like(x))
    return R.where(is_tie, R.add(x, fraction), operator(x))


def _unique(
    parser: DatedRelaxParser, unique: Operator, x: object, *args: object, **keywords: object
) -> Expr:
    """Its four flags were integers, as long as a bool made one."""
    if parser.reading.age.latest <= 25:
        args = (*(bool(flag) if type(flag) is IntImm else flag for flag in args[:4]), *args[4:])
    return unique(x, *args, **keywords)


def _where(
    parser: DatedRelaxParser, where: Operator, condition: object, *args: object, **keywords: object
) -> Expr:
    if (
        parser.reading.age.latest <= 25
        and getattr(typed(as_expr(condition)).ty, "dtype", "") is None
    ):
        message = "R.where: up to TVM 0.25 the condition must be known to be bool"
        raise IRError("argument-type", message, argument="condition")
    return where(condition, *args, **keywords)


def _packed(
    _: DatedRelaxParser, call_packed: Callable[..., Call], /, *args: object, **keywords: object
) -> Expr:
    if keywords.get("attrs_type_key") == "DictAttrs":
        del keywords["attrs_type_key"]
    return call_packed(*args, **keywords)


_average = _earlier_default("count_include_pad", False, lambda a: any(a.padding) or a.ceil_mode)
_TRANSLATIONS: dict[int, Callable[..., Expr]] = {
    id(prim_value): _scalar,
    id(R.nn.pad): _pad,
    id(R.nn.avg_pool1d): _average,
    id(R.nn.avg_pool3d): _average,
    id(R.image.resize2d): _earlier_default("cubic_alpha", -0.5, lambda a: a.method == "cubic"),
    id(R.unique): _unique,
    id(R.where): _where,
    id(R.round): _round,
    id(R.call_packed): _packed,
}
