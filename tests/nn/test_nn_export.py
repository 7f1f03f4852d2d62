"""The IR that modules export, and the tree of their parts."""

import numpy as np
import pytest

import tvmscript
from tvmscript import ir, relax, tirx
from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend import nn
from tvmscript.relax.frontend.nn import op, spec
from tvmscript.relax.frontend.nn.llm.kv_cache import PagedKVCache, TIRPagedKVCache

X = spec.Tensor(["n", 4], "float32")


def exported(module, debug=False, modes=(), **arguments):
    modes = dict(zip(("param_mode", "effect_mode"), modes))
    return module.export_tvm({"forward": {**arguments, "$": modes}}, debug)[0]


def computing(forward):
    return type("Model", (nn.Module,), {"forward": staticmethod(forward)})()


def assert_is(function, text):
    expected = tvmscript.script.from_source(text)
    ir.assert_structural_equal(function, expected)


class Cached(nn.Module):
    def __init__(self):
        self.scale = nn.Parameter([4])
        self.cache = nn.KVCache(2, [4])

    def forward(self, x, total):
        self.cache.append(x * self.scale)
        return self.cache.view(total)


def test_a_linear_layer():
    mod, params = nn.Linear(4, "m").export_tvm({"forward": {"x": X}})
    assert [name for name, _ in params] == ["weight", "bias"]
    assert_is(
        mod["forward"],
        """
@R.function
def forward(x: R.Tensor(("n", 4), "float32"), w: R.Tensor(("m", 4), "float32"),
            b: R.Tensor(("m",), "float32")):
    R.func_attr({"num_input": 1})
    with R.dataflow():
        y = R.add(R.matmul(x, R.permute_dims(w)), b)
        gv = y
        R.output(gv)
    return gv
""",
    )


def test_packed_effects_and_parameters():
    mod = exported(Cached(), modes=("packed", "packed"), x=X, total=int)
    assert_is(
        mod["forward"],
        """
@R.function
def forward(x: R.Tensor(("n", 4), "float32"), total: R.Shape(["t"]), effects: R.Tuple(R.Any),
            params: R.Tuple(R.Tensor((4,), "float32"))):
    t = T.int64()
    R.func_attr({"num_input": 3})
    with R.dataflow():
        cache = effects[0]
        scale = params[0]
        longer = R.call_inplace_packed("vm.builtin.attention_kv_cache_append", cache, x * scale,
                                       inplace_indices=[0], ty_args=R.Any)
        rows = R.call_pure_packed("vm.builtin.attention_kv_cache_view", longer, R.shape([t, 4]),
                                  ty_args=R.Tensor((t, 4), "float32"))
        gv = rows, (longer,)
        R.output(gv)
    return gv
""",
    )


def test_the_order_of_a_functions_parameters():
    mod = exported(Cached(), debug=True, total=int, x=X)
    assert [p.name for p in mod["forward"].params] == ["x", "total", "_io", "cache", "scale"]
    assert mod["forward"].attrs["num_input"] == 4
    assert len(mod["_initialize_effect"].ret_ty.fields) == 2


def test_what_a_mode_leaves_out_cannot_be_used():
    model = Cached()
    with pytest.raises(IRError, match="scale is neither a parameter"):
        exported(model, modes=["none"], x=X, total=int)
    with pytest.raises(IRError, match="effect_mode"):
        exported(Cached(), modes=["plain", "none"], x=X, total=int)
    assert relax.BlockBuilder.current() is None
    model.scale.data = np.ones(4, "float32")
    assert len(exported(model, modes=["none"], x=X, total=int)["forward"].params) == 3


def test_a_spec_may_skip_an_optional_argument():
    model = computing(lambda x, scale=None, shift=None: x + shift)
    assert "R.add(x, shift)" in exported(model, x=X, shift=X).script()


