import importlib
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import minichain
from minichain.backend.tree import flatten


def values(tree):
    return [np.array(getattr(x, "array", x)) for x in flatten(tree)[0]]


def assert_equal(found, expected):
    assert flatten(found)[1] == flatten(expected)[1]
    for a, b in zip(values(found), values(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def variable(*numbers):
    return minichain.Variable(np.array(numbers, np.float64))


@contextmanager
def recordings():
    """Give a list that gets the arguments of each call that jit records."""
    module, calls = importlib.import_module("minichain.transforms.jit"), []
    record = module.record

    def counted(f, tree, *rest):
        calls.append(tree[0])
        return record(f, tree, *rest)

    with mock.patch.object(module, "record", counted):
        yield calls


def compiles(f, *calls):
    """Check each call against eager mode under the same seed, and return the compiled function."""
    compiled = minichain.jit(f)
    for seed, args in enumerate([calls[0], *calls]):  # the first two calls only record
        minichain.seed(seed)
        found = compiled(*args)
        minichain.seed(seed)
        assert_equal(found, f(*args))
        assert compiled.fallback_reason is None
    assert "return" in compiled.program()
    return compiled


def falls_back(f, reason, *calls):
    """Make the calls, which must warn just once. Return the results and the warning."""
    compiled = minichain.jit(f)
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        results = [compiled(*args) for args in calls]
    assert len(caught) == 1 and compiled.fallback_reason in str(caught[0].message)
    with pytest.raises(RuntimeError, match="no recorded program"):
        compiled.program()
    return results, caught[0]
