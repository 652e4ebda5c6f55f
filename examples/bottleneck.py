"""Learn bottleneck features as a Kaldi program would, with the members of `CuMatrix` alone.

Start `seqwire serve`, then run this. A small autoencoder learns to rebuild the frames of a table
of features, and what passes through its narrowest layer is written to an archive.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import seqwire
from seqwire import Matrix, kaldi

HIDDEN = 64
MINIBATCH = 256
LEARNING_RATE = 0.01


class Affine:
    def __init__(self, gpu: seqwire.Session, inputs: int, outputs: int) -> None:
        self.gpu = gpu
        self.linear = gpu.matrix(outputs, inputs).set_randn().scale(inputs**-0.5)
        self.bias = gpu.matrix(1, outputs).row(0)

    def propagate(self, x: Matrix) -> Matrix:
        y = self.gpu.matrix(x.dim.rows, self.linear.dim.rows).copy_rows_from_vec(self.bias)
        return y.add_mat_mat(x, self.linear.T)

    def backprop(self, x: Matrix, y: Matrix, dy: Matrix) -> Matrix:
        """Update the parameters, and return the derivative for x."""
        dx = self.gpu.matrix(x.dim.rows, x.dim.cols).add_mat_mat(dy, self.linear)
        self.linear.add_mat_mat(dy.T, x, alpha=-LEARNING_RATE / x.dim.rows)
        self.bias.add_row_sum_mat(dy, alpha=-LEARNING_RATE / x.dim.rows)
        return dx


class TanhAffine(Affine):
    def propagate(self, x: Matrix) -> Matrix:
        y = super().propagate(x)
        return y.tanh(y)

    def backprop(self, x: Matrix, y: Matrix, dy: Matrix) -> Matrix:
        return super().backprop(x, y, dy.diff_tanh(y, dy))


def propagate(layers: list[Affine], x: Matrix) -> list[Matrix]:
    """Return x, and each layer's output."""
    values = [x]
    for layer in layers:
        values.append(layer.propagate(values[-1]))
    return values


def train(gpu: seqwire.Session, layers: list[Affine], frames: Matrix, steps: int) -> None:
    """The frames stay on the server, so a step sends only the numbers of its rows."""
    random, x = np.random.default_rng(0), gpu.matrix(MINIBATCH, frames.dim.cols)
    for step in range(steps):
        x.copy_rows(frames, random.integers(frames.dim.rows, size=MINIBATCH))
        values = propagate(layers, x)
        derivative = values[-1].add_mat(x, alpha=-1)
        if step % 100 == 0 or step == steps - 1:
            error = derivative.frobenius_norm() ** 2 / (MINIBATCH * x.dim.cols)
            print(f"step {step}: mean squared error {error:.4f}")
        for n in reversed(range(len(layers))):
            derivative = layers[n].backprop(values[n], values[n + 1], derivative)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="a script or an archive, such as feats.scp")
    parser.add_argument("archive", type=Path, help="the archive to write")
    parser.add_argument("--dim", type=int, default=8, help="of the bottleneck; default: 8")
    parser.add_argument("--steps", type=int, default=1000, help="default: 1000")
    options = parser.parse_args()

    table = dict(kaldi.read_table(options.features))
    shapes = {each.shape[1:] for each in table.values()}
    if len(shapes) != 1 or shapes == {()}:
        sys.exit(f"{options.features} must hold matrices, all with one number of columns")
    joined = np.concatenate(list(table.values()))
    rows, cols = joined.shape
    ends = np.cumsum([len(each) for each in table.values()])

    with seqwire.connect() as gpu:
        gpu.seed(0)
        frames = gpu.matrix(rows, cols).copy_from_mat(joined - joined.mean(axis=0))
        frames.mul_cols_vec(1 / np.maximum(joined.std(axis=0), 1e-5))
        encoder = [TanhAffine(gpu, cols, HIDDEN), Affine(gpu, HIDDEN, options.dim)]
        decoder = [TanhAffine(gpu, options.dim, HIDDEN), Affine(gpu, HIDDEN, cols)]
        train(gpu, encoder + decoder, frames, options.steps)
        codes = propagate(encoder, frames)[-1].numpy()
    kaldi.write_table(options.archive, zip(table, np.split(codes, ends[:-1]), strict=True))


if __name__ == "__main__":
    try:
        main()
    except (OSError, seqwire.SeqwireError) as error:
        sys.exit(str(error))
