"""Default limits follow the process's and the container's, and the CPU counts what it takes."""

import contextlib
import math
import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import seqwire
from fuzz.calls import NAMES, table_call
from fuzz.script import Script
from helpers.processes import Server
from helpers.wire import SERVICE, channel_to
from seqwire import text
from seqwire._shared.wire import DTYPES
from seqwire.v1.compute_pb2 import Command
from seqwire_server.backends import host, open_backend
from seqwire_server.backends.cpu import primitives
from seqwire_server.objects.memory import Account
from seqwire_server.sessions import Session

MIB, GIB = 1 << 20, 1 << 30
CPU = "--listen", "127.0.0.1:0", "--backend", "cpu"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")


def container(folder, mounts, groups, limits):
    """What /proc/self and the cgroup file systems would show."""
    lines = (
        f"1 1 0:1 {root} {folder / at} rw shared:1 - {kind} none rw" for root, at, kind in mounts
    )
    (folder / "mountinfo").write_text("\n".join(lines))
    (folder / "cgroup").write_text(groups)
    for name, limit in limits.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{limit}\n")


@pytest.mark.parametrize(
    ("mounts", "groups", "limits"),
    [
        pytest.param([("/", "c", "cgroup2")], "0::/", {"c/memory.max": 900 * MIB}, id="docker"),
        pytest.param(
            [("/", "c", "cgroup2")],
            "0::/job/step/task",
            {"c/job/memory.max": 900 * MIB, "c/job/step/task/memory.max": "max"},
            id="a limit further up",
        ),
        pytest.param(
            [("/docker/a", "m", "cgroup"), ("/", "u", "cgroup2"), ("/", "p", "proc")],
            "5:cpu,cpuacct:/other\n4:memory:/docker/a\n0::/",
            {"m/memory.limit_in_bytes": 900 * MIB},
            id="version 1",
        ),
    ],
)
def test_the_limit_of_a_container_is_found(mounts, groups, limits, tmp_path, monkeypatch):
    container(tmp_path, mounts, groups, limits)
    (tmp_path / "status").write_text(f"Name:\ta kB\nVmRSS:\t  {300 << 10} kB\n")
    monkeypatch.setattr(host, "PROC", tmp_path)
    assert host.available_bytes() == 400 * MIB


