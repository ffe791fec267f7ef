"""Independent proposals of a block's levels, scales and coefficients, from a quadratic log-likelihood."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhsplines.likelihoods import Coefficients
from bhsplines.priors import Box, LinearPrior
from bhsplines.samplers.blocks.columns import Columns, Quadratic, by_value, spans
from bhsplines.samplers.blocks.coupling import Coupling
from bhsplines.samplers.blocks.ridge import Ridge, in_parameters, inverse_root, learn_scales, solve, to_theta
from bhsplines.samplers.blocks.tables import Spectrum, Table, others_integrated_out
from bhsplines.samplers.reversible_jump import JumpProposal, draw_global, global_logpdf
from bhsplines.samplers.whitened import Draw

POWER = 0.9  # flattens tables that are approximate, so that their tails cover the target's
# A likelihood that is not quadratic has longer tails, which a defensive mixture covers: this share of
# the proposals has its normal numbers stretched, by enough to reach two sds further out in their length.
STRETCHED = 0.1


class Pool(NamedTuple):
    """Proposals along the first axis, except in `theta`."""

    draw: Draw
    theta: np.ndarray  # (size, proposal)
    log_ratio: np.ndarray  # the log of the prior's density over the proposal's


@dataclass(frozen=True, eq=False)
class Proposal:
    """Levels and scales from each term's table, then the terms given those, then the linear part."""

    columns: Columns
    linear_prior: LinearPrior
    is_exact: bool  # whether the block's likelihood is the quadratic itself
    centre: np.ndarray  # theta at the pilot
    tables: list[Table]
    spectra: list[Spectrum]  # with the other terms held at the pilot
    coupling: Coupling | None
    linear_root: np.ndarray
    linear_cross: np.ndarray  # the linear part is root (score - cross @ terms + z)
    linear_score: np.ndarray

    @classmethod
    def of(
        cls,
        columns: Columns,
        likelihood: Quadratic,
        prior: LinearPrior,
        log_scale: np.ndarray,
        is_exact: bool,
    ) -> "Proposal":
        quadratic, p, spaces = likelihood.with_prior(prior), columns.linear.shape[1], columns.spaces
        ridge, spectra, tables = _marginals(columns, quadratic, log_scale)
        centre, root = to_theta(columns, ridge.parameters), inverse_root(quadratic.gram[:p, :p])
        cross, linear_score, coupling = root.T @ quadratic.gram[:p, p:], quadratic.score[:p] @ root, None
        if len(spaces) > 1:
            gram, pilot = quadratic.gram[p:, p:] - cross.T @ cross, centre[p:]
            slope, places = (
                quadratic.score[p:] - linear_score @ cross - gram @ pilot,
                spans([s.common.size for s in spaces]),
            )
            spectra = [
                Spectrum.of(space, Quadratic(gram[own, own], slope[own] + gram[own, own] @ pilot[own]))
                for space, own in zip(spaces, places, strict=True)
            ]
            coupling = Coupling.of(spaces, spectra, tables, [pilot[own] for own in places], gram)
        return cls(columns, prior, is_exact, centre, tables, spectra, coupling, root, cross, linear_score)

    @property
    def level_probabilities(self) -> list[np.ndarray]:
        return [table.probabilities.sum(1) for table in self.tables]

    def corrected(self, draw: Draw, weights: np.ndarray) -> "Proposal":
        """With its tables moved towards these proposals, whose importance weights sum to one."""
        rows = zip(self.tables, draw.coefficients.level.T, draw.log_scale.T, strict=True)
        return dataclasses.replace(
            self, tables=[table.corrected(level, s, weights) for table, level, s in rows]
        )

    def draw(self, rng: np.random.Generator, count: int) -> Pool:
        spaces, p = self.columns.spaces, len(self.linear_root)
        level, log_scale, log_ratio = self._levels(rng, count)
        precisions = [
            spectrum.curvature[rows] + np.exp(-2 * scale)[:, None]
            for spectrum, rows, scale in zip(self.spectra, level.T, log_scale.T, strict=True)
        ]
        places = spans([space.term.size for space in spaces], p)
        z = rng.standard_normal((count, places[-1].stop if spaces else p), np.float32).astype(float)
        if not self.is_exact:
            # Only directions that the data inform can be off; stretching the others would gain nothing.
            informed = [
                precision * np.exp(2 * s)[:, None] > 1.25
                for precision, s in zip(precisions, log_scale.T, strict=True)
            ]
            log_ratio -= _stretch(rng, z, np.hstack([np.ones((count, p), bool), *informed]))
        log_ratio += np.einsum("ij,ij->i", z[:, p:], z[:, p:]) / 2
        parameters, log_jacobian = self._terms(level, precisions, [z[:, own] for own in places])
        log_ratio += log_jacobian

        theta, coefficients = np.empty((self.columns.size, count)), []
        for i, (space, v) in enumerate(zip(spaces, parameters, strict=True)):
            log_ratio -= np.einsum("ij,ij->i", v, v) * np.exp(-2 * log_scale[:, i]) / 2
            log_ratio -= space.term.size * log_scale[:, i]
            coefficients.append(np.empty((count, space.term.size)))
            lifted = np.empty((count, space.common.size))
            for row, drawn in by_value(level[:, i]):
                directions = self.spectra[i].directions[row]
                own = directions @ v[drawn, : directions.shape[1]].T
                coefficients[i][drawn], lifted[drawn] = own.T, space.common.lift(space.levels[row], own).T
            theta[self.columns.spans[i]] = lifted.T

        mean, prior = (
            (self.linear_score - (self.linear_cross @ theta[p:]).T) @ self.linear_root.T,
            self.linear_prior,
        )
        if prior.box is None:
            linear, log_q = mean + z[:, :p] @ self.linear_root.T, -np.sum(z[:, :p] ** 2, axis=1) / 2
        else:
            linear, log_q = _in_box(rng, prior.box, mean, self.linear_root, self.centre[:p])
        log_ratio -= log_q + np.sum((linear @ prior.root.T - prior.target) ** 2, axis=1) / 2
        theta[:p] = linear.T
        return Pool(Draw(Coefficients(linear, tuple(coefficients), level), log_scale), theta, log_ratio)

    @cached_property
    def _jumps(self) -> list[JumpProposal]:
        is_exact = self.is_exact and self.coupling is None and self.linear_prior.box is None
        return [table.proposal(1.0 if is_exact else POWER) for table in self.tables]

    def _levels(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        """Levels and log-scales (proposal, term), and the log of their prior over their proposal."""
        shape = count, len(self.tables)
        level, log_scale, log_ratio = np.empty(shape, int), np.empty(shape), np.zeros(count)
        for i, (space, jump) in enumerate(zip(self.columns.spaces, self._jumps, strict=True)):
            level[:, i], log_scale[:, i] = drawn = draw_global(jump, rng.random((3, count)))
            log_ratio += space.term.log_hyperprior(*drawn) - global_logpdf(jump, *drawn)
        return level, log_scale, log_ratio

    def _terms(
        self, level: np.ndarray, precisions: list[np.ndarray], z: list[np.ndarray]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each term's parameters along its directions, and the log-Jacobian of the map from `z`."""
        pulls = [spectrum.pull[rows] for spectrum, rows in zip(self.spectra, level.T, strict=True)]
        v = [pull / a + normal / np.sqrt(a) for pull, a, normal in zip(pulls, precisions, z, strict=True)]
        counts = [0] * len(v) if self.coupling is None else self.coupling.counts
        log_jacobian = np.zeros(len(level))
        for precision, count in zip(precisions, counts, strict=True):
            log_jacobian -= np.log(precision[:, count:]).sum(1) / 2
        if self.coupling is not None:
            leading = (
                np.hstack([a[:, :n] for a, n in zip(x, counts, strict=True)]) for x in (precisions, pulls, z)
            )
            joint, of_joint = self.coupling.draw(level, *leading)
            for own, place, count in zip(v, spans(counts), counts, strict=True):
                own[:, :count] = joint[:, place]
            log_jacobian += of_joint
        return v, log_jacobian


def level_laws(columns: Columns, quadratic: Quadratic, log_scale: np.ndarray) -> list[np.ndarray]:
    """Each term's probabilities of its levels, without the rest of a proposal."""
    return [table.probabilities.sum(1) for table in _marginals(columns, quadratic, log_scale)[2]]


def _marginals(
    columns: Columns, quadratic: Quadratic, log_scale: np.ndarray
) -> tuple[Ridge, list[Spectrum], list[Table]]:
    """The ridge fit, and each term's spectrum and table with the others integrated out."""
    ridge = learn_scales(columns, solve(columns, in_parameters(columns, quadratic), log_scale))[0]
    spectra = [
        Spectrum.of(space, others_integrated_out(columns, quadratic, ridge, i))
        for i, space in enumerate(columns.spaces)
    ]
    return ridge, spectra, list(map(Table.of, columns.spaces, spectra))


def _stretch(rng: np.random.Generator, z: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Stretch the `chosen` entries of some rows in place. Returns the log of z's density over the normal."""
    size = np.maximum(chosen.sum(1), 1)
    factor = 1 + np.sqrt(2 / size)
    rows = np.flatnonzero(rng.random(len(z)) < STRETCHED)
    z[rows] *= np.where(chosen[rows], factor[rows, None], 1.0)
    wide = np.einsum("ij,ij->i", z * chosen, z) * (1 - factor**-2) / 2 - chosen.sum(1) * np.log(factor)
    return np.logaddexp(np.log1p(-STRETCHED), np.log(STRETCHED) + wide)


def _in_box(
    rng: np.random.Generator, box: Box, mean: np.ndarray, root: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw N(mean, root root') one bounded coefficient at a time (the GHK simulator), with the log-density.

    The coefficients that press hardest on the box go first, so that the rest can follow them.
    """
    from scipy.optimize import lsq_linear
    from scipy.stats import truncnorm

    spread, free = box.matrix @ root, box.offset + box.matrix @ centre
    sd = np.linalg.norm(spread, axis=1)
    whitening = np.linalg.inv(spread / sd[:, None])
    limits = (box.lower - free) / sd, (box.upper - free) / sd
    mode = lsq_linear(whitening, np.zeros(len(sd)), limits, method="bvls").x
    order = np.argsort(-np.abs(whitening.T @ whitening @ mode), kind="stable")
    factor = np.linalg.qr(spread[order].T).R.T
    factor *= np.sign(factor.diagonal())
    beta, log_q = (box.offset + mean @ box.matrix.T)[:, order], np.zeros(len(mean))
    for i, column in enumerate(factor.T):
        ends = [(end - beta[:, i]) / column[i] for end in (box.lower, box.upper)]
        z = truncnorm.ppf(rng.random(len(mean)), *ends)
        beta, log_q = beta + np.outer(z, column), log_q + truncnorm.logpdf(z, *ends)
    return (beta[:, np.argsort(order)] - box.offset) @ box.inverse.T, log_q
