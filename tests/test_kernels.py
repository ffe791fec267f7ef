"""The kernels on their own, as people who build their own models use them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from bhsplines.samplers import diagnose, moves, reversible_jump
from bhsplines.samplers.reversible_jump import Position

PMF, COUNT = np.array([0.1, 0.2, 0.3, 0.4]), 20_000


def logdensity(position):
    """P(level k) = PMF[k], log s ~ N(k / 2, 1), and exp(z + 1) ~ Gamma(3 + k)."""
    k, u = position.level[0], position.z + 1
    of_z = jnp.sum((3 + k) * u - jnp.exp(u) - jax.scipy.special.gammaln(3.0 + k))
    return jnp.log(PMF)[k] - 0.5 * (position.log_scale[0] - k / 2) ** 2 + of_z


def exact_states():
    rng = np.random.default_rng(0)
    k = rng.choice(4, (COUNT, 1), p=PMF)
    position = Position(k, rng.normal(k / 2), np.log(rng.gamma(3 + k, size=(COUNT, 2))) - 1)
    return jax.vmap(lambda one: reversible_jump.init(one, logdensity))(position)


def smallest_p_value(step):
    """Exact draws must stay exact after a few steps."""

    def chain(key, state):
        return jax.lax.scan(lambda state, key: step(key, state), state, jax.random.split(key, 5))

    state, rate = jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(1), COUNT), exact_states())
    assert rate.mean() > 0.1  # a kernel that never moves is invariant too
    np.testing.assert_allclose(state.logdensity, jax.vmap(logdensity)(state.position))
    k, log_scale, z = (np.asarray(field[:, 0]) for field in state.position)
    return min(
        stats.chisquare(np.bincount(k), COUNT * PMF).pvalue,
        stats.kstest(log_scale - k / 2, "norm").pvalue,
        stats.kstest(stats.gamma.cdf(np.exp(z + 1), 3 + k), "uniform").pvalue,
    )


def jump_step(proposal, global_rate, local_rate):
    jump = reversible_jump.as_top_level_api(logdensity, proposal, global_rate, local_rate)

    def step(key, state):
        state, info = jump.step(key, state)
        return state, info.acceptance_rate

    return step


@pytest.fixture
def proposal(x64):
    """Lopsided, and covering only part of the scale's range."""
    weights = -0.4 * np.arange(4)[:, None] + 0.2 * np.arange(8)
    return reversible_jump.build_proposal([weights], lowest=np.array([-1.0]), width=np.array([0.4]))


@pytest.mark.parametrize(("global_rate", "local_rate"), [(1.0, 0.0), (0.0, 1.0), (0.5, 0.3)])
def test_the_jump_preserves_its_target(proposal, global_rate, local_rate):
    assert smallest_p_value(jump_step(proposal, global_rate, local_rate)) > 1e-3


def test_a_jump_without_its_proposal_ratio_does_not(proposal):
    assert smallest_p_value(jump_step(proposal._replace(log_prob=0 * proposal.log_prob), 1.0, 0.0)) < 1e-9


@pytest.mark.parametrize(
    "step",
    [
        lambda key, state: moves.fresh_move(key, state, logdensity),
        lambda key, state: moves.hmc_move(key, state, logdensity, 0.6, 3),
    ],
    ids=["fresh", "hmc"],
)
def test_moves_within_a_level_preserve_their_target(step, x64):
    assert smallest_p_value(step) > 1e-3


def test_a_nan_proposal_is_rejected_and_recorded(proposal):
    density = lambda position: jnp.where(position.log_scale[0] == 0, 0.0, jnp.nan)  # noqa: E731
    jump = reversible_jump.as_top_level_api(density, proposal)
    state, info = jax.jit(jump.step)(
        jax.random.key(0), jump.init(Position(jnp.array([1]), jnp.zeros(1), jnp.ones(2)))
    )
    assert info.is_nan and not info.is_accepted and state.logdensity == 0


@pytest.mark.parametrize("shape", [(4, 500), (2, 101), (3, 12)])
@pytest.mark.parametrize("diagnose", [diagnose, jax.jit(diagnose)], ids=["numpy", "jax"])
def test_diagnostics_equal_arviz(shape, diagnose, x64):
    noise = np.random.default_rng(0).standard_normal((*shape, 6))
    for i in range(1, shape[1]):
        noise[:, i] += np.array([0, 0.5, 0.95, -0.6, 0.3, 0.7]) * noise[:, i - 1]
    noise[0, :, 4] += 1  # one chain astray
    noise[..., 5] = noise[..., 5].round()  # ties, as levels have
    ess, r_hat = diagnose(noise)
    np.testing.assert_allclose(
        ess, array_stats.ess(noise, chain_axis=0, draw_axis=1, method="bulk"), rtol=1e-8
    )
    np.testing.assert_allclose(
        r_hat, array_stats.rhat(noise, chain_axis=0, draw_axis=1, method="rank"), rtol=1e-8
    )


def test_chains_stuck_at_different_values_are_not_converged():
    ess, r_hat = diagnose(np.arange(4.0)[:, None, None] * np.ones((4, 100, 1)))
    assert not (ess[0] > 100) and not (r_hat[0] < 1.01)
