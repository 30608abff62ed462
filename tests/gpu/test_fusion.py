"""jit(f, fuse=True): generated kernels give eager mode's results, in fewer launches."""

import importlib
import pickle

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable, explain, grad, jit, using_config
from minichain.backend import cudnn, kernels
from minichain.native import kernels as fusion
from minichain.native.formulas import FORMULAS, OF_FLOATS
from tests.gpu import formulas, launches
from tests.gpu.test_kernels import VALUES
from tests.native.support import node
from tests.transforms.jit.test_jit_sweep import on_cpu

pytestmark = pytest.mark.usefixtures("replays_at_once")

FLOATS, OTHERS = ["float16", "float32", "float64"], ["bool", "int8", "uint8", "int32", "int64"]


def labels(compiled):
    return [step.function.label for step in compiled.program().program.steps]


def generated(compiled):
    steps = compiled.program().program.steps
    return [step.function.kernel for step in steps if isinstance(step.function, fusion.Fused)]


def fuses(f, *arguments, ulps=8):
    """Check the compiled call against eager mode, and return the compiled function."""
    compiled = jit(f, fuse=True)
    compiled(*arguments)
    found, expected = (
        on_cpu([[getattr(y, "array", y) for y in g(*arguments)]])[0] for g in (compiled, f)
    )
    assert compiled.fallback_reason is None
    for a, b in zip(found, expected, strict=True):
        limits = np.finfo(b.dtype if b.dtype.kind == "f" else float)
        np.testing.assert_allclose(a, b, ulps * limits.eps, limits.smallest_normal, strict=True)
    return compiled


def test_a_run_is_one_kernel_whose_source_the_program_shows(gpu):
    x, b = gpu.asarray(np.float32([[1, -2], [3, 4]])), gpu.asarray(np.float32([0.5, 1]))
    compiled = fuses(lambda x, b: [F.relu(x * 2 + F.exp(b))], x, b)
    assert labels(compiled) == ["Fused"]
    assert [line.strip() for line in compiled.program().splitlines()[3:-1]] == [
        "| float32 in0, float32 in1 -> float32 out0",
        "| float r0 = in0 * 2.0f;",
        "| float r1 = exp(in1);",
        "| float r2 = r0 + r1;",
        "| float r3 = (r2 > 0.0f) | (r2 != r2) ? r2 : 0.0f;",
        "| out0 = r3;",
    ]
    assert "6 lines of generated code" in str(explain.draw(compiled).to_dot())


def test_fusion_is_opt_in_and_its_kernels_can_be_read_without_a_gpu(strict):
    def f(x):
        return F.tanh(x * x)

    plain, on_host = jit(f), jit(f)
    plain(strict.ones(2)), on_host(np.ones(2))
    assert labels(plain) == labels(on_host) == ["mul", "Tanh"]
    assert plain.program(fuse=True) == on_host.program(fuse=True)
    assert "double r1 = tanh(r0);" in on_host.program(fuse=True)


def grid(dtype):
    values = VALUES if dtype in FLOATS else [-5, -1, 0, 1, 2, 7]
    return [a.ravel() for a in np.meshgrid(*[np.array(values).astype(dtype)] * 2)]


def every_function(xp, a, b):
    """Each function that has a formula, and that NumPy takes for this dtype."""
    results = [xp.where(a > b, a, b), xp.ones_like(a), xp.zeros_like(a), a.astype(bool)]
    results += [a.astype(dtype) for dtype in FLOATS]
    if a.dtype.kind == "f":
        results += [*xp.frexp(a), xp.ldexp(a, (b > 0).astype(np.int32) * 3)]
    else:
        results += [~a, a.astype(np.int16)]
    for name in FORMULAS:
        ufunc = getattr(np, name, None)
        is_taken = isinstance(ufunc, np.ufunc) and any(
            types.startswith(a.dtype.char * ufunc.nin + "-") for types in ufunc.types
        )
        if is_taken and (name not in OF_FLOATS or a.dtype.kind == "f"):
            results.append(ufunc(*(a, b)[: ufunc.nin]))
    return results


def kernels_for_every_function(dtype):
    """They are traced on the CPU, so the stand-in need not offer each function."""

    def f(a, b):
        special = [F.erf(a), F.gelu(a)] if dtype in FLOATS else []
        return [*node(every_function)(a, b), *special]

    compiled = jit(f)
    with np.errstate(all="ignore"):
        expected = [y.array for y in compiled(*grid(dtype))]
    program = compiled.program(fuse=True).program
    assert all(isinstance(step.function, fusion.Fused) for step in program.steps)
    return program, expected


def test_no_formula_is_left_out_of_the_tests_below():
    programs = [kernels_for_every_function(dtype)[0] for dtype in ("float32", "int32")]
    lines = [line for p in programs for step in p.steps for line in step.function.kernel.lines]
    assert {line.formula.name for line in lines} >= set(FORMULAS)


