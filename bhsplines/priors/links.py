"""Links from the sum of sigma's terms, eta, to the variance sigma^2. They work on NumPy and JAX."""

from bhsplines.runtime.arrays import Array, namespace, pytree, special, static


@pytree
class Exp:
    """sigma = exp(eta). The likelihood adds blur^2 to each squared residual, which keeps sigma off zero."""

    blur: float

    def variance(self, eta: Array) -> Array:
        return namespace(eta).exp(2 * eta)


@pytree
class FlooredExp:
    """sigma^2 = floor^2 + exp(2 eta): the log link, kept off zero."""

    floor: float

    def variance(self, eta: Array) -> Array:
        return self.floor**2 + namespace(eta).exp(2 * eta)


@pytree
class ShiftedExp:
    """sigma = lower + height exp(eta): equation (27) of Zhao (2015) when exp(eta) averages one."""

    lower: float
    height: float

    def variance(self, eta: Array) -> Array:
        return (self.lower + self.height * namespace(eta).exp(eta)) ** 2


@pytree
class Bounded:
    """sigma = lower + (upper - lower) Psi(eta): equation (21) of Zhao (2015)."""

    lower: float
    upper: float
    kind: str = static(default="logistic")

    def fraction(self, eta: Array) -> Array:
        """Psi(eta), the logistic or the normal distribution function."""
        return special(eta).expit(eta) if self.kind == "logistic" else special(eta).erfc(-eta * 0.5**0.5) / 2

    def variance(self, eta: Array) -> Array:
        return (self.lower + (self.upper - self.lower) * self.fraction(eta)) ** 2


LogLink = Exp | FlooredExp
Link = LogLink | ShiftedExp | Bounded
