"""Batching rules for nodes that already treat samples or channels apart: fold the batch in."""

import math
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.core.variable import Variable
from minichain.functions.connection.convolution import (
    Convolution,
    Convolution2DFunction,
    Convolution2DGradW,
)
from minichain.functions.loss.softmax_cross_entropy import (
    SoftmaxCrossEntropy,
    SoftmaxCrossEntropyGrad,
)
from minichain.functions.pooling.average_pooling import AveragePooling2D, AveragePooling2DGrad
from minichain.functions.pooling.max_pooling import GatherWinners, MaxPooling2D, MaxPooling2DGrad
from minichain.transforms.batching.application import Application
from minichain.transforms.batching.rules import rule


def into_first(x: Variable) -> Variable:
    """(batch, N, ...) becomes (batch * N, ...)."""
    return F.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def into_channels(x: Variable) -> Variable:
    """(batch, N, C, ...) becomes (N, batch * C, ...)."""
    size, n, channels, *rest = x.shape
    return F.reshape(F.swapaxes(x, 0, 1), (n, size * channels, *rest))


def out_of_channels(y: Variable, call: Application) -> Variable:
    n, *rest = call.outputs[0].shape
    return F.swapaxes(F.reshape(y, (n, call.size, *rest)), 0, 1)


def example_starts(call: Application, channels: int, n: int, window: Any) -> Any:
    """Where each example's padded images start, when the batch is folded into the channels."""
    step = channels * math.prod(window.padded_size) * n
    return call.inputs[0].xp.arange(call.size).reshape(-1, 1, 1, 1, 1) * step


@rule.register
def _convolution(node: Convolution, call: Application) -> Any:
    if len(call.inputs) == 3:
        plain = Convolution2DFunction(node.window, node.groups)
        return lambda x, W, b: plain.apply((x, W))[0] + F.reshape(b, (len(b), 1, 1))
    is_weight_gradient = isinstance(node, Convolution2DGradW)
    if call.shadows[1] is None and not is_weight_gradient:
        return call.like_outputs(call.apply([into_first(call.given(0)), call.given(1)]))
    if not call.size:
        return None
    # Each example has filters of its own, so each becomes a group of channels.
    first, second = call.all_whole()
    inputs = into_channels(first), (into_channels if is_weight_gradient else into_first)(second)
    results = call.apply(inputs, groups=node.groups * call.size)
    return call.like_outputs(results) if is_weight_gradient else [out_of_channels(results[0], call)]


@rule.register
def _pooling(
    node: AveragePooling2D | AveragePooling2DGrad | MaxPooling2D, call: Application
) -> Any:
    return call.like_outputs(call.apply([into_first(call.given(0))]))


@rule.register
def _at_winners(node: MaxPooling2DGrad | GatherWinners, call: Application) -> Any:
    if call.inputs[0].xp is not np:  # a GPU has offsets, which are alike in every image
        return call.like_outputs(call.apply([*map(into_first, call.all_whole())]))
    (x, places), (n, channels, *_) = call.all_whole(), call.inputs[0].shape
    places = into_first(places + example_starts(call, channels, n, node.window))
    return [out_of_channels(call.apply([into_channels(x), places])[0], call)]


@rule.register
def _cross_entropy(node: SoftmaxCrossEntropy, call: Application) -> Any:
    losses, p = call.apply([*map(into_first, call.all_whole())], reduce=False)
    if node.reduce:
        n_samples = call.inputs[2].size
        losses = F.sum(F.reshape(losses, (call.size, n_samples)), axis=1)
    return call.like_outputs([losses, p])


@rule.register
def _cross_entropy_grad(node: SoftmaxCrossEntropyGrad, call: Application) -> Any:
    p, gloss, chosen, weights = call.all_whole(call.inputs[0].ndim)
    inputs = p, F.broadcast_to(gloss, weights.shape), chosen, weights
    return call.like_outputs(call.apply([*map(into_first, inputs)]))
