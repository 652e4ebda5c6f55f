"""One suite for both backends: `--backend` picks the one that the shared server runs on."""

import gc

import hypothesis
import numpy as np
import pytest
import torch

pytest.register_assert_rewrite("helpers")

import seqwire  # noqa: E402
from helpers.processes import Server  # noqa: E402
from helpers.proxy import Proxy  # noqa: E402

torch.set_num_threads(1)  # Its idle threads spin, and would take the server's cores.

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    # The examples of one test share its session and leave nothing in it.
    suppress_health_check=[
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.too_slow,
    ],
)
hypothesis.settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=["cpu", "cuda"],
        default="cpu",
        help="what the server under test runs on; cuda fails where there is no GPU",
    )
    parser.addoption(
        "--capability", default="", help="have that server take an older GPU's paths, such as 75"
    )
    parser.addoption(
        "--install", action="store_true", help="also run the tests that need a package index"
    )
    parser.addoption(
        "--all-samples",
        action="store_true",
        help="run all of PyTorch's samples, and on a GPU ONNX's, and not a seeded part",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: tests what only the CUDA backend has")
    config.addinivalue_line("markers", "install: downloads packages")


def pytest_collection_finish():
    gc.freeze()  # Each full collection would take 0.3 s to walk the libraries and the tests.


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and item.config.getoption("--backend") != "cuda":
        pytest.skip("only the CUDA backend has this engine; run with --backend cuda")
    if item.get_closest_marker("install") and not item.config.getoption("--install"):
        pytest.skip("this downloads packages; run with --install")


@pytest.fixture(scope="session")
def backend(request):
    return request.config.getoption("--backend")


@pytest.fixture(scope="session")
def server(backend, request):
    """Its lease is short, so that a killed client's memory does not wait for the next test."""
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--lease", 1
    with Server(*options, env={"SEQWIRE_CAPABILITY": request.config.option.capability}) as running:
        yield running


@pytest.fixture(scope="session")
def server_without_clusters():
    """A CUDA server that picks its kernels as it would on a GPU without thread block clusters."""
    options = "--listen", "127.0.0.1:0", "--backend", "cuda"
    with Server(*options, env={"SEQWIRE_NO_CLUSTERS": "1"}) as running:
        yield running


@pytest.fixture
def gpu(server):
    """A fresh session, seeded so that new layers are the same in every run."""
    with seqwire.connect(server.address) as session:
        session.seed(0)
        yield session


@pytest.fixture
def proxy(server):
    with Proxy(server.address) as running:
        yield running


@pytest.fixture
def distant(proxy):
    with seqwire.connect(proxy.address) as session:
        yield session
        proxy.to_server.set()
        proxy.to_client.set()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
