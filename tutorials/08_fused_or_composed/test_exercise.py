"""The grader for lesson 8."""

import numpy as np
import pytest
from grading import expect, expect_close

import minichain
import minichain.functions as F
from minichain import Variable

FORBIDDEN = [
    "minichain.functions.activation",
    "minichain.functions.normalization",
    "minichain.links",
]

X = np.array([[-1.0, 2.0, -0.5], [0.0, -3.0, -2.0], [1.5, -0.25, 4.0], [-2.0, 0.5, 0.0]])
SLOPES = np.array([0.25, -0.5, 1.5])


def noise(like, seed):
    return np.random.default_rng(seed).normal(size=like.shape).astype(like.dtype)


def gradients(ys, xs, gys=None):
    found = minichain.grad(ys, xs, gys, enable_double_backprop=True)
    return [0 * x if g is None else g for x, g in zip(xs, found, strict=True)]


def derivatives(f, arrays, order):
    """Yield the gradient of sum(sin(f)), and then its derivatives along fixed directions."""
    xs = [Variable(array) for array in arrays]
    found = gradients([F.sin(f(*xs))], xs)
    for seed in range(order):
        yield np.concatenate([g.array.ravel() for g in found])
        found = gradients(found, xs, [noise(x, seed) for x in xs])


def expect_same_derivatives(f, reference, arrays, order, hint):
    pairs = zip(derivatives(f, arrays, order), derivatives(reference, arrays, order), strict=True)
    for n, (got, want) in enumerate(pairs, start=1):
        expect(np.allclose(got, want, 1e-8, 1e-10), f"First wrong at order {n}. {hint(n)}")


def test_composed_prelu(answer):
    y = answer.composed_prelu(Variable(X), Variable(SLOPES))
    expect_close(y, F.prelu(X, SLOPES), "Wrong values. A slope may be negative, or more than 1.")
    expect(isinstance(y, Variable), "Return a Variable: an array has no graph.")
    expect(not isinstance(y.creator, answer.PReLU), "That is the fused node. Compose this one.")
    hint = "Is the slope 1 at x = 0? Do x and W stay Variables everywhere but in the mask?"
    expect_same_derivatives(answer.composed_prelu, F.prelu, [X, SLOPES], 2, lambda n: hint)
    y = answer.composed_prelu(Variable(np.float32([[np.nan, -1, 1]])), Variable(np.float32(SLOPES)))
    expect(np.isnan(y.array[0, 0]), "A NaN became a number. It is neither below 0 nor above.")
    expect(y.dtype == np.float32, f"float32 went in, and {y.dtype} came out.")


def test_prelu_grad_forward(answer):
    x, W = Variable(np.float32(X)), Variable(np.float32(SLOPES))
    gy = noise(x, 0)
    gx, gW = answer.PReLUGrad().apply((x, W, gy))
    want_gx, want_gW = gradients([F.prelu(x, W)], [x, W], [gy])
    hint = "gx is wrong. Which array tells the branch, and which branch does 0 take?"
    expect_close(gx, want_gx, hint, 1e-5, 1e-6)
    hint = "gW is wrong. Which elements does a slope act on, and how do their effects combine?"
    expect_close(gW, want_gW, hint, 1e-5, 1e-6)
    expect(
        gx.dtype == gW.dtype == x.dtype, f"float32 went in, and {gx.dtype}, {gW.dtype} came out."
    )


@pytest.mark.parametrize("used", [["ggx"], ["ggW"], ["ggx", "ggW"]], ids="+".join)
def test_prelu_grad_backward(answer, used):
    inputs = x, W, gy = [Variable(array) for array in (X, SLOPES, noise(X, 0))]

    def pulled_back(gx, gW):
        outputs = [{"ggx": gx, "ggW": gW}[name] for name in used]
        return gradients(outputs, inputs, [noise(output, 1) for output in outputs])

    got = pulled_back(*answer.PReLUGrad().apply(inputs))
    want = pulled_back(*gradients([F.prelu(x, W)], [x, W], [gy]))
    for name, a, b in zip(["x", "W", "gy"], got, want, strict=True):
        hint = f"Given {' and '.join(used)}, the gradient of {name} is wrong."
        expect_close(
            a, b, f"{hint} Which terms of S hold {name}, and where is the mask?", atol=1e-12
        )


def test_prelu_grad_computes_only_what_is_wanted(answer):
    gx, gW = answer.PReLUGrad().apply([Variable(array) for array in (X, SLOPES, noise(X, 0))])
    for index in range(3):
        returned = gx.creator.backward((index,), (Variable(noise(gx, 1)), Variable(noise(gW, 1))))
        given = [i for i, gradient in enumerate(returned) if gradient is not None]
        expect(given == [index], f"indexes was ({index},), but there are gradients at {given}.")


def test_fused_prelu_to_order_four(answer):
    def hint(n):
        if n <= 2:
            return "Pass the tests of PReLUGrad's forward and backward first."
        return "PReLUGrad.backward has the right values. Does it use something smooth as an array?"

    expect_same_derivatives(answer.fused_prelu, F.prelu, [X, SLOPES], 4, hint)


def batch_norm_hint(n):
    if n <= 2:
        return "That order was right before the repair. Has a value changed, eps included?"
    return "Something in a backward varies with x but has no path back to x. There may be several."


def test_batch_norm_on_two_numbers(answer):
    t = Variable(np.array(1.0))
    y = answer.batch_norm(F.stack([t, -t]).reshape(2, 1), 1.0)[0, 0]
    for n, want in enumerate([2**-1.5, -3 * 2**-2.5, 4.5 * 2**-2.5], start=1):
        (y,) = gradients([y], [t])
        expect_close(y, want, f"On (t, -t), first wrong at order {n}. {batch_norm_hint(n)}")


def test_batch_norm_to_order_four_and_still_fused(answer):
    def reference(x):
        return F.batch_normalization(x, np.ones(3), np.zeros(3), eps=0.1)

    expect_same_derivatives(lambda x: answer.batch_norm(x, 0.1), reference, [X], 4, batch_norm_hint)
    x = Variable(X)
    y = answer.batch_norm(x, 0.1)
    expect(y.creator.inputs == (x.node,), "Right, but the forward pass is no longer one node.")
    (gx,) = gradients([y], [x], [noise(X, 0)])
    makers = {node.creator for node in gx.creator.inputs}
    expect(makers <= {None, y.creator}, "Right, but the gradient is no longer one node.")
