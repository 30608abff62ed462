"""The gated recurrent unit, which remembers its state between calls."""

from typing import Any

from minichain import functions as F
from minichain.backend.arrays import Array
from minichain.core.variable import Variable, twin
from minichain.links.linear import Linear
from minichain.links.recurrent import Recurrent


class GRU(Recurrent):
    """One step of a gated recurrent unit for each call, from the last output ``h``.

    With the gates ``r = sigmoid(W_r(x) + U_r(h))`` and ``z = sigmoid(W_z(x) + U_z(h))``, the
    new ``h`` is ``(1 - z) * h + z * tanh(W(x) + U(r * h))``. The first step leaves out all
    terms with ``h``, the biases of the ``U`` layers too.

    As in :class:`LSTM`, ``reset_state()`` starts new sequences.

    Args:
        in_size: The size of an input, or None.
        out_size: The size of ``h``.
        init: For the weights on the input; LeCunNormal by default.
        inner_init: For the weights on ``h``; LeCunNormal by default.
        bias_init: For all the biases.

    >>> gru = L.GRU(3, 5)
    >>> for x in np.ones((4, 2, 3), np.float32):
    ...     h = gru(x)
    >>> h.shape
    (2, 5)
    >>> gru.reset_state()
    """

    _state_names = ("h",)
    _state = (None,)

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        init: Any = None,
        inner_init: Any = None,
        bias_init: Any = 0,
    ) -> None:
        super().__init__()
        self.state_size = out_size

        def layers() -> tuple[Linear, Linear]:
            on_input = Linear(in_size, out_size, initialW=init, initial_bias=bias_init)
            return on_input, Linear(out_size, out_size, initialW=inner_init, initial_bias=bias_init)

        with self.init_scope():
            self.W_r, self.U_r = layers()
            self.W_z, self.U_z = layers()
            self.W, self.U = layers()

    def _reinitialize(self) -> None:
        super()._reinitialize()
        self.reset_state()

    def forward(self, x: Variable | Array) -> Variable:
        """Take one step and return the new output."""
        h, update, candidate = self.h, self.W_z(x), self.W(x)
        if h is None:
            h = F.sigmoid(update) * F.tanh(candidate)
        elif len(x) != len(h):
            raise ValueError(
                f"GRU got a batch of {len(x)}, but holds the state of {len(h)} sequences. "
                "Call reset_state() before a new batch."
            )
        else:
            reset = F.sigmoid(self.W_r(x) + self.U_r(h))
            update, candidate = update + self.U_z(h), candidate + self.U(reset * h)
            # sigmoid(-update) is 1 - z, without the cancellation where z is near 1.
            h = F.sigmoid(-update) * h + F.sigmoid(update) * F.tanh(candidate)
        self.set_state(twin(h))  # so that the caller's `h += x` leaves the state usable
        return h

    @property
    def h(self) -> Any:
        """The last output, or None before the first step."""
        return self._get_state()[0]

    @h.setter
    def h(self, h: Variable | None) -> None:
        self.set_state(h)

    def set_state(self, h: Variable | Array) -> None:
        """Continue from this output."""
        self._set_state(h)