@pytest.mark.parametrize(
    ("raw", "error", "message"),
    [
        ({"forwards": {"x": X}}, AttributeError, "forward"),
        ({"forward": {"y": X}}, TypeError, "does not describe its argument x"),
        ({"forward": {"x": (1, 4)}}, TypeError, "the spec of x_0"),
        ({"forward": {"x": X, "$": {"param_mode": "flat"}}}, ValueError, "plain, packed, none"),
        ({"forward": {"x": X, "$": {"params_mode": "none"}}}, ValueError, "param_mode"),
    ],
)
def test_bad_specs(raw, error, message):
    with pytest.raises(error, match=message):
        nn.ReLU().export_tvm(raw)


def test_misuse_is_explained():
    with pytest.raises(IRError, match="export_tvm"):
        nn.Parameter([2]) + 1
    layers = [nn.Linear(4, 4)]
    with pytest.raises(IRError, match="not a plain list"):
        exported(computing(lambda x: layers[0](x)), x=X)
    with pytest.raises(IRError, match="5"):
        exported(nn.LayerNorm(5, elementwise_affine=False), x=X)
    with pytest.raises(TypeError, match="must return tensors"):
        exported(computing(lambda x: None), x=X)
    with pytest.raises(IRError, match=r"1\.5 is not a value of int32"):
        exported(computing(lambda x: x.astype("int32") + 1.5), x=X)
    with pytest.raises(RuntimeError, match="debug=True"):
        exported(computing(lambda x: op.print_(x)), x=X)
    with pytest.raises(NotImplementedError, match=r"nn\.KVCache"):
        TIRPagedKVCache(attn_kind="mha")


def test_a_convolution_may_have_symbolic_channels():
    layer = nn.Conv2D(tirx.Var("c", "int64"), 6, 3, groups=2)
    mod = exported(nn.ModuleList([layer]), x=spec.Tensor([1, layer.in_channels, 5, 5], "float32"))
    assert mod["forward"].ret_ty.dims == (1, 6, 3, 3)


def test_a_variable_joins_an_input_to_a_parameter():
    size = tirx.Var("size", "int64")
    model = nn.RMSNorm(size, -1)
    x, weight, _ = exported(model, x=spec.Tensor([2, size], "float32"))["forward"].params
    assert x.ty.dims[1] is weight.ty.dims[0]


def test_a_kernel_gives_way_to_a_method_of_its_name():
    class Model(nn.Module):
        def first(self, x):
            return op.tensor_expr_op(lambda x: x + 1.0, "second", [x])

        def second(self, x):
            return x

    mod, _ = Model().export_tvm({"first": {"x": X}, "second": {"x": X}})
    assert isinstance(mod["second"], relax.Function)
    assert len(mod.functions) == 3


def test_a_paged_cache_is_called_with_one_axis_of_tokens():
    model = computing(lambda cache, qkv: cache.attention_with_fused_qkv(3, qkv, 2, 0.5))
    qkv = spec.Tensor([2, 5, 4, 8], "float16")
    function = exported(model, cache=spec.Object(PagedKVCache), qkv=qkv)["forward"]
    assert 'out_ty=R.Tensor((10, 2, 8), dtype="float16")' in function.script()
    assert function.ret_ty.dims == (2, 5, 2, 8)


class ScaledBy(nn.Module):
    define_subroutine = True

    def __init__(self, factor):
        self.factor, self.shift = factor, nn.Parameter([])

    def forward(self, x, extra=0):
        return x * self.factor + self.shift + extra, x


def test_only_equal_subroutines_are_shared():
    class Model(nn.Module):
        def __init__(self):
            self.layers = nn.ModuleList(map(ScaledBy, (2, 2, 3)))

        def forward(self, x):
            x = x.reshape(-1)  # Of the length `n * 4`, from which a subroutine cannot tell `n`.
            for layer in self.layers:
                x, _ = layer(x)
            return self.layers[0](x, extra=0.5)[0]

    mod = exported(Model(), x=X)
    assert sorted(mod.definitions) == ["forward", "scaled_by", "scaled_by1", "scaled_by2"]
    shifts = [np.array(value, "float32") for value in (1, 2, 3)]
    result = tvmscript.compile(mod, "numpy")["forward"](np.ones((2, 4), "float32"), *shifts)
    assert result.numpy().tolist() == [(((1 * 2 + 1) * 2 + 2) * 3 + 3) * 2 + 1.5] * 8


