"""Random graphs of views, formulas, sums and products, whose values have several users."""

import math
import random

import numpy as np
import pytest

import seqwire
from helpers.graphs import oracle, written

SIZES = 1, 2, 3, 4, 9, 20


class Drawn:
    """A graph as text. `shapes` has each of its tensors so far."""

    def __init__(self, seed):
        self.rng, self.values = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights = [], {}
        self.shapes = {"x": tuple(self.rng.choices(SIZES, k=3))}
        for _ in range(self.rng.randint(3, 25)):
            name = self.rng.choice([*self.shapes][-4:])
            step = self.rng.choice([self.view, self.formula, self.formula, self.mixing])
            step(name, self.shapes[name], self.rng.randrange(3))

    def constant(self, values):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(values)
        return name

    def weight(self, shape):
        return self.constant(np.float32(self.values.uniform(-1, 1, shape)))

    def add(self, operator, inputs, shape):
        name = f"t{len(self.nodes)}"
        self.nodes.append(f"{name} = {operator}({', '.join(inputs)})")
        self.shapes[name] = tuple(shape)
        return name

    def like(self, shape):
        """A tensor that broadcasts to that shape."""
        fitting = [
            n
            for n, own in self.shapes.items()
            if all(a in (1, b) for a, b in zip(own, shape, strict=True))
        ]
        own = [self.rng.choice([1, size]) for size in shape][self.rng.randrange(4) :]
        return self.rng.choice(fitting) if self.rng.random() < 0.6 else self.weight(own)

    def view(self, x, shape, axis):
        order, new = self.rng.sample(range(3), 3), [*shape]
        match self.rng.randrange(4):
            case 0:
                self.add(f"Transpose<perm = {order}>", [x], [shape[n] for n in order])
            case 1:
                new = self.rng.choice(
                    [[shape[n] for n in order], [1, shape[0], math.prod(shape[1:])]]
                )
                self.add("Reshape", [x, self.constant(new)], new)
            case 2:
                start, step = self.rng.randrange(shape[axis]), self.rng.choice([1, 2, -1])
                new[axis] = len(range(shape[axis])[start::step])
                numbers = [start], [step * 10**9], [axis], [step]
                self.add("Slice", [x, *map(self.constant, numbers)], new)
            case 3 if math.prod(shape) < 1000:
                new = [size if size > 1 else 3 for size in shape]
                self.add("Expand", [x, self.constant(new)], new)

    def formula(self, x, shape, _):
        if self.rng.random() < 0.3:
            self.add(self.rng.choice(["Tanh", "Erf", "Relu", "Neg", "Gelu"]), [x], shape)
        elif self.rng.random() < 0.2:
            mask = self.constant(self.values.random(shape[1:]) < 0.5)
            self.add("Where", [mask, x, self.like(shape)], shape)
        else:
            operands = self.rng.sample([x, self.like(shape)], 2)
            self.add(
                "Sin", [self.add(self.rng.choice(["Add", "Mul", "Sub"]), operands, shape)], shape
            )

    def mixing(self, x, shape, axis):
        new, size = [*shape], self.rng.choice(SIZES)
        match self.rng.randrange(6):
            case 0:
                new[axis] = 1
                self.add(
                    self.rng.choice(["ReduceMean", "ReduceMax"]), [x, self.constant([axis])], new
                )
            case 1 if math.prod(shape) < 1000:
                new[axis] *= 2
                other = self.rng.choice([n for n, own in self.shapes.items() if own == shape])
                self.add(f"Concat<axis = {axis}>", [x, other], new)
            case 2:
                affine = self.weight(shape[2]), self.weight(shape[2])
                self.add("LayerNormalization<epsilon = 0.5>", [x, *affine], shape)
            case 3:
                self.add("MatMul", [x, self.weight((shape[2], size))], [*shape[:2], size])
            case 4:
                self.add(f"Softmax<axis = {axis}>", [x], shape)
            case 5:
                new = shape[0], size, (shape[2] - 1) // 2 + 1
                self.add(
                    "Conv<pads = [1, 1], strides = [2]>", [x, self.weight((size, shape[1], 3))], new
                )


@pytest.mark.parametrize("part", range(3))
def test_a_random_graph_matches(gpu, backend, tmp_path, part):
    count = 100 if backend == "cpu" else 4  # A GPU compiles kernels for each.
    for seed in range(part * count, (part + 1) * count):
        graph = Drawn(seed)
        names = [*graph.shapes][::-3]
        outputs = ", ".join(f"float[?, ?, ?] y{name}" for name in names)
        nodes = "\n".join([*graph.nodes, *(f"y{name} = Identity({name})" for name in names)])
        path = written(
            tmp_path, f"(float[?, ?, ?] x) => ({outputs}) {{ {nodes} }}", **graph.weights
        )
        x = graph.values.standard_normal(graph.shapes["x"], np.float32)
        found = seqwire.Model(gpu, path).run(x=x).values()
        for got, wanted in zip(found, oracle(path).run(None, {"x": x}), strict=True):
            # Products of products may be large, and their sums cancel.
            tolerance = 1e-4 * max(1, np.abs(wanted).max())
            np.testing.assert_allclose(got.numpy(), wanted, 0, tolerance, err_msg=f"seed {seed}")
