"""The prior of the parameters that have no level: linear coefficients, and that of the errors' law."""

import jax
import jax.numpy as jnp

from bhsplines.runtime.arrays import Array, pytree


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

    def clip(self, b: Array, margin: float) -> Array:
        """b, brought to within `margin` softnesses of the box."""
        under, over = (jax.nn.relu(overshoot - margin) for overshoot in self._overshoot(b))
        return b + self.inverse @ (self.softness * (under - over))

    def curvature(self, b: Array) -> Array:
        """What the fold adds to the log posterior's curvature, at a mode that presses on a face."""
        under, over = self._overshoot(b)
        scaled = self.matrix / self.softness[:, None]
        return scaled.T @ ((jax.nn.sigmoid(under) + jax.nn.sigmoid(over))[:, None] * scaled)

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

    def near_box(self, x: Array, margin: float) -> Array:
        """A vector that starts with theta, with its boxed entries clipped; far out, the fold is flat."""
        if self.box is None:
            return x
        p = len(self.box.offset)
        return x.at[:p].set(self.box.clip(x[:p], margin))

    def curvature(self, theta: Array) -> Array:
        """The prior's part in the posterior's precision."""
        precision = jnp.asarray(self.root.T @ self.root)
        if self.box is None:
            return precision
        p = len(self.box.offset)
        return precision.at[:p, :p].add(self.box.curvature(theta[:p]))

    def log_prior(self, theta: Array) -> Array:
        """The log-density of the unbounded parameters, up to a constant."""
        normal = -0.5 * jnp.sum((self.root @ theta - self.target) ** 2)
        return normal if self.box is None else normal + self.box.log_jacobian(theta[: len(self.box.offset)])
