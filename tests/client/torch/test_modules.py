"""What scripts do to a module, and what that costs on the wire."""

import asyncio
import copy
import inspect
import io
import pickle
import re
import typing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.func import functional_call
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

import seqwire
import seqwire.torch
from helpers.compare import refused
from helpers.processes import Server, eventually, run_python
from helpers.twins import (
    CELLS,
    HIDDEN,
    INPUT,
    assert_alike,
    assert_fail_alike,
    assert_match,
    batch,
    draw,
    packed,
    tensors,
    trained,
    twins,
    weighted,
)

WIDE = 2000  # Inputs, which make a first layer's weights far longer than any command.
WEIGHT_BYTES = 4 * HIDDEN * WIDE * 8


@pytest.fixture
def pair(gpu):
    return twins(gpu, num_layers=2, bidirectional=True)


def step(module):
    return trained(module, module(batch()))


def test_it_is_pytorchs_module_with_pytorchs_initial_values(gpu):
    torch.manual_seed(0)
    ours = seqwire.torch.RNN(INPUT, HIDDEN, 2, "relu", False, session=gpu)
    torch.manual_seed(0)
    theirs = torch.nn.RNN(INPUT, HIDDEN, 2, "relu", False)
    assert isinstance(ours, torch.nn.RNN)
    assert (repr(ours), ours.mode) == (repr(theirs), theirs.mode)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    theirs.load_state_dict(ours.state_dict())


@pytest.mark.parametrize(
    "optimizer",
    [
        pytest.param(lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9), id="SGD"),
        pytest.param(lambda p: torch.optim.AdamW(p, lr=0.01, fused=True), id="fused AdamW"),
        pytest.param(lambda p: torch.optim.LBFGS(p, max_iter=2), id="LBFGS"),
    ],
)
def test_training(pair, optimizer):
    def script(module):
        stepper = optimizer(module.parameters())

        def closure():
            module.flatten_parameters()
            stepper.zero_grad()
            for seed in range(2):
                (loss := module(packed(batch(seed)))[0].data.square().sum()).backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            return loss

        return [stepper.step(closure) for _ in range(3)], list(module.parameters())

    assert_alike(pair, script)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda m: m.weight_hh_l1.data.mul_(2), id=".data"),
        pytest.param(lambda m: m.bias_ih_l0.detach().numpy().put(-1, 3), id="NumPy"),
        pytest.param(lambda m: setattr(m.weight_hh_l0, "data", draw(4, 16).T), id="new data"),
        pytest.param(lambda m: setattr(m, "bias_hh_l0", torch.nn.Parameter(draw(16))), id="new"),
        pytest.param(lambda m: setattr(m, "weight_hh_l1", m.weight_hh_l0), id="tied"),
        pytest.param(lambda m: m.weight_ih_l1.requires_grad_(False), id="frozen"),
        pytest.param(lambda m: m.float().double(), id="rounded"),
        pytest.param(lambda m: prune.l1_unstructured(m, "weight_hh_l0", 0.5), id="pruned"),
        pytest.param(lambda m: parametrizations.weight_norm(m, "weight_hh_l0"), id="weight_norm"),
        pytest.param(lambda m: parametrizations.orthogonal(m, "weight_hh_l0"), id="orthogonal"),
        pytest.param(lambda m: parametrizations.spectral_norm(m, "weight_hh_l0"), id="spectral"),
    ],
)
def test_a_change_reaches_the_server(pair, change):
    def script(module):
        step(module)
        torch.manual_seed(1)
        change(module)
        return step(module)

    assert_alike(pair, script)


def twice(module):
    _, state = module(batch(1))
    return trained(module, module(batch(2), state))


def twice_with_other_weights(module):
    masked = [{"weight_hh_l0": module.weight_hh_l0 * (draw(16, 4, seed=n) > 0)} for n in range(2)]
    return trained(module, [functional_call(module, weights, batch()) for weights in masked])


def retained(module):
    y, (h, _) = module(batch())
    weighted(y).backward(retain_graph=True)
    weighted(h).backward()
    return [parameter.grad for parameter in module.parameters()]


def only_c(module):
    return trained(module, module(batch())[1][1])


def overwritten(module):
    y, (h, _) = module(batch())
    return trained(module, (y.relu_(), h.mul_(2)))


def only_the_input(module):
    x = batch().requires_grad_()
    return trained(module, module.requires_grad_(False)(x), x)


def after_inference_mode(module):
    with torch.inference_mode():
        inferred = module(batch())
    assert not inferred[0].requires_grad
    module.bias_hh_l0.data += 1
    return inferred, step(module)


def in_threads(module):
    def gradients(seed):
        return torch.autograd.grad(weighted(module(batch(seed))), list(module.parameters()))

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(gradients, range(8)))


