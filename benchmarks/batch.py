"""Fits per second of `regress_many`, beside NumPyro's NUTS compiled once, each fit to an ESS of 1,000.

On a CPU NumPyro loops over the data sets with its chains on all cores; on a GPU it is vmapped over
data sets and chains. It is handed the most probable level of the first data set, and only as many
draws as bring the median data set to the target. Compilation is left out of both.
"""

import argparse
import functools

import jax
import numpy as np

import bhsplines as bh
from benchmarks import numpyro_peer
from benchmarks.cases import Case, probe_rows
from benchmarks.common import CHAINS, Table, machine, nuts, nuts_chain, peak_gigabytes, timed
from bhsplines.runtime.programs import compilations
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=200)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--errors", default="robust")
    arguments = parser.parse_args()
    case, count = Case("", arguments.rows, errors=arguments.errors), arguments.datasets
    frames = [case.data(seed) for seed in range(count)]
    print(machine(), end="\n\n")
    table = Table("Sampler", "Data sets", "Seconds", "Fits per second", "Reached ESS 1,000", "Notes")

    def ours(frames):
        return bh.regress_many(
            case.formula, frames, **case.options, progress=False, keep=lambda fit: fit.converged
        )

    on_cpu = jax.default_backend() == "cpu"
    first = timed(ours, frames[:1024])[1]
    converged, seconds = timed(ours, frames)
    notes = f"{compilations()} compilations, first call {first:.0f} s, peak {peak_gigabytes():.1f} GB"
    table.row(
        "bhsplines", count, f"{seconds:.1f}", f"{count / seconds:.1f}", f"{np.mean(converged):.0%}", notes
    )
    if arguments.no_peer:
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
    notes = f"{'centred' if centred else 'non-centred'}, K = {levels[0][0]}, {draws} draws per chain"
    rate, reached = f"{count / peer_seconds:.1f}", f"{np.mean(np.array(ess) >= TARGET):.0%}"
    table.row("NumPyro", count, f"{peer_seconds:.1f}", rate, reached, notes)
    print(f"\nRatio: {peer_seconds / seconds:.1f}")


if __name__ == "__main__":
    main()
