"""The audit report's charts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fundus_audit.report.findings import region_title

VERDICT_COLOURS = {"above chance": "#0072B2", "below chance": "#D55E00", "cannot tell": "#777777"}
_MARKERS = {"above chance": "o", "below chance": "s", "cannot tell": "D"}
_LOWEST = 1 / 16  # a lift of zero has no place on a log scale


def lift_chart(maps: Mapping[str, list[dict[str, Any]]]) -> Figure:
    """Lift with its interval: a panel for each method, and a line for each region's summary row."""
    shares = {
        method: {region_title(row): row["measures"]["attribution_share"] for row in rows if row["measures"]}
        for method, rows in maps.items()
    }
    titles = list(dict.fromkeys(title for by_region in shares.values() for title in by_region))
    columns = min(len(shares), 3)
    lines = -(-len(shares) // columns)
    chart = Figure((2.6 + 3.6 * columns, lines * (1 + 0.25 * len(titles))), layout="constrained")
    grid = chart.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
    highest = max(
        [
            2,
            *(
                share["lift"]["high"] or share["lift"]["value"]
                for s in shares.values()
                for share in s.values()
            ),
        ]
    )
    ticks = 4.0 ** np.arange(-2, np.log2(highest) / 2 + 0.25)
    for axes, (method, by_region) in zip(grid, shares.items(), strict=False):
        for title, share in by_region.items():
            value, low, high = np.array(list(share["lift"].values()), float).clip(min=_LOWEST)
            colour, place = VERDICT_COLOURS[share["verdict"]], titles.index(title)
            axes.plot([low, high], [place, place], color=colour, linewidth=2)
            axes.plot(value, place, _MARKERS[share["verdict"]], color=colour, markersize=6)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(_LOWEST / 1.3, highest * 1.3), ylim=(len(titles) - 0.5, -0.5))
        axes.set(title=method, xlabel="lift (1 is chance)")
        axes.set_xticks(ticks, ["≤1/16", "1/4", *(f"{tick:g}" for tick in ticks[2:])])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_yticks(range(len(titles)), titles)
        axes.grid(color="#ececec")
        axes.spines[["top", "right"]].set_visible(False)
    for unused in grid[len(shares) :]:
        unused.set_axis_off()
    return chart
