"""Tokens, TLS and client certificates, and that no secret reaches a log."""

import codecs
import datetime
import ipaddress
import json
import re

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import seqwire
from helpers.processes import PATIENCE_SECONDS, SERVE, Server, run_python
from helpers.wire import SERVICE, channel_to

LOOPBACK = "--listen", "127.0.0.1:0", "--backend", "cpu"
STATUS = "-m", "seqwire_server", "status"
TOKEN, SECOND, WRONG = "first-0123456789abcdef", "second-0123456789abcdef", "wrong-0123456789abcde"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Tokens, an authority with a server and a client under it, and a stranger."""
    folder, now, keys = tmp_path_factory.mktemp("secrets"), datetime.datetime.now(datetime.UTC), {}
    (folder / "tokens").write_text(f"# The team\n{TOKEN}\n\n{SECOND}  # Ada\r\n")
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    for name, issuer in {"ca": "ca", "server": "ca", "client": "ca", "odd": "odd"}.items():
        key = keys[name] = ec.generate_private_key(ec.SECP256R1())
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (issuer, name))
        day = datetime.timedelta(1)
        certificate = (
            x509.CertificateBuilder(*names, key.public_key(), len(keys), now - day, now + day)
            .add_extension(x509.BasicConstraints(name == issuer, None), critical=True)
            .add_extension(host, critical=False)
            .sign(keys[issuer], hashes.SHA256())
        )
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        (folder / f"{name}.key").write_bytes(private)
    return folder


@pytest.fixture(scope="module")
def guarded(files):
    with Server(*LOOPBACK, env={"SEQWIRE_TOKENS": str(files / "tokens")}) as server:
        yield server


def tls_options(files):
    return "--tls-cert", files / "server.crt", "--tls-key", files / "server.key"


def works(address, **options):
    with seqwire.connect(address, **options) as gpu:
        return gpu.tensor(5).item() == 5


def test_each_token_admits(guarded, monkeypatch):
    assert works(guarded.address, token=TOKEN)
    monkeypatch.setenv("SEQWIRE_TOKEN", SECOND + "\n")
    assert works(guarded.address)


@pytest.mark.parametrize(
    ("token", "why"),
    [
        (None, "needs a token"),
        (WRONG, "not known(?!:)"),
        (f'"{TOKEN}"', "not known: its quotes are part of the token"),
        (f"{TOKEN}#ada", "not known: its # and what follows"),
    ],
)
def test_other_callers_are_refused(guarded, token, why):
    with pytest.raises(seqwire.AuthenticationError, match=why):
        seqwire.connect(guarded.address, token=token)


@pytest.mark.parametrize(
    "method",
    [
        f"{SERVICE}/GetInfo",
        f"{SERVICE}/CtcLoss",
        "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
def test_every_method_but_health_needs_a_token(guarded, method):
    with channel_to(guarded.address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/{method}")(b"", timeout=PATIENCE_SECONDS)
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_status_gives_health_to_anyone_and_details_for_a_token(guarded):
    bare = run_python(*STATUS, guarded.address)
    full = run_python(*STATUS, guarded.address, env={"SEQWIRE_TOKEN": TOKEN})
    assert (bare.returncode, full.returncode) == (0, 0)
    assert "health   SERVING\ndetails  withheld: it needs a token" in bare.stdout
    assert "CPU (cpu)" in full.stdout


def test_tls_checks_the_server(files, monkeypatch):
    with Server(*LOOPBACK, *tls_options(files)) as server:
        for options in [{}, {"tls": True}, {"ca": files / "odd.crt"}]:
            with pytest.raises(seqwire.UnavailableError, match="TLS"):
                seqwire.connect(server.address, timeout=0.3, **options)
        assert run_python(*STATUS, server.address, "--ca", files / "ca.crt").returncode == 0
        monkeypatch.setenv("SEQWIRE_CA", str(files / "ca.crt"))
        assert works(server.address)


def test_mutual_tls_checks_the_client(files):
    def identity(name):
        return {"cert": files / f"{name}.crt", "key": files / f"{name}.key"}

    ca = files / "ca.crt"
    with Server(*LOOPBACK, *tls_options(files), "--tls-client-ca", ca) as server:
        assert works(server.address, ca=ca, **identity("client"))
        for options in [{}, identity("odd")]:
            with pytest.raises(seqwire.UnavailableError, match="TLS"):
                seqwire.connect(server.address, ca=ca, timeout=0.3, **options)


def test_an_https_address_implies_tls(files):
    options = "--listen", "grpcs://127.0.0.1:0", "--backend", "cpu", *tls_options(files)
    with Server(*options) as server:
        usual = {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(files / "ca.crt")}
        done = run_python(*STATUS, f"https://{server.address}/", env=usual)
    assert "SERVING" in done.stdout, done.stderr


def test_byte_order_marks_are_ignored_even_in_joined_files(files, tmp_path):
    def marked(*names):
        path = tmp_path / "+".join(names)
        path.write_bytes(b"".join(codecs.BOM_UTF8 + (files / name).read_bytes() for name in names))
        return path

    authorities = marked("odd.crt", "ca.crt")
    with Server(
        *LOOPBACK, "--tokens", marked("tokens", "tokens"), "--tls-client-ca", authorities,
        "--tls-cert", marked("server.crt"), "--tls-key", marked("server.key"),
    ) as server:  # fmt: skip
        identity = {"cert": marked("client.crt"), "key": marked("client.key")}
        assert works(server.address, token=TOKEN, ca=authorities, **identity)


def test_a_pem_file_that_grpc_cannot_use_is_explained(files, guarded, tmp_path):
    (tmp_path / "flat").write_bytes((files / "ca.crt").read_bytes().replace(b"\n", b"\\n"))
    for options, complaint in [
        ({"ca": tmp_path / "flat"}, "ca is without line breaks"),
        ({"cert": files / "client.key", "key": files / "client.crt"}, "cert is .* a certificate"),
        ({"cert": files / "client.crt", "key": files / "client.crt"}, "key is .* a private key"),
    ]:
        with pytest.raises(seqwire.InvalidArgumentError, match=complaint):
            seqwire.connect(guarded.address, timeout=0.3, **options)


def test_a_likely_mistake_in_a_token_draws_a_warning_and_the_line_is_taken_whole(tmp_path, capfd):
    mistakes = {
        f'"{TOKEN}"': "quotes",
        f"'{TOKEN}'": "quotes",
        f"{TOKEN}#ada": "comment",
        f"ada:{TOKEN}": "one token",
        f"TOKEN={TOKEN}": "one token",
        f"{TOKEN},": "one token",
        "-" * 20: "no letters",
    }
    (tmp_path / "tokens").write_text("\n".join([*mistakes, f'{SECOND}+/== # Ada\'s, "old"']))
    with Server(*LOOPBACK, "--tokens", tmp_path / "tokens") as server:
        log = capfd.readouterr().err
        assert all(works(server.address, token=token) for token in mistakes)
        with pytest.raises(seqwire.AuthenticationError):
            seqwire.connect(server.address, token=TOKEN)
    warnings = [line for line in log.splitlines() if '"warning"' in line]
    for number, (warning, word) in enumerate(zip(warnings, mistakes.values(), strict=True), 1):
        assert f"line {number} of --tokens" in warning
        assert word in warning
    assert not re.search("0123456789|ada", log)


def test_the_log_is_json_whatever_clients_say_and_holds_no_secret(files, capfd):
    forgery = '/x/"},{"level": "critical", "message": "%s %(name)s'
    with Server(*LOOPBACK, "--tokens", files / "tokens") as server:
        assert works(server.address, token=TOKEN)
        with channel_to(server.address) as channel, pytest.raises(grpc.RpcError):
            channel.unary_unary(forgery)(b"", metadata=[("authorization", f"Bearer {WRONG}")])
    log = capfd.readouterr().err
    entries = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert [each["method"] for each in entries if each["level"] != "info"] == [forgery]
    assert "0123456789" not in log


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--tokens", TOKEN], "unreadable"),
        (["--tokens", "spaced"], "line 1 of --tokens"),
        (["--tokens", "empty"], "without tokens"),
        (["--tls-client-ca", "ca.crt"], "both --tls-cert and --tls-key"),
        (["--tls-cert", "server.crt", "--tls-key", "client.key"], "key of --tls-cert"),
        (["--tls-cert", "server.crt", "--tls-key", "tokens"], "PEM"),
    ],
)
def test_bad_secrets_stop_the_server_and_are_not_shown(files, options, complaint, monkeypatch):
    monkeypatch.chdir(files)
    (files / "spaced").write_text(f"ada {TOKEN}")
    (files / "empty").write_text("# Nobody\n")
    done = run_python(*SERVE, *LOOPBACK, *options)
    assert done.returncode == 1
    assert complaint in done.stderr
    assert "0123456789" not in done.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"token": f"{TOKEN}\nx"},
        {"token": TOKEN.encode()},
        {"ca": TOKEN},
        {"cert": "client.crt"},
        {"tls": False, "ca": "ca.crt"},
    ],
)
def test_bad_credentials_raise_at_the_call_and_are_not_shown(guarded, options):
    with pytest.raises(seqwire.InvalidArgumentError) as caught:
        seqwire.connect(guarded.address, **options)
    assert "0123456789" not in str(caught.value)
