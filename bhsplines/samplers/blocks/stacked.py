"""Independent reversible jumps for the blocks of a stack of data sets, in arrays of fixed shapes.

As in `Proposal`, levels and scales come from each term's table. The terms are then drawn one after another,
each given those before it, with the later ones integrated out at their finest level. So no proposal needs a
factorisation of its own. Nothing adapts: a lane that mixes poorly is run again with more proposals.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.runtime.arrays import Array, added, namespace, pytree, static
from bhsplines.runtime.backend import compiled
from bhsplines.runtime.stacks import each_lane, matvec, vecmat
from bhsplines.samplers.blocks.columns import Layout, Quadratic, Space
from bhsplines.samplers.blocks.proposal import DEFENSIVE, by_level
from bhsplines.samplers.blocks.ridge import inverse_root
from bhsplines.samplers.blocks.tables import Table, signed
from bhsplines.samplers.blocks.tails import stretch
from bhsplines.samplers.independent import walk
from bhsplines.samplers.linalg import symmetric_eigh
from bhsplines.samplers.reversible_jump import draw_global, global_logpdf
from bhsplines.samplers.stacks import Mixing, random_numbers

WARM_UP = 8  # draws of each chain; it forgets its start at least as fast as it forgets its last draw
# The eigenvectors of equal eigenvalues depend on rounding. A ramp of this relative size on the diagonal
# makes them unique, so that NumPy and a device give the same draws.
PARTING = 1e-10
COMPILED_SIZES = 16  # levels are padded to multiples of this, so that a program has few factorisations
SLOTS = 64  # proposals of one level that a compiled matrix product takes together


@pytree
class Chains:
    """The shape of a run, and each lane's random key."""

    key: Array  # (lane, 2)
    count: int = static()
    draws: int = static()
    tries: int = static()  # proposals for each draw


class Kept(NamedTuple):
    """Arrays lead with (lane, chain, draw)."""

    theta: Array
    level: Array
    log_scale: Array
    log_weights: Array | None = None  # of the proposals behind each draw; None for exact draws
    is_accepted: Array | None = None

    @property
    def flat(self) -> "Kept":
        """With the chains end to end."""
        return jax.tree.map(lambda a: a.reshape(len(a), a.shape[1] * a.shape[2], a.shape[3]), self)

    def mixing(self, columns: list[Array]) -> Mixing:
        """With these monitored (lane, column, chain x draw) arrays."""
        found = Mixing.of(columns, self.theta.shape[1])
        if self.log_weights is None or self.is_accepted is None:
            return found
        xp, log_weights = namespace(self.theta), self.log_weights.reshape(len(self.theta), -1)
        weights = xp.exp(log_weights - log_weights.max(1, keepdims=True))
        weight_ess = weights.sum(1) ** 2 / xp.vecdot(weights, weights)
        return found._replace(weight_ess=weight_ess, acceptance=self.is_accepted.mean((1, 2, 3), dtype=float))


class _Term(NamedTuple):
    """A term's likelihood given the earlier terms, along each level's directions."""

    curvature: Array  # (level, direction)
    pull: Array  # where the earlier terms are zero
    directions: Array  # (level, direction, common basis)
    cross: Array  # (the earlier terms' theta, common basis): what they take from its score


