"""A progress bar that appears only on a terminal, and once the work has proved long."""

import time
from typing import Any, Self

from tqdm import tqdm

#: Seconds of work before a bar appears.
DELAY = 1.0


class DelayedBar:
    """Counts steps inside a ``with`` block.

    tqdm has a delay of its own, but making one of its bars costs more than a small product.
    """

    def __init__(self, shown: bool, label: str, unit: str, total: int | None = None) -> None:
        self.count = 0
        self._label, self._unit, self._total = label, f" {unit}", total
        self._due = time.monotonic() + DELAY if shown else float("inf")
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def skip(self, count: int) -> None:
        """Count steps that took no time, and so tell nothing of the speed."""
        self.count += count
        self.close()

    def step(self) -> None:
        self.count += 1
        if self._bar is not None:
            self._bar.update()
        elif time.monotonic() >= self._due:
            self._bar = tqdm(
                desc=self._label,
                unit=self._unit,
                total=self._total,
                initial=self.count,
                leave=False,
                disable=None,  # unless stderr is a terminal
            )
