"""Set-up shared by the tests and by the examples in docstrings."""

import gc
import os
import tempfile
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import settings

import minichain
from minichain.transforms.jit.cache import CacheEntry

pytest_plugins = ["tests.sampling"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Looking for examples imports each module, and this one needs the plot extra.
collect_ignore = [] if find_spec("matplotlib") else ["minichain/explain/png.py"]


def pytest_configure(config):
    # Built code stays out of the user's cache. The workers share one folder.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["MINICHAIN_CACHE"] = folder.name
    # With a worker on each core, BLAS's threads would only be in each other's way.
    if config.getoption("numprocesses", None):
        for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS":
            os.environ.setdefault(name, "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hide pytest's objects from the garbage collector, which would walk them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # graphs have many objects, and no cycles to find
        gc.enable()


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
    add = CacheEntry.add

    def trusted(entry, new, first):
        new.unconfirmed = None
        add(entry, new, None)

    monkeypatch.setattr(CacheEntry, "add", trusted)
