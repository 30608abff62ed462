"""Evaluation on held-out data."""

import copy
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from minichain.backend.device import Device, get_device
from minichain.core.config import no_backprop_mode, using_config
from minichain.dataset import concat_examples
from minichain.reporter import DictSummary, Reporter, report, report_scope
from minichain.training.converters import convert
from minichain.training.extension import PRIORITY_WRITER, Extension
from minichain.training.updaters import by_name, finalize_all, on_device


class BatchMean(float):
    """A mean in which batches weigh by their size."""

    #: The mean in which they count equally, as MicroAverage needs it.
    unweighted: float


class Evaluator(Extension):
    """Runs a link over a data set, with ``config.train`` off, and averages what it reports.

    Batches weigh by their size. In a Trainer it runs each epoch and reports keys such as
    ``"validation/main/loss"``. It can also be called alone.

    Args:
        iterator: An iterator with ``repeat=False``, or a dict of them.
        target: The link, or a dict of links.
        converter: Turns a batch and the device into the link's arguments.
        device: Where to send the batches.
        eval_hook: Called with the Evaluator before each evaluation.
        eval_func: Called in place of the link.
        progress_bar: Show one, if standard error is a terminal.

    >>> data = [(np.ones(1, np.float32), label) for label in [0, 0, 0, 0, 1]]
    >>> batches = minichain.iterators.SerialIterator(data, 4, repeat=False)
    >>> model = L.Classifier(L.Linear(1, 2, initialW=np.array([[1], [0]])))
    >>> minichain.training.extensions.Evaluator(batches, model)()["main/accuracy"]
    0.8
    """

    trigger = 1, "epoch"
    priority = PRIORITY_WRITER
    default_name = "validation"

    def __init__(
        self,
        iterator: Any,
        target: Any,
        converter: Callable[..., Any] = concat_examples,
        device: Device | int | str | None = None,
        eval_hook: Callable[["Evaluator"], None] | None = None,
        eval_func: Callable[..., Any] | None = None,
        *,
        progress_bar: bool = False,
    ) -> None:
        self._iterators, self._targets = by_name(iterator), by_name(target)
        self.converter, self.eval_hook, self.eval_func = converter, eval_hook, eval_func
        self.device = None if device is None else get_device(device)
        self._progress_bar = progress_bar

    def get_iterator(self, name: str) -> Any:
        """Return one iterator. A single one is named ``"main"``."""
        return self._iterators[name]

    def get_all_iterators(self) -> dict[str, Any]:
        """Return the iterators by name."""
        return dict(self._iterators)

    def get_target(self, name: str) -> Any:
        """Return one link. A single one is named ``"main"``."""
        return self._targets[name]

    def get_all_targets(self) -> dict[str, Any]:
        """Return the links by name."""
        return dict(self._targets)

    def __call__(self, trainer: Any = None) -> dict[str, float]:
        reporter = Reporter()
        for name, target in self._targets.items():
            reporter.add_link(f"{self.name}/{name}" if self.name else name, target)
        with reporter, using_config("train", False), on_device(self.device):
            means = self.evaluate()
        report(means)
        return means

    def evaluate(self) -> dict[str, float]:
        """Go through the data once and return the means. A subclass can replace this."""
        batches = self.get_iterator("main")
        if getattr(batches, "repeat", None) is True:
            raise ValueError("the Evaluator's iterator would never end: give it repeat=False")
        if self.eval_hook:
            self.eval_hook(self)
        if hasattr(batches, "reset"):
            batches.reset()
        else:
            batches = copy.copy(batches)
        if self._progress_bar:
            title = self.name or self.default_name
            batches = tqdm(batches, title, unit=" batches", leave=False, disable=None)
        function = self.get_target("main") if self.eval_func is None else self.eval_func
        summary, unweighted = DictSummary(), DictSummary()
        for batch in batches:
            observation: dict[str, Any] = {}
            with report_scope(observation), no_backprop_mode():
                args, kwargs = convert(self.converter, batch, self.device)
                function(*args, **kwargs)
            summary.add(observation, weight=len(batch))
            unweighted.add(observation)
        means: dict[str, Any] = {key: BatchMean(x) for key, x in summary.compute_mean().items()}
        for key, mean in unweighted.compute_mean().items():
            means[key].unweighted = mean
        return means

    def finalize(self) -> None:
        finalize_all(self._iterators)
