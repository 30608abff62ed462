r"""A square root S of the loss's Hessian in the model's outputs.

With :math:`\nabla_y^2 \ell = S S^T`, the Gauss-Newton matrix is the sum of :math:`g g^T` over
the gradients :math:`g = J^T s` that the columns s of S send back. A random mix of the columns
gives the same on average, in a single backward pass: that is the Fisher matrix.

The examples do not interact in most losses, so one cotangent holds a column for each of them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.special import ndtri

from minichain.backend import random
from minichain.backend.arrays import Array, peek
from minichain.backend.device import to_cpu
from minichain.backend.reduce import total
from minichain.core.backprop import backpropagate, reachable
from minichain.core.variable import Variable, VariableNode, as_variable, variable_at
from minichain.curvature.data.batches import Batch
from minichain.curvature.data.model_pass import ModelPass
from minichain.curvature.errors import require_count
from minichain.curvature.per_example.rows import Rows, divides, largest
from minichain.curvature.term import Factor, arrays_of, linearized
from minichain.functions.loss.softmax_cross_entropy import SoftmaxCrossEntropy
from minichain.functions.math.softmax import LogSoftmax, softmax

#: Given k, returns k numbers from (0, 1) for each example, as the rows of a NumPy array.
UniformDraw: TypeAlias = Callable[[int], np.ndarray]
#: Columns, each with a sign: -1 where the loss curves downwards, so that it counts negatively.
Columns: TypeAlias = Iterator[tuple[int, Array]]

_MOST_BYTES = 2**31


class Root:
    """A root whose columns are given, each as a matrix with a row for each example."""

    def __init__(self, rows: Rows, columns: Sequence[Array] = ()) -> None:
        self.rows, self._columns = rows, columns
        self.width, self.is_convex = len(columns), True

    def columns(self) -> Columns:
        return ((1, column) for column in self._columns)

    def draw(self, uniform: UniformDraw) -> Array:
        """Return a random s, such that the mean of s s^T is the Hessian."""
        raise NotImplementedError


class Draws:
    """Random mixes of a root's columns: the same on every pass, however the data is cut.

    Each sample has a stream of random numbers, in which each example has its own stretch.
    """

    def __init__(self, samples: int, seed: int | None) -> None:
        self.samples, self._seed = samples, seed

    def renew(self) -> None:
        """Without a seed, take a new key from the global random state."""
        require_count("samples", self.samples, 1)
        if self._seed is not None:
            require_count("seed", self._seed, 0)
        self._key = random.new_key() if self._seed is None else self._seed

    def columns(self, root: Root, batch: Batch) -> Iterator[Array]:
        """Yield the samples, scaled so that their outer products add up to their mean."""
        for sample in range(self.samples):
            uniform = partial(self._uniform, sample, batch, root.rows.count)
            yield root.draw(uniform) * float(self.samples) ** -0.5

    def _uniform(self, sample: int, batch: Batch, count: int, width: int) -> np.ndarray:
        bits = np.random.PCG64([batch.shard, sample, self._key]).advance(int(batch.start) * width)
        return np.random.Generator(bits).random((count, width)).clip(2.0**-53)


def root_of(model: ModelPass) -> Root:
    """Try the cheap forms first. Each is tested against a product with the true Hessian."""
    rows, factor = (
        Rows(model.leaves, model.batch.examples()),
        Factor(model.slopes, model.leaves, False),
    )

    def hessian(u: Array) -> Array:
        return rows.join(factor(rows.split(u)))

    product = hessian(u := rows.probe())
    if not to_cpu(rows.xp.isfinite(product).all()):
        raise FloatingPointError("The loss has no finite second derivative in the model's outputs.")
    if softmaxes := _softmaxes(model.loss, rows.count):
        root = SoftmaxRoot(rows, softmaxes, model.leaves)
        if root.fits(u, product):
            return root
    diagonal = hessian(rows.xp.ones_like(u))
    if rows.agree(product, diagonal * u):
        return DiagonalRoot(rows, diagonal)
    if not rows.agree(rows.scales() * product, hessian(rows.scales() * u)):
        rows = Rows(model.leaves, 1)  # the examples interact, so the batch is one block
    return DenseRoot(rows, hessian)


class DiagonalRoot(Root):
    """For a sum of functions of one output each, such as squared error."""

    def __init__(self, rows: Rows, diagonal: Array) -> None:
        self.rows, self.width = rows, rows.width
        self._roots = {sign: rows.xp.sqrt((sign * diagonal).clip(0)) for sign in (1, -1)}
        self.is_convex = largest(diagonal.clip(None, 0)) <= 16 * rows.eps * largest(diagonal)

    def columns(self) -> Columns:
        for sign in (1,) if self.is_convex else (1, -1):
            yield from ((sign, self._roots[sign] * self.rows.unit(k)) for k in range(self.width))

    def draw(self, uniform: UniformDraw) -> Array:
        normal = ndtri(uniform(self.width)).astype(self.rows.dtype)
        return self._roots[1] * self.rows.xp.asarray(normal)


class DenseRoot(Root):
    """For any loss: each example's block of the Hessian is measured, and then diagonalized."""

    def __init__(self, rows: Rows, hessian: Callable[[Array], Array]) -> None:
        self.rows, self.width = rows, rows.width
        if (size := 8 * rows.count * rows.width**2) > _MOST_BYTES:
            raise ValueError(
                f"The loss ties {rows.width:,} outputs together, and their Hessian would take "
                f"{size / 1e9:,.3g} GB. Use smaller batches, or a loss of a known form: "
                "cross-entropies, or a sum of functions of one output each."
            )
        blocks = np.stack([to_cpu(hessian(rows.unit(k))) for k in range(rows.width)], axis=2)
        values, self._vectors = np.linalg.eigh(blocks.astype(np.float64))
        # A saturated softmax has a tiny block, with the rounding errors of the largest.
        noise = 16 * rows.eps * np.sqrt(rows.width) * abs(values).max(initial=0)
        self._values = np.where(values < -noise, values, values.clip(0))
        self.is_convex = bool((self._values >= 0).all())

    def columns(self) -> Columns:
        for sign in 1, -1:
            for k, lengths in enumerate(np.sqrt((sign * self._values).clip(0)).T):
                if lengths.any():
                    yield sign, self._sent(self._vectors[:, :, k] * lengths[:, None])

    def draw(self, uniform: UniformDraw) -> Array:
        # The symmetric root, which does not depend on how the eigenvectors were chosen.
        z = np.einsum("nik,ni->nk", self._vectors, ndtri(uniform(self.width)))
        return self._sent(np.einsum("nik,nk->ni", self._vectors, np.sqrt(self._values) * z))

    def _sent(self, matrix: np.ndarray) -> Array:
        return self.rows.xp.asarray(matrix.astype(self.rows.dtype))


