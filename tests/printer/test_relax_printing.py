"""The text that Relax prints as."""

import pytest

from tvmscript import ir, relax
from tvmscript.script import from_source

DUMP = """\
# from typing import TypeVar
# from tvm.script import ir as I
# from tvm.script import tirx as T
# from tvm.tirx.layout import Axis
# from tvm.script import relax as R

n = TypeVar("n")
@I.ir_module
class Module:
    @R.function(private=True)
    def scale(k: T.int64, x: R.Tensor((k + 1, n)), s: R.Shape([k])) -> R.Tensor((k + 1, n)):
        return x

    @R.function(pure=False)
    def main(x: R.Tensor((3, n), dtype="int8"), y: R.Tensor(("n * 2",))) -> R.Tuple:
        R.func_attr({"num_input": 1})
        m = T.int64()
        cls = Module
        with R.dataflow():
            lv: R.Tensor((3, n), dtype="int8") = R.abs(x)
            gv: R.Tensor((3, n)) = cls.scale(T.int64(2), lv, R.shape([2]))
            R.output(gv)
        z: R.Tensor((m,)) = R.match_cast(y, R.Tensor((m,)))
        if m < 4:
            count: T.int32 = 2
        else:
            R.print(z, format=R.str("{}"))
            count: T.int32 = 3
        return R.tuple()"""


def test_a_dump_prints_as_it_was_written():
    assert from_source(DUMP).script() == DUMP


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ({"name": "Net"}, "        cls = Net"),
        ({"indent_spaces": 2}, "    cls = Module"),
        ({"show_all_ty": False}, "            lv = R.abs(x)"),
    ],
)
def test_options_change_the_text_and_not_its_meaning(options, line):
    text = from_source(DUMP).script(**options)
    assert line in text.split("\n")
    assert from_source(text).script() == DUMP


def test_line_numbers():
    assert " 9 class Module:" in from_source(DUMP).script(print_line_numbers=True).split("\n")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_show_has_colour_only_in_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)
    from_source(DUMP).show()
    shown = capsys.readouterr().out
    assert "\x1b[" in shown if is_terminal else shown == DUMP + "\n"


def test_the_names_of_operators_and_attributes_stay_text():
    x, code = relax.Var("x"), "x if 0 else exit()"
    assert repr(ir.Op(code)) == f'tvm.ir.Op.get("{code}")'
    call = relax.Call(ir.Op.get("relax.exp"), [x], {code: 1})
    assert repr(call) == f'R.exp(x, **{{"{code}": 1}})'
