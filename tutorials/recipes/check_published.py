"""The two recipes of published models, against PyTorch.

These download weights, so pytest runs them only when it is given this file's name.
They need the extras pretrained, peers and pretrained-test.
"""

import gc
import runpy

import numpy as np
import pytest
import torch
from numpy.linalg import norm

from benchmarks.peers import published
from minichain.curvature import Hessian
from tutorials.recipes import distilgpt2, resnet18

PEERS = {resnet18: published.resnet18, distilgpt2: published.distilgpt2}
SIZES = {resnet18: 11_689_512, distilgpt2: 81_912_576}
each_recipe = pytest.mark.parametrize("recipe", PEERS, ids=lambda recipe: recipe.NAME)


def by_name(model, H, vector):
    names = [path[1:].replace("/", ".") for path, _ in model.namedparams()]
    return dict(zip(names, H.unflatten(vector), strict=True))


def in_pytorch(recipe, dtype, vs):
    """Return PyTorch's loss and its product with ``vs``. Both vectors are by our names."""
    gc.collect()  # the models are large
    params, loss_fn = PEERS[recipe](recipe.NAME, dtype)
    is_transposed = getattr(recipe, "is_transposed", lambda key: False)

    def turned(key, array):
        return array.T if is_transposed(key) else array

    loss, times = published.hessian(list(params.values()), loss_fn, recipe.batch())
    products = times([torch.from_numpy(turned(key, vs[recipe.rename(key)])) for key in params])
    pairs = zip(params, products, strict=True)
    return loss, {recipe.rename(key): turned(key, product.numpy()) for key, product in pairs}


def in_minichain(recipe, dtype):
    """Return the loss, a random vector, and its product."""
    model = recipe.load().astype(dtype)
    H = Hessian(model.loss, model, data=[recipe.batch()])
    v = np.random.default_rng(0).standard_normal(SIZES[recipe], np.float32).astype(dtype)
    H @ v  # the next is replayed
    product = by_name(model, H, H @ v)
    return H.loss, by_name(model, H, v), product


def length(parts):
    return norm([*map(norm, parts)])


@each_recipe
def test_the_loss_and_a_product_are_those_of_pytorch(recipe):
    loss, vs, ours = in_minichain(recipe, np.float64)
    true_loss, true = in_pytorch(recipe, torch.float64, vs)
    assert ours.keys() == true.keys()
    # Each Parameter by itself, so that a fault in a small one is not lost in the total.
    error = np.max([norm(ours[name] - x) / norm(x) for name, x in true.items()])
    print(f"float64: loss off by {abs(loss / true_loss - 1):.0e}, product by {error:.0e}")
    assert loss == pytest.approx(true_loss, rel=1e-12) and error < 1e-10

    del vs, ours
    loss, _, ours = in_minichain(recipe, np.float32)
    error = length(ours[name] - x for name, x in true.items()) / length(true.values())
    print(f"float32: loss off by {abs(loss / true_loss - 1):.0e}, product by {error:.0e}")
    assert loss == pytest.approx(true_loss, rel=1e-5) and error < 1e-3


@each_recipe
def test_the_recipe_prints_an_eigenvalue_of_pytorchs_hessian(recipe, capsys):
    names = runpy.run_path(recipe.__file__, run_name="__main__")
    printed, top = capsys.readouterr(), names["top"]
    print(printed.out)
    value, residual = top.values[0], top.residuals[0]
    assert f"eigenvalue {value:.5g}" in printed.out and not printed.err  # which is no terminal
    vs = by_name(names["model"], names["H"], top.vectors[:, 0])
    del names, top
    _, products = in_pytorch(recipe, torch.float32, vs)
    assert residual < 0.02 * value
    assert length(products[name] - value * v for name, v in vs.items()) < residual + 1e-3 * value
