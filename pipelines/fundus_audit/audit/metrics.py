"""What an audit logs to MLflow. Every model has a run of its own, with the same names in it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fundus_audit.audit.report.verdicts import headline
from fundus_audit.audit.summary import Summary
from fundus_audit.engine.tracking import Results
from fundus_audit.measures.bootstrap import Estimate

Metrics = dict[str, float | None]


def tracked_results(summary: Summary, files: Sequence[Path], private_files: Sequence[Path]) -> Results:
    """One model's run is the audit's own. Several are nested under it."""
    models = {model: _of_model(summary, model) for model in summary["settings"]["models"]}
    if len(models) > 1:
        return Results(_counts(summary), files, private_files, nested=models)
    (only,) = models.values()
    return replace(only, files=files, private_files=private_files)


def _of_model(summary: Summary, model: str) -> Results:
    settings = summary["settings"]
    own = {"models": {model: settings["models"][model]}, "model": {"name": model} | settings["models"][model]}
    tags = {
        "model": model,
        "verdict": summary["verdicts"][model],
        "shortcuts": ", ".join(summary["shortcuts"][model]),
        "untested": ", ".join(summary["untested"][model]),
        "mlflow.note.content": headline(summary, model),
    }
    return Results(_counts(summary) | _metrics(summary, model), parameters=settings | own, tags=tags)


def _counts(summary: Summary) -> Metrics:
    return {f"photographs/{status}": count for status, count in summary["photographs"].items()}


def _metrics(summary: Summary, model: str) -> Metrics:
    metrics: Metrics = {}
    for name, estimate in summary["grading"][model].items():
        metrics |= _with_bounds("grading", name, estimate)
    for asked in (row for row in summary["screening"] if row["model"] == model):
        metrics |= _with_bounds("accuracy", asked["question"], asked["accuracy"])
        metrics |= _with_bounds("sensitivity", asked["question"], asked["sensitivity"])
        metrics |= _with_bounds("specificity", asked["question"], asked["specificity"])
    for region in (row for row in summary["regions"] if row["model"] == model):
        if share := region["measures"].get("attribution_share"):
            name = f"{region['method']}/{region['region']}_{region['mask_source']}"
            metrics |= {f"share/{name}": share["mean"]} | _with_bounds("lift", name, share["lift"])
    for removal in (row for row in summary["reliance"] if row["model"] == model):
        metrics |= _with_bounds(
            "reliance", f"{removal['region']}_{removal['mask_source']}", removal["effect"]
        )
    for test in (row for row in summary["tests"] if row["model"] == model):
        metrics |= _with_bounds("shortcut", test["test"], test["effect"])
        metrics[f"flips/{test['test']}"] = test["flips_any"]
        metrics[f"flips_referable/{test['test']}"] = test["flips_referable"]
    for gap in (row for row in summary["explained"] if row["model"] == model):
        metrics |= _with_bounds("gap_closed", "", gap["closed"])
    return metrics


def _with_bounds(kind: str, name: str, estimate: Estimate) -> Metrics:
    """KIND/NAME, KIND_low/NAME and KIND_high/NAME."""
    figures = {kind: estimate["value"], f"{kind}_low": estimate["low"], f"{kind}_high": estimate["high"]}
    return {f"{start}/{name}" if name else start: value for start, value in figures.items()}
