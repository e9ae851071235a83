import sys
from pathlib import Path
from typing import Literal

from fundus_audit.audit.options import AuditSettings
from fundus_audit.commands.flags import AuditFlags, DataFlags, MaxFailed, ResourceFlags
from fundus_audit.commands.printing import print_audit
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.destination import destination
from fundus_audit.engine.model_lookup import STARTER_GRADER, STARTER_SEGMENTER
from fundus_audit.engine.resources import Resources
from fundus_models.errors import InputError

GATE_FAILED = 3  # the exit code; 1 is an error, and 2 a shell's own misuse


def explain(
    *,
    out: Path = Path("runs/explain"),
    model: tuple[str, ...] = (STARTER_GRADER,),
    segmenter: tuple[str, ...] = (STARTER_SEGMENTER,),
    max_failed: MaxFailed = 0.25,
    fail_on: Literal["shortcut", "uncleared"] | None = None,
    data: DataFlags = DataSettings(),
    settings: AuditFlags = AuditSettings(),
    resources: ResourceFlags = Resources(),
) -> None:
    """Make heatmaps of graders and score them against regions. Running the same command again resumes.

    Parameters
    ----------
    out
        The run's folder.
    model
        A starter's name, a bundle folder or a models:/ URI. Repeat it to audit several.
    segmenter
        What predicts the regions that have no expert mask: a model, the folder of a `segment` run, or none.
    fail_on
        Exit with code 3 if any model is flagged or could not be tested, or if any is not cleared.
    """
    if fail_on and not settings.checks:
        raise InputError("--fail-on needs a verdict, which the checks give. Leave out --no-checks.")
    from fundus_audit.audit.job import audit
    from fundus_audit.audit.planning import AuditInputs

    with destination(out) as (folder, shown):
        summary = audit(
            AuditInputs(data=data, models=model, segmenters=segmenter), settings, resources, folder
        )
        print_audit(summary, folder, shown, max_failed)
    if not fail_on:
        return
    if not summary["grounds"]:
        raise InputError(
            f"0.1.0 judged {shown} by fewer tests, so it cannot pass --fail-on. Choose a new --out."
        )
    passing = ("lesions", "cannot tell") if fail_on == "shortcut" else ("lesions",)
    failing = [
        name
        for name, verdict in summary["verdicts"].items()
        if verdict not in passing or not summary["grounds"][name]["photographs"]
    ]
    if failing:
        print(f"--fail-on {fail_on}: {', '.join(failing)} did not pass.", file=sys.stderr)
        sys.exit(GATE_FAILED)
