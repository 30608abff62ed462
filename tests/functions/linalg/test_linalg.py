"""Linear algebra: NumPy's values, singular matrices, ties and bad input."""

import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

import minichain
import minichain.functions as F
from minichain import InvalidType, Variable, hessian, hvp, jit, jvp, taylor, vjp, vmap

pytestmark = pytest.mark.usefixtures("replays_at_once")

rng = np.random.default_rng(0)
SQUARE, TALL, WIDE = (rng.normal(size=(2, *shape)) for shape in [(4, 4), (5, 3), (3, 5)])
POSITIVE = SQUARE @ SQUARE.swapaxes(1, 2) + np.eye(4)
ORDERS = [None, 1, -1, 2, -2, np.inf, -np.inf]


def rotated(values, seed=0):
    q = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(values),) * 2))[0]
    return q * values @ q.T


def close(found, expected, tolerance=1e-12):
    found = found.array if isinstance(found, Variable) else found
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


CALLS = [
    ("solve", SQUARE, SQUARE[0, 0], {}),
    ("solve", SQUARE[0], TALL[:, :4], {}),
    *[(name, SQUARE, {}) for name in ("det", "slogdet", "inv", "cond", "matrix_rank")],
    *[(name, POSITIVE, {}) for name in ("cholesky", "eigh", "eigvalsh")],
    ("cholesky", POSITIVE, {"upper": True}),
    *[("eigh", SQUARE, {"UPLO": side}) for side in "LU"],
    *[("matrix_power", SQUARE, {"n": n}) for n in (-3, 0, 1, 6)],
    *[("qr", a, {"mode": m}) for a in (TALL, WIDE) for m in ("reduced", "complete", "r")],
    ("qr", np.eye(4, 2), {"mode": "complete"}),
    *[("svd", a, {"full_matrices": False}) for a in (TALL, WIDE)],
    *[(name, a, {}) for a in (TALL, WIDE) for name in ("pinv", "svdvals", "matrix_transpose")],
    ("lstsq", TALL[0], TALL[1], {}),
    ("lstsq", WIDE[0], WIDE[1, :, 0], {}),
    ("norm", TALL, {}),
    *[("norm", TALL[0, 0], {"ord": p}) for p in (*ORDERS, 0, 3, 0.5)],
    *[("norm", TALL[0], {"ord": p}) for p in (*ORDERS, "fro", "nuc")],
    *[("norm", TALL, {"ord": p, "axis": (2, 0), "keepdims": True}) for p in ORDERS],
    ("vector_norm", TALL, {"axis": (0, 2), "ord": 4}),
    ("matrix_norm", TALL, {"ord": "nuc"}),
    ("cond", SQUARE, {"p": "fro"}),
    *[(name, TALL, {"offset": 1}) for name in ("trace", "diagonal")],
    *[(name, TALL[0, 0], TALL[1, 0], {}) for name in ("cross", "outer", "vecdot")],
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: f"{call[0]}{call[-1]}")
def test_values_are_numpys(call):
    name, *arrays, options = call
    function = getattr(np.linalg, name)
    found, expected = function(*map(Variable, arrays), **options), function(*arrays, **options)
    assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
    if not isinstance(expected, tuple):
        found, expected = [found], [expected]
    for y, z in zip(found, expected, strict=True):
        close(y, z, 1e-10)


@pytest.mark.parametrize("a", [TALL, WIDE, np.eye(4, 2), np.ones((5, 3)), np.zeros((2, 4))])
def test_a_full_svd_has_orthogonal_factors(a):
    u, s, vt = (y.array for y in np.linalg.svd(Variable(a)))
    k = s.shape[-1]
    close(u[..., :k] * s[..., None, :] @ vt[..., :k, :], a)
    for q in u, vt:
        close(q @ q.swapaxes(-1, -2) - np.eye(q.shape[-1]), 0 * q)


