"""Independent proposals of a block's levels, scales and coefficients, from a quadratic log-likelihood."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhsplines.bases.design_matrix import spans
from bhsplines.likelihoods import Coefficients
from bhsplines.priors import LinearPrior
from bhsplines.samplers.blocks.box import draw_in_box
from bhsplines.samplers.blocks.columns import Layout, Quadratic
from bhsplines.samplers.blocks.coupling import Conditional, Coupling
from bhsplines.samplers.blocks.given_sigma import GivenSigma
from bhsplines.samplers.blocks.ridge import Ridge, inverse_root, learn_scales
from bhsplines.samplers.blocks.tables import Spectrum, Table, others_integrated_out
from bhsplines.samplers.blocks.tails import Anchors, Categories, LogSigma, stretch
from bhsplines.samplers.reversible_jump import JumpProposal, draw_global, global_logpdf
from bhsplines.samplers.whitened import PROBES, Draw

DEFENSIVE = 0.05  # of one term's levels and scales. Many terms have less each, as their losses multiply
INFORMED = 0.01  # the data's share in the precision of a direction, on average
TERM_WORK, ANCHOR_WORK = 300, 8  # what they cost for each parameter, in a likelihood's multiply-adds


class Pool(NamedTuple):
    """Proposals along the first axis."""

    values: np.ndarray  # the linear coefficients, then each term's parameters along its level's directions
    level: np.ndarray
    log_scale: np.ndarray


@dataclass(frozen=True, eq=False)
class Proposal:
    """Levels and scales from each term's table, then the terms given those, then the linear part."""

    layout: Layout
    linear_prior: LinearPrior
    centre: np.ndarray  # theta at the pilot
    tables: list[Table]
    spectra: list[Spectrum]  # with the other terms held at the pilot
    coupling: Coupling | None
    linear_root: np.ndarray
    linear_mean: np.ndarray  # where the terms are zero
    linear_slopes: np.ndarray  # (the terms' theta, linear)
    anchors: Anchors | None  # None where the block's likelihood is the quadratic itself
    categories: dict[int, Categories]
    given_sigma: GivenSigma | None = None

    @classmethod
    def of(
        cls,
        layout: Layout,
        likelihood: Quadratic,
        prior: LinearPrior,
        log_scale: np.ndarray,
        sigma: LogSigma | None = None,
    ) -> "Proposal":
        """Without `sigma`, the block's likelihood is the quadratic itself."""
        quadratic, p, spaces = likelihood.with_prior(prior), layout.linear_size, layout.spaces
        ridge, spectra, tables = _marginals(layout, quadratic, log_scale)
        centre = layout.top @ ridge.parameters
        root = inverse_root(quadratic.gram[:p, :p]) if spaces else ridge.root
        cross, score, coupling = root.T @ quadratic.gram[:p, p:], quadratic.score[:p] @ root, None
        if len(spaces) > 1:
            gram, pilot = quadratic.gram[p:, p:] - cross.T @ cross, centre[p:]
            slope = quadratic.score[p:] - score @ cross - gram @ pilot
            places = spans([space.common.size for space in spaces])
            spectra = [
                Spectrum.of(space, Quadratic(gram[own, own], slope[own] + gram[own, own] @ pilot[own]))
                for space, own in zip(spaces, places, strict=True)
            ]
            coupling = Coupling.of(spectra, tables, [pilot[own] for own in places], gram)
        anchors, categories = None, {}
        if sigma is not None:
            anchors = Anchors.of(sigma, layout, ridge.root)
            for i in sigma.terms:
                if found := Categories.of(spectra[i], quadratic.gram.diagonal()[layout.spans[i]]):
                    categories[i] = found
        linear = root, root @ score, -(root @ cross).T
        return cls(layout, prior, centre, tables, spectra, coupling, *linear, anchors, categories)

    @property
    def level_probabilities(self) -> list[np.ndarray]:
        return [table.probabilities.sum(1) for table in self.tables]

    @property
    def is_posterior(self) -> bool:
        """Whether its proposals are exact draws."""
        return self.anchors is None and not self.tables and self.linear_prior.box is None

    @property
    def size(self) -> int:
        """The length of a pool's values."""
        return self._places[-1].stop if self.tables else self.layout.linear_size

    @property
    def work(self) -> float:
        """Roughly the multiply-adds of one proposal."""
        p, anchors = self.layout.linear_size, len(self.anchors.rows) if self.anchors else 0
        of_parts = sum(part.work for part in (self.coupling, self.given_sigma) if part)
        return TERM_WORK * (self.size - p) + ANCHOR_WORK * anchors * self.size + of_parts + (p + 1) * (p + 30)

    def corrected(self, pool: Pool, weights: np.ndarray) -> "Proposal":
        """With its tables moved towards these proposals, whose importance weights sum to one."""
        rows = zip(self.tables, pool.level.T, pool.log_scale.T, strict=True)
        return dataclasses.replace(self, tables=[table.corrected(k, s, weights) for table, k, s in rows])

    def propose(self, rng: np.random.Generator, count: int) -> tuple[Pool, np.ndarray, np.ndarray]:
        """Proposals, their theta (proposal, size), and the log of the prior's density over their own."""
        p, prior = self.layout.linear_size, self.linear_prior
        level, log_scale, log_ratio = self._levels(rng, count)
        values, step = np.empty((count, self.size)), self.coupling.chunk if self.coupling else count
        for part in (slice(start, start + step) for start in range(0, count, step)):
            values[part], of_values = self._given_levels(rng, level[part], log_scale[part])
            log_ratio[part] += of_values
        theta = self.theta(pool := Pool(values, level, log_scale))
        z, mean = values[:, :p], self.linear_mean + theta[:, p:] @ self.linear_slopes
        if self.given_sigma:  # the root is upper triangular, so the leading z move only the mean
            k = self.given_sigma.size
            theta[:, :p] = mean + z[:, k:] @ self.linear_root[:, k:].T
            log_ratio += self.given_sigma.redraw(theta, z[:, :k])
            linear = theta[:, :p]
        elif prior.box is None:
            linear = mean + z @ self.linear_root.T
        else:  # z only stood in for these coefficients, with a normal law of its own
            linear, log_q = draw_in_box(rng, prior.box, mean, self.linear_root, self.centre[:p])
            log_ratio -= log_q + np.vecdot(z, z) / 2
        theta[:, :p] = values[:, :p] = linear
        if not self.is_posterior:
            gap = linear @ prior.root.T - prior.target
            log_ratio -= np.vecdot(gap, gap) / 2
        return pool, theta, log_ratio

    def theta(self, pool: Pool) -> np.ndarray:
        """(proposal, size)."""
        theta, p = np.empty((len(pool.level), self.layout.size)), self.layout.linear_size
        theta[:, :p] = pool.values[:, :p]
        for i, own in enumerate(self.layout.spans):
            by_level(self.spectra[i].lift, pool.level[:, i], pool.values[:, self._places[i]], theta[:, own])
        return theta

    def draws(self, pool: Pool) -> Draw:
        """What is kept of some proposals."""
        coefficients, probes = [], []
        for spectrum, place, level in zip(self.spectra, self._places, pool.level.T, strict=True):
            kept = np.empty((len(level), spectrum.space.term.size + PROBES))
            by_level(spectrum.coefficients_and_probes, level, pool.values[:, place], kept)
            coefficients.append(kept[:, :-PROBES].copy())
            probes.append(kept[:, -PROBES:].copy())
        linear = pool.values[:, : self.layout.linear_size].copy()
        return Draw(Coefficients(linear, tuple(coefficients), pool.level), pool.log_scale, tuple(probes))

    @cached_property
    def _places(self) -> list[slice]:
        """Where each term stands in a pool's values."""
        return spans([space.term.size for space in self.layout.spaces], self.layout.linear_size)

    @cached_property
    def _jumps(self) -> list[JumpProposal]:
        is_exact = self.anchors is None and len(self.tables) == 1 and self.linear_prior.box is None
        return [t.proposal(0.0 if is_exact else DEFENSIVE / math.sqrt(len(self.tables))) for t in self.tables]

    @cached_property
    def _order(self) -> "_Order":
        p, counts = self.layout.linear_size, dict(self.coupling.counts if self.coupling else {})
        rows = np.zeros((0, self.layout.size)) if self.anchors is None else self.anchors.rows.copy()
        for i, (spectrum, table) in enumerate(zip(self.spectra, self.tables, strict=True)):
            if i not in counts and self.anchors is not None:
                counts[i] = int(np.sum(spectrum.data_shares(table) > INFORMED))
        leading = [*(self._places[i].start + np.arange(count) for i, count in counts.items()), np.arange(p)]
        order = np.concatenate([*leading, np.setdiff1d(np.arange(self.size), np.concatenate(leading))])
        rows[:, p:] += rows[:, :p] @ self.linear_slopes.T
        slopes = {i: self.spectra[i].slopes(rows[:, self.layout.spans[i]], n) for i, n in counts.items()}
        return _Order(
            order, np.argsort(order), sum(map(len, leading)), slopes, rows[:, :p] @ self.linear_root
        )

    def _levels(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        """Levels and log-scales (proposal, term), and the log of their prior over their proposal."""
        shape = len(self.tables), count
        level, log_scale, log_ratio = np.empty(shape, int), np.empty(shape), np.zeros(count)
        for i, (space, jump) in enumerate(zip(self.layout.spaces, self._jumps, strict=True)):
            level[i], log_scale[i] = drawn = draw_global(jump, rng.random((3, count)))
            log_ratio += space.term.log_hyperprior(*drawn) - global_logpdf(jump, *drawn)
        return level.T, log_scale.T, log_ratio

    def _conditional(self, level: np.ndarray, prior: np.ndarray) -> tuple[Conditional, np.ndarray]:
        """The Gaussian of the directions in the order of their drawing, and each one's own precision."""
        order, shape = self._order, (len(level), self.size)
        curvature, pull = np.ones(shape), np.zeros(shape)  # as for the linear part, which stays z
        for spectrum, own, rows in zip(self.spectra, self._places, level.T, strict=True):
            curvature[:, own], pull[:, own] = spectrum.curvature.take(rows, 0), spectrum.pull.take(rows, 0)
        precision, pull = curvature.take(order.directions, 1) + prior, pull.take(order.directions, 1)
        slopes = [at.take(level[:, i], 0) for i, at in order.of_terms.items()]
        slopes.append(np.broadcast_to(order.of_linear, (len(level), *order.of_linear.shape)))
        return Conditional(precision, pull, np.concatenate(slopes, axis=2), level, self.coupling), precision

    def _given_levels(
        self, rng: np.random.Generator, level: np.ndarray, log_scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values whose linear part is still z, and the log of the terms' prior over their density."""
        order, p, of_terms = self._order, self.layout.linear_size, np.exp(-2 * log_scale)
        sizes, leading = [own.stop - own.start for own in self._places], slice(order.leading)
        owner = np.repeat(np.arange(len(sizes) + 1), [p, *sizes])[order.directions]
        prior = np.column_stack([np.zeros(len(level)), of_terms]).take(owner, 1)  # precisions
        normal, precision = self._conditional(level, prior)

        z = _normals(rng, prior.shape)
        log_ratio = normal.log_jacobian.copy()
        if self.anchors is not None:  # only the directions that the data inform can be off
            z[:, leading], log_q = stretch(
                rng.random(len(z)), z[:, leading], precision[:, leading], prior[:, leading]
            )
            log_ratio -= log_q
        log_ratio += np.vecdot(z, z) / 2
        for i, categories in self.categories.items():
            at = order.inverse[self._places[i]]
            own = z.take(at, 1)
            log_ratio += categories.skew(own, of_terms[:, i])
            z[:, at] = own
        if self.anchors is not None and len(self.anchors.rows):
            centres = np.vecdot(normal.slopes, normal.centre[:, None, leading])
            centres += self.anchors.rows[:, :p] @ self.linear_mean
            log_ratio += self.anchors.skew(z[:, leading], normal.slopes, centres)
        values = normal.place(normal.centre + z)
        log_ratio -= np.vecdot(values * prior, values) / 2 + log_scale @ sizes
        return values.take(order.inverse, 1), log_ratio


class _Order(NamedTuple):
    """The directions as they are drawn: the coupled ones, others that the data inform, and then the rest."""

    directions: np.ndarray
    inverse: np.ndarray
    leading: int  # how many come before the rest; the last of them are the linear part's
    of_terms: dict[int, np.ndarray]  # log sigma's slopes at the anchors: (level, anchor, leading direction)
    of_linear: np.ndarray


def level_laws(layout: Layout, quadratic: Quadratic, log_scale: np.ndarray) -> list[np.ndarray]:
    """Each term's probabilities of its levels, without the rest of a proposal."""
    return [table.probabilities.sum(1) for table in _marginals(layout, quadratic, log_scale)[2]]


def _marginals(
    layout: Layout, quadratic: Quadratic, log_scale: np.ndarray
) -> tuple[Ridge, list[Spectrum], list[Table]]:
    """The ridge fit, and each term's spectrum and table with the others integrated out."""
    ridge = learn_scales(layout, layout.in_parameters(quadratic), log_scale)[0]
    spectra = [
        Spectrum.of(space, others_integrated_out(layout, quadratic, ridge, i))
        for i, space in enumerate(layout.spaces)
    ]
    return ridge, spectra, [Table.of(one.space.term, one.curvature, one.pull) for one in spectra]


def by_level(fn: Callable, level: np.ndarray, v: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with fn(row, v) for the proposals at each row of a term's tables."""
    order, places = np.argsort(level.astype(np.int16), kind="stable"), spans(np.bincount(level).tolist())
    v = v[order]
    for row, own in enumerate(places):
        if own.stop > own.start:
            out[order[own]] = fn(row, v[own])


def _normals(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """By Box and Muller's method in single precision, whose vector instructions halve NumPy's own time."""
    size = math.prod(shape)
    one, two = rng.random((2, -(-size // 2)), np.float32)
    radius, angle = np.sqrt(-2 * np.log(1 - one)), 2 * np.pi * two
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], dtype=float)[:size].reshape(shape)
