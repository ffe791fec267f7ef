"""Effective samples per second of `regress`, beside NumPyro's NUTS and other peers, in one run.

The measure is the smallest bulk ESS over beta and log sigma at 20 points, per second of the whole
call, with 4 chains of 1,000 draws. NumPyro is handed our most probable levels, a dense mass matrix,
and the better of the centred and non-centred forms. Compilation is reported apart. We run twice: with
the default errors, and with the peers' own law.

The other peers run on the default prior's rows up to n = 10,000. Liesel-GAM and bamlss fit their own
P-spline models, and only their draws after warm-up are timed.
"""

import argparse
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import bhsplines as bh
from benchmarks import floors, numpyro_peer
from benchmarks.cases import CASES, ZHAO_CASES, Case, probe_rows
from benchmarks.common import DRAWS, machine, smallest_ess, timed
from benchmarks.peers import launch, report
from benchmarks.peers.forms import FORMS, NO_SCALE, in_better_form, rate
from benchmarks.peers.job import Job, Run
from bhsplines.runtime.threads import cores

AGREEMENT = 1.0  # posterior sds; not tighter, as the peer fixes the levels that we average over
AGREEMENT_ACROSS_PRIORS = 2.0
OTHERS_UP_TO = 10_000
GAULSS_CASE = "s-10k"


def ours(case: Case, frame, seed: int):
    fit, seconds = timed(
        bh.regress, case.formula, frame, **case.options, draws=DRAWS, seed=seed, progress=False
    )
    return fit, np.concatenate([fit.posterior.beta, np.log(fit.sigma(probe_rows()))], axis=2), seconds


def summary(runs: list[Run], quantities: np.ndarray, limit: float) -> dict:
    """A peer's figures, and how far its posterior means are from those of our `quantities`."""
    gap = np.abs(quantities.mean((0, 1)) - runs[0].draws.mean((0, 1))) / quantities.std((0, 1))
    return {
        "rates": [rate(run) for run in runs if run.draws.shape[1] > 1],
        "seconds": [run.seconds for run in runs],
        "form": runs[0].form,
        "gap": float(gap.max()),
        "agrees": bool(gap.max() <= limit),
    }


def compare(name: str, case: Case, arguments: argparse.Namespace) -> dict:
    """Time every side of one row. A peer that fails has None for its summary."""
    frame, probes, repeats = case.data(arguments.data_seed), probe_rows(), arguments.repeats
    fit, quantities, first = ours(case, frame, 0)
    runs = [ours(case, frame, seed)[1:] for seed in range(1, repeats + 1)]
    seconds = float(np.median([seconds for _, seconds in runs]))
    joint = case._replace(errors=case.law)  # the first of its calls compiles
    of_joint = runs if joint == case else [ours(joint, frame, seed)[1:] for seed in range(repeats + 1)][1:]
    levels = numpyro_peer.likeliest_levels(case, frame)
    peer_runs, peer_compile = in_better_form(
        lambda centred, seed: numpyro_peer.fit(case, frame, levels, centred, probes, seed),
        FORMS if "scale" in fit.posterior else NO_SCALE,
        repeats,
        arguments.peer_seconds,
    )
    peers: dict[str, dict | None] = {report.NUMPYRO: summary(peer_runs, quantities, AGREEMENT)}
    if name in CASES and case.n <= OTHERS_UP_TO:
        terms, form = launch.terms_of(case, levels), peer_runs[0].form
        job = Job(frame, probes, terms, name, case.law, form, cores(), repeats, arguments.other_seconds)
        others = launch.named(arguments, *launch.SAMPLERS, *[launch.GAULSS] * (name == GAULSS_CASE))
        for peer, interpreter in others.items():
            limit = AGREEMENT if peer.our_prior else AGREEMENT_ACROSS_PRIORS
            try:
                peers[peer.name] = summary(peer.run(interpreter, job), quantities, limit)
            except subprocess.CalledProcessError:
                peers[peer.name] = None
    return {
        "title": case.title,
        "n": case.n,
        "levels": levels,
        "ours": [smallest_ess(draws) / seconds for draws, seconds in runs],
        "joint": [smallest_ess(draws) / seconds for draws, seconds in of_joint],
        "seconds": seconds,
        "floor": floors.seconds(case),
        "compile": max(first - seconds, 0.0),
        "peer_compile": peer_compile,
        "peers": peers,
    }


def main() -> None:
    known = CASES | ZHAO_CASES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"any of {', '.join(known)}; or zhao")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer-seconds", type=float, default=30, help="for NumPyro's repeats of a row")
    parser.add_argument("--other-seconds", type=float, default=3, help="the same for each other peer")
    parser.add_argument("--data-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for speed.md, speed.png and speed.json")
    launch.add_options(parser)
    arguments = parser.parse_args()
    os.environ["BHSPLINES_CACHE"] = "off"  # so that the first call shows a real compilation
    names = ZHAO_CASES if arguments.cases == ["zhao"] else arguments.cases
    results = []

    def measured() -> Iterator[dict]:
        for name in names:
            results.append(compare(name, known[name], arguments))
            yield results[-1]

    text = report.Text()
    text.paragraph(
        f"{machine()}; {floors.limits()[0] / 1e9:.0f} GFLOP/s, {floors.limits()[1] / 1e9:.0f} GB/s"
    )
    report.beside_numpyro(text, measured())
    report.beside_all(text, results)
    report.beside_gaulss(text, results)
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "speed.md").write_text("\n".join(text.lines) + "\n")
        (arguments.out / "speed.json").write_text(json.dumps(results, indent=1))
        report.plot(results, arguments.out / "speed.png")
    faults = [
        f"{peer} {'disagrees with us' if found else 'failed'} on {name}."
        for name, result in zip(names, results, strict=True)
        for peer, found in result["peers"].items()
        if not (found and found["agrees"])
    ]
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
