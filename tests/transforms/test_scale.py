"""Time and memory follow the job."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable, derivatives, grad
from minichain.core.observer import Observer


def peak(f):
    """Return the most megabytes that a call takes at once."""
    tracemalloc.start()
    try:
        f()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def energy(x):
    return F.sum(F.exp(-((x[:, None] - x) ** 2)))


def test_the_hessian_at_a_plain_array_keeps_no_graph():
    assert peak(lambda: minichain.hessian(energy, np.linspace(0, 1, 200))) < 50


def test_a_links_jacobian_takes_little_more_than_its_result():
    model = minichain.Sequential(L.Linear(30, 64), F.tanh, L.Linear(64, 3))
    x = np.ones((1000, 30), "f")
    assert peak(lambda: minichain.jacobian(lambda link: link(x), model)) < 3 * 26


@pytest.mark.sweep(6)
@pytest.mark.parametrize(
    "wrap", [lambda f: f, minichain.jit, lambda f: lambda x: minichain.vmap(f)(x[None])]
)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: minichain.hessian(energy, x),
        lambda x: minichain.jacobian(lambda z: F.sin(z[:, None] * z), x),
        lambda x: minichain.hessian(lambda z: energy(z * x), np.arange(3.0)),
        lambda x: minichain.jacobian(lambda z: F.sqrt(z * F.relu(x)), np.ones(3)),
    ],
)
def test_a_jacobian_in_chunks_can_be_differentiated(f, wrap, monkeypatch):
    def derivatives_of(f):
        x = Variable(np.array([0.3, -0.5, 0.9]))
        found = [F.sum(F.sin(f(x)))]
        for _ in range(2):
            found.append(F.sum(grad(found[-1:], [x], enable_double_backprop=True)[0] ** 2))
        return F.stack(found).array

    expected, f = derivatives_of(f), wrap(f)
    monkeypatch.setattr(derivatives, "_CHUNK_ELEMENTS", 1)
    for _ in range(3):
        assert_allclose(derivatives_of(f), expected, 1e-12)


def test_a_long_program_with_forget_runs_in_the_memory_of_eager_mode():
    def step(y):
        for _ in range(12):
            y = y + 0.01 * F.sin(y)
        return y

    def slope(y):
        h = y
        for _ in range(30):
            h = F.forget(step, h)
        return grad([h], [y])[0]

    y = Variable(np.ones(2000))
    compiled, again = minichain.jit(slope), minichain.jit(slope)
    # Python's table of interned strings may grow by megabytes during one recording, but not both.
    recording = min(peak(lambda: compiled(y)), peak(lambda: again(y)))
    assert recording < 12  # which is the recording's Python objects
    compiled(y), compiled(y)  # the second recording, and the call that makes it a function
    assert peak(lambda: compiled(y)) <= peak(lambda: slope(y))
    assert_allclose(compiled(y).array, slope(y).array, 1e-14)


class Volume(Observer):
    """Counts the elements that operations make."""

    elements = 0

    def after_forward(self, function, inputs, outputs):
        self.elements += sum(y.size for y in outputs)


@pytest.mark.parametrize(
    "pick", [lambda i: i, lambda i: np.array([i, 0, i]), lambda i: (i, slice(9))]
)
def test_backward_through_each_row_is_linear(pick):
    x = Variable(np.random.randn(1000, 100))
    weights, expected = np.random.randn(1000), np.zeros(x.shape)
    loss = sum(F.sum(x[pick(i)] ** 2) * weights[i] for i in range(1000))
    for i in range(1000):
        np.add.at(expected, pick(i), 2 * weights[i])
    with Volume() as volume:
        (gx,) = grad([loss], [x], enable_double_backprop=True)
        (second,) = grad([gx], [x])
    assert volume.elements < 150 * x.size  # one array of x's size for each row would be 4,000
    assert_allclose([gx.array, second.array], [expected * x.array, expected], 1e-9, 1e-11)


@pytest.mark.parametrize(
    "wrap", [minichain.jit, lambda f: lambda x, i: minichain.vmap(f)(x[None], i[None])[0]]
)
def test_many_parts_under_a_transform(wrap):
    def f(x, rows):
        return minichain.vjp(lambda z: sum(F.sum(F.sin(z[rows[k]])) for k in range(20)), x)

    transformed = wrap(f)
    for _ in range(4):
        x, rows = np.random.randn(50, 100), np.random.randint(50, size=20)
        expected = np.cos(x) * np.bincount(rows, minlength=50)[:, None]
        assert_allclose(transformed(x, rows).array, expected, 1e-12)