@pytest.mark.parametrize("options", [{}, {"lower": True, "trans": 1}, {"unit_diagonal": True}])
def test_a_triangular_solve_is_scipys(options):
    expected = [scipy.linalg.solve_triangular(a, TALL[0, :4], **options) for a in SQUARE]
    close(F.solve_triangular(SQUARE, TALL[0, :4], **options), expected, 1e-10)
    close(F.solve_triangular(SQUARE[0], TALL[0, :4], **options), expected[0], 1e-10)


def test_choleskys_gradient_is_symmetric():
    def f(a):
        return 2 * F.sum(F.log(F.diagonal(F.cholesky(a))))

    close(vjp(f, np.array([[2.0, 1], [1, 2]])), np.array([[2, -1], [-1, 2]]) / 3)


def test_det_at_the_zero_matrix():
    close(vjp(F.det, np.zeros((2, 2))), np.zeros((2, 2)))
    close(hessian(F.det, np.zeros((2, 2))).reshape(4, 4), np.fliplr(np.diag([1, -1, -1, 1])))


def exact_derivatives(a, v, order):
    """Of det(a + t v) at 0, in fractions: elimination at n + 1 points, then Newton's formula."""

    def det(t):
        rows, result = np.vectorize(Fraction)(a) + t * np.vectorize(Fraction)(v), 1
        for i in range(len(a)):
            pivot = i + np.argmax(rows[i:, i] != 0)
            rows[[i, pivot]] = rows[[pivot, i]]
            if not (result := result * rows[i, i] * (1 if pivot == i else -1)):
                return 0
            rows[i + 1 :] -= np.outer(rows[i + 1 :, i] / rows[i, i], rows[i])
        return result

    values = np.array([det(t) for t in range(len(a) + 1)], object)
    terms, basis = np.zeros(len(a) + order + 2, object), np.array([1], object)
    for k in range(len(a) + 1):
        terms[: k + 1] += basis * Fraction(np.diff(values, k)[0], math.factorial(k))
        basis = np.append(0, basis) - k * np.append(basis, 0)
    return np.array([float(terms[k] * math.factorial(k)) for k in range(order + 1)])


@pytest.mark.parametrize(
    ("n", "rank"), [(3, 1), (5, 4), (5, 2), (8, 0), (10, 10), (10, 9), (11, 3), (10, 0), (12, 3)]
)
def test_det_is_right_at_every_rank(n, rank):
    rng = np.random.default_rng(n + rank)
    left, right, v = (rng.integers(-2, 3, shape) * 1.0 for shape in [(n, rank), (rank, n), (n, n)])
    expected = exact_derivatives(left @ right, v, 9)
    found = np.array([y.item() for y in taylor(F.det, left @ right, v, 9)])
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12 * max(abs(expected).max(), 1))
    assert np.count_nonzero(expected) or n - rank > 9


@pytest.mark.parametrize("n", [5, 12])
def test_det_keeps_its_digits_near_a_singular_matrix(n):
    a, v = np.diag(0.01 ** np.arange(n)[::-1].clip(0, 6)), np.cos(np.arange(n * n) ** 2.0)
    found = [y.item() for y in taylor(F.det, a, v.reshape(n, n), 4)]
    np.testing.assert_allclose(found, exact_derivatives(a, v.reshape(n, n), 4), rtol=1e-12)


@pytest.mark.parametrize("n", [4, 10])
@pytest.mark.parametrize("scales", [(1e-8, 1e8), (1, 1e17), (1e-17, 1)])
def test_det_is_right_for_rows_and_columns_in_other_units(n, scales):
    b, units = np.eye(n) + 0.5, np.array([scales[0], *[1] * (n - 2), scales[1]])
    cofactors = np.linalg.det(b) * np.linalg.inv(b) * units.prod() / units
    v = np.cos(np.arange(n * n) ** 2.0).reshape(n, n)
    for a, expected in (b * units, cofactors), ((b * units).T, cofactors.T):
        np.testing.assert_allclose(vjp(F.det, a).array, expected, rtol=1e-12)
        found = [y.item() for y in taylor(F.det, a, v, 3)]
        np.testing.assert_allclose(found, exact_derivatives(a, v, 3), rtol=1e-11)


