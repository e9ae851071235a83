"""An audit's summary in plain sentences, for the terminal and the top of the report."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fundus_audit.audit.controls import CONTROLS
from fundus_audit.scoring.measures import IMPORTED, method_title
from fundus_models.regions import REGIONS

HEADLINE_REGIONS = ("lesions", "OD", "MC", "vessels", "rim", "dust", "outside")

VERDICTS = {
    "lesions": "relies on lesions, and not on the disc, the rim or any dust found",
    "shortcut": "relies on something that is not the disease",
    "cannot tell": "is neither cleared nor flagged by these photographs",
}


def figure(number: float | None) -> str:
    """Two or three significant digits, never in exponent form."""
    if number is None:
        return "undefined"
    digits = 0 if abs(number) >= 99.95 else 1 if abs(number) >= 9.995 else 2
    return f"{number:z.{digits}f}"


def with_interval(estimate: Mapping[str, float | None]) -> str:
    bounds = (
        f" [{figure(estimate['low'])}, {figure(estimate['high'])}]" if estimate["low"] is not None else ""
    )
    return figure(estimate["value"]) + bounds


def region_title(row: Mapping[str, Any]) -> str:
    return REGIONS[row["region"]] + ("" if row["mask_source"] == "derived" else f" ({row['mask_source']})")


def by_map(summary: Mapping[str, Any]) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """The summary's region rows by model and method title, with the headline regions first."""
    groups = defaultdict(list)
    for row in sorted(
        summary["regions"], key=lambda row: (*HEADLINE_REGIONS, row["region"]).index(row["region"])
    ):
        groups[row["model"], method_title(row["method"])].append(row)
    return groups


def headlines(rows: list[dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """The title and attribution share of each headline region that has one."""
    scored = [row for row in rows if row["region"] in HEADLINE_REGIONS and row["measures"]]
    return [(region_title(row), row["measures"]["attribution_share"]) for row in scored]


def cautions(summary: Mapping[str, Any]) -> list[str]:
    """What the reader must know before trusting the figures."""
    said, total = [], summary["photographs"]["ok"]
    for model, count in summary["in_training"].items():
        if count is None:
            said.append(f"{model} does not record its training photographs, so overlap with them is unknown.")
        elif count:
            said.append(f"{count:,} of the {total:,} photographs were used to train or choose {model}.")
    for (model, method), rows in by_map(summary).items():
        rim = next(row for row in rows if row["region"] == "rim")
        if blank := rim["statuses"].get("blank_map"):
            said.append(f"{blank:,} {method} maps of {model} have no positive evidence, and are not scored.")
        if large := rim.get("completeness_gap", {}).get("large"):
            said.append(
                f"{large:,} {method} maps of {model} miss the change in its output by over 10%. "
                "More --ig-steps would narrow that."
            )
    for row in summary["regions"]:
        share = row["measures"].get("attribution_share")
        if (
            (row["method"], row["region"]) == (IMPORTED, "lesions")
            and share
            and share["verdict"] == "below chance"
        ):
            said.append("The maps avoid the lesions. Check their polarity: high values must mean evidence.")
    for row in summary["controls"]:
        if row["control"] in ("other_patient", "random_weights") and row["verdict"] != "above chance":
            said.append(
                f"On {row['mask_source']} lesions, {method_title(row['method'])} of {row['model']} does not "
                f"clearly beat {CONTROLS[row['control']]}."
            )
    if any(row["mask_source"] == "predicted" for row in summary["regions"]):
        said.append("Scores on predicted masks measure agreement with a segmenter, not with an expert.")
    return said


def as_text(summary: Mapping[str, Any]) -> str:
    lines = [
        f"Audited {summary['photographs']['ok']:,} photographs. Lift is attribution over area; 1 is chance."
    ]
    for model, figures in summary["grading"].items():
        if figures:
            lines.append(
                f"{model}: accuracy {with_interval(figures['accuracy'])}, QWK {with_interval(figures['qwk'])}"
            )
    for (model, method), rows in by_map(summary).items():
        lines.append(f"\n{f'{model}, {method}':<44}{'share':>7}{'area':>7}  lift [95% interval]")
        for title, share in headlines(rows):
            lift = with_interval(share["lift"])
            lines.append(
                f"  {title:<42}{share['mean']:>7.1%}{share['chance']:>7.1%}  {lift:<20} {share['verdict']}"
            )
    for model, verdict in summary["verdicts"].items():
        if changes := [row for row in summary["reliance"] if row["model"] == model]:
            lines.append(f"\n{f'{model}, on removing':<44}  effect beyond the controls, in SDs of its score")
            lines += [
                f"  {region_title(r):<44}{with_interval(r['effect']):<24} {r['verdict']}" for r in changes
            ]
            lines.append(f"Verdict: {model} {VERDICTS[verdict]}.")
    for row in summary["localisation"]:
        precision, chance = with_interval(row["precision"]), figure(row["precision_chance"]["value"])
        lines.append(
            f"\n{row['model']}: box precision on {row['mask_source']} lesions {precision}, chance {chance}."
        )
    return "\n".join([*lines, "", *cautions(summary)]).rstrip()


def graders_as_text(summary: Mapping[str, Any]) -> str:
    """The main figures of `evaluate` for graders."""
    titles = {"accuracy": "accuracy", "qwk": "QWK", "macro_f1": "macro F1", "macro_auc": "macro AUC"}

    def listing(figures: Mapping[str, Any]) -> str:
        return ", ".join(
            f"{title} {with_interval(figures[key])}" for key, title in titles.items() if key in figures
        )

    lines = [
        f"{r['model']} on {r['test_set']} ({r['photographs']:,}):\n  {listing(r['figures'])}"
        for r in summary["results"]
    ]
    lines += [
        f"{c['second']} less {c['first']} on {c['test_set']}:\n  {listing(c['gain'])}"
        for c in summary["comparisons"]
    ]
    return "\n".join([*lines, *summary["notes"]])


def masks_as_text(summary: Mapping[str, Any]) -> str:
    """The main figures of `evaluate` for a segmenter or an annotator."""
    columns = {"dice": "Dice", "iou": "IoU", "lesion_f1": "lesion F1", "false_alarm_rate": "false alarms"}
    lines = [f"{'':<10}{'AUPR':>12}" + "".join(f"{title:>14}" for title in columns.values())]
    for region, row in summary["regions"].items():
        cells = "".join(f"{figure(row[name]['value']):>14}" for name in columns)
        lines.append(f"{region:<10}{figure(row.get('aupr')):>12}{cells}")
    return "\n".join([*lines, *summary["notes"]])
