"""`@operator` declares a Relax operator once: its signature, its type rule and what it computes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

from tvmscript.ir.core import Expr, Op, Type
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.node import NO_ATTRS, Attrs
from tvmscript.ir.relax import Call
from tvmscript.ops import placement
from tvmscript.ops.parameters import (
    ATTRIBUTE_KINDS,
    OPERAND_KINDS,
    REQUIRED,
    Kind,
    Parameter,
    Unsuitable,
)
from tvmscript.ops.samples import Case

if TYPE_CHECKING:
    from inspect import Signature

F = TypeVar("F", bound=Callable[..., object])
_P = ParamSpec("_P")
# The positional and keyword arguments that a call prints.
Spelling: TypeAlias = tuple[Sequence[object], Mapping[str, object]]
# A gradient for each operand in turn, with None or nothing for those that have none; or only the
# first operand's.
Partials: TypeAlias = Expr | Sequence[Expr | None]
_HAS_STAR_ARGS = 0x04  # `inspect.CO_VARARGS`; importing `inspect` takes 10 ms.

DECLARED: dict[Op, Operator] = {}
# What `R.<name>` and `relax.op.<name>` are: the operators, and functions composed of them.
PUBLIC: dict[str, Callable[..., Any]] = {}


class _Public:
    """`PUBLIC` by attribute, for rules that call operators which may be declared after them."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getattr__(self, name: str) -> _Public:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Public(f"{self._name}.{name}" if self._name else name)

    def __call__(self, *args: object, **kwargs: object) -> Call:
        return PUBLIC[self._name](*args, **kwargs)


R = _Public()


def no_gradient(*_: Expr, **attrs: object) -> Partials:
    """The gradient rule of an operator whose result stays the same when its operands move."""
    return ()


