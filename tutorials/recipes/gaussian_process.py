"""A Gaussian process fitted by Newton's method, with error bars from the same Hessian.

The loss is plain NumPy code. Run it with the plot extra; it saves its picture in the current
folder.

It has three hyperparameters: a length scale, an amplitude and a noise level. The inverse of the
last Hessian estimates their covariance.
"""

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F

NAMES, TRUTH = ["length", "amplitude", "noise"], np.array([0.8, 1.5, 0.2])


def kernel(theta, a, b):
    """Theta holds logarithms, so that every value of it is allowed."""
    length, amplitude, _ = np.exp(theta)
    return amplitude**2 * np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def covariance(theta):
    return kernel(theta, x, x) + np.exp(2 * theta[2]) * np.eye(len(x))


rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 12, 80))
x = x[abs(x - 7) > 0.8]  # a gap, to see the uncertainty grow
y = np.linalg.cholesky(covariance(np.log(TRUTH))) @ rng.normal(size=len(x))


def loss(theta):
    """The negative log-likelihood, but for a constant."""
    L = np.linalg.cholesky(covariance(theta))
    z = F.solve_triangular(L, y, lower=True)
    return z @ z / 2 + np.sum(np.log(np.diagonal(L)))


theta, gradient_norms = np.zeros(3), []
for _ in range(30):
    g, H = minichain.vjp(loss, theta).array, minichain.hessian(loss, theta).array
    gradient_norms.append(np.linalg.norm(g))
    if gradient_norms[-1] < 1e-8:
        break
    # Far from the minimum H may curve downwards. Its eigenvalues' sizes still give a way down.
    w, V = np.linalg.eigh(H)
    step = V @ (V.T @ g / abs(w))
    theta = theta - step / max(1, abs(step).max())

errors = np.sqrt(np.diag(np.linalg.inv(H)))
print(f"{len(gradient_norms) - 1} Newton steps, gradient norm {gradient_norms[-1]:.0e}")
for name, log, error, truth in zip(NAMES, theta, errors, TRUTH, strict=True):
    low, found, high = np.exp(log + np.array([-2, 0, 2]) * error)
    print(f"{name:9} {found:.2f}, from {low:.2f} to {high:.2f}; the data was drawn with {truth}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
grid = np.linspace(0, 12, 300)
cross = kernel(theta, x, grid)
weights = np.linalg.solve(covariance(theta), cross)
mean, spread = y @ weights, np.sqrt(np.exp(2 * theta[1]) - (cross * weights).sum(0))
left.fill_between(grid, mean - 2 * spread, mean + 2 * spread, alpha=0.25, label="two deviations")
left.plot(grid, mean, label="mean")
left.plot(x, y, "k.", markersize=4, label="data")
left.set(xlabel="x", ylabel="y", ylim=(-3, 3.8), title="The fitted process")
left.legend(loc="upper center", ncols=3, fontsize="small")
found = np.exp(theta)
bars = abs(np.exp(theta + np.outer([-2, 2], errors)) - found)
right.errorbar(found, NAMES, xerr=bars, fmt="o", capsize=4, label="fit, with two standard errors")
right.plot(TRUTH, NAMES, "kx", markersize=9, label="truth")
right.set(xscale="log", xlabel="value", ylim=(2.5, -0.5), title="Error bars from the Hessian")
right.set_xticks([0.2, 0.5, 1, 2], ["0.2", "0.5", "1", "2"])
right.minorticks_off()
right.legend(loc="lower right")
figure.savefig("recipe_gaussian_process.png")
