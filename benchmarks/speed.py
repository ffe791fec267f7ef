"""Effective samples per second of `regress`, beside NumPyro's NUTS, in one run.

The measure is the smallest bulk ESS over beta and log sigma at 20 points, per second of the whole
call, with 4 chains of 1,000 draws. NumPyro is handed our most probable levels, a dense mass matrix,
and the better of the centred and non-centred forms. Compilation is reported apart.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np

import bhsplines as bh
from benchmarks import numpyro_peer
from benchmarks.cases import CASES, ZHAO_CASES, Case, probe_rows
from benchmarks.common import DRAWS, Table, machine, smallest_ess, spread, timed

AGREEMENT = 1.0  # posterior sds; not tighter, as the peer fixes the levels that we average over


def ours(case: Case, frame, seed: int):
    fit, seconds = timed(
        bh.regress, case.formula, frame, **case.options, draws=DRAWS, seed=seed, progress=False
    )
    return fit, np.concatenate([fit.posterior.beta, np.log(fit.sigma(probe_rows()))], axis=2), seconds


def compare(case: Case, repeats: int, peer_seconds: float, data_seed: int) -> dict:
    """Time both sides. Runs of the peer stop being repeated once they have taken `peer_seconds`."""
    frame = case.data(data_seed)
    fit, quantities, first = ours(case, frame, 0)
    runs = [ours(case, frame, seed)[1:] for seed in range(1, repeats + 1)]
    levels = numpyro_peer.likeliest_levels(fit)

    def peer(centred: bool, seed: int) -> tuple[np.ndarray, float, float]:
        (draws, seconds), compiling = CompileTimer.during(
            numpyro_peer.fit, case, frame, levels, centred, probe_rows(), seed
        )
        return draws, seconds - compiling, compiling

    trials = {
        centred: peer(centred, 0) for centred in ([False, True] if "scale" in fit.posterior else [False])
    }
    centred = max(trials, key=lambda form: smallest_ess(trials[form][0]) / trials[form][1])
    peer_runs = []
    while len(peer_runs) < repeats and (len(peer_runs) + 1) * trials[centred][1] < peer_seconds:
        peer_runs.append(peer(centred, len(peer_runs) + 1))
    peer_runs = peer_runs or [trials[centred]]
    gap = np.abs(quantities.mean((0, 1)) - peer_runs[0][0].mean((0, 1))) / quantities.std((0, 1))
    return {
        "title": case.title,
        "n": case.n,
        "ours": [smallest_ess(draws) / seconds for draws, seconds in runs],
        "seconds": float(np.median([seconds for _, seconds in runs])),
        "compile": first - float(np.median([seconds for _, seconds in runs])),
        "peer": [smallest_ess(draws) / seconds for draws, seconds, _ in peer_runs],
        "peer_compile": trials[centred][2],
        "form": "centred" if centred else "non-centred" if len(trials) > 1 else "no scale",
        "gap": float(gap.max()),
    }


class CompileTimer:
    """The wall time that JAX reports for tracing, lowering and compiling, with overlaps counted once."""

    @staticmethod
    def during(fn, *args):
        import jax.monitoring

        spans = []

        def listen(event: str, start: float, end: float, **_) -> None:
            if event.startswith("/jax/core/compile/"):
                spans.append((start, end))

        jax.monitoring.register_event_time_span_listener(listen)
        try:
            result = timed(fn, *args)
        finally:
            jax.monitoring.unregister_event_time_span_listener(listen)
        total = reached = 0.0
        for start, end in sorted(spans):
            total, reached = total + max(end - max(start, reached), 0.0), max(reached, end)
        return result, total


def plot(results: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 1.2 + 0.35 * len(results)), layout="constrained")
    ax, rows = figure.add_subplot(), np.arange(len(results))
    for key, label, colour in (("peer", "NumPyro NUTS", "#999999"), ("ours", "bhsplines", "#0072B2")):
        ax.plot([np.median(result[key]) for result in results], rows, "o", color=colour, label=label)
    ax.set_yticks(rows, [f"{result['title'].replace('`', '')}, n = {result['n']:,}" for result in results])
    ax.set(xscale="log", xlabel="effective samples per second", ylim=(len(results) - 0.5, -0.5))
    ax.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    known = CASES | ZHAO_CASES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"any of {', '.join(known)}; or zhao")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer-seconds", type=float, default=30)
    parser.add_argument("--data-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for speed.json and speed.png")
    arguments = parser.parse_args()
    os.environ["BHSPLINES_CACHE"] = "off"  # so that the first call shows a real compilation
    print(machine(), end="\n\n")
    table = Table(
        "Work",
        "n",
        "Call, s",
        "ESS/s",
        "NumPyro ESS/s",
        "Ratio",
        "NumPyro's form",
        "Compilation, s (ours, NumPyro)",
        "Largest gap, sds",
    )
    results = []
    for name in ZHAO_CASES if arguments.cases == ["zhao"] else arguments.cases:
        results.append(
            r := compare(known[name], arguments.repeats, arguments.peer_seconds, arguments.data_seed)
        )
        ratio = np.median(r["ours"]) / np.median(r["peer"])
        compiling = f"{max(r['compile'], 0):.1f}, {r['peer_compile']:.1f}"
        rates = spread(r["ours"]), spread(r["peer"]), f"{ratio:.1f}"
        table.row(
            r["title"], f"{r['n']:,}", f"{r['seconds']:.3f}", *rates, r["form"], compiling, f"{r['gap']:.2f}"
        )
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "speed.json").write_text(json.dumps(results, indent=1))
        plot(results, arguments.out / "speed.png")
    if disagreeing := [r["title"] for r in results if r["gap"] > AGREEMENT]:
        raise SystemExit(f"The two posteriors disagree for: {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
