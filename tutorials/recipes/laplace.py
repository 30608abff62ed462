"""How sure is a network of its fit? The curvature at the optimum tells.

Laplace's approximation takes the weights to be Gaussian around the optimum, with the damped
Gauss-Newton matrix as their precision. After MacKay (1992). Run it with the plot extra; it saves
its picture in the current folder.

The uncertainty grows away from the data. EKFAC ignores correlations between layers, so here its
uncertainty is too small away from the data and too large among it. But it also works for networks
whose whole matrix could never be stored.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import minichain
import minichain.functions as F
import minichain.links as L
from minichain.curvature import EKFAC, GaussNewton, Jacobian, Objective

minichain.seed(0)
minichain.config.dtype = np.float64
NOISE, PRIOR = 0.15, 1.0  # the targets' standard deviation, and the weights' precision
x = np.r_[np.random.uniform(-3, -1, 40), np.random.uniform(1, 3, 40)][:, None]
t = np.sin(2 * x) + NOISE * np.random.randn(*x.shape)
grid = np.linspace(-5, 5, 201)[:, None]
model = minichain.Sequential(L.Linear(1, 16), F.tanh, L.Linear(16, 16), F.tanh, L.Linear(16, 1))


def misfit(y, t):
    """The negative log likelihood, but for a constant."""
    return F.sum((y - t) ** 2) / (2 * NOISE**2)


def objective():
    return misfit(model(x), t) + PRIOR / 2 * sum(F.sum(w**2) for w in model.params())


obj = Objective(objective, model, progress=False)
found = minimize(obj.value_and_grad, obj.x0, jac=True, method="L-BFGS-B", options={"maxiter": 1000})
obj.assign(found.x)

# The variance of an output with gradient j is j^T (G + PRIOR)^-1 j.
J = Jacobian(model, model, data=[grid]).dense()
G = GaussNewton(model, misfit, model, data=[(x, t)], reduction="sum").dense()
K = EKFAC(model, misfit, model, data=[(x, t)], reduction="sum")
solutions = {
    "Gauss-Newton": np.linalg.solve(G + PRIOR * np.eye(len(G)), J.T),
    "EKFAC": K.solve(J.T, damping=PRIOR),
}
spreads = {name: np.sqrt(np.sum(J * s.T, axis=1)) for name, s in solutions.items()}

fit, distance = model(grid).array.ravel(), abs(grid.ravel())
regions = {"among the data": abs(distance - 2) < 1, "in the gap": distance < 0.5}
regions["outside"] = distance > 4
means = {name: [s[inside].mean() for inside in regions.values()] for name, s in spreads.items()}
for name, values in means.items():
    print(name, *(f"{v:.2f} {where}" for v, where in zip(values, regions, strict=True)), sep=", ")

figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for ax, (name, spread) in zip(axes, spreads.items(), strict=True):
    band = fit - 2 * spread, fit + 2 * spread
    ax.fill_between(grid.ravel(), *band, alpha=0.25, label="two standard deviations")
    ax.plot(grid, fit, label="the network")
    ax.plot(grid, np.sin(2 * grid), "--", color="gray", linewidth=1, label="the truth")
    ax.plot(x, t, "k.", markersize=3, label="data")
    ax.set(title=name, xlabel="x", xlim=(-5, 5))
axes[0].set_ylabel("y")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig("recipe_laplace.png")