class Operator:
    """A Relax operator. Calling it makes a `Call`, whose type a builder then infers.

    The type rule's signature is the operator's: its positional parameters are the operands and its
    keyword-only ones the attributes, in the order in which they print. A keyword-only `ty_args`
    receives the call's type arguments, and `**attrs` the attributes that are not declared.
    """

    def __init__(
        self,
        name: str,
        rule: Callable[..., Type],
        samples: Sequence[Case],
        pure: bool,
        annotated: bool,
        places_result: bool,
    ) -> None:
        self.name, self.rule, self.samples = name, rule, samples
        self.is_pure, self.is_annotated, self.places_result = pure, annotated, places_result
        self.op = Op(f"relax.{name}")
        self.__name__, self.__doc__ = name.rpartition(".")[2], rule.__doc__
        self.construct: Callable[..., Call] = self.call
        self.has_constructor = False  # Other than `call`.
        self.tidy: Callable[[dict[str, Any]], None] | None = None
        self.spell: Callable[[Call], Spelling] | None = None
        self.evaluate: Callable[..., Any] | None = None
        self.lower: Callable[..., Any] | None = None
        self.differentiate: Callable[..., Partials] | None = None
        self.decompose: Callable[..., Expr | None] | None = None
        # Its gradients are for the operands as they were broadcast.
        self.broadcasts = False
        # The rule sees, for a variable of type `R.Any`, the value that it was bound to.
        self.sees_values = False
        # The reference takes narrow floats as they are.
        self.sees_bits = False

    def reference(self, function: F) -> F:
        """Say what the operator computes, with NumPy.

        Tensors arrive as arrays that must not be changed, shapes as tuples of ints, scalars as
        NumPy scalars and attributes as keywords. Floats narrower than 32 bits arrive as float32,
        and results are converted to the inferred dtype.
        """
        self.evaluate = function
        return function

    def lowering(self, function: F) -> F:
        """Say what the operator computes, with tensor expressions.

        As for `reference`, with `te.Tensor`s for arrays and `Dim`s for ints. The first argument
        is the inferred type. Ranks, dtypes and the operands' dimensions are always known.
        """
        self.lower = function
        return function

    def gradient(self, function: Callable[..., Partials], broadcasts: bool = False) -> None:
        """Give the gradients for the operands, as Relax calls that are not bound.

        The arguments are the gradient for the result, the result, the operands and, as keywords,
        the attributes. Each gradient is converted to its operand's dtype and, if the operator
        `broadcasts`, summed down to its shape.
        """
        self.differentiate = function
        self.broadcasts = broadcasts

    def decomposition(self, function: Callable[..., Expr | None]) -> None:
        """Give, from the operands and attributes, simpler calls with the same gradient; or None
        to leave this call to the `gradient` rule. Narrow floats arrive as float32."""
        self.decompose = function

    def canonical(self, function: Callable[[dict[str, Any]], None]) -> Callable[..., None]:
        """Bring a call's attributes, a dict, to the one form that is stored, in place."""
        self.tidy = function
        return function

    def constructor(self, function: Callable[_P, Call]) -> Callable[_P, Call]:
        """Give users another signature than the rule's. The function returns `call(...)`."""
        function.__qualname__ = f"R.{self.name}"  # For Python's messages about arguments.
        self.construct, self.has_constructor = function, True
        return function

    def spelling(self, function: Callable[[Call], Spelling]) -> Callable[[Call], Spelling]:
        """The inverse of `constructor`: the positional and keyword arguments that a call prints.

        Expressions and types print as themselves, and Python's values as their literals.
        """
        self.spell = function
        return function

    def __call__(self, *args: object, **kwargs: object) -> Call:
        return self.construct(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<operator R.{self.name}>"

    def __get__(self, *_: object) -> Operator:
        """Makes `help` treat an operator as a function, and show its signature."""
        return self

    @property
    def __signature__(self) -> Signature:
        from tvmscript.ops.signatures import signature_of

        return signature_of(self)

    @cached_property
    def operands(self) -> tuple[Parameter, ...]:
        code, defaults = self.rule.__code__, self.rule.__defaults__ or ()
        padded = (REQUIRED,) * (code.co_argcount - len(defaults)) + defaults
        return tuple(
            self._parameter(*pair, OPERAND_KINDS) for pair in zip(code.co_varnames, padded)
        )

    @cached_property
    def variadic(self) -> Parameter | None:
        code = self.rule.__code__
        if not code.co_flags & _HAS_STAR_ARGS:
            return None
        name = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
        return self._parameter(name, REQUIRED, OPERAND_KINDS)

    @cached_property
    def attributes(self) -> tuple[Parameter, ...]:
        defaults = self.rule.__kwdefaults__ or {}
        names = (name for name in self._keywords if name != "ty_args")
        return tuple(self._parameter(n, defaults.get(n, REQUIRED), ATTRIBUTE_KINDS) for n in names)

    @cached_property
    def _keywords(self) -> tuple[str, ...]:
        code = self.rule.__code__
        return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]

    @cached_property
    def _positions(self) -> tuple[str, ...]:
        positional = self.operands + (() if self.variadic else self.attributes)
        return tuple(parameter.name for parameter in positional)

    @cached_property
    def _plain_count(self) -> int | None:
        """How many expressions make a whole call that needs no conversion, if any number does."""
        needs_more = any(p.default is REQUIRED for p in self.attributes)
        is_plain = not needs_more and all("Shape" not in p.annotation for p in self.operands)
        return len(self.operands) if is_plain and "ty_args" not in self._keywords else None

    @cached_property
    def _default_attrs(self) -> Attrs:
        return self.with_defaults({}) or NO_ATTRS

    def positional_names(self) -> tuple[str, ...]:
        """What users' positional arguments are called."""
        if not self.has_constructor:
            return self._positions
        code = self.construct.__code__
        return code.co_varnames[: code.co_argcount]

    def _parameter(self, name: str, default: object, kinds: dict[str, Kind]) -> Parameter:
        annotation = self.rule.__annotations__[name]
        if isinstance(annotation, str):
            return Parameter.declared(name, annotation, default, kinds)
        raise TypeError(f"declare {self.name} under `from __future__ import annotations`")

    def call(self, *args: object, **given: object) -> Call:
        """A call with arguments as the rule's signature takes them."""
        if not given and len(args) == self._plain_count:
            for arg in args:
                if not isinstance(arg, Expr):
                    break
            else:
                return Call.make(self.op, args, self._default_attrs, (), None)
        rest = args[len(self._positions) :]
        if rest and not self.variadic:
            message = (
                f"takes only ({', '.join(self._positions)}), but is given {len(args)} arguments"
            )
            raise IRError("argument-count", f"R.{self.name} {message}")
        for name, value in zip(self._positions, args):
            if name in given:
                raise IRError("argument-count", f"{name} is given twice", argument=name)
            given[name] = value
        operands = list(self._take(self.operands, given).values())
        while operands and operands[-1] is None:
            operands.pop()
        if self.variadic:
            operands += map(self.variadic.kind.convert, rest)
        attrs = self._take(self.attributes, given)
        ty_args = given.pop("ty_args", ()) if "ty_args" in self._keywords else ()
        if given and "attrs" not in self.rule.__annotations__:
            name = next(iter(given))
            known = dict.fromkeys((*self._positions, *self._keywords))
            hint = did_you_mean(name, known) or f"it takes {', '.join(known) or 'none'}"
            raise IRError("unknown-argument", f"R.{self.name} has no argument {name!r}", hint, name)
        if self.tidy:
            self.tidy(attrs)
        stored = Attrs(attrs, **given) if attrs or given else NO_ATTRS
        return Call(self.op, tuple(operands), stored, ty_args)  # type: ignore[arg-type]

    def with_defaults(self, attrs: Mapping[str, object]) -> Attrs:
        given = dict(attrs)
        complete = self._take(self.attributes, given)
        if self.tidy:
            self.tidy(complete)
        return Attrs(complete, **given)

    def _take(self, parameters: Iterable[Parameter], given: dict[str, object]) -> dict[str, Any]:
        taken = {}
        for parameter in parameters:
            name, _, kind, default, is_optional = parameter
            value = given.pop(name, default)
            if value is REQUIRED:
                hint = next(filter(None, (did_you_mean(key, [name]) for key in given)), None)
                raise IRError("argument-count", f"R.{self.name} needs its argument {name}", hint)
            try:
                taken[name] = None if value is None and is_optional else kind.convert(value)
            except Unsuitable as wanted:
                raise parameter.refusal(wanted, value) from None
            except IRError as error:
                error.argument = name
                raise
        return taken

    def infer(self, call: Call) -> Type:
        """The type of `call`, whose operands have theirs."""
        if not self.places_result and placement.is_placed(call.args):
            return placement.infer_placed(self.name, call, self._apply_rule)
        return self._apply_rule(call)

    def _apply_rule(self, call: Call) -> Type:
        args, parameters = call.args, self.operands
        if len(args) != len(parameters):
            parameters = self._parameters_for(len(args))
        seen = []
        for parameter, arg in zip(parameters, args):
            try:
                seen.append(parameter.kind.view(arg))
            except Unsuitable as wanted:
                raise parameter.refusal(wanted, arg) from None
        if "ty_args" in self._keywords:
            return self.rule(*seen, ty_args=call.ty_args, **call.attrs)
        return self.rule(*seen, **call.attrs)

    def _parameters_for(self, count: int) -> tuple[Parameter, ...]:
        extra = count - len(self.operands)
        if extra > 0 and self.variadic:
            return self.operands + (self.variadic,) * extra
        if extra > 0 or self.operands[count].default is REQUIRED:
            message = f"R.{self.name} takes {len(self.operands)} operands, but {count} are given"
            raise IRError("argument-count", message)
        return self.operands


def operator(
    name: str,
    *,
    samples: Sequence[Case] = (),
    pure: bool = True,
    annotated: bool = True,
    places_result: bool = False,
) -> Callable[[Callable[..., Type]], Operator]:
    """Declare the operator `R.<name>` by its type rule, which raises IRError for a bad call.

    `annotated` is False where the call states its own type, so that its binding prints none.
    `places_result` is True where the rule deals with devices itself; otherwise `placement`
    decides where the result lives.
    """

    def declare(rule: Callable[..., Type]) -> Operator:
        declared = Operator(name, rule, samples, pure, annotated, places_result)
        if name in PUBLIC:
            raise IRError("duplicate-operator", f"R.{name} is already declared")
        DECLARED[declared.op] = PUBLIC[name] = declared
        return declared

    return declare


def composite(name: str) -> Callable[[F], F]:
    """Publish a function as `R.<name>`: a shorthand that builds calls of operators."""

    def publish(function: F) -> F:
        PUBLIC[name] = function
        return function

    return publish
