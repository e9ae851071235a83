"""The audit report's charts."""

from collections.abc import Mapping
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fundus_audit.audit.analyses.attribution import RegionSummary
from fundus_audit.audit.analyses.curves import SHARES, CurveSummary
from fundus_audit.audit.analyses.reliance import Reliance
from fundus_audit.audit.shortcuts.names import SMALLEST_EFFECT, is_suspect, shortcut_words
from fundus_audit.audit.shortcuts.outcomes import ShortcutResult
from fundus_audit.measures.bootstrap import Estimate
from fundus_audit.measures.names import method_title, region_title
from fundus_audit.pages.colours import SERIES_COLOURS

VERDICT_COLOURS = {"above chance": "#0072B2", "below chance": "#D55E00", "cannot tell": "#777777"}
_MARKERS = {"above chance": "o", "below chance": "s", "cannot tell": "D"}
_LOWEST = 1 / 16  # a lift of zero has no place on a log scale


def lift_chart(maps: Mapping[str, list[RegionSummary]]) -> Figure:
    """Lift with its interval: a panel for each method, and a line for each region's summary row."""
    shares = {
        method: {region_title(row): row["measures"]["attribution_share"] for row in rows if row["measures"]}
        for method, rows in maps.items()
    }
    titles = list(dict.fromkeys(title for by_region in shares.values() for title in by_region))
    columns = min(len(shares), 3) or 1
    lines = ceil(len(shares) / columns) or 1
    chart = Figure((2.6 + 3.6 * columns, lines * (1 + 0.25 * len(titles))), layout="constrained")
    grid = chart.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
    lifts = [share["lift"] for by_region in shares.values() for share in by_region.values()]
    highest = max([2, *(lift["high"] or lift["value"] or 0 for lift in lifts)])
    ticks = 4.0 ** np.arange(-2, np.log2(highest) / 2 + 0.25)
    for axes, (method, by_region) in zip(grid, shares.items(), strict=False):
        for title, share in by_region.items():
            estimate = np.array(list(share["lift"].values()), float).clip(min=_LOWEST)
            _point(axes, titles.index(title), estimate, share["verdict"])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(_LOWEST / 1.3, highest * 1.3), ylim=(max(len(titles), 1) - 0.5, -0.5))
        axes.set(title=method, xlabel="lift (1 is chance)")
        axes.set_xticks(ticks, ["≤1/16", "1/4", *(f"{tick:g}" for tick in ticks[2:])])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_yticks(range(len(titles)), titles)
        axes.grid(color="#ececec")
        axes.spines[["top", "right"]].set_visible(False)
    for unused in grid[len(shares) :]:
        unused.set_axis_off()
    return chart


def reliance_chart(changes: list[Reliance]) -> Figure:
    """As in the tests' chart, only a shortcut takes the warning colour."""
    effects = {}
    for row in changes:
        like = "below chance" if is_suspect(row["region"]) else "above chance"
        title = f"{region_title(row)}: {row['verdict']}"
        effects[title] = row["effect"], like if row["verdict"] == "relies" else "cannot tell"
    return _effects_chart(effects)


def tests_chart(tests: list[ShortcutResult]) -> Figure:
    like = {"passed": "above chance", "flagged": "below chance"}
    return _effects_chart(
        {
            f"{shortcut_words(row['test'])}: {row['outcome']}": (
                row["effect"],
                like.get(row["outcome"], "cannot tell"),
            )
            for row in tests
        }
    )


def _effects_chart(effects: Mapping[str, tuple[Estimate, str]]) -> Figure:
    """By title: an effect, and the verdict whose colour it takes."""
    chart = Figure((7, 0.9 + 0.3 * len(effects)), layout="constrained")
    axes = chart.subplots()
    for place, (effect, like) in enumerate(effects.values()):
        _point(axes, place, np.array(list(effect.values()), float), like)
    axes.axvspan(-SMALLEST_EFFECT, SMALLEST_EFFECT, color="#f0f0f0", zorder=0)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(effects)), list(effects))
    axes.set(ylim=(len(effects) - 0.5, -0.5), xlabel="effect beyond the controls (SDs of the disease score)")
    axes.spines[["top", "right"]].set_visible(False)
    return chart


def curves_chart(curves: list[CurveSummary]) -> Figure:
    methods = list(dict.fromkeys(row["method"] for row in curves))
    chart = Figure((10, 3.2), layout="constrained")
    panels = dict(zip(("deletion", "insertion"), chart.subplots(1, 2, sharey=True), strict=True))
    for row in curves:
        axes, colour = panels[row["kind"]], SERIES_COLOURS[methods.index(row["method"]) % len(SERIES_COLOURS)]
        axes.plot(SHARES, row["scores"], ".-", color=colour, label=method_title(row["method"]))
        axes.plot(SHARES, row["random"], ":", color=colour, label="the same, moved at random")
    for kind, axes in panels.items():
        axes.set(title=kind, xlabel=f"share of the retina {'blurred' if kind == 'deletion' else 'restored'}")
        axes.spines[["top", "right"]].set_visible(False)
    panels["deletion"].set_ylabel("mean score")
    chart.legend(*panels["deletion"].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return chart


def _point(axes: Axes, place: int, estimate: np.ndarray, verdict: str) -> None:
    axes.plot(estimate[1:], [place, place], color=VERDICT_COLOURS[verdict], linewidth=2)
    axes.plot(estimate[0], place, _MARKERS[verdict], color=VERDICT_COLOURS[verdict], markersize=6)
