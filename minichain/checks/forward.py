"""The mistakes that applying a FunctionNode can reveal."""

from collections.abc import Sequence
from typing import Any

from minichain.backend.arrays import Array, as_array, describe, on_gpu
from minichain.backend.device import require_current_gpu

KINDS = ("elementwise", "linear", "multilinear", "other")


class InvalidType(TypeError, ValueError):
    """The shapes or dtypes of an operation's inputs do not fit."""

    __module__ = "minichain"


class InputTypes(tuple[Array, ...]):
    """The inputs, as ``check_type_forward`` sees them: read their shapes and dtypes."""

    size = tuple.__len__


def require_kind(cls: type, kind: object) -> None:
    if kind is not None and kind not in KINDS:
        raise TypeError(f"the kind of {cls.__name__} must be one of {KINDS}, not {kind!r}")


def misapplied(function: Any) -> Exception:
    """The error for a node that is used again, or is given one input and not a tuple."""
    if function._applied:
        return RuntimeError(
            f"This {function.label} has already been applied. A node is one place in "
            "one graph, so make a new one for each call."
        )
    return TypeError(f"{function.label}.apply takes a tuple of inputs: write apply((x,))")


def uninitialized(x: Any) -> ValueError:
    """The error for using a Variable that has no array."""
    return ValueError(
        f"{type(x).__name__} {x.name or '(unnamed)'} is uninitialized: it has no array yet. "
        "Run its link forward once, or give it a shape."
    )


def in_context(function: Any, error: Exception, arrays: Sequence[Array]) -> Exception:
    """Make any complaint about the inputs name this function and their shapes."""
    require_current_gpu(function.label, arrays)  # which would be the real cause
    context = f"{function.label} got {describe(*arrays)}"
    if len({type(array) for array in arrays}) > 1:
        advice = "some on the CPU and some on a GPU. Move them together with to_device"
        return InvalidType(f"{context}, {advice}.")
    if type(error) is ValueError and "read-only" in str(error):
        error = ValueError(f"{error}. A forward must not write into its inputs.").with_traceback(
            error.__traceback__
        )
    if type(error) in (InvalidType, ValueError):
        return InvalidType(f"{context}: {error}").with_traceback(error.__traceback__)
    error.add_note(context)
    return error


def not_a_tuple(function: Any, results: object) -> TypeError:
    return TypeError(
        f"{function.label}.forward must return a tuple of arrays, such as (y,), "
        f"not {type(results).__name__}"
    )


def checked_output(function: Any, value: object, inputs: Sequence[Array]) -> Array:
    """Return what a forward computed as an array, if it is not a plain NumPy one already."""
    if on_gpu(value):
        require_current_gpu(function.label, inputs)
    try:
        return as_array(value)
    except TypeError as error:
        raise TypeError(f"{function.label}.forward returned a wrong output: {error}") from None


def reserved_attribute(function: Any) -> AttributeError:
    return AttributeError(
        f"{function.label} sets self.serial or self.origin, which the engine would "
        "overwrite. Give that attribute another name."
    )


def wrong_indexes(function: Any) -> TypeError:
    return TypeError(
        f"{function.label} must give retain_inputs and retain_outputs a tuple of indexes, "
        f"such as (0,). It has {len(function.inputs)} inputs and {len(function.outputs)} outputs."
    )


def require_retained(function: Any, what: str) -> None:
    if f"_{what}_to_retain" not in vars(function):
        raise RuntimeError(
            f"{function.label}.backward asks for retained {what}, but its forward kept none. "
            f"Call self.retain_{what}((0, ...)) in forward."
        )
