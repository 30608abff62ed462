"""The whole spectrum from a few hundred products: stochastic Lanczos quadrature.

Some steps of Lanczos's recurrence from a random start give a small tridiagonal matrix. Its
eigenvalues, with a weight for each, stand for all those of the large one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal

from minichain.curvature.solvers.checkpoint import MOST_RUNNING, Checkpoint, FilePath
from minichain.curvature.solvers.estimates import Estimate, average, widened
from minichain.curvature.solvers.lanczos import Lanczos, LanczosRuns, Recurrence, unresolved
from minichain.curvature.solvers.matrix import Matrix, Operator


def density(
    operator: Operator,
    steps: int,
    samples: int,
    rng: np.random.Generator,
    path: FilePath | None = None,
    is_seeded: bool = True,
) -> "Density":
    """With a path, go on from what is saved there, and from its seed unless ``is_seeded``."""
    with Matrix(operator, "density", steps * samples) as matrix:
        checkpoint = Checkpoint(path, matrix, steps, rng)
        state = checkpoint.load(is_seeded)
        try:
            while len(state.finished) < samples:
                state = _advanced(state, matrix, steps, samples, rng)
                checkpoint.save_if_due(state)
        finally:
            checkpoint.save(state)
    return _quadrature(state.finished[:samples], steps, matrix.size)


def _advanced(
    state: LanczosRuns, matrix: Matrix, steps: int, samples: int, rng: np.random.Generator
) -> LanczosRuns:
    """Take a step in each run, or put finished runs aside, or begin new ones."""
    finished, runs = state.finished, list(state.running)
    if not runs:
        count = min(matrix.operator.products_at_once(), samples - len(finished), MOST_RUNNING)
        runs = [Lanczos.starting_at(matrix.random_signs(rng)) for _ in range(count)]
        return LanczosRuns(finished, tuple(runs))
    waiting = [i for i, run in enumerate(runs) if len(run.alphas) < steps and not run.is_exhausted]
    if not waiting:
        return LanczosRuns((*finished, *((run.alphas, run.betas) for run in runs)))
    products = matrix.times_rows(np.array([runs[i].current for i in waiting]))
    for i, product in zip(waiting, products, strict=True):
        runs[i] = runs[i].after(product, matrix.eps)
    return LanczosRuns(finished, tuple(runs))


def _quadrature(found: Sequence[Recurrence], steps: int, size: int) -> "Density":
    samples = len(found)
    nodes, weights = np.empty((samples, steps)), np.zeros((samples, steps))
    recurrences: list[Recurrence] = []
    for i, (alphas, betas) in enumerate(found):
        recurrences.append((alphas, betas) if betas[-1] else ([], []))
        values, shares = _points(alphas, betas)
        nodes[i] = np.pad(values, (0, steps - len(values)), "edge")
        weights[i, : len(values)] = shares
    return Density(nodes, weights, size, recurrences)


def _points(alphas: Sequence[float], betas: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    # The tridiagonal matrix's spectrum, seen from its first axis, has the same first
    # 2 * steps moments as that of the whole matrix, seen from the start.
    values, vectors = eigh_tridiagonal(alphas, betas[:-1])
    return values, vectors[0] ** 2


@dataclass(frozen=True, eq=False)
class Density:
    """How the eigenvalues are distributed, as weighted points from each random start.

    Each standard error measures the spread between those starts, and not rounding. Those of
    :meth:`count` and :meth:`sum` also have the error of taking few steps.
    """

    #: Where the points are, (samples, steps).
    nodes: np.ndarray
    #: The share of the eigenvalues that each stands for. Each row sums to 1.
    weights: np.ndarray
    #: The number of eigenvalues.
    size: int
    #: For each start. It is empty where the points are exact.
    recurrences: Sequence[Recurrence] = ()

    def __call__(self, points: Any, width: float | None = None) -> Estimate:
        """Return the density at ``points``, blurred by a Gaussian of deviation ``width``.

        The default width is a 200th of the spectrum's extent. Detail that is finer than the
        distance between the :attr:`nodes` is not real.
        """
        width = self._width(width)
        points = np.asarray(points, np.float64)[..., None]
        mean = average(
            np.exp(-0.5 * ((points - nodes) / width) ** 2) @ weights / (width * np.sqrt(2 * np.pi))
            for nodes, weights in zip(self.nodes, self.weights, strict=True)
        )
        return widened(mean, len(self.nodes))

    def sum(self, f: Callable[[np.ndarray], np.ndarray]) -> Estimate:
        """Estimate the sum of f over all eigenvalues: with ``np.log``, the log-determinant.

        The error of taking few steps is estimated by what their second half changed.
        """
        sums = self.size * (f(self.nodes) * self.weights).sum(axis=1)
        # What the second half of the steps changed is seldom less than what more would change.
        change = 0.0
        for (alphas, betas), whole in zip(self.recurrences, sums, strict=False):
            if half := (len(alphas) + 1) // 2:
                nodes, weights = _points(alphas[:half], betas[:half])
                change += whole - self.size * (f(nodes[None]) * weights).sum()
        return _summary(sums, change / len(sums) / 2)

    def count(self, low: float = -np.inf, high: float = np.inf) -> Estimate:
        """Estimate how many eigenvalues lie between ``low`` and ``high``.

        The error of taking few steps is large if a bound lies among many eigenvalues, and nearly
        zero in a gap. Two standard errors cover the truth at least about 95 times in 100.
        """
        shares = (((low <= self.nodes) & (self.nodes <= high)) * self.weights).sum(axis=1)
        moves, doubts = np.zeros((2, len(shares)))
        for i, recurrence in enumerate(self.recurrences if low <= high else ()):
            nodes, weights = self.nodes[i], self.weights[i]
            for edge, sign, below in (low, -1, nodes < low), (high, 1, nodes <= high):
                # A point stands for the eigenvalues around it, so spread its weight out.
                spread = np.interp(edge, nodes, weights.cumsum() - weights / 2, 0, 1)
                limit = unresolved(recurrence, edge) / 2
                moves[i] += sign * np.clip(spread - weights[below].sum(), -limit, limit)
                doubts[i] += limit
        # Every start meets much the same error here. Its share of the limit is from experiment.
        shared = self.size * np.hypot(moves.mean() / 2, doubts.mean() / 6)
        return _summary(self.size * (shares + moves), shared, self.size)

    def plot(self, ax: Any = None, width: float | None = None, **style: Any) -> Any:
        """Draw the density on a log scale, in a band of two standard errors.

        Args:
            ax: Matplotlib Axes. By default, those of a new figure.
            width: As in calling this object.
            style: For ``ax.plot``, such as ``label`` and ``color``.

        Returns:
            The Axes. Save the picture with ``ax.figure.savefig(path)``.
        """
        if ax is None:
            ax = _new_axes()
        width = self._width(width)
        grid = np.linspace(self.nodes.min() - 5 * width, self.nodes.max() + 5 * width, 2000)
        value, stderr = self(grid, width)
        (line,) = ax.plot(grid, value, **style)
        band = value - 2 * stderr, value + 2 * stderr
        ax.fill_between(grid, *band, color=line.get_color(), alpha=0.25, linewidth=0)
        lone_peak = 1 / (self.size * width * np.sqrt(2 * np.pi))  # that of a single eigenvalue
        ax.set(xlabel="eigenvalue", ylabel="density", yscale="log")
        ax.set_ylim(lone_peak / 100, 3 * value.max())
        return ax

    def _width(self, width: float | None) -> float:
        if width is None:
            return float(max(np.ptp(self.nodes), np.abs(self.nodes).max()) or 1) / 200
        if not width > 0:
            raise ValueError(f"width must be positive, not {width!r}")
        return width


def _summary(samples: np.ndarray, shared: float = 0.0, most: float = np.inf) -> Estimate:
    """Average the starts' answers, which lie between 0 and ``most`` if they have one sign."""
    value, stderr = average(samples)
    room = min(abs(value), most - abs(value))
    if room > 0 and (samples * value >= 0).all():
        # Where a few eigenvalues decide, starts that miss them give both a small mean and
        # a small spread. So the spread is worth less the nearer the mean is to its bound.
        stderr *= 1 + min(stderr / room, 1)
    return widened(Estimate(value, stderr), len(samples), shared)


def _new_axes() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'Plotting needs matplotlib. In a clone of minichain, run: pip install ".[plot]"'
        ) from error
    return pyplot.subplots(figsize=(7, 3.5), layout="constrained")[1]
