"""Copying a link, and passing values or gradients between two links of one structure."""

import copy
from typing import Any

from minichain.backend.arrays import describe, peek
from minichain.backend.device import send_if_array, using_device
from minichain.link.dtypes import converted, holds_floats
from minichain.parameter import Parameter


def deep_copy(link: Any, memo: dict[Any, Any]) -> Any:
    """Duplicate a link and all that it holds, for ``copy.deepcopy``."""
    # A stored result, such as an LSTM's state, must not lead back to this link's Parameters.
    twin = memo[id(link)] = copy.copy(link)
    outer, memo["in a link"] = memo.get("in a link"), False
    for _, param in link._own_params():  # inside a transform, these have a graph to keep
        copy.deepcopy(param, memo)
    memo["in a link"] = True
    vars(twin).update(copy.deepcopy(vars(twin), memo))
    memo["in a link"] = outer
    return twin


def copy_params(target: Any, source: Any) -> None:
    """Give the target's Parameters copies of the source's arrays, in their own dtypes."""
    pairs = _paired(target, source)
    if any(peek(own) is not None and peek(other) is None for own, other in pairs):
        raise ValueError("the other link has Parameters with no values yet: call it once first")
    for own, other in pairs:
        if peek(other) is not None:
            dtype = other.dtype if peek(own) is None else own.dtype
            with using_device(own.device):
                own.array = own.device.send(other.array).astype(dtype)


def copy_persistent(target: Any, source: Any) -> None:
    """Do the same for the persistent values."""
    others = dict(source.namedlinks())
    for path, link in target.namedlinks():
        for name, own in link._persistent.items():
            value = send_if_array(copy.deepcopy(getattr(others[path], name)), link.device)
            with using_device(link.device):
                setattr(link, name, converted(value, own.dtype) if holds_floats(own) else value)


def add_grads(target: Any, source: Any) -> None:
    """Add the source's gradients to the target's."""
    pairs = _paired(target, source)
    if any(own is other for own, other in pairs):
        raise ValueError(
            "these links share Parameters, and so gradients, which addgrads would double. "
            'For a link with gradients of its own, use copy("copy") and copyparams.'
        )
    for own, other in pairs:
        if other.grad is not None:
            grad = own.device.send(other.grad)
            with using_device(own.device):
                own.grad = grad.copy() if own.grad is None else own.grad + grad


def _paired(target: Any, source: Any) -> list[tuple[Parameter, Parameter]]:
    others, pairs = dict(source._all_names()), []
    for path, own in target.namedparams():
        if (other := others.get(path)) is None:
            raise ValueError(f"the other link has no Parameter {path}")
        if peek(own) is not None and peek(other) is not None and own.shape != other.shape:
            raise ValueError(f"{path} is {describe(own)}, but {describe(other)} in the other")
        pairs.append((own, other))
    return pairs
