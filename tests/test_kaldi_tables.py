"""Kaldi's alignments, specifiers, gzip and look-up by key. kaldi-native-io is the oracle."""

import copy
import errno
import gzip
import io
import pickle
import shutil
import struct
import sys
import typing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest

import seqwire
from compare import refused
from processes import run_python
from seqwire import kaldi

A = np.arange(12, dtype=np.float32).reshape(4, 3)
FEATURES = {"b": A, "a": -A[:2]}
ALIGNMENTS = {"none": [], "u1": [4, 4, 10, 32, 2**31 - 1], "gap": [], "u2": [-(2**31)]}
BOM = "\ufeff".encode()
CAT = "type" if sys.platform == "win32" else "cat"

both_modes = pytest.mark.parametrize("mode", ["b", "t"])
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
linux = pytest.mark.skipif(sys.platform != "linux", reason="counts through /proc")


def put(name, data):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def plain(pairs):
    pairs = pairs.items() if hasattr(pairs, "items") else pairs
    return [(key, np.asarray(value).tolist()) for key, value in pairs]


def library_writes(kind, specifier, items):
    with getattr(kaldi_native_io, f"{kind}Writer")(specifier) as writer:
        for key, value in items.items():
            writer.write(key, value)


def pack(name):
    return put(f"{name}.gz", gzip.compress(Path(name).read_bytes()))


def feed(monkeypatch, name):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["in order", "by key"])
def read(request):
    """Each way to read a whole table."""
    if request.param == "in order":
        return lambda path, **options: plain(kaldi.read_table(path, **options))
    return lambda path, **options: plain(kaldi.Table(path, **options))


# Integers


@both_modes
def test_alignments_are_read(read, mode):
    library_writes("Int32Vector", f"ark,scp,{mode}:ali.ark,ali.scp", ALIGNMENTS)
    for name in ["ali.ark", "ali.scp"]:
        assert read(name) == plain(ALIGNMENTS)
        assert {array.dtype.name for _, array in kaldi.read_table(name)} == {"int32"}


@both_modes
def test_alignments_have_the_librarys_bytes(mode):
    library_writes("Int32Vector", f"ark,scp,{mode}:ali.ark,ali.scp", ALIGNMENTS)
    theirs = [Path(name).read_bytes() for name in ["ali.ark", "ali.scp"]]
    kaldi.write_table("ali.ark", ALIGNMENTS, binary=mode == "b", scp="ali.scp", integers=True)
    assert [Path(name).read_bytes() for name in ["ali.ark", "ali.scp"]] == theirs


@pytest.mark.parametrize(
    ("binary", "data"),
    [(True, b"\0B\4" + struct.pack("<4i", 3, 4, -1, 300)), (False, b"[ 4 -1 300 ]\n")],
)
def test_integers_alone_in_a_file_are_as_copy_int_vector_has_them(binary, data):
    kaldi.write_matrix("v", [4, -1, 300], binary=binary, integers=True)
    assert Path("v").read_bytes() == data
    assert kaldi.read_matrix("v").tolist() == [4, -1, 300]


@pytest.mark.parametrize(
    ("argument", "value", "options"),
    [
        *(("items['u'][1]", [0, bad], {}) for bad in [0.5, 2**31, np.nan]),
        ("items['u'].shape", [[1]], {}),
        ("compress", [1], {"compress": True}),
    ],
)
def test_only_vectors_of_int32_are_written_as_integers(argument, value, options):
    with refused(argument):
        kaldi.write_table("t.ark", {"u": value}, integers=True, **options)
    assert not list(Path().iterdir())


def test_every_truncation_of_an_alignment_raises(read):
    library_writes("Int32Vector", "ark:ali.ark", {"u": [1, 2, 3]})
    data = Path("ali.ark").read_bytes()
    assert read("ali.ark") == [("u", [1, 2, 3])]
    for size in range(1, len(data)):
        with refused("cut.ark"):
            read(put("cut.ark", data[:size]))


