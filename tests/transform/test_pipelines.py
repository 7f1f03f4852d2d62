"""Pipelines by name, registered legalizers, and the instruments."""

import re

import numpy as np
import pytest

import tvmscript
from tvmscript import instrument, relax, transform
from tvmscript.relax.transform.legalize_ops.common import register_legalize
from tvmscript.transform import legalize, pipelines

MODULE = tvmscript.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.abs(R.negative(x))
""")
X = np.float32([1, -2])
TIDY = transform.Sequential([transform.Normalize(), transform.DeadCodeElimination()])


def run(**options):
    return tvmscript.compile(MODULE, "numpy", **options)["main"](X).numpy().tolist()


def test_a_registered_pipeline_takes_options_and_is_run_by_compile(monkeypatch):
    monkeypatch.setattr(pipelines, "PIPELINE_MAP", dict(pipelines.PIPELINE_MAP))

    @relax.register_pipeline("scaled")
    def scaled(by=2.0):
        return transform.LegalizeOps({"relax.abs": lambda _, call: call.args[0] * by})

    assert "3.0" in relax.get_pipeline("scaled", by=3.0)(MODULE).script()
    assert run(relax_pipeline="scaled") == [-2, 4]
    with pytest.raises(ValueError, match="already"):
        relax.register_pipeline("zero")(scaled)


def test_the_default_pipeline_lowers_and_tuning_is_refused():
    pipeline = relax.get_default_pipeline(tvmscript.target.Target("llvm"))
    assert "R.abs" not in pipeline(MODULE).script()
    assert run(relax_pipeline=pipeline) == [1, 2]
    with pytest.raises(ValueError, match="leaves out auto-tuning"):
        relax.get_pipeline("static_shape_tuning", total_trials=1)


def test_a_registered_legalizer_serves_the_pass_and_compile(monkeypatch):
    monkeypatch.setattr(legalize, "REGISTERED", {})

    @register_legalize("relax.abs")
    def halve(builder, call):
        return builder.call_te(lambda x: x / 2, call.args[0], primfunc_name_hint="halve")

    assert "halve" in transform.LegalizeOps()(MODULE)
    assert run() == [-0.5, 1]
    with pytest.raises(ValueError, match="no operator"):
        register_legalize("relax.abz", halve)


def test_timings_nest_and_end_with_the_context():
    with transform.PassContext(instruments=[instrument.PassTimingInstrument()]):
        TIDY(MODULE)
        text = instrument.PassTimingInstrument.render()
    names = re.findall(r"^(\t*\w+): \d+us \[\d+us\] \([\d.]+%; [\d.]+%\)$", text, re.M)
    assert names == ["sequential", "\tNormalize", "\tDeadCodeElimination"]
    assert instrument.PassTimingInstrument.render() == ""


@pytest.mark.parametrize(
    ("printer", "heading", "count"),
    [
        (instrument.PrintBeforeAll(), "Before Running Pass", 3),
        (instrument.PrintAfterAll(), "After Running Pass", 3),
        (instrument.PassPrintingInstrument(["Normalize"], []), "Print IR before: Normalize", 1),
        (instrument.PassPrintingInstrument([], ["Normalize"]), "Print IR after: Normalize", 1),
    ],
)
def test_printing(capsys, printer, heading, count):
    with transform.PassContext(instruments=[printer]):
        TIDY(MODULE)
    printed = capsys.readouterr().out
    assert printed.count(heading) == printed.count("def main") == count


def test_dumps_replace_only_earlier_dumps(tmp_path):
    for name in ("007_Old.py", "notes.py"):
        (tmp_path / name).touch()
    with transform.PassContext(instruments=[instrument.DumpIR(tmp_path, refresh=True)]):
        transform.Normalize()(MODULE)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["000_Normalize.py", "notes.py"]
    tvmscript.ir.assert_structural_equal(tvmscript.load(tmp_path / "000_Normalize.py"), MODULE)


def test_instruments_can_be_replaced_inside_a_context(capsys):
    timer = instrument.PassTimingInstrument()
    with transform.PassContext(instruments=[instrument.PrintAfterAll()]) as context:
        context.override_instruments([timer])
        TIDY(MODULE)
        assert "Normalize" in timer.render()
    assert not capsys.readouterr().out
