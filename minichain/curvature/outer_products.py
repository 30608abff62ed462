"""What the Gauss-Newton and Fisher matrices share: each is a sum of g g^T over gradients g."""

from minichain.backend.arrays import Array
from minichain.curvature.example_gradients import ExampleGradients
from minichain.curvature.operator import CurvatureOperator
from minichain.curvature.progress import Progress
from minichain.curvature.uses import InPlainSight
from minichain.tracing.repeating import interruptible


class OuterProducts(CurvatureOperator):
    """Its diagonal is the sum of the squares of those gradients."""

    @interruptible
    def _exact_diagonal(self) -> Array:
        graphs, layout, total = self._graphs, self._layout, None
        graphs.snapshot.verify(wait=True)
        first = graphs.first_pass
        bar = Progress(self._shows_progress, "diagonal", "batches", len(first.sizes))
        with bar, first.repeating():
            for term, weight in first.terms(InPlainSight()):
                outputs, root = term.outer_products()  # type: ignore[misc]
                passes = root.width if self._loss.replay else None
                gradients = ExampleGradients(outputs, root.rows, layout.variables, passes)
                total = layout.added(total, weight, gradients.squares(root.columns()))
                del term, outputs, root, gradients  # before the next batch is built
                bar.step()
        return graphs.total(total)
