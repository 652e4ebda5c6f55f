"""A plan's results share memory where they can, and never where they must not."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import seqwire
from helpers.compare import assert_same, refused
from helpers.processes import Server
from seqwire_server.plans.placement import share_buffers

MIB = 2**20


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 2), st.integers(0, 6)), max_size=40))
def test_tensors_that_live_together_have_their_own_buffers(drawn):
    firsts = itertools.accumulate(gap for _, gap, _ in drawn)
    tensors = [(size, at, at + life) for (size, _, life), at in zip(drawn, firsts, strict=True)]
    chosen, sizes = share_buffers(tensors)
    for (a, in_a), (b, in_b) in itertools.combinations(zip(tensors, chosen, strict=True), 2):
        assert in_a != in_b or a[2] < b[1]
    assert all(size <= sizes[buffer] for (size, _, _), buffer in zip(tensors, chosen, strict=True))
    together = (sum(first <= at <= last for _, first, last in tensors) for _, at, _ in tensors)
    assert len(sizes) == max(together, default=0)


def test_a_long_chain_needs_two_buffers_and_its_result(gpu):
    x = gpu.zeros(MIB // 4)
    with gpu.record() as step:
        y = x
        for _ in range(200):
            y = y + 1
    for start in range(3):
        x.copy_from(start)
        step.run()
        assert set(y.numpy()) == {start + 200}
    assert 4 * MIB <= gpu.info().session_bytes < 5 * MIB


def test_results_of_other_types_and_sizes_follow_each_other_in_a_buffer(gpu, rng):
    def compute(x):
        y = gpu.ops.layer_norm(gpu.concatenate([x * 2, x.astype("float16").astype("float32")], 1))
        masked = gpu.ops.where(gpu.ops.less(y, 0), gpu.ops.gelu(y), y)
        return {"y": gpu.ops.softmax(masked @ masked.T) + gpu.ops.sum(x)}

    x = gpu.zeros((9, 5))
    with gpu.record() as step:
        results = compute(x)
    for _ in range(4):
        x.copy_from(rng.standard_normal(x.shape))
        step.run()
        assert_same(results, compute(x))


def test_a_forward_pass_keeps_its_input_for_a_backward_pass_outside(gpu):
    layer, x = seqwire.Linear(gpu, 2, 1, bias=False), gpu.tensor([[1, 2]], "float32")
    with gpu.record() as step:
        run = layer.forward(x * 3, training=True)
        other = (x + 7) * 5 - 1
    for count in range(1, 4):
        step.run()
        run.backward([[1]])
        np.testing.assert_array_equal(layer.gradients()["weight"], [[3 * count, 6 * count]])
    np.testing.assert_array_equal(other, [[39, 44]])


def test_a_result_that_changes_its_shape_is_refused(gpu):
    ctc, x = seqwire.Ctc(gpu), gpu.zeros((4, 2, 3))
    with gpu.record() as step:
        labels = ctc._call("ctc_decode", x)[0]
    step.run()
    assert labels.numpy().shape == (2, 1, 4)
    ctc.set(batch_first=True)
    step.run()
    with refused("result", "FAILED_PRECONDITION"):
        gpu.sync()


def test_results_between_layers_and_other_calls_share_memory_too(gpu):
    layer, x, w = seqwire.Linear(gpu, 64, 64), gpu.zeros((4096, 64)), gpu.zeros((64, 64))
    before = gpu.info().session_bytes
    with gpu.record() as step:
        y = x
        for _ in range(10):
            y = layer.forward(y @ w).y
    for _ in range(3):
        step.run()
    assert gpu.info().session_bytes - before == 3 * MIB
    np.testing.assert_array_equal(y[-1], layer.parameters()["bias"])


def test_a_sessions_programs_share_their_buffers(gpu):
    x, out, programs = gpu.zeros(MIB // 4), gpu.zeros(MIB // 4), []
    for number in range(10):
        with gpu.record() as step:
            out.copy_from((x + number) * 2)
        programs.append(step)
    for number, step in [*enumerate(programs)] * 3:
        step.run()
        assert set(out.numpy()) == {2 * number}
    assert 4 * MIB <= gpu.info().session_bytes < 5 * MIB
    for step in programs:
        step.close()
    assert gpu.info().session_bytes == 2 * MIB


def test_a_placed_result_is_counted_once(backend):
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--session-memory", "64MiB"
    with Server(*options) as server, seqwire.connect(server.address) as gpu:
        with gpu.record() as step:
            total = gpu.ops.sum(gpu.zeros(10 * MIB))
        for _ in range(3):
            step.run()
            assert total.item() == 0
