"""The work, described as plain data that every peer builds from. All is float32."""

from typing import Any, NamedTuple

import numpy as np

Layer = tuple[Any, ...]
EIGS_TOLERANCE = 1e-4
# A step is timed thousands of times on one batch. A small one keeps the gradients ordinary numbers.
ADAM = {"alpha": 1e-4, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}


class Network(NamedTuple):
    """Layers are ("linear", size), ("conv", channels, ksize, stride, pad), ("pool", ksize,
    stride), ("tanh",), ("relu",) or ("prelu",). The loss is softmax cross-entropy."""

    input_shape: tuple[int, ...]
    layers: list[Layer]


def _dense(activation: str, *sizes: int) -> list[Layer]:
    return [layer for size in sizes for layer in [("linear", size), (activation,)]][:-1]


def _conv(channels: int, ksize: int, stride: int = 1, pad: int = 0) -> list[Layer]:
    return [("conv", channels, ksize, stride, pad), ("prelu",)]


POOL, HEAD = ("pool", 2, 2), ("linear", 10)
NETWORKS = {
    "small": Network((64, 64), _dense("tanh", 32, 32, 10)),
    "mlp": Network((128, 784), _dense("relu", 256, 256, 10)),
    "cnn": Network((64, 1, 28, 28), [*_conv(8, 5), POOL, *_conv(16, 5), POOL, HEAD]),
    # Other shapes, to show whether the gains are general.
    "deep": Network((17, 50), _dense("tanh", *[100] * 8, 7)),
    "padded": Network((32, 3, 32, 32), [*_conv(32, 3, 1, 1), *_conv(32, 3, 1, 1), POOL, HEAD]),
    "strided": Network(
        (20, 3, 45, 37), [*_conv(12, 7, 2, 3), ("pool", 3, 2), *_conv(24, 3, 2, 1), HEAD]
    ),
    "single": Network((1, 3, 96, 96), [*_conv(16, 3, 1, 1), POOL, *_conv(32, 1), POOL, HEAD]),
}


def _normal(rng: np.random.Generator, *shape: int, scale: float = 1) -> np.ndarray:
    values = rng.standard_normal(shape, dtype=np.float32)
    values *= scale
    return values


class Problem(NamedTuple):
    layers: list[Layer]
    params: list[np.ndarray]
    x: np.ndarray
    t: np.ndarray
    #: The vector that multiplies the Hessian, one array for each parameter.
    vs: list[np.ndarray]


def problem(name: str, batch: int | None = None) -> Problem:
    """Make a network's weights, a batch and a vector: the same in every process."""
    rng, (shape, layers) = np.random.default_rng(0), NETWORKS[name]
    params, sample = [], shape[1:]
    for kind, *options in layers:
        if kind == "linear":
            fan_in = int(np.prod(sample))
            params += [_normal(rng, options[0], fan_in, scale=fan_in**-0.5)]
            params += [_normal(rng, options[0], scale=0.1)]
            sample = (options[0],)
        elif kind == "conv":
            channels, k, stride, pad = options
            params += [_normal(rng, channels, sample[0], k, k, scale=sample[0] ** -0.5 / k)]
            params += [_normal(rng, channels, scale=0.1)]
            sample = (channels, *((n + 2 * pad - k) // stride + 1 for n in sample[1:]))
        elif kind == "pool":
            sample = (sample[0], *((n - options[0]) // options[1] + 1 for n in sample[1:]))
        elif kind == "prelu":
            params += [np.full(sample[0], 0.25, np.float32)]
    vs = [_normal(rng, *p.shape) for p in params]
    batch = batch or shape[0]
    return Problem(
        layers, params, _normal(rng, batch, *shape[1:]), rng.integers(sample[0], size=batch), vs
    )


def after_some_steps(step: Any) -> Any:
    """Train for a while, so that the peers' losses agree only if their updates do."""
    for _ in range(100):
        step()
    return step


def product_inputs(name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pairs of matrices that one gradient of a dense network multiplies."""
    rng, pairs = np.random.default_rng(0), []
    _, params, batch, *_ = problem(name)
    for i, W in enumerate(params[::2]):
        x, gy = _normal(rng, len(batch), W.shape[1]), _normal(rng, len(batch), len(W))
        pairs += [(x, W.T), (gy.T, x), (gy, W)][: 3 if i else 2]
    return pairs


def chain_inputs() -> list[np.ndarray]:
    """y, a and b for y = tanh(y * a + b)."""
    rng = np.random.default_rng(0)
    # Gentle steps, so that the gradient does not fade into subnormal numbers, which are slow.
    return [_normal(rng, 8), 1 + _normal(rng, 8, scale=0.001), _normal(rng, 8, scale=0.0001)]


def prelu_inputs(shape: tuple[int, ...] = (64, 32, 28, 28)) -> list[np.ndarray]:
    """x, W and gy."""
    rng = np.random.default_rng(0)
    return [_normal(rng, *shape), 0.25 + _normal(rng, shape[1], scale=0.05), _normal(rng, *shape)]


def rrelu_input() -> np.ndarray:
    return _normal(np.random.default_rng(0), 128, 10000)


def batches(path: str, shape: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut the data set that the driver saved into batches of this shape."""
    with np.load(path) as data:
        x, t, size = data["x"].reshape(-1, *shape[1:]), data["t"].astype(np.int64), shape[0]
    return [(x[i : i + size], t[i : i + size]) for i in range(0, len(x), size)]


#: The batch of the small network in the tasks that treat each example apart.
EXAMPLES = 128


def curve_inputs(points: int = 5000) -> list[np.ndarray]:
    """The two weights of a * exp(-b * s), and s."""
    return [np.float32([2, 0.5]), np.linspace(0, 5, points, dtype=np.float32)]


def series_inputs() -> list[np.ndarray]:
    """64 points, then the weights and biases of a 1-32-32-1 tanh network."""
    rng, sizes = np.random.default_rng(0), [(32, 1), (32, 32), (1, 32)]
    layers = [(_normal(rng, m, n, scale=n**-0.5), _normal(rng, m, scale=0.1)) for m, n in sizes]
    return [_normal(rng, 64, 1), *(array for layer in layers for array in layer)]
