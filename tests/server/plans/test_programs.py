"""Recorded programs: each run does what the block would have done, there and then."""

import threading

import numpy as np
import pytest
import scipy.sparse

import seqwire
from helpers.compare import TOLERANCE, assert_close, assert_same, refused
from helpers.members import MEMBERS
from helpers.staging import Stage, case
from helpers.wire import RawSession

RUNS = 4  # The first checks, the second captures, and the rest replay.
equal = np.testing.assert_array_equal


def test_recording_runs_nothing(gpu):
    m = gpu.matrix(2, 2)
    with gpu.record() as step:
        doubled = m.add(1) * 2
    assert not m.numpy().any()
    with pytest.raises(seqwire.InvalidArgumentError, match="has not run"):
        doubled.numpy()
    for count in range(1, RUNS + 1):
        step.run()
        equal(m, np.full((2, 2), count))
        equal(doubled, np.full((2, 2), 2 * count))


def test_inputs_are_refilled_and_host_values_are_constants(gpu, rng):
    x, small, large = gpu.zeros((300, 300)), np.ones(300), np.ones((300, 300))
    with gpu.record() as step:
        fresh = gpu.tensor(small, "float32")
        fresh += 1
        y = ((x + large) * fresh) @ np.eye(300) - gpu.zeros(300).add_vec(small)
        both = gpu.concatenate([y[:1], y[-1:]]).astype("float64")
    small[:], large[:] = 5, 5
    for _ in range(RUNS):
        x.copy_from(values := rng.integers(0, 9, (300, 300)))
        step.run()
        equal(y, 2 * values + 1)
        equal(both, 2 * values[[0, -1]] + 1)


def test_runs_queue_without_waiting(gpu):
    count = gpu.matrix(1, 1)
    with gpu.record() as step:
        total = count.add(1).sum(resident=True)
    futures = []
    for _ in range(50):
        step.run()
        futures.append(total.fetch())
    assert [future.result() for future in futures] == list(range(1, 51))


@pytest.mark.parametrize("layout", ["host", "inner"])
def test_every_member_replays_as_it_runs(gpu, rng, layout):
    for label, member in MEMBERS.items():
        values, outcomes = member.draw(rng, (17, 33), "float32"), []
        options = {"resident": True} if "reduction" in member.tags or "objf" in label else {}
        for recorded in [False, True]:
            stage = Stage(gpu, values, "float32", ["inner", *[layout] * 9])
            written = [placed.tensor for placed in stage.written.values()]
            starts = [tensor.contiguous() for tensor in written]
            if recorded:
                with gpu.record() as step:
                    result = member.call(stage.target, stage.arguments, **options)
                for _ in range(RUNS):
                    for tensor, start in zip(written, starts, strict=True):
                        tensor.copy_from(start)
                    step.run()
            else:
                result = member.call(stage.target, stage.arguments, **options)
            tensors = [*written, *(result if isinstance(result, tuple) else [result])]
            outcomes.append(dict(enumerate(tensor.numpy() for tensor in tensors)))
        with case(label):
            assert_same(*outcomes)


def test_a_scipy_operand_is_a_constant(gpu):
    m, other = gpu.matrix(2, 2), gpu.matrix(2, 7)
    sparse = gpu.sparse([0], [1], [1.0], (2, 2), "float32")
    with gpu.record() as step:
        m.add_smat(scipy.sparse.eye_array(2)).add_smat(sparse)
    for _ in range(RUNS):
        step.run()
        for width in range(1, 4):  # Other uses push what the operand had kept for m out of it.
            other[:, ::width][:, :2].add_smat(sparse).add_smat(sparse.T)
    equal(m, [[RUNS, RUNS], [0, RUNS]])


class Trainer:
    def __init__(self, gpu):
        gpu.seed(1)
        self.rnn = seqwire.Rnn(gpu, "lstm", 5, 16, num_layers=2, bidirectional=True, dropout=0.3)
        self.head, self.ctc = seqwire.Linear(gpu, 32, 7), seqwire.Ctc(gpu)
        self.adam = seqwire.Adam([self.rnn, self.head], lr=0.01, max_grad_norm=1.0)
        self.x = gpu.zeros((12, 3, 5))
        self.lengths, self.labels = gpu.zeros(3, "int32"), gpu.zeros((3, 2), "int32")

    def fill(self, number):
        rng = np.random.default_rng(number)
        self.x.copy_from(rng.standard_normal(self.x.shape))
        self.lengths.copy_from(rng.integers(4, 13, 3))
        self.labels.copy_from(rng.integers(1, 7, (3, 2)))
        self.adam.lr = 0.01 / (1 + number)

    def step(self):
        encoded = self.rnn.forward(self.x * 0.5, self.lengths, training=True)
        scores = self.head.forward(encoded.y * 2, training=True)
        result = self.ctc.loss(scores.y, self.labels, self.lengths, reduction="mean")
        encoded.backward(scores.backward(result.grad).x * 2)
        return result.loss, self.adam.step()

    def weights(self):
        return self.rnn.state_dict() | self.head.state_dict()


