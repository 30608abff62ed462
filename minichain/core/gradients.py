"""backward() and grad(): where a backward pass starts, and who gets its results."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.memory import claim, memory_id
from minichain.checks import arguments as checks
from minichain.core.backprop import backpropagate
from minichain.core.config import config, using_config
from minichain.core.function_node import check_usable, clock
from minichain.core.observer import perform
from minichain.core.variable import Variable, as_variable, detached, twin


def backward(
    self: Variable, retain_grad: bool = False, enable_double_backprop: bool = False
) -> None:
    """Add this Variable's gradient to the ``grad`` of every leaf behind it.

    The pass starts from ``self.grad``, or from 1 for a scalar.

    Args:
        retain_grad: Also set ``grad`` on intermediate Variables.
        enable_double_backprop: Record the backward pass, so that each
            ``grad_var`` can be differentiated in turn.
    """
    seed, record = _seed(self, self._grad_var), enable_double_backprop
    if self._grad_var is None:
        checks.require_scalar(self)
    gradients = backpropagate([(self.node, seed)], None, record, retain_grad)
    if self.creator is None:
        return checks.report_no_graph(self, is_result=not self._is_given)
    self._grad_var = None
    for node, gradient in gradients.items():
        if (x := node.variable()) is not None:
            perform(_store, x, gradient, record, node.creator is None)


Variable.backward = backward


def grad(
    outputs: Sequence[Variable],
    inputs: Sequence[Variable],
    grad_outputs: Sequence[Variable | Array | None] | None = None,
    grad_inputs: Sequence[Variable | None] | None = None,
    set_grad: bool = False,
    retain_grad: bool = False,
    enable_double_backprop: bool = False,
) -> list[Any]:
    """Return the gradient of ``outputs`` with respect to each of ``inputs``.

    Only the branches that lead to ``inputs`` are computed. An input that the outputs
    do not depend on gets None.

    Args:
        outputs: A list of Variables. Their gradients add up.
        inputs: A list of Variables, leaves or not.
        grad_outputs: The gradient to start from at each output; ones by default.
        grad_inputs: Something to add to each result.
        set_grad: Also store each result as its input's ``grad_var``.
        retain_grad: Store the gradients of intermediate Variables too.
        enable_double_backprop: Record this pass, so that the results can be
            differentiated in turn.

    >>> x = minichain.Variable(np.array(2.0))
    >>> (gx,) = minichain.grad([x**3], [x], enable_double_backprop=True)
    >>> gx, minichain.grad([gx], [x])
    (variable(12.), [variable(12.)])
    """
    checks.check_grad_call(outputs, inputs)
    starts = checks.one_each(grad_outputs, "grad_outputs", outputs)
    addends = checks.one_each(grad_inputs, "grad_inputs", inputs)
    seeds = [(y.node, _seed(y, gy)) for y, gy in zip(outputs, starts, strict=True)]
    targets, record = {x.node for x in inputs}, enable_double_backprop
    gradients = backpropagate(seeds, targets, record, retain_grad)

    results = []
    taken = {memory_id(gy._array) for _, gy in seeds}
    for x, addend in zip(inputs, addends, strict=True):
        result = None if addend is None else _seed(x, addend)
        if (gradient := gradients.get(x.node)) is not None:
            # Large gradients are slow to copy, so that is done only if they need it.
            shared = record or set_grad or not claim(gradient._array, taken)
            result = _hand_over(gradient, result, record, copy=shared)
        results.append(result)
        if set_grad:
            perform(setattr, x, "grad_var", result)
    for node in gradients.keys() - targets:
        if (intermediate := node.variable()) is not None:
            perform(_store, intermediate, gradients[node], record, False)
    return results


def _seed(y: Variable, given: Any) -> Variable:
    """Return the gradient that a pass starts from at y: the given one, or else ones."""
    checks.require_float(y)
    if given is not None:
        seed = as_variable(checks.fitting_seed(given, y))
    else:
        is_number = type(y._array) is np.ndarray and not y._array.ndim  # for which this is quicker
        seed = as_variable(np.array(1, y._array.dtype) if is_number else y.xp.ones_like(y._array))
        seed._exposed = False
    check_usable(y, needs_graph=True)
    return seed


def _store(x: Variable, gradient: Variable, recorded: bool, add: bool) -> None:
    x._grad_var = _hand_over(gradient, x._grad_var if add else None, recorded)


def _hand_over(
    gradient: Variable, earlier: Variable | None, recorded: bool, copy: bool = True
) -> Variable:
    """Make a gradient the user's own, to be changed in place without harm."""
    if earlier is not None:
        for observer in config.observers:
            observer.before_merge()
        with using_config("enable_backprop", recorded):
            gradient = earlier + gradient
    if recorded:
        own = twin(gradient)
        if gradient.creator and gradient.creator.origin:  # no Variable of the user's is there yet
            own.node.variable = weakref.ref(own)
    else:
        # It would pass for a constant, so it is marked. A pass that reaches it then raises.
        own = detached(gradient, requires_grad=True)
        own.node.severed_at, own._on_use = next(clock), None
    if copy and earlier is None:
        # The array may be a read-only view, another Variable's gradient or a retained one.
        own._array, own._exposed = own._array.copy(), False
    return own
