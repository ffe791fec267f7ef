"""A reversible jump between levels, in whitened coordinates, as a BlackJAX-style kernel.

The position holds each term's level and log-scale, and one vector z of fixed length. The caller's
log-density maps z to the coefficients of the given levels and includes that map's Jacobian; entries
of z that a level does not use must have a proper law of their own. A jump proposes new levels and
scales and keeps z, so there is no change of dimension left to account for.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.threads import library

if TYPE_CHECKING:
    from blackjax.base import SamplingAlgorithm

DEFENSIVE_SHARE = 0.01  # of global proposals are uniform, so every cell stays reachable
LOCAL_CELLS = 4  # a local move shifts a log-scale by at most this many cells


class Position(NamedTuple):
    level: Array  # (terms,), counted from zero
    log_scale: Array  # (terms,)
    z: Array


class JumpState(NamedTuple):
    position: Position
    logdensity: Array


class JumpInfo(NamedTuple):
    acceptance_rate: Array  # the Metropolis-Hastings probability
    is_accepted: Array
    is_nan: Array  # the proposal's log-density was NaN, and it was rejected


class JumpProposal(NamedTuple):
    """Each term's proposal: a table over levels and cells of the log-scale. See `build_proposal`."""

    log_prob: Array  # (terms, levels, cells)
    level_cdf: Array  # (terms, levels)
    cell_cdf: Array  # (terms, levels, cells), given the level
    lowest: Array  # (terms,): the log-scale at which the first cell starts
    width: Array  # (terms,): of a cell; zero for a term with no scale
    neighbours: Array  # (terms, levels, slots)


def build_proposal(
    log_weights: Sequence[Array],
    lowest: Array | None = None,
    width: Array | None = None,
    neighbours: Sequence[Array] | None = None,
    power: float = 0.85,
) -> JumpProposal:
    """Make a proposal from an approximate posterior. A poor one costs speed, never correctness.

    Parameters
    ----------
    log_weights
        Per term, unnormalised log-probabilities, (levels,) or (levels, cells of the log-scale).
    lowest, width
        Per term, where the cells start and how wide each is. Left out, scales do not move. A
        scale needs at least two cells; the first and last reach on to infinity.
    neighbours
        Per term, (levels, slots): the levels that a local move picks from. The relation must be
        symmetric. By default, the level before and the level after.
    power
        Flattens the weights, so that the proposal's tails cover the target's.
    """
    tables = [jnp.reshape(weights, (len(weights), -1)) for weights in map(jnp.asarray, log_weights)]
    if neighbours is None:
        neighbours = [
            jnp.clip(jnp.arange(len(t))[:, None] + jnp.array([[-1, 1]]), 0, len(t) - 1) for t in tables
        ]
    levels, cells = (max(table.shape[axis] for table in tables) for axis in (0, 1))
    slots = max(table.shape[1] for table in neighbours) + 1  # the last slot keeps the level

    lowest, width = (
        jnp.zeros(len(tables)) if given is None else jnp.asarray(given) for given in (lowest, width)
    )

    def probabilities(table: Array, width: Array) -> Array:
        mixed = _defensive(jnp.broadcast_to(table, (len(table), cells)), width, power)
        return jnp.pad(mixed, ((0, levels - len(table)), (0, 0)))

    def padded(table: Array) -> Array:
        own = jnp.tile(jnp.arange(levels)[:, None], slots)
        return own.at[: len(table), : table.shape[1]].set(table)

    return JumpProposal(
        *_tabulate(jnp.stack(list(map(probabilities, tables, width)))),
        lowest=lowest,
        width=width,
        neighbours=jnp.stack([padded(table) for table in neighbours]),
    )


def term_proposal(log_weights: Array, lowest: Array, width: Array) -> JumpProposal:
    """One term's part of `build_proposal`, for a table that is already defensive."""
    tables = (a[0] for a in _tabulate(_defensive(log_weights, width, 1.0, DEFENSIVE_SHARE / 10)[None]))
    return JumpProposal(*tables, lowest, width, None)  # type: ignore[call-arg]


