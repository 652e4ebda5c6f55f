"""Every member of Matrix against its formula: shapes, layouts, extreme values and aliasing."""

import itertools

import numpy as np
import pytest

import seqwire
from helpers.compare import TOLERANCE, assert_close, rounded
from helpers.draws import is_floating
from helpers.layouts import LAYOUTS, Placed
from helpers.members import MEMBERS, PRECISIONS, labels
from helpers.staging import Stage, case, check, check_result

pytestmark = pytest.mark.parametrize("dtype", PRECISIONS)

# The target's layout, then its operands' in turn.
MIXED = [
    ("pitched", "transposed", "host"),
    ("transposed", "dense", "reversed"),
    ("stepped", "host", "transposed"),
    ("reversed", "inner", "stepped"),
    ("dense", "reversed", "pitched"),
]
WIDTHS = [1, 2, 3, 5, 10, 32, 33, 200, 1000, 2049, 8192, 20000]


def run(gpu, rng, label, dtype, shape, layouts, group=3):
    member = MEMBERS[label]
    values = member.draw(rng, shape, dtype, group=group, transposed="transposed" in layouts)
    with case(shape, layouts, group):
        check(gpu, member, values, dtype, layouts, "int32" if len(layouts) == 1 else "int64")


@pytest.mark.parametrize("label", MEMBERS)
def test_layouts(gpu, rng, label, dtype):
    for layouts in [*zip(LAYOUTS), *MIXED[:3]]:
        run(gpu, rng, label, dtype, (17, 33), layouts)


@pytest.mark.parametrize("label", MEMBERS)
def test_shapes(gpu, rng, label, dtype):
    """Which layouts meet the large shapes differs by member and by type."""
    turn = list(MEMBERS).index(label) + PRECISIONS.index(dtype)
    for shape in [(1, 1), (0, 0), (0, 6), (6, 0)]:
        run(gpu, rng, label, dtype, shape, ["pitched"])
    run(gpu, rng, label, dtype, (150, 300), MIXED[turn % 2])
    run(gpu, rng, label, dtype, (150, 300), MIXED[2 + turn % 3])
    for index, shape in enumerate([(70000, 2), (2, 70000)]):
        run(gpu, rng, label, dtype, shape, [["dense"], ["transposed", "dense"]][(turn + index) % 2])


@pytest.mark.parametrize("label", labels("rowwise"))
def test_row_widths(gpu, rng, label, dtype):
    for width, layout in itertools.product(WIDTHS, ["pitched", "inner", "transposed"]):
        run(gpu, rng, label, dtype, (37 if width < 1000 else 3, width), [layout])


@pytest.mark.parametrize("label", labels("groups"))
def test_group_widths(gpu, rng, label, dtype):
    for group, layouts in zip(WIDTHS, itertools.cycle([["pitched"], ["inner"], MIXED[1]])):
        shape = (5, 7 * group) if group < 1000 else (2, 2 * group)
        run(gpu, rng, label, dtype, shape, layouts, group)


EXTREMES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 10, 60, -60, 1000, -1000]


@pytest.mark.parametrize("label", labels("pointwise"))
def test_extreme_values(gpu, rng, label, dtype):
    def close(actual, expected, tolerance, name):
        """Each element on its own, since the largest would hide all others in a norm."""
        with np.errstate(over="ignore"):
            expected = rounded(expected, dtype)
        np.testing.assert_allclose(np.asarray(actual), expected, tolerance, tolerance, err_msg=name)

    values = MEMBERS[label].draw(rng, (40, 60), dtype)
    for name, value in values.items():
        if is_floating(value):
            values[name] = rng.choice(EXTREMES, value.shape)
    check(gpu, MEMBERS[label], values, dtype, ["inner"], close=close)


POWERS = [0, 1, -1, 2, 3, -3, 0.25, -0.5, 1.5, -7.75, 40, 201, 2**24 - 1, 2.0**40, np.inf, -np.inf]


@pytest.mark.parametrize("power", [*POWERS, np.nan])
def test_a_power_is_within_a_few_roundings_at_every_size(gpu, rng, power, dtype):
    sizes = 2 ** rng.uniform(-125, 127, 3000), rng.uniform(0, 4, 3000), rng.normal(1, 1e-3, 3000)
    x = rounded([np.concatenate([EXTREMES, *sizes]) * sign for sign in (1, -1)], dtype)
    with np.errstate(all="ignore"):
        expected = rounded(x**power, dtype)
    actual, limits = gpu.tensor(x, dtype).apply_pow(power).numpy(), np.finfo(dtype)
    np.testing.assert_allclose(actual, expected, 4 * limits.eps, 2 * limits.tiny)
    signed = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual)[signed], np.signbit(expected)[signed])


@pytest.mark.parametrize("longest", [1, 3, 12, 100])
def test_column_ranges_of_mixed_lengths(gpu, rng, longest, dtype):
    src, starts = rng.integers(-9, 10, (21, 300)), rng.integers(0, 200, 70)
    ranges = np.column_stack([starts, starts + rng.integers(0, longest + 1, 70)])
    sums = Placed(gpu, np.full((21, 70), np.nan), dtype)
    sums.tensor.sum_column_ranges(gpu.tensor(src, dtype), ranges)
    np.testing.assert_array_equal(sums.read().T, [src[:, a:b].sum(1) for a, b in ranges])


def with_scalar(name):
    return [key for key, each in MEMBERS.items() if name in set(each.parameters) - set(each.draws)]


