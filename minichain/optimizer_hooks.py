"""Hooks that change the gradients before an optimizer uses them."""

from typing import Any

import numpy as np

from minichain.backend.arrays import peek
from minichain.backend.reduce import widened
from minichain.backend.scale import largest, unit_for
from minichain.parameter import Parameter

__all__ = ["GradientClipping", "WeightDecay"]


class WeightDecay:
    """Adds ``rate * w`` to each gradient, as the loss ``rate / 2 * sum(w**2)`` would."""

    name = "WeightDecay"
    timing = "pre"
    call_for_each_param = True

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def __call__(self, rule: Any, param: Parameter) -> None:
        if param.grad is not None:
            decayed = param.grad + float(self.rate) * widened(peek(param))
            param.grad = decayed.astype(param.dtype, copy=False)


class GradientClipping:
    """Scales all gradients by one factor, so that their joint norm is at most ``threshold``.

    >>> model = L.Linear(2, 1, nobias=True, initialW=0)
    >>> optimizer = minichain.optimizers.SGD(lr=1).setup(model)
    >>> optimizer.add_hook(minichain.optimizer_hooks.GradientClipping(25))
    >>> optimizer.update(lambda: F.sum(model.W * np.array([30, 40])))
    >>> model.W
    variable W([[-15., -20.]])
    """

    name = "GradientClipping"
    timing = "pre"

    def __init__(self, threshold: float) -> None:
        if not threshold > 0:
            raise ValueError(f"the threshold must be positive, not {threshold}")
        self.threshold = threshold

    def __call__(self, optimizer: Any) -> None:
        params = [param for param in optimizer.target.params() if param.grad is not None]
        if not params:
            return
        device, xp = params[0].device, params[0].xp
        # The gradients that need clipping are those whose squares overflow, so the norm is
        # taken in float64, and in a unit near the largest of them.
        sizes = [device.send(largest(param.grad.ravel(), (0,))) for param in params]
        unit = unit_for(xp.concatenate(sizes).max().astype(np.float64))

        def in_units(param: Parameter, unit: Any) -> Any:
            return param.grad.astype(np.float64) / param.device.send(xp.asarray(unit))

        norm = xp.sqrt(sum(device.send((in_units(param, unit) ** 2).sum()) for param in params))
        # No `if norm > threshold`: to branch, the CPU would have to wait for the GPU.
        with np.errstate(over="ignore", divide="ignore"):
            is_short = norm * unit <= self.threshold
            unit, factor = xp.where(is_short, 1, unit), xp.where(is_short, 1, self.threshold / norm)
        for param in params:
            param.grad = (in_units(param, unit) * param.device.send(factor)).astype(param.dtype)
