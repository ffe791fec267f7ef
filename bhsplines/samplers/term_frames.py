"""One term's frames: Gaussian approximations to its parameters' posterior at every level and scale."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.priors import HalfCauchy, Term
from bhsplines.priors.laws import LOG_2PI
from bhsplines.runtime.arrays import Array
from bhsplines.runtime.threads import library
from bhsplines.samplers.linalg import eigh, padded_eigh

SCALE_CELLS = 64  # over the range below, each is a step of 15% in the scale
SCALE_RANGE = (-6.0, 3.0)  # about the pilot's log-scale; the end cells cover the rest
_MODE_ITERATIONS = 60  # this and the next bound the time of a frame, which only shapes proposals
_MEAN_ITERATIONS = 4


class TermFrame(NamedTuple):
    """The precision of v is vectors diag(curvature + 1 / s^2) vectors', at every scale s.

    In a table of frames each field has a leading axis of levels.
    """

    vectors: Array  # (size, size)
    curvature: Array  # (size,)
    pull: Array  # (size,): vectors' precision mean
    correction: Array  # added to the log-evidence where the prior is not normal
    widening: Array  # how far `place` widens the frame

    def at(self, level: Array) -> "TermFrame":
        return TermFrame(*(field[level] for field in self))

    def place(self, z: Array, log_scale: Array) -> tuple[Array, Array]:
        """v = mean + precision^(-1/2) z, and log |dv / dz|.

        The symmetric root keeps z's meaning from one level and scale to the next.
        """
        variance = 1 / (self.curvature + jnp.exp(-2 * log_scale))
        # Sigma's posterior is skewed where data and prior both count, and a frame must cover its long tail.
        of_data = jnp.maximum(self.curvature * variance, 0.0)
        sd = jnp.sqrt(variance * (1 + self.widening * of_data * jnp.sqrt(variance) * jnp.exp(-log_scale)))
        return self.vectors @ (variance * self.pull + sd * (z @ self.vectors)), jnp.sum(jnp.log(sd))

    def log_evidence(self, log_scale: Array) -> Array:
        """The log of the quadratic likelihood's integral over v."""
        variance = jnp.exp(2 * log_scale)
        ratio = 1 + variance * self.curvature
        return 0.5 * jnp.sum(variance * self.pull**2 / ratio - jnp.log(ratio)) + self.correction


def term_frame(term: Term, level: Array, gram: Array, score: Array, widening: Array = 0.0) -> TermFrame:
    """The frame at one level, for a log-likelihood score @ c - c @ gram @ c / 2 in the coefficients c."""
    jacobian = jax.jacfwd(term.coefficients)(jnp.zeros(term.size), level)
    curvature, vectors = padded_eigh(gram, jacobian)
    frame = TermFrame(vectors, jnp.abs(curvature), score @ jacobian @ vectors, jnp.zeros(()), jnp.zeros(()))

    def logdensity(v: Array) -> Array:
        c = term.coefficients(v, level)
        return c @ (score - 0.5 * gram @ c) + term.log_prior(v, level, 0.0)

    frame = frame if term.is_linear else _refine(logdensity, frame)
    return frame._replace(widening=jnp.asarray(term.widening if term.scale is None else widening))


def scale_grid(term: Term, log_scale: Array) -> tuple[Array, Array, Array]:
    """The start, width and midpoints of the cells of log s that jumps propose from."""
    if term.scale is None:
        return jnp.zeros(()), jnp.zeros(()), jnp.zeros(1)
    lowest, highest = log_scale + SCALE_RANGE[0], log_scale + SCALE_RANGE[1]
    if isinstance(term.scale, HalfCauchy):  # under a flat shape s keeps its prior, however small the pilot's
        highest = jnp.maximum(highest, term.scale.typical_log_scale() + 1.5)
    width = (highest - lowest) / SCALE_CELLS
    return lowest, width, lowest + width * (jnp.arange(SCALE_CELLS) + 0.5)


def log_posterior_table(term: Term, frames: TermFrame, log_scales: Array) -> Array:
    """The frames' unnormalised log p(level, log s | data): (levels, scales)."""

    def one(frame: TermFrame, level: Array, log_scale: Array) -> Array:
        return frame.log_evidence(log_scale) + term.log_hyperprior(level, log_scale)

    levels = jnp.arange(len(term.axis_levels))
    return jax.vmap(jax.vmap(one, (None, None, 0)), (0, 0, None))(frames, levels, log_scales)


def _refine(logdensity: Callable[[Array], Array], frame: TermFrame) -> TermFrame:
    """Fit a Gaussian to a density with no closed-form curvature, starting from `frame`.

    L-BFGS finds the mode. A few variational steps then move to the mean and measure the curvature
    from gradients, which also works where the density has kinks.
    """
    size = len(frame.pull)
    mean = frame.place(minimise(lambda z: -logdensity(frame.place(z, 0.0)[0]), jnp.zeros(size)), 0.0)[0]
    # These 2 x size points have the first three moments of N(0, I), with no entry far out.
    rotation = np.sqrt(size) * np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    z = np.concatenate([rotation, -rotation])

    def improve(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        mean, root = carry
        values, gradients = jax.vmap(jax.value_and_grad(logdensity))(mean[None] + z @ root.T)
        gradients = gradients @ root
        curvature, vectors = eigh(-gradients.T @ z / len(z))
        sd = jnp.clip(jnp.abs(curvature), 0.25, 1e6) ** -0.4  # a little short of a full step
        step = vectors @ (sd**2 * (gradients.mean(0) @ vectors))
        step /= jnp.maximum(1.0, jnp.max(jnp.abs(step)) / 2)
        return (mean + root @ step, root @ (vectors * sd[None])), (
            values.mean(),
            mean,
            root,
            jnp.log(sd).sum(),
        )

    start = frame.vectors * jax.lax.rsqrt(frame.curvature + 1)[None]
    _, (values, means, roots, growth) = jax.lax.scan(improve, (mean, start), length=_MEAN_ITERATIONS)
    log_dets = jnp.cumsum(growth) - growth - 0.5 * jnp.log1p(frame.curvature).sum()
    bounds = values + log_dets + 0.5 * size * (LOG_2PI + 1)
    best = jnp.argmax(jnp.nan_to_num(bounds, nan=-jnp.inf))
    variance, vectors = eigh(roots[best] @ roots[best].T)
    refined = TermFrame(vectors, 1 / variance - 1, means[best] @ vectors / variance, *frame[3:])
    return refined._replace(correction=bounds[best] - refined.log_evidence(0.0))


def minimise(loss: Callable[[Array], Array], start: Array, tolerance: float = 1e-2) -> Array:
    """L-BFGS, until a step gains less than `tolerance`."""
    optax = library("optax")
    search = optax.scale_by_backtracking_linesearch(
        max_backtracking_steps=20, decrease_factor=0.3, increase_factor=4
    )
    optimiser = optax.lbfgs(linesearch=search)

    def step(carry: tuple) -> tuple:
        x, state, previous, count, _ = carry
        value, gradient = jax.value_and_grad(loss)(x)
        update, state = optimiser.update(gradient, state, x, value=value, grad=gradient, value_fn=loss)
        usable = jnp.all(jnp.isfinite(update))
        return (
            jnp.where(usable, x + update, x),
            state,
            value,
            count + 1,
            usable & (previous - value > tolerance),
        )

    carry = (start, optimiser.init(start), jnp.inf, 0, True)
    return jax.lax.while_loop(lambda carry: carry[4] & (carry[3] < _MODE_ITERATIONS), step, carry)[0]
