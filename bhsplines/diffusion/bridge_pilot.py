"""The pilot of the bridge sampler: stochastic EM, with a Newton step for each set of bridges."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.diffusion import bridge_frames as frames
from bhsplines.diffusion.bridge_frames import BridgeExpansion, LevelTable, Lift
from bhsplines.diffusion.bridge_kernel import GivenBridges, refresh_bridges
from bhsplines.diffusion.likelihood import BridgedDiffusion
from bhsplines.runtime.arrays import Array
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.whitened import Draw

MAX_ITERATIONS = 60
AVERAGED = 5  # the last iterations, whose steps shrink so that the bridges' noise averages out
FIRST_REACH = 1e-3  # of the first secants, in prior sds: no posterior is known yet
MAX_RISE = 0.5  # of a log-scale in one iteration
REFRESHES = 3  # of the bridges in one iteration


class BridgePilot(NamedTuple):
    point: Array
    gram: Array
    level: Array
    log_scale: Array
    bridges: Array
    share: Array  # how much of the last Newton step the likelihood bore out


class _Report(NamedTuple):
    expansion: BridgeExpansion
    tables: tuple[LevelTable, ...]
    level_probabilities: tuple[Array, ...]
    step: Array  # the whole Newton step


def _start(diffusion: BridgedDiffusion, drift: np.ndarray, log_sigma: np.ndarray) -> BridgePilot:
    """The pilot nearest to these functions on the grid's cells."""
    model, cells = diffusion.model, diffusion.cells
    eta = log_sigma - np.log(diffusion.sigma_unit)
    linear, smooth, log_scale = np.zeros(len(model.linear_prior.target)), [], []
    if len(cells.sigma_linear):
        linear[len(cells.mean_linear)] = eta.mean()
    top = np.array([len(term.axis_levels) - 1 for term in model.terms])
    for term, features, level, values in zip(
        model.terms, cells.features, top, (drift, eta - eta.mean()), strict=False
    ):
        assert term.scale is not None
        smooth.append(np.linalg.lstsq(frames.parameter_design(term, features, level).T, values, 1e-2)[0])
        log_scale.append(max(float(term.scale.typical_log_scale()), np.log(smooth[-1].std() + 1e-300)))
    point = np.concatenate([linear, *smooth])
    bridges = np.zeros((diffusion.substeps - 1, len(diffusion.intervals.start)))
    return BridgePilot(point, np.zeros((len(point),) * 2), top, np.array(log_scale), bridges, 0.0)


def fit_bridge_pilot(
    diffusion: BridgedDiffusion, drift: np.ndarray, log_sigma: np.ndarray, backend: Backend
) -> tuple[GivenBridges, tuple[np.ndarray, ...]]:
    """The target with its frames, and each term's approximate level probabilities, from a first guess."""
    model = diffusion.model
    with backend.scope():
        pilot = _start(diffusion, drift, log_sigma)
    diffusion, lift = backend.put((diffusion, tuple(frames.lift_of(term) for term in model.terms)))

    previous, turns = np.zeros_like(pilot.point), 0
    for iteration in range(MAX_ITERATIONS):
        pilot, report = backend.call(_iterate, diffusion, lift, pilot, iteration, 1.0)
        step, gram, share = jax.device_get((report.step, report.expansion.gram, pilot.share))
        # On the way, whole steps keep their direction. Once there, they are the bridges' noise.
        length = step @ gram @ step
        turns += bool(share == 1 and (step @ gram @ previous < 0.2 * length or length < 0.1))
        previous = step
        if turns > 3:
            break
    for count in range(2, AVERAGED + 2):
        pilot, report = backend.call(_iterate, diffusion, lift, pilot, MAX_ITERATIONS + count, 1 / count)
    target = GivenBridges(diffusion, lift, report.expansion, report.tables, pilot.bridges)
    return target, jax.device_get(report.level_probabilities)


