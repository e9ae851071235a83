"""Say how long an audit will take, and how much disk it needs."""

from collections.abc import Sequence
from datetime import timedelta

from fundus_audit.audit.plan import AuditPlan
from fundus_audit.runs.decoding import Assignment
from fundus_models.attribution.settings import METHODS

_BYTES_PER_PHOTOGRAPH, _BYTES_PER_MAP, _BYTES_PER_PREVIEW = 400, 2000, 120_000


def estimate(plan: AuditPlan, left: Sequence[Assignment], workers: int, pace: tuple[float, float]) -> None:
    """`pace` is one worker's, from `Auditor.pace`."""
    sampled, kept = sum(each.sampled for each in left), sum(each.keep_maps for each in left)
    seconds = (len(left) * pace[0] + sampled * pace[1]) / min(workers, len(left))
    size = len(left) * _BYTES_PER_PHOTOGRAPH + kept * _BYTES_PER_PREVIEW
    for spec in plan.graders.values():
        for method in map(METHODS.__getitem__, plan.settings.methods):
            size += (sampled if method.costly else len(left)) * _BYTES_PER_MAP
            size += (sampled if method.costly else kept) * (not method.layer) * 4 * spec.preprocessing.size**2
    rounded = timedelta(seconds=float(f"{max(seconds, 10):.2g}"))
    print(f"Expect about {rounded} and {max(size / 1e6, 1):,.0f} MB of disk.", flush=True)
