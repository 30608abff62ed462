import pytest

from minichain.transforms.jit import cache


@pytest.fixture(autouse=True, params=["guards", "shortcut"])
def with_both_forms_of_the_checks(request, monkeypatch):
    if request.param == "shortcut":
        monkeypatch.setattr(cache, "_WORTH_A_SHORTCUT", 1)
