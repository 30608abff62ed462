"""What minichain's own stateful classes tell the fingerprint, so that it need not watch it all."""

from functools import partial
from typing import Any

from minichain.core.config import config
from minichain.core.observer import refuse_recording
from minichain.tracing.fingerprint.description import Description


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

    def _unwatched_by_jit(self) -> list[str]:
        """List the attributes that announce themselves, and those that only an update uses."""
        own = (key for key in vars(self) if isinstance(getattr(type(self), key, None), Announced))
        return [*own, "_rules", "_hooks"]


class Announced:
    """An attribute that tells jit when it is read.

    A training step changes its optimizer at each call. To go by names would then stop jit
    whenever some other object has an attribute ``t``, or some code uses ``getattr``.
    """

    def __init__(self, *default: Any) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        for observer in config.observers:
            name = f"{type(instance).__name__}.{self._name}"
            observer.after_announce(name, partial(self._copy, instance))
        return self._value(instance)

    def __set__(self, instance: Any, value: Any) -> None:
        refuse_recording(f"changes `{type(instance).__name__}.{self._name}`")
        vars(instance)[self._name] = value

    def _value(self, instance: Any) -> Any:
        if self._name not in vars(instance) and not self._default:
            raise AttributeError(f"{type(instance).__name__} has no attribute {self._name!r}")
        return vars(instance).get(self._name, *self._default)

    def _copy(self, instance: Any) -> Any:
        value = self._value(instance)
        return Description(value.get_dict()).digest if hasattr(value, "get_dict") else value
