"""The two terms of a variational autoencoder's loss."""

from minichain.backend.arrays import get_array_module
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.activation.softplus import softplus
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.where import where
from minichain.functions.loss.validation import check_choice, same_shape
from minichain.functions.math import reduction
from minichain.functions.math.exact_zero import ZeroWins
from minichain.functions.math.exponential import expm1
from minichain.functions.operands import Operand


class ExpRemainder(FunctionNode, kind="elementwise"):
    """exp(x) - 1 - x. Near 0 its terms cancel, so there it is the rest of exp's series."""

    def forward(self, inputs: Arrays) -> Arrays:
        (x,), xp = inputs, get_array_module(*inputs)
        self.retain_inputs((0,))
        near = x.clip(-0.25, 0.25)
        series = near / 13
        for n in range(12, 1, -1):
            series = (1 + series) * near / n
        far = xp.expm1(x) - xp.minimum(x, 1000)  # exp overflows sooner, and inf - inf is NaN
        return (xp.where(x == near, series * near, far),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (grad_outputs[0] * expm1(*self.get_retained_inputs()),)


def gaussian_kl_divergence(mean: Operand, ln_var: Operand, reduce: str = "sum") -> Variable:
    r"""Return the divergence from a standard normal, :math:`(\mu^2 + v - \ln v - 1) / 2`.

    ``reduce`` is "sum", "mean" or "no".

    >>> F.gaussian_kl_divergence(np.array([2.0]), np.array([0.0]))
    variable(2.)
    """
    mean, ln_var = same_shape("gaussian_kl_divergence", mean, ln_var)
    wide, (spread,) = widen(mean), ExpRemainder().apply((widen(ln_var),))
    return cast(_reduced(0.5 * wide * wide + 0.5 * spread, reduce), mean.dtype)


def bernoulli_nll(x: Operand, y: Operand, reduce: str = "sum") -> Variable:
    """Return the negative log-likelihood of targets x, from 0 to 1, under logits y.

    The gradient in y is ``sigmoid(y) - x``. ``reduce`` is "sum", "mean" or "no".

    >>> F.bernoulli_nll(np.array([1.0]), np.array([0.0]))
    variable(0.69314718)
    """
    x, y = same_shape("bernoulli_nll", x, y)
    # softplus(y) - x * y would cancel to 0 for a confident right answer. Swapping the two
    # outcomes where y > 0 gives the same loss as a sum of positive terms.
    is_swapped = y > 0
    chance, logit = where(is_swapped, 1 - widen(x), widen(x)), widen(where(is_swapped, -y, y))
    # What has no chance adds 0, even if its logit is infinite.
    (surprise,) = ZeroWins(True, False, False).apply((chance, -logit))
    return cast(_reduced(softplus(logit) + surprise, reduce), x.dtype)


def _reduced(losses: Variable, reduce: str) -> Variable:
    check_choice("reduce", reduce, "sum", "mean", "no")
    if reduce == "no":
        return losses
    return reduction.sum(losses) if reduce == "sum" else reduction.mean(losses)
