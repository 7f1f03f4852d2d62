"""The passes over graphs, and the code that comes of them, as golden files.

`pytest --update-golden` rewrites them; read the difference before you commit it.
"""

import dataclasses
import platform

import pytest
from kernel_cases import CASES, Case, attention, weight
from narrow_cases import rounded
from results import assert_targets_agree

import tvmscript
from tvmscript import tools
from tvmscript.backend import lowered
from tvmscript.backend.c.program import Program
from tvmscript.backend.cpu import bands, slabs
from tvmscript.backend.graph import ties
from tvmscript.backend.graph.printer import graph_text
from tvmscript.script import relax as R
from tvmscript.tools.stages import stages

CPU, GPU = "c -mcpu=x86-64-v3", "cuda -arch=sm_80"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")


def everything(x, q, image):
    """Something for each pass to do."""
    x, q = (R.astype(R.astype(each, "float16"), "float32") for each in (x, q))
    y = R.nn.conv2d(x, weight(16, 4, 1, 1) * R.const(2.0))
    y = R.nn.conv2d(R.nn.relu(y), weight(16, 1, 3, 3), padding=1, groups=16)
    y = R.nn.conv2d(R.nn.group_norm(y, weight(16), weight(16), 4, 1, [2, 3]), weight(8, 16, 1, 1))
    pieces = [R.nn.conv2d(y, weight(width, 8, 1, 1)) for width in (128, 96, 32)]
    wide = [R.concat(pieces[:count], 1) for count in (2, 3)]
    y = [R.nn.conv2d(z, weight(8, z.shape[1], 3, 3), padding=4, dilation=4) for z in wide]
    y = R.nn.avg_pool2d(y[0], 2, 2) + R.nn.avg_pool2d(y[1], 2, 2)
    y = R.nn.conv2d_transpose(y, weight(8, 4, 2, 2))
    lone = R.nn.conv2d(image, weight(8, 4, 1, 1))
    means = R.mean(rounded(rounded(R.nn.conv2d(image, weight(32, 4, 3, 3)))), [2, 3])
    table = weight(12, 8)
    tied = R.take(table, R.argmax(q, 2), 0) @ R.const(table.data.numpy().T)
    planes = R.nn.conv2d(R.reshape(image, (4, 16, 16, 16)), weight(16, 1, 3, 3), groups=16)
    return y, R.reshape(attention(q, q, q), (-1,)), lone, means, tied, R.tanh(R.nn.softplus(planes))


def graphs_of(target):
    seen = {}
    shapes = (1, 4, 6, 6), (2, 20, 8), (1, 4, 64, 64)
    function = Case(everything, *shapes).function()
    lowered(function, target, observe=lambda name, graph: seen.update({name: graph}))
    return seen


@pytest.mark.parametrize("target", [pytest.param(CPU, marks=on_x86), GPU])
def test_each_pass_does_its_part(target, golden, monkeypatch):
    for module in (bands, slabs, ties):
        monkeypatch.setattr(module, "_LARGE", 0)
    graphs = graphs_of(target)
    assert ["parsed", "linked", *graphs, "scheduled", "source"] == stages(target)
    texts = [graph_text(graph) for graph in graphs.values()]
    idle = {name for name, a, b in zip(list(graphs)[1:], texts, texts[1:]) if a == b}
    assert not idle
    golden(f"backend/graph.{target.split()[0]}.txt", f"{texts[-1]}\n")


def test_a_pass_leaves_its_input_as_it_was():
    texts, function = {}, CASES["convolutional"].function()
    lowered(function, observe=lambda _, graph: texts.update({graph: graph_text(graph)}))
    assert [graph_text(graph) for graph in texts] == list(texts.values())
    with pytest.raises(dataclasses.FrozenInstanceError):
        next(iter(texts)).stages[0].body = None


KERNELS = {
    "product": Case(lambda x: R.nn.relu(R.linear(x, weight(16, 8), weight(16))), (4, 8)),
    "softmax": Case(R.nn.softmax, ("n", 32)),
}


@on_x86
@pytest.mark.parametrize("name", KERNELS)
def test_the_c_of_a_kernel(name, golden):
    lowering = lowered(KERNELS[name].function(), CPU)
    definitions = Program(lowering.module, ["main"], lowering.kernels).unit.definitions
    kernels = [text for text in definitions if text.startswith("static __attribute__((noinline))")]
    golden(f"backend/{name}.c", "\n".join(kernels) + "\n")


def test_lower_shows_every_stage():
    function = KERNELS["product"].function()
    assert "accumulator: float32 = sum of" in tools.lower(function, "fuse_epilogues")
    text = tools.lower(function, "all")
    assert all(f"# ---- {name}" in text for name in stages()[:-1])
    with pytest.raises(tvmscript.ir.IRError, match="did you mean inline"):
        tools.lower(function, "inlined")


def test_a_cpu_decodes_operands_inside_a_product():
    """A hand-written convolution pads and widens in its sum."""
    text = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True, private=True)
    def conv(X: T.Buffer((30, 5), "int8"), W: T.Buffer((3, 5, 20), "int8"), Y: T.Buffer((30, 20), "int32")):
        for i, o, t, c in T.grid(30, 20, 3, 5):
            with T.sblock("conv"):
                vi, vo, vt, vc = T.axis.remap("SSRR", [i, o, t, c])
                with T.init():
                    Y[vi, vo] = 0
                Y[vi, vo] = Y[vi, vo] + T.Cast("int32", T.if_then_else(
                    1 <= vi + vt and vi + vt < 31, X[vi + vt - 1, vc], T.int8(-3)
                )) * T.Cast("int32", W[vt, vc, vo])

    @R.function
    def main(x: R.Tensor((30, 5), "int8"), w: R.Tensor((3, 5, 20), "int8")):
        return R.call_tir(Module.conv, (x, w), R.Tensor((30, 20), "int32"))
"""  # noqa: E501
    module = tvmscript.script.from_source(text)
    assert '"tiles"' in tools.lower(module).script()
    assert_targets_agree(module, *next(Case(None, (30, 5), (3, 5, 20), dtype="int8").arguments()))


def test_a_narrowing_cancels_the_widening_before_it():
    there_and_back = Case(
        lambda x: R.astype(R.astype(x, "float32"), "float16"), (8,), dtype="float16"
    )
    assert "float32" not in tools.lower(there_and_back.function(), "inline")
