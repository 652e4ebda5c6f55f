"""A backward pass after other weights have been in the layer."""

import numpy as np
import pytest

import seqwire
from seqwire._shared.operations import TABLE
from seqwire._tensor.calls import send

ENGINES = ["auto", pytest.param("cudnn", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("engine", ENGINES)
def test_restored_weights_give_the_same_gradients(gpu, rng, engine, dtype):
    rnn = seqwire.Rnn(gpu, "lstm", 8, 16, num_layers=2, dtype=dtype, engine=engine)
    x, weights = rng.standard_normal((5, 3, 8)), rnn.state_dict()
    run = rnn.forward(x, training=True)
    expected = run.backward(run.y, retain=True).x.numpy()

    rnn.load_state_dict({name: -2 * each for name, each in weights.items()})
    rnn.forward(x, training=True)
    rnn.load_state_dict(weights)
    with pytest.raises(seqwire.InvalidArgumentError, match="written to since"):
        run.backward(run.y).x.numpy()
    dx, _, _ = send(gpu._link, TABLE["rnn_backward"], (run._run, run.y), {"restored": True})
    np.testing.assert_array_equal(dx.numpy(), expected)
