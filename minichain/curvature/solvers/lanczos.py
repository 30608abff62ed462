"""Lanczos's recurrence with two stored vectors, and what its numbers tell of a spectrum."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import norm

from minichain.curvature.solvers.long_vectors import inner, subtract

#: What Lanczos found from one start: each step's diagonal entry, and the entry below it.
Recurrence = tuple[Sequence[float], Sequence[float]]


class Lanczos(NamedTuple):
    """The matrix in the basis that one start generates, where it is tridiagonal.

    Rounding lets an eigenvalue appear in it several times, but its copies share one weight.
    """

    previous: np.ndarray
    #: The vector whose product the next step needs.
    current: np.ndarray
    alphas: tuple[float, ...] = ()
    betas: tuple[float, ...] = ()

    @classmethod
    def starting_at(cls, start: np.ndarray) -> "Lanczos":
        return cls(np.zeros(start.shape, start.dtype), start / float(norm(start)))

    @property
    def is_exhausted(self) -> bool:
        """Whether the start has no part in any eigenspace that is yet to be found."""
        return self.betas[-1:] == (0.0,)

    def after(
        self, w: np.ndarray, eps: float, clean: Callable[[np.ndarray], object] | None = None
    ) -> "Lanczos":
        """Take one step with the product w, which turns into the next vector.

        ``clean`` may change that vector in place.
        """
        subtract(w, self.betas[-1] if self.betas else 0.0, self.previous)
        alphas = (*self.alphas, float(inner(self.current, w)))
        subtract(w, alphas[-1], self.current)
        if clean:
            clean(w)
        if (beta := float(norm(w))) <= eps * max(map(abs, alphas + self.betas)):
            return Lanczos(self.current, w, alphas, (*self.betas, 0.0))
        w /= beta
        return Lanczos(self.current, w, alphas, (*self.betas, beta))


class LanczosRuns(NamedTuple):
    """Runs from many starts. It is replaced whole, so Ctrl-C finds it between two steps."""

    finished: tuple[Recurrence, ...] = ()
    #: Those that run side by side, so that their products can be taken at once.
    running: tuple[Lanczos, ...] = ()


def unresolved(recurrence: Recurrence, x: float) -> float:
    """Return the largest share of the start's weight that may be put on the wrong side of x.

    It is 1 over the sum of the squared Lanczos polynomials at x (the Christoffel function):
    about a point's weight inside the bulk, and nearly 0 in a gap or past the end.
    """
    previous, p, before, total = 0.0, 1.0, 0.0, 1.0
    for alpha, beta in zip(*recurrence, strict=True):
        if not beta or total > 1e100:
            return 0.0
        previous, p, before = p, ((float(x) - alpha) * p - before * previous) / beta, beta
        total += p * p
    return 1 / total if recurrence[0] else 0.0
