"""No save loses a dump: not an interrupted one, nor one of a copy, nor one through a link."""

import errno
import os
import shutil
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from stored_models import model, names, seed_of

import tvmscript
from tvmscript import tools
from tvmscript.ir import IRError

HERE, PAIR = Path(), ["net.py", "net.safetensors"]
WRITERS = ("runtime/files.py", "metadata/weights.py", "dumps/storage.py")


@pytest.fixture(autouse=True)
def dump(in_scratch_folder):
    tvmscript.save(model(), "net.py")


def link_pair():
    Path("linked").mkdir()
    for name in PAIR:
        os.link(name, f"linked/{name}")


def make_inline():
    tvmscript.save(model(), "net.py", weights=False)
    os.unlink("net.safetensors")


def start_again(prepare):
    for name in os.listdir():
        shutil.rmtree(name) if os.path.isdir(name) else os.unlink(name)
    tvmscript.save(model(), "net.py")
    prepare()


def stopped_at(step, action, stop):
    """Call `stop` before the `step`-th line that the writing code runs. Says if it did."""
    seen = set()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(WRITERS):
            return None
        callers, caller = [], frame
        while caller:
            callers.append((caller.f_code, caller.f_lineno))
            caller = caller.f_back
        seen.add(tuple(callers))
        if len(seen) > step:
            sys.settrace(None)
            stop()
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            action()
    finally:
        sys.settrace(earlier)
    return len(seen) > step


def press_ctrl_c():
    raise KeyboardInterrupt


NEW = model(1)
CASES = {
    "save": (lambda: None, lambda: tvmscript.save(NEW, "net.py")),
    "save linked": (link_pair, lambda: tvmscript.save(NEW, "net.py")),
    "move weights out": (make_inline, lambda: tvmscript.convert("net.py", "net.py", weights=True)),
    "convert": (lambda: None, lambda: tvmscript.convert("net.py", "net.py", to="0.26")),
}


# Python drops an exception that arrives while it discards a generator.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("case", CASES)
def test_ctrl_c_at_every_line(case):
    prepare, action = CASES[case]
    outcomes = set()
    for step in count():
        start_again(prepare)
        if not stopped_at(step, action, press_ctrl_c):
            break
        outcomes.add(Path("net.py").read_text())
        assert seed_of("net.py") in (0, 1)
        assert set(names(HERE)) <= {*PAIR, "linked"}
        if prepare is link_pair:
            assert seed_of("linked/net.py") == seed_of("net.py")
    assert step > 100 and len(outcomes) == 2


CHANGES = ("open", "os.rename", "os.link", "os.remove", "os.chmod", "os.utime")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("case", CASES)
def test_a_kill_before_every_change_to_the_disk(case):
    prepare, action = CASES[case]
    for step in count():
        start_again(prepare)
        if not (child := os.fork()):
            left = iter(range(step, -1, -1))

            def hook(event, _, left=left):
                if event in CHANGES and next(left) == 0:
                    os.kill(os.getpid(), signal.SIGKILL)

            try:
                sys.addaudithook(hook)
                action()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            break
        assert seed_of("net.py") in (0, 1)
        tvmscript.save(model(2), "net.py")
        assert seed_of("net.py") == 2 and set(names(HERE)) - {"linked"} == set(PAIR)
    assert step > 10 and status == 0


@pytest.mark.parametrize("step", range(2))
def test_a_full_disk_leaves_the_old_pair(monkeypatch, step):
    replace, calls = Path.replace, count()

    def failing(self, target):
        if next(calls) == step:
            raise OSError(errno.ENOSPC, "disk full")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(OSError, match="disk full"):
        tvmscript.save(model(1), "net.py")
    assert names(HERE) == PAIR and seed_of("net.py") == 0


def test_saves_at_the_same_time_leave_one_of_them():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: tvmscript.save(model(seed % 4 + 1), "net.py"), range(40)))
    assert names(HERE) == PAIR and seed_of("net.py") > 0