def test_a_recorded_training_step_gives_the_same_bytes(gpu):
    plain, expected = Trainer(gpu), []
    for number in range(6):
        plain.fill(number)
        expected.append([each.item() for each in plain.step()])
    recorded = Trainer(gpu)
    with gpu.record() as step:
        results = recorded.step()
    for number in range(6):
        recorded.fill(number)
        step.run()
        assert [each.item() for each in results] == expected[number]
    assert_same(recorded.weights(), plain.weights())


@pytest.mark.parametrize("good_runs", [0, 1, RUNS])
def test_a_bad_label_stops_a_run_before_the_optimiser(gpu, good_runs):
    trainer = Trainer(gpu)
    with gpu.record() as step:
        loss, _ = trainer.step()
    trainer.fill(0)
    for _ in range(good_runs):
        step.run()
    before = trainer.weights()
    trainer.labels[2, 1] = 7
    step.run()
    with refused("labels[2][1]") as caught:
        loss.item()
    assert caught.value.operation == "ctc_loss"
    with pytest.raises(seqwire.InvalidArgumentError, match="last run failed"):
        loss.item()
    assert_same(trainer.weights(), before)
    trainer.fill(1)
    step.run()
    assert np.isfinite(loss.item())


def test_resident_indexes_are_read_and_checked_in_every_run(gpu):
    src = np.arange(8.0).reshape(4, 2)
    m, indexes = gpu.matrix(2, 2), gpu.tensor([0, 1])
    with gpu.record() as step:
        indexes += 1
        m.copy_rows(src, indexes).scale(2)
    for start in [[0, 1], [2, 0], [1, 1], [-1, 2]]:
        indexes.copy_from(start)
        step.run()
        equal(m, 2 * src[np.add(start, 1)])
    step.run()
    with refused("indexes[1]"):
        gpu.sync()
    equal(m, 2 * src[[0, 3]])


def test_definiteness_is_checked_in_every_run(gpu):
    a, m = gpu.tensor(4 * np.eye(2)), gpu.matrix(2, 2, "float64")
    with gpu.record() as step:
        m.copy_from_mat(a).cholesky()
    for _ in range(RUNS):
        step.run()
    equal(m, 2 * np.eye(2))
    a.scale(-1)
    step.run()
    with refused("self"):
        gpu.sync()


def test_random_draws_differ_between_runs_and_follow_the_seed(gpu):
    m, ones, dropout = gpu.matrix(9, 9), gpu.tensor(np.ones((9, 9), "f")), seqwire.Dropout(gpu, 0.5)
    with gpu.record() as step:
        m.set_randn().scale(2)
        mask = dropout.forward(ones, training=True).y

    def draws():
        gpu.seed(5)
        return [(step.run(), m.numpy().tobytes(), mask.numpy().tobytes())[1:] for _ in range(RUNS)]

    first = draws()
    assert len({each for pair in first for each in pair}) == 2 * RUNS
    assert draws() == first


def test_a_replay_makes_saved_passes_and_weights_stale(gpu):
    rnn, x = seqwire.Rnn(gpu, "tanh", 2, 2), gpu.tensor(np.ones((3, 1, 2), "f"))
    with gpu.record() as step:
        rnn.parameters()["weight_ih_l0"].scale(-1)
    outputs = []
    for _ in range(RUNS):
        run = rnn.forward(x, training=True)
        outputs.append(run.y.numpy())
        step.run()
        with refused("weight_ih_l0", "FAILED_PRECONDITION"):
            run.backward(run.y).x.numpy()
    equal(outputs[2:], outputs[:2])
    assert not np.allclose(*outputs[2:])


def test_one_program_feeds_another(gpu):
    m, total = gpu.matrix(1, 2), gpu.matrix(1, 2)
    with gpu.record() as first:
        squares = m.add(1) * m
    first.run()
    with gpu.record() as second:
        total.add_mat(squares)
    for _ in range(RUNS):
        first.run()
        second.run()
    equal(total, [[4 + 9 + 16 + 25] * 2])


def test_a_long_program(gpu):
    m = gpu.matrix(1, 1)
    with gpu.record() as step:
        for _ in range(1300):
            m.copy_from_mat(m + 1)
    for _ in range(3):
        step.run()
    assert m.sum() == 3900


def test_tensors_are_pinned_until_the_program_goes(gpu, rng):
    values = rng.standard_normal((100, 100))
    x = gpu.tensor(values)
    with gpu.record() as step:
        y = (x + 1) * 2 - 2
    x.free()
    for _ in range(RUNS):
        step.run()
        gpu.zeros((100, 100), "float64").set(np.nan)  # It would take memory that is not pinned.
    assert_close(y, 2 * values, TOLERANCE["float64"])
    step.close()
    assert gpu.info().session_bytes == values.nbytes
    y.free()
    assert gpu.info().session_bytes == 0
    with refused("program", "FAILED_PRECONDITION"):
        step.run()


