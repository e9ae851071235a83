"""Pick a sweep's winner, and draw what it was picked from."""

import pandas as pd
from matplotlib.figure import Figure

from fundus_audit.pages.colours import SERIES_COLOURS
from fundus_models.errors import InputError

_TITLES = {"accuracy": "Accuracy", "auc": "AUC", "localisation_precision": "Localisation precision"}


def choose(trials: pd.DataFrame, tolerance: float) -> str:
    """The finished trial with the best score or, over lambdas, the sparsest within `tolerance` of that.

    `trials` is indexed by name, with `status`, `lambda` and each validation measure.
    """
    finished = trials[trials.status == "finished"].dropna(subset=["score"] if "score" in trials else [])
    if finished.empty or "score" not in finished:
        raise InputError(f"No trial finished with a score. The first: {trials.status.iloc[0]}")
    if trials["lambda"].nunique() == 1:
        return finished.score.idxmax()
    return finished[finished.score >= finished.score.max() - tolerance - 1e-9].sparsity.idxmax()


def sweep_chart(trials: pd.DataFrame, winner: str) -> Figure:
    """Over lambdas, each measure against sparsity. Otherwise each trial's score."""
    trials = trials.dropna(subset="score")
    if trials["lambda"].nunique() == 1:
        chart = Figure((8, 1 + 0.3 * len(trials)), layout="constrained")
        axes = chart.subplots()
        axes.scatter(trials.score, trials.index, c=[SERIES_COLOURS[name == winner] for name in trials.index])
        axes.set(xlabel="validation score")
        axes.invert_yaxis()
        return chart
    measures = [name for name in _TITLES if name in trials]
    chart = Figure((4 * len(measures) + 1.8, 3.6), layout="constrained")
    for axes, measure in zip(chart.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
        for turn, (penalty, rows) in enumerate(trials.groupby("lambda")):
            colour = SERIES_COLOURS[turn % len(SERIES_COLOURS)]
            faces = [colour if status == "finished" else "white" for status in rows.status]
            style = {"edgecolors": colour, "marker": "osD^v"[turn % 5], "s": 55}
            axes.scatter([], [], c=colour, label=f"λ = {penalty:g}", **style)
            axes.scatter(rows.sparsity, rows[measure], c=faces, **style)
        chosen = trials.loc[winner]
        axes.scatter(chosen.sparsity, chosen[measure], s=260, c="none", edgecolors="black", label="chosen")
        axes.scatter([], [], c="white", edgecolors="grey", label="stopped early")
        axes.set(xlabel="sparsity (share of cells near zero)", ylabel=f"{_TITLES[measure]}, validation")
        axes.margins(0.12)
        # A tight axis would make a difference of one photograph look like a cliff.
        axes.set_ylim(min(0.5, trials[measure].min() - 0.05), 1.05)
        axes.spines[["top", "right"]].set_visible(False)
    chart.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False, labelspacing=1)
    return chart
