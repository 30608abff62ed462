"""The loss for choosing one of several classes."""

import math
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Shape, describe, get_array_module, is_at_hand
from minichain.backend.reduce import quick_total, total
from minichain.backend.select import keep
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.broadcast import sum_to
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.where import mask, where
from minichain.functions.constants import checks_values, on_arrays, possibly
from minichain.functions.denominators import counted_mean
from minichain.functions.loss.validation import check_choice
from minichain.functions.math.exponential import log
from minichain.functions.math.reduction import sum
from minichain.functions.math.softmax import SoftmaxGrad, log_softmax, shifted
from minichain.functions.operands import (
    Operand,
    check_range,
    constant,
    fixed,
    floats,
    require_one_device,
)
from minichain.tracing.stand_ins import is_variable


class SoftmaxCrossEntropy(FunctionNode, kind="other"):
    """Outputs the loss, and the softmax p that was computed on the way.

    It takes the logits x and two constants: the one-hot labels, as booleans shaped like x,
    and the weight of each sample. Backward needs p, which varies smoothly with x. So p is an
    output: as a constant it would make the Hessian come out as zero.
    """

    def __init__(self, reduce: bool) -> None:
        self.reduce = reduce

    def forward(self, inputs: Arrays) -> Arrays:
        (x, chosen, weights), xp = inputs, get_array_module(*inputs)
        self.retain_inputs((1, 2))
        self.retain_outputs((1,))
        logits = shifted(x, (1,))
        p = xp.exp(logits)
        # The sum less 1. For a confident right answer that is tiny, and 1 would swamp it.
        # An ignored row may have no 1 to take off, but its weight is 0.
        excess = quick_total(p - chosen, (1,))
        p /= excess + 1
        surprise = xp.log1p(excess) - quick_total(keep(logits, chosen), (1,))
        losses = weights * keep(surprise, weights != 0)  # 0, even for a logit of -inf
        return total(losses, tuple(range(x.ndim))) if self.reduce else losses[:, 0], p

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (p,), (gloss, gp) = self.get_retained_outputs(), grad_outputs
        gx = None if gp is None else SoftmaxGrad((1,)).apply((p, gp))[0]
        if gloss is None:
            return (gx,)
        chosen, weights = self.get_retained_inputs()
        gloss = gloss if self.reduce else gloss[:, None]
        (through_loss,) = SoftmaxCrossEntropyGrad().apply((p, gloss, chosen, weights))
        return (through_loss if gx is None else gx + through_loss,)


