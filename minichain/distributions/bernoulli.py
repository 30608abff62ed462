"""The distribution of a yes-or-no outcome."""

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array
from minichain.core.function_node import Variables
from minichain.core.variable import Variable
from minichain.distributions.distribution import Distribution, broadcast, register_kl
from minichain.functions.array.cast import widen
from minichain.functions.constants import as_constant, checks_values, on_arrays
from minichain.functions.math.exact_zero import ZeroWins
from minichain.functions.noise.draws import standard_uniform
from minichain.functions.operands import Operand, constant, floats
from minichain.tracing.stand_ins import is_variable


class Bernoulli(Distribution):
    """Distributions that give 1 with chance ``p``, and else 0. Samples are integer constants.

    Args:
        p: The chances.
        logit: ``log(p / (1 - p))``, in place of ``p``. It is more accurate near 0 and 1.
        binary_check: Give probability 0 to anything but 0 and 1. Without it, ``log_prob(x)``
            is ``x * log(p) + (1 - x) * log(1 - p)`` for any x, such as a grey pixel.

    >>> minichain.distributions.Bernoulli(np.array([0.25, 1.0])).prob(np.array([0, 1]))
    variable([0.75, 1.  ])
    """

    event_shape = ()
    support = "{0, 1}"

    def __init__(
        self, p: Operand | None = None, logit: Operand | None = None, binary_check: bool = False
    ) -> None:
        if (p is None) == (logit is None):
            raise ValueError("Bernoulli needs either p or logit, and not both")
        self._given, self._is_logit = logit if p is None else p, p is None
        self.binary_check = binary_check
        (given,) = floats(self._given)
        self.batch_shape = given.shape
        if not self._is_logit:
            on_arrays(_require_chances, given)

    @property
    def p(self) -> Variable:
        """The chances of 1."""
        (given,) = floats(self._given)
        return F.sigmoid(given) if self._is_logit else given

    @property
    def logit(self) -> Variable:
        """The logarithms of the odds."""
        (given,) = floats(self._given)
        return given if self._is_logit else F.log(given) - F.log1p(-given)

    mean = p

    @property
    def variance(self) -> Variable:
        """``p * (1 - p)``."""
        yes, no = self._chances(*floats(self._given))
        return yes * no

    @property
    def stddev(self) -> Variable:
        """The root of the variance."""
        return F.sqrt(self.variance)

    @property
    def entropy(self) -> Variable:
        """The mean of ``-log_prob``."""
        (given,) = floats(self._given)
        return F.cast(-self._mean_log(self._chances(widen(given)), widen(given)), given.dtype)

    @property
    def params(self) -> dict[str, Variable]:
        return {"logit": self.logit}

    def log_prob(self, x: Operand) -> Variable:
        x, given = self._beside(x)
        if self._is_logit:
            y = -F.bernoulli_nll(x, given, "no")
        else:
            y = F.cast(self._mean_log((widen(x), 1 - widen(x)), widen(given)), x.dtype)
        return F.where((x == 0) | (x == 1), y, -np.inf) if self.binary_check else y

    def prob(self, x: Operand) -> Variable:
        x, given = self._beside(x)
        yes, no = self._chances(given)
        y = x * yes + (1 - x) * no
        return F.where((x == 0) | (x == 1), y, 0) if self.binary_check else y

    def sample_n(self, n: int) -> Variable:
        p = F.cast(self.p, np.float64)
        u = standard_uniform(p.xp, (n, *p.shape))
        # The rarer outcome takes the top of [0, 1), as it does in np.random.binomial.
        is_one = ((p <= 0.5) & (1 - p <= u)) | ((p > 0.5) & (p > u))
        return as_constant(is_one.astype(np.int64))

    def _beside(self, x: Operand) -> Variables:
        """Return x and the parameter in one dtype and shape. x may be a sample, of integers."""
        if isinstance(x, Variable) and is_variable(x) and x.dtype.kind != "f":
            x = constant(x, like=x)
        return broadcast(x, self._given)

    def _chances(self, given: Variable) -> Variables:
        return (F.sigmoid(given), F.sigmoid(-given)) if self._is_logit else (given, 1 - given)

    def _mean_log(self, weights: Variables, given: Variable) -> Variable:
        """Weigh log(p) and log(1 - p). A weight of 0 gives 0, even if its log is -inf."""
        if self._is_logit:
            logs = -F.softplus(-given), -F.softplus(given)
        else:
            # Where a weight is a constant 0, p does not matter. A harmless one keeps slopes finite.
            ones, zeros = (
                given if weight.requires_grad else F.where(weight == 0, harmless, given)
                for weight, harmless in zip(weights, (1, 0), strict=True)
            )
            logs = F.log(ones), F.log1p(-zeros)
        yes, no = (
            ZeroWins(True, False, False).apply(pair)[0] for pair in zip(weights, logs, strict=True)
        )
        return yes + no


@register_kl(Bernoulli, Bernoulli)
def _divergence(p: Bernoulli, q: Bernoulli) -> Variable:
    given = broadcast(p._given, q._given)
    # The two terms nearly cancel when p is near q, so they get all the digits that there are.
    p_given, q_given = (F.cast(x, np.float64) for x in given)
    chances = p._chances(p_given)
    return F.cast(p._mean_log(chances, p_given) - q._mean_log(chances, q_given), given[0].dtype)


@checks_values
def _require_chances(p: Array) -> None:
    if (wrong := (p < 0) | (p > 1)).any():
        raise ValueError(f"Bernoulli's p must be from 0 to 1, got {p[wrong][0]}. Is it a logit?")
