"""What the prompt shows of each object, without asking the server."""

import numpy as np

import seqwire


def test_each_object_describes_itself(gpu):
    rnn, head, ctc = seqwire.Rnn(gpu, "gru", 7, 4), seqwire.Linear(gpu, 4, 3), seqwire.Ctc(gpu)
    encoded = rnn.forward(np.ones((5, 2, 7)), training=True)
    scores = head.forward(encoded.y, training=True)
    result = ctc.loss(scores.y, [[1], [2]])
    beginnings = [
        (gpu.zeros((2, 3), "int32"), "Tensor(shape=(2, 3), dtype='int32')"),
        (gpu.symmetric(np.eye(2)), "StructuredMatrix(kind='symmetric', shape=(2, 2), "),
        (rnn, "Rnn(cell='gru', input_size=7, hidden_size=4, "),
        (head, "Linear(in_features=4, out_features=3, bias=True, dtype='float32')"),
        (ctc, "Ctc(input='logits', blank=0, "),
        (seqwire.Sgd([head], lr=0.5), "Sgd(lr=0.5, "),
        (encoded, "RnnRun(y=Tensor(shape=(5, 2, 4), dtype='float32'), h=Tensor(shape=(1, 2, 4), "),
        (scores, "Run(y=Tensor(shape=(5, 2, 3), dtype='float32'))"),
        (result, "CtcResult(loss=Vector(shape=(2,), dtype='float32'), grad=Tensor("),
        (scores.backward(result.grad), "Gradients(x=Tensor(shape=(5, 2, 4), "),
    ]
    gpu.close()
    for thing, beginning in beginnings:
        assert repr(thing).startswith(beginning)


def test_what_is_released_says_so(gpu):
    tensor, layer = gpu.zeros(2), seqwire.Dropout(gpu)
    tensor.free()
    layer.close()
    assert repr(tensor) == "Vector(shape=(2,), dtype='float32', freed)"
    assert repr(layer) == "Dropout(p=0.5, closed)"