@both_modes
@pytest.mark.parametrize(
    ("writer", "kind", "values"),
    [("Int32", "int", [98, 0]), ("Float", "float", [1.5, 0.25]), ("Double", "float", [0.1, 2.0])],
)
def test_tables_of_numbers(read, mode, writer, kind, values):
    items = dict(zip("ab", values, strict=True))
    library_writes(writer, f"ark,scp,{mode}:t.ark,t.scp", items)
    assert read("t.ark", kind=kind) == read("t.scp", kind=kind) == plain(items)


def test_binary_numbers_and_vectors_are_not_taken_for_each_other(read):
    library_writes("Int32", "ark:lengths", {"a": 1, "b": 98})
    with pytest.raises(seqwire.InvalidArgumentError, match="kind='int'"):
        read("lengths")
    library_writes("Int32Vector", "ark:ali", {"a": [1]})
    with pytest.raises(seqwire.InvalidArgumentError, match="need no kind="):
        read("ali", kind="int")


@both_modes
def test_posteriors_are_not_taken_for_vectors(mode):
    library_writes("Posterior", f"ark,{mode}:post", {"u": [[(1, 1.0)], [(2, 0.5), (3, 0.5)]]})
    with pytest.raises(seqwire.UnsupportedError, match="posteriors"):
        next(kaldi.read_table("post"))


def test_a_lattice_is_named(read):
    with pytest.raises(seqwire.UnsupportedError, match="lattice"):
        read(put("lat.1", b"u \xd6\xfd\xb2\x7e\6\0\0\0vector"))


def test_a_row_of_a_text_matrix_is_not_taken_for_an_alignment():
    data = b"u  [\n  1 2 3 \n  4 5 6 \n  7 8 9 ]\n"
    for offset in range(data.index(b"[") + 1, len(data) + 2):
        with refused("t.ark"):
            kaldi.read_matrix(f"{put('t.ark', data)}:{offset}")


@pytest.mark.parametrize("name", ["utt2feats", "index"])
def test_a_script_stays_one_whatever_its_names(name):
    kaldi.write_matrix("103", A)
    assert plain(kaldi.read_table(put(name, "u 103\n"))) == [("u", A.tolist())]


# Names


@both_modes
def test_read_matrix_takes_what_a_script_gives(mode):
    Path("a b").mkdir()
    archive = Path("a b", "feats.ark").absolute()
    library_writes("FloatMatrix", f"ark,scp,{mode}:{archive},feats.scp", FEATURES)
    for line in Path("feats.scp").read_text().splitlines():
        key, place = line.split(None, 1)
        assert kaldi.read_matrix(place).tolist() == FEATURES[key].tolist()
        assert kaldi.read_matrix(f"{place}[1:1,0:1]").tolist() == FEATURES[key][1:2, :2].tolist()


@posix  # Where such a name is one file's. On Windows, the test above has a real drive letter.
def test_a_drive_letter_is_no_offset_and_no_specifier(read):
    kaldi.write_table(r"ark,scp:C:\data\feats.ark,C:\data\feats.scp", FEATURES)
    assert kaldi.read_matrix(r"C:\data\feats.ark:2").tolist() == A.tolist()
    assert read(r"scp:C:\data\feats.scp") == read(r"C:\data\feats.ark") == plain(FEATURES)


@pytest.mark.parametrize(
    "specifier", ["ark:t.ark", "ark,s,cs:t.ark", "t,o,ark:t.ark", "scp:t.scp", "scp,bg,np:t.scp"]
)
def test_specifiers_are_read(read, specifier):
    library_writes("FloatMatrix", "ark,scp:t.ark,t.scp", FEATURES)
    assert read(specifier) == plain(FEATURES)


@pytest.mark.parametrize("specifier", ["ark:a", "ark,t:a", "ark,scp:a,s", "t,ark,f,scp:a,s"])
def test_specifiers_write_what_the_library_does(specifier):
    library_writes("FloatMatrix", specifier, {"a": A + 1})
    theirs = {path: path.read_bytes() for path in Path().iterdir()}
    for path in theirs:
        path.unlink()
    kaldi.write_table(specifier, {"a": A + 1})
    assert {path: path.read_bytes() for path in Path().iterdir()} == theirs


