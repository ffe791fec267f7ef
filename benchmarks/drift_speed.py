"""`drift` with a known diffusion beside NumPyro's NUTS, and its memory on ten million steps.

python -m benchmarks.drift_speed [--quick]

Each whole call goes from the path to 4 chains of 1,000 draws of the drift at 20 points. bhsplines learns
J up to 128. NUTS is given J, a dense mass matrix, the better of two parametrisations, and the sufficient
statistics, so that a gradient costs J^2 and not steps x J. Its compilation is timed apart.
"""

import argparse
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter

import bhsplines as bh
from benchmarks.common import DRAWS, Table, machine, nuts, peak_gigabytes, smallest_ess, spread, timed

STEP, ALPHA, SCALE = 0.01, 1.0, bh.InverseGamma(2.0, 1.0)
POINTS = (np.arange(20) + 0.5) / 20


def truth(x: np.ndarray) -> np.ndarray:
    """A periodic drift with two kinks, so that many terms matter."""
    return 8 * np.abs(x % 1 - 0.5) - 1.5


def ours(x: np.ndarray, cap: int, seed: int) -> np.ndarray:
    prior = bh.TruncatedSeries("fourier", ALPHA, SCALE, bh.Geometric(0.1, max_level=cap))
    fit = bh.drift(x, STEP, diffusion=1.0, period=1.0, substeps=1, prior=prior, draws=DRAWS, seed=seed)
    return fit.function(POINTS)


def fourier(x: np.ndarray, size: int) -> np.ndarray:
    """The basis (size, points), by powers of one complex exponential: quicker than a sine for each."""
    wave = np.exp(2j * np.pi * x)
    design, power = np.ones((size + 1, len(x))), np.sqrt(2) * wave
    for j in range(1, size, 2):
        design[j], design[j + 1], power = power.real, power.imag, power * wave
    return design[:size]


def rival(size: int, centred: bool):
    """`call(x, seed)`: draws of the drift from NUTS, at a fixed J."""
    weights = np.arange(1, size + 1) ** (-0.5 - ALPHA)

    def coefficients(position, xp):
        return weights * position[..., 1:] * (1.0 if centred else xp.exp(position[..., :1]))

    def potential(position, data):
        (score, gram), log_scale, f = data, position[0], coefficients(position, jnp)
        squares = position[1:] @ position[1:] / 2
        prior = squares * jnp.exp(-2 * log_scale) + size * log_scale if centred else squares
        hyperprior = 2 * SCALE.shape * log_scale + SCALE.scale * jnp.exp(-2 * log_scale)
        return prior + hyperprior - f @ (score - gram @ f / 2)

    run = nuts(potential)

    def call(x: np.ndarray, seed: int) -> np.ndarray:
        design = fourier(x[:-1], size)
        draws = run(np.zeros(size + 1), (design @ np.diff(x), STEP * (design @ design.T)), seed)
        return coefficients(draws, np) @ fourier(POINTS, size)

    return call


def speed(steps: int, sizes: tuple[int, ...], repeats: int) -> None:
    x = bh.simulate_paths(truth, 1.0, STEP * np.arange(steps + 1), substeps=1)[0]
    print(f"\n{steps:,} steps\n")
    table = Table("sampler", "first call, s", "later calls, s", "smallest ESS", "ESS per second", "ratio")

    def measure(call) -> tuple[float, ...]:
        _, first = timed(call, x, 0)
        runs = [timed(call, x, seed) for seed in range(1, repeats + 1)]
        ess, seconds = np.array([(smallest_ess(draws), time) for draws, time in runs]).T
        cells = f"{first:.2f}", spread(seconds, ".3f"), spread(ess), spread(ess / seconds)
        return np.median(ess / seconds), *cells

    rate, *cells = measure(lambda x, seed: ours(x, max(sizes), seed))
    table.row(f"bhsplines, J up to {max(sizes)}", *cells, "")
    for size in sizes:
        theirs, *cells = max(measure(rival(size, centred)) for centred in (False, True))
        table.row(f"NumPyro NUTS, J = {size}", *cells, f"{rate / theirs:.1f}")


def memory(steps: int) -> None:
    """Run in a process of its own, whose peak is that of this fit."""
    x = lfilter([np.sqrt(STEP)], [1, STEP - 1], np.random.default_rng(0).standard_normal(steps + 1))
    prior = bh.TruncatedSeries(levels=bh.Geometric(0.1, max_level=128))
    fit, seconds = timed(bh.drift, x, STEP * np.arange(steps + 1), diffusion=1.0, prior=prior)
    table = Table("steps", "seconds", "peak memory, GB", "converged")
    table.row(f"{steps:,}", f"{seconds:.1f}", f"{peak_gigabytes():.2f}", fit.converged)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a small problem, run once")
    parser.add_argument("--memory", type=int, metavar="STEPS", help="measure only the memory of one fit")
    arguments = parser.parse_args()
    if arguments.memory:
        return memory(arguments.memory)
    print(machine(), end="\n\n", flush=True)
    # First, because a child's peak starts from its parent's.
    steps = 10**5 if arguments.quick else 10**7
    subprocess.run([sys.executable, "-m", "benchmarks.drift_speed", "--memory", str(steps)], check=True)
    speed(*((10_000, (16,), 1) if arguments.quick else (100_000, (32, 128), 3)))


if __name__ == "__main__":
    main()