@pytest.mark.parametrize("dtype", FLOATS + OTHERS)
def test_every_formula_gives_numpys_numbers(gpu, dtype):
    program, expected = kernels_for_every_function(dtype)
    slots = dict(zip(program.arguments, grid(dtype), strict=True)) | program.constants
    slots = {slot: gpu.asarray(array) for slot, array in slots.items()}
    for function, reads, writes, *_ in program.steps:
        slots.update(zip(writes, function.forward([slots[i] for i in reads]), strict=True))
    for slot, wanted in zip(program.results, expected, strict=True):
        found = slots[slot].get()
        limits = np.finfo(found.dtype if found.dtype.kind == "f" else float)
        np.testing.assert_allclose(
            found, wanted, 8 * limits.eps, limits.smallest_normal, strict=True
        )


def compile_for_sm_90(toolchain, declared, ndim):
    kernel = kernels.build(declared, importlib.import_module("cupy"))
    types = toolchain.dtypes(kernel.in_params + kernel.out_params, np.float32)
    text = toolchain.source(kernel, types, [True] * len(types), ndim)
    assert kernel.name.encode() in toolchain.compile_for_sm_90(text, *declared.options)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", FLOATS + OTHERS)
def test_every_formula_compiles_for_sm_90(toolchain, dtype):
    for step in kernels_for_every_function(dtype)[0].steps:
        compile_for_sm_90(toolchain, step.function.kernel, 1)


def activations(x):
    ys = [F.relu(x), F.elu(x, 0.3), F.clipped_relu(x, 2), F.sigmoid(x), F.tanh(x), F.softplus(x)]
    ys += [F.leaky_relu(x), F.heaviside(x), F.clip(x, None, 1), x * -0.0, x + np.inf, x / x]
    return [*ys, *(grad([y], [x], [x])[0] for y in ys), F.cast(F.cast(x, np.float16), x.dtype)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_our_own_kernels_formulas_fuse_too(gpu, dtype):
    with using_config("use_cudnn", "never"):
        compiled = fuses(activations, Variable(gpu.asarray(np.array(VALUES, dtype))))
    assert set(labels(compiled)) == {"Fused", "NoNans"}


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", FLOATS)
def test_our_own_formulas_compile_when_fused(toolchain, strict, monkeypatch, dtype):
    found = generated(fuses(activations, Variable(strict.ones(2, dtype))))
    found += generated(fuses(lambda x: [F.cast(F.cast(x, "e"), "f")], strict.ones(2, "f")))
    monkeypatch.undo()
    for kernel in found:
        compile_for_sm_90(toolchain, kernel, 3)


@pytest.mark.parametrize("network, share", [("small", 0.5), ("mlp", 0.5), ("cnn", 0.75)])
def test_launches_for_a_hessian_vector_product(strict, network, share):
    f, arguments = launches.product(network, strict.asarray, batch=4)
    eager, fused = (launches.count(g, *arguments) for g in (f, jit(f, fuse=True)))
    assert 20 < fused <= share * eager


@pytest.mark.slow
@pytest.mark.parametrize("network", ["small", "mlp", "cnn"])
def test_the_benchmarks_products_are_the_cpus(gpu, network):
    f, arguments = launches.product(network, gpu.asarray, batch=4)
    compiled, (on_host, same) = jit(f, fuse=True), launches.product(network, np.asarray, batch=4)
    compiled(*arguments)
    for found, expected in zip(compiled(*arguments), on_host(*same), strict=True):
        scale = abs(expected.array).max()
        np.testing.assert_allclose(found.array.get(), expected.array, 0, 1e-4 * scale)


@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize("network", ["small", "mlp", "cnn"])
def test_the_benchmarks_kernels_compile_for_sm_90(toolchain, strict, monkeypatch, network):
    f, arguments = launches.product(network, strict.asarray, batch=4)
    (compiled := jit(f, fuse=True))(*arguments)
    kernels = set(generated(compiled))
    monkeypatch.undo()
    assert kernels
    for kernel in kernels:
        compile_for_sm_90(toolchain, kernel, 2)


def test_the_backward_pass_of_a_compiled_call_is_fused_too(strict):
    compiled, x = jit(lambda x: F.sin(F.tanh(x) * x), fuse=True), Variable(strict.ones(2))
    expected = [grad([compiled(x)], [x])[0].array.get() for _ in range(3)][0]
    y = compiled(x)
    strict.launched.clear()
    np.testing.assert_allclose(grad([y], [x])[0].array.get(), expected)
    assert [name[:5] for name in strict.launched] == ["fused"]


def writes_into_a_view(xp, x):
    y = x + 1
    view = y[:1]
    view *= 5
    return [y]


def writes_behind_a_view(xp, x):
    y = x + 1
    view = y[:1]
    y *= 5
    return [view]


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: [xp.cumsum(x) + 1],
        lambda xp, x: [x + 1 if (x < 0).any() else x - 1],
        lambda xp, x: [x + 1 if x.max() > 0 else x - 1],
        lambda xp, x: [(x.astype(np.uint64) + 1).astype(float)],
        lambda xp, x: [(x.astype(int) ** 3).astype(float)],
        writes_into_a_view,
        writes_behind_a_view,
    ],
)
def test_a_node_with_no_formula_ends_the_run(strict, function):
    compiled = fuses(lambda x: [F.exp(node(function)(x * x)[0]) + 1], strict.asarray([1.5, 2]))
    assert labels(compiled) == ["Fused", "Call", "Fused"]


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: [x + xp.asarray([1.0, 2.0])],
        lambda xp, x: [xp.exp(x, out=xp.empty_like(x))],
        lambda xp, x: [x.T * 2 - x.sum(0), xp.ones_like(x)],
    ],
)
def test_constants_outputs_and_transposes(gpu, function):
    assert "Call" not in labels(fuses(node(function), gpu.asarray([[1.5, 2], [3, 4]])))


