"""What can be checked of the images, Compose and Kubernetes without a container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from string import Template

import kubernetes_validate
import pytest
import yaml

import seqwire
from helpers.processes import PATIENCE_SECONDS, ROOT, SERVE, run_python


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def output(*command):
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def instructions(target):
    """Those of a stage of the Dockerfile, after those of the stage that it builds on."""
    text = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "")
    stages = {}
    for word, rest in re.findall(r"^([A-Z]+) (.*)", text, re.M):
        if word == "FROM":
            parent, _, name = rest.split()
            stage = stages[name] = list(stages.get(parent, []))
        else:
            stage.append((word, rest))
    return stages[target]


def copy_context(folder):
    """The .dockerignore leaves out everything, and then names what goes in."""
    folder.mkdir()
    for name in re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.M):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The CPU image's variables and last instructions, after its installation into a folder."""
    root = tmp_path_factory.mktemp("image")
    copy_context(root / "source")
    steps = [
        (word, re.sub("/(opt|source)", rf"{root}/\1", rest)) for word, rest in instructions("cpu")
    ]
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    for word, rest in steps:
        if word == "ENV":
            env |= dict(pair.split("=") for pair in shlex.split(Template(rest).substitute(env)))
        elif word == "RUN" and not rest.startswith("useradd"):
            command = re.sub(r"^--mount=\S+", "", rest)
            with_index = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
            subprocess.run(command, shell=True, env=with_index | env, check=True)
    shutil.rmtree(root / "source")
    last = dict(steps)
    start = json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"])
    health = json.loads(last["HEALTHCHECK"].partition(" CMD ")[2])
    return env | {"HOME": "/nonexistent", "PATH": env["PATH"].split(":")[0]}, start, health


@pytest.mark.install
def test_the_image_serves_and_its_health_check_tells(image, tmp_path):
    env, start, health = image
    env = env | {"SEQWIRE_LISTEN": "127.0.0.1:0"}
    with subprocess.Popen(
        start, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            env["SEQWIRE_ADDRESS"] = address = server.stdout.readline().split()[-1]
            assert subprocess.run(health, env=env, check=False).returncode == 0
            with seqwire.connect(address) as gpu:
                assert (gpu.info().backend, gpu.tensor(5).item()) == ("cpu", 5)
        finally:
            server.terminate()
        assert server.wait(PATIENCE_SECONDS) == 0
    assert subprocess.run(health, env=env, check=False).returncode == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.install
def test_the_image_does_not_start_unguarded(image):
    env, start, _ = image
    env = env | {"SEQWIRE_LISTEN": env["SEQWIRE_LISTEN"].replace("50051", "0")}
    done = subprocess.run(
        start, env=env, capture_output=True, timeout=PATIENCE_SECONDS, check=False
    )
    assert done.returncode == 1
    assert b"--tokens" in done.stderr


def test_the_cuda_image_names_an_extra_and_caches_on_its_volume():
    last = dict(instructions("cuda"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extra = Template(re.search(r"\[(.*)\]", last["RUN"])[1])
    assert last["ARG"] == "CUDA=12"
    for version in (12, 13):
        needed = project["optional-dependencies"][extra.substitute(CUDA=version)]
        assert any(each.startswith(f"cupy-cuda{version}x") for each in needed)
    assert f"CUPY_CACHE_DIR={last['VOLUME']}/" in last["ENV"]
    assert last["USER"] == dict(instructions("cpu"))["USER"] == "10001:10001"


@needs("docker-compose")
@pytest.mark.parametrize(
    ("profile", "added"),
    [
        ("none", []),
        ("gpu", ["gpu"]),
        ("scaled", ["proxy", "server-0", "server-1", "server-2"]),
        ("asr", ["asr"]),
        ("asr-gpu", ["asr-gpu"]),
    ],
)
def test_compose_services_are_confined(profile, added, variables):
    services = yaml.safe_load(output("docker-compose", "--profile", profile, "config"))["services"]
    assert sorted(services) == sorted(["cpu", *added])
    for service in services.values():
        assert service["read_only"]
        assert set(service.get("environment", ())) <= variables
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        mounts = [each for each in service.get("volumes", ()) if each["type"] == "bind"]
        if model := service.get("environment", {}).get("SEQWIRE_MODEL"):
            [mount] = mounts
            assert (model, mount["read_only"]) == (f"asr={mount['target']}", True)
            assert Path(mount["source"]) == ROOT / "asr"
        else:
            assert all(Path(each["source"]).is_file() for each in mounts)


@pytest.fixture(scope="module")
def variables():
    """Those that the server reads."""
    return set(
        re.findall(r"SEQWIRE_\w+", run_python(*SERVE, "--help", env={"COLUMNS": "300"}).stdout)
    )


@pytest.fixture(scope="module")
def manifests():
    return list(yaml.safe_load_all(output("kubectl", "kustomize", "docker")))


@needs("kubectl")
@pytest.mark.parametrize("version", ["1.27", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(manifests, version):
    assert {kubernetes_validate.validate(each, version, strict=True) for each in manifests} == {
        version
    }
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifests[-1] | {"misspelt": 1}, version, strict=True)


@needs("kubectl")
def test_the_proxy_lists_every_server_and_each_has_time_to_drain(manifests, variables):
    by_kind = {each["kind"]: each for each in manifests}
    metadata, spec = by_kind["StatefulSet"]["metadata"], by_kind["StatefulSet"]["spec"]
    domain = f"{spec['serviceName']}.{metadata['namespace']}.svc.cluster.local"
    listed = re.findall(r"^server (\S+):", by_kind["ConfigMap"]["data"]["servers.conf"], re.M)
    assert listed == [f"{metadata['name']}-{n}.{domain}" for n in range(spec["replicas"])]
    pod = spec["template"]["spec"]
    env = {each["name"]: each["value"] for each in pod["containers"][0]["env"]}
    assert set(env) <= variables
    assert float(env["SEQWIRE_GRACE"]) < pod["terminationGracePeriodSeconds"]
