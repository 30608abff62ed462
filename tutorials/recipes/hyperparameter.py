"""Tuning weight decay by differentiating through the training.

SciPy trains, and minichain never sees its steps. It is enough that the gradient is 0 at the end.
Run it with the plot extra; it saves its picture in the current folder.

The derivative is checked against retraining with slightly more and less decay. With the second
derivative too, Newton's method finds the best decay.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import minichain
import minichain.functions as F
from minichain.curvature import Objective

images, labels = minichain.concat_examples(minichain.datasets.get_digits(dtype=np.float64)[0])
signs = np.where(labels % 2, 1.0, -1.0)  # odd or even
train, validation = (images[:200], signs[:200]), (images[200:], signs[200:])


def logistic_loss(w, x, t):
    return F.mean(F.softplus(-t * (x @ w)))


def training_loss(w, log_decay):
    return logistic_loss(w, *train) + F.exp(log_decay) / 2 * F.sum(w * w)


def training_gradient(w, log_decay):
    return minichain.vjp(lambda w: training_loss(w, log_decay), w)


def validation_loss(log_decay):
    w = minichain.Variable(np.zeros(64))
    obj = Objective(lambda: training_loss(w, log_decay.array), [w])
    found = minimize(
        obj.value_and_grad, obj.x0, jac=True, hessp=obj.hessp, method="trust-ncg", tol=1e-10
    )
    best = minichain.implicit(training_gradient, found.x, log_decay)
    return logistic_loss(best, *validation)


log_decay, visited = -11.0, []
for _ in range(20):
    value, first, second = (y.item() for y in minichain.taylor(validation_loss, log_decay, 1.0, 2))
    visited.append((log_decay, value, first, second))
    if abs(first) < 1e-6:
        break
    log_decay -= np.clip(first / abs(second), -2, 2)  # Newton's step, kept short


def retrained(log_decay):
    return validation_loss(minichain.as_variable(np.array(log_decay))).item()


start, _, slope, _ = visited[0]
by_differences = (retrained(start + 1e-3) - retrained(start - 1e-3)) / 2e-3
print(f"Slope at the start: {slope:.6f}; by retraining on either side: {by_differences:.6f}")
print(f"{len(visited)} trainings: decay {np.exp(log_decay):.2e}, validation loss {value:.4f}")

grid = np.linspace(-12, -1, 34)
curve = [retrained(point) for point in grid]
figure, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
ax.semilogx(np.exp(grid), curve, color="0.8", linewidth=5, label="retrained at each decay")
near = np.linspace(-1.2, 1.2, 30)
for i, (point, value, first, second) in enumerate(visited):
    parabola = value + first * near + second * near**2 / 2
    ax.plot(np.exp(point + near), parabola, "C0", label=None if i else "two implicit derivatives")
    ax.plot(np.exp(point), value, "C1o", label=None if i else "Newton's steps")
ax.set(xlabel="weight decay", ylabel="validation loss")
ax.legend()
figure.savefig("recipe_hyperparameter.png")
