"""Newton-CG against SGD on softmax regression: who gets near the optimum, and at what cost?

Run it with the plot extra; it saves its picture in the current folder.

Newton-CG is Newton's method, with each step solved by conjugate gradients. A gradient, a
Hessian-vector product and an epoch each count as one pass over the data, and SGD gets as many
passes as Newton-CG took. The CPU times favour Newton-CG, because on so small a model most of an
SGD step is Python's overhead.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import minichain
import minichain.functions as F
import minichain.links as L
from minichain.curvature import Objective

minichain.seed(0)
minichain.config.dtype = np.dtype(np.float64)
x, t = minichain.concat_examples(minichain.datasets.get_digits()[0])
model = L.Linear(64, 10, initialW=0)


def loss(x, t):
    decay = sum(F.sum(p * p) for p in model.params())
    return F.softmax_cross_entropy(model(x), t) + 1e-3 / 2 * decay


obj = Objective(loss, model, data=[(x, t)])


def newton():
    """Return (passes, seconds, loss) after each step. A gradient or a product is one pass."""
    passes, start, history = 0, time.process_time(), []

    def counted(function):
        def call(*args):
            nonlocal passes
            passes += 1
            return function(*args)

        return call

    def note(intermediate_result):
        history.append((passes, time.process_time() - start, intermediate_result.fun))

    minimize(
        counted(obj.value_and_grad),
        obj.x0,
        jac=True,
        hessp=counted(obj.hessp),
        method="trust-ncg",
        tol=1e-8,
        callback=note,
    )
    return np.array(history)


def sgd(rate, epochs):
    """Likewise after each epoch, in batches of 32, with a rate that falls linearly to zero."""
    obj.assign(obj.x0)
    optimizer, seconds, history = minichain.optimizers.SGD(), 0.0, []
    optimizer.setup(model)
    for epoch in range(epochs):
        optimizer.lr, start = rate * (1 - epoch / epochs), time.process_time()
        for batch in np.array_split(np.random.permutation(len(x)), len(x) // 32):
            optimizer.update(loss, x[batch], t[batch])
        seconds += time.process_time() - start
        history.append((epoch + 1, seconds, loss(x, t).item()))
    return np.array(history)


runs = {"Newton-CG": newton()}
budget = int(runs["Newton-CG"][-1, 0])
runs.update({f"SGD, rate {rate}": sgd(rate, budget) for rate in (0.3, 1, 3, 10)})

# The decay makes every eigenvalue at least 1e-3, so a small gradient certifies the optimum.
best = minimize(obj.value_and_grad, obj.x0, jac=True, hessp=obj.hessp, method="trust-ncg", tol=1e-9)
print(f"The optimum is {best.fun:.6f}, to within {best.jac @ best.jac / 2e-3:.0e}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained", sharey=True)
gaps, passes_to_near = {}, {}
for name, history in runs.items():
    passes, seconds, gap = history[:, 0], history[:, 1], np.maximum(history[:, 2] - best.fun, 1e-12)
    gaps[name], passes_to_near[name] = gap[-1], passes[gap < 0.05].min(initial=np.inf)
    print(
        f"{name}: within 0.05 after {passes_to_near[name]:.0f} passes; "
        f"within {gap[-1]:.0e} after {passes[-1]:.0f} passes and {seconds[-1]:.2f} s"
    )
    left.semilogy(passes, gap, label=name)
    right.loglog(seconds, gap)

left.set(xlabel="passes over the data", ylabel="loss above the optimum")
right.set(xlabel="CPU seconds")
left.legend()
figure.savefig("recipe_newton_cg.png")
