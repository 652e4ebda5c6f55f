"""Kaldi's alignments, specifiers, gzip and text as saved. kaldi-native-io is the oracle."""

import errno
import gzip
import struct
import sys
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.processes import run_python
from helpers.tables import (
    ALIGNMENTS,
    BOM,
    CAT,
    FEATURES,
    A,
    both_modes,
    feed,
    library_writes,
    pack,
    plain,
    posix,
    put,
    whole_table_reader,  # noqa: F401 (the `read` fixture)
)
from seqwire import kaldi

pytestmark = pytest.mark.usefixtures("empty_folder")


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