def test_a_write_shows_under_every_name_of_the_array(gpu):
    def function(xp, x):
        y = other = x + 1
        y *= x.astype(np.float64)
        return [other]

    assert labels(fuses(node(function), gpu.asarray(np.float32([1.5, 2])))) == ["Fused"]


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 1), (2, 1, 1)], ids=str)
def test_a_smaller_value_that_is_also_a_result_keeps_its_shape(gpu, shape):
    def f(x, row):
        small = F.exp(x)
        return small, small * row + F.sin(x), x > 0

    fuses(f, gpu.asarray(np.random.uniform(size=shape)), gpu.ones((3, 1)))


def test_each_line_is_rounded_as_in_eager_mode(gpu):
    x = gpu.asarray(np.random.randn(50).astype(np.float32))
    fuses(lambda x, square: [x * x - square], x, x * x, ulps=0)


def test_many_arrays_are_split_among_kernels_that_cuda_can_launch(strict):
    xs = [strict.full((1, 2, 1, 2), float(i)) for i in range(200)]
    found = generated(fuses(lambda xs: [sum(xs), *(x * 2 for x in xs)], xs))
    counts = [", ".join(kernel.arguments[:2]).count(",") + 1 for kernel in found]
    assert len(found) < 20 and (max(counts) + 1) * (16 + 16 * 4) <= 4096


def test_each_result_is_an_array_of_its_own(strict):
    compiled, x = jit(lambda x: [F.identity(x), x + 1, x + 1], fuse=True), strict.ones(2)
    results = [y.array for _ in range(4) for y in compiled(Variable(x))][6:]
    assert len({array.data.ptr for array in [x, *results]}) == 7


def test_noise_is_new_at_each_call_and_is_eager_modes(gpu):
    def f(x):
        return F.dropout(F.rrelu(x) * 2) + 1

    compiled, x = jit(f, fuse=True), gpu.full(50, -1.0)
    for seed in range(3):
        minichain.seed(seed)
        found = compiled(x).array.get()
        minichain.seed(seed)
        np.testing.assert_array_equal(found, f(x).array.get())


@pytest.mark.parametrize("policy, calls", [("auto", 0), ("always", 2)])
def test_cudnn_gives_way_unless_the_user_insists(strict, policy, calls):
    x = Variable(strict.ones(2))
    with using_config("use_cudnn", policy):
        compiled = fuses(lambda x: grad([F.tanh(x * x)], [x], [x]), x)
        cudnn.find_provider().calls.clear()
        compiled(x)
    assert len(cudnn.find_provider().calls) == calls


def test_a_kernel_that_fails_is_reported_once_and_done_without(strict, monkeypatch):
    def fail(*_):
        raise RuntimeError("NVRTC_ERROR_COMPILATION")

    compiled, x = jit(lambda x: x * x + 1, fuse=True), strict.full(1, 2.0)
    compiled(x), compiled(x)
    monkeypatch.setattr(formulas, "line_by_line", fail)
    with pytest.warns(RuntimeWarning, match="without fusion, which failed with .* NVRTC"):
        assert compiled(x).item() == 5
    assert compiled(x).item() == 5 and "Fused" not in labels(compiled)


def test_a_method_and_a_pickle_stay_fused(strict):
    class Model:
        forward = jit(lambda self, x: x * x, fuse=True)

    for compiled in Model().forward, pickle.loads(pickle.dumps(jit(F.square, fuse=True))):
        compiled(strict.ones(2))
        assert labels(compiled) == ["Fused"]
