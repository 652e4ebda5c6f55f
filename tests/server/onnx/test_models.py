"""Uploading and running models: the API, the files, the plans' memory, and what is refused."""

import asyncio
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import seqwire
import seqwire.aio
from helpers.graphs import finished, loaded, parsed, written
from helpers.processes import Server
from helpers.wire import RawSession
from seqwire import InvalidArgumentError, OutOfMemoryError, UnsupportedError
from seqwire._shared.wire import DTYPES
from seqwire_server.objects.tensors import Literal
from seqwire_server.onnx import Runner

LINEAR = """(float[batch, 40] x) => (float[batch, 50] y, int64[2] size) {
    y = MatMul(x, w)
    size = Shape(y)
}"""
WEIGHT = np.random.default_rng(0).standard_normal((40, 50), np.float32)
X = np.random.default_rng(1).standard_normal((3, 40), np.float32)


@pytest.fixture
def linear(tmp_path):
    return written(tmp_path, LINEAR, w=WEIGHT)


@pytest.fixture(scope="module")
def small_server(backend):
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--session-memory", "32MiB"
    with Server(*options) as running:
        yield running


@pytest.fixture
def small(small_server):
    with seqwire.connect(small_server.address) as session:
        yield session


def assert_linear(outputs, x=X):
    np.testing.assert_allclose(outputs["y"].numpy(), x @ WEIGHT, atol=1e-4)
    assert outputs["size"].numpy().tolist() == [len(x), 50]


def with_external_weight(folder, location="weights.bin", **entries):
    model = parsed(LINEAR, w=WEIGHT)
    [weight] = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_model_describes_itself_and_takes_arrays_tensors_and_views(gpu, linear):
    model = seqwire.Model(gpu, linear)
    assert model.inputs == [("x", "float32", ("batch", 40))]
    assert repr(model) == "Model(inputs=['x'], outputs=['y', 'size'])"
    earlier = model.run(x=-X)
    for x in (
        X,
        X.tolist(),
        np.asfortranarray(X, ">f8"),
        gpu.tensor(X.T).T,
        gpu.tensor(X, "float64"),
    ):
        assert_linear(model.run(x=x))
    assert_linear(earlier, -X)
    assert_linear(model.run(x=X[:0]), X[:0])


def test_it_is_awaited_with_asyncio(server, linear, tmp_path_factory):
    lacking = written(
        tmp_path_factory.mktemp("other"), "(float[2, 2] x) => (float y) { y = Det(x) }"
    )

    async def main():
        async with seqwire.aio.connect(server.address) as gpu:
            model = seqwire.Model(gpu, linear)
            for outputs in await asyncio.gather(model.run(x=X), model.run(x=X)):
                np.testing.assert_allclose(await outputs["y"].numpy(), X @ WEIGHT, atol=1e-4)
            with pytest.raises(UnsupportedError, match="lacks: Det"):
                await seqwire.Model(gpu, lacking).run(x=np.eye(2))

    asyncio.run(main())


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({}, "inputs is empty; expected x"),
        ({"x": X, "z": X}, "inputs is x, z; expected x"),
        ({"x": X.T}, r"x.shape is \(40, 3\); expected \(batch, 40\)"),
        ({"x": X[0]}, "x.shape"),
    ],
)
def test_wrong_inputs_are_named(gpu, linear, inputs, complaint):
    model = seqwire.Model(gpu, linear)
    with pytest.raises(InvalidArgumentError, match=complaint):
        model.run(**inputs)
    assert_linear(model.run(x=X))


def test_a_node_that_does_not_fit_is_named(gpu, tmp_path):
    model = seqwire.Model(gpu, written(tmp_path, LINEAR.replace("40", "n"), w=WEIGHT))
    with pytest.raises(InvalidArgumentError, match=r"MatMul 'y': b.shape is \(40, 50\)"):
        model.run(x=X.T)


def test_all_missing_operators_are_named_at_once(gpu, tmp_path):
    text = """(float[2, 2] x, bool c) => (float y) {
        a = Det(x)
        b = com.example.Own(a)
        y = If<then_branch = yes() => (float z) { z = Unique(b) },
               else_branch = no() => (float z) { z = Det(x) }>(c)
    }"""
    with pytest.raises(UnsupportedError, match=r"lacks: Det, Unique, com\.example\.Own$"):
        seqwire.Model(gpu, written(tmp_path, text))


def test_values_choose_among_plans(gpu, tmp_path):
    text = """(float[N] x) => (float[?] y) {
        sum = ReduceSum<keepdims = 0>(x)
        zero = Constant<value_float = 0.0>()
        c = Greater(sum, zero)
        y = If<then_branch = yes() => (float[?] z) {
                   n = NonZero(x) m = Transpose(n) z = GatherND(x, m)
               },
               else_branch = no() => (float[?] z) { z = Concat<axis = 0>(x, x) }>(c)
    }"""
    model = seqwire.Model(gpu, written(tmp_path, text))
    for x, y in [([0, 2, 3], [2, 3]), ([-1, 0, 0], [-1, 0, 0] * 2), ([4, 0, 0], [4])] * 3:
        assert model.run(x=x)["y"].numpy().tolist() == y


