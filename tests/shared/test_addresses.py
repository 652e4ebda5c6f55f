"""Addresses as people write them, for `connect`, `--listen` and `--metrics`."""

import json
import urllib.request

import pytest

import seqwire
from helpers.processes import PATIENCE_SECONDS, Server
from seqwire._link.endpoint import find_endpoint
from seqwire_cli.serve import parse_listen

COMMON = ["grpc://{}", "http://{}/", "TCP://{}", " {}", "{}/", "\t{} \r\n", "\ufeff{}"]
GRPCS_OWN = ["dns:{}", "dns:///{}", "ipv4:{}", "ipv4:{0},{0}", "{} "]


def works(address):
    with seqwire.connect(address) as gpu:
        return gpu.tensor(5).item() == 5


def target(address, tls=None):
    endpoint = find_endpoint(address, None, tls, None, None, None)
    return endpoint.address, endpoint.pems is not None


@pytest.mark.parametrize("form", COMMON + GRPCS_OWN)
def test_connect_takes(server, form):
    assert works(form.format(server.address))


def test_the_variable_and_bytes_are_read_alike(server, monkeypatch):
    assert works(server.address.encode())
    monkeypatch.setenv("SEQWIRE_ADDRESS", f" grpc://{server.address}/")
    assert works(None)


@pytest.mark.parametrize(
    ("address", "host"),
    [
        ("gpubox", "gpubox"),
        ("http://gpu_1.example./", "gpu_1.example."),
        ("gpubox:", "gpubox"),
        ("[::1]:", "[::1]"),
        ("127.0.0.1", "127.0.0.1"),
        ("[::1]", "[::1]"),
        ("::1", "[::1]"),
    ],
)
def test_no_port_means_50051_or_443_with_tls(address, host):
    assert target(address) == (f"{host}:50051", False)
    assert target(address, tls=True) == (f"{host}:443", True)
    assert parse_listen(address, tls=False) == f"{host}:50051"
    assert parse_listen(address, tls=True) == f"{host}:443"


@pytest.mark.parametrize(
    ("address", "meant"),
    [
        ("gpubox: 1", ("gpubox:1", False)),
        ("grpc://[::1] : 1", ("[::1]:1", False)),
        ("\ufeffhttps://gpubox", ("gpubox:443", True)),
        ("\ufeffunix:/run/s", ("unix:/run/s", False)),
    ],
)
def test_spaces_around_the_colon_and_a_byte_order_mark_are_ignored(address, meant):
    assert target(address) == meant


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_a_secure_scheme_means_tls_and_cannot_be_overruled(scheme):
    assert target(f"{scheme}://gpubox") == ("gpubox:443", True)
    with pytest.raises(seqwire.InvalidArgumentError, match=f"tls is False.*{scheme}"):
        target(f"{scheme}://gpubox", tls=False)


@pytest.mark.parametrize(
    "address",
    [
        "grpc:50051",  # A host of that name.
        "gpubox:https",
        "dns:///gpubox",
        "dns://resolver:53/gpubox:1",
        "ipv6:[::1]:1,[::2]:1",
        "unix:70000",
        "unix:///run/a%20b ",
        "unix-abstract:a/",
        "vsock:3:70000",
        "xds:///gpubox",
    ],
)
def test_other_targets_reach_grpc_unchanged(address):
    assert target(address) == (address, False)


@pytest.mark.parametrize(
    "address",
    [
        *[" ", "50051", 50051, ":50051", "/run/s", "./s", "http://", "http://a:1/v1", "a:65536"],
        *['"a:1"', "'a:1'", '"unix:/run/s"', "<a>:1", "$HOST:1", "a 50051", "a\uff1a1", "me@a:1"],
    ],
)
def test_what_is_no_address_is_refused(address):
    with pytest.raises(seqwire.InvalidArgumentError, match=r"HOST:PORT|65535") as caught:
        target(address)
    assert repr(address) in str(caught.value)


def test_listen_and_metrics_take_urls(capfd):
    options = "--listen", " grpc://127.0.0.1:0/", "--metrics", "http://127.0.0.1:0/metrics"
    with Server(*options, "--backend", "cpu") as server:
        assert server.address.startswith("127.0.0.1:")
        assert works(server.address)
        [entry] = [line for line in capfd.readouterr().err.splitlines() if "metrics" in line]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{json.loads(entry)['address']}", None, PATIENCE_SECONDS) as page:
            assert b"seqwire_serving 1" in page.read()


def test_a_socket_path_means_the_same_at_both_ends(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unix")
    with Server("--listen", address := f" unix:{folder}/a#b?c", "--backend", "cpu") as server:
        assert (folder / "a#b?c").is_socket()
        assert works(address)
        assert works(server.address)
