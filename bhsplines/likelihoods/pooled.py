"""A regression's log-likelihood for a whole pool of coefficients at once, by the quickest route."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.bases.fine_grid import FineGrid
from bhsplines.likelihoods.points import Points, sum_chunks, tamed
from bhsplines.likelihoods.regression import Coefficients, Linear, Regression
from bhsplines.runtime.arrays import Array, apart, pytree, row, static

CHUNK_POINTS = (1024, 65_536)  # in one pass: a CPU's cache, or a GPU's width


@pytree
class PooledLikelihood:
    """What `Regression.log_likelihood` gives, but for the error of interpolating from `grids`."""

    chunk: int | None = static(default=None)  # divides the number of points
    moments: Array | None = None  # (pairs, points): at compressed points, the sums of products of (y, X)
    grids: tuple[FineGrid, ...] = static(default=())  # one for each term, or none

    @classmethod
    def plan(cls, model: Regression, points: Points, refinement: int, is_wide: bool) -> "PooledLikelihood":
        """For NumPy `points`. `refinement` multiplies the grids' cells; `is_wide`, one fit has a GPU."""
        size, most = len(points.count), CHUNK_POINTS[is_wide]
        chunk = size if size <= most else math.gcd(size, most)
        if len(points.y) == 1 and points.is_node is None:
            found = (FineGrid.under(term.basis, size, refinement) for term in model.terms)
            grids = tuple(grid for grid in found if grid and len(grid.cells) == 1)
            return cls(chunk, grids=grids if len(grids) == len(model.terms) else ())
        if model.mean_terms:
            return cls(chunk)
        columns = np.concatenate([points.y[None], points.mean_linear]).T
        products = (columns * points.weight.T[..., None]).transpose(0, 2, 1) @ columns
        first, second = np.triu_indices(columns.shape[2])
        return cls(chunk, (products[:, first, second] * (2 - (first == second))).T.copy())

    def __call__(self, model: Regression, pool: Coefficients, points: Points) -> Array:
        if self.grids:
            return self._from_grids(model, pool, points)

        def sums(chunk: tuple[Points, Array | None]) -> Array:
            points, moments = chunk

            def predictors(one: Coefficients) -> tuple[Array, Array, Array]:
                mean, eta, of_law = model.predictors(one, points)
                if moments is None:
                    return (points.weight * (points.y - mean) ** 2).sum(0), eta, of_law[None]
                signed = jnp.append(1.0, -Linear.of(one.linear, points).mean)
                first, second = np.triu_indices(len(signed))
                return (signed[first] * signed[second]) @ moments, eta, of_law[None]

            square, eta, of_law = apart(lambda: jax.vmap(predictors)(pool), points.count)
            square = jax.vmap(tamed, (0, 0, None))(square, eta, points)
            return model.point_logpdf(square, eta, of_law, points.count[None]).sum(1)

        return sum_chunks(sums, (points, self.moments), self.chunk)

    def _from_grids(self, model: Regression, pool: Coefficients, points: Points) -> Array:
        """With the pool along the last axis, a look-up in a grid fetches one whole vector."""
        linear, fitted = Linear.of(pool.linear, points), []
        for i, (term, grid) in enumerate(zip(model.terms, self.grids, strict=True)):
            levels, nodes = row(term.axis_levels, pool.level[:, i]), grid.nodes[0][None]
            fitted.append(
                grid.fit(jax.vmap(term.basis.evaluate, (0, None, 0))(pool.smooth[i], nodes, levels).T)
            )

        def predictors(points: Points) -> tuple[Array, Array]:
            sides = [points.mean_linear[:, 0].T @ linear.mean.T]
            sides.append(points.sigma_linear.T @ linear.sigma.T)
            for i, (grid, x, by) in enumerate(zip(self.grids, points.features, points.by, strict=True)):
                value = grid.interpolate(fitted[i], x[0])
                sides[i >= model.mean_terms] += value if by is None else value * by[:, None]
            return sides[0], sides[1]

        def sums(points: Points) -> Array:
            mean, eta = apart(lambda: predictors(points), points.count)
            square = points.weight.T * (points.y.T - mean) ** 2
            return model.point_logpdf(square, eta, linear.law_parameter[None], points.count[:, None]).sum(0)

        return sum_chunks(sums, points, self.chunk)
