"""The loop that all optimizers share: gradients, hooks, then a rule for each Parameter."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import Any, Self

from minichain.backend import random
from minichain.backend.arrays import peek
from minichain.backend.device import beside, using_device
from minichain.checks.frames import is_ours
from minichain.core.access import stored_gradient
from minichain.core.config import config
from minichain.core.observer import perform
from minichain.core.variable import Variable
from minichain.link import Link
from minichain.link.saving import keyed_params
from minichain.optimizers.fused_update import can_fuse, update_together
from minichain.optimizers.update_rule import Hooks, Hyperparameter, UpdateRule
from minichain.parameter import Parameter
from minichain.tracing.fingerprint.declarations import Announced, ReadByName

__all__ = ["GradientMethod", "HyperparameterProxy", "Optimizer"]


class HyperparameterProxy:
    """Makes ``optimizer.lr`` stand for ``optimizer.hyperparam.lr``."""

    def __init__(self, attr_name: str) -> None:
        self._name = attr_name

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        return self if optimizer is None else getattr(optimizer.hyperparam, self._name)

    def __set__(self, optimizer: Any, value: Any) -> None:
        setattr(optimizer.hyperparam, self._name, value)


class Optimizer(Hooks, ReadByName):
    """The base of all optimizers. A subclass defines :meth:`update`.

    A hook is called with the optimizer, or with ``(rule, param)`` for each Parameter if
    its ``call_for_each_param`` is true.

    Attributes:
        target: The link that is trained.
        t: The number of updates so far.
        epoch: The number of calls to :meth:`new_epoch`.
    """

    target: Any = None
    t: Any = Announced(0)
    epoch: Any = Announced(0)
    #: Whether an updater calls :meth:`new_epoch`, so that the user must not.
    use_auto_new_epoch = False

    def setup(self, link: Link) -> Self:
        """Start afresh on ``link``, with no hooks, and return the optimizer."""
        if not isinstance(link, Link):
            raise TypeError(f"setup takes a Link, not {type(link).__name__}")
        link._refuse_unregistered()
        self.target, self.t, self.epoch, self._hooks = link, 0, 0, {}
        return self

    def update(
        self, lossfun: Callable[..., Variable] | None = None, *args: Any, **kwds: Any
    ) -> None:
        """Take one step."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def new_epoch(self, auto: bool = False) -> None:
        """Count an epoch."""
        if self.use_auto_new_epoch and not auto:
            raise RuntimeError("the updater calls new_epoch already: give it auto_new_epoch=False")
        self.epoch += 1

    def add_hook(self, hook: Any, name: str | None = None, timing: str = "auto") -> None:
        """Add a hook, after :meth:`setup`. Hooks run in the order added."""
        self._require_setup()
        super().add_hook(hook, name, timing)

    def call_hooks(self, timing: str = "pre") -> None:
        """Run the hooks that belong before (``"pre"``) or after (``"post"``) a step."""
        if timing not in ("pre", "post"):
            raise ValueError(f"timing must be 'pre' or 'post', not {timing!r}")
        for hook in self._hooks_at(timing):
            if getattr(hook, "call_for_each_param", False):
                for param in self.target.params():
                    with beside(peek(param)):
                        hook(param.update_rule, param)
            else:
                with using_device(self.target.device):
                    hook(self)

    def serialize(self, serializer: Any) -> None:
        """Save or load the counters. Settings and the link are not included."""
        self._require_setup()
        self.t = serializer("t", self.t)
        self.epoch = serializer("epoch", self.epoch)

    def _require_setup(self) -> None:
        if self.target is None:
            raise RuntimeError(f"{type(self).__name__} has no model yet: call setup(model) first")


