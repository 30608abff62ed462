"""UpdateRule: what an optimizer knows about one Parameter."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minichain.backend.arrays import Array, describe, is_at_hand, on_gpu, peek
from minichain.backend.device import beside, send_if_array, to_cpu
from minichain.core.access import stored_gradient, values_of
from minichain.core.observer import refuse_recording
from minichain.parameter import Parameter
from minichain.serializers.protocol import Deserializer

__all__ = ["Hyperparameter", "UpdateRule"]

#: What changes from step to step. None, True and False choose a formula, and the rest are floats.
Numbers: TypeAlias = Sequence[Any]


class Hyperparameter:
    """Settings, as attributes. Those that are not set here are read from ``parent``."""

    parent: "Hyperparameter | None" = None
    #: Whether a new name is a misspelling, here and wherever these settings are inherited.
    _is_complete = False

    def __init__(self, parent: "Hyperparameter | None" = None, **values: Any) -> None:
        self.parent = parent
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_recording("changes an optimizer's settings")
        if not hasattr(self, name) and self._refuses_new_names():
            raise AttributeError(f"there is no setting {name!r}, only {', '.join(self.get_dict())}")
        # An np.float64 would widen the arithmetic, and round unlike the float that a snapshot has.
        super().__setattr__(name, value.item() if isinstance(value, np.generic) else value)

    def __getattr__(self, name: str) -> Any:
        if self.parent is None or name.startswith("__"):
            raise AttributeError(f"there is no hyperparameter {name!r}")
        return getattr(self.parent, name)

    def _refuses_new_names(self) -> bool:
        return self._is_complete or (self.parent is not None and self.parent._refuses_new_names())

    def nearest(self) -> "Hyperparameter":
        """Return an object with the same settings, which is quicker to read if none is set here."""
        sets_none = len(vars(self)) == 1 + ("_is_complete" in vars(self))
        return self.parent if sets_none and self.parent is not None else self

    def get_dict(self) -> dict[str, Any]:
        """Return all settings, inherited ones included."""
        own = {name: x for name, x in vars(self).items() if name not in ("parent", "_is_complete")}
        return own if self.parent is None else self.parent.get_dict() | own

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in sorted(self.get_dict().items()))
        return f"Hyperparameter({settings})"


class Hooks:
    """Callables that run before each update, or after it if their ``timing`` is "post"."""

    def __init__(self) -> None:
        self._hooks: dict[str, tuple[Any, str]] = {}

    def add_hook(self, hook: Any, name: str | None = None, timing: str = "auto") -> None:
        """Add a hook, under ``name`` or else its own. Hooks run in the order added."""
        refuse_recording("changes an optimizer's hooks")
        if not callable(hook):
            raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
        timing = getattr(hook, "timing", "pre") if timing == "auto" else timing
        if timing not in ("pre", "post"):
            raise ValueError(f"timing must be 'pre', 'post' or 'auto', not {timing!r}")
        name = name or getattr(hook, "name", getattr(hook, "__name__", type(hook).__name__))
        if name in self._hooks:
            raise KeyError(f"there is already a hook named {name!r}: pass another name")
        self._hooks[str(name)] = hook, timing

    def remove_hook(self, name: str) -> None:
        """Remove the hook with this name."""
        refuse_recording("changes an optimizer's hooks")
        if name not in self._hooks:
            raise KeyError(f"there is no hook named {name!r}, only {list(self._hooks)}")
        del self._hooks[name]

    def _hooks_at(self, timing: str) -> list[Any]:
        return [hook for hook, when in self._hooks.values() if when == timing]


class UpdateRule(Hooks):
    """Steps one Parameter, whose ``update_rule`` it is.

    A subclass defines :meth:`update_core`, and :meth:`init_state` if it has a memory.

    Attributes:
        enabled: False freezes the Parameter.
        hyperparam: The optimizer's settings. One that is set here applies to this
            Parameter alone.
        state: Arrays by name, such as the momentum. They follow the Parameter's device.
        t: The number of updates so far.
    """

    # Whether a step divides by the root of squared gradients, plus eps. Such a state turns
    # to float64 once a square is beyond the range of float32.
    _squares = False
    # The settings of the optimizer that made this rule. None if the user gave it to the Parameter.
    _owner: Hyperparameter | None = None

    def __init__(self, parent_hyperparam: Hyperparameter | None = None) -> None:
        super().__init__()
        self.enabled = True
        self.hyperparam: Any = Hyperparameter(parent_hyperparam)
        self.state: dict[str, Any] = {}
        self.t = 0

    def init_state(self, param: Parameter) -> None:
        """Fill :attr:`state` for the first update."""

    def update_core(self, param: Parameter) -> None:
        """Give ``param`` its next array."""
        name = "update_core_cpu" if param.xp is np else "update_core_gpu"
        if not hasattr(self, name):
            raise NotImplementedError(f"{type(self).__name__} defines no update_core or {name}")
        getattr(self, name)(param)

    def update(self, param: Parameter) -> None:
        """Take one step, with this rule's own hooks around it."""
        if not self.enabled:
            return
        self.t += 1
        if peek(param) is None:
            return
        with beside(peek(param)):
            self._prepare_state(param)
            for hook in self._hooks_at("pre"):
                hook(self, param)
            if stored_gradient(param) is not None:
                self.update_core(param)
            for hook in self._hooks_at("post"):
                hook(self, param)

    def _prepare_state(self, param: Parameter) -> None:
        if not self.state:
            self.init_state(param)
        device = param.device
        for name, value in self.state.items():
            self.state[name] = send_if_array(value, device)

    def serialize(self, serializer: Any, param: Parameter | None = None) -> None:
        """Save or load ``t`` and the state."""
        self.t = serializer("t", self.t)
        shaped = param is not None and peek(param) is not None
        current, self.state = self.state, {}
        try:
            # A new state tells the names to look for and, if param has one, the shapes.
            self.init_state(param if param is not None and shaped else Parameter(0.0, (1,)))
            blank = self.state
        finally:
            self.state = current
        state = {}
        for name in blank | current:
            like = blank.get(name) if shaped else None
            shape, dtype = getattr(like, "shape", None), getattr(like, "dtype", None)
            optional = self.t == 0 or not shaped
            value = current.get(name)
            is_awaited = value is None or isinstance(serializer, Deserializer)
            if may_be_wide := self._squares and dtype == np.float32 and is_awaited:
                dtype = np.dtype(np.float64)
                value = None if value is None else to_cpu(value).astype(dtype)
            value = serializer.rebind(name, value, shape, dtype, optional)
            if may_be_wide and value is not None:
                value = _narrowed(value)
            if value is not None:
                state[name] = value
        if state and blank.keys() - state.keys():
            raise ValueError(f"{type(self).__name__} needs {list(blank)}, but got {list(state)}")
        self.state = state


