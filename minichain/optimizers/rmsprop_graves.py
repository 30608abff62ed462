"""Graves's RMSprop: divide each gradient by its recent deviation, and add momentum."""

from minichain.backend.arrays import Array, get_array_module
from minichain.optimizers.optimizer import GradientMethod, HyperparameterProxy
from minichain.optimizers.update_rule import ElementwiseRule, Numbers, UpdateRule


class RMSpropGravesRule(ElementwiseRule):
    state_names = ("n", "g", "delta")
    _squares = True

    def numbers(self) -> Numbers:
        hp = self.hyperparam
        return hp.lr, hp.alpha, 1 - hp.alpha, hp.momentum, hp.eps

    @staticmethod
    def step(w: Array, g: Array, state: dict[str, Array], *numbers: float) -> Array:
        (lr, old, new, momentum, eps), xp = numbers, get_array_module(w)
        mean_square, mean, delta = state["n"], state["g"], state["delta"]
        mean_square *= old
        mean_square += new * g * g
        mean *= old
        mean += new * g
        # For a steady gradient, rounding can make this difference negative.
        variance = xp.maximum(mean_square - mean * mean, 0)
        delta *= momentum
        delta -= lr * (g / xp.sqrt(variance + eps))
        return w + delta


class RMSpropGraves(GradientMethod):
    """``delta = momentum * delta - lr * g / sqrt(variance + eps)``, then ``w = w + delta``.

    The variance comes from running means of ``g`` and ``g**2``, which decay by ``alpha``.
    """

    lr = HyperparameterProxy("lr")
    alpha = HyperparameterProxy("alpha")
    momentum = HyperparameterProxy("momentum")
    eps = HyperparameterProxy("eps")

    def __init__(
        self, lr: float = 1e-4, alpha: float = 0.95, momentum: float = 0.9, eps: float = 1e-4
    ) -> None:
        super().__init__(lr=lr, alpha=alpha, momentum=momentum, eps=eps)

    def create_update_rule(self) -> UpdateRule:
        return RMSpropGravesRule(self.hyperparam)
