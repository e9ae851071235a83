"""The audit report's charts."""

from collections.abc import Mapping
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from fundus_audit.audit.analyses.attribution import RegionSummary
from fundus_audit.audit.analyses.curves import SHARES, CurveSummary
from fundus_audit.audit.analyses.reliance import Reliance
from fundus_audit.audit.report.tones import Tone, outcome_tone, region_tone
from fundus_audit.audit.shortcuts.names import SMALLEST_EFFECT, shortcut_words
from fundus_audit.audit.shortcuts.outcomes import ShortcutResult
from fundus_audit.measures.bootstrap import Estimate
from fundus_audit.measures.names import method_title, region_title
from fundus_audit.pages.colours import SERIES_COLOURS

_STYLES = {  # a colour and a marker, for each tone
    "good": ("#0072B2", "o"),
    "bad": ("#D55E00", "s"),
    "clear": ("#222222", "^"),
    "unsure": ("#888888", "D"),
}
_LIFT_KEY = {
    "good": "on lesions, or off a suspect",
    "bad": "off lesions, or on a suspect",
    "clear": "other regions, not at chance",
    "unsure": "not told from chance",
}
_RELIANCE_KEY = {
    "good": "relies on lesions, or not on a suspect",
    "bad": "relies on a suspect, or not on these lesions",
    "clear": "vessels",
    "unsure": "cannot tell",
}
_TEST_KEY = {"good": "passed", "bad": "flagged", "unsure": "cannot tell"}
_LOWEST = 1 / 16  # a lift of zero has no place on a log scale


def lift_chart(maps: Mapping[str, list[RegionSummary]], model: str) -> Figure:
    """Lift with its interval: a panel for each method, and a line for each region's summary row."""
    shares = {
        method: {region_title(row): row["measures"]["attribution_share"] for row in rows if row["measures"]}
        for method, rows in maps.items()
    }
    regions = {region_title(row): row["region"] for rows in maps.values() for row in rows if row["measures"]}
    titles = list(regions)
    columns = min(len(shares), 3) or 1
    lines = ceil(len(shares) / columns) or 1
    chart = Figure((2.6 + 3.6 * columns, 0.7 + lines * (1 + 0.25 * len(titles))), layout="constrained")
    grid = chart.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
    lifts = [share["lift"] for by_region in shares.values() for share in by_region.values()]
    highest = max([2, *(lift["high"] or lift["value"] or 0 for lift in lifts)])
    ticks = 4.0 ** np.arange(-2, np.log2(highest) / 2 + 0.25)
    for axes, (method, by_region) in zip(grid, shares.items(), strict=False):
        for title, share in by_region.items():
            estimate = np.array(list(share["lift"].values()), float).clip(min=_LOWEST)
            _point(axes, titles.index(title), estimate, region_tone(regions[title], share["verdict"]))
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
    return _titled(chart, f"{model}: where its heatmaps fall, with 95% intervals", _LIFT_KEY)


def reliance_chart(changes: list[Reliance], model: str) -> Figure:
    effects = {
        f"{region_title(row)}: {row['verdict']}": (row["effect"], region_tone(row["region"], row["verdict"]))
        for row in changes
    }
    return _titled(
        _effects_chart(effects), f"{model}: removing each region, with 95% intervals", _RELIANCE_KEY
    )


def tests_chart(tests: list[ShortcutResult], model: str) -> Figure:
    effects = {shortcut_words(row["test"]): (row["effect"], outcome_tone(row["outcome"])) for row in tests}
    return _titled(_effects_chart(effects), f"{model}: shortcut tests, with their bounds", _TEST_KEY)


def _effects_chart(effects: Mapping[str, tuple[Estimate, Tone]]) -> Figure:
    chart = Figure((7.5, 1.7 + 0.26 * len(effects)), layout="constrained")
    axes = chart.subplots()
    for place, (effect, tone) in enumerate(effects.values()):
        _point(axes, place, np.array(list(effect.values()), float), tone)
    axes.axvspan(-SMALLEST_EFFECT, SMALLEST_EFFECT, color="#e8e8e8", zorder=0, label="too small to count")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(effects)), list(effects))
    axes.set(ylim=(len(effects) - 0.5, -0.5), xlabel="effect beyond the controls (SDs of the disease score)")
    axes.spines[["top", "right"]].set_visible(False)
    return chart


def _titled(chart: Figure, title: str, key: Mapping[str, str]) -> Figure:
    """A figure that is saved alone must say whose it is, and what its colours mean."""
    points = [
        Line2D([], [], color=_STYLES[tone][0], marker=_STYLES[tone][1], label=words)
        for tone, words in key.items()
    ]
    handles = [*points, *chart.axes[0].get_legend_handles_labels()[0]]
    columns = 2 if max(map(len, key.values())) > 12 else len(handles)
    chart.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")
    chart.suptitle(title, fontsize="medium", fontweight="bold")
    return chart


def curves_chart(curves: list[CurveSummary], model: str) -> Figure:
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
    chart.suptitle(f"{model}: deletion and insertion", fontsize="medium", fontweight="bold")
    chart.legend(*panels["deletion"].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return chart


def _point(axes: Axes, place: int, estimate: np.ndarray, tone: Tone) -> None:
    colour, marker = _STYLES[tone]
    axes.plot(estimate[1:], [place, place], color=colour, linewidth=2)
    axes.plot(estimate[0], place, marker, color=colour, markersize=6)
