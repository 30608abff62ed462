"""The grader for lesson 7."""

import math

import numpy as np
from grading import expect, expect_close

import minichain
from minichain import Variable

FORBIDDEN = [
    "minichain.functions",
    "minichain.core.backprop",
    "minichain.core.gradients",
    "minichain.derivatives",
    "minichain.explain",
]


def gradient(y, x, gy=None):
    (gx,) = minichain.grad([y], [x], [gy], enable_double_backprop=True)
    return minichain.as_variable(np.zeros_like(x.array)) if gx is None else gx


def test_heaviside(answer):
    x = Variable(np.float32([-2, 0, 3]))
    (y,) = answer.Heaviside().apply((x,))
    expect(y.dtype == x.dtype, f"x is float32, but Heaviside's output is {y.dtype}.")
    expect_close(y, [0, 0, 1], "Heaviside is wrong on [-2, 0, 3]. Which side does 0 belong to?")
    expect_close(gradient(y, x), [0, 0, 0], "Heaviside is flat. How much does it move with x?")


def test_relu_grad_blocks_even_an_infinite_gradient(answer):
    y = np.float32([0, 0, 3, 1])
    (gx,) = answer.ReLUGrad2(y).apply((np.float32([5, -6, 7, -8]),))
    hint = "ReLUGrad2 is wrong for y = [0, 0, 3, 1]. Where was the ReLU off? Does gy's sign matter?"
    expect_close(gx, [0, 0, 7, -8], hint)
    expect(gx.dtype == y.dtype, f"gy is float32, but gx is {gx.dtype}.")
    with np.errstate(invalid="ignore"):
        (gx,) = answer.ReLUGrad2(y).apply((np.float32([np.inf, 1, 1, 1]),))
    expect_close(gx, [0, 0, 1, 1], "An infinite gy got past a ReLU that was off. What is 0 * inf?")
    gy = np.float32([np.nan, 1, np.inf, np.nan])
    (gx,) = answer.ReLUGrad2(y).apply((gy,))
    hint = f"gy = [nan, 1, inf, nan] gave {gx.array}. Where the ReLU was on, gy passes as it is."
    expect(np.array_equal(gx.array, [0, 0, np.inf, np.nan], equal_nan=True), hint)


def test_relu_grad_has_a_backward(answer):
    gy, ggx = Variable(np.array([5.0, -6, 7])), Variable(np.array([2.0, 3, -4]))
    (gx,) = answer.ReLUGrad2(np.array([0.0, 3, 1])).apply((gy,))
    ggy = gradient(gx, gy, ggx)
    hint = "ReLUGrad2.backward is wrong. It is not ReLU's second derivative: gx moves with gy."
    expect_close(ggy, [0, 3, -4], hint)
    hint = "ReLUGrad2.backward has the right value but no graph. Did ggx leave its Variable?"
    expect_close(gradient(ggy, ggx), [0, 1, 1], hint)


def test_relu_and_its_gradient(answer):
    x = Variable(np.float32([-2, 0, 3]))
    (y,) = answer.ReLU().apply((x,))
    expect_close(y, [0, 0, 3], "ReLU's forward is wrong on [-2, 0, 3].")
    expect(y.dtype == x.dtype, f"x is float32, but ReLU's output is {y.dtype}.")
    with np.errstate(invalid="ignore"):
        (odd,) = answer.ReLU().apply((np.array([np.nan, np.inf, -np.inf]),))
    hint = f"ReLU of [nan, inf, -inf] gave {odd.array}. Is nan > 0? What is 0 * inf?"
    expect(np.array_equal(odd.array, [np.nan, np.inf, 0], equal_nan=True), hint)
    expect(not y.creator.retained_inputs, "ReLU retains its input. The output tells the branch.")
    gx = gradient(y, x, np.float32([5, 6, 7]))
    expect_close(gx, [0, 0, 7], "ReLU's gradient is wrong on [-2, 0, 3]. Mind the slope at 0.")
    expect(isinstance(gx.creator, answer.ReLUGrad2), "ReLU's gradient is not made by a ReLUGrad2.")


def test_relu_to_order_four(answer):
    x = Variable(np.array([-1.0, 2.0]))
    y = answer.ReLU().apply((x,))[0] ** 5
    for order in range(1, 5):
        y = gradient(y, x)
        hint = f"relu(x)**5 first goes wrong at order {order}. Which backward first runs there?"
        expect_close(y, [0, math.perm(5, order) * 2 ** (5 - order)], hint)


def value_of(answer, result, source):
    kind = type(result).__name__
    expect(isinstance(result, answer.Var), f"{source} gave a {kind}, which has no history.")
    return result.value


def test_engine_backward_rules(answer):
    a, b, gy = answer.Var(2), answer.Var(3), answer.Var(5)
    got = [value_of(answer, g, "Mul.backward") for g in (a * b).creator.backward(gy)]
    expect_close(got, [15, 10], "Mul.backward is wrong for a = 2, b = 3 and gy = 5.")
    got = [value_of(answer, g, "Tanh.backward") for g in answer.tanh(a).creator.backward(gy)]
    expect_close(got, [5 / math.cosh(2) ** 2], "Tanh.backward is wrong for x = 2 and gy = 5.")
    got = [g.value for g in (answer.Var(0) * b).creator.backward(gy)]
    expect_close(got, [15, 0], "Mul.backward is wrong for a = 0, b = 3 and gy = 5.")


def test_engine_first_derivatives(answer):
    x, other = answer.Var(3), answer.Var(4)
    square = x * x
    y = square * other + square
    got = value_of(answer, answer.grad(y, x), "grad")
    expect_close(got, 30, "Wrong where a value is used twice. Does each use count, and only once?")
    expect_close(answer.grad(y, x).value, 30, "A second call of grad gave another answer.")
    expect_close(answer.grad(x, x).value, 1, "grad(x, x) is wrong. What does the table start with?")
    got = value_of(answer, answer.grad(square, other), "grad, for an x that y does not use,")
    expect_close(got, 0, "Wrong where y does not depend on x.")


def test_engine_differentiates_a_polynomial_down_to_zero(answer):
    for order, want in enumerate([8, 12, 12, 6, 0, 0]):
        hint = (
            f"x * x * x at 2 first goes wrong at order {order}. Is every product in Mul.backward, "
            "and every sum in grad, an operation on Vars?"
        )
        expect_close(answer.derivative(lambda x: x * x * x, 2.0, order), want, hint)
    for order, want in enumerate([0, 0, 0, 6]):
        hint = f"x * x * x at 0 is wrong at order {order}. A value of 0 can still have a slope."
        expect_close(answer.derivative(lambda x: x * x * x, 0.0, order), want, hint)


def test_engine_gives_the_sixth_derivative_of_tanh(answer):
    # Each derivative of tanh is a polynomial in tanh.
    t = polynomial = np.polynomial.Polynomial([0, 1])
    for order in range(1, 7):
        polynomial = polynomial.deriv() * (1 - t**2)
        hint = f"tanh first goes wrong at order {order}."
        if order > 1:
            hint += " Does something that varies with x enter the backward pass as a constant?"
        expect_close(answer.derivative(answer.tanh, 0.7, order), polynomial(math.tanh(0.7)), hint)
