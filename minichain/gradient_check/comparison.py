"""Compare backward with finite differences, one order after another.

Order n is never estimated by differencing n times, which would leave few digits. The
gradient of order n - 1 has already been checked, so it is differenced once instead.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.random import get_state, replaying, set_state
from minichain.checks.backward import is_rewrapped
from minichain.core.backprop import reachable
from minichain.core.gradients import grad
from minichain.core.variable import Variable
from minichain.functions.linalg.symmetric import trial_step
from minichain.gradient_check.differences import MARGIN, STEPS, Slope, rounding_noise, slope_at_zero

#: Computes outputs from the current arrays of some leaves. If the argument is false, the
#: outputs need not be differentiable.
Computation = Callable[[bool], Sequence[Variable]]
Verdict = Literal["right", "wrong", "kink", "not finite"]
Direction = dict[int, Array]  # by position among the leaves

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Mismatch:
    """The first derivative that could not be confirmed."""

    verdict: Verdict
    order: int
    #: The position of the input, or None for the gradient that backward starts from.
    position: int | None
    analytic: float
    numerical: float
    #: What was being differentiated: the function itself at order 1, then its gradients.
    problem: "Problem"


class Problem:
    """The scalar sum(outputs * cotangents), as a function of some float64 leaves."""

    def __init__(self, compute: Computation, leaves: Sequence[Variable], rng: np.random.Generator):
        self.compute, self.leaves, self.rng = compute, leaves, rng
        self.state = get_state()
        with replaying(self.state):
            outputs = compute(True)
            self.values = [y.array for y in outputs]
            self.cotangents = [Variable(self.noise_like(y)) for y in outputs]
            gradients = gradients_or_zeros(outputs, leaves, self.cotangents, record=False)
            self.gradients = [gx.array for gx in gradients]

    def noise_like(self, x: Variable) -> Array:
        # No element is near 0, where it would hide an error in that element.
        size = self.rng.uniform(0.5, 1.5, x.shape) * self.rng.choice([-1, 1], x.shape)
        return x.xp.asarray(size, dtype=x.dtype)

    def start_from(self, cotangents: Sequence[Array]) -> None:
        """Replace the random cotangents."""
        for gy, array in zip(self.cotangents, cotangents, strict=True):
            gy.array = array
        with replaying(self.state):
            self.gradients = [gx.array for gx in self.gradient(False)]

    def gradient(self, record: bool) -> list[Variable]:
        """The computation that the next order checks."""
        return gradients_or_zeros(self.compute(True), self.leaves, self.cotangents, record)

    def next_order(self) -> "Problem":
        # The cotangents become leaves too: inside a larger function they depend on the
        # inputs, so a backward must be differentiable in them as well.
        return Problem(self.gradient, [*self.leaves, *self.cotangents], self.rng)

    @contextmanager
    def moved(self, direction: Direction, distance: float) -> Iterator[None]:
        """Step along ``direction``, and draw the same random numbers as at the start."""
        start = {i: self.leaves[i].array for i in direction}
        try:
            for i, v in direction.items():
                self.leaves[i].array = start[i] + distance * v
            set_state(self.state)
            with trial_step():
                yield
        finally:
            for i, array in start.items():
                self.leaves[i].array = array

    def rise(self, direction: Direction, distance: float) -> float:
        """How much the scalar grows over a step."""
        with self.moved(direction, distance):
            outputs = self.compute(False)
            if [y.shape for y in outputs] != [y.shape for y in self.values]:
                return math.nan
            # Subtracting before summing keeps the digits that a large sum would lose.
            changes = [y.array - y0 for y, y0 in zip(outputs, self.values, strict=True)]
        return _total(dy * gy.array for dy, gy in zip(changes, self.cotangents, strict=True))

    def nudged_slope(self, direction: Direction, distance: float) -> float:
        """The slope from backward, with the point and the cotangents both moved a little."""
        seeds = [gy.array * (1 + distance) for gy in self.cotangents]
        with self.moved(direction, distance):
            gradients = gradients_or_zeros(self.compute(True), self.leaves, seeds, record=False)
        return _total(gradients[i].array * v for i, v in direction.items())

    def judge(self, positions: Sequence[int], rtol: float) -> tuple[Verdict, float, float]:
        """Compare the two slopes along a random direction in some of the leaves."""
        noise = {i: self.noise_like(self.leaves[i]) for i in positions}
        sizes = {i: abs(self.leaves[i].array) for i in positions}
        result = self._judge({i: v * (1 + sizes[i]) for i, v in noise.items()}, rtol)
        if result[0] in ("kink", "not finite"):
            # log is smooth at 1e-30, but only steps in proportion to 1e-30 show it.
            scaled = {i: v * (sizes[i] + (sizes[i] == 0)) for i, v in noise.items()}
            return self._judge(scaled, rtol, last_try=True)
        return result

    def _judge(
        self, direction: Direction, rtol: float, last_try: bool = False
    ) -> tuple[Verdict, float, float]:
        terms = [self.gradients[i] * v for i, v in direction.items()]
        analytic = _total(terms)
        typical = math.sqrt(_total(term * term for term in terms))
        typical = typical if math.isfinite(typical) else 0.0
        last_digit = EPSILON * math.sqrt(_total(y * y for y in self.values))
        last_digit = last_digit if math.isfinite(last_digit) else 0.0

        def rise(distance: float) -> float:
            return self.rise(direction, distance)

        slopes: list[Slope] = []
        for step in STEPS:
            slope = slope_at_zero(rise, step)
            slopes.append(slope)
            if not math.isfinite(slope.roughness):
                continue
            error = abs(analytic - slope.value)
            tolerance = rtol * abs(slope.value) + MARGIN * last_digit / step
            # Terms may cancel along this direction, so their size counts as well.
            if error + slope.roughness <= tolerance + rtol * typical:
                return "right", analytic, slope.value
            # Cancellation inside the function can cost more than the last digit.
            tolerance += MARGIN * rounding_noise(rise, step) / step
            if slope.roughness <= tolerance < math.inf:
                break
        else:
            if not math.isfinite(slope.roughness):
                return "not finite", analytic, slope.value
            # Where the slope is 0, as for x**3 at 0, no step is short enough for rtol.
            if not (last_try and slope.roughness < slopes[-3].roughness / MARGIN):
                return "kink", analytic, slope.value
            tolerance = MARGIN * slope.roughness

        tolerance += rtol * typical
        if error > tolerance:
            # A slope that is truly 0 comes out of backward as rounding noise too.
            wobble = rounding_noise(lambda t: self.nudged_slope(direction, t), step)
            tolerance += MARGIN * wobble
        return "right" if error <= tolerance < math.inf else "wrong", analytic, slope.value


def first_mismatch(
    compute: Computation, inputs: Sequence[Variable], order: int, rtol: float
) -> Mismatch | None:
    """Check orders 1 to ``order`` in each input, and stop at the first that fails."""
    problem = Problem(compute, inputs, np.random.default_rng(0))
    for n in range(1, order + 1):
        groups: dict[int | None, Sequence[int]] = {i: [i] for i in range(len(inputs))}
        if n > 1:
            problem = problem.next_order()
            groups[None] = range(len(inputs), len(problem.leaves))
        for position, group in groups.items():
            verdict, analytic, numerical = problem.judge(group, rtol)
            if verdict != "right":
                return Mismatch(verdict, n, position, analytic, numerical, problem)
    return None


def gradients_or_zeros(
    outputs: Sequence[Variable], leaves: Sequence[Variable], seeds: Any, record: bool
) -> list[Variable]:
    """Do as :func:`minichain.grad` does, but give zeros for a leaf that is not used."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A derivative is NaN")  # the check says more about it
        found = grad(outputs, leaves, seeds, enable_double_backprop=record)
    for leaf in reachable(gx.node for gx in found if gx is not None)[1] if record else ():
        if is_rewrapped(leaf):  # the check itself reports that mistake, and says more about it
            leaf.severed_at = None
    return [
        Variable(x.xp.zeros_like(x.array), requires_grad=False) if gx is None else gx
        for x, gx in zip(leaves, found, strict=True)
    ]


def _total(arrays: Iterable[Array]) -> float:
    return sum(float(array.sum()) for array in arrays)