class SoftmaxHessian:
    """A softmax p inside the loss. Its Hessian in the logits is weight * (diag(p) - p p^T)."""

    def __init__(self, logits: VariableNode, p: Array, weight: Array, axis: int) -> None:
        # Only their place in the graph matters, so p stands in for the logits' values.
        self.logits = variable_at(logits, p)
        self.p, self.weight, self._axis = p, weight, axis
        self._scale = self.logits.xp.sqrt(weight.clip(0))
        self.positions = self.p.size // self.p.shape[axis]

    def times(self, u: Array) -> Array:
        """Multiply by the Hessian."""
        return self.weight * self._centred(self.p * u)

    def root_times(self, z: Array) -> Array:
        return self._scale * self._centred(self.logits.xp.sqrt(self.p) * z)

    def draw(self, uniform: np.ndarray) -> Array:
        """Return the cross-entropy's gradient, but for its sign, at labels drawn from p."""
        xp, shape = self.logits.xp, list(self.p.shape)
        classes, shape[self._axis] = shape[self._axis], 1
        below = self.p.cumsum(self._axis, dtype=np.float64) < xp.asarray(uniform.reshape(shape))
        labels = below.sum(self._axis, keepdims=True).clip(0, classes - 1)
        chosen = labels == xp.arange(classes).reshape(-1, *(1,) * (len(shape) - self._axis - 1))
        return self._scale * (chosen - self.p)

    def _centred(self, x: Array) -> Array:
        return x - self.p * total(x, (self._axis,), True)


