"""The prior of the parameters that have no level: linear coefficients, and log degrees of freedom."""

import jax
import jax.numpy as jnp

from bhsplines.arrays import Array, pytree


@pytree
class Box:
    """Keeps beta = offset + matrix @ b inside [lower, upper], uniformly.

    The sampler moves an unbounded b. A smooth bijection folds it into the box, and is the identity
    except within about `softness` of a face, so bounds that do not bind cost nothing.
    """

    offset: Array  # (p,)
    matrix: Array  # (p, p)
    inverse: Array  # (p, p)
    lower: Array
    upper: Array
    softness: Array  # (p,)

    def _overshoot(self, b: Array) -> tuple[Array, Array]:
        beta = self.offset + self.matrix @ b
        return (self.lower - beta) / self.softness, (beta - self.upper) / self.softness

    def fold(self, b: Array) -> Array:
        under, over = self._overshoot(b)
        return b + self.inverse @ (self.softness * (jax.nn.softplus(under) - jax.nn.softplus(over)))

    def log_jacobian(self, b: Array) -> Array:
        """log |d fold / d b|, up to a constant."""
        under, over = self._overshoot(b)
        return -jnp.sum(jax.nn.softplus(under) + jax.nn.softplus(over))


@pytree
class LinearPrior:
    """log p(theta) = -|root @ theta - target|^2 / 2, times a uniform law on the leading entries if boxed."""

    root: Array  # (size, size)
    target: Array  # (size,)
    box: Box | None = None

    def coefficients(self, theta: Array) -> Array:
        if self.box is None:
            return theta
        p = len(self.box.offset)
        return jnp.concatenate([self.box.fold(theta[:p]), theta[p:]])

    def log_prior(self, theta: Array) -> Array:
        """The log-density of the unbounded parameters, up to a constant."""
        normal = -0.5 * jnp.sum((self.root @ theta - self.target) ** 2)
        return normal if self.box is None else normal + self.box.log_jacobian(theta[: len(self.box.offset)])
