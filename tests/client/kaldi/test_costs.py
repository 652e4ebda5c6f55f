"""How much reading a Kaldi table takes, and how much temporary space."""

import shutil
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest

from helpers.tables import (
    A,
    linux,
    pack,
    plain,
    posix,
    put,
    whole_table_reader,  # noqa: F401 (the `read` fixture)
)
from seqwire import kaldi

pytestmark = pytest.mark.usefixtures("empty_folder")


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def alternating(places, count, rows):
    lines = (
        f"{n}-{index} {place}[{n * rows}:{(n + 1) * rows - 1}]\n"
        for n in range(count)
        for index, place in enumerate(places)
    )
    return put("t.scp", "".join(lines))


@linux
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("form", [{}, {"binary": False}, {"compress": "CM"}, {"compress": "CM2"}])
def test_alternating_ranges_take_linear_work(read, rng, form, suffix):
    def work(count):
        for name in "ab":
            kaldi.write_table(name, {"r": rng.random((count * 500, 4), "f4")}, **form)
            pack(name)
        script = alternating([f"a{suffix}:2", f"b{suffix}:2"], count, 500)
        before = bytes_read()
        pieces = read(script)
        spent = bytes_read() - before
        for index, name in enumerate("ab"):
            [(_, whole)] = read(name)
            assert [row for _, piece in pieces[index::2] for row in piece] == whole
        return spent

    assert work(40) < 6 * work(10)  # Linear is 4 times, and quadratic 16.


@pytest.mark.parametrize("compress", [False, "CM", "CM2", "CM3"])
def test_ranges_of_a_long_matrix_are_the_librarys(rng, compress):
    kaldi.write_matrix("m", rng.random((9000, 5), "f4"), compress=compress)
    put("t.scp", "a m[0:9]\nb m[4500:4999,1:3]\nc m[8990:9001]\n")
    with kaldi_native_io.SequentialFloatMatrixReader("scp:t.scp") as reader:
        assert plain(kaldi.read_table("t.scp")) == plain(reader)


@posix
def test_a_command_runs_once_for_all_its_ranges(read):
    kaldi.write_matrix("m", A)
    script = alternating([f"echo {name} >> runs; cat m |" for name in "ab"], 4, 1)
    pieces = [rows for _, rows in read(script, allow_commands=True)]
    assert pieces == A.repeat(2, axis=0)[:, None].tolist()
    assert Path("runs").read_text() == "a\nb\n"


def temporary_bytes():
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
    return sum(link.stat().st_size for link in links if str(Path.cwd()) in str(link.readlink()))


@linux
@pytest.mark.parametrize("order", ["sorted", "alternating on a nearly full disk"])
def test_copies_do_not_pile_up(monkeypatch, order):
    kaldi.write_matrix("m", np.ones((2, 5000)))
    size = Path("m").stat().st_size
    monkeypatch.setattr("tempfile.tempdir", str(Path.cwd()))
    lines = [f"{n}-{row} cat m; : {n} |[{row}:{row}]\n" for row in range(2) for n in range(10)]
    if order == "sorted":
        lines.sort()
    else:
        usage = shutil.disk_usage(".")._replace(free=size)
        monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    table = kaldi.read_table(put("t.scp", "".join(lines)), allow_commands=True)
    held = [temporary_bytes() for _, array in table if (array == 1).all()]
    assert len(held) == 20
    assert size < max(held) < 3 * size


@linux
def test_opening_an_archive_reads_little_of_it():
    kaldi.write_table("t.ark", {f"u{n}": np.full((5000, 40), n) for n in range(10)})
    before = bytes_read()
    assert (kaldi.Table("t.ark")["u7"] == 7).all()
    assert bytes_read() - before < Path("t.ark").stat().st_size / 5
