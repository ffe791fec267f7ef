"""The tables and the plot of `benchmarks.speed`, from the results that it saves as speed.json."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from benchmarks.common import spread
from benchmarks.peers.launch import GAULSS, SAMPLERS

NUMPYRO = "NumPyro"
NAMES = (NUMPYRO, *(peer.name for peer in SAMPLERS))
STYLES = (("s", "#999999"), ("D", "#333333"), ("^", "#D55E00"), ("v", "#009E73"), ("x", "#CC79A7"))


class Text:
    """Markdown that is printed as it comes, and kept."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def paragraph(self, text: str) -> None:
        self._add(text + "\n")

    def table(self, rows: Iterable[dict[str, str]]) -> None:
        """Each row maps the headings to its cells."""
        for i, row in enumerate(rows):
            for cells in [row.values()] if i else [row, ["---"] * len(row), row.values()]:
                self._add("| " + " | ".join(cells) + " |")
        self._add("")

    def _add(self, line: str) -> None:
        self.lines.append(line)
        print(line, flush=True)


def _work(result: dict) -> dict[str, str]:
    return {"Work": result["title"], "n": f"{result['n']:,}"}


def _median_rates(result: dict) -> dict[str, float]:
    return {name: np.median(peer["rates"]) for name in NAMES if (peer := result["peers"].get(name))}


def beside_numpyro(text: Text, results: Iterable[dict]) -> None:
    def row(result: dict) -> dict[str, str]:
        peer = result["peers"][NUMPYRO]
        return _work(result) | {
            "Call, s": f"{result['seconds']:.3f}",
            "Times the floor": f"{result['seconds'] / result['floor']:.0f}",
            "ESS/s": spread(result["ours"]),
            "NumPyro ESS/s": spread(peer["rates"]),
            "Ratio": f"{np.median(result['ours']) / np.median(peer['rates']):.1f}",
            "NumPyro's form": peer["form"],
            "Compilation, s (ours, NumPyro)": f"{result['compile']:.1f}, {result['peer_compile']:.1f}",
            "Largest gap, sds": f"{peer['gap']:.2f}",
        }

    text.table(map(row, results))


def beside_all(text: Text, results: list[dict]) -> None:
    if all(len(result["peers"]) == 1 for result in results):
        return

    def cells(result: dict, style: Callable[[dict], str]) -> dict[str, str]:
        peers = result["peers"]
        return {
            name: "" if name not in peers else style(peers[name]) if peers[name] else "failed"
            for name in NAMES
            if any(name in other["peers"] for other in results)
        }

    def speeds(result: dict) -> dict[str, str]:
        fastest, rate = max(_median_rates(result).items(), key=lambda item: item[1])
        return {
            **_work(result),
            "bhsplines": spread(result["ours"]),
            "Under their law": spread(result["joint"]),
            **cells(result, lambda peer: spread(peer["rates"])),
            "Fastest peer": fastest,
            "Ratios": ", ".join(f"{np.median(result[key]) / rate:.1f}" for key in ("ours", "joint")),
        }

    text.paragraph("ESS/s beside every peer. For Liesel-GAM and bamlss, only draws after warm-up are timed.")
    text.table(map(speeds, results))
    text.paragraph("The largest gap between each peer's posterior means and ours, in our posterior sds.")
    text.table(_work(r) | cells(r, lambda peer: f"{peer['gap']:.2f} ({peer['form']})") for r in results)


def beside_gaulss(text: Text, results: list[dict]) -> None:
    for result in results:
        if peer := result["peers"].get(GAULSS.name):
            row = {
                "Our whole posterior, s": f"{result['seconds']:.3f}",
                f"{GAULSS.name} point fit, s": spread(peer["seconds"], ".3f"),
                "Ratio": f"{np.median(peer['seconds']) / result['seconds']:.1f}",
                "Its optimiser": peer["form"],
                "Largest gap, sds": f"{peer['gap']:.2f}",
            }
            text.table([_work(result) | row])


def plot(results: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 1.4 + 0.35 * len(results)), layout="constrained")
    ax, rows = figure.add_subplot(), np.arange(len(results))
    ax.plot([np.median(result["ours"]) for result in results], rows, "o", color="#0072B2", label="bhsplines")
    for name, (marker, colour) in zip(NAMES, STYLES, strict=True):
        rates = [_median_rates(result).get(name, np.nan) for result in results]
        if np.isfinite(rates).any():
            ax.plot(rates, rows, marker, color=colour, markersize=5, label=name)
    ax.set_yticks(rows, [f"{result['title'].replace('`', '')}, n = {result['n']:,}" for result in results])
    ax.set(xscale="log", xlabel="effective samples per second", ylim=(len(results) - 0.5, -0.5))
    ax.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
