"""minichain's transforms and a training step, with jit around them or without."""

from collections.abc import Callable
from typing import Any

import numpy as np

import minichain
import minichain.functions as F
from benchmarks import workloads
from benchmarks.peers.chainer_style import Task, Tasks

_PLAIN = Tasks(minichain)
_PLAIN.twice = False


class TransformTasks:
    wrap: Callable[..., Any] = staticmethod(lambda f: f)

    def _task(self, f: Callable[..., Any], *arguments: Any) -> Task:
        f = self.wrap(f)
        return lambda: [y.array for y in f(*arguments)]

    def training_step(self, network: str) -> Task:
        layers, arrays, x, t, _ = workloads.problem(network)
        model, params = minichain.Link(), [minichain.Parameter(array) for array in arrays]
        with model.init_scope():
            for i, param in enumerate(params):
                setattr(model, f"p{i}", param)
        optimizer = minichain.optimizers.Adam(**workloads.ADAM).setup(model)

        def step(x: Any, t: Any) -> list[Any]:
            model.cleargrads()
            loss = _PLAIN.loss(layers, params, x, t)
            loss.backward()
            optimizer.update()
            return [loss]

        return workloads.after_some_steps(self._task(step, x, t))

    def example_gradients(self, batch: int = workloads.EXAMPLES) -> Task:
        layers, arrays, x, t, _ = workloads.problem("small", batch)
        params = [minichain.Variable(array) for array in arrays]

        def gradients(x: Any, t: Any) -> list[Any]:
            return minichain.grad([_PLAIN.loss(layers, params, x[None], t[None])], params)

        return self._task(minichain.vmap(gradients), x, t)

    def example_jacobians(self) -> Task:
        _, arrays, x, *_ = workloads.problem("small", workloads.EXAMPLES)

        def jacobians(x: Any, params: Any) -> Any:
            with minichain.no_backprop_mode():
                return minichain.jacobian(lambda *ps: _network(x[None], ps)[0], params)

        return self._task(minichain.vmap(jacobians, (0, None)), x, tuple(arrays))

    def curve_jacobian(self) -> Task:
        def jacobian(weights: Any, s: Any) -> list[Any]:
            with minichain.no_backprop_mode():
                return [minichain.jacobian(lambda w: w[0] * F.exp(-w[1] * s), weights)]

        return self._task(jacobian, *workloads.curve_inputs())

    def series(self, order: int) -> Task:
        x, *params = workloads.series_inputs()

        def derivative(x: Any, params: Any) -> list[Any]:
            with minichain.no_backprop_mode():
                return minichain.taylor(lambda x: _network(x, params), x, np.ones_like(x), order)[
                    -1:
                ]

        return self._task(derivative, x, params)


def _network(x: Any, params: Any) -> Any:
    for i in range(0, len(params), 2):
        x = F.linear(F.tanh(x) if i else x, *params[i : i + 2])
    return x
