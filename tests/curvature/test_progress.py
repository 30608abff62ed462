"""A bar shows only on a terminal, and only for long work."""

import numpy as np

from minichain.curvature import progress
from tests.curvature.problems import examples, hessian_of, network, quadratic, split


def test_progress_bar(monkeypatch, capsys):
    H = quadratic(np.eye(3))
    monkeypatch.setattr(progress, "DELAY", 0)
    H.trace()
    assert not capsys.readouterr().err  # which is no terminal
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(progress, "DELAY", np.inf)
    H.trace()
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY", 0)
    H.trace()
    hessian_of(network(), split(*examples())) @ np.ones(43)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("trace", "/100", "building", "product"))
    hessian_of(network(), split(*examples()), progress=False).trace()
    assert not capsys.readouterr().err
