"""Running a function natively, and making sure that it was."""

import shutil
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import minichain
from minichain import FunctionNode
from minichain.native.c import call

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@contextmanager
def retreats():
    """List the stretches that NumPy had to do again, because a check in the C failed."""
    found, on_numpy = [], call._Code.on_numpy

    def noted(code, inputs):
        found.append(code)
        return on_numpy(code, inputs)

    with mock.patch.object(call._Code, "on_numpy", noted):
        yield found


def left_to_numpy(compiled):
    """The label and the reason of each step that computes outside the C."""
    steps = compiled.program().program.steps
    return {s.function.label: s.remark for s in steps if s.remark and "a view" not in s.remark}


def arrays(results):
    results = results if isinstance(results, list | tuple) else [results]
    return [getattr(y, "array", y) for y in results]


def fused(f, *arguments):
    """Return jit(f, fuse=True), after the two calls that record it."""
    compiled = minichain.jit(f, fuse=True)
    with np.errstate(all="ignore"):
        compiled(*arguments), compiled(*arguments)
    return compiled


def assert_close(found, expected, ulps=8, scale=0):
    """``scale`` is the size of the terms, where results are sums that may cancel."""
    for a, b in zip(arrays(found), arrays(expected), strict=True):
        if b.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, strict=True)
            continue
        limits = np.finfo(b.dtype)
        slack = ulps * (limits.eps * scale + limits.smallest_subnormal)
        np.testing.assert_allclose(a, b, ulps * limits.eps, slack, strict=True)


def check_native(f, *arguments, **tolerance):
    """Check that f runs wholly in C and gives eager mode's results. Return it compiled."""
    compiled = fused(f, *arguments)
    with retreats() as again:
        found = compiled(*arguments)
    assert (compiled.fallback_reason, left_to_numpy(compiled), again) == (None, {}, [])
    with np.errstate(all="ignore"):
        assert_close(found, f(*arguments), **tolerance)
    return compiled


class Call(FunctionNode, kind="other"):
    """A user's node, whose forward is ``function(xp, *inputs)``."""

    def __init__(self, function):
        self.function = function

    def forward(self, inputs):
        return tuple(self.function(minichain.get_array_module(*inputs), *inputs))


def node(function):
    return lambda *xs: Call(function).apply(xs)