class ElementwiseRule(UpdateRule):
    """The built-in rules: each state has the Parameter's shape and starts at zero."""

    state_names: tuple[str, ...] = ()
    #: minichain's own subclasses, which compute in :meth:`moved` and nowhere else.
    built_in: set[type] = set()

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("minichain."):
            cls.built_in.add(cls)

    def init_state(self, param: Parameter) -> None:
        with beside(peek(param)):
            for name in self.state_names:
                self.state[name] = param.xp.zeros_like(peek(param), _working_dtype(param))

    def update_core(self, param: Parameter) -> None:
        for name, state in self.state.items():
            if state.shape != param.shape:
                raise ValueError(
                    f"the optimizer's state {name!r} is {describe(state)}, but Parameter "
                    f"{param.name} is {describe(param)}. Call setup again to start afresh."
                )
        g = values_of(stored_gradient(param))  # type: ignore[arg-type]
        param.array = self.moved(values_of(param), g, self.state, self.is_fine(), self.numbers())

    def is_fine(self) -> bool:
        """Whether a square that underflows matters, which it does only if eps is as small."""
        return self._squares and self.hyperparam.eps < 1e-12

    def numbers(self) -> Numbers:
        """Work out from the settings and ``t`` all that :meth:`step` needs of them."""
        raise NotImplementedError

    def likeness(self) -> Any:
        """Return a value that two rules share only if they have the same formula and numbers."""
        return type(self), self.hyperparam.nearest(), self.t

    #: ``step(w, g, state, *numbers)`` advances the state with the gradient, and returns the next w.
    step: Callable[..., Array]

    @classmethod
    def moved(
        cls, w: Array, g: Array, state: dict[str, Array], is_fine: bool, numbers: Numbers
    ) -> Array:
        """Take a step in a dtype that is wide enough. This is all of it that computes on arrays."""
        dtype = _working_dtype(w)
        if cls._squares:
            is_wide = any(x.dtype == np.float64 for x in state.values())
            if is_wide or not _squares_fit(g, is_fine):
                dtype = np.float64
                state.update({name: x.astype(dtype, copy=False) for name, x in state.items()})
        numbers = [x.astype(dtype) if hasattr(x, "astype") else x for x in numbers]
        wide = w.astype(dtype, copy=False), g.astype(dtype, copy=False)
        return cls.step(*wide, state, *numbers).astype(w.dtype, copy=False)


def _squares_fit(g: Array, is_fine: bool) -> bool:
    """Whether float32 will do. To look on a GPU would stall it, and float64 has nothing wider."""
    if on_gpu(g) or g.dtype != np.float32:
        return True
    if not is_at_hand(g):
        is_lost = np.isinf(g * g) & np.isfinite(g)
        is_tiny = (g * g < np.finfo(g.dtype).tiny) & (g != 0)
        return not (is_lost | is_tiny if is_fine else is_lost).any()
    try:
        with np.errstate(over="raise", under="raise" if is_fine else "ignore"):
            np.square(g)
    except FloatingPointError:
        return False
    return True


def _narrowed(array: Array) -> Array:
    """Convert to float32, if that loses nothing."""
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32)
    return narrow if np.array_equal(narrow, array, equal_nan=True) else array


def _working_dtype(w: Array) -> Any:
    # In float16, squared gradients and eps round to zero, and the step to infinity.
    return np.promote_types(w.dtype, np.float32)