def _defensive(table: Array, width: Array, power: float, share: float = DEFENSIVE_SHARE) -> Array:
    """Probabilities (levels, cells) from flattened log-weights, mixed with a uniform law."""
    xp, cells = namespace(table), table.shape[1]
    # An end cell stands for a whole tail, whose length is one.
    is_end = np.arange(cells)[None] % max(cells - 1, 1) == 0
    table = power * xp.nan_to_num(table, nan=-np.inf) - is_end * xp.log(xp.where(width > 0, width, 1.0))
    weights = xp.exp(table - table.max())
    return (1 - share) * (weights / weights.sum()) + share / table.size


def widened(proposal: JumpProposal, power: float = 0.25) -> JumpProposal:
    """An even mixture of a proposal and a much flatter copy, for a target that it covers poorly."""
    prob = np.exp(np.asarray(proposal.log_prob))
    flat = prob**power / np.sum(prob**power, axis=(1, 2), keepdims=True)
    with np.errstate(divide="ignore"):  # padding has probability zero
        return JumpProposal(*_tabulate((prob + flat) / 2), *proposal[3:])


def sharpened(proposal: JumpProposal) -> JumpProposal:
    """The proposal with its probabilities squared, so that no chain starts in its defensive tails."""
    return JumpProposal(*_tabulate(jax.nn.softmax(2 * proposal.log_prob, axis=(1, 2))), *proposal[3:])


def _tabulate(prob: Array) -> tuple[Array, Array, Array]:
    """`log_prob`, `level_cdf` and `cell_cdf` from (terms, levels, cells) probabilities."""
    xp, within = namespace(prob), prob.cumsum(2)
    total, of_level = within[:, :, -1].cumsum(1), within[:, :, -1:]
    return xp.log(prob), total / total[:, -1:], within / xp.where(of_level > 0, of_level, 1.0)


def draw_global(proposal: JumpProposal, uniform: Array) -> tuple[Array, Array]:
    """One term's level and log-scale, from three uniform numbers or three rows of them."""
    xp = namespace(uniform, proposal.log_prob)
    if xp is np:
        level = np.searchsorted(proposal.level_cdf[:-1], uniform[0], "right")
        cell = _bisected(proposal.cell_cdf, level, uniform[1])
    else:
        level = xp.sum(
            proposal.level_cdf[(None,) * (uniform.ndim - 1)][..., :-1] <= uniform[0, ..., None], axis=-1
        )
        cell = xp.sum(proposal.cell_cdf[level, :-1] <= uniform[1, ..., None], axis=-1)
    last, tail = proposal.log_prob.shape[1] - 1, -xp.log1p(-uniform[2]) * (proposal.width > 0)
    offset = xp.where(
        cell == 0, proposal.width - tail, xp.where(cell == last, tail, proposal.width * uniform[2])
    )
    return level, proposal.lowest + proposal.width * cell + offset


