"""Names and limits in the tokens file, and changes to it while the server runs."""

import contextlib
import http.client
import json
import os
import queue
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import seqwire
from helpers.processes import PATIENCE_SECONDS, Server, eventually, run_python
from helpers.wire import SERVICE, channel_to
from seqwire.v1.ctc_pb2 import CtcLossRequest
from seqwire.v1.transcribe_pb2 import TranscribeRequest
from seqwire_server.transport.tokens import digest, parse_tokens

MIB = 1 << 20
ADA, LAPTOP, BOB, PLAIN, NEW = (f"{n}-0123456789abcdef" for n in ("a", "l", "b", "p", "n"))
ODD = 'Zoë "{x}" \\%s'
TEAM = f"""\
{ADA} name=ada memory=32MiB sessions=3 streams=2 weight=2
{LAPTOP} name=ada  # Her second token.
{BOB} name='{ODD}'
{PLAIN}
"""
QUICK = """
    import sys
    from seqwire_server.transport import people, registry
    people.POLL_SECONDS, registry.QUIET_SECONDS = 0.05, 0
    sys.stderr = open({log!r}, "w")
"""


@pytest.fixture(scope="module")
def running(backend, server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    (tokens := folder / "tokens").write_text(TEAM, "utf-8")
    with seqwire.connect(server.address) as gpu:
        rnn, head = seqwire.Rnn(gpu, "gru", 1, 2), seqwire.Linear(gpu, 2, 3)
        seqwire.save(folder / "m", metadata={"tokens": ["_", "a", "b"]}, rnn=rnn, head=head)
    options = "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--backend", backend
    options += "--tokens", tokens, "--memory", "1GiB", "--model", f"m={folder / 'm'}"
    options += "--max-streams", 4
    with Server(*options, prelude=QUICK.format(log=str(folder / "log"))) as own:

        def log(message):
            lines = (folder / "log").read_text().split("\n")[:-1]
            return [each for each in map(json.loads, lines) if each["message"] == message]

        def write(text, outcome="tokens reloaded"):
            before = len(log(outcome))
            (folder / "next").write_text(text, "utf-8")
            (folder / "next").replace(tokens)
            assert eventually(lambda: len(log(outcome)) > before)

        def metric(name, *labels):
            address = log("serving metrics")[0]["address"]
            with contextlib.closing(http.client.HTTPConnection(address)) as connection:
                connection.request("GET", "/metrics")
                text = connection.getresponse().read().decode()
            assert "0123456789" not in text.replace(".0123456789", "")
            samples = (s for each in text_string_to_metric_families(text) for s in each.samples)
            values = {(s.name, *s.labels.values()): s.value for s in samples}
            return values.get((f"seqwire_{name}", *labels))

        yield SimpleNamespace(
            address=own.address, tokens=tokens, log=log, write=write, metric=metric
        )
    assert "0123456789abcdef" not in (folder / "log").read_text()


@pytest.fixture
def team(running):
    with contextlib.ExitStack() as stack:
        running.connect = lambda token: stack.enter_context(
            seqwire.connect(running.address, token=token)
        )
        yield running
    if running.tokens.read_text("utf-8") != TEAM:
        running.write(TEAM)
    for left in ("sessions",), ("streams",), ("person_memory_bytes", "ada"):
        assert eventually(lambda left=left: running.metric(*left) == 0)


def hold(gpu, mebibytes):
    tensor = gpu.zeros(mebibytes * MIB // 4)
    gpu.sync()
    return tensor


@contextlib.contextmanager
def transcription(team, token):
    """One that waits for its frames."""
    requests = queue.SimpleQueue()
    settings = {"model": "m", "format": "SAMPLE_FORMAT_FLOAT32", "width": 1}
    requests.put(TranscribeRequest(settings=settings).SerializeToString())
    before, metadata = team.metric("streams"), [("authorization", f"Bearer {token}")]
    with channel_to(team.address) as channel:
        method = channel.stream_stream(f"/{SERVICE}/Transcribe")
        call = method(iter(requests.get, None), PATIENCE_SECONDS, metadata)
        assert eventually(lambda: team.metric("streams") > before)
        yield call
        requests.put(None)


def test_all_sessions_of_a_name_share_its_memory(team):
    first, second, other = map(team.connect, (ADA, LAPTOP, BOB))
    held = hold(first, 20), hold(second, 10)
    refusal = "needs 5 MiB, but ada's share holds 30 of its 32 MiB. Of those, this session holds 10"
    with pytest.raises(seqwire.OutOfMemoryError, match=refusal):
        hold(second, 5)
    hold(other, 100)
    held[0].free()
    first.sync()
    hold(second, 22)


def test_when_the_server_is_full_the_refusal_and_the_log_say_who_holds_it(team):
    hog, victim = team.connect(PLAIN), team.connect(ADA)
    held = hold(hog, room := 1020 - (hog.info().server_bytes >> 20))
    with pytest.raises(seqwire.OutOfMemoryError, match=r"the server holds .* session holds 0\."):
        hold(victim, 8)
    entry = team.log("out of memory")[-1]
    assert entry["people"] == [{"person": "token-4", "bytes": room * MIB}]
    assert [(each["person"], each["bytes"]) for each in entry["sessions"]] == [
        ("token-4", 4 * held.size)
    ]
    assert "the server holds" in entry["reason"]


def test_a_name_has_so_many_sessions_and_a_call_without_one_counts(team):
    sessions = list(map(team.connect, (ADA, LAPTOP, ADA)))
    with pytest.raises(seqwire.UnavailableError, match="ada's limit is reached: all 3 sessions"):
        team.connect(LAPTOP)
    with channel_to(team.address) as channel:
        request, metadata = (
            CtcLossRequest().SerializeToString(),
            [("authorization", f"Bearer {ADA}")],
        )
        call = channel.unary_unary(f"/{SERVICE}/CtcLoss").future(request, metadata=metadata)
        assert "ada's limit" in call.details()
        assert dict(call.trailing_metadata()) == {"seqwire-full": "sessions"}
    team.connect(BOB)
    sessions[0].close()
    team.connect(LAPTOP)


def test_live_streams_and_transcriptions_share_a_limit(team):
    ada, bob, frames = team.connect(ADA), team.connect(BOB), np.zeros((3, 1), np.float32)
    with ada.recognize("m") as live, transcription(team, LAPTOP):
        assert team.metric("person_streams", "ada") == 2
        refusal = "ada's limit is reached: all 2 streams"
        with pytest.raises(seqwire.UnavailableError, match=refusal):
            ada.recognize("m")
        with pytest.raises(seqwire.UnavailableError, match=refusal):
            ada.model("m").transcribe(frames)
        with bob.recognize("m"), bob.recognize("m"):
            with pytest.raises(seqwire.UnavailableError, match="the server's limit is reached"):
                bob.recognize("m")
            live.finish()
            ada.model("m").transcribe(frames)


def test_a_checkpoints_features_count_while_they_wait_for_the_last(team, tmp_path, backend):
    with seqwire.connect(team.address, token=BOB) as gpu:
        rnn, head = seqwire.Rnn(gpu, "gru", 512, 2), seqwire.Linear(gpu, 2, 3)
        seqwire.save(tmp_path / "m", rnn=rnn, head=head)
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--tokens", team.tokens
    with (
        Server(*options, "--model", f"m={tmp_path / 'm'}") as own,
        seqwire.connect(own.address, token=ADA) as gpu,
    ):
        with pytest.raises(seqwire.OutOfMemoryError, match=r"ada's share .* of its 32 MiB"):
            gpu.model("m").transcribe(np.zeros((20_000, 512), np.float32))
        gpu.model("m").transcribe(np.zeros((2_000, 512), np.float32))


def test_status_and_the_metrics_show_use_by_name(team):
    held = hold(team.connect(ADA), 3), hold(team.connect(LAPTOP), 4), hold(team.connect(BOB), 9)
    command = "-m", "seqwire_server", "status", team.address
    shown = run_python(*command, env={"SEQWIRE_TOKEN": PLAIN, "PYTHONUTF8": "1"}).stdout
    assert f"person   {ODD}: 9 of 1,024 MiB, 1 of 1,024 sessions, 0 of 4 streams, weight 1" in shown
    assert "person   ada: 7 of 32 MiB, 2 of 3 sessions, 0 of 2 streams, weight 2" in shown
    assert "0123456789" not in shown
    assert team.metric("person_memory_bytes", ODD) == 4 * held[2].size
    assert team.metric("person_memory_limit_bytes", "ada") == 32 * MIB
    assert team.metric("person_sessions", "token-4") == 0
    assert team.log("session opened")[-1]["person"] == ODD


def test_a_health_check_without_a_token_is_no_refusal(team):
    before = team.metric("refusals_total", "token"), team.log("call refused")
    done = run_python("-m", "seqwire_server", "status", "--health", team.address)
    assert (done.returncode, done.stdout.splitlines()[1:]) == (0, ["health   SERVING"])
    assert (team.metric("refusals_total", "token"), team.log("call refused")) == before


def test_new_tokens_and_limits_apply_without_a_restart(team):
    gpu = team.connect(ADA)
    held = hold(gpu, 30)
    team.write(TEAM.replace("32MiB", "8MiB").replace("weight=2", "weight=5") + f"{NEW} name=new")
    assert team.connect(NEW).tensor(1).item() == 1
    assert team.metric("person_weight", "ada") == 5
    with pytest.raises(seqwire.OutOfMemoryError, match="ada's share holds 30 of its 8 MiB"):
        hold(gpu, 1)
    assert not held.numpy().any()


def test_removing_a_token_ends_what_it_opened_and_nothing_else(team):
    lost, kept = team.connect(LAPTOP), team.connect(ADA)
    held, live = (hold(lost, 20), hold(kept, 1)), lost.recognize("m")
    with transcription(team, LAPTOP) as call:
        team.write(TEAM.replace(LAPTOP, NEW))
        assert (call.code().name, call.details()) == ("ABORTED", "its token was removed")
    for use in live.finish, lost.sync:
        with pytest.raises(seqwire.SessionLostError, match="its token was removed"):
            use()
    with pytest.raises(seqwire.AuthenticationError):
        team.connect(LAPTOP)
    assert eventually(lambda: team.metric("person_memory_bytes", "ada") == 4 * held[1].size)
    assert team.metric("person_streams", "ada") == 0
    kept.sync()


def test_a_token_that_moves_or_gets_a_name_keeps_what_it_holds(team):
    held = hold(team.connect(PLAIN), 6)
    for text, name in [(f"{NEW}\n{PLAIN}", "token-2"), (f"{PLAIN} name=p\n{NEW}", "p")]:
        team.write(text)
        assert team.metric("person_memory_bytes", name) == 4 * held.size
    assert team.metric("person_memory_bytes", "token-2") == 0
    with pytest.raises(seqwire.OutOfMemoryError):
        hold(team.connect(NEW), 2000)
    assert [each["person"] for each in team.log("out of memory")[-1]["sessions"]] == ["p"]


@pytest.mark.parametrize("text", ["", f"{ADA} name=ada memo", f"{BOB}\n{ADA[:9]}"])
def test_a_wrong_file_changes_nothing(team, text):
    gpu = team.connect(PLAIN)
    team.write(text, "the earlier tokens stay in force")
    assert team.metric("tokens_current") == 0
    gpu.sync()
    team.connect(LAPTOP)
    team.write(TEAM)
    assert team.metric("tokens_current") == 1


def test_a_link_that_is_swapped_is_followed_as_for_a_kubernetes_secret(tmp_path):
    def publish(version, token):
        (tmp_path / version).mkdir()
        (tmp_path / version / "tokens").write_text(token)
        (tmp_path / "next").symlink_to(version)
        (tmp_path / "next").replace(tmp_path / "..data")

    def is_lost():
        with contextlib.suppress(seqwire.SessionLostError):
            return gpu.sync()
        return True

    publish("first", ADA)
    (tmp_path / "tokens").symlink_to("..data/tokens")
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--tokens", tmp_path / "tokens"
    with Server(*options) as server:
        gpu = seqwire.connect(server.address, token=ADA)
        publish("second", BOB)
        assert eventually(is_lost)
        seqwire.connect(server.address, token=BOB).close()


def test_a_missing_file_changes_nothing(team):
    team.tokens.unlink()
    assert eventually(lambda: team.metric("tokens_current") == 0)
    team.connect(PLAIN)
    team.write(TEAM)


def test_a_file_that_is_still_being_written_is_not_taken(tmp_path):
    """Each reading finds one line more, and only the last has the token."""
    prelude = f"""
        from seqwire_server.transport import people
        lines = [f"{NEW}{{n}}\\n" for n in range(5)] + ["{ADA}\\n{BOB}"]
        texts = iter(["{ADA}", *("".join(lines[:n]) for n in range(1, 6))])
        people.POLL_SECONDS, people.read_text = 0.1, lambda _: next(texts, "".join(lines))
    """
    (tmp_path / "tokens").touch()
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--tokens", tmp_path / "tokens"

    def is_known():
        with contextlib.suppress(seqwire.AuthenticationError):
            seqwire.connect(server.address, token=BOB).close()
            return True

    with (
        Server(*options, prelude=prelude) as server,
        seqwire.connect(server.address, token=ADA) as gpu,
    ):
        assert eventually(is_known)
        gpu.sync()


def test_tokens_may_come_from_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "tokens")
    threading.Thread(target=pipe.write_text, args=[ADA], daemon=True).start()
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--tokens", pipe
    with Server(*options, prelude=QUICK.format(log=os.devnull).replace("0.05", "0")) as server:
        seqwire.connect(server.address, token=ADA).close()
        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.parametrize(
    "fields",
    [
        "name=Zoë memory=8GiB weight=2",
        '\tweight=2.0\tMemory="8 gib"\tname=Zoe\u0308 # name=other\r\n',
        "name = 'Zoë'  memory = 8589934592  weight = 2",
    ],
)
def test_fields_may_be_spelled_in_the_usual_ways(fields):
    assert parse_tokens(f"{ADA} {fields}") == [("Zoë", True, [digest(ADA)], 8 << 30, None, None, 2)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"{ADA} {BOB}", "line 1 of --tokens is malformed after column 18"),
        (f"{ADA} nmae=ada", "only name=, memory="),
        (f"{ADA} name=a name=b", "once at most"),
        (f"{ADA} name= memory=1GiB", "name in line 1"),
        (f'{ADA} name="ada', "malformed after"),
        (f"{ADA} name=token-2", "not token-N"),
        (f"{ADA} name=\x1b[2J", "name in line 1"),
        (f"{ADA} name={BOB}\n{BOB}", "name in line 1 of --tokens is a token"),
        (f"{ADA} memory={BOB}", "memory in line 1"),
        (f"{ADA} sessions=-1", "sessions in line 1"),
        (f"{ADA} streams=1.5", "streams in line 1"),
        (f"{ADA} weight=0", "weight in line 1"),
        (f"{ADA} weight=nan", "weight in line 1"),
        ("name=ada-0123456789 memory=1GiB", "a token first"),
        (f"{ADA} name=a\n{ADA} name=b", "line 2 of --tokens is the token of line 1 again"),
        (f"{ADA} name=a weight=1\n\n{BOB} name=a weight=2", "weight in line 3"),
    ],
)
def test_a_wrong_line_is_named_and_not_shown(text, complaint):
    with pytest.raises(seqwire.InvalidArgumentError, match=complaint) as caught:
        parse_tokens(text)
    assert "0123456789" not in str(caught.value)