@on_linux
def test_filling_a_server_under_ulimit_is_an_error_for_that_client():
    prelude = f"""
        import resource, seqwire_server.transport
        from seqwire_server.backends.host import _status
        resource.setrlimit(resource.RLIMIT_AS, (_status()["VmSize"] + {GIB},) * 2)
    """
    with Server(*CPU, prelude=prelude) as server, seqwire.connect(server.address) as gpu:
        assert 256 * MIB < gpu.info().limits.memory_bytes <= GIB // 2
        held = []
        for size in (64 * MIB, MIB):
            with pytest.raises(seqwire.OutOfMemoryError, match="holds"):  # noqa: PT012
                while True:
                    held.append(gpu.zeros(size // 4))
                    gpu.sync()
        del held[-2:]
        assert not held[0].numpy().any()
        with contextlib.ExitStack() as stack:
            others = [stack.enter_context(seqwire.connect(server.address)) for _ in range(20)]
            assert [each.tensor(1).item() for each in others] == [1] * 20


@on_linux
def test_an_allocation_that_nothing_counts_fails_before_the_container_is_full(tmp_path):
    container(tmp_path, [("/", "c", "cgroup2")], "0::/", {"c/memory.max": GIB})
    (tmp_path / "status").symlink_to("/proc/self/status")
    prelude = f"""
        import numpy, pathlib
        from seqwire_server.backends import host
        from seqwire_server.commands import HANDLERS
        host.PROC = pathlib.Path({str(tmp_path)!r})
        HANDLERS["seed"] = lambda *_: numpy.empty({GIB}, "u1")[:0].tolist()
    """
    with Server(*CPU, prelude=prelude) as server, seqwire.connect(server.address) as gpu:
        assert gpu.info().limits.memory_bytes < GIB // 2
        gpu.seed(0)
        with pytest.raises(seqwire.OutOfMemoryError, match="out of memory"):
            gpu.sync()
        assert gpu.tensor(5).item() == 5


@on_linux
def test_a_crowd_of_uploads_cannot_end_a_small_server():
    """Its device is slow, so all that the clients may send ahead waits in the server."""
    prelude = f"""
        import resource, seqwire_server.transport, time
        from seqwire_server.backends.host import _status
        from seqwire_server.commands import HANDLERS
        resource.setrlimit(resource.RLIMIT_AS, (_status()["VmSize"] + {GIB},) * 2)
        seqwire_server.sessions.executor.self_test = lambda *_: None
        HANDLERS["upload"] = HANDLERS["upload_chunk"] = lambda *_: time.sleep(0.01)
    """

    def upload(gpu):
        try:
            gpu.tensor(np.zeros(4 * MIB, np.float32))
            gpu.sync()
        except seqwire.SessionLostError as error:
            return str(error)
        return ""

    with Server(*CPU, prelude=prelude) as server, contextlib.ExitStack() as stack:
        light, *crowd = (stack.enter_context(seqwire.connect(server.address)) for _ in range(61))
        with ThreadPoolExecutor(len(crowd)) as threads:
            failures = [*filter(None, threads.map(upload, crowd))]
        assert 0 < len(failures) < len(crowd)
        assert all("messages in flight" in each for each in failures)
        assert not upload(light)


def test_no_room_for_a_message_is_said_to_be_that():
    prelude = """
        from seqwire_server.transport import conversation, service

        def no_room(*_):
            raise MemoryError

        conversation.decode_request = service.stateless.ctc_loss = no_room
    """
    with Server(*CPU, prelude=prelude) as server, channel_to(server.address) as channel:
        with pytest.raises(seqwire.SessionLostError, match="no host memory"):
            seqwire.connect(server.address).sync()
        call = channel.unary_unary(f"/{SERVICE}/CtcLoss").future(b"")
        assert call.code().name == "RESOURCE_EXHAUSTED"


def test_all_sessions_programs_have_a_limit():
    prelude = f"from seqwire_server.sessions import executor; executor.PROGRAM_SHARE = {2**60}"
    with Server(*CPU, prelude=prelude) as server, seqwire.connect(server.address) as gpu:
        total = gpu.zeros(1)
        with pytest.raises(seqwire.OutOfMemoryError, match="the server's programs"):  # noqa: PT012
            with gpu.record():
                total += 1
            gpu.sync()


def test_what_is_built_on_the_host_must_fit_there_whatever_the_device_has(backend):
    prelude = f"""
        from seqwire_server.backends import host
        from seqwire_server.commands import HANDLERS
        HANDLERS["seed"] = lambda *_: setattr(host, "available_bytes", lambda: {MIB})
    """
    options = "--listen", "127.0.0.1:0", "--backend", backend
    with Server(*options, prelude=prelude) as server, seqwire.connect(server.address) as gpu:
        gpu.seed(0)
        with pytest.raises(seqwire.OutOfMemoryError, match="of host memory"):  # noqa: PT012
            words(gpu, lexicon=["abcdefgh"] * 20_000)
            gpu.sync()
        words(gpu, lexicon=["abc"])
        gpu.sync()


# Between two `seed` commands, it finds the most that was asked for and the most that was allocated.
MEASURE = """
    import tracemalloc
    from seqwire_server.objects.memory import Account
    from seqwire_server.commands import HANDLERS

    def require(self, nbytes, *more, plain=Account.require):
        asked.append(nbytes)
        plain(self, nbytes, *more)

    def report(*_):
        if tracemalloc.is_tracing():
            print(max(asked), tracemalloc.get_traced_memory()[1], flush=True)
        asked.clear()
        (tracemalloc.stop if tracemalloc.is_tracing() else tracemalloc.start)()

    asked, Account.require, HANDLERS["seed"] = [], require, report
"""


def words(gpu, **options):
    return text.Decoder(gpu, text.Alphabet(["_", "|", *"abcdefghijklmnop"]), **options).decode


SEARCHES = {
    "wide beam": ((150, 1, 18), lambda gpu: lambda x: seqwire.Ctc(gpu).decode(x, beam=200)),
    "many classes": ((3, 1, 20_000), lambda gpu: lambda x: seqwire.Ctc(gpu).decode(x, beam=256)),
    "greedy": ((500, 8, 500), lambda gpu: seqwire.Ctc(gpu).decode),
    "words": ((15, 18), lambda gpu: words(gpu, beam=200)),
    "many words": ((300, 18), lambda gpu: words(gpu, beam=16)),
}


@pytest.fixture(scope="module")
def measured():
    with Server(*CPU, prelude=MEASURE) as server:
        yield server


@pytest.mark.parametrize(("shape", "make"), SEARCHES.values(), ids=SEARCHES)
def test_a_search_takes_about_what_it_asks_for(measured, shape, make, rng):
    with seqwire.connect(measured.address) as gpu:
        x, search = gpu.tensor(rng.standard_normal(shape, np.float32)), make(gpu)
        gpu.seed(0)
        search(x)
        gpu.seed(0)
        gpu.sync()
    asked, taken = map(int, measured.process.stdout.readline().split())
    assert asked / 4 < taken <= asked


class Large(Script):
    """Every axis has one size. Unless it `uploads`, it only finds the largest operand's size."""

    def __init__(self, name, size, uploads):
        super().__init__(random.Random(name), small=True)
        self.size, self.uploads, self.largest = lambda _=0: size, uploads, 0
        table_call(self, name)

    def operand(self, shape, dtype, draw, written=False):
        self.largest = max(self.largest, size := math.prod(shape))
        return {"handle": self.upload(draw(size).reshape(shape), dtype) if self.uploads else 1}


def test_no_member_of_a_matrix_takes_much_more_than_it_asks_for():
    """Work in blocks takes up to 3 MiB whatever the size. A copy of an operand takes more."""
    backend, found, asked = open_backend("cpu", 0), {}, []

    class Noting(Account):
        def require(self, nbytes, *_):
            asked.append(nbytes)

    for name in NAMES:
        sizes = (n for n in (600, 1000, 10**6) if Large(name, n, False).largest >= 10**6)
        if not name.startswith("matrix.") or not (size := next(sizes, None)):
            continue
        commands = Large(name, size, True).commands
        at = [each.WhichOneof("operation") in ("call", "matrix_call") for each in commands].index(
            True
        )
        session = Session(backend, account := Noting("the test", GIB), None)
        backend.primitives.require = account.require
        session.begin(commands[:at])
        session.advance(math.inf)
        asked[:] = [0]
        tracemalloc.start()
        session.begin([commands[at]])
        answers, _ = session.advance(math.inf)
        if not answers:  # Random values are no positive definite matrix.
            found[name] = tracemalloc.get_traced_memory()[1] - max(asked)
        tracemalloc.stop()
        session.close()
    assert len(found) > 90
    assert {name: extra for name, extra in found.items() if extra > 3.5 * MIB} == {}


@pytest.mark.parametrize("block", [3, 70])
def test_blocks_do_not_change_a_members_result(block, monkeypatch):
    def results():
        for name in (each for each in NAMES if each.startswith("matrix.")):
            script = Script(random.Random(name))
            script.size = lambda _=0: 11
            script.variant = lambda *options: "float64" if "float64" in options else options[-1]
            table_call(script, name)
            session = Session(open_backend("cpu", 0), Account("the test", GIB), None)
            session.begin([Command(seed={"seed": 1}), *script.commands])
            [answer], _ = session.advance(math.inf)
            dtype = DTYPES.name(answer.reply.read_chunk.dtype, "dtype")
            yield name, np.frombuffer(answer.pending.result(), dtype)

    whole = dict(results())
    monkeypatch.setattr(primitives, "_BLOCK", block)
    for name, values in results():
        np.testing.assert_allclose(values, whole[name], 1e-12, 1e-14, err_msg=name)
