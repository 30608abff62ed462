"""Attention, and GELU's approximation."""

import numpy as np
from mpmath import mpf, pi, sqrt

import minichain.functions as F
from tests.functions.accuracy.formula import Formula, rows
from tests.functions.accuracy.series import exp


def tanh_gelu(x):
    if abs(x.value) > 100:  # exp(-70000) is beyond every dtype, and mpmath would take long
        return x * int(x.value > 0)
    twice_u = (x + x * x * x * mpf("0.044715")) * sqrt(8 / pi)
    return x / (1 + exp(-twice_u))


def share(x, *others):
    peak = max(z.value for z in (x, *others))
    return exp(x - peak) / sum(exp(z - peak) for z in (x, *others))


def first_weight(*scores, mask=None):
    """With a query of 1 the keys are the scores, and these values pick the first weight."""
    keys = rows(*scores)[..., None]
    return F.attention(np.ones((1, 1)), keys, np.eye(3, 1), mask)[:, 0, 0]


def mean_of_two(*values):
    return F.attention(np.ones((2, 1)), np.ones((3, 1)), rows(*values)[..., None], causal=True)


def formulas():
    yield Formula("gelu tanh", lambda x: F.gelu(x, approximate="tanh"), tanh_gelu)
    yield Formula("attention keys", first_weight, lambda a, b, c: share(a, b, c))
    yield Formula(
        "attention masked",
        lambda *scores: first_weight(*scores, mask=np.array([True, True, False])),
        lambda a, b, c: share(a, b),
        # As in softmax itself: two equal scores have p = 1/2, and even orders hold 1 - 2 p.
        exceptions={"Terms that cancel": lambda n, a, b, c: n in (2, 4) and abs(a - b) < 1e-3},
        domain=lambda a, b, c: np.isfinite([a, b]).all(),
    )
    yield Formula(
        "attention values",
        lambda *values: mean_of_two(*values)[:, 1, 0],
        lambda a, b, c: (a + b) / 2,
        domain=lambda a, b, c: np.isfinite([a, b]).all(),
        homogeneous=True,
    )
