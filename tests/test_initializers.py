import numpy as np
import pytest

import minichain
from minichain import Parameter, initializers
from minichain import links as L

SHAPE = (100, 50, 2, 3)  # fan_in 300, fan_out 600


def draw(initializer, shape=SHAPE):
    return Parameter(initializer, shape).array


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [
        (initializers.Normal(), 0.05**2),
        (initializers.Uniform(), 0.05**2 / 3),
        (initializers.LeCunNormal(2), 4 / 300),
        (initializers.LeCunUniform(), 1 / 300),
        (initializers.GlorotNormal(), 2 / 900),
        (initializers.GlorotUniform(), 2 / 900),
        (initializers.HeNormal(), 2 / 300),
        (initializers.HeNormal(fan_option="fan_out"), 2 / 600),
        (initializers.HeUniform(), 2 / 300),
    ],
)
def test_mean_square(initializer, variance):
    assert np.mean(draw(initializer) ** 2) == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 2), ()])
def test_orthogonal(shape):
    matrix = draw(initializers.Orthogonal(2), shape).reshape(shape[0] if shape else 1, -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-6)


def test_constants_and_dtype():
    np.testing.assert_array_equal(draw(initializers.Identity(3), (2, 2)), [[3, 0], [0, 3]])
    assert draw(initializers.One(np.float16), 2).dtype == np.float16
    assert np.isnan(draw(initializers.NaN(), 2)).all()
    assert initializers.generate_array(initializers.Zero(), 2, np, np.float64).dtype == np.float64


def test_rng_leaves_the_global_state_alone():
    expected = np.random.RandomState(0).rand()
    first, second = (draw(initializers.HeNormal(rng=np.random.default_rng(1))) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert np.random.rand() == expected


def test_initial_weights_are_copied():
    given = np.ones((2, 2), np.float32)
    assert not np.shares_memory(L.Linear(2, 2, initialW=given).W.array, given)


@pytest.mark.parametrize(
    ("initializer", "shape", "message"),
    [
        (initializers.Identity(), (2, 3), "square"),
        (initializers.HeNormal(), (3,), "two axes"),
        (initializers.Orthogonal(mode="projection"), (3, 2), "projection"),
        (initializers.Constant(np.ones((3, 2))), (2, 3), r"\(3, 2\).*\(2, 3\)"),
    ],
)
def test_unfit_shapes(initializer, shape, message):
    with pytest.raises(ValueError, match=message):
        draw(initializer, shape)


def test_an_argument_of_a_compiled_function_can_be_an_initial_value():
    compiled = minichain.jit(lambda w: minichain.links.Linear(2, 2, initialW=w)(w))
    with pytest.warns(RuntimeWarning, match="reads the value"):
        for scale in 1, 2, 3:
            w = scale * np.eye(2, dtype=np.float32)
            np.testing.assert_array_equal(compiled(w).array, w @ w)