@pytest.mark.parametrize(
    "script",
    [
        twice,
        twice_with_other_weights,
        retained,
        only_c,
        overwritten,
        only_the_input,
        after_inference_mode,
        in_threads,
    ],
)
def test_graphs(pair, script):
    assert_alike(pair, script)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_dropout(gpu, reentrant):
    module, _ = twins(gpu, num_layers=2, dropout=0.5)
    x = batch().requires_grad_()
    torch.manual_seed(1)
    expected = trained(module, module(x)[0])
    torch.manual_seed(1)
    y = checkpoint(lambda x: module(x)[0], x, use_reentrant=reentrant)
    assert_match(trained(module, y), expected)


@pytest.mark.filterwarnings("error:Dynamo")
def test_the_compiler_leaves_the_calls_alone(gpu, pair):
    x = batch()

    def loss(module, ctc):
        scores = module(2 * x)[0].log_softmax(2)
        return ctc(scores, torch.tensor([[1], [2], [3]]), [5, 4, 3], [1, 1, 1])

    ours, theirs = pair
    compiled = torch.compile(loss, backend="eager")(ours, seqwire.torch.CTCLoss(session=gpu))
    assert_match(trained(ours, compiled), trained(theirs, loss(theirs, torch.nn.CTCLoss())))


def test_the_compiler_leaves_the_backward_pass_alone(pair):
    x = packed(batch())

    def forward_and_backward(module):
        module(x)[0].data.square().sum().backward()

    def script(module):
        torch.compile(forward_and_backward, backend="eager")(module)
        return [parameter.grad for parameter in module.parameters()]

    assert_alike(pair, script)


@CELLS
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_gradient_changed_in_place_leaves_the_others_usable(gpu, name, own, create_graph):
    def script(module):
        loss = weighted(module(batch()))
        first, *others = torch.autograd.grad(loss, module.parameters(), create_graph=create_graph)
        scale = torch.ones((), dtype=torch.float64, requires_grad=True)
        penalty = sum((scale * gradient.detach()).sum() for gradient in others)
        first.mul_(2)
        return first, torch.autograd.grad(penalty, scale)

    assert_alike(twins(gpu, name, **own), script)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_every_output_and_gradient_has_its_own_storage_and_version(gpu, dtype):
    module = twins(gpu)[0].to(dtype)
    x, h, c = (t.to(dtype).requires_grad_() for t in (batch(), *draw(2, 1, 3, HIDDEN)))
    results = [t.detach() for t in tensors(trained(module, module(x, (h, c)), x, h, c))]
    assert [t.untyped_storage().nbytes() for t in results] == [t.nbytes for t in results]
    before = [t._version for t in results]
    for result in results:
        result.zero_()
    assert [t._version for t in results] == [version + 1 for version in before]


def test_a_stale_graph_is_refused(pair):
    def used_up(module):
        y = module(batch())[0]
        y.sum().backward()
        y.sum().backward()

    def stepped(module):
        y = module(batch())[0]
        module.weight_hh_l0.detach().mul_(2)
        y.sum().backward()

    assert_fail_alike(pair, used_up)
    assert_fail_alike(pair, stepped)


def test_double_backward_is_refused(pair):
    x = batch().requires_grad_()
    ours, theirs = (torch.autograd.grad(m(x)[0].sum(), x, create_graph=True)[0] for m in pair)
    assert_match(ours, theirs)
    with pytest.raises(NotImplementedError, match="double backward"):
        (x.sum() + ours.square().sum()).backward()


def test_a_deep_copy_has_the_session_and_its_own_weights(gpu, pair):
    def script(module):
        step(module)
        other = copy.deepcopy(module)
        other.weight_hh_l0.data.zero_()
        return step(other), step(module)

    assert_alike(pair, script)
    assert copy.deepcopy(pair[0])._placement.session is gpu


def test_a_saved_module_uses_the_default_session(gpu, pair, server, monkeypatch):
    monkeypatch.setenv("SEQWIRE_ADDRESS", server.address)
    expected, file = step(pair[0]), io.BytesIO()
    torch.save(pair[0], file)
    file.seek(0)
    loaded = torch.load(file, weights_only=False), pickle.loads(pickle.dumps(pair[0]))
    gpu.close()
    for module in loaded:
        assert_match(step(module), expected)
    module._placement.session.close()  # Other tests count the server's sessions.


@pytest.mark.parametrize("name", seqwire.torch.__all__)
def test_a_pickle_has_only_the_public_name(gpu, name):
    thing = getattr(seqwire.torch, name)
    if isinstance(thing, type):
        thing = thing(*(() if name == "CTCLoss" else (INPUT, HIDDEN)), session=gpu)
    pickled = pickle.dumps(thing, protocol=0).decode("latin-1")
    assert re.findall(r"c(seqwire.*)\n(.*)", pickled) == [("seqwire.torch", name)]
    assert not re.search("_placement|_mirror", pickled)
    assert repr(pickle.loads(pickle.dumps(thing))) == repr(thing)


