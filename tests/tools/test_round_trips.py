"""`roundtrip` prints a text for the release that it is from."""

import pytest
from commands import command, function, saved

from tvmscript import tools
from tvmscript.script import from_source

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
WITH_TIR_VARS = """
@I.ir_module
class M:
    @T.prim_func
    def pick(A: T.Buffer((8,), "float32"), B: T.Buffer((1,), "float32"), at: T.int64):
        B[0] = A[at]

    @R.function
    def main(x: R.Tensor((8,), "float32")):
        return R.call_tir(M.pick, (x,), R.Tensor((1,), "float32"), tir_vars=R.shape([3]))
"""


def test_what_only_an_old_release_has_round_trips():
    assert "tir_vars=" in command("roundtrip", "--show", saved("a.py", WITH_TIR_VARS))
    assert "tir_vars=" in tools.roundtrip(from_source(WITH_TIR_VARS))


@pytest.mark.parametrize(("read", "shown"), [("0.19", "0.25"), ("0.25", "0.25"), ("0.26", "0.26")])
def test_the_release_is_the_files_own_or_the_nearest(read, shown):
    name = saved("a.py", function("return x"))
    assert f"for TVM {shown}" in command("roundtrip", "--show", "--from", read, name)
