"""`check`, and what all commands share. `pytest --update-golden` rewrites the expected messages."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from commands import EXAMPLES, X, command, function, saved

from tvmscript import ScriptError, tools
from tvmscript.script import from_source

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
MISTAKES = sorted((Path(__file__).parents[1] / "golden" / "mistakes").glob("*.txt"))
DIVIDER = "==== check\n"
GOOD, BAD = function("return R.exp(x)"), function("y = R.epx(x)", "return y")
READING = [
    ["roundtrip"], ["info"], ["graph"], ["lower"], ["run", "-r"],
    ["convert", "--to", "0.27"], ["compile", "-o", "a.so"], ["diff", EXAMPLES / "encoder.py"],
]  # fmt: skip


@pytest.mark.parametrize("path", MISTAKES, ids=lambda path: path.stem)
def test_message(path, golden):
    source, _ = path.read_text("utf-8").split(DIVIDER)
    found = command("check", saved("model.py", source), status=1)
    golden(f"mistakes/{path.name}", source + DIVIDER + found)
    with pytest.raises(ScriptError):
        from_source(source)


def lines_with_errors(text):
    return [each.line for each in tools.check(tools.Document(text))]


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        (["a = R.epx(x)", "b, c = R.split(a, 2)", "d = b[0] + c.shape[0]", "return d"], [3]),
        (["a = R.epx(x)", "a = R.exp(x)", "b = R.sum(a, axis=7)", "return b"], [3, 5]),
        (["a = R.epx(x)", "b = R.sum(a, axes=0)", "return R.lgo(b)"], [3, 4, 5]),
        (["with R.dataflow():", "    a = R.exp(x)", "    R.output(b)", "return a"], [5]),
        (["with R.dataflo():", "    a = R.epx(x)", "    R.output(a)", "return a"], [3, 4]),
        (["n = T.int64()", "a = R.match_cast(y, R.Tensor((n,)))", "return R.shape([n])"], [4]),
        (["if R.all(x):", "    a = x", "else:", "    a = R.epx(x)", "return a"], [3, 6]),
        (["for i in range(50):", "    x = R.epx(x)", "return x"], [4]),
        (["a = R.exp(x x)", "b = R.exp(a))", "c = R.epx(x)", "return a b"], [3, 4, 5, 6]),
        (["a = R.epx(x)", "with R.dataflow():", "    return a"], [3]),
        (["a = 9 ** 9 ** 9", "return R.epx(x)"], [3]),
    ],
)
def test_each_cause_is_reported_once(body, lines):
    assert lines_with_errors(function(*body)) == lines


def test_every_definition_is_checked_even_under_one_name():
    assert lines_with_errors(f"{BAD}\n{GOOD}\n@R.function\ndef f(:\n    pass\n") == [3, 11]
    assert lines_with_errors(f"{BAD}\n{BAD}") == [3, 8]


def test_a_signature_with_errors_does_not_hide_the_body():
    params = f"a: R.Tensr(), b, {X}"
    assert lines_with_errors(function("c = a + b", "return R.epx(x)", params=params)) == [2, 2, 4]


def test_a_failed_buffer_or_axis_makes_no_further_errors():
    body = ["B = T.alloc_bufer((4,))", "for i in range(4):", '    with T.sblock("b"):']
    body += [
        '        v, = T.axis.remap("S" [i]',
        "        )",
        "        B[v] = 0",
        "        C[0] = 1",
    ]
    text = function(*body, params="", decorator="@T.prim_func")
    assert lines_with_errors(text) == [3, 6, 9]


def test_a_syntax_error_in_a_macro_is_reported():
    macro = "@R.macro\ndef twice(a):\n    return a a\n"
    assert lines_with_errors(macro + function("return twice(x)")) == [3]


def test_reporting_stops_at_a_limit():
    body = [f"v{n} = R.sum(x, axis={n + 2})" for n in range(300)]
    assert len(lines_with_errors(function(*body, "return x"))) == 100


def test_name_picks_a_definition():
    saved("two.py", GOOD.replace("main", "good") + BAD)
    assert "no errors" in command("check", "two.py", "--name", "good")
    assert "did you mean good?" in command("check", "two.py", "--name", "god", status=1)


def test_json():
    (record,) = map(json.loads, command("check", "--json", "-", stdin=BAD, status=1).splitlines())
    assert record == {
        "file": "<stdin>", "line": 3, "column": 9, "end_line": 3, "end_column": 14,
        "severity": "error", "code": "unknown-name", "message": "there is no R.epx",
        "hint": "did you mean R.exp?", "notes": [],
    }  # fmt: skip


def test_the_worst_status_wins_and_every_file_is_read():
    output = command("check", "absent.py", saved("a.py", BAD), saved("b.py", GOOD), status=2)
    assert "absent.py: error: No such file" in output
    assert "a.py: 1 error" in output and "b.py: no errors" in output


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t").rstrip(),
        lambda text: text.replace("y = ", "pass; größe = \\\n  ").replace("n y", "n größe"),
        lambda text: "".join(f"  {line}" for line in text.splitlines(True)),
        lambda text: (
            f'"""Doc."""\nimport os\nos.mkdir("ran")\ntry:\n  x\nexcept E:\n  raise\n{text}'
        ),
    ],
)
def test_real_files_read_like_the_clean_one(change):
    clean = function("y = R.exp(x)", "return y")
    assert "no errors" in command("check", saved("real.py", change(clean)))
    assert command("diff", saved("clean.py", clean), "real.py") == ""
    assert not Path("ran").exists()


@pytest.mark.parametrize("arguments", READING, ids=lambda arguments: arguments[0])
def test_unreadable_input_is_a_message(arguments):
    Path("latin.py").write_text(f"# größe\n{GOOD}", "latin-1")
    causes = {"latin.py": "not UTF-8", saved("bad.py", BAD): "bad.py:3:9", ".": "directory"}
    for file, cause in (causes | {saved("empty.py", ""): "defines nothing"}).items():
        assert cause in command(*arguments, file, status=2)


def test_text_cannot_control_the_terminal():
    name = saved("a\x1b[2J.py", function('y = R.astype(x, "\x1b]0;title\x07")', "return y"))
    output = command("check", name, status=1) + command("info", name, status=2)
    assert "title" in output and "\x1b" not in output and "\x07" not in output


def test_check_loads_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-m", "tvmscript", "check"]
    done = subprocess.run([*arguments, EXAMPLES / "encoder.py"], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in loaded
    assert not loaded & {"numpy", "rich", "tvm_ffi", "tvmscript.backend", "tvmscript.transform"}
