"""`@T.jit`: a PrimFunc that is read anew for each choice of its constants."""

from __future__ import annotations

import re

from tvmscript.grammar import syntax
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.tir import PrimFunc
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.functions import Macro, Options
from tvmscript.parser.namespaces import T
from tvmscript.parser.reading import parsing
from tvmscript.parser.scope import Scope

_MARK = re.compile(r"(?:\w+\.)*(constexpr|Optional)\b")


class Jit(Macro):
    def __init__(self, outer: Evaluator, node: syntax.FunctionDef, options: Options) -> None:
        super().__init__(outer, node, is_hygienic=True)
        chosen = {**options, "s_tir": options["is_stir"] or None}
        self._decorator = T.prim_func(**{k: v for k, v in chosen.items() if k != "is_stir"})
        text = self.reading.reader.source.text
        self._marks = {
            each.name: found[1]
            for each in node.parameters or ()
            if each.annotation and (found := _MARK.match(text, each.annotation.start))
        }

    def __call__(self, *args: object, **keywords: object) -> object:
        raise IRError("not-callable", f"{self.node.name} is not read yet", "call .specialize(...)")

    def specialize(self, **values: object) -> PrimFunc:
        """The function for a value of each `T.constexpr`. A `T.Optional` given None is left out."""
        for name, value in values.items():
            if name not in self._marks:
                message = f"{self.node.name} has no constant or optional parameter {name}"
                raise IRError("unknown-argument", message, did_you_mean(name, self._marks))
            if self._marks[name] == "Optional" and value is not None:
                raise IRError("argument-type", f"{name} can only be given None here")
        constants = [name for name, mark in self._marks.items() if mark == "constexpr"]
        values = {name: self.defaults[name] for name in constants if name in self.defaults} | values
        if missing := [name for name in constants if name not in values]:
            raise IRError("argument-count", f"{self.node.name} needs {', '.join(missing)}")
        kept = [p for p in self.node.parameters or () if p.name not in values and p.stars != "*"]
        outer = Evaluator(self.reading, Scope(self.scope, values))
        with parsing():
            return self._decorator.read(outer, self.node.replace(parameters=kept), self._decorator)
