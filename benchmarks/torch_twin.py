"""A Relax function of fixed shapes as PyTorch code, operator for operator."""

import torch
from torch.nn import functional

import tvmscript
from tvmscript import relax
from tvmscript.ir.types import ShapeExpr


def _slice(x, axes, begins, ends, steps=None, **_):
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, begins, ends, steps or [1] * len(axes)):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _gather_nd(x, indices, batch_dims):
    assert batch_dims == 0
    return x[indices.unbind(-1)]


def _take(x, indices, axis, **_):
    if axis == 0 and x.ndim == 2:
        return functional.embedding(indices, x)
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def _convolve(x, weight, strides, padding, dilation, groups, **_):
    assert padding[:2] == padding[2:]
    return functional.conv2d(x, weight, None, strides, padding[:2], dilation, groups)


def _pool(x, pool_size, strides, padding, dilation, ceil_mode, **_):
    return functional.max_pool2d(x, pool_size, strides, padding[:2], dilation, ceil_mode)


def _batch_norm(x, gamma, beta, mean, variance, epsilon, **_):
    return (functional.batch_norm(x, mean, variance, gamma, beta, eps=epsilon),)


def _attention(*operands, **_):
    heads = (each.transpose(1, 2) for each in operands)
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2)


def _expand(x, axis):
    for each in sorted(at % (x.ndim + len(axis)) for at in axis):
        x = x.unsqueeze(each)
    return x


OPERATORS = {
    **{
        name: getattr(torch, name)
        for name in "add subtract multiply divide less logical_and where clip negative sigmoid "  # noqa: SIM905
        "sqrt tanh exp reshape broadcast_to".split()
    },
    "power": torch.pow,
    "matmul": lambda a, b, **_: a @ b,
    "astype": lambda x, dtype: x.to(getattr(torch, str(dtype))),
    "sum": lambda x, axis, keepdims: x.sum(axis, keepdims),
    "mean": lambda x, axis, keepdims: x.mean(axis, keepdims),
    "permute_dims": lambda x, axes: x.permute(axes or tuple(reversed(range(x.ndim)))),
    "concat": lambda parts, axis: torch.cat(parts, axis),
    "split": lambda x, indices_or_sections, axis: x.tensor_split(indices_or_sections, axis),
    "expand_dims": _expand,
    "strided_slice": _slice,
    "take": _take,
    "gather_nd": _gather_nd,
    "nn.relu": functional.relu,
    "nn.gelu": functional.gelu,
    "nn.softmax": lambda x, axis: x.softmax(axis),
    "nn.layer_norm": lambda x, w, b, epsilon, **_: functional.layer_norm(x, w.shape, w, b, epsilon),
    "nn.conv2d": _convolve,
    "nn.max_pool2d": _pool,
    "nn.batch_norm": _batch_norm,
    "nn.attention": _attention,
}


def twin(module, device):
    """What depends only on weights is computed here, once, as it is for tvmscript."""
    passes = relax.transform
    function = passes.DeadCodeElimination()(passes.FoldConstant()(module))["main"]
    names = {param: f"x{at}" for at, param in enumerate(function.params)}
    scope, lines = {}, [f"def run({', '.join(names.values())}):"]

    def known(value):
        scope[name := f"k{len(scope)}"] = value
        return name

    def text(expr):
        if isinstance(expr, relax.Constant):
            return known(torch.from_numpy(expr.value.numpy().copy()).to(device))
        if isinstance(expr, relax.Tuple | ShapeExpr):
            fields = expr.fields if isinstance(expr, relax.Tuple) else expr.values
            return f"({''.join(f'{text(field)}, ' for field in fields)})"
        if isinstance(expr, relax.TupleGetItem):
            return f"{text(expr.tuple_value)}[{expr.index}]"
        if isinstance(expr, relax.Call):
            options = (
                f"{key}={(str(value) if isinstance(value, tvmscript.DataType) else value)!r}"
                for key, value in expr.attrs.items()
            )
            operator = known(OPERATORS[expr.op.name.removeprefix("relax.")])
            return f"{operator}({', '.join([*map(text, expr.args), *options])})"
        return names.get(expr) if isinstance(expr, relax.Var) else known(expr.value)

    for binding in function.body.bindings():
        names[binding.var] = f"x{len(names)}"
        lines.append(f"    {names[binding.var]} = {text(binding.value)}")
    # Straight-line code costs eager PyTorch no more Python than a model written by hand does.
    exec("\n".join([*lines, f"    return {text(function.body.body)}"]), scope)
    return scope["run"]