class SoftmaxCrossEntropyGrad(FunctionNode, kind="other"):
    """(p - chosen) * gloss * weights, of which chosen and weights are constants."""

    def forward(self, inputs: Arrays) -> Arrays:
        p, gloss, chosen, weights = inputs
        self.retain_inputs((0, 1, 2, 3))
        gx = p - chosen
        # Each row adds up to 0, but for the digits that p - 1 lost. This puts them back.
        gx -= p * quick_total(gx, (1,))
        gx *= gloss * weights
        return (gx,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (p, gloss, chosen, weights), (ggx,) = self.get_retained_inputs(), grad_outputs
        gp = ggloss = None
        if 0 in indexes:
            gp = ggx * (gloss * weights)
        if 1 in indexes:
            one = as_variable(p.xp.ones((), p.dtype))
            (slope,) = SoftmaxCrossEntropyGrad().apply((p, one, chosen, weights))
            ggloss = sum_to(ggx * slope, gloss.shape)
        return gp, ggloss, None, None


def softmax_cross_entropy(
    x: Operand,
    t: Operand,
    normalize: bool = True,
    cache_score: bool = True,
    class_weight: Array = None,
    ignore_label: int = -1,
    reduce: str = "mean",
    enable_double_backprop: bool = False,
    soft_target_loss: str = "cross-entropy",
) -> Variable:
    """Return the mean of ``-log_softmax(x)[t]``, whose gradient is ``softmax(x) - onehot(t)``.

    Args:
        x: Logits, (batch, classes, ...).
        t: Integer labels, (batch, ...); or probabilities shaped like x.
        normalize: Divide by the number of labels that count, not by the batch size.
        cache_score: Accepted for Chainer's sake; it changes nothing.
        class_weight: A constant weight for each class.
        ignore_label: A label whose samples count for nothing.
        reduce: "mean", or "no" for one loss per label.
        enable_double_backprop: Accepted and never needed: every order is right.
        soft_target_loss: For probabilities, "cross-entropy" or "kl-divergence".

    >>> F.softmax_cross_entropy(np.log([[1.0, 1.0]]), np.array([0]))
    variable(0.69314718)
    """
    check_choice("reduce", reduce, "mean", "no")
    check_choice("soft_target_loss", soft_target_loss, "cross-entropy", "kl-divergence")
    if is_variable(t) and t.dtype.kind == "f":  # type: ignore[union-attr]
        x, t = floats(x, t)
    (x,) = floats(x)
    # float16 is too narrow for small probabilities, and for 1 / batch size.
    dtype, x, labels = x.dtype, widen(x), constant(t, like=x)
    if x.ndim >= 2 and labels.dtype.kind == "f" and labels.shape == x.shape:
        if class_weight is not None:
            raise ValueError("class_weight needs integer labels, not probabilities")
        t = cast(t, x.dtype) if is_variable(t) else floats(x, t)[1]
        losses = _soft_losses(x, t, soft_target_loss)
        count = losses.size if normalize else len(x)
        if reduce == "no":
            return cast(losses, dtype)
        return counted_mean(cast(sum(losses / max(count, 1)), dtype), count)
    if x.ndim < 2 or labels.shape != x.shape[:1] + x.shape[2:]:
        raise InvalidType(
            "softmax_cross_entropy needs logits (N, classes, ...) and labels (N, ...), "
            f"got {describe(x, labels)}"
        )
    check_range(labels, x.shape[1], f"labels for logits of shape {x.shape}", ignore_label)
    if class_weight is not None:
        class_weight = fixed(class_weight, x, x.shape[1:2], "class_weight")
    divisor = 1 if reduce == "no" else None if normalize else max(len(x), 1)
    chosen, weights, counted = on_arrays(
        _targets, labels, class_weight, x.shape, x.dtype, ignore_label, divisor
    )
    if possibly(~counted):
        x = mask(x, counted)  # an ignored sample may hold anything, even NaN
    loss = cast(SoftmaxCrossEntropy(reduce == "mean").apply((x, chosen, weights))[0], dtype)
    if reduce == "no":
        return loss
    return counted_mean(loss, (lambda: counted.sum()) if normalize else len(x))


def _targets(
    labels: Array, class_weight: Array, shape: Shape, dtype: Any, ignore: int, divisor: int | None
) -> Arrays:
    """Return the one-hot labels, each sample's weight, and which samples count."""
    xp, classes, labels = get_array_module(labels), shape[1], labels[:, None]
    counted = labels != ignore
    weights = counted.astype(dtype)
    if class_weight is not None:
        weights *= class_weight[labels * counted]
    if not is_at_hand(labels):
        # Not checked on a GPU, where it would stall: make a wrong label show instead.
        weights = xp.where(counted & ((labels < 0) | (labels >= classes)), math.nan, weights)
    if divisor is None:
        count = np.count_nonzero(counted) if is_at_hand(labels) else counted.sum()
        divisor = count + (count == 0)
    weights /= divisor
    return labels == xp.arange(classes).reshape(-1, *(1,) * (len(shape) - 2)), weights, counted


def _soft_losses(x: Variable, t: Variable, kind: str) -> Variable:
    # Not on a GPU, where looking would stall; nor for a learned t, which a step may take outside.
    if t.xp is np and not t.requires_grad:
        on_arrays(_check_probabilities, t)
    require_one_device("logits and probabilities", x, t)
    surprise = -log_softmax(x)
    if kind == "kl-divergence":
        surprise = surprise + log(where(t != 0, t, 1))
    # A class that neither side gives any chance adds 0, not 0 * inf.
    return sum(t * mask(surprise, (t != 0) | on_arrays(np.isfinite, surprise)), axis=1)


@checks_values
def _check_probabilities(t: Array) -> None:
    if (wrong := (t < 0) | (t > 1)).any():
        raise InvalidType(
            f"float labels are probabilities, from 0 to 1, but one is {t[wrong][0]}. "
            "For class numbers, pass integers."
        )
