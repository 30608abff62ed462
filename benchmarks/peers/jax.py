"""JAX with jit. Compiling is not timed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.jet import jet

from benchmarks import workloads
from benchmarks.peers.chainer_style import Task


def _loss(layers: list[workloads.Layer], params: list[Any], x: Any, t: Any) -> Any:
    weights = iter(params)
    for kind, *options in layers:
        if kind == "linear":
            x = x.reshape(len(x), -1) @ next(weights).T + next(weights)
        elif kind == "conv":
            stride, pad = options[2:]
            x = jax.lax.conv(x, next(weights), (stride, stride), [(pad, pad)] * 2)
            x = x + next(weights)[:, None, None]
        elif kind == "pool":
            window, stride = ((1, 1, n, n) for n in options)
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, stride, "VALID")
        elif kind == "prelu":
            x = jnp.where(x < 0, next(weights)[:, None, None] * x, x)
        else:
            x = getattr(jax.nn, kind)(x)
    return -jnp.take_along_axis(jax.nn.log_softmax(x), t[:, None], 1).mean()


def _set_up(network: str, batch: int | None) -> tuple[Callable[..., Any], Any, Any, Any]:
    layers, *arrays = workloads.problem(network, batch)
    params, x, t, vs = jax.device_put(arrays)
    return jax.grad(lambda params, x, t: _loss(layers, params, x, t)), params, (x, t), vs


def _jitted(function: Callable[..., Any], *arguments: Any) -> Task:
    compiled = jax.jit(function)
    return lambda: jax.block_until_ready(compiled(*arguments))


def _network(params: list[Any], x: Any) -> Any:
    for i in range(0, len(params), 2):
        x = (jnp.tanh(x) if i else x) @ params[i].T + params[i + 1]
    return x


class Tasks:
    def training_step(self, network: str) -> Task:
        layers, *arrays, _ = workloads.problem(network)
        (params, *data), (alpha, beta1, beta2, eps) = (
            jax.device_put(arrays),
            workloads.ADAM.values(),
        )

        @partial(jax.jit, donate_argnums=0)
        def step(state: Any, x: Any, t: Any) -> Any:
            ws, ms, vs, n = state
            loss, gs = jax.value_and_grad(partial(_loss, layers))(ws, x, t)
            ms = [m + (1 - beta1) * (g - m) for m, g in zip(ms, gs, strict=True)]
            vs = [v + (1 - beta2) * (g * g - v) for v, g in zip(vs, gs, strict=True)]
            rate = alpha * jnp.sqrt(1 - beta2**n) / (1 - beta1**n)
            ws = [w - rate * m / (jnp.sqrt(v) + eps) for w, m, v in zip(ws, ms, vs, strict=True)]
            return (ws, ms, vs, n + 1), loss

        state = params, *([*map(jnp.zeros_like, params)] for _ in "mv"), jnp.float32(1)

        def run() -> list[Any]:
            nonlocal state
            state, loss = step(state, *data)
            return [loss.block_until_ready()]

        return workloads.after_some_steps(run)

    def example_gradients(self, batch: int = workloads.EXAMPLES) -> Task:
        gradient, params, data, _ = _set_up("small", batch)
        each = jax.vmap(lambda params, x, t: gradient(params, x[None], t[None]), (None, 0, 0))
        return _jitted(each, params, *data)

    def example_jacobians(self) -> Task:
        _, params, (x, _), _ = _set_up("small", workloads.EXAMPLES)
        return _jitted(jax.vmap(jax.jacrev(_network), (None, 0)), params, x)

    def series(self, order: int) -> Task:
        def derivative(x: Any, *params: Any) -> list[Any]:
            line = [jnp.ones_like(x), *[jnp.zeros_like(x)] * (order - 1)]
            return jet(lambda x: _network(list(params), x), (x,), (line,))[1][-1:]

        return _jitted(derivative, *jax.device_put(workloads.series_inputs()))

    def gradient(self, network: str, batch: int | None = None) -> Task:
        gradient, params, data, _ = _set_up(network, batch)
        return _jitted(gradient, params, *data)

    def one_hvp(self, network: str, batch: int | None = None) -> Task:
        gradient, params, data, vs = _set_up(network, batch)

        def product(params: Any, data: Any, vs: Any) -> Any:
            return jax.jvp(lambda p: gradient(p, *data), (params,), (vs,))[1]

        return _jitted(product, params, data, vs)

    def further_hvp(self, network: str, batch: int | None = None) -> Task:
        gradient, params, data, vs = _set_up(network, batch)
        _, linear = jax.linearize(lambda p: gradient(p, *data), params)
        return _jitted(lambda linear, vs: linear(vs), linear, vs)


tasks = Tasks()
version = jax.__version__
