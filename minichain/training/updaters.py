"""Updaters: one step of training, from a batch to new weights."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from minichain.backend.device import Device, get_device, using_device
from minichain.dataset import concat_examples
from minichain.iterators import Iterator
from minichain.links.recurrent import Recurrent
from minichain.serializers import Serializer
from minichain.training.converters import convert
from minichain.training.serializing import serialize_part

__all__ = ["StandardUpdater", "Updater"]


class Updater:
    """What a Trainer needs: ``update``, ``iteration`` and ``get_all_optimizers``."""

    iteration = 0
    # The size of the last batch, by which its reports are weighed.
    _examples: int | None = None

    def connect_trainer(self, trainer: Any) -> None:
        """Hear which Trainer will run this updater."""

    def get_all_optimizers(self) -> dict[str, Any]:
        """Return the optimizers by name. Their links report under those names."""
        raise NotImplementedError(f"{type(self).__name__} must define get_all_optimizers")

    def get_optimizer(self, name: str) -> Any:
        """Return one optimizer. A single one is named ``"main"``."""
        return _named(self.get_all_optimizers(), name, "optimizer")

    def update(self) -> None:
        """Take one step, and count it in ``iteration``."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def finalize(self) -> None:
        """Clean up, however the run ended."""

    def serialize(self, serializer: Any) -> None:
        """Save or load whatever a resumed run needs."""
        raise NotImplementedError(f"{type(self).__name__} must define serialize to be saved")


class StandardUpdater(Updater):
    """Feeds each batch to a loss function and steps an optimizer.

    For anything else, such as a GAN, subclass it and define :meth:`update_core`.

    Args:
        iterator: The batches, or a dict of iterators with one named ``"main"``.
        optimizer: An optimizer that is set up, or a dict of them.
        converter: Called with a batch and the device, it returns the loss function's
            arguments: a tuple, a dict or one array. The device also works as its number.
        device: Where to move the models and the batches.
        loss_func: By default the optimizer's link.
        loss_scale: Must be None: minichain does not scale losses.
        auto_new_epoch: Call the optimizer's ``new_epoch`` after each epoch.
        input_device: Where to send the batches, if not to ``device``.
    """

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        device: Device | int | str | None = None,
        loss_func: Callable[..., Any] | None = None,
        loss_scale: None = None,
        auto_new_epoch: bool = True,
        *,
        input_device: Device | int | str | None = None,
    ) -> None:
        if loss_scale is not None:
            raise NotImplementedError("minichain lacks Chainer's loss_scale: train in float32")
        self._iterators, self._optimizers = by_name(iterator), by_name(optimizer)
        self.converter, self.loss_func, self.auto_new_epoch = converter, loss_func, auto_new_epoch
        self.device = None if device is None else get_device(device)
        self.input_device = self.device if input_device is None else get_device(input_device)
        for each in self._iterators.values():
            if not hasattr(each, "__next__"):
                raise TypeError(f"wrap the {type(each).__name__} in an iterators.SerialIterator")
        for each in self._optimizers.values():
            if each.target is None:
                raise ValueError("the optimizer has no model yet: call its setup(model) first")
            each.use_auto_new_epoch = auto_new_epoch
            if self.device is not None:
                each.target.to_device(self.device)

    def get_iterator(self, name: str) -> Any:
        """Return one iterator. A single one is named ``"main"``."""
        return _named(self._iterators, name, "iterator")

    def get_all_optimizers(self) -> dict[str, Any]:
        return dict(self._optimizers)

    @property
    def epoch(self) -> int:
        """The main iterator's finished epochs."""
        return self.get_iterator("main").epoch

    @property
    def epoch_detail(self) -> float:
        """The same, with the fraction of the current one."""
        return self.get_iterator("main").epoch_detail

    @property
    def previous_epoch_detail(self) -> float | None:
        """The same, before the last batch."""
        return self.get_iterator("main").previous_epoch_detail

    @property
    def is_new_epoch(self) -> bool:
        """Whether the last batch finished an epoch."""
        return self.get_iterator("main").is_new_epoch

    def update(self) -> None:
        self._examples = None
        with on_device(self.device):
            self.update_core()
        if self._examples is None and isinstance(main := self._iterators.get("main"), Iterator):
            self._examples = main.last_batch_size  # a subclass drew the batch
        self.iteration += 1

    def update_core(self) -> None:
        """Draw a batch and step on it."""
        iterator, optimizer = self.get_iterator("main"), self.get_optimizer("main")
        if (batch := next(iterator, None)) is None:
            raise RuntimeError("the training iterator ran out before the end: give it repeat=True")
        self._examples = len(batch)
        args, kwargs = convert(self.converter, batch, self.input_device)
        optimizer.update(
            optimizer.target if self.loss_func is None else self.loss_func, *args, **kwargs
        )
        if self.auto_new_epoch and iterator.is_new_epoch:
            optimizer.new_epoch(auto=True)

    def finalize(self) -> None:
        finalize_all(self._iterators)

    def serialize(self, serializer: Any) -> None:
        for name, iterator in self._iterators.items():
            serialize_part(serializer[f"iterator:{name}"], iterator)
        for name, optimizer in self._optimizers.items():
            optimizer.target.serialize(serializer[f"model:{name}"])
            optimizer.serialize(serializer[f"optimizer:{name}"])
            for path, link in optimizer.target.namedlinks():
                if isinstance(link, Recurrent):
                    _serialize_state(serializer[f"state:{name}{path}"], link)
        self.iteration = serializer("iteration", self.iteration)


def _serialize_state(serializer: Any, link: Recurrent) -> None:
    """Truncated BPTT carries a recurrent layer's state from one update into the next."""
    for name in link._state_names:
        if isinstance(serializer, Serializer):
            part = getattr(link, name)
            serializer.rebind(name, None if part is None else part.array)
        else:
            shape = None, link.state_size  # of any batch size
            array = serializer.rebind(name, None, shape, optional=True)
            setattr(link, name, None if array is None else link.device.send(array))


def on_device(device: Device | int | None) -> AbstractContextManager[None]:
    """Compute on this GPU inside a ``with`` block. None and the CPU change nothing."""
    return using_device(-1 if device is None else device)


def by_name(value: Any) -> dict[str, Any]:
    """Return a dict as it is, and anything else under the name "main"."""
    return value if isinstance(value, dict) else {"main": value}


def finalize_all(iterators: dict[str, Any]) -> None:
    """Let each iterator release what it holds."""
    for iterator in iterators.values():
        if hasattr(iterator, "finalize"):
            iterator.finalize()


def _named(table: dict[str, Any], name: str, kind: str) -> Any:
    if name not in table:
        raise KeyError(f"the updater has no {kind} named {name!r}, only {list(table)}")
    return table[name]
