"""AdaGrad: divide each gradient by the size of all the gradients so far."""

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.optimizers.optimizer import GradientMethod, HyperparameterProxy
from minichain.optimizers.update_rule import ElementwiseRule, Numbers, UpdateRule


class AdaGradRule(ElementwiseRule):
    state_names = ("h",)
    _squares = True

    def numbers(self) -> Numbers:
        return self.hyperparam.lr, self.hyperparam.eps

    @staticmethod
    def step(w: Array, g: Array, state: dict[str, Array], lr: float, eps: float) -> Array:
        h, xp = state["h"], get_array_module(w)
        if xp is np and h.dtype == np.float32 and (h > 1e30).any():
            # Unlike a mean, a sum can overflow although each square fits.
            h = state["h"] = h.astype(np.float64)
        h += g * g
        return w - lr * (g / (xp.sqrt(h) + eps))


class AdaGrad(GradientMethod):
    """``h = h + g**2``, then ``w = w - lr * g / (sqrt(h) + eps)``."""

    lr = HyperparameterProxy("lr")
    eps = HyperparameterProxy("eps")

    def __init__(self, lr: float = 0.001, eps: float = 1e-8) -> None:
        super().__init__(lr=lr, eps=eps)

    def create_update_rule(self) -> UpdateRule:
        return AdaGradRule(self.hyperparam)
