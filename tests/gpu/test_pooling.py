"""Max pooling's kernels against the CPU's loops."""

import numpy as np
import pytest

import minichain.functions as F
from minichain import Variable, grad
from tests.functions.orders import derivatives
from tests.gpu import strict_cupy
from tests.transforms.jit.test_jit_sweep import on_cpu

WINDOWS = [
    (2, 2, 0, True),
    (3, 2, 1, True),
    ((3, 2), (1, 3), (2, 0), False),
    ((1, 4), (2, 1), (0, 3), False),
    (2, 3, 0, False),
    ((7, 6), 1, 0, True),
]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ties_infinities_and_nan_win_as_on_the_cpu(gpu, window, dtype):
    values, chances = [-np.inf, -1, 0, 2, np.inf, np.nan], [0.5, 0.15, 0.15, 0.1, 0.05, 0.05]
    x = np.random.choice(values, (3, 2, 7, 6), p=chances).astype(dtype)

    def results(x, convert):
        indices = F.max_pooling_2d(x, *window, return_indices=True)[1]
        return [[indices], *derivatives(lambda x: F.max_pooling_2d(x, *window), [x], 3, convert)]

    expected = sum(results(x, np.asarray), [])
    for given in gpu.asarray(x), gpu.asarray(x.T.copy()).T:
        for a, b in zip(sum(on_cpu(results(given, gpu.asarray)), []), expected, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_each_pass_is_one_launch(strict, window):
    x = Variable(strict.ones((3, 2, 7, 6)))
    gy = Variable(strict.ones(F.max_pooling_2d(np.ones(x.shape), *window).shape))
    before, y = strict_cupy.state.launches, F.max_pooling_2d(x, *window)
    (gx,) = y.creator.backward((0,), (gy, None))
    assert strict_cupy.state.launches == before + 2
    grad([gx], [gy], [x])
    assert strict.launched == ["find_winners", "scatter_to_winners", "gather_winners"]