@pytest.mark.parametrize(
    "copies",
    [
        ("best.py", "best.safetensors"),
        ("net-2.py", "net-2.safetensors"),
        ("net.py.bak", "net.safetensors.bak"),
        ("net.txt", "kept.safetensors"),
        ('größe "1".py', 'größe "1".safetensors'),
    ],
)
@pytest.mark.parametrize("copy_weights", [shutil.copy, os.link])
@pytest.mark.parametrize("first", [0, 1])
def test_a_copy_and_its_original_are_saved_apart(copies, copy_weights, first):
    shutil.copy("net.py", copies[0])
    copy_weights("net.safetensors", copies[1])
    dumps, seeds = ("net.py", copies[0]), [0, 0]
    for seed in range(1, 5):
        at = (first + seed) % 2
        tvmscript.save(model(seed), dumps[at])
        seeds[at] = seed
        assert list(map(seed_of, dumps)) == seeds
    assert len(names(HERE)) <= 5


def test_a_renamed_pair_keeps_to_its_two_files():
    for name in PAIR:
        os.rename(name, name.replace("net", "best"))
    assert seed_of("best.py") == 0
    tvmscript.save(model(1), "best.py")
    assert names(HERE) == ["best.py", "best.safetensors"] and seed_of("best.py") == 1


def test_saving_a_copy_of_the_text_alone_spares_the_weights_that_it_read():
    for copy in ("net.txt", "best.py"):
        shutil.copy("net.py", copy)
        tvmscript.save(model(1), copy)
        assert (seed_of("net.py"), seed_of(copy)) == (0, 1)


def test_a_long_comment_or_utf16_does_not_hide_whose_the_weights_are():
    Path("net.py").write_text("# A licence.\n" * 1000 + Path("net.py").read_text(), "utf-16")
    tvmscript.save(model(1), "net.py")
    assert names(HERE) == PAIR and seed_of("net.py") == 1


@pytest.mark.parametrize("is_linked", [False, True])
def test_owner_mode_and_links_are_kept(is_linked):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for name in PAIR:
        os.chown(name, *owner)
        os.chmod(name, 0o640)
    os.symlink("net.py", "latest.py")
    if is_linked:
        link_pair()
    tvmscript.save(model(1), "latest.py")
    for name in PAIR:
        found = os.stat(name)
        assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (*owner, 0o640)
        assert not is_linked or os.path.samefile(name, f"linked/{name}")
    assert os.path.islink("latest.py") and seed_of("net.py") == seed_of("latest.py") == 1


def test_an_owner_that_cannot_be_given_is_kept_with_its_inode(monkeypatch):
    monkeypatch.setattr("tvmscript.runtime.files.inherit", lambda *_: False)
    before = [os.stat(name).st_ino for name in PAIR]
    tvmscript.save(model(1), "net.py")
    assert [os.stat(name).st_ino for name in PAIR] == before and seed_of("net.py") == 1


def test_the_weights_of_a_private_text_are_private():
    make_inline()
    os.chmod("net.py", 0o600)
    tvmscript.convert("net.py", "net.py", weights=True)
    assert stat.S_IMODE(os.stat("net.safetensors").st_mode) == 0o600


def test_the_library_replaces_neither_a_script_nor_weights_with_something_else():
    module = tvmscript.load("net.py")
    os.symlink("net.py", "net.npy")
    for write in (
        lambda: tvmscript.save(module, "net.safetensors"),
        lambda: tvmscript.convert("net.py", "net.safetensors"),
        lambda: tools.write_text("net.safetensors", ""),
        lambda: tools.write_arrays({"a": 1}, "net.safetensors"),
        lambda: tools.write_arrays({"a": 1}, "net.npy"),
        lambda: tools.compile_library(module, "net.py"),
        lambda: tvmscript.compile(module, "c").export_library("net.safetensors"),
    ):
        with pytest.raises(IRError, match="would replace"):
            write()
    with open("net.py", "rb") as source, pytest.raises(IRError, match="would replace"):
        tvmscript.convert(source, "net.py")
    assert seed_of("net.py") == 0


def test_a_dump_in_a_pipe_has_its_weights_inline():
    reader, writer = os.pipe()
    tvmscript.save(model(1), f"/dev/fd/{writer}")
    os.close(writer)
    assert seed_of(f"/dev/fd/{reader}") == 1
    os.close(reader)


def test_errors_name_the_dump():
    with pytest.raises(FileNotFoundError, match=r"absent/net\.py"):
        tvmscript.save(model(), "absent/net.py")
    with pytest.raises(IsADirectoryError):
        tvmscript.save(model(), ".")
    tvmscript.save(model(1), long := "n" * 180 + ".py")
    assert seed_of(long) == 1
