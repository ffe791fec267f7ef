"""Seconds from starting Python to a printed fit of about 1,000 rows, beside a NumPyro script."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cases import Case
from benchmarks.common import Table, machine, spread, timed

OURS = """
import sys, bhsplines as bh
print(bh.regress("y ~ x1 + x2 + x3 + x4", sys.argv[1], sigma="s(x1)", draws=1000))
"""
NUMPYRO = """
import sys, numpyro
numpyro.set_host_device_count(4)
numpyro.enable_x64()
import jax, jax.numpy as jnp, numpy as np, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy.interpolate import BSpline

table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
y, x, K = table[:, 0], table[:, 1:], 4
j = np.arange(1, K + 3)
basis = BSpline.design_matrix(x[:, 0], np.arange(-3, K + 4) / K, 3).toarray()
basis = basis @ (np.cos(np.pi * np.outer(np.arange(K + 3) + 0.5, j) / (K + 3)) / j)
linear = np.column_stack([np.ones(len(y)), x - x.mean(0)])

def model():
    beta = numpyro.sample("beta", dist.Normal(0, 100).expand([5]))
    scale = numpyro.sample("scale", dist.HalfCauchy(0.5))
    v = numpyro.sample("v", dist.Normal(0, scale).expand([K + 2]))
    log_sigma = numpyro.sample("intercept", dist.Normal(0, 10)) + (basis - basis.mean(0)) @ v
    numpyro.sample("y", dist.Normal(linear @ beta, jnp.exp(log_sigma)), obs=y)

mcmc = MCMC(NUTS(model, dense_mass=True), num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False)
mcmc.run(jax.random.PRNGKey(0))
mcmc.print_summary()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    seconds: dict[str, list[float]] = {
        "NumPyro script": [],
        "bhsplines, empty cache": [],
        "bhsplines, later process": [],
    }
    for repeat in range(parser.parse_args().repeats):
        with tempfile.TemporaryDirectory() as folder:
            runs = zip(seconds.values(), (NUMPYRO, OURS, OURS), (1000, 1000, 930), strict=True)
            for times, script, n in runs:
                Case("", n).data(repeat + n).to_csv(path := Path(folder) / "data.csv", index=False)
                environment = os.environ | {"BHSPLINES_CACHE": folder}
                times.append(
                    timed(subprocess.check_output, [sys.executable, "-c", script, path], env=environment)[1]
                )
    print(machine(), end="\n\n")
    table = Table("Process", "Seconds", "Times as fast as NumPyro")
    for name, times in seconds.items():
        table.row(
            name, spread(times, ".1f"), f"{np.median(seconds['NumPyro script']) / np.median(times):.1f}"
        )


if __name__ == "__main__":
    main()
