"""What the layers share that remember a state between calls."""

from typing import Any, Self

from minichain.backend.arrays import Array
from minichain.backend.device import Device
from minichain.core.config import config
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.cast import cast
from minichain.link import Chain


class Recurrent(Chain):
    """A Chain whose state is a tuple of Variables, or of None before the first step."""

    state_size: int
    #: The attributes that give the parts of the state.
    _state_names: tuple[str, ...]
    _state: tuple[Any, ...]
    # A repeated forward pass must leave no trace, so it works on a state of its own.
    _repeated_state: tuple[Any, ...] | None = None

    def _get_state(self, strict: bool = True) -> tuple[Any, ...]:
        if not config.in_recomputing:
            return self._state
        if self._repeated_state is None and strict:
            raise RuntimeError(
                f"This {type(self).__name__} is being run again, by F.forget, check_grad, jvp or "
                "for a Hessian, but the state that it started from is gone. Call reset_state() or "
                "set_state() inside the function."
            )
        return self._repeated_state or (None,) * len(self._state_names)

    def _set_state(self, *parts: Variable | Array) -> None:
        state = tuple(None if part is None else as_variable(part) for part in parts)
        if config.in_recomputing:
            self._repeated_state = state
        else:
            self._state, self._repeated_state = state, None

    def reset_state(self) -> None:
        """Forget the state, to start new sequences."""
        self._set_state(*[None] * len(self._state_names))

    def _convertible(self) -> dict[str, Any]:
        parts = zip(self._state_names, self._state, strict=True)
        return super()._convertible() | {name: x.array for name, x in parts if x is not None}

    def _convert(self, dtype: Any) -> None:
        super()._convert(dtype)
        self._set_state(*(None if x is None else cast(x, dtype) for x in self._state))

    def to_device(self, device: Device | int | str) -> Self:
        super().to_device(device)
        for variable in self._state:
            if variable is not None:
                variable.to_device(device)
        return self
