"""Looking up the values of a Kaldi table by key."""

import copy
import pickle
import typing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import seqwire
from helpers.processes import run_python
from helpers.tables import FEATURES, A, pack, plain, posix, put
from seqwire import kaldi

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.mark.parametrize("name", ["t.ark", "t.scp", "t.ark.gz"])
@pytest.mark.parametrize("form", [{}, {"binary": False}, {"compress": "CM"}, {"compress": "CM3"}])
def test_a_table_is_a_mapping(name, form):
    kaldi.write_table("t.ark", FEATURES, scp="t.scp", **form)
    pack("t.ark")
    table, expected = kaldi.Table(name), dict(kaldi.read_table("t.ark"))
    assert (list(table), len(table), "a" in table, "c" in table) == (["b", "a"], 2, True, False)
    assert repr(table) == f"<kaldi.Table of 2 keys from {name}>"
    for each in [table, pickle.loads(pickle.dumps(table))]:
        for key in "abba":
            np.testing.assert_array_equal(array := each[key], expected[key], strict=True)
            array[:] = 0
    assert table.get("c") is None
    with pytest.raises(KeyError, match=f"{name} has no key 'c'"):
        table["c"]
    assert table == kaldi.Table(name) == expected == table
    for other in [{**expected, "a": A}, {**expected, "a": "text"}, {"b": expected["b"]}, None]:
        assert table != other


@pytest.mark.parametrize("name", ["t.ark", "ark,s:t.ark", "t.ark.gz", "scp:list", "list"])
def test_a_copy_reads_the_same_file_from_another_directory(tmp_path, monkeypatch, name):
    Path("other").mkdir()
    for folder, items in [(tmp_path / "other", {"c": A}), (tmp_path, FEATURES)]:
        monkeypatch.chdir(folder)
        kaldi.write_table(folder / "t.ark", items, scp="list")
        pack("t.ark")
    table = kaldi.Table(name)
    monkeypatch.chdir("other")
    for twin in [pickle.loads(pickle.dumps(table)), copy.deepcopy(table), copy.copy(table)]:
        assert plain(twin) == plain(FEATURES)


def test_a_copy_of_a_script_is_a_script():
    kaldi.write_matrix("103", A)
    assert plain(copy.copy(kaldi.Table("scp:" + put("text", "u 103\n")))) == plain({"u": A})


def test_a_bad_entry_fails_only_its_own_look_up():
    kaldi.write_matrix("m", A)
    table = kaldi.Table(put("t.scp", "a absent\nb m\nc touch ran |\n"))
    assert list(table) == ["a", "b", "c"]
    assert "a" in table
    assert table["b"].tolist() == A.tolist()
    for key, message in [("a", "line 1: absent is unreadable"), ("c", "line 3: .*allow_commands")]:
        with pytest.raises(seqwire.InvalidArgumentError, match=f"^Table: t.scp, {message}"):
            table[key]


@pytest.mark.parametrize(
    ("data", "where"),
    [("a m\nb m\na m\n", "lines 1 and 3"), ("a [ 1 ]\na [ 2 ]\n", "bytes 2 and 10")],
)
def test_a_repeated_key_is_refused(data, where):
    with pytest.raises(seqwire.InvalidArgumentError, match=f"key 'a' at {where}"):
        kaldi.Table(put("t", data))


def test_a_table_holds_no_file_open_and_notices_a_new_one():
    kaldi.write_table("t.ark", FEATURES)
    table = kaldi.Table("t.ark")
    kaldi.write_table("t.ark", {key: -table[key] for key in table})
    with pytest.raises(seqwire.InvalidArgumentError, match="changed since the table was opened"):
        table["a"]


@pytest.fixture(params=["t.ark", "t.ark.gz", "gz.scp"])
def numbered_table(request):
    kaldi.write_table("t.ark", {str(n): np.full((90, 40), n) for n in range(50)}, scp="t.scp")
    put("gz.scp", Path("t.scp").read_text().replace("t.ark", pack("t.ark")))
    return request.param


def test_threads_share_a_table(numbered_table):
    table = kaldi.Table(numbered_table)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda key: (table[key] == int(key)).all(), [*table] * 8))


@posix
def test_forked_workers_share_a_table(tmp_path, numbered_table):
    program = f"""
import os
from seqwire import kaldi
os.chdir({str(tmp_path)!r})
table = kaldi.Table({numbered_table!r})
table["0"]
child = os.fork()
right = all((table[key] == int(key)).all() for key in [*table] * 8)
if not child:
    os._exit(not right)
print(right, os.wait()[1])
"""
    done = run_python("-c", program)
    assert done.stdout == "True 0\n", done.stderr


def test_every_public_name_has_type_hints():
    public = [getattr(kaldi, name) for name in kaldi.__all__]
    methods = [kaldi.Table.__init__, kaldi.DataDirectory.__init__, kaldi.DataDirectory.wave]
    hints = {each: typing.get_type_hints(each) for each in public + methods}
    assert hints[kaldi.DataDirectory.wave]["return"] is kaldi.Wave