class StackedProposal(NamedTuple):
    tables: list[Table]
    terms: list[_Term]
    linear_root: Array
    linear_mean: Array  # where the terms are zero
    linear_slopes: Array  # (the terms' theta, linear)

    @classmethod
    def of(cls, layout: Layout, quadratic: Quadratic, log_scale: Array) -> "StackedProposal":
        """`quadratic` holds the linear part's prior. `log_scale` is where other terms are integrated out."""
        xp, p, spaces = namespace(quadratic.gram), layout.linear_size, layout.spaces
        root = inverse_root(quadratic.gram[:, :p, :p])
        cross, score = root.mT @ quadratic.gram[:, :p, p:], vecmat(quadratic.score[:, :p], root)
        left = Quadratic(
            quadratic.gram[:, p:, p:] - cross.mT @ cross, quadratic.score[:, p:] - vecmat(score, cross)
        )
        precisions, tables, terms = xp.exp(-2 * log_scale), list[Table](), list[_Term]()
        for i, space in reversed(list(enumerate(spaces))):
            own, marginal = slice(-space.common.size, None), left
            curvature, pull, directions = given = _spectrum(
                space, Quadratic(left.gram[:, own, own], left.score[:, own]), True
            )
            terms.insert(0, _Term(curvature, pull, directions, left.gram[:, : own.start, own]))
            for j in range(i):
                marginal = _integrated_out(marginal, spaces[j], precisions[:, j], is_first=True)
            tables.insert(0, Table.of(space.term, *(_spectrum(space, marginal, False) if i else given)[:2]))
            left = _integrated_out(left, space, precisions[:, i], is_first=False) if i else left
        return cls(tables, terms, root, matvec(root, score), -(root @ cross).mT)

    def sample(
        self, layout: Layout, log_density: Callable[[Any, Array], Array] | None, data: Any, chains: Chains
    ) -> Kept:
        """`log_density(a lane's data, theta)` leaves out the terms' prior. With None, the draws are exact."""

        def one(proposal: StackedProposal, data: Any, key: Array) -> Kept:
            xp, terms = namespace(key), len(proposal.terms)
            tries, skipped = (chains.tries, WARM_UP) if log_density else (1, 0)
            shape = chains.count, chains.draws + skipped, tries
            size = layout.linear_size + sum(term.pull.shape[1] for term in proposal.terms)
            z, uniform = random_numbers(key, math.prod(shape), size, 3 * terms + 2)
            theta, level, log_scale, log_ratio = proposal._propose(layout, z, uniform, bool(log_density))
            if log_density is None:
                return Kept(*(a.reshape(*shape[:2], a.shape[1]) for a in (theta, level, log_scale)))
            log_weights = (log_ratio + log_density(data, theta)).reshape(chains.count, -1)
            log_weights = xp.where(xp.isfinite(log_weights), log_weights, -np.inf)
            at = compiled(_walks, log_weights, xp.log(uniform[:, -1]).reshape(log_weights.shape))
            due = at.reshape(shape)[:, skipped:, -1] + at.shape[1] * np.arange(chains.count)[:, None]
            stats = (a.reshape(shape)[:, skipped:] for a in (log_weights, at == np.arange(at.shape[1])))
            return Kept(theta[due], level[due], log_scale[due], *stats)

        # A table's power is a plain number, which has no lanes.
        tables = [table._replace(power=table.power + 0 * table.width) for table in self.tables]
        return each_lane(one, self._replace(tables=tables), data, chains.key)

    def _propose(self, layout: Layout, z: Array, uniform: Array, is_weighed: bool) -> tuple[Array, ...]:
        """For one lane: theta, levels, log-scales, and the log of the terms' prior over their density."""
        xp, p, count = namespace(z), layout.linear_size, len(z)
        levels, log_scales, log_ratio = [], [], xp.zeros(count)
        precision, prior = [xp.ones((count, p))], [xp.zeros((count, p))]
        for i, (space, table, term) in enumerate(zip(layout.spaces, self.tables, self.terms, strict=True)):
            jump = table.proposal(DEFENSIVE / math.sqrt(len(self.tables)))
            level, log_scale = draw_global(jump, uniform[:, 3 * i : 3 * i + 3].T)
            log_ratio += space.term.log_hyperprior(level, log_scale) - global_logpdf(jump, level, log_scale)
            precision.append(term.curvature[level] + (own := xp.exp(-2 * log_scale)[:, None]))
            prior.append(xp.broadcast_to(own, precision[-1].shape))
            levels.append(level)
            log_scales.append(log_scale)
        if is_weighed:
            z, log_q = stretch(uniform[:, -2], z, xp.concatenate(precision, 1), xp.concatenate(prior, 1))
            log_ratio += xp.vecdot(z, z) / 2 - log_q
        linear, curves, start = self.linear_mean + z[:, :p] @ self.linear_root.T, list[Array](), p
        for i, (term, level, space) in enumerate(zip(self.terms, levels, layout.spaces, strict=True)):
            values, size, sd = term.pull[level], term.pull.shape[1], 1 / xp.sqrt(precision[i + 1])
            if i:
                taken = xp.concatenate(curves, 1) @ term.cross
                values -= times_own_level(taken, level, term.directions.mT)
            values *= sd
            values += z[:, start : start + size]
            values *= sd
            log_ratio += xp.log(sd) @ np.ones(size) - size * log_scales[i]
            log_ratio -= prior[i + 1][:, 0] * xp.vecdot(values, values) / 2
            curves.append(times_own_level(values, level, term.directions, space.lifted[1]))
            start += size
        theta = xp.concatenate([linear, *curves], 1)
        theta = added(theta, np.s_[:, :p], theta[:, p:] @ self.linear_slopes, in_place=True)
        level, log_scale = (xp.stack(a, 1) if a else xp.zeros((count, 0)) for a in (levels, log_scales))
        return theta, level.astype(np.int32), log_scale, log_ratio


