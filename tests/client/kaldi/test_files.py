"""`seqwire.kaldi`. Kaldi's own files and kaldi-native-io's tables are the oracles."""

import errno
import json
import os
import struct
import sys
import threading
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.processes import run_python
from helpers.reference import SHARED, skipped
from seqwire.kaldi import read_matrix, read_table, write_matrix, write_table

IO = SHARED / "kaldi" / "io"
A = np.arange(12, dtype=np.float32).reshape(4, 3)
FORMS = [{}, {"binary": False}, {"compress": "CM"}, {"compress": "CM2"}, {"compress": "CM3"}]

every_form = pytest.mark.parametrize("form", FORMS, ids=["binary", "text", "CM", "CM2", "CM3"])


def reference_files():
    if not IO.exists():
        return skipped(IO, 2)
    expected = json.loads((IO / "expected.json").read_text())
    return [pytest.param(name, case, id=name) for name, case in expected.items()]


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def put(name, data):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def listed(path, **options):
    return [(key, array.tolist()) for key, array in read_table(path, **options)]


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.mark.parametrize(("name", "case"), reference_files())
def test_kaldis_files_read_as_in_kaldi(gpu, monkeypatch, name, case):
    monkeypatch.chdir(IO)
    if case["kind"] in ("ark", "scp"):
        arrays, values = dict(read_table(name)), case["value"]
    else:
        arrays, values = {name: read_matrix(name)}, {name: case["value"]}
    assert list(arrays) == list(values)
    for key, array in arrays.items():
        assert array.dtype == ("float64" if case["stored_as"] == "text" else case["read_as"])
        expected = np.array(values[key] or np.empty((0, 0)), case["read_as"])
        same(array.astype(expected.dtype), expected)
        same(gpu.tensor(array).numpy(), array)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (17, 33), (0, 0), (1,), (7,)])
@pytest.mark.parametrize("binary", [True, False])
def test_every_value_survives(rng, binary, shape, dtype):
    array = (rng.standard_normal(shape) * 10.0 ** rng.integers(-40, 37, shape)).astype(dtype)
    array.flat[1:4] = [np.inf, -np.inf, np.nan]
    write_matrix("m", array, binary=binary)
    back = read_matrix("m")
    assert back.dtype == (dtype if binary else "float64")
    assert back.flags.writeable
    assert back.flags.c_contiguous
    same(back.astype(dtype), array)


@pytest.mark.parametrize("kind", ["FloatMatrix", "DoubleMatrix", "FloatVector", "DoubleVector"])
@pytest.mark.parametrize("binary", [True, False])
def test_tables_have_the_librarys_bytes(kind, binary):
    array = (A if "Matrix" in kind else A[0]).astype("f4" if "Float" in kind else "f8") + 0.5
    items = {"b": array, "empty": np.empty((0,) * array.ndim, array.dtype), "a": -array}
    specifier = f"ark,scp,{'b' if binary else 't'}:t.ark,t.scp"
    with getattr(kaldi_native_io, f"{kind}Writer")(specifier) as writer:
        for key, value in items.items():
            writer.write(key, value)
    theirs = folder()
    write_table("t.ark", items, binary=binary, scp="t.scp")
    assert folder() == theirs


@pytest.mark.parametrize(
    ("compress", "rows", "tag", "steps"),
    [
        (True, 8, b"CM2", 65535),
        (True, 9, b"CM", 63),
        ("CM", 2, b"CM", 63),
        ("CM2", 40, b"CM2", 65535),
        ("CM3", 40, b"CM3", 255),
    ],
)
def test_compression_loses_at_most_a_step(rng, compress, rows, tag, steps):
    array = rng.standard_normal((5, rows)).T
    write_matrix("m", array, compress=compress)
    assert Path("m").read_bytes().startswith(b"\0B" + tag + b" ")
    np.testing.assert_allclose(read_matrix("m"), array, rtol=0, atol=np.ptp(array) / steps)