class SoftmaxRoot(Root):
    """For cross-entropies, whose classes may be far too many to store a block."""

    def __init__(self, rows: Rows, softmaxes: Sequence[SoftmaxHessian], leaves: Sequence[Variable]):
        logits = [each.logits for each in softmaxes]
        self.rows, self._softmaxes, self._logits = rows, softmaxes, Rows(logits, rows.count)
        self.width, self.is_convex = self._logits.width, True
        self._forward = linearized(logits, leaves, [None] * len(logits), replay=False)[1]
        self._back = Factor(logits, leaves, replay=False)

    def fits(self, u: Array, product: Array) -> bool:
        """Whether these softmaxes explain all of the Hessian, given its product with u."""
        rows = self.rows
        us = self._logits.split(self._logits.join(self._forward(rows.split(u))))
        pairs = list(zip(self._softmaxes, us, strict=True))
        claimed = self._to_outputs([each.times(x) for each, x in pairs])
        size = self._to_outputs([each.weight * each.p * x for each, x in pairs])
        z, scales = self._logits.probe(), rows.scales()
        plain, scaled = (self._to_outputs(self._logits.split(x)) for x in (z, scales * z))
        return (
            rows.agree(claimed, product, abs(size) + abs(product))
            and not any(to_cpu((each.weight < 0).any()) for each in self._softmaxes)
            and rows.agree(scales * plain, scaled)
        )

    def columns(self) -> Columns:
        for k in range(self.width):
            pairs = zip(self._softmaxes, self._logits.split(self._logits.unit(k)), strict=True)
            yield 1, self._to_outputs([each.root_times(z) for each, z in pairs])

    def draw(self, uniform: UniformDraw) -> Array:
        widths = [each.positions // self.rows.count for each in self._softmaxes]
        numbers = np.split(uniform(sum(widths)), np.cumsum(widths)[:-1], axis=1)
        return self._to_outputs([*map(SoftmaxHessian.draw, self._softmaxes, numbers)])

    def _to_outputs(self, parts: Sequence[Array]) -> Array:
        pairs = zip(parts, self._softmaxes, strict=True)
        typed = [x.astype(each.logits.dtype, copy=False) for x, each in pairs]
        return self.rows.join(self._back(typed))


def _softmaxes(loss: Variable, examples: int) -> list[SoftmaxHessian]:
    """Find them in the loss's graph. Each weighs by the gradient that reaches it."""
    functions = [
        f for f in reachable([loss.node])[0] if type(f) in (SoftmaxCrossEntropy, LogSoftmax)
    ]
    nodes: list[Any] = [f.outputs[0]() for f in functions]
    seed = as_variable(loss.xp.ones_like(peek(loss)))
    gradients = backpropagate([(loss.node, seed)], {n for n in nodes if n}, record=False)
    found = []
    for function, g in zip(functions, arrays_of([*map(gradients.get, nodes)]), strict=True):
        source = function.inputs[0]
        if g is None or 0 in source.shape or not divides(examples, source.shape):
            return []
        if isinstance(function, SoftmaxCrossEntropy):
            p, axes = function.retained_outputs[1], (1,)
            weight = function.retained_inputs[2] * (g if function.reduce else g[:, None])
        else:
            axes = function.axes  # type: ignore[attr-defined]
            p = softmax(function.retained_inputs[0], axes).array
            weight = -total(g, axes, True)
        if len(axes) != 1 or (axes[0] == 0 and examples > 1):
            return []
        found.append(SoftmaxHessian(source, p, weight, axes[0]))
    return found


def require_convex(root: Root, name: str) -> None:
    if not root.is_convex:
        raise ValueError(
            f"{name} needs a loss that is convex in the model's outputs, and this one curves "
            "downwards. Move its nonlinear steps into model_fn, or use GaussNewton."
        )