def test_an_index_is_checked_in_every_run(gpu, tmp_path):
    text = "(int64[N] x) => (float[N, 50] y) { n = Neg(x) y = Gather(w, n) }"
    model = seqwire.Model(gpu, written(tmp_path, text, w=WEIGHT))
    for row in range(4):
        np.testing.assert_array_equal(model.run(x=[-row])["y"].numpy(), WEIGHT[[row]])
    with pytest.raises(InvalidArgumentError, match="out of range, with 40"):
        model.run(x=[-40])


def test_closing_it_returns_its_memory(gpu, linear):
    with seqwire.Model(gpu, linear, "float16") as model:
        np.testing.assert_allclose(model.run(x=X)["y"].numpy(), X @ WEIGHT, atol=0.02)
        assert gpu.info().session_bytes >= WEIGHT.nbytes
    assert gpu.info().session_bytes == 0
    with pytest.raises(InvalidArgumentError, match="closed"):
        model.run(x=X)


def test_plans_share_their_memory_and_give_it_up_when_it_is_needed(small, linear):
    model = seqwire.Model(small, linear)
    for rows in range(1000, 21000, 1000):
        model.run(x=small.zeros((rows, 40)))
    largest = 20000 * (40 + 50) * 4
    assert largest < small.info().session_bytes < 3 * largest
    small.zeros(7 << 20)
    assert_linear(model.run(x=X))
    with pytest.raises(OutOfMemoryError, match="this session"):
        model.run(x=small.zeros((100_000, 40)))
    assert_linear(model.run(x=X))


def test_sessions_share_a_served_models_weights(backend, tmp_path):
    weight = np.tile(WEIGHT, (1, 1000))
    written(tmp_path, LINEAR.replace("50", "n"), w=weight)
    options = "--backend", backend, "--model", f"caf\u00e9={tmp_path}", "--session-memory", "4MiB"
    with Server("--listen", "127.0.0.1:0", *options) as server:
        for name in "caf\u00e9", "cafe\u0301":
            with seqwire.connect(server.address) as gpu:
                model = gpu.model(name)
                assert model.inputs == [("x", "float32", ("batch", 40))]
                np.testing.assert_allclose(model.run(x=X)["y"].numpy(), X @ weight, atol=1e-4)
                assert weight.nbytes < gpu.info().server_bytes < 1.5 * weight.nbytes
                with pytest.raises(InvalidArgumentError, match="the server's models: caf"):
                    gpu.model("tea")


def test_only_so_many_plans_are_kept(linear):
    scope, model = loaded(linear)
    runner = Runner(scope, model)
    for rows in range(1, 140):
        finished(runner.run({"x": Literal(scope.backend, X[[0] * rows], "float32")}))
    assert len(runner._stages) == 128


@pytest.mark.parametrize(
    ("nodes", "error", "complaint"),
    [
        pytest.param(
            "s = Constant<value_ints = [40000, 40000]>() c = ConstantOfShape(s) y = ReduceSum(c)",
            OutOfMemoryError,
            "this session",
            id="vast constant",
        ),
        pytest.param(
            "c0 = Identity(x) "
            + "".join(f"c{n + 1} = Concat<axis = 0>(c{n}, c{n}) " for n in range(40))
            + "y = Identity(c40)",
            OutOfMemoryError,
            "this session",
            id="doubling",
        ),
        pytest.param(
            'y = Loop<body = b(int64 n, bool c, float[1] a) => (bool c, float[1] a) {}>("", "", x)',
            InvalidArgumentError,
            "number of rounds",
            id="endless loop",
        ),
        pytest.param(
            "y = Relu(z) z = Relu(y)", InvalidArgumentError, "'z' is used before", id="cycle"
        ),
        pytest.param(
            "y = Relu<alpha = 1.0>(x)", InvalidArgumentError, "'alpha' of Relu", id="attribute"
        ),
        pytest.param("y = Cast<to = 8>(x)", UnsupportedError, "string", id="type"),
    ],
)
def test_a_bad_graph_is_refused(small, tmp_path, nodes, error, complaint):
    path = written(tmp_path, f"() => (float[1] y) {{ {nodes} }}", x=np.ones(1, np.float32))
    with pytest.raises(error, match=complaint):
        seqwire.Model(small, path).run()
    assert small.zeros(1).item() == 0