@pytest.mark.parametrize(
    ("compress", "method"),
    [
        (True, "kAutomaticMethod"),
        ("CM", "kSpeechFeature"),
        ("CM2", "kTwoByteAuto"),
        ("CM3", "kOneByteAuto"),
    ],
)
def test_compression_is_the_librarys_to_the_bit(rng, compress, method):
    items = {}
    for rows in [1, 2, 3, 4, 5, 8, 9, 255, 256, 700]:
        noise = rng.standard_normal((rows, 5))
        cases = [noise, noise * 1e-3 + 1e3, noise * [1e-9, 1, 0, 1e3, 1e30], noise * 1e-42]
        cases += [noise.round() + 0.5, np.full_like(noise, -7)]
        items |= {f"{rows}-{n}": each.astype("f4") + 0 for n, each in enumerate(cases)}
    with kaldi_native_io.CompressedMatrixWriter("ark:theirs") as writer:
        for key, value in items.items():
            writer.write(key, value, getattr(kaldi_native_io.CompressionMethod, method))
    write_table("ours", items, compress=compress)
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    with kaldi_native_io.SequentialFloatMatrixReader("ark:theirs") as reader:
        assert listed("theirs") == [(key, array.tolist()) for key, array in reader]


@every_form
def test_an_empty_matrix_is_0_by_0_and_ends_no_table(form):
    write_table("t.ark", {"none": A[:0], "a": A}, scp="t.scp", **form)
    for name in ["t.ark", "t.scp"]:
        assert [array.shape for _, array in read_table(name)] == [(0, 0), (4, 3)]


def test_an_empty_table():
    write_table("t.ark", {}, scp="t.scp")
    assert listed("t.ark") == listed("t.scp") == []


def test_joined_archives_may_mix_types():
    write_table("1", {"f": A, "d": A[0].astype(float)})
    write_table("2", {"t": A}, binary=False)
    table = dict(read_table(put("both", b"".join(map(folder().get, "121")))))
    assert [array.dtype for array in table.values()] == ["float32", "float64", "float64"]
    assert [array.tolist() for array in table.values()] == [A.tolist(), [0, 1, 2], A.tolist()]


def test_any_array_like_is_written(gpu):
    for value, expected in [
        (gpu.tensor(A).T[1:], A.T[1:]),
        (gpu.tensor(A, "bfloat16"), A),
        (A.astype(">f4")[::-1, ::2], A[::-1, ::2]),
        (np.asfortranarray(A, np.float16), A),
        ([[0.1, 2]], np.array([[0.1, 2]])),
        ([2**24 + 1], np.array([2.0**24 + 1])),
    ]:
        write_matrix("m", value)
        same(read_matrix("m"), expected)


@pytest.mark.parametrize(
    "text", ["[\n1 2\n3 4\n]", "\ufeff [\r\n 1\t2 \r\n\r\n 3 4 ]\r\n\r\n", "[1 2; 3 4e0]"]
)
def test_text_as_people_type_it(text):
    assert read_matrix(put("m", text)).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "name", ["my feats.ark", "données 語.ark", "a:12", "a[0:1]", "a|b", "a,b ", "-", "caf\udce9"]
)
@pytest.mark.filterwarnings("ignore:writing a file called '-'")
@pytest.mark.filterwarnings("ignore:.*white space U.3000")
def test_a_path_is_only_a_path(name):
    write_matrix(name, A)
    same(read_matrix(name), A)
    write_table(Path(name), {name.replace(" ", "\u3000"): A}, scp="index")
    assert listed(name) == listed("index") == [(name.replace(" ", "\u3000"), A.tolist())]


def test_a_script_as_people_save_it():
    write_table("a b.ark", {"x": A})
    write_matrix("m.txt", A, binary=False)
    put("t.scp", "\ufeffone a b.ark:2\r\n\r\n  two\t m.txt \r\n\r\n")
    assert listed("t.scp") == [("one", A.tolist()), ("two", A.tolist())]


def test_a_script_starts_from_the_working_directory(monkeypatch):
    Path("data").mkdir()
    write_table("data/t.ark", {"x": A}, scp="data/t.scp")
    assert listed("data/t.scp") == [("x", A.tolist())]
    monkeypatch.chdir("data")
    with refused("t.scp") as caught:
        listed("t.scp")
    assert "line 1: data/t.ark is unreadable" in str(caught.value)


@pytest.mark.parametrize("span", ["1:2", "0:0", ":", ":,1:2", "1:3,0:0", "2:6"])
@every_form
def test_ranges_are_kaldis(form, span):
    write_table("t.ark", {"x": A}, **form)
    put("t.scp", f"x t.ark:2[{span}]\n")
    with kaldi_native_io.SequentialFloatMatrixReader("scp:t.scp") as reader:
        assert listed("t.scp") == [(key, array.tolist()) for key, array in reader]


