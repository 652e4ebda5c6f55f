"""seqwire.torch's recurrent modules compute what torch.nn's do."""

import itertools

import pytest
import torch
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from helpers.compare import TOLERANCE
from helpers.twins import (
    BATCH,
    CELLS,
    FRAMES,
    HIDDEN,
    INPUT,
    LENGTHS,
    assert_alike,
    assert_fail_alike,
    assert_match,
    batch,
    draw,
    packed,
    tensors,
    trained,
    twins,
)

FORMS = ["dense", "unbatched", "sorted", "unsorted"]


def inputs(module, form):
    """x and the initial states, as leaves."""
    count = () if form == "unbatched" else (BATCH,)
    axes = (*count, FRAMES) if module.batch_first else (FRAMES, *count)
    sizes = [module.proj_size or HIDDEN, HIDDEN][: 2 if module.mode == "LSTM" else 1]
    rows = module.num_layers * (1 + module.bidirectional)
    states = [draw(rows, *count, size, seed=1 + n) for n, size in enumerate(sizes)]
    return [leaf.requires_grad_() for leaf in (draw(*axes, INPUT), *states)]


def arguments(module, form, x, *states):
    if form in ("sorted", "unsorted"):
        lengths = sorted(LENGTHS, reverse=True) if form == "sorted" else LENGTHS
        x = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=form == "sorted")
    return x, states if len(states) == 2 else states[0] if states else None


@CELLS
@pytest.mark.parametrize("form", FORMS)
def test_outputs_and_gradients(gpu, name, own, form):
    grid = itertools.product((1, 2), *[(False, True)] * 4)
    for layers, bias, first, both, stateful in grid:
        options = {"num_layers": layers, "bias": bias, "batch_first": first, "bidirectional": both}

        def script(module, stateful=stateful):
            leaves = inputs(module, form)[: None if stateful else 1]
            y, last = module(*arguments(module, form, *leaves))
            if form in ("sorted", "unsorted"):
                y = pad_packed_sequence(y)[0]
            assert isinstance(last, tuple) == (name == "LSTM")
            return trained(module, (y, last), *leaves)

        assert_alike(twins(gpu, name, **options, **own), script)


@CELLS
@pytest.mark.parametrize("form", ["dense", "unsorted"])
def test_gradcheck(gpu, name, own, form):
    module, _ = twins(gpu, name, num_layers=2, bidirectional=True, dropout=0.3, **own)
    parameters, leaves = dict(module.named_parameters()), inputs(module, form)

    def function(*values):
        torch.manual_seed(0)
        weights = dict(zip(parameters, values[len(leaves) :], strict=True))
        given = arguments(module, form, *values[: len(leaves)])
        return tuple(tensors(functional_call(module, weights, given)))

    assert torch.autograd.gradcheck(function, (*leaves, *parameters.values()), fast_mode=True)


def test_a_batch_of_none(gpu):
    assert_alike(twins(gpu), lambda module: trained(module, module(batch()[:, :0])))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("form", [torch.clone, packed])
def test_a_module_follows_its_type(gpu, dtype, form):
    ours, theirs = twins(gpu)
    ours(batch())
    ours.to(dtype), theirs.to(dtype).double()
    x, same = batch().to(dtype).requires_grad_(), batch().requires_grad_()
    actual = trained(ours, ours(form(x)), x)
    assert {tensor.dtype for tensor in tensors(actual)} == {dtype}
    # A few roundings: to the type, or for float32 on the GPU to TF32's 11 bits.
    tolerance = 4 * TOLERANCE["bfloat16" if dtype == torch.bfloat16 else "float16"]
    assert_match(actual, trained(theirs, theirs(form(same)), same), tolerance)