def test_det_refuses_the_orders_that_it_cannot_give():
    with pytest.raises(LinAlgError, match="more than 8 singular values of 0.*beyond order 9"):
        taylor(F.det, np.zeros((10, 10)), np.eye(10), 10)


def test_a_compiled_det_may_meet_a_singular_matrix_later():
    gradient = jit(lambda a: vjp(F.det, a))
    gradient(rotated(np.arange(1.0, 11)))
    close(gradient(np.diag(np.arange(10.0))), np.diag([math.factorial(9)] + [0] * 9), 1e-9)
    assert gradient.fallback_reason is None


TIED = [np.diag([2.0, 2, 5]), rotated([2, 2, 5]), rotated([1, 1, 1]), rotated([0, 0, 3])]
VALUES = [F.eigvalsh, lambda a: F.svd(a).S]


@pytest.mark.parametrize("a", [*TIED, np.zeros((3, 3))])
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_sum_of_squares_has_a_gradient_at_ties_and_its_hessian_is_refused(a, values, dtype):
    def f(a):
        return F.sum(values(a) ** 2)

    close(vjp(f, a.astype(dtype)), 2 * a, 100 * np.finfo(dtype).eps)
    # This direction leaves the diagonal alone, so that no first-order rate gives the tie away.
    for derivative in hvp, jvp:
        with pytest.raises(LinAlgError, match="tie"):
            derivative(f, a.astype(dtype), 1 - np.eye(3))


@pytest.mark.parametrize("values", VALUES)
def test_a_penalty_on_tied_values_at_its_minimum(values):
    def f(a):
        return F.sum((values(a) - 1) ** 2)

    close(vjp(f, rotated([1, 1, 1])), np.zeros((3, 3)))
    with pytest.raises(LinAlgError, match="tie"):
        hessian(f, np.eye(3))


@pytest.mark.parametrize("a", TIED[:2] + TIED[3:])
def test_a_simple_eigenvalue_is_not_troubled_by_the_others_ties(a):
    minichain.check_grad(lambda a: F.eigvalsh(a)[2], a, order=2)
    minichain.check_grad(lambda a: F.svd(a).S[0], a, order=2)
    minichain.check_grad(lambda a: F.eigh(a).eigenvectors[:, 2] ** 2, a, order=1)


def rebuilt(a):
    u, s, vt = F.svd(a)
    return F.sum((u * s @ vt) ** 2)


@pytest.mark.parametrize("a", TIED[:2])
@pytest.mark.parametrize("wrap", [lambda f: f, jit, lambda f: lambda a: vmap(f)(a[None])])
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: F.eigvalsh(a)[0], "Eigenvalues 0 and 1 tie at 2.*treats them alike"),
        (lambda a: F.eigh(a)[1][0, 0], "Eigenvalues 0 and 1 tie at 2.*vectors"),
        (lambda a: F.norm(a, -2), "Singular values 1 and 2 tie at 2"),
        (rebuilt, "Singular values 1 and 2 tie at 2.*vectors"),
    ],
)
def test_what_is_not_smooth_at_a_tie_is_refused(a, wrap, f, message):
    gradient = wrap(lambda a: vjp(f, a))
    gradient(rotated([1, 2, 3]))
    with pytest.raises(LinAlgError, match=message):
        gradient(a)


def through_eigh(f, a):
    w, v = F.eigh(a)
    return v * f(w) @ v.T


