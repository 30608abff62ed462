"""``config.debug``: an observer that finds the first NaN."""

import traceback
from typing import Any
from weakref import WeakKeyDictionary

from minichain.backend.arrays import describe
from minichain.backend.select import has_nan
from minichain.checks.frames import users_frame
from minichain.core.config import config
from minichain.core.observer import Observer

_OUTSIDE = "Keep the inputs where the operation and its derivatives are defined."
_INFINITE = (
    "One of those is infinite, and 0 * inf or inf - inf is NaN. "
    "Look for an overflow, or for a slope like that of sqrt or log at 0."
)


class Debugger(Observer):
    def __init__(self) -> None:
        # In backward a NaN may yet be masked, as in sqrt(relu(x)). So its report travels
        # with it, and is raised only if it reaches a result.
        self.reports: WeakKeyDictionary[Any, str] = WeakKeyDictionary()

    def after_forward(self, function: Any, inputs: Any, outputs: Any) -> None:
        if config.origin:
            function.site = config.origin.site
        else:
            function.site = traceback.format_stack(users_frame()[0], limit=1)[0].rstrip()
        report = self._follow_nans(function.label, function.site, inputs, outputs)
        if report and not config.origin:
            raise RuntimeError(report)

    def after_backward(self, function: Any, grad_outputs: Any, grad_inputs: Any) -> None:
        # A backward that computes on bare arrays makes its NaN outside any forward.
        self._follow_nans(f"{function.label}.backward", function.site, grad_outputs, grad_inputs)

    def raise_for(self, results: Any) -> None:
        """Raise if a pass has ended with a NaN that no mask removes."""
        for gradient in results:
            if has_nan(gradient._array) and gradient.node in self.reports:
                raise RuntimeError(self.reports[gradient.node])

    def _follow_nans(self, who: str, site: str, inputs: Any, outputs: Any) -> str:
        """Give each output that has a NaN the report of where it began, and return that."""
        spoiled = [y for y in outputs if y is not None and has_nan(y._array)]
        if not spoiled:
            return ""
        given = [x for x in inputs if x is not None]
        sources = [x for x in given if has_nan(x._array)]
        origin = config.origin
        during = f" in backward pass {origin.order}, for {origin.label}" if origin else ""
        if sources:
            what = f"was given a NaN{during}, in {sources[0].name or 'an array'}, "
            what += describe(sources[0])
            fix = "No operation in debug mode made it: check the data and the initial values."
        else:
            what = f"made the first NaN{during}, from {describe(*given)}"
            fix = _INFINITE if any(x.xp.isinf(x._array).any() for x in given) else _OUTSIDE
        report = f"{who} {what}.\nThe forward line that led there:\n{site}\n{fix}"
        report = next((self.reports[x.node] for x in sources if x.node in self.reports), report)
        for y in spoiled:
            self.reports.setdefault(y.node, report)
        return report


debugger = Debugger()


def watching() -> tuple[Observer, ...]:
    """Return all who must hear of each step. The debugger needs no ``with`` block."""
    return (*config.observers, debugger) if config.debug else config.observers
