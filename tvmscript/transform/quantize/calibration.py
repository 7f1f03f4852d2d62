"""Runs a module on typical arguments, and notes what goes into its layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tvmscript.interpreter.relax import Interpreter
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Binding, Call, Function
from tvmscript.transform.quantize.layers import Convolution, Input, Layer, Product
from tvmscript.transform.rewriter import Rewriter

_MOST_ROWS = 512


@dataclass
class Observed:
    """What an input was, leaving out infinities and NaNs: for a convolution its range, and for a
    product a uniform sample of its rows."""

    least: float = 0
    greatest: float = 0
    rows: np.ndarray | None = None
    _ranks: np.ndarray = field(default_factory=lambda: np.empty(0))

    def add_range(self, x: np.ndarray) -> None:
        is_finite = np.isfinite(x)
        self.least = float(x.min(initial=self.least, where=is_finite))
        self.greatest = float(x.max(initial=self.greatest, where=is_finite))

    def add_rows(self, x: np.ndarray, random: np.random.Generator) -> None:
        rows = x.reshape(-1, x.shape[-1])
        rows = rows[np.isfinite(rows).all(1)]
        ranks = np.concatenate([self._ranks, random.random(len(rows))])
        rows = rows if self.rows is None else np.concatenate([self.rows, rows])
        kept = ranks.argsort()[:_MOST_ROWS]
        self.rows, self._ranks = rows[kept], ranks[kept]

    @property
    def bounds(self) -> tuple[float, float] | None:
        """They include zero. None if nothing else was seen, which says nothing of other inputs."""
        return (self.least, self.greatest) if self.greatest - self.least > 1e-30 else None


class _Probing(Rewriter):
    """Binds each layer's input to a variable of its own, since only bindings can be observed."""

    def __init__(self, module: IRModule, layers: Mapping[str, Mapping[Var, Layer]]) -> None:
        super().__init__(module)
        self.layers = layers
        self.probes: dict[Var, Input] = {}

    def rewrite(self, value: Expr, var: Var) -> Expr:
        layer = self.layers[self.function_name].get(var)
        if isinstance(layer, Product | Convolution) and isinstance(value, Call):
            self.probes[self.emit(value.args[layer.input.role == "columns"])] = layer.input
        return value


def _entry(module: IRModule) -> str:
    names = [name for name, each in module.definitions.items() if isinstance(each, Function)]
    public = [name for name in names if "global_symbol" in module[name].attrs]
    if "main" not in names and len(public) != 1:
        message = "calibration calls the only public function, or else main, but there is neither"
        raise IRError("bad-calibration", message)
    return public[0] if len(public) == 1 else "main"


def calibrate(
    module: IRModule, layers: Mapping[str, Mapping[Var, Layer]], samples: Sequence[Sequence[object]]
) -> Mapping[Input, Observed]:
    """What each input was in the calls with `samples`, which may be nothing."""
    found: dict[Input, Observed] = defaultdict(Observed)
    probing, random = _Probing(module, layers), np.random.default_rng(0)

    def observe(binding: Binding, value: object) -> None:
        if source := probing.probes.get(binding.var):
            x = np.asarray(value, np.float32)
            if source.role == "image":
                found[source].add_range(x)
            else:
                is_transposed = source.role == "columns" and x.ndim > 1
                found[source].add_rows(x.swapaxes(-1, -2) if is_transposed else x, random)

    if samples:
        main = Interpreter(probing.run(), observe).function(_entry(module))
        for arguments in samples:
            main(*arguments)
    return found
