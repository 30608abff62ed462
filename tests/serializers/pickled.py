"""A model with each kind of link. As a program, it pickles it and its optimizer to a new file.

Each of fixtures/*.pickle was written by the commit in its name, and must never be written again.
"""

import pickle
import sys

import numpy as np

import minichain
from minichain import functions as F
from minichain import links as L

X = np.sin(np.arange(54, dtype=np.float32)).reshape(6, 1, 3, 3)
T = np.array([0, 1, 1, 0, 1, 0], np.int32)


def step(model, optimizer):
    """Take a step, and return the loss and an evaluation after it."""
    model.body.predictor[-2].reset_state()
    optimizer.update(model.body, X, T)
    with minichain.using_config("train", False):
        return np.append(model.body.predictor(X).array, model.body.loss.array)


def trained():
    np.random.seed(0)
    body = minichain.Sequential(
        *(L.Convolution2D(None, 2, 2, nobias=True), L.BatchNormalization(2), L.PReLU()),
        *(L.Deconvolution2D(2, 1, 1), L.Linear(3), F.tanh, L.LayerNormalization()),
        *(L.LSTM(3, 2), L.Linear(2, 2)),
    )
    unused = minichain.ChainList(L.EmbedID(2, 2), L.Linear(2), L.BatchNormalization(axis=0))
    for name, arguments in [
        ("GRU", (1, 1)),
        ("NStepLSTM", (1, 1, 1, 0.0)),
        ("MultiHeadAttention", (1, 1)),
        ("NegativeSampling", (1, [1, 2], 1)),
        ("BinaryHierarchicalSoftmax", (1, (0, 1))),
    ]:
        if hasattr(L, name):  # the first release has none of these
            unused.append(getattr(L, name)(*arguments))
    model = minichain.Chain(body=L.Classifier(body), unused=unused)
    # Pickle stores these by the path of their modules.
    modules = F, L, minichain.initializers, minichain.optimizers
    model.parts = [getattr(module, name) for module in modules for name in module.__all__]
    optimizer = minichain.optimizers.Adam(0.01).setup(model)
    optimizer.add_hook(minichain.optimizer_hooks.WeightDecay(0.1))
    optimizer.add_hook(minichain.optimizer_hooks.GradientClipping(5))
    body[2].disable_update()
    step(model, optimizer)
    return model, optimizer


if __name__ == "__main__":
    pair = trained()
    stored = pickle.dumps(pair)
    with open(sys.argv[1], "xb") as file:
        file.write(stored)
        pickle.dump([step(*pair).tolist() for _ in range(2)], file)
