"""The links of a list load into the same places, however the two lists number them."""

import io

import numpy as np
import pytest

from minichain import Chain, ChainList, Link, Sequential
from minichain import functions as F
from minichain import links as L
from minichain.serializers import CheckpointError, load_npz, save_npz
from minichain.serializers.npz import FORMAT_VERSION
from tests.serializers.sample import FIXTURES, make_model, make_trainer, trained


def build(layout):
    """Make a list from a string: a digit is a link with that weight, "-" an empty link."""
    kinds = {"f": lambda: F.dropout, "-": Link}
    items = [kinds[c]() if c in kinds else L.PReLU((), float(c)) for c in layout.lstrip("C")]
    return (ChainList if layout.startswith("C") else Sequential)(*items)


def weights(model):
    return "".join(f"{param.item():.0f}" for param in model.params())


def transfer(source, target, **options):
    save_npz(file := io.BytesIO(), source)
    load_npz(file, target, **options)
    return target


def arrays(trainer):
    params = trainer.updater.get_optimizer("main").target.params()
    return np.concatenate([[*p.array.flat, *p.update_rule.state["v"].flat] for p in params])


@pytest.mark.parametrize("saved", ["1234", "f1f2f3f4", "ff1234", "C1234", "-12-34", "C1-234"])
@pytest.mark.parametrize("loaded", ["0f0f0f0", "f0000", "fff0000f", "C0000", "0-0-0-0", "00-00-"])
def test_what_has_no_weights_moves_no_layer(saved, loaded):
    assert weights(transfer(build(saved), build(loaded))) == "1234"


def test_nested_lists_and_a_path():
    source = Chain(net=Sequential(F.relu, build("123"), build("f456"), build("789")))
    target = Sequential(build("f000"), build("000"), build("C000"))
    assert weights(transfer(source, target, path="net")) == "123456789"


@pytest.mark.parametrize(
    ("saved", "loaded", "expected"),
    [
        ("1234", "000", "123"),
        ("123", "00000", "12300"),
        ("12", "000", "120"),
        ("1-3", "000", "103"),
    ],
)
def test_other_links_are_refused_or_paired_from_the_front(saved, loaded, expected):
    target = build(loaded)
    with pytest.raises(CheckpointError, match="no entry|nothing takes"):
        transfer(build(saved), target)
    assert weights(target) == loaded
    assert weights(transfer(build(saved), target, strict=False)) == expected


def test_ties_and_ignored_names_go_by_the_files_keys():
    target = build("000")
    target[1].W = target[0].W
    assert weights(transfer(build("f113"), target)) == "13"
    with pytest.raises(CheckpointError, match="'0/W' and '1/W' differ"):
        transfer(build("f121"), target)
    assert weights(transfer(build("f123"), build("000"), ignore_names="2/W")) == "120"


def test_optimizers_and_trainers_follow_their_layers():
    source = trained(F.dropout)
    whole = transfer(source, make_trainer(make_model(weights=(0, 0, 0))))
    parts = make_trainer(make_model(weights=(0, 0, 0)))
    old, new = source.updater.get_optimizer("main"), parts.updater.get_optimizer("main")
    transfer(old, new)
    transfer(old.target, new.target)
    np.testing.assert_equal([arrays(whole), arrays(parts)], [arrays(source)] * 2)


def test_a_layer_frozen_during_a_run_stays_the_frozen_one():
    source = make_trainer(model := make_model(Link()))
    model[1].disable_update()
    transfer(source, make_trainer(model := make_model()))
    assert [link.update_enabled for link in model.children()] == [False, True, True]


def test_a_checkpoint_keeps_its_order_through_a_dict():
    save_npz(file := io.BytesIO(), build("f123"))
    file.seek(0)
    assert weights(transfer(dict(np.load(file)), build("000"))) == "123"


@pytest.mark.parametrize(("loaded", "expected"), [("000", "132"), ("f000", "123")])
def test_a_file_with_no_order_loads_as_in_chainer(loaded, expected):
    entries = {f"{i}/W": np.float32(i + 1) for i in range(3)}
    np.savez(file := io.BytesIO(), **entries)
    load_npz(file, model := build(loaded))
    assert weights(model) == weights(transfer(entries, build(loaded))) == expected


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_each_version_opens_whole(version):
    path = FIXTURES / f"version{version}.npz"
    with np.load(path) as file:
        assert file["__minichain__/version"] == version
    load_npz(path, trainer := make_trainer(make_model(weights=(0, 0, 0))))
    assert (trainer.updater.iteration, trainer.updater.epoch_detail) == (3, 1.5)
    np.testing.assert_allclose(arrays(trainer), arrays(trained()), rtol=1e-5)
