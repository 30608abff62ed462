"""EKFAC: K-FAC's eigenvectors, with the eigenvalues that suit them best (George et al., 2018).

Those are the diagonal of the true matrix in that basis: the sum of the examples' squared
gradients, once these have been turned into it.
"""

from contextlib import closing
from typing import Any, ClassVar

from minichain.curvature.data.graphs import Graphs
from minichain.curvature.kfac.kfac import KFAC
from minichain.curvature.kfac.kronecker import Eigen, Kronecker, diagonalized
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
    def _corrected(self, blocks: list[Kronecker], graphs: Graphs) -> list[Any]:
        layout, total = graphs.layout, None
        # Eigenvectors are not unique, and all the data must be turned into the same ones.
        eigen = diagonalized(blocks, run=self.drive)
        bases = [(block.left, block.right) for block in eigen]
        with (
            graphs.bar("correcting", self.progress) as bar,
            closing(graphs.each_batch()) as batches,
        ):
            for (backward,), weight in batches:
                squares = backward.gradients.squares(backward.columns(), bases)
                total = layout.added(total, weight, squares)
                bar.step()
        values = graphs.total(total)
        # Where K-FAC has a zero, no gradient has a component, and the sum is only rounding.
        return [
            block._replace(values=values[place].reshape(block.values.shape) * (block.values > 0))
            for block, (place, _, _) in zip(eigen, layout.places, strict=True)
        ]