class GradientMethod(Optimizer):
    """An optimizer that steps each Parameter by a rule from :meth:`create_update_rule`.

    Args:
        hyperparams: The settings that the rules read.
    """

    hyperparam: Any = Announced()

    def __init__(self, **hyperparams: Any) -> None:
        super().__init__()
        self.hyperparam = Hyperparameter(**hyperparams)
        # A user's own optimizer may add settings later. For ours, a new name is a misspelling.
        self.hyperparam._is_complete = is_ours(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Real) and not hasattr(type(self), name) and is_ours(self):
            known = ", ".join(self.hyperparam.get_dict())
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}, only {known}")
        super().__setattr__(name, value)

    def create_update_rule(self) -> UpdateRule:
        """Return a new rule whose ``hyperparam`` inherits from the optimizer's."""
        raise NotImplementedError(f"{type(self).__name__} must define create_update_rule")

    def setup(self, link: Link) -> Self:
        super().setup(link)
        self._rules: dict[str, UpdateRule] = {}
        for path, param in _trainable(link):
            self._give_rule(path, param)
        return self

    def _give_rule(self, path: str, param: Parameter) -> None:
        rule = self.create_update_rule()
        rule._owner = self.hyperparam
        if isinstance(param.update_rule, SimpleNamespace):  # left by Link.disable_update
            rule.enabled = param.update_rule.enabled
        param.update_rule = self._rules[path] = rule

    def _claim(self, named: Iterable[tuple[str, Parameter]]) -> None:
        """See that each Parameter has this optimizer's rule, or one that the user gave it."""
        owners = None, self.hyperparam
        for path, param in named:
            rule = param.update_rule
            if not isinstance(rule, UpdateRule):  # added since setup
                self._give_rule(path, param)
            elif rule._owner not in owners:
                # Another optimizer was set up on it too. Each keeps its own state.
                if path in self._rules:
                    param.update_rule = self._rules[path]
                else:
                    self._give_rule(path, param)
                param.update_rule.enabled = rule.enabled  # frozen for one is frozen for all

    def update(
        self, lossfun: Callable[..., Variable] | None = None, *args: Any, **kwds: Any
    ) -> None:
        """Take one step along the Parameters' ``grad``.

        Given ``lossfun``, first replace the gradients with those of
        ``lossfun(*args, **kwds)``. A Parameter with no gradient counts as having zeros.
        """
        self._require_setup()
        if isinstance(lossfun, Variable):
            raise TypeError("update takes a function; after loss.backward(), call update() alone")
        if lossfun is None and (args or kwds):
            raise TypeError("update passes its other arguments to lossfun, but got no lossfun")
        if lossfun is not None:
            loss = lossfun(*args, **kwds)
            self.target.cleargrads()
            loss.backward()
            del loss  # or its graph would keep the old weights alive beside the new
        named = _trainable(self.target)
        # jit repeats the step after each run of its program, with the settings of that moment.
        votes = [observer.before_update(self._runs_users_code) for observer in config.observers]
        step = partial(GradientMethod._step, paths=[path for path, _ in named], fuse=any(votes))
        # So a hook that draws from np.random is no obstacle, as the function's own draws are.
        repeat = partial(random.own_use, perform) if votes else perform
        repeat(step, self, *(param for _, param in named))

    def _runs_users_code(self) -> bool:
        rules = [param.update_rule for param in self.target.params()]
        owners = [self, *(rule for rule in rules if isinstance(rule, UpdateRule))]
        hooks = [hook for owner in owners for hook, _ in owner._hooks.values()]
        return not all(map(is_ours, [*owners, *hooks]))

    def _step(self, *params: Parameter, paths: list[str], fuse: bool) -> None:
        self._claim(zip(paths, params, strict=True))
        for param in params:
            if stored_gradient(param) is None:
                param.zerograd()
        hooks = self._hooks_at("pre")
        together = fuse and can_fuse(params, hooks)
        if hooks and not together:
            self.call_hooks("pre")
            # A user's hook may have done anything, even dropped a gradient.
            has_gradients = all(stored_gradient(param) is not None for param in params)
            hooks, together = [], fuse and has_gradients and can_fuse(params, [])
        vars(self)["t"] = self.t + 1
        if together:
            update_together(params, hooks)
        else:
            for param in params:
                param.update_rule.update(param)
        if self._hooks:
            self.call_hooks("post")

    def serialize(self, serializer: Any) -> None:
        """Save or load the counters and each rule's state, but no settings or weights."""
        super().serialize(serializer)
        self._claim(_trainable(self.target))
        for key, param in keyed_params(self.target):
            param.update_rule.serialize(serializer[key], param)


def _trainable(link: Link) -> list[tuple[str, Parameter]]:
    named = list(link.namedparams())
    for path, param in named:
        if not isinstance(param, Parameter):
            raise TypeError(
                f"the Parameter {path} was replaced by a plain Variable, as `link.W += 1` does, "
                "and cannot be trained. To change its value, assign to its .array."
            )
    return named
