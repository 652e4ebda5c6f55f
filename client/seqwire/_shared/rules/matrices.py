"""What each member of Matrix takes. The matrix itself has R rows and C columns."""

from collections.abc import Callable, Sequence
from typing import Any

from seqwire._shared.rules.checks import INTEGERS, Shape, Typed, has_dtype, integer, invalid
from seqwire._shared.rules.signatures import (
    PRECISIONS,
    Arguments,
    Parameter,
    Result,
    Signature,
    Sizes,
    fit,
)
from seqwire._shared.rules.tensors import MAX_PARTS

# By name and number of arguments, which is all that tells Kaldi's overloads apart here.
SIGNATURES: dict[tuple[str, int], Signature] = {}

Condition = Callable[[Sizes, Arguments], None]

SAME = Parameter("dense", "RC")
PER_ROW = Parameter("dense", "R")
PER_COLUMN = Parameter("dense", "C")
REAL, INTEGER, FLAG = Parameter("real"), Parameter("integer"), Parameter("flag")
CELLS = Parameter("indexes", "N2", below="RC")
ELEMENTS = Parameter("elements", "N2", below="RC")
REFERENCES = Parameter("references", "R2")
ALPHA = ("alpha",)
ALPHA_BETA = ("alpha", "beta")


def dense(axes: str) -> Parameter:
    return Parameter("dense", axes)


def picks(axis: str, below: str) -> Parameter:
    return Parameter("indexes", axis, below, skips=True)


def member(names: str, /, **traits: Any) -> None:
    """Enter members that have one signature. A keyword is a parameter or a field of that."""
    parameters = {key: value for key, value in traits.items() if isinstance(value, Parameter)}
    signature = Signature(parameters, **{k: v for k, v in traits.items() if k not in parameters})
    SIGNATURES.update({(name, len(parameters)): signature for name in names.split()})


def function(names: str, /, **traits: Any) -> None:
    """Functions of `src`, each with a twin that applies it to the matrix itself."""
    member(names, src=SAME, **traits)
    member(" ".join(f"apply_{name}" for name in names.split()), **traits)


def product(name: str, /, **traits: Any) -> None:
    member(name, scalars=ALPHA_BETA, product=True, **traits)


def reduction(names: str, /, dtype: str | None = None, **traits: Any) -> None:
    member(names, writes=None, result=Result("", dtype), **traits)


def divides(part: int, whole: int) -> bool:
    return whole % part == 0 if part and whole else part == whole


def _grouped(name: str, wide: str, narrow: str) -> Condition:
    def condition(sizes: Sizes, arguments: Arguments) -> None:
        if not divides(sizes[narrow], sizes[wide]):
            relation = "a multiple" if narrow == "C" else "a divisor"
            expected = f"{relation} of {sizes['C']} as its number of columns"
            raise invalid(f"{name}.shape", arguments[name].shape, expected)
        if not arguments.get("power", 0) >= 0:
            raise invalid("power", arguments["power"], "0 or more")

    return condition


def _whole_or(axis: str) -> Condition:
    def condition(sizes: Sizes, _: Arguments) -> None:
        if sizes["N"] not in (lengths := (sizes[axis], sizes["R"] * sizes["C"])):
            raise invalid("v.shape", (sizes["N"],), "({},) or ({},)".format(*lengths))

    return condition


def _clamped(sizes: Sizes, arguments: Arguments) -> None:
    if arguments["end_range"] != (end := arguments["start_range"] + sizes["R"]):
        raise invalid("end_range", arguments["end_range"], f"{end}: start_range plus the rows")
    low = integer("clamp_low", arguments["clamp_low"], 0, sizes["N"] - 1)
    integer("clamp_high", arguments["clamp_high"], low, sizes["N"] - 1)


def _column(sizes: Sizes, arguments: Arguments) -> None:
    integer("col", arguments["col"], 0, sizes["C"] - 1)


def _limits(_: Sizes, arguments: Arguments) -> None:
    if not (lower := arguments["lower_limit"]) < arguments["upper_limit"]:
        raise invalid("upper_limit", arguments["upper_limit"], f"more than lower_limit, {lower}")


def _tiles(sizes: Sizes, _: Arguments) -> None:
    own, other = (sizes["R"], sizes["C"]), (sizes["N"], sizes["K"])
    if not (all(map(divides, own, other)) or all(map(divides, other, own))):
        raise invalid("a.shape", other, f"multiples of {own} on both axes, or divisors on both")


