"""Exporting small PyTorch programs, and checking what becomes of them."""

import copy

import torch
from torch.utils._pytree import tree_leaves

import tvmscript
from tvmscript.relax.frontend.torch import from_exported_program


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def floats(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def exported(function, inputs, free=None):
    """`free` has the dynamic axes of each input."""
    return torch.export.export(
        Call(function).eval(), tuple(inputs), dynamic_shapes=free and (free,)
    )


def assert_close(found, wanted):
    for own, other in zip(tree_leaves(found), tree_leaves(wanted), strict=True):
        if isinstance(other, torch.Tensor):
            margin = 2e-2 if other.element_size() == 2 else 2e-5
            own = own if isinstance(own, torch.Tensor) else torch.from_dlpack(own)
            torch.testing.assert_close(own, other, rtol=margin, atol=margin, equal_nan=True)
        else:
            assert own == other


def assert_imports(function, *calls, free=None, targets=("numpy",), **options):
    """Each of `calls` is a list of inputs, and the first is exported. The results must be
    PyTorch's. Gives the text of the module, which must also round-trip."""
    module = from_exported_program(exported(function, copy.deepcopy(calls[0]), free), **options)
    again = tvmscript.script.from_source(module.script(show_meta=True))
    tvmscript.ir.assert_structural_equal(module, again)
    for main in (compiled(module, target) for target in targets):
        for inputs in calls:
            assert_close(main(*inputs), function(*copy.deepcopy(inputs)))
    return module.script()


def compiled(module, target):
    return tvmscript.compile(module, target)["main"]
