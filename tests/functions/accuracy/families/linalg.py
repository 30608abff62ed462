"""Linear algebra, on 2 by 2 matrices whose results have a formula."""

import math

from mpmath import hypot

import minichain.functions as F
from tests.functions.accuracy.formula import LAST_FACTOR, NOTHING_WIDER, Formula, rows
from tests.functions.accuracy.series import log


def matrix(*entries):
    return rows(*entries).reshape(-1, 2, 2)


def first_axis(a):
    return a.xp.eye(2, dtype=a.dtype)[0]


def of_degree(degree, length=hypot):
    """For a function that grows with this power of its inputs' size."""
    return {
        "Terms that cancel": lambda n, *xs: 2 * math.factorial(n) * length(*xs) ** (degree - n),
        NOTHING_WIDER: lambda n, *xs: sum(map(abs, xs)),
    }


def formulas():
    def not_both_zero(a, b):
        return a or b

    def in_range(a, b):  # a length just beyond float32 or float64 is an error, tested elsewhere
        return (a or b) and not 3.4e38 < math.hypot(a, b) < 5e38 and math.hypot(a, b) < math.inf

    def dominant(a, b):
        return abs(a) / 2 > abs(b)

    def length(a, b):
        return (a * a + b * b) ** 0.5

    for name, ours, exact, domain, degree in [
        (
            "solve",
            lambda a, b: F.solve(matrix(a, -b, b, a), first_axis(a))[:, 0],
            lambda a, b: a / (a * a + b * b),
            not_both_zero,
            -1,
        ),
        (
            "solve_triangular",
            lambda a, b: F.solve_triangular(matrix(a, b, b, a), first_axis(a), lower=True)[:, 1],
            lambda a, b: -b / (a * a),
            dominant,
            -1,
        ),
        (
            "cholesky",
            lambda a, b: F.cholesky(matrix(a, b / 2, b / 2, a))[:, 1, 0],
            lambda a, b: b / 2 * a**-0.5,
            lambda a, b: a >= abs(b) and a,
            0.5,
        ),
        (
            "slogdet",
            lambda a, b: F.slogdet(matrix(a, -b, b, a)).logabsdet,
            lambda a, b: log(a * a + b * b),
            not_both_zero,
            0,
        ),
        ("eigvalsh", lambda a, b: F.eigvalsh(matrix(a, b, b, -a))[:, 1], length, in_range, 1),
        (
            "eigh",
            lambda a, b: F.eigh(matrix(a, b, b, -a)).eigenvectors[:, 0, 1] ** 2,
            lambda a, b: (1 + a / length(a, b)) / 2,
            in_range,
            0,
        ),
        ("svd", lambda a, b: F.svd(rows(a, b)[:, None]).S[:, 0], length, in_range, 1),
        (
            "polar",
            lambda a, b: F.polar(rows(a, b)[..., None]).U[:, 0, 0],
            lambda a, b: a / length(a, b),
            in_range,
            0,
        ),
        (
            "qr",
            lambda a, b: abs(F.qr(rows(a, b)[..., None]).R[:, 0, 0]),
            length,
            lambda a, b: (
                in_range(a, b) and 2 * abs(a) < math.inf
            ),  # a reflection adds a to the length
            1,
        ),
        ("norm", lambda a, b: F.norm(rows(a, b), axis=1), length, not_both_zero, 1),
        (
            "norm 4",
            lambda a, b: F.norm(rows(a, b), 4, axis=1),
            lambda a, b: (a**4 + b**4) ** 0.25,
            not_both_zero,
            1,
        ),
    ]:
        exceptions = of_degree(degree) | (LAST_FACTOR if name == "eigvalsh" else {})
        yield Formula(name, ours, exact, domain, False, homogeneous=True, exceptions=exceptions)
    yield Formula(
        "det",
        lambda a, b: F.det(matrix(a, -b, b, a)),
        lambda a, b: a * a + b * b,
        limits=False,
        homogeneous=True,
    )
    yield Formula(
        "matrix_power",
        lambda a, b: F.matrix_power(matrix(a, b, b, a), 2)[:, 0, 0],
        lambda a, b: a * a + b * b,
        limits=False,
        homogeneous=True,
    )
