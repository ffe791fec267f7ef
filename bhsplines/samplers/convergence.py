"""Whether the chains can be trusted, and what the sampler did."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.samplers.diagnostics import diagnose_with_tails

MAX_R_HAT = 1.01  # as Vehtari et al. (2021) advise
# Of `target_ess`, for the tails and for the proposals' weights. By default it gives the 400 of
# Vehtari et al. (2021).
SECONDARY_SHARE = 0.4


class Attempt(NamedTuple):
    """One run of one kernel."""

    kernel: str
    acceptance: float
    draws: int = 0  # per chain
    proposals_per_draw: int = 1
    outcome: str = "kept"  # or why the sampler started again
    block: str = "joint"


@dataclass(frozen=True)
class Convergence:
    """The worst bulk ESS, R-hat and tail ESS within each monitored quantity."""

    names: tuple[str, ...]
    ess: np.ndarray
    r_hat: np.ndarray
    target_ess: float
    tail_ess: np.ndarray | None = None  # None in fits of format version 1
    weight_ess: float | None = None  # (sum w)^2 / sum w^2 over independent proposals' importance weights
    attempts: tuple[Attempt, ...] = ()
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # each (chain, draw)

    @classmethod
    def of(
        cls,
        quantities: Mapping[str, np.ndarray],
        target_ess: float,
        diagnose_fn: Callable = diagnose_with_tails,
    ) -> "Convergence":
        """Diagnose named draws, each (chain, draw) or (chain, draw, point)."""
        columns = [np.atleast_3d(draws) for draws in quantities.values()]
        if not columns:
            return cls((), np.zeros(0), np.zeros(0), target_ess, np.zeros(0))
        ess, r_hat, tail_ess = diagnose_fn(np.concatenate(columns, axis=2))
        if all(np.all(column == column[:1, :1]) for column in columns):  # a lone chain that never moved
            ess = np.ones_like(ess)
        sizes = {name: column.shape[2] for name, column in zip(quantities, columns, strict=True)}
        return cls.of_columns(sizes, (ess, r_hat, tail_ess), target_ess)

    @classmethod
    def of_columns(
        cls, sizes: Mapping[str, int], found: Sequence[np.ndarray], target_ess: float
    ) -> "Convergence":
        """From the bulk ESS, R-hat and tail ESS of columns, of which each quantity has so many."""
        starts, (ess, r_hat, tail_ess) = np.cumsum([0, *sizes.values()])[:-1], found
        ess, tail_ess = (np.minimum.reduceat(values, starts) for values in (ess, tail_ess))
        return cls(tuple(sizes), ess, np.maximum.reduceat(r_hat, starts), target_ess, tail_ess)

    @classmethod
    def of_blocks(cls, blocks: Mapping[str, "Convergence"]) -> "Convergence":
        """Several blocks together. Their statistics are named after them."""
        parts = blocks.values()
        ess, r_hat, tail_ess = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("ess", "r_hat", "tail_ess")
        )
        return cls(
            tuple(name for part in parts for name in part.names),
            ess,
            r_hat,
            max(part.target_ess for part in parts),
            tail_ess,
            min((part.weight_ess for part in parts if part.weight_ess is not None), default=None),
            tuple(one._replace(block=block) for block, part in blocks.items() for one in part.attempts),
            {f"{block}_{name}": a for block, part in blocks.items() for name, a in part.stats.items()}
            | {"acceptance_rate": np.min([part.stats["acceptance_rate"] for part in parts], axis=0)},
        )

    def dropped(self, reason: str) -> list[Attempt]:
        """The attempts, once the last one has been given up too."""
        return [*self.attempts[:-1], self.attempts[-1]._replace(outcome=reason)]

    @property
    def converged(self) -> bool:
        return bool(has_mixed(self.ess, self.r_hat, self.tail_ess, self.weight_ess, self.target_ess))

    @property
    def shortfall(self) -> float:
        """The factor by which the draws must grow for every ESS to reach its target."""
        least = [
            self.ess,
            *(np.divide(a, SECONDARY_SHARE) for a in (self.tail_ess, self.weight_ess) if a is not None),
        ]
        return self.target_ess / min(np.nan_to_num(np.min(a, initial=np.inf), nan=1.0) for a in least)

    @property
    def laggards(self) -> list[str]:
        """The quantities that have not converged."""
        is_fine = _is_fine(self.ess, self.r_hat, self.tail_ess, self.target_ess)
        return [name for name, fine in zip(self.names, is_fine, strict=True) if not fine]

    def table(self) -> pd.DataFrame:
        tails = {} if self.tail_ess is None else {"tail_ess": self.tail_ess}
        return pd.DataFrame(
            {"ess": self.ess, "r_hat": self.r_hat} | tails, pd.Index(self.names, name="quantity")
        )

    def __str__(self) -> str:
        if faults := self._faults():
            return f"NOT CONVERGED: {'; '.join(faults)}. Do not rely on these results."
        return f"Converged: smallest ESS {self.ess.min():,.0f}, largest R-hat {self.r_hat.max():.3f}."

    def _faults(self) -> list[str]:
        faults, secondary = [], SECONDARY_SHARE * self.target_ess
        for label, values, wanted in (
            ("ESS", self.ess, self.target_ess),
            ("tail ESS", self.tail_ess, secondary),
        ):
            if values is not None and not np.all(values >= wanted):
                worst = values.argmin()
                faults.append(
                    f"{label} is {values[worst]:,.0f} for {self.names[worst]}, short of {wanted:,.0f}"
                )
        if not np.all(self.r_hat <= MAX_R_HAT):
            worst = self.r_hat.argmax()
            faults.append(f"R-hat is {self.r_hat[worst]:.3f} for {self.names[worst]}, above {MAX_R_HAT}")
        if self.weight_ess is not None and not self.weight_ess >= secondary:
            faults.append(
                f"the ESS of the proposals' weights is {self.weight_ess:,.0f}, short of {secondary:,.0f}"
            )
        return faults


def has_mixed(
    ess: np.ndarray, r_hat: np.ndarray, tail_ess: np.ndarray | None, weight_ess: Any, target: Any
) -> np.ndarray:
    """Whether every quantity along the last axis has converged. What is None was not measured."""
    target = np.asarray(target)
    is_fine = np.all(_is_fine(ess, r_hat, tail_ess, target[..., None]), axis=-1)
    return is_fine if weight_ess is None else is_fine & (weight_ess >= SECONDARY_SHARE * target)


def _is_fine(ess: np.ndarray, r_hat: np.ndarray, tail_ess: np.ndarray | None, target: Any) -> np.ndarray:
    is_fine = (ess >= target) & (r_hat <= MAX_R_HAT)
    return is_fine if tail_ess is None else is_fine & (tail_ess >= SECONDARY_SHARE * target)