def test_float32_is_exact_where_pytorch_forbids_tf32(gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    ours, theirs = twins(gpu)
    actual = trained(ours, ours.float()(batch().float()))
    assert_match(actual, trained(theirs, theirs(batch())), TOLERANCE["float32"])
    assert "precision='exact'" in repr(ours._placement._layer)


def autocast_step(module, dtype, form, x_dtype, state_dtype):
    x, *states = inputs(module, form)
    states = [state.to(state_dtype) for state in states] if state_dtype else []
    given, hx = arguments(module, form, x.to(x_dtype), *states)
    if form == "equal":
        given = pack_padded_sequence(given, [FRAMES] * BATCH)
    with torch.autocast("cpu", dtype):
        return module(given, hx), x


def dtypes(result):
    return [tensor.dtype for tensor in tensors(result)]


@CELLS
@pytest.mark.parametrize("form", ["dense", "unbatched", "unsorted", "equal"])
@pytest.mark.parametrize("narrow", ["bfloat16", "float16"])
def test_autocast_gives_pytorchs_types(gpu, monkeypatch, name, own, form, narrow):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # The same on every processor.
    ours, theirs = (module.float() for module in twins(gpu, name, **own))
    dtype = getattr(torch, narrow)
    for given in itertools.product([torch.float32, dtype], [None, torch.float32, dtype]):
        actual, expected = (autocast_step(m, dtype, form, *given)[0] for m in (ours, theirs))
        assert dtypes(actual) == dtypes(expected), given


@CELLS
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("form", ["dense", "unsorted", "equal"])
def test_autocast_gives_pytorchs_types_with_onednn(gpu, name, own, form):
    ours, theirs = (module.float() for module in twins(gpu, name, **own))
    for given in itertools.product([torch.float32, torch.bfloat16], [None, torch.float32]):
        try:
            expected, _ = autocast_step(theirs, torch.bfloat16, form, *given)
        except RuntimeError as error:
            if "primitive" not in str(error):
                raise
            pytest.skip("oneDNN has no bfloat16 LSTM on this processor")
        actual, _ = autocast_step(ours, torch.bfloat16, form, *given)
        assert dtypes(actual) == dtypes(expected), given


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize("form", ["dense", "unsorted"])
@pytest.mark.parametrize("narrow", ["bfloat16", "float16"])
@pytest.mark.parametrize("narrow_input", [False, True])
def test_autocast_narrows_the_activations_alone(gpu, name, form, narrow, narrow_input):
    ours, theirs = twins(gpu, name)
    dtype = getattr(torch, narrow)
    x_dtype = dtype if narrow_input else torch.float32
    actual = trained(ours, *autocast_step(ours.float(), dtype, form, x_dtype, None))
    expected = trained(theirs, *autocast_step(theirs, dtype, form, torch.float64, None))
    assert_match(actual, expected, 4 * TOLERANCE[narrow])


def test_dropout_follows_the_mode_and_the_seed(gpu):
    ours, theirs = twins(gpu, num_layers=2, dropout=0.5)
    torch.manual_seed(1)
    first, second = ours(batch())[0], ours(batch())[0]
    assert not first.equal(second)
    torch.manual_seed(1)
    with torch.no_grad():
        assert ours(batch())[0].equal(first)
        assert_alike((ours, theirs), lambda module: module.eval()(batch()))
    assert_alike((ours, theirs), lambda module: trained(module, module(batch())))
    ours.dropout = theirs.dropout = 1.0
    assert_alike((ours, theirs), lambda module: trained(module, module.train()(batch())))


STATE = torch.zeros(1, BATCH, HIDDEN, dtype=torch.float64)


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize(
    ("x", "state"),
    [
        pytest.param(batch()[0, 0], None, id="1-D"),
        pytest.param(batch()[None], None, id="4-D"),
        pytest.param(batch()[..., 1:], None, id="narrow"),
        pytest.param(batch()[:0], None, id="no frames"),
        pytest.param(batch().float(), None, id="float32"),
        pytest.param(batch().long(), None, id="integers"),
        pytest.param(batch(), STATE[0], id="unbatched state"),
        pytest.param(batch()[:, 0], STATE, id="batched state"),
        pytest.param(batch(), STATE[:, 1:], id="short state"),
        pytest.param(batch(), STATE.float(), id="float32 state"),
        pytest.param(packed(batch()[..., 1:]), None, id="packed and narrow"),
    ],
)
def test_mistakes_raise_what_they_do_in_pytorch(gpu, name, x, state):
    hx = (state, state) if name == "LSTM" and state is not None else state
    assert_fail_alike(twins(gpu, name), lambda module: module(x, hx))


def test_a_weight_of_another_shape_is_not_broadcast(gpu):
    ours, _ = twins(gpu)
    ours.weight_hh_l0.data = ours.weight_hh_l0.data[:1]
    with pytest.raises(RuntimeError, match="weight_hh_l0"):
        ours(batch())
