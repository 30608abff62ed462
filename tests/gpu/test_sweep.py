"""Every case in the table of functions, through order 4, against the CPU's results."""

import itertools
from functools import cache

import numpy as np
import pytest

import minichain
from minichain import Variable
from minichain.backend import cudnn
from minichain.core.function_node import InvalidType
from minichain.core.observer import Observer
from minichain.functions.activation.on_gpu import Activation
from tests.functions.cases import CASES
from tests.functions.orders import derivatives
from tests.functions.test_sweep import assert_same
from tests.gpu import strict_cupy
from tests.transforms.jit.test_jit_sweep import check_inside, decoys, four_orders, on_cpu
from tests.transforms.test_transform_sweep import check_taylor, check_vmap_inside

FUNCTIONS = sorted({case.function for case in CASES})
MEETING = sorted({case.function for case in CASES if len(case.specs) > 1} - {"identity"})
OFF_AND_ON = "never", "always"
REAL = pytest.param("cupy", marks=pytest.mark.gpu)
TOLERANCES = {np.float64: 1e-11, np.float32: 2e-5, np.float16: 2e-2}


def check(case, gpu, dtype, order):
    inputs = case.inputs(dtype, gpu.asarray)
    found = derivatives(case.bind(gpu.asarray), inputs, order, gpu.asarray)
    for array in sum(found, []):
        assert type(array) is gpu.ndarray and array.dtype == dtype
    if not case.random:
        found = [[array.get() for array in arrays] for arrays in found]
        assert_same(found, derivatives(case.bind(), case.inputs(), order), TOLERANCES[dtype])
    elif dtype == np.float64:
        # A GPU draws other noise than the CPU, so here differences are the reference.
        minichain.check_grad(case.bind(gpu.asarray), *inputs, order=order)


class MeetsCudnn(Observer):
    found = False

    def after_forward(self, function, inputs, outputs):
        self.found |= isinstance(function, Activation)


@cache
def meets_cudnn(case):
    """Whether any of the case's derivatives applies an activation that cuDNN has."""
    with MeetsCudnn() as observer:
        derivatives(case.bind(), case.inputs(), 4)
    return observer.found


def sweep(function, test, *arguments, policies=("never",)):
    """One test covers all of a function's cases, or thousands would be listed as skipped."""
    for policy, case in itertools.product(policies, CASES):
        if case.function == function and (policy == "never" or meets_cudnn(case)):
            if policy == "always" and isinstance(reason := cudnn.find_provider(), str):
                pytest.skip(reason)
            try:
                with minichain.using_config("use_cudnn", policy):
                    test(case, *arguments)
            except BaseException as error:
                error.add_note(f"The case is {case}, with use_cudnn={policy!r}")
                raise


def test_cudnn_is_tried_wherever_it_can_matter():
    names = {"relu", "selu", "softplus", "lstm", "sin", "leaky_relu"}
    found = {case.function for case in CASES if case.function in names and meets_cudnn(case)}
    assert found == names - {"sin", "leaky_relu"}


@pytest.mark.sweep(60)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_through_order_4(function, gpu):
    sweep(function, check, gpu, np.float64, 4, policies=OFF_AND_ON)


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
def test_narrow_dtypes(function, gpu):
    for dtype, order in (np.float32, 4), (np.float16, 2):
        sweep(function, check, gpu, dtype, order, policies=("never", "auto"))


def check_transforms(case, gpu):
    if not case.random:
        check_inside(case, gpu.asarray)
        check_taylor(case, gpu.asarray)
        check_vmap_inside(case, gpu.asarray, subsets=False)


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
# Transforms bring no kernels of their own, and test_through_order_4 runs the others on the host.
@pytest.mark.parametrize("gpu", ["strict", REAL], indirect=True)
def test_under_jit_taylor_mode_and_vmap(function, gpu):
    sweep(function, check_transforms, gpu, policies=OFF_AND_ON)


def check_fused(case, gpu):
    f = case.bind(gpu.asarray)
    compiled = minichain.jit(lambda *xs: four_orders(f, xs)[:4], fuse=True)
    for _ in "record", "record again":
        compiled(*map(Variable, decoys(case, gpu.asarray)))
    found = compiled(*map(Variable, case.inputs(convert=gpu.asarray)))
    assert compiled.fallback_reason is None
    expected = derivatives(f, case.inputs(convert=gpu.asarray), 3, gpu.asarray)
    assert_same(on_cpu([[y.array for y in ys] for ys in found]), on_cpu(expected), 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("gpu", ["strict", REAL], indirect=True)  # g++ would take an hour
def test_fused_through_order_3(function, gpu):
    cases = [case for case in CASES if case.function == function]
    # Each case brings kernels of its own, which a real GPU has to compile.
    chosen = cases if gpu.ndarray is strict_cupy.ndarray else cases[:1]
    sweep(function, lambda case: case in chosen and check_fused(case, gpu))


def check_mixing(case, gpu):
    if len(case.specs) < 2 or "unused" in case.id:
        return  # no two inputs meet
    for here, there in (np.asarray, gpu.asarray), (gpu.asarray, np.asarray):
        for stray in range(len(case.specs)):
            arrays = [(there if i == stray else here)(a) for i, a in enumerate(case.inputs())]
            with pytest.raises(InvalidType, match="some on a GPU. Move them together"):
                case.bind(here)(*map(Variable, arrays))


@pytest.mark.parametrize("function", MEETING)
def test_one_input_on_the_other_device_is_an_error(function, strict):
    sweep(function, check_mixing, strict)
