"""Trainer: the loop."""

import os
import random
import re
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from minichain.optimizers.update_rule import UpdateRule
from minichain.parameter import Parameter
from minichain.reporter import DictSummary, Reporter
from minichain.serializers.protocol import Undo
from minichain.training.extension import Extension
from minichain.training.extensions.snapshots import Snapshot
from minichain.training.serializing import serialize_json, serialize_part
from minichain.training.triggers import get_stop_trigger, get_trigger
from minichain.training.updaters import Updater

__all__ = ["Trainer"]


class _Scheduled(NamedTuple):
    extension: Any
    trigger: Callable[["Trainer"], bool]
    priority: int
    call_before_training: bool


class Trainer:
    """Calls ``updater.update()``, then each extension that is due, until told to stop.

    Args:
        updater: Takes the steps.
        stop_trigger: A length such as ``(20, "epoch")``, or a trigger. None never stops.
        out: The folder where extensions write.
        extensions: Extensions to add with their defaults.

    Attributes:
        observation: What has been reported since the current update began.
    """

    def __init__(
        self,
        updater: Any,
        stop_trigger: Any = None,
        out: str | os.PathLike[str] = "result",
        extensions: Iterable[Any] | None = None,
    ) -> None:
        self.updater, self.stop_trigger, self.out = updater, get_stop_trigger(stop_trigger), out
        self.observation: dict[str, Any] = {}
        self.reporter = Reporter()
        for name, optimizer in updater.get_all_optimizers().items():
            self.reporter.add_link(name, optimizer.target)
        self._entries: dict[str, _Scheduled] = {}
        self._weights: dict[str, float] = {}
        self._first_settings = self._settings()
        self._first_overrides = {path: _overrides(rule) for path, rule in self._rules().items()}
        self._earlier_time = 0.0
        self._started_at: float | None = None
        self._done = False
        updater.connect_trainer(self)
        for extension in extensions or ():
            self.extend(extension)

    def extend(
        self,
        extension: Any,
        name: str | None = None,
        trigger: Any = None,
        priority: int | None = None,
        *,
        call_before_training: bool = False,
    ) -> None:
        """Add an Extension, or any function of the trainer.

        ``name``, ``trigger`` and ``priority`` replace the extension's own. A name that
        is taken gets a suffix: ``_1``, ``_2`` and so on. With ``call_before_training``,
        it also runs before the first update.
        """
        if not callable(extension) or isinstance(extension, type):
            raise TypeError(f"extend takes a function or an Extension instance, not {extension!r}")
        for attribute in "name", "default_name", "__name__":
            name = name or getattr(extension, attribute, None)
        name = stem = name or type(extension).__name__
        suffix = 0
        while name in self._entries:
            name = f"{stem}_{(suffix := suffix + 1)}"
        with suppress(AttributeError):  # a bound method takes no attributes
            extension.name = name
        trigger = getattr(extension, "trigger", Extension.trigger) if trigger is None else trigger
        if priority is None:
            priority = getattr(extension, "priority", Extension.priority)
        self._entries[name] = _Scheduled(
            extension, get_trigger(trigger), priority, call_before_training
        )

    def get_extension(self, name: str) -> Any:
        """Return the extension with this name."""
        if name not in self._entries:
            raise ValueError(f"the trainer has no extension {name!r}, only {list(self._entries)}")
        return self._entries[name].extension

    @property
    def is_before_training(self) -> bool:
        """Whether no update has been made yet."""
        return self.updater.iteration == 0

    @property
    def elapsed_time(self) -> float:
        """The seconds spent in :meth:`run`, with those before a snapshot that was loaded."""
        running = 0 if self._started_at is None else time.perf_counter() - self._started_at
        return self._earlier_time + running

    def weighted_observation(self, keys: Iterable[str] | None = None) -> dict[str, tuple[Any, Any]]:
        """Pair each observed value with its weight in a mean: for the updater's, the batch size."""
        pairs = {}
        for key in self.observation if keys is None else keys:
            if (value := self.observation.get(key)) is not None:
                pairs[key] = (
                    value if isinstance(value, tuple) else (value, self._weights.get(key, 1))
                )
        return pairs

    def run(self, show_loop_exception_msg: bool = True) -> None:
        """Train. An exception first reaches each extension's ``on_error``.

        Args:
            show_loop_exception_msg: Add a note to an exception that gives the iteration.
        """
        if self._done:
            raise RuntimeError("this Trainer has finished: to go on, make another with its updater")
        os.makedirs(self.out, exist_ok=True)
        entries = sorted(self._entries.values(), key=lambda entry: -entry.priority)
        for entry in entries:
            if isinstance(entry.extension, Snapshot):
                entry.extension.resume(self)  # first, so that the others start from what it loads
        with ExitStack() as cleanup:
            self._started_at = time.perf_counter()
            cleanup.callback(self._stop_clock)
            cleanup.callback(self.updater.finalize)
            for entry in reversed(entries):
                cleanup.callback(_tell, entry.extension, "finalize")
            for entry in entries:
                _tell(entry.extension, "initialize", self)
            try:
                self._loop(entries)
            except Exception as error:
                if show_loop_exception_msg:
                    error.add_note(f"The Trainer had made {self.updater.iteration} updates.")
                for entry in entries:
                    try:
                        _tell(entry.extension, "on_error", self, error, error.__traceback__)
                    except Exception as later:
                        if later is not error:  # it must not hide what stopped the run
                            error.add_note(f"Then an extension's on_error raised {later!r}.")
                raise
        self._done = True

    def _loop(self, entries: list[_Scheduled]) -> None:
        if self.is_before_training:
            with self.reporter.scope(self.observation):
                for entry in entries:
                    if entry.call_before_training:
                        entry.extension(self)
        while not self.stop_trigger(self):
            self.observation = {}
            with self.reporter.scope(self.observation):
                self.updater.update()
                examples = self.updater._examples if isinstance(self.updater, Updater) else None
                self._weights = dict.fromkeys(self.observation, examples or 1)
                for entry in entries:
                    if entry.trigger(self):
                        entry.extension(self)

    def _stop_clock(self) -> None:
        self._earlier_time, self._started_at = self.elapsed_time, None

    def serialize(self, serializer: Any) -> None:
        """Save or load all that the rest of the run depends on."""
        self.updater.serialize(serializer["updater"])
        serialize_part(serializer["stop_trigger"], self.stop_trigger)
        for name, entry in self._entries.items():
            serialize_part(serializer["extensions"][name], entry.extension)
            serialize_part(serializer["extension_triggers"][name], entry.trigger)
        for prefix in "stop_trigger", "extensions", "extension_triggers":
            serializer[prefix].ignore_rest()  # a resumed run may do without some
        elapsed = self.elapsed_time
        self._earlier_time += serializer("_snapshot_elapsed_time", elapsed) - elapsed

        serializer.random_state("numpy_random", np.random)
        version, words, spare = serialize_json(serializer, "python_random", random.getstate())
        random.setstate((version, tuple(words), spare))
        self._serialize_settings(serializer)
        self._serialize_overrides(serializer)
        self._serialize_observation(serializer)

    def _settings(self) -> dict[str, dict[str, Any]]:
        optimizers = self.updater.get_all_optimizers().items()
        return {name: o.hyperparam.get_dict() for name, o in optimizers if hasattr(o, "hyperparam")}

    def _serialize_settings(self, serializer: Any) -> None:
        for name, settings in self._settings().items():
            values = {key: x for key, x in settings.items() if isinstance(x, int | float)}
            changed = [key for key, x in values.items() if x != self._first_settings[name].get(key)]
            values, changed = serialize_json(serializer, f"hyperparam:{name}", (values, changed))
            # Only what a schedule has changed, so that a resumed script can choose the rest anew.
            for key in values if isinstance(serializer, Undo) else changed:
                setattr(self.updater.get_optimizer(name).hyperparam, key, values[key])

    def _rules(self) -> dict[str, UpdateRule]:
        return {
            name + path: param.update_rule
            for name, optimizer in self.updater.get_all_optimizers().items()
            for path, param in optimizer.target.namedparams()
            if isinstance(param, Parameter) and isinstance(param.update_rule, UpdateRule)
        }

    def _serialize_overrides(self, serializer: Any) -> None:
        """Do the same for single Parameters, which a schedule may freeze or give a rate."""
        rules = self._rules()
        now = {path: _overrides(rule) for path, rule in rules.items()}
        changed = [path for path in now if now[path] != self._first_overrides.get(path)]
        stored, changed = serialize_json(serializer, "update_rules", (now, changed))
        if _unnumbered(stored) == _unnumbered(now):
            # The same Parameters, whose paths shift if a list loses a link that has none.
            changed = [path for path, old in zip(now, stored, strict=True) if old in changed]
            stored = dict(zip(now, stored.values(), strict=True))
        for path in rules.keys() & (stored if isinstance(serializer, Undo) else changed):
            rules[path].enabled, settings = stored[path]
            for key in now[path][1]:
                delattr(rules[path].hyperparam, key)
            vars(rules[path].hyperparam).update(settings)

    def _serialize_observation(self, serializer: Any) -> None:
        # The stop trigger reads it after the snapshot is taken.
        scalars = {k: v for k, v in self.weighted_observation().items() if DictSummary.takes(v[0])}
        stored = serialize_json(serializer, "observation", scalars)
        if stored is not scalars:
            self.observation = {key: value for key, (value, _) in stored.items()}
            self._weights = {key: weight for key, (_, weight) in stored.items()}


def _unnumbered(paths: Iterable[str]) -> list[str]:
    return [re.sub(r"/\d+(?=/)", "/", path) for path in paths]


def _overrides(rule: UpdateRule) -> tuple[bool, dict[str, Any]]:
    own = vars(rule.hyperparam).items()
    return rule.enabled, {key: x for key, x in own if isinstance(x, int | float)}


def _tell(extension: Any, event: str, *args: Any) -> None:
    if handler := getattr(extension, event, None):
        handler(*args)