def test_entries_of_one_object_share_no_memory():
    write_matrix("v", A[1])
    table = read_table(put("t.scp", "a v\nb v[1:2]\nc v\n"))
    for expected in [[3, 4, 5], [4, 5], [3, 4, 5]]:
        _, array = next(table)
        assert array.tolist() == expected
        array[:] = 0


@pytest.mark.parametrize("span", ["", "1", "2:1", "-1:2", "0:7", "4:5", ":,0:3", ":,:,:", "1:"])
def test_a_bad_range_is_refused(span):
    write_matrix("m", A)
    with refused("t.scp") as caught:
        listed(put("t.scp", f"x m\ny m[{span}]\n"))
    assert f"line 2: the range is [{span}]" in str(caught.value)


@pytest.mark.parametrize("command", ["touch ran |", "touch ran | ", "| touch ran"])
def test_no_command_runs_unasked(command):
    for call in [read_matrix, read_table, lambda path: write_matrix(path, A)]:
        for path in [command, Path(command)]:
            with refused("path"):
                call(path)
    for suffix in ["", "\r", "[0:1]", ":0"]:
        with refused("t.scp") as caught:
            listed(put("t.scp", f"x {command}{suffix}\n"))
        assert "allow_commands=True" in str(caught.value)
    with refused("allow_commands"):
        read_matrix(command, allow_commands="no")
    assert list(folder()) == ["t.scp"]


def test_commands_run_when_allowed():
    write_matrix("m", A)
    write_table("t.ark", {"x": A})
    same(read_matrix("cat m |", allow_commands=True), A)
    assert listed("cat t.ark | cat |", allow_commands=True) == [("x", A.tolist())]
    assert listed(put("t.scp", "x cat m |[1:1]"), allow_commands=True) == [("x", [[3, 4, 5]])]
    with refused("cat t.ark; exit 3 |") as caught:
        listed("cat t.ark; exit 3 |", allow_commands=True)
    assert "status 3" in str(caught.value)


def test_a_named_pipe_is_read():
    write_table("t.ark", {"x": A})
    data = Path("t.ark").read_bytes()
    os.mkfifo("pipe")
    threading.Thread(target=put, args=("pipe", data), daemon=True).start()
    assert listed("pipe") == [("x", A.tolist())]


def test_a_pickle_is_not_loaded():
    with refused("t.ark"):
        listed(put("t.ark", b"x PKLcos\nmkdir\n(Vran\ntR."))
    assert list(folder()) == ["t.ark"]


@pytest.mark.parametrize(
    ("value", "form"),
    [*((A, form) for form in FORMS), (A[0], {}), (A[0], {"binary": False}), (A.astype(float), {})],
)
def test_every_truncation_raises(capfd, value, form):
    write_matrix("m", value, **form)
    write_table("t.ark", dict.fromkeys(["k1", "k2", "k3"], value), scp="t.scp", **form)
    single, table, whole = Path("m").read_bytes(), Path("t.ark").read_bytes(), listed("t.ark")
    newline = form.get("binary") is False  # Which text does not need at its end.
    for size in range(len(single) - newline):
        with refused("cut.mat"):
            read_matrix(put("cut.mat", single[:size]))
    for size in range(1, len(table) - newline):
        put("t.ark", table[:size])
        with refused("t.scp") as caught:
            listed("t.scp")
        assert "t.ark is truncated" in str(caught.value)
        entries, over = divmod(size + newline, len(table) // 3)
        if entries and over <= newline:  # Between entries, an archive is a whole shorter one.
            assert listed("t.ark") == whole[:entries]
        else:
            with refused("t.ark"):
                listed("t.ark")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "data",
    [
        b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1),
        b"\0BFM " + struct.pack("<bibif", 4, -1, 4, -1, 0),
        b"\0BFM " + struct.pack("<bibif", 8, 1, 4, 1, 0),
        b"\0BFM " + struct.pack("<bibiff", 4, 1, 4, 1, 0, 0),
        b"\0BDV " + struct.pack("<bi", 4, 2**31 - 1),
        b"\0BCM " + struct.pack("<ffii", 0, 1, 2**16, 2**16),
        b"\0B" + struct.pack("<bibi", 4, 2, 4, 7),
        b"\0B" + struct.pack("<bibibi", 4, 2, 4, 7, 8, 7),
        b"\0B" + struct.pack("<bi", 4, -1),
        b"[\n 1 2\n 3 ]",
        b"[ 1,5 2 ]",
        b"[ 1 \xff ]",
        b"[ 1 2\nnext [ 3 4 ]",
        b"[ 1 ]\n" + bytes(64),
    ],
    ids=repr,
)
def test_damage_names_the_file(data):
    with refused("bad.mat"):
        read_matrix(put("bad.mat", data))
    with refused("bad.ark"):
        listed(put("bad.ark", b"good [ 1 ]\nbad " + data))


