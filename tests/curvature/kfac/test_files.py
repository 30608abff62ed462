"""K-FAC's factors are saved, and loaded only where they belong."""

import io
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.curvature import EKFAC, KFAC
from minichain.serializers import CheckpointError, load_npz, save_npz
from tests.curvature.networks import N, close, network

both = pytest.mark.parametrize("kind", [KFAC, EKFAC])
SAVED = Path(__file__).parent / "fixtures"


@both
@pytest.mark.parametrize("name", ["groups", "padded", "bare"])
def test_factors_save_and_load(kind, name, tmp_path):
    net = network(name)
    K = net.build(kind)
    K.save(tmp_path / "factors.npz")
    loaded = kind.load(tmp_path / "factors.npz", net.params)
    assert (loaded.dense() == K.dense()).all() and loaded.loss == K.loss
    close(loaded.solve(loaded.gradient, 0.1), K.solve(K.gradient, 0.1))
    with pytest.raises(RuntimeError, match="no model and no data"):
        loaded.refresh()

    other = net.build(kind, [(net.x[:3], net.t[:3])])
    other.logdet(1)
    load_npz(tmp_path / "factors.npz", other)
    close(other.logdet(1), K.logdet(1))


@both
@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_version_opens(kind, version):
    """It was saved for Linear(1, 2), with inputs 1 and 3 and the mean squared error."""
    K = kind.load(SAVED / f"{kind.__name__.lower()}_{version}.npz", L.Linear(1, 2))
    close(K.dense(), np.diag([5, 5, 1, 1]), 1e-6)


def test_the_wrong_file_is_refused(tmp_path):
    layer, path = L.Linear(1, 2), tmp_path / "factors.npz"
    with np.load(SAVED / "kfac_1.npz") as file:
        saved = dict(file)
    for change, message in [
        ({"factors_version": 3}, "factors_version is 3"),
        ({"factors_version": 2}, "no entry .names"),
        ({"operator": "EKFAC"}, "operator is EKFAC"),
        ({"shapes": "[[1, 2], [2]]"}, "shapes"),
        ({"0/left": np.ones((1, 3, 3))}, "factors for /W are damaged"),
        ({"1/left": np.full((1, 2, 2), np.nan)}, "factors for /b are damaged"),
        ({"0/left": np.array([{}])}, "never unpickled"),
    ]:
        np.savez(path, **saved | change)
        with pytest.raises(CheckpointError, match=message):
            KFAC.load(path, layer)
    save_npz(path, layer)
    with pytest.raises(CheckpointError, match="factors_version"):
        KFAC.load(path, layer)
    with pytest.raises(CheckpointError, match="truncated"):
        KFAC.load(io.BytesIO((SAVED / "kfac_1.npz").read_bytes()[:-40]), layer)


def saved(K):
    K.save(file := io.BytesIO())
    return file


def square_layers(kind, listed=lambda model: model):
    model = minichain.Sequential(L.Linear(4, 4), F.tanh, L.Linear(4, 4))
    x = np.random.default_rng(0).standard_normal((N, 4), np.float32)
    return model, kind(model, F.mean_squared_error, listed(model), [(x, x)])


@both
@pytest.mark.parametrize("listed", [lambda model: model, lambda model: [*model.params()]])
def test_factors_never_land_on_other_params_of_their_shape(kind, listed):
    model, K = square_layers(kind, listed)
    file, (a, _, b) = saved(K), model
    for params in model, K.params, model.copy("copy").astype(np.float16):
        close(kind.load(file, params).dense(), K.dense())
    for params in [b.W, b.b, a.W, a.b], minichain.Sequential(b, F.tanh, a):
        with pytest.raises(CheckpointError, match="saved for another of these params"):
            kind.load(file, params)
    with pytest.raises(CheckpointError, match="for other values"):
        kind.load(file, [*model.copy("init").params()])


@both
def test_a_links_names_place_the_factors_whatever_its_weights(kind):
    model, K = square_layers(kind)
    close(kind.load(saved(K), model.copy("init")).dense(), K.dense())


def test_equal_params_in_a_list_cannot_be_told_apart():
    _, K = square_layers(KFAC, lambda model: [model[0].b, model[2].b])
    with pytest.raises(CheckpointError, match="an equal parameter"):
        KFAC.load(saved(K), K.params[::-1])


@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        (KFAC, {"0/left": (1, 1600, 1600), "0/right": (1, 1)}),
        (KFAC, {"0/right": (1, 10**6)}),
        (KFAC, {"gradient": (10**6,)}),
        (KFAC, {"values": (1, 10**6)}),
        (EKFAC, {"0/left": (1, 1600, 1600), "0/values": (1, 1600, 1), "0/right": (1, 1, 1)}),
    ],
)
def test_a_claimed_shape_is_refused_before_it_is_read(kind, shapes):
    layer, x = L.Linear(40, 40, nobias=True), np.ones((2, 40), np.float32)
    (file := saved(kind(layer, F.mean_squared_error, layer, [(x, x)]))).seek(0)
    entries = dict(np.load(file)) | {key: np.zeros(shape) for key, shape in shapes.items()}
    np.savez_compressed(file := io.BytesIO(), **entries)
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError, match="damaged|shape"):
            kind.load(file, layer)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@both
def test_a_flipped_bit_is_refused_or_changes_nothing(kind):
    model, K = square_layers(kind)
    whole, rng = saved(K).getvalue(), np.random.default_rng(0)
    for place in rng.choice(len(whole), 150, replace=False):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << int(rng.integers(8))
        try:
            loaded = kind.load(io.BytesIO(damaged), model)
        except CheckpointError as error:
            assert len(str(error)) < 500
        else:
            assert (loaded @ loaded.gradient == K @ K.gradient).all() and loaded.loss == K.loss
