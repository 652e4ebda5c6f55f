"""Every function of `gpu.ops` against PyTorch in float64. A new operation needs a line in CASES.

Its signature in the table gives the inputs. Each case runs in every type that it takes, on dense,
strided, empty and long operands, in a recorded program, and through NVRTC.
"""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import seqwire
from helpers.compare import TOLERANCE, assert_close, assert_same, numpy_dtype, refused, rounded
from helpers.wire import get_info
from seqwire._shared.checks import Described, sized
from seqwire._shared.operations import TABLE


def case(name, oracle, **attributes):
    """The oracle takes the tensors in order. `attributes` go to the operation."""
    label = " ".join([name, *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(name, oracle, attributes, id=label)


def gradients(function):
    """The oracle of a backward pass that takes dy, and then the inputs of `function`."""
    return lambda dy, *inputs: torch.autograd.functional.vjp(function, inputs, dy)[1]


def tanh_gelu(x):
    return functional.gelu(x, approximate="tanh")


def layer_norm(x, weight, bias, eps=1e-5):
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def by_nonzero(function):
    """An integer division by zero gives 0, where PyTorch raises."""

    def oracle(a, b):
        if b.is_floating_point():
            return function(a, b)
        return function(a, b.where(b != 0, 1)).where(b != 0, 0)

    return oracle


SAME_IN_PYTORCH = """
    absolute acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor ceil clamp
    copysign cos cosh erf erfc exp expm1 floor hypot lerp less_equal log log10 log1p log2 maximum
    minimum negative not_equal round rsqrt sigmoid sign signbit sin sinh sqrt tan tanh trunc
"""
CASES = [
    *(case(name, getattr(torch, name)) for name in SAME_IN_PYTORCH.split()),
    case("add_scaled", lambda a, b, scale: a + scale * b),
    case("add_product", lambda a, b, c, scale: a + scale * b * c),
    case("add_quotient", lambda a, b, c, scale: a + scale * b / c),
    case("floor_divide", by_nonzero(torch.floor_divide)),
    case("trunc_divide", by_nonzero(lambda a, b: torch.div(a, b, rounding_mode="trunc"))),
    case("remainder", by_nonzero(torch.remainder)),
    case("fmod", by_nonzero(torch.fmod)),
    case("power", torch.pow),
    case("is_finite", torch.isfinite),
    case("shift_left", torch.bitwise_left_shift),
    case("shift_right", torch.bitwise_right_shift),
    case("sigmoid_backward", torch.ops.aten.sigmoid_backward),
    case("tanh_backward", torch.ops.aten.tanh_backward),
    case("silu", functional.silu),
    case("silu_backward", gradients(functional.silu)),
    case("leaky_relu", lambda x, slope: x.relu() - slope * (-x).relu()),
    case("leaky_relu_backward", lambda dy, x, slope: dy * slope.where(x <= 0, 1)),
    case("threshold_backward", lambda dy, x, low: dy * (x > low)),
    case("clamp_backward", lambda dy, x, low, high: dy * (x > low) * (x < high)),
    case("add", torch.add),
    case("subtract", torch.sub),
    case("multiply", torch.mul),
    case("divide", torch.div),
    case("equal", torch.eq),
    case("less", torch.lt),
    case("where", torch.where),
    case("sum", torch.sum),
    case("sum", lambda x: x.sum(0), axes=0),
    case("sum", lambda x: x.sum(-1, keepdim=True), axes=[-1], keepdims=True),
    case("gelu", functional.gelu),
    case("gelu", tanh_gelu, approximate="tanh"),
    case("gelu_backward", gradients(functional.gelu)),
    case("gelu_backward", gradients(tanh_gelu), approximate="tanh"),
    case("softmax", lambda x: x.softmax(-1)),
    case("softmax", lambda x: x.softmax(0), axis=0),
    case("softmax_backward", lambda dy, y: torch._softmax_backward_data(dy, y, -1, y.dtype)),
    case("softmax_backward", lambda dy, y: torch._softmax_backward_data(dy, y, 0, y.dtype), axis=0),
    case("log_softmax", lambda x: x.log_softmax(-1)),
    case(
        "log_softmax_backward", lambda dy, y: torch._log_softmax_backward_data(dy, y, -1, y.dtype)
    ),
    case("layer_norm", layer_norm),
    case("layer_norm", lambda *given: layer_norm(*given, eps=0.5), eps=0.5),
    case("layer_norm_backward", lambda dy, x, w: gradients(layer_norm)(dy, x, w, w.clone())),
]
METHODS = {"zeros", "copy", "concatenate"}  # test_tensors.py calls these as methods.
# Elementwise operations differ only in their formula, so these alone take every shape.
ON_EVERY_SHAPE = {"add", "where", "equal", "gelu_backward"}

SHAPES = [(7,), (17, 33), (3, 1, 5, 4, 6), (2, 70001), (1500, 400), (0, 3)]
every_case = pytest.mark.parametrize(("name", "oracle", "attributes"), CASES)


def dtypes_of(name):
    return next(p.dtypes for p in TABLE[name].parameters.values() if p.dtypes and not p.own_type)


def tensor_parameters(name):
    return {n: p for n, p in TABLE[name].parameters.items() if p.kind == "tensor" and n != "out"}


def shapes_of(name, dtype):
    """A GPU compiles a kernel for each."""
    if "out" in TABLE[name].parameters and name not in ON_EVERY_SHAPE:
        return SHAPES[1:2]
    return SHAPES if dtype == "float32" else [*SHAPES[1:4], SHAPES[5]]


def draw(rng, name, shape, dtype):
    """An array for each tensor parameter. Those that broadcast lack an axis more each."""
    arrays, lacking = [], 0
    for parameter in tensor_parameters(name).values():
        if parameter.axes is None:
            own, lacking = shape[lacking:], lacking + 1
        else:
            lead = shape if parameter.axes == "*" else shape[:-1]
            own = sized(parameter.axes, {"*": lead, "N": shape[-1]})
        kind = dtype if dtype in parameter.dtypes else parameter.dtypes[0]
        values = rng.normal(0.5, 2, own)
        values = values > 0 if kind == "bool" else abs(values) if kind == "uint8" else values
        arrays.append(np.asarray(values, numpy_dtype(kind)))
    return arrays


def strided(gpu, array):
    """The same values, in a view that is transposed and reversed and has gaps."""
    if not array.ndim:
        return gpu.tensor(array, array.dtype.name)
    return gpu.tensor(array.T[::-1].repeat(2, 0), array.dtype.name)[::-2].T


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def exact(name, arrays):
    """For the oracle: in float64, and already broadcast if the operation broadcasts."""
    tensors = [torch.tensor(x if x.dtype.kind in "biu" else x.astype(np.float64)) for x in arrays]
    broadcasts = all(each.axes is None for each in TABLE[name].parameters.values())
    return torch.broadcast_tensors(*tensors) if broadcasts else tensors


def test_every_operation_has_a_case(gpu):
    """Or else a test of its own in this folder."""
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    own = {*re.findall(r"\bops\.(\w+)\(", tests), *METHODS}
    assert set(dir(gpu.ops)) - own <= {each.values[0] for each in CASES}


@every_case
def test_results(gpu, rng, name, oracle, attributes):
    for dtype in dtypes_of(name):
        for shape in shapes_of(name, dtype):
            arrays = draw(rng, name, shape, dtype)
            try:
                expected = as_tuple(oracle(*exact(name, arrays)))
            except (IndexError, RuntimeError):
                assert 0 in shape  # What has no value for no elements must be refused.
                with pytest.raises(seqwire.InvalidArgumentError):
                    getattr(gpu.ops, name)(*arrays, **attributes)
                continue
            for place in [lambda x: gpu.tensor(x, x.dtype.name), lambda x: strided(gpu, x)]:
                results = as_tuple(getattr(gpu.ops, name)(*map(place, arrays), **attributes))
                for result, truth in zip(results, expected, strict=True):
                    where = f"{name} of {dtype} {shape}"
                    if truth.dtype != torch.float64:
                        assert result.dtype == str(truth.dtype).removeprefix("torch."), where
                        np.testing.assert_array_equal(result, truth.numpy(), where, strict=True)
                    else:
                        assert result.dtype == dtype, where
                        # What overflows the type must be infinite.
                        with np.errstate(over="ignore"):
                            nearest = rounded(truth, dtype)
                        truth = np.where(np.isinf(nearest), nearest, truth)
                        assert_close(result, truth, TOLERANCE[dtype], where)


@every_case
def test_a_program_gives_the_same_bytes(gpu, rng, name, oracle, attributes):
    function = getattr(gpu.ops, name)
    inputs = [gpu.tensor(x, x.dtype.name) for x in draw(rng, name, SHAPES[1], "float32")]
    with gpu.record() as step:
        results = as_tuple(function(*inputs, **attributes))
    for _ in range(3):
        for tensor, values in zip(inputs, draw(rng, name, SHAPES[1], "float32"), strict=True):
            tensor.copy_from(values)
        step.run()
        expected = as_tuple(function(*inputs, **attributes))
        assert_same(dict(enumerate(results)), dict(enumerate(expected)))


@every_case
def test_its_kernels_compile(rng, name, oracle, attributes):
    from helpers.planner import Planner

    operation, device = TABLE[name], Planner()
    tensors = tensor_parameters(name)
    dtypes = dtypes_of(name)
    if "out" in operation.parameters and name not in ON_EVERY_SHAPE:  # One for each `Real`.
        dtypes = [each for each in dtypes if each in ("float32", "float64", "int64")]
    for number, dtype in enumerate(dtypes):
        arrays = dict(zip(tensors, draw(rng, name, SHAPES[1 + number % 3], dtype), strict=True))
        given = {key: operation.parameters[key].attribute(key, v) for key, v in attributes.items()}
        given = operation.complete(given | arrays)
        described = {key: Described(x.shape, x.dtype.name) for key, x in arrays.items()}
        _, made = operation.check(given | described)
        for key, (shape, kind) in zip(operation.results, made, strict=True):
            given[key] = np.empty(shape, numpy_dtype(kind))
        (operation.cuda or operation.definition)(given | {"device": device})
    assert device.sources
    device.assert_all_compile(75)


def test_gelu_is_accurate_in_its_tail(gpu):
    x = np.linspace(-30, 8, 999)
    expected = x * torch.special.erfc(torch.tensor(-x * 0.5**0.5)).numpy() / 2
    np.testing.assert_allclose(gpu.ops.gelu(x), expected, rtol=1e-12)
    np.testing.assert_array_equal(gpu.ops.gelu([np.inf, np.nan, -1e9]), [np.inf, np.nan, 0])


def test_erf_is_accurate_near_zero(gpu):
    x = np.geomspace(1e-300, 4, 999) * [[1], [-1]]
    np.testing.assert_allclose(gpu.ops.erf(x), torch.erf(torch.tensor(x)), rtol=1e-12)


def test_a_result_may_go_into_a_tensor(gpu):
    x = gpu.tensor([[1.0, 2], [3, 4]])
    assert gpu.ops.add(x, x.T, out=x) is None  # Operands are read as they were before.
    np.testing.assert_array_equal(x, [[2, 5], [5, 8]])
    gpu.ops.negative(x[0], out=x)
    gpu.ops.cast([7], "float64", out=x[:, 1])
    np.testing.assert_array_equal(x, [[-2, 7], [-2, 7]])


def test_large_values_do_not_overflow(gpu):
    x = np.float32([1e4, 1e4 + 1, -np.inf])
    assert_close(gpu.ops.softmax(x), torch.tensor(x).double().softmax(0), TOLERANCE["float32"])
    assert_close(gpu.ops.layer_norm(x[:2], eps=0), [-1, 1], TOLERANCE["float32"])
    for approximate in ["none", "tanh"]:
        far = np.float32([-1e30, 1e30])
        np.testing.assert_array_equal(gpu.ops.gelu(far, approximate), far * [0, 1])
        np.testing.assert_array_equal(gpu.ops.gelu_backward(1, far, approximate), [0, 1])
    assert gpu.ops.sum([2**60, 1, 1]).item() == 2**60 + 2


def test_a_weight_and_a_bias_may_be_left_out(gpu, rng):
    dy, x = torch.tensor(rng.standard_normal((2, 4, 9)))
    ones, zeros = torch.ones(9).double(), torch.zeros(9).double()
    assert_close(gpu.ops.layer_norm(x), layer_norm(x, ones, zeros), TOLERANCE["float64"])
    expected = gradients(layer_norm)(dy, x, ones, zeros)
    for result, truth in zip(gpu.ops.layer_norm_backward(dy, x), expected, strict=True):
        assert_close(result, truth, TOLERANCE["float64"])


def test_several_axes_are_summed_and_none_is_a_copy(gpu, rng):
    x = rng.integers(-9, 9, (3, 4, 5, 6))
    for axes in [(0, 2), (3, 1), ()]:
        np.testing.assert_array_equal(gpu.ops.sum(x, axes), x.sum(axes), strict=True)
    assert gpu.ops.sum(gpu.tensor(2.5)).item() == 2.5
    assert gpu.ops.add(gpu.tensor(2.5), 1).item() == 3.5


def test_operands_from_the_host_take_the_type_of_an_array_and_else_of_a_float(gpu):
    for result, expected in [
        (gpu.ops.where([True, False], 0, -np.inf), [0, -np.inf]),
        (gpu.ops.multiply(2, np.float16([0.5])), np.float16([1])),
        (gpu.ops.gelu_backward(1, np.zeros(1)), [0.5]),
        (gpu.ops.add(iter([1]), 2), [3]),
        (gpu.ops.concatenate(map(gpu.tensor, [[1], [2]])), [1, 2]),
    ]:
        np.testing.assert_allclose(result, np.asarray(expected), rtol=1e-13, strict=True)


def test_booleans_are_int32_unless_asked_for(gpu):
    assert gpu.tensor([True]).dtype == "int32"
    mask = gpu.tensor([[True, False]], bool)
    assert (mask.dtype, gpu.tensor(mask).dtype, mask.numpy().dtype) == ("bool", "bool", bool)
    np.testing.assert_array_equal(
        gpu.ops.where(mask, gpu.tensor([[1.0], [2.0]]), 0), [[1, 0], [2, 0]]
    )
    np.testing.assert_array_equal(gpu.concatenate([mask, mask[:, ::-1]]), np.eye(2, dtype=bool))
    for dtype in ["float16", "bfloat16", "float32", "int64"]:
        np.testing.assert_array_equal(mask.astype(dtype).astype("bool"), mask)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x.dtype", lambda ops, x: ops.gelu(x.astype("int32"))),
        ("approximate", lambda ops, x: ops.gelu(x, "erf")),
        ("x.dtype", lambda ops, x: ops.gelu_backward(x, x.astype("float16"))),
        ("axis", lambda ops, x: ops.softmax(x, 2)),
        ("axis", lambda ops, x: ops.softmax(x[0, 0])),
        ("y.shape", lambda ops, x: ops.softmax_backward(x, x.T)),
        ("weight.shape", lambda ops, x: ops.layer_norm(x, [1, 2])),
        ("x.shape", lambda ops, x: ops.layer_norm(x[0, 0])),
        ("eps", lambda ops, x: ops.layer_norm(x, eps=-1)),
        ("b", lambda ops, x: ops.equal(x.astype("bool"), 2)),
        ("out.dtype", lambda ops, x: ops.less(x, x, out=x)),
        ("out.shape", lambda ops, x: ops.exp(x, out=x[0])),
        ("out", lambda ops, x: ops.exp(x, out=np.zeros((2, 3)))),
        ("value.shape", lambda ops, x: ops.full([3], x)),
        ("bias.shape", lambda ops, x: ops.matmul(x, x.T, x)),
        ("count", lambda ops, x: ops.arange(-1)),
        ("start and step", lambda ops, x: ops.arange(2, "int32", 0.5)),
        ("parts", lambda ops, x: ops.concatenate(3)),
        ("axes", lambda ops, x: ops.sum(x, [1, -1])),
        ("condition.dtype", lambda ops, x: ops.where(x, x, x)),
        ("a.dtype", lambda ops, x: x.astype("bool") + x.astype("bool")),
    ],
)
def test_bad_arguments_raise_at_the_call(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 3)))


def test_functions_describe_themselves(gpu):
    assert str(inspect.signature(gpu.ops.softmax)) == "(x, axis=-1)"
    assert "exp(x)" in gpu.ops.softmax.__doc__
    with pytest.raises(TypeError, match="dim"):
        gpu.ops.softmax([1.0], dim=0)
    with pytest.raises(AttributeError, match="ctc_loss"):
        _ = gpu.ops.ctc_loss
    assert isinstance(gpu.ops.gelu(np.ones((2, 2))), seqwire.Matrix)


def test_get_info_lists_the_table(server):
    listed = {each.name: each.signature for each in get_info(server.address).operations}
    assert listed.keys() == TABLE.keys()
    assert listed["softmax"] == "(x: float[*], axis: integer = -1) -> result: [*]"
