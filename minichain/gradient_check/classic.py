"""Chainer's checks: one order at a time, with the step and the tolerances chosen by hand."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, describe, get_array_module
from minichain.core.config import force_backprop_mode, using_config
from minichain.core.variable import Variable
from minichain.functions.linalg.symmetric import trial_step
from minichain.gradient_check.borrowing import Loan, call_again
from minichain.gradient_check.comparison import gradients_or_zeros
from minichain.gradient_check.differences import NondifferentiableError
from minichain.tracing.repeating import interruptible


def numerical_grad(
    f: Callable[[], Any],
    inputs: Sequence[Array],
    grad_outputs: Sequence[Any],
    eps: float = 1e-3,
    detect_nondifferentiable: bool = False,
    diff_atol: float = 0,
    diff_rtol: float = 1e-2,
    center_outputs: Sequence[Array] | None = None,
) -> list[Array]:
    """Estimate a gradient by central differences, one element at a time.

    Args:
        f: Takes no arguments, reads ``inputs``, and returns a tuple of arrays.
        inputs: Float arrays. Each element is changed in place, and then put back.
        grad_outputs: The weight of each output: an array, a number, or None to skip it.
        eps: The step.
        detect_nondifferentiable: Use five points in place of two, which is more exact,
            and raise :class:`NondifferentiableError` if no parabola fits them.
        diff_atol: How far from a parabola the points may be.
        diff_rtol: The same, as a share of the range of their values.
        center_outputs: ``f()`` at the unchanged inputs, if it is already known.

    >>> x = np.array([1.0, 3.0])
    >>> minichain.gradient_check.numerical_grad(lambda: (x * x,), (x,), (1.0,))
    [array([2., 6.])]
    """
    if not eps > 0:
        raise ValueError(f"eps must be positive, not {eps}")
    inputs, grad_outputs = _as_tuple(inputs), _as_tuple(grad_outputs)
    for x in inputs:
        if isinstance(x, Variable) or x.dtype.kind != "f":
            raise TypeError(
                f"numerical_grad takes float arrays, not a {type(x).__name__} of {describe(x)}"
            )

    def widened(outputs: Any) -> list[Array]:
        arrays = [y.array if isinstance(y, Variable) else y for y in _as_tuple(outputs)]
        if len(arrays) != len(grad_outputs):
            raise ValueError(f"f has {len(arrays)} outputs, for {len(grad_outputs)} grad_outputs")
        # Copies, because an output may be a view of an input.
        used = [y for y, gy in zip(arrays, grad_outputs, strict=True) if gy is not None]
        return [get_array_module(y).array(y, dtype=np.float64) for y in used]

    def evaluate(x: Array, index: tuple[int, ...], shift: float) -> tuple[list[Array], float]:
        original = x[index].copy()
        try:
            x[index] = original + shift
            with trial_step():
                return widened(f()), float(x[index])
        finally:
            x[index] = original

    def slopes(x: Array, index: tuple[int, ...], step: float) -> tuple[list[Any], list[Array]]:
        (left, start), (right, end) = evaluate(x, index, -step), evaluate(x, index, step)
        if start == end:
            raise ValueError(f"eps={eps} is too small to change {start} in {x.dtype}")
        # The step as the dtype rounded it, which in float32 is not the step asked for.
        pairs = list(zip(left, right, strict=True))
        return pairs, [(b - a) / (end - start) for a, b in pairs]

    weights = [gy for gy in grad_outputs if gy is not None]
    if detect_nondifferentiable:
        center = widened(f() if center_outputs is None else center_outputs)
    gradients = []
    for i, x in enumerate(inputs):
        gx = get_array_module(x).zeros_like(x)
        for index in np.ndindex(x.shape):
            outer, dys = slopes(x, index, eps)
            if detect_nondifferentiable:
                inner, closer = slopes(x, index, eps / 2)
                for (a, e), (b, d), c in zip(outer, inner, center, strict=True):
                    if not _fits_parabola([a, b, c, d, e], diff_atol, diff_rtol):
                        raise NondifferentiableError(
                            f"f has a kink, a jump or a value that is not finite within "
                            f"eps={eps} of element {index} of input {i}"
                        )
                dys = [(4 * near - far) / 3 for near, far in zip(closer, dys, strict=True)]
            gx[index] = sum(float((dy * gy).sum()) for dy, gy in zip(dys, weights, strict=True))
        gradients.append(gx)
    return gradients


def _fits_parabola(points: list[Array], atol: float, rtol: float) -> bool:
    xp = get_array_module(*points)
    if not all(xp.isfinite(y).all() for y in points):
        return False
    a, b, c, d, e = (y - points[2] for y in points)
    # The parts of five evenly spaced values that the best parabola leaves over.
    cubic, quartic = e - 2 * d + 2 * b - a, a - 4 * b + 6 * c - 4 * d + e
    misfit = xp.sqrt(cubic**2 / 10 + quartic**2 / 70)
    values = xp.stack(points)
    rounding = 10 * np.finfo(np.float64).eps * abs(points[2])
    spread = values.max(axis=0) - values.min(axis=0)
    return bool((misfit <= atol + rtol * spread + rounding).all())


@interruptible
def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Check the first derivative of ``func`` along one random direction.

    Args:
        func: Takes a Variable for each of ``x_data``, and returns one or a tuple.
        x_data: An array or a tuple of them.
        y_grad: The gradient of each output. None means 1 for a scalar loss.
        params: Variables that ``func`` closes over, to be checked as well.
        eps: The step of the finite difference.
        atol: The absolute error allowed.
        rtol: The relative error allowed.
        no_grads: For each of ``x_data``, whether to hold it constant. Integers always are.
        dtype: The dtype in which to take the finite difference. float32 has too few
            digits for the default tolerances, so pass ``np.float64`` with it.
        detect_nondifferentiable: Raise :class:`NondifferentiableError` near a kink.

    >>> minichain.gradient_check.check_backward(F.tanh, np.array([0.5, 2.0]), np.ones(2))
    """
    x_data, params = _as_tuple(x_data), _as_tuple(params)
    inputs = _as_inputs(x_data, no_grads)
    leaves = [x for x in (*inputs, *params) if x.requires_grad]
    if not leaves:
        raise ValueError("check_backward has no float input or parameter to differentiate")
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise ValueError(f"dtype must be a float type or None, not {np.dtype(dtype)}")

    with force_backprop_mode():
        outputs = _as_tuple(call_again(func, inputs))
        cotangents = _cotangents(outputs, y_grad)
        gradients = _vjp(outputs, leaves, cotangents, record=False)
    rng = np.random.default_rng(0)
    direction = [x.xp.asarray(rng.standard_normal(x.shape)) for x in leaves]
    length = math.sqrt(sum(float((v * v).sum()) for v in direction)) or 1.0
    analytic = sum(float((gx.array * v).sum()) for gx, v in zip(gradients, direction, strict=True))
    analytic /= length

    distance = np.zeros(())
    with Loan() as loan, using_config("in_recomputing", True):
        for x in (*inputs, *params):
            loan.borrow(x)
            if dtype is not None and x.dtype.kind == "f":
                loan.convert(x, dtype)
        starts = [x.array for x in leaves]

        def moved() -> Any:
            for x, start, v in zip(leaves, starts, direction, strict=True):
                x.array = (start + float(distance) / length * v).astype(start.dtype)
            return call_again(func, inputs)

        (numerical,) = numerical_grad(moved, [distance], cotangents, eps, detect_nondifferentiable)

    if not abs(analytic - numerical) <= atol + rtol * abs(numerical) < math.inf:
        raise AssertionError(
            f"Along a random direction, backward gives {analytic:.7g} and finite differences "
            f"give {numerical:.7g} (eps={eps}, atol={atol}, rtol={rtol}).\n"
            "minichain.check_grad tells rounding from a fault, and finds the node at fault."
        )


