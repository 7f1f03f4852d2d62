"""Which operators programs have, and which of them passes are likely to look for together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from tvmscript.ops import DECLARED, Operator

OPERATORS = tuple(declared.name for declared in DECLARED.values() if declared.samples)

_VIEWS = "reshape flatten permute_dims expand_dims squeeze broadcast_to"
_ARITHMETIC = "add subtract multiply divide negative"
_REDUCTIONS = "sum max min mean prod argmax"
_PRODUCTS = "matmul nn.conv2d nn.conv1d"
# Operators, and those that rewrite rules often pair with them as their users.
_FOLLOWERS = (
    (_VIEWS, _VIEWS),
    ("reshape", "reshape permute_dims"),
    ("permute_dims", "permute_dims matmul matmul sum nn.softmax concat strided_slice"),
    ("expand_dims", "squeeze"),
    ("squeeze", "expand_dims"),
    ("broadcast_to", "add multiply sum collapse_sum_to"),
    ("concat stack", "split strided_slice concat take"),
    ("split strided_slice", "concat strided_slice"),
    ("nn.pad", "strided_slice nn.pad nn.conv2d nn.max_pool2d nn.avg_pool2d nn.conv1d"),
    ("tile repeat flip", "tile repeat flip strided_slice"),
    (_ARITHMETIC, _ARITHMETIC),
    ("add multiply", "add multiply matmul sum nn.relu"),
    (_PRODUCTS, "add multiply nn.relu nn.batch_norm permute_dims matmul"),
    (_REDUCTIONS, f"{_REDUCTIONS} expand_dims squeeze reshape"),
    ("clip nn.relu maximum minimum abs negative", "clip nn.relu maximum minimum abs negative"),
    ("exp nn.softmax", "log"),
    ("log", "exp"),
    ("sqrt square power", "sqrt square power"),
    ("astype", "astype"),
    ("quantize dequantize", "quantize dequantize"),
    ("less greater equal logical_not", "where logical_not"),
    ("zeros ones zeros_like ones_like full", _ARITHMETIC),
)
# Most passes are about a few operators. Drawn evenly among all, those would seldom meet.
_USUAL = {
    "permute_dims reshape strided_slice add multiply astype": 4,
    "nn.pad concat sum clip matmul": 3,
    "subtract divide split expand_dims squeeze broadcast_to max mean nn.relu nn.conv2d": 1.5,
    "negative maximum minimum flip tile repeat take where nn.softmax exp cumsum": 0.7,
}


class Repertoire:
    """Some operators. `weighted` has the usual ones more often, the more others there are."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self.by_name = {declared.name: declared for declared in operators}
        self.weighted = list(operators)
        for names, weight in _USUAL.items():
            copies = int(weight * len(operators) / 16)
            self.weighted += [each for each in self.among(names) for _ in range(copies)]

    def among(self, names: str) -> list[Operator]:
        return [self.by_name[name] for name in names.split() if name in self.by_name]

    def followers(self, declared: Operator) -> list[Operator]:
        """The operators that pair with `declared`; failing those, the rest of its family."""
        paired = [then for first, then in _FOLLOWERS if declared.name in first.split()]
        family = declared.rule.__module__
        return self.among(" ".join(paired)) or [
            each for each in self.by_name.values() if each.rule.__module__ == family
        ]


repertoire = cache(Repertoire)
