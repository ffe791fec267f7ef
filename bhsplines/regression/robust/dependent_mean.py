"""The mean's block where rows are dependent or have group effects."""

from typing import NamedTuple

import numpy as np

from bhsplines.inputs import Arrays
from bhsplines.regression.dependent import draws
from bhsplines.regression.dependent.covariance import Scores
from bhsplines.regression.draws import LeftOut
from bhsplines.regression.pilot.designs import Blocks
from bhsplines.regression.pilot.rounds import MeanFit
from bhsplines.regression.robust.mean_block import decided, hidden_by_ties, with_covariance
from bhsplines.results.curve import Predictor
from bhsplines.samplers.blocks.columns import Quadratic
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.whitened import Draw

# Of the prior's precision. Dependence can make a direction's score many times as large as independent rows
# would, so even one that the data hardly inform could pass for a signal.
LEAST_INFORMED = 0.02


class DependentMean(NamedTuple):
    blocks: Blocks
    fit: MeanFit
    directions: np.ndarray
    scores: Scores
    quadratic: Quadratic

    @classmethod
    def of(cls, blocks: Blocks, fit: MeanFit, spread: np.ndarray) -> "DependentMean":
        """`spread` is the posterior variance of log sigma at each row."""
        dependence, directions, p = (
            blocks.problem.dependence,
            decided(fit, LEAST_INFORMED),
            blocks.mean.linear_size,
        )
        scores = fit.scores(dependence, directions)
        if not directions.size:
            return cls(blocks, fit, directions, scores, fit.quadratic)
        covariance = scores.stretched() + hidden_by_ties(blocks.ties, fit, directions, spread)
        if dependence is not None:
            # With few clusters the estimated covariance is singular, and would claim to know some directions
            # of a curve exactly. So its off-diagonal entries are shrunk by 1 - directions / df.
            kept = np.full(covariance.shape, max(1 - len(covariance) / dependence.df, 0.0))
            kept[:p], kept[:, :p] = 0.0, 0.0  # through these, shrinking a curve would move the coefficients
            kept[:p, :p] = 1.0
            np.fill_diagonal(kept, 1.0)
            # The t tails come later, and only for coefficients under the flat prior.
            is_widened = (np.arange(len(kept)) >= p) | _has_prior(blocks)
            sds = np.where(is_widened, np.sqrt(dependence.widening), 1.0)
            covariance *= kept * np.outer(sds, sds)
        covariance += 1e-8 * np.trace(covariance) / len(covariance) * np.eye(len(covariance))
        return cls(blocks, fit, directions, scores, with_covariance(fit, directions, covariance))

    def predictor(
        self, proposal: Proposal, draw: Draw, arrays: Arrays, seed: np.random.SeedSequence
    ) -> Predictor:
        """The block's draws in the data's units, with their tails and their effects."""
        problem, fit, rng = self.blocks.problem, self.fit, np.random.default_rng(seed)
        linear, smooth, level = draw.coefficients
        log_sds, count = (
            draws.draw_log_sds(list(fit.scales), linear.shape[:2], rng),
            level.shape[0] * level.shape[1],
        )
        if linear.size and not _has_prior(self.blocks):
            curves = [
                space.lift(level[..., i].ravel(), smooth[i].reshape(count, -1))
                for i, space in enumerate(self.blocks.mean.spaces)
            ]
            given_curves = np.vstack([np.zeros((0, count)), *curves]).T @ proposal.linear_slopes
            centre = proposal.linear_mean + given_curves.reshape(linear.shape)
            ratios = np.exp(log_sds - [scale.typical for scale in fit.scales])
            linear = centre + draws.with_tails(
                linear - centre, problem.dependence, self._shares(), ratios, rng
            )
        mean = self.blocks.of_mean.in_data_units(
            draw._replace(coefficients=draw.coefficients._replace(linear=linear))
        ).mean
        if fit.within is None:
            return mean
        unit, dependence = problem.units.residual_sd, problem.dependence
        clusters = dependence.ways[0] if dependence and dependence.ways else None
        return draws.with_effects(
            mean,
            problem.design.mean,
            arrays,
            fit.within,
            unit,
            log_sds,
            int(rng.integers(2**31)),
            clusters,
            fit.residual,
        )

    def left_out(self, by_row: LeftOut, pull: np.ndarray) -> LeftOut:
        """With whole clusters left out, if there are any. `pull` is then the cluster's on log sigma."""
        fit, dependence, unit = (
            self.fit,
            self.blocks.problem.dependence,
            self.blocks.problem.units.residual_sd,
        )
        if dependence is None or not dependence.ways:
            return by_row
        shift, variance, has_own = draws.without_the_cluster(
            dependence.ways[0],
            self.scores,
            fit.design @ self.directions,
            fit.within,
            fit.precision,
            fit.residual,
            fit.ridge.parameters,
            self.directions,
        )
        return by_row._replace(
            pull=pull, shift=unit * shift, sd=unit * np.sqrt(variance), has_own_effects=has_own
        )

    def _shares(self) -> list[np.ndarray]:
        """For each random factor, the map from the linear coefficients' noise to its part of that."""
        within, p = self.fit.within, self.blocks.mean.linear_size
        if within is None:
            return []
        gram, absorber = self.fit.ridge.likelihood.gram[:p, :p], within.absorber
        slopes = (
            (own, within.slopes[own, :p])
            for own in (absorber.groups.places[i] for i in absorber.groups.random)
        )
        return [np.linalg.solve(gram, absorber.prior[own.start] * b.T @ b).T for own, b in slopes]


def _has_prior(blocks: Blocks) -> bool:
    return blocks.mean_prior.box is not None or bool(blocks.mean_prior.target.any())