@pytest.mark.parametrize(
    "specifier",
    ["ark:", "ark,x:a", "ark,scp:a", "scp,ark:a,s", "ark,scp:-,s", "ark,b,t:a", "ark:| touch ran"],
)
def test_a_bad_specifier_writes_nothing(specifier):
    with refused("path"):
        kaldi.write_table(specifier, FEATURES)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("specifier", ["ark:", "ark,x:a", "ark,scp:a,s", "ark:touch ran |"])
def test_a_bad_specifier_is_not_read(read, specifier):
    with refused("path"):
        read(specifier)
    assert not list(Path().iterdir())


def test_a_table_and_a_matrix_each_name_the_others_reader(read):
    for binary in [True, False]:
        kaldi.write_matrix("m", A, binary=binary)
        kaldi.write_table("t.ark", FEATURES, binary=binary)
        with pytest.raises(seqwire.InvalidArgumentError, match="read_matrix"):
            read("m")
        for name in ["t.ark", "ark:t.ark"]:
            with pytest.raises(seqwire.InvalidArgumentError, match="read_table"):
                kaldi.read_matrix(name)


def test_option_p_skips_with_a_warning():
    kaldi.write_table("t.ark", FEATURES)
    put("t.scp", "gone absent.ark:2\nb t.ark:2\n")
    with pytest.warns(UserWarning, match="line 1: absent.ark is unreadable.*'gone' is skipped"):
        assert plain(kaldi.read_table("scp,p:t.scp")) == [("b", A.tolist())]
    put("cut.ark", Path("t.ark").read_bytes()[:-1])
    with pytest.warns(UserWarning, match="key 'a'.*The rest is skipped"):
        assert plain(kaldi.read_table("ark,p:cut.ark")) == [("b", A.tolist())]
    with pytest.raises(seqwire.InvalidArgumentError, match="allow_commands"):
        list(kaldi.read_table("scp,p:" + put("t.scp", "u touch ran |\n")))
    with refused("path"):
        kaldi.Table("scp,p:t.scp")


@pytest.mark.parametrize(
    ("path", "file"), [("-", "t.ark"), ("-", "t.ark.gz"), ("ark:-", "t.ark"), ("scp:-", "t.scp")]
)
def test_standard_input_is_read(read, monkeypatch, path, file):
    kaldi.write_table("t.ark", FEATURES, scp="t.scp")
    pack("t.ark")
    feed(monkeypatch, file)
    assert read(path) == plain(FEATURES)


def test_a_matrix_is_read_from_standard_input(monkeypatch):
    kaldi.write_matrix("m", A)
    feed(monkeypatch, "m")
    assert kaldi.read_matrix("-").tolist() == A.tolist()


def test_a_program_is_a_filter_between_pipes():
    kaldi.write_table("t.ark", FEATURES)
    program = "from seqwire.kaldi import *; "
    program += "write_table('ark:-', ((k, -v) for k, v in read_table('ark:-')))"
    command = f'{CAT} t.ark | "{sys.executable}" -c "{program}" |'
    table = kaldi.read_table(f"ark:{command}", allow_commands=True)
    assert plain(table) == plain({key: -value for key, value in FEATURES.items()})


def test_a_pipe_is_read_as_it_arrives(monkeypatch):
    kaldi.write_table("t.ark", {f"u{n}": np.ones((100, 40)) for n in range(20)})
    feed(monkeypatch, "t.ark")
    assert next(kaldi.read_table("ark:-"))[0] == "u0"
    assert sys.stdin.buffer.tell() < Path("t.ark").stat().st_size / 10


def test_a_bare_dash_still_writes_a_file_and_warns():
    with pytest.warns(UserWarning, match="'ark:-'"):
        kaldi.write_table("-", FEATURES)
    assert plain(kaldi.read_table("-")) == plain(FEATURES)