def _not_empty(sizes: Sizes, _: Arguments) -> None:
    if 0 in (shape := (sizes["R"], sizes["C"])):
        raise invalid("self.shape", shape, "at least one element")


def _square_if_asked(sizes: Sizes, arguments: Arguments) -> None:
    if arguments["check_square"]:
        fit("self", (sizes["R"], sizes["C"]), "RR", {})


def _tolerance(_: Sizes, arguments: Arguments) -> None:
    if not arguments["tol"] >= 0:
        raise invalid("tol", arguments["tol"], "0 or more")


# Copies
member("copy_from_mat", src=Parameter("dense", "RC", converts=True))
member("assign", other=Parameter("dense", "RC", converts=True))
member("copy_from_general_mat", src=Parameter("general", "RC", converts=True))
member("copy_from_sp", axes="RR", m=Parameter("symmetric", "RR"))
member("copy_from_tp", axes="RR", m=Parameter("triangular", "RR"))
member("copy_from_block", b=Parameter("block_diagonal", "RC"))
member("copy_lower_to_upper copy_upper_to_lower", axes="RR")
member("copy_rows_from_vec", v=dense("N"), condition=_whole_or("C"))
member("copy_cols_from_vec", v=dense("N"), condition=_whole_or("R"))
member("copy_col_from_vec", v=PER_ROW, col=INTEGER, condition=_column)
member(
    "copy_range_from_mat_clamped",
    src=dense("NC"),
    **dict.fromkeys(["start_range", "end_range", "clamp_low", "clamp_high"], INTEGER),
    condition=_clamped,
)

# By index
member("copy_rows mul_rows", src=dense("NC"), indexes=picks("R", "N"))
member("add_rows", src=dense("NC"), indexes=picks("R", "N"), scalars=ALPHA)
member("copy_cols add_cols", src=dense("RN"), indexes=picks("C", "N"))
member("add_to_rows", indexes=picks("R", "N"), dst=dense("NC"), scalars=ALPHA, writes="dst")
member("copy_rows", src=REFERENCES)
member("add_rows", src=REFERENCES, scalars=ALPHA)
member("copy_to_rows", dst=REFERENCES, writes="dst")
member("add_to_rows", dst=REFERENCES, scalars=ALPHA, writes="dst")
member("add_row_ranges", src=dense("NC"), indexes=Parameter("ranges", "R2", below="N"))
member("sum_column_ranges", src=dense("RN"), indexes=Parameter("ranges", "C2", below="N"))
member("add_to_elements", elements=picks("R", "C"), scalars=ALPHA)
member("add_elements", elements=ELEMENTS, scalars=ALPHA)
member("add_elements", indexes=CELLS, input=dense("N"), scalars=ALPHA)
member("lookup", indexes=CELLS, writes=None, result=Result("N"))
member("diff_xent", tgt=Parameter("indexes", "R", below="C"), result=Result("R"))
member("comp_objf_and_deriv", elements=ELEMENTS, a=SAME, result=Result("2"))

# Element by element
member("set_zero set_zero_above_diag invert_elements set_randn set_rand_uniform")
member("set add scale add_to_diag", value=REAL)
member("mul_elements div_elements maximum minimum", a=SAME)
member("mul_cols_vec", scale=PER_COLUMN)
member("mul_rows_vec", scale=PER_ROW)
member("div_rows_vec", div=PER_ROW)
member("set_mat_mat_div_mat", a=SAME, b=SAME, c=SAME)
member("add_mat", a=SAME, scalars=ALPHA)
member("add_smat", a=Parameter("sparse", "RC"), scalars=ALPHA)
member("add_mat_blocks", a=dense("NK"), scalars=ALPHA, condition=_tiles)
member("add_vec_to_cols", col=PER_ROW, scalars=ALPHA_BETA)
member("add_vec_to_rows", row=PER_COLUMN, scalars=ALPHA_BETA)
member("add_vec_vec", x=PER_ROW, y=PER_COLUMN, scalars=ALPHA)
member("add_diag_vec_mat", v=PER_ROW, m=SAME, scalars=ALPHA_BETA)
member("add_mat_diag_vec", m=SAME, v=PER_COLUMN, scalars=ALPHA_BETA)
member("add_mat_mat_elements", a=SAME, b=SAME, scalars=ALPHA_BETA)
member("equal_element_mask", mat=SAME, writes=None, result=Result("RC"))

