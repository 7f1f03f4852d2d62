"""Sums of products in Einstein's notation."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters
from typing import Any, NamedTuple

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.relax import Tuple
from tvmscript.ir.types import MAX_RANK, Dim, Dims, TensorType
from tvmscript.ops.declaration import Partials, R, operator
from tvmscript.ops.parameters import Tensors, as_int
from tvmscript.ops.rules import tensor_of
from tvmscript.ops.samples import case, f16, f32, i32
from tvmscript.ops.sums import summable
from tvmscript.te.tensor import Index

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?"

# A letter, or for an axis that an ellipsis stands for, its position from the ellipsis's end.
Label = str | int


class _Equation(NamedTuple):
    inputs: list[list[Label]]
    output: list[Label]


def _refusal(problem: str, subscripts: str) -> IRError:
    return IRError("bad-attribute", f"the subscripts {subscripts!r} {problem}", None, "subscripts")


def _terms(subscripts: str, count: int) -> tuple[list[str], str]:
    """The text for each of `count` operands, and for the result."""
    parts = re.fullmatch(_EQUATION, subscripts.replace(" ", ""))
    if parts is None:
        raise _refusal('are not of the form "ij,...jk->...ik"', subscripts)
    terms, uses = parts[1].split(","), Counter(filter(str.isalpha, parts[1]))
    if len(terms) != count:
        raise _refusal(f"are for {len(terms)} operands, but {count} are given", subscripts)
    if parts[2] is None:
        return terms, "..." + "".join(sorted(letter for letter in uses if uses[letter] == 1))
    for letter in filter(str.isalpha, parts[2]):
        if letter not in uses or parts[2].count(letter) > 1:
            problem = "twice" if letter in uses else "for the result but for no operand"
            raise _refusal(f"name {letter} {problem}", subscripts)
    return terms, parts[2]


def _labels(term: str, hidden: int) -> list[Label]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(-hidden, 0) if ellipsis else ()), *after]


def _equation(subscripts: str, ranks: Sequence[int]) -> _Equation:
    terms, result = _terms(subscripts, len(ranks))
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    inputs = list(map(_labels, terms, hidden))
    for term, labels, rank in zip(terms, inputs, ranks):
        if len(labels) != rank:
            raise _refusal(f"have {term!r} for an operand of {rank} dimensions", subscripts)
    return _Equation(inputs, _labels(result, max(hidden)))


def _joined(label: Label, a: Dim, b: Dim) -> Dim:
    """The size of a label that two axes have, chosen as TVM does."""
    if arith.equal(a, 1) or arith.equal(b, 1) or arith.equal(a, b):
        return b if arith.equal(a, 1) else a
    if (type(a) is int) == (type(b) is int):
        return te.maximum(a, b)
    constant, symbolic = (a, b) if type(a) is int else (b, a)
    return symbolic if isinstance(label, str) else constant


def _sizes(equation: _Equation, shapes: Sequence[Dims]) -> dict[Label, Dim]:
    axes = [pair for labels, dims in zip(equation.inputs, shapes) for pair in zip(labels, dims)]
    sizes: dict[Label, Dim] = {}
    for label, dim in axes:
        sizes[label] = _joined(label, sizes.get(label, 1), dim)
    for label, dim in axes:
        message = "the axes that {} stands for cannot have both the sizes {} and {}"
        name = label if isinstance(label, str) else "..."
        arith.require((dim == sizes[label]) | (dim == 1), message, name, dim, sizes[label])
    return sizes


@operator(
    "einsum",
    samples=[
        case((f32("n", 1, 3), f32(2, 3, 4), f32(4)), "...j,...jk,k"),
        case((i32("n", "n", 2),), "iij->ji"),
        case((f16(2, "n"), f16(1, "n")), "ij, ij ->"),
    ],
)
def einsum(operands: Tensors, *, subscripts: str) -> TensorType:
    """The product of `operands`, summed over the `subscripts` that the result lacks."""
    if len(operands) > MAX_RANK:
        raise IRError("limit", f"it takes at most {MAX_RANK:,} operands", argument="operands")
    _terms(subscripts, len(operands))
    dtypes = dict.fromkeys(operand.dtype for operand in operands)
    if len(dtypes) > 1:
        message = f"the operands must have one dtype, not {' and '.join(map(str, dtypes))}"
        raise IRError("dtype-mismatch", message, "convert them with R.astype", "operands")
    ranks = [each.ndim for each in operands]
    shapes = [each.dims for each in operands if each.dims is not None]
    if -1 in ranks:
        return tensor_of(None, operands[0].dtype)
    equation = _equation(subscripts, ranks)
    if len(shapes) < len(operands):
        return tensor_of(None, operands[0].dtype, len(equation.output))
    sizes = _sizes(equation, shapes)
    return tensor_of([sizes[label] for label in equation.output], operands[0].dtype)


@einsum.reference
def _(operands: Sequence[np.ndarray], *, subscripts: str) -> np.ndarray:
    equation = _equation(subscripts, [operand.ndim for operand in operands])
    dims = _sizes(equation, [operand.shape for operand in operands])
    sizes = {label: as_int(dim) for label, dim in dims.items()}
    number = list(sizes).index
    terms = math.prod(size for label, size in sizes.items() if label not in equation.output)
    arguments: list[Any] = []
    for operand, labels in zip(operands, equation.inputs):
        stretched = np.broadcast_to(summable(operand, terms), [sizes[label] for label in labels])
        arguments += [stretched, list(map(number, labels))]
    result = np.einsum(*arguments, list(map(number, equation.output)), optimize=True)
    return np.asarray(result).astype(operands[0].dtype, copy=False)


def _contracted(
    factors: Sequence[tuple[te.Tensor, list[Label]]], kept: list[Label], sizes: dict[Label, Dim]
) -> te.Tensor:
    """The product of one or two tensors, summed over their labels that are not `kept`."""
    summed = {
        label: te.reduce_axis(sizes[label], label if isinstance(label, str) else "k")
        for _, labels in factors
        for label in labels
        if label not in kept
    }

    def element(*indices: Expr) -> Expr:
        at: dict[Label, Index] = {**dict(zip(kept, indices)), **summed}
        values = []
        for tensor, labels in factors:
            full: Dims = tuple(sizes[label] for label in labels)
            values.append(tensor[te.broadcast_indices(tensor.shape, full, [at[x] for x in labels])])
        return te.sum(values[0] * values[1] if values[1:] else values[0], list(summed.values()))

    return te.compute([sizes[label] for label in kept], element, "einsum")


@einsum.lowering
def _(_: TensorType, operands: Sequence[te.Tensor], *, subscripts: str) -> te.Tensor:
    """Contracts two operands at a time. One loop nest would cost the product of all sizes."""
    equation = _equation(subscripts, [operand.ndim for operand in operands])
    sizes = _sizes(equation, [operand.shape for operand in operands])
    current, *waiting = zip(operands, equation.inputs)
    while len(waiting) > 1:
        shared = [len({*labels} & {*current[1]}) for _, labels in waiting]
        other = waiting.pop(shared.index(max(shared)))
        needed = set(equation.output).union(*(labels for _, labels in waiting))
        kept = [label for label in dict.fromkeys(current[1] + other[1]) if label in needed]
        current = _contracted([current, other], kept, sizes), kept
    return _contracted([current, *waiting], equation.output, sizes)


@einsum.gradient
def _(grad: Expr, _: Expr, operands: Expr, *, subscripts: str) -> Partials:
    tensors = list(operands)
    equation = _equation(subscripts, [each.ndim for each in tensors])
    sizes = _sizes(equation, [each.shape for each in tensors])
    letters = dict(zip(sizes, ascii_letters))

    def partial(at: int) -> Expr:
        """The gradient contracted with the other operands, and with what they leave out."""
        factors = [(grad, equation.output), *zip(tensors, equation.inputs)]
        own, labels = factors.pop(at + 1)
        terms = [(each, "".join(map(letters.__getitem__, its))) for each, its in factors]
        unused, result = iter(ascii_letters[len(sizes) :]), ""
        for label in labels:
            letter, size = letters[label], sizes[label]
            if letter in result:  # The operand was read on a diagonal.
                letter = next(unused)
                terms.append((R.eye(size, dtype=grad.dtype), letters[label] + letter))
            elif not any(
                other == label and arith.equal(dim, size)
                for each, its in factors
                for other, dim in zip(its, each.shape)
            ):
                terms.append((R.ones((size,), grad.dtype), letter))
            result += letter
        given, inputs = zip(*terms)
        return calculus.summed_to(einsum(given, f"{','.join(inputs)}->{result}"), own)

    return Tuple(map(partial, range(len(tensors))))
