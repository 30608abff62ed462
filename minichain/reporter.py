"""Reporting: how a model hands numbers, such as its loss, to whoever is training it."""

import json
import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import numpy as np

from minichain.backend.arrays import get_array_module
from minichain.backend.device import beside, get_device_from_array
from minichain.core.access import values_of
from minichain.core.aliases import forget_aliases
from minichain.core.config import config
from minichain.core.observer import perform, refuse_recording
from minichain.core.variable import Variable, detached
from minichain.link import Link

__all__ = ["DictSummary", "Reporter", "Summary", "get_current_reporter", "report", "report_scope"]


class _Active(threading.local):
    reporters: tuple["Reporter", ...] = ()


_active = _Active()


class Reporter:
    """Collects what :func:`report` is given into a dict, the *observation*.

    >>> reporter, model, observation = minichain.Reporter(), L.Linear(1, 1), {}
    >>> reporter.add_observer("main", model)
    >>> with reporter.scope(observation):
    ...     minichain.report({"loss": 0.5}, model)
    >>> observation
    {'main/loss': 0.5}
    """

    #: Whether reported Variables keep their graphs, and so all that those retain.
    keep_graph = False

    def __init__(self) -> None:
        self.observation: dict[str, Any] = {}
        self._observers: dict[int, tuple[str, object]] = {}

    def __enter__(self) -> Self:
        refuse_recording("enters a Reporter's scope")
        _active.reporters += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        _active.reporters = _active.reporters[:-1]

    @contextmanager
    def scope(self, observation: dict[str, Any]) -> Iterator[None]:
        """Collect this thread's reports into ``observation``, inside a ``with`` block."""
        outer, self.observation = self.observation, observation
        try:
            with self:
                yield
        finally:
            self.observation = outer

    def add_observer(self, name: str, observer: object) -> None:
        """Put ``name/`` before the keys that ``observer`` reports."""
        self._observers[id(observer)] = name, observer  # held, so that its id stays its own

    def add_observers(self, prefix: str, observers: Iterable[tuple[str, object]]) -> None:
        """Add each pair of a name and an observer, such as ``link.namedlinks(True)`` gives."""
        for name, observer in observers:
            self.add_observer(prefix + name, observer)

    def add_link(self, name: str, link: Any) -> None:
        """Add a link as ``name``, and those below it as ``name/path``."""
        self.add_observer(name, link)
        self.add_observers(name, link.namedlinks(skipself=True))

    def report(self, values: Mapping[str, Any], observer: object = None) -> None:
        """Store ``values`` in the observation."""
        if isinstance(observer, Link) and observer._stands_for is not None:
            observer = observer._stands_for
        if observer is not None and id(observer) not in self._observers:
            raise KeyError(
                f"a {type(observer).__name__} reported {list(values)}, but the Reporter does not "
                "know it. Register the link inside init_scope, or call add_observer."
            )
        prefix = "" if observer is None else self._observers[id(observer)][0] + "/"
        keep_graph = self.keep_graph or getattr(config, "keep_graph_on_report", False)
        for key, value in values.items():
            if isinstance(value, Variable) and not keep_graph:
                value = detached(value)
                forget_aliases(value)
            self.observation[prefix + key] = value


def get_current_reporter() -> Reporter:
    """Return the Reporter whose scope this thread is in."""
    if not _active.reporters:
        raise IndexError("no Reporter is active")
    return _active.reporters[-1]


def report(values: Mapping[str, Any], observer: object = None) -> None:
    """Hand ``values`` to the current Reporter, if there is one.

    Args:
        values: Numbers, arrays or Variables, by name.
        observer: The link that reports. Its path goes before each name.
    """
    if not config.in_recomputing:
        perform(_report, dict(values), observer)


def _report(values: Mapping[str, Any], observer: object) -> None:
    if _active.reporters:
        get_current_reporter().report(values, observer)


