"""The Jacobian, against dense matrices."""

import numpy as np
import pytest
from scipy.sparse.linalg import lsqr, svds

import minichain
from minichain import functions as F
from minichain.curvature import Jacobian, StaleError
from tests.curvature.networks import close, dense_jacobian, network
from tests.curvature.problems import split


@pytest.mark.parametrize("name", ["plain", "groups", "words", "tied", "bare"])
@pytest.mark.parametrize("budget", [0, 2**30])
def test_jacobian(name, budget):
    net = network(name)
    expected = dense_jacobian(net.model(net.x), net.params)
    J = Jacobian(net.model, net.params, split(net.x, net.t), memory_budget=budget)
    u, V = np.random.randn(J.shape[0]), np.random.randn(J.shape[1], 2)
    assert J.shape == expected.shape
    close(J.dense(), expected)
    close(J @ V, expected @ V)
    close(J.T @ u, u @ expected)
    close(u @ J, u @ expected)
    close((J.T @ J) @ V[:, :1], expected.T @ expected @ V[:, :1])


def test_jacobian_of_several_outputs_and_other_batches():
    w, x = minichain.Variable(np.array([1.0, 2.0])), np.array([[1.0, 2.0], [3.0, 4.0]])
    J = Jacobian(lambda x: (x @ w, F.sum(w**2), minichain.Variable(x[0, :1])), w, [x, x[:1]])
    close(J.dense(), [[1, 2], [3, 4], [2, 4], [0, 0], [1, 2], [2, 4], [0, 0]])
    close(Jacobian(lambda a, b: a @ w * b, w, [{"a": x, "b": 2}]).dense(), 2 * x)
    close(lsqr(Jacobian(lambda: x @ w, w), x @ [5, 6])[0], [5, 6], 1e-6)


def test_jacobian_belongs_to_one_point_and_checks_its_vectors():
    w = minichain.Variable(np.array([1.0, 2.0]))
    J = Jacobian(lambda: F.concat([w**2, w[:1]], 0), [w])
    with pytest.raises(ValueError, match=r"shape \(3,\) or \(3, k\), one entry for each output"):
        J.rmatvec(np.ones(2))
    with pytest.raises(ValueError, match="max_size"):
        J.dense(max_size=2)
    w.array = w.array + 1
    with pytest.raises(StaleError):
        J @ np.ones(2)
    J.refresh()
    close(J @ np.ones(2), [4, 6, 1])
    with pytest.raises(ValueError, match="model_fn"):
        Jacobian(lambda: w * np.nan, [w])
    with pytest.raises(ValueError, match="model_fn"):
        Jacobian(lambda: minichain.Variable(w.array), [w])


def test_jacobian_in_scipys_arithmetic_and_solvers():
    w, x = minichain.Variable(np.ones(3)), np.random.randn(5, 3)
    J, U = Jacobian(lambda: x @ w, w), np.random.randn(5, 2)
    close(J.T @ U, x.T @ U)
    close(J.H @ U[:, 0], x.T @ U[:, 0])
    close(U.T @ J, U.T @ x)
    close((J @ J.T) @ U, x @ x.T @ U)
    close((2 * J - J) @ np.eye(3), x)
    close(np.sort(svds(J, 2, v0=np.ones(3))[1]), np.linalg.svd(x)[1][1::-1])
    close(J.T @ np.eye(5), x.T)
    close(J.matvec(np.ones((3, 1))), x.sum(1, keepdims=True))
