"""Programs in Chainer's idioms, run unchanged."""

import importlib.util
import json
import os
import shutil

import numpy as np
import pytest

DEBIAN = "/usr/share/datasets/fashion-mnist"


def read_log(folder):
    log = json.loads((folder / "result" / "log").read_text())
    return [{key: x for key, x in entry.items() if key != "elapsed_time"} for entry in log]


def assert_logs_agree(ours, theirs):
    assert len(ours) == len(theirs)
    for own, other in zip(ours, theirs, strict=True):
        assert own == pytest.approx(other, rel=1e-4)


def test_trainer(on_minichain, tmp_path):
    done = on_minichain("classify.py", "--draw", folder=tmp_path)
    assert read_log(tmp_path)[-1]["validation/main/accuracy"] > 0.95
    assert "validation/main/accuracy" in done.stdout and "100%" not in done.stdout
    assert "SoftmaxCrossEntropy" in (tmp_path / "result" / "cg.dot").read_text()
    expected = {"log", "cg.dot", "best.npz", *(f"epoch_{n}" for n in (1, 2, 3, 4))}
    expected |= {"loss.png"} if importlib.util.find_spec("matplotlib") else set()
    assert set(os.listdir(tmp_path / "result")) == expected


def test_custom_loop(on_minichain, tmp_path):
    scores = json.loads(on_minichain("custom_loop.py", folder=tmp_path).stdout)
    assert len(scores) == 3 and scores[-1][1] > 0.9


def test_vae(on_minichain, tmp_path):
    on_minichain("vae.py", folder=tmp_path)
    losses = [entry["validation/main/loss"] for entry in read_log(tmp_path)]
    assert losses[-1] < 0.97 * losses[0]


def test_gan(on_minichain, tmp_path):
    on_minichain("gan.py", folder=tmp_path)
    last = read_log(tmp_path)[-1]
    assert (last["gen/x"], last["gen/y"]) == pytest.approx((2, -1), abs=0.25)


def test_tagger(on_minichain, tmp_path):
    assert on_minichain("tagger.py", folder=tmp_path).stderr == ""
    assert read_log(tmp_path)[-1]["validation/main/accuracy"] > 0.9


def test_the_parts_equal_chainers(on_minichain, on_chainer, tmp_path):
    ours, theirs = (
        json.loads(run("parts.py", folder=tmp_path).stdout) for run in (on_minichain, on_chainer)
    )
    assert list(ours) == list(theirs) and ours.pop("paths") == theirs.pop("paths")
    for name in theirs:
        for (*kind, values), (*other_kind, others) in zip(ours[name], theirs[name], strict=True):
            assert kind == other_kind, name
            np.testing.assert_allclose(values, others, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("script", ["classify.py", "vae.py", "gan.py", "tagger.py"])
def test_logs_equal_chainers(on_minichain, on_chainer, tmp_path, script):
    on_chainer(script, folder=tmp_path)
    theirs = read_log(tmp_path)
    shutil.rmtree(tmp_path / "result")
    on_minichain(script, folder=tmp_path)
    assert_logs_agree(read_log(tmp_path), theirs)


def test_the_custom_loop_equals_chainers(on_minichain, on_chainer, tmp_path):
    ours, theirs = (run("custom_loop.py", folder=tmp_path) for run in (on_minichain, on_chainer))
    np.testing.assert_allclose(json.loads(ours.stdout), json.loads(theirs.stdout), rtol=1e-4)


def test_a_chainer_snapshot_resumes_as_it_does_in_chainer(on_minichain, on_chainer, tmp_path):
    on_chainer("classify.py", "--epoch", 2, folder=tmp_path)
    logs = []
    for run in on_chainer, on_minichain:
        run("classify.py", "--resume", "result/epoch_2", folder=tmp_path)
        logs.append(read_log(tmp_path))
        (tmp_path / "result" / "log").unlink()
    assert_logs_agree(*logs)


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir(DEBIAN), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist(on_minichain, tmp_path):
    options = "--fashion", "--width", 256, "--alpha", 0.003, "--epoch", 6
    on_minichain("classify.py", *options, folder=tmp_path, MINICHAIN_DATA=os.path.dirname(DEBIAN))
    assert read_log(tmp_path)[-1]["validation/main/accuracy"] >= 0.88
