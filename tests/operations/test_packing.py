"""pack_sequences and pad_sequences, against loops over the frames."""

import numpy as np
import pytest

import seqwire

LENGTHS = [[3, 3, 3], [1, 4, 2, 4], [0, 2, 0], [0, 0], []]


def cells(lengths):
    order = sorted(range(len(lengths)), key=lambda n: -lengths[n])
    return [(t, n) for t in range(max(lengths, default=0)) for n in order if t < lengths[n]]


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16", "int64", "uint8"])
@pytest.mark.parametrize("rest", [(), (2, 3), (0,)])
@pytest.mark.parametrize("lengths", LENGTHS, ids=str)
def test_rows_go_by_frame_and_then_by_length(gpu, rng, lengths, rest, dtype):
    values = rng.integers(1, 100, (len(lengths), 5, *rest))
    x = gpu.tensor(values, dtype).permute([1, 0, *range(2, values.ndim)])
    counts, places = np.array(lengths, np.int64), cells(lengths)
    rows = gpu.ops.pack_sequences(x, counts, len(places))
    assert (rows.shape, rows.dtype) == ((len(places), *rest), dtype)
    assert rows.numpy().tolist() == [values[n, t].tolist() for t, n in places]

    for value in (None, 7):
        expected = np.full((6, len(lengths), *rest), value or 0)
        for t, n in places:
            expected[t, n] = values[n, t]
        padded = gpu.ops.pad_sequences(rows, gpu.tensor(counts), 6, value)
        np.testing.assert_array_equal(padded.numpy(), expected)


@pytest.mark.parametrize(
    ("name", "shape", "lengths", "count", "argument"),
    [
        ("pack_sequences", (4,), [1], 1, "x.shape"),
        ("pack_sequences", (4, 2), [1], 1, "lengths.shape"),
        ("pack_sequences", (4, 2), [4, 4], 9, "rows"),
        ("pack_sequences", (4, 2), [5, 1], 6, "lengths[0]"),
        ("pack_sequences", (4, 2), [3, -1], 2, "lengths[1]"),
        ("pack_sequences", (4, 2), [3, 1], 5, "sum(lengths)"),
        ("pad_sequences", (), [1], 1, "x.shape"),
        ("pad_sequences", (4,), [[4]], 4, "lengths.shape"),
        ("pad_sequences", (4,), [4], -1, "frames"),
        ("pad_sequences", (4,), [4], 3, "lengths[0]"),
        ("pad_sequences", (4,), [2, 1], 3, "sum(lengths)"),
    ],
)
def test_refusals(gpu, name, shape, lengths, count, argument):
    with pytest.raises(seqwire.InvalidArgumentError) as caught:
        getattr(gpu.ops, name)(gpu.zeros(shape), lengths, count).numpy()
    assert caught.value.argument == argument
