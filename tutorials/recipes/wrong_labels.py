"""Which training labels are wrong? Those that only their own example supports.

An example's influence on its own loss is g^T (G + damping)^-1 g, where g is its gradient. After
Koh and Liang (2017), with EKFAC as in Grosse et al. (2023). Run it with the plot extra; it saves
its picture in the current folder.

G is the Gauss-Newton matrix, which EKFAC approximates without forming it. Ranking by the loss
alone does as well here, because weight decay keeps so small a network from learning the wrong
labels by heart.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize
from scipy.stats import spearmanr

import minichain
import minichain.functions as F
import minichain.links as L
from minichain.curvature import EKFAC, GaussNewton, Jacobian, Objective

minichain.seed(0)
DECAY, PLANTED = 1e-3, 70
x, true_labels = minichain.concat_examples(minichain.datasets.get_digits()[0])
t, wrong = true_labels.copy(), np.random.choice(len(x), PLANTED, replace=False)
t[wrong] = (t[wrong] + np.random.randint(1, 10, PLANTED)) % 10
model = minichain.Sequential(L.Linear(64, 32), F.tanh, L.Linear(32, 10))


def objective():
    return F.softmax_cross_entropy(model(x), t) + DECAY / 2 * sum(
        F.sum(w**2) for w in model.params()
    )


obj = Objective(objective, model, progress=False)
found = minimize(obj.value_and_grad, obj.x0, jac=True, method="L-BFGS-B", options={"maxiter": 500})
obj.assign(found.x)


def losses():
    return F.softmax_cross_entropy(model(x), t, reduce="no")


def with_ekfac(b):
    return EKFAC(model, F.softmax_cross_entropy, model, [(x, t)]).solve(b, damping=DECAY)


def exactly(b):
    G = GaussNewton(model, F.softmax_cross_entropy, model, [(x, t)], progress=False).dense()
    return solve(G + DECAY * np.eye(len(G)), b, assume_a="pos")


gradients = Jacobian(losses, model).dense().T  # a column for each example
scores, seconds = {}, {}
for name, method in {"EKFAC": with_ekfac, "exact solve": exactly}.items():
    start = time.process_time()
    scores[name] = np.sum(gradients * method(gradients), axis=0)
    seconds[name] = time.process_time() - start

scores["the loss alone"] = losses().array
caught = {name: np.isin(np.argsort(-s), wrong).cumsum() for name, s in scores.items()}
correlation = spearmanr(scores["EKFAC"], scores["exact solve"]).statistic
for name, counts in caught.items():
    took = f", in {seconds[name]:.1f} s" if name in seconds else ""
    print(f"{name}: {counts[PLANTED - 1]} of {PLANTED} wrong labels in its top {PLANTED}{took}")
print(f"EKFAC and the exact solve have a rank correlation of {correlation:.3f}")

figure = plt.figure(figsize=(9, 5), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=(3, 1.1))
left, right = top.subplots(1, 2)
for (name, counts), style in zip(caught.items(), ("-", "--", ":"), strict=True):
    left.plot(np.arange(1, 201), counts[:200], style, label=name)
left.plot([0, 200], [0, 200 * PLANTED / len(x)], color="gray", linewidth=1, label="by chance")
left.set(xlabel="examples looked at, highest score first", ylabel="wrong labels found")
for chosen, label in (t == true_labels, "right label"), (t != true_labels, "wrong label"):
    right.loglog(scores["exact solve"][chosen], scores["EKFAC"][chosen], ".", ms=3, label=label)
right.set(xlabel="self-influence by the exact solve", ylabel="by EKFAC")
left.legend(), right.legend()
bottom.suptitle("EKFAC's top twelve: the given label, and the true one in brackets")
for ax, i in zip(bottom.subplots(1, 12), np.argsort(-scores["EKFAC"]), strict=False):
    ax.imshow(x[i].reshape(8, 8), cmap="gray_r")
    ax.set(xticks=[], yticks=[], xlabel=f"{t[i]} ({true_labels[i]})")
figure.savefig("recipe_wrong_labels.png")
