"""EKFAC: K-FAC's eigenvectors, with the eigenvalues that suit them best (George et al., 2018).

Those are the diagonal of the true matrix in that basis: the sum of the examples' squared
gradients, once these have been turned into it.
"""

from contextlib import closing
from typing import Any, ClassVar

from minichain.backend.device import to_cpu
from minichain.curvature.graphs import Graphs
from minichain.curvature.kfac import KFAC
from minichain.curvature.kronecker import Eigen, Kronecker, diagonalized
from minichain.curvature.progress import Progress
from minichain.tracing.repeating import interruptible


class EKFAC(KFAC):
    """K-FAC with corrected eigenvalues, which is never further from the Gauss-Newton matrix.

    It takes the arguments of :class:`KFAC`, and has its methods. It goes through the batches
    twice, and builds their graphs again if they do not fit ``memory_budget``. Without
    ``samples``, its trace is that of the Gauss-Newton matrix.

    >>> from minichain.curvature import EKFAC
    >>> layer, x = L.Linear(1, 2, nobias=True), np.array([[1], [3]], np.float32)
    >>> K = EKFAC(layer, F.mean_squared_error, layer, data=[(x, np.zeros((2, 2), np.float32))])
    >>> K.solve(np.array([6, 12], np.float32), damping=1).round(4)
    array([1., 2.], dtype=float32)
    """

    _Block: ClassVar[Any] = Eigen
    _needs_graphs = True

    @interruptible
    def _finished(self, blocks: list[Kronecker], graphs: Graphs) -> list[Any]:
        layout, first, total = self._layout, graphs.first_pass, None
        eigen = self._shared_bases(blocks)
        bases = [(block.left, block.right) for block in eigen]
        bar = Progress(self._shows_progress, "correcting", "batches", len(first.sizes))
        with bar, closing(graphs.each_batch()) as batches:
            for (layers,), weight in batches:
                squares = layers.gradients.squares(layers.columns(), bases)
                total = layout.added(total, weight, squares)
                bar.step()
        values = graphs.total(total)
        # Where K-FAC has a zero, no gradient has a component, and the sum is only rounding.
        return [
            block._replace(values=values[place].reshape(block.values.shape) * (block.values > 0))
            for block, (place, _, _) in zip(eigen, layout.places, strict=True)
        ]

    def _shared_bases(self, blocks: list[Kronecker]) -> list[Eigen]:
        """Two ranks that round differently may choose quite different eigenvectors."""
        if self._ranks.is_alone:
            return diagonalized(blocks)

        def on_host() -> list[Eigen]:
            return diagonalized([Kronecker(*map(to_cpu, block)) for block in blocks])

        found, send = self._ranks.drive("diagonalizing", on_host), self._layout.device.send
        return [Eigen(*(None if x is None else send(x) for x in block)) for block in found]
