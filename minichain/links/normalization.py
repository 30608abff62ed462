"""Batch and layer normalization."""

from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array, Shape, peek
from minichain.converting import InDtype
from minichain.core.config import config
from minichain.core.observer import fetch, perform
from minichain.core.variable import Variable
from minichain.functions.constants import updates_statistics
from minichain.functions.normalization.batch_normalization import blend, normalize_batch
from minichain.initializers import as_initializer, generate_array
from minichain.link import Link
from minichain.links.linear import require_axes
from minichain.parameter import Parameter

_InDtype = InDtype  # the name that it has in some pickled models


class BatchNormalization(Link):
    """Normalizes by the batch's statistics in training, and by their averages otherwise.

    The running averages ``avg_mean`` and ``avg_var`` are persistent, as is ``N``, the
    number of batches seen in fine-tuning.

    Args:
        size: The shape of the statistics, such as the number of channels. With None,
            ``axis`` and the first input decide it.
        decay: How much of a running average each batch leaves.
        eps: Added to the variance.
        dtype: That of the Parameters and averages; ``config.dtype`` by default.
        use_gamma: Learn a scale.
        use_beta: Learn a shift.
        initial_gamma: 1 by default.
        initial_beta: 0 by default.
        axis: The axes to average over. By default all but those of ``size``, from axis 1.
        initial_avg_mean: 0 by default.
        initial_avg_var: 1 by default.

    >>> layer = L.BatchNormalization(1, eps=0)
    >>> layer(np.array([[1], [3]], np.float32)).array.T, layer.avg_mean
    (array([[-1.,  1.]], dtype=float32), array([0.2], dtype=float32))
    """

    gamma: Parameter | None = None
    beta: Parameter | None = None
    avg_mean: Array
    avg_var: Array
    N: int
    _changes_often = ("avg_mean", "avg_var", "N")

    def __init__(
        self,
        size: int | Shape | None = None,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        axis: int | tuple[int, ...] | None = None,
        initial_avg_mean: Any = None,
        initial_avg_var: Any = None,
    ) -> None:
        super().__init__()
        if size is None and axis is None:
            raise ValueError("BatchNormalization needs a size, or the axis to average over")
        self.decay, self.eps = decay, eps
        self.axis: Any = (axis,) if isinstance(axis, int) else axis
        dtype = config.dtype if dtype is None else dtype
        self._initial_mean = InDtype(as_initializer(initial_avg_mean, 0), dtype)
        self._initial_var = InDtype(as_initializer(initial_avg_var, 1), dtype)
        self.add_persistent("avg_mean", None)
        self.add_persistent("avg_var", None)
        self.add_persistent("N", 0)
        with self.init_scope():
            if use_gamma:
                self.gamma = Parameter(InDtype(as_initializer(initial_gamma, 1), dtype))
            if use_beta:
                self.beta = Parameter(InDtype(as_initializer(initial_beta, 0), dtype))
        if size is not None:
            self._initialize(size)

    def _initialize(self, shape: int | Shape) -> None:
        self.avg_mean = generate_array(self._initial_mean, shape, device=self.device)
        self.avg_var = generate_array(self._initial_var, shape, device=self.device)
        for param in self.params():
            if peek(param) is None:
                param.initialize(shape)

    def forward(self, x: Variable | Array, *, finetune: bool = False) -> Variable:
        """Normalize. With ``finetune``, every batch counts equally in the averages."""
        if self.avg_mean is None:
            axis = self.axis or (0, *range(2, x.ndim))
            self._initialize(tuple(np.delete(x.shape, axis).tolist()))
        gamma = self.xp.ones_like(self.avg_mean) if self.gamma is None else self.gamma
        beta = self.xp.zeros_like(self.avg_mean) if self.beta is None else self.beta
        if not config.train:
            mean, var = fetch(getattr, self, "avg_mean"), fetch(getattr, self, "avg_var")
            return F.fixed_batch_normalization(x, gamma, beta, mean, var, self.eps, self.axis)

        running = [self.avg_mean, self.avg_var]
        y, statistics = normalize_batch(x, gamma, beta, self.eps, self.axis, running)
        if not config.in_recomputing:
            perform(BatchNormalization._count_in, self, statistics, finetune)
        return y

    @updates_statistics
    def _count_in(self, statistics: tuple[Variable, ...], finetune: bool) -> None:
        # Copies, because an evaluation graph may hold the old arrays.
        averages = self.avg_mean.copy(), self.avg_var.copy()
        for average, latest in zip(averages, statistics, strict=False):
            blend(average, latest, 1 - 1 / (self.N + 1) if finetune else self.decay)
        self.avg_mean, self.avg_var = averages
        self.N += finetune and bool(statistics)

    def start_finetuning(self) -> None:
        """Start the averages afresh at the next call with ``finetune=True``."""
        self.N = 0

    def _convert(self, dtype: np.dtype[Any]) -> None:
        super()._convert(dtype)
        self._initial_mean = InDtype(self._initial_mean, dtype)
        self._initial_var = InDtype(self._initial_var, dtype)

    def serialize(self, serializer: Any) -> None:
        was_lazy = self.avg_mean is None
        super().serialize(serializer)
        arrays = self.avg_mean, self.avg_var, *(peek(param) for _, param in self._own_params())
        if was_lazy and len({x.shape for x in arrays if x is not None}) > 1:
            raise ValueError("a BatchNormalization's Parameters and averages differ in shape")
        if was_lazy and self.avg_mean is not None:
            self.avg_mean = self.avg_mean.astype(self._initial_mean.dtype)
            self.avg_var = self.avg_var.astype(self._initial_var.dtype)


class LayerNormalization(Link):
    """Normalizes each row of a ``(batch, ..., size)`` input, then scales and shifts it.

    Args:
        size: The length of a row, or None.
        eps: Added to the variance.
        initial_gamma: 1 by default.
        initial_beta: 0 by default.

    >>> L.LayerNormalization(eps=0)(np.array([[1, 3]], np.float32))
    variable([[-1.,  1.]])
    """

    def __init__(
        self,
        size: int | None = None,
        eps: float = 1e-6,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        with self.init_scope():
            self.gamma = Parameter(as_initializer(initial_gamma, 1), size)
            self.beta = Parameter(as_initializer(initial_beta, 0), size)

    def forward(self, x: Variable | Array) -> Variable:
        if peek(self.gamma) is None:
            require_axes(self, x, 2)
            self.gamma.initialize(x.shape[-1])
        if peek(self.beta) is None:  # a checkpoint may have given only one of the two
            self.beta.initialize(self.gamma.shape)
        return F.layer_normalization(x, self.gamma, self.beta, self.eps)

    def _lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        return (None,) if peek(self.beta) is None else self.beta.shape
