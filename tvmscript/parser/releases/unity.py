"""Relax as the Unity branch wrote it in 2022 and 2023, before it was part of any release."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from tvmscript.grammar import syntax
from tvmscript.ir.core import Expr, Type
from tvmscript.ir.errors import Diagnostic, IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, ExternFunc, Function, as_expr
from tvmscript.ir.types import TensorType
from tvmscript.ops import inference
from tvmscript.parser.definitions import function_decorator
from tvmscript.parser.functions import Options
from tvmscript.parser.namespaces import Namespace, R, in_relax
from tvmscript.parser.reading import Reading
from tvmscript.parser.releases.relax import DatedRelaxParser
from tvmscript.parser.scope import Scope

_RELAY = Namespace("relay")  # A constant was printed as `meta[relay.Constant][0]`.
_RELAY._define("Constant")("relay.Constant")
_BARE_NAMES: dict[str, object] = {
    **{name: getattr(R, name) for name in ("Tensor", "Shape", "Tuple", "Object", "Callable")},
    "_": None,  # A shape, a dimension or a dtype that is not known.
    "relay": _RELAY,
}
# A text with any of these is from after May 2023, when Relax began to track effects.
_KNOWS_PURITY = r"(?m)^(?:pure|private)\b|call_(?:pure|inplace)_packed|force_pure"
_CALL_TIR, _CALL_PACKED, _TENSOR, _TUPLE = R.call_tir, R.call_packed, R.Tensor, R.Tuple

in_relax("gpu")(R.cuda)
in_relax("stop_lift_params")(R.builtin.stop_lift_params)


class UnityParser(DatedRelaxParser):
    """A later release would refuse each of these forms, so none is read in a text that may be
    from one and shows no sign of age."""

    def __init__(
        self,
        reading: Reading,
        scope: Scope,
        node: syntax.FunctionDef,
        module: IRModule,
        options: Options,
    ) -> None:
        super().__init__(reading, scope, node, module, options)
        self._may_be_unity = reading.age.earliest <= 23 and reading.age.latest <= 25
        self._outer_bodies = 0

    def build(self) -> Function:
        self._outer_bodies = len(self.emitter.bodies)
        return super().build()

    def undefined(self, name: str) -> object:
        if self._may_be_unity and name in _BARE_NAMES:
            return _BARE_NAMES[name]
        return super().undefined("metadata" if self._may_be_unity and name == "meta" else name)

    def call(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        if not self._may_be_unity:
            return super().call(callee, args, keywords)
        if callee is _CALL_TIR:
            callee = _call_tir(args, keywords)
        elif callee is _CALL_PACKED and "type_args" in keywords:
            keywords["ty_args"] = keywords.pop("type_args")
        elif callee is _TENSOR and args and type(dims := args[0]) is tuple:
            if any(dim is None for dim in dims):
                args[0], keywords["ndim"] = None, len(dims)
        elif callee is _TUPLE and not keywords and _are_values(args):
            return as_expr(_fields(args))
        value = super().call(callee, args, keywords)
        if type(value) is Call and self.emitter.bodies and not inference.is_pure(value):
            return self._with_untracked_effects(value)
        return value

    @cached_property
    def _predates_purity(self) -> bool:
        age = self.reading.age
        if age.is_named or age.is_ours or not (age.latest <= 23 or self.reading.is_dump):
            return False
        return not re.search(_KNOWS_PURITY, self.reading.reader.vocabulary())

    def _with_untracked_effects(self, call: Call) -> Expr:
        """A dataflow block was a promise that its calls have no effects; elsewhere any call was
        allowed. Later releases say the same with a pure call, and with `relax.force_pure`."""
        body = self.emitter.bodies[-1]
        if (body.allows_effects and not body.in_dataflow) or not self._predates_purity:
            return call
        if not body.in_dataflow:
            self.attrs["relax.force_pure"] = True
            for own in self.emitter.bodies[self._outer_bodies :]:
                own.allows_effects = True
        elif type(call.op) is ExternFunc and not call.attrs:
            call = R.call_pure_packed(call.op, *call.args, ty_args=call.ty_args)
        elif call.op is R.invoke_closure.op:
            call = call.replace(op=R.invoke_pure_closure.op)
        else:
            return call
        self._warn_of_effects()
        return call

    def _warn_of_effects(self) -> None:
        if not any(found.code == "impure-call" for found in self.reading.doubts.values()):
            message = "calls with effects are taken to be pure, as they were before May 2023"
            hint = "since then, use R.call_pure_packed or mark the function @R.function(pure=False)"
            span = self.span(self._statement)
            self.reading.doubts[span] = Diagnostic(
                "impure-call", message, span, hint, severity="warning"
            )


def _fields(args: list[object]) -> Sequence[object]:
    return args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args


def _are_values(args: list[object]) -> bool:
    """`R.Tuple` made a tuple of values too. A nameless variable stands for its type."""
    fields = _fields(args)
    return bool(fields) and all(isinstance(f, Expr) and getattr(f, "name", True) for f in fields)


def _call_tir(args: list[object], keywords: dict[str, object]) -> object:
    """What to call in place of `R.call_tir`. The arguments are changed in place."""
    for position, name in enumerate(("func", "args", "shape")):
        if name in keywords and len(args) == position:
            args.append(keywords.pop(name))
    # In 2022 the outputs were a shape and a dtype, or several of each.
    if len(args) == 4 and _is_dtype(args[3]):
        keywords["dtype"] = args.pop()
    if "dtype" in keywords and len(args) == 3:
        args[2] = _outputs(args[2], keywords.pop("dtype"))
    is_packed = bool(args) and isinstance(args[0], str | ExternFunc)
    return R.call_dps_packed if is_packed and "tir_vars" not in keywords else _CALL_TIR


def _is_dtype(written: object) -> bool:
    first = written[0] if isinstance(written, list | tuple) and written else written
    return isinstance(first, str)


def _outputs(shape: object, dtype: object) -> TensorType | list[Type]:
    if not isinstance(dtype, list | tuple):
        return R.Tensor(shape, dtype)
    if not isinstance(shape, list | tuple) or len(shape) != len(dtype):
        raise IRError("argument-count", "R.call_tir takes as many shapes as dtypes")
    return [R.Tensor(*output) for output in zip(shape, dtype)]


in_relax("function")(function_decorator("R.function", UnityParser, pure=True))
