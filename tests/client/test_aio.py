"""seqwire.aio: the blocking API's results, with the event loop free meanwhile."""

import asyncio
import functools

import numpy as np
import pytest

import seqwire
from helpers.compare import assert_same, refused
from helpers.proxy import Proxy
from seqwire import aio

equal = np.testing.assert_array_equal


def in_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def model(gpu):
    gpu.seed(0)
    rnn, head = (
        seqwire.Rnn(gpu, "lstm", 5, 16, dropout=0.2, num_layers=2),
        seqwire.Linear(gpu, 16, 4),
    )
    return rnn, head, seqwire.Ctc(gpu), seqwire.Adam([rnn, head], lr=0.1)


def train(rnn, head, ctc, adam):
    encoded = rnn.forward(np.linspace(-1, 1, 90).reshape(9, 2, 5), training=True)
    scores = head.forward(encoded.y, training=True)
    result = ctc.loss(scores.y, [[1, 2], [3]], reduction="mean")
    encoded.backward(scores.backward(result.grad).x)
    adam.step()
    return result.loss, scores.y


def everything_that_waits(gpu):
    """Yields the result of each such call, and is sent its value."""
    parts = rnn, head, ctc, _ = model(gpu)
    loss, y = train(*parts)
    m = gpu.tensor(np.eye(2) + 1)
    found = [
        (yield loss.item()),
        (yield y.numpy()).tolist(),
        (yield gpu.sync()),
        (yield gpu.info()).limits,
        (yield head.state_dict())["bias"].tolist(),
        (yield rnn.backend_state()).engine,
        (yield ctc.set(blank=3)) is ctc,
        (yield ctc.decode(y, beam=2)),
        [each.score for each in (yield ctc.align(y, [[1], [2]]))],
        (yield ctc.workspace_size(y.shape, [[1], [2]])),
        (yield m.sum()),
        (yield m.is_unit()),
        (yield gpu.matrix(2, 2, "float64").comp_objf_and_deriv([(0, 0, 2.0)], m)),
    ]
    for reshape in [
        m.transpose,
        lambda: m.assign(m),
        lambda: m.assign([[1]]),
        lambda: m.resize(1, 3),
    ]:
        found.append((yield reshape()).shape)
    return found


@in_a_loop
async def test_everything_that_waits_is_awaited_and_gives_the_same(server, gpu):
    async def drive(calls, settle):
        try:
            value = None
            while True:
                value = await settle(calls.send(value))
        except StopIteration as stop:
            return stop.value

    async def as_it_is(value):
        return value

    async with aio.connect(server.address) as ours:
        found = await drive(everything_that_waits(ours), lambda awaitable: awaitable)
    assert found == await drive(everything_that_waits(gpu), as_it_is)


@in_a_loop
async def test_a_read_has_its_place_at_the_call(server):
    gpu = await aio.connect(server.address)
    m = gpu.matrix(1, 1)
    reads = [m.add(1).sum(), m.add(1).item(), m.add(1)[0, 0].fetch()]
    assert [await each for each in reversed(reads)] == [3, 2, 1]
    await gpu.close()
    with pytest.raises(seqwire.SessionLostError):
        await m.sum()


@in_a_loop
async def test_the_loop_runs_while_the_server_is_far_away(server):
    with Proxy(server.address, 0.2) as proxy:
        async with aio.connect(proxy.address) as gpu:
            read, turns = asyncio.ensure_future(gpu.tensor(np.ones(5 << 20)).numpy()), 0
            while not read.done():
                await asyncio.sleep(0)
                turns += 1
            assert (read.result().sum(), turns > 10) == (5 << 20, True)


@in_a_loop
async def test_a_cancelled_read_harms_nothing(server):
    async with aio.connect(server.address) as gpu:
        t = gpu.tensor(np.arange(1e6))
        read = asyncio.create_task(t.numpy())
        await asyncio.sleep(0)
        read.cancel()
        assert await t[7].item() == 7


@in_a_loop
async def test_each_task_hears_of_the_failure_that_cost_it_commands(server):
    async with aio.connect(server.address) as gpu:
        m, queued, heard = gpu.matrix(1, 1), asyncio.Event(), asyncio.Event()

        async def bystander():
            m.add(1)  # Skipped.
            queued.set()
            await heard.wait()
            with refused("elements[0]"):
                m.add(10)  # It must not run without the first.
            return await m.add(100).sum()

        m.add_to_elements([5])
        other = asyncio.create_task(bystander())
        await queued.wait()
        with refused("elements[0]"):
            await asyncio.wait_for(asyncio.gather(m.sum()), 60)  # In a task of its own.
        assert await m.sum() == 0
        heard.set()
        assert await other == 100


@in_a_loop
async def test_a_task_that_leaves_its_reads_to_others_hears_and_carries_on(server):
    async with aio.connect(server.address) as gpu:
        m = gpu.matrix(1, 1)

        async def report():
            return await m.sum()

        for command in [lambda: m.add(10), m.sum, lambda: gpu.tensor(np.ones(1 << 20))]:
            m.set_zero().add_to_elements([5])
            m.add(1)  # Skipped, and silently so, since nobody has had the error yet.
            with refused("elements[0]"):
                await asyncio.create_task(report())
            with refused("elements[0]"):
                command()
            m.add(100)
            assert await asyncio.create_task(report()) == 100


@in_a_loop
async def test_a_recording_is_one_tasks(server):
    async with aio.connect(server.address) as gpu:
        mine, theirs = gpu.matrix(1, 1), gpu.matrix(1, 1)

        async def other():
            return await theirs.add(1).sum()

        with gpu.record() as step:
            mine.add(1)
            assert await asyncio.create_task(other()) == 1
        async with gpu.profile() as profile:
            step.run()
            step.run()
        assert (await mine.sum(), profile.operations["run_program"].calls) == (2, 2)


@in_a_loop
async def test_checkpoints_and_matrix_files(server, gpu, tmp_path):
    async with aio.connect(server.address) as ours:
        parts = rnn, head, _, adam = model(ours)
        train(*parts)
        saved = aio.save(tmp_path / "a", metadata={"step": 1}, rnn=rnn, head=head, adam=adam)
        expected = head.state_dict()
        train(*parts)  # Too late for the file.
        await saved
        assert await aio.load(tmp_path / "a", head=head) == {"step": 1}
        assert_same(await head.state_dict(), await expected)
        await ours.tensor(np.eye(2)).write(tmp_path / "m")
        equal(await (await ours.matrix(0, 0).read(tmp_path / "m")).numpy(), np.eye(2))


@in_a_loop
async def test_what_would_block_the_loop_is_refused(backend):
    async with aio.local(backend) as gpu:
        for convert in [float, np.asarray, bool, "{:f}".format]:
            with pytest.raises(TypeError, match="await"):
                convert(gpu.zeros(1))
        with pytest.raises(TypeError, match="async with"), gpu:
            pass


@in_a_loop
async def test_the_blocking_save_and_load_are_refused(server, tmp_path):
    async with aio.connect(server.address) as gpu:
        head = seqwire.Linear(gpu, 1, 1)
        await aio.save(tmp_path / "a", head=head)
        for function in [seqwire.save, seqwire.load]:
            with refused("head") as caught:
                function(tmp_path / "a", head=head)
            assert f"await aio.{function.__name__}" in str(caught.value)