def test_a_pickle_of_another_format_is_refused(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(seqwire.torch._placement, "FORMAT_VERSION", 2)
        pickled = pickle.dumps(seqwire.torch.CTCLoss())
    with pytest.raises(seqwire.UnsupportedError, match="version 2"):
        pickle.loads(pickled)


def test_every_kind_of_copy_keeps_the_session(gpu, pair):
    for module in [pair[0], seqwire.torch.CTCLoss(session=gpu)]:
        assert copy.copy(module)._placement.session is gpu
        assert copy.deepcopy(torch.nn.Sequential(module))[0]._placement.session is gpu
    expected = pair[1](batch())
    with torch.no_grad():
        parametrizations.weight_norm(pair[0], "weight_hh_l0")
    assert_match(copy.deepcopy(pair[0])(batch()), expected)


def test_the_default_session_is_opened_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQWIRE_ADDRESS", address := f"unix:{tmp_path}/s")
    ours, theirs = twins(None)
    with Server("--listen", address, "--backend", "cpu"):
        result, first = ours(batch()), ours._placement.session
    with Server("--listen", address, "--backend", "cpu"):
        assert eventually(lambda: ours._placement.session is not first)
        assert_match(trained(ours, result), step(theirs))


def test_weights_that_a_failure_kept_back_are_sent_again(gpu, pair):
    for module in pair:
        step(module)
        module.weight_hh_l0.data.neg_()
    seqwire.Embedding(gpu, 2, 3).forward(9)
    with refused("x"):
        step(pair[0])
    assert_alike(pair, step)


def test_a_session_is_checked():
    with refused("session"):
        seqwire.torch.GRU(INPUT, HIDDEN, session="localhost:50051")


def test_a_session_of_asyncio_is_refused(server):
    scores, labels = torch.zeros(1, 1, 2), torch.tensor([[1]])

    async def main():
        async with seqwire.aio.connect(server.address) as gpu:
            for function, arguments in [
                (seqwire.torch.LSTM, (INPUT, HIDDEN)),
                (seqwire.torch.CTCLoss, ()),
                (seqwire.torch.ctc_loss, (scores, labels, [1], [1])),
                (seqwire.torch.forced_align, (scores, labels)),
            ]:
                with refused("session") as caught:
                    function(*arguments, session=gpu)
                assert "seqwire.aio" in str(caught.value)

    asyncio.run(main())


@pytest.mark.parametrize("name", seqwire.torch.__all__)
def test_type_hints_resolve(name):
    thing = getattr(seqwire.torch, name)
    if isinstance(thing, type):
        for _, method in inspect.getmembers(thing, inspect.isfunction):
            typing.get_type_hints(method)
        assert typing.get_type_hints(thing)["training"] is bool
        assert "return" in typing.get_type_hints(thing.forward)
        thing = thing.__init__
    assert typing.get_type_hints(thing)["session"] == seqwire.Session | None


def test_only_seqwire_torch_imports_pytorch():
    program = """
import sys, seqwire
[getattr(seqwire, name) for name in seqwire.__all__]
print("torch" in sys.modules, seqwire.torch.LSTM.__name__)
"""
    assert run_python("-c", program).stdout == "False LSTM\n"


def traffic(gpu, work):
    """The bytes that some work sends and receives, in whole matrices of first-layer weights."""
    gpu.sync()
    before = gpu._link.traffic
    work()
    after = gpu._link.traffic
    sent, received = (after[n] - before[n] for n in range(2))
    return sent // WEIGHT_BYTES, received // WEIGHT_BYTES


def test_only_what_is_needed_travels(gpu):
    module = seqwire.torch.LSTM(WIDE, HIDDEN, 2, dropout=0.5, bidirectional=True, session=gpu)
    module, x = module.double(), draw(4 * HIDDEN, 1, WIDE)  # As long as one such matrix.

    def forward():
        return module(x)[0].sum()

    assert traffic(gpu, forward) == (3, 0)
    assert traffic(gpu, lambda: forward().backward()) == (1, 2)
    module.weight_ih_l0.data[-1, -1] = torch.nan
    assert traffic(gpu, forward) == (2, 0)
    module.eval().load_state_dict(module.state_dict())
    assert traffic(gpu, forward) == (1, 0)
    module.weight_ih_l0.requires_grad_(False)
    assert traffic(gpu, lambda: forward().backward()) == (1, 1)
    module.requires_grad_(False), x.requires_grad_()
    assert traffic(gpu, lambda: forward().backward()) == (1, 1)
    ragged = pack_padded_sequence(x.expand(-1, 9, -1), [len(x)] + [2] * 8)
    assert traffic(gpu, lambda: module(ragged)[0].data.sum().backward()) == (2, 2)


def test_the_server_keeps_nothing_of_a_finished_pass(gpu, pair):
    module = pair[0]
    module(batch())
    idle = gpu.info().session_bytes
    loss = module(batch())[0].sum()
    assert gpu.info().session_bytes > idle
    loss.backward()
    assert gpu.info().session_bytes == idle
