"""seqwire as a user installs it, outside the checkout. These need a package index: --install."""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from processes import PATIENCE_SECONDS, ROOT
from test_docs import block

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

UV = sys.executable, "-m", "uv", "--quiet"
README = block("README.md", "python")
LEARNT = "[[8, 5, 12, 12, 15], [8, 9]]"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A new virtual environment, whose programs cannot see the checkout."""

    def __init__(self, home, *install):
        self.python, self.seqwire = home / "bin" / "python", home / "bin" / "seqwire"
        run(*UV, "venv", "--python", sys.executable, home)
        run(*UV, "pip", "install", "--python", self.python, *install, cwd=home)
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SEQWIRE_", "PYTHON", "PYTEST_"))
        }
        self.home = home

    def run(self, *command, **variables):
        return run(*command, cwd=self.home, env=self.variables | variables)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that is tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def bare_requirements(wheel):
    (distribution,) = importlib.metadata.distributions(path=[str(wheel)])
    return [each for each in distribution.requires if "extra ==" not in each]


def test_the_wheel_ships_its_types_and_kernels(wheel):
    kernels = (ROOT / "server/seqwire_server/backends/cuda/kernels").iterdir()
    wanted = {path.relative_to(ROOT / "server").as_posix() for path in kernels}
    wanted |= {"seqwire/py.typed", "seqwire/v1/compute_pb2.pyi"}
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_readme_works_against_seqwire_serve(wheel, tmp_path, origin):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    url = {"wheel": wheel.as_uri(), "git": f"git+{ROOT.as_uri()}@{commit}"}[origin]
    user = Environment(tmp_path, f"seqwire[server] @ {url}")
    path = os.pathsep.join([str(user.python.parent), os.environ["PATH"]])
    printed = user.run(ROOT / "examples" / "with_server.sh", "python", "-c", README, PATH=path)
    assert printed.splitlines()[-1] == LEARNT


def test_the_bare_client_needs_four_packages(bare_requirements):
    names = sorted(each.partition(">=")[0] for each in bare_requirements)
    assert names == ["grpcio", "numpy", "protobuf", "safetensors"]


def test_the_bare_client_works_at_their_lowest_versions(wheel, bare_requirements, tmp_path, server):
    user = Environment(tmp_path, "--resolution=lowest-direct", wheel, *bare_requirements)
    checkpoint = "    seqwire.save('model', rnn=rnn)\n    seqwire.load('model', rnn=rnn)\n"
    printed = user.run(user.python, "-c", README + checkpoint, SEQWIRE_ADDRESS=server.address)
    assert printed.splitlines()[-1] == LEARNT

    refusal = subprocess.run(
        [user.seqwire, "serve"], env=user.variables, timeout=PATIENCE_SECONDS,
        capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert refusal.returncode == 1
    assert "pip install '.[server]'" in refusal.stderr


@pytest.mark.parametrize("major", [12, 13])
def test_a_cuda_extra_resolves_and_its_nvrtc_compiles_every_kernel(wheel, tmp_path, major):
    """Of the gigabytes that the extra brings, only the compiler is installed."""
    extra = f"seqwire[cuda{major}] @ {wheel.as_uri()}"
    pins = run(*UV[:-1], "pip", "compile", "--python", sys.executable, "-", input=extra)
    assert f"cupy-cuda{major}x==" in pins
    nvrtc, version = re.search(r"^(nvidia-cuda-nvrtc.*)==(.+)", pins, re.M).groups()
    if version == importlib.metadata.version("nvidia-cuda-nvrtc"):
        return  # The suite itself runs with this compiler.

    bindings = re.search(r"^cuda-bindings==.+", pins, re.M)[0]
    user = Environment(tmp_path, f"{nvrtc}=={version}", bindings)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    others = ROOT / "client", ROOT / "server", sysconfig.get_path("purelib")
    (packages / "suite.pth").write_text("\n".join(map(str, others)))
    loaded = "from cuda.bindings import nvrtc; print(nvrtc.nvrtcVersion()[1])"
    assert user.run(user.python, "-c", loaded) == f"{major}\n"
    files = ROOT / "tests" / "test_kernels.py", ROOT / "tests" / "test_matrix_kernels.py"
    user.run(user.python, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'pytest'}", *files)
