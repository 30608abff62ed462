"""A network that solves the beam equation, and is never shown the answer.

A beam is clamped at x = 0 and free at x = 1, under the load sin(pi x). The loss holds the
network's fourth derivative, so its gradient is a fifth. Run it with the plot extra; it
saves its picture in the current folder.

taylor gives the four derivatives in one pass. The result is compared with the closed form.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import minichain
import minichain.functions as F
import minichain.links as L
from minichain.curvature import Objective

minichain.seed(0)
minichain.config.dtype = np.dtype(np.float64)
network = minichain.Sequential(
    L.Linear(1, 12, initial_bias=minichain.initializers.Normal(1)), F.tanh, L.Linear(12, 1)
)


def derivatives(points):
    """Return the deflection u and its first four derivatives."""
    # Each output depends on its own point alone, so all the points can move at once.
    u = minichain.taylor(network, points[:, None], np.ones((len(points), 1)), order=4)
    return [order[:, 0] for order in u]


def loss():
    x = np.linspace(0, 1, 32)
    u, slope, moment, shear, load = derivatives(x)
    clamped, free = u[0] ** 2 + slope[0] ** 2, moment[-1] ** 2 + shear[-1] ** 2
    return F.mean((load - np.sin(np.pi * x)) ** 2) + clamped + free


def closed_form(x):
    return np.sin(np.pi * x) / np.pi**4 - x / np.pi**3 + (x**2 / 2 - x**3 / 6) / np.pi


obj = Objective(loss, network)
found = minimize(obj.value_and_grad, obj.x0, jac=True, tol=1e-9, options={"maxiter": 600})
obj.assign(found.x)

x = np.linspace(0, 1, 200)
u, exact = network(x[:, None]).array[:, 0], closed_form(x)
relative_error = abs(u - exact).max() / exact.max()
print(f"Loss {found.fun:.1e} after {found.nit} steps of BFGS")
print(f"The largest error at 200 points is {relative_error:.1e} of the tip's deflection")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.plot(x, exact, label="closed form")
left.plot(x[::11], u[::11], "o", markersize=4, label="network")
left.set(xlabel="x", ylabel="deflection")
left.legend()
right.plot(x, u - exact)
right.set(xlabel="x", ylabel="network minus closed form")
figure.savefig("recipe_beam.png")
