"""The mistakes that a backward pass can reveal."""

from collections.abc import Collection, Sequence
from typing import Any

from minichain.backend.arrays import ArrayHolder, describe, peek


def place_in_backward(function: Any) -> str:
    """The note for an error that a backward raised."""
    place = f"In {function.label}.backward, for inputs {describe(*function.inputs)}."
    advice = (
        f" Its forward retained inputs {tuple(function.retained_inputs)} and outputs "
        f"{tuple(function.retained_outputs)}.\nIf backward needs others, list them all in "
        "one call of retain_inputs or retain_outputs."
    )
    return place + advice if function._is_users else place


def one_for_each_input(function: Any, indexes: Sequence[int], returned: Any) -> Any:
    """Read what a backward returned: a gradient for each of ``indexes``, or for each input."""
    inputs = function.inputs
    if not isinstance(returned, (tuple, list)):
        raise TypeError(
            f"{function.label}.backward must return a tuple, such as (gx,), "
            f"not {type(returned).__name__}"
        )
    if len(returned) != len(inputs):
        if len(returned) != len(indexes):
            raise ValueError(
                f"{function.label}.backward returned {len(returned)} gradients, but it has "
                f"{len(inputs)} inputs and was asked for those at {indexes}"
            )
        asked, returned = returned, [None] * len(inputs)
        for position, index in enumerate(indexes):
            returned[index] = asked[position]
    for index in indexes:
        gx, x = returned[index], inputs[index]
        if gx is None:
            continue
        if not isinstance(gx, ArrayHolder):
            raise TypeError(
                f"{function.label}.backward returned {type(gx).__name__} for input {index}, "
                "not a Variable. Compute with Variables, so that backward builds a graph."
            )
        array = peek(gx)
        if array.shape != x.shape or (array.dtype is not x.dtype and array.dtype != x.dtype):
            raise ValueError(
                f"{function.label}.backward returned a gradient of {describe(gx)} "
                f"for input {index}, which is {describe(x)}"
            )
    return returned


def is_rewrapped(node: Any) -> bool:
    return node.severed_at is not None and (node.name or "").endswith(".backward")


def float_leaves(leaves: Collection[Any]) -> set[Any]:
    """Choose the leaves that ``backward()`` gives a gradient. Integers alone are a mistake."""
    wanted = {leaf for leaf in leaves if leaf.requires_grad and leaf.severed_at is None}
    floats = {leaf for leaf in wanted if leaf.dtype.kind == "f"}
    if wanted and not floats:
        raise not_float(wanted.pop())
    return floats


def refuse_severed(leaves: Collection[Any], newer_than: int) -> None:
    """Raise if a pass meets a gradient that has no graph, whose derivative it would leave out."""
    for leaf in leaves:
        if leaf.severed_at is None or leaf.severed_at <= newer_than:
            continue
        if is_rewrapped(leaf):
            raise RuntimeError(
                f"{leaf.name} returned Variable(array), which has no graph, so it has no higher "
                "derivatives.\nCompute with the Variables themselves, not with their .array."
            )
        raise RuntimeError(
            "A gradient that was computed without enable_double_backprop=True is being "
            "differentiated. It has no graph, so its own derivative is missing.\n"
            "Pass enable_double_backprop=True to the backward() or grad() that made it, "
            "or call its unchain() if you meant a constant.\n"
            "x.grad *= 2 drops the graph too; x.grad_var *= 2 keeps it."
        )


def not_float(x: Any) -> TypeError:
    """The error for differentiating integers."""
    return TypeError(
        f"Only floats can be differentiated, and {x.name or 'a Variable'} is {describe(x)}. "
        "Make its array a float one, as in np.array([1.0, 2.0])."
    )
