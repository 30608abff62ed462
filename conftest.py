"""Set-up shared by the tests and by the examples in docstrings."""

from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import settings

import minichain
from minichain.transforms.jit.cache import Entry

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Looking for examples imports each module, and this one needs the plot extra.
collect_ignore = [] if find_spec("matplotlib") else ["minichain/explain/png.py"]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("slow: pass --slow to run it")


@pytest.fixture(autouse=True)
def seeded():
    minichain.seed(0)


@pytest.fixture(autouse=True, scope="session")
def docstring_names(doctest_namespace):
    doctest_namespace.update(np=np, minichain=minichain)
    doctest_namespace.update(F=minichain.functions, L=minichain.links)


@pytest.fixture
def replays_at_once(monkeypatch):
    """Have jit trust its first recording, so that a test's second call runs the program."""
    add = Entry.add

    def trusted(entry, new, first):
        new.unconfirmed = None
        add(entry, new, None)

    monkeypatch.setattr(Entry, "add", trusted)
