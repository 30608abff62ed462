"""A penalty on the loss's gradient with respect to the image makes a classifier harder to fool.

The penalty is made of first derivatives, so training on it takes second derivatives. Run it
with the plot extra; it saves its picture in the current folder.

The attack moves each pixel along the sign of that gradient, in one step. A stronger attack would
lower the accuracy further. Too strong a penalty ruins the accuracy even with no attack.
"""

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F
import minichain.links as L

(x, t), (x_test, t_test) = map(minichain.concat_examples, minichain.datasets.get_digits())


def loss_and_slopes(model, x, t):
    """Return the mean loss, and each example's gradient with respect to its image."""
    x = minichain.Variable(x)
    total = F.sum(F.softmax_cross_entropy(model(x), t, reduce="no"))
    (slopes,) = minichain.grad([total], [x], enable_double_backprop=True)
    return total / len(x), slopes


def trained(strength):
    minichain.seed(0)
    model = minichain.Sequential(L.Linear(64, 64), F.relu, L.Linear(64, 10))

    def penalized(x, t):
        loss, slopes = loss_and_slopes(model, x, t)
        return loss + strength * F.sum(slopes**2) / len(x)

    optimizer = minichain.optimizers.Adam(0.003)
    optimizer.setup(model)
    for _ in range(3000):
        batch = np.random.randint(len(x), size=64)
        optimizer.update(penalized, x[batch], t[batch])
    return model


SIZES = np.linspace(0, 0.2, 9)
figure, ax = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
norms, accuracies = {}, {}
for strength in 0, 0.3, 1, 3:
    model = trained(strength)
    slopes = loss_and_slopes(model, x_test, t_test)[1].array
    norms[strength] = np.sqrt(np.mean(np.sum(slopes**2, axis=1)))
    # Move each pixel by a fixed amount, in the direction that raises the loss.
    attacked = [np.clip(x_test + float(size) * np.sign(slopes), 0, 1) for size in SIZES]
    accuracies[strength] = [F.accuracy(model(images), t_test).item() for images in attacked]
    print(
        f"strength {strength}: gradient norm {norms[strength]:.2f}, test accuracy "
        f"{accuracies[strength][0]:.1%}, and {accuracies[strength][4]:.1%} with pixels moved by 0.1"
    )
    ax.plot(SIZES, accuracies[strength], "o-", markersize=4, label=f"strength {strength}")

ax.set(xlabel="change to each pixel (range 0 to 1)", ylabel="test accuracy")
ax.legend()
figure.savefig("recipe_gradient_penalty.png")
