"""The Hessian of a trained classifier: a bulk, and about as many outliers as classes.

After Papyan (2020). Run it with the plot extra; it saves its picture in the current folder.

The gap between the two is taken to be the largest ratio between neighbours among the top 25
eigenvalues. It depends on the training: without weight decay, or with centred images, it is
narrower and this rule can miscount.
"""

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F
import minichain.links as L
from minichain.curvature import Hessian

minichain.seed(0)
images, labels = minichain.concat_examples(minichain.datasets.get_digits()[0])


def trained(x, t, classes):
    model = L.Classifier(minichain.Sequential(L.Linear(64, 32), F.relu, L.Linear(32, classes)))
    optimizer = minichain.optimizers.MomentumSGD(lr=0.05)
    optimizer.setup(model)
    optimizer.add_hook(minichain.optimizer_hooks.WeightDecay(0.01))
    for _ in range(1000):
        batch = np.random.randint(len(x), size=64)
        optimizer.update(model, x[batch], t[batch])
    return model


figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
outliers = {}
for classes in 4, 7, 10:
    x, t = images[labels < classes], labels[labels < classes]
    model = trained(x, t, classes)
    H = Hessian(model, model, data=[(x, t)])
    top = H.eigs(k=25)
    # Call the bulk's edge the place where one eigenvalue is the most times the next.
    ratios = top.values[:-1] / top.values[1:]
    outliers[classes] = int(ratios.argmax()) + 1
    print(
        f"{classes} classes, {H.shape[0]} parameters, loss {H.loss:.4f}: {outliers[classes]} "
        f"outliers, then a drop by {ratios.max():.2f}; residuals < {top.residuals.max():.0e}"
    )
    right.semilogy(np.arange(1, 26), top.values, "o-", markersize=4, label=f"{classes} classes")

density = H.density(steps=80, seed=0)
near_zero = density.count(-0.01 * top.values[0], 0.01 * top.values[0])
print(f"{near_zero} of {H.shape[0]} eigenvalues are under 1% of the largest in size")

density.plot(left, color="C2").set_title("All eigenvalues, 10 classes")
right.set(xlabel="rank", ylabel="eigenvalue", title="The largest 25")
right.legend()
figure.savefig("recipe_spectrum.png")
