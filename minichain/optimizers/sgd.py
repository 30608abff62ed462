"""Stochastic gradient descent, with and without momentum."""

from minichain.backend.arrays import Array
from minichain.optimizers.optimizer import GradientMethod, HyperparameterProxy
from minichain.optimizers.update_rule import ElementwiseRule, Numbers, UpdateRule


class SGDRule(ElementwiseRule):
    def numbers(self) -> Numbers:
        return [self.hyperparam.lr]

    @staticmethod
    def step(w: Array, g: Array, state: dict[str, Array], lr: float) -> Array:
        return w - lr * g


class SGD(GradientMethod):
    """``w = w - lr * g``.

    >>> model = L.Linear(1, 1, nobias=True, initialW=3)
    >>> optimizer = minichain.optimizers.SGD(lr=0.25).setup(model)
    >>> optimizer.update(lambda: F.sum(model.W**2))
    >>> model.W
    variable W([[1.5]])
    """

    lr = HyperparameterProxy("lr")

    def __init__(self, lr: float = 0.01) -> None:
        super().__init__(lr=lr)

    def create_update_rule(self) -> UpdateRule:
        return SGDRule(self.hyperparam)


class MomentumSGDRule(ElementwiseRule):
    state_names = ("v",)

    def numbers(self) -> Numbers:
        return self.hyperparam.lr, self.hyperparam.momentum

    @staticmethod
    def step(w: Array, g: Array, state: dict[str, Array], lr: float, momentum: float) -> Array:
        v = state["v"]
        v *= momentum
        v -= lr * g
        return w + v


class MomentumSGD(GradientMethod):
    """``v = momentum * v - lr * g``, then ``w = w + v``."""

    lr = HyperparameterProxy("lr")
    momentum = HyperparameterProxy("momentum")

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__(lr=lr, momentum=momentum)

    def create_update_rule(self) -> UpdateRule:
        return MomentumSGDRule(self.hyperparam)
