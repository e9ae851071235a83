"""What `evaluate` prints."""

from collections.abc import Mapping
from typing import Any

from fundus_audit.pages.numbers import figure, with_interval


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
