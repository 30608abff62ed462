"""MAML: learn weights from which one gradient step on ten points fits a new sine wave.

The outer gradient passes through the inner one, so it holds a Hessian-vector product. The
first-order variant drops that term. Run it with the plot extra; it saves its picture in
the current folder.

MAML stands for model-agnostic meta-learning. The code is written for one task, with
functional_call for the adapted weights. vmap runs it on a batch of tasks, under jit.
"""

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F
import minichain.links as L

INNER_RATE = 0.01


def waves(tasks):
    """Draw some sine waves, as one function of x (tasks, points, 1)."""
    height = np.random.uniform(0.1, 5, (tasks, 1, 1))
    phase = np.random.uniform(0, np.pi, (tasks, 1, 1))
    return lambda x: height * np.sin(x + phase)


def points(tasks, count=10):
    return np.random.uniform(-5, 5, (tasks, count, 1))


def error(model, weights, x, y):
    return F.mean_squared_error(minichain.functional_call(model, weights, x), y)


def adapted(model, x, y, second_order=False):
    """Return the weights after one gradient step on one task."""
    weights = list(model.params())
    with minichain.using_config("enable_backprop", second_order):  # or the slopes are constants
        slopes = minichain.vjp(lambda link: F.mean_squared_error(link(x), y), model)
    return [w - INNER_RATE * slope for w, slope in zip(weights, slopes, strict=True)]


def task_loss(model, method, support, answers, query, targets):
    if method == "plain pretraining":
        return F.mean_squared_error(model(query), targets)
    weights = adapted(model, support, answers, method == "second order")
    return error(model, weights, query, targets)


def trained(method):
    minichain.seed(0)
    start = minichain.initializers.GlorotNormal(0.7)
    first, second, last = (L.Linear(n, m, initialW=start) for n, m in [(1, 40), (40, 40), (40, 1)])
    model = minichain.Sequential(first, F.relu, second, F.relu, last)
    losses = minichain.jit(minichain.vmap(lambda *task: task_loss(model, method, *task)))
    optimizer = minichain.optimizers.Adam(0.003).setup(model)
    for _ in range(3000):
        wave, support, query = waves(10), points(10), points(10)
        loss = F.mean(losses(support, wave(support), query, wave(query)))
        model.cleargrads()
        loss.backward()
        optimizer.update()
    return model


def fits(model, support, answers, x):
    """Adapt to each task, and return what it then predicts at x."""

    def fit(support, answers):
        return minichain.functional_call(model, adapted(model, support, answers), x)

    return minichain.vmap(fit)(support, answers).array


minichain.seed(1)
wave, support, grid = waves(500), points(500), np.linspace(-5, 5, 100)[None, :, None]
shown = np.abs(wave(grid)).max(axis=(1, 2)).argsort()[375]  # a wave of upper-quartile height

figure, ax = plt.subplots(figsize=(6.5, 3.6), layout="constrained")
ax.plot(grid.ravel(), wave(grid)[shown], "k--", linewidth=1, label="a new wave")
ax.plot(support[shown], wave(support)[shown], "k^", label="its ten points")
errors = {}
for method in "second order", "first order", "plain pretraining":
    predictions = fits(trained(method), support, wave(support), grid[0])
    errors[method] = each = ((predictions - wave(grid)) ** 2).mean(axis=(1, 2))
    stderr = each.std(ddof=1) / np.sqrt(len(each))
    print(f"{method}: error after one step on 500 new waves {each.mean():.2f} +/- {stderr:.2f}")
    ax.plot(grid.ravel(), predictions[shown], label=method)

ax.set(xlabel="x", ylabel="y", title="After one gradient step")
figure.legend(loc="outside right center")
figure.savefig("recipe_maml.png")
