"""Seeded random programs against eager mode, also with other compilers and under sanitizers.

The numbers are small integers, so sums and products are exact in any order, and results must be
equal. Shapes include 0, 1 and the lengths around a vector's.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable
from tests.native.support import check_native, fused, needs_compiler, node
from tests.transforms.test_random_programs import N, random_program

pytestmark = needs_compiler

LENGTHS = [1, 1, 2, 2, 3, 3, 5, 8, 10, 16, 17, 33]


def random_array(rng, shape, dtype):
    """It has its axes in any order in memory, and may have gaps or run backwards."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1], len(shape))
    block = rng.integers(-3, 4, [shape[i] * abs(steps[i]) for i in order])
    block = np.asarray(block).astype(dtype).transpose(np.argsort(order))
    return block[*(slice(None, None, step) for step in steps), ...]


def random_slices(rng, shape):
    ends = (sorted(rng.integers(0, n + 1, 2).tolist()) for n in shape)
    return (*(slice(*pair) if rng.random() < 0.5 else any_step(rng) for pair in ends), ...)


def any_step(rng):
    return slice(None, None, int(rng.choice([1, 2, -1, -3])))


def random_index(rng, x, y):
    """Integers, slices, new axes, and arrays that are computed from y, mixed in any order."""
    parts, seed = [], y.ravel()[:2].astype(np.int64)
    for n in x.shape:
        picks = [any_step(rng)]
        if n and seed.size:
            array = np.minimum(np.maximum(seed, -n), n - 1)
            picks += [int(rng.integers(-n, n)), array, array[:, None]]
        parts += [picks[rng.integers(len(picks))], *[None] * (rng.random() < 0.2)]
    return (*parts, ...)


def like(y, shape):
    """Any values of y, in another shape."""
    places = np.arange(int(np.prod(shape))).reshape(shape)
    return y.take(places % y.size) if y.size else np.ones_like(y, shape=shape)


def axes(rng, x):
    return tuple(np.flatnonzero(rng.random(x.ndim) < 0.5).tolist())


def written(rng, x, y):
    x = x.copy("K")
    part = x[random_slices(rng, x.shape)]
    how = rng.integers(3)
    if how == 0:
        part[...] = like(y, part.shape)
    elif how == 1:
        part *= like(x, part.shape[-1:])
    else:
        part += part[*[slice(None, None, -1)] * part.ndim, ...]
    return x


def scattered(rng, x, y):
    x, index = x.copy(), random_index(rng, x, y)
    np.add.at(x, index, like(y, x[index].shape).astype(x.dtype))
    return x


def product(rng, x, y):
    if not x.ndim:
        return x * y
    columns = int(rng.choice([1, 3, 10, 16, 40, 70]))
    if rng.random() < 0.5:
        return x @ like(y, (x.shape[-1], columns))
    return x @ like(y, (*x.shape[:-2], columns, x.shape[-1])).swapaxes(-1, -2)


def einsum(rng, x, y):
    first, extra = "abcdefgh"[: x.ndim], int(rng.choice(LENGTHS))
    second = "".join(rng.permutation([*(c for c in first if rng.random() < 0.6), "z"]))
    output = "".join(rng.permutation([c for c in first + "z" if rng.random() < 0.6]))
    other = like(y, [extra if c == "z" else x.shape[first.index(c)] for c in second])
    return np.einsum(f"{first},{second}->{output}", x, other)


def joined(rng, x, y):
    return np.concatenate([x, like(y, x.shape), x], rng.integers(x.ndim)) if x.ndim else x


OPERATIONS = [
    lambda rng, x, y: x * like(y, x.shape[rng.integers(x.ndim + 1) :]) + 1,
    lambda rng, x, y: np.where(x > like(y, x.shape), x, 2),
    lambda rng, x, y: np.maximum(x, x.T.T[*[slice(None, None, -1)] * x.ndim, ...]),
    lambda rng, x, y: x.transpose(rng.permutation(x.ndim)),
    lambda rng, x, y: x.reshape(rng.permutation(x.shape)),
    lambda rng, x, y: x[random_slices(rng, x.shape)],
    lambda rng, x, y: x[random_index(rng, x, y)],
    lambda rng, x, y: np.broadcast_to(x[..., None], (*x.shape, 3)),
    lambda rng, x, y: x - x.sum(axes(rng, x), keepdims=True),
    lambda rng, x, y: x.sum(axes(rng, x)),
    lambda rng, x, y: x.max(axes(rng, x)) if x.size else x,
    lambda rng, x, y: x.argmin(rng.integers(x.ndim)) if x.size and x.ndim else x,
    lambda rng, x, y: (x > 0).all(axes(rng, x)) + (x < 0).any() * np.int8(2),
    lambda rng, x, y: x.astype(rng.choice(["f", "d", "i", "q"])),
    lambda rng, x, y: np.pad(x, rng.integers(3, size=(x.ndim, 2))) if x.ndim else x,
    written,
    written,
    scattered,
    product,
    product,
    einsum,
    joined,
]