def test_a_commands_output_is_not_reopened_by_name(monkeypatch):
    """Windows refuses that while the file is open."""
    kaldi.write_table("t.ark", FEATURES)
    Path("tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("tmp").absolute()))
    table = kaldi.read_table(f"{CAT} t.ark |", allow_commands=True)
    assert plain([next(table)]) == [("b", A.tolist())]
    assert sys.platform == "win32" or not list(Path("tmp").iterdir())
    assert [key for key, _ in table] == ["a"]
    assert not list(Path("tmp").iterdir())


def test_folders_may_have_any_name(read, monkeypatch):
    Path("données 語").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("données 語").absolute()))
    kaldi.write_table("données 語/t.ark", {"u": np.ones((2, 2))}, compress=True, scp="t.scp")
    assert read("t.scp") == read(pack("données 語/t.ark")) == [("u", [[1, 1], [1, 1]])]


# gzip


def test_gzip_is_read(read):
    library_writes("Int32Vector", "ark,scp:ali.1,ali.scp", ALIGNMENTS)
    library_writes("Int32Vector", "ark:ali.2", {"u3": [7]})
    for name in ["ali.1", "ali.scp"]:
        assert read(pack(name)) == plain(ALIGNMENTS)
    put("all", Path("ali.1.gz").read_bytes() + Path(pack("ali.2")).read_bytes())
    assert read("ark:all") == plain(ALIGNMENTS | {"u3": [7]})
    kaldi.write_matrix("m", A)
    assert kaldi.read_matrix(pack("m")).tolist() == A.tolist()
    assert read(put("t.scp", "u m.gz\nv ali.2.gz:3\n")) == [("u", A.tolist()), ("v", [7])]


def test_a_name_in_gz_is_written_with_gzip():
    for name in ["t.ark", "t.ark.gz"]:
        kaldi.write_table(name, FEATURES)
    for name in ["m", "m.gz"]:
        kaldi.write_matrix(name, A)
    for name in ["t.ark", "m"]:
        assert gzip.decompress(Path(f"{name}.gz").read_bytes()) == Path(name).read_bytes()


def test_an_archive_with_a_script_stays_as_kaldi_can_follow_it():
    with pytest.warns(UserWarning, match="t.ark.gz is not compressed"):
        kaldi.write_table("t.ark.gz", FEATURES, scp="t.scp")
    with kaldi_native_io.SequentialFloatMatrixReader("scp:t.scp") as reader:
        assert plain(reader) == plain(kaldi.read_table("t.scp")) == plain(FEATURES)


def test_damaged_gzip_raises(read):
    kaldi.write_table("t.ark", FEATURES)
    data = Path(pack("t.ark")).read_bytes()
    wrong = [data[:size] for size in range(2, len(data))] + [data[:-8] + bytes(8)]
    for each in [*wrong, data[:10] + b"\xff" * 20]:
        with pytest.raises(seqwire.InvalidArgumentError, match=r"bad\.gz is .*whole gzip"):
            read(put("bad.gz", each))


# Text as people save it


def test_byte_order_marks_that_cat_leaves_are_in_no_key(read):
    kaldi.write_matrix("m", [1.0])
    for pattern in [b"%s m\r\n", b"%s [ 1 ]\r\n", b"%s 1\r\n"]:
        data = BOM + pattern % b"a" + BOM + BOM + pattern % b"b" + BOM + b"\r\n" + pattern % b"c"
        assert read(put("joined", data + BOM)) == [(key, [1]) for key in "abc"]


@pytest.mark.parametrize(
    "entry", ["a\x1b[2Jb", "a\rb.ark:2", "a\x85\u2028b", "m[\x1b]", "bad\x9b", "exit 1 \x1b|"]
)
@pytest.mark.parametrize("script", ["t.scp", pytest.param("t\n\x1b.scp", marks=posix)])
def test_names_reach_messages_escaped(read, script, entry):
    kaldi.write_matrix("m", A)
    put("bad\x9b", "[ \x1b\x9b ]")
    with pytest.raises(seqwire.InvalidArgumentError) as caught:
        read(put(script, f"u {entry}\n"), allow_commands=True)
    assert str(caught.value).isprintable()
    assert ", line 1: " in str(caught.value)


