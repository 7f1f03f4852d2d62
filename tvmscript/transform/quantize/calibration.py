"""Runs a module on typical arguments, and notes what goes into its layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tvmscript.interpreter.relax import Interpreter
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Binding, Call, Function
from tvmscript.transform.quantize.layers import Convolution, Embedding, Layer
from tvmscript.transform.rewriter import Rewriter


@dataclass
class Statistics:
    """Of an activation's finite elements."""

    least: float = np.inf
    greatest: float = -np.inf

    def add(self, x: np.ndarray) -> None:
        finite = x[np.isfinite(x)].astype(np.float32)
        self.least = float(finite.min(initial=self.least))
        self.greatest = float(finite.max(initial=self.greatest))

    @property
    def bounds(self) -> tuple[float, float] | None:
        """None if only zeros were seen, which say nothing of other inputs."""
        return (self.least, self.greatest) if max(-self.least, self.greatest) > 1e-30 else None


class _Probing(Rewriter):
    """Binds each layer's input to a variable of its own, since only bindings can be observed."""

    def __init__(self, module: IRModule, layers: Mapping[str, Mapping[Var, Layer]]) -> None:
        super().__init__(module)
        self.layers = layers
        self.probes: dict[Var, Expr] = {}

    def rewrite(self, value: Expr, var: Var) -> Expr:
        layer = self.layers[self.function_name].get(var)
        if isinstance(layer, Convolution) and isinstance(value, Call):
            self.probes[self.emit(value.args[layer.operand])] = var
        return value


def _entry(module: IRModule) -> str:
    names = [name for name, each in module.definitions.items() if isinstance(each, Function)]
    public = [name for name in names if "global_symbol" in module[name].attrs]
    if "main" not in names and len(public) != 1:
        message = "calibration calls main, or else the only public function, but there is neither"
        raise IRError("bad-calibration", message)
    return "main" if "main" in names else public[0]


def calibrate(
    module: IRModule, layers: Mapping[str, Mapping[Var, Layer]], samples: Sequence[Sequence[object]]
) -> dict[Expr, Statistics]:
    """For the variable of each layer that the `samples` reach, the statistics of its input."""
    found: dict[Expr, Statistics] = {}
    probing = _Probing(module, layers)

    def observe(binding: Binding, value: object) -> None:
        if binding.var in probing.probes:
            found.setdefault(probing.probes[binding.var], Statistics()).add(np.asarray(value))

    if samples:
        main = Interpreter(probing.run(), observe).function(_entry(module))
        for arguments in samples if probing.probes else ():
            main(*arguments)
    return found
