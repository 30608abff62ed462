"""The curvature of a loss, as a matrix that is never stored. Read it in this order:

1. ``hessian`` and ``gauss_newton``: the graph that multiplies one batch's matrix by a vector.
2. ``graphs``: the sum over batches. ``keeping`` holds them, or ``rebuilding`` repeats them.
   ``weighing`` makes that sum the whole data set's, and ``additivity`` tests that it is.
3. ``operator``, built on ``products``, ``methods`` and ``sums``: what users call.
4. ``eigen``, ``estimates``, ``xtrace``, ``density`` and ``solve``: what products alone can tell.
   ``rounding`` measures how far to trust a product.
5. ``replay``: why the second product is faster than the first. ``ranks``: several processes.

The Fisher matrices and K-FAC are sums of outer products of gradients:

6. ``roots`` and ``draws``: the cotangents that give those gradients.
7. ``uses`` and ``example_gradients``: each example's gradient, from one pass for a whole batch.
8. ``fisher``, ``empirical_fisher`` and ``jacobian``: each is a term, as in 1.
9. ``kfac`` and ``ekfac``: ``moments`` adds up their factors, and ``factored`` answers from them.
"""

from minichain.curvature.density import Density
from minichain.curvature.eigen import Eigenpairs
from minichain.curvature.ekfac import EKFAC
from minichain.curvature.empirical_fisher import EmpiricalFisher
from minichain.curvature.errors import ConvergenceError, NegativeCurvatureError, StaleError
from minichain.curvature.estimates import Estimate
from minichain.curvature.fisher import Fisher
from minichain.curvature.gauss_newton import GaussNewton
from minichain.curvature.hessian import Hessian
from minichain.curvature.jacobian import Jacobian
from minichain.curvature.kfac import KFAC
from minichain.curvature.objective import Objective
from minichain.curvature.operator import CurvatureOperator
from minichain.functions.denominators import counted_mean

__all__ = [
    "EKFAC",
    "KFAC",
    "ConvergenceError",
    "CurvatureOperator",
    "Density",
    "Eigenpairs",
    "EmpiricalFisher",
    "Estimate",
    "Fisher",
    "GaussNewton",
    "Hessian",
    "Jacobian",
    "NegativeCurvatureError",
    "Objective",
    "StaleError",
    "counted_mean",
]
