"""The reducer ends at a few well-formed lines that still have what the test looks for."""

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, seed, settings

from tvmscript import relax, tools
from tvmscript.cli import main
from tvmscript.script import from_source
from tvmscript.testing import strategies

MODEL = """
@I.ir_module
class Module:
    I.module_attrs({"note": 1})

    @T.prim_func(private=True)
    def kernel(A: T.Buffer((4, 4), "float32"), B: T.Buffer((4, 4), "float32")):
        for i, j in T.grid(4, 4):
            with T.sblock("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                if vi < vj:
                    B[vi, vj] = A[vi, vj] * 2.0
                else:
                    B[vi, vj] = T.erf(A[vj, vi] + 1.0) - A[vi, vj]

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32"), c: T.bool):
        cls = Module
        with R.dataflow():
            v = R.call_tir(cls.kernel, (w,), R.Tensor((4, 4), "float32"))
            y = R.nn.relu(R.matmul(R.exp(x), v))
            z = R.subtract(y, R.const([1.0, 2.0, 3.0, 4.0]))
            R.output(z)

        @R.function
        def local(a: R.Tensor(("n", 4), "float32")):
            return R.negative(R.maximum(R.abs(a), z))

        if c:
            r = local(z)
        else:
            r = R.sin(R.cos(R.tan(z)))
        return R.sum(r)
"""


def lines(definition):
    return [line for line in definition.script().splitlines() if line.strip()[:1] not in "#"]


@pytest.mark.parametrize(
    "words", ["R.matmul", "R.subtract", "R.cos", "R.maximum", "T.erf", "R.exp R.nn.relu"]
)
def test_only_the_cause_is_left(words):
    def test(module):
        relax.analysis.well_formed(module)
        return all(word in module.script() for word in words.split())

    reduced = tools.reduce(from_source(MODEL), test)
    assert test(reduced) and len(reduced) == 1 and not reduced.attrs
    assert len(lines(reduced)) <= 7 + len(words.split()), reduced.script()


@seed(0)
@settings(max_examples=25, deadline=None, database=None, suppress_health_check=HealthCheck)
@given(strategies.modules(["tanh", "split", "matmul", "unique"]))
def test_any_module_can_be_cut(module):
    word = "R.split" if "R.split" in module.script() else "def"
    assert len(lines(tools.reduce(module, lambda each: word in each.script()))) <= 12


def test_a_function_stays_a_function():
    kernel = from_source(MODEL)["kernel"]
    assert type(tools.reduce(kernel, lambda each: "erf" in each.script())) is type(kernel)


def reduce_file(tmp_path, *options):
    (path := tmp_path / "a model.py").write_text(MODEL)
    result = CliRunner().invoke(main, ["reduce", str(path), *options])
    assert path.read_text() == MODEL
    return result


@pytest.mark.parametrize(
    "options",
    [
        ["--test", "grep -q R.matmul"],
        ["--test", "! grep -q R.matmul {}"],
        ["--test", "cat {}; false", "--match", "R.matmul"],
    ],
)
def test_the_command_keeps_the_outcome(tmp_path, options):
    result = reduce_file(tmp_path, *options)
    assert result.exit_code == 0 and "R.matmul" in result.stdout
    assert len(lines(from_source(result.stdout))) <= 7


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--test", "false"], "even for an empty function"),
        (["--test", "no-such-program-anywhere"], "cannot run"),
        (["--test", "cat", "--match", "absent"], "does not have"),
        (["--test", "sleep 60; cat", "--timeout", "0.1"], "even for an empty function"),
    ],
)
def test_a_test_that_tells_nothing_is_refused(tmp_path, options, words):
    result = reduce_file(tmp_path, *options)
    assert result.exit_code == 2 and words in result.stderr
