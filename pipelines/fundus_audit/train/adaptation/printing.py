"""What adapting did, for the terminal."""

from fundus_audit.pages.numbers import with_interval
from fundus_audit.train.adaptation.job import Adaptation

_ESTIMATES = {
    "referable_auc": "AUC of lesion area for referable DR",
    "clean": "share of healthy eyes with no mark",
    "false_share": "false share of diseased eyes' marks",
}


def as_text(adaptation: Adaptation) -> str:
    before, after = adaptation["before"], adaptation["after"]
    if not (before and after):
        return "Too few held-out photographs could be opened to tell whether adapting helped."
    title = f"On {after['healthy'] + after['diseased']:,} photographs of held-out patients"
    lines = [f"{title:<44}{'before':<22}after"]
    for name, words in _ESTIMATES.items():
        lines.append(f"  {words:<42}{with_interval(before[name]):<22}{with_interval(after[name])}")  # type: ignore[literal-required]
    lines.append(
        f"  {'median marks in a healthy eye':<42}{before['median_marks']:<22g}{after['median_marks']:g}"
    )
    if (after["referable_auc"]["value"] or 0) < (before["referable_auc"]["value"] or 0):
        lines.append("The adapted masks tell referable DR less well, so they may miss lesions. Look at both.")
    return "\n".join(lines)