# Activations
function("exp log heaviside exp_special softmax_per_row log_softmax_per_row")
function("exp_limited", lower_limit=REAL, upper_limit=REAL, condition=_limits)
function("pow", power=REAL)
function("pow_abs", power=REAL, include_sign=FLAG)
function("floor", floor_val=REAL)
function("ceiling", ceiling_val=REAL)
member("sigmoid tanh soft_hinge", src=SAME)
member("parametric_relu", src=SAME, alpha=PER_COLUMN, beta=PER_COLUMN)
member("diff_parametric_relu", value=SAME, diff=SAME, alpha=PER_COLUMN, beta=PER_COLUMN)
member("diff_sigmoid diff_tanh diff_softmax_per_row", value=SAME, diff=SAME)
member("diff_log_softmax_per_row", out_value=SAME, out_deriv=SAME)

# Groups of columns
member("group_max", src=dense("RK"), condition=_grouped("src", "K", "C"))
member("group_pnorm", src=dense("RK"), power=REAL, condition=_grouped("src", "K", "C"))
member("mul_rows_group_mat", src=dense("RK"), condition=_grouped("src", "C", "K"))
member("group_max_deriv", input=SAME, output=dense("RK"), condition=_grouped("output", "C", "K"))
member(
    "diff_group_pnorm",
    in_value=SAME,
    out_value=dense("RK"),
    out_deriv=dense("RK"),
    power=REAL,
    condition=_grouped("out_value", "C", "K"),
)

# Products and factors
product("add_mat_mat", a=dense("RK"), b=dense("KC"))
product("add_smat_mat", a=Parameter("sparse", "RK"), b=dense("KC"))
product("add_mat_smat", a=dense("RK"), b=Parameter("sparse", "KC"))
product("add_mat_block", a=dense("RK"), b=Parameter("block_diagonal", "KC"))
product("add_sp_mat", a=Parameter("symmetric", "RR"), b=SAME)
product("add_mat_sp", a=SAME, b=Parameter("symmetric", "CC"))
product("add_tp_mat", a=Parameter("triangular", "RR"), b=SAME)
product("add_mat_tp", a=SAME, b=Parameter("triangular", "CC"))
product("sym_add_mat2", axes="RR", m=dense("RK"))
member("cholesky", axes="RR", inverse=FLAG, result=Result("RR", only_if="inverse"))
member("sym_invert_pos_def", axes="RR")

# Reductions
reduction("sum frobenius_norm")
reduction("max min", condition=_not_empty)
reduction("trace", check_square=FLAG, condition=_square_if_asked)
reduction("is_unit", "int32", axes="RR", tol=REAL, condition=_tolerance)
reduction("approx_equal", "int32", other=SAME, tol=REAL, condition=_tolerance)
member("find_row_max_id", writes=None, result=Result("R", "int32"))

# Vectors
member("add_vec", axes="C", v=PER_COLUMN, scalars=ALPHA_BETA)
member("add_row_sum_mat", axes="C", m=SAME, scalars=ALPHA_BETA)
member("add_col_sum_mat", axes="R", m=SAME, scalars=ALPHA_BETA)


# Structured operands. Each rule returns the operand's shape.


def sparse(rows: Typed, cols: Typed, values: Typed, shape: Shape) -> Shape:
    sizes: Sizes = {}
    for name, part in [("rows", rows), ("cols", cols), ("values", values)]:
        has_dtype(name, part, *(PRECISIONS if part is values else INTEGERS))
        fit(name, part.shape, "N", sizes)
    if len(shape) != 2:
        raise invalid("shape", shape, "a number of rows and one of columns")
    return tuple(integer("shape", size, 0) for size in shape)


def block_diagonal(blocks: Sequence[Typed]) -> Shape:
    integer("len(blocks)", len(blocks), 1, MAX_PARTS)
    for index, block in enumerate(blocks):
        has_dtype(f"blocks[{index}]", block, *((blocks[0].dtype,) if index else PRECISIONS))
        fit(f"blocks[{index}]", block.shape, "RC", {})
    return sum(block.shape[0] for block in blocks), sum(block.shape[1] for block in blocks)


def square(a: Typed) -> Shape:
    has_dtype("a", a, *PRECISIONS)
    fit("a", a.shape, "RR", {})
    return a.shape
