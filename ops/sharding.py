"""How distributed tensors pass through ordinary operators.

An axis of the result is sharded like the operand's axis that it corresponds to. Where a sharded
axis disappears, as in a sum over it, the result is replicated along that axis of the mesh.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from tvmscript import arith
from tvmscript.ir.core import Type, Var
from tvmscript.ir.distributed import DTensorType, Placement, PlacementSpec
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Attrs
from tvmscript.ir.relax import Call
from tvmscript.ir.types import Dims, TensorType

# (operand, its axis, the axis of the result that follows it)
Links: TypeAlias = Iterator[tuple[int, int, int]]
Rule: TypeAlias = Callable[[Sequence[Dims], Dims, Attrs], Links]


def _broadcast(operands: Sequence[Dims], result: Dims, _: Attrs | None = None) -> Links:
    for position, dims in enumerate(operands):
        for axis in range(len(dims)):
            follower = axis + len(result) - len(dims)
            if arith.equal(dims[axis], result[follower]):
                yield position, axis, follower


def _reduction(operands: Sequence[Dims], result: Dims, attrs: Attrs) -> Links:
    rank = len(operands[0])
    reduced = range(rank) if attrs.axis is None else [axis % rank for axis in attrs.axis]
    for follower, axis in enumerate(axis for axis in range(rank) if axis not in reduced):
        yield 0, axis, axis if attrs.keepdims else follower


def _softmax(_: Sequence[Dims], result: Dims, attrs: Attrs) -> Links:
    return ((0, axis, axis) for axis in range(len(result)) if axis != attrs.axis % len(result))


def _permutation(_: Sequence[Dims], result: Dims, attrs: Attrs) -> Links:
    order = reversed(range(len(result))) if attrs.axes is None else attrs.axes
    return ((0, axis % len(result), follower) for follower, axis in enumerate(order))


def _product(operands: Sequence[Dims], result: Dims, _: Attrs) -> Links:
    left, right = operands
    batch = len(result) - (len(left) > 1) - (len(right) > 1)
    # As in TVM, a batch axis that only one operand has is not followed.
    first_shared = batch - min(len(left[:-2]), len(right[:-2]))
    links = _broadcast([left[:-2], right[:-2]], result[:batch])
    yield from (link for link in links if link[2] >= first_shared)
    if len(left) > 1:
        yield 0, len(left) - 2, batch
    if len(right) > 1:
        yield 1, len(right) - 1, len(result) - 1


def _reshape(operands: Sequence[Dims], result: Dims, _: Attrs) -> Links:
    """Two axes are linked if as many elements lie from each on. As in TVM, a first axis is not."""
    followers = list(range(1, len(result)))
    for axis in reversed(range(1, len(operands[0]))):
        size = arith.product(operands[0][axis:])
        same = [other for other in followers if arith.equal(size, arith.product(result[other:]))]
        if same:
            yield 0, axis, same[-1]
            del followers[same[-1] - 1 :]


_UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp floor isfinite isinf
    isnan log logical_not negative round rsqrt sigmoid sign sin sinh sqrt square tan tanh nn.gelu
    nn.gelu_tanh nn.relu nn.silu builtin.stop_lift_params
""".split()  # noqa: SIM905
BINARY = """
    add subtract multiply divide floor_divide mod floor_mod power maximum minimum atan2 log_add_exp
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor left_shift right_shift
""".split()  # noqa: SIM905
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_UNARY + BINARY, _broadcast),
    **dict.fromkeys(("sum", "prod", "max", "min", "mean", "std", "variance"), _reduction),
    "nn.softmax": _softmax,
    "permute_dims": _permutation,
    "matmul": _product,
    "reshape": _reshape,
    "ccl.allreduce": lambda *_: iter(()),
}


def _placement(operands: Sequence[DTensorType], links: Links, mesh_rank: int) -> Placement:
    """As in TVM, the last wins where a mesh axis would split two axes, or two would split one."""
    splits = [
        {
            axis % ty.tensor_ty.ndim: along
            for along, axis in enumerate(ty.placement.axes)
            if axis is not None
        }
        for ty in operands
    ]
    splitter: dict[int, int] = {}
    for position, axis, follower in links:
        along = splits[position].get(axis)
        if along is not None and splitter.setdefault(follower, along) != along:
            message = f"the operands split axis {follower} of the result along two axes of the mesh"
            raise IRError("bad-placement", message, "move one with R.dist.redistribute")
    axes = {along: follower for follower, along in sorted(splitter.items())}
    return Placement(tuple(PlacementSpec(axes.get(along)) for along in range(mesh_rank)))


def infer_sharded(name: str, call: Call, apply_rule: Callable[[Call], Type]) -> DTensorType:
    """The type of a call that has a distributed operand."""
    rule = _RULES.get(name)
    if rule is None:
        hint = "call a kernel with R.dist.call_tir"
        raise IRError("argument-type", "this operator takes no distributed tensors", hint)
    sharded = [arg.ty for arg in call.args if isinstance(arg.ty, DTensorType)]
    if any(isinstance(arg.ty, TensorType) for arg in call.args):
        hint = "make a constant with R.dist.const"
        raise IRError("argument-type", "if one tensor is distributed, all must be", hint)
    mesh = sharded[0].device_mesh
    if not all(structural_equal(mesh, ty.device_mesh) for ty in sharded):
        hint = "move one with R.dist.redistribute"
        raise IRError("device-mismatch", "the operands are on different meshes", hint)
    wholes = [Var("", a.ty.tensor_ty) if isinstance(a.ty, DTensorType) else a for a in call.args]
    result = apply_rule(call.replace(args=wholes))
    shapes = [ty.dims for ty in sharded if ty.dims is not None]
    if not isinstance(result, TensorType) or result.dims is None or len(shapes) < len(sharded):
        raise IRError("unknown-shape", "the shapes of distributed tensors must be known")
    links = rule(shapes, result.dims, call.attrs)
    return DTensorType(result, mesh, _placement(sharded, links, len(mesh.shape)))