def current_observation() -> dict[str, Any] | None:
    """Return the dict that a report would go into now, if any."""
    return get_current_reporter().observation if _active.reporters else None


def report_scope(observation: dict[str, Any]) -> AbstractContextManager[None]:
    """Have the current Reporter collect into ``observation``, inside a ``with`` block."""
    return get_current_reporter().scope(observation)


class Summary:
    """The weighted mean and deviation of scalars, which stay on their device until asked."""

    def __init__(self) -> None:
        self._sums: list[Any] = [0.0, 0.0, 0.0]  # of w, w * x and w * x**2

    def add(self, value: Any, weight: Any = 1) -> None:
        """Count in a scalar."""
        x, w = _float64(value), _float64(weight)
        # The sums stay on the first GPU that they meet, whichever one is current.
        home = next((a for a in (*self._sums, x, w) if get_array_module(a) is not np), None)
        if home is not None:
            send = get_device_from_array(home).send
            x, w = (a if isinstance(a, float) else send(a) for a in (x, w))
        with beside(home), np.errstate(over="ignore", invalid="ignore"):
            self._sums = [a + b for a, b in zip(self._sums, (w, w * x, w * x * x), strict=True)]

    def compute_mean(self) -> float:
        """Return the mean."""
        return self.make_statistics()[0]

    def make_statistics(self) -> tuple[float, float]:
        """Return the mean and the standard deviation."""
        weight, total, squares = map(float, self._sums)
        if weight == 0:
            return math.nan, math.nan
        mean = total / weight
        return mean, max(squares / weight - mean * mean, 0.0) ** 0.5

    def serialize(self, serializer: Any) -> None:
        """Save or load the sums."""
        keys = "_n", "_x", "_x2"
        self._sums = [serializer(k, float(s)) for k, s in zip(keys, self._sums, strict=True)]


class DictSummary:
    """A :class:`Summary` for each key of a series of observations.

    >>> summary = minichain.DictSummary()
    >>> summary.add({"accuracy": 1.0}, weight=4)
    >>> summary.add({"accuracy": 0.0}, weight=1)
    >>> summary.compute_mean()
    {'accuracy': 0.8}
    """

    def __init__(self) -> None:
        self._summaries: dict[str, Summary] = {}

    def add(self, d: Mapping[str, Any], weight: float = 1) -> None:
        """Count in the scalars of ``d``. A pair ``(value, weight)`` brings its own weight."""
        for key, entry in d.items():
            value, own_weight = entry if isinstance(entry, tuple) else (entry, weight)
            if self.takes(value):
                self._summaries.setdefault(key, Summary()).add(value, own_weight)

    @staticmethod
    def takes(value: Any) -> bool:
        """Whether ``value`` is a scalar, which has a mean. Anything else is passed over."""
        return isinstance(value, int | float) or getattr(value, "ndim", None) == 0

    def compute_mean(self) -> dict[str, float]:
        """Return each key's mean."""
        return {key: summary.compute_mean() for key, summary in self._summaries.items()}

    def make_statistics(self) -> dict[str, float]:
        """Return each key's mean, and its standard deviation as ``key.std``."""
        statistics: dict[str, float] = {}
        for key, summary in self._summaries.items():
            statistics[key], statistics[f"{key}.std"] = summary.make_statistics()
        return statistics

    def serialize(self, serializer: Any) -> None:
        """Save or load the summaries."""
        keys = json.loads(serializer("_names", json.dumps(list(self._summaries))))
        self._summaries = {key: self._summaries.get(key) or Summary() for key in keys}
        for index, summary in enumerate(self._summaries.values()):
            summary.serialize(serializer["_summaries"][str(index)])


def _float64(value: Any) -> Any:
    value = values_of(value) if isinstance(value, Variable) else value
    # On the CPU a Python float, which unlike a NumPy array can meet an array on a GPU.
    if get_array_module(value) is np:
        return float(value)
    with beside(value):
        return value.astype(np.float64)