def test_other_threads_are_not_recorded(gpu):
    mine, theirs, seen = gpu.matrix(1, 1), gpu.matrix(1, 1), []
    with gpu.record() as step:
        mine.add(1)
        thread = threading.Thread(target=lambda: seen.append(theirs.add(1).sum()))
        thread.start()
        thread.join()
    step.run()
    step.run()
    assert (seen, theirs.sum(), mine.sum()) == ([1], 1, 2)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("read", lambda gpu, m: m.numpy()),
        ("read", lambda gpu, m: m.fetch()),
        ("resident=True", lambda gpu, m: m.sum()),
        ("sync", lambda gpu, m: gpu.sync()),
        ("seed", lambda gpu, m: gpu.seed(1)),
        ("create_layer", lambda gpu, m: seqwire.Linear(gpu, 1, 1)),
        ("create_structured_matrix", lambda gpu, m: gpu.symmetric(m)),
        ("create_program", lambda gpu, m: gpu.record().__enter__()),
        ("resize", lambda gpu, m: m.resize(3, 3)),
        ("swap", lambda gpu, m: m.swap(m)),
    ],
)
def test_what_cannot_be_recorded_is_refused_by_name(gpu, name, call):
    m = gpu.matrix(2, 2)
    with pytest.raises(seqwire.UnsupportedError, match=name), gpu.record() as step:
        call(gpu, m.add(1))
    with refused("program", "FAILED_PRECONDITION"):
        step.run()
    assert m.add(1).sum() == 4


def test_settings_do_not_change_within_a_program(gpu):
    adam = seqwire.Adam([(gpu.zeros(1), gpu.zeros(1))], lr=1)
    for name, value in [("lr", 2), ("betas", (0.5, 0.5))]:
        with pytest.raises(seqwire.UnsupportedError, match=name[:-1]), gpu.record():
            setattr(adam, name, value)
    assert (adam.lr, adam.betas) == (1, (0.9, 0.999))


def test_elements_may_be_refilled(gpu):
    m, a = gpu.matrix(1, 2), gpu.tensor([[0.5, 0.25]], "float32")
    cells, weights = gpu.zeros((1, 2), "int32"), gpu.zeros(1)
    with gpu.record() as step:
        _, total = m.comp_objf_and_deriv((cells, weights), a, resident=True)
    for count in range(RUNS):
        cells.copy_from([[0, count % 2]])
        weights.copy_from([count])
        step.run()
        assert total.item() == count
    equal(m, [[(0 + 2) / 0.5, (1 + 3) / 0.25]])


def test_a_recording_that_lost_commands_never_runs(gpu):
    m = gpu.matrix(1, 1)
    with gpu.record() as step:
        m.add(1)
        failure = threading.Thread(target=lambda: gpu.matrix(1, 1).add_to_elements([5]))
        failure.start()
        failure.join()
        m.add(1)
    with refused("elements[0]"):
        gpu.sync()
    step.run()
    with refused("program", "FAILED_PRECONDITION"):
        gpu.sync()
    assert m.sum() == 0


ZEROS = {"zeros": {"result": 2, "shape": [1]}}


@pytest.mark.parametrize(
    ("argument", "commands"),
    [
        ("command", [{"sync": {}}]),
        ("command", [{"run_program": {"program": 1}}]),
        ("command", [{}]),
        ("source", [{"cast": {"result": 2, "source": {"handle": 9}}}]),
        ("source", [{"cast": {"result": 2, "source": {"handle": 1}}}]),
        ("result", [ZEROS, ZEROS]),
    ],
)
def test_the_server_checks_what_is_recorded(server, argument, commands):
    with RawSession(server.address) as raw:
        records = [{"record": {"program": 1, "command": command}} for command in commands]
        reply = raw.ask({"create_program": {"result": 1}}, *records, {"sync": {}})
        assert (reply.failure.operation, reply.failure.argument) == ("record", argument)


def test_a_step_may_leave_its_settings_to_each_run(server):
    slot = {"value": {"handle": 2}, "gradient": {"handle": 3}, "result_moments": [4]}
    step = {"optimizer_step": {"optimizer": 5, "result_norm": 7}}
    settings = [{}, {"optimizer": 99}, {"optimizer": 5, "sgd": {"lr": 0.5}}]
    with RawSession(server.address) as raw:
        raw.send(ZEROS, {"upload": {"result": 3, "shape": [1], "data": np.float32(4).tobytes()}})
        raw.send(
            {"create_optimizer": {"result": 5, "algorithm": 2, "slots": [slot], "result_steps": 6}}
        )
        raw.send({"create_program": {"result": 1}}, {"record": {"program": 1, "command": step}})
        raw.send({"finish_program": {"program": 1, "commands": 1}})
        raw.send({"run_program": {"program": 1, "optimizer_settings": settings}})
        assert (
            raw.ask({"read": {"source": {"handle": 2}}}).read_chunk.data == np.float32(-2).tobytes()
        )
        assert raw.ask({"run_program": {"program": 1}}).failure.argument == "settings"
