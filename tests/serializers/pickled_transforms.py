"""A model that holds compiled and batched functions. As a program, it pickles it to a new file."""

import pickle
import sys
from functools import partial

import numpy as np

import minichain
from minichain import functions as F
from minichain import links as L

X = np.sin(np.arange(6, dtype=np.float32)).reshape(3, 2)


def keep(holder, x):
    holder.last = x  # the Variable that stands for an array argument
    return F.tanh(x)


def run(model):
    return model.batched(F.forget(model.compiled, model.keeping(X))).array


if __name__ == "__main__":
    np.random.seed(0)
    model = minichain.Chain(body=minichain.Sequential(L.Linear(2, 2), partial(F.forget, F.sin)))
    model.compiled, model.batched = minichain.jit(model.body), minichain.vmap(F.cumsum)
    model.keeping = minichain.jit(F.tanh)
    minichain.jit(keep)(model, X)
    stored = pickle.dumps((model, run(model)))
    with open(sys.argv[1], "xb") as file:
        file.write(stored)
