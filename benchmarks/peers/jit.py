"""minichain under jit. The batch is an argument, and the weights are closed over."""

from functools import partial
from typing import Any

import minichain
from benchmarks import workloads
from benchmarks.peers.chainer_style import Task, Tasks
from benchmarks.peers.transforms import TransformTasks

EAGER = Tasks(minichain)
EAGER.twice = False


def set_up(network: str, batch: int | None) -> tuple[Any, Any, Any, Any]:
    layers, arrays, x, t, vs = workloads.problem(network, batch)
    params = [minichain.Variable(array) for array in arrays]
    return params, lambda x, t: EAGER.loss(layers, params, x, t), (x, t), vs


class JitTasks(TransformTasks):
    def __init__(self, fuse: bool) -> None:
        self.wrap = partial(minichain.jit, fuse=fuse)

    def _compiled(self, f: Any, *arguments: Any) -> Task:
        compiled = self.wrap(f)

        def run() -> list[Any]:
            results = compiled(*arguments)
            assert compiled.fallback_reason is None
            return [y.array for y in results]

        return run

    def chain(self, steps: int = 300) -> Task:
        def gradients(y0: Any, a: Any, b: Any) -> list[Any]:
            y = y0
            for _ in range(steps):
                y = minichain.functions.tanh(y * a + b)
            return minichain.grad([y.sum()], [y0, a, b])

        return self._compiled(gradients, *map(minichain.Variable, workloads.chain_inputs()))

    def gradient(self, network: str, batch: int | None = None) -> Task:
        params, loss, data, _ = set_up(network, batch)
        return self._compiled(lambda x, t: minichain.grad([loss(x, t)], params), *data)

    def backward_outside(self, network: str, batch: int | None = None) -> Task:
        params, loss, data, _ = set_up(network, batch)
        compiled = self.wrap(loss)
        return lambda: [g.array for g in minichain.grad([compiled(*data)], params)]

    def one_hvp(self, network: str, batch: int | None = None) -> Task:
        params, loss, data, vs = set_up(network, batch)

        def product(x: Any, t: Any, vs: Any) -> list[Any]:
            gradients = minichain.grad([loss(x, t)], params, enable_double_backprop=True)
            return minichain.grad(gradients, params, vs)

        return self._compiled(product, *data, vs)


tasks = JitTasks(fuse=False)
version = minichain.__version__
