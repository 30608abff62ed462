"""Hooks that change the gradients before an optimizer uses them.

Each has its formula in ``changed``, from the weights, the gradients and its one ``number``. So jit
can fuse it with the update.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module, peek
from minichain.backend.device import get_device_from_array
from minichain.backend.reduce import widened
from minichain.backend.scale import largest, unit_for
from minichain.core.observer import refuse_recording
from minichain.parameter import Parameter

__all__ = ["GradientClipping", "WeightDecay"]


class _Hook:
    def __setattr__(self, name: str, value: Any) -> None:
        refuse_recording("changes an optimizer's hooks")
        super().__setattr__(name, value)


class WeightDecay(_Hook):
    """Adds ``rate * w`` to each gradient, as the loss ``rate / 2 * sum(w**2)`` would."""

    name = "WeightDecay"
    timing = "pre"
    call_for_each_param = True

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def __call__(self, rule: Any, param: Parameter) -> None:
        if param.grad is not None:
            (param.grad,) = self.changed([peek(param)], [param.grad], self.number)

    @property
    def number(self) -> float:
        return float(self.rate)

    @staticmethod
    def changed(ws: Sequence[Array], gs: Sequence[Array], rate: Any) -> list[Array]:
        wide, gradients = map(widened, ws), []
        for w, g in zip(wide, gs, strict=True):
            own = rate.astype(w.dtype) if hasattr(rate, "astype") else rate
            gradients.append((g + own * w).astype(g.dtype, copy=False))
        return gradients


class GradientClipping(_Hook):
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
        gs = [param.grad for param in params]
        for param, g in zip(params, self.changed([], gs, self.number), strict=True):
            param.grad = g

    @property
    def number(self) -> float:
        return self.threshold

    @staticmethod
    def changed(ws: Sequence[Array], gs: Sequence[Array], threshold: Any) -> list[Array]:
        if not gs:
            return []
        device, xp = get_device_from_array(gs[0]), get_array_module(gs[0])
        # The gradients that need clipping are those whose squares overflow, so the norm is
        # taken in float64, and in a unit near the largest of them.
        sizes = [device.send(largest(g.ravel(), (0,))) for g in gs]
        unit = unit_for(xp.concatenate(sizes).max().astype(np.float64))

        def in_units(g: Array, unit: Any) -> Array:
            return g.astype(np.float64) / get_device_from_array(g).send(unit)

        norm = xp.sqrt(sum(device.send((in_units(g, unit) ** 2).sum()) for g in gs))
        # No `if norm > threshold`: to branch, the CPU would have to wait for the GPU.
        with np.errstate(over="ignore", divide="ignore"):
            is_short = norm * unit <= threshold
            unit, factor = xp.where(is_short, 1, unit), xp.where(is_short, 1, threshold / norm)
        return [
            (in_units(g, unit) * get_device_from_array(g).send(factor)).astype(g.dtype) for g in gs
        ]
