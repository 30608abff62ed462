"""Linear algebra, through F and through np.linalg."""

import numpy as np

from minichain.functions.operands import floats
from tests.functions.case import Case, Input, exactly, real


def regular(*shape):
    return Input(shape, lambda a: a / 2 + 3 * np.eye(*shape[-2:]))


def symmetric(*shape):
    """Positive definite, with eigenvalues far apart. Halves of halves are exact in float16."""
    steps = np.diag(1.0 + 2 * np.arange(shape[-1]))
    return Input(shape, lambda a: np.round((a + a.swapaxes(-1, -2)) * 8) / 64 + steps)


def spread(*shape):
    """Singular values far apart, and far from 0."""
    steps = np.eye(*shape[-2:]) * (1.0 + 2 * np.arange(shape[-1]))
    return Input(shape, lambda a: np.round(a * 16) / 64 + steps)


def linalg(name, *args, **kwargs):
    return lambda T, *xs: getattr(T.linalg, name)(*xs, *args, **kwargs)


def squared(results):
    """Vectors have no sign of their own."""
    return tuple(y * y for y in results)


def cases():
    for a, b in ((3, 3), (3,)), ((2, 2, 2), (2, 1)), ((2, 2), (3, 2, 1)), ((0, 2, 2), (2, 3)):
        yield Case("solve", regular(*a), real(*b), torch=linalg("solve"))
    a, b = regular(3, 3), real(3, 2)
    yield Case("solve_triangular", a, b, torch=linalg("solve_triangular", upper=True))
    yield Case(
        "solve_triangular",
        regular(2, 2, 2),
        real(2, 1),
        lower=True,
        torch=linalg("solve_triangular", upper=False),
    )
    yield Case(
        "solve_triangular",
        a,
        b,
        trans="T",
        unit_diagonal=True,
        torch=lambda T, a, b: T.linalg.solve_triangular(a.T, b, upper=False, unitriangular=True),
    )
    for n in -2, 0, 5:
        yield Case(
            "matrix_power",
            Input((2, 2, 2), lambda a: a / 4 + np.eye(2)),
            n,
            torch=linalg("matrix_power"),
        )
    for a in symmetric(3, 3), symmetric(2, 2, 2), symmetric(0, 2, 2):
        yield Case("cholesky", a, torch=linalg("cholesky"))
        yield Case("eigvalsh", a, torch=linalg("eigvalsh"))
        yield Case(
            "eigh",
            a,
            call=lambda F, a: squared(F.eigh(a)),
            torch=lambda T, a: squared(T.linalg.eigh(a)),
        )
    yield Case("cholesky", symmetric(2, 2), upper=True, torch=linalg("cholesky", upper=True))
    yield Case("eigvalsh", spread(2, 2), "U")
    for a in real(1, 1), real(2, 3, 3), real(4, 4), real(0, 0):
        yield Case("det", a, torch=linalg("det") if all(a.shape) else None)
    yield Case("det", Input((9, 9), lambda a: a / 8 + np.eye(9)), torch=linalg("det"))
    yield Case("det", exactly(np.arange(16).reshape(4, 4) / 8), note="singular")
    for a in regular(3, 3), regular(2, 2, 2):
        yield Case("slogdet", a, torch=linalg("slogdet"))
    for a in spread(3, 2), spread(2, 2, 3), spread(2, 2):
        yield Case("qr", a, torch=linalg("qr"))
        yield Case(
            "svd",
            a,
            call=lambda F, a: squared(F.svd(a, full_matrices=False)),
            torch=lambda T, a: squared(T.linalg.svd(a, full_matrices=False)),
        )
    for a in spread(3, 2), spread(2, 2, 3), spread(0, 2, 2), exactly([[0.5, -1], [1, 0.5]]):
        yield Case("polar", a)
    yield Case("polar", exactly(np.eye(3, 2)), "left", note="tied")
    yield Case(
        "np.linalg.pinv",
        exactly([[2, 0, 0.25], [0, 2, 0], [0, 0, 0.5], [0.25, 0, 0]]),
        call=lambda F, a: np.linalg.pinv(*floats(a), 0.5),
        note="truncated",
    )
    yield Case("qr", spread(4, 2), "complete")
    yield Case("svd", spread(2, 4), call=lambda F, a: squared(F.svd(a)), note="full")
    yield Case("svd", spread(3, 2), compute_uv=False, torch=linalg("svdvals"))
    for x in real(2, 3), real(0):
        yield Case("norm", x, torch=linalg("norm"))
    for p in None, 1, 3, -1.5, np.inf:
        yield Case("norm", real(2, 3), p, 1, torch=linalg("norm"))
    for p in "nuc", 2, -1:
        yield Case("norm", spread(2, 3), p, (1, 0), True, torch=linalg("norm"))
    for name, arguments in {
        "pinv": [spread(2, 3)],
        "lstsq": [spread(3, 2), real(3)],
        "cond": [spread(2, 2)],
    }.items():
        yield Case(f"np.linalg.{name}", *arguments, call=through_numpy(name))


def through_numpy(name):
    def call(F, *arguments):
        results = getattr(np.linalg, name)(*floats(*arguments))
        return results[:2] if name == "lstsq" else results

    return call
