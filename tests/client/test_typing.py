"""What `help`, `get_type_hints` and a type checker make of the public API."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
import typing

import pytest

import seqwire
from helpers.processes import ROOT
from release.api import own_members, public_objects
from seqwire import aio


def annotated():
    for name, value in public_objects():
        if inspect.isclass(value):
            yield name, value
            for member in (*own_members(value), "__init__"):
                found = inspect.getattr_static(value, member)
                found = getattr(found, "fget", None) or getattr(found, "func", found)
                if inspect.isfunction(found) and found.__module__.startswith("seqwire"):
                    yield f"{name}.{member}", found
        elif callable(value):
            yield name, value


def test_every_public_annotation_resolves():
    failures = {}
    for name, value in annotated():
        try:
            typing.get_type_hints(value)
        except Exception as error:
            failures[name] = error
    assert failures == {}


def test_help_shows_what_a_method_that_waits_returns(gpu):
    shown = pydoc.render_doc(seqwire.Ctc(gpu).decode, renderer=pydoc.plaintext)
    assert "list[list[Hypothesis]]" in shown
    assert typing.get_type_hints(seqwire.Ctc.decode)["return"] == list[list[seqwire.Hypothesis]]
    signatures = {name: str(inspect.signature(value)) for name, value in annotated()}
    assert [name for name, text in signatures.items() if re.search("Steps|Future", text)] == []


def test_asyncio_shows_the_arguments_of_connect():
    assert list(inspect.signature(aio.connect).parameters) == list(
        inspect.signature(seqwire.connect).parameters
    )


def test_classes_take_their_type_parameters_at_run_time():
    assert typing.get_origin(seqwire.Run[seqwire.Tensor]) is seqwire.Run
    assert typing.get_args(seqwire.Matrix[aio.Awaited]) == (aio.Awaited,)


PROGRAM = """
from typing import Any, assert_type
from numpy.typing import NDArray
import seqwire
from seqwire import aio

def queue_work(layer: seqwire.Linear, x: seqwire.Tensor) -> seqwire.Run[seqwire.Tensor]:
    return layer.forward(x * 2)

{async_}def read(x: seqwire.Tensor{mode}) -> NDArray[Any]:
    return {await_}x.numpy()

{async_}def main() -> None:
    {async_}with {module}.connect() as gpu:
        {await_}gpu.sync()
        assert_type(({await_}gpu.info()).backend, str)
        rnn, head, ctc = seqwire.Rnn(gpu, "gru", 1, 1), seqwire.Linear(gpu, 1, 1), seqwire.Ctc(gpu)
        encoded = rnn.forward(gpu.zeros(1)[None].T + 1)
        scores = head.forward(encoded.y)
        queue_work(head, scores.y)
        {await_}read(scores.y)
        assert_type({await_}scores.backward(0).x.numpy(), NDArray[Any])
        assert_type({await_}encoded.backward(0).h.numpy(), NDArray[Any])
        assert_type({await_}ctc.loss(scores.y, [[1]]).loss.numpy(), NDArray[Any])
        assert_type({await_}ctc.decode(scores.y, beam=2), list[list[seqwire.Hypothesis]])
        assert_type({await_}({await_}ctc.set(blank=1)).workspace_size([1], [1]), int)
        assert_type({await_}seqwire.Adam([rnn, head]).step().numpy(), NDArray[Any])
        assert_type({await_}head.state_dict(), dict[str, NDArray[Any]])
        assert_type({await_}head.parameters()["bias"].numpy(), NDArray[Any])
        matrix = {await_}gpu.matrix(2, 2).scale(2).resize(3, 3)
        assert_type({await_}matrix.T.cholesky().sum(), float)
        assert_type({await_}matrix.max(resident=True).numpy(), NDArray[Any])
        assert_type({await_}{module}.load("file", head=head), dict[str, Any])
"""


def test_a_type_checker_knows_which_sessions_are_awaited(tmp_path):
    pytest.importorskip("mypy")
    plain = {"async_": "", "await_": "", "mode": "", "module": "seqwire"}
    awaited = {"async_": "async ", "await_": "await ", "mode": "[aio.Awaited]", "module": "aio"}
    programs = {"plain": plain, "awaited": awaited, "forgetful": awaited | {"await_": ""}}
    for name, words in programs.items():
        (tmp_path / f"{name}.py").write_text(PROGRAM.format(**words))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "."],
        cwd=tmp_path, env=os.environ | {"MYPYPATH": str(ROOT / "client")},
        capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert set(re.findall(r"^(\w+)\.py:\d+: error", done.stdout, re.M)) == {"forgetful"}, (
        done.stdout
    )
