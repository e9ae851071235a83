"""From answers to `summary.json`, `report.html` and an MLflow run."""

import json
from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from fundus_audit.engine.privacy import private_folder
from fundus_audit.engine.tracking import Tracker
from fundus_audit.files import write_json
from fundus_audit.study.agreement import inter_grader_dice
from fundus_audit.study.design import ARMS
from fundus_audit.study.marginal_means import analyse_gradings, analyse_outcome
from fundus_audit.study.outside_tables import read_gradings, read_marks
from fundus_audit.study.report import write_report
from fundus_audit.study.results import Results, read_results
from fundus_audit.study.review import highlight_counts, kappa_with_automatic
from fundus_models.errors import InputError


def gather(
    data: Path | None, confidence: Path | None, marks: Path | None, without: Collection[str]
) -> Results:
    """The answers in a study's folder, or in tables."""
    if data and data.is_dir():
        if confidence or marks:
            raise InputError("A study's folder has its own confidence and marks. Leave those flags out.")
        results = read_results(data, without)
        if results.gradings.empty and results.marks.empty and results.reviews.empty:
            raise InputError(
                f"{data} has no answers yet. Run `study serve` and send the readers their links."
            )
        return results
    if not data and (confidence or not marks):
        raise InputError("Pass --data with a study's folder or a table of gradings.")
    if without:
        raise InputError("--without is for a study's folder. In a table, delete that reader's rows.")
    return Results(
        gradings=read_gradings(data, confidence) if data else pd.DataFrame(),
        marks=read_marks(marks) if marks else pd.DataFrame(),
    )


def summarise(results: Results) -> dict[str, Any]:
    """Everything that the report shows, as valid JSON: an undefined figure is null."""
    summary: dict[str, Any] = {"version": version("fundus-audit"), "notes": list(results.notes)}
    summary["about"] = dict(results.about)
    if len(gradings := results.gradings):
        named = set(gradings["arm"])
        arms = [arm for arm in ARMS if arm in named] + sorted(named - set(ARMS))
        truth, prediction = gradings["truth"], gradings["model_prediction"]
        gradings = gradings.assign(
            arm=pd.Categorical(gradings["arm"], arms),
            grade=gradings["grade"].astype("Int64"),
            correct=(gradings["answer"] == truth).astype(float),
            model_correct=(prediction == truth).astype("boolean").mask(prediction.isna()),
        )
        summary["grading"] = {"arms": arms, **_size(gradings), **analyse_gradings(gradings)}
        summary["grading"] |= _plain_figures(gradings)
    if len(marks := results.marks):
        clicks = int(marks["frame_x"].count())
        summary["annotation"] = _size(marks) | {"answers": clicks, "dice": inter_grader_dice(marks)}
    if len(reviews := results.reviews):
        kappa = kappa_with_automatic(reviews, results.automatic)
        summary["review"] = _size(reviews) | {"highlighted": highlight_counts(reviews), "kappa": kappa}
    encoded = json.dumps(summary, default=lambda number: number.item())
    return json.loads(encoded, parse_constant=lambda _: None)


def _plain_figures(gradings: pd.DataFrame) -> dict[str, Any]:
    """Each arm's ordinary means and medians, and the model of time again without the interrupted answers."""
    interrupted = gradings["interrupted"].astype(bool)
    plain = []
    for arm, own in gradings.groupby("arm", observed=True):
        times = {"seconds": own["seconds"], "uninterrupted_seconds": own["seconds"][~interrupted]}
        row = {"arm": arm, "answers": len(own), "interrupted": interrupted[own.index].sum()}
        for name, values in (times | {"confidence": own["confidence"]}).items():
            row[name] = values.astype(float).agg(["mean", "median"]).to_dict()
        plain.append(row | {"accuracy": own["correct"].mean()})
    figures: dict[str, Any] = {"plain": plain, "interrupted": interrupted.sum()}
    if interrupted.any() and gradings["seconds"][~interrupted].notna().any():
        figures["uninterrupted_time"] = analyse_outcome(gradings[~interrupted], "seconds")
    return figures


def _size(table: pd.DataFrame) -> dict[str, int]:
    return {
        "readers": table["reader"].nunique(),
        "photographs": table["image_id"].nunique(),
        "answers": len(table),
    }


def analyse_study(results: Results, out: Path, sources: dict[str, str]) -> dict[str, Any]:
    _refuse_other_output(out)
    summary = summarise(results)
    private_folder(out)
    write_json(out / "summary.json", summary)
    write_report(summary, out / "report.html")
    with Tracker.start(out, "reader-study", sources) as tracker:
        tracker.metrics(_headline(summary))
        tracker.artifacts(out / "summary.json", out / "report.html")
    return summary


def _refuse_other_output(out: Path) -> None:
    """An earlier analysis may be replaced, and nothing else."""
    summary, ours = out / "summary.json", False
    with suppress(OSError, ValueError, AttributeError):
        ours = json.loads(summary.read_bytes()).keys() >= {"version", "notes"}
    if (out / "run.json").exists() or (not ours and (summary.exists() or (out / "report.html").exists())):
        raise InputError(f"{out} holds another command's results. Choose another --out.")


def _headline(summary: dict[str, Any]) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    for outcome in summary.get("grading", {}).keys() & {"accuracy", "time", "confidence"}:
        (overall,) = summary["grading"][outcome]["overall"]
        metrics |= {f"{outcome}/{mean['arm']}": mean["mean"] for mean in overall["means"]}
        for contrast in overall["contrasts"]:
            name = f"{outcome}/p/{contrast['first']} vs {contrast['second']}"
            metrics |= {name: contrast["independent"]["p"], f"{name} clustered": contrast["clustered"]["p"]}
    pairs = [row["dice"]["8"] for row in summary.get("annotation", {}).get("dice", []) if not row["rule"]]
    metrics["dice/mean of pairs"] = pd.Series(pairs, dtype=float).mean()
    return metrics