class Tree(nn.Module):
    def __init__(self):
        self.dtype = "float32"
        self.blocks = nn.ModuleList([nn.ModuleDict({"fc": nn.Linear(2, 2, out_dtype="float32")})])
        self.gains = nn.ParameterList([nn.Parameter([1])])
        self.named = nn.ParameterDict({"bias": nn.Parameter(["k"])})
        self.caches = nn.ModuleList([nn.KVCache(1, [1])])


NAMES = ["blocks.0.fc.weight", "blocks.0.fc.bias", "gains.0", "named.bias"]


def test_containers():
    tree = Tree()
    assert list(tree.state_dict(prefix="a.")) == [f"a.{name}" for name in NAMES]
    tree.gains.append(tree.named.pop("bias"))
    assert list(tree.state_dict())[2:] == ["gains.0", "gains.1"]
    assert len({tree.named, nn.ParameterDict()}) == 2
    with pytest.raises(TypeError, match="not int"):
        tree.gains[0] = 1
    with pytest.raises(TypeError, match="keys must be strings"):
        tree.named[0] = nn.Parameter([1])


def test_to_converts_all_but_a_bias_of_the_output_dtype():
    tree = Tree()
    tree.gains[0].data = np.array([1.5], "float32")
    tree.to("float16")
    assert [p.dtype for p in tree.parameters()] == ["float16", "float32", "float16", "float16"]
    assert tree.dtype == tree.caches[0].dtype == tree.gains[0].data.dtype == "float16"
    assert tree.gains[0].data.numpy() == 1.5


def test_a_state_is_loaded_whole_or_not_at_all():
    tree, shapes = Tree(), [(2, 2), (2,), (1,), (7,)]
    state = {name: np.ones(shape, "float32") for name, shape in zip(NAMES, shapes)}
    with pytest.raises(ValueError, match=r"named\.bias is a Tensor\(\[k\]"):
        tree.load_state_dict(state | {"named.bias": np.ones(7)})
    with pytest.raises(KeyError, match="other"):
        tree.load_state_dict(state | {"other": None})
    assert all(parameter.data is None for parameter in tree.parameters())
    assert tree.load_state_dict({"other": None}, strict=False) == (NAMES, ["other"])
    tree.load_state_dict(state)
    (twin := Tree()).load_state_dict(tree.state_dict())
    assert twin.named["bias"].data.shape == (7,)


def test_a_mutator_replaces_parts_by_their_paths():
    class Shrinking(nn.Mutator):
        def visit_module(self, name, node):
            seen.append(name)
            return nn.Linear(2, 1, bias=False)

        def visit_param(self, name, node):
            seen.append(name)
            return nn.Parameter([5])

        def visit_effect(self, name, node):
            seen.append(name)
            return node

    seen = []
    tree = Shrinking().visit("m", Tree())
    assert seen == ["m.blocks.0.fc", "m.gains.0", "m.named.bias", "m.caches.0"]
    assert [parameter.shape for parameter in tree.parameters()] == [[1, 2], [5], [5]]


def test_constants_are_narrowed_where_nothing_overflows():
    dtypes = [nn.Tensor.from_const(data).dtype for data in (np.ones(2), [1], [1 << 40])]
    assert dtypes == ["float32", "int32", "int64"]


def test_tvms_paths():
    from tvmscript.relax.frontend.nn.core import Tensor
    from tvmscript.relax.frontend.nn.extern import SourceModule
    from tvmscript.relax.frontend.nn.llm import tree_attn
    from tvmscript.relax.frontend.nn.modules import KVCache

    assert (Tensor, SourceModule, KVCache) == (nn.Tensor, nn.SourceModule, nn.KVCache)
    assert nn.extern is op.extern
    with pytest.raises(NotImplementedError, match=r"nn\.KVCache"):
        tree_attn.tree_attn_cpu()