@posix
def test_keys_and_the_working_directory_reach_messages_escaped(read, monkeypatch):
    Path("a\n\x1b").mkdir()
    monkeypatch.chdir("a\n\x1b")
    for data in ["u absent\n", "u\x9b\u202e [ 1"]:
        with pytest.raises(seqwire.InvalidArgumentError) as caught:
            read(put("t", data))
        assert str(caught.value).isprintable()


@posix
@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("list(kaldi.read_table('cat t.ark |', allow_commands=True))", "TMPDIR"),
        ("list(kaldi.read_table('t.scp'))", "TMPDIR"),
        ("kaldi.Table('t.ark.gz')", "TMPDIR"),
        ("kaldi.write_table('new.gz', kaldi.read_table('t.ark'))", "new.gz"),
        ("kaldi.write_matrix('new', kaldi.read_matrix('t.ark:2'), compress=True)", "new"),
        ("os.dup2(out, 1); kaldi.write_table('ark:-', kaldi.Table('t.ark'))", "standard output"),
    ],
)
def test_a_full_disk_gives_the_cause_and_the_place(tmp_path, rng, call, name):
    kaldi.write_table("t.ark", {"u": rng.random((500, 40))})
    put("t.scp", f"u {pack('t.ark')}:2\n")
    program = f"""
import os, resource, sys
from seqwire import kaldi
os.chdir({str(tmp_path)!r})
out = os.open("out", os.O_CREAT | os.O_WRONLY)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    {call}
except OSError as error:
    print(error.errno, error.filename, file=sys.stderr, flush=True)
os._exit(0)
"""
    done = run_python("-B", "-u", "-c", program, env={"TMPDIR": str(tmp_path)})
    assert f"{errno.EFBIG} {tmp_path if name == 'TMPDIR' else name}" in done.stderr.splitlines()


@pytest.mark.parametrize("name", ["t.ark", "t.scp"])
@pytest.mark.parametrize("binary", [True, False])
def test_arrays_under_keys_with_odd_white_space_are_read_with_one_warning(read, name, binary):
    items = {"a\xa0b": A, "c\u3000": -A}
    kaldi.write_table("t.ark", items, scp="t.scp", binary=binary)
    with pytest.warns(UserWarning, match=rf"{name}.*U\+00A0") as caught:
        assert read(name) == plain(items)
    assert len(caught) == 1


def test_odd_white_space_is_refused_in_a_text_alignments_key(read):
    with pytest.raises(seqwire.InvalidArgumentError, match=r"byte 13 of ali.*U\+00A0"):
        read(put("ali", "u1 4 4\nu2\xa05 6\n"))
    with refused("a key"):
        kaldi.write_table("ark,t:ali", {"u\xa02": [5]}, integers=True)


def test_an_array_whose_lines_end_in_cr_is_refused_by_its_cause(read):
    for call, data in [(read, "u [\r 1 2\r 3 4 ]\r"), (kaldi.read_matrix, "[\r 1 2\r 3 4 ]\r")]:
        with pytest.raises(seqwire.InvalidArgumentError, match="lines end in"):
            call(put("t", data))


@pytest.mark.parametrize("path", ["ark,scp:a, b", "ark,scp:a ,b", "ark,scp:a,b ", "ark: a"])
def test_a_space_around_a_name_in_a_specifier_is_refused(path):
    with refused("path"):
        kaldi.write_table(path, FEATURES)
    assert not list(Path().iterdir())


# Look-up by key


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


# Work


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


def test_every_public_name_has_type_hints():
    public = [getattr(kaldi, name) for name in kaldi.__all__]
    methods = [kaldi.Table.__init__, kaldi.DataDirectory.__init__, kaldi.DataDirectory.wave]
    hints = {each: typing.get_type_hints(each) for each in public + methods}
    assert hints[kaldi.DataDirectory.wave]["return"] is kaldi.Wave
