"""BlackJAX moves of z within a level, for a target that is close to N(0, I).

Both take and return a `JumpState` with its log-density up to date, and report their acceptance rate.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bhsplines.runtime.arrays import Array
from bhsplines.runtime.threads import library
from bhsplines.samplers.reversible_jump import JumpState, Position

LogDensity = Callable[[Position], Array]


def fresh_move(rng_key: Array, state: JumpState, logdensity_fn: LogDensity) -> tuple[JumpState, Array]:
    """Independent Metropolis with the proposal N(0, I): one evaluation and no gradient."""
    random_walk = library("blackjax.mcmc.random_walk")
    position = state.position
    moved, info = random_walk.build_irmh()(
        rng_key,
        random_walk.RWState(position.z, state.logdensity),
        lambda z: logdensity_fn(position._replace(z=z)),
        lambda key: jax.random.normal(key, position.z.shape),
        lambda _, to_state: -0.5 * jnp.sum(to_state.position**2),
    )
    return JumpState(position._replace(z=moved.position), moved.logdensity), info.acceptance_rate


def hmc_move(
    rng_key: Array, state: JumpState, logdensity_fn: LogDensity, step_size: Array, steps: Array
) -> tuple[JumpState, Array]:
    """Hamiltonian Monte Carlo that follows the N(0, I) part of the target exactly.

    Each step rotates (z, momentum) by half the step size, kicks with the gradient of what is left
    of the target, and rotates again (Shahbaba et al. 2014, split HMC). A quarter turn gives an
    independent draw from an exact frame, whatever the dimension.
    """
    hmc = library("blackjax.mcmc.hmc")
    position = state.position

    def integrator(density: Callable[[Array], Array], kinetic_energy: Callable) -> Callable:
        def trajectory(start: Any, size: Array) -> Any:
            cos, sin = jnp.cos(size / 2), jnp.sin(size / 2)

            def step(_: Array, phase: tuple[Array, Array]) -> tuple[Array, Array]:
                z, momentum = phase
                z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
                momentum += size * (jax.grad(density)(z) + z)
                return cos * z + sin * momentum, cos * momentum - sin * z

            z, momentum = jax.lax.fori_loop(0, steps, step, (start.position, start.momentum))
            return start._replace(position=z, momentum=momentum, logdensity=density(z))

        return trajectory

    # Gradients are taken between the ends only, so BlackJAX sees one step and needs none cached.
    moved, info = hmc.build_kernel(integrator)(
        rng_key,
        hmc.HMCState(position.z, state.logdensity, jnp.zeros_like(position.z)),
        lambda z: logdensity_fn(position._replace(z=z)),
        step_size,
        jnp.ones_like(position.z),
        1,
    )
    return JumpState(position._replace(z=moved.position), moved.logdensity), info.acceptance_rate