def _bisected(cdf: np.ndarray, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The cell of each uniform number in its own row of `cdf`."""
    size = cdf.shape[1]
    at, last = rows * size, rows * size + size - 1
    for step in 2 ** np.arange((size - 1).bit_length())[::-1]:
        at = at + step * (cdf.take(np.minimum(at + (step - 1), last)) <= uniform)
    return np.minimum(at, last) - rows * size


def global_logpdf(proposal: JumpProposal, level: Array, log_scale: Array) -> Array:
    """One term's log q, up to a constant. The two end cells spread over exponential tails."""
    xp = namespace(level, log_scale, proposal.log_prob)
    last, has_scale = proposal.log_prob.shape[1] - 1, proposal.width > 0
    width = xp.where(has_scale, proposal.width, 1.0)
    position = has_scale * (log_scale - proposal.lowest) / width
    beyond = width * xp.maximum(1 - position, position - last)
    in_tail = xp.where(has_scale & (beyond >= 0), xp.log(width) - beyond, 0.0)
    return proposal.log_prob[level, xp.clip(position, 0, last).astype(int)] + in_tail


def _propose(
    proposal: JumpProposal,
    level: Array,
    log_scale: Array,
    uniform: Array,
    global_rate: Array,
    local_rate: Array,
) -> tuple[Array, Array, Array]:
    """One term's new level and log-scale, and log q(old) - log q(new)."""
    is_global, is_local = uniform[3] < global_rate, uniform[3] >= 1 - local_rate
    far_level, far_scale = draw_global(proposal, uniform)
    far_scale = jnp.where(proposal.width > 0, far_scale, log_scale)
    log_ratio = global_logpdf(proposal, level, log_scale) - global_logpdf(proposal, far_level, far_scale)
    near_level = proposal.neighbours[level, (uniform[0] * proposal.neighbours.shape[1]).astype(int)]
    near_scale = log_scale + LOCAL_CELLS * proposal.width * uniform[1] * (2 * uniform[2] - 1)
    return (
        jnp.where(is_global, far_level, jnp.where(is_local, near_level, level)).astype(level.dtype),
        jnp.where(is_global, far_scale, jnp.where(is_local, near_scale, log_scale)),
        jnp.where(is_global, log_ratio, 0.0),
    )


def init(position: Position, logdensity_fn: Callable[[Position], Array]) -> JumpState:
    return JumpState(position, logdensity_fn(position))


def build_kernel() -> Callable[..., tuple[JumpState, JumpInfo]]:
    """Build `kernel(rng_key, state, logdensity_fn, proposal, global_rate, local_rate)`.

    Each term, independently, takes a draw from its table with probability `global_rate`, a
    symmetric local step with probability `local_rate`, or stays. The move is accepted with
    probability min(1, p(new) q(old) / (p(old) q(new))).
    """

    def kernel(
        rng_key: Array,
        state: JumpState,
        logdensity_fn: Callable[[Position], Array],
        proposal: JumpProposal,
        global_rate: Array = 0.9,
        local_rate: Array = 0.1,
    ) -> tuple[JumpState, JumpInfo]:
        old = state.position
        uniform = jax.random.uniform(rng_key, (4 * len(old.level) + 1,))
        level, log_scale, log_ratio = jax.vmap(_propose, (0, 0, 0, 0, None, None))(
            proposal, old.level, old.log_scale, uniform[1:].reshape(-1, 4), global_rate, local_rate
        )
        new = init(Position(level, log_scale, old.z), logdensity_fn)
        log_accept = new.logdensity - state.logdensity + log_ratio.sum()
        acceptance_rate = jnp.where(jnp.isnan(log_accept), 0.0, jnp.exp(jnp.minimum(log_accept, 0.0)))
        is_accepted = uniform[0] < acceptance_rate
        info = JumpInfo(acceptance_rate, is_accepted, jnp.isnan(new.logdensity))
        return jax.tree.map(lambda a, b: jnp.where(is_accepted, a, b), new, state), info

    return kernel


def as_top_level_api(
    logdensity_fn: Callable[[Position], Array],
    proposal: JumpProposal,
    global_rate: float = 0.9,
    local_rate: float = 0.1,
) -> "SamplingAlgorithm":
    """The jump as a BlackJAX algorithm with `init(position)` and `step(rng_key, state)`.

    It leaves z alone: alternate it with a kernel for z, such as those in `moves`.

    Examples
    --------
    >>> log_odds = jnp.log(jnp.array([0.2, 0.8]))
    >>> jump = as_top_level_api(lambda position: log_odds[position.level[0]], build_proposal([log_odds]))
    >>> state = jump.init(Position(jnp.array([0]), jnp.zeros(1), jnp.zeros(3)))
    >>> state, info = jump.step(jax.random.key(0), state)
    >>> state.position.level.shape
    (1,)
    """
    kernel = build_kernel()

    def init_fn(position: Position, rng_key: Array = None) -> JumpState:
        return init(position, logdensity_fn)

    def step_fn(rng_key: Array, state: JumpState) -> tuple[JumpState, JumpInfo]:
        return kernel(rng_key, state, logdensity_fn, proposal, global_rate, local_rate)

    return library("blackjax.base").SamplingAlgorithm(init_fn, step_fn)
