"""What each kernel computes, in NumPy.

They stand in for the kernels where there is no compiler, and are what the compiled
kernels are compared with where there is one.
"""

import numpy as np
from scipy import special

from minichain.backend.cudnn_binding import MAX_SIZE


def philox(key, counter):
    """Philox4x32-10, on four arrays of 32-bit words."""
    a, b, c, d = (np.asarray(word, np.uint64) for word in counter)
    k0, k1, low = int(key) % 2**32, int(key) >> 32, 2**32 - 1
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ k0, q & low, (p >> 32) ^ d ^ k1, p & low
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return a, b, c, d


def units(key, like):
    """Two numbers in [0, 1) for each element."""
    a, b, c, d = philox(key, (np.arange(like.size), 0, 0, 0))
    if like.dtype == np.float64:
        pair = [((high << 32 | low) >> 11) / 2**53 for high, low in ((a, b), (c, d))]
    else:
        pair = [((high >> 8) / 2**24).astype(np.float32) for high in (a, c)]
    return [values.reshape(like.shape) for values in pair]


def normal(key, like):
    u, v = units(key, like)
    return np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * v)


def rrelu(x, key, low, width):
    u = units(key, x)[0]
    r = (u * width.astype(u.dtype) + low.astype(u.dtype)).astype(x.dtype)
    return np.where(x < 0, x * r, x), r


def windows(sizes):
    """Yield each window's place, with the offsets and places of its pixels."""
    _, height, width, rows, columns, kh, kw, sy, sx, top, left = map(int, sizes)
    for r, c in np.ndindex(rows, columns):
        ys, xs = np.divmod(np.arange(kh * kw), kw)
        ys, xs = ys + r * sy - top, xs + c * sx - left
        inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
        yield (r, c), np.flatnonzero(inside), ys[inside], xs[inside]


def find_winners(x, *sizes):
    y, offsets = np.empty((2, len(x), *sizes[3:5], sizes[0]))
    for (r, c), numbers, ys, xs in windows(sizes):
        y[:, r, c], offsets[:, r, c] = x[:, ys, xs].max(1), numbers[x[:, ys, xs].argmax(1)]
    return y, offsets


def winners(offsets, sizes):
    *_, kw, sy, sx, top, left = sizes
    channel, r, c, image = np.indices(offsets.shape)
    return channel, r * sy - top + offsets // kw, c * sx - left + offsets % kw, image


def scatter_to_winners(gy, offsets, *sizes):
    gx = np.zeros((len(gy), *sizes[1:3], sizes[0]))
    np.add.at(gx, winners(offsets, sizes), gy)
    return gx


def wide(x):
    return x.astype(np.promote_types(x.dtype, np.float32))


FORMULAS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu_grad": lambda y, gy: np.where(y > 0, gy, 0),
    "heaviside": lambda x: x > 0,
    "clipped_relu": lambda x, z: np.clip(x, 0, z),
    "clipped_relu_grad": lambda x, gy, z: np.where((x > 0) & (x < z), gy, 0),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(wide(x))),
    "elu_grad": lambda x, gy, alpha: gy * np.where(x > 0, 1, alpha * np.exp(wide(x))),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x.astype(np.float64))),
    "sigmoid_grad": lambda y, gy: wide(gy) * y * (1 - wide(y)),
    "tanh": np.tanh,
    "tanh_grad": lambda y, gy: gy * (1 - wide(y) * y),
    "scale_negative": lambda x, value, slope, zero_too: np.where(
        x <= 0 if zero_too else x < 0, value * slope, value
    ),
    "slope_gradient": lambda x, gy: np.where(x < 0, wide(x) * gy, 0),
    "rrelu": rrelu,
    "restore_nan": lambda x, y: np.where(np.isnan(x), x, y),
    "outside": lambda index, length: (index < -length) | (index >= length),
    "find_winners": find_winners,
    "gather_winners": lambda x, offsets, *sizes: x[winners(offsets, sizes)],
    "scatter_to_winners": scatter_to_winners,
}
#: The lines of fused kernels that are not NumPy's function of the same name.
LINES = {
    "astype": lambda x: x,
    "mantissa": lambda x: np.frexp(x)[0],
    "exponent": lambda x: np.frexp(x)[1],
    "erf": special.erf,
    "ndtr": special.ndtr,
}
#: These also take their output, for its shape and dtype.
GENERATORS = {"uniform": lambda key, like: units(key, like)[0], "normal": normal}


def line_by_line(kernel, inputs):
    values = {f"in{i}": x for i, x in enumerate(inputs)}
    for name, dtype, formula, operands in kernel.lines:
        function = LINES.get(formula.name) or getattr(np, formula.name)
        result = function(*(values[x] if isinstance(x, str) else x for x in operands))
        values[name] = np.asarray(result).astype(dtype)
    results = [values[name] for name in kernel.outputs]
    return results if len(results) > 1 else results[0]


def launch(kernel, inputs, outputs, axis):
    if hasattr(kernel, "lines"):
        results = line_by_line(kernel, inputs)
    elif kernel.name in GENERATORS:
        results = GENERATORS[kernel.name](*inputs, *outputs)
    else:
        results = FORMULAS[kernel.name](*inputs)
    for out, values in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
        out[...] = values if axis is None else values.sum(axis)


class FakeCudnn:
    """A provider for the strict array type. It takes only what cuDNN takes, and keeps a log."""

    name = "a fake cuDNN"
    rounds_coef = False

    def __init__(self):
        self.calls = []

    def forward(self, mode, coef, x):
        (values,), coef = self._take("forward", mode, x), self._coef(mode, coef, x)
        return self._give(FORMULAS[mode], (values, *coef), x)

    def backward(self, mode, coef, x, y, gy):
        x_values, y_values, gy_values = self._take("backward", mode, x, y, gy)
        coef = self._coef(mode, coef, x)
        arguments = (x_values if coef else y_values, gy_values, *coef)
        return self._give(FORMULAS[f"{mode}_grad"], arguments, x)

    def _take(self, direction, mode, *arrays):
        self.calls.append((direction, mode))
        for array in arrays:
            assert array.flags.c_contiguous and 0 < array.size <= MAX_SIZE
            assert (array.shape, array.dtype) == (arrays[0].shape, arrays[0].dtype)
        return [array._values for array in arrays]

    def _coef(self, mode, coef, x):
        return [x.dtype.type(coef)] if mode in ("clipped_relu", "elu") else []

    def _give(self, formula, arguments, like):
        with np.errstate(all="ignore"):
            return type(like)(np.array(formula(*arguments), like.dtype))
