"""RMSprop: divide each gradient by its recent size."""

from minichain.backend.arrays import Array, get_array_module
from minichain.optimizers.optimizer import GradientMethod, HyperparameterProxy
from minichain.optimizers.update_rule import ElementwiseRule, Numbers, UpdateRule


class RMSpropRule(ElementwiseRule):
    state_names = ("ms",)
    _squares = True

    def numbers(self) -> Numbers:
        hp = self.hyperparam
        return hp.lr, hp.alpha, 1 - hp.alpha, hp.eps, bool(hp.eps_inside_sqrt)

    @staticmethod
    def step(w: Array, g: Array, state: dict[str, Array], *numbers: float) -> Array:
        (lr, old, new, eps, eps_inside), ms, xp = numbers, state["ms"], get_array_module(w)
        ms *= old
        ms += new * g * g
        size = xp.sqrt(ms + eps) if eps_inside else xp.sqrt(ms) + eps
        return w - lr * g / size


class RMSprop(GradientMethod):
    """``ms = alpha * ms + (1 - alpha) * g**2``, then ``w = w - lr * g / (sqrt(ms) + eps)``.

    With ``eps_inside_sqrt``, the divisor is ``sqrt(ms + eps)``.
    """

    lr = HyperparameterProxy("lr")
    alpha = HyperparameterProxy("alpha")
    eps = HyperparameterProxy("eps")
    eps_inside_sqrt = HyperparameterProxy("eps_inside_sqrt")

    def __init__(
        self,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        eps_inside_sqrt: bool = False,
    ) -> None:
        super().__init__(lr=lr, alpha=alpha, eps=eps, eps_inside_sqrt=eps_inside_sqrt)

    def create_update_rule(self) -> UpdateRule:
        return RMSpropRule(self.hyperparam)
