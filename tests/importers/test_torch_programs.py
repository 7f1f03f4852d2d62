"""`from_exported_program`: signatures, options, symbolic shapes and control flow."""

import pytest

pytest.importorskip("torch")

import torch
from results import TARGETS
from torch import nn
from torch.export import Dim
from torch_models import assert_close, assert_imports, compiled, exported, floats

from tvmscript import relax
from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.torch import from_exported_program
from tvmscript.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

N = Dim("n")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2)
        self.register_buffer("count", torch.zeros(2))

    def forward(self, x, y, factor):
        self.count.add_(1)
        y.mul_(factor)
        return self.head(x) + self.count, {"y": y + 1}


def test_the_signature_is_tvms():
    net, inputs = Stateful(), (floats(4, 3), floats(2))
    program = torch.export.export(net, (*copies(inputs), 2))
    module, params = relax.frontend.detach_params(
        from_exported_program(program, keep_params_as_input=True)
    )
    assert [each.name for each in module["main"].params] == [
        "x",
        "y",
        "p_head_weight",
        "p_head_bias",
    ]
    assert module["main"].attrs["num_input"] == 2
    assert_close(compiled(module, "numpy")(*inputs, *params["main"]), net(*copies(inputs), 2))


def copies(tensors):
    return [each.clone() for each in tensors]


@pytest.mark.parametrize(
    "option, ending",
    [("unwrap_unit_return_tuple", "return relu\n"), ("no_bind_return_tuple", "return (relu,)")],
)
def test_the_result(option, ending):
    text = from_exported_program(exported(torch.relu, [floats(2)]), **{option: True}).script()
    assert ending in text + "\n"


def test_weights_are_copied_once_and_keep_their_names():
    net = nn.Sequential(nn.Linear(200, 200, False), nn.Linear(200, 200, False))
    net[1].weight = net[0].weight
    module = from_exported_program(torch.export.export(net, (x := floats(1, 200),)))
    wanted = net(x)
    net[0].weight.data.zero_()
    assert_close(compiled(module, "numpy")(x), wanted)
    assert module.script().count("metadata[") == 1 and "_weight: R.Tensor" in module.script()


def test_all_unsupported_operators_are_listed():
    program = exported(lambda x: x.lgamma().lgamma() + x.digamma(), [floats(2)])
    with pytest.raises(IRError, match=r"(?s)2 operators.*digamma.*'lgamma', 'lgamma_1'"):
        from_exported_program(program)


@torch.library.custom_op("tests::halves", mutates_args=())
def halves(x: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
    return x[:2] * scale, x[2:] * scale


halves.register_fake(lambda x, scale: (x.new_empty(2), x.new_empty(2)))


def test_a_custom_converter():
    def convert(node, importer):
        assert isinstance(importer, ExportedProgramImporter)
        x, scale = importer.retrieve_args(node)
        assert x is importer.env[node.args[0]] and list(importer.shape_of(x)) == [4]
        scaled = importer.block_builder.emit(x * relax.const(scale, "float32"))
        return relax.op.split(scaled, 2)

    custom = {"halves.default": convert}
    assert_imports(lambda x: halves(x.exp(), 3.0)[1] + 1, [floats(4)], custom_convert_map=custom)


@pytest.mark.parametrize("key", ["addmm.default", "linear.default"])
def test_a_custom_converter_of_either_spelling_is_called(key):
    custom = {key: lambda node, importer: relax.op.ones((1, 2), "float32")}
    program = exported(nn.Linear(3, 2), [floats(1, 3)])
    assert "R.ones" in from_exported_program(program, custom_convert_map=custom).script()


def test_sizes_leave_no_arithmetic():
    table = floats(16, 4)

    def function(x, y):
        rows = x.shape[0]
        return (x + table[:rows]).repeat(2, 1).view(rows, -1)[:, 1:] * y.view(rows, 2)[:, :1], rows

    n = Dim("n", max=16)
    calls = [[floats(rows, 4), floats(2 * rows)] for rows in (3, 1, 16)]
    text = assert_imports(function, *calls, free=({0: n}, {0: 2 * n}), targets=TARGETS)
    assert '("2 * n",)' in text and "shape_to_tensor" not in text and "T.min" not in text


def test_a_size_that_is_only_derived():
    calls = [[floats(rows)] for rows in (7, 11)]
    assert_imports(lambda x: x[1:].view(-1, 2), *calls, free=({0: 2 * Dim("n", min=2) + 1},))


@pytest.mark.parametrize("test", [lambda rows: rows > 4, lambda rows: rows % 3 == 0])
def test_a_size_that_takes_another_branch_is_refused(test):
    program = exported(lambda x: x + 1 if test(x.shape[0]) else x, [floats(6)], ({0: Dim.AUTO},))
    for target in TARGETS:
        main = compiled(from_exported_program(program), target)
        assert_close(main(floats(9)), floats(9) + 1)
        with pytest.raises(ValueError):
            main(floats(4))


def test_sizes_that_depend_on_data():
    def function(x):
        count = (x > 0).sum().item()
        chosen = x[x > 0]
        return chosen * (count - 9), x.nonzero(), torch.ones(count, 2), x * x.max().item()

    calls = [floats(5)], [floats(8)], [-torch.ones(3)]
    assert_imports(function, *calls, free=({0: N},), targets=TARGETS)


def test_cond_and_while_loop():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin() + 2, lambda x: x.exp(), (x,))
        steps = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(lambda n, y: y.sum() < 99, lambda n, y: (n + 1, y * 2), (steps, y))

    module = from_exported_program(exported(function, [floats(3)], ({0: N},)))
    for target in TARGETS:
        main = compiled(module, target)
        assert_close(main(torch.zeros(4)), (torch.tensor(5), torch.full([4], 32.0)))
        assert_close(main(torch.ones(2)), (torch.tensor(5), (torch.ones(2).sin() + 2) * 32))
