"""Liesel-GAM's P-splines with its default priors and its IWLS and Gibbs kernels, in float64.

Each core runs one chain in a process of its own. Only the draws after warm-up are timed.
"""

import logging
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import liesel.goose as gs
import liesel.model as lsl
import liesel_gam as gam
import numpy as np
import tensorflow_probability.substrates.jax.distributions as tfd

from benchmarks.peers.job import Job, Run, write_runs

jax.config.update("jax_enable_x64", True)
logging.getLogger("liesel").setLevel(logging.ERROR)

BLOCK = 50  # draws per compiled call
IWLS = gs.MCMCSpec(gs.IWLSKernel.untuned)


def build(job: Job) -> tuple[lsl.Model, str]:
    """The model, and the name of beta in it."""
    terms = gam.TermBuilder.from_df(job.data)
    # The intercept shares a block with the slopes, or they would mix slowly.
    sides = {
        "mean": gam.AdditivePredictor("mean", intercept=False),
        "sigma": gam.AdditivePredictor("sigma", inv_link=jnp.exp),
    }
    linear = terms.lin(" + ".join(job.terms.covariates[job.terms.sizes == ""]), include_intercept=True)
    sides["mean"] += linear
    for side, covariates, sizes in job.smooths:
        splines = [terms.ps(x, k=k) for x, k in zip(covariates, sizes, strict=True)]
        sides[side] += splines[0] if len(splines) == 1 else terms.tf(*splines)
    # Untuned IWLS steps are rejected far from the mode, so start near it.
    columns, y = np.asarray(linear.basis.value), job.data["y"].to_numpy()
    linear.coef.value = beta = np.linalg.lstsq(columns, y)[0]
    sides["sigma"].intercept.value = np.log(np.std(y - columns @ beta))
    if job.errors == "student":
        log_df = lsl.Var.new_param(np.log(5.0), lsl.Dist(tfd.Normal, 2.0, 1.0), "log_df", inference=IWLS)
        law = lsl.Dist(tfd.StudentT, lsl.Var.new_calc(jnp.exp, log_df), *sides.values())
    else:
        law = lsl.Dist(tfd.Normal, *sides.values())
    return lsl.Model([lsl.Var.new_obs(y, law, name="y")], to_float32=False), linear.coef.name


def chain(folder: Path, seed: int, barrier: Any) -> tuple[np.ndarray, float]:
    """One chain's quantities, and its seconds per draw."""
    job = Job.read(folder)
    model, beta = build(job)
    builder = gs.LieselMCMC(model).get_engine_builder(seed=seed, num_chains=1)
    builder.show_progress = False
    if any(len(covariates) > 1 for _, covariates, _ in job.smooths):  # a tensor's scales use HMC
        builder.add_adaptation(4 * BLOCK, init=BLOCK, term=BLOCK, base=2 * BLOCK)
    else:
        builder.add_burnin(2 * BLOCK)
    builder.add_posterior(BLOCK)
    engine = builder.build()

    def finish_epochs() -> float:
        start = time.perf_counter()
        engine.sample_all_epochs()
        jax.block_until_ready(jax.live_arrays())
        return time.perf_counter() - start

    def advance(draws: int) -> float:
        engine.append_epoch(gs.EpochConfig(gs.EpochType.POSTERIOR, draws, 1, None))
        return finish_epochs()

    finish_epochs()
    draws = BLOCK
    for target in (job.seconds / 8, job.seconds):  # two pilots find how many draws fill the time
        draws = BLOCK * int(np.clip(draws / BLOCK * target / advance(draws), 1, 100))
    barrier.wait()
    seconds = advance(draws)
    samples = {
        name: np.asarray(x)[:, -draws:] for name, x in engine.get_results().get_posterior_samples().items()
    }
    probes = {x: job.probes[x].to_numpy() for _, covariates, _ in job.smooths for x in covariates}
    sigma = model.vars["sigma"].predict(samples, newdata=probes)
    return np.concatenate([samples[beta], np.log(sigma)], axis=2)[0], seconds / draws


def main(folder: Path) -> None:
    cores, context = Job.read(folder).cores, multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(cores, context) as pool:
        barrier = manager.Barrier(cores, timeout=120)
        chains, pace = zip(*pool.map(chain, [folder] * cores, range(cores), [barrier] * cores), strict=True)
    draws = min(map(len, chains))
    run = Run(np.stack([x[:draws] for x in chains]), draws * np.mean(pace), f"{cores} x {draws} draws")
    write_runs(folder, [run])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
