"""How far training has come."""

import sys
from typing import Any, TextIO

from tqdm import tqdm

from minichain.training.extension import Extension
from minichain.training.triggers import get_stop_trigger, progress


class ProgressBar(Extension):
    """Shows the progress and the time left.

    Args:
        training_length: Such as ``(20, "epoch")``. By default the stop trigger's.
        update_interval: The iterations between redraws.
        bar_length: In characters.
        out: Where to draw. By default on standard output, and only if that is a terminal.
    """

    _bar: Any = None
    _total: float | None

    def __init__(
        self,
        training_length: tuple[float, str] | None = None,
        update_interval: int = 100,
        bar_length: int = 50,
        out: TextIO | None = None,
    ) -> None:
        if training_length is not None:
            get_stop_trigger(training_length)  # which checks the unit
        self._length, self._interval = training_length, update_interval
        self._bar_length, self._out = bar_length, out

    def initialize(self, trainer: Any) -> None:
        length = self._length
        if length is None and hasattr(trainer.stop_trigger, "get_training_length"):
            length = trainer.stop_trigger.get_training_length()
        self._total, self._unit = length or (None, "iteration")
        self._updater = trainer.updater
        decimals = 2 if self._unit == "epoch" else 0
        layout = f"{self._unit} {{n:.{decimals}f}} [{{elapsed}}]"
        if self._total:
            layout = (
                f"{{percentage:3.0f}}%|{{bar:{self._bar_length}}}| {layout[:-1]}<{{remaining}}]"
            )
        self._bar = tqdm(
            total=self._total,
            initial=self._position(),
            file=self._out or sys.stdout,
            bar_format=layout,
            smoothing=0,
            disable=None if self._out is None else False,
        )

    def _position(self) -> float:
        done = progress(self._updater, self._unit)
        return min(done, self._total or done)  # the last batch can overshoot the last epoch

    def __call__(self, trainer: Any) -> None:
        if trainer.updater.iteration % self._interval == 0:
            self._bar.n = self._position()
            self._bar.refresh()

    def finalize(self) -> None:
        if self._bar is not None:
            self._bar.n = self._position()
            self._bar.close()
