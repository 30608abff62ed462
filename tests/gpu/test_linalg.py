"""What the table of cases does not reach: implicit functions, ties and singular matrices."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
from tests.functions.orders import derivatives
from tests.functions.test_sweep import assert_same


@pytest.mark.parametrize("method", ["dense", "gmres", "cg"])
def test_implicit_and_cg(method, gpu):
    def f(p):
        root = minichain.implicit(lambda x, p: x * x - p, p.array**0.5, p, method=method)
        return (minichain.cg(lambda v: root * v, p * p),)

    p = np.array([1.0, 2.0, 5.0])
    found = derivatives(f, [gpu.asarray(p)], 3, gpu.asarray)
    found = [[array.get() for array in arrays] for arrays in found]
    assert_same(found, derivatives(lambda p: (p**1.5,), [p], 3), 1e-10)


def test_ties_and_singular_matrices(gpu):
    a = gpu.asarray(np.diag([2.0, 2, 0]))
    for values in F.eigvalsh, lambda a: F.svd(a).S:
        gradient = minichain.vjp(lambda a, values=values: F.sum(values(a) ** 2), a)
        np.testing.assert_allclose(gradient.array.get(), 2 * a.get(), atol=1e-14)
        with pytest.raises(np.linalg.LinAlgError, match="tie"):
            minichain.vjp(lambda a, values=values: values(a)[1], a)
    for function in F.cholesky, lambda a: F.solve(a, a):
        with pytest.raises(np.linalg.LinAlgError):
            function(minichain.Variable(a))
    found = np.linalg.pinv(minichain.Variable(a)).array.get()
    np.testing.assert_allclose(found, np.diag([0.5, 0.5, 0]), atol=1e-14)
