"""Iterators, which cut a data set into batches and count the epochs."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from minichain.backend.arrays import Array

__all__ = ["Iterator", "SerialIterator", "ShuffleOrderSampler"]


class Iterator:
    """The base class. A subclass defines ``__next__``, which returns a list of examples.

    A Trainer also reads ``epoch``, ``epoch_detail``, ``previous_epoch_detail`` and
    ``is_new_epoch``.
    """

    #: How many examples the last batch had, if the subclass counts them.
    last_batch_size: int | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __next__")

    def next(self) -> list[Any]:
        """Return the next batch."""
        return next(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finalize()

    def finalize(self) -> None:
        """Release whatever the iterator holds open."""

    def serialize(self, serializer: Any) -> None:
        """Save or load the position."""


class ShuffleOrderSampler:
    """Draws a new order for each epoch, from ``random_state`` or else ``np.random``."""

    def __init__(self, random_state: Any = None) -> None:
        self.random_state = random_state

    def __call__(self, current_order: Array, current_position: int) -> Array:
        return (self.random_state or np.random).permutation(len(current_order))


class SerialIterator(Iterator):
    """Yields lists of ``batch_size`` examples.

    Args:
        dataset: Anything with ``len`` and integer indexing.
        batch_size: The number of examples in a batch.
        repeat: Go on for ever, filling an epoch's last batch from the next epoch.
            Otherwise stop after one epoch, whose last batch may be smaller.
        shuffle: Whether each epoch has a random order. The default is to shuffle.
        order_sampler: In place of ``shuffle``: called with the last order and position,
            it returns the next epoch's indexes.

    Attributes:
        epoch: The number of finished epochs.
        is_new_epoch: Whether the last batch finished one.
        current_position: How many examples of this epoch have been given.
        last_batch_size: How many the last batch had.

    >>> list(minichain.iterators.SerialIterator("abcde", 2, repeat=False, shuffle=False))
    [['a', 'b'], ['c', 'd'], ['e']]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        order_sampler: Callable[[Array, int], Array] | None = None,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
        if shuffle is not None and order_sampler is not None:
            raise ValueError("give either shuffle or order_sampler, not both")
        if order_sampler is None and (shuffle is None or shuffle):
            order_sampler = ShuffleOrderSampler()
        self.dataset, self.batch_size, self.repeat = dataset, batch_size, repeat
        self.order_sampler = order_sampler
        self.reset()

    def reset(self) -> None:
        """Go back to the start of epoch 0."""
        self.current_position, self.epoch, self.is_new_epoch = 0, 0, False
        self._previous_epoch_detail, self.last_batch_size = -1.0, 0
        self._order: Array = np.arange(len(self.dataset))
        self._reorder(0)

    def _reorder(self, position: int) -> None:
        if self.order_sampler is not None:
            self._order = np.asarray(self.order_sampler(self._order, position))

    def __next__(self) -> list[Any]:
        if not self.repeat and (self.epoch > 0 or len(self._order) == 0):
            raise StopIteration
        self._previous_epoch_detail, self.is_new_epoch = self.epoch_detail, False
        indexes: list[int] = []
        while len(indexes) < self.batch_size and (self.repeat or self.epoch == 0):
            if len(self._order) == 0:
                raise ValueError("an empty data set cannot be repeated")
            start = self.current_position
            self.current_position += self.batch_size - len(indexes)
            indexes += self._order[start : self.current_position].tolist()
            if self.current_position >= len(self._order):
                self.current_position, self.epoch, self.is_new_epoch = 0, self.epoch + 1, True
                self._reorder(start)
        self.last_batch_size = len(indexes)
        return [self.dataset[index] for index in indexes]

    @property
    def epoch_detail(self) -> float:
        """The epochs so far, with the fraction of the current one."""
        return self.epoch + self.current_position / max(1, len(self._order))

    @property
    def previous_epoch_detail(self) -> float | None:
        """:attr:`epoch_detail` before the last batch, or None before the first."""
        return None if self._previous_epoch_detail < 0 else self._previous_epoch_detail

    def serialize(self, serializer: Any) -> None:
        """Save or load the position and this epoch's order."""
        for name in "current_position", "epoch", "is_new_epoch":
            setattr(self, name, serializer(name, getattr(self, name)))
        previous = serializer("previous_epoch_detail", self._previous_epoch_detail)
        self._previous_epoch_detail = previous
        if self.order_sampler is not None:
            self._order = serializer.rebind("order", self._order)
        if isinstance(self.order_sampler, ShuffleOrderSampler) and self.order_sampler.random_state:
            serializer.random_state("random_state", self.order_sampler.random_state)