def recentre(target: GivenBridges, draw: Draw, backend: Backend) -> GivenBridges:
    """The target with frames about the mean of some draws (chain, draw, ...), which EM's mode can miss."""
    diffusion, (linear, smooth, level) = jax.device_get(target.diffusion), draw.coefficients
    point = [linear.mean((0, 1))]
    for i, (term, features) in enumerate(zip(diffusion.model.terms, diffusion.cells.features, strict=True)):
        total = sum(
            smooth[i][level[..., i] == k].sum(0) @ term.basis.design(features, term.axis_levels[k])
            for k in np.unique(level[..., i])
        )
        design = frames.parameter_design(term, features, len(term.axis_levels) - 1)
        point.append(np.linalg.lstsq(design.T, total / level[..., i].size, 1e-4)[0])
    typical = np.median(level, axis=(0, 1)).astype(int), draw.log_scale.mean((0, 1))
    pilot = BridgePilot(np.concatenate(point), target.expansion.gram, *typical, target.bridges, 0.0)
    for count in range(1, AVERAGED + 1):
        moved, report = backend.call(_iterate, target.diffusion, target.lift, pilot, count, 1 / count)
        pilot = pilot._replace(gram=moved.gram, bridges=moved.bridges)
    return GivenBridges(target.diffusion, target.lift, report.expansion, report.tables, pilot.bridges)


def _iterate(
    diffusion: BridgedDiffusion, lift: Lift, pilot: BridgePilot, iteration: Array, gain: Array
) -> tuple[BridgePilot, _Report]:
    """Refresh the bridges, expand about the pilot, and move it by `gain` towards the best frame's mean."""
    model, point = diffusion.model, pilot.point
    tables = diffusion.tables(frames.coefficients_at(model, point))[0]
    bridges, _ = jax.lax.scan(
        lambda bridges, key: (refresh_bridges(key, diffusion, tables, bridges), None),
        pilot.bridges,
        jax.random.split(jax.random.key(iteration, impl="threefry2x32"), REFRESHES),
    )

    def log_likelihood(x: Array) -> Array:
        return frames.log_likelihood_at(x, diffusion, bridges)

    reach = jnp.where(iteration == 0, FIRST_REACH, 1.0)
    gradient, gram = frames.secant_gram(
        model, jax.grad(log_likelihood), point, pilot.gram, pilot.log_scale, reach
    )
    gram = pilot.gram + gain * (gram - pilot.gram)
    expansion = BridgeExpansion(point, gram, gradient + gram @ point)

    by_level = frames.level_tables(model, lift, gram, pilot.level, pilot.log_scale)
    laws = [jax.nn.softmax(table.log_posterior(expansion.score), axis=None) for table in by_level]
    level = jnp.stack([jnp.sum(law.sum(1).cumsum()[:-1] < 0.5) for law in laws])
    log_scale = jnp.stack([law.sum(0) @ table.log_scales for law, table in zip(laws, by_level, strict=True)])
    # Far from the mode the expansion promises too much, and a larger scale would let it run away.
    log_scale = jnp.minimum(log_scale, pilot.log_scale + MAX_RISE * pilot.share)
    frame = frames.frame_at(model, lift, expansion, level, log_scale)
    step = frame.lift @ frame.place(jnp.zeros_like(point))[0] - point

    value = log_likelihood(point)

    def halve(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        share = carry[0] / 2
        bend = share**2 * step @ gram @ step / 2
        return share, log_likelihood(point + share * step) > value + share * gradient @ step - 1.5 * bend - 1

    share, found = jax.lax.while_loop(lambda carry: ~carry[1] & (carry[0] > 1e-6), halve, (2.0, False))
    moved = jnp.where(found, point + gain * share * step, point)
    report = _Report(expansion, by_level, tuple(law.sum(1) for law in laws), step)
    return BridgePilot(moved, gram, level, log_scale, bridges, share), report
