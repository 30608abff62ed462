"""Train a small convolutional network on handwritten digits, then measure its curvature."""

import importlib.util
import sys
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import trange

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.backend import Device
from minichain.curvature import Hessian

EPOCHS = 30
BATCH_SIZE = 32
LEARNING_RATE = 0.01


def network() -> minichain.Sequential:
    pool = partial(F.max_pooling_2d, ksize=2)
    return minichain.Sequential(
        L.Convolution2D(1, 8, ksize=3, pad=1),
        L.PReLU(8),
        pool,
        L.Convolution2D(8, 24, ksize=3, pad=1),
        L.PReLU(24),
        pool,
        L.Linear(None, 10),
    )


def train(model: minichain.Link, examples: Any, device: Device) -> None:
    optimizer = minichain.optimizers.AdamW(LEARNING_RATE, weight_decay_rate=1e-3).setup(model)
    batches = minichain.iterators.SerialIterator(examples, BATCH_SIZE)
    loss_of = minichain.jit(lambda images, labels: F.softmax_cross_entropy(model(images), labels))
    with trange(EPOCHS, desc="training", unit="epoch", disable=None) as bar:
        for epoch in bar:
            optimizer.eta = 1 - epoch / EPOCHS
            while batches.epoch == epoch:
                images, labels = minichain.concat_examples(next(batches), device)
                loss = loss_of(images, labels)
                model.cleargrads()
                loss.backward()
                optimizer.update()
            bar.set_postfix(loss=f"{loss.item():.4f}")
    steps = loss_of.program().program.steps
    print(f"Trained through minichain.jit: the loss is a program of {len(steps)} steps")


def run(seed: int, device: Device, picture: Path) -> None:
    """Print the accuracy, a Hessian-vector product's error and the top eigenvalue."""
    minichain.seed(seed)
    training_set, held_out = minichain.datasets.get_digits(ndim=3)
    model = network()
    model.to_device(device)
    train(model, training_set, device)
    images, labels = minichain.concat_examples(held_out, device)
    accuracy = F.accuracy(model(images), labels).item()
    print(f"Held-out accuracy: {accuracy:.1%} of {len(held_out)} digits")

    images, labels = minichain.concat_examples(training_set, device)
    H = Hessian(lambda: F.softmax_cross_entropy(model(images), labels), model)
    print(f"Hessian of the training loss: {H.shape[0]:,} x {H.shape[1]:,}, never stored")
    error = H.check(tol=1e-4, seed=seed)  # H @ v by double backward, for a random v
    print(f"Hessian-vector product, relative error against finite differences: {error:.1e}")
    top = H.eigs(k=1)
    print(f"Top Hessian eigenvalue: {top.values[0]:.4f} (residual {top.residuals[0]:.0e})")

    if importlib.util.find_spec("matplotlib") is None:
        print('For a picture of the spectrum, run pip install ".[plot]" in the clone.')
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = H.density(steps=40, samples=3, seed=seed).plot(figure.subplots())
    axes.set_title("The Hessian's eigenvalues: a bulk near 0 and a few outliers")
    try:
        figure.savefig(picture, dpi=150)
    except (OSError, ValueError) as cause:
        sys.exit(f"Cannot save the spectrum to {picture}: {cause}")
    print(f"Spectrum saved to {picture}")