def check_double_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    x_grad_grad: Any,
    params: Any = (),
    params_grad_grad: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-4,
    rtol: float = 1e-3,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Check the derivative of ``func``'s gradient, in the inputs and in ``y_grad``.

    The gradient itself is taken to be right: :func:`check_backward` checks that, and
    describes the other arguments.

    Args:
        x_grad_grad: The cotangent for the gradient of each input that is differentiated.
        params_grad_grad: The same for each of ``params``.

    >>> x = np.array([0.5, 2.0])
    >>> minichain.gradient_check.check_double_backward(F.tanh, x, np.ones(2), np.ones(2))
    """
    x_data, params = _as_tuple(x_data), _as_tuple(params)
    varies = [x.requires_grad for x in _as_inputs(x_data, no_grads)]
    given = [gy for gy in _as_tuple(y_grad) if gy is not None]
    ggxs = _as_tuple(x_grad_grad)
    if len(ggxs) == len(x_data):
        ggxs = tuple(ggx for ggx, used in zip(ggxs, varies, strict=True) if used)

    def gradient(*variables: Variable) -> list[Variable]:
        inputs, gys = variables[: len(x_data)], iter(variables[len(x_data) :])
        seeds = [None if gy is None else next(gys) for gy in _as_tuple(y_grad)]
        outputs = _as_tuple(call_again(func, inputs))
        leaves = [x for x in (*inputs, *params) if x.requires_grad]
        return _vjp(outputs, leaves, _cotangents(outputs, seeds), record=True)

    try:
        with force_backprop_mode():
            check_backward(
                gradient,
                (*x_data, *given),
                (*ggxs, *_as_tuple(params_grad_grad)),
                params,
                eps,
                atol,
                rtol,
                [not used for used in varies] + [False] * len(given),
                dtype,
                detect_nondifferentiable,
            )
    except AssertionError as error:
        raise type(error)(f"check_double_backward failed at order 2. {error}") from None


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return (value,) if hasattr(value, "shape") or np.isscalar(value) else tuple(value)


def _as_inputs(arrays: Sequence[Array], no_grads: Sequence[bool] | None) -> list[Variable]:
    if no_grads is None:
        no_grads = [False] * len(arrays)
    if len(no_grads) != len(arrays):
        raise ValueError(f"no_grads has {len(no_grads)} flags for {len(arrays)} inputs")
    return [
        Variable(x, requires_grad=not constant and x.dtype.kind == "f")
        for x, constant in zip(arrays, no_grads, strict=True)
    ]


def _cotangents(outputs: Sequence[Variable], y_grad: Any) -> tuple[Any, ...]:
    cotangents = _as_tuple(y_grad)
    if not cotangents and len(outputs) == 1 and outputs[0].size == 1:
        return (outputs[0].xp.ones_like(outputs[0].array),)
    if len(cotangents) != len(outputs):
        raise ValueError(
            f"got {len(cotangents)} gradients for outputs of {describe(*outputs)}. "
            "Give one for each output; only a scalar loss needs none."
        )
    return cotangents


def _vjp(
    outputs: Sequence[Variable], leaves: Sequence[Variable], cotangents: Sequence[Any], record: bool
) -> list[Variable]:
    used = [i for i, gy in enumerate(cotangents) if gy is not None]
    seeds = [cotangents[i] for i in used]
    return gradients_or_zeros([outputs[i] for i in used], leaves, seeds, record)
