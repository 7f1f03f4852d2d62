"""What all commands do with their files: outputs, encodings, logs, releases and Ctrl-C."""

import os
import signal
import stat
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from commands import command, function, saved

import tvmscript
from tvmscript import relax, tools
from tvmscript.dumps import UndatedWarning
from tvmscript.ir import DataType, assert_structural_equal
from tvmscript.ops import DECLARED
from tvmscript.testing.samples import sample_module

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PROGRAM = [sys.executable, "-m", "tvmscript"]
EXP = function("return R.exp(x)  # größe")
WRITING = {
    "convert": (["convert", "--to", "0.26"], ".py"),
    "lower": (["lower"], ".py"),
    "compile": (["compile"], ".so"),
    "graph": (["graph"], ".dot"),
    "run": (["run", "-r", "-t", "numpy"], ".safetensors"),
    "reduce": (["reduce", "--test", "grep -q add"], ".py"),
}


@pytest.fixture
def net():
    x, builder = relax.Var("x", relax.TensorType((64,), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(x + relax.const(np.ones(64, "float32")))
    tvmscript.save(builder.get(), "net.py")


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("name", WRITING)
@pytest.mark.parametrize("victim", ["net.py", "net.safetensors"])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_an_output_never_replaces_the_model(net, name, victim, link):
    arguments, suffix = WRITING[name]
    if link:
        link(victim, victim := f"out{suffix}")
    before = contents()
    assert "would replace" in command(*arguments, "net.py", "-o", f"./{victim}", status=2)
    assert contents() == before


def test_nor_arrays_nor_another_input_nor_standard_input(net):
    np.save("x.npy", np.zeros(64, "float32"))
    os.link("x.npy", "same.npy")
    os.link(saved("b.py", EXP), "folder.py")
    saved("test.sh", "grep -q add $1")
    before = contents()
    for arguments in (
        ["run", "net.py", "x.npy", "-o", "x.npy"],
        ["run", "net.py", "x=x.npy", "-o", "same.npy"],
        ["run", "net.py", "-w", "x.npy", "-o", "same.npy"],
        ["compile", "net.py", "-w", "x.npy", "-o", "x.npy"],
        ["convert", "net.py", "b.py", "--to", "0.26", "-o", "."],
        ["reduce", "net.py", "--test", "sh test.sh", "-o", "test.sh"],
    ):
        assert "would replace" in command(*arguments, status=2)
    with open("b.py") as text:
        assert subprocess.run([*PROGRAM, "lower", "-", "-o", "b.py"], stdin=text).returncode == 2
    assert contents() == before


@pytest.mark.parametrize("name", WRITING)
def test_an_output_goes_into_a_pipe(net, name):
    arguments, suffix = WRITING[name]
    inline = ["--inline"] * (name == "convert")
    command(*arguments, *inline, "net.py", "-o", f"plain{suffix}")
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        end = os.open("pipe", os.O_RDWR)  # So that neither side waits for the other to open it.
        with open("pipe", "rb") as reader:
            received = pool.submit(reader.read)
            try:
                command(*arguments, "net.py", "-o", "pipe")
            finally:
                os.close(end)
            assert len(received.result()) == os.path.getsize(f"plain{suffix}")
    assert stat.S_ISFIFO(os.stat("pipe").st_mode) and not list(Path().glob("*pipe?*"))


def test_an_output_goes_into_a_device(net):
    try:
        os.mknod("null", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
        Path("null").write_bytes(b"")
    except PermissionError:
        pytest.skip("making a device needs privileges")
    command("lower", "net.py", "-o", "null")
    assert stat.S_ISCHR(os.stat("null").st_mode)


def test_an_output_that_is_standard_output_is_appended_to_and_gets_no_message():
    os.symlink("/dev/fd/1", "out")
    arguments = ["convert", saved("a.py", EXP), "--to", "0.27"]
    with open(saved("log", "before\n"), "a") as log:
        subprocess.run([*PROGRAM, *arguments, "-o", "out"], stdout=log, check=True)
    assert Path("log").read_text() == "before\n" + command(*arguments)


IN_PLACE = [["fmt"], ["convert", "--to", "0.27", "--in-place"]]


@pytest.mark.parametrize("arguments", IN_PLACE)
def test_a_rewrite_keeps_mode_and_links(arguments):
    os.link(saved("a.py", old := f"{EXP}\n\n"), "hard.py")
    os.symlink("a.py", "soft.py")
    os.chmod("a.py", 0o751)
    command(*arguments, "soft.py")
    assert os.path.islink("soft.py") and os.path.samefile("a.py", "hard.py")
    assert Path("hard.py").read_text() != old and stat.S_IMODE(os.stat("a.py").st_mode) == 0o751


@pytest.mark.parametrize("arguments", IN_PLACE)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("mark", ["\ufeff", ""])
def test_an_encoding_is_read_and_kept(arguments, encoding, mark):
    def as_saved(text):
        return (mark + text.replace("\n", "\r\n")).encode(encoding)

    Path("wide.py").write_bytes(as_saved(EXP))
    assert_structural_equal(tvmscript.load("wide.py"), tvmscript.load(saved("plain.py", EXP)))
    assert "no errors" in command("check", "-", stdin=as_saved(EXP))
    assert "R.exp" in command("convert", "-", "--to", "0.27", stdin=as_saved(EXP))
    command(*arguments, "wide.py", "plain.py")
    assert Path("wide.py").read_bytes() == as_saved(Path("plain.py").read_text("utf-8"))


def test_utf16_that_is_cut_short_is_refused_at_its_end():
    Path("cut.py").write_bytes(EXP.encode("utf-16")[:-1])
    assert "cut.py:3:" in command("info", "cut.py", status=2)


def test_a_terminals_colours_are_no_part_of_the_text():
    coloured = "\x1b[38;5;129m@R\x1b[39m" + EXP[2:].replace("def", "\x1b[32;01mdef\x1b[39;00m")
    assert command("diff", saved("a.py", EXP), saved("b.py", coloured)) == ""


def log(name, *operators):
    dumps = []
    for at, operator in enumerate(operators):
        body = function(f"return R.{operator}(x)").replace("\n", "\n    ").rstrip()
        dumps.append(f"# After pass {at}\n@I.ir_module\nclass Module:\n    {body}\n\n")
    return saved(name, "".join(dumps))


def test_diff_sees_every_module_of_a_log():
    old = log("old.py", "exp", "sin", "tanh")
    changed = command("diff", old, log("new.py", "cos", "sin", "tanh"), status=1)
    assert changed.count("@@ Module") == 1 and "@@ Module#1.main" in changed and "R.cos" in changed
    assert "R.cos" in command("diff", old, "new.py", "--name", "Module", status=1)
    assert command("diff", old, "new.py", "--name", "Module#2") == ""
    longer = command("diff", old, log("new.py", "exp", "cos", "sin", "tanh"), status=1)
    assert longer.count("@@ Module") == 1 and "Module#2" in longer
    assert command("diff", old, log("new.py", "tanh"), status=1).count("@@ Module") == 2


def test_the_other_commands_see_them_too():
    name = log("log.py", "exp", "sin")
    for arguments in (["info"], ["roundtrip"]):
        assert all(key in command(*arguments, name) for key in ("Module#1", "Module#2"))
    assert "sin" in command("graph", name) and "sin" in command("graph", name, "--name", "Module")
    assert "exp" in command("graph", name, "--name", "Module#1")
    assert "R.exp" in tvmscript.load(name, name="Module#1").script()
    command("convert", name, "--to", "0.25", "-o", "converted.py")
    assert command("diff", name, "converted.py") == ""
    command("convert", name, "--to", "0.27", "--in-place")
    assert Path(name).read_text().count("gv: R.") == 2
    assert "1 error" in command("check", log("bad.py", "expp", "sin"), status=1)


def test_each_dump_of_a_log_keeps_its_own_constants():
    modules = [tvmscript.IRModule({"f": relax.Function([], relax.const([n, n]))}) for n in (1, 2)]
    saved("log.py", "\n".join(module.script(show_meta=True) for module in modules))
    command("convert", "log.py", "--to", "0.26", "--in-place")
    for at, module in enumerate(modules, 1):
        assert_structural_equal(tvmscript.load("log.py", name=f"Module#{at}"), module)


POOL = function(
    "return R.nn.avg_pool1d(x, pool_size=[3], padding=[1, 1])",
    params='x: R.Tensor((1, 1, 4), "float32")',
)
READING = [each for each, _ in WRITING.values() if each[0] not in ("compile", "reduce")]
READING += [["compile", "-o", "a.so"], ["reduce", "--test", "grep -q pool"], ["diff", "old.py"]]


@pytest.mark.parametrize("arguments", [*READING, ["check"], ["info"], ["roundtrip"]])
def test_every_command_reports_undated_and_takes_a_release(arguments):
    assert "warning[undated]" in command(*arguments, saved("old.py", POOL))
    assert "undated" not in command(*arguments, "old.py", "--from", "0.27")


def test_the_release_decides_the_result():
    np.save("x.npy", np.ones((1, 1, 4), "float32"))
    edges = []
    for release in ("0.19", "0.27"):
        command("run", saved("old.py", POOL), "x.npy", "--from", release, "-o", "y.npy")
        edges.append(np.load("y.npy")[0, 0, 0])
    assert sorted(edges) == pytest.approx([2 / 3, 1])
    command("diff", "old.py", "old.py", "--from", "0.19", "--from", "0.27", status=1)
    with pytest.warns(UndatedWarning, match=r"old\.py:3:\d+: warning\[undated\]"):
        tvmscript.load("old.py")
    with warnings.catch_warnings(action="error"):
        tvmscript.load("old.py", dialect="0.27")


@pytest.mark.parametrize(
    "dtype",
    ["bool", "uint16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "int4"]
    + ["float8_e3m4", "float8_e4m3fnuz", "float4_e2m1fn"],
)
def test_arrays_are_read_back_or_are_not_written(dtype):
    array = np.array([[1, 2, 4]]).astype(DataType(dtype).numpy())
    try:
        tools.write_arrays({"a": array}, "a.safetensors")
    except tvmscript.ir.IRError as error:
        assert dtype not in ("bool", "uint16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
        assert dtype in str(error) and not os.listdir()
    else:
        found = tools.read_arrays("a.safetensors")["a"]
        assert (found.dtype, found.tolist()) == (array.dtype, array.tolist())


def test_random_inputs_suit_every_operator():
    for declared in DECLARED.values():
        for case in declared.samples:
            entry = tools.Entry(sample_module(declared, case)[0])
            entry.randomize()
            for result in tools.run(entry, "numpy").results.values():
                assert not np.isnan(np.asarray(result, "float64")).any(), declared.name


ENDLESS = """
@T.prim_func
def main(A: T.Buffer((1,), "float32")):
    while A[0] >= 0:
        A[0] = A[0] + 1
"""
# It says when the kernel or the compiler is about to start, so that the test need not guess.
ANNOUNCING = """
import signal, sys
from tvmscript.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def announce(frame, event, _):
    if event == "call" and frame.f_code.co_qualname == sys.argv[1]:
        sys.setprofile(None)
        print(flush=True)
sys.setprofile(announce)
main(sys.argv[2:])
"""


@pytest.mark.parametrize(
    ("moment", "target"), [("_called", "c"), ("_called", "numpy"), ("Toolchain.compile", "c")]
)
def test_ctrl_c_stops_run(moment, target, monkeypatch):
    is_compiling = moment != "_called"
    if is_compiling:
        monkeypatch.setenv("TVMSCRIPT_CACHE", os.path.abspath("cache"))
    arguments = ["run", saved("loop.py", ENDLESS), "-t", target, "-o", saved("y.npy", "earlier")]
    program = [sys.executable, "-c", ANNOUNCING, moment, *arguments]
    with subprocess.Popen(program, stdout=subprocess.PIPE, start_new_session=True) as child:
        try:
            assert child.stdout.readline() == b"\n"
            time.sleep(0.02 if is_compiling else 0.3)
            os.killpg(child.pid, signal.SIGINT)
            assert child.wait(20) == 130
        finally:
            child.kill()
    assert Path("y.npy").read_text() == "earlier" and not list(Path().rglob(".*"))
