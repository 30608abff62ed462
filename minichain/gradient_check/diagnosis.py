"""Find the node behind a failed check, by checking each node alone, and guess its mistake."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from minichain.backend.arrays import Array, describe
from minichain.core.config import config
from minichain.core.function_node import FunctionNode, Origin, Variables
from minichain.core.observer import Observer
from minichain.core.variable import Variable
from minichain.functions.forget import Forget
from minichain.gradient_check.comparison import Mismatch, first_mismatch
from minichain.gradient_check.differences import NondifferentiableError


@dataclass
class LoggedCall:
    """One application of a node, kept so that it can be repeated alone."""

    unused: FunctionNode
    arrays: Sequence[Array]
    #: The inputs that depend on the leaves being checked.
    varying: Sequence[int]
    origin: Origin | None

    def check(self, order: int, rtol: float) -> Mismatch | None:
        inputs = [Variable(a, requires_grad=i in self.varying) for i, a in enumerate(self.arrays)]

        def compute(record: bool) -> list[Variable]:
            return [y for y in copy.copy(self.unused).apply(inputs) if y.dtype.kind == "f"]

        return first_mismatch(compute, [inputs[i] for i in self.varying], order, rtol)


class CallLog(Observer):
    """Lists the calls that depend on some leaves."""

    def __init__(self, leaves: Sequence[Variable]) -> None:
        self.calls: list[LoggedCall] = []
        self._nodes = {x.node for x in leaves}
        self._running: list[FunctionNode] = []

    def before_forward(self, function: FunctionNode, inputs: Variables) -> None:
        self._running.append(copy.copy(function))

    def after_forward(self, function: FunctionNode, inputs: Variables, outputs: Variables) -> None:
        unused = self._running.pop()
        varying = [i for i, x in enumerate(inputs) if x.dtype.kind == "f" and x.node in self._nodes]
        # Forget only stands in for calls that have been listed already.
        if varying and not isinstance(function, Forget):
            self.calls.append(LoggedCall(unused, [x.array for x in inputs], varying, config.origin))
            self._nodes.update(y.node for y in outputs)


def diagnose(
    mismatch: Mismatch, names: Sequence[str], rtol: float, nearby: bool = False
) -> AssertionError:
    """Build the error that explains ``mismatch``, found at the inputs or else ``nearby``."""
    what = "the incoming gradient gy" if mismatch.position is None else names[mismatch.position]
    where = f"order {mismatch.order}, for {what}"
    headline = (
        f"check_grad: wrong derivative at {where}.\n"
        + (_BY_CHANCE if nearby else "")
        + f"Along a random direction, backward gives {mismatch.analytic:.7g} "
        f"and finite differences give {mismatch.numerical:.7g}.\n"
    )
    # A node's kink may not matter, as when pooling meets a ReLU's zeros: look on past it.
    singular = None
    for call, found in _faults(mismatch, rtol):
        if found.verdict == mismatch.verdict == "wrong":
            return AssertionError(headline + _accusation(call, found))
        if found.verdict == mismatch.verdict:
            return _cannot_judge(where, call.unused.label, found)
        if found.verdict != "wrong":
            singular = singular or (call.unused.label, found)
    if mismatch.verdict != "wrong":
        return _cannot_judge(where, "f", mismatch)
    if singular:
        return _cannot_judge(where, *singular, f"\nIf this persists, look whether f {_CUTS}.")
    return AssertionError(
        f"{headline}Each node is right when checked alone, so the function leaves the graph on "
        f"the way.\nLikely cause: it {_CUTS}."
    )


_BY_CHANCE = "It fails just beside the inputs, and is right at them only by chance.\n"
_CUTS = "computes with .array or .item(), unchains, or uses no_backprop_mode"
_TROUBLES = {
    "kink": "has a kink or a jump at this point, so it is not differentiable here",
    "not finite": "is NaN or infinite, or changes shape, at this point or right beside it",
}


def _cannot_judge(where: str, name: str, found: Mismatch, more: str = "") -> AssertionError:
    return NondifferentiableError(
        f"check_grad: cannot judge {where}.\n{name} {_TROUBLES[found.verdict]}.\n"
        f"No backward is to blame for that. Move the inputs, and check there.{more}"
    )


def _faults(mismatch: Mismatch, rtol: float) -> Iterator[tuple[LoggedCall, Mismatch]]:
    """Yield the calls that fail alone."""
    with CallLog(mismatch.problem.leaves) as log:
        mismatch.problem.compute(True)
    # Low orders first: a Grad node's wrong backward is also its maker's, one order up.
    for order in range(1, mismatch.order + 1):
        for call in log.calls:
            made_in_pass = call.origin.order if call.origin else 0
            if made_in_pass + order <= mismatch.order and (found := call.check(order, rtol)):
                yield call, found


def _accusation(call: LoggedCall, found: Mismatch) -> str:
    name = f"{call.unused.label}.backward"
    if found.position is not None:
        index = call.varying[found.position]
        name += f", for its input {index}, {describe(call.arrays[index])}"
    if call.origin:
        name += f". {call.origin.label}.backward applies that node"
    return f"At fault: {name}.\nLikely cause: {_likely_cause(found)}."


def _likely_cause(found: Mismatch) -> str:
    if not math.isfinite(found.analytic):
        return "it makes NaN or inf, as in 0 / 0 or 0 * inf, though the slope is finite"
    if found.position is None:
        return "it uses gy.array, which has no graph. Compute with the Variable gy itself"
    if found.order > 1:
        return (
            "it uses .array, or an array that forward saved on self. Those have no graph.\n"
            "Compute with the Variables from get_retained_inputs() or get_retained_outputs()"
        )

    problem, position = found.problem, found.position
    if not problem.gradients[position].any():
        return "it returns None or zeros for an input that the output depends on"

    def slopes_from(cotangents: Sequence[Array]) -> tuple[float, float]:
        problem.start_from(cotangents)
        return problem.judge([position], rtol=1e-6)[1:]

    before = problem.gradients[position]
    analytic, numerical = slopes_from([problem.noise_like(gy) for gy in problem.cotangents])
    if (problem.gradients[position] == before).all():
        if math.isclose(*slopes_from(problem.values), rel_tol=1e-5):
            return "it uses the output y where it should use gy, the gradient in grad_outputs"
        return "it ignores gy. Multiply the local derivative by the gradient in grad_outputs"

    # Only a constant factor survives a change of cotangent and of direction.
    factor = analytic / numerical if numerical else math.nan
    if not math.isclose(found.analytic, factor * found.numerical, rel_tol=1e-5):
        return "a wrong formula. The result is no multiple of the right one"
    if math.isclose(factor, -1, rel_tol=1e-5):
        return "a wrong sign. The result is minus the right one"
    return f"a wrong factor. The result is {factor:.6g} times the right one"
