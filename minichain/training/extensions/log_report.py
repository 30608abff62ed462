"""The log: means of what was reported, interval by interval."""

import json
import os
from collections.abc import Callable, Iterable
from typing import Any

from minichain.reporter import DictSummary
from minichain.serializers.atomic import replacing
from minichain.training.extension import Extension
from minichain.training.serializing import plain_number, serialize_json, serialize_part
from minichain.training.triggers import get_trigger


class LogReport(Extension):
    """Averages reported values over each interval, and writes the list of means as JSON.

    Args:
        keys: The values to average. By default every scalar.
        trigger: Ends each interval. Give it here, not to ``Trainer.extend``: the
            extension must see every update.
        postprocess: Called with each new entry, which it may change.
        filename: The file in the trainer's folder. It is formatted with the entry.
        log_name: Used if ``filename`` is None. If both are, nothing is written.

    Attributes:
        log: The entries: dicts of the means, ``epoch``, ``iteration`` and ``elapsed_time``.
    """

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        postprocess: Callable[[dict[str, Any]], None] | None = None,
        filename: str | None = None,
        *,
        log_name: str | None = "log",
    ) -> None:
        self._keys = None if keys is None else as_keys(keys)
        self._trigger, self._postprocess = get_trigger(trigger), postprocess
        self._filename = filename or log_name
        self._summary = DictSummary()
        self.log: list[dict[str, Any]] = []

    def __call__(self, trainer: Any) -> None:
        self._summary.add(trainer.weighted_observation(self._keys))
        if not (trainer.is_before_training or self._trigger(trainer)):
            return
        entry: dict[str, Any] = self._summary.compute_mean()
        entry.update(epoch=trainer.updater.epoch, iteration=trainer.updater.iteration)
        entry.update(elapsed_time=trainer.elapsed_time)
        if self._postprocess:
            self._postprocess(entry)
        self.log.append(entry)
        self._summary = DictSummary()
        if self._filename is not None:
            with replacing(os.path.join(trainer.out, self._filename.format(**entry))) as file:
                file.write(json.dumps(self.log, indent=4, default=plain_number).encode())

    def serialize(self, serializer: Any) -> None:
        serialize_part(serializer["_trigger"], self._trigger)
        self._summary.serialize(serializer["_summary"])
        self.log = serialize_json(serializer, "_log", self.log)


def as_keys(keys: Iterable[str]) -> list[str]:
    """Take one key as a list of one, not of its letters."""
    return [keys] if isinstance(keys, str) else list(keys)
