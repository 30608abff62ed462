"""Seeded random programs under random stacks of transforms, against loops and reverse mode."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable, grad

pytestmark = pytest.mark.usefixtures("replays_at_once")

N = 3
STEPS = [
    lambda a, b, c: a * b + c,
    lambda a, b, c: F.tanh(a - b),
    lambda a, b, c: F.sin(a) / (2 + F.cos(b)),
    lambda a, b, c: F.softmax(a * c, 0),
    lambda a, b, c: F.matmul(F.sin(a[:, None] * b), c) / N,
    lambda a, b, c: F.where(a > b, a * a, F.sigmoid(b)),
    lambda a, b, c: F.relu(a) * b,
    lambda a, b, c: a[[2, 0, 0]] - F.max(b) * F.mean(a),
    lambda a, b, c: F.cumprod(F.tanh(a)) + F.cumsum(b) / N,
    lambda a, b, c: F.concat([a[1:], F.logsumexp(b)[None]], 0),
    lambda a, b, c: F.sqrt(1 + a * a) * F.softmax_cross_entropy(b[None], np.array([1])),
    lambda a, b, c: F.forget(lambda h: F.softplus(h * c), a),
    lambda a, b, c: F.layer_normalization(a[None], b, c, eps=1.0)[0],
]


def random_program(rng):
    plan = [(rng.choice(STEPS), *rng.integers(i + 1, size=2), rng.normal(size=N)) for i in range(5)]

    def f(x):
        found = [x]
        for step, i, j, c in plan:
            found.append(step(found[i], found[j], c))
        return found[-1] + found[-2] * x

    return f


def pulled(f, x, u):
    z = F.identity(x)
    return grad([f(z) + 0 * z], [z], [u], enable_double_backprop=True)[0] + 0 * x


def pushed(f, x, v):
    return pulled(lambda u: pulled(f, x, u), Variable(np.ones(N)), v)


def rows(x, v):
    return F.stack([x * 0.5, x + v])


#: Each turns a function from N numbers to N into another: by a transform, and by hand.
TRANSFORMS = {
    "jit": (lambda f, v: minichain.jit(f), lambda f, v: f),
    "vjp": (lambda f, v: lambda x: minichain.vjp(f, x, v), lambda f, v: lambda x: pulled(f, x, v)),
    "jvp": (lambda f, v: lambda x: minichain.jvp(f, x, v), lambda f, v: lambda x: pushed(f, x, v)),
    "taylor": (
        lambda f, v: lambda x: minichain.taylor(f, x, v, 2)[2],
        lambda f, v: lambda x: pushed(lambda z: pushed(f, z, v), x, v),
    ),
    "jacobian": (
        lambda f, v: lambda x: minichain.jacobian(f, x) @ v,
        lambda f, v: lambda x: pushed(f, x, v),
    ),
    "vmap": (
        lambda f, v: lambda x: F.prod(minichain.vmap(f)(rows(x, v)), 0),
        lambda f, v: lambda x: F.prod(F.stack([f(row) for row in rows(x, v)]), 0),
    ),
}


@pytest.mark.sweep(12)
@pytest.mark.parametrize("seed", range(120))
def test_a_stack_of_transforms(seed):
    rng = np.random.default_rng(seed)
    transformed = by_hand = random_program(rng)
    stack = rng.choice(list(TRANSFORMS), 3)
    while list(stack).count("taylor") > 1:  # by hand, that would take minutes
        stack = rng.choice(list(TRANSFORMS), 3)
    for name in stack:
        transform, reference = TRANSFORMS[name]
        v = rng.normal(size=N)
        transformed, by_hand = transform(transformed, v), reference(by_hand, v)
    for _ in range(2):
        x = Variable(rng.normal(size=N))
        found, expected = ([y := f(x), *grad([y + x], [x])] for f in (transformed, by_hand))
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a.array, b.array, 1e-8, 1e-10, err_msg=str(stack))
    with minichain.no_backprop_mode():
        np.testing.assert_allclose(transformed(x).array, expected[0].array, 1e-8, 1e-10)
