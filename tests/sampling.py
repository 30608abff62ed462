"""The pytest plugin that chooses what a quick run leaves out. ``--slow`` leaves out nothing.

A test marked ``slow`` is left out. Of a test marked ``sweep(n)``, only n rows run. They are
spread evenly over the operations, and the sweeps of one file take turns, so that an operation
that one of them missed comes first in the next. The choice depends only on the seed and on the
tests' names, so all of xdist's workers agree. It is made after ``-k`` has made its own.
"""

import hashlib
from collections import Counter, defaultdict

import pytest

#: The parameters that say which operation a row of a sweep is about.
SUBJECTS = "case", "formula", "function", "name"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run whole sweeps, and the slow tests")
    parser.addoption("--sample", type=int, default=0, metavar="SEED", help="sample other rows")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out unless --slow is given")
    config.addinivalue_line("markers", "sweep(n): only n of its rows run unless --slow is given")


def operation(item):
    parameters = item.callspec.params
    subject = next((parameters[name] for name in SUBJECTS if name in parameters), None)
    return str(getattr(subject, "function", subject))


def sample(rows, size, seed, met):
    """Choose the rows whose operations are least ``met`` so far, and count them there."""

    def lot(row):
        return hashlib.sha256(f"{seed} {row.nodeid}".encode()).digest()

    shuffled = sorted(rows, key=lot)
    rounds, turns = Counter(), {}
    for row in shuffled:  # no operation gets a second row before each has had one
        turns[row] = rounds[operation(row)], met[operation(row)]
        rounds[operation(row)] += 1
    chosen = sorted(shuffled, key=turns.get)[:size]
    met.update(map(operation, chosen))
    return chosen


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.option.slow:
        return
    kept, sweeps, met = set(), defaultdict(list), defaultdict(Counter)
    for item in items:
        if item.get_closest_marker("slow"):
            continue
        if marker := item.get_closest_marker("sweep"):
            sweeps[item.path, item.originalname, *marker.args].append(item)
        else:
            kept.add(item)
    for (path, _, size), rows in sweeps.items():
        kept.update(sample(rows, size, config.option.sample, met[path]))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_terminal_summary(terminalreporter, config):
    if not config.option.slow:
        terminalreporter.line(f"Quick run (--sample={config.option.sample}); --slow runs all.")
