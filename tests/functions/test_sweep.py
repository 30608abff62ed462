"""Every case in the table, through order 4."""

import functools

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable
from minichain.core.observer import Observer
from minichain.gradient_check import check_grad
from tests.functions.cases import CASES, NOT_DIFFERENTIABLE
from tests.functions.orders import derivatives

every_case = pytest.mark.parametrize("case", CASES, ids=repr)


@functools.cache
def plain(case):
    """The derivatives in float64, from ordinary arrays: those that check_grad confirms."""
    return derivatives(case.bind(), case.inputs(), 4)


def assert_same(actual, expected, tolerance):
    """Compare order by order, relative to the largest value so far."""
    scale = 1.0
    for order, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        scale = max(scale, *(abs(array).max(initial=0) for array in wanted))
        for a, b in zip(found, wanted, strict=True):
            assert a.shape == b.shape
            np.testing.assert_allclose(
                a, b, rtol=0, atol=tolerance * scale, equal_nan=False, err_msg=f"order {order}"
            )


def test_every_public_function_is_in_the_table():
    covered = {getattr(F, case.function, None) for case in CASES}
    missing = [name for name in F.__all__ if getattr(F, name) not in covered]
    assert set(missing) == NOT_DIFFERENTIABLE


def test_ids_are_unique():
    ids = [case.id for case in CASES]
    assert [i for i in ids if ids.count(i) > 1] == []


@every_case
def test_through_order_4(case):
    check_grad(case.bind(), *case.inputs(), order=4)


@pytest.mark.sweep(70)
@pytest.mark.parametrize("case", [case for case in CASES if len(case.specs) > 1], ids=repr)
def test_holding_inputs_constant_changes_nothing(case):
    """Each input alone, and all but each: a plain array must act as an unasked Variable does."""
    f, arrays = case.bind(), case.inputs()
    everything = set(range(len(arrays)))
    subsets = {frozenset(s) for i in everything for s in ({i}, everything - {i})}
    for varied in map(sorted, subsets):

        def partial(*xs, hold, varied=varied):
            given = dict(zip(varied, xs, strict=True))
            return f(*[given[i] if i in given else hold(a) for i, a in enumerate(arrays)])

        chosen = [arrays[i] for i in varied]
        actual = derivatives(lambda *xs: partial(*xs, hold=np.asarray), chosen, 4)
        expected = derivatives(lambda *xs: partial(*xs, hold=Variable), chosen, 4)
        assert_same(actual, expected, 1e-12)
        # Order 1 of the full problem, which check_grad confirmed, ties the two to the truth.
        full = plain(case)[1]
        assert_same([actual[1][: len(varied)]], [[full[i] for i in varied]], 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if len(case.specs) > 1], ids=repr)
def test_each_input_alone_through_order_4(case):
    f, arrays = case.bind(), case.inputs()
    for i, array in enumerate(arrays):
        check_grad(lambda x, i=i: f(*arrays[:i], x, *arrays[i + 1 :]), array, order=4)


@pytest.mark.sweep(180)
@every_case
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_dtype_is_kept_at_every_order(case, dtype):
    # A fourth derivative may be beyond float16's 65504, which is no fault.
    with np.errstate(all="ignore" if dtype == np.float16 else "warn"):
        actual = derivatives(case.bind(), case.inputs(dtype), 4)
    for array in sum(actual, []):
        assert type(array) is np.ndarray
        assert array.dtype == dtype
    if not case.random:  # noise is drawn differently in float64
        order, tolerance = (2, 2e-2) if dtype == np.float16 else (4, 2e-5)
        assert_same(actual[: order + 1], plain(case)[: order + 1], tolerance)


def holds_arrays(case):
    arrays = []
    case.with_constants(case.specs, arrays.append)
    return bool(arrays) or any(isinstance(v, np.ndarray) for v in case.options.values())


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def scattered(array):
    """The same values, read-only, with the axes in reverse order, negative strides and gaps."""
    if array.ndim == 0:
        return frozen(array)
    room = np.zeros([2 * n for n in array.shape], array.dtype, order="F")
    view = room[(slice(None, None, -2),) * array.ndim]
    view[...] = array
    view.flags.writeable = False
    return view


class Freezer(Observer):
    """Makes every result read-only, so that a later write into it raises."""

    def after_forward(self, function, inputs, outputs):
        for y in outputs:
            y.array.flags.writeable = False


@pytest.mark.sweep(180)
@every_case
@pytest.mark.parametrize("layout", [frozen, scattered])
def test_layout_is_irrelevant_and_nothing_is_written_to(case, layout):
    with Freezer():
        actual = derivatives(case.bind(layout), case.inputs(convert=layout), 3, layout)
    assert_same(actual, plain(case)[:4], 1e-12)


@pytest.mark.sweep(180)
@every_case
def test_without_a_graph_the_values_are_the_same(case):
    f, arrays = case.bind(), case.inputs()
    with minichain.no_backprop_mode():
        outputs = f(*map(Variable, arrays))
    assert_same([[y.array for y in outputs]], plain(case)[:1], 1e-14)


@pytest.mark.parametrize("case", [case for case in CASES if holds_arrays(case)], ids=repr)
def test_constants_may_be_changed_after_forward(case):
    """Labels, masks and indices are often buffers that the next batch overwrites."""
    given = []

    def remember(array):
        given.append(array.copy())
        return given[-1]

    def overwriting(*xs):
        outputs = case.bind(remember)(*xs)
        for array in given:
            if array.dtype.kind != "f":
                array[...] = 0
        return outputs

    assert_same(derivatives(overwriting, case.inputs(), 2), plain(case)[:3], 1e-14)
