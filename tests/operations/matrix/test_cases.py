"""Kaldi's recorded results. Members and arguments are found by the naming rule."""

import json
import re

import numpy as np
import pytest
import scipy.special

import seqwire
from helpers.compare import TOLERANCE, rounded
from helpers.layouts import Placed, assert_unchanged
from helpers.reference import SHARED, skipped

CASES = SHARED / "kaldi" / "cases.jsonl"
RESHAPING = ["resize", "swap", "transpose", "assign"]


def reference_cases():
    if not CASES.exists():
        return skipped(CASES)
    cases = map(json.loads, CASES.read_text().splitlines())
    return [pytest.param(case, id=f"{case['op']}-{case['case']}") for case in cases]


def member_name(case):
    name = re.sub("(?<=.)(?=[A-Z])", "_", case["op"].replace("SoftMax", "Softmax")).lower()
    if name in ("max", "min") and case["args"]:
        return f"{name}imum"
    return "assign" if name == "operator=" else name


def numbers(value):
    return np.array(value, object).astype(float)


def matrix(value):
    return numbers(value) if value else np.zeros((0, 0))


class Call:
    """A case's arguments, as the client takes them: from the host, or as views with a border."""

    def __init__(self, gpu, case, dtype, views):
        self.gpu, self.dtype, self.views = gpu, dtype, views
        self.positional, self.keywords, self.placed = [], {}, []
        self.outputs = {}
        returns = case.get("returns")
        for argument in case["args"]:
            name, kind, value = argument["name"], argument["type"], argument["value"]
            if kind == "trans":
                if self.positional:
                    self.positional[-1] = self.positional[-1].T if value else self.positional[-1]
            elif kind == "real" and name in ("alpha", "beta"):
                self.keywords[name] = float(value)
            elif name == "inv_cholesky":
                self.keywords["inverse"] = value
            elif isinstance(returns, dict) and name in returns:
                self.outputs[name] = Placed(gpu, matrix(value), dtype, self.layout)
                self.positional.append(self.outputs[name].tensor)
            else:
                self.positional.append(self.convert(kind, value))

    @property
    def layout(self):
        return "inner" if self.views else "pitched"

    def operand(self, values, dtype=None):
        values = np.asarray(values, dtype or self.dtype)
        if not self.views:
            return values
        self.placed.append(Placed(self.gpu, values, values.dtype.name))
        return self.placed[-1].tensor

    def convert(self, kind, value):
        match kind:
            case "real":
                return float(value)
            case "int" | "bool":
                return value
            case "mat":
                return self.operand(matrix(value))
            case "vec":
                return self.operand(numbers(value))
            case "ints" | "pairs" if self.views:
                return self.operand(value, "int32")
            case "ints":
                return value
            case "pairs":
                return [seqwire.Int32Pair(*pair) for pair in value]
            case "elements":
                return [seqwire.MatrixElement(*element) for element in value]
            case "sparse":
                rows, cols, values = numbers(value["elements"]).reshape(-1, 3).T
                rows, cols = self.operand(rows, "int32"), self.operand(cols, "int32")
                return self.gpu.sparse(rows, cols, self.operand(values), value["shape"])
            case "block":
                return self.gpu.block_diagonal([self.operand(matrix(each)) for each in value])
            case "sp":
                return self.gpu.symmetric(self.operand(matrix(value)))
            case "tp":
                return self.gpu.triangular(self.operand(matrix(value)))
        pytest.fail(f"the case has an argument of the unknown type {kind}")


def check(actual, recorded, dtype, name):
    """Each element on its own: the recorded values are of order one, or else extreme."""
    if isinstance(recorded, bool):
        assert actual is recorded
        return
    with np.errstate(over="ignore"):  # What is too large for float32 is infinite there.
        expected = rounded(matrix(recorded) if recorded == [] else numbers(recorded), dtype)
    actual, tolerance = np.asarray(actual, float), TOLERANCE[dtype]
    assert actual.shape == expected.shape, name
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)


def run(gpu, case, dtype, views):
    name, call = member_name(case), Call(gpu, case, dtype, views)
    target = Placed(gpu, matrix(case["this"]), dtype, call.layout)
    m, arguments = target.tensor, call.positional

    if views and name in RESHAPING:
        with pytest.raises(seqwire.InvalidArgumentError, match="view"):
            getattr(m, name)(*arguments)
        assert_unchanged(target, *call.placed, *call.outputs.values())
        return

    if name == "cu_matrix":
        made = gpu.matrix(*arguments, dtype) if len(arguments) == 2 else gpu.tensor(*arguments)
        assert (type(made), made.dtype) == (seqwire.Matrix, dtype)
        check(made, case["after"], dtype, "the new matrix")
        return
    if name == "copy_to_mat":
        result = (m.T if case["args"][0]["value"] else m).numpy()
    elif name == "operator()":
        result = m[tuple(arguments)]
    else:
        result = getattr(m, name)(*arguments, **call.keywords)

    if "LogSoftMax" in case["op"] and case["case"] == "large" and dtype == "float32":
        # Near 1000, storing an input as float32 moves it by 3e-5, and the recorded result as much.
        # So this one is held to SciPy's result on the inputs as they were stored.
        stored = rounded(matrix(case["args"][0]["value"] if case["args"] else case["this"]), dtype)
        case = case | {"after": scipy.special.log_softmax(stored, axis=1).tolist()}
    if "after" in case:
        check(target.read(), case["after"], dtype, "the target")
    else:
        assert_unchanged(target)
    assert_unchanged(*call.placed)

    returns = case.get("returns")
    if call.outputs or returns is None:
        assert result is m
        for key, output in call.outputs.items():
            check(output.read(), returns[key], dtype, key)
    elif isinstance(returns, dict):
        results = result if len(returns) > 1 else [result]
        for actual, (key, recorded) in zip(results, returns.items(), strict=True):
            check(actual, recorded, dtype, key)
    else:
        check(result, returns, dtype, "the result")


@pytest.mark.parametrize("views", [False, True], ids=["plain", "views"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("case", reference_cases())
def test_recorded_cases(gpu, case, dtype, views):
    run(gpu, case, dtype, views)
