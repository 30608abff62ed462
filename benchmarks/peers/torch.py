"""PyTorch in eager mode."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse.linalg import LinearOperator, eigsh
from torch.autograd import grad

from benchmarks import workloads
from benchmarks.peers.chainer_style import Task


def _leaves(arrays: list[np.ndarray]) -> list[torch.Tensor]:
    return [torch.from_numpy(array).requires_grad_() for array in arrays]


def _loss(layers: list[workloads.Layer], params: list[Any], x: Any, t: Any) -> torch.Tensor:
    weights = iter(params)
    for kind, *options in layers:
        if kind == "linear":
            x = F.linear(x.flatten(1) if x.ndim > 2 else x, next(weights), next(weights))
        elif kind == "conv":
            x = F.conv2d(x, next(weights), next(weights), *options[2:])
        elif kind == "pool":
            x = F.max_pool2d(x, *options)
        elif kind == "prelu":
            x = F.prelu(x, next(weights))
        else:
            x = getattr(torch, kind)(x)
    return F.cross_entropy(x, t)


def _network(params: list[Any], x: Any) -> torch.Tensor:
    for i in range(0, len(params), 2):
        x = F.linear(torch.tanh(x) if i else x, *params[i : i + 2])
    return x


def _set_up(network: str, batch: int | None) -> tuple[Any, Callable[[], torch.Tensor], Any]:
    layers, arrays, x, t, vs = workloads.problem(network, batch)
    params, data = _leaves(arrays), (torch.from_numpy(x), torch.from_numpy(t))
    return params, lambda: _loss(layers, params, *data), [torch.from_numpy(v) for v in vs]


class Tasks:
    def chain(self, steps: int = 300) -> Task:
        y0, a, b = leaves = _leaves(workloads.chain_inputs())

        def run() -> list[Any]:
            y = y0
            for _ in range(steps):
                y = torch.tanh(y * a + b)
            return list(grad(y.sum(), leaves))

        return run

    def prelu(self) -> Task:
        x, W, gy = _leaves(workloads.prelu_inputs())
        return lambda: list(grad(F.prelu(x, W), [x, W], gy))

    def rrelu(self) -> Task:
        (x,) = _leaves([workloads.rrelu_input()])
        return lambda: [F.rrelu(x, training=True).detach()]

    def gradient(self, network: str, batch: int | None = None) -> Task:
        params, loss, _ = _set_up(network, batch)
        return lambda: list(grad(loss(), params))

    backward_outside = gradient

    def one_hvp(self, network: str, batch: int | None = None) -> Task:
        params, loss, vs = _set_up(network, batch)
        return lambda: list(grad(grad(loss(), params, create_graph=True), params, vs))

    def further_hvp(self, network: str, batch: int | None = None) -> Task:
        params, loss, vs = _set_up(network, batch)
        gradients = grad(loss(), params, create_graph=True)
        return lambda: list(grad(gradients, params, vs, retain_graph=True))

    def training_step(self, network: str) -> Task:
        params, loss_of, _ = _set_up(network, None)
        alpha, beta1, beta2, eps = workloads.ADAM.values()
        optimizer = torch.optim.Adam(params, alpha, (beta1, beta2), eps)

        def step() -> list[Any]:
            optimizer.zero_grad()
            (loss := loss_of()).backward()
            optimizer.step()
            return [loss.detach()]

        return workloads.after_some_steps(step)

    def example_gradients(self, batch: int = workloads.EXAMPLES) -> Task:
        layers, arrays, *data, _ = workloads.problem("small", batch)
        params, (x, t) = [*map(torch.from_numpy, arrays)], map(torch.from_numpy, data)
        gradients = torch.func.grad(lambda ps, x, t: _loss(layers, ps, x[None], t[None]))
        batched = torch.func.vmap(gradients, (None, 0, 0))
        return lambda: batched(params, x, t)

    def example_jacobians(self) -> Task:
        _, arrays, x, *_ = workloads.problem("small", workloads.EXAMPLES)
        params, x = [*map(torch.from_numpy, arrays)], torch.from_numpy(x)
        batched = torch.func.vmap(torch.func.jacrev(_network), (None, 0))
        return lambda: batched(params, x)

    def curve_jacobian(self) -> Task:
        weights, s = map(torch.from_numpy, workloads.curve_inputs())
        jacobian = torch.func.jacfwd(lambda w: w[0] * torch.exp(-w[1] * s))
        return lambda: [jacobian(weights)]

    def series(self, order: int) -> Task:
        x, *params = map(torch.from_numpy, workloads.series_inputs())
        x.requires_grad_()

        def run() -> list[Any]:
            y = _network(params, x)
            for n in range(1, order + 1):
                (y,) = grad(y.sum(), x, create_graph=n < order)
            return [y]

        return run

    def products(self, network: str) -> Task:
        pairs = [map(torch.from_numpy, pair) for pair in workloads.product_inputs(network)]
        tensors = [tuple(pair) for pair in pairs]
        return lambda: [a @ b for a, b in tensors]

    def eigenvalues(self, network: str) -> Task:
        params, loss, _ = _set_up(network, None)
        sizes = [p.numel() for p in params]

        def run() -> list[Any]:
            gradients = grad(loss(), params, create_graph=True)

            def product(v: np.ndarray) -> np.ndarray:
                parts = torch.from_numpy(v).split(sizes)
                vs = [part.view_as(p) for part, p in zip(parts, params, strict=True)]
                return torch.cat([g.ravel() for g in grad(gradients, params, vs, True)]).numpy()

            H = LinearOperator((sum(sizes),) * 2, product, dtype=np.float32)
            v0 = np.random.default_rng(0).standard_normal(sum(sizes), np.float32)
            return [np.sort(eigsh(H, 5, which="LA", v0=v0, tol=workloads.EIGS_TOLERANCE)[0])[::-1]]

        return run

    def epoch(self, network: str, data: str) -> Task:
        layers, arrays, x, *_ = workloads.problem(network)
        batches = [tuple(map(torch.from_numpy, b)) for b in workloads.batches(data, x.shape)]

        def run() -> list[Any]:
            params = _leaves([array.copy() for array in arrays])
            optimizer, losses = torch.optim.SGD(params, 0.01, 0.9), []
            for x, t in batches:
                optimizer.zero_grad()
                loss = _loss(layers, params, x, t)
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            return [np.mean(losses)]

        return run


tasks = Tasks()
version = torch.__version__
