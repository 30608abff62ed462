"""What would a test loss be without one training example? One solve answers for all of them.

Leaving out example i of n moves the optimum by about H^-1 g_i / n, where g_i is its loss's
gradient. After Koh and Liang (2017). Run it with the plot extra; it saves its picture in
the current folder.

The script checks that by retraining without each example. The prediction is only first-order, so
it falls short for the most influential ones.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import minichain
import minichain.functions as F
from minichain.curvature import Hessian, Objective


def threes_and_eights(dataset):
    x, t = minichain.concat_examples(dataset)
    chosen = np.isin(t, (3, 8))
    return x[chosen], np.where(t[chosen] == 3, 1.0, -1.0)


(x, t), (x_test, t_test) = map(threes_and_eights, minichain.datasets.get_digits(dtype=np.float64))
n = len(x)
w = minichain.Variable(np.zeros(64))


def losses(x, t):
    """Logistic regression's loss on each example."""
    return F.softplus(-t * (x @ w))


def training_loss(weights):
    return F.sum(weights * losses(x, t)) / n + 0.01 / 2 * F.sum(w * w)


def train(weights):
    obj = Objective(lambda: training_loss(weights), [w])
    found = minimize(
        obj.value_and_grad, obj.x0, jac=True, hessp=obj.hessp, method="trust-ncg", tol=1e-8
    )
    obj.assign(found.x)


train(np.ones(n))
worst = [losses(x_test, t_test).array.argmax()]
test_loss = F.sum(losses(x_test[worst], t_test[worst]))

H = Hessian(lambda: training_loss(np.ones(n)), [w])
s = H.solve(H.flatten(minichain.grad([test_loss], [w])))
# s . g_i for every i at once is the derivative of the losses along s.
predicted = minichain.jvp(lambda w: F.softplus(-t * (x @ w)), w.array, s).array / n

actual = np.empty(n)
for i in range(n):
    train(np.arange(n) != i)
    actual[i] = losses(x_test[worst], t_test[worst]).item() - test_loss.item()

correlation, slope = np.corrcoef(predicted, actual)[0, 1], np.polyfit(predicted, actual, 1)[0]
print(f"{n} retrainings against one solve: correlation {correlation:.4f}, slope {slope:.2f}")
print(f"The largest real change is {abs(actual).max():.3f}, on a loss of {test_loss.item():.3f}")

figure, ax = plt.subplots(figsize=(5, 3.8), layout="constrained")
ax.axline((0, 0), slope=1, color="gray", linewidth=1, label="equal")
ax.plot(predicted, actual, ".", label="one training example")
ax.set(xlabel="predicted change in the test loss", ylabel="change after retraining without it")
ax.legend()
figure.savefig("recipe_influence.png")
