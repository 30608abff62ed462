import importlib.util
import re
import subprocess
import sys

import pytest

from minichain.__main__ import main


def number_after(label, text):
    return float(re.search(rf"{label}: ([-+.e\d]+)", text)[1])


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_demo_learns_and_its_product_is_right(seed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["demo", "--seed", str(seed)])
    out, err = capsys.readouterr()
    assert "training" not in err  # which is no terminal
    assert number_after("Held-out accuracy", out) >= 97
    assert number_after("finite differences", out) < 1e-4
    assert number_after("Top Hessian eigenvalue", out) > 0
    if importlib.util.find_spec("matplotlib"):
        assert (tmp_path / "minichain-spectrum.png").read_bytes().startswith(b"\x89PNG")
    else:
        assert '".[plot]"' in out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "required"),
        (["demo", "--seed", "-1"], "from 0 to"),
        (["demo", "--seed", "4294967296"], "from 0 to"),
        (["demo", "--device", "tpu"], "--device tpu"),
        (["demo", "--device", "99"], "--device 99"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(arguments, complaint, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert complaint in capsys.readouterr().err


def test_help_names_the_options():
    command = [sys.executable, "-m", "minichain", "demo", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "--seed" in shown
    assert "--device" in shown


def test_info_prints_the_versions(capsys):
    main(["info"])
    assert "numpy" in capsys.readouterr().out.lower()