def test_another_type_is_named():
    with refused("t.ark", "UNIMPLEMENTED", seqwire.UnsupportedError) as caught:
        listed(put("t.ark", b"utt \0BSM \4\0\0\0\0"))
    assert str(caught.value).startswith("read_table: key 'utt': t.ark is of type 'SM' at byte 4")


def test_an_archive_can_be_rewritten_from_itself():
    write_table("t.ark", {"a": A, "b": A})
    write_table("t.ark", ((key, -array) for key, array in read_table("t.ark")))
    assert listed("t.ark") == [("a", (-A).tolist()), ("b", (-A).tolist())]


def test_a_reader_keeps_to_the_archive_that_it_opened():
    write_table("t.ark", {"a": A, "b": A})
    overtaken = read_table("t.ark")
    next(overtaken)
    write_table("t.ark", {"c": -A})
    assert [(key, array.tolist()) for key, array in overtaken] == [("b", A.tolist())]


@pytest.mark.parametrize(
    ("argument", "change"),
    [
        *(("a key", {"items": {"a": A, key: A}}) for key in ["", "b c", "b\n", 7]),
        ("items", {"items": None}),
        ("items[0]", {"items": [A]}),
        ("items['b']", {"items": {"a": A, "b": [[1], [2, 3]]}}),
        ("items['b'].shape", {"items": {"b": A[None]}}),
        ("items['b'].dtype", {"items": {"b": A * 1j}}),
        ("items['b'].shape", {"items": {"b": A[0]}, "compress": True}),
        *(
            ("items['b']", {"items": {"b": [row]}, "compress": True})
            for row in [[np.nan], [np.inf], [1e300], [-3e38, 3e38]]
        ),
        ("compress", {"compress": "gzip"}),
        ("compress", {"compress": True, "binary": False}),
        *(("path", {"path": path}) for path in ["scp:t.ark", "t.scp", " t.ark", "", None]),
        *(("scp", {"scp": scp}) for scp in ["./t.ark", ".", "| cat", True]),
    ],
)
def test_a_refused_write_changes_nothing(argument, change):
    write_table("t.ark", {"old": A}, scp="t.scp")
    before = folder()
    with refused(argument):
        write_table(**{"path": "t.ark", "items": {"new": A}, "scp": "t.scp"} | change)
    assert folder() == before


@pytest.mark.parametrize("rows", [50, 5000])  # Within a write buffer, and beyond it.
@every_form
def test_a_full_disk_is_named_and_changes_nothing(tmp_path, form, rows):
    write_table("t.ark", {"old": A}, scp="t.scp")
    before = folder()
    program = f"""
import os, resource, seqwire.kaldi
os.chdir({str(tmp_path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    seqwire.kaldi.write_table("t.ark", dict(new=[[1, 2, 3]] * {rows}), scp="t.scp", **{form})
except OSError as error:
    print(error.errno, error.filename)
"""
    done = run_python("-B", "-c", program)
    assert (done.returncode, done.stdout) == (0, f"{errno.EFBIG} t.ark\n"), done.stderr
    assert folder() == before


def test_a_write_keeps_links_and_permissions():
    Path(put("m", "")).chmod(0o640)
    Path("link").symlink_to("m")
    write_matrix("link", A)
    same(read_matrix("m"), A)
    assert Path("m").stat().st_mode & 0o777 == 0o640


def test_a_missing_path_is_named():
    for call in [read_matrix, listed, lambda path: write_matrix(path, A)]:
        with pytest.raises(FileNotFoundError, match="absent/m"):
            call("absent/m")


@every_form
def test_no_form_needs_the_library_or_a_temporary_file(monkeypatch, form):
    monkeypatch.setitem(sys.modules, "kaldi_native_io", None)
    monkeypatch.setattr("tempfile.tempdir", "absent")
    write_matrix("m", A, **form)
    np.testing.assert_allclose(read_matrix("m"), A, atol=0.1)
