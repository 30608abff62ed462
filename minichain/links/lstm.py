"""The LSTM layer, which remembers its state between calls."""

import math
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array, peek
from minichain.core.variable import Variable, twin
from minichain.initializers import as_initializer
from minichain.links.linear import Linear, in_and_out, require_axes
from minichain.links.recurrent import Recurrent


class LSTM(Recurrent):
    """One step of an LSTM for each call, from the cell ``c`` and the last output ``h``.

    The batch may shrink from one step to the next: sort sequences longest first, and
    those that have ended keep their state.

    Its Parameters are ``upward/W``, ``upward/b`` and ``lateral/W``. A function that is run again,
    as by ``forget`` or a Hessian, must begin with ``reset_state()`` or :meth:`set_state`.

    Args:
        in_size: The size of an input, or None. ``LSTM(n)`` is ``LSTM(None, n)``.
        out_size: The size of ``c`` and ``h``.
        lateral_init: For the weights on ``h``; LeCunNormal by default.
        upward_init: For the weights on the input; LeCunNormal by default.
        bias_init: 0 by default.
        forget_bias_init: 1 by default, so that a new cell tends to remember.

    >>> lstm = L.LSTM(3, 5)
    >>> for x in np.ones((4, 2, 3), np.float32):
    ...     h = lstm(x)
    >>> h.shape
    (2, 5)
    >>> lstm.reset_state()
    """

    _state_names = ("c", "h")
    _state = (None, None)

    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        lateral_init: Any = None,
        upward_init: Any = None,
        bias_init: Any = None,
        forget_bias_init: Any = None,
    ) -> None:
        super().__init__()
        in_size, self.state_size = in_and_out(in_size, out_size)
        self.lateral_init = as_initializer(lateral_init)
        self.upward_init = as_initializer(upward_init)
        self.bias_init = as_initializer(bias_init, 0)
        self.forget_bias_init = as_initializer(forget_bias_init, 1)
        with self.init_scope():
            self.upward = Linear(None, 4 * self.state_size)
            self.lateral = Linear(self.state_size, 4 * self.state_size, nobias=True, initialW=0)
        if in_size is not None:
            self._initialize(in_size)

    def _initialize(self, in_size: int) -> None:
        size, dtype = self.state_size, self.lateral.W.dtype
        lateral, upward = np.empty((4, size, size), dtype), np.empty((4, size, in_size), dtype)
        for block in range(4):  # square blocks, so that Orthogonal and Identity apply
            self.lateral_init(lateral[block])
            self.upward_init(upward[block])
        bias = np.empty((1, size, 4), dtype)  # F.lstm interleaves its gates: a, i, f, o
        for gate in range(4):
            (self.forget_bias_init if gate == 2 else self.bias_init)(bias[:, :, gate : gate + 1])
        self.lateral.W.array = self.device.send(lateral.reshape(4 * size, size))
        self.upward.W.array = self.device.send(upward.reshape(4 * size, in_size))
        self.upward.b.array = self.device.send(bias.reshape(4 * size))  # type: ignore[union-attr]

    def _reinitialize(self) -> None:
        self.cleargrads()
        self.reset_state()
        if peek(self.upward.W) is not None:
            self._initialize(self.upward.W.shape[1])

    def forward(self, x: Variable | Array) -> Variable:
        """Take one step and return the new output."""
        require_axes(self, x, 2)
        if peek(self.upward.W) is None:
            self._initialize(math.prod(x.shape[1:]))
        c, h = self._get_state()
        batch, gates = len(x), self.upward(x)
        if h is not None:
            if batch > len(h):
                raise ValueError(
                    f"LSTM got a batch of {batch}, but holds the state of {len(h)} sequences. "
                    "Call reset_state() before a new batch."
                )
            gates = gates + self.lateral(h if batch == len(h) else h[:batch])
        if c is None:
            c = self.xp.zeros((batch if h is None else len(h), self.state_size), gates.dtype)
        c, y = F.lstm(c, gates)
        # A twin, so that the caller's `y += x` leaves the state usable.
        self.set_state(c, twin(y) if h is None or batch == len(h) else F.concat([y, h[batch:]], 0))
        return y

    @property
    def c(self) -> Any:
        """The cell, or None before the first step."""
        return self._get_state()[0]

    @c.setter
    def c(self, c: Variable | None) -> None:
        self.set_state(c, self._get_state(strict=False)[1])

    @property
    def h(self) -> Any:
        """The last output, or None before the first step."""
        return self._get_state()[1]

    @h.setter
    def h(self, h: Variable | None) -> None:
        self.set_state(self._get_state(strict=False)[0], h)

    def set_state(self, c: Variable | Array, h: Variable | Array) -> None:
        """Continue from this cell and output."""
        self._set_state(c, h)