def test_a_window_of_floats_is_refused_and_harms_no_later_one(small, tmp_path):
    def fold(window):
        given = {"x": np.ones((1, 6, 1), np.float32), "size": np.array([3, 2]), "window": window}
        path = written(
            tmp_path, "() => (float[1, 1, 3, 2] y) { y = Col2Im(x, size, window) }", **given
        )
        return seqwire.Model(small, path).run()["y"].numpy()

    with pytest.raises(InvalidArgumentError, match="block_shape"):
        fold(np.float32([3, 2]))
    np.testing.assert_array_equal(fold(np.array([3, 2])), np.ones((1, 1, 3, 2)))


def nested(depth):
    nodes = "y = Identity(x)"
    for _ in range(depth):
        other = "b() => (bool y) { y = Not(x) }"
        nodes = f"y = If<then_branch = a() => (bool y) {{ {nodes} }}, else_branch = {other}>(x)"
    return parsed(f"(bool x) => (bool y) {{ {nodes} }}").SerializeToString()


def not_text(name):
    model = parsed("(float[size] x) => (float y) { [node] part = Relu(x) y = Relu(part) }")
    return model.SerializeToString().replace(name, b"\xff" * len(name))


def many_nodes():
    model = parsed("(float x) => (float x) {}")
    model.graph.node.extend([onnx.NodeProto()] * 100_001)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda folder: with_external_weight(folder).read_bytes(), 'only the key "tensor"'),
        (lambda _: nested(17), "at most 16 levels"),
        (lambda _: many_nodes(), "nodes and weights is 100001"),
        (lambda _: b"\xff" * 9, "not ONNX"),
        *((lambda _, n=n: not_text(n), "expected text") for n in (b"size", b"node", b"part")),
    ],
)
def test_the_server_checks_a_graph_for_itself(server, tmp_path, make, complaint):
    data = make(tmp_path)
    graph = {"literal": {"dtype": DTYPES.number("uint8"), "shape": [len(data)], "data": data}}
    with RawSession(server.address) as session:
        reply = session.ask({"create_model": {"result": 1, "graph": graph}}, {"sync": {}})
    assert complaint in reply.failure.message


def opened_by_the_server(path):
    scope, model = loaded(path)
    [y, _] = finished(Runner(scope, model).run({"x": Literal(scope.backend, X, "float32")}))
    return y.array


@pytest.fixture(params=["client", "server"])
def product(request, gpu):
    """What a file gives for X, when that side opens it."""
    if request.param == "server":
        return opened_by_the_server
    return lambda path: seqwire.Model(gpu, path).run(x=X)["y"].numpy()


def test_weights_are_read_from_below_the_folder_and_from_a_cache_of_links(product, tmp_path):
    path = with_external_weight(tmp_path / "blobs", "données/w 1.bin", offset=3)
    (weights := path.parent / "données/w 1.bin").parent.mkdir()
    weights.write_bytes(b"abc" + WEIGHT.tobytes())
    (tmp_path / "snapshot/données").mkdir(parents=True)
    for each in path, weights:
        (tmp_path / "snapshot" / each.relative_to(path.parent)).symlink_to(each)
    for folder in "blobs", "snapshot":
        np.testing.assert_allclose(product(tmp_path / folder / "model.onnx"), X @ WEIGHT, atol=1e-4)


@pytest.mark.parametrize("location", ["../outside", "{}/outside", "link", "short", "absent", "."])
def test_no_other_file_is_read(product, tmp_path, location):
    path = with_external_weight(tmp_path / "model", location.format(tmp_path))
    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    (path.parent / "link").symlink_to(tmp_path / "outside")
    (path.parent / "short").write_bytes(WEIGHT.tobytes()[:-1])
    with pytest.raises(InvalidArgumentError, match="the file of w is"):
        product(path)


def test_weights_that_change_after_opening_are_not_used(tmp_path):
    path = with_external_weight(tmp_path)
    (weights := tmp_path / "weights.bin").write_bytes(WEIGHT.tobytes())
    scope, model = loaded(path)
    os.utime(weights, (1, 1))
    with pytest.raises(InvalidArgumentError, match=r"weights\.bin is changed"):
        finished(Runner(scope, model).run({"x": Literal(scope.backend, X, "float32")}))


def test_a_models_own_functions_are_written_out(product, tmp_path):
    model = parsed(LINEAR.replace("MatMul", "own.Linear"), w=WEIGHT)
    text = '<domain: "own", opset_import: ["": 20]> Linear (a, b) => (c) { c = MatMul(a, b) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.add(domain="own", version=1)
    onnx.save(model, path := tmp_path / "model.onnx")
    np.testing.assert_allclose(product(path), X @ WEIGHT, atol=1e-4)


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_file_that_is_not_onnx_is_named(product, tmp_path, content):
    Path(path := tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(InvalidArgumentError, match="expected an ONNX model"):
        product(path)
