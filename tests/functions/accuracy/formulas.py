"""Each function beside its textbook formula.

Each file in ``families/`` adds what its function ``formulas`` yields.
"""

import math

import numpy as np
from mpmath import hypot

import minichain
import minichain.functions as F
from tests.functions.accuracy.formula import (
    LAST_FACTOR,
    NOTHING_WIDER,
    Formula,
    cancelling,
    each,
    image,
    labels,
    rows,
)
from tests.functions.accuracy.series import arctan, cos, erf, exp, lift, log, normal_cdf, sin
from tests.functions.case import families

#: Their results and derivatives only copy, choose or count elements, so nothing is rounded.
DATA_MOVEMENT = """
    accuracy argmax argmin concat diagonal expand_dims flatten flip forget identity moveaxis pad
    reshape select_item separate split_axis squeeze stack swapaxes transpose where
""".split()


def sigmoid(x):
    return 1 / (1 + exp(-x))


def tanh(x):
    return 2 * sigmoid(2 * x) - 1


def softplus(x):
    return log(1 + exp(x))


def leaky(x, slope):
    return x if x.value > 0 else x * slope


def elu(x, alpha):
    return x if x.value > 0 else alpha * (exp(x) - 1)


def clip(x, low, high):
    return lift(low) if x.value < low else lift(high) if x.value > high else x


def absolute(x):
    return x * ((x.value > 0) - (x.value < 0))


def largest(*xs):
    winners = [x for x in xs if x.value == max(x.value for x in xs)]
    return sum(winners) / len(winners)


def log_softmax(x, *others):
    peak = max(z.value for z in (x, *others))
    return x - peak - log(sum(exp(z - peak) for z in (x, *others)))


def standardized(a, b, c, eps):
    mean = (a + b + c) / 3
    return (a - mean) * (sum((x - mean) * (x - mean) for x in (a, b, c)) / 3 + eps) ** -0.5


def positive(x, *_):
    return x > 0


def nonzero(*xs):
    return xs[-1] != 0


THREE_TERMS = {"Terms that overflow": lambda n, *xs: 0 if n else sum(map(abs, xs))}
TWO_PRODUCTS = {"Terms that overflow": lambda n, a, b, c: 0 if n else abs(a * b) + abs(c * b)}


