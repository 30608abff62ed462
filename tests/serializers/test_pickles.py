"""Models that a release pickled go on training as they would have in that release."""

import io
import pickle

import numpy as np
import pytest

from minichain.serializers import load_npz, save_npz
from tests.serializers.pickled import step
from tests.serializers.pickled_transforms import X, run
from tests.serializers.sample import FIXTURES


@pytest.mark.parametrize("commit", ["1bc376088b", "12134dd"])
def test_a_pickled_model_and_its_optimizer_go_on(commit):
    with open(FIXTURES / f"{commit}.pickle", "rb") as file:
        (model, optimizer), expected = pickle.load(file), pickle.load(file)
    assert optimizer.target is model and optimizer.t == 1
    assert all(param.grad.shape == param.shape for param in model.body.params())
    for obj in model, optimizer:
        save_npz(file := io.BytesIO(), obj)
        load_npz(file, obj)
    np.testing.assert_allclose([step(model, optimizer) for _ in expected], expected, atol=1e-5)

    lazy, norm = model.unused[1:3]
    assert norm(lazy(np.eye(3, dtype=np.float32))).shape == (3, 2)
    model.unused.append(lazy.copy("init"))
    assert model.astype(np.float64).unused[-1].W.dtype == np.float64


def test_a_pickled_model_keeps_its_transforms():
    model, expected = pickle.loads((FIXTURES / "12134dd_transforms.pickle").read_bytes())
    for _ in range(3):
        np.testing.assert_allclose(run(model), expected, atol=1e-6)
    assert model.compiled.fallback_reason is None
    np.testing.assert_array_equal(model.last.array, X)
