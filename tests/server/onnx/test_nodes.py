"""ONNX's own tests of every operator that is listed.

All run on the CPU. A GPU compiles kernels for each, so it takes a seeded few unless given
--all-samples.
"""

import random

import numpy as np
import onnx
import pytest

import seqwire
from helpers.node_cases import as_array, node_cases
from seqwire_server.onnx.operators import OPERATORS

# Two units in the last place, as ONNX's runner allows bfloat16. We round once in a fused chain,
# and the expected values after every step of it.
HALF_TOLERANCES = {"float16": 2**-9, "bfloat16": 2**-6}
ON_A_GPU = 2

# No graph has a sequence for an input or an output. test_exports.py runs these within graphs.
WITHOUT_CASES = {name for name in OPERATORS if "Sequence" in name} - {"ReverseSequence"}


@pytest.fixture(scope="module")
def cases():
    return node_cases()


def check(gpu, case, path):
    onnx.save(case.model, path)
    model = seqwire.Model(gpu, path)
    for inputs, outputs in case.data_sets:
        given = {port.name: as_array(x) for port, x in zip(model.inputs, inputs, strict=True)}
        for got, wanted in zip(model.run(**given).values(), map(as_array, outputs), strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype.name), case.name
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(got.numpy(), wanted, case.name)
                continue
            rtol = max(case.rtol, HALF_TOLERANCES.get(got.dtype, 0))
            pair = (each.astype(np.float64) for each in (got.numpy(), wanted))
            np.testing.assert_allclose(*pair, rtol, case.atol, err_msg=case.name)


@pytest.mark.parametrize("operator", sorted(OPERATORS.keys() - WITHOUT_CASES))
def test_an_operator_passes_onnxs_tests(gpu, backend, request, cases, tmp_path, operator):
    if not onnx.defs.has(operator):
        pytest.skip(f"onnx {onnx.__version__} does not have it yet")
    own = cases[operator]
    if backend == "cuda" and not request.config.getoption("--all-samples"):
        own = random.Random(0).sample(own, min(len(own), ON_A_GPU))
    for case in own:
        check(gpu, case, tmp_path / "node.onnx")
