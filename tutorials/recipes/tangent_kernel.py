"""The neural tangent kernel: a wide network trains as its linear approximation does.

The kernel of two inputs is the dot product of the network's gradients at them. Run it with the
plot extra; it saves its picture in the current folder.

A wide network's kernel hardly changes during training, so the initial kernel predicts the trained
network's outputs.
"""

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F

RATE, STEPS = 0.5, 2000

minichain.config.dtype = np.dtype(np.float64)
x, grid = np.linspace(-2, 2, 7), np.linspace(-3, 3, 121)
t = np.sin(1.5 * x)


class Network(minichain.Link):
    """One hidden layer, scaled so that the kernel has a limit as the width grows."""

    def __init__(self, width):
        super().__init__()
        for name in "w", "b", "a":
            self.add_param(name, width, initializer=minichain.initializers.Normal(1))

    def forward(self, x):
        return F.tanh(x[..., None] * self.w + self.b) @ self.a / np.sqrt(len(self.a))


def kernel(network, left, right):
    gradients = minichain.vmap(lambda x: F.concat(minichain.vjp(lambda n: n(x), network), 0))
    return gradients(left).array @ gradients(right).array.T


def predicted_by_kernel(network):
    """Where gradient descent would end if the kernel never changed."""
    K, towards = kernel(network, x, x), kernel(network, grid, x)
    y, errors = network(grid).array, network(x).array - t
    for _ in range(STEPS):
        y, errors = y - RATE / len(x) * towards @ errors, errors - RATE / len(x) * K @ errors
    return y


def train(network):
    loss = minichain.jit(lambda: F.mean_squared_error(network(x), t) / 2)
    optimizer = minichain.optimizers.SGD(RATE).setup(network)
    for _ in range(STEPS):
        optimizer.update(loss)


figure, axes = plt.subplots(1, 3, figsize=(10, 3.1), layout="constrained")
changes, gaps = {}, {}
for width, ax in zip((16, 128, 1024), (axes[1], None, axes[2]), strict=True):
    minichain.seed(0)
    network = Network(width)
    before, predicted = kernel(network, grid, grid), predicted_by_kernel(network)
    train(network)
    changes[width] = np.linalg.norm(kernel(network, grid, grid) - before) / np.linalg.norm(before)
    gaps[width] = abs(network(grid).array - predicted).max()
    print(f"Width {width}: kernel moved {changes[width]:.1%}, prediction off by {gaps[width]:.2f}")
    if ax is not None:
        ax.plot(grid, network(grid).array, label="trained network")
        ax.plot(grid, predicted, "--", label="first kernel's prediction")
        ax.plot(x, t, "ko", markersize=4)
        ax.set(xlabel="x", title=f"Width {width}", ylim=(-1.6, 1.6))

figure.colorbar(axes[0].imshow(before, extent=(-3, 3, -3, 3), origin="lower"))
axes[0].set(xlabel="x", ylabel="x'", title="The kernel at width 1024")
figure.legend(*axes[2].get_legend_handles_labels(), loc="outside lower right", ncols=2)
figure.savefig("recipe_tangent_kernel.png")