def _walks(log_weights: Array, thresholds: Array) -> Array:
    """The proposal at which each chain stands after each of its own. It starts at the first."""
    return jnp.maximum(jax.vmap(walk, (None, 0, 0))(jnp.array(-jnp.inf), log_weights, thresholds) - 1, 0)


def _integrated_out(quadratic: Quadratic, space: Space, precision: Array, is_first: bool) -> Quadratic:
    """Without the first or the last term, whose finest level has this prior precision."""
    size, (gram, score), top = space.common.size, quadratic, space.top
    own, rest = (slice(size), slice(size, None)) if is_first else (slice(-size, None), slice(-size))
    root = top @ inverse_root(top.T @ gram[:, own, own] @ top, precision[:, None])
    cross = gram[:, rest, own] @ root
    return Quadratic(
        gram[:, rest, rest] - cross @ cross.mT, score[:, rest] - matvec(cross, vecmat(score[:, own], root))
    )


def _spectrum(space: Space, quadratic: Quadratic, with_directions: bool) -> tuple[Array, ...]:
    """What a `Spectrum` holds, padded, with the directions on the common basis."""
    xp, (gram, score), (lifted, used) = namespace(quadratic.gram), quadratic, space.lifted
    step, width = 1 if xp is np else COMPILED_SIZES, lifted.shape[2]
    sizes = np.clip(-(-used // step) * step, 1, width)
    parts, unit = [], xp.vecdot(space.top.T @ gram, space.top.T).max(-1)[:, None, None] + 1
    for size in np.unique(sizes).tolist():
        matrices, index = lifted[sizes == size, :, :size], np.arange(size)
        # Padding stays clear of the rest, and comes last.
        extra = unit * np.where(
            index < used[sizes == size, None], PARTING * (width - index), -1 - index / size
        )
        flat = matrices.mT.reshape(-1, space.common.size)
        lowered = (flat @ gram).reshape(len(gram), -1, size, space.common.size) @ matrices
        values, vectors = symmetric_eigh(lowered + extra[..., None] * np.eye(size))
        values, vectors = (
            (values - vecmat(extra, vectors**2))[..., ::-1],
            signed(vectors).mT[..., ::-1, :].copy(),
        )
        found = [xp.maximum(values, 0), matvec(vectors, matvec(flat, score).reshape(values.shape))]
        parts.append([*found, *([vectors @ flat.reshape(matrices.mT.shape)] if with_directions else [])])
    return tuple(_in_place(arrays, sizes, width) for arrays in zip(*parts, strict=True))


def _in_place(parts: tuple[Array, ...], sizes: np.ndarray, width: int) -> Array:
    """From (lane, level, direction, ...) for each size of level, to all the levels in order, padded."""
    first = parts[0]
    if namespace(first) is np:
        whole = np.zeros((len(first), len(sizes), width, *first.shape[3:]))
        for part in parts:
            whole[:, sizes == part.shape[2], : part.shape[2]] = part
        return whole
    padded = [jnp.pad(a, [(0, (width - a.shape[2]) * (axis == 2)) for axis in range(a.ndim)]) for a in parts]
    return jnp.concatenate(padded, 1)[:, np.argsort(np.argsort(sizes, kind="stable"))]


def times_own_level(rows: Array, level: Array, matrices: Array, used: np.ndarray | None = None) -> Array:
    """Each of the rows times the matrix of its level, whose rows past those `used` are zero."""
    if namespace(rows) is np:
        product = np.empty((len(rows), matrices.shape[2]))
        sizes = [None] * len(matrices) if used is None else used.tolist()
        by_level(lambda at, own: own[:, : sizes[at]] @ matrices[at, : sizes[at]], level, rows, product)
        return product
    # The rows are sorted into blocks of one level each, of which a level's last is partly filled.
    order, counts = jnp.argsort(level), jnp.sum(level == np.arange(len(matrices))[:, None], axis=1)
    blocks = -(-counts // SLOTS)
    first_row, first_block = (jnp.cumsum(a) - a for a in (counts, blocks))
    shift, block = first_block * SLOTS - first_row, np.arange(len(rows) // SLOTS + len(matrices))
    owner = jnp.sum(first_block <= block[:, None], axis=1) - 1
    source = (block * SLOTS - shift[owner])[:, None] + np.arange(SLOTS)
    product = rows[order[source.clip(0, len(rows) - 1)]] @ matrices[owner]
    return product.reshape(-1, matrices.shape[2])[jnp.argsort(order) + shift[level]]
