"""The standard layers. Their parameters have PyTorch's names and shapes."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.types import Dim
from tvmscript.nn import op
from tvmscript.nn.core import Module, ModuleList
from tvmscript.nn.effects import Effect, IOEffect, KVCache
from tvmscript.nn.functional import Ints
from tvmscript.nn.tensor import Parameter, Tensor, get_default_dtype

__all__ = [
    "Attention", "Conv1D", "Conv2D", "Conv3D", "ConvTranspose1D", "Effect", "Embedding", "GELU",
    "GroupNorm", "IOEffect", "Identity", "KVCache", "LayerNorm", "Linear", "Module", "ModuleList",
    "Parameter", "RMSNorm", "ReLU", "SiLU", "Tensor", "TimestepEmbedding", "Timesteps",
    "get_default_dtype",
]  # fmt: skip


class Identity(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.relu(x)


class SiLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.silu(x)


class GELU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.gelu(x)


class Linear(Module):
    """`x @ weight.T + bias`. With `out_dtype`, the sums and the bias have that dtype."""

    def __init__(
        self,
        in_features: Dim | str,
        out_features: Dim | str,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        out_dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features, self.out_dtype = in_features, out_features, out_dtype
        self.weight = Parameter((out_features, in_features), dtype)
        self.bias = Parameter((out_features,), out_dtype or dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        product = op.matmul(x, op.permute_dims(self.weight), self.out_dtype)
        return product if self.bias is None else product + self.bias

    def to(self, dtype: DTypeLike | None = None) -> None:
        self.weight.to(dtype=dtype)
        if self.bias is not None and self.out_dtype is None:
            self.bias.to(dtype=dtype)
        if dtype is not None and isinstance(getattr(self, "dtype", None), str):
            self.dtype = dtype


class Embedding(Module):
    """The rows of a table, for indices of any shape."""

    def __init__(self, num: Dim | str, dim: Dim | str, dtype: DTypeLike | None = None) -> None:
        self.num, self.dim = num, dim
        self.weight = Parameter((num, dim), dtype)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 1:
            return op.take(self.weight, x, axis=0)
        return op.take(self.weight, x.reshape(-1), axis=0).reshape(*x.shape, self.weight.shape[1])


class _Convolution(Module):
    """What the convolutions share. `_RANK` counts the axes of space."""

    _RANK, _IS_TRANSPOSED = 1, False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        window = [*kernel_size] if isinstance(kernel_size, Sequence) else [kernel_size] * self._RANK
        if any(type(count) is int and count % groups for count in (in_channels, out_channels)):
            channels = f"{in_channels} input and {out_channels} output channels"
            raise ValueError(f"{channels} do not divide into {groups} groups")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = kernel_size if self._RANK == 1 else window
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        whole, grouped = (out_channels, in_channels)[:: -1 if self._IS_TRANSPOSED else 1]
        self.weight = Parameter((whole, grouped // groups, *window), dtype)
        self.bias = Parameter((out_channels,), dtype) if bias else None


class Conv1D(_Convolution):
    def forward(self, x: Tensor) -> Tensor:
        window = self.stride, self.padding, self.dilation
        return op.conv1d(x, self.weight, self.bias, *window, self.groups)


class Conv2D(_Convolution):
    _RANK = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        data_layout: str = "NCHW",
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, dtype)
        self.data_layout = data_layout

    def forward(self, x: Tensor) -> Tensor:
        window = self.stride, self.padding, self.dilation
        return op.conv2d(x, self.weight, self.bias, *window, self.groups, self.data_layout)


class Conv3D(_Convolution):
    _RANK = 3

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        data_layout: str = "NCDHW",
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, dtype)
        self.data_layout = data_layout

    def forward(self, x: Tensor) -> Tensor:
        window = self.stride, self.padding, self.dilation
        return op.conv3d(x, self.weight, self.bias, *window, self.groups, self.data_layout)


class ConvTranspose1D(_Convolution):
    _IS_TRANSPOSED = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: Ints = 0,
        output_padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, dtype)
        self.output_padding = output_padding

    def forward(self, x: Tensor) -> Tensor:
        window = self.stride, self.padding, self.output_padding, self.dilation
        return op.conv1d_transpose(x, self.weight, self.bias, *window, self.groups)


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.elementwise_affine = elementwise_affine
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.weight = Parameter(shape, dtype) if elementwise_affine else None
        self.bias = Parameter(shape, dtype) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        return op.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        hidden_size: int,
        axes: Ints,
        epsilon: float = 1e-5,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.axes, self.epsilon = axes, epsilon
        self.weight = Parameter((hidden_size,), dtype)
        self.bias = Parameter((hidden_size,), dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        normalized = op.rms_norm(x, self.weight, self.axes, self.epsilon)
        return normalized if self.bias is None else normalized + self.bias


class GroupNorm(Module):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = Parameter((num_channels,), dtype) if affine else None
        self.bias = Parameter((num_channels,), dtype) if affine else None

    def forward(
        self, x: Tensor, channel_axis: int = 1, axes: Sequence[int] | None = None
    ) -> Tensor:
        affine = self.weight, self.bias
        return op.group_norm(x, self.num_groups, *affine, self.eps, channel_axis, axes)


# The layers of diffusion models.


def _activation(name: str) -> Module:
    layers = {"silu": SiLU, "relu": ReLU, "gelu": GELU}
    if name not in layers:
        raise ValueError(f"an activation is one of {', '.join(layers)}, not {name!r}")
    return layers[name]()


class Timesteps(Module):
    """See `op.get_timestep_embedding`."""

    def __init__(
        self, num_channels: int, flip_sin_to_cos: bool = False, downscale_freq_shift: float = 1
    ) -> None:
        self.num_channels, self.flip_sin_to_cos = num_channels, flip_sin_to_cos
        self.downscale_freq_shift = downscale_freq_shift

    def forward(self, x: Tensor) -> Tensor:
        options = self.num_channels, self.flip_sin_to_cos, self.downscale_freq_shift
        return op.get_timestep_embedding(x, *options)


class TimestepEmbedding(Module):
    """Two linear layers over embedded time steps, to which a condition may first be added."""

    def __init__(
        self,
        in_channels: int,
        time_embed_dim: int,
        act_fn: str = "silu",
        out_dim: int | None = None,
        post_act_fn: str | None = None,
        cond_proj_dim: int | None = None,
    ) -> None:
        self.linear_1 = Linear(in_channels, time_embed_dim)
        self.cond_proj = Linear(cond_proj_dim, in_channels, bias=False) if cond_proj_dim else None
        self.act = _activation(act_fn)
        self.linear_2 = Linear(time_embed_dim, out_dim or time_embed_dim)
        self.post_act = _activation(post_act_fn) if post_act_fn else None

    def forward(self, sample: Tensor, condition: Tensor | None = None) -> Tensor:
        if condition is not None:
            if self.cond_proj is None:
                raise ValueError("a TimestepEmbedding needs a cond_proj_dim to take a condition")
            sample += self.cond_proj(condition)
        result = self.linear_2(self.act(self.linear_1(sample)))
        return result if self.post_act is None else self.post_act(result)


class Attention(Module):
    """Attention of several heads, over its own input or over `encoder_hidden_states`."""

    def __init__(
        self,
        query_dim: int,
        cross_attention_dim: int | None = None,
        heads: int = 8,
        dim_head: int = 64,
        bias: bool = False,
        norm_num_groups: int | None = None,
        out_bias: bool = True,
        scale_qk: bool = True,
    ) -> None:
        self.query_dim, self.cross_attention_dim = query_dim, cross_attention_dim or query_dim
        self.heads, self.dim_head, self.inner_dim = heads, dim_head, heads * dim_head
        self.bias, self.out_bias, self.norm_num_groups = bias, out_bias, norm_num_groups
        self.scale_qk, self.scale = scale_qk, dim_head**-0.5 if scale_qk else 1.0
        self.to_q = Linear(query_dim, self.inner_dim, bias)
        self.to_k = Linear(self.cross_attention_dim, self.inner_dim, bias)
        self.to_v = Linear(self.cross_attention_dim, self.inner_dim, bias)
        self.group_norm = GroupNorm(norm_num_groups, query_dim) if norm_num_groups else None
        self.to_out = ModuleList([Linear(self.inner_dim, query_dim, out_bias)])

    def forward(
        self,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        **cross_attention_kwargs: object,
    ) -> Tensor:
        if self.group_norm is not None:
            hidden_states = self.group_norm(hidden_states, channel_axis=2, axes=[1])
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        projected = self.to_q(hidden_states), self.to_k(context), self.to_v(context)
        query, key, value = (x.reshape(*x.shape[:2], self.heads, self.dim_head) for x in projected)
        scale = None if self.scale_qk else self.scale
        mixed = op.scaled_dot_product_attention(query, key, value, attention_mask, scale=scale)
        return self.to_out(mixed.reshape(*query.shape[:2], self.inner_dim))
