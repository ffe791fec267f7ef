"""The sampling arguments that every model takes."""

import math
import sys
from dataclasses import dataclass

from tqdm import tqdm

from bhsplines import checks
from bhsplines.errors import InputError

MAX_CHAINS = 4096  # about as many as a GPU runs side by side
MAX_VALUES = 250_000_000  # chains x draws x parameters: 2 GB of draws
DRAWS_PER_ESS = 100  # with draws=None, sampling stops at this many draws for each one of target_ess
MIN_DRAWS = 200  # per chain; fewer make R-hat too noisy to pass


@dataclass(frozen=True)
class Sampling:
    """How many chains to run, for how long, and from which seed."""

    chains: int = 4
    draws: int | None = None
    target_ess: float = 1000
    seed: int = 0
    progress: bool | str = "auto"

    def __post_init__(self) -> None:
        checks.integer("chains", self.chains, most=MAX_CHAINS)
        if self.draws is not None:
            checks.integer("draws", self.draws, least=4)
        checks.number("target_ess", self.target_ess, 0)
        checks.integer("seed", self.seed, least=0)
        checks.one_of("progress", self.progress, ("auto", True, False))

    def draw_range(self, parameters: int) -> tuple[int, int]:
        """The first and the largest number of draws per chain, for draws of this size."""
        first = self.draws or max(MIN_DRAWS, math.ceil(1.75 * self.target_ess / self.chains))
        room = MAX_VALUES // (self.chains * max(parameters, 1))
        if first > room:
            raise InputError(
                f"{self.chains:,} chains of {first:,} draws of {parameters:,} parameters are more than the "
                f"limit of {MAX_VALUES:,} values. Lower `chains` or "
                f"`{'draws' if self.draws else 'target_ess'}`."
            )
        most = max(10 * first, math.ceil(DRAWS_PER_ESS * self.target_ess / self.chains))
        return first, self.draws or min(most, room)

    def progress_bar(self, unit: str = "draw", total: int | None = None) -> tqdm:
        """With "auto", a bar that appears on terminals and in notebooks after a while.

        Draws are counted with no total, since only convergence says how many there will be.
        """
        if self.progress == "auto":
            return tqdm(
                total=total,
                unit=unit,
                leave=False,
                disable=False if "ipykernel" in sys.modules else None,
                delay=5,
            )
        return tqdm(total=total, unit=unit, disable=not self.progress)