def through_svd(a):
    u, s, vt = F.svd(a, full_matrices=False)
    return u * s @ vt


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: through_eigh(F.log, a)[0, 1], np.eye(2)),
        (lambda a: through_eigh(F.expm1, a)[0, 1], np.zeros((3, 3))),
        (lambda a: through_svd(a)[1, 2] - through_svd(a)[2, 1], np.diag([1.0, 0, 0])),
        (lambda a: through_svd(a)[2, 1], np.eye(3, 2) * [1, 0]),
        (lambda a: F.eigvalsh(a) @ np.array([1, 0, 1e4]), np.diag(np.float32([2, 2, 5]))),
    ],
)
def test_a_gradient_that_happens_to_be_zero_or_small_does_not_hide_a_tie(f, a):
    with pytest.raises(LinAlgError, match="tie"):
        vjp(f, a)


@pytest.mark.parametrize("a", [*TIED, np.zeros((3, 3)), np.diag([1e-20, 2e-20, 1])])
def test_the_factors_at_a_tie_give_the_matrix_back(a):
    for rebuilt in through_eigh(F.identity, a), through_svd(a):
        np.testing.assert_allclose(rebuilt.array, a, 1e-13, 1e-14 * (a[0, 0] > 1e-9))


def test_many_ties_cost_the_factors_no_accuracy():
    for n in range(2, 40):
        a = np.diag(np.arange(n) // 2 * 1.0)
        close(through_eigh(F.identity, a), a, 1e-13)
        close(through_svd(a), a, 1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [3, 6, 20])
def test_cholesky_and_pinv_tell_singular_from_regular(n, dtype):
    rng, eps = np.random.default_rng(n), np.finfo(dtype).eps
    for seed in range(100):
        thin = rng.integers(-5, 6, (2, n, n - 1)).astype(dtype)
        with pytest.raises(LinAlgError, match="positive definite"):
            F.cholesky(thin[0] @ thin[0].T)
        singular = thin[0] @ thin[1].T
        expected = np.linalg.pinv(singular.astype(float), 1e-13)
        close(np.linalg.pinv(Variable(singular)), expected, 1e5 * eps)
        regular = rotated(np.geomspace(1, 100 * eps, n), seed).astype(dtype)
        assert np.isfinite(
            [F.cholesky(regular).array, np.linalg.pinv(Variable(regular)).array]
        ).all()


def test_the_nuclear_norm_has_a_kink_where_the_rank_drops():
    close(vjp(lambda a: F.norm(a, "nuc"), np.eye(3)), np.eye(3))
    with pytest.raises(LinAlgError, match="Singular value 1 is 0"):
        vjp(lambda a: F.norm(a, "nuc"), np.ones((3, 2)))


@pytest.mark.parametrize("length", [F.norm, np.std, lambda x: np.hypot(x[0], x[1])])
def test_a_length_of_zero_has_slope_zero_and_no_made_up_hessian(length):
    close(vjp(length, np.zeros(2)), np.zeros(2))
    with warnings.catch_warnings(action="ignore"):
        assert not np.isfinite(hvp(lambda x: length(x) ** 2, np.zeros(2), [1.0, -1]).array).any()


def test_distances_between_all_pairs():
    # A point's distance from itself stays 0, so it does no harm.
    minichain.check_grad(lambda x: F.exp(-F.norm(x[:, None] - x, axis=2)), TALL[0], order=3)
    minichain.check_grad(lambda x: np.hypot(*(x[:, None] - x).T), TALL[0, :, :2], order=3)

    def total(x):
        return F.sum(F.norm(x[:, None] - x, axis=2))

    def without_the_diagonal(x):
        return sum(F.norm(x[i] - x[j]) for i in range(5) for j in range(5) if i != j)

    close(*([y.item() for y in taylor(f, *TALL, 4)] for f in (total, without_the_diagonal)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [2, 3, 10, 60])
def test_solve_tells_singular_from_badly_scaled(n, dtype):
    rng, eps = np.random.default_rng(n), np.finfo(dtype).eps
    for seed in range(20):
        thin = rng.integers(-9, 10, (2, n, n - 1)).astype(dtype)
        with pytest.raises(LinAlgError, match="singular"):
            F.solve(thin[0] @ thin[1].T, np.ones(n, dtype))
        a = rotated(np.geomspace(1, 300 * eps, n), seed)
        for scaled in a * 10.0 ** rng.integers(-9, 9, (n, 1)), a * 10.0 ** rng.integers(-9, 9, n):
            assert np.isfinite(F.solve(scaled.astype(dtype), np.ones(n, dtype)).array).all()


COUNTING, ONES = np.arange(1.0, 10).reshape(3, 3), np.ones((2, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.solve(COUNTING / 10, np.ones(3)), LinAlgError, "singular to float64"),
        (lambda: F.solve([np.eye(2), ONES], ONES), LinAlgError, "matrix 1 of the stack"),
        (lambda: F.inv(COUNTING / 10), LinAlgError, "Singular matrix"),
        (lambda: F.matrix_power(COUNTING, -1), LinAlgError, "singular"),
        (lambda: F.solve_triangular(1 - np.eye(2), ONES), LinAlgError, "0 on its diagonal"),
        (lambda: F.cholesky(2 - np.eye(2)), LinAlgError, "positive definite.*from -1 to 3"),
        (lambda: F.cholesky(ONES / 3), LinAlgError, "positive definite"),
        (lambda: vjp(lambda a: F.slogdet(a)[1], ONES), LinAlgError, "slogdet.*singular"),
        (lambda: vjp(lambda a: F.qr(a).R[0, 0], ONES), LinAlgError, "qr.*singular"),
        (
            lambda: np.linalg.pinv(Variable(ONES + np.diag([0, 4e-16])), 0),
            LinAlgError,
            "needs a larger rcond",
        ),
        (lambda: np.linalg.pinv(Variable(ONES), 0.1, rtol=0.1), ValueError, "not both"),
        (lambda: np.linalg.pinv(Variable(ONES * np.nan)), LinAlgError, "pinv got a NaN"),
        (lambda: vjp(lambda a: F.polar(a).U[0, 0], ONES), LinAlgError, "polar.*singular"),
        (lambda: F.polar(ONES, "up"), ValueError, "side must be"),
        (lambda: np.linalg.multi_dot([Variable(SQUARE), SQUARE]), InvalidType, "needs matrices"),
        (lambda: F.svd(ONES * np.inf), LinAlgError, "svd got a NaN or an infinity"),
        (lambda: F.eigh(ONES * np.nan), LinAlgError, "eigh got a NaN"),
        (lambda: F.eigh(ONES * 1e308), LinAlgError, "eigh overflows float64"),
        (lambda: F.qr(np.full((4, 1), 1e308)), LinAlgError, "qr overflows float64"),
        (lambda: F.det(np.ones((2, 3))), InvalidType, r"det needs a square.*\(2, 3\)"),
        (lambda: F.qr(np.ones(3)), InvalidType, "qr needs a matrix"),
        (lambda: F.solve(SQUARE, np.ones((2, 4))), InvalidType, r"pass b\[..., None\]"),
        (lambda: F.solve(SQUARE, np.ones((3, 4, 1))), InvalidType, "Solve got.*broadcast"),
        (lambda: F.norm(SQUARE, 2), InvalidType, "one axis or two"),
        (lambda: F.norm(ONES, 3), ValueError, "a matrix norm is"),
        (lambda: F.norm(ONES[0], "fro"), ValueError, "must be a number"),
        (lambda: F.matrix_power(ONES, 0.5), TypeError, "whole number"),
        (lambda: F.qr(ONES, "raw"), ValueError, "mode must be"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


# Symmetric matrices

LOPSIDED = [
    [[2, 1.01], [1, 3]],
    [[2, 1 + 1e-6], [1, 3]],
    [[2.0, 0], [1, 3]],
    [[2.0, 1], [0, 3]],
    [[2e-30, 0], [1e-30, 3e-30]],
    [[1e10, 0, 0], [0, 1, 0], [0, 0.8, 1]],
]


@pytest.mark.parametrize("a", LOPSIDED)
@pytest.mark.parametrize("name", ["cholesky", "eigh", "eigvalsh"])
def test_a_matrix_that_is_not_symmetric_is_refused_and_the_advice_works(name, a):
    function, a = getattr(np.linalg, name), Variable(np.array(a))
    compiled = jit(lambda a: function(a))
    compiled(Variable(np.eye(len(a))))
    for call in function, compiled, lambda a: vmap(function)(a[None]):
        with pytest.raises(LinAlgError, match="not symmetric"):
            call(a)
    lower = np.tril(a) + np.tril(a, -1).mT
    found = function(lower) if name == "cholesky" else function(a, UPLO="L")
    for y, z in zip(found, function(a.array), strict=True):
        np.testing.assert_allclose(y.array, z, 1e-13)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_triangles_may_differ_by_rounding(dtype):
    q = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 30)))[0].astype(dtype)
    values = np.linspace(1, 9, 30, dtype=dtype)
    a = q * values @ q.T
    assert (a != a.T).any()
    close(F.eigvalsh(a), values, 30 * np.finfo(dtype).eps)


def test_finite_differences_may_leave_the_symmetric_matrices():
    minichain.gradient_check.check_backward(F.cholesky, POSITIVE, SQUARE)
    with pytest.raises(LinAlgError, match="not symmetric"):
        minichain.check_grad(F.cholesky, POSITIVE + np.tri(4))


# Least squares at any rank

GROUPS, Y = np.array([[1.0, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 1]]), np.array([1.0, 2, 4, 8])


def of_rank(rank, m, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(-4, 5, (m, rank)) * 1.0 @ rng.integers(-4, 5, (rank, n))


@pytest.mark.parametrize(
    "a",
    [
        *(of_rank(rank, m, n) for m, n in [(6, 4), (4, 4), (3, 5)] for rank in range(4)),
        *(GROUPS * scale for scale in (1, 1e-200, 1e200)),
        GROUPS.astype(np.float32),
        np.diag([1e-20, 1]),
        np.diag([1, 1e-9, 0]),
        np.zeros((0, 2)),
        np.zeros((2, 0)),
    ],
)
@pytest.mark.parametrize("rcond", [None, 0.3])
def test_pinv_and_lstsq_are_numpys_at_any_rank(a, rcond):
    def same(found, expected):
        found, tolerance = getattr(found, "array", found), 500 * np.finfo(a.dtype).eps
        size = abs(expected).max(initial=0)
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected, 0, tolerance * size)

    same(np.linalg.pinv(Variable(a), rcond), np.linalg.pinv(a, rcond))
    assert np.linalg.pinv(Variable(a), rcond).dtype == a.dtype
    for shape in (len(a),), (len(a), 2):
        b = np.random.default_rng(1).normal(size=shape).astype(a.dtype)
        results = np.linalg.lstsq(Variable(a), b, rcond), np.linalg.lstsq(a, b, rcond)
        for found, expected in zip(*results, strict=True):
            same(found, expected)


def test_each_matrix_of_a_stack_has_its_own_rank():
    stack = np.stack([of_rank(rank, 4, 3) for rank in (3, 0, 2, 1)])
    compiled = jit(lambda a: np.linalg.pinv(a))
    for found in np.linalg.pinv(Variable(stack)), vmap(np.linalg.pinv)(stack):
        close(found, np.linalg.pinv(stack))
    for a in stack:
        close(compiled(Variable(a)), np.linalg.pinv(a))
    assert compiled.fallback_reason is None
    close(np.linalg.pinv(Variable(stack), rtol=None), np.linalg.pinv(stack, rtol=None))


def test_the_shape_of_lstsqs_residuals_follows_the_rank_under_transforms():
    stack, compiled = np.stack([of_rank(3, 4, 3), GROUPS]), jit(lambda a: np.linalg.lstsq(a, Y)[:2])
    calls = stack[0], *stack, *stack
    with pytest.warns(RuntimeWarning, match="eagerly.*lstsq's residuals"):
        results = [compiled(Variable(a)) for a in calls]
    for a, result in zip(calls, results, strict=True):
        for found, expected in zip(result, np.linalg.lstsq(a, Y)[:2], strict=True):
            close(found, expected)
    with pytest.raises(LinAlgError, match=r"differ in shape.*pinv\(a\) @ b"):
        vmap(lambda a: np.linalg.lstsq(a, Y)[1])(Variable(stack))


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_lstsq_with_dependent_columns_has_derivatives_in_b_alone(wrap):
    solution = wrap(lambda a, y: np.linalg.lstsq(a, y)[0])
    for a in GROUPS, Variable(GROUPS):
        close(minichain.jacobian(lambda y, a=a: solution(a, y), Y), np.linalg.pinv(GROUPS))
    for derivative in vjp, lambda f, a: jvp(f, a, a):
        with pytest.raises(LinAlgError, match="can change its rank"):
            derivative(lambda a: F.sum(solution(a, Variable(Y))), GROUPS)


def test_a_singular_value_at_the_cutoff_has_no_derivative():
    with pytest.raises(LinAlgError, match="can change its rank"):
        vjp(lambda a: F.sum(np.linalg.pinv(a, 0.5)), np.diag([2.0, 1]))


def test_pinv_has_derivatives_where_the_rank_stays():
    def through_pinv(u):
        return np.linalg.pinv(u @ (u[:3] + 1).T, 1e-10)

    def by_formula(u):
        v = u[:3] + 1
        return v @ F.inv(v.T @ v) @ F.solve(u.T @ u, u.T)

    found, expected = (taylor(f, *TALL[..., :2], 5) for f in (through_pinv, by_formula))
    for y, z in zip(found, expected, strict=True):
        close(y / abs(z.array).max(), z.array / abs(z.array).max())


@pytest.mark.parametrize("values", [[2, 2, 0, 0], [3, 3, 0.5, 0.5], [1, 1, 1, 1]])
def test_a_truncated_pinv_is_smooth_at_ties(values):
    minichain.check_grad(lambda a: np.linalg.pinv(a, 0.4), rotated(values), order=3)


# The polar decomposition


@pytest.mark.parametrize("a", [SQUARE, TALL, WIDE])
@pytest.mark.parametrize("side", ["right", "left"])
def test_polar_is_scipys(a, side):
    for i, found in enumerate(F.polar(a, side)):
        close(found, [scipy.linalg.polar(matrix, side)[i] for matrix in a])


def test_the_nearest_rotation_to_a_rotation():
    rotation = np.array([[0.6, -0.8], [0.8, 0.6]])
    close(vjp(lambda a: F.polar(a).U[1, 0], rotation), [[-0.24, -0.18], [0.18, -0.24]])

    def sine(a):
        return (a[1, 0] - a[0, 1]) / np.hypot(a[1, 0] - a[0, 1], a[0, 0] + a[1, 1])

    for a in rotation, rotation * [1, 1e-9] @ rotation:
        found = taylor(lambda a: F.polar(a).U[1, 0], a, SQUARE[0, :2, :2], 6)
        for y, z in zip(found, taylor(sine, a, SQUARE[0, :2, :2], 6), strict=True):
            close(y, z.array)


@pytest.mark.parametrize("derivative", [vjp, lambda f, a: jvp(f, a, a)])
def test_the_refusal_of_u_times_vt_names_polar(derivative):
    with pytest.raises(LinAlgError, match="tie.*F.polar"):
        derivative(lambda a: (F.svd(a).U @ F.svd(a).Vh)[1, 0], np.eye(2))
