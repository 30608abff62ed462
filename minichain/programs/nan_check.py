"""A program cannot trace a NaN back to its cause, so it stops and leaves that to eager mode."""

from minichain.backend.select import has_nan
from minichain.core.function_node import Arrays, FunctionNode


class FoundNan(ArithmeticError):
    """A pass needs a live mask, or a warning. Eager mode gives both."""


class NoNans(FunctionNode, kind="other"):
    """The step after a backward pass. It checks those results that the program computes anyway."""

    def forward(self, inputs: Arrays) -> Arrays:
        if has_nan(*inputs):
            raise FoundNan
        return ()
