"""Default fits of `drift`, each in a new process with an empty cache, and NumPyro on the same likelihood.

python -m benchmarks.drift_times FOLDER

FOLDER holds nino12.csv and irates_1m.csv (columns t, x) and ngrip_10yr.csv (Age_BP, d18O). NUTS is handed
our pilot as its start and its coordinates, the number of substeps, and fixed levels and scales. The ESS is
the smallest of b and sigma at 20 states.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bhsplines as bh
from benchmarks.common import Table, machine, nuts, smallest_ess, timed
from benchmarks.drift_accuracy import POINTS, ornstein_uhlenbeck
from bhsplines.diffusion.inputs import read_paths
from bhsplines.diffusion.likelihood import StepsBlock
from bhsplines.diffusion.pilot import StepsFit
from bhsplines.diffusion.problem import DriftProblem
from bhsplines.runtime.backend import Backend


def even(steps: int, rate_step: float) -> tuple[np.ndarray, float]:
    noise = np.random.default_rng(0).standard_normal(steps + 1)
    return lfilter([np.sqrt(-np.expm1(-2 * rate_step) / 2)], [1, -np.exp(-rate_step)], noise), rate_step


def real(file: Path, value: str = "x", time: str = "t") -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(file, comment="#")
    sign = 1 if time == "t" else -1  # ages run backwards
    return table[value].to_numpy()[::sign], sign * table[time].to_numpy()[::sign]


CASES = {
    "10,000 steps, rate x step 0.2": lambda folder: even(10_000, 0.2),
    "Niño 1+2, 731 months": lambda folder: real(folder / "nino12.csv"),
    "Interest rates, 530 months": lambda folder: real(folder / "irates_1m.csv"),
    "6,000 uneven steps, rate x step 0.6": lambda folder: ornstein_uhlenbeck(np.random.default_rng(0), 6000),
    "Ice core, 4,974 decades": lambda folder: real(folder / "ngrip_10yr.csv", "d18O", "Age_BP"),
    "A million steps, rate x step 0.001": lambda folder: even(1_000_000, 0.001),
}


def rival(x: np.ndarray, t: np.ndarray, substeps: int, at: np.ndarray) -> tuple[float, float]:
    """NUTS's seconds on a first call, and its ESS per second on a second."""
    problem = DriftProblem.build(read_paths(x, t).steps, None, None, None, None)
    fit = StepsFit.of(problem, substeps, Backend.default())
    layout, pilot = fit.model.layout, fit.settle()
    functions = fit.model.functions.moved(layout.top @ pilot.parameters, layout.size)
    block, to_theta = (
        StepsBlock(functions, fit.placed.transitions, pilot.sums, False),
        layout.top @ pilot.root,
    )
    precision = np.exp(-2 * pilot.log_scale) @ layout.owners

    def potential(z: jax.Array, _: None) -> jax.Array:
        with jax.ensure_compile_time_eval(), jax.disable_jit():  # unrolls the substeps, for reverse gradients
            likelihood = block((to_theta @ z)[:, None])[0]
        return precision @ (pilot.parameters + pilot.root @ z) ** 2 / 2 - likelihood

    # The pilot has whitened these coordinates, so a dense mass matrix would only add noise.
    run, start = nuts(potential, draws=250, warm_up=150, dense=False), np.zeros(to_theta.shape[1])
    (_, first), (z, second) = timed(run, start, None, 0), timed(run, start, None, 1)
    return first, smallest_ess(
        z @ (np.vstack(functions.design[:, problem.grid.cell(at)]) @ to_theta).T
    ) / second


def measure(name: str, folder: Path) -> None:
    (x, t), drift = CASES[name](folder), bh.drift
    (_, first), (fit, second) = timed(drift, x, t), timed(drift, x, t, seed=1)
    at = np.nanquantile(x, POINTS)
    rate = smallest_ess(np.dstack([fit.function(at), fit.diffusion(at)])) / second
    their_first, their_rate = rival(x, t, fit.substeps, at)
    cells = name, fit.substeps, f"{first:.1f}", f"{second:.2f}", fit.converged, f"{rate:,.0f}"
    Table.row(*cells, f"{their_first:.1f}", f"{their_rate:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--case", choices=CASES, help="run one, in this process")
    arguments = parser.parse_args()
    if arguments.case:
        return measure(arguments.case, arguments.folder)
    print(machine(), end="\n\n")
    ours = "Substeps", "First call, s", "Second call, s", "Converged", "ESS per second"
    Table("Series", *ours, "NumPyro's first call, s", "NumPyro's ESS per second")
    for name in CASES:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "benchmarks.drift_times", arguments.folder, "--case", name]
            subprocess.run(command, check=True, env=os.environ | {"BHSPLINES_CACHE": cache})


if __name__ == "__main__":
    main()
