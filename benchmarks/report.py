"""The results as Markdown tables and as a chart."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from matplotlib.figure import Figure

from benchmarks import targets
from benchmarks.race import OURS, OURS_ON_MORE, RELEASE, Result
from benchmarks.workloads import Workload

Rates = Mapping[str, Sequence[float]]


SPEED_HEADER = ("workload", "batch", "input-gen", "rival", "its rate", "ratio")
FOOTPRINT_HEADER = (
    "workload",
    "rate with 10x data",
    "first batch",
    "with 10x data",
    "peak memory",
    "with 10x data",
)


def lines(rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return lines([header, ["---"] * len(header), *rows])


def ratio(rates: Rates, other: str, own: str = OURS) -> float:
    """The median of the rounds' own ratios, in which the machine's drift cancels out."""
    return statistics.median(a / b for a, b in zip(rates[own], rates[other], strict=True))


def speed_rows(workload: Workload, rates: Rates) -> list[list[str]]:
    def rate(name: str) -> str:
        middle = statistics.median(rates[name])
        spread = (max(rates[name]) - min(rates[name])) / 2 / middle
        return f"{float(f'{middle:.3g}'):,.0f} ±{spread:.0%}"

    own = [workload.title, f"{workload.batch_size:,}", rate(OURS)]
    return [
        [*(own if index == 0 else [""] * 3), name, rate(name), f"{ratio(rates, name):.2f}"]
        for index, name in enumerate(_targets(workload, rates))
    ]


def check_targets(workload: Workload, rates: Rates) -> None:
    for name, target in _targets(workload, rates).items():
        targets.at_least(target or 0, ratio(rates, name), f"{workload.title}, over {name}")


def beside_the_release(results: Iterable[Rates]) -> str:
    mean = statistics.geometric_mean(ratio(rates, RELEASE) for rates in results)
    targets.at_least(1, mean, f"The geometric mean beside {RELEASE}")
    return f"The geometric mean beside {RELEASE} is {mean:.2f}."


def _targets(workload: Workload, rates: Rates) -> dict[str, float | None]:
    own = {rival.name: rival.target for rival in workload.rivals}
    return own | {RELEASE: workload.over_release} if RELEASE in rates else own


def footprint_row(workload: Workload, result: Result) -> list[str]:
    small, large = result.starts[OURS], result.starts[OURS_ON_MORE]
    return [
        workload.title,
        f"{ratio(result.rates, OURS, OURS_ON_MORE) - 1:+.0%}",
        *(f"{each['first_batch']:.2f} s" for each in (small, large)),
        f"{small['peak_mb']:,.0f} MB",
        f"{large['peak_mb']:,.0f} MB ({large['peak_mb'] / small['peak_mb'] - 1:+.0%})",
    ]


def draw(results: Sequence[tuple[Workload, Rates]], path: str, caption: str) -> None:
    """A bar for each workload: input-gen against its fastest rival, limits aside."""
    bars = []
    for workload, rates in results:
        if rivals := [rival for rival in workload.rivals if not rival.is_limit]:
            best = min(rivals, key=lambda rival: ratio(rates, rival.name))
            bars.append((ratio(rates, best.name), workload.title, best.name))
    figure = Figure(figsize=(8, 0.8 + 0.26 * len(bars)), layout="constrained")
    axes = figure.add_subplot()
    drawn = axes.barh(
        [title for _, title, _ in bars], [times for times, _, _ in bars], color="#2a6fb0"
    )
    axes.bar_label(
        drawn, [f"{times:.1f}x {name}" for times, _, name in bars], padding=4, fontsize=9
    )
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set(
        xscale="log",
        xlim=(min(min(bars)[0], 1) * 0.7, max(bars)[0] * 5),
        xlabel=f"examples a second, over the best rival's ({caption})",
    )
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20], [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, bbox_inches="tight")
