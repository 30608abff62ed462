"""Link.astype."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Parameter

X = np.linspace(-1, 1, 12).reshape(4, 3)


def dtypes(model):
    norms = [link for link in model.links() if isinstance(link, L.BatchNormalization)]
    averages = [x for norm in norms for x in (norm.avg_mean, norm.avg_var)]
    return {x.dtype for x in (*model.params(), *averages)}


def lazy_model():
    layers = L.Linear(4), L.BatchNormalization(axis=0), L.LayerNormalization(), L.LSTM(2)
    return minichain.Sequential(*layers, F.tanh, L.PReLU())


@pytest.mark.parametrize("dtype", [np.float16, "float64"])
def test_values_gradients_averages_and_state_follow(dtype):
    model = lazy_model()
    F.sum(model(X)).backward()
    before = model.copy("copy")
    assert model.astype(dtype) is model and dtypes(model) == {np.dtype(dtype)}
    for new, old in zip(model.params(), before.params(), strict=True):
        np.testing.assert_array_equal(new.array, old.array.astype(dtype), strict=True)
        if old.grad is not None:
            np.testing.assert_array_equal(new.grad, old.grad.astype(dtype), strict=True)
    assert model(X).dtype == dtype and type(model[1].N) is int
    assert dtypes(model.copy("init")) == {np.dtype(dtype)}


def test_lazy_parameters_get_the_dtype_from_a_call_or_a_file(tmp_path):
    called, loaded = lazy_model().astype(np.float16).astype(float), lazy_model().astype(float)
    assert called(X).dtype == np.float64
    minichain.serializers.save_npz(tmp_path / "model", called)
    minichain.serializers.load_npz(tmp_path / "model", loaded)
    assert dtypes(called) == dtypes(loaded) == {np.dtype(float)}
    np.testing.assert_array_equal(loaded[1].avg_var, called[1].avg_var)


@pytest.mark.parametrize("fill, expected", [(None, np.nan), (0.1, 0.1), ([1, 2], [1, 2])])
def test_any_initializer_keeps_its_values(fill, expected):
    link = minichain.Link()
    link.add_param("w", initializer=fill)
    link.astype(np.float64).w.initialize(2)
    np.testing.assert_array_equal(link.w.array, np.full(2, expected, float), strict=True)


def test_a_shared_initializer_is_left_alone():
    normal = minichain.initializers.Normal(dtype=np.float32)
    first, second = L.Linear(2, initialW=normal).astype(float), L.Linear(2, initialW=normal)
    assert (first(X).dtype, second(X).dtype) == (np.float64, np.float32)


def test_ties_integers_and_old_graphs_stay():
    model = minichain.Chain(a=L.Linear(3, 3), b=L.Linear(3, 3))
    model.b.W = weight = model.a.W
    model.add_persistent("counts", np.arange(3))
    model.add_persistent("scale", np.float32(2))
    with model.init_scope():
        model.table = Parameter(np.arange(2))
    x = minichain.Variable(X.astype(np.float32))
    y = F.sum(model.a(x))
    model.astype(np.float64)
    assert model.a.W is model.b.W is weight and weight.dtype == model.scale.dtype == np.float64
    assert model.counts.dtype.kind == model.table.dtype.kind == "i"
    np.testing.assert_allclose(minichain.grad([y], [x])[0].array[0], weight.array.sum(0), 1e-6)


def test_training_goes_on_in_the_new_dtype():
    model = L.Linear(3, 1)
    optimizer = minichain.optimizers.Adam().setup(model)
    for dtype, of_state in (np.float64, np.float64), (np.float16, np.float32):
        optimizer.update(lambda: F.sum(model(X) ** 2))
        before = model.astype(dtype).W.array
        optimizer.update(lambda: F.sum(model(X) ** 2))
        assert model.W.dtype == dtype and (model.W.array != before).any()
        assert {x.dtype for x in model.W.update_rule.state.values()} == {np.dtype(of_state)}


@pytest.mark.parametrize("dtype", [int, bool, complex, None])
def test_only_floats_will_do(dtype):
    model = L.Linear(2, 2)
    with pytest.raises(TypeError, match="float16, float32 or float64"):
        model.astype(dtype)
    assert model.W.dtype == np.float32


def test_a_value_that_would_overflow_is_refused():
    model = minichain.Sequential(L.Linear(2, 2), L.BatchNormalization(2, initial_avg_var=1e6))
    with pytest.raises(ValueError, match="/1/avg_var .* too large for float16"):
        model.astype(np.float16)
    assert dtypes(model) == {np.dtype(np.float32)}


def test_a_gradient_or_a_state_that_would_overflow_is_refused():
    model = minichain.Sequential(L.Linear(3, 1), L.LSTM(1, 1), L.GRU(1, 1))
    large = np.full((1, 1), 1e6, np.float32)
    model[0].b.grad, model[1].c, model[2].h = large[0], large, large
    cures = {"/0/b.grad": model.cleargrads, "/1/c": model[1].reset_state}
    for name, cure in (cures | {"/2/h": model[2].reset_state}).items():
        with pytest.raises(ValueError, match=f"{name} .* too large for float16"):
            model.astype(np.float16)
        assert dtypes(model) == {np.dtype(np.float32)}
        cure()
    assert dtypes(model.astype(np.float16)) == {np.dtype(np.float16)}


@pytest.mark.parametrize("name", ["Adam", "AdaGrad", "RMSprop", "RMSpropGraves"])
def test_an_optimizer_keeps_squares_that_float32_cannot_hold(name):
    def trained(dtype):
        model = L.Linear(1, 1, nobias=True, initialW=0).astype(np.float64)
        optimizer = getattr(minichain.optimizers, name)().setup(model)
        model.W.grad = np.full((1, 1), 1e25)
        optimizer.update()
        model.astype(dtype)
        optimizer.update()
        return model.W.item()

    assert trained(np.float32) == pytest.approx(trained(np.float64), 1e-6)


def test_copyparams_keeps_the_dtype_of_running_averages():
    model = L.BatchNormalization(2, dtype=np.float64)
    model.copyparams(L.BatchNormalization(2, dtype=np.float16, initial_avg_mean=3))
    assert dtypes(model) == {np.dtype(np.float64)} and model.avg_mean.tolist() == [3, 3]
