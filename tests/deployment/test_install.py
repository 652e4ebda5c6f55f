"""seqwire as a user installs it, outside the checkout. These need a package index: --install."""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import textwrap
import tomllib
import zipfile

import pytest

from helpers.pages import block
from helpers.processes import PATIENCE_SECONDS, ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

UV = sys.executable, "-m", "uv", "--quiet"
README = block("README.md", "python")
LEARNT = "[[8, 5, 12, 12, 15], [8, 9]]"
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
LOWEST = "--resolution=lowest-direct"
TESTS = ROOT / "tests"

# Between them, these use every package of the `server`, `kaldi`, `text` and `examples` extras.
FOR_EACH_DEPENDENCY = [
    "shared/test_addresses.py",
    "client/text/test_alphabet.py",
    "operations/text/test_language_model.py::test_a_long_load_shows_a_bar_on_a_terminal",
    "examples/test_bottleneck.py::test_the_archive_holds_the_causes_of_each_frame",
    "cli/test_serve.py::test_an_empty_variable_is_ignored_with_a_warning",
    "client/test_connect.py::test_local_starts_with_any_temporary_folder",
    "client/test_connect.py::test_the_client_imports_nothing_heavy",
    "examples/test_digits.py::test_features_are_the_same_however_the_audio_is_cut",
    "examples/test_g2p.py::test_it_learns_the_language_and_never_the_held_out_words",
    "examples/test_g2p.py::test_the_default_words_are_english_with_cmus_phones",
    "server/test_model_names.py::test_the_variable_holds_several_models_whose_paths_have_spaces",
    "server/transport/test_security.py::test_mutual_tls_checks_the_client",
    "server/transport/test_security.py::test_status_gives_health_to_anyone_and_details_for_a_token",
]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def resolve(extras, *options):
    """The packages that those extras bring where nothing may be compiled, as NAME==VERSION."""
    return run(
        *UV[:-1], "pip", "compile", "--python", sys.executable, "--only-binary=:all:",
        "--no-header", "--no-annotate", *(f"--extra={extra}" for extra in extras), *options,
        ROOT / "pyproject.toml",
    ).split()  # fmt: skip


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

    def run_beside_a_server(self, program):
        path = os.pathsep.join([str(self.python.parent), os.environ["PATH"]])
        return self.run(ROOT / "examples" / "with_server.sh", "python", "-c", program, PATH=path)

    def pytest(self, *arguments):
        """Run tests of the checkout, with the suite's own packages for those that this lacks."""
        (packages,) = self.home.glob("lib/*/site-packages")
        others = ROOT / "client", ROOT / "server", sysconfig.get_path("purelib")
        (packages / "suite.pth").write_text("\n".join(map(str, others)))
        # A plugin of the suite's may belong to a package of which this has an older version.
        options = "-q", "-p", "pytest_timeout", f"--basetemp={self.home / 't'}"
        command = self.python, "-m", "pytest", *options, *arguments
        self.run(*command, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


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
    assert user.run_beside_a_server(README).splitlines()[-1] == LEARNT


def test_the_bare_client_needs_four_packages(bare_requirements):
    names = sorted(each.partition(">=")[0] for each in bare_requirements)
    assert names == ["grpcio", "numpy", "protobuf", "safetensors"]


def test_the_bare_client_works_at_their_lowest_versions(wheel, bare_requirements, tmp_path, server):
    user = Environment(tmp_path, LOWEST, wheel, *bare_requirements)
    checkpoint = "    seqwire.save('model', rnn=rnn)\n    seqwire.load('model', rnn=rnn)\n"
    printed = user.run(user.python, "-c", README + checkpoint, SEQWIRE_ADDRESS=server.address)
    assert printed.splitlines()[-1] == LEARNT

    assert "status" in user.run(user.seqwire, "--help")
    assert "SEQWIRE_LISTEN" in user.run(user.seqwire, "serve", "--help")
    assert "health   SERVING" in user.run(user.seqwire, "status", server.address)

    refusal = subprocess.run(
        [user.seqwire, "serve", "--listen", "127.0.0.1:0"], env=user.variables,
        timeout=PATIENCE_SECONDS, capture_output=True, text=True, check=False,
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
    loaded = "from cuda.bindings import nvrtc; print(nvrtc.nvrtcVersion()[1])"
    assert user.run(user.python, "-c", loaded) == f"{major}\n"
    user.pytest(*(TESTS / "server/backends").glob("test_*kernels.py"))


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_has_wheels_at_its_lowest_versions_and_for_the_newest_python(extra):
    for options in [LOWEST, "--python-version=3.14"]:
        assert any(pin.startswith("grpcio==") for pin in resolve([extra], options))


@pytest.mark.parametrize("python", ["3.11", "3.14"])
@pytest.mark.parametrize("system", ["windows", "macos"])
def test_the_client_and_the_command_have_wheels_for_laptops(system, python):
    pins = resolve(["server"], f"--python-platform={system}", f"--python-version={python}")
    assert any(pin.startswith("grpcio-health-checking==") for pin in pins)


def test_the_light_extras_work_at_their_lowest_versions(wheel, tmp_path):
    user = Environment(tmp_path, wheel, *resolve(["server", "kaldi", "text", "examples"], LOWEST))
    assert "--session-memory" in user.run(user.seqwire, "serve", "--help", COLUMNS="300")
    assert user.run_beside_a_server(README).splitlines()[-1] == LEARNT
    user.pytest(*(TESTS / name for name in FOR_EACH_DEPENDENCY))


@pytest.mark.parametrize("major", [12, 13])
def test_the_cuda_backend_loads_at_its_lowest_versions(wheel, tmp_path, major):
    """NVIDIA's libraries are left out, since nothing calls them without a GPU."""
    pins = [pin for pin in resolve([f"cuda{major}"], LOWEST) if not pin.startswith("nvidia-")]
    user = Environment(tmp_path, "--no-deps", wheel, *pins)
    program = """
        import importlib, pkgutil
        from seqwire_server.backends import cuda

        for module in pkgutil.walk_packages(cuda.__path__, f"{cuda.__name__}."):
            print(importlib.import_module(module.name).__name__)
    """
    loaded = user.run(user.python, "-c", textwrap.dedent(program)).split()
    assert "seqwire_server.backends.cuda.cudnn.engine" in loaded
