"""Fits per second of `regress_many`, beside NumPyro's NUTS compiled once, each fit to an ESS of 1,000.

On a CPU NumPyro loops over the data sets with its chains on all cores; on a GPU it is vmapped over
data sets and chains. It is handed the most probable level of the first data set, and only as many
draws as bring the median data set to the target. Its compilation is left out. Our times
include the summary table.
"""

import argparse
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np

import bhsplines as bh
from benchmarks import numpyro_peer
from benchmarks.cases import Case, probe_rows
from benchmarks.common import CHAINS, Table, machine, nuts, nuts_chain, peak_gigabytes, timed
from bhsplines.batch import engine
from bhsplines.regression.stacked.stages import fit_stack
from bhsplines.runtime import backend
from bhsplines.samplers import diagnose

TARGET = 1000


def peer(case, frames, levels, centred, draws):
    """A function that fits every frame and returns each one's smallest ESS."""
    layout = numpyro_peer.prepare(case, frames[0], levels, centred)[1]
    potential = functools.partial(numpyro_peer.potential, layout)
    one = nuts(potential, draws)
    together = jax.jit(jax.vmap(jax.vmap(nuts_chain(potential, draws), (0, 0, None))))

    def run(frames):
        prepared = [numpyro_peer.prepare(case, frame, levels, centred) for frame in frames]
        if jax.default_backend() == "cpu":
            chains = [one(start, data, seed) for seed, (_, _, data, start) in enumerate(prepared)]
        else:
            with jax.enable_x64(True):
                keys = jax.random.split(jax.random.PRNGKey(0), (len(frames), CHAINS))
                starts = 0.1 * np.random.default_rng(0).standard_normal(
                    (*keys.shape[:2], len(prepared[0][3]))
                )
                chains = np.asarray(
                    together(keys, starts, jax.tree.map(lambda *a: np.array(a), *(p[2] for p in prepared)))
                )
        probes = probe_rows()
        return [
            diagnose(numpyro_peer.monitored(*p[:3], x, probes))[0].min()
            for p, x in zip(prepared, chains, strict=True)
        ]

    return run


def host_seconds(fn):
    """The result of `fn`, and the CPU seconds that Python's threads spent outside the stacks' programs."""
    spent, program = [], backend.program

    def counted(work, sign=1):
        def run(*arguments):
            began = time.thread_time()
            try:
                return work(*arguments)
            finally:
                spent.append(sign * (time.thread_time() - began))

        return run

    def submit(pool, work, *arguments):
        return ThreadPoolExecutor.submit(pool, counted(work), *arguments)

    def outside(signature):
        if signature.fn is not fit_stack:
            return program(signature)
        return counted(lambda *leaves: jax.block_until_ready(program(signature)(*leaves)), -1)

    pool = type("Counted", (ThreadPoolExecutor,), {"submit": submit})
    with (
        mock.patch.object(engine, "ThreadPoolExecutor", pool),
        mock.patch.object(backend, "program", outside),
    ):
        return counted(fn)(), sum(spent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--peer", type=int, default=200, help="data sets for NumPyro; 0 leaves it out")
    parser.add_argument("--errors", default="robust")
    parser.add_argument("--default-sigma", action="store_true", help="four smooth terms, in place of one")
    parser.add_argument("--host", action="store_true", help="compile the stacks, and time all the rest")
    arguments = parser.parse_args()
    case, count = Case("", arguments.rows, errors=arguments.errors), arguments.datasets
    frames = [case.data(seed) for seed in range(count)]
    options = case.options | ({"sigma": None} if arguments.default_sigma else {}) | {"progress": False}
    on_cpu = jax.default_backend() == "cpu"
    print(machine(), end="\n\n")

    def ours(frames, **more):
        fits = bh.regress_many(case.formula, frames, **options, **more)
        return fits, None if more.get("keep") else fits.summary()

    if arguments.host:
        ours(frames[:32], **(compiled := {"batch_size": 32} if on_cpu else {}))
        before = peak_gigabytes()
        seconds = host_seconds(lambda: ours(frames, **compiled))[1]
        print(
            f"Host: {1000 * seconds / count:.3f} ms a fit; peak {before:.1f}, then {peak_gigabytes():.1f} GB"
        )
        return
    table = Table("Sampler", "Data sets", "Seconds", "Fits per second", "Reached ESS 1,000")

    def row(title, converged, seconds):
        done = len(converged)
        table.row(title, f"{done:,}", f"{seconds:.1f}", f"{done / seconds:,.1f}", f"{np.mean(converged):.0%}")
        return done / seconds

    for title in ("bhsplines, first call", "bhsplines"):
        (fits, _), seconds = timed(ours, frames)
        rate = row(title, [fit.converged for fit in fits], seconds)
        del fits
    (converged, _), seconds = timed(ours, frames[:1024], keep=lambda fit: fit.convergence.converged)
    row("bhsplines, every fit made whole", converged, seconds)
    if not (frames := frames[: arguments.peer]):
        return
    levels = numpyro_peer.likeliest_levels(case, frames[0])
    trial = frames[:8] if on_cpu else frames
    scores = {}
    for centred in (False, True):
        run = peer(case, frames, levels, centred, 500)
        run(trial)
        ess, trial_seconds = timed(run, trial)
        ess = np.nan_to_num(ess)
        scores[centred] = np.median(ess) / trial_seconds, np.median(ess)
    centred = max(scores, key=scores.get)
    draws = int(np.ceil(500 * TARGET / scores[centred][1]))
    run = peer(case, frames, levels, centred, draws)
    run(trial)
    ess, peer_seconds = timed(run, frames)
    peer_rate = row("NumPyro", np.array(ess) >= TARGET, peer_seconds)
    print(
        f"\nNumPyro: {'centred' if centred else 'non-centred'}, K = {levels[0][0]}, {draws} draws per chain"
    )
    print(f"Ratio: {rate / peer_rate:.1f}")


if __name__ == "__main__":
    main()
