"""Files are replaced whole or not at all, and a failure names the user's file."""

import errno
import os
import sys
from pathlib import Path

import pytest

from helpers.processes import run_python
from seqwire._drafts import replacing

OLD = {"a": b"old a", "b": b"old b"}

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def write(*names, then=lambda files: None):
    with replacing(*names) as files:
        for file in files:
            file.write(b"new")
        then(files)


@pytest.fixture(autouse=True)
def _work_beside_two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in OLD.items():
        Path(name).write_bytes(data)


def test_old_and_new_names_are_written():
    write("a", "b", "c")
    assert folder() == dict.fromkeys("abc", b"new")


@posix
@pytest.mark.parametrize("size", [200, 200_000])  # Within a write buffer, and beyond it.
def test_a_full_disk_names_the_file_that_met_it(tmp_path, size):
    program = f"""
import os, resource
from seqwire._drafts import replacing
os.chdir({str(tmp_path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    with replacing("a", "b") as [a, b]:
        a.write(b"new")
        b.write(bytes({size}))
except OSError as error:
    print(error.errno, error.filename)
"""
    done = run_python("-B", "-c", program)
    assert (done.stdout, done.stderr) == (f"{errno.EFBIG} b\n", "")
    assert folder() == OLD


@pytest.mark.parametrize("step", ["os.fsync", "shutil.copymode", "os.replace"])
def test_a_failure_at_any_step_names_the_file(monkeypatch, step):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(step, fail)
    with pytest.raises(OSError, match=r"No space left on device: 'a'$"):
        write("a")
    assert folder() == OLD


def test_the_callers_own_error_keeps_its_name():
    with pytest.raises(FileNotFoundError, match="absent"):
        write("a", then=lambda _: Path("absent").read_bytes())
    assert folder() == OLD


def test_a_draft_is_closed_before_it_is_deleted(monkeypatch):
    files, closed, unlink = [], [], os.unlink

    def record(path):
        closed.append(files[0].closed)
        unlink(path)

    def interrupt(opened):
        files.extend(opened)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "unlink", record)
    with pytest.raises(KeyboardInterrupt):
        write("a", then=interrupt)
    assert closed == [True]
    assert folder() == OLD


def test_a_folder_is_refused_before_anything_is_replaced():
    Path("d").mkdir()
    with pytest.raises(IsADirectoryError, match=r": 'd'$"):
        write("a", "d")
    Path("d").rmdir()
    assert folder() == OLD


@posix
def test_a_special_file_is_not_replaced():
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="Not a regular file: 'pipe'"):
        write("pipe")
    assert Path("pipe").is_fifo()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows keeps an open file in place")
@pytest.mark.parametrize("name", OLD)
def test_a_file_in_use_leaves_all_as_they_were(name):
    with Path(name).open("rb"), pytest.raises(PermissionError, match=f"'{name}'$"):
        write("a", "b")
    assert folder() == OLD