def unary():
    for name, exact in {
        "exp": exp,
        "expm1": lambda x: exp(x) - 1,
        "sinh": lambda x: (exp(x) - exp(-x)) / 2,
        "cosh": lambda x: (exp(x) + exp(-x)) / 2,
        "arctan": arctan,
        "erf": erf,
        "gelu": lambda x: x * normal_cdf(x),
        "softplus": softplus,
        "square": lambda x: x * x,
        "absolute": absolute,
        "sign": lambda x: lift((x.value > 0) - (x.value < 0)),
        "heaviside": lambda x: lift(int(x.value > 0)),
        "relu": lambda x: leaky(x, 0),
        "leaky_relu": lambda x: leaky(x, 0.2),
        "clipped_relu": lambda x: clip(leaky(x, 0), 0, 20),
        "elu": lambda x: elu(x, 1),
        "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    }.items():
        yield Formula(name, getattr(F, name), exact)
    right_half = {"Working from the output": lambda n, x: n > 0 and x > -1}
    yield Formula("sigmoid", F.sigmoid, sigmoid, exceptions=right_half)
    both_halves = {"Working from the output": lambda n, x: n > 0 and abs(x) > 1}
    yield Formula("tanh", F.tanh, tanh, exceptions=both_halves)
    for name, exact in {"sin": sin, "cos": cos, "tan": lambda x: sin(x) / cos(x)}.items():
        yield Formula(name, getattr(F, name), exact, limits=False)
    for name, exact in {"log": log, "sqrt": lambda x: x**0.5, "rsqrt": lambda x: x**-0.5}.items():
        yield Formula(name, getattr(F, name), exact, positive)
    yield Formula("log1p", F.log1p, lambda x: log(1 + x), lambda x: x > -1)
    yield Formula("clip", lambda x: F.clip(x, -1, 2), lambda x: clip(x, -1, 2))
    yield Formula("cast", lambda x: F.cast(F.cast(x, "d"), x.dtype), lambda x: x)
    yield Formula("leaky_relu tiny", lambda x: F.leaky_relu(x, 1e-7), lambda x: leaky(x, 1e-7))
    for beta in 4, -0.25:
        yield Formula(
            f"softplus beta={beta}",
            *(lambda b: (lambda x: F.softplus(x, b), lambda x: softplus(b * x) / b))(beta),
        )
    yield Formula(
        "rrelu",
        lambda x: F.rrelu(x, r=np.full(x.shape, 0.3)),
        lambda x: x * 0.3 if x.value < 0 else x,
    )
    yield Formula("dropout", lambda x: F.dropout(x, mask=np.full(x.shape, 1.1)), lambda x: x * 1.1)
    yield Formula(
        "sigmoid_cross_entropy",
        lambda x: F.sigmoid_cross_entropy(x, labels(x, 1), reduce="no"),
        lambda x: -log(sigmoid(x)),
    )


def with_number(n):
    """The operators read the same for Variables and for Series."""
    yield f"+ {n}", lambda x: x + n, None
    yield f"- {n}", lambda x: x - n, None
    yield f"- from {n}", lambda x: n - x, None
    yield f"* {n}", lambda x: x * n, None
    yield f"/ {n}", lambda x: x / n, None
    yield f"/ into {n}", lambda x: n / x, nonzero
    yield f"** of {n}", lambda x: n**x, None


def to_the(n):
    return lambda x: x**n


def operators():
    for n in 3, 1000, 100000, 1e-9, 1e-44:
        for name, f, domain in with_number(n):
            yield Formula(name, f, f, domain)
    for n in 3, 4, 8, 11, -1, -2, -7, 2049:
        yield Formula(f"** {n}", to_the(n), to_the(n), nonzero, exceptions=LAST_FACTOR)
    for n in 0.25, 2.5, -1.5:
        yield Formula(f"** {n}", to_the(n), to_the(n), positive)
    for name, f, domain in (
        ("+", lambda a, b: a + b, None),
        ("-", lambda a, b: -a - b, None),
        ("*", lambda a, b: a * b, None),
        ("/", lambda a, b: a / b, nonzero),
    ):
        yield Formula(name, f, f, domain, homogeneous=True)

    def factors(n, a, b):
        return max(abs(b) ** n, exp((b - n) * log(lift(a))).value)

    yield Formula("**", pow, lambda a, b: a**b, positive, exceptions={NOTHING_WIDER: factors})


def binary():
    yield Formula("maximum", F.maximum, lambda a, b: largest(a, b))
    yield Formula("minimum", F.minimum, lambda a, b: -largest(-a, -b))
    yield Formula("prelu", lambda x, W: F.prelu(x, W, 0), lambda x, W: x * W if x.value < 0 else x)
    yield Formula(
        "gaussian",
        lambda m, v: F.gaussian(m, v, eps=np.full(m.shape, 0.5)),
        lambda m, v: m + exp(v / 2) * 0.5,
    )
    yield Formula(
        "gaussian_kl_divergence",
        lambda m, v: F.gaussian_kl_divergence(m, v, "no"),
        lambda m, v: (m * m + exp(v) - v - 1) / 2,
    )
    yield Formula(
        "bernoulli_nll",
        lambda x, y: F.bernoulli_nll(x, y, "no"),
        lambda x, y: x * softplus(-y) + (1 - x) * softplus(y),
        lambda x, y: 0 <= x <= 1,
    )
    yield Formula(
        "huber_loss",
        lambda x, t: F.huber_loss(x, t, 2, "no"),
        lambda x, t: clip(x - t, -2, 2) * (x - t - clip(x - t, -2, 2) / 2),
    )
    for name, exact in {
        "mean_squared_error": lambda a, b: (a - b) * (a - b) / 8,
        "mean_absolute_error": lambda a, b: absolute(a - b) / 8,
    }.items():
        yield Formula(
            name,
            each(lambda x, name=name: getattr(F, name)(F.pad(x[:1], (0, 7)), F.pad(x[1:], (0, 7)))),
            exact,
            exceptions={"Terms that overflow": lambda n, a, b: 2 * abs(a - b)},
        )
    yield Formula(
        "fixed_batch_normalization",
        lambda x, var: F.fixed_batch_normalization(
            x[None], np.ones(len(x)), np.zeros(len(x)), np.zeros(len(x)), var, eps=2**-16
        )[0],
        lambda x, var: x * (var + 2**-16) ** -0.5,
        lambda x, var: var >= 0,
        exceptions={"Terms that overflow": lambda n, x, var: (n > 2) * 7 * abs(x)},
    )
    yield Formula(
        "lstm",
        lambda c, x: F.lstm(c[:, None], rows(x, x, x, x))[1][:, 0],
        lambda c, x: tanh((tanh(x) + c) * sigmoid(x)) * sigmoid(x),
        exceptions={"Working from the output": lambda n, c, x: (1 + abs(c)) ** n if n else 0},
    )


def sums():
    """Each adds up three numbers, in its forward or in its backward."""

    def slope(copies):
        def f(*xs):
            x = minichain.Variable(np.zeros(len(xs[0]), xs[0].dtype))
            return minichain.grad([copies(x)], [x], [rows(*xs)], enable_double_backprop=True)[0]

        return f

    def thrice(x):
        return np.arange(len(x))[:, None].repeat(3, 1)

    for name, ours in {
        "sum": lambda *xs: F.sum(rows(*xs), 1),
        "sum_to": lambda *xs: F.sum_to(F.stack(xs), xs[0].shape),
        "cumsum": lambda *xs: F.cumsum(rows(*xs), 1)[:, 2],
        "scatter_add": lambda a, *b: F.scatter_add(a, thrice(a)[:, :2], rows(*b)),
        "broadcast_to": slope(lambda x: F.broadcast_to(x[:, None], (len(x), 3))),
        "tile": slope(lambda x: F.tile(x[:, None], 3)),
        "repeat": slope(lambda x: F.repeat(x[:, None], 3, 1)),
        "get_item": slope(lambda x: x[thrice(x)]),
        "embed_id": slope(lambda x: F.embed_id(thrice(x), x[:, None])[..., 0]),
    }.items():
        yield Formula(
            name, ours, lambda a, b, c: a + b + c, homogeneous=True, exceptions=THREE_TERMS
        )
    for name, ours in {
        "mean": lambda *xs: F.mean(rows(*xs), 1),
        "average_pooling_2d": lambda *xs: F.average_pooling_2d(image(*xs), (1, 3))[:, 0, 0, 0],
    }.items():
        yield Formula(name, ours, lambda a, b, c: (a + b + c) / 3, homogeneous=True)


def products():
    def grouped(convolve):
        def f(a, b, c):
            x, W = rows(a, c).reshape(1, -1, 1, 1), rows(b, b)[..., None, None]
            W = W if convolve is F.convolution_2d else W.reshape(-1, 1, 1, 1)
            return convolve(x, W, groups=len(a))[0, :, 0, 0]

        return f

    for name, ours in {
        "matmul": lambda a, b, c: (rows(a, c)[:, None] @ rows(b, b)[..., None])[:, 0, 0],
        "einsum": lambda a, b, c: F.einsum("ni,ni->n", rows(a, c), rows(b, b)),
        "tensordot": each(lambda x: F.tensordot(x[::2], x[[1, 1]], 1)),
        "linear": each(lambda x: F.linear(x[None, ::2], x[None, [1, 1]])),
        "convolution_2d": grouped(F.convolution_2d),
        "deconvolution_2d": grouped(F.deconvolution_2d),
    }.items():
        yield Formula(
            name, ours, lambda a, b, c: a * b + c * b, homogeneous=True, exceptions=TWO_PRODUCTS
        )
    for name, ours in {
        "prod": lambda *xs: F.prod(rows(*xs), 1),
        "cumprod": lambda *xs: F.cumprod(rows(*xs), 1)[:, 2],
        "einsum of three": lambda *xs: F.einsum("n,n,n->n", *xs),
    }.items():
        yield Formula(name, ours, lambda a, b, c: a * b * c, homogeneous=True)
    yield Formula(
        "inv",
        lambda a, b: F.inv(rows(a, -b, b, a).reshape(-1, 2, 2))[:, 0, 0],
        lambda a, b: a / (a * a + b * b),
        lambda a, b: a or b,
        homogeneous=True,
        exceptions={
            "Terms that cancel": lambda n, a, b: 2 * math.factorial(n) / hypot(a, b) ** (n + 1),
            NOTHING_WIDER: lambda n, a, b: abs(a) + abs(b),
        },
    )
    yield Formula(
        "mean weighted",
        lambda w, x: F.mean(rows(x, 0 * x), 1, rows(w, 0 * w + 1)),
        lambda w, x: w * x / (w + 1),
        positive,
        limits=False,
        homogeneous=True,
        exceptions={
            "Terms that cancel": lambda n, w, x: (
                n and math.factorial(n) * (abs(x) + w + 1) / (w + 1) ** n
            )
        },
    )


def choices():
    yield Formula("max", lambda *xs: F.max(rows(*xs), 1), lambda a, b, c: largest(a, b, c))
    yield Formula("min", lambda *xs: F.min(rows(*xs), 1), lambda a, b, c: -largest(-a, -b, -c))
    yield Formula(
        "max_pooling_2d",
        lambda *xs: F.max_pooling_2d(image(*xs), (1, 3))[:, 0, 0, 0],
        lambda a, b, c: max(a, b, c, key=lambda x: x.value),
    )
    for name, ours, exact in (
        ("logsumexp", lambda x: F.logsumexp(x, 1), lambda a, b, c: log(exp(a) + exp(b) + exp(c))),
        ("softmax", lambda x: F.softmax(x)[:, 0], lambda a, b, c: exp(log_softmax(a, b, c))),
        ("log_softmax", lambda x: F.log_softmax(x)[:, 0], lambda a, b, c: log_softmax(a, b, c)),
        (
            "softmax_cross_entropy",
            lambda x: F.softmax_cross_entropy(x, labels(x, 0), reduce="no"),
            lambda a, b, c: -log_softmax(a, b, c),
        ),
        (
            "softmax_cross_entropy soft",
            lambda x: F.softmax_cross_entropy(x, np.eye(3)[labels(x, 0)], reduce="no"),
            lambda a, b, c: -log_softmax(a, b, c),
        ),
    ):
        yield Formula(name, lambda *xs, ours=ours: ours(rows(*xs)), exact)


def normalizations(eps):
    def layer(*xs):
        return F.layer_normalization(rows(*xs), np.ones(3), np.zeros(3), eps)[:, 0]

    def batch(*xs):
        return F.batch_normalization(F.stack(xs), np.ones(len(xs[0])), np.zeros(len(xs[0])), eps)[0]

    for name, ours in {"layer_normalization": layer, "batch_normalization": batch}.items():
        yield Formula(
            f"{name} eps={eps:g}",
            ours,
            lambda a, b, c: standardized(a, b, c, eps),
            lambda *xs: eps or len(set(xs)) > 1,
            limits=False,
            homogeneous=True,
            exceptions=cancelling(lambda *xs: hypot((max(xs) - min(xs)) / 2, eps**0.5)),
        )
    yield Formula(
        f"normalize eps={eps:g}",
        lambda *xs: F.normalize(rows(*xs), eps)[:, 0],
        lambda a, b: a / ((a * a + b * b) ** 0.5 + eps),
        lambda a, b: a or b,
        limits=False,
        homogeneous=True,
        exceptions=cancelling(hypot),
    )


FAMILIES = unary(), operators(), binary(), sums(), products(), choices()
FORMULAS = [f for family in (*FAMILIES, normalizations(0), normalizations(2**-16)) for f in family]
for family in families(__file__):
    FORMULAS += family.formulas()
    DATA_MOVEMENT += getattr(family, "DATA_MOVEMENT", [])


def inputs(formula, dtype):
    """Return tiny, ordinary, huge, tied and widely spread inputs, one tuple in each row."""
    limits = np.finfo(dtype)
    top, tiny, eps = float(limits.max) * 0.9, float(limits.tiny) * 1.7, float(limits.eps)
    big, small = top**0.55, tiny**0.55  # their squares are out of range
    fair, slight = top**0.17, tiny**0.17  # their fourth powers are in range
    sure, edge = -1.2 * math.log(eps), 0.8 * math.log(top)  # 1 + exp(-sure) rounds to 1
    if formula.arity == 1:
        sizes = [tiny, small, slight, eps / 3, 0.01, 0.3, 1, 2.6, 5.5, sure, edge, fair, big, top]
        sizes += [top**0.3, tiny**0.3]
        found = [(0,)] + [(sign * size,) for size in sizes for sign in (1, -1)]
    elif formula.arity == 2:
        sizes = [small, slight, 0.7, fair, big]
        found = [(a, b) for a in sizes for b in sizes]
        found += [(0, 1.3), (1.3, 0), (0, 0), (-0.4, 2.2), (0.4, -2.2), (1, sure), (0, -sure)]
        found += [(top, top), (top, -top), (tiny, tiny), (top, 3), (tiny, 0.1), (0, eps), (big, 0)]
        found += [(tiny**0.8, tiny**0.4), (top**0.9, top**0.6)]
    else:
        found = [(0.3, -1.1, 0.8), (1, 1, 1), (0, 0, 0), (2, 2, -1), (top, top, top)]
        found += [(s, 0, -s) for s in (tiny, small, slight, fair, big, top)]
        found += [(s, -0.4 * s, 2.5 * s) for s in (small, slight, fair, big)]
        for s in sure / 2, sure, edge:
            found += [(s, 0.5, -1), (0.5, s, -1), (0, -s, -s), (s, s, 0)]
        found += [(big, big, small), (small, small, big), (fair, slight, 1), (top, top, -top)]
        found += [(1 / eps - 9, 1 / eps - 8, 1 / eps - 5)]
    for i in range(formula.arity if formula.limits else 0):
        others = (0.5, -1)[: formula.arity - 1]
        found += [(*others[:i], x, *others[i:]) for x in (math.inf, -math.inf)]
    found = np.array(found, dtype)
    return found[[bool(not formula.domain or formula.domain(*row)) for row in found.tolist()]]
