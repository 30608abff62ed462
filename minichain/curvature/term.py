"""One batch's share of a curvature matrix, as a product of backward passes.

A backward pass sends seeds u at some outputs, called *cotangents*, to the gradient J^T u of some
inputs. So it multiplies by a matrix, and is called a factor here. The Hessian has one factor, and
the Gauss-Newton matrix three.

Much of a pass's work does not depend on u at all, and none of its bookkeeping does. So the first
pass is recorded, and later ones *replay* only the steps that do.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from minichain.backend.arrays import Array, peek
from minichain.core.access import values_of
from minichain.core.backprop import backpropagate
from minichain.core.variable import Variable, as_variable, detached
from minichain.curvature.data.batches import Batch
from minichain.programs.program import Listing
from minichain.tracing.replay import Replay
from minichain.transforms.jit.fusing import fused

#: An array or a Variable for each of several places, with None for zero.
Parts = Sequence[Any]
#: Whether to replay a pass, and if so whether as fused code.
Replaying: TypeAlias = bool | Literal["fused"]


class BackwardMap:
    """The map from cotangents of ``outputs`` to gradients of ``inputs``, for repeated use.

    Call it with one array for each output, of that output's shape and dtype. It returns
    an array for each input, or None for zero. These may be shared or read-only.
    """

    def __init__(
        self, outputs: Sequence[Variable], inputs: Sequence[Variable], replay: Replaying = True
    ) -> None:
        self._roots = [y.node for y in outputs]
        self._targets = [x.node for x in inputs]
        self._replay = Replay(fused if replay == "fused" else None)
        if not replay:
            self._replay.fallback_reason = "replay is turned off"

    @property
    def fallback_reason(self) -> str | None:
        """Why every call runs eagerly, or None. Known after the first call."""
        return self._replay.fallback_reason

    def __call__(self, cotangents: Sequence[Array]) -> list[Array]:
        return self._replay(self.eager, cotangents)

    def fill(self, cotangents: Sequence[Array], out: Sequence[Array]) -> None:
        """Do what a call does, but write the gradients into the given arrays."""
        self._replay.fill(self.eager, cotangents, out)

    def eager(self, seeds: list[Variable]) -> list[Any]:
        """Run the pass itself, on Variables."""
        pairs = list(zip(self._roots, seeds, strict=True))
        gradients = backpropagate(pairs, set(self._targets), record=False)
        return [gradients.get(node) for node in self._targets]

    def program(self, as_recorded: bool = False) -> Listing:
        """Return the program as text: fused if it is, unless it is wanted ``as_recorded``."""
        if self._replay.recorded is None:
            reason = self.fallback_reason or "no product has been computed yet"
            raise RuntimeError(f"There is no recorded program: {reason}.")
        return Listing(self._replay.recorded if as_recorded else self._replay.program)


class Factor:
    """One backward pass as a linear map, where some outputs may be None, and so zero."""

    def __init__(self, outputs: Parts, inputs: Sequence[Variable], replay: Replaying) -> None:
        self._used = [(i, y.xp, y.shape, y.dtype) for i, y in enumerate(outputs) if y is not None]
        present = [y for y in outputs if y is not None]
        self.roots, self.targets = [y.node for y in present], [x.node for x in inputs]
        self.backward = BackwardMap(present, inputs, replay)

    def __call__(self, parts: Parts) -> Parts:
        return self.backward(self.cotangents(parts))

    def on_variables(self, parts: Parts) -> Parts:
        """Do the same eagerly and with Variables, so that jit can record it."""
        return self.backward.eager([*map(as_variable, self.cotangents(parts))])

    def cotangents(self, parts: Parts) -> list[Any]:
        """Pick the parts that this pass starts from, with zeros for None."""
        return [
            xp.zeros(shape, dtype) if parts[i] is None else parts[i]
            for i, xp, shape, dtype in self._used
        ]


class Term(NamedTuple):
    """A batch's graph, just built. Only ``factors`` is kept for later products."""

    loss: Variable
    #: The loss's gradient for each parameter.
    gradient: Parts
    #: The maps whose product is the matrix, in the order in which they act on a vector.
    factors: Sequence[Factor]
    #: For ``check``: the first derivatives whose rate of change the matrix measures,
    slopes: Parts
    #: and the last of the factors, those that carry a change in them to the parameters.
    after_slopes: Sequence[Factor] = ()
    #: For a sum of outer products of gradients: gives the outputs that those start from,
    #: and the ``Root`` whose columns they send back.
    outer_products: Callable[[], tuple[Sequence[Variable], Any]] | None = None

    def depends_on_params(self) -> bool:
        return all(any(x is not None for x in parts) for parts in (self.slopes, self.gradient))


#: Called with a batch, the params, and whether to replay.
TermBuilder: TypeAlias = Callable[[Batch, Sequence[Variable], Replaying], Term]


def through(factors: Sequence[Factor], parts: Parts) -> Parts:
    for factor in factors:
        parts = factor(parts)
    return parts


def arrays_of(variables: Parts) -> list[Array]:
    return [None if x is None else values_of(x) for x in variables]


def gradient_of(outputs: Parts, inputs: Sequence[Variable], seeds: Parts, record: bool) -> Parts:
    """Do what ``grad`` does, without copying the results for a user."""
    pairs = [(y.node, gy) for y, gy in zip(outputs, seeds, strict=True) if gy is not None]
    gradients = backpropagate(pairs, {x.node for x in inputs}, record)
    return [gradients.get(x.node) for x in inputs]


def linearized(
    outputs: Sequence[Variable], inputs: Sequence[Variable], seeds: Parts, replay: Replaying
) -> tuple[Parts, Factor]:
    """Return the gradient that the seeds send back, and the map from v to J v.

    J^T u is linear in u, so a backward pass through it gives J v, whatever u is.
    """
    us = [
        Variable(y.xp.zeros_like(peek(y))) if seed is None else detached(seed, True)
        for y, seed in zip(outputs, seeds, strict=True)
    ]
    gradient = gradient_of(outputs, inputs, us, record=True)
    return gradient, Factor(gradient, us, replay)


def loss_gradient(loss: Any, inputs: Sequence[Variable], record: bool = True) -> Parts:
    """Check what a loss function returned, and return its gradient."""
    if not isinstance(loss, Variable):
        raise TypeError(
            f"loss_fn must return a Variable, not {type(loss).__name__}. "
            "Compute with minichain.functions, and do not take .array inside it."
        )
    if loss.size != 1 or loss.dtype.kind != "f":
        raise ValueError(
            f"loss_fn must return a float scalar, but returned {loss.dtype} of shape "
            f"{loss.shape}. Reduce it with F.mean or F.sum."
        )
    return gradient_of([loss], inputs, [as_variable(loss.xp.ones_like(peek(loss)))], record)