def array_program(seed):
    def forward(xp, *inputs):
        rng, found = np.random.default_rng(seed), list(inputs)
        for _ in range(10):
            x, y = (found[i] for i in rng.integers(max(0, len(found) - 4), len(found), 2))
            if x.size < 5000 and x.ndim < 5:
                z = OPERATIONS[rng.integers(len(OPERATIONS))](rng, x[...], y[...])[...]
                found.append(z.clip(-9, 9)[...] if rng.random() < 0.8 or z.size > 99 else z)
        return [found[i] for i in sorted({*rng.integers(len(found), size=3), len(found) - 1})]

    return node(forward)


@pytest.mark.sweep(25)
@pytest.mark.parametrize("seed", range(150))
def test_array_operations(seed):
    rng = np.random.default_rng([seed, 1])
    shapes = [rng.choice(LENGTHS + [0] * (seed % 5 == 0), rng.integers(4)) for _ in range(3)]
    dtypes = rng.choice(["f", "f", "d", "i"], 3)
    first, second = ([*map(random_array, [rng] * 3, shapes, dtypes)] for _ in range(2))
    f = array_program(seed)
    compiled = check_native(f, *first, ulps=0)
    for found, expected in zip(compiled(*second), f(*second), strict=True):  # in other layouts
        np.testing.assert_array_equal(found.array, expected.array, strict=True)


@pytest.mark.sweep(8)
@pytest.mark.parametrize("seed", range(40))
def test_convolutions_and_pooling(seed):
    rng = np.random.default_rng(seed)
    groups, channels, filters, stride, dilate = rng.integers(1, [3, 5, 15, 3, 3]).tolist()
    ksize, pad = rng.integers(1, 4, 2).tolist(), int(rng.integers(3))
    size = rng.choice([1, 2, 8, 16, 21]), groups * channels, *rng.integers(7, 14, 2)
    shapes = size, (groups * filters, channels, *ksize), (groups * filters,)
    xs = [Variable(random_array(rng, shape, "fd"[seed % 2])) for shape in shapes]

    def f(*xs):
        y = F.convolution_2d(*xs, stride, pad, groups=groups, dilate=dilate)
        y = F.max_pooling_2d(y, 2, 1 + seed % 3 // 2, seed % 4 // 3, cover_all=seed % 4 < 3)
        return y, *minichain.grad([y], xs, [F.sign(y)])

    check_native(f, *xs, ulps=0)


@pytest.mark.sweep(6)
@pytest.mark.parametrize("seed", range(24))
def test_hessian_vector_products(seed):
    rng = np.random.default_rng(seed)
    f = random_program(rng)

    def product(x, v):
        return minichain.hvp(lambda z: F.sum(f(z) ** 2), x, v)

    compiled, (x, v) = fused(product, *rng.normal(size=(2, N))), rng.normal(size=(2, N))
    np.testing.assert_allclose(compiled(x, v).array, product(x, v).array, 1e-10, 1e-12)
    assert compiled.fallback_reason is None


def run_again(tests, **environment):
    """Run the sample of some tests in this folder, in a new process with another compiler."""
    paths = [f"{Path(__file__).parent / name}.py" for name in tests]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--sample=1", *paths]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-3000:] + done.stderr


def sanitized():
    """Python itself was built without AddressSanitizer, so its library has to be loaded first."""
    library = subprocess.getoutput("gcc -print-file-name=libasan.so")
    if sys.platform != "linux" or not os.path.isabs(library):
        pytest.skip("needs gcc's AddressSanitizer")
    flags = "-fsanitize=address,undefined -fno-sanitize-recover"
    return {"CC": f"gcc {flags}", "LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"}


@pytest.mark.slow
def test_under_the_sanitizers():
    run_again(["test_random_programs", "test_safety"], **sanitized())


@pytest.mark.slow
def test_the_sanitizer_would_notice(tmp_path):
    script = """
import numpy as np, minichain
short = np.lib.stride_tricks.as_strided(np.ones(1000), (1100,), (8,))
f = minichain.jit(lambda x: x * x, fuse=True)
f(np.ones(1100)), f(np.ones(1100)), f(short)
"""
    environment = os.environ | sanitized() | {"MINICHAIN_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"heap-buffer-overflow" in done.stderr
    innermost = next(line for line in done.stderr.splitlines() if b" #0 " in line)
    assert bytes(tmp_path) in innermost  # the read was the built code's, and not NumPy's


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["clang", "gcc -march=x86-64", "gcc -march=haswell"])
def test_with_other_compilers_and_narrower_vectors(compiler):
    macros = subprocess.getoutput("gcc -march=native -dM -E -x c /dev/null")
    if not shutil.which(compiler.split()[0]) or ("march" in compiler and "__AVX2__" not in macros):
        pytest.skip(f"cannot run {compiler}")
    run_again(["test_random_programs", "test_functions"], CC=compiler)
