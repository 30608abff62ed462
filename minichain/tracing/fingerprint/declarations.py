"""What minichain's own stateful classes tell the fingerprint, so that it need not watch it all."""

from typing import Any


class HasPersistents:
    """A Link. It keeps the values that are saved but not trained in a table."""

    _persistent: dict[str, Any]
    #: Those that it reads with ``fetch`` and changes with ``perform``, which jit repeats anyway.
    _changes_often: tuple[str, ...] = ()


class ReadByName:
    """An Optimizer. It changes at each step, but no operation reads it.

    So apart from its ``target``, it counts only if the user's code names one of its attributes.
    """

    target: Any = None
