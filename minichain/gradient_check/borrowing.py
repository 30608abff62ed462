"""Use the caller's Variables in float64, and give them back as they were."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, peek
from minichain.core.access import holding, store_gradient
from minichain.core.aliases import undoing_marks
from minichain.core.config import using_config
from minichain.core.function_node import FunctionNode, InvalidType, Variables, clock
from minichain.core.observer import Observer
from minichain.core.variable import Variable
from minichain.functions.array.cast import Cast


def call_again(f: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Call f so that it can be called again, even if it uses ``+=`` on an argument."""
    with undoing_marks(x for x in arguments if isinstance(x, Variable)):
        return f(*arguments)


class Loan(Observer):
    """Inside its ``with`` block, borrowed Variables are leaves that may be changed freely."""

    def __init__(self) -> None:
        #: Each Variable with its own array, by id.
        self.borrowed: dict[int, tuple[Variable, Array]] = {}
        self.started = next(clock)
        self._returns = ExitStack()

    def borrow(self, x: Variable) -> None:
        if id(x) not in self.borrowed:
            self.borrowed[id(x)] = x, peek(x)
            self._returns.enter_context(holding([x], [peek(x)]))
            store_gradient(x, None)

    def convert(self, x: Variable, dtype: Any) -> None:
        """Give a borrowed Variable a copy of its own array, in ``dtype``."""
        x.array = self.borrowed[id(x)][1].astype(dtype)

    def __exit__(self, *exception: object) -> None:
        with self._returns:
            super().__exit__(*exception)


class ClosureLoan(Loan):
    """Borrows each float Variable that a rehearsal uses. After it, keeps casts in float64."""

    rehearsing = True

    def before_forward(self, function: FunctionNode, inputs: Variables) -> None:
        if self.rehearsing:
            for x in inputs:
                if x.dtype.kind == "f" and (x.creator is None or x.creator.serial < self.started):
                    self.borrow(x)
        elif isinstance(function, Cast) and np.dtype(function.dtype).kind == "f":
            function.dtype = np.dtype(np.float64)


@contextmanager
def in_float64(run: Callable[[], object], inputs: Sequence[Variable]) -> Iterator[None]:
    """Widen ``inputs`` and whatever else ``run`` uses, such as a float32 model's weights."""
    with ClosureLoan() as loan:
        for x in inputs:
            loan.borrow(x)
        _rehearse(run, inputs, loan)
        loan.rehearsing = False
        for x, _ in loan.borrowed.values():
            loan.convert(x, np.float64)
        with using_config("dtype", np.dtype(np.float64)):
            yield


def _rehearse(run: Callable[[], object], inputs: Sequence[Variable], loan: Loan) -> None:
    """Run once, with the inputs in whichever dtype the Variables that they meet have."""
    errors = []
    for dtype in np.float64, None, np.float32, np.float16:  # None: as they were given
        for x in inputs:
            loan.convert(x, dtype or x.dtype)
        try:
            run()
        except InvalidType as error:
            errors.append(error)
        else:
            return
    raise errors[0]
