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


def train(model: minichain.Link, examples: Any, device: Device, fuse: bool) -> None:
    optimizer = minichain.optimizers.AdamW(LEARNING_RATE, weight_decay_rate=1e-3).setup(model)
    batches = minichain.iterators.SerialIterator(examples, BATCH_SIZE)

    @partial(minichain.jit, fuse=fuse)
    def step(images: Any, labels: Any) -> minichain.Variable:
        loss = F.softmax_cross_entropy(model(images), labels)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    with trange(EPOCHS, desc="training", unit="epoch", disable=None) as bar:
        for epoch in bar:
            optimizer.eta = 1 - epoch / EPOCHS
            while batches.epoch == epoch:
                loss = step(*minichain.concat_examples(next(batches), device))
            bar.set_postfix(loss=f"{loss.item():.4f}")
    listing = step.program()
    generated = sum(line.startswith("    |") for line in listing.splitlines())
    code = f"{generated} lines of generated {'C' if device.id < 0 else 'CUDA C++'}"
    size = code if generated else f"{len(listing.program.steps)} array calls"
    print(f"Trained through minichain.jit: a step is a program of {size}")


def run(seed: int, device: Device, picture: Path, fuse: bool) -> None:
    """Print the accuracy, a Hessian-vector product's error and the top eigenvalue."""
    minichain.seed(seed)
    training_set, held_out = minichain.datasets.get_digits(ndim=3)
    model = network()
    model.to_device(device)
    train(model, training_set, device, fuse)
    images, labels = minichain.concat_examples(held_out, device)
    accuracy = F.accuracy(model(images), labels).item()
    print(f"Held-out accuracy: {accuracy:.1%} of {len(held_out)} digits")

    images, labels = minichain.concat_examples(training_set, device)
    H = Hessian(lambda: F.softmax_cross_entropy(model(images), labels), model, fuse=fuse)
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
