"""Adam: momentum, divided by the gradient's recent size."""

import math
from typing import Any

from minichain.backend.arrays import Array, get_array_module
from minichain.optimizers.optimizer import GradientMethod, HyperparameterProxy
from minichain.optimizers.update_rule import ElementwiseRule, Numbers, UpdateRule
from minichain.parameter import Parameter


class AdamRule(ElementwiseRule):
    _squares = True

    def __init__(self, parent_hyperparam: Any) -> None:
        super().__init__(parent_hyperparam)
        self.initial_alpha = self.hyperparam.alpha

    def init_state(self, param: Parameter) -> None:
        self.state_names = ("m", "v", "vhat") if self.hyperparam.amsgrad else ("m", "v")
        super().init_state(param)

    def numbers(self) -> Numbers:
        hp, low, high = self.hyperparam.nearest(), None, None
        if hp.adabound:
            final, progress = hp.final_lr * hp.alpha / self.initial_alpha, hp.gamma * self.t
            low, high = final * (1 - 1 / (progress + 1)), final * (1 + 1 / progress)
        left = 1 - hp.eta * hp.weight_decay_rate if hp.weight_decay_rate else None
        alpha, eta = _corrected_alpha(hp, self.t), None if hp.eta == 1 else hp.eta
        return 1 - hp.beta1, 1 - hp.beta2, bool(hp.amsgrad), alpha, hp.eps, low, high, left, eta

    def likeness(self) -> Any:
        return type(self), self.hyperparam.nearest(), self.t, self.initial_alpha

    @staticmethod
    def step(w: Array, g: Array, state: dict[str, Array], *numbers: Any) -> Array:
        new_in_m, new_in_v, amsgrad, alpha, eps, low, high, left, eta = numbers
        m, v, xp = state["m"], state["v"], get_array_module(w)
        m += new_in_m * (g - m)
        v += new_in_v * (g * g - v)
        if amsgrad:
            v = xp.maximum(state["vhat"], v, out=state["vhat"])
        rate = alpha / (xp.sqrt(v) + eps)
        if low is not None:
            rate = rate.clip(low, high)
        if left is not None:
            w = left * w
        return w - (rate * m if eta is None else eta * (rate * m))


def _corrected_alpha(hp: Any, t: int) -> float:
    # m and v start at zero, so after t steps they are too small by the factor 1 - beta**t.
    first, second = (-math.expm1(t * math.log(b)) if b else 1 for b in (hp.beta1, hp.beta2))
    return hp.alpha * math.sqrt(second) / first


class Adam(GradientMethod):
    """``w = w - eta * (alpha_t * m / (sqrt(v) + eps) + weight_decay_rate * w)``.

    ``m`` and ``v`` are running means of the gradient and of its square.

    Args:
        alpha: The step size.
        beta1: How much of ``m`` each step leaves.
        beta2: How much of ``v`` each step leaves.
        eps: Keeps the divisor above zero.
        eta: Scales the step and the decay together, for schedules.
        weight_decay_rate: The share of each weight that a step removes. It is not
            multiplied by ``alpha``.
        amsgrad: Divide by the largest ``v`` so far.
        adabound: Clip each element's rate to bounds that close in on ``final_lr``.
        final_lr: See ``adabound``.
        gamma: How fast those bounds close.
    """

    alpha = HyperparameterProxy("alpha")
    beta1 = HyperparameterProxy("beta1")
    beta2 = HyperparameterProxy("beta2")
    eps = HyperparameterProxy("eps")
    eta = HyperparameterProxy("eta")
    weight_decay_rate = HyperparameterProxy("weight_decay_rate")
    amsgrad = HyperparameterProxy("amsgrad")
    adabound = HyperparameterProxy("adabound")
    final_lr = HyperparameterProxy("final_lr")
    gamma = HyperparameterProxy("gamma")

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        amsgrad: bool = False,
        adabound: bool = False,
        final_lr: float = 0.1,
        gamma: float = 0.001,
    ) -> None:
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"beta1 and beta2 must lie in [0, 1), not {beta1} and {beta2}")
        super().__init__(
            alpha=alpha,
            beta1=beta1,
            beta2=beta2,
            eps=eps,
            eta=eta,
            weight_decay_rate=weight_decay_rate,
            amsgrad=amsgrad,
            adabound=adabound,
            final_lr=final_lr,
            gamma=gamma,
        )

    def create_update_rule(self) -> UpdateRule:
        return AdamRule(self.hyperparam)

    @property
    def alpha_t(self) -> float:
        """The last step's ``alpha``, corrected for the bias of ``m`` and ``v``."""
        if self.t == 0:
            raise RuntimeError("Adam has no alpha_t before its first update")
        return _corrected_alpha(self.hyperparam, self.t)

    @property
    def lr(self) -> float:
        """The same as :attr:`alpha_t`. To change the step size, set ``alpha``."""
        return self.alpha_t

    @lr.setter
    def lr(self, value: float) -> None:
        raise AttributeError("Adam's step size is called alpha: set that, not lr")


class AdamW(Adam):
    """:class:`Adam`, under the name that it has when ``weight_decay_rate`` is used."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, weight_decay_rate)
