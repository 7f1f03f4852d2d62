"""What an operator's declaration tells about the arguments that it takes."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property

import numpy as np

from tvmscript.ir.relax import const
from tvmscript.ir.types import TensorType
from tvmscript.ops import DECLARED, Operator
from tvmscript.ops.parameters import REQUIRED
from tvmscript.ops.rules import BadChoice
from tvmscript.ops.samples import SampleTensor
from tvmscript.ops.system.calls import fields_of
from tvmscript.testing.samples import sample_array, sample_tensors
from tvmscript.testing.strategies.drafts import REFUSALS, Arguments, Draft, Operand, trial
from tvmscript.testing.strategies.values import MIN_SIZE


class Signature:
    """The parameters that callers see: `defaults` has each, with its default or `REQUIRED`, and
    `annotations` those that the type rule has too. `samples` have their arguments by name."""

    def __init__(self, declared: Operator) -> None:
        self.declared = declared
        self.defaults: Arguments = {}
        for name, parameter in inspect.signature(declared).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:  # The constructor hands attributes on.
                self.defaults |= {each.name: each.default for each in declared.attributes}
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                is_required = parameter.default is parameter.empty
                self.defaults[name] = REQUIRED if is_required else parameter.default
        self.annotations = {p.name: p.annotation for p in declared.operands + declared.attributes}
        self.samples = [dict(zip(self.defaults, args)) | named for args, named in declared.samples]
        self.layouts = [name for name in self.defaults if name.endswith("layout")]
        # Whether it takes positions along an axis, which then had better be long.
        self.cuts = "end" in self.defaults or "IntsOrInt" in self.annotations.values()
        self._choices: dict[str, list[str]] = {}

    @cached_property
    def tensors(self) -> set[str]:
        """The names of the parameters that take a tensor, or several."""
        return {name for each in self.samples for name in each if any(sample_tensors(each[name]))}

    @cached_property
    def computes_shape(self) -> bool:
        """Whether the shape of a result depends on the operands' elements."""
        types = [trial(draft, ()) for draft in self._sample_drafts()]
        fields = [field for ty in types if ty is not None for field in fields_of(ty)]
        return any(isinstance(field, TensorType) and field.dims is None for field in fields)

    def known(self, name: str) -> list[object]:
        """The values other than None that a parameter has in the samples and by default; failing
        those, the ones that it has elsewhere in the operator's family."""
        module = self.declared.rule.__module__
        family = (signature(each) for each in DECLARED.values() if each.rule.__module__ == module)
        return self._own(name) or [value for each in family for value in each._own(name)]

    def _own(self, name: str) -> list[object]:
        found = [sample.get(name) for sample in self.samples] + [self.defaults.get(name)]
        return [value for value in found if value is not None and value is not REQUIRED]

    def has_length(self, name: str, per_axis: int) -> bool:
        """Whether the samples agree that a list has `per_axis` items for each axis."""
        fits = [
            isinstance(items, list | tuple)
            and len(items) == per_axis * len(next(sample_tensors(sample)).dims)
            for sample in self.samples
            if (items := sample.get(name)) is not None and self.tensors
        ]
        return bool(fits) and all(fits)

    def choices(self, name: str) -> list[str]:
        """The strings that a parameter takes. Given another one, the operator lists them."""
        if name not in self._choices:
            found = [value for value in self.known(name) if isinstance(value, str)]
            for draft in self._sample_drafts():
                with suppress(*REFUSALS):
                    try:
                        trial(Draft(self.declared, draft.arguments | {name: "?"}), ())
                    except BadChoice as error:
                        found += error.choices
            self._choices[name] = list(dict.fromkeys(found))
        return self._choices[name]

    def _sample_drafts(self) -> Iterator[Draft]:
        def filled(value: object) -> object:
            if isinstance(value, SampleTensor):
                return Operand.of(const(sample_array(value, MIN_SIZE, np.random.default_rng(0))))
            return list(map(filled, value)) if isinstance(value, list) else value

        for sample in self.samples:
            yield Draft(self.declared, {name: filled(value) for name, value in sample.items()})


signature = cache(Signature)