@pytest.mark.parametrize("label", with_scalar("beta"))
def test_beta_zero_overwrites(gpu, rng, label, dtype):
    for layouts in [["pitched"], *MIXED[1:3]]:
        values = MEMBERS[label].draw(rng, (17, 33), dtype, transposed="transposed" in layouts)
        values |= {"t": rng.choice([np.nan, np.inf], values["t"].shape), "beta": 0}
        with case(layouts):
            check(gpu, MEMBERS[label], values, dtype, layouts)


@pytest.mark.parametrize("label", with_scalar("alpha"))
def test_alpha_and_beta_default_to_one(gpu, rng, label, dtype):
    member = MEMBERS[label]
    values = member.draw(rng, (4, 6), dtype)
    ones = {name: 1 for name in ("alpha", "beta") if name in values}
    stage = Stage(gpu, {name: values[name] for name in values if name not in ones}, dtype)
    member.call(stage.target, stage.arguments)
    outcome = member.expect(values | ones)
    name, expected = ("dst", outcome.dst) if "dst" in values else ("t", outcome.after)
    assert_close(stage.written[name].read(), expected, TOLERANCE[dtype])


@pytest.mark.parametrize("label", [*labels("reduction"), "comp_objf_and_deriv"])
def test_resident_reductions(gpu, rng, label, dtype):
    member = MEMBERS[label]
    values = member.draw(rng, (17, 33), dtype)
    stage = Stage(gpu, values, dtype)
    result = member.call(stage.target, stage.arguments, resident=True)
    stage.target.set_zero()
    for each in result if isinstance(result, tuple) else [result]:
        assert isinstance(each, seqwire.Tensor)
    assert_close(result, member.expect(values).returns, TOLERANCE[dtype])


def reads_and_writes(member):
    values = member.draw(np.random.default_rng(0), (6, 6), "float64")
    has_operand = any(is_floating(values[name]) for name in member.parameters)
    return has_operand and member.expect(values).after is not None and "product" not in member.tags


def window(storage, shape, how):
    """Part of a matrix or of an array, which overlaps a target that starts at [1, 1]."""
    if len(shape) == 1:
        if shape[0] >= len(storage):
            return storage.reshape(-1)[3 : 3 + shape[0]]
        return (storage.T if how == "transposed" else storage)[2, 1 : 1 + shape[0]]
    start = {"same": 1, "transposed": 1, "before": 0, "after": 2}[how]
    whole = storage.T if how == "transposed" else storage
    return whole[start : start + shape[0], start : start + shape[1]]


@pytest.mark.parametrize("label", [key for key in MEMBERS if reads_and_writes(MEMBERS[key])])
def test_an_operand_that_overlaps_the_target_is_read_as_it_was(gpu, rng, label, dtype):
    member = MEMBERS[label]
    for how in ["same", "transposed", "before", "after"]:
        values = member.draw(rng, (72, 72), dtype)
        arrays = {name: value for name, value in values.items() if is_floating(value)}
        side = 2 + max(max(value.shape) for value in arrays.values() if value.ndim == 2)
        before = rounded(rng.uniform(0.01, 0.9, (side, side)), dtype)
        if label != "comp_objf_and_deriv":  # It takes logarithms.
            before *= rng.choice([-2, 2], before.shape)
        storage, views = gpu.tensor(before, dtype), {}
        for name, value in arrays.items():
            place = value.shape, "same" if name == "t" else how
            values[name], views[name] = window(before, *place), window(storage, *place)
        stage = Stage(gpu, values | views, dtype, ["host"])
        member.call(stage.target, stage.arguments)
        expected = before.copy()
        window(expected, values["t"].shape, "same")[:] = member.expect(values).after
        with case(how):
            assert_close(storage, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("label", labels("product"))
def test_a_product_takes_disjoint_views_of_one_matrix(gpu, rng, label, dtype):
    """Side by side, so that their address ranges interleave."""
    member = MEMBERS[label]
    values = member.draw(rng, (70, 70), dtype)
    names = [name for name, value in values.items() if is_floating(value)]
    storage = Placed(gpu, np.hstack([values[name] for name in names]), dtype)
    views = {name: storage.tensor.col_range(70 * index, 70) for index, name in enumerate(names)}
    stage = Stage(gpu, values | views, dtype)
    member.call(stage.target, stage.arguments)
    after = storage.read()
    assert_close(after[:, :70], member.expect(values).after, TOLERANCE[dtype])
    np.testing.assert_array_equal(after[:, 70:], storage.values[:, 70:])


@pytest.mark.parametrize("label", labels("product"))
def test_fast_products(gpu, rng, label, dtype):
    member = MEMBERS[label]
    values = member.draw(rng, (150, 300), dtype)
    stage = Stage(gpu, values, dtype, ["pitched"])
    member.call(stage.target, stage.arguments, precision="fast")
    # TF32 keeps 11 bits of each of the two factors, as float16 does. float64 has no fast form.
    tolerance = 2 * TOLERANCE["float16"] if dtype == "float32" else TOLERANCE[dtype]
    check_result(stage.target, member.expect(values).after, dtype, tolerance)


def test_a_large_fast_triangle_leaves_the_rest_alone(gpu, rng, dtype):
    member = MEMBERS["sym_add_mat2"]
    values = member.draw(rng, (1100, 1100), dtype)
    stage = Stage(gpu, values, dtype)
    after = member.call(stage.target, stage.arguments, precision="fast").numpy()
    assert_close(after, member.expect(values).after, 2 * TOLERANCE["float16"])
    np.testing.assert_array_equal(np.triu(after, 1), np.triu(values["t"], 1))


@pytest.mark.parametrize("label", labels("groups", "rowwise"))
def test_many_short_lines(gpu, rng, label, dtype):
    for layouts in [["pitched"], ["transposed"]]:
        run(gpu, rng, label, dtype, (131, 40), layouts, group=8)
