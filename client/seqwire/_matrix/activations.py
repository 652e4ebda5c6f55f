"""Members that are a network's nonlinearities, and their derivatives."""

from __future__ import annotations

from typing import Self

from seqwire._matrix.call import Members
from seqwire._mode import Mode
from seqwire._tensor.tensor import TensorLike


class Activations(Members[Mode]):
    __slots__ = ()

    def sigmoid(self, src: TensorLike) -> Self:
        """self = 1 / (1 + exp(-src))."""
        return self._update("sigmoid", src)

    def diff_sigmoid(self, value: TensorLike, diff: TensorLike) -> Self:
        """self = diff * value * (1 - value), where value is sigmoid's output."""
        return self._update("diff_sigmoid", value, diff)

    def tanh(self, src: TensorLike) -> Self:
        """self = tanh(src)."""
        return self._update("tanh", src)

    def diff_tanh(self, value: TensorLike, diff: TensorLike) -> Self:
        """self = diff * (1 - value ** 2), where value is tanh's output."""
        return self._update("diff_tanh", value, diff)

    def soft_hinge(self, src: TensorLike) -> Self:
        """self = log(1 + exp(src)), but src where that is over 10."""
        return self._update("soft_hinge", src)

    def parametric_relu(self, src: TensorLike, alpha: TensorLike, beta: TensorLike) -> Self:
        """self[i, j] = src[i, j] * (alpha[j] if src[i, j] > 0 else beta[j])."""
        return self._update("parametric_relu", src, alpha, beta)

    def diff_parametric_relu(
        self, value: TensorLike, diff: TensorLike, alpha: TensorLike, beta: TensorLike
    ) -> Self:
        """self[i, j] = diff[i, j] * (alpha[j] if the input value[i, j] > 0 else beta[j])."""
        return self._update("diff_parametric_relu", value, diff, alpha, beta)

    def heaviside(self, src: TensorLike) -> Self:
        """self = 1 where src > 0, and 0 elsewhere."""
        return self._update("heaviside", src)

    def apply_heaviside(self) -> Self:
        """self = 1 where self > 0, and 0 elsewhere."""
        return self._update("apply_heaviside")

    def exp(self, src: TensorLike) -> Self:
        """self = exp(src)."""
        return self._update("exp", src)

    def apply_exp(self) -> Self:
        """self = exp(self)."""
        return self._update("apply_exp")

    def exp_special(self, src: TensorLike) -> Self:
        """self = exp(src) where src < 0, and src + 1 elsewhere."""
        return self._update("exp_special", src)

    def apply_exp_special(self) -> Self:
        """self = exp(self) where self < 0, and self + 1 elsewhere."""
        return self._update("apply_exp_special")

    def exp_limited(self, src: TensorLike, lower_limit: float, upper_limit: float) -> Self:
        """self = exp(clip(src, lower_limit, upper_limit)). A NaN counts as lower_limit."""
        return self._update("exp_limited", src, lower_limit, upper_limit)

    def apply_exp_limited(self, lower_limit: float, upper_limit: float) -> Self:
        """self = exp(clip(self, lower_limit, upper_limit)). A NaN counts as lower_limit."""
        return self._update("apply_exp_limited", lower_limit, upper_limit)

    def log(self, src: TensorLike) -> Self:
        """self = log(src)."""
        return self._update("log", src)

    def apply_log(self) -> Self:
        """self = log(self)."""
        return self._update("apply_log")

    def pow(self, src: TensorLike, power: float) -> Self:
        """self = src ** power."""
        return self._update("pow", src, power)

    def apply_pow(self, power: float) -> Self:
        """self = self ** power."""
        return self._update("apply_pow", power)

    def pow_abs(self, src: TensorLike, power: float, include_sign: bool = False) -> Self:
        """self = abs(src) ** power, negated where src < 0 if include_sign."""
        return self._update("pow_abs", src, power, include_sign)

    def apply_pow_abs(self, power: float, include_sign: bool = False) -> Self:
        """self = abs(self) ** power, negated where self < 0 if include_sign."""
        return self._update("apply_pow_abs", power, include_sign)

    def floor(self, src: TensorLike, floor_val: float) -> Self:
        """self = max(src, floor_val). A NaN stays."""
        return self._update("floor", src, floor_val)

    def apply_floor(self, floor_val: float) -> Self:
        """self = max(self, floor_val). A NaN stays."""
        return self._update("apply_floor", floor_val)

    def ceiling(self, src: TensorLike, ceiling_val: float) -> Self:
        """self = min(src, ceiling_val). A NaN stays."""
        return self._update("ceiling", src, ceiling_val)

    def apply_ceiling(self, ceiling_val: float) -> Self:
        """self = min(self, ceiling_val). A NaN stays."""
        return self._update("apply_ceiling", ceiling_val)

    def softmax_per_row(self, src: TensorLike) -> Self:
        """self[i] = exp(src[i]) / sum(exp(src[i]))."""
        return self._update("softmax_per_row", src)

    def apply_softmax_per_row(self) -> Self:
        """self[i] = exp(self[i]) / sum(exp(self[i]))."""
        return self._update("apply_softmax_per_row")

    def diff_softmax_per_row(self, value: TensorLike, diff: TensorLike) -> Self:
        """self[i] = value[i] * (diff[i] - sum(value[i] * diff[i])), where value is the output."""
        return self._update("diff_softmax_per_row", value, diff)

    def log_softmax_per_row(self, src: TensorLike) -> Self:
        """self[i] = src[i] - log(sum(exp(src[i])))."""
        return self._update("log_softmax_per_row", src)

    def apply_log_softmax_per_row(self) -> Self:
        """self[i] = self[i] - log(sum(exp(self[i])))."""
        return self._update("apply_log_softmax_per_row")

    def diff_log_softmax_per_row(self, out_value: TensorLike, out_deriv: TensorLike) -> Self:
        """self[i] = out_deriv[i] - exp(out_value[i]) * sum(out_deriv[i])."""
        return self._update("diff_log_softmax_per_row", out_value, out_deriv)

    def group_pnorm(self, src: TensorLike, power: float) -> Self:
        """self[i, j] = the power-norm of src[i, j * G : (j + 1) * G], where G = K / C.

        Power 0 counts what is not zero, and infinity takes the largest magnitude.
        """
        return self._update("group_pnorm", src, power)

    def diff_group_pnorm(
        self, in_value: TensorLike, out_value: TensorLike, out_deriv: TensorLike, power: float
    ) -> Self:
        """self = out_deriv * sign(in_value) * (abs(in_value) / out_value) ** (power - 1).

        out_value and out_deriv have a column for each group. The result is 0 where out_value is.
        For an infinite power, each largest magnitude of a group gets the whole derivative.
        """
        return self._update("diff_group_pnorm", in_value, out_value, out_deriv, power)

    def group_max(self, src: TensorLike) -> Self:
        """self[i, j] = max(src[i, j * G : (j + 1) * G]), where G = K / C."""
        return self._update("group_max", src)

    def group_max_deriv(self, input: TensorLike, output: TensorLike) -> Self:
        """self[i, j] = 1 where input[i, j] equals output[i, j // G], else 0; G = C / K."""
        return self._update("group_max_deriv", input, output)

    def mul_rows_group_mat(self, src: TensorLike) -> Self:
        """self[i, j] *= src[i, j // G], where G = C / K."""
        return self._update("mul_rows_group_mat", src)
